"""Parameters, gradients and updates that FSDP and DeepSpeed keep in shards, against those of one process."""

import os
import subprocess
import sys

import pytest
import sharded_jobs
import torch
from conftest import cli_json
from sharded_jobs import STEPS

import ringdump

NAMES = [name for name, _ in sharded_jobs.Net().named_parameters()]


def launch(*scenarios, before=()):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*before, *torchrun, "--nproc-per-node=2", sharded_jobs.__file__, *scenarios]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[-6000:]


@pytest.fixture(scope="module")
def launched_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sharded_jobs.one_process("one")
        launch("fsdp2", "fsdp2_in_a_pipeline")
    return folder


@pytest.fixture
def runs(launched_folder, in_fresh_folder, monkeypatch):
    monkeypatch.chdir(launched_folder)


def assemble(run, name, step, kind):
    """The whole tensor, from each rank's last record. An element that no record has stays NaN."""
    last = {r["rank"]: r for r in run.records(name=name, step=step, kind=kind) if r["index"] == 0}
    whole = None
    for record in last.values():
        part = run.get(record, framework="torch").float()
        shard = record.get("attributes", {}).get("shard", {"shape": part.shape, "start": 0})
        whole = torch.full(shard["shape"], torch.nan) if whole is None else whole
        start = shard["start"] if "start" in shard else shard["offset"][0] * whole[0].numel()
        whole.view(-1)[start : start + part.numel()] = part.flatten()
    assert whole is not None, f"no {kind} of {name} at step {step}"
    return whole


def skips(path):
    return [event for event in cli_json("ls", path, "--events") if event["event"] == "skip"]


def assert_like_one_process(path, **tolerance):
    run, one = ringdump.open(path), ringdump.open("one")
    assert skips(path) == []
    assert {record["step"] for record in run.records()} == set(range(STEPS))
    series = [(name, kind) for name in NAMES for kind in ("param", "param_grad")]
    series += [(f"{name}.momentum_buffer", "optimizer_state") for name in NAMES]
    for step in range(STEPS):
        for name, kind in series:
            actual, expected = (assemble(r, name, step, kind) for r in (run, one))
            torch.testing.assert_close(
                actual, expected, **tolerance, msg=lambda text, at=(name, kind, step): f"{at}: {text}"
            )


@pytest.mark.parametrize(
    ("way", "passes"),
    [("every-pass", 2), ("offload", 2), ("unwaited", 1), ("unsynced", 1), ("stays-whole", 1), ("pipeline", 1)],
)
def test_fsdp2_gradients_are_read_only_once_they_are_reduced(runs, way, passes):
    assert_like_one_process(f"fsdp2-{way}")
    run = ringdump.open(f"fsdp2-{way}")
    assert len(run.records(name="middle.weight", kind="param_grad", step=1, rank=0)) == passes
    norms = run.records(kind="grad_norm", step=1, rank=0)
    assert len(norms) == passes
    assert all("partial" in norm["attributes"] for norm in norms)


def test_fsdp2_gives_the_sum_of_passes_whose_forwards_came_first(runs):
    run = ringdump.open("fsdp2-forwards-first")
    step = max(record["step"] for record in run.records())
    for name in NAMES:
        expected = assemble(ringdump.open("one"), name, 0, "param_grad")
        torch.testing.assert_close(assemble(run, name, step, "param_grad"), expected)


def test_a_gradient_that_was_never_safe_to_read_is_a_skip(runs):
    assert {event["name"] for event in skips("fsdp2-pipeline-never-stepped")} == set(NAMES)
