"""Records a second of `run.table()`, and of the exports of statistics.

    python bench/tables.py [--records N] [--ranks N] [--run RUN] [--only table parquet tensorboard]

It exits with 1 if `run.table()` takes fewer than 2 million records a second.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ringdump

LEAST_TABLE_RATE = 2e6
MOST_TENSORBOARD_RECORDS = 100_000  # TensorBoard's writer computes its checksums in Python.
LAYERS = 50
PARTS = ["self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj", "input_layernorm"]
TAPS = [
    (f"model.layers.{i}.{part}", kind) for kind in ("output", "grad_output") for i in range(LAYERS) for part in PARTS
]


def write(path: Path, records: int, ranks: int) -> None:
    """Statistics alone, with names and attributes like a transformer's. Nearly all of them differ."""
    values = np.random.default_rng(0).standard_normal((100_003, 2, 2, 4), "f")
    taken = 0
    for rank in range(ranks):
        with ringdump.Dumper(path, rank=rank, world_size=ranks, data="stats") as dumper:
            for step in range(records // ranks // len(TAPS)):
                dumper.step(step)
                for name, kind in TAPS:
                    dumper.dump(name, values[taken % len(values)], kind=kind, attributes={"path": "hidden"})
                    taken += 1


def measure(what: str, path: Path) -> None:
    import pyarrow.parquet  # noqa: F401  Imports are not timed.

    run = ringdump.open(path)
    records = run.status()["records"]
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        if what == "table":
            assert len(run.table()) == records
        elif what == "parquet":
            run.to_parquet(Path(folder, "out"))
        else:
            ranks = run.status()["ranks"]
            steps = ringdump.export(run, folder, format=what, step=range(MOST_TENSORBOARD_RECORDS // len(TAPS)))[
                "steps"
            ]
            records = steps * len(TAPS) * ranks
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{what:12} {records:9} records {wall:6.2f} s {cpu:6.2f} CPU s {records / wall / 1e6:6.3f} M/s {mib:5} MiB")
    sys.exit(what == "table" and records / wall < LEAST_TABLE_RATE)


def main() -> None:
    measures = ["table", "parquet", "tensorboard"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--run", type=Path, help="keep the run here, and use it again if it exists")
    parser.add_argument("--only", nargs="+", default=measures, choices=measures)
    parser.add_argument("--measure", help=argparse.SUPPRESS)  # Each has its own process, for its own peak of memory.
    args = parser.parse_args()
    if args.measure:
        measure(args.measure, args.run)
    with tempfile.TemporaryDirectory() as folder:
        path = args.run or Path(folder, "run")
        if not path.exists():
            write(path, args.records, args.ranks)
        statuses = [subprocess.call([sys.executable, __file__, "--run", path, "--measure", what]) for what in args.only]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
