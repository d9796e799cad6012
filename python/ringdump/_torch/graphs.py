"""CUDA graphs. A replay runs no Python and tells no one, so CUDAGraph's capture and replay are wrapped."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringdump import _core
from ringdump._open_dumpers import trackers
from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._tracker import Tracker

_CAPTURES = "_ringdump"  # The attribute of a graph.
_retired: list[_core.Graph] = []  # Freeing device memory could ruin a capture, so it waits until none is under way.


class Capture:
    """One dumper's part in one graph."""

    graph: _core.Graph | None = None

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.graph, self.device = tracker, _core.Graph(tracker.core), torch.cuda.current_device()
        self.at_replay: list[Callable[[], object]] = []  # What the captured calls and updates do to the step.
        self.used, self.cut_short = False, False
        tracker.graph_capture = self

    def __del__(self) -> None:
        if self.graph is not None and any(tracker.graph_capture for tracker in trackers()):
            _retired.append(self.graph)

    def end(self) -> None:
        if self.tracker.graph_capture is self and self.graph is not None:
            self.tracker.graph_capture = None
            self.used = True
            with self.tracker.unless_closed():
                self.used = self.graph.end() or bool(self.at_replay)

    def replayed(self) -> None:
        if self.graph is None or not self.tracker.core.is_open():
            return
        for action in self.at_replay:
            action()
        if self.cut_short:
            self.tracker.miss("nothing is dumped from a CUDA graph's first conditional node on")
        try:
            if self.used:
                with self.tracker.unless_closed():
                    self.graph.replayed(torch.cuda.current_stream(self.device).cuda_stream)
        except OSError as error:
            self.tracker.complain(None, error)


def _captures(graph: Any) -> list[Capture]:
    return list(getattr(graph, _CAPTURES, ()))


def _begin(graph: Any) -> None:
    captures: list[Capture] = []
    setattr(graph, _CAPTURES, captures)
    for tracker in trackers():
        if tracker.graph_capture is None:
            with tracker.unless_closed():
                captures.append(Capture(tracker))


def _end(graph: Any) -> None:
    for capture in _captures(graph):
        capture.tracker.guard(capture.end)


def _branch(graph: Any) -> None:
    """Nothing tells whether a branch ran, and what it left would pass for a fresh value."""
    _end(graph)
    for capture in _captures(graph):
        capture.cut_short = True


def _replayed(graph: Any) -> None:
    captures = _captures(graph)
    for capture in captures:
        capture.tracker.guard(capture.replayed)
    for tracker in trackers():
        if any(capture.tracker is tracker for capture in captures):
            continue
        reason = "a CUDA graph that was captured before this dumper was opened dumps nothing"
        if any(capture.used for capture in captures):
            tracker.miss(reason)
        elif not captures and tracker.hooks is not None:  # It may have nothing of the model in it.
            tracker.complain(None, RuntimeError(reason))
    if not any(tracker.graph_capture for tracker in trackers()):
        _retired.clear()


def _failed(error: Exception) -> None:
    for tracker in trackers():
        tracker.failed(error)


def _wrap(ours: Callable[[Any], None], theirs: Callable[..., Any]) -> Callable[..., Any]:
    comes_first = ours in (_end, _branch)

    @functools.wraps(theirs)
    def both(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if comes_first:
            compat.guard(_failed, ours, graph)
        result = theirs(graph, *args, **kwargs)
        if not comes_first:
            compat.guard(_failed, ours, graph)
        return result

    return both


@functools.cache
def patches_of(graph_type: type) -> list[Patch]:
    ends = {"capture_end": _end, "capture_end_pre": _end}
    branches = {"begin_capture_to_if_node": _branch, "begin_capture_to_while_node": _branch}
    methods = {"capture_begin": _begin, "replay": _replayed, **ends, **branches}
    return [
        Patch(graph_type, name, functools.partial(_wrap, ours))
        for name, ours in methods.items()
        if hasattr(graph_type, name)
    ]
