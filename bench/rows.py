"""How fast shuffled rows of 4 KiB are read, against fio in order, memmap, safetensors and Hugging Face datasets; and
what `get` costs as a run grows. It needs twice --mib of disk.

python bench/rows.py --dir build
"""

import argparse
import importlib.util
import json
import mmap
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from stacking import drop_cache, speed_of_fio

import ringdump

WIDTH = 1024
ROW_BYTES = 4 * WIDTH
BATCH = 4096
COLD_THREADS = 32
# A peer that read on would find ever more in the page cache, which a data set that outgrows memory does not allow.
COLD_SHARE = 1 / 16
COLD_SECONDS = 2

Measure = Callable[[], float]


def compare(title: str, pairs: int, ours: Measure, peers: dict[str, Measure]) -> None:
    """Print the median of each peer's ratios, over rounds in rotated order."""
    measures = [("ringdump", ours), *peers.items()]
    speeds: dict[str, list[float]] = {name: [] for name, _ in measures}
    for turn in range(pairs):
        for name, measure in measures[turn % len(measures) :] + measures[: turn % len(measures)]:
            speeds[name].append(measure() / 1e9)
    for name in peers:
        ratio = statistics.median(a / b for a, b in zip(speeds["ringdump"], speeds[name], strict=True))
        medians = statistics.median(speeds["ringdump"]), statistics.median(speeds[name])
        print(f"{title}: {medians[0]:.2f} GB/s, {name} {medians[1]:.3f} GB/s, ratio {ratio:.2f}", flush=True)


def speed_of_epoch(run: str, files: list[Path], is_cold: bool) -> float:
    """Opening the run and filling the buffer count."""
    (drop_cache if is_cold else warm)(files)
    start = time.perf_counter()
    nbytes = sum(batch.nbytes for batch in ringdump.open(run).rows("x").batches(BATCH, seed=1))
    return float(nbytes / (time.perf_counter() - start))


def speed_of_peer(reader: Callable[..., Iterator[Any]], path: Path, rows: int, is_cold: bool) -> float:
    order = np.random.default_rng(1).permutation(rows)[: int(rows * COLD_SHARE) if is_cold else rows]
    (drop_cache if is_cold else warm)([path])
    start, nbytes = time.perf_counter(), 0
    for batch in reader(path, rows, np.split(order, range(BATCH, len(order), BATCH))):
        nbytes += batch.nbytes
        if is_cold and time.perf_counter() - start > COLD_SECONDS:
            break
    return nbytes / (time.perf_counter() - start)


def read_memmap(threads: int, is_random: bool, path: Path, rows: int, batches: list[Any]) -> Iterator[Any]:
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    pages.madvise(mmap.MADV_RANDOM if is_random else mmap.MADV_NORMAL)
    table = np.frombuffer(pages, np.float32, offset=len(pages) - rows * ROW_BYTES).reshape(rows, WIDTH)
    batch = np.empty((BATCH, WIDTH), np.float32)
    with ThreadPoolExecutor(threads) as pool:
        for numbers in batches:
            shares = np.array_split(numbers, threads), np.array_split(batch[: len(numbers)], threads)
            list(pool.map(lambda some, out: table.take(some, 0, out, "clip"), *shares))
            yield batch[: len(numbers)]


def read_safetensors(path: Path, rows: int, batches: list[Any]) -> Iterator[Any]:
    with importlib.import_module("safetensors").safe_open(path, "np") as file:
        table = file.get_slice("x")
        for numbers in batches:
            yield np.concatenate([table[number : number + 1] for number in numbers.tolist()])


def read_datasets(path: Path, rows: int, batches: list[Any]) -> Iterator[Any]:
    table = importlib.import_module("datasets").Dataset.from_file(str(path)).with_format("numpy")
    for numbers in batches:
        yield table[numbers]["x"]


def write_safetensors(path: Path, record: Any, count: int) -> None:
    """The rows begin at a page, so the file serves memmap too."""
    entry = {"dtype": "F32", "shape": [count * len(record), WIDTH], "data_offsets": [0, count * record.nbytes]}
    header = json.dumps({"x": entry}).encode().ljust(mmap.PAGESIZE - 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines([record] * count)
        file.flush()
        os.fsync(file.fileno())


def write_arrow(path: Path, record: Any, count: int) -> None:
    import pyarrow as pa

    batch = pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(record.ravel(), WIDTH)})
    with path.open("wb") as file:
        with pa.ipc.new_stream(file, batch.schema) as stream:
            for _ in range(count):
                stream.write_batch(batch)
        file.flush()
        os.fsync(file.fileno())


