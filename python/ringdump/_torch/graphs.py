"""CUDA graphs. A replay runs no Python and tells no one, so CUDAGraph's capture and replay are wrapped."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringdump import _core
from ringdump._dumper import Dumper
from ringdump._open_dumpers import all_open

_retired: list[_core.Graph] = []  # Freeing device memory could ruin a capture, so it waits until none is under way.


class Capture:
    """One dumper's part in one graph."""

    graph: _core.Graph | None = None

    def __init__(self, dumper: Dumper) -> None:
        self.dumper, self.graph, self.device = dumper, _core.Graph(dumper._core), torch.cuda.current_device()
        self.before_replay: Callable[[], object] | None = None
        self.used, self.cut_short = False, False
        dumper._capture = self

    def __del__(self) -> None:
        if self.graph is not None and any(dumper._capture for dumper in all_open()):
            _retired.append(self.graph)

    def end(self) -> None:
        if self.dumper._capture is self and self.graph is not None:
            self.dumper._capture = None
            self.used = True
            with self.dumper._unless_closed():
                self.used = self.graph.end() or self.before_replay is not None

    def replayed(self) -> None:
        if self.graph is None or not self.dumper._core.is_open():
            return
        if self.before_replay is not None:
            self.before_replay()
        if self.cut_short:
            self.dumper._miss("nothing is dumped from a CUDA graph's first conditional node on")
        try:
            if self.used:
                with self.dumper._unless_closed():
                    self.graph.replayed(torch.cuda.current_stream(self.device).cuda_stream)
        except OSError as error:
            self.dumper._complain(None, error)


def _captures(graph: Any) -> list[Capture]:
    return list(getattr(graph, "_ringdump", ()))


def _begin(graph: Any) -> None:
    graph._ringdump = []
    for dumper in all_open():
        if dumper._capture is None:
            with dumper._unless_closed():
                graph._ringdump.append(Capture(dumper))


def _end(graph: Any) -> None:
    for capture in _captures(graph):
        capture.end()


def _branch(graph: Any) -> None:
    """Nothing tells whether a branch ran, and what it left would pass for a fresh value."""
    _end(graph)
    for capture in _captures(graph):
        capture.cut_short = True


def _replayed(graph: Any) -> None:
    captures = _captures(graph)
    for capture in captures:
        capture.replayed()
    for dumper in all_open():
        if any(capture.dumper is dumper for capture in captures):
            continue
        reason = "a CUDA graph that was captured before this dumper was opened dumps nothing"
        if any(capture.used for capture in captures):
            dumper._miss(reason)
        elif not captures and dumper._hooks is not None:  # It may have nothing of the model in it.
            dumper._complain(None, RuntimeError(reason))
    if not any(dumper._capture for dumper in all_open()):
        _retired.clear()


def _wrap(graph_type: Any, name: str, ours: Callable[[Any], None], before: bool) -> None:
    theirs = getattr(graph_type, name)

    @functools.wraps(theirs)
    def both(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if before:
            ours(graph)
        result = theirs(graph, *args, **kwargs)
        if not before:
            ours(graph)
        return result

    setattr(graph_type, name, both)


@functools.cache
def listen(graph_type: Any) -> None:
    ends = {"capture_end": _end, "capture_end_pre": _end}
    branches = {"begin_capture_to_if_node": _branch, "begin_capture_to_while_node": _branch}
    for name, ours in {"capture_begin": _begin, "replay": _replayed, **ends, **branches}.items():
        if hasattr(graph_type, name):
            _wrap(graph_type, name, ours, before=ours in (_end, _branch))
