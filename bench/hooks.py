"""What an attached model adds to the training thread, beside other hooks. `make bench-python` runs it.

The first model is deep and narrow, so nearly all of that time is the path of a record, and hardly any its statistics.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from training import MODELS, Clone, Job, Ringdump, measure, ratio, report, rotated, torch_statistics

import ringdump

DEEP_AND_NARROW = (32, 16, 1, 8)


class EmptyHooks(Clone):
    def take(self, name: str, tensor: torch.Tensor) -> None:
        pass


class TorchHooks(Clone):
    """The same statistics but for the hash. They are not even stored."""

    def take(self, name: str, tensor: torch.Tensor) -> None:
        torch_statistics(tensor.detach())


def thread_seconds(actions: dict[str, Callable[[], object]], rounds: int, times: int) -> list[dict[str, float]]:
    found = []
    for turn in range(-2, rounds):
        seconds = {}
        for name in rotated(list(actions), turn):
            began = time.thread_time()
            for _ in range(times):
                actions[name]()
            seconds[name] = (time.thread_time() - began) / times
        found.append(seconds)
    return found[2:]


def bench_steps(folder: Path, rounds: int) -> None:
    jobs = {
        "plain": Job(DEEP_AND_NARROW, folder),
        "empty hooks": EmptyHooks(DEEP_AND_NARROW, folder),
        "statistics": Ringdump(DEEP_AND_NARROW, folder, data="stats"),
        "a step that is not selected": Ringdump(DEEP_AND_NARROW, folder, data="stats", steps=10**9),
    }
    found = thread_seconds({name: job.step for name, job in jobs.items()}, rounds, 1)
    added = {name: statistics.median(seconds[name] - seconds["plain"] for seconds in found) for name in jobs}
    plain = statistics.median(seconds["plain"] for seconds in found)
    print(
        f"32 layers, hidden 16: a step takes {plain * 1e3:.1f} ms, and empty hooks add {added['empty hooks'] * 1e3:.1f}"
    )
    for name, most in (("statistics", 1.5), ("a step that is not selected", 0.25)):
        report(f"added by {name} / by empty hooks", added[name] / added["empty hooks"], most)
    for job in jobs.values():
        if isinstance(job, Ringdump):
            summary = job.dumper.close()
            assert not summary.dropped and not summary.skipped


def bench_against_torch(folder: Path, rounds: int) -> None:
    ours = {
        "statistics": partial(Ringdump, data="stats"),
        "those with optimizer=": partial(Ringdump, data="stats", follows_updates=True),
        "those with histograms too": partial(Ringdump, data="stats", follows_updates=True, histogram=True),
    }
    for title, size in MODELS.items():
        times = measure({"plain": Job, "torch": TorchHooks, **ours}, size, folder, rounds, 1)
        print(f"{title}: torch's statistics make a step {ratio(times, 'torch', 'plain'):.2f} times as long")
        for name in ours:
            rows = zip(times[name], times["torch"], times["plain"], strict=True)
            added = statistics.median((own - plain) / (peer - plain) for own, peer, plain in rows)
            report(f"added by {name} / by torch's", added, 0.2)


class Weights(nn.Module):
    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self) -> None:
        pass


def bench_shards(folder: Path, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    plain = torch.randn(16, 16)
    tensors = {"plain": plain, "DTensor": distribute_tensor(plain, init_device_mesh("cpu", (1,)), [Shard(0)])}
    models = {name: Weights([nn.Parameter(x.clone()) for _ in range(200)]) for name, x in tensors.items()}
    with ExitStack() as dumpers:
        for name, model in models.items():
            dumpers.enter_context(ringdump.attach(model, folder / name, capture="param", data="stats"))
        attached = thread_seconds(dict(models), rounds, 1)
    with ringdump.Dumper(folder / "by hand", data="stats") as d:
        by_hand = thread_seconds({name: partial(d.dump, name, x) for name, x in tensors.items()}, rounds, 200)
    dist.destroy_process_group()
    for way, found in (("attach", attached), ("dump", by_hand)):
        ratio = statistics.median(seconds["DTensor"] / seconds["plain"] for seconds in found)
        report(f"a DTensor's record / a plain one's, through {way}", ratio, 1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".", help="where to write")
    parser.add_argument("--rounds", type=int, default=300)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
        bench_steps(Path(folder), arguments.rounds)
        bench_against_torch(Path(folder), arguments.rounds // 6)
        bench_shards(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
