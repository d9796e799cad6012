"""Records, given as lines of JSON, in other tools' forms: Arrow, Parquet and TensorBoard."""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from ringdump._options import StrPath

_BATCH_ROWS = 65536
_REALS = ("min", "max", "mean", "l2")
_COUNTS = ("nan", "pos_inf", "neg_inf", "zeros")


def _path_of(line: str) -> str | None:
    """Such as "input_ids". Attributes are the program's own, so this one need not be a text."""
    path = json.loads(line).get("attributes", {}).get("path") if '"path"' in line else None
    return path if isinstance(path, str) else None


def _batches(lines: Iterator[str]) -> Iterator[Any]:
    """Arrow tables of the records. There is at least one, which may be empty."""
    import pyarrow as pa
    import pyarrow.json

    numbers = ["rank", "attempt", "step", "seq", "index", "call", "nbytes", "time_ns"]
    texts = ["model", "name", "op_type", "kind", "dtype", "payload", "file", "key", "device", "phase"]
    stats = [(key, pa.float64()) for key in _REALS] + [(key, pa.int64()) for key in _COUNTS] + [("hash", pa.string())]
    fields = [(key, pa.int64()) for key in numbers] + [(key, pa.string()) for key in texts]
    fields += [("shape", pa.list_(pa.int64())), ("has_data", pa.bool_()), ("stats", pa.struct(stats))]
    schema = pa.schema(fields)
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    while True:
        batch = list(islice(lines, _BATCH_ROWS))
        text = "\n".join(batch).encode()
        nested = pyarrow.json.read_json(pa.BufferReader(text), parse_options=options) if text else schema.empty_table()
        flat = nested.flatten().append_column("path", pa.array(map(_path_of, batch), pa.string()))
        yield flat.rename_columns([column.removeprefix("stats.") for column in flat.column_names])
        if len(flat) < _BATCH_ROWS:
            return


def table(lines: Iterator[str]) -> Any:
    import pyarrow as pa

    return pa.concat_tables(_batches(lines))


def _open_output(path: StrPath, mode: int) -> BinaryIO:
    """The file gets exactly this mode, whatever the umask. A terminal or a pipe keeps its own."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, mode)
    return open(descriptor, "wb")


def _make_folders(folder: Path, file_mode: int) -> None:
    """New folders are made as a run's are: whoever may read the files may search."""
    mode = file_mode | (file_mode & 0o444) >> 2
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(mode, exist_ok=True)
        with suppress(OSError):
            missing.chmod(mode | missing.stat().st_mode & stat.S_ISGID)


def write_parquet(lines: Iterator[str], path: StrPath, file_mode: int) -> None:
    from pyarrow.parquet import ParquetWriter

    batches = _batches(lines)
    first = next(batches)
    with _open_output(path, file_mode) as file, ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def _tag_prefix(record: dict[str, Any]) -> str:
    """Such as "Net/layers.0/output.call1". An empty model, training, and an index or call of 0 are left out."""
    kind = record["kind"] if record["phase"] == "training" else f"{record['kind']}.{record['phase']}"
    for key in ("index", "call"):
        if record[key]:
            kind += f".{key}{record[key]}"
    return "/".join(part for part in (record["model"], record["name"], kind) if part)


def write_tensorboard(lines: Iterator[str], folder: StrPath, file_mode: int) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    rank = None
    with ExitStack() as stack:
        for record in map(json.loads, lines):
            if record["rank"] != rank:
                rank = record["rank"]
                stack.close()
                path = Path(
                    os.path.abspath(folder), f"rank-{rank:05}", f"events.out.tfevents.{time.time():.6f}.ringdump"
                )
                _make_folders(path.parent, file_mode)
                writer = RecordWriter(stack.enter_context(_open_output(path, file_mode)))
                writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            prefix = _tag_prefix(record)
            event = Event(step=record["step"], wall_time=record["time_ns"] / 1e9)
            for key in (*_REALS, *_COUNTS):
                if (value := record.get("stats", {}).get(key)) is not None:
                    event.summary.value.add(tag=f"{prefix}/{key}", simple_value=value)
            writer.write(event.SerializeToString())
