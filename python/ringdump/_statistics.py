"""The exports of statistics: Parquet, and the dashboards. The extension combines the ranks, and follows the job."""

import errno
import json
import os
import time
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from ringdump import _core, _tables, _tensorboard, _wandb
from ringdump._options import StrPath
from ringdump._outputs import make_folders, open_output
from ringdump._points import Points, tag_of

DASHBOARDS = ("tensorboard", "wandb")

Progress: TypeAlias = Callable[[int, int], None]  # It is told how much is done, and the total.

_POLL_SECONDS = 0.25
_REST_PER_SECOND_OF_WORK = 3  # Each poll reads the end of every rank's index, on a file system that the job needs.
_MOST_REST_SECONDS = 10


def _no_match(caveats: dict[str, Any]) -> OSError:
    return OSError(errno.ENOENT, " ".join(["no record with statistics matches.", *caveats["summary"]]).rstrip("."))


def _answer(wrote: str, caveats: dict[str, Any], **counts: int) -> dict[str, Any]:
    return {**caveats, **counts, "problems": [], "summary": [wrote, *caveats["summary"]]}


def _export_parquet(query: object, output: StrPath, tell: Progress) -> dict[str, Any]:
    cursor = _core.Cursor(query)
    total = cursor.status()["records"]
    make_folders(Path(output).parent, cursor.file_mode())
    try:
        file = open_output(output, cursor.file_mode(), os.O_EXCL)
    except FileExistsError:
        raise OSError(errno.EEXIST, f"{output} exists, and an export overwrites nothing") from None
    try:
        with file:
            records = _tables.write_parquet(cursor, None, file, lambda rows: tell(rows, total))
        caveats = json.loads(cursor.caveats())
        if not records:
            raise _no_match(caveats)
    except BaseException:
        os.unlink(output)
        raise
    return _answer(f"Wrote {records} records to {output}.", caveats, records=records)


def _points_of(step: int, time_ns: int, ranks: int, tensors: list[Any]) -> Points:
    points = Points(step, time_ns / 1e9, {"ranks": ranks})
    for (model, name, kind, phase, index), numbers, histogram in tensors:
        is_about_job = "" in numbers and name == kind.removesuffix(".final")
        tag = tag_of(model, "" if is_about_job else name, kind, phase, index)
        for key, value in numbers.items():
            points.numbers[f"{tag}/{key}" if key else tag] = value
        if histogram is not None:
            first, counts = histogram
            points.histograms[f"{tag}/exponents"] = counts, list(range(first - 1, first + len(counts)))
    return points


class _Sender:
    """Sends a feed's steps to a board, which it opens at the first, as only then is the run's mode known."""

    def __init__(self, feed: _core.Feed, format: str, output: StrPath, tell: Progress) -> None:
        self._feed, self._output, self._tell = feed, output, tell
        self._board_type = _tensorboard.Board if format == "tensorboard" else _wandb.Board
        self._board: _tensorboard.Board | _wandb.Board | None = None
        self.steps = 0
        self.last_step = -1
        self.times_back = 0
        self._sending_seconds = 0.0

    def _send(self, step: int, time_ns: int, ranks: int, tensors: list[Any]) -> None:
        started = time.monotonic()
        if self._board is None:
            self._board = self._board_type(self._output, self._feed.file_mode())
        self._board.send(_points_of(step, time_ns, ranks, tensors))
        self.steps += 1
        self.times_back += step <= self.last_step
        self.last_step = step
        first, last = self._feed.steps()
        self._tell(step - first + 1, last - first + 1)
        self._sending_seconds += time.monotonic() - started

    def _poll(self) -> float | None:
        """Returns how long to rest before the next poll, or None if this was the last."""
        started, self._sending_seconds = time.monotonic(), 0
        has_more = self._feed.poll(self._send)
        reading_seconds = time.monotonic() - started - self._sending_seconds
        if self._board is not None:
            self._board.flush()
        rest = min(max(_POLL_SECONDS, _REST_PER_SECOND_OF_WORK * reading_seconds), _MOST_REST_SECONDS)
        return rest if has_more else None

    def send_all(self) -> None:
        while (rest := self._poll()) is not None:
            try:
                time.sleep(rest)
            except KeyboardInterrupt:
                self._poll()  # The job may have ended just now.
                raise

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def _export_to_board(query: object, format: str, output: StrPath, follow: bool, tell: Progress) -> dict[str, Any]:
    spec = find_spec(format)
    if spec is None or spec.origin is None:  # A folder of output may have the name too.
        raise ModuleNotFoundError(f"this format needs the Python package {format}: pip install {format}", name=format)
    feed = _core.Feed(query, follow)
    with closing(_Sender(feed, format, output, tell)) as sender:
        sender.send_all()
        tell(1, 1)  # W&B prints as it closes.
    caveats = json.loads(feed.caveats())
    if not sender.steps:
        raise _no_match(caveats)
    if sender.times_back:
        caveats["summary"].insert(0, "Some steps were sent again, because they got new records.")
    wrote = f"Wrote {sender.steps} steps to {output}, up to step {sender.last_step}."
    return _answer(wrote, caveats, steps=sender.steps, last_step=sender.last_step)


def export(
    query: object, format: str, output: StrPath, follow: bool, tell: Progress = lambda done, total: None
) -> dict[str, Any]:
    if not os.fspath(output):
        raise ValueError("the output's path is empty")
    if format == "parquet":
        return _export_parquet(query, output, tell)
    return _export_to_board(query, format, output, follow, tell)
