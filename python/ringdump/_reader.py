"""Reading runs."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from ringdump import _core, _tables, _tensorboard
from ringdump._answers import info
from ringdump._arrays import (
    Record,
    check_framework,
    to_torch,
)
from ringdump._columns import open_rows
from ringdump._data_sets import Rows
from ringdump._dumper import checked_int
from ringdump._finder import ALL_CALLS, Finder, warn_of_damage
from ringdump._open_dumpers import flush_own_dumpers
from ringdump._options import StrPath
from ringdump._outputs import open_output
from ringdump._query import Attempt, Ranks, Steps, Texts, is_several, query
from ringdump._stack import stack

_RECORDS_PER_PARSE = 256  # The records of one parse share their keys, which halves their memory.


class Run:
    """A run that is sealed, live or crashed. Nothing is read until it is asked for, and each call sees the run afresh.

    The filters are the same everywhere. `step` is a number, a range or "last". `name` and `exclude` are patterns with
    `*`, `?` and `[...]`. These, `kind`, `phase` and `rank` may be lists.
    Where a restart repeats a step, the latest attempt is used unless `attempt` is a number or "all".
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        self._resting: list[Finder] = []  # A thread takes one for as long as it needs it.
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
        warn_of_damage(self.path, cursor)
        return table

    def to_parquet(self, path: StrPath, *, name: Texts = None, step: Steps = None, **filters: Any) -> None:
        """Write `table(**filters)` to a Parquet file, in bounded memory."""
        cursor = self._cursor(glob=name, step=step, **filters)
        with open_output(path, cursor.file_mode()) as file:
            _tables.write_parquet(cursor, step, file)
        warn_of_damage(self.path, cursor)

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
        warn_of_damage(self.path, cursor)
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
            with self._finder() as finder:
                array, record = finder.identified(name)
            return to_torch(array, record["dtype"]) if framework == "torch" else array
        if isinstance(step, range) and len(step) == 1:
            step = step[0]
        if is_several(step) or is_several(rank):
            raise ValueError("get() returns one tensor, so it takes one step and at most one rank: call it for each")
        if isinstance(step, str) and step == "last":
            step = None
        filters = {"name": name, "kind": kind, "model": model, "rank": rank, "attempt": attempt}
        number = ALL_CALLS if call == "all" else checked_int(call, "call", 2**32)
        with self._finder() as finder:
            filters["phase"] = finder.choose_phase(filters, phase)
            array, record = finder.named({**filters, "step": step}, index, number)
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
        filters = {"name": name, "kind": kind, "model": model, "rank": rank, "attempt": attempt}
        with self._finder() as finder:
            filters["phase"] = finder.choose_phase(filters, phase)
            stacked, record = stack(finder, wanted, filters, index, call, out)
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
        statistics, or if a listed step or rank has none. So does a crashed run without `step`, and a run that lacks
        a rank without `rank`.

        The table takes about 200 bytes a record, 40 for each 256 KiB, and 16 for each padded sequence.
        """
        check_framework(framework)
        filters = {"step": step, "phase": phase, "call": call, "rank": rank, "attempt": attempt}
        with self._finder() as finder:
            return open_rows(finder, name, {"kind": kind, "index": index, "model": model}, filters, framework)

    def _cursor(self, **filters: Any) -> _core.Cursor:
        flush_own_dumpers(self.path)
        return _core.Cursor(query(self.path, **filters))

    @contextmanager
    def _finder(self) -> Iterator[Finder]:
        flush_own_dumpers(self.path)
        try:
            finder = self._resting.pop()
        except IndexError:
            finder = Finder(self.path)
        finder.cursor.renew()
        try:
            yield finder
        finally:
            finder.cursor.rest()
            self._resting.append(finder)

    def _file_mode(self) -> int:
        return self._cursor().file_mode()

    def _lines(self, cursor: _core.Cursor, step: Steps) -> Iterator[str]:
        if isinstance(step, range) and abs(step.step) > 1:
            yield from (line for line in cursor if json.loads(line)["step"] in step)
        else:
            yield from cursor
        warn_of_damage(self.path, cursor)


def open(path: StrPath) -> Run:
    """Open the run at `path` for reading."""
    return Run(path)
