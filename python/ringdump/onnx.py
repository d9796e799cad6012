"""Record every node of a model in ONNX Runtime. The onnx and onnxruntime packages are imported at the first run."""

import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ringdump import _core
from ringdump._dumper import Dumper
from ringdump._guard import describe, guard
from ringdump._options import StrPath

if TYPE_CHECKING:
    from ringdump._onnx_session import Session

__all__ = ["run"]

_MOST_SESSIONS = 4  # A pipeline has a few models. A job that exports under a new name at each epoch has no end of them.


@dataclass
class _EarlierCalls:
    sessions: "dict[object, Session]" = field(default_factory=dict)  # The one that ran last is last.
    step: int = -1  # That of the last call.


_earlier_calls: "weakref.WeakKeyDictionary[Dumper, _EarlierCalls]" = weakref.WeakKeyDictionary()


def _take_session(dumper: Dumper, key: object) -> "Session | None":
    """Take a model's session out of those that are kept, and let go of those that no call will use."""
    for other, earlier in list(_earlier_calls.items()):
        is_open = other._core.is_open()
        earlier.sessions = {key: kept for key, kept in earlier.sessions.items() if is_open and kept.is_current()}
    sessions = _earlier_calls.setdefault(dumper, _EarlierCalls()).sessions
    session = sessions.pop(key, None)
    for old in list(sessions)[: 1 - _MOST_SESSIONS]:
        sessions.pop(old, None)
    return session


def _record_step(dumper: Dumper, key: object, session: "Session", feeds: Mapping[str, Any], outputs: list[Any]) -> None:
    earlier = _earlier_calls.setdefault(dumper, _EarlierCalls())
    current = dumper._tracker.step
    earlier.step = dumper.step(current + 1 if current == earlier.step else current)
    earlier.sessions[key] = session
    session.record(feeds, outputs, dumper)


def _lose_pass(dumper: Dumper, error: Exception) -> None:
    tracker, reason = dumper._tracker, describe(error)
    tracker.warn_once(f"the model has run, but its records are not whole: {reason}")
    tracker.core.tap("the ONNX model", "", "", _core.KINDS["output"], 0, _core.TAP_ALWAYS, 0).skip(reason)


def _lose_close(dumper: Dumper, error: Exception) -> None:
    try:
        _lose_pass(dumper, error)
    finally:
        dumper.close()  # The next call may want the folder.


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
    open Dumper as `path`. Each call is then a step, and the model is loaded only once. The dumper keeps the four
    models that ran last, and loads one again if its files have changed. External data is read from beside the model.

    A failure to record becomes a skip and a DumpWarning, and the outputs are still returned.
    """
    from ringdump._onnx_session import Session

    file = os.path.abspath(os.fsdecode(model))
    if not isinstance(path, Dumper):
        session = Session(file, providers)
        outputs = session.run(feeds)  # Bad feeds must not begin a new attempt of the run.
        dumper = Dumper(path, **options)
        try:
            guard(functools.partial(_lose_pass, dumper), session.record, feeds, outputs, dumper)
        finally:
            guard(functools.partial(_lose_close, dumper), dumper.close)
        return outputs

    if options:
        raise TypeError(f"the Dumper is open already, so give {min(options)!r} to it instead")
    if not path._core.is_open():
        raise ValueError("the dumper is closed")
    failed = functools.partial(_lose_pass, path)
    key = (file, repr(providers))
    kept = guard(failed, _take_session, path, key)
    session = kept or Session(file, providers)
    outputs = session.run(feeds)
    guard(failed, _record_step, path, key, session, feeds, outputs)
    return outputs
