"""The time and memory of `diff` between one process and a made-up job of many ranks.

Eight ranks share a sequence, and each has an eighth of every activation. Gradients are sharded over all the ranks.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ringdump
from ringdump import _core

GROUP, WIDTH, MODULES = 8, 64, 300


def write(path, ranks, is_parallel, length):
    random = np.random.default_rng(0)
    ids = random.integers(0, 50_000, (ranks // GROUP, length))
    hidden = random.normal(size=(*ids.shape, WIDTH)).astype("f4")
    gradient = random.normal(size=(ranks, length * WIDTH // GROUP)).astype("f4")
    for rank in range(ranks if is_parallel else 1):
        own_ids, own_hidden, own_gradient, places = ids, hidden, gradient, [{}, {}]
        if is_parallel:
            row, column = rank // GROUP, rank % GROUP * WIDTH // GROUP
            own_ids, own_gradient = ids[row : row + 1], gradient[rank : rank + 1] * np.float32(1 + 1e-6)
            own_hidden = hidden[row : row + 1, :, column : column + WIDTH // GROUP] * np.float32(1 + 1e-6)
            places = [
                {"shard": {"shape": [1, length, WIDTH], "offset": [0, 0, column]}},
                {"shard": {"shape": gradient.shape, "offset": [rank, 0]}},
            ]
        sizes = {"arena_size": "16MiB", "staging_size": "1MiB", "world_size": ranks if is_parallel else 1}
        with ringdump.Dumper(path, rank=rank, **sizes) as d:
            labels = [d._core.attributes(json.dumps(place)) for place in places]
            d._core.tap("Net", "Net", "", _core.KINDS["input"], 0, _core.TAP_MODEL, 0).dump(own_ids, -1, 0)
            for kind, value in ("output", own_hidden), ("grad_output", own_hidden), ("param_grad", own_gradient):
                label = labels[kind == "param_grad"]
                for module in range(MODULES):
                    d._core.tap(f"layers.{module}", "Net", "", _core.KINDS[kind], 0, 0, label).dump(value, -1, 0)
    return 2 * MODULES * (2 * hidden.nbytes + gradient.nbytes)


def time_diff(command, a, b):
    start = time.perf_counter()
    process = subprocess.Popen([*command, "diff", a, b], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "a healthy job is not close"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, help="for the runs, which take up to 8 GB")
    parser.add_argument("--command", nargs="+", default=[sys.executable, "-m", "ringdump"])
    args = parser.parse_args()
    for ranks, length in (256, 32), (1024, 32), (1024, 128):
        with tempfile.TemporaryDirectory(dir=args.dir) as folder:
            nbytes = write(f"{folder}/one", ranks, False, length)
            write(f"{folder}/many", ranks, True, length)
            times, peaks = zip(
                *(time_diff(args.command, f"{folder}/one", f"{folder}/many") for _ in range(3)), strict=True
            )
        seconds = statistics.median(times)
        size = nbytes / 1e9
        print(f"{ranks} ranks, {size:.2f} GB: {seconds:.2f} s, {seconds / size:.2f} s a GB, {max(peaks):.0f} MiB")


if __name__ == "__main__":
    main()
