"""What statistics add to a GPT-2-sized bf16 step on a GPU. `make gpu-check` runs it."""

import argparse
import statistics
import tempfile
import time
from typing import Any

import torch
from torch import nn

import ringdump

ROUNDS = 7
# Each row has its options of `attach`, and the most that it may take of a plain step's time.
ROWS: dict[str, tuple[dict[str, Any], float]] = {
    "GPT-2 step, statistics of blocks": ({"capture": ["output", "grad_output"], "include": ["1.?", "1.??"]}, 1.02),
    "GPT-2 step, default statistics": ({}, 1.10),
}


class Job:
    def __init__(self, tiny: bool) -> None:
        device, width, words, batch = ("cpu", 24, 64, (1, 4)) if tiny else ("cuda", 768, 50304, (16, 1024))
        blocks = [
            nn.TransformerEncoderLayer(width, 12, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(12)
        ]
        layers = [nn.Embedding(words, width), nn.Sequential(*blocks), nn.Linear(width, words, bias=False)]
        self.model = nn.Sequential(*layers).to(device, torch.bfloat16)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.tokens = torch.randint(words, batch, device=device)
        self.steps = 2 if tiny else 20

    def train(self, steps: int) -> None:
        for _ in range(steps):
            nn.functional.cross_entropy(self.model(self.tokens).flatten(0, 1), self.tokens.flatten()).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def seconds_a_step(self) -> float:
        self.train(2)
        if not self.tokens.is_cuda:
            began = time.perf_counter()
            self.train(self.steps)
            return (time.perf_counter() - began) / self.steps
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.train(self.steps)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / self.steps

    def seconds_a_dumped_step(self, parent: str, options: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            with ringdump.attach(self.model, folder, data="stats", **options) as dumper:
                seconds = self.seconds_a_step()
                began = time.perf_counter()
                dumper.flush()
                seconds += (time.perf_counter() - began) / self.steps
            summary = dumper.summary()
        assert summary.written >= 24 * self.steps and not summary.dropped
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--tiny", action="store_true", help="only try this script out, on the CPU")
    arguments = parser.parse_args()
    job = Job(arguments.tiny)
    for title, (options, most) in ROWS.items():
        ours, plain = [], []
        for turn in range(2 * ROUNDS):
            if (turn + turn // 2) % 2:
                plain.append(job.seconds_a_step())
            else:
                ours.append(job.seconds_a_dumped_step(arguments.dir, options))
        ratio = statistics.median(a / b for a, b in zip(ours, plain, strict=True))
        verdict = "met" if ratio <= most else "MISSED"
        peer = f"{statistics.median(plain) * 1e3:.1f} ms with no dump"
        milliseconds = statistics.median(ours) * 1e3
        print(f"{title:<34} {milliseconds:9.1f} ms  {peer:<30} {ratio:7.3f}  at most {most}: {verdict}")


if __name__ == "__main__":
    main()
