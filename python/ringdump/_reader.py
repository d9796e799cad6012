"""Reading runs."""

import itertools
import json
import math
import mmap
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, Literal

import numpy as np

from ringdump import _core, _tables, _tensorboard
from ringdump._answers import info
from ringdump._arrays import (
    MissingRecordError,
    Record,
    check_framework,
    naming_missing_records,
    numpy_dtype,
    to_numpy,
    to_torch,
)
from ringdump._data_sets import Column, Rows
from ringdump._dumper import checked_int
from ringdump._open_dumpers import flush_own_dumpers
from ringdump._options import StrPath
from ringdump._outputs import open_output
from ringdump._query import Attempt, Ranks, Steps, Texts, is_several, query
from ringdump._sources import DTYPE_NAMES
from ringdump._warnings import warn

_VALUE_KINDS = ("tensor", "output", "param")
_STORED_KINDS = tuple(kind for kind in _core.KINDS if kind not in ("updated_param", "update"))
_RECORDS_PER_PARSE = 256  # The records of one parse share their keys, which halves their memory.
_SCALAR_KINDS = ("loss", "rate", "grad_norm", "clip")
_IDENTITY = ("rank", "attempt", "step", "seq", "model", "name", "kind", "index", "call")
_ALL_CALLS = -1
_MOST_LISTED = 20
_PIECE_BYTES = 16 << 20
_MOST_PAGING_THREADS = 4
_REASONS_FOR_FEWER_ROWS = {  # Each with the filter by which a caller accepts what there is.
    "live_ranks": ("it is still being written", None),
    "cut_attempts": ("its job crashed, its dumping failed, or an index file is cut short", "step"),
    "missing_ranks": ("a rank has no folder", "rank"),
}


