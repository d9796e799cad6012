"""The leaves of nested dicts, lists, tuples and dataclasses, each under a dotted name."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NUMBERS = (int, float, complex, np.generic)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _is_list_of_numbers(value: Any) -> bool:
    """Such a list was more likely meant as one array than as many records."""
    return type(value) in (list, tuple) and len(value) > 0 and all(isinstance(item, _NUMBERS) for item in value)


def _walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _NUMBERS) or hasattr(value, "__dlpack__"):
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
