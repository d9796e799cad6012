"""Choosing the records of `Run.rows`, and telling of those that the run may lack."""

from collections.abc import Iterable
from typing import Any

from ringdump._arrays import MissingRecordError
from ringdump._data_sets import Column, Rows
from ringdump._finder import STORED_KINDS, VALUE_KINDS, Finder
from ringdump._query import is_several, query
from ringdump._warnings import warn

_REASONS_FOR_FEWER_ROWS = {  # Each with the filter by which a caller accepts what there is.
    "live_ranks": ("it is still being written", None),
    "cut_attempts": ("its job crashed, its dumping failed, or an index file is cut short", "step"),
    "missing_ranks": ("a rank has no folder", "rank"),
}


def _column(finder: Finder, filters: dict[str, Any]) -> Column:
    name = filters["name"]
    for kinds in [(filters["kind"],)] if filters["kind"] and name != "rows" else [VALUE_KINDS, STORED_KINDS]:
        wanted: dict[str, Any] = {"kind": kinds} | ({"index": None, "call": None} if name == "rows" else {})
        if (record := finder.first(**filters | wanted)) is None:
            continue
        if "numpy_dtype" in record.get("attributes", {}):
            raise ValueError(f"{name!r} has a dtype that is stored as bytes: read it with get()")
        return Column(name, filters["model"], ("rows",) if record["kind"] == "rows" else kinds, filters["index"])
    raise MissingRecordError(finder.select(**filters).explain())


def _check_lists(finder: Finder, filters: dict[str, Any]) -> None:
    """A range takes what there is within it. A number in a list asks for that step or rank."""
    for key in ("step", "rank"):
        for item in filters[key] if is_several(filters[key]) else ():
            if not isinstance(item, range) and next(finder.select(**filters | {key: item}), None) is None:
                raise MissingRecordError(f"at {key} {item}, {finder.cursor.explain()}")


def _check_for_more_rows(finder: Finder, filters: dict[str, Any]) -> None:
    """Tell of rows that the job may have made, and that no record or loss in the table's steps stands for."""
    status, doubt = finder.cursor.status(), f"{finder.path!r} may lack rows of {filters['name']!r}"
    for key, (reason, remedy) in _REASONS_FOR_FEWER_ROWS.items():
        if status[key] and remedy and filters[remedy] is None:
            raise MissingRecordError(f"{doubt}: {reason}. To read what it has, pass {remedy}=")
        if status[key]:
            warn(f"{doubt}: {reason}")
    if filters["attempt"] is None and filters["step"] is None:
        earliest, shown = finder.first(**filters | {"attempt": "all"}), finder.first(**filters)
        if earliest and shown and (replaced := earliest["attempt"]) != shown["attempt"]:
            warn(f'{doubt}: a later attempt replaced all of attempt {replaced}. Pass attempt="all" or a number')


def _as_list(value: Any) -> Any:
    """In a list, a range keeps its stride."""
    return [value] if isinstance(value, range) else list(value) if is_several(value) else value


def open_rows(finder: Finder, names: Any, shared: dict[str, Any], filters: dict[str, Any], framework: str) -> Rows:
    """`shared` has the filters that each name may set for itself."""
    is_single = isinstance(names, str | dict) or not isinstance(names, Iterable)
    taps = [shared | (item if isinstance(item, dict) else {"name": item}) for item in ([names] if is_single else names)]
    if not taps or any(tap.keys() != {"name", *shared} or not isinstance(tap["name"], str) for tap in taps):
        raise ValueError("rows() takes a name, or a list of names and of dicts with name, kind, index and model")
    first = next((tap for tap in taps if tap["name"] != "rows"), taps[0])
    rank = list(filters["rank"]) if is_several(filters["rank"]) else filters["rank"]
    phase = finder.choose_phase(first | {"rank": rank, "attempt": filters["attempt"]}, filters["phase"])
    filters = filters | {"step": _as_list(filters["step"]), "rank": rank, "phase": phase}
    selection = query(finder.path, name=first["name"], **filters)
    columns = [_column(finder, tap | filters) for tap in taps]
    rows = Rows(selection, columns, framework, is_single)
    filters |= first | {"kind": columns[taps.index(first)].kinds}
    _check_lists(finder, filters)
    _check_for_more_rows(finder, filters)
    if count := rows._unknown_count:
        warn(
            f"the run does not say which tokens {count} of the {len(rows)} rows of {first['name']!r} are: "
            "they may be padding, and sample() does not find them"
        )
    if count := rows._cached_count:
        warn(
            f"{first['name']!r} has no rows for {count} tokens that came from a prefix cache: turn that off to get all"
        )
    return rows
