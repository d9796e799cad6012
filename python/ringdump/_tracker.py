"""The tracker: the one owner of a dumper's steps, calls, pausing and coverage. It knows nothing of torch.

Whatever captures tensors is its client: the hooks, the ops of compiled code, CUDA graphs and the trainers' callbacks.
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
from typing import Any, Protocol

from ringdump import _core, _guard, _open_dumpers
from ringdump._sources import NoValuesError
from ringdump._warnings import warn


class Hooks(Protocol):
    """What the tracker needs of an attached model."""

    def widen(self) -> None: ...
    def step_began(self) -> None: ...
    def step_ends(self) -> None: ...
    def job_failed(self) -> None: ...
    def rest(self) -> None: ...
    def account(self) -> None: ...
    def remove(self) -> None: ...
    def never_fired(self) -> list[str]: ...
    def taps(self) -> list[_core.Tap]: ...


class _Step:
    """A step's number, and how often each op has been called in it."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.calls: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)


class _ThreadState(threading.local):
    in_model = False
    step: _Step | None = None  # That of this thread's call of the model, while other threads begin later ones.


class Tracker:
    def __init__(self, core: _core.Dumper, after_step: Callable[[], None]) -> None:
        self.core = core
        self.step = 0
        self.was_tapped = False  # `ringdump.tap` has run, so step 0 has begun.
        self.paused = False
        self.infers_steps = False  # A model is attached, and each of its calls is a step.
        self.hooks: Hooks | None = None
        self.exception: str | None = None  # The one that fired a trigger in this step.
        self.graph_capture: Any = None  # This dumper's part in the CUDA graph that is being captured.
        self.thread = _ThreadState()
        self._after_step = after_step
        self._current = _Step(0)
        self._model_step = -1  # The step in which the model was last called.
        self._advancing = threading.RLock()
        self._explicit_flags = 0
        self._explicit_taps: dict[tuple[str, int, int, str], _core.Tap] = {}
        self._scaler_tap: _core.Tap | None = None
        self._attributes: dict[int, dict[str, Any]] = {0: {}}
        self._complaints: set[str] = set()
        self._out_of_sight: dict[_core.Tap, str] = {}
        self._never_fired: list[str] = []  # As it was when the hooks were removed.
        self._dumped_first: set[_core.Tap] = set()  # Explicit taps that came before the model's first call.
        self._dumped_between: dict[_core.Tap, tuple[str, weakref.ref[Any] | None]] = {}  # And since its last.
        self.guard = functools.partial(_guard.guard, self.failed)  # guard(work, *arguments)
        self._exception_mark = os.urandom(8)
        self.is_news(getattr(sys, "last_value", None))  # An exception from before this dumper must not trigger it.

    # Steps and calls.

    def step_by_hand(self, step: int | None) -> int:
        self.infers_steps = False
        number = self._begin(step)
        if (hooks := self.hooks) is not None and not self.paused:
            hooks.step_began()
        return number

    def _begin(self, step: int | None) -> int:
        _open_dumpers.wait_for_taps()
        if step is None:
            step = self.step + 1 if self.core.step_used() or self.was_tapped else self.step
        if step != self.step:
            if (hooks := self.hooks) is not None:
                hooks.step_ends()
            self._current = _Step(step)
            self.exception = None
        self.step = step
        self.core.step(step)
        self._after_step()
        return step

    def advance(self) -> bool:
        """The model is called. Returns whether that is the first time in its step."""
        with self._advancing:
            if self.infers_steps:
                with self.unless_closed():
                    self._begin(None if self._model_step >= 0 else self.step)
                self.thread.step = self._current if self.thread.in_model else None
            before, self._model_step = self._model_step, self.step
            is_first = self.step != before
        for tap, reason in self._out_of_sight.copy().items():
            tap.skip(reason)
        return is_first

    def place(self, op: object) -> tuple[int, int]:
        """Count a call of an op, and return its step and its number."""
        step = (self.infers_steps and self.thread.step) or self._current
        return step.number, next(step.calls[op])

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

    def note_explicit(self, name: str, tap: _core.Tap, tensor: object) -> None:
        """A dump between two calls of the model goes to the earlier one's step. See `check_explicit`."""
        if self.thread.in_model or not tap.enabled():
            return
        if self._model_step < 0:
            self._dumped_first.add(tap)
            return
        could_be_batch = getattr(tensor, "requires_grad", None) is False
        self._dumped_between[tap] = (name, weakref.ref(tensor) if could_be_batch else None)

    def check_explicit(self, is_input: Callable[[object], bool]) -> None:
        """The model is called. Warn of a dump that was meant for this call: it leads the loop, or it is an input."""
        if not self._dumped_between:
            return
        between, self._dumped_between = self._dumped_between, {}
        for tap, (name, reference) in between.copy().items() if self.infers_steps else ():
            if tap in self._dumped_first or (reference is not None and is_input(reference())):
                self.warn_once(
                    f"{name!r} is dumped before the model is called, so it lands in the step before. "
                    "Call step() at the top of the loop, or dump it after the forward."
                )

    def scaler_tap(self) -> _core.Tap:
        if self._scaler_tap is None:
            self._scaler_tap = self.core.tap("loss scaler", "", "", 0, 0, _core.TAP_SCALER, 0)
        return self._scaler_tap

    def attributes(self, values: dict[str, Any], earlier: int = 0) -> int:
        """The id of a record's attributes. They add to `earlier`, an id that this method gave."""
        values = self._attributes.get(earlier, {}) | values
        number = self.core.attributes(json.dumps(values))
        if number:
            self._attributes[number] = values
        return number

    # Coverage.

    def complain(self, tap: _core.Tap | None, error: Exception) -> None:
        """Warn once of a hook's error, and record a skip. The engine has recorded an OSError already."""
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
        for tap in known or [self.core.tap("ringdump", "", "", 0, 0, _core.TAP_ALWAYS, 0)]:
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
        """Record that unknown tensors are missing from this step, as a skip of the first selected tap."""
        hooks = self.hooks
        taps = ([] if hooks is None else hooks.taps()) + list(self._explicit_taps.values())
        self.complain(next((tap for tap in taps if tap.selected()), None), RuntimeError(reason))

    def warn_once(self, message: str, key: str | None = None) -> None:
        if (key or message) not in self._complaints:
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
