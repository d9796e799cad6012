"""CUDA graphs. A replay runs no Python and tells no one, so CUDAGraph's capture and replay are wrapped."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringdump import _core
from ringdump._open_dumpers import trackers
from ringdump._patch import Patch
from ringdump._torch import compat, graphed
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

    def prepare(self) -> None:
        """The replay's step begins before it, since the step decides what the graph reads."""
        if self.graph is not None and self.tracker.core.is_open() and not self.tracker.paused:
            for action in self.at_replay:
                action()
            self.tell_engine(self.graph.prepare)

    def replayed(self) -> None:
        if self.graph is not None and self.tracker.core.is_open() and not self.tracker.paused:
            if self.cut_short:
                self.tracker.miss("nothing is dumped from a CUDA graph's first conditional node on")
            self.tell_engine(self.graph.replayed)

    def tell_engine(self, method: Callable[[int], None]) -> None:
        try:
            if self.used:
                with self.tracker.unless_closed():
                    method(torch.cuda.current_stream(self.device).cuda_stream)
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
    graphed.capture_begins()


def _end(graph: Any) -> None:
    for capture in _captures(graph):
        capture.tracker.guard(capture.end)
    graphed.capture_ends()


def _branch(graph: Any) -> None:
    """Nothing tells whether a branch ran, and what it left would pass for a fresh value."""
    _end(graph)
    for capture in _captures(graph):
        capture.cut_short = True


def _prepare(graph: Any) -> None:
    for tracker in trackers():
        tracker.core.forget_sightings()  # Torch counts none of a graph's writes.
    for capture in _captures(graph):
        capture.tracker.guard(capture.prepare)


def _replayed(graph: Any) -> None:
    captures = _captures(graph)
    for capture in captures:
        capture.tracker.guard(capture.replayed)
    for tracker in trackers():
        if tracker.paused or any(capture.tracker is tracker for capture in captures):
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


Ours = Callable[[Any], None] | None


def _wrap(before: Ours, after: Ours, theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def all_three(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if before is not None:
            compat.guard(_failed, before, graph)
        result = theirs(graph, *args, **kwargs)
        if after is not None:
            compat.guard(_failed, after, graph)
        return result

    return all_three


@functools.cache
def patches_of(graph_type: type) -> list[Patch]:
    around: dict[str, tuple[Ours, Ours]] = {
        "capture_begin": (None, _begin),
        "capture_end": (_end, None),
        "capture_end_pre": (_end, None),
        "begin_capture_to_if_node": (_branch, None),
        "begin_capture_to_while_node": (_branch, None),
        "replay": (_prepare, _replayed),
    }
    return [
        Patch(graph_type, name, functools.partial(_wrap, *ours))
        for name, ours in around.items()
        if hasattr(graph_type, name)
    ]
