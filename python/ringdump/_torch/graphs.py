"""CUDA graphs. A replay runs no Python and tells no one, so CUDAGraph's capture and replay are wrapped."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringdump import _core
from ringdump._dumper import Dumper, open_dumpers


class Capture:
    """One dumper's part in one graph."""

    def __init__(self, dumper: Dumper) -> None:
        self.dumper, self.graph, self.device = dumper, _core.Graph(dumper._core), torch.cuda.current_device()
        self.before_replay: Callable[[], object] | None = None
        dumper._capture = self

    def end(self) -> None:
        self.dumper._capture = None
        if not self.dumper._core.closed():
            self.graph.end()

    def replayed(self) -> None:
        if self.dumper._core.closed():
            return
        if self.before_replay is not None:
            self.before_replay()
        try:
            self.graph.replayed(torch.cuda.current_stream(self.device).cuda_stream)
        except OSError as error:
            self.dumper._complain(None, error)


@functools.cache
def listen(graph_type: Any) -> None:
    begin, end, replay = graph_type.capture_begin, graph_type.capture_end, graph_type.replay

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        graph._ringdump = []
        begin(graph, *args, **kwargs)
        graph._ringdump = [Capture(dumper) for dumper in open_dumpers if dumper._capture is None]

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        for capture in getattr(graph, "_ringdump", ()):
            capture.end()
        end(graph)

    @functools.wraps(replay)
    def replay_and_dump(graph: Any) -> None:
        replay(graph)
        for capture in getattr(graph, "_ringdump", ()):
            capture.replayed()

    graph_type.capture_begin, graph_type.capture_end, graph_type.replay = capture_begin, capture_end, replay_and_dump
