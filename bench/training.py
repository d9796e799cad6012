"""What dumping adds to a training step on the CPU, beside the usual ways. `make bench-python` runs it.

Every method stores the leaf modules' outputs, their gradients, and the parameters' gradients of a Llama with random
weights, at every step. There is one training thread. A timing ends when the last byte has been synced.
"""

import argparse
import os
import queue
import shutil
import statistics
import tempfile
import threading
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint
from safetensors.torch import save_file
from torch.utils._debug_mode import DebugMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import LlamaConfig, LlamaForCausalLM

import ringdump

MODELS = {"4 layers, hidden 256, batch 4x128": (4, 256, 4, 128), "12 layers, hidden 64, batch 1x16": (12, 64, 1, 16)}
Tensors = dict[str, torch.Tensor]


class Job:
    """A model that trains with no dump. The other methods add to it."""

    def __init__(self, size: tuple[int, ...], folder: Path) -> None:
        layers, hidden, batch, length = size
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=8 * hidden,
            hidden_size=hidden,
            intermediate_size=hidden * 11 // 4,
            num_hidden_layers=layers,
            num_attention_heads=4,
            use_cache=False,
        )
        self.model = LlamaForCausalLM(config)
        self.tokens = torch.randint(config.vocab_size, (batch, length))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3)
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.number = 0

    def step(self) -> None:
        self.model(self.tokens, labels=self.tokens).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.number += 1

    def drain(self) -> None:
        pass


class Ringdump(Job):
    def __init__(self, size: tuple[int, ...], folder: Path, follows_updates: bool = False, **options: Any) -> None:
        super().__init__(size, folder)
        if follows_updates:
            options["optimizer"] = self.optimizer
        self.dumper = ringdump.attach(self.model, self.folder, **options)

    def drain(self) -> None:
        self.dumper.flush()


class Operators(Ringdump):
    """Its dispatch mode would stay on for the other jobs' steps, so it goes on to a step that is not selected."""

    def __init__(self, size: tuple[int, ...], folder: Path, **options: Any) -> None:
        super().__init__(size, folder, operators=True, data="stats", every=2, **options)

    def step(self) -> None:
        self.dumper.step(2 * self.number)
        super().step()
        self.dumper.step(2 * self.number - 1)


class InContext(Job):
    """A job whose steps run within one of PyTorch's own tools."""

    def __init__(self, size: tuple[int, ...], folder: Path, context: Callable[[], Any]) -> None:
        super().__init__(size, folder)
        self.context = context

    def step(self) -> None:
        with self.context():
            super().step()


