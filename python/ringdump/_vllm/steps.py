"""What one step of the engine records beside the model's tensors: its rows, and the sampler's tensors.

The tables are put together on the model's device, so nothing here waits for that.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ringdump import _core
from ringdump._rows import PADDING, UNKNOWN
from ringdump._torch.model import Model
from ringdump._torch.rows import Selection
from ringdump._vllm.requests import Request
from ringdump._vllm.runners import Batch, Sampled

# Logits are widened to f32 so many at a time: what stays in a CPU's cache, or is small beside a GPU's memory.
_LOGITS_AT_ONCE = {True: 1 << 18, False: 1 << 24}  # By whether they are on the CPU.


def _send(values: Any, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.device == device:
        return tensor
    return (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True)


class _Rows(NamedTuple):
    """Each has an item for each row of some requests."""

    numbers: Tensor  # Among all the rows of the batch.
    places: Tensor  # That of its request in the batch.
    sequences: Tensor
    from_start: Tensor
    from_end: Tensor  # It is -1 for a request's last row.


def _rows_of(requests: dict[int, Request], bounds: list[int], device: torch.device) -> _Rows:
    return _spread(tuple((bounds[at], bounds[at + 1], at, its.sequence) for at, its in requests.items()), device)


@functools.lru_cache(maxsize=2)  # While the same requests decode, every step has the same.
def _spread(stretches: tuple[tuple[int, int, int, int], ...], device: torch.device) -> _Rows:
    columns = np.array(stretches, np.int64).T
    lengths = columns[1] - columns[0]
    first, end, places, sequences, before = np.vstack([columns, lengths.cumsum() - lengths]).repeat(lengths, axis=1)
    from_start = np.arange(len(first)) - before
    return _Rows(
        *_send(np.stack([first + from_start, places, sequences, from_start, first + from_start - end]), device)
    )


def _logprobs(logits: Tensor, tokens: Tensor, temperatures: Tensor | None) -> Tensor:
    """The token of a rejected draft is out of range, and on a GPU such an index would end the job."""
    count = max(_LOGITS_AT_ONCE[logits.is_cpu] // logits.shape[1], 1)
    parts: Iterable[Tensor] = logits.split(count)
    if temperatures is not None:
        parts = (rows.float() / its[:, None] for rows, its in zip(parts, temperatures.split(count), strict=True))
    pieces = zip(parts, tokens.clamp(0, logits.shape[1] - 1).view(-1, 1).split(count), strict=True)
    return torch.cat([rows.log_softmax(-1, dtype=torch.float32).gather(1, its) for rows, its in pieces]).view(-1)


class SamplerTaps:
    def __init__(self, model: Model, reported_mode: str | None) -> None:
        """`reported_mode` is None if the engine's own log-probabilities are of no use."""
        self.tracker, self.reported_mode = model.tracker, reported_mode

        def tap(name: str, flags: int) -> _core.Tap:
            return model.tracker.core.tap(name, model.name, "", _core.KINDS["tensor"], 0, flags, 0)

        self.logprobs, self.temperature = tap("logprobs", _core.TAP_EXPLICIT), tap("temperature", _core.TAP_EXPLICIT)
        self.logits = tap("logits", _core.TAP_BY_NAME)
        self.labels = {role: self.tracker.attributes({"role": role}) for role in ("temperature", "logits")}
        for mode in ("raw", "processed"):
            self.labels[mode] = self.tracker.attributes({"role": "logprobs", "mode": mode})

    def write(self, tap: _core.Tap, tensor: object, label: str) -> None:
        if tensor is None:
            self.tracker.skip([tap], "this rank does not have all the logits")
        else:
            tap.hook(*self.tracker.place(tap), tensor, self.labels[label])


