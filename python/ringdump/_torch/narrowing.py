"""Storing floats in a narrower dtype.

A finite value never becomes infinite: it is stored as the dtype's largest. So an infinity in a record is the job's own,
and neither a trigger nor `nan` can blame the job for ours. A value that this changes by more than rounding is a skip.
"""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from ringdump import _core
from ringdump._sources import DTYPE_NAMES
from ringdump._tracker import Tracker

NAMES = {getattr(torch, DTYPE_NAMES[name]): name for name in ("F64", "F32", "BF16", "F16")}


class _Pending(NamedTuple):
    is_ready: "torch.cuda.Event"
    overflowed: Tensor  # On the host.
    tap: _core.Tap
    step: int


class Narrowing:
    def __init__(self, tracker: Tracker, dtype: torch.dtype) -> None:
        self.tracker, self.dtype = tracker, dtype
        self.largest = torch.finfo(dtype).max
        self.rounds_to_largest = self.largest * (1 + torch.finfo(dtype).eps)
        self.pending: deque[_Pending] = deque()

    def may_overflow(self, tensor: Tensor) -> bool:
        return bool(torch.finfo(tensor.dtype).max > self.rounds_to_largest)

    def applies_to(self, tensor: Tensor) -> bool:
        """Nothing could look at what a CUDA graph's replay overflows."""
        is_wider = tensor.dtype in NAMES and tensor.dtype.itemsize > self.dtype.itemsize
        return is_wider and not (self.tracker.graph_capture is not None and self.may_overflow(tensor))

    def narrow(self, tensor: Tensor, tap: _core.Tap, step: int) -> Tensor:
        narrow = tensor.to(self.dtype)
        if not narrow.numel() or (narrow.is_cpu and all(map(math.isfinite, narrow.aminmax()))):
            return narrow
        is_finite = tensor.isfinite()
        if self.may_overflow(tensor):
            self.check(((tensor.abs() > self.rounds_to_largest) & is_finite).any(), tap, step)
        return torch.where(is_finite, narrow.clamp(-self.largest, self.largest), narrow)

    def check(self, overflowed: Tensor, tap: _core.Tap, step: int) -> None:
        if not overflowed.is_cuda:
            self.report(overflowed, tap, step)
            return
        self.settle(waits=False)
        on_host = overflowed.to("cpu", non_blocking=True)
        self.pending.append(_Pending(torch.cuda.current_stream(overflowed.device).record_event(), on_host, tap, step))

    def settle(self, waits: bool) -> None:
        """Report what the devices have found by now."""
        while self.pending and self.tracker.graph_capture is None and (waits or self.pending[0].is_ready.query()):
            oldest = self.pending.popleft()
            oldest.is_ready.synchronize()
            self.report(oldest.overflowed, oldest.tap, oldest.step)

    def report(self, overflowed: Tensor, tap: _core.Tap, step: int) -> None:
        if overflowed:
            reason = f"values beyond the range of {NAMES[self.dtype]} were stored as its largest"
            tap.skip(f"{reason}, at step {step}")
            self.tracker.warn_once(f"{reason}: choose a dtype with a wider range")