class EmptyMode(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


@contextmanager
def debug_mode() -> Iterator[None]:
    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


class Clone(Job):
    """The floor for any method that keeps tensors: hooks that copy them, and do nothing more."""

    def __init__(self, size: tuple[int, ...], folder: Path) -> None:
        super().__init__(size, folder)
        self.kept: Tensors = {}
        for name, module in self.model.named_modules():
            if not list(module.children()):
                module.register_forward_hook(partial(self.on_output, name))
        for name, parameter in self.model.named_parameters():
            parameter.register_hook(partial(self.take, f"{name}.grad"))

    def on_output(self, name: str, module: object, args: object, output: Any) -> None:
        for index, tensor in enumerate(output if isinstance(output, tuple) else (output,)):
            self.take(f"{name}.{index}", tensor)
            if tensor.requires_grad:
                tensor.register_hook(partial(self.take, f"{name}.{index}.grad"))

    def take(self, name: str, tensor: torch.Tensor) -> None:
        self.kept[name] = tensor.detach().clone(memory_format=torch.contiguous_format)

    def store(self, tensors: Tensors, path: Path) -> None:
        pass

    def step(self) -> None:
        super().step()
        tensors, self.kept = self.kept, {}
        self.store(tensors, self.folder / str(self.number))


class TorchSave(Clone):
    def take(self, name: str, tensor: torch.Tensor) -> None:
        torch.save(tensor.detach(), self.folder / f"{self.number}.{name}")

    def drain(self) -> None:
        os.sync()


class SafetensorsThread(Clone):
    def __init__(self, size: tuple[int, ...], folder: Path) -> None:
        super().__init__(size, folder)
        self.queue: queue.Queue[tuple[Tensors, Path]] = queue.Queue(4)
        threading.Thread(target=self.write, args=(self.queue,), daemon=True).start()

    @staticmethod
    def write(jobs: "queue.Queue[tuple[Tensors, Path]]") -> None:
        while True:
            save_file(*jobs.get())
            jobs.task_done()

    def store(self, tensors: Tensors, path: Path) -> None:
        self.queue.put((tensors, path))

    def drain(self) -> None:
        self.queue.join()
        os.sync()


class AsyncSave(Clone):
    pending: Any = None

    def store(self, tensors: Tensors, path: Path) -> None:
        self.drain()
        self.pending = torch.distributed.checkpoint.async_save(tensors, checkpoint_id=path, no_dist=True)

    def drain(self) -> None:
        if self.pending is not None:
            self.pending.result()


Method = Callable[[tuple[int, ...], Path], Job]
FLOOR, OURS, STATS, IDLE = "clone-only hooks", "ringdump", "ringdump, statistics only", "ringdump, step not selected"
ARMED = "ringdump, armed recorder"
QUICK: dict[str, Method] = {
    "no dump": Job,
    FLOOR: Clone,
    OURS: Ringdump,
    ARMED: partial(Ringdump, keep_last=2, keep_size="320MiB"),
}
SLOW: dict[str, Method] = {"thread + safetensors": SafetensorsThread, "torch.save": TorchSave, "async_save": AsyncSave}
LIGHT: dict[str, Method] = {
    "no dump": Job,
    STATS: partial(Ringdump, data="stats"),
    IDLE: partial(Ringdump, steps=10**9),
}
UPDATES, REPLAY = "the same, with optimizer=", "the same, with replay=True too"
ALWAYS_ON: dict[str, Method] = {
    STATS: partial(Ringdump, data="stats"),
    UPDATES: partial(Ringdump, data="stats", follows_updates=True),
    REPLAY: partial(Ringdump, data="stats", follows_updates=True, replay=True),
}
OPERATORS = "ringdump, statistics of every operator"
EVERY_OPERATOR: dict[str, Method] = {
    "no dump": Job,
    "an empty dispatch mode": partial(InContext, context=EmptyMode),
    OPERATORS: Operators,
    "the same, with no records of modules": partial(Operators, capture=()),
    "anomaly mode": partial(InContext, context=torch.autograd.detect_anomaly),
    "DebugMode with hashes": partial(InContext, context=debug_mode),
}


def timed(action: Callable[[], object], times: int = 1) -> float:
    return timeit.timeit(action, "import gc; gc.enable()", number=times) / times


def rotated(names: list[str], turn: int) -> list[str]:
    return names[turn % len(names) :] + names[: turn % len(names)]


def measure(
    methods: dict[str, Method], size: tuple[int, ...], folder: Path, rounds: int, steps: int
) -> dict[str, list[float]]:
    """Seconds a step, in each round. A round of one step has no drain, and suits methods that write little."""
    jobs = {name: method(size, folder) for name, method in methods.items()}
    for job in jobs.values():
        job.step(), job.step(), job.drain()
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds):
        for name in rotated(list(jobs), turn):
            job = jobs[name]
            times[name].append(timed(job.step, steps) + (timed(job.drain) / steps if steps > 1 else 0))
    for job in jobs.values():
        if isinstance(job, Ringdump):
            summary = job.dumper.close()
            assert not summary.dropped and not summary.skipped
        shutil.rmtree(job.folder)
    os.sync()
    return times


def ratio(times: dict[str, list[float]], name: str, peer: str) -> float:
    return statistics.median(a / b for a, b in zip(times[name], times[peer], strict=True))


def report(measure: str, value: float, most: float | None = None) -> None:
    verdict = "" if most is None else f"  at most {most}: {'met' if value <= most else 'MISSED'}"
    print(f"  {measure:<52} {value:6.3f}{verdict}", flush=True)


