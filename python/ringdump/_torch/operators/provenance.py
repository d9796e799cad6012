"""Which records describe a tensor's memory. The answer is kept on the storage itself, so it lives exactly as long."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ringdump._torch.compat import local_part

MOST_LINKS = 64
_MOST_PARTS = 1024
_ROLE = "_ringdump_role"
_numbers = itertools.count()

# A link is a number for one record of the current step, or its complement for one of the step before.
Links = tuple[int, ...]


class Contents:
    """What the operators of one step have done to a storage."""

    __slots__ = ("dtype", "follows_gradients", "is_unwritten", "link", "parts", "step", "unseen_writer")

    def __init__(self, step: int, link: int | None, dtype: torch.dtype | None, follows_gradients: bool) -> None:
        self.step = step
        self.link = link  # The last record of all the bytes.
        self.dtype = dtype  # That record's, while it is still true of them.
        self.follows_gradients = follows_gradients
        self.parts: tuple[tuple[int, int, int], ...] = ()  # The start, end and link of each later write to a part.
        self.unseen_writer: Any = None  # The site of an allocation or a collective, whose result has no record.
        self.is_unwritten = False  # A kernel has returned it as it was allocated.

    def links_to(self, tensor: Tensor, step: int) -> Links:
        """The records that may have written this view's bytes."""
        links = [] if self.link is None else [self.link]
        if self.parts:
            start, end = _span_of(tensor)
            links += [link for first, last, link in self.parts if first < end and start < last][-MOST_LINKS:]
        if step == self.step:
            return tuple(links)
        return tuple([~link for link in links if link >= 0]) if step == self.step + 1 else ()


def _span_of(tensor: Tensor) -> tuple[int, int]:
    first = tensor.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(first * tensor.element_size()), int((last + 1) * tensor.element_size())


def storage_of(tensor: Tensor) -> Any:
    """It is None for a sparse tensor and its like."""
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        return None


def give_role(tensor: Tensor, role: str) -> None:
    """It is "weight", or "state" for any other tensor that outlives a step."""
    storage = storage_of(local_part(tensor))
    if storage is not None:
        setattr(storage, _ROLE, role)


def role_of(tensor: Tensor) -> str | None:
    return getattr(storage_of(tensor), _ROLE, None)


def is_weight(tensor: Tensor) -> bool:
    return role_of(tensor) == "weight"


class Provenance:
    def __init__(self) -> None:
        self.key = f"_ringdump_contents_{next(_numbers)}"

    def contents_of(self, tensor: Tensor) -> Contents | None:
        return getattr(storage_of(tensor), self.key, None)

    def wrote(self, tensor: Tensor, step: int, link: int | None, follows_gradients: bool, is_final: bool) -> None:
        """`link` is None if the write has no record. Unless `is_final`, the next reader records the bytes again."""
        storage = storage_of(tensor)
        if storage is None:
            return
        if tensor.nbytes == storage.nbytes():
            dtype = tensor.dtype if is_final and link is not None else None
            setattr(storage, self.key, Contents(step, link, dtype, follows_gradients))
            return
        contents = self._of_this_step(storage, step)
        contents.follows_gradients |= follows_gradients
        if link is not None:
            contents.parts = (*contents.parts[-_MOST_PARTS:], (*_span_of(tensor), link))

    def wrote_unseen(self, tensor: Tensor, step: int, site: object, sources: Links = ()) -> None:
        storage = storage_of(tensor)
        if storage is not None:
            contents = self._of_this_step(storage, step)
            contents.unseen_writer = site
            contents.parts += tuple((0, storage.nbytes(), link) for link in sources)

    def left_unwritten(self, tensor: Tensor, step: int, allocation: object) -> None:
        self.wrote_unseen(tensor, step, allocation)
        if (contents := self.contents_of(tensor)) is not None:
            contents.is_unwritten = True

    def is_unwritten(self, value: object) -> bool:
        contents = self.contents_of(value) if isinstance(value, Tensor) else None
        return contents is not None and contents.is_unwritten and not contents.parts

    def _of_this_step(self, storage: Any, step: int) -> Contents:
        """The storage's contents, which no single record describes from now on."""
        old: Contents | None = getattr(storage, self.key, None)
        if old is not None and old.step == step:
            old.dtype = None
            return old
        has_link = old is not None and old.step == step - 1 and old.link is not None and old.link >= 0
        contents = Contents(step, ~old.link if old and has_link and old.link is not None else None, None, False)
        setattr(storage, self.key, contents)
        return contents
