"""Jobs under FSDP2 that fail at step 2 on one rank, for test_replay_sharded.py. The argument is the ranks' store."""

import os
import sys

import torch
import torch.distributed as dist
from failing_jobs import BAD_STEP, OPTIONS, Net, rooted
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import ringdump

BAD_RANK = 1
BF16 = MixedPrecisionPolicy(param_dtype=torch.bfloat16, output_dtype=torch.float32)


class Large(Net):
    """Even half of it is too large for a copy before each update."""

    def __init__(self):
        super().__init__()
        self.ballast = nn.Parameter(torch.zeros(5 << 20))


class Tied(nn.Module):
    """Only the second rank's shard of `offsets` can get a gradient that is not finite."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 4)
        self.last.weight = self.first.weight
        self.offsets = nn.Parameter(torch.ones(2))

    def forward(self, x, shift):
        gain = (self.offsets[1] * max(shift, 0)).sqrt()  # origin: root
        return self.last(self.first(x)) + gain


def shard(model, **options):
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    if isinstance(model, Net):
        fully_shard(model.first, mesh=mesh, **options)
        fully_shard([model.norm, model.last], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def loop(model, optimizer, is_bad=True, fault="forward", batches=1):
    for step in range(4):
        for batch in range(batches):
            bad = is_bad and step == BAD_STEP and batch == batches - 1
            output = model(torch.randn(6, 4), shift=-0.5 if bad and fault == "forward" else 1.0)
            rooted(output, bad and fault == "backward").backward()
        optimizer.step()
        optimizer.zero_grad()


def train(path, model, **how):
    optimizer = torch.optim.AdamW(model.parameters())
    with ringdump.attach(model, path, optimizer=optimizer, **OPTIONS):
        loop(model, optimizer, dist.get_rank() == BAD_RANK, **how)


def train_with_a_trigger_on_one_rank():
    model = shard(Net())
    with ringdump.attach(model, "one rank", **OPTIONS) as d:
        model(torch.ones(2, 4)).sum().backward()
        if dist.get_rank() == BAD_RANK:
            d.trigger()


def train_sharded():
    torch.manual_seed(dist.get_rank())
    train("forward", shard(Net()))
    train("backward", shard(Net()), fault="backward")
    train("bf16", shard(Net(), mp_policy=BF16))
    train("accumulation", shard(Net(), reshard_after_forward=False), batches=2)
    train("empty shard", shard(Net(width=1)))
    train("large", shard(Large()))
    train("late rank", shard(Tied()))
    train_with_a_trigger_on_one_rank()


if __name__ == "__main__":
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    dist.init_process_group("gloo", init_method=f"file://{os.path.abspath(sys.argv[1])}", rank=rank, world_size=ranks)
    train_sharded()
    dist.destroy_process_group()
