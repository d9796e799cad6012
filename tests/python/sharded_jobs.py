"""Run on two ranks by test_flat_shards.py. Each job trains as `one_process` does. Shards are uneven."""

import sys
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp

import ringdump

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
CAPTURE = ["param", "param_grad", "update", "optimizer_state", "grad_norm", "rate", "loss"]
STEPS = 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.middle, self.last = nn.Linear(4, 5), nn.Linear(5, 7), nn.Linear(7, 1)

    def forward(self, x):
        for layer in (self.first, self.middle, self.last):
            x = x if layer is None else layer(x).tanh()
        return x


def rows(step):
    return torch.randn(8, 4, generator=torch.Generator().manual_seed(step))


def micro_batches(step):
    return rows(step).chunk(dist.get_world_size())[dist.get_rank()].chunk(2)


def loss_of(output, target=None):
    return (output.float() - 1).square().mean()


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)


def attach(model, path, optimizer=None):
    return ringdump.attach(model, path, optimizer=optimizer, capture=CAPTURE, **SMALL)


def one_process(path):
    model = Net()
    optimizer = optimizer_for(model)
    with attach(model, path, optimizer):
        for step in range(STEPS):
            loss_of(model(rows(step))).backward()
            optimizer.step()
            optimizer.zero_grad()


def accumulate(model, optimizer, around=lambda is_last: nullcontext()):
    for step in range(STEPS):
        for number, batch in enumerate(micro_batches(step)):
            with around(number == 1) or nullcontext():
                (loss_of(model(batch)) / 2).backward()
        optimizer.step()
        optimizer.zero_grad()


def fully_sharded(mesh, **options):
    model = Net()
    fsdp.fully_shard(model.middle, mesh=mesh, **options)
    return fsdp.fully_shard(model, mesh=mesh, **options)


def fsdp2():
    torch.cpu.Stream.record_event = lambda stream: torch.cpu.Event()  # As on a GPU, FSDP2 then has events to wait for.
    mesh = dist.init_device_mesh("cpu", (2,))

    def stays_whole(model, is_last):
        model.set_requires_gradient_sync(is_last)
        model.set_reshard_after_backward(is_last)

    for name, around in [
        ("every-pass", lambda model, is_last: None),
        ("unwaited", lambda model, is_last: model.set_is_last_backward(is_last)),
        ("unsynced", lambda model, is_last: model.set_requires_gradient_sync(is_last)),
        ("stays-whole", stays_whole),
    ]:
        model = fully_sharded(mesh)
        optimizer = optimizer_for(model)
        with attach(model, f"fsdp2-{name}", optimizer):
            accumulate(model, optimizer, lambda is_last, model=model, around=around: around(model, is_last))

    model = fully_sharded(mesh, offload_policy=fsdp.CPUOffloadPolicy(pin_memory=False))
    optimizer = optimizer_for(model)
    with attach(model, "fsdp2-offload", optimizer):
        accumulate(model, optimizer)
        assert not any(p._post_accumulate_grad_hooks for p in model.parameters()), "a hook makes each copy blocking"

    model = fully_sharded(mesh)
    with attach(model, "fsdp2-forwards-first"):
        for loss in [loss_of(model(batch)) / 2 for batch in micro_batches(0)]:
            loss.backward()


def fsdp2_in_a_pipeline():
    """It has one stage, so that both ranks share its weights."""
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    mesh = dist.init_device_mesh("cpu", (1, 2), mesh_dim_names=("stages", "data"))
    for path in ("fsdp2-pipeline", "fsdp2-pipeline-never-stepped"):
        model = fully_sharded(mesh["data"])
        stage = PipelineStage(model, 0, 1, torch.device("cpu"), group=mesh["stages"].get_group())
        schedule, optimizer = ScheduleGPipe(stage, 2, loss_fn=loss_of), optimizer_for(model)
        with attach(model, path, optimizer):
            for step in range(STEPS):
                batch = torch.cat(micro_batches(step))
                schedule.step(batch, target=batch)
                if path == "fsdp2-pipeline":
                    optimizer.step()
                optimizer.zero_grad()


def main():
    dist.init_process_group("gloo")
    for scenario in sys.argv[1:]:
        globals()[scenario]()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
