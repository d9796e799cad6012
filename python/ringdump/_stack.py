"""Reading one tensor of many steps into one array."""

import json
import mmap
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from ringdump._arrays import MissingRecordError, Record
from ringdump._finder import Finder
from ringdump._warnings import warn

_PIECE_BYTES = 16 << 20
_MOST_PAGING_THREADS = 4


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


def _each_step(
    finder: Finder,
    steps: list[int],
    filters: dict[str, Any],
    index: int,
    call: int,
    read: Callable[[Record], Any],
) -> Iterator[tuple[int, Any]]:
    """Each step's tensor, in any order. One pass reads the steps that have just one whole record."""
    selection = {**filters, "step": steps, "index": index, "call": call}
    counts = Counter(json.loads(line)["step"] for line in finder.select(**selection))
    unread = set(steps)
    for record in map(json.loads, finder.select(**selection)):
        needs_assembly = filters["rank"] is None and "shard" in record.get("attributes", {})
        if counts[record["step"]] == 1 and not needs_assembly:
            unread.remove(record["step"])
            yield record["step"], read(record)
    for step in sorted(unread):
        try:
            yield step, finder.named({**filters, "step": step}, index, call)[0]
        except MissingRecordError as error:
            raise MissingRecordError(f"at step {step}, {error.args[0]}") from None


def stack(
    finder: Finder, wanted: list[int], filters: dict[str, Any], index: int, call: int, out: Any
) -> tuple[Any, Record]:
    """The array, and the record of its first row."""
    name = filters["name"]
    first, record = finder.named({**filters, "step": wanted[0]}, index, call)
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
            return finder.read_current(found)
        row = fresh.take(rows[found["step"]][0])
        finder.cursor.read_into(row.ctypes.data, row.nbytes)
        return row

    with closing(_FreshRows(stacked)) as fresh:
        for step, array in _each_step(finder, list(rows), filters, index, call, read):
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
    return stacked, record
