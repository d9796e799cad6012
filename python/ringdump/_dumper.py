"""The Dumper: lifetimes, exceptions and warnings over the C engine."""

import operator
import os
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from ringdump import _core, _guard, _open_dumpers, _rows
from ringdump._dlpack import Source
from ringdump._options import Config, StrPath, layers_of, process_group_options
from ringdump._patch import Patch
from ringdump._pytrees import check_leaf, leaves_of
from ringdump._sources import snapshot_source_of, source_of
from ringdump._tracker import Attributes, Tracker
from ringdump._warnings import warn

_EXIT_TIMEOUT_SECONDS = 120.0
_EXCEPTIONS_TRIGGER = _core.ARMED_RECORDER | _core.ARMED_REPLAY
_CURRENT_STEP = -1  # To a tap, this means the current step and its next call.


@dataclass(frozen=True)
class Summary:
    """A dumper's counters. `never_fired` lists, as "name:kind", the selected taps of a model that no tensor reached."""

    written: int
    bytes: int
    dropped: int
    skipped: int
    triggers: int
    blocked_seconds: float
    never_fired: list[str]
    io_path: str
    rank: int
    attempt: int
    ring_high_water: int
    arena_high_water_bytes: int
    staging_high_water_bytes: int
    fetched_bytes: int
    pinned_records: int

    def _in_words(self) -> str:
        words = f"{self.written} records written, {self.dropped} dropped, {self.skipped} skipped"
        return f"{words}, {len(self.never_fired)} never fired" if self.never_fired else words

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<Summary of rank {self.rank}: {self._in_words()}>")


