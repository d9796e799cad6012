"""From filter keywords to the query that the extension takes."""

import os
import struct
from array import array
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from ringdump import _core
from ringdump._dumper import checked_int, kind_number
from ringdump._options import StrPath

Step: TypeAlias = int | range | Literal["last"]
Steps: TypeAlias = Step | Iterable[Step] | None
Texts: TypeAlias = str | Iterable[str] | None
Ranks: TypeAlias = int | Iterable[int] | None
Attempt: TypeAlias = int | Literal["all"] | None

# The extension takes these in place of a filter's number.
_ANY = -1
_ALL_ATTEMPTS = -2

_NO_STEPS = (1, 0)
_MAX_STEP = 2**63 - 1


def is_several(value: Any) -> bool:
    """Whether a filter's value is a collection. A NumPy or PyTorch scalar is none."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _items(value: Any, what: str) -> list[Any]:
    if value is None:
        return []
    items = list(value) if is_several(value) else [value]
    if not items:
        raise ValueError(f"{what} is empty, so nothing could match: pass None for any")
    return items


def _number(value: int | None, what: str) -> int:
    return _ANY if value is None else checked_int(value, what, 2**32)


def _phase_number(phase: str) -> int:
    if phase not in _core.PHASES:
        raise ValueError(f"phase must be one of {', '.join(_core.PHASES)}, not {phase!r}")
    return _core.PHASES[phase]


def _bounds(step: Any) -> tuple[int, int]:
    """The first and the last step."""
    if not isinstance(step, range):
        number = checked_int(step, "step")
        return number, number
    if not step:
        return _NO_STEPS
    first, last = sorted((step[0], step[-1]))
    return max(0, first), min(last, _MAX_STEP)


def stride_of(step: Steps) -> tuple[int, int]:
    """A query takes a range of steps whole. This gives a step of the range, and the distance between its steps."""
    if not isinstance(step, range) or not step:
        return 0, 1
    stride = min(abs(step.step), _MAX_STEP)
    return step[0] % stride, stride


def _step_ranges(path: StrPath, step: Steps, filters: dict[str, Any]) -> list[tuple[int, int]]:
    if isinstance(step, range):  # The caller sees to a stride.
        return [_bounds(step)]
    ranges = []
    for item in _items(step, "step"):
        if isinstance(item, str):
            if item != "last":
                raise ValueError(f'a step is a number, a range or "last", not {item!r}')
            last = _core.Cursor(query(path, **filters)).last_step()
            ranges.append(_NO_STEPS if last < 0 else (last, last))
        elif isinstance(item, range) and item and abs(item.step) > 1:
            ranges += map(_bounds, item)
        else:
            ranges.append(_bounds(item))
    return ranges


def query(
    path: StrPath,
    *,
    step: Steps = None,
    name: str | None = None,
    glob: Texts = None,
    exclude: Texts = None,
    kind: Texts = None,
    phase: Texts = None,
    model: str | None = None,
    rank: Ranks = None,
    attempt: Attempt = None,
    index: int | None = None,
    call: int | None = None,
    seq: int = _ANY,
) -> tuple[Any, ...]:
    """A run and a filter, as parse_query in the extension takes them."""
    globs = _items(glob, "name")
    excludes = [exclude] if isinstance(exclude, str) else list(exclude or ())
    kinds = [kind] if isinstance(kind, str) else list(kind or ())
    ranks = [checked_int(item, "rank", 2**32) for item in _items(rank, "rank")]
    others: dict[str, Any] = {
        "name": name,
        "glob": globs or None,
        "exclude": excludes,
        "kind": kinds,
        "rank": ranks or None,
    }
    phases = _items(phase, "phase")
    others |= {"phase": phases or None, "model": model, "attempt": attempt, "index": index, "call": call}
    ranges = _step_ranges(path, step, others)
    first, last = ranges.pop() if len(ranges) == 1 else (_ANY, _ANY)
    only_rank = ranks.pop() if len(ranks) == 1 else _ANY
    attempt_number = _ALL_ATTEMPTS if attempt == "all" else _number(attempt, "attempt")
    patterns = (*globs[1:], *excludes)
    lists = (
        array("q", (bound for pair in ranges for bound in pair)).tobytes(),
        array("I", ranks).tobytes(),
        patterns,
        len(excludes),
        bytearray(struct.calcsize("P") * len(patterns)),
    )
    numbers = (first, last, only_rank, attempt_number, seq, _number(index, "index"), _number(call, "call"))
    kind_bits = sum({1 << kind_number(item) for item in kinds})
    phase_bits = sum({1 << _phase_number(item) for item in phases})
    return (os.fsencode(path), *numbers, name, globs[0] if globs else None, model, kind_bits, phase_bits, lists)
