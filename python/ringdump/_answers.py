"""The command's answers, as the dicts that it prints with --json. Each has a `verdict`, and a `summary` in sentences.

A run is a path or a `Run`. The filters are those of `Run.records`.
"""

import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ringdump import _core, _statistics
from ringdump._open_dumpers import flush_own_dumpers
from ringdump._options import StrPath
from ringdump._query import query
from ringdump._warnings import printable


class Answer(dict[str, Any]):
    """A dict that a notebook shows as its sentences, or as its page if it is a report."""

    page: Path | None = None

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        lines = [*self.get("problems", ()), *self.get("summary", ()), f"(a dict with the keys {', '.join(self)})"]
        printer.text("\n".join(map(printable, lines)))

    def _repr_html_(self) -> str | None:
        if self.page is None or not self.page.exists():
            return None
        page = html.escape(self.page.read_text(encoding="utf-8"))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="ringdump report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _path(path: StrPath | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _check_filters(command: str, filters: dict[str, Any]) -> None:
    if unknown := filters.keys() - {"step", "name", "exclude", "kind", "phase", "call", "model", "rank", "attempt"}:
        raise TypeError(f"{command}() has no argument {min(unknown)!r}")
    if isinstance(filters.get("step"), range) and abs(filters["step"].step) > 1:
        raise ValueError(f"{command}() takes a range of steps that leaves none out")


def _ask(
    command: str,
    run: StrPath,
    filters: dict[str, Any],
    *,
    other: StrPath | None = None,
    output: StrPath | None = None,
    exact: bool = False,
    noise: StrPath | None = None,
    names: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    precision: str | None = None,
    match: str = "names",
    align: str | None = None,
    save_names: StrPath | None = None,
) -> dict[str, Any]:
    """`other` is the second run, or the format of an export or an import."""
    _check_filters(command, filters)
    if tolerance == 0:
        raise ValueError("a tolerance is above 0: for none, use exact=True")
    if match not in ("names", "values"):
        raise ValueError(f'match is "names" or "values", not {match!r}')
    if align not in (None, "tokens"):
        raise ValueError(f'align is "tokens" or None, not {align!r}')
    flags = _core.DIFF_EXACT if exact else 0
    flags |= _core.DIFF_BY_VALUES if match == "values" else 0
    flags |= _core.DIFF_ALIGN_TOKENS if align else 0
    flush_own_dumpers(run, noise, other if command not in ("export", "import") else None)
    selection = query(run, glob=filters.pop("name", None), **filters)
    names_json = None if names is None else json.dumps(dict(names))
    text = _core.answer(
        command,
        selection,
        _path(other),
        _path(output),
        flags,
        _path(noise),
        names_json,
        tolerance or 0,
        _path(save_names),
        precision,
    )
    answer = Answer(json.loads(text))
    if command == "report" and output is not None:
        answer.page = Path(os.fsdecode(output)).absolute()
    return answer


def info(run: StrPath, **filters: Any) -> dict[str, Any]:
    """Say what a run holds and what it lacks: its `models`, `names`, `steps`, `kinds`, `events` and `status`."""
    return _ask("info", run, filters)


def histograms(run: StrPath, **filters: Any) -> dict[str, Any]:
    """Merge each tensor's histograms over shards and steps. `tensors` says how each would fit f16, e4m3 and e5m2.

    The run must have been dumped with the option `histogram`.
    """
    return _ask("histograms", run, filters)


def nan(run: StrPath, *, strict: bool = False, **filters: Any) -> dict[str, Any]:
    """Find the first NaN or infinity: `first` is its record or None, and `source` the op to suspect or None.

    `strict` sets nothing aside: no mask's -inf, no probe, and no gradient of a step that a loss scaler skipped.
    """
    return _ask("nan --strict" if strict else "nan", run, filters)


def check(run: StrPath, **filters: Any) -> dict[str, Any]:
    """Look for silent training bugs. Each of the `findings` has its `check`, `names`, `step` and `ranks`.

    Most checks need a run that was attached with `optimizer=`. `unchecked` lists those that had too little data.
    """
    return _ask("check", run, filters)


def diff(
    a: StrPath,
    b: StrPath,
    *,
    exact: bool = False,
    noise: StrPath | None = None,
    names: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    precision: str | None = None,
    match: Literal["names", "values"] = "names",
    align: Literal["tokens"] | None = None,
    save_names: StrPath | None = None,
    **filters: Any,
) -> dict[str, Any]:
    """Find where run `b` first parts from run `a`: `first` is that record or None.

    `noise` is a healthy run, whose error against `a` sets each record's tolerance. `names` maps names or patterns of
    `a` to those of `b`. `precision` is what a run computed in, such as "BF16" or "Q8_0", if it does not say. Only the
    verdicts "identical" and "close" say that all was compared.

    `match="values"` is for a port to another runtime. It pairs tensors by their values, and `save_names` is a file for
    the map that it finds. It also ignores padding and joins the steps of decoding, as `align="tokens"` does by names.
    """
    return _ask(
        "diff",
        a,
        filters,
        other=b,
        exact=exact,
        noise=noise,
        names=names,
        tolerance=tolerance,
        precision=precision,
        match=match,
        align=align,
        save_names=save_names,
    )


def report(
    a: StrPath,
    b: StrPath | None = None,
    *,
    output: StrPath,
    exact: bool = False,
    noise: StrPath | None = None,
    names: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    precision: str | None = None,
    match: Literal["names", "values"] = "names",
    align: Literal["tokens"] | None = None,
    **filters: Any,
) -> dict[str, Any]:
    """Write one HTML page on run `a`, and on how `b` differs from it."""
    return _ask(
        "report",
        a,
        filters,
        other=b,
        output=output,
        exact=exact,
        noise=noise,
        names=names,
        tolerance=tolerance,
        precision=precision,
        match=match,
        align=align,
    )


def export(
    run: StrPath,
    output: StrPath,
    *,
    format: Literal["npy", "safetensors", "ascend", "parquet", "tensorboard", "wandb"],
    follow: bool = False,
    **filters: Any,
) -> dict[str, Any]:
    """Write records into the folder `output`, or for "parquet" into that file. Nothing is overwritten.

    "tensorboard" and "wandb" get each tensor's statistics over all ranks, once a step, and need those packages. With
    `follow` they wait for the run, and go on until its writers have gone.
    """
    if follow and format.lower() not in _statistics.DASHBOARDS:
        raise ValueError('follow is only for the formats "tensorboard" and "wandb"')
    if format.lower() not in ("parquet", *_statistics.DASHBOARDS):
        return _ask("export", run, filters, other=format, output=output)
    _check_filters("export", filters)
    flush_own_dumpers(run)
    selection = query(run, glob=filters.pop("name", None), **filters)
    return Answer(_statistics.export(selection, format.lower(), os.fsdecode(output), follow))


def import_folder(folder: StrPath, output: StrPath, *, format: str | None = None) -> dict[str, Any]:
    """Make the new run `output` from a folder or a file. `format` keeps to "npy", "npz", "safetensors" or "ascend".

    Damaged files are named in `problems`, and files that were not read in `left_out`.
    """
    return _ask("import", folder, {}, other=format, output=output)


def import_ascend(folder: StrPath, output: StrPath) -> dict[str, Any]:
    """Make the new run `output` from an Ascend dump tree. Damaged files are named in `problems`."""
    return import_folder(folder, output, format="ascend")
