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
from pathlib import Path

import numpy as np

import ringdump

TENSOR_BYTES = 4 << 20


def drop_cache(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def speed_of_stack(run: str, files: list[Path]) -> float:
    drop_cache(files)
    start = time.perf_counter()
    stacked = ringdump.open(run).stack("x")
    return float(stacked.nbytes / (time.perf_counter() - start))


def speed_of_fio(run: str, files: list[Path]) -> float:
    drop_cache(files)
    options = "--name=peer --readonly --rw=read --bs=1M --iodepth=8 --ioengine=io_uring --direct=1 --output-format=json"
    names = ":".join(file.name for file in files)
    command = ["fio", *options.split(), "--file_service_type=sequential", f"--filename={names}"]
    output = subprocess.run(command, cwd=files[0].parent, capture_output=True, check=True).stdout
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
        pairs = []
        for pair in range(arguments.pairs):
            readers = [speed_of_stack, speed_of_fio]
            speeds = {reader: reader(run, files) for reader in (readers[::-1] if pair % 2 else readers)}
            pairs.append((speeds[speed_of_stack], speeds[speed_of_fio]))
    ours, theirs = (statistics.median(side) / 1e9 for side in zip(*pairs, strict=True))
    print(f"stack {ours:.2f} GB/s, fio {theirs:.2f} GB/s, ratio {statistics.median(a / b for a, b in pairs):.2f}")


if __name__ == "__main__":
    main()
