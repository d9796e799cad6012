"""The leaves of nested dicts, lists, tuples, dataclasses and registered pytree nodes, each under a dotted name."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ringdump import _core
from ringdump._sources import is_jax_array, source_of

_NUMBERS = (int, float, complex, np.generic)


def _key_of(entry: Any) -> Any:
    """Torch and JAX wrap a child's key in the same ways. A node may also have keys of its own type."""
    if isinstance(entry, str | int):
        return entry
    return next((getattr(entry, member) for member in ("key", "name", "idx") if hasattr(entry, member)), entry)


def _torch_children(value: Any) -> list[tuple[Any, Any]] | None:
    if "torch" not in sys.modules:
        return None
    from ringdump._torch.compat import pytree_node

    node = pytree_node(value)
    if node is None:
        return None
    if node.flatten_with_keys_fn is None:
        return list(enumerate(node.flatten_fn(value)[0]))
    return [(_key_of(entry), child) for entry, child in node.flatten_with_keys_fn(value)[0]]


def _jax_children(value: Any) -> list[tuple[Any, Any]] | None:
    tree_util = sys.modules.get("jax.tree_util")
    if tree_util is None or value is None:
        return None
    children, _ = tree_util.tree_flatten_with_path(value, is_leaf=lambda child: child is not value)
    if children and not children[0][0]:  # Only a leaf has an empty path.
        return None
    return [(_key_of(path[0]), child) for path, child in children]


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    # A registered dataclass says which of its fields are children.
    for registered_children in (_torch_children, _jax_children):
        if (children := registered_children(value)) is not None:
            return children
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _is_list_of_numbers(value: Any) -> bool:
    """Such a list was more likely meant as one array than as many records."""
    return type(value) in (list, tuple) and len(value) > 0 and all(isinstance(item, _NUMBERS) for item in value)


def _walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _NUMBERS) or hasattr(value, "__dlpack__") or is_jax_array(value):
        yield name, value
    elif _is_list_of_numbers(value):
        raise TypeError(f"{name!r} is a plain list of numbers: make it an array")
    elif (children := _children(value)) is not None:
        for key, child in children:
            yield from _walk(f"{name}.{key}" if name else f"{key}", child)
    elif value is not None:
        raise TypeError(f"{name!r} is a {type(value).__name__}, which is neither a NumPy array nor a DLPack tensor")


def leaves_of(name: str, value: Any) -> dict[str, Any] | None:
    """Returns None unless `value` is a tree. None is no leaf."""
    if isinstance(value, _NUMBERS) or _is_list_of_numbers(value) or _children(value) is None:
        return None
    leaves: dict[str, Any] = {}
    for path, leaf in _walk(name, value):
        if path in leaves:
            raise ValueError(f"two leaves would both be named {path!r}")
        leaves[path] = leaf
    if not leaves:
        raise ValueError(f"the {type(value).__name__} given as {name!r} holds no tensor")
    return leaves


def check_leaf(path: str, leaf: Any) -> None:
    """Raise now what dumping this leaf would raise."""
    if _core.is_ready(leaf):
        return
    try:
        source = source_of(leaf)
        _core.check_source(source.memory)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{path!r} cannot be dumped: {error}") from None
