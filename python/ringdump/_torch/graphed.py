"""`torch.cuda.make_graphed_callables`, which refuses a module that has hooks, and warms up on garbage gradients.

Dumpers pause while it runs, but for its captures. The modules that it is given are not heard at all. Afterwards they
are still called from Python, so they are recorded as ever, and the modules within them by the graphs.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from ringdump._open_dumpers import trackers
from ringdump._patch import Patch
from ringdump._torch import compat, interception
from ringdump._tracker import Tracker

_paused: list[Tracker] = []  # They run only during captures.
_modules: list[nn.Module] = []  # Those that the call under way was given.


def is_graphing_modules() -> bool:
    return bool(_modules)


def capture_begins() -> None:
    for tracker in _paused:
        tracker.resume()


def capture_ends() -> None:
    for tracker in _paused:
        tracker.pause()


@contextmanager
def resumed_in_captures(tracker: Tracker) -> Iterator[None]:
    """For a paused tracker. Within the block its dumps join each graph that is captured, and nothing else is dumped."""
    _paused.append(tracker)
    try:
        yield
    finally:
        _paused.remove(tracker)


def _step_aside(undo: ExitStack, callables: object) -> None:
    undo.callback(_modules.clear)
    _modules.extend(x for x in (callables if isinstance(callables, tuple) else [callables]) if isinstance(x, nn.Module))
    for tracker in trackers():
        if not tracker.paused:
            tracker.pause()
            undo.callback(_resume, tracker, tracker.hooks)
            undo.enter_context(resumed_in_captures(tracker))
    for module in _modules:
        undo.enter_context(interception.unheard(module))


def _resume(tracker: Tracker, hooks: object) -> None:
    if tracker.hooks is hooks:  # Otherwise it has closed meanwhile.
        tracker.resume()


def _failed(error: Exception) -> None:
    for tracker in trackers():
        tracker.failed(error)


def _wrap(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def make_without_us(callables: object, *args: Any, **kwargs: Any) -> Any:
        undo = ExitStack()
        compat.guard(_failed, _step_aside, undo, callables)
        try:
            return make(callables, *args, **kwargs)
        finally:
            compat.guard(_failed, undo.close)

    return make_without_us


patches = [Patch(owner, "make_graphed_callables", _wrap) for owner in (torch.cuda, torch.cuda.graphs)]
