"""How often `check` names a planted spike's step and first tensor, and how often it accuses a healthy job.

Usage: spikes.py FOLDER [SEED...]. The runs stay in FOLDER, and are made only if they are not there.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from spike_jobs import Convolutional, Loop, Recurrent, Transformer, Watch, dqn, gan, ppo, reinforce

import ringdump

AT = 150
GROWTH_SLACK = 10  # In steps. A slow growth is dated rightly if it is within this.


class Planted(NamedTuple):
    loop: Loop
    first: str
    reason: str
    call: int | None = None


def once(architecture: Any, change: Callable[[Loop], object], **options: Any) -> Loop:
    """The change comes before the last micro-batch of one step."""

    def meddle(loop: Loop) -> object:
        return (loop.step, loop.micro_batch) == (AT, loop.micro_batches - 1) and change(loop)

    return Loop(architecture, steps=AT + 40, meddle=meddle, **options)


def ever_after(architecture: Any, change: Callable[[Loop], object], steps: int = 40, **options: Any) -> Loop:
    return Loop(architecture, steps=AT + steps, meddle=lambda loop: loop.step >= AT and change(loop), **options)


def rate_times(architecture: Any, factor: float, **options: Any) -> Loop:
    return Loop(architecture, steps=AT + 40, schedule=lambda step: factor if step >= AT else 1, **options)


def weight_times(name: str, factor: float) -> Callable[[Loop], object]:
    return lambda loop: loop.model.get_parameter(name).mul_(factor)


def output_times(name: str, factor: Callable[[Loop], float]) -> Callable[[Loop], object]:
    def change(loop: Loop) -> None:
        module = loop.model.get_submodule(name)
        loop.hooks.append(module.register_forward_hook(lambda _, x, y: y * factor(loop), prepend=True))

    return change


def gradient_times(name: str, factor: float) -> Callable[[Loop], object]:
    return lambda loop: loop.hooks.append(loop.model.get_parameter(name).register_hook(lambda g: g * factor))


def shuffle_labels(loop: Loop) -> None:
    loop.y = loop.y[torch.randperm(len(loop.y))]


def other_tokens(loop: Loop) -> None:
    loop.x, loop.y = 48 + loop.x % 16, 48 + loop.y % 16


def corrupt_momentum(loop: Loop) -> None:
    loop.optimizer.state[loop.model.conv2.weight]["exp_avg"].mul_(1000)


def flip_a_bit(loop: Loop) -> None:
    loop.model.blocks[0].up.weight[3, 5] = 256


SGD = partial(torch.optim.SGD, momentum=0.9)
PLANTED = {
    "shuffled labels": Planted(once(Transformer, shuffle_labels), "loss", "batch"),
    "a new file of other tokens": Planted(ever_after(Transformer, other_tokens), "Transformer", "batch"),
    "one bad micro-batch": Planted(once(Transformer, shuffle_labels, micro_batches=3, rows=8), "loss", "batch", 2),
    "images that are not normalised": Planted(once(Convolutional, lambda x: x.x.mul_(255)), "Convolutional", "batch"),
    "blank images": Planted(once(Convolutional, lambda loop: loop.x.zero_(), rows=128), "Convolutional", "batch"),
    "an outlier among the targets": Planted(once(Recurrent, lambda loop: loop.y[0].fill_(100)), "loss", "batch"),
    "inputs in another unit": Planted(ever_after(Recurrent, lambda loop: loop.x.mul_(10)), "Recurrent", "batch"),
    "Adam's rate times 50": Planted(rate_times(Transformer, 50), "rate", "rate"),
    "SGD's rate times 100": Planted(rate_times(Convolutional, 100, make_optimizer=SGD, rate=0.02), "rate", "rate"),
    "a recurrent rate times 100": Planted(rate_times(Recurrent, 100), "rate", "rate"),
    "growing attention": Planted(
        ever_after(Transformer, weight_times("blocks.1.qkv.weight", 1.03), 200), "blocks.1.qkv.weight", "growth"
    ),
    "growth behind a norm": Planted(
        ever_after(Convolutional, weight_times("conv1.weight", 1.04), 150), "conv1.weight", "growth"
    ),
    "a growing gain": Planted(
        ever_after(Recurrent, output_times("hidden", lambda x: 1.01 ** (x.step - AT) ** 1.3), 150), "hidden", "growth"
    ),
    "a weight times 30": Planted(
        once(Transformer, weight_times("blocks.0.down.weight", 30)), "blocks.0.down.weight", "weights"
    ),
    "a flipped bit in a weight": Planted(once(Transformer, flip_a_bit), "blocks.0.up.weight", "weights"),
    "a wiped weight": Planted(once(Recurrent, weight_times("widen.weight", 0), rows=128), "widen.weight", "weights"),
    "corrupt momentum": Planted(once(Convolutional, corrupt_momentum), "conv2.weight", "weights"),
    "a faulty kernel": Planted(once(Transformer, output_times("blocks.1.up", lambda _: 40)), "blocks.1.up", "tensor"),
    "a lost scale": Planted(ever_after(Convolutional, output_times("norm2", lambda _: 8)), "norm2", "tensor"),
    "a faulty backward": Planted(once(Recurrent, gradient_times("hidden.weight", 1000)), "hidden.weight", "tensor"),
}


def warm_cosine(step: int) -> float:
    return min(step / 100, 0.5 + 0.5 * math.cos(math.pi * (step - 100) / 400))


def restarts(step: int) -> float:
    return 0.5 + 0.5 * math.cos(math.pi * (step % 125) / 125)


HEALTHY: dict[str, Callable[[Watch], None]] = {
    "transformer with warm-up": Loop(Transformer, schedule=warm_cosine, clip=1),
    "transformer with restarts": Loop(Transformer, schedule=restarts, rate=1e-2),
    "transformer on single rows": Loop(Transformer, rows=1),
    "transformer with micro-batches": Loop(Transformer, rows=2, micro_batches=2, clip=0.5),
    "transformer with short last batches": Loop(Transformer, epoch=120),
    "convolutions with warm-up": Loop(Convolutional, schedule=warm_cosine, make_optimizer=SGD, rate=0.05),
    "convolutions with restarts": Loop(Convolutional, schedule=restarts, make_optimizer=SGD, rate=0.1, rows=128),
    "convolutions on two rows": Loop(Convolutional, rows=2, steps=1500),
    "convolutions with short last batches": Loop(Convolutional, rows=128, epoch=120),
    "convolutions with drops of the rate": Loop(Convolutional, schedule=lambda step: 0.1 ** (step // 200)),
    "recurrence with warm-up": Loop(Recurrent, schedule=warm_cosine, rate=1e-2),
    "recurrence with restarts": Loop(Recurrent, schedule=restarts, rate=3e-2, rows=256),
    "recurrence on single rows": Loop(Recurrent, rows=1, steps=1500),
    "recurrence with a cyclic rate": Loop(Recurrent, schedule=lambda step: abs(step % 100 - 50) / 10 + 0.1),
    "recurrence with RMSprop": Loop(Recurrent, make_optimizer=torch.optim.RMSprop, rows=8),
    "REINFORCE": reinforce,
    "PPO": ppo,
    "DQN": dqn,
    "GAN": gan,
    "Wasserstein GAN": partial(gan, is_wasserstein=True),
}


def spikes_of(job: Callable[[Watch], None], path: Path, seed: int) -> list[dict[str, Any]]:
    if not path.exists():
        dumpers = []
        torch.manual_seed(seed)
        job(lambda model, optimizer: dumpers.append(ringdump.attach(model, path, optimizer=optimizer, data="stats")))
        dumpers[0].close()
    return [finding for finding in ringdump.check(path)["findings"] if finding["check"] == "spike"]


def is_right(finding: dict[str, Any], planted: Planted) -> bool:
    is_on_time = abs(finding["since"] - AT) <= GROWTH_SLACK if "since" in finding else finding["step"] == AT
    is_cause = (finding["names"][0], finding["reason"]) == (planted.first, planted.reason)
    return is_on_time and is_cause and planted.call in (None, finding.get("call"))


def show(name: str, findings: list[dict[str, Any]]) -> None:
    print(f"  {name}:", *(f"\n    {x['step']}, {x['reason']}: {x['evidence']}" for x in findings[:3] or ()))


def measure(folder: Path, seed: int) -> None:
    right = quiet = 0
    for name, planted in PLANTED.items():
        findings = spikes_of(planted.loop, folder / f"{seed} {name}", seed)
        if findings and is_right(findings[0], planted):
            right += 1
        else:
            show(name, findings)
    for name, job in HEALTHY.items():
        if findings := spikes_of(job, folder / f"{seed} {name}", seed):
            show(name, findings)
        else:
            quiet += 1
    print(f"Seed {seed}: {right} of {len(PLANTED)} spikes are right, {quiet} of {len(HEALTHY)} healthy jobs have none.")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in map(int, sys.argv[2:] or ["0"]):
        measure(Path(sys.argv[1]), seed)
