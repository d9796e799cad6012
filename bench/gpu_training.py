"""What statistics on every block's output and gradient add to a GPT-2-sized bf16 step. `make gpu-check` runs it."""

import argparse
import statistics
import tempfile
import time

import torch
from torch import nn

import ringdump


def seconds_a_step(model: nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--tiny", action="store_true", help="only try this script out, on the CPU")
    arguments = parser.parse_args()
    device, width, words, batch = ("cpu", 24, 64, (1, 4)) if arguments.tiny else ("cuda", 768, 50304, (16, 1024))
    blocks = [
        nn.TransformerEncoderLayer(width, 12, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
        for _ in range(12)
    ]
    model = nn.Sequential(nn.Embedding(words, width), nn.Sequential(*blocks), nn.Linear(width, words, bias=False))
    model.to(device, torch.bfloat16)
    job = (model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True), torch.randint(words, batch, device=device))
    steps, ours, plain = 2 if arguments.tiny else 20, [], []
    for turn in range(18):
        if (turn + turn // 2) % 2:
            plain.append(seconds_a_step(*job, steps))
            continue
        options = {"capture": ["output", "grad_output"], "include": ["1.?", "1.??"], "data": "stats"}
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder, ringdump.attach(model, folder, **options) as d:
            seconds_a_step(*job, 2)
            start = time.perf_counter()
            seconds_a_step(*job, steps)
            d.flush()
            ours.append((time.perf_counter() - start) / steps)
            assert d.summary().written == 24 * (steps + 2)
    ratio = statistics.median(a / b for a, b in zip(ours, plain, strict=True))
    verdict = "met" if ratio <= 1.02 else "MISSED"
    times = f"{statistics.median(ours) * 1e3:9.1f} ms  {f'{statistics.median(plain) * 1e3:.1f} ms with no dump':<30}"
    print(f"{'GPT-2 step, with statistics':<34} {times} {ratio:7.3f}  at most 1.02: {verdict}")


if __name__ == "__main__":
    main()
