"""Finding one tensor of a run by its name, and joining its parts."""

import json
import math
from itertools import islice
from typing import Any

import numpy as np

from ringdump import _core
from ringdump._arrays import MissingRecordError, Record, naming_missing_records, numpy_dtype, to_numpy
from ringdump._query import is_several, query
from ringdump._sources import DTYPE_NAMES
from ringdump._warnings import warn

VALUE_KINDS = ("tensor", "output", "param")
STORED_KINDS = tuple(kind for kind in _core.KINDS if kind not in ("updated_param", "update"))
ALL_CALLS = -1
_SCALAR_KINDS = ("loss", "rate", "grad_norm", "clip")
_IDENTITY = ("rank", "attempt", "step", "seq", "model", "name", "kind", "index", "call")
_MOST_LISTED = 20


def warn_of_damage(path: str, cursor: _core.Cursor) -> None:
    if cursor.status()["damaged_files"]:
        warn(
            f"the index of {path!r} is damaged, or its files do not belong together, so records may be "
            "missing: see `ringdump verify`"
        )


def _only_value(record: Record) -> Any:
    """The statistics of one element are its value."""
    stats = record["stats"]
    specials = {"nan": math.nan, "pos_inf": math.inf, "neg_inf": -math.inf}
    value = next((special for key, special in specials.items() if stats[key]), stats["min"])
    return np.full(record["shape"], value, numpy_dtype(DTYPE_NAMES[record["dtype"]]))


