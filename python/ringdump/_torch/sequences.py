"""Recording the rows of each call of a model, from its arguments. The table is built on the tokens' own device."""

import threading
from typing import Any

import torch
from torch import Tensor

from ringdump._rows import IDS, PADDING, TAKEN_IN, UNKNOWN, SampleId
from ringdump._torch import caches, compat, token_arguments
from ringdump._torch.caches import Caches, Sequences
from ringdump._torch.model import Call, Model, Observer
from ringdump._torch.rows import Selection
from ringdump._torch.token_arguments import Interface, Tokens
from ringdump._torch.tracing import graph_takes_ops

_KINDS_WITH_ROWS = {"input", "output", "grad_input", "grad_output"}


def _is_packed(tokens: Tokens) -> bool:
    """Whether it may be. With a mask, a model takes each row of the batch for one sequence."""
    batch, length = tokens.given.shape[:2]
    has_positions = tokens.position_ids is not None and tokens.position_ids.shape in ((batch, length), (1, length))
    return tokens.mask is None and length > 1 and (has_positions or tokens.boundaries is not None)


def _fill_packed(table: Tensor, tokens: Tokens, first: int) -> None:
    batch, length = table.shape[:2]
    places = torch.arange(batch * length, device=table.device).view(batch, length)
    begins = places % length == 0
    if tokens.boundaries is not None:
        boundaries = _beside(table, tokens.boundaries).long()
        begins.view(-1).index_fill_(0, boundaries % (batch * length), True)
    elif tokens.position_ids is not None:
        begins[:, 1:] = _beside(table, tokens.position_ids).diff() <= 0
    table[..., 0] = begins.flatten().cumsum(0).view(batch, length) + (first - 1)
    table[..., 1] = places - (places * begins).cummax(1).values


def _fill_padded(table: Tensor, sequences: Sequences) -> None:
    batch, length = table.shape[:2]
    past = sequences.length - length
    table[..., 0] = torch.arange(sequences.first, sequences.first + batch, device=table.device)[:, None]
    if sequences.mask is None:
        table[..., 1] = torch.arange(past, sequences.length, device=table.device)
        return
    is_real = _beside(table, sequences.mask)[:, : sequences.length] != 0
    if is_real.shape[1] < sequences.length:  # It is the mask of an earlier call.
        is_real = torch.cat([is_real, is_real.new_ones(batch, sequences.length - is_real.shape[1])], 1)
    table[..., 1] = (is_real.cumsum(1)[:, past:] - 1).masked_fill_(~is_real[:, past:], PADDING)


def _beside(table: Tensor, tensor: Tensor) -> Tensor:
    return tensor.to(table.device, non_blocking=not table.is_cpu)


def _table_of(tokens: Tokens, sequences: Sequences, is_packed: bool) -> Tensor:
    table = torch.empty((*tokens.given.shape[:2], 3), dtype=torch.int64, device=tokens.given.device)
    if is_packed:
        _fill_packed(table, tokens, sequences.first)
    else:
        _fill_padded(table, sequences)
    table[..., 2] = tokens.given if tokens.given.dim() == 2 else UNKNOWN
    return table


def _count_earlier(tokens: Tokens, cache: object) -> int | None:
    """How many tokens of each row came before this call, with padding. None if that is in doubt."""
    batch, length = tokens.given.shape[:2]
    if tokens.mask is not None and tokens.mask.shape[:-1] != (batch,):
        return None
    width = None if tokens.mask is None else tokens.mask.shape[1]
    if cache is None:
        return 0 if width in (None, length) else None
    if not caches.is_cache(cache):
        return None
    past = caches.length_of(cache)
    if width is None:
        return past
    past = max(width - length, 0) if past is None else past
    return past if width >= past + length else None


class _ThreadState(threading.local):
    uncached: Sequences | None = None  # Those of the running call, if the model may make a cache for them.


