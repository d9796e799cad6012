"""TensorBoard's event files, with its own library's messages."""

import os
import struct
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from ringdump._core import crc32c
from ringdump._options import StrPath
from ringdump._outputs import make_folders, open_output
from ringdump._points import Points, tag_of

_STATISTICS = ("min", "max", "mean", "l2", "nan", "pos_inf", "neg_inf", "zeros")


def _checked(data: bytes) -> bytes:
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _framed(event: bytes) -> bytes:
    """A TFRecord: the length and the bytes, each with its masked CRC."""
    return _checked(struct.pack("<Q", len(event))) + _checked(event)


class Board:
    """One run of TensorBoard's.

    When the step goes back, its usual loader drops the later points of the same series. Its loader in Python does so
    only if the file states no version.
    """

    def __init__(self, folder: StrPath, file_mode: int, *, replaces_steps: bool = True) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        make_folders(folder, file_mode)
        path = Path(folder, f"events.out.tfevents.{time.time():.6f}.ringdump")
        self._event = Event
        self._file = open_output(path, file_mode, os.O_EXCL)
        if not replaces_steps:
            self._file.write(_framed(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()))

    def send(self, points: Points) -> None:
        event = self._event(step=points.step, wall_time=points.time_s)
        add = event.summary.value.add
        for tag, value in points.numbers.items():
            add(tag=tag, simple_value=value)
        for tag, (counts, edges) in points.histograms.items():
            histogram = {
                "min": edges[0],
                "max": edges[-1],
                "num": sum(counts),
                "bucket_limit": edges[1:],
                "bucket": counts,
            }
            add(tag=tag, histo=histogram)
        self._file.write(_framed(event.SerializeToString()))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def write_each_rank(records: Iterable[dict[str, Any]], folder: StrPath, file_mode: int) -> None:
    """Every record as it is, with a run for each rank."""
    for rank, its_records in groupby(records, lambda record: record["rank"]):
        with closing(Board(Path(folder, f"rank-{rank:05}"), file_mode, replaces_steps=False)) as board:
            for record in its_records:
                tag = tag_of(*(record[key] for key in ("model", "name", "kind", "phase", "index", "call")))
                stats = record.get("stats", {})
                numbers = {f"{tag}/{key}": stats[key] for key in _STATISTICS if stats.get(key) is not None}
                board.send(Points(record["step"], record["time_ns"] / 1e9, numbers))
