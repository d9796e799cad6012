"""Pipelines, the replicas of nn.DataParallel, and what `nan` and `check` make of parallel jobs."""

import collections
import functools
import subprocess
import sys

import pytest
import stage_jobs
import torch
from stage_jobs import MICRO_BATCHES, STEPS

import ringdump


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    done = subprocess.run(
        [sys.executable, stage_jobs.__file__], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


def tensors_of(path):
    """The training records of modules, by their identity without the rank."""
    run, found = ringdump.open(path), collections.defaultdict(list)
    for record in run.records(phase="training"):
        if record["kind"] in ("input", "output", "grad_output") and ".stage" not in record["name"]:
            key = tuple(record[field] for field in ("model", "name", "kind", "step", "call"))
            found[key].append(torch.as_tensor(run.get(record)))
    return found


@functools.cache
def accumulated(path):
    """One process that takes the micro-batches in turn."""
    model = stage_jobs.Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with ringdump.attach(model, path, optimizer=optimizer, **stage_jobs.SMALL):
        for step in range(STEPS):
            for x, target in zip(*(whole.chunk(MICRO_BATCHES) for whole in stage_jobs.batch(step)), strict=True):
                stage_jobs.loss_of(model(x), target).backward()
            for parameter in model.parameters():
                parameter.grad /= MICRO_BATCHES
            optimizer.step()
            optimizer.zero_grad()
    return tensors_of(path)


PIPELINES = [name for name in stage_jobs.JOBS[2] if name.startswith("pipe-")]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_has_the_records_of_one_process(runs, name):
    expected, found = accumulated(runs / "one"), tensors_of(runs / name)
    assert sorted(found) == sorted(expected)
    for key, tensors in found.items():
        assert len(tensors) == 1, key
        torch.testing.assert_close(tensors[0], expected[key][0], msg=str(key))
    run = ringdump.open(runs / name)
    assert run.status()["complete"]
    assert collections.Counter(r["step"] for r in run.records(kind="loss")) == dict.fromkeys(
        range(STEPS), MICRO_BATCHES
    )
    assert ringdump.nan(runs / name)["verdict"] == "finite"


def test_the_ends_of_a_stage_say_where_it_is(runs):
    ends = {
        (record["rank"], record["name"], record["kind"], record["attributes"]["stage"]["index"])
        for record in ringdump.open(runs / "pipe-v").records(name="Net*")
        if record["attributes"]["stage"]["ranks"] == [0, 1, 1, 0]
    }
    inner = {(1, f"Net.stage{s}", kind, s) for s in (1, 2) for kind in ("input", "grad_input", "output", "grad_output")}
    assert ends == inner | {
        (0, "Net", "input", 0),
        (0, "Net.stage0", "output", 0),
        (0, "Net.stage0", "grad_output", 0),
        (0, "Net.stage3", "input", 3),
        (0, "Net.stage3", "grad_input", 3),
        (0, "Net", "output", 3),
        (0, "Net", "grad_output", 3),
    }
