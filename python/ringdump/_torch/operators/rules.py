"""What an operator reads and writes, as far as its schema and its name tell."""

import enum
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ringdump._torch import compat
from ringdump._torch.operators import attention


class Sort(enum.Enum):
    COMPUTES = enum.auto()
    ALIASES = enum.auto()  # It gives a view, or no tensor at all.
    MAY_ALIAS = enum.auto()  # Under inference_mode, an operator such as `reshape` or `to` arrives whole.
    ALLOCATES = enum.auto()  # Its result holds whatever the memory held.
    FINISHES_LATER = enum.auto()  # Its results may not be there when it returns.


_ALIASING = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "record_stream"}
_ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_COLLECTIVES = {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "_dtensor", "symm_mem"}
# A kernel that bypasses the dispatcher, as one in Triton or NumPy does, is usually handed one of these to fill.
_BLANKS = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_COPIES = {"clone": 0, "_to_copy": 0, "copy_": 1}  # With the position of the source.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"),
    *("normal_", "uniform_", "bernoulli_", "random_", "exponential_", "geometric_", "cauchy_", "log_normal_"),
}
# These update their running statistics, and their schemas do not say so.
_BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
_RUNNING_STATISTICS, _TRAINING = (3, 4), 5


class Rule:
    """An argument is known by its position, or by its name if it can only be a keyword."""

    def __init__(self, func: Any) -> None:
        self.op = str(func)
        schema = compat.schema_of(func)
        namespace, _, name = (schema.name if schema else f"higher_order::{func}").partition("::")
        self.name = name if namespace == "aten" else f"{namespace}.{name}"
        tags = getattr(func, "tags", ())
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.is_loss = "backward" not in name and ("loss" in name or "cross_entropy" in name)
        self.is_blank = self.name in _BLANKS
        self.copied = _COPIES.get(self.name)
        self.is_batch_norm = self.name in _BATCH_NORMS
        self.has_lanes = name.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach_"))

        arguments = schema.arguments if schema else []
        keys = [argument.name if argument.kwarg_only else position for position, argument in enumerate(arguments)]
        self.written = [key for key, a in zip(keys, arguments, strict=True) if a.alias_info and a.alias_info.is_write]
        self.unread: set[int | str] = {key for key in self.written if isinstance(key, str)}  # These are `out=`.
        if self.name in _OVERWRITING or self.name.endswith("_like") or self.name.startswith("new_"):
            self.unread.add(0)
        if self.name == "lift_fresh":  # This is how `torch.tensor` makes a tensor known.
            self.unread.add(0)
        self.non_blocking = next((k for k, a in zip(keys, arguments, strict=True) if a.name == "non_blocking"), None)
        self.sort = self._sort_of(func, namespace, schema)
        self.is_attention = namespace == "aten" and attention.is_fused(schema)
        self.keys = {argument.name: key for key, argument in zip(keys, arguments, strict=True)}
        self.result_names = [result.name for result in schema.returns] if schema else []

    def _sort_of(self, func: Any, namespace: str, schema: Any) -> Sort:
        if namespace in _COLLECTIVES:
            return Sort.FINISHES_LATER
        if self.name in _ALLOCATING:
            return Sort.ALLOCATES
        if schema is None or self.name == "lift_fresh":
            return Sort.COMPUTES
        if torch.Tag.inplace_view in func.tags or self.name in _ALIASING or namespace in ("profiler", "prim"):
            return Sort.ALIASES
        if self.written:
            return Sort.COMPUTES
        if not any("Tensor" in str(result.type) for result in schema.returns) and namespace != "ringdump":
            return Sort.ALIASES
        if compat.has_kernel_for(func.name(), "CompositeImplicitAutograd"):
            return Sort.MAY_ALIAS
        return Sort.ALIASES if func.is_view else Sort.COMPUTES

    def written_tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        keys = _RUNNING_STATISTICS if self.is_batch_norm and args[_TRAINING] else self.written
        return [tensor for key in keys for tensor in tensors_in(argument_at(key, args, kwargs))]

    def draws_numbers(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Attention has the tag of a random operator even without dropout."""
        dropout = self.keys.get("dropout_p")
        return self.is_random and (dropout is None or bool(argument_at(dropout, args, kwargs)))

    def named_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: argument_at(key, args, kwargs) for name, key in self.keys.items()}

    def is_unfinished_copy(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
        """A non-blocking copy from a device to the host returns before the host has the bytes."""
        if self.non_blocking is None or not argument_at(self.non_blocking, args, kwargs):
            return False
        return isinstance(result, Tensor) and result.is_cpu and not all(tensor.is_cpu for tensor in tensors_in(args))


_rules: dict[int, tuple[Rule, Any]] = {}  # By the id of the operator, which is kept too.


def rule_of(func: Any) -> Rule:
    known = _rules.get(id(func))
    if known is None:
        known = _rules[id(func)] = Rule(func), func
    return known[0]


def argument_at(key: int | str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(key, str):
        return kwargs.get(key)
    return args[key] if key < len(args) else None


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def lanes_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """An operator on lists, as the same operator on each of their positions. Each list then has one item."""
    count = len(args[0]) if isinstance(args[0], list) else len(args[1])

    def cut(value: Any, lane: int) -> Any:
        return value[lane : lane + 1] if isinstance(value, list) else value

    return [
        (tuple(cut(value, lane) for value in args), {key: cut(value, lane) for key, value in kwargs.items()})
        for lane in range(count)
    ]
