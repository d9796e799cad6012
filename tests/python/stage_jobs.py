"""Parallel jobs on gloo, for test_stages.py. Each leaves a run in the current folder. Arguments choose jobs by a glob.

The ranks are forked, so torch is imported only once.
"""

import copy
import fnmatch
import itertools
import math
import multiprocessing.connection
import os
import sys
from contextlib import contextmanager
from functools import cache, partial

import torch
import torch.distributed as dist
from modes import SMALL, launched
from torch import nn
from torch.distributed import pipelining, tensor
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

import ringdump

STEPS, MICRO_BATCHES, ROWS, WIDTH, BLOCKS = 2, 4, 8, 4, 4
JOBS = {2: {}, 4: {}}  # By the number of ranks, and then by the name of the run.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(WIDTH), nn.Tanh()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.position = nn.Embedding(2, WIDTH)  # Its output's gradient leads to a weight alone.

    def forward(self, x):
        x = x + self.position(torch.arange(2))
        return x + self.down(self.act(self.up(self.act(self.norm(x)))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleDict({str(number): Block() for number in range(BLOCKS)})

    def forward(self, x):
        for block in self.blocks.values():
            x = block(x)
        return x


def batch(step, seed=0):
    """The input and the target."""
    return torch.randn(2, ROWS, 2, WIDTH, generator=torch.Generator().manual_seed(100 * seed + step))


def loss_of(output, target):
    return (output - target).square().mean()


def cut(model, index, count):
    part = copy.deepcopy(model)
    for number in range(BLOCKS):
        if number * count // BLOCKS != index:
            del part.blocks[str(number)]
    return part


# Pipelines.

SCHEDULES = {  # The class, and the stages of each of two ranks.
    "gpipe": ("ScheduleGPipe", [[0], [1]]),
    "1f1b": ("Schedule1F1B", [[0], [1]]),
    "interleaved": ("ScheduleInterleaved1F1B", [[0, 2], [1, 3]]),
    "zero-bubble": ("ScheduleInterleavedZeroBubble", [[0, 2], [1, 3]]),
    "v": ("ScheduleZBVZeroBubble", [[0, 3], [1, 2]]),
}


def make_stages(schedule, group=None, wrap=lambda part: part, gives_shapes=False):
    """Given its shapes, a stage makes no probe. DDP does not survive one."""

    def shapes(index):
        given, result = (torch.zeros(ROWS // MICRO_BATCHES, 2, WIDTH, requires_grad=on) for on in (index > 0, True))
        return {"input_args": (given,), "output_args": (result,)} if gives_shapes else {}

    layout = SCHEDULES[schedule][1]
    count, cpu = 2 * len(layout[0]), torch.device("cpu")
    return [
        pipelining.PipelineStage(wrap(cut(Net(), index, count)), index, count, cpu, group=group, **shapes(index))
        for index in layout[dist.get_rank(group)]
    ]


def traced_stages():
    split = {"blocks.2": pipelining.SplitPoint.BEGINNING}
    pipe = pipelining.pipeline(Net(), (batch(0)[0][: ROWS // MICRO_BATCHES].clone(),), split_spec=split)
    return [pipe.build_stage(dist.get_rank(), torch.device("cpu"))]


def optimizers_of(stages):
    return [torch.optim.SGD(stage.submod.parameters(), 0.1) for stage in stages]


def train_pipeline(name, stages, optimizers, steps=STEPS, seed=0):
    kind = getattr(pipelining, SCHEDULES[name][0])
    schedule = kind(stages if len(stages) > 1 else stages[0], MICRO_BATCHES, loss_fn=loss_of)
    for step in range(steps):
        x, target = batch(step, seed)
        arguments = [x] if any(stage.is_first for stage in stages) else []
        schedule.step(*arguments, target=target if any(stage.is_last for stage in stages) else None)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@contextmanager
def probing_nans():
    """A probe's input is uninitialised memory, which this fills with NaN."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def launched_pipeline(path, name, make):
    with launched(path, on_nonfinite="raise"), probing_nans():
        stages = make()
        train_pipeline(name, stages, optimizers_of(stages))


def attached_pipeline(path, name, gives_optimizers):
    stages = make_stages(name)
    optimizers = optimizers_of(stages)
    modules = [stage.submod for stage in stages]
    with ringdump.attach(modules, path, optimizer=optimizers if gives_optimizers else None, **SMALL), probing_nans():
        train_pipeline(name, stages, optimizers)


for schedule in SCHEDULES:
    JOBS[2][f"pipe-{schedule}"] = partial(launched_pipeline, name=schedule, make=partial(make_stages, schedule))
JOBS[2]["pipe-traced"] = partial(launched_pipeline, name="1f1b", make=traced_stages)
JOBS[2]["pipe-attached"] = partial(attached_pipeline, name="interleaved", gives_optimizers=True)
JOBS[2]["pipe-bare"] = partial(attached_pipeline, name="v", gives_optimizers=False)


def unstepped_pipeline(path):
    with launched(path):
        train_pipeline("v", make_stages("v"), [], steps=1)


def renumbered_pipeline(path):
    """Each stage counts its layers from 0, and the last has no weights."""
    torch.manual_seed(0)
    parts = [nn.Sequential(nn.Linear(WIDTH, WIDTH) if index < 3 else nn.Tanh()) for index in range(4)]
    stages = [pipelining.PipelineStage(parts[s], s, 4, torch.device("cpu")) for s in (0, 1, 2, 3)[dist.get_rank() :: 2]]
    with launched(path):
        train_pipeline("interleaved", stages, optimizers_of([stage for stage in stages if not stage.is_last]))


JOBS[2]["unstepped"] = unstepped_pipeline
JOBS[2]["renumbered"] = renumbered_pipeline


# Any layout, on four ranks.


def split_tensors(model, mesh, splits_sequence):
    """Each block takes and returns whole tensors."""
    along = tensor.Shard(1) if splits_sequence else tensor.Replicate()
    plan = {"up": parallel.ColwiseParallel(input_layouts=along), "down": parallel.RowwiseParallel()}
    if splits_sequence:
        plan["norm"] = parallel.SequenceParallel(use_local_output=True)
    for block in model.blocks.values():
        parallel.parallelize_module(block, mesh, plan)
        if splits_sequence:
            block.norm.register_forward_pre_hook(partial(own_positions, mesh), prepend=True)


def own_positions(mesh, module, args):
    return tensor.DTensor.from_local(args[0], mesh, [tensor.Replicate()]).redistribute(mesh, [tensor.Shard(1)])


@cache
def mesh_of(layout):
    names = tuple(layout.split("+"))
    return dist.init_device_mesh("cpu", (4,) if len(names) == 1 else (2, 2), mesh_dim_names=names)


def lay_out(model, mesh):
    names = mesh.mesh_dim_names
    for name in {"tp", "sp"}.intersection(names):
        split_tensors(model, mesh[name], name == "sp")
    if "fsdp" in names:
        for module in [*model.blocks.values(), model]:
            fully_shard(module, mesh=mesh["ddp", "fsdp"] if "ddp" in names else mesh["fsdp"])
    elif "ddp" in names:
        return nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group("ddp"))
    return model


def train_layout(path, layout, fault=None, has_one_batch=False, **options):
    """`fault` is given each of this rank's models or stages."""
    mesh, seed = mesh_of(layout), 0
    for name in [name for name in mesh.mesh_dim_names if name in ("ddp", "fsdp") and not has_one_batch]:
        seed = 2 * seed + mesh.get_local_rank(name)

    def prepare(model):
        runner = lay_out(model, mesh)
        if fault is not None:
            fault(model)
        return runner

    with launched(path, data="stats", **options):
        if "pp" in mesh.mesh_dim_names:
            stages = make_stages("interleaved", mesh.get_group("pp"), prepare, "ddp" in mesh.mesh_dim_names)
            train_pipeline("interleaved", stages, optimizers_of(stages), seed=seed)
            return
        model = prepare(Net())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(STEPS):
            x, target = batch(step, seed)
            loss_of(model(x), target).backward()
            optimizer.step()
            optimizer.zero_grad()


def add_layout(name, layout, **options):
    JOBS[4][f"{name}-{layout}"] = partial(train_layout, layout=layout, **options)


def on_call(model, name, rank, call, change):
    """`change` is given one output of a module, on one rank."""
    calls = itertools.count()
    if dist.get_rank() == rank and name in dict(model.named_modules()):
        model.get_submodule(name).register_forward_hook(lambda m, a, y: change(y) if next(calls) == call else None)


def spoil_value(output):
    return output * math.nan


def spoil_gradient(output):
    output = output.clone()
    output.register_hook(spoil_value)
    return output


def spoil_shard(model):
    if dist.get_rank() == 2:
        model.blocks["1"].up.weight.detach().to_local()[0, 0] = math.nan


def spoil_weight_gradient(model):
    if dist.get_rank() == 2:
        model.blocks["1"].up.weight.register_hook(spoil_value)


def drift(model):
    """Rank 3 changes its copy of a norm in its second update."""
    if dist.get_rank() != 3 or "3" not in model.blocks:
        return
    weight, updates = model.blocks["3"].norm.weight, itertools.count()

    def nudge(optimizer, *arguments):
        if any(held is weight for held in optimizer.param_groups[0]["params"]) and next(updates) == 1:
            getattr(weight.grad, "_local_tensor", weight.grad).add_(1)

    register_optimizer_step_pre_hook(nudge)


HEALTHY = ["tp", "fsdp+sp", "pp+ddp", "pp+fsdp", "pp+tp"]  # test_check.py has those of data parallelism alone.
for layout in HEALTHY:
    add_layout("healthy", layout)
for layout in ("fsdp+tp", "pp+ddp"):
    add_layout("same-batch", layout, has_one_batch=True)
for layout in ("tp", "fsdp+sp", "pp+ddp"):
    add_layout("drift", layout, fault=drift)


def add_nan(name, layout, change, call=1):
    add_layout(name, layout, fault=partial(on_call, name="blocks.1.up", rank=3, call=call, change=change))


# Rank 3 has the stages 1 and 3 of a pipeline. These calls are micro-batch 2 of step 1 there, without and with a probe.
for layout, call in {"fsdp": 1, "fsdp+sp": 1, "pp+ddp": 6, "pp+tp": 7}.items():
    add_nan("forward", layout, spoil_value, call)
    add_nan("backward", layout, spoil_gradient, call)
add_nan("unseen", "tp", lambda output: spoil_gradient(output).clone())
add_layout("shard", "fsdp", fault=spoil_shard)
add_layout("shard", "ddp+fsdp", fault=spoil_shard, capture="output,param")
add_layout("reduced", "ddp", fault=spoil_weight_gradient)
add_layout("operators", "ddp", fault=spoil_weight_gradient, operators=True)


def run_rank(rank, count, jobs):
    torch.set_num_threads(1)
    store = f"file://{os.path.abspath(f'store-{count}')}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=count)
    for path, job in jobs.items():
        job(path)
    dist.barrier()
    dist.destroy_process_group()


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import ringdump._torch.opening  # noqa: F401 - Once for all ranks.

    for count, jobs in JOBS.items():
        jobs = {path: job for path, job in jobs.items() if any(fnmatch.fnmatch(path, g) for g in sys.argv[1:] or "*")}
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=run_rank, args=(r, count, jobs), daemon=True) for r in range(count) if jobs]
        for rank in ranks:
            rank.start()
        while ranks:
            ended = multiprocessing.connection.wait([rank.sentinel for rank in ranks])
            for rank in [rank for rank in ranks if rank.sentinel in ended]:
                rank.join()
                ranks.remove(rank)
                if rank.exitcode:
                    sys.exit(1)


if __name__ == "__main__":
    main()
