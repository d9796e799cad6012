"""Parameters, gradients and updates that FSDP and DeepSpeed keep in shards, against those of one process."""

import importlib.util
import math
import os
import subprocess
import sys

import pytest
import sharded_jobs
import torch
from conftest import BUILD, cli_json
from sharded_jobs import LONG, STEPS, assemble

import ringdump

NAMES = [name for name, _ in sharded_jobs.Net().named_parameters()]
NARROW = {"rtol": 0.03, "atol": 0.02}


def launch(unedited, *scenarios):
    """`ringdump run` dumps the first, under its name. It steps aside when the others attach."""
    capture = f"capture={','.join(sharded_jobs.CAPTURE)}"
    run = [BUILD / "ringdump", "run", "-o", unedited, "--set", capture, "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*run, *torchrun, "--nproc-per-node=2", sharded_jobs.__file__, unedited, *scenarios]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[-6000:]


@pytest.fixture(scope="module")
def launched_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sharded_jobs.one_process("one")
        launch("unedited_fsdp1", "fsdp2", "fsdp2_in_a_pipeline", "two_stages", "fsdp1", "cancelled_bias", "cut_by_hand")
    return folder


@pytest.fixture
def runs(launched_folder, in_fresh_folder, monkeypatch):
    monkeypatch.chdir(launched_folder)


@pytest.fixture(scope="module")
def zero_runs(launched_folder):
    if importlib.util.find_spec("deepspeed") is None:
        pytest.skip("deepspeed is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(launched_folder)
        launch("unedited_zero_3", "zero")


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
        assert math.sqrt(whole_norm_squared(run, step)) == pytest.approx(
            one.get("grad_norm", step), rel=tolerance.get("rtol", 1e-5)
        )
    assert ringdump.check(path)["findings"] == []


def whole_norm_squared(run, step):
    last = {record["rank"]: record for record in run.records(kind="grad_norm", step=step)}
    squares = [float(run.get(record)) ** 2 for record in last.values()]
    return sum(squares) if "partial" in last[0].get("attributes", {}) else squares[0]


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


def test_the_norm_of_a_stage_is_partial(runs):
    norms = ringdump.open("two-stages").records(kind="grad_norm")
    assert {norm["attributes"]["partial"] for norm in norms} == {"of this rank's stages"}


@pytest.mark.parametrize("has_views", [False, True])
@pytest.mark.parametrize("way", ["full", "grad-op", "whole", "hybrid", "narrow", "no-sync"])
def test_fsdp1_gives_labelled_shards(runs, way, has_views):
    assert_like_one_process(f"fsdp1-{way}-{has_views}", **NARROW if way == "narrow" else {})


def test_the_updates_of_flat_shards_have_their_places(runs):
    run, one = ringdump.open("fsdp1-full-False"), ringdump.open("one")
    for name in NAMES:
        filters = {"name": name, "kind": "updated_param", "step": 1}
        (whole,), parts = one.records(**filters), run.records(**filters)
        assert [part["attributes"]["shard"]["shape"] for part in parts] == [whole["shape"]] * 2
        assert math.hypot(*(part["stats"]["l2"] for part in parts)) == pytest.approx(whole["stats"]["l2"], rel=1e-5)


def assert_faults_are_found(path):
    assert skips(path) == []
    found = {finding["check"]: sorted(finding["names"]) for finding in ringdump.check(path)["findings"]}
    assert found == {"no_gradient": ["unused.bias", "unused.weight"], "never_moves": ["last.bias", "last.weight"]}


def test_check_sees_the_updates_of_fsdp1(runs):
    assert_faults_are_found("fsdp1-faulty")


def test_check_knows_a_cancelled_bias_in_a_flat_shard(runs):
    answer = ringdump.check("cancelled-bias")
    assert answer["findings"] == []
    assert any("scores.bias" in line for line in answer["summary"])


def assert_unedited_job_is_like_one_process(scenario):
    assert {record["model"] for record in ringdump.open(scenario).records(kind="param")} == {"Net"}
    assert_like_one_process(scenario)


@pytest.mark.parametrize("path", ["fsdp1-full-False", "fsdp1-whole-True", "fsdp2-pipeline"])
def test_diff_joins_the_shards(runs, path):
    assert ringdump.diff("one", path, kind=["param", "param_grad"])["verdict"] == "close"


def test_fsdp1_under_ringdump_run(runs):
    assert_unedited_job_is_like_one_process("unedited_fsdp1")


def test_weights_that_are_cut_by_hand_have_their_places(runs):
    run = ringdump.open("cut-by-hand")
    for kind in ("param", "param_grad", "updated_param", "optimizer_state"):
        shards = [record["attributes"]["shard"] for record in run.records(kind=kind, rank=1, step=1)]
        assert {(*shard["shape"], *shard["offset"]) for shard in shards} == {(6, 4, 3, 0), (6, 3)}
    assert all("partial" in norm["attributes"] for norm in run.records(kind="grad_norm"))


@pytest.mark.parametrize("way", ["0", "1", "2", "3", "2-round-robin"])
def test_deepspeed_gives_labelled_shards(zero_runs, runs, way):
    assert_like_one_process(f"zero-{way}")
    rates = ringdump.open(f"zero-{way}").records(kind="rate", rank=0, step=1)
    assert [rate["index"] for rate in rates] == [0, 1]


@pytest.mark.parametrize("way", ["0-bf16", "1-bf16", "2-bf16", "3-bf16", "1-f32-sums", "2-scaled"])
def test_deepspeed_in_16_bits_gives_what_its_masters_get(zero_runs, runs, way):
    assert_like_one_process(f"zero-{way}", **NARROW)
    assert ringdump.open(f"zero-{way}").get("loss", 0, rank=0, call=0, framework="torch") < 2


@pytest.mark.parametrize("stage", range(4))
def test_check_sees_the_updates_of_deepspeed(zero_runs, runs, stage):
    assert_faults_are_found(f"zero-{stage}-faulty")


def test_a_step_that_deepspeed_skips_is_counted(zero_runs, runs):
    run, events = ringdump.open("zero-overflows"), cli_json("ls", "zero-overflows", "--events")
    assert skips("zero-overflows") == []
    assert any("scaler" in event["event"] for event in events)
    assert {record["step"] for record in run.records(kind="loss")} == set(range(LONG))
    assert 0 < min(record["step"] for record in run.records(kind="param_grad")) < LONG


def test_a_gradient_that_deepspeed_never_steps_with_is_a_skip(zero_runs, runs):
    assert {event["name"] for event in skips("zero-never-stepped")} == set(NAMES)


def test_deepspeed_under_ringdump_run(zero_runs, runs):
    assert_unedited_job_is_like_one_process("unedited_zero_3")
