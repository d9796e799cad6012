"""How `diff --match values` scales with the depth of a model: its CPU time and peak memory.

    python bench/port_depth.py build/ringdump

The two runs are of one made-up residual network. They have other names, and the second rounds its weights to f16.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from reading import spawn

import ringdump

DEPTHS = (25, 50, 100, 200)
TOKENS, WIDTH = 64, 256


def write(path: Path, depth: int, prefix: str, dtype: type) -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((TOKENS, WIDTH), np.float32)
    with ringdump.Dumper(path, arena_size="4MiB", staging_size="1MiB") as d:
        d.dump(f"{prefix}_input", x)
        for layer in range(depth):
            up, down = (random.standard_normal((2, WIDTH, WIDTH)) / WIDTH**0.5).astype(dtype).astype(np.float32)
            normed = x / np.sqrt(np.square(x).mean(-1, keepdims=True))
            hidden = np.maximum(normed @ up, 0)
            branch = hidden @ down
            x = x + branch
            for name, value in {"norm": normed, "hidden": hidden, "branch": branch, "sum": x}.items():
                d.dump(f"{prefix}.{layer}.{prefix}_{name}", value)


def main() -> None:
    for depth in DEPTHS:
        with tempfile.TemporaryDirectory() as folder:
            a, b = Path(folder, "a"), Path(folder, "b")
            write(a, depth, "layers", np.float32)
            write(b, depth, "blk", np.float16)
            seconds, mib = sorted(
                spawn(sys.argv[1], "diff", str(a), str(b), "--match", "values", "--precision", "f16") for _ in range(5)
            )[2]
            print(f"{depth:4} layers {seconds:7.3f} s {1e3 * seconds / depth:6.2f} ms a layer {mib:4} MiB", flush=True)


if __name__ == "__main__":
    main()
