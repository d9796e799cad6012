"""What only the flight recorder and the scenes need of a module. It stays out of compiled code."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ringdump import _core
from ringdump._dumper import c_text, exception_text
from ringdump._sources import source_of
from ringdump._torch.sides import Side, as_one_value
from ringdump._torch.tensors import flatten

_SMALL_TENSOR_BYTES = 2**20  # See RD_TAP_MODEL.
_MOST_FRAMES = 30

Watched = dict[_core.Tap, Callable[[], Tensor | None]]


def _was_captured_whole(side: Side, tensor: Tensor) -> bool:
    """Whether the inputs' own side has stored this one. Of the model's own, it stores only small ones whole."""
    wishes, flags = side.shared.model.wishes, side.op.flags
    if not flags & _core.TAP_MODEL:
        return "input" in wishes.kinds
    is_whole = not flags & _core.TAP_PARENT or tensor.numel() * tensor.element_size() <= _SMALL_TENSOR_BYTES
    return is_whole and "input" in wishes.kinds | wishes.root_kinds


def report_exception(side: Side, args: tuple[Any, ...], kwargs: dict[str, Any], error: BaseException) -> None:
    """A forward has raised. The innermost module is the one that failed. `side` is for its inputs."""
    tracker = side.tracker
    step, call = tracker.place(side)
    if not tracker.is_news(error):
        return
    core, op = tracker.core, (side.op.name, side.shared.model.name, side.op.op_type)
    for index, (path, tensor) in enumerate(flatten(as_one_value(args, kwargs))):
        tap = side.taps_at(index, path)[0]
        if tap is None or not tap.selected() or not _was_captured_whole(side, tensor):
            attributes = tracker.attributes({"path": path[:1000]}) if path else 0
            core.tap(*op, _core.KINDS["input"], index, 0, 0).hook(step, call, tensor, attributes)
    outer = error.__traceback__.tb_frame.f_back if error.__traceback__ else sys._getframe()
    stack = traceback.format_stack(outer, _MOST_FRAMES) + traceback.format_tb(error.__traceback__, -_MOST_FRAMES)
    core.tap(*op, _core.KINDS["input"], 0, 0, 0).exception(exception_text(error), c_text("".join(stack)))


def look_again(side: Side, watched: Watched, output: object) -> None:
    """Dump every watched tensor again, and watch this module's. Each is looked at afresh, since its storage may go."""
    for tap, find in watched.items() if side.value_tap and side.value_tap.enabled() else ():
        if (tensor := find()) is None:
            continue
        try:
            source = source_of(tensor)
            tap.put(source.memory, -1, 0, 0, source.stream, side.value_tap)
        except (TypeError, ValueError, OSError) as error:
            side.tracker.complain(tap, error)
    for index, (path, tensor) in enumerate(flatten(output)):
        own = side.taps_at(index, path)[0]
        if own is not None and own.selected():
            watched[own] = tensor.detach().detach
