"""The dumpers of this process: which one `ringdump.tap` uses, and closing them when the process ends.

Any thread, signal handler or `__del__` may call in here, so nothing takes a lock. The shared list is changed only by
single operations, which the GIL makes atomic, and is read only through a copy.
"""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ringdump import _core

if TYPE_CHECKING:
    from ringdump._dumper import Dumper
    from ringdump._tracker import Tracker


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.running: list[weakref.ref[Tracker]] = []  # Those whose models are in a forward, the innermost last.
        self.ran_last: weakref.ref[Tracker] | None = None
        self.replaying = False


_unclosed: list["Dumper"] = []  # In the order of opening. One whose close has timed out is still here.
_this_thread = _ThreadState()
_latest: "weakref.ref[Tracker] | None" = None  # The one that was opened last or whose model ran last, on any thread.
_worker_finalizer: Any = None
before_opening: list[Callable[[], None]] = []  # `ringdump run` closes its own dumpers here.
imposed_options: dict[str, str] = {}  # These go over the options of every dumper.
tap_waiters: list[Callable[[bool], None]] = []  # JAX's is added at its first traced tap.


def wait_for_taps(of_all_threads: bool = False) -> None:
    """Wait for the taps in work that an asynchronous framework has begun."""
    for wait in tap_waiters:
        wait(of_all_threads)


def current_cell() -> int | None:
    """The number of the notebook cell that is running, or None outside IPython."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return None if shell is None else int(shell.execution_count)


def make_way(path: str | None) -> None:
    """A dumper is about to open this absolute path. In a notebook, it replaces one that an earlier cell left there."""
    wait_for_taps()
    for callback in [] if is_replaying() else before_opening:
        callback()
    for dumper in all_open():
        if path is not None and dumper._path == path and dumper._cell != current_cell():
            dumper.close()


def flush_own_dumpers(*paths: "str | os.PathLike[str] | None") -> None:
    """These runs are about to be read. A notebook expects them to hold all that its cells have dumped."""
    wanted = {os.path.abspath(path) for path in paths if path is not None}
    for dumper in all_open() if current_cell() is not None else []:
        if dumper._path in wanted:
            with suppress(OSError):  # The dumper reports its own failure, and the run can still be read.
                dumper.flush()


def add(dumper: "Dumper") -> None:
    global _latest
    _unclosed.append(dumper)
    _latest = weakref.ref(dumper._tracker)
    _this_thread.ran_last = None
    _this_thread.running = []  # A KeyboardInterrupt may have left one behind.
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        _close_when_worker_ends()
        # A fork server's worker imports the main module and loads its arguments before it knows that it is a worker.
        util.register_after_fork(dumper, lambda dumper: _close_when_worker_ends())


def remove(dumper: "Dumper") -> None:
    with suppress(ValueError):  # Another thread has closed it too.
        _unclosed.remove(dumper)


def all_open() -> list["Dumper"]:
    return [dumper for dumper in _unclosed.copy() if dumper._core.is_open()]


def trackers() -> list["Tracker"]:
    """Those of the open dumpers."""
    return [dumper._tracker for dumper in all_open()]


def model_ran(tracker: "Tracker") -> None:
    global _latest
    _latest = _this_thread.ran_last = weakref.ref(tracker)


def forward_began(tracker: "Tracker") -> None:
    forward_ended(tracker)  # After a KeyboardInterrupt, torch calls no hook to say so.
    _this_thread.running.append(weakref.ref(tracker))


def forward_ended(tracker: "Tracker") -> None:
    _this_thread.running = [other for other in _this_thread.running if other() not in (tracker, None)]


def current() -> "Tracker | None":
    """The tracker of the dumper that `ringdump.tap` uses on this thread."""
    for reference in (*reversed(_this_thread.running), _this_thread.ran_last, _latest):
        tracker = None if reference is None else reference()
        if tracker is not None and tracker.core.is_open() and not (_this_thread.replaying and tracker.paused):
            return tracker
    others = trackers()
    return others[-1] if others else None


def is_replaying() -> bool:
    return _this_thread.replaying


@contextmanager
def replaying() -> Iterator[None]:
    """This thread runs a replay, which is no part of the job. Afterwards `ringdump.tap` goes where it went before."""
    global _latest
    before = _latest, _this_thread.ran_last, _this_thread.running
    _this_thread.replaying = True
    try:
        yield
    finally:
        _this_thread.replaying = False
        _latest, _this_thread.ran_last, _this_thread.running = before


def dump_now(name: str, tensor: object, masked: bool = False) -> None:
    if (tracker := current()) is not None:
        tracker.dump_named(name, tensor, {"masked": True} if masked else None)


def tap_failed(error: Exception) -> None:
    """For the guard of `ringdump.tap`."""
    if (tracker := current()) is not None:
        tracker.failed(error)


def _close_all(uncaught: BaseException | None) -> None:
    with ExitStack() as stack:  # It closes the newest first, and goes on if one raises.
        for dumper in _unclosed.copy():
            stack.callback(dumper._close_at_exit, uncaught)


@atexit.register
def _close_at_exit() -> None:
    """The extension closes any dumper that is opened after this has run."""
    _close_all(getattr(sys, "last_value", None))


class _WorkerCloser(threading.Thread):
    """Stands in for atexit. A worker runs its finalizers before it joins its threads, which may still be dumping."""

    def __init__(self) -> None:
        super().__init__(name="ringdump-close", daemon=False)
        self._uncaught = sys.exc_info()[1]

    def run(self) -> None:
        threading.main_thread().join()  # This returns once the main thread has begun to wait for the others.
        while threads := [thread for thread in threading.enumerate() if self._must_wait_for(thread)]:
            threads[0].join()
        _close_all(self._uncaught)

    @staticmethod
    def _must_wait_for(thread: threading.Thread) -> bool:
        return not thread.daemon and not isinstance(thread, _WorkerCloser) and thread.is_alive()


def _close_when_worker_ends() -> None:
    """A forked multiprocessing worker ends with os._exit, so it does not run atexit."""
    global _worker_finalizer
    import multiprocessing.util

    if multiprocessing.parent_process() is None or multiprocessing.get_start_method(allow_none=True) == "spawn":
        return
    if multiprocessing.util.is_exiting():
        _WorkerCloser().start()
    elif _worker_finalizer is None or not _worker_finalizer.still_active():
        _worker_finalizer = multiprocessing.util.Finalize(None, lambda: _WorkerCloser().start(), exitpriority=0)


def _disown_after_fork() -> None:
    _core.disown_dumpers()
    _unclosed.clear()


os.register_at_fork(after_in_child=_disown_after_fork)
