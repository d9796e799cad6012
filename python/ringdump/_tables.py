"""Records as Arrow tables and Parquet files. The extension fills the columns."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO

from ringdump import _core
from ringdump._query import Steps, stride_of

_BATCHES_IN_ROW_GROUP = 8


def _array(rows: int, type_name: str, buffers: tuple[Any, Any, Any]) -> Any:
    import pyarrow as pa

    validity, offsets, values = (None if buffer is None else pa.py_buffer(buffer) for buffer in buffers)
    if type_name == "text":
        return pa.Array.from_buffers(pa.string(), rows, [validity, offsets, values])
    if type_name == "integers":
        items = pa.Array.from_buffers(pa.int64(), len(buffers[-1]) // 8, [None, values])
        return pa.Array.from_buffers(pa.list_(pa.int64()), rows, [validity, offsets], children=[items])
    types = {"integer": pa.int64(), "real": pa.float64(), "bool": pa.bool_()}
    return pa.Array.from_buffers(types[type_name], rows, [validity, values])


def _next_batch(cursor: _core.Cursor, step: Steps) -> Any:
    import pyarrow as pa

    rows, columns = cursor.columns(*stride_of(step))
    return pa.RecordBatch.from_pydict({name: _array(rows, type_name, buffers) for name, type_name, buffers in columns})


def _batches(cursor: _core.Cursor, step: Steps) -> Iterator[Any]:
    """There is at least one, which may be empty."""
    yield _next_batch(cursor, step)
    while len(batch := _next_batch(cursor, step)):
        yield batch


def table(cursor: _core.Cursor, step: Steps) -> Any:
    import pyarrow as pa

    return pa.Table.from_batches(_batches(cursor, step))


def write_parquet(
    cursor: _core.Cursor, step: Steps, file: BinaryIO, on_rows: Callable[[int], None] = lambda rows: None
) -> int:
    """Returns the number of rows. `on_rows` is told how many have been written so far."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    batches = _batches(cursor, step)
    group = list(islice(batches, _BATCHES_IN_ROW_GROUP))
    rows = 0
    # A dictionary of values that seldom repeat takes most of the time, and saves nothing.
    repeating = sorted(set(group[0].schema.names) - {"seq", "time_ns", "key", "min", "max", "mean", "l2", "hash"})
    with ParquetWriter(file, group[0].schema, use_dictionary=repeating) as writer:
        while group:
            writer.write_table(pa.Table.from_batches(group))
            rows += sum(map(len, group))
            on_rows(rows)
            group = list(islice(batches, _BATCHES_IN_ROW_GROUP))
    return rows
