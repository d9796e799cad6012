"""Reading runs."""

import errno
import importlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from ringdump import _core, _tables
from ringdump._dumper import count, kind_number, warn
from ringdump._options import StrPath
from ringdump._sources import DTYPE_NAMES

Record: TypeAlias = dict[str, Any]
Steps: TypeAlias = int | range | None
Kinds: TypeAlias = str | Iterable[str] | None
Attempt: TypeAlias = int | Literal["all"] | None


class MissingRecordError(KeyError):
    """There is no such record, or it has no payload. The message says why."""

    def __str__(self) -> str:
        return str(self.args[0])


def _any(value: int | None, what: str, limit: int = 2**32) -> int:
    return -1 if value is None else count(value, what, limit)


def query(
    path: StrPath,
    *,
    step: Steps = None,
    name: str | None = None,
    glob: str | None = None,
    kind: Kinds = None,
    model: str | None = None,
    rank: int | None = None,
    attempt: Attempt = None,
    seq: int = -1,
) -> tuple[Any, ...]:
    """A run and a filter, as the extension takes them."""
    if isinstance(step, range):
        first, last = (max(0, min(step[0], step[-1])), max(step[0], step[-1])) if step else (1, 0)
    else:
        first = last = _any(step, "step", 2**63)
    kinds = sum({1 << kind_number(one) for one in ([kind] if isinstance(kind, str) else kind or [])})
    which = -2 if attempt == "all" else _any(attempt, "attempt")
    return (os.fsencode(path), first, last, _any(rank, "rank"), which, seq, name, glob, model, kinds)


def _numpy_dtype(name: str) -> Any:
    return np.dtype(name if name in np.sctypeDict else getattr(importlib.import_module("ml_dtypes"), name, name))


def _to_torch(array: Any, record: Record) -> Any:
    import torch

    if record["dtype"] == "F4":
        return torch.from_numpy(array).view(torch.float4_e2m1fn_x2)
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))


