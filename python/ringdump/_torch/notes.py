"""What the ops of compiled code are told of their tensors. They take only plain ones, and numbers and text.

So a wrapper is opened as AOTAutograd traces, and its place and precision go into the graph as constants. The whole
shapes go in as numbers, since they may be symbols.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ringdump import _core
from ringdump._places import marks
from ringdump._torch import compat, tensors
from ringdump._torch.layouts import Cut, Layout
from ringdump._torch.places import Part


class Note(NamedTuple):
    part: Part | None = None
    precision: str | None = None
    loss: str | None = None  # Why there is no value. The op's tensor is then a stand-in.


def opened(tensor: Tensor, part: Part | None) -> tuple[Tensor, Note]:
    """`part` is the place of a plain tensor."""
    try:
        value = tensors.value_of(tensor)
    except TypeError as error:
        return torch.empty(0, device="cpu"), Note(loss=f"the tensor cannot be dumped: {error}")
    return value.tensor.detach(), Note(value.part or part, value.precision)


def encode(notes: Sequence[Note]) -> tuple[str, list[int]]:
    entries = [(None if part is None else (part.layout, len(part.shape)), *rest) for part, *rest in notes]
    return json.dumps(entries), [size for note in notes if note.part is not None for size in note.part.shape]


def _layout(entry: Any) -> Layout | str:
    if isinstance(entry, str):
        return entry
    found = Layout(*entry)
    cuts = None if found.cuts is None else tuple(Cut(*cut) for cut in found.cuts)
    return found._replace(cuts=cuts, words=tuple(found.words))


@functools.lru_cache(maxsize=4096)
def decode(text: str, sizes: tuple[int, ...]) -> tuple[Note, ...]:
    notes = []
    for place, *rest in json.loads(text):
        part = None
        if place is not None:
            part, sizes = Part(_layout(place[0]), sizes[: place[1]]), sizes[place[1] :]
        notes.append(Note(part, *rest))
    return tuple(notes)


@compat.constant
def is_needed(cls: type) -> bool:
    """For a tensor of this type. A graph that makes notes may miss AOTAutograd's cache, so most graphs make none."""
    return tensors.is_wrapper(cls) or bool(marks)


@compat.constant
def cache_key() -> str:
    """It goes into Dynamo's graph. Ranks share their caches, and their graphs may differ in their notes alone."""
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return f"{_core.VERSION} {torch.distributed.get_rank() if has_group else 0}"
