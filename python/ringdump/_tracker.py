"""The tracker: the one owner of a dumper's steps, calls, pausing and skips. It knows nothing of torch.

Whatever captures tensors is its client: an attached job, the ops of compiled code, CUDA graphs and the adapters.
A client asks the tracker where a record belongs, and tells it of whatever ran unseen. Any thread may call in here.
"""

import functools
import itertools
import json
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from ringdump import _core, _guard, _open_dumpers, _places
from ringdump._dlpack import NoValuesError
from ringdump._warnings import warn

TRAINING, EVALUATION, PROBE = (_core.PHASES[name] for name in ("training", "evaluation", "probe"))
CALL_BITS = 32  # The number that a tap takes as a call has the phase above these.
_MOST_WARNINGS = 100

Attributes: TypeAlias = _core.Label | int  # 0 stands for none.
Counters: TypeAlias = defaultdict[object, Iterator[int]]


class Hooks(Protocol):
    """What the tracker needs of an attached job. Each is behind the guard."""

    def widen(self) -> None: ...
    def step_began(self) -> None: ...
    def step_ends(self) -> None: ...
    def job_failed(self) -> None: ...
    def rest(self) -> None: ...
    def account(self) -> None: ...
    def remove(self) -> None: ...
    def never_fired(self) -> list[str]: ...


class Step:
    """A step's number, and for each phase how often each op has been called in it."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.calls: list[Counters] = [
            defaultdict(functools.partial(itertools.count, phase << CALL_BITS)) for phase in _core.PHASES.values()
        ]


class _ThreadState(threading.local):
    in_model = False
    phase = TRAINING  # That of this thread's latest call of a model.
    step: Step | None = None  # That of this thread's call of the model, while other threads begin later ones.
    sample_ids: list[str | int] | None = None  # The user's, for the sequences of this thread's next call of a model.
    number: Callable[[Counters, object], int] | None = None  # It counts the calls of a replica of nn.DataParallel.


def _memory_of(tensor: object) -> object:
    """A torch tensor's storage. A weak reference to the tensor itself would stop the job from swapping it."""
    is_dense = str(getattr(tensor, "layout", None)) == "torch.strided"
    return tensor.untyped_storage() if is_dense else None  # type: ignore[attr-defined]