class Run:
    """A run that is sealed, live or crashed. Nothing is read until it is asked for, and each call sees the run afresh.

    The filters are the same everywhere. `step` is a number or a range, and `name` a pattern with `*`, `?` and `[...]`.
    Where a restart repeats a step, the latest attempt is used unless `attempt` is a number or "all".
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        self.status()

    def __repr__(self) -> str:
        return f"ringdump.open({self.path!r})"

    def __fspath__(self) -> str:
        return self.path

    def status(self) -> dict[str, Any]:
        """Counts of records, drops, skips and crashed attempts; and `complete`, if nothing may be missing."""
        status = self._cursor().status()
        if status["first_step"] > status["last_step"]:
            status["first_step"] = status["last_step"] = None
        return status

    def records(
        self,
        *,
        step: Steps = None,
        name: str | None = None,
        kind: Kinds = None,
        model: str | None = None,
        rank: int | None = None,
        attempt: Attempt = None,
    ) -> list[Record]:
        """Records in execution order, as the dicts that `ringdump ls --json` prints."""
        cursor = self._cursor(step=step, glob=name, kind=kind, model=model, rank=rank, attempt=attempt)
        return [json.loads(line) for line in self._lines(cursor, step)]

    def table(
        self,
        *,
        step: Steps = None,
        name: str | None = None,
        kind: Kinds = None,
        model: str | None = None,
        rank: int | None = None,
        attempt: Attempt = None,
    ) -> Any:
        """The same as a `pyarrow.Table`, for pandas, Polars or DuckDB, with a column for each statistic."""
        cursor = self._cursor(step=step, glob=name, kind=kind, model=model, rank=rank, attempt=attempt)
        return _tables.table(self._lines(cursor, step))

    def to_parquet(self, path: StrPath, **filters: Any) -> None:
        """Write `table(**filters)` to a Parquet file, in bounded memory."""
        _tables.write_parquet(self._filtered(**filters), path)

    def to_tensorboard(self, folder: StrPath, **filters: Any) -> None:
        """Write the statistics of `records(**filters)` as scalars, a TensorBoard run for each rank.

        This needs the `tensorboard` package.
        """
        _tables.write_tensorboard(self._filtered(**filters), folder)

    def events(self, *, rank: int | None = None, attempt: Attempt = None) -> list[dict[str, Any]]:
        """Drops, skips, errors, warnings, evictions and attachments, of every attempt unless one is named."""
        return [json.loads(line) for line in self._cursor(rank=rank, attempt=attempt).events()]

    def attachment(self, name: str, *, rank: int | None = None, attempt: Attempt = None) -> bytes:
        """The latest attachment of this name."""
        return self._cursor(rank=rank, attempt=attempt).attachment(name)

    def get(
        self,
        name: str,
        step: int | None = None,
        *,
        kind: str | None = None,
        index: int = 0,
        call: int = 0,
        model: str | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        framework: Literal["numpy", "torch"] = "numpy",
    ) -> Any:
        """One tensor, checked against its checksums. bf16 and fp8 come as ml_dtypes, or with `framework="torch"`.

        `step` defaults to the name's last, and `kind` to its tensor, output or param. Without `rank`, shards are put
        together. Raises MissingRecordError with the reason or the nearest name, ValueError if several different records
        fit, and OSError for damage.
        """
        if framework not in ("numpy", "torch"):
            raise ValueError(f'framework must be "numpy" or "torch", not {framework!r}')
        cursor = self._cursor(step=step, name=name, kind=kind, model=model, rank=rank, attempt=attempt)
        named = [json.loads(line) for line in self._lines(cursor, None)]
        if not named:
            raise MissingRecordError(cursor.explain())
        values = [r for r in named if r["kind"] in ("tensor", "output", "param")]
        found = [r for r in values or named if (r["index"], r["call"]) == (index, call)]
        if not found:
            places = sorted({(r["index"], r["call"]) for r in values or named})
            raise MissingRecordError(f"{name} has no record with (index, call) = {(index, call)}; it has {places[:20]}")
        last = max(r["step"] for r in found)
        found = [r for r in found if r["step"] == last]
        for key in ("kind", "model"):
            if len(choices := sorted({r[key] for r in found})) > 1:
                raise ValueError(f"{name} has several records at step {last}: choose {key}= from {choices}")
        array = (
            self._assemble(found) if rank is None and "shard" in found[0].get("attributes", {}) else self._only(found)
        )
        return _to_torch(array, found[0]) if framework == "torch" else array

    def _cursor(self, **filters: Any) -> _core.Cursor:
        return _core.Cursor(query(self.path, **filters))

    def _filtered(self, *, name: str | None = None, step: Steps = None, **filters: Any) -> Iterator[str]:
        return self._lines(self._cursor(glob=name, step=step, **filters), step)

    def _lines(self, cursor: _core.Cursor, step: Steps) -> Iterator[str]:
        if isinstance(step, range) and abs(step.step) > 1:
            yield from (line for line in cursor if json.loads(line)["step"] in step)
        else:
            yield from cursor
        if cursor.status()["damaged_files"]:
            warn(f"the index of {self.path} is damaged, so records may be missing: see `ringdump verify`")

    def _read(self, record: Record) -> Any:
        cursor = self._cursor(step=record["step"], rank=record["rank"], attempt=record["attempt"], seq=record["seq"])
        if next(cursor, None) is None:
            raise MissingRecordError(f"{record['name']} at step {record['step']} has just been evicted")
        try:
            data = cursor.read()
        except OSError as error:
            if error.errno != errno.ENODATA:
                raise
            raise MissingRecordError(error.strerror) from None
        shape, original = record["shape"], record.get("attributes", {}).get("numpy_dtype")
        if original is not None:
            return np.frombuffer(data, _numpy_dtype(original)).reshape(shape[:-1])
        if record["dtype"] in DTYPE_NAMES:
            return np.frombuffer(data, _numpy_dtype(DTYPE_NAMES[record["dtype"]])).reshape(shape)
        pairs = record["dtype"] == "F4" and shape[-1] % 2 == 0  # F4 and F6 stay packed.
        return np.frombuffer(data, np.uint8).reshape([*shape[:-1], shape[-1] // 2] if pairs else -1)

    def _only(self, records: list[Record]) -> Any:
        """Several will do if they are one value, as a replicated parameter is."""
        if len({(r["dtype"], *r["shape"], r.get("stats", {}).get("hash", id(r))) for r in records}) > 1:
            ranks = sorted({r["rank"] for r in records})
            if len(ranks) > 1:
                raise ValueError(f"{records[0]['name']} differs between ranks: choose rank= from {ranks[:20]}")
            warn(f"{records[0]['name']} was dumped {len(records)} times as the same call; this is the last")
        return self._read(records[-1])

    def _assemble(self, records: list[Record]) -> Any:
        name, whole = records[0]["name"], records[0]["attributes"]["shard"]["shape"]
        parts: dict[tuple[int, ...], list[Record]] = {}
        for record in records:
            shard = record.get("attributes", {}).get("shard", {})
            if shard.get("shape") != whole or "offset" not in shard:
                raise ValueError(f"{name} is placed as {shard.get('placements')}, which is no plain slice: pass rank=")
            if math.prod(record["shape"]):
                parts.setdefault(tuple(shard["offset"]), []).append(record)
        if sum(math.prod(same[0]["shape"]) for same in parts.values()) != math.prod(whole):
            raise MissingRecordError(
                f"a shard of {name} is missing: ranks {sorted(r['rank'] for r in records)} have one"
            )
        array = np.empty(whole, _numpy_dtype(DTYPE_NAMES[records[0]["dtype"]]))
        for offset, same in parts.items():
            array[tuple(slice(at, at + size) for at, size in zip(offset, same[0]["shape"], strict=True))] = self._only(
                same
            )
        return array


def open(path: StrPath) -> Run:
    """Open the run at `path` for reading."""
    return Run(path)