class Finder:
    """One thread's. Its cursor remembers where in the index each step is."""

    def __init__(self, path: str) -> None:
        self.path, self.cursor = path, _core.Cursor(query(path))
        self._phases: dict[str, str] = {}
        self._phases_status: dict[str, Any] = {}

    def select(self, **filters: Any) -> _core.Cursor:
        return self.cursor.select(query(self.path, **filters))

    def first(self, **filters: Any) -> Record | None:
        line = next(self.select(**filters), None)
        return None if line is None else json.loads(line)

    def read_current(self, record: Record) -> Any:
        is_scalar = record["kind"] in _SCALAR_KINDS and math.prod(record["shape"]) == 1
        if is_scalar and record["payload"] == "stats_only" and "min" in record.get("stats", {}):
            return _only_value(record)
        with naming_missing_records():
            return to_numpy(self.cursor.read(), record)

    def choose_phase(self, filters: dict[str, Any], given: str | None) -> str | None:
        """The first phase that has such records. To miss one takes the whole index, so the choice is remembered."""
        if is_several(given):
            raise ValueError("a tensor is of one phase: call this for each")
        if given is not None:
            return given
        if (status := self.cursor.status()) != self._phases_status:
            self._phases, self._phases_status = {}, status
        stored = {**filters, "kind": filters["kind"] or STORED_KINDS}
        key = repr(filters)
        if key not in self._phases:
            found = (p for p in _core.PHASES if next(self.select(**stored, phase=p), None) is not None)
            if (phase := next(found, None)) is None:
                return None
            self._phases[key] = phase
        return self._phases[key]

    def named(self, filters: dict[str, Any], index: int, call: int) -> tuple[Any, Record]:
        found = self._find_last(filters, index, call)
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
            return self._join(found, call), found[0]
        if len(values) > 1:
            warn(f"{name} was dumped {len(found)} times as the same call; this is the last")
        return self._read(found[-1]), found[0]

    def identified(self, given: Record) -> tuple[Any, Record]:
        """The whole identity must match, since `seq` alone would find some other tensor in another run."""
        if missing := [key for key in _IDENTITY if key not in given]:
            raise ValueError(f"get() takes a name or a record, but this dict has no {missing[0]!r}")
        if (record := self.first(**{key: given[key] for key in _IDENTITY})) is None:
            raise MissingRecordError(f"{self.path!r} has no such record of {given['name']!r} at step {given['step']}")
        return self.read_current(record), record

    def _found(self) -> list[Record]:
        records = [json.loads(line) for line in self.cursor]
        warn_of_damage(self.path, self.cursor)
        return records

    def _find_last(self, filters: dict[str, Any], index: int, call: int) -> list[Record]:
        """The records at this index and call, in the last step that has one."""
        wanted = None if call == ALL_CALLS else call
        if filters["step"] is not None and filters["phase"] is not None:  # The usual case needs no search.
            self.select(**filters | {"kind": filters["kind"] or VALUE_KINDS}, index=index, call=wanted)
            if found := self._found():
                return found
        for kinds in (VALUE_KINDS, STORED_KINDS) if filters["kind"] is None else ():
            if self.select(**{**filters, "kind": kinds}).last_step() >= 0:
                filters = {**filters, "kind": kinds}
                break
        last = self.select(**filters, index=index, call=wanted).last_step()
        if last >= 0:
            self.select(**{**filters, "step": last}, index=index, call=wanted)
            if found := self._found():
                return found
        warn_of_damage(self.path, self.cursor)
        last = self.select(**filters).last_step()
        if last < 0:
            raise MissingRecordError(self.cursor.explain())
        records = map(json.loads, islice(self.select(**{**filters, "step": last}), 1000))
        places = sorted({(r["index"], r["call"]) for r in records})[:_MOST_LISTED]
        raise MissingRecordError(
            f"{filters['name']!r} has no record with (index, call) = {(index, call)}; it has {places} at step {last}"
        )

    def _read(self, record: Record) -> Any:
        self.select(step=record["step"], rank=record["rank"], attempt=record["attempt"], seq=record["seq"])
        if next(self.cursor, None) is None:
            raise MissingRecordError(f"{record['name']!r} at step {record['step']} has just been evicted")
        return self.read_current(record)

    def _join(self, records: list[Record], call: int) -> Any:
        """Put shards, terms and rows together. Only the records of the latest attempt among them count."""
        attempts = sorted({r["attempt"] for r in records})
        ranks = sorted({r["rank"] for r in records if r["attempt"] == attempts[-1]})
        first, name = records[0], records[0]["name"]
        place = {key: first[key] for key in ("step", "name", "model", "kind", "phase", "index")}
        self.select(**place, attempt=attempts[-1], rank=ranks[0] if len(ranks) == 1 else None)
        match self.cursor.join(call):
            case (bytes(sizes), bytearray(data), is_computed):
                shape = np.frombuffer(sizes, np.int64).tolist()
                if not is_computed:
                    return to_numpy(data, first | {"shape": shape})
                wide = np.frombuffer(data, np.complex128 if first["dtype"].startswith("C") else np.float64)
                return wide.reshape(shape).astype(numpy_dtype(DTYPE_NAMES[first["dtype"]]))
            case (rank, seq):  # Reading that record says why it has no payload.
                self._read(first | {"rank": rank, "seq": seq, "attempt": attempts[-1]})
                raise MissingRecordError(f"{name!r} has only statistics on rank {rank}")
            case "missing":
                message = f"a shard of {name!r} is missing: ranks {ranks[:_MOST_LISTED]} have one"
                if len(attempts) > 1:
                    message += f" in attempt {attempts[-1]}, and the others are older: choose attempt= from {attempts}"
                raise MissingRecordError(message)
        if len(ranks) == 1 and call == ALL_CALLS:
            raise ValueError(f"the calls of {name!r} are not the rows of one batch: choose call=")
        if any("partial" in (r.get("attributes") or {}) and r["call"] == call for r in records):
            raise ValueError(
                f"call {call} of {name!r} is not reduced between the ranks yet: choose a later call=, or rank="
            )
        raise ValueError(
            f"{name!r} differs between ranks, and the run does not say how they fit together: "
            f"choose rank= from {ranks[:_MOST_LISTED]}"
        )