class Tracker:
    def __init__(self, core: _core.Dumper, after_step: Callable[[], None]) -> None:
        self.core = core
        self.step = 0
        self.was_tapped = False  # `ringdump.tap` has run, so step 0 has begun.
        self.paused = False
        self.infers_steps = False  # A model is attached, and the program has begun no step itself.
        self.hooks: Hooks | None = None
        self.exception: str | None = None  # The one that fired a trigger in this step.
        self.graph_capture: Any = None  # This dumper's part in the CUDA graph that is being captured.
        self.thread = _ThreadState()
        self.guard = functools.partial(_guard.guard, self.failed)  # guard(work, *arguments)
        self._after_step = after_step
        self._current = Step(0)
        self._model_was_called = False
        self._explicit_flags = 0
        self._explicit_taps: dict[tuple[str, int, int, str], _core.Tap] = {}
        self._complaints: set[str] = set()
        self._out_of_sight: dict[_core.Tap, str] = {}
        self._never_fired: list[str] = []  # As it was when the hooks were removed.
        self._dumped_first: set[_core.Tap] = set()  # Explicit taps that came before the model's first call.
        self._dumped_between: dict[_core.Tap, tuple[str, weakref.ref[Any] | None]] = {}  # And since its last.
        self._exception_mark = os.urandom(8)
        self.is_news(getattr(sys, "last_value", None))  # An exception from before this dumper must not trigger it.

    # Steps and calls.

    def step_by_hand(self, step: int | None) -> int:
        self.infers_steps = False
        number = self.begin(step)
        if (hooks := self.hooks) is not None and not self.paused:
            hooks.step_began()
        return number

    def begin(self, step: int | None) -> int:
        """By default it is the next step, or the current one if nothing has happened in it."""
        _open_dumpers.wait_for_taps()
        if step is None:
            step = self.step + 1 if self.core.step_used() or self.was_tapped else self.step
        if step != self.step:
            if (hooks := self.hooks) is not None:
                hooks.step_ends()
            self._current = Step(step)
            self.exception = None
        self.step = step
        self.thread.phase = TRAINING
        self.core.step(step)
        self._after_step()
        return step

    def model_called(self, phase: int) -> None:
        """The call's step has begun."""
        self._model_was_called = True
        self.thread.phase = phase
        self.thread.step = self._current if self.infers_steps and self.thread.in_model else None
        for tap, reason in self._out_of_sight.copy().items():
            tap.skip(reason)

    def counters(self) -> tuple[int, Counters]:
        """This thread's step, and the counters of its phase."""
        thread = self.thread
        step = (self.infers_steps and thread.step) or self._current
        return step.number, step.calls[thread.phase]

    def place(self, op: object) -> tuple[int, int]:
        """Count a call of an op, and return its step and its number."""
        step, calls = self.counters()
        number = self.thread.number
        return step, next(calls[op]) if number is None else number(calls, op)

    @functools.cached_property
    def own_tap(self) -> _core.Tap:
        """It is selected whenever the step is. It takes the skips of which no tensor's tap is known."""
        return self.core.tap("ringdump", "", "", 0, 0, _core.TAP_ALWAYS, 0)

    def enter_model(self) -> None:
        self.thread.in_model = True
        _open_dumpers.forward_began(self)

    def leave_model(self) -> None:
        self.thread.in_model = False
        self.thread.step = None
        _open_dumpers.forward_ended(self)

    def pause(self) -> None:
        """Until `resume`, the model's work is not selected, so it is neither dumped nor missed."""
        self.paused = True
        if (hooks := self.hooks) is not None:
            hooks.rest()

    def resume(self) -> None:
        self.paused = False

    # Tensors that the user dumps by name.

    def explicit_tap(self, name: str, kind: int = _core.KINDS["tensor"], index: int = 0, model: str = "") -> _core.Tap:
        key = (name, kind, index, model)
        if key not in self._explicit_taps:
            self._explicit_taps[key] = self.core.tap(name, model, "", kind, index, self._explicit_flags, 0)
        return self._explicit_taps[key]

    def dump_named(self, name: str, tensor: object, values: dict[str, Any] | None) -> None:
        """For `ringdump.tap`."""
        self.was_tapped = True
        tap = self.explicit_tap(name)
        if self.infers_steps:
            self.note_explicit(name, tap, tensor)
        tap.hook(-1, 0, tensor, self.explicit_attributes(tensor, values))

    def explicit_attributes(self, tensor: object, values: dict[str, Any] | None) -> Attributes:
        """These values, and the place that the program has declared for the tensor."""
        if (declared := _places.declared(tensor)) is not None:
            values = {"shard": json.loads(declared.shard)} | (values or {})
        return self.attributes(values) if values else 0

    def was_dumped_by_name(self, name: str) -> bool:
        return (name, _core.KINDS["tensor"], 0, "") in self._explicit_taps

    def note_explicit(self, name: str, tap: _core.Tap, tensor: object) -> None:
        """A dump between two calls of the model goes to the earlier one's step. See `check_explicit`."""
        if self.thread.in_model or not tap.enabled():
            return
        if not self._model_was_called:
            self._dumped_first.add(tap)
            return
        batch = _memory_of(tensor) if getattr(tensor, "requires_grad", None) is False else None
        self._dumped_between[tap] = (name, None if batch is None else weakref.ref(batch))

    def check_explicit(self, began_step: bool, inputs: Callable[[], Iterable[object]]) -> None:
        """The model is called. Warn of a dump that was meant for this call: it leads the loop, or it is an input."""
        if not self._dumped_between:
            return
        between, self._dumped_between = self._dumped_between, {}
        for tap, (name, reference) in between.copy().items() if began_step else ():
            batch = None if reference is None else reference()
            if tap in self._dumped_first or (batch is not None and any(batch is _memory_of(x) for x in inputs())):
                self.warn_once(
                    f"{name!r} is dumped before the model is called, so it lands in the step before. "
                    "Call step() at the top of the loop, or dump it after the forward."
                )

    @functools.cached_property
    def scaler_tap(self) -> _core.Tap:
        return self.core.tap("loss scaler", "", "", 0, 0, _core.TAP_SCALER, 0)

    def attributes(self, values: dict[str, Any], earlier: Attributes = 0) -> Attributes:
        """A record's attributes, which add to `earlier`. The engine keeps them only while the result is held."""
        if isinstance(earlier, _core.Label):
            values = earlier.values | values
        return self.core.label(json.dumps(values), values)

    # Skips.

    def complain(self, tap: _core.Tap | None, error: Exception) -> None:
        """Warn once of a tensor that cannot be dumped, and record a skip. The engine records an OSError itself."""
        lost_race_with_close = not self.core.is_open() and not self.core.is_forked()
        if lost_race_with_close or isinstance(error, NoValuesError):
            return
        message = str(error).partition("\n")[0][:500] or type(error).__name__
        if tap is not None and not isinstance(error, OSError):
            tap.skip(message)
        self.warn_once(f"training goes on, but {message}", str(error.errno) if isinstance(error, OSError) else None)

    def failed(self, error: Exception, taps: Iterable[_core.Tap | None] = ()) -> None:
        """Our own code has failed behind the guard. `taps` are those that lose a record, if that is known."""
        if not self.core.is_open():
            return
        reason = f"ringdump failed: {_guard.describe(error)}"
        known = [tap for tap in taps if tap is not None and tap.selected()]
        for tap in known or [self.own_tap]:
            tap.skip(reason)
        self.warn_once(f"the job goes on, but {reason}", "failed")

    def skip(self, taps: Iterable[_core.Tap | None], reason: str) -> None:
        """Record that these taps' tensors were computed and not seen, as far as they are selected."""
        selected = [tap for tap in taps if tap is not None and tap.selected()]
        for tap in selected:
            tap.skip(reason)
        if selected:
            self.warn_once(f"training goes on, but {reason}")

    def lose_sight(self, taps: Iterable[_core.Tap | None], reason: str) -> None:
        """These taps are in code that runs no hook. They are skipped now, and at every later call of the model."""
        new = {tap: reason for tap in taps if tap is not None and tap not in self._out_of_sight}
        self._out_of_sight.update(new)
        self.skip(new, reason)

    def miss(self, reason: str) -> None:
        """Record that unknown tensors are missing from this step."""
        self.complain(self.own_tap, RuntimeError(reason))

    def warn_once(self, message: str, key: str | None = None) -> None:
        if (key or message) not in self._complaints and len(self._complaints) < _MOST_WARNINGS:
            self._complaints.add(key or message)
            warn(message)

    def never_fired(self) -> list[str]:
        hooks = self.hooks
        found = [] if hooks is None else hooks.never_fired()
        return self._never_fired if self.hooks is None else found  # Another thread may have removed them just now.

    # Lifetime and failures.

    def adopt(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.infers_steps = True
        self._explicit_flags = _core.TAP_EXPLICIT

    def finish(self) -> None:
        """The dumper closes. Record what is still unaccounted for, and remove the hooks."""
        hooks = self.hooks
        if hooks is None:
            return
        never_fired = hooks.never_fired()
        if self.hooks is None:  # Another close got here first.
            return
        self._never_fired = never_fired
        try:
            hooks.account()
        finally:
            self.remove_hooks()

    def remove_hooks(self) -> None:
        hooks, self.hooks = self.hooks, None
        if hooks is not None:
            self.paused = True
            hooks.remove()

    @contextmanager
    def unless_closed(self) -> Iterator[None]:
        """For work that the user did not ask for by name. If another thread closes the dumper, it just stops."""
        try:
            yield
        except ValueError:
            if self.core.is_open():
                raise

    def is_news(self, error: BaseException | None) -> bool:
        """True only the first time that this dumper sees a failure, which may pass through many modules and blocks."""
        if not isinstance(error, Exception) or isinstance(error, _core.NonFiniteError):
            return False
        marks = vars(error).setdefault("_ringdump_marks", [])
        if self._exception_mark in marks:
            return False
        marks.append(self._exception_mark)
        return True