class SequenceWatcher(Observer):
    def __init__(self, model: Model) -> None:
        self.model, self.tracker, self.rows = model, model.tracker, model.rows
        self.interface: Interface | None = None
        self.caches = Caches()
        self.thread = _ThreadState()
        self.lock = threading.Lock()
        self.next_number = 0

    def model_changed(self, model: Model) -> None:
        has_rows = not _KINDS_WITH_ROWS.isdisjoint(model.wishes.kinds | model.root_kinds)
        root = model.tree.root
        self.interface = token_arguments.interface_of(root) if has_rows and root is not None else None

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tokens, Any] | None:
        return None if self.interface is None or self.rows.is_stated else self.interface.read(args, kwargs)

    def trace(self, root_id: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Dynamo traces this. An op cannot be told which cache it is."""
        found = self.read(args, kwargs)
        if found is not None and found[1] is None and graph_takes_ops():
            torch.ops.ringdump.tokens(root_id, *found[0])

    def take(self, tokens: Tokens, cache: object, is_selected: bool) -> None:
        """Each replay of a CUDA graph has other sequences, which nothing would number."""
        batch, length = tokens.given.shape[:2]
        if self.tracker.graph_capture is not None or not batch * length:
            return
        if self.interface is None or (cache is None and self.interface.may_hide_earlier(tokens)):
            return
        if (past := _count_earlier(tokens, cache)) is None:
            return
        is_packed = not past and _is_packed(tokens)
        sequences = self.caches.find(cache, batch, past) if past else None
        if sequences is None:
            sequences = Sequences(self.reserve(batch * length if is_packed else batch), batch, past, None)
        sequences.length = past + length
        sequences.mask = sequences.mask if tokens.mask is None else tokens.mask
        table = None
        if is_selected and (self.rows.taps[TAKEN_IN].stores() or not self.model.wishes.storing.padding):
            with compat.unseen():
                table = _table_of(tokens, sequences, is_packed)
        ids, self.tracker.thread.sample_ids = self.tracker.thread.sample_ids, None
        if ids is not None:
            self.name(sequences, ids, table if is_packed else None, is_packed)
        if cache is None:
            self.thread.uncached = sequences
        else:
            self.caches.note(cache, sequences)
        if table is not None:
            self.write(table, sequences)

    def reserve(self, count: int) -> int:
        with self.lock:
            self.next_number += count
            return self.next_number - count

    def name(self, sequences: Sequences, ids: list[SampleId], packed_table: Tensor | None, is_packed: bool) -> None:
        if packed_table is not None:
            with compat.unseen():
                count = int(packed_table[-1, -1, 0]) + 1 - sequences.first
        else:
            count = len(ids) if is_packed else sequences.batch
        if count == len(ids):
            sequences.ids = ids
        else:
            error = ValueError(f"samples() was given {len(ids)} ids, and the model's next call has {count} sequences")
            self.tracker.complain(self.rows.taps[IDS], error)

    def write(self, table: Tensor, sequences: Sequences) -> None:
        if not self.model.wishes.storing.padding:
            with compat.unseen():
                index = slice(None) if sequences.mask is None else (table[..., 1] >= 0).flatten().nonzero()[:, 0]
                selection = Selection(table.shape[:2], index)
                table = selection.rows_of(table, 2)
            self.rows.select(selection)
        if len(table) and self.rows.taps[TAKEN_IN].stores():
            self.rows.taken_in(table, ids=dict(enumerate(sequences.ids or (), sequences.first)))

    def call_ends(self, call: Call, output: object) -> None:
        if self.rows.is_stated:
            return
        sequences, self.thread.uncached = self.thread.uncached, None
        if sequences is not None and (cache := caches.cache_in(output)) is not None:
            self.caches.note(cache, sequences)
        if self.tracker.thread.sample_ids is not None:
            self.tracker.thread.sample_ids = None
            error = ValueError("the ids from samples() are left out, since the model's arguments show no sequences")
            self.tracker.complain(self.rows.taps[IDS], error)
        if not self.model.wishes.storing.padding:
            if call.is_selected and self.rows.thread.selection is None:
                self.tracker.warn_once("all rows of a call are stored, since the model's arguments show no padding")
            self.rows.select(None)

    def model_gone(self, model: Model) -> None:
        self.caches.remove()