def _array_to_fill(out: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if out is None:
        return np.empty(shape, dtype)
    if not (isinstance(out, np.ndarray) and (out.shape, out.dtype) == (shape, dtype) and out.flags.carray):
        raise ValueError(f"out must be a writable, contiguous NumPy array of {dtype} {shape}")
    return out


class _FreshRows:
    """The rows of a new array, whose pages other threads touch ahead of the reader.

    The kernel clears a page at its first touch. In a virtual machine, that can take longer than reading it from a disk.
    """

    def __init__(self, array: Any) -> None:
        self._array = array
        self._bytes = array.reshape(-1).view(np.uint8) if array.nbytes > _PIECE_BYTES else np.empty(0, np.uint8)
        self._threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_PAGING_THREADS), "ringdump-pages")
        self._pieces: list[Future[None]] = []
        try:
            for start in range(0, self._bytes.size, _PIECE_BYTES):
                self._pieces.append(self._threads.submit(self._touch, start))
        except RuntimeError:  # No thread can start, as when Python is exiting.
            self.close()

    def _touch(self, start: int) -> None:
        self._bytes[start : start + _PIECE_BYTES : mmap.PAGESIZE] = 0

    def take(self, number: int) -> Any:
        """A row, once no other thread will write to it."""
        row = self._array[number, ...]
        start = number * row.nbytes
        for piece in self._pieces[start // _PIECE_BYTES : (start + row.nbytes - 1) // _PIECE_BYTES + 1]:
            piece.result()
        return row

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._pieces.clear()


def _form_of(record: Record) -> tuple[Any, ...]:
    return record["dtype"], record["shape"], record.get("attributes", {}).get("numpy_dtype")


def _only_value(record: Record) -> Any:
    """The statistics of one element are its value."""
    stats = record["stats"]
    specials = {"nan": math.nan, "pos_inf": math.inf, "neg_inf": -math.inf}
    value = next((special for key, special in specials.items() if stats[key]), stats["min"])
    return np.full(record["shape"], value, numpy_dtype(DTYPE_NAMES[record["dtype"]]))


def _read_current(cursor: _core.Cursor, record: Record) -> Any:
    is_scalar = record["kind"] in _SCALAR_KINDS and math.prod(record["shape"]) == 1
    if is_scalar and record["payload"] == "stats_only" and "min" in record.get("stats", {}):
        return _only_value(record)
    with naming_missing_records():
        return to_numpy(cursor.read(), record)


class Run:
    """A run that is sealed, live or crashed. Nothing is read until it is asked for, and each call sees the run afresh.

    The filters are the same everywhere. `step` is a number, a range or "last". `name` and `exclude` are patterns with
    `*`, `?` and `[...]`. These, `kind`, `phase` and `rank` may be lists.
    Where a restart repeats a step, the latest attempt is used unless `attempt` is a number or "all".
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        self._phases: dict[str, str] = {}
        self._phases_status: dict[str, Any] = {}
        self._resting: list[_core.Cursor] = []  # A thread takes one for as long as it needs it.
        self.status()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_resting": []}

    def __repr__(self) -> str:
        return f"ringdump.open({self.path!r})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        status = self.status()
        steps = "" if status["first_step"] is None else f" of steps {status['first_step']} to {status['last_step']}"
        state = "complete" if status["complete"] else "incomplete"
        printer.text(f"<Run {self.path!r}: {status['records']} records{steps}, {state}>")

    def __fspath__(self) -> str:
        return self.path

    def status(self) -> dict[str, Any]:
        """Counts of records, drops, skips and crashed attempts; and `complete`, if nothing may be missing."""
        status = self._cursor().status()
        if status["first_step"] > status["last_step"]:
            status["first_step"] = status["last_step"] = None
        return status

    @property
    def names(self) -> list[str]:
        """The names that have a record, in execution order. This reads the whole index."""
        return list(info(self)["names"])

    @property
    def steps(self) -> list[int]:
        """The training steps, ascending, or those of evaluation if there are none. This reads the whole index."""
        return self._steps_of(None)

    def _steps_of(self, phase: str | None) -> list[int]:
        return [step for first, last in info(self, phase=phase)["steps"] for step in range(first, last + 1)]

    def records(
        self,
        *,
        step: Steps = None,
        name: Texts = None,
        exclude: Texts = None,
        kind: Texts = None,
        phase: Texts = None,
        call: int | None = None,
        model: str | None = None,
        rank: Ranks = None,
        attempt: Attempt = None,
    ) -> list[Record]:
        """Records in execution order, as the dicts that `ringdump ls --json` prints."""
        cursor = self._cursor(
            step=step,
            glob=name,
            exclude=exclude,
            kind=kind,
            phase=phase,
            call=call,
            model=model,
            rank=rank,
            attempt=attempt,
        )
        lines = self._lines(cursor, step)
        records: list[Record] = []
        while some := ",".join(itertools.islice(lines, _RECORDS_PER_PARSE)):
            records += json.loads(f"[{some}]")
        return records

    def table(
        self,
        *,
        step: Steps = None,
        name: Texts = None,
        exclude: Texts = None,
        kind: Texts = None,
        phase: Texts = None,
        call: int | None = None,
        model: str | None = None,
        rank: Ranks = None,
        attempt: Attempt = None,
    ) -> Any:
        """The same as a `pyarrow.Table`, for pandas, Polars or DuckDB, with a column for each statistic."""
        cursor = self._cursor(
            step=step,
            glob=name,
            exclude=exclude,
            kind=kind,
            phase=phase,
            call=call,
            model=model,
            rank=rank,
            attempt=attempt,
        )
        table = _tables.table(cursor, step)
        self._warn_of_damage(cursor)
        return table

    def to_parquet(self, path: StrPath, *, name: Texts = None, step: Steps = None, **filters: Any) -> None:
        """Write `table(**filters)` to a Parquet file, in bounded memory."""
        cursor = self._cursor(glob=name, step=step, **filters)
        with open_output(path, cursor.file_mode()) as file:
            _tables.write_parquet(cursor, step, file)
        self._warn_of_damage(cursor)

    def to_tensorboard(self, folder: StrPath, *, name: Texts = None, step: Steps = None, **filters: Any) -> None:
        """Write the statistics of `records(**filters)` as scalars, a TensorBoard run for each rank.

        This needs the `tensorboard` package. `ringdump.export` combines the ranks, and can follow a live job.
        """
        cursor = self._cursor(glob=name, step=step, **filters)
        _tensorboard.write_each_rank(map(json.loads, self._lines(cursor, step)), folder, cursor.file_mode())

    def events(self, *, rank: Ranks = None, attempt: Attempt = None) -> list[dict[str, Any]]:
        """Drops, skips, errors, warnings, evictions and attachments, of every attempt unless one is named."""
        cursor = self._cursor(rank=rank, attempt=attempt)
        events = [json.loads(line) for line in cursor.events()]
        self._warn_of_damage(cursor)
        return events

    def attachment(self, name: str, *, rank: int | None = None, attempt: Attempt = None) -> bytes:
        """The latest attachment of this name."""
        return self._cursor(rank=rank, attempt=attempt).attachment(name)

    def get(
        self,
        name: str | Record,
        step: int | Literal["last"] | None = None,
        *,
        kind: str | None = None,
        phase: str | None = None,
        index: int = 0,
        call: int | Literal["all"] = 0,
        model: str | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        framework: Literal["numpy", "torch"] = "numpy",
    ) -> Any:
        """One tensor, checked against its checksums. bf16 and fp8 come as ml_dtypes, or with `framework="torch"`.

        `step` defaults to the name's last, `kind` to its tensor, output or param, and `phase` to training if the name
        has any. Without `rank`, shards, terms of a sum and the rows of data-parallel ranks are put together.
        `call="all"` also joins the rows of micro-batches and replicas.

        Raises MissingRecordError with the reason or the nearest name, ValueError if several different records
        fit, and OSError for damage. In place of a name, it takes a record from `records()` or from an answer.
        """
        check_framework(framework)
        if isinstance(name, dict):
            if (step, kind, phase, model, rank, attempt, index, call) != (None, None, None, None, None, None, 0, 0):
                raise TypeError("a record says by itself which tensor it is, so get() takes only `framework` with it")
            return self._get_record(name, framework)
        if isinstance(step, range) and len(step) == 1:
            step = step[0]
        if is_several(step) or is_several(rank):
            raise ValueError("get() returns one tensor, so it takes one step and at most one rank: call it for each")
        if isinstance(step, str) and step == "last":
            step = None
        filters = {"name": name, "kind": kind, "model": model, "rank": rank, "attempt": attempt}
        number = _ALL_CALLS if call == "all" else checked_int(call, "call", 2**32)
        with self._kept_cursor() as cursor:
            filters["phase"] = self._choose_phase(cursor, filters, phase)
            array, record = self._get_named(cursor, {**filters, "step": step}, index, number)
        return to_torch(array, record["dtype"]) if framework == "torch" else array

    def stack(
        self,
        name: str,
        steps: Iterable[int] | None = None,
        *,
        kind: str | None = None,
        phase: str | None = None,
        index: int = 0,
        call: int = 0,
        model: str | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        framework: Literal["numpy", "torch"] = "numpy",
        out: Any = None,
    ) -> Any:
        """One array whose row i is `get(name, steps[i], ...)`. `steps` defaults to `self.steps`, or those of `phase`.

        No step is passed over: this raises as `get` does, and raises ValueError if the shape or the dtype changes.
        `out` is a NumPy array to fill, such as an earlier result. That saves the time that new memory takes to clear.
        """
        check_framework(framework)
        wanted = self._steps_of(phase) if steps is None else [checked_int(step, "step") for step in steps]
        if not wanted or is_several(rank):
            raise ValueError("stack() takes at least one step, and at most one rank")
        cursor = self._cursor()
        filters = {"name": name, "kind": kind, "model": model, "rank": rank, "attempt": attempt}
        filters["phase"] = self._choose_phase(cursor, filters, phase)
        first, record = self._get_named(cursor, {**filters, "step": wanted[0]}, index, call)
        filters.update(kind=record["kind"], model=record["model"])
        stacked = _array_to_fill(out, (len(wanted), *first.shape), first.dtype)
        rows: dict[int, list[int]] = {}
        for row, step in enumerate(wanted):
            rows.setdefault(step, []).append(row)
        attempts: set[int] = set()

        def read(found: Record) -> Any:
            """Read a record that is like the first straight into its row."""
            attempts.add(found["attempt"])
            if not found["has_data"] or _form_of(found) != _form_of(record) or found["nbytes"] != first.nbytes:
                return _read_current(cursor, found)
            row = fresh.take(rows[found["step"]][0])
            cursor.read_into(row.ctypes.data, row.nbytes)
            return row

        with closing(_FreshRows(stacked)) as fresh:
            for step, array in self._each_step(cursor, list(rows), filters, index, call, read):
                if (array.shape, array.dtype) != (first.shape, first.dtype):
                    raise ValueError(
                        f"{name!r} is {first.dtype} {first.shape} at step {wanted[0]}, "
                        f"but {array.dtype} {array.shape} at step {step}"
                    )
                for row in map(fresh.take, rows[step]):
                    if not np.may_share_memory(row, array):
                        row[...] = array
        if len(attempts) > 1:
            warn(f"the rows of {name!r} come from the attempts {sorted(attempts)}: pass attempt= to choose one")
        return to_torch(stacked, record["dtype"]) if framework == "torch" else stacked

    def rows(
        self,
        name: str | dict[str, Any] | Sequence[str | dict[str, Any]],
        *,
        step: Steps = None,
        kind: str | None = None,
        phase: str | None = None,
        index: int = 0,
        call: int | None = None,
        model: str | None = None,
        rank: Ranks = None,
        attempt: Attempt = None,
        framework: Literal["numpy", "torch"] = "numpy",
    ) -> Rows:
        """One table of a tensor's rows along its last dimension, over all steps and ranks, without padding.

        A list of names gives tuples of arrays, row for row. An item may be a dict with a `name`, and with its own
        `kind`, `index` or `model`. The name "rows" gives each row's sequence, position and token.

        Ranks with the same bytes in every call count once. Shards of a row are refused, unless you choose one `rank`.
        Ranks with the same tokens and other values may be shards too, and are refused unless `rank` lists them.

        Raises MissingRecordError if a record was dropped, skipped, evicted or clamped by `dtype`, or has only
        statistics. So does a crashed run without `step`, and a run that lacks a rank without `rank`.

        The table takes about 200 bytes a record, 40 for each 256 KiB, and 16 for each padded sequence.
        """
        check_framework(framework)
        items = [name] if (is_single := isinstance(name, str | dict) or not isinstance(name, Iterable)) else list(name)
        shared: dict[str, Any] = {"kind": kind, "index": index, "model": model}
        taps = [shared | (item if isinstance(item, dict) else {"name": item}) for item in items]
        if not taps or any(tap.keys() != {"name", *shared} or not isinstance(tap["name"], str) for tap in taps):
            raise ValueError("rows() takes a name, or a list of names and of dicts with name, kind, index and model")
        cursor = self._cursor()
        chosen: dict[str, Any] = {"rank": rank, "attempt": attempt}
        first = next((tap for tap in taps if tap["name"] != "rows"), taps[0])
        chosen["phase"] = self._choose_phase(cursor, {**first, **chosen}, phase)
        steps: Any = [step] if isinstance(step, range) else step  # In a list, a range keeps its stride.
        chosen["step"] = list(steps) if is_several(steps) else steps
        selection = query(self.path, name=first["name"], call=call, **chosen)
        columns = [self._column(cursor, {**tap, **chosen, "call": call}) for tap in taps]
        rows = Rows(selection, columns, framework, is_single)
        self._check_for_more_rows(cursor, first | chosen | {"kind": columns[taps.index(first)].kinds})
        if count := rows._unknown_count:
            warn(
                f"the run does not say which tokens {count} of the {len(rows)} rows of {first['name']!r} are: "
                "they may be padding, and sample() does not find them"
            )
        return rows

    def _check_for_more_rows(self, cursor: _core.Cursor, filters: dict[str, Any]) -> None:
        """Tell of rows that the job may have made, and that no record or loss in the table's steps stands for."""
        status, doubt = cursor.status(), f"{self.path!r} may lack rows of {filters['name']!r}"
        for key, (reason, remedy) in _REASONS_FOR_FEWER_ROWS.items():
            if status[key] and remedy and filters[remedy] is None:
                raise MissingRecordError(f"{doubt}: {reason}. To read what it has, pass {remedy}=")
            if status[key]:
                warn(f"{doubt}: {reason}")
        if filters["attempt"] is None and filters["step"] is None:
            earliest, shown = (
                json.loads(next(self._select(cursor, **filters | {"attempt": attempt})))["attempt"]
                for attempt in ("all", None)
            )
            if earliest != shown:
                warn(f'{doubt}: a later attempt replaced all of attempt {earliest}. Pass attempt="all" or a number')

    def _column(self, cursor: _core.Cursor, filters: dict[str, Any]) -> Column:
        name = filters["name"]
        for kinds in [(filters["kind"],)] if filters["kind"] and name != "rows" else [_VALUE_KINDS, _STORED_KINDS]:
            wanted: dict[str, Any] = {"kind": kinds} | ({"index": None, "call": None} if name == "rows" else {})
            if (line := next(self._select(cursor, **filters | wanted), None)) is None:
                continue
            record = json.loads(line)
            if "numpy_dtype" in record.get("attributes", {}):
                raise ValueError(f"{name!r} has a dtype that is stored as bytes: read it with get()")
            return Column(name, filters["model"], ("rows",) if record["kind"] == "rows" else kinds, filters["index"])
        raise MissingRecordError(self._select(cursor, **filters).explain())

    def _each_step(
        self,
        cursor: _core.Cursor,
        steps: list[int],
        filters: dict[str, Any],
        index: int,
        call: int,
        read: Callable[[Record], Any],
    ) -> Iterator[tuple[int, Any]]:
        """Each step's tensor, in any order. One pass reads the steps that have just one whole record."""
        selection = {**filters, "step": steps, "index": index, "call": call}
        counts = Counter(json.loads(line)["step"] for line in self._select(cursor, **selection))
        unread = set(steps)
        for record in map(json.loads, self._select(cursor, **selection)):
            needs_assembly = filters["rank"] is None and "shard" in record.get("attributes", {})
            if counts[record["step"]] == 1 and not needs_assembly:
                unread.remove(record["step"])
                yield record["step"], read(record)
        for step in sorted(unread):
            try:
                yield step, self._get_named(cursor, {**filters, "step": step}, index, call)[0]
            except MissingRecordError as error:
                raise MissingRecordError(f"at step {step}, {error.args[0]}") from None

    def _choose_phase(self, cursor: _core.Cursor, filters: dict[str, Any], given: str | None) -> str | None:
        """The first phase that has such records. To miss one takes the whole index, so the choice is remembered."""
        if is_several(given):
            raise ValueError("a tensor is of one phase: call this for each")
        if given is not None:
            return given
        if (status := cursor.status()) != self._phases_status:
            self._phases, self._phases_status = {}, status
        stored = {**filters, "kind": filters["kind"] or _STORED_KINDS}
        key = repr(filters)
        if key not in self._phases:
            found = (p for p in _core.PHASES if next(self._select(cursor, **stored, phase=p), None) is not None)
            if (phase := next(found, None)) is None:
                return None
            self._phases[key] = phase
        return self._phases[key]

    def _get_named(self, cursor: _core.Cursor, filters: dict[str, Any], index: int, call: int) -> tuple[Any, Record]:
        found = self._find_last(cursor, filters, index, call)
        name, last = filters["name"], found[0]["step"]
        for key in ("kind", "model"):
            if len(choices := sorted({r[key] for r in found})) > 1:
                raise ValueError(f"{name!r} has several records at step {last}: choose {key}= from {choices}")
        places = [r.get("attributes", {}).get("shard") for r in found] if filters["rank"] is None else []
        if any(isinstance(place, dict) and not place.keys() & {"offset", "start"} for place in places):
            placements = places[0].get("placements") if isinstance(places[0], dict) else None
            raise ValueError(f"{name!r} is placed as {placements!r}, which is no plain slice or sum: pass rank=")
        # A record without a hash counts as different from every other.
        values = {(r["dtype"], *r["shape"], r.get("stats", {}).get("hash", id(r))) for r in found}
        if any(places) or (len(values) > 1 and len({(r["rank"], r["call"]) for r in found}) > 1):
            return self._join(cursor, found, call), found[0]
        if len(values) > 1:
            warn(f"{name} was dumped {len(found)} times as the same call; this is the last")
        return self._read(cursor, found[-1]), found[0]

    def _get_record(self, given: Record, framework: str) -> Any:
        """The whole identity must match, since `seq` alone would find some other tensor in another run."""
        if missing := [key for key in _IDENTITY if key not in given]:
            raise ValueError(f"get() takes a name or a record, but this dict has no {missing[0]!r}")
        with self._kept_cursor() as cursor:
            if (line := next(self._select(cursor, **{key: given[key] for key in _IDENTITY}), None)) is None:
                name, step = given["name"], given["step"]
                raise MissingRecordError(f"{self.path!r} has no such record of {name!r} at step {step}")
            record = json.loads(line)
            array = _read_current(cursor, record)
        return to_torch(array, record["dtype"]) if framework == "torch" else array

    def _cursor(self, **filters: Any) -> _core.Cursor:
        flush_own_dumpers(self.path)
        return _core.Cursor(query(self.path, **filters))

    @contextmanager
    def _kept_cursor(self) -> Iterator[_core.Cursor]:
        """A cursor that remembers where in the index each step is. It needs a `_select`."""
        flush_own_dumpers(self.path)
        try:
            cursor = self._resting.pop()
        except IndexError:
            cursor = _core.Cursor(query(self.path))
        cursor.renew()
        try:
            yield cursor
        finally:
            cursor.rest()
            self._resting.append(cursor)

    def _file_mode(self) -> int:
        return self._cursor().file_mode()

    def _lines(self, cursor: _core.Cursor, step: Steps) -> Iterator[str]:
        if isinstance(step, range) and abs(step.step) > 1:
            yield from (line for line in cursor if json.loads(line)["step"] in step)
        else:
            yield from cursor
        self._warn_of_damage(cursor)

    def _warn_of_damage(self, cursor: _core.Cursor) -> None:
        if cursor.status()["damaged_files"]:
            warn(
                f"the index of {self.path!r} is damaged, or its files do not belong together, so records may be "
                "missing: see `ringdump verify`"
            )

    def _select(self, cursor: _core.Cursor, **filters: Any) -> _core.Cursor:
        return cursor.select(query(self.path, **filters))

    def _find_last(self, cursor: _core.Cursor, filters: dict[str, Any], index: int, call: int) -> list[Record]:
        """The records at this index and call, in the last step that has one."""
        wanted = None if call == _ALL_CALLS else call
        if filters["step"] is not None and filters["phase"] is not None:  # The usual case needs no search.
            self._select(cursor, **filters | {"kind": filters["kind"] or _VALUE_KINDS}, index=index, call=wanted)
            if found := [json.loads(line) for line in self._lines(cursor, None)]:
                return found
        for kinds in (_VALUE_KINDS, _STORED_KINDS) if filters["kind"] is None else ():
            if self._select(cursor, **{**filters, "kind": kinds}).last_step() >= 0:
                filters = {**filters, "kind": kinds}
                break
        last = self._select(cursor, **filters, index=index, call=wanted).last_step()
        if last >= 0:
            self._select(cursor, **{**filters, "step": last}, index=index, call=wanted)
            if found := [json.loads(line) for line in self._lines(cursor, None)]:
                return found
        self._warn_of_damage(cursor)
        last = self._select(cursor, **filters).last_step()
        if last < 0:
            raise MissingRecordError(cursor.explain())
        records = map(json.loads, islice(self._select(cursor, **{**filters, "step": last}), 1000))
        places = sorted({(r["index"], r["call"]) for r in records})[:_MOST_LISTED]
        raise MissingRecordError(
            f"{filters['name']!r} has no record with (index, call) = {(index, call)}; it has {places} at step {last}"
        )

    def _read(self, cursor: _core.Cursor, record: Record) -> Any:
        self._select(cursor, step=record["step"], rank=record["rank"], attempt=record["attempt"], seq=record["seq"])
        if next(cursor, None) is None:
            raise MissingRecordError(f"{record['name']!r} at step {record['step']} has just been evicted")
        return _read_current(cursor, record)

    def _join(self, cursor: _core.Cursor, records: list[Record], call: int) -> Any:
        """Put shards, terms and rows together. Only the records of the latest attempt among them count."""
        attempts = sorted({r["attempt"] for r in records})
        ranks = sorted({r["rank"] for r in records if r["attempt"] == attempts[-1]})
        first, name = records[0], records[0]["name"]
        place = {key: first[key] for key in ("step", "name", "model", "kind", "phase", "index")}
        self._select(cursor, **place, attempt=attempts[-1], rank=ranks[0] if len(ranks) == 1 else None)
        match cursor.join(call):
            case (bytes(sizes), bytearray(data), is_computed):
                shape = np.frombuffer(sizes, np.int64).tolist()
                if not is_computed:
                    return to_numpy(data, first | {"shape": shape})
                wide = np.frombuffer(data, np.complex128 if first["dtype"].startswith("C") else np.float64)
                return wide.reshape(shape).astype(numpy_dtype(DTYPE_NAMES[first["dtype"]]))
            case (rank, seq):  # Reading that record says why it has no payload.
                self._read(cursor, first | {"rank": rank, "seq": seq, "attempt": attempts[-1]})
                raise MissingRecordError(f"{name!r} has only statistics on rank {rank}")
            case "missing":
                message = f"a shard of {name!r} is missing: ranks {ranks[:_MOST_LISTED]} have one"
                if len(attempts) > 1:
                    message += f" in attempt {attempts[-1]}, and the others are older: choose attempt= from {attempts}"
                raise MissingRecordError(message)
        if len(ranks) == 1 and call == _ALL_CALLS:
            raise ValueError(f"the calls of {name!r} are not the rows of one batch: choose call=")
        if any("partial" in (r.get("attributes") or {}) and r["call"] == call for r in records):
            raise ValueError(
                f"call {call} of {name!r} is not reduced between the ranks yet: choose a later call=, or rank="
            )
        raise ValueError(
            f"{name!r} differs between ranks, and the run does not say how they fit together: "
            f"choose rank= from {ranks[:_MOST_LISTED]}"
        )


def open(path: StrPath) -> Run:
    """Open the run at `path` for reading."""
    return Run(path)