def bench_model(size: tuple[int, ...], folder: Path, rounds: int, steps: int, larger: bool) -> dict[str, float]:
    quick = measure(QUICK, size, folder, rounds if larger else 3 * rounds, steps)
    light = measure(LIGHT, size, folder, 60 if larger else 300, 1)
    slow = measure({"no dump": Job, **SLOW}, size, folder, 5, steps)
    print(f"  a step with no dump takes {statistics.median(quick['no dump']) * 1e3:.1f} ms")
    found = {
        name: ratio(times, name, "no dump") for times in (light, quick, slow) for name in times if name != "no dump"
    }
    for name, value in found.items():
        report(f"{name} / no dump", value, {STATS: 1.03, IDLE: 1.01}.get(name) if larger else None)
    report(f"{OURS} / {FLOOR}", ratio(quick, OURS, FLOOR), 1.03)
    report(f"{ARMED} / {OURS}", ratio(quick, ARMED, OURS), 1)
    del found[IDLE], found[ARMED]
    return found


def bench_always_on(size: tuple[int, ...], folder: Path) -> None:
    times = measure(ALWAYS_ON, size, folder, 90, 1)
    report("statistics with optimizer= / without", ratio(times, UPDATES, STATS), 1.03)
    report("those with replay=True / without", ratio(times, REPLAY, UPDATES), 1.02)


def bench_operators(size: tuple[int, ...], folder: Path) -> None:
    times = measure(EVERY_OPERATOR, size, folder, 30, 1)
    for name in list(times)[1:]:
        report(f"{name} / no dump", ratio(times, name, "no dump"), 1.25 if name == OPERATORS else None)


def torch_statistics(x: torch.Tensor) -> list[torch.Tensor]:
    finite = x.isfinite()
    kept = x.where(finite, 0)
    sums = [kept.sum(dtype=torch.float32) / finite.sum(), torch.linalg.vector_norm(kept, dtype=torch.float32)]
    counts = [test.sum() for test in (x.isnan(), x.isposinf(), x.isneginf(), x == 0)]
    return [x.where(finite, torch.inf).min(), x.where(finite, -torch.inf).max(), *sums, *counts]


def bench_calls(folder: Path) -> None:
    print("single calls")
    small = torch.randn(1024)
    with ringdump.Dumper(folder / "calls") as d:
        pairs = []
        for turn in range(31):
            d.flush()
            actions = {"dump": lambda: d.dump("x", small), "clone": lambda: small.clone()}
            pairs.append({name: timed(actions[name], 2000) for name in rotated(list(actions), turn)})
    times = {name: [pair[name] for pair in pairs] for name in ("dump", "clone")}
    report(f"dump of 4 KiB ({statistics.median(times['dump']) * 1e9:.0f} ns) / clone", ratio(times, "dump", "clone"), 1)
    with ringdump.Dumper(folder / "statistics", data="stats") as d:
        for dtype in (torch.float32, torch.bfloat16):
            x = torch.randn(2**25).to(dtype)
            ratios = [timed(partial(d.dump, "x", x)) / timed(partial(torch_statistics, x)) for _ in range(5)]
            report(f"statistics of {dtype} / the same with torch ops", statistics.median(ratios), 0.1)


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ringdump"})
    figure, panels = pyplot.subplots(1, len(results), figsize=(9, 2.7), sharey=True, layout="constrained")
    for panel, (title, found) in zip(panels, results.items(), strict=True):
        added = [100 * (value - 1) for value in found.values()]
        bars = panel.barh(list(found), added, color=["#0b6bcb" if OURS in name else "#9aa5b1" for name in found])
        panel.bar_label(bars, [f"{value:+.0f}%" for value in added], padding=3)
        panel.set(title=title, xticks=[], xlim=(min(0, *added), 1.2 * max(added)))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("Time added to a training step, dumping at every step")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".", help="where to write")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    results = {}
    with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
        bench_calls(Path(folder))
        for title, size in MODELS.items():
            print(title, flush=True)
            results[title] = bench_model(size, Path(folder), arguments.rounds, arguments.steps, not results)
            if len(results) == 1:
                bench_always_on(size, Path(folder))
                bench_operators(size, Path(folder))
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
