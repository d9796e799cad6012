"""How fast `Run.stack` reads from the disk, against fio reading the same segments. Both begin with a cold cache.

python bench/stacking.py --dir build
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ringdump

TENSOR_BYTES = 4 << 20


def drop_cache(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def speed_of_stack(run: str, files: list[Path], out: Any = None) -> float:
    drop_cache(files)
    start = time.perf_counter()
    stacked = ringdump.open(run).stack("x", out=out)
    return float(stacked.nbytes / (time.perf_counter() - start))


def speed_of_fio(run: str, files: list[Path]) -> float:
    """With huge pages and registered buffers, as in bench/fio.c."""
    drop_cache(files)
    options = "--name=peer --readonly --rw=read --bs=2M --iodepth=16 --ioengine=io_uring --direct=1 --fixedbufs"
    names = ":".join(file.name for file in files)
    command = ["fio", *options.split(), "--output-format=json", "--file_service_type=sequential", f"--filename={names}"]
    variables = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    output = subprocess.run(command, cwd=files[0].parent, env=variables, capture_output=True, check=True).stdout
    return float(json.loads(output)["jobs"][0]["read"]["bw_bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--mib", type=int, default=2048)
    parser.add_argument("--pairs", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.dir) as run:
        tensor = np.random.default_rng(0).random(TENSOR_BYTES // 4, np.float32)
        with ringdump.Dumper(run) as dumper:
            for step in range((arguments.mib << 20) // TENSOR_BYTES):
                dumper.step(step)
                dumper.dump("x", tensor)
        files = sorted(Path(run).glob("*/*.safetensors"))
        readers: dict[str, Callable[[str, list[Path]], float]] = {
            "into new memory": speed_of_stack,
            "into an earlier result": partial(speed_of_stack, out=ringdump.open(run).stack("x")),
            "fio": speed_of_fio,
        }
        speeds: dict[str, list[float]] = {name: [] for name in readers}
        for turn in range(arguments.pairs):
            for name in (list(readers) * 2)[turn % 3 :][:3]:
                speeds[name].append(readers[name](run, files))
    fio = speeds.pop("fio")
    for name, ours in speeds.items():
        ratio = statistics.median(a / b for a, b in zip(ours, fio, strict=True))
        median_ours, median_fio = statistics.median(ours) / 1e9, statistics.median(fio) / 1e9
        print(f"stack {name}: {median_ours:.2f} GB/s, fio {median_fio:.2f} GB/s, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
