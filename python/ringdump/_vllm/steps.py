"""What one step of the engine records beside the model's tensors: its rows, and the sampler's tensors.

The tables are put together on the model's device, so nothing here waits for that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringdump import _core
from ringdump._rows import PADDING, UNKNOWN
from ringdump._torch.model import Model
from ringdump._torch.rows import Selection
from ringdump._vllm.requests import Request
from ringdump._vllm.runners import Array, Batch, Sampled

# Logits are widened to f32 so many at a time: what stays in a CPU's cache, or is small beside a GPU's memory.
_LOGITS_AT_ONCE = {True: 1 << 18, False: 1 << 24}  # By whether they are on the CPU.


def _send(values: Any, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.device == device:
        return tensor
    return (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True)


def _spread(bounds: Array, requests: Array, sequences: Array, device: torch.device) -> Sequence[Tensor]:
    """For each row of these requests: its number, its request, its sequence, and its offsets from both their ends."""
    first, end = bounds[requests].astype(np.int64), bounds[requests + 1]
    owners = np.repeat(np.arange(len(requests)), end - first)
    offsets = np.arange(len(owners)) - (np.cumsum(end - first) - (end - first))[owners]
    rows = first[owners] + offsets
    columns = np.stack([rows, requests[owners], sequences[owners], offsets, rows - end[owners]])
    return _send(columns, device).unbind()  # type: ignore[no-any-return]


def _raw_logprobs(logits: Tensor, tokens: Tensor) -> Tensor:
    count = max(_LOGITS_AT_ONCE[logits.is_cpu] // logits.shape[1], 1)
    pieces = zip(logits.split(count), tokens.clamp(min=0)[:, None].split(count), strict=True)
    return torch.cat([rows.log_softmax(-1, dtype=torch.float32).gather(1, its) for rows, its in pieces])[:, 0]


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
        self.requests = np.fromiter(chosen, np.int64)
        self.sequences = np.array([request.sequence for request in chosen.values()])
        self.samples = batch.samples[self.requests]
        asked = all(request.asks_for_logprobs for request in chosen.values())
        self.mode = taps.reported_mode if asked else None
        self.logits: Tensor | None = None
        self.has_met_logits = False

    def begin(self, reloads: int) -> None:
        batch = self.batch
        rows, requests, sequences, _, from_end = _spread(batch.bounds, self.requests, self.sequences, self.device)
        table = torch.stack([sequences, batch.ends[requests] + from_end, batch.tokens[rows].long()], dim=1)
        self.forget_embedded(table)
        has_all = len(rows) == batch.size
        if batch.replays_graph and not has_all:  # A graph copies whole tensors.
            whole = _send([0, PADDING, UNKNOWN], self.device).repeat(batch.size, 1)
            table = whole.index_copy_(0, rows, table)
        self.rows.select(None if has_all or batch.replays_graph else Selection((batch.size,), rows))
        ids = {request.sequence: request.id for request in self.chosen.values()}
        self.rows.taken_in(table, ids=ids, cached=self.unlisted_tokens(), reloads=reloads)

    def forget_embedded(self, table: Tensor) -> None:
        for request in self.chosen.values():
            if request.listed < request.embedded:
                table[:, 2].masked_fill_((table[:, 0] == request.sequence) & (table[:, 1] < request.embedded), UNKNOWN)

    def unlisted_tokens(self) -> Tensor | None:
        """Those that came from a cache, or that were taken in at steps which the config leaves out."""
        batch, tables = self.batch, []
        starts, lengths = batch.starts[self.requests], batch.bounds[self.requests + 1] - batch.bounds[self.requests]
        for (place, request), start in zip(self.chosen.items(), starts.tolist(), strict=True):
            if start > request.listed:
                positions = torch.arange(request.listed, start, device=self.device)
                tokens = _send(batch.earlier_tokens(place, request.listed, start), self.device)
                tables.append(torch.stack([torch.full_like(positions, request.sequence), positions, tokens], dim=1))
                self.forget_embedded(tables[-1])
        for request, end in zip(self.chosen.values(), (starts + lengths).tolist(), strict=True):
            request.listed = max(request.listed, end)
        return torch.cat(tables) if tables else None

    def sampled_rows(self) -> Sequence[Tensor]:
        return _spread(self.batch.logit_bounds, self.requests[self.samples], self.sequences[self.samples], self.device)

    def keep_logits(self, logits: Tensor | None) -> None:
        """The sampler may change them in place. Later calls are for the prompts' log-probabilities, or for drafts."""
        is_first, self.has_met_logits = not self.has_met_logits, True
        is_needed = self.taps.logits.selected() or (self.mode is None and self.taps.logprobs.selected())
        if is_first and is_needed and logits is not None and self.samples.any():
            self.logits = logits.index_select(0, self.sampled_rows()[0])

    def end(self, sampled: Sampled) -> None:
        if not self.samples.any():
            return
        taps = self.taps
        _, requests, sequences, offsets, from_end = self.sampled_rows()
        tokens = sampled.tokens[requests, offsets].long()
        if sampled.counts is not None:
            tokens = tokens.masked_fill(offsets >= sampled.counts[requests], UNKNOWN)
        positions = (self.batch.ends[requests] + from_end + 1).masked_fill(tokens < 0, PADDING)
        self.rows.sampled(torch.stack([sequences, positions, tokens], dim=1))
        if taps.logits.selected():
            taps.write(taps.logits, self.logits, "logits")
        if self.mode is not None and sampled.logprobs is not None:
            taps.write(taps.logprobs, sampled.logprobs[requests, 0], self.mode)
        elif taps.logprobs.selected():
            taps.write(taps.logprobs, None if self.logits is None else _raw_logprobs(self.logits, tokens), "raw")
        places = self.requests[self.samples]
        counts = np.diff(self.batch.logit_bounds)[places]
        taps.write(taps.temperature, self.batch.temperatures[places].astype(np.float32).repeat(counts), "temperature")
