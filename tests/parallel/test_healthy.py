"""A healthy job has no skips, is close to one process with no flags, and passes `check`, in any layout."""

import os
import subprocess
import sys
from dataclasses import replace

import launch
import pytest
from layouts import BATCH, HEALTHY, TOKENS

every_layout = pytest.mark.parametrize("layout", HEALTHY.values(), ids=HEALTHY)


@every_layout
def test_the_trainer_itself_logs_the_gradient_norms_of_one_process(dumped, layout):
    """This is how we know, without ringdump, that the layout is healthy."""
    expected = launch.logged_norms(dumped(layout.one_process()))
    assert len(expected) == layout.steps
    assert launch.logged_norms(dumped(layout)) == pytest.approx(expected, 1e-5 if layout.dtype == "float32" else 0.02)


@every_layout
def test_nothing_is_skipped(dumped, layout):
    answer = launch.ask("info", dumped(layout))
    assert answer["verdict"] == "complete", answer["summary"]
    assert answer["covered"]["ranks"] == layout.ranks


@every_layout
def test_it_is_close_to_one_process(dumped, layout):
    answer = launch.ask("diff", dumped(layout.one_process()), dumped(layout))
    assert answer["verdict"] == "close", answer["summary"]


@every_layout
def test_check_is_clean(dumped, layout):
    answer = launch.ask("check", dumped(layout))
    assert answer["verdict"] == "clean", answer["summary"]


def test_ring_attention_is_close_to_one_process(dumped):
    layout = replace(HEALTHY["cp"], ring=True)
    try:
        run = dumped(layout)
    except launch.JobFailed as failure:
        if "_scaled_dot_product_flash_attention_for_cpu.default does not have a sharding strategy" not in str(failure):
            raise
        pytest.skip("torch's ring attention has no CPU kernel, so context parallelism is tested with gathered keys")
    answer = launch.ask("diff", dumped(layout.one_process()), run)
    assert answer["verdict"] == "close", answer["summary"]


def test_torchrun_gives_the_same_run_as_our_fork_server(dumped, runs):
    layout = HEALTHY["tp"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={layout.ranks}"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={launch.free_port()}"]
    job = [*torchrun, *rendezvous, launch.HERE / "titan.py", "tp"]
    command = [*launch.RINGDUMP, "run", "-o", runs / "torchrun", "--", *job]
    subprocess.run(command, env=os.environ | launch.ENVIRONMENT, check=True, timeout=launch.LIMIT_S)
    answer = launch.ask("diff", dumped(layout), runs / "torchrun", "--exact")
    assert answer["verdict"] == "identical", answer["summary"]


@pytest.mark.parametrize(("name", "factor"), [("pp", BATCH * TOKENS), ("ddp", 1 / 2)])
def test_torchtitans_own_mistakes_in_scaling_are_found(dumped, name, factor):
    layout = replace(HEALTHY[name], corrected=False)
    one, parallel = dumped(layout.one_process()), dumped(layout)
    assert launch.logged_norms(parallel)[0] == pytest.approx(launch.logged_norms(one)[0] * factor, 1e-4)
    answer = launch.ask("diff", one, parallel)
    assert answer["verdict"] == "different", answer["summary"]
    assert answer["first"]["step"] == 0
    assert answer["first"]["kind"] == "clip"
    assert any(f"were {factor:.4g} times as far" in sentence for sentence in answer["summary"]), answer["summary"]
