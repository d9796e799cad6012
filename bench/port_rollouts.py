"""How `diff --match values` scales with the rollouts of an engine: its CPU time and peak memory.

    python bench/port_rollouts.py build/ringdump

Both runs have one layer and the log-probabilities. The trainer scores the rollouts in another order.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from reading import spawn

import ringdump

COUNTS = (256, 1024, 4096)
PROMPT, LENGTH, BATCH, WIDTH, VOCABULARY = 32, 128, 32, 64, 50000


def write(trainer: Path, engine: Path, count: int) -> int:
    """Gives the number of the engine's passes."""
    random = np.random.default_rng(0)
    tokens = random.integers(0, VOCABULARY, (count, LENGTH))
    tokens[:, :PROMPT] = tokens[::8, :PROMPT].repeat(8, 0)
    table, scores = random.standard_normal((VOCABULARY, WIDTH), np.float32), -random.random(VOCABULARY, np.float32)
    step = 0
    with ringdump.Dumper(engine) as d:
        for batch in np.arange(count).reshape(-1, BATCH):
            for end in range(PROMPT, LENGTH):
                d.step(step := step + 1)
                positions = np.arange(0 if end == PROMPT else end - 1, end)
                taken = tokens[batch][:, positions].ravel()
                d.rows(batch.repeat(len(positions)), np.tile(positions, BATCH), taken)
                d.dump("block", table[taken], kind="output")
                d.rows(batch, end, tokens[batch, end], sampled=True)
                d.dump("logprobs", scores[tokens[batch, end]], attributes={"role": "logprobs"})
    with ringdump.Dumper(trainer) as d:
        for number, batch in enumerate(random.permutation(count).reshape(-1, BATCH)):
            d.step(number)
            d.rows(batch[:, None], np.arange(LENGTH), tokens[batch])
            d.dump("layer", table[tokens[batch]] * np.float32(1 + 1e-7), kind="output")
            d.dump("scores", scores[tokens[batch, PROMPT:]] - np.float32(1e-6))
    return step


def main() -> None:
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            trainer, engine = Path(folder, "trainer"), Path(folder, "engine")
            passes = write(trainer, engine, count)
            arguments = ["diff", str(trainer), str(engine), "--match", "values"]
            seconds, mib = sorted(spawn(sys.argv[1], *arguments) for _ in range(3))[1]
            print(f"{count:5} rollouts {passes:6} passes {seconds:7.3f} s {mib:4} MiB", flush=True)


if __name__ == "__main__":
    main()
