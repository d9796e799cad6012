"""Run under torchrun by test_frameworks.py. Sizes are odd, so shards are uneven and one is empty."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import ringdump


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 1))


def batch(rank):
    return torch.arange(8.0).reshape(2, 4) * (rank + 1)


def shard(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def main():
    dist.init_process_group("gloo")
    for name, wrap in [("ddp", nn.parallel.DistributedDataParallel), ("fsdp", shard)]:
        for early in (False, True):
            model = make_model() if early else wrap(make_model())
            with ringdump.attach(
                model, f"{name}-{early}", capture=["output", "param", "param_grad"], arena_size="1MiB"
            ):
                model = wrap(model) if early else model
                for _ in range(2):
                    model.zero_grad()
                    model(batch(dist.get_rank())).sum().backward()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
