"""A NaN that one rank makes is traced to that rank, and in a replay to its line."""

import os
import sys
from dataclasses import replace

import launch
import pytest
from bugs import huge_rotary_table_on_the_last_rank, overflow_on_the_last_holder
from layouts import HEALTHY

STATS = ("data=stats",)


@pytest.mark.parametrize("name", ["ddp", "fsdp", "tp", "pp", "pp-interleaved", "fsdp-tp"])
def test_nan_names_the_rank_that_made_it(dumped, name):
    layout = replace(HEALTHY[name], steps=2)
    answer = launch.ask("nan", dumped(layout, overflow_on_the_last_holder, STATS))
    first = answer["first"]
    assert (first["name"], first["kind"]) == ("layers.3.feed_forward.w1", "output"), answer["summary"]
    assert first["step"] == 0
    assert first["rank"] == (0 if name == "pp-interleaved" else layout.ranks - 1), answer["summary"]


@pytest.mark.parametrize("name", ["pp", "pp-interleaved", "fsdp-pp"])
def test_a_healthy_pipeline_has_no_nan(dumped, name):
    answer = launch.ask("nan", dumped(HEALTHY[name]))
    assert answer["verdict"] == "finite", answer["summary"]


@pytest.mark.parametrize(
    "layout",
    [
        replace(HEALTHY["hsdp"], dtype="bfloat16", checkpoint="full", steps=2),
        replace(HEALTHY["fsdp"], compiler="aot_eager", steps=2),
    ],
    ids=["hsdp-bf16-checkpoint", "fsdp-compile"],
)
def test_one_process_replays_the_step_of_a_sharded_job(dumped, tmp_path, monkeypatch, layout):
    run = dumped(layout, huge_rotary_table_on_the_last_rank, (*STATS, "replay=true"))
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "STORE": f"file://{tmp_path}/store"}.items():
        monkeypatch.setenv(name, value)
    answer = launch.ask("replay", run, "--", sys.executable, launch.HERE / "titan.py", "one")
    assert answer["reproduced"], answer["summary"]
    assert answer["replay"]["rank"] == layout.ranks - 1
    assert "torchtitan" in answer["origin"]["file"].split(os.sep), answer["summary"]
    assert answer["origin"]["module"] == "layers.0.attention"
