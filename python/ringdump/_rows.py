"""Writing the records that say which token each row is. "Rows" in docs/format.md describes them. It needs no torch."""

import functools
import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ringdump import _core
from ringdump._tracker import Tracker

TAKEN_IN, CACHED, SAMPLED, IDS = range(4)  # See `enum rd_rows_index`.
PADDING = UNKNOWN = -1
_MOST_ID_BYTES = 4096  # RD_MAX_NAME_BYTES

SampleId = str | int


def checked_id(given: Any) -> SampleId:
    """One that a reader can take in. Any other would spoil the ids of the whole run."""
    if not isinstance(given, str):
        if not -(2**63) <= (number := operator.index(given)) < 2**63:
            raise ValueError(f"the id {number} does not fit a signed 64-bit integer: pass it as a text")
        return number
    encoded = given.encode(errors="replace")
    if "\0" in given or encoded.decode() != given or len(encoded) > _MOST_ID_BYTES:
        raise ValueError(f"an id is UTF-8 text of up to {_MOST_ID_BYTES} bytes with no NUL, unlike {given[:40]!a}")
    return given


def checked_ids(ids: Any) -> list[SampleId]:
    """Texts and integers, from any sequence or array of them."""
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
        raise TypeError(f"the ids are a list with one for each sequence, not a {type(ids).__name__}")
    try:
        items = ids.tolist() if hasattr(ids, "tolist") else ids
        return [checked_id(item) for item in items]
    except TypeError as error:
        raise TypeError(f"each id is a text or an integer: {error}") from None


def table_of(sequences: Any, positions: Any, tokens: Any = None) -> Any:
    """A table on the host, from three arrays of integers that broadcast to the grid."""
    given = {"sequences": sequences, "positions": positions, "tokens": UNKNOWN if tokens is None else tokens}
    columns = {name: np.asarray(value) for name, value in given.items()}
    for name, column in columns.items():
        least = 0 if name == "sequences" else -1
        if column.size and column.dtype.kind not in "iu":
            raise TypeError(f"{name} has integers, not {column.dtype}")
        if column.size and column.min() < least:
            raise ValueError(f"{name} has {column.min()}, but the least is {least}")
    try:
        grids = np.broadcast_arrays(*(np.atleast_1d(column).astype(np.int64) for column in columns.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {list(column.shape)}" for name, column in columns.items())
        raise ValueError(f"the shapes do not broadcast to one grid: {shapes}") from None
    return np.stack(grids, axis=-1)


def ids_by_number(table: Any, ids: list[SampleId]) -> dict[int, SampleId]:
    """`table` is on the host. The ids are in the order of its sequences' numbers."""
    numbers = np.unique(table[..., 0]).tolist()
    if len(numbers) != len(ids):
        raise ValueError(f"there are {len(ids)} ids for {len(numbers)} sequences")
    return dict(zip(numbers, ids, strict=True))


def text_of(ids: Mapping[int, SampleId]) -> Any:
    return np.frombuffer(json.dumps({str(number): name for number, name in ids.items()}).encode(), np.uint8)


class RowWriter:
    """One model's. Each record goes to this thread's step and phase, so write once the call's step has begun.

    A table is an I64 array or tensor, on any device, of the shape [*grid, 3]. A failure becomes a skip.
    """

    def __init__(self, tracker: Tracker, model_name: str) -> None:
        self.tracker, self.model_name = tracker, model_name

    @functools.cached_property
    def taps(self) -> list[_core.Tap]:
        """By index. A model that takes no tokens has none."""
        return [self.tracker.core.tap("rows", self.model_name, "", _core.KINDS["rows"], i, 0, 0) for i in range(4)]

    def is_selected(self) -> bool:
        """Whether this step's rows are wanted. If not, the caller can save building them."""
        return self.taps[TAKEN_IN].selected()

    def taken_in(
        self, table: Any, *, ids: Mapping[int, SampleId] | None = None, cached: Any = None, **facts: int | str | None
    ) -> None:
        """Call this before the call's tensors. `ids` go by the sequence's number, and `cached` is a table too.

        `facts` are the table's attributes.
        """
        if ids:
            self.write(IDS, text_of(ids))
        if cached is not None and len(cached):
            self.write(CACHED, cached)
        self.write(TAKEN_IN, table, {name: fact for name, fact in facts.items() if fact is not None})

    def sampled(self, table: Any) -> None:
        """Call this after the model's tensors, and before the sampler's."""
        self.write(SAMPLED, table)

    def write(self, index: int, value: Any, attributes: dict[str, Any] | None = None) -> None:
        label = self.tracker.attributes(attributes) if attributes else 0
        step, call = self.tracker.place(self.taps[index])
        self.taps[index].hook(step, call, value, label)
