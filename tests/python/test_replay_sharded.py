"""A step of an FSDP2 job is replayed in one process, from the shards that each rank saved."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from conftest import BUILD
from failing_jobs import BAD_STEP, OPTIONS, Net

import ringdump

pytestmark = pytest.mark.skipif(torch.__version__ < "2.6", reason="FSDP2 is public from torch 2.6 on")
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="module")
def jobs():
    import failing_shards

    return failing_shards


@pytest.fixture(scope="module")
def runs(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    environments = [os.environ | ENVIRONMENT | {"RANK": str(rank), "WORLD_SIZE": "2"} for rank in range(2)]
    ranks = [subprocess.Popen([sys.executable, jobs.__file__, "store"], cwd=folder, env=env) for env in environments]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture
def world_of_one():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def assert_traced(answer, origin):
    assert answer["reproduced"], answer["summary"]
    assert (answer["replay"]["rank"], answer["replay"]["step"]) == (1, BAD_STEP)
    assert answer["replay"]["equal"] >= 4
    assert answer["origin"]["source"].endswith(f"# origin: {origin}")


@pytest.mark.parametrize(
    ("name", "origin"), [("forward", "log"), ("backward", "sqrt"), ("bf16", "log"), ("accumulation", "log")]
)
def test_the_failing_rank_is_replayed_on_a_plain_model(runs, name, origin):
    assert_traced(ringdump.replay(runs / name, Net()), origin)


def test_a_shard_may_be_empty(runs):
    assert_traced(ringdump.replay(runs / "empty shard", Net(width=1)), "log")


def test_a_large_model_is_saved_before_its_update(runs, jobs):
    assert_traced(ringdump.replay(runs / "large", jobs.Large()), "log")


def test_a_rank_that_sees_the_nan_a_step_later_still_gives_its_shards(runs, jobs):
    triggers = [event for event in ringdump.open(runs / "late rank").events() if event["event"] == "trigger"]
    assert {event["rank"]: event["first_step"] for event in triggers} == {0: BAD_STEP + 1, 1: BAD_STEP}
    assert_traced(ringdump.replay(runs / "late rank", jobs.Tied()), "root")


def test_a_healthy_rank_is_not_said_to_have_failed(runs):
    answer = ringdump.replay(runs / "forward", Net(), rank=0, output="again")
    assert not answer["reproduced"]
    assert "try another rank" in answer["replay"]["difference"]


def test_the_rank_whose_shards_are_missing_is_named(runs):
    with pytest.raises(ValueError, match="without the shards of rank 0: no trigger fired there"):
        ringdump.replay(runs / "one rank", Net())


def test_a_given_model_may_be_sharded_and_trains_on(runs, jobs, world_of_one):
    model = jobs.shard(Net().eval())
    before = model(torch.ones(2, 4))
    before.sum().backward()
    assert_traced(ringdump.replay(runs / "bf16", model, output="again"), "log")
    assert torch.equal(model(torch.ones(2, 4)), before)


def test_the_command_replays_with_the_jobs_own_script_as_one_process(runs, jobs):
    shutil.copytree(runs / "forward", "run", ignore=shutil.ignore_patterns("replay"))
    command = [BUILD / "ringdump", "replay", "run", "--json", "--", sys.executable, jobs.__file__, "store"]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1, done.stderr
    assert_traced(json.loads(done.stdout), "log")


def test_a_tensor_parallel_model_is_refused_and_trains_on(world_of_one):
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    model = parallelize_module(Net(), dist.init_device_mesh("cpu", (1,)), {"last": ColwiseParallel()})
    with pytest.warns(ringdump.DumpWarning, match="under FSDP2 alone"), ringdump.attach(model, "run", **OPTIONS):
        model(torch.ones(2, 4)).sum().backward()
    assert model.last.bias.grad is not None
