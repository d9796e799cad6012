"""Where a plain tensor lies in its whole, as the program declares it. This module imports neither torch nor JAX."""

import json
import math
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ringdump._weak import entry_reference

T = TypeVar("T")
Offset = Sequence[int | Sequence[Sequence[int]]]

_ON_PARAMETER = "_ringdump_place"  # A weak reference would stop the job from swapping a parameter.


class Declared(NamedTuple):
    shard: str  # The attribute `shard`, as JSON.
    own_shape: tuple[int, ...]
    is_slice: bool  # It is neither all of the tensor nor a term, so its gradient lies where it does.


# What is known of live tensors, by their ids. _torch/places.py adds its own kind of mark, and python/src/port.c looks.
marks: dict[int, tuple["weakref.ref[Any]", Any]] = {}


def mark(tensor: object, what: object) -> None:
    marks[id(tensor)] = (entry_reference(marks, id(tensor), tensor), what)


def declared(tensor: Any) -> Declared | None:
    entry = marks.get(id(tensor))
    found = entry[1] if entry is not None else None
    if found is None and (kept := getattr(tensor, _ON_PARAMETER, None)) is not None:
        found = Declared(*kept)
    return found if isinstance(found, Declared) and found.own_shape == tuple(tensor.shape) else None


def _count(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} takes integers, not a {type(value).__name__}") from None
    if number < 0:
        raise ValueError(f"{what} cannot have the negative number {number}")
    return number


def _checked_offset(offset: Offset, own_shape: tuple[int, ...], shape: list[int]) -> list[Any]:
    if not len(offset) == len(shape) == len(own_shape):
        raise ValueError(f"the tensor has {len(own_shape)} dimensions, shape {len(shape)} and offset {len(offset)}")
    checked: list[Any] = []
    for dim, entry in enumerate(offset):
        pairs = entry if isinstance(entry, Sequence) else [(entry, own_shape[dim])]
        spans = [[_count(start, "offset"), _count(length, "offset")] for start, length in pairs]
        if (total := sum(length for _, length in spans)) != own_shape[dim]:
            raise ValueError(f"the stretches of dimension {dim} have {total} elements, and the tensor {own_shape[dim]}")
        end = 0
        for start, length in sorted(spans):
            if start < end and length:
                raise ValueError(f"the stretches of dimension {dim} overlap")
            end = max(end, start + length)
        if end > shape[dim]:
            raise ValueError(f"the tensor ends at {end} in dimension {dim}, and the whole at {shape[dim]}")
        checked.append(spans if isinstance(entry, Sequence) else spans[0][0])
    return checked


def describe(
    own_shape: tuple[int, ...],
    shape: Sequence[int] | None,
    offset: Offset | None,
    start: int | None,
    term: Sequence[int] | None,
    divisor: int,
) -> Declared:
    whole = [_count(size, "shape") for size in (own_shape if shape is None else shape)]
    shard: dict[str, Any] = {"shape": whole}
    if start is None:
        if offset is None and tuple(whole) != own_shape:
            raise ValueError(f"a part of shape {list(own_shape)} needs its offset or start in the whole {whole}")
        shard["offset"] = _checked_offset([0] * len(whole) if offset is None else offset, own_shape, whole)
    elif offset is not None:
        raise ValueError("give offset or start, not both")
    elif len(own_shape) != 1:
        raise ValueError(f"start is for a tensor of one dimension, and this has {len(own_shape)}")
    else:
        shard["start"] = _count(start, "start")
        if (end := shard["start"] + own_shape[0]) > math.prod(whole):
            raise ValueError(f"the tensor ends at element {end}, and the whole has {math.prod(whole)}")
    if term is not None:
        shard["term"] = [_count(number, "term") for number in term]
        if len(term) != 2 or term[0] >= term[1]:
            raise ValueError(f"term is (i, n) with i below n, not {term}")
    if divisor != 1:
        if term is None or not _count(divisor, "divisor"):
            raise ValueError("divisor is a positive number, and needs term")
        shard["divisor"] = operator.index(divisor)
    return Declared(json.dumps(shard), own_shape, term is None and math.prod(own_shape) < math.prod(whole))


def declare(tensor: Any, *arguments: Any) -> None:
    """The arguments are those of `describe`, from `shape` on."""
    if not hasattr(tensor, "shape"):
        raise TypeError(f"place takes a tensor or an array, not a {type(tensor).__name__}")
    if hasattr(tensor, "placements"):
        raise TypeError("a DTensor has its place already")
    found = describe(tuple(map(operator.index, tensor.shape)), *arguments)
    if isinstance(tensor, getattr(sys.modules.get("torch.nn"), "Parameter", ())):
        setattr(tensor, _ON_PARAMETER, tuple(found))  # It is saved with the parameter, so it has only plain types.
    else:
        mark(tensor, found)


# While a dumper is open in a program that has torch, _torch/process.py puts a function here for code that is compiled.
declare_traced: Callable[..., None] | None = None


def place(
    tensor: T,
    shape: Sequence[int] | None = None,
    *,
    offset: Offset | None = None,
    start: int | None = None,
    term: tuple[int, int] | None = None,
    divisor: int = 1,
) -> T:
    """Say where a tensor lies in the whole that one process would have, and return it. Its records then say so too.

    `shape` is the whole's, by default the tensor's own. `offset` has the tensor's start in each dimension, or a list of
    (start, length) where it has several stretches. A flat tensor gives `start` instead, in the flattened whole.
    With `term=(i, n)` it is one of n terms, whose sum is divided by `divisor`. With none of these it is a replica.
    The place holds for that very tensor, until it dies or changes its shape. In compiled code, it holds within its own
    graph. A slice's gradient gets the same place, and the gradient of a replica or a term gets none.
    Raises TypeError or ValueError if the tensor does not fit there.
    """
    if (torch := sys.modules.get("torch")) is None or not torch.compiler.is_dynamo_compiling():
        declare(tensor, shape, offset, start, term, divisor)
    elif declare_traced is not None:
        declare_traced(tensor, shape, offset, start, term, divisor)
    return tensor
