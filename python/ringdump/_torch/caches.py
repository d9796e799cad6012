"""Which sequences a cache of Hugging Face's holds, so that they keep their numbers from call to call.

Once the job has reordered or cropped a cache, as beam search does, its rows are new sequences.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ringdump._patch import Patch
from ringdump._rows import SampleId
from ringdump._weak import entry_reference

_REORDERINGS = ("reorder_cache", "batch_select_indices")


@dataclass
class Sequences:
    """Those of one call, with one in each row of the batch unless they are packed."""

    first: int  # The number of the first.
    batch: int
    length: int  # With padding, and with the earlier tokens.
    mask: Tensor | None  # The latest that they had.
    ids: list[SampleId] | None = None


def is_cache(value: object) -> bool:
    module = sys.modules.get("transformers.cache_utils")
    return module is not None and isinstance(value, module.Cache)


def length_of(cache: Any) -> int | None:
    """None if that would take a wait for a device."""
    length = cache.get_seq_length()
    return None if isinstance(length, Tensor) and not length.is_cpu else int(length)


def is_static(cache: Any) -> bool:
    """Whether it has a cell for every token from the start. `generate` then gives the model a mask of those cells."""
    return is_cache(cache) and getattr(cache, "is_compileable", False) and not any(getattr(cache, "is_sliding", [True]))


def cache_in(output: object) -> object:
    values = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple) else ()
    return next(filter(is_cache, values), None)


def _forgetting(reorder: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reorder)
    def forget_and_reorder(cache: object, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            for caches in list(_all):
                caches.held.pop(id(cache), None)
        return reorder(cache, *args, **kwargs)

    return forget_and_reorder


@functools.cache
def _patch(owner: type, name: str) -> Patch:
    return Patch(owner, name, _forgetting)


class Caches:
    """It keeps no cache alive."""

    def __init__(self) -> None:
        self.held: dict[int, tuple[weakref.ref[Any], Sequences]] = {}  # By the cache's id.
        self.types: set[type] = set()
        self.patches = ExitStack()
        _all.add(self)

    def find(self, cache: object, batch: int, length: int) -> Sequences | None:
        _, found = self.held.get(id(cache), (None, None))
        return found if found is not None and (found.batch, found.length) == (batch, length) else None

    def note(self, cache: object, sequences: Sequences) -> None:
        if type(cache) not in self.types:
            self.types.add(type(cache))
            for owner in type(cache).__mro__:
                for name in vars(owner).keys() & _REORDERINGS:
                    self.patches.enter_context(_patch(owner, name))
        self.held[id(cache)] = entry_reference(self.held, id(cache), cache), sequences

    def remove(self) -> None:
        self.held.clear()
        self.patches.close()


_all: weakref.WeakSet[Caches] = weakref.WeakSet()