class Step:
    """It has at least one chosen request."""

    def __init__(self, model: Model, taps: SamplerTaps, batch: Batch, chosen: dict[int, Request]) -> None:
        """`chosen` goes by the place in the batch."""
        self.rows, self.taps, self.batch, self.chosen = model.rows, taps, batch, chosen
        self.device = batch.ends.device
        self.sampling = {place: request for place, request in chosen.items() if not batch.discards[place]}
        asked = all(request.asks_for_logprobs for request in self.sampling.values())
        self.mode = taps.reported_mode if asked else None
        self.logits: Tensor | None = None
        self.has_met_logits = False

    def begin(self, reloads: int) -> None:
        batch = self.batch
        rows = _rows_of(self.chosen, batch.bounds, self.device)
        positions = batch.ends.index_select(0, rows.places) + rows.from_end
        table = torch.stack([rows.sequences, positions, batch.tokens.index_select(0, rows.numbers)], dim=1)
        self.forget_embedded(table)
        has_all = table.shape[0] == batch.size
        if batch.replays_graph and not has_all:  # A graph copies whole tensors.
            table = _send([0, PADDING, UNKNOWN], self.device).repeat(batch.size, 1).index_copy_(0, rows.numbers, table)
        self.rows.select(None if has_all or batch.replays_graph else Selection((batch.size,), rows.numbers))
        ids = {request.sequence: request.id for request in self.chosen.values()}
        self.rows.taken_in(table, ids=ids, cached=self.unlisted_tokens(), reloads=reloads)

    def forget_embedded(self, table: Tensor) -> None:
        for request in self.chosen.values():
            if request.embedded:
                table[:, 2].masked_fill_((table[:, 0] == request.sequence) & (table[:, 1] < request.embedded), UNKNOWN)

    def unlisted_tokens(self) -> Tensor | None:
        """Those that came from a cache, or that were taken in at steps which the config leaves out."""
        batch, tables = self.batch, []
        for place, request in self.chosen.items():
            start = batch.starts[place]
            if start > request.listed:
                positions = torch.arange(request.listed, start, device=self.device)
                tokens = _send(batch.earlier_tokens(place, request.listed, start), self.device)
                tables.append(torch.stack([torch.full_like(positions, request.sequence), positions, tokens], dim=1))
                self.forget_embedded(tables[-1])
            request.listed = max(request.listed, start + batch.bounds[place + 1] - batch.bounds[place])
        return torch.cat(tables) if tables else None

    def keep_logits(self, logits: Tensor | None) -> None:
        """Later calls are for the prompts' log-probabilities, or for drafts."""
        is_first, self.has_met_logits = not self.has_met_logits, True
        are_stored = self.taps.logits.selected()
        is_needed = are_stored or (self.mode is None and self.taps.logprobs.selected())
        if is_first and is_needed and logits is not None and self.sampling:
            rows = _rows_of(self.sampling, self.batch.logit_bounds, self.device).numbers
            # The sampler works in f32, and in place. Narrower logits get at most a grammar's mask.
            can_wait = logits.dtype != torch.float32 and rows.shape[0] == logits.shape[0] and not are_stored
            self.logits = logits if can_wait else logits.index_select(0, rows)

    def end(self, sampled: Sampled) -> None:
        if not self.sampling:
            return
        batch, taps, bounds = self.batch, self.taps, self.batch.logit_bounds
        rows = _rows_of(self.sampling, bounds, self.device)
        tokens = sampled.tokens[rows.places, rows.from_start].long()
        table = torch.stack([rows.sequences, batch.ends.index_select(0, rows.places) + rows.from_end + 1, tokens], 1)
        if tokens.shape[0] > len(self.sampling):  # Some rows are of drafts. Those after a rejection are padding.
            is_void = tokens < 0 if sampled.counts is None else rows.from_start >= sampled.counts[rows.places]
            table[:, 1:].masked_fill_(is_void[:, None], PADDING)
        self.rows.sampled(table)
        if taps.logits.selected():
            taps.write(taps.logits, self.logits, "logits")
        temperatures = [batch.temperatures[at] for at in self.sampling for _ in range(bounds[at], bounds[at + 1])]
        if self.mode is not None and sampled.logprobs is not None:
            taps.write(taps.logprobs, sampled.logprobs[rows.places, 0], self.mode)
        elif taps.logprobs.selected():
            mode = taps.reported_mode or "raw"
            divisors = None if mode == "raw" else _send([t or 1 for t in temperatures], self.device, torch.float32)
            taps.write(taps.logprobs, None if self.logits is None else _logprobs(self.logits, tokens, divisors), mode)
        taps.write(taps.temperature, np.array(temperatures, np.float32), "temperature")