def write_run(path: str, record: Any, count: int) -> None:
    with ringdump.Dumper(path) as dumper:
        for step in range(count):
            dumper.step(step)
            dumper.dump("x", record)


def warm(files: list[Path]) -> None:
    """A virtual machine may take idle pages back within seconds, so each round begins with this."""
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def measure_rows(folder: Path, mib: int, record_rows: int, pairs: int) -> None:
    record = np.random.default_rng(0).random((record_rows, WIDTH), np.float32)
    run, peer_file, count = str(folder / "run"), folder / "peer", (mib << 20) // record.nbytes
    write_run(run, record, count)
    files = sorted(Path(run).glob("*/*.safetensors"))
    batches = ringdump.open(run).rows("x").batches(BATCH, seed=1, indices=True)
    drawn = [len(np.unique(numbers // record_rows)) for numbers, _ in batches]
    print(f"a batch of {BATCH} draws on {min(drawn)} to {max(drawn)} of {count} records", flush=True)

    def peer(reader: Callable[..., Iterator[Any]], is_cold: bool = True) -> Measure:
        return partial(speed_of_peer, reader, peer_file, count * record_rows, is_cold)

    cold = partial(speed_of_epoch, run, files, is_cold=True)
    compare("cold", pairs, cold, {"fio in order": partial(speed_of_fio, run, files)})
    write_safetensors(peer_file, record, count)
    tuned = {f"memmap with MADV_RANDOM on {COLD_THREADS} threads": peer(partial(read_memmap, COLD_THREADS, True))}
    compare("cold", 3, cold, tuned | {"safetensors": peer(read_safetensors)})
    memmaps = {f"memmap on {n} thread(s)": peer(partial(read_memmap, n, False), is_cold=False) for n in (1, 2)}
    compare("warm", pairs, partial(speed_of_epoch, run, files, is_cold=False), memmaps)
    if importlib.util.find_spec("datasets") is None:
        print("cold: Hugging Face datasets is skipped, since it is not installed")
        return
    write_arrow(peer_file, record, count)
    importlib.import_module("datasets")
    compare("cold", 3, cold, {"Hugging Face datasets": peer(read_datasets)})


def seconds_for_each_get(run: ringdump.Run, steps: int, seed: int) -> float:
    picks = np.random.default_rng(seed).integers(0, steps, 1000).tolist()
    start = time.perf_counter()
    for step in picks:
        run.get("x", step)
    return (time.perf_counter() - start) / len(picks)


def measure_get(folder: Path, pairs: int) -> None:
    times: dict[int, list[tuple[float, float]]] = {1000: [], 1_000_000: []}
    for steps in times:
        write_run(str(folder / str(steps)), np.ones((4, 64), np.float32), steps)
        warm(list((folder / str(steps)).glob("*/*")))
    for turn in range(pairs):
        for steps in sorted(times, reverse=turn % 2 == 1):
            run = ringdump.open(folder / str(steps))
            times[steps].append(
                (seconds_for_each_get(run, steps, 2 * turn), seconds_for_each_get(run, steps, 2 * turn + 1))
            )
    for i, which in enumerate(("first", "next")):
        short, long = ([pair[i] for pair in pairs_of_run] for pairs_of_run in times.values())
        ratio = statistics.median(b / a for a, b in zip(short, long, strict=True))
        print(
            f"get, the {which} 1,000 on an open run: {statistics.median(long) * 1e6:.0f} us at a million steps, "
            f"{statistics.median(short) * 1e6:.0f} us at a thousand, ratio {ratio:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--mib", type=int, default=4608)
    parser.add_argument("--record-rows", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--only", choices=("rows", "get"))
    arguments = parser.parse_args()
    if arguments.only != "get":
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            measure_rows(Path(folder), arguments.mib, arguments.record_rows, arguments.pairs)
    if arguments.only != "rows":
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            measure_get(Path(folder), arguments.pairs)


if __name__ == "__main__":
    main()
