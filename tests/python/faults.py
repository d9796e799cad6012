"""Makes the Nth call within ringdump's Python fail, to prove that the guard covers every entry from the job's code.

A call counts if it is behind the guard, whatever it calls. It also counts if one function of ringdump makes it to
another, with no guard above and none in that other, so that an entry without a guard kills the job.
"""

import gc
import os
import sys
from contextlib import contextmanager

import ringdump

IS_LONG = bool(os.environ.get("RINGDUMP_LONG"))
_PACKAGE = os.path.dirname(ringdump.__file__) + os.sep


class PlantedError(Exception):
    pass


def _is_ours(frame):
    return frame is not None and frame.f_code.co_filename.startswith(_PACKAGE)


def _is_guard(frame):
    return frame.f_code.co_name == "guard" and _is_ours(frame)


def _is_guarded(frame):
    while frame is not None and not _is_guard(frame):
        frame = frame.f_back
    return frame is not None


class Fault:
    """`sites` has the place of each call so far. With `number` None, none fails."""

    def __init__(self, number=None):
        self.number, self.sites, self.has_fired = number, [], False
        self.where, self._only_behind_the_guard = None, False

    def _on_event(self, frame, event, argument):
        caller = frame.f_back if event == "call" else frame
        if event not in ("call", "c_call") or not _is_ours(caller) or _is_guard(frame):
            return
        if event == "call" and frame.f_lasti > 8:  # A generator goes on, or is being closed.
            return
        name = argument.__name__ if event == "c_call" else "" if _is_ours(frame) else frame.f_code.co_name
        if name == "__exit__":  # It only puts things back, or lets a lock go.
            return
        is_entry = "guard" in frame.f_code.co_names
        must_be_guarded = event == "call" and _is_ours(frame) and not is_entry and not self._only_behind_the_guard
        if not must_be_guarded and not _is_guarded(caller):
            return
        self.sites.append((caller.f_code, caller.f_lasti))
        if len(self.sites) - 1 == self.number:
            self.has_fired, self.where = True, f"call {self.number}, at {caller.f_code.co_filename}:{caller.f_lineno}"
            raise PlantedError(self.where)

    @contextmanager
    def armed(self, only_behind_the_guard=False):
        """Put this around the job's own code, on the thread that runs it. Calls of the public API stay outside.

        `only_behind_the_guard` is for a public call that does the job's work too, as `ringdump.onnx.run` does.
        """
        self._only_behind_the_guard = only_behind_the_guard
        gc.disable()  # Its callbacks and finalizers would count as calls of ours.
        sys.setprofile(None if self.has_fired else self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            gc.enable()


def faults_of(job, most=None):
    """Runs `job(fault)` to count its calls, and gives a Fault for each N.

    Without RINGDUMP_LONG, only the first call from each place fails, and of those at most `most`, evenly spaced.
    """
    job(Fault())  # This fills the caches.
    counting = Fault()
    job(counting)
    assert counting.sites
    if IS_LONG:
        return map(Fault, range(len(counting.sites)))
    firsts = sorted({site: number for number, site in reversed(list(enumerate(counting.sites)))}.values())
    return [Fault(number) for number in firsts[:: -(-len(firsts) // (most or len(firsts)))]]
