"""Record every node of a model in ONNX Runtime. The onnx and onnxruntime packages are imported at the first run."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ringdump._dumper import Dumper
from ringdump._options import StrPath

if TYPE_CHECKING:
    from ringdump._onnx_session import TappedSession

__all__ = ["run"]


@dataclass
class _EarlierCalls:
    sessions: "dict[object, TappedSession]" = field(default_factory=dict)
    step: int = -1  # That of the last call.


_earlier_calls: "weakref.WeakKeyDictionary[Dumper, _EarlierCalls]" = weakref.WeakKeyDictionary()


def run(
    model: StrPath,
    feeds: Mapping[str, Any],
    path: "StrPath | Dumper",
    *,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
    **options: Any,
) -> list[Any]:
    """Run an ONNX file, record its inputs and what each node computes, and return the model's outputs in their order.

    The outputs come from the untouched model. The records come from a copy in which no nodes are fused, and a
    DumpWarning says if that copy's outputs differ by more than rounding.

    `path` is the run's folder, and the other keywords are the Dumper's. To put several calls into one run, pass an
    open Dumper as `path`. Each call is then a step, and the model is loaded only once.
    """
    from ringdump._onnx_session import TappedSession

    file = os.path.abspath(os.fsdecode(model))
    if not isinstance(path, Dumper):
        session = TappedSession(file, providers)
        outputs = session.run_untouched(feeds)  # Bad feeds must not begin a new attempt of the run.
        with Dumper(path, **options) as dumper:
            session.record(feeds, outputs, dumper)
        return outputs

    if options:
        raise TypeError(f"the Dumper is open already, so give {min(options)!r} to it instead")
    earlier = _earlier_calls.setdefault(path, _EarlierCalls())
    key = (file, os.stat(file).st_mtime_ns, repr(providers))
    if key not in earlier.sessions:
        earlier.sessions[key] = TappedSession(file, providers)
    session = earlier.sessions[key]
    outputs = session.run_untouched(feeds)
    current = path._tracker.step
    earlier.step = path.step(current + 1 if current == earlier.step else current)
    session.record(feeds, outputs, path)
    return outputs
