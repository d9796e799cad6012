"""Parallel jobs on gloo, for test_stages.py. Each leaves a run in the current folder. Arguments choose jobs by a glob.

The ranks are forked, so torch is imported only once.
"""

import copy
import fnmatch
import multiprocessing.connection
import os
import sys
from contextlib import contextmanager
from functools import partial

import torch
import torch.distributed as dist
from modes import SMALL, launched
from torch import nn
from torch.distributed import pipelining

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


def make_stages(schedule, group=None, wrap=lambda part: part):
    layout = SCHEDULES[schedule][1]
    count, cpu = 2 * len(layout[0]), torch.device("cpu")
    return [
        pipelining.PipelineStage(wrap(cut(Net(), index, count)), index, count, cpu, group=group)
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