class Ticket:
    """Tells when a borrowed tensor may be changed again."""

    def __init__(self) -> None:
        self._core: _core.Ticket | None = None
        self._source: Source | None = None

    @property
    def done(self) -> bool:
        return self._core is None or self._core.done()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until it is done, for at most `timeout` seconds. Returns `done`."""
        start = time.monotonic()
        while not self.done and (timeout is None or time.monotonic() - start < timeout):
            time.sleep(0.0005)
        return self.done


def kind_number(kind: str) -> int:
    if kind not in _core.KINDS:
        raise ValueError(f"{kind!r} is not one of the kinds {', '.join(_core.KINDS)}")
    return _core.KINDS[kind]


def checked_int(value: Any, what: str, limit: int = 2**63) -> int:
    number = operator.index(value)
    if not 0 <= number < limit:
        raise ValueError(f"{what} must be from 0 to {limit - 1}, not {number}")
    return number


def c_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace").replace(b"\0", b"\\0")


def exception_text(error: BaseException) -> bytes:
    return c_text(traceback.format_exception_only(error)[0].strip())


def _milliseconds(timeout: float | None) -> int:
    if timeout is None or timeout > 1e9:
        return -1  # No limit.
    return max(0, round(timeout * 1000))


class Dumper:
    """Writes this rank's part of the run at `path`, or else at the config's `dump_path`.

    `config` is a JSON file, whose edits take effect at the next step, or a dict of the same form. Keywords are options
    of its `ringdump` object, such as `include="*.mlp"`, `steps="0|5-10"`, `data="stats"` or `max_disk="200GiB"`.
    Any thread may use a dumper. One that is still open when Python exits is closed then.
    Waits and large copies release the GIL, and Ctrl-C ends a wait. A dump raises after `close`, or in a forked child.
    """

    def __init__(self, path: "StrPath | None" = None, *, config: Config = None, **options: Any) -> None:
        self._taps: dict[tuple[str, str, int, str], _core.Tap] = {}
        self._borrowed: deque[Ticket] = deque()
        self._pending_warnings: list[str] = []
        folder = None if path is None else os.fsencode(path)
        self._path = None if path is None else os.path.abspath(os.fsdecode(path))
        self._cell = _open_dumpers.current_cell()
        _open_dumpers.make_way(self._path)
        producer = options.get("producer") or "python"
        self._default_layers = layers_of(None, {"producer": producer, **process_group_options(config, options)})
        layers = self._default_layers + layers_of(config, options | _open_dumpers.imposed_options)
        self._core = _core.Dumper(folder, layers, self._pending_warnings, self._put, self._complain, self._label_shard)
        self._tracker = Tracker(self._core, self._catch_up)
        self._patches = ExitStack()
        _open_dumpers.add(self)
        if self._core.armed() & _EXCEPTIONS_TRIGGER:
            self._patches.enter_context(_thread_exceptions)
        if sys.modules.get("torch") is not None:
            self._tracker.guard(self._follow_torch)
        self._catch_up()

    def step(self, step: int | None = None) -> int:
        """Begin a step, and return its number. By default it is the next, or 0 if nothing has happened yet.

        With `on_nonfinite="raise"`, it raises NonFiniteError for the step before, once that step's tensors are durable.
        """
        return self._tracker.step_by_hand(None if step is None else checked_int(step, "step"))

    def dump(
        self,
        name: str,
        tensor: object,
        *,
        kind: str = "tensor",
        index: int = 0,
        model: str = "",
        step: int | None = None,
        call: int | None = None,
        attributes: dict[str, Any] | None = None,
    ) -> bool:
        """Dump a NumPy array, a number, or a DLPack tensor (torch, JAX, CuPy), as it is now. It may be changed at once.

        Nested dicts, lists, tuples, dataclasses and pytree nodes give a record for each leaf, named like "name.key.0".
        `step` and `call` place a tensor that comes late. `attributes` are stored with each record, as JSON.
        It stores the logical value, whatever the strides, and refuses a sparse, meta, quantized or freed tensor.
        On CUDA it is queued on the framework's current stream. A JAX array may be donated or deleted at once.
        A NumPy dtype that safetensors lacks is stored as bytes, and reads back as it was.
        Returns False if any was dropped for lack of room.
        Raises TypeError or ValueError for what cannot be dumped, and OSError once writing has failed.
        """
        if not isinstance(name, str):
            raise TypeError(f"dump takes a name and then a tensor, but the name is a {type(name).__name__}")
        if not hasattr(tensor, "__dlpack__") and (leaves := leaves_of(name, tensor)) is not None:
            place = {"kind": kind, "index": index, "model": model, "step": step, "call": call}
            return self._dump_leaves(leaves, attributes=attributes, **place)
        tap = self._taps.get((name, kind, index, model)) or self._tap(name, kind, index, model)
        if step is None and call is None:
            step, call = _CURRENT_STEP, 0
            if self._tracker.infers_steps:
                self._tracker.note_explicit(name, tap, tensor)
        else:
            step = self._tracker.step if step is None else checked_int(step, "step")
            call = checked_int(call or 0, "call", 2**32)
        if attributes is not None and not isinstance(attributes, dict):
            raise TypeError(f"attributes is a dict, not a {type(attributes).__name__}")
        if getattr(tensor, "grad_fn", None) is not None and _graph_shows_masking(tensor):
            attributes = {"masked": True} | (attributes or {})
        return tap.dump(tensor, step, call, self._tracker.explicit_attributes(tensor, attributes))

    def _dump_leaves(self, leaves: dict[str, Any], **place: Any) -> bool:
        """Dump all the leaves, or none if one is bad. In `dump`, the closure here would slow every call."""
        for path, leaf in leaves.items():
            tap = self._tap(path, place["kind"], place["index"], place["model"])
            if place["step"] is not None or place["call"] is not None or tap.selected():
                check_leaf(path, leaf)
        kept = [self.dump(path, leaf, **place) for path, leaf in leaves.items()]
        return all(kept)

    def borrow(self, name: str, tensor: object, *, kind: str = "tensor", index: int = 0, model: str = "") -> Ticket:
        """Dump without the copy. Until the ticket is done, the tensor must not be changed, nor its storage resized."""
        ticket = Ticket()
        tap = self._tap(name, kind, index, model)
        if self._tracker.infers_steps:
            self._tracker.note_explicit(name, tap, tensor)
        self._put(tap, tensor, _CURRENT_STEP, 0, self._tracker.explicit_attributes(tensor, None), ticket)
        self._catch_up()
        return ticket

    def samples(self, ids: Any) -> None:
        """Name the sequences of the attached model's next call, with a text or an integer for each.

        A wrong number of ids is a skip and a warning.
        """
        if self._tracker.hooks is None:
            raise ValueError("no model is attached, or the dumper is closed: without a model, use rows(..., ids=)")
        self._tracker.thread.sample_ids = _rows.checked_ids(ids)

    def rows(
        self,
        sequences: Any,
        positions: Any,
        tokens: Any = None,
        *,
        ids: Any = None,
        sampled: bool = False,
        model: str = "",
    ) -> bool:
        """Say which token each row of the next tensors is. `attach` does this by itself.

        The three are arrays of integers that broadcast to the tensors' first dimensions, such as [batch, length].
        A sequence keeps its number throughout the run. A position counts its real tokens from 0, and is -1 for padding.
        `ids` has a text or an integer for each sequence, by rising number. `sampled` is for tokens that were drawn.
        It returns and raises as `dump` does.
        """
        table = _rows.table_of(sequences, positions, tokens)
        named = {} if ids is None else _rows.ids_by_number(table, _rows.checked_ids(ids))
        if named and sampled:
            raise ValueError("ids go with the tokens that are taken in, not with sampled ones")
        has_ids = not named or self.dump("rows", _rows.text_of(named), kind="rows", index=_rows.IDS, model=model)
        index = _rows.SAMPLED if sampled else _rows.TAKEN_IN
        return self.dump("rows", table, kind="rows", index=index, model=model) and has_ids

    def attach(self, name: str, data: Any, media_type: str | None = None) -> None:
        """Store a text, bytes or a protobuf message (in its text form) with the run."""
        if hasattr(data, "SerializeToString"):
            from google.protobuf import text_format

            data, media_type = text_format.MessageToString(data), media_type or "text/x-protobuf"
        if isinstance(data, str):
            data, media_type = data.encode(), media_type or "text/plain"
        if isinstance(data, dict | list):
            raise TypeError(f"attach takes text or bytes, not a {type(data).__name__}: use json.dumps")
        self._core.attach(name, media_type or "application/octet-stream", bytes(memoryview(data)))

    def trigger(self, cause: str = "a call") -> bool:
        """Save what the flight recorder holds, and the rest of this step. False if `max_triggers` are used up."""
        return self._core.trigger(c_text(cause))

    def scaler_skipped(self, skipped: object) -> None:
        """After each optimizer step, tell whether a loss scaler skipped it: a bool, or a tensor that is not 0 if so.

        Its gradients then fire no trigger. Call it with False before the first step too. `attach` handles a GradScaler.
        """
        self._tracker.scaler_tap.hook(_CURRENT_STEP, 0, skipped)

    def reconfigure(self, config: Config = None, **options: Any) -> None:
        """Replace the config and the options, from the next step on."""
        self._core.reconfigure(self._default_layers + layers_of(config, options | _open_dumpers.imposed_options))
        if (hooks := self._tracker.hooks) is not None:
            hooks.widen()

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every dump so far is durable. Raises TimeoutError after `timeout` seconds."""
        _open_dumpers.wait_for_taps()
        self._core.flush(_milliseconds(timeout))
        self._catch_up()

    def summary(self) -> Summary:
        """The counters so far, or as they were at close."""
        return Summary(never_fired=self._tracker.never_fired(), **self._core.counters())

    def close(self, timeout: float | None = None) -> Summary:
        """Remove any hooks, flush and seal. It can be called again, and must be after a TimeoutError."""
        if not self._core.needs_close():
            return self.summary()
        _open_dumpers.wait_for_taps(of_all_threads=True)
        self._trigger_for(sys.exc_info()[1])
        try:
            self._tracker.finish()
            sealed_by_this_call = self._core.close(_milliseconds(timeout))
        finally:
            if not self._core.needs_close():
                _open_dumpers.remove(self)
                self._patches.pop_all().close()
            self._release_borrowed()
        summary = self.summary()
        if sealed_by_this_call:
            self._give_warnings()
            self._warn_of_losses(summary)
        return summary

    def __repr__(self) -> str:
        state = "open" if self._core.is_open() else "closed"
        return f"<Dumper of {self._path or 'dump_path'!r}, {state}: {self.summary()._in_words()}>"

    def __enter__(self) -> "Dumper":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> "Dumper":
        return self

    def _warn_of_losses(self, summary: Summary) -> None:
        if summary.dropped or summary.skipped:
            warn(
                f"{summary.dropped} records were dropped and {summary.skipped} skipped: see `ringdump ls RUN --events`"
            )

    def _close_at_exit(self, uncaught: BaseException | None) -> None:
        try:
            self._trigger_for(uncaught)
            self.close(_EXIT_TIMEOUT_SECONDS)
        except (OSError, _core.NonFiniteError) as error:
            warn(str(error))

    def _trigger_for(self, error: BaseException | None) -> None:
        is_jobs_own = isinstance(error, Exception) and not isinstance(error, _core.NonFiniteError)
        if is_jobs_own and (hooks := self._tracker.hooks) is not None:
            hooks.job_failed()
        if error is None or not self._core.armed() & _EXCEPTIONS_TRIGGER:
            return
        if is_jobs_own:
            self._tracker.exception = exception_text(error).decode()
        if self._tracker.is_news(error):
            with self._tracker.unless_closed():
                self._core.trigger(b"an uncaught " + exception_text(error))

    def _tap(self, name: str, kind: str, index: int, model: str) -> _core.Tap:
        key = (name, kind, index, model)
        if key not in self._taps:
            number, index = kind_number(kind), checked_int(index, "index", 2**32)
            self._taps[key] = self._tracker.explicit_tap(name, number, index, model)
        return self._taps[key]

    def _put(
        self, tap: _core.Tap, tensor: Any, step: int, call: int, attributes: Attributes, ticket: Ticket | None = None
    ) -> bool:
        """Dump what the extension cannot describe by itself. With a ticket, borrow it."""
        if step == _CURRENT_STEP and not tap.selected() and self._core.is_open():
            return True
        try:
            source = snapshot_source_of(tensor) if ticket is None else source_of(tensor)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the tensor cannot be dumped: {error}") from None
        if source.attributes:
            attributes = self._tracker.attributes(source.attributes, attributes)
        if ticket is None and not source.foreign_stream:
            return tap.put(source.memory, step, call, attributes, source.stream, None)
        self._release_borrowed()
        ticket = ticket or Ticket()
        ticket._source, ticket._core = source, _core.Ticket()
        self._borrowed.append(ticket)  # Before the call, so that no exception can free what the writer holds.
        try:
            return tap.put(source.memory, step, call, attributes, source.stream, ticket._core)
        finally:
            ticket._core.release_unless_lent()

    def _label_shard(self, tensor: object, attributes: Attributes) -> Attributes:
        return self._tracker.attributes(source_of(tensor).attributes or {}, attributes)

    def _complain(self, tap: _core.Tap, error: Exception) -> None:
        """This is the guard of the extension's own hooks."""
        if _guard.is_for_the_job(error):
            raise error
        self._tracker.guard(self._tracker.complain, tap, error)

    def _follow_torch(self) -> None:
        from ringdump._torch import process

        process.follow(self._patches, self._tracker, [self._put, self._complain, self._label_shard])

    def _catch_up(self) -> None:
        """Do what the engine has left for Python."""
        self._release_borrowed()
        self._give_warnings()

    def _release_borrowed(self) -> None:
        """Let go of the borrowed tensors that the writer is done with."""
        while self._borrowed:
            with suppress(IndexError, ValueError):  # Another thread has released the oldest.
                oldest = self._borrowed[0]
                if not oldest.done:
                    return
                oldest._source = None
                self._borrowed.remove(oldest)

    def _give_warnings(self) -> None:
        while self._pending_warnings:
            with suppress(IndexError):  # Another thread has given the last.
                warn(self._pending_warnings.pop(0))


def _graph_shows_masking(tensor: object) -> bool:
    from ringdump._torch.masking import was_masked

    return was_masked(tensor, None)


def _trigger_first(earlier: Any) -> Any:
    def on_uncaught(arguments: threading.ExceptHookArgs) -> None:
        for dumper in _open_dumpers.all_open():
            dumper._tracker.guard(dumper._trigger_for, arguments.exc_value)
        earlier(arguments)

    return on_uncaught


_thread_exceptions = Patch(threading, "excepthook", _trigger_first)
