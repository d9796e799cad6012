"""What any open dumper needs of torch, whether or not a model is attached: `ringdump.tap`, and CUDA graphs."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType

import torch

from ringdump import _open_dumpers, _places, _tap
from ringdump._patch import Patch
from ringdump._torch import compat, graphed, graphs, notes, ops
from ringdump._torch.masking import was_masked
from ringdump._torch.tracing import NO_VALUES, graph_takes_ops, is_compiling_to_run, why_unseen
from ringdump._tracker import Tracker

_unprepared: dict[ExitStack, Tracker] = {}  # The open dumpers that have not needed the compiler yet.


@compat.constant
def prepare_compiler() -> bool:
    """Call this before any of our ops is traced. A dumper that only dumps by hand never does."""
    while _unprepared:
        undo, tracker = _unprepared.popitem()
        tracker.guard(ops.prepare_compiler, undo)
    return True


def _lose_sight_now(name: str) -> None:
    if (tracker := _open_dumpers.current()) is not None:
        tracker.lose_sight([tracker.explicit_tap(name)], ops.UNTRACEABLE)


@compat.constant
def _lose_sight(name: str) -> bool:
    compat.guard(_open_dumpers.tap_failed, _lose_sight_now, name)
    return True


def _tap_eagerly(name: str, tensor: object, caller: CodeType) -> None:
    if (reason := why_unseen()) is None:
        if not isinstance(tensor, torch.fx.Proxy) and not compat.in_backward():
            _tap.dump_to_current(name, tensor, was_masked(tensor, caller if "forward" in caller.co_name else None))
    elif reason is not NO_VALUES and (tracker := _open_dumpers.current()) is not None:
        tracker.skip([tracker.explicit_tap(name)], reason)


@compat.entry
def _torch_tap(name: str, tensor: torch.Tensor) -> None:
    if not torch.compiler.is_compiling():
        compat.guard(_open_dumpers.tap_failed, _tap_eagerly, name, tensor, sys._getframe(2).f_code)
        return
    if not is_compiling_to_run():
        return
    prepare_compiler()
    if not graph_takes_ops() or not ops.can_take(type(tensor)):
        _lose_sight(name)
    elif notes.is_needed(type(tensor)):
        ops.named_with_note(tensor, name, notes.cache_key())
    else:
        torch.ops.ringdump.named(tensor.detach(), name, "", [])


def _declare_traced(tensor: torch.Tensor, *arguments: object) -> None:
    if is_compiling_to_run() and graph_takes_ops():
        prepare_compiler()
        ops.declare(tensor, *arguments)


_tap_patch = Patch(_tap, "torch_tap", lambda none: _torch_tap)
_place_patch = Patch(_places, "declare_traced", lambda none: _declare_traced)
compat.entry(_tap.tap)
compat.entry(_places.place)
compat.run_eagerly(_places.declare.__code__)


def follow(undo: ExitStack, tracker: Tracker, callbacks: list[Callable[..., object]]) -> None:
    """The extension may call `callbacks` as a compiled module returns, where Dynamo would compile them too."""
    for callback in callbacks:
        compat.run_eagerly(callback.__code__)
    undo.enter_context(_tap_patch)
    undo.enter_context(_place_patch)
    _unprepared[undo] = tracker
    undo.callback(_unprepared.pop, undo, None)
    if "torch._dynamo" in sys.modules:
        prepare_compiler()
    for patch in (*graphs.patches_of(torch.cuda.CUDAGraph), *graphed.patches):
        undo.enter_context(patch)
