"""What a replay and its saved step may touch: the disk, the job's config, and other runs."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import cli, cli_json
from failing_jobs import OPTIONS, Net, divided, train

import ringdump
from ringdump._torch.replay import storage

pytestmark = pytest.mark.filterwarnings("ignore:step . could not be saved")


def attachments_of(run):
    """Their names, once it is checked that the files are just those."""
    events = [event for event in ringdump.open(run).events() if event["event"] == "attachment"]
    assert {Path(run, event["file"]) for event in events} == set(Path(run).glob("rank-*/*.attachment"))
    return [event["name"] for event in events]


def used_bytes(run):
    return sum(path.stat().st_blocks * 512 for path in Path(run).rglob("*"))


# Saving.


def test_a_step_that_is_over_max_disk_leaves_nothing_and_says_why(monkeypatch):
    monkeypatch.setattr(storage, "_PIECE_BYTES", 1 << 20)
    train("run")
    train("run", "large", options={"max_disk": "32MiB"})
    assert not any(name.startswith("replay/2/1") for name in attachments_of("run"))
    with pytest.raises(ValueError, match=r"step 2 of .* could not be saved for a replay: .* an eighth of max_disk"):
        ringdump.replay("run", Net("large"))
    assert ringdump.replay("run", Net(), step=2)["reproduced"]


@pytest.mark.filterwarnings("ignore:training goes on")
def test_no_attachment_goes_below_min_free_and_the_job_goes_on():
    train("run", options={"min_free": 2 * shutil.disk_usage(".").total})
    assert attachments_of("run") == []
    assert ringdump.open("run").steps == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"could not be saved for a replay: .* less than min_free"):
        ringdump.replay("run", Net())


@pytest.mark.parametrize("error", [TypeError, KeyboardInterrupt])
def test_a_save_that_fails_midway_leaves_no_piece(monkeypatch, error):
    def fail(state):
        assert len(list(Path("run").glob("*/*.attachment"))) == 3
        raise error("no luck")

    monkeypatch.setattr(storage, "_PIECE_BYTES", 16)
    monkeypatch.setattr(storage, "random_states_as_json", fail)
    with ringdump.Dumper("run", **OPTIONS) as d, pytest.raises(error):
        storage.write(d._core, {"step": 5, "random": object()}, [(torch.ones(10), (1,))])
    assert attachments_of("run") == []
    assert cli_json("verify", "run")[0]["problems"] == []
    with pytest.raises(ValueError, match=r"step 5 .* could not be saved for a replay: .*no luck"):
        ringdump.replay("run", Net())


def test_records_make_way_for_a_large_attachment():
    quota = 256 << 20
    with ringdump.Dumper("run", max_disk=quota, segment_size="4MiB") as d:
        for _ in range(260):
            d.step()
            d.dump("x", np.zeros(1 << 20, np.uint8))
        d.flush()
        assert used_bytes("run") > quota - (31 << 20)
        d.attach("large", bytes(31 << 20))
        assert used_bytes("run") <= quota
    assert cli_json("verify", "run", status=3)[0]["problems"] == []


# Replaying.


def test_a_replay_takes_nothing_from_the_environment(monkeypatch):
    train("run")
    config = {"ringdump": {"steps": "9", "rank": 3, "on_nonfinite": "raise", "file_mode": "0666", "replay": True}}
    Path("config.json").write_text(json.dumps(config))
    for name, value in {"RINGDUMP_CONFIG": "config.json", "RANK": "5", "WORLD_SIZE": "many"}.items():
        monkeypatch.setenv(name, value)
    answer = ringdump.replay("run", Net())
    assert answer["reproduced"]
    assert answer["origin"]["op"] == "aten.log.default"
    assert os.listdir("run/replay") == ["rank-00000"]
    assert os.stat("run/replay").st_mode & 0o777 == 0o700


class Tapped(torch.nn.Linear):
    dumper = None

    def forward(self, x):
        self.dumper.dump("by hand", x)
        return ringdump.tap("tapped", super().forward(x))


@pytest.mark.parametrize("on_same_model", [True, False])
def test_an_open_dumper_sees_nothing_of_a_replay(on_same_model):
    def job(path, replays):
        torch.manual_seed(0)
        model, other = Tapped(2, 2), Tapped(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        with ringdump.attach(model, path, operators=True, optimizer=optimizer, **OPTIONS) as d:
            model.dumper = other.dumper = d
            for step in range(4):
                output = model(torch.ones(2))
                (output.sum() + (output.detach() - 9).sqrt().sum() if step == 1 else output.sum()).backward()
                if step == 1:
                    d.trigger()
                optimizer.step()
                if replays and step == 2:
                    d.flush()
                    assert ringdump.replay(path, model if on_same_model else other)["replay"]["equal"] > 0
                ringdump.tap("between", output)
        run = ringdump.open(path)
        records = [(r["step"], r["name"], r["kind"], r["call"], r["stats"]["hash"]) for r in run.records()]
        return records, sorted(event["event"] for event in run.events())

    assert job("run", replays=True) == job("plain", replays=False)
    assert "tapped" in ringdump.open("run/replay").names


def test_a_replay_under_the_launcher_is_no_part_of_its_run():
    train("failed")
    script = f"""
import sys; sys.path.append({str(Path(__file__).parent)!r})
import torch, ringdump, failing_jobs
model = torch.nn.Linear(2, 2)
model(torch.ones(2))
assert ringdump.replay("failed", failing_jobs.Net())["reproduced"]
model(torch.ones(2))
"""
    cli("run", "-o", "launched", "--", sys.executable, "-c", script)
    assert os.listdir("launched") == ["rank-00000"]
    assert ringdump.open("launched").steps == [0, 1]


def test_an_output_must_be_new_or_hold_replays_of_the_same_run():
    train("run")
    train("other")
    ringdump.replay("other", Net(), output="of other")
    for output in ("other", "of other", "other/replay"):
        with pytest.raises(ValueError, match="another run"):
            ringdump.replay("run", Net(), output=output)
    assert os.listdir("other") == ["rank-00000"]
    os.rename("other", "moved")
    assert ringdump.replay("moved", Net(), output="of other")["reproduced"]


def test_repro_takes_the_latest_replay():
    def op_of(*arguments):
        shutil.rmtree("out", ignore_errors=True)
        return cli_json("repro", *arguments, "-o", "out")[0]["origin"]["op"]

    train("run", options={"rank": 0})
    train("run", loss_of=divided, options={"rank": 1})
    for rank, op in ((0, "aten.log.default"), (1, "aten.div.Tensor"), (0, "aten.log.default")):
        ringdump.replay("run", Net(), rank=rank)
        assert op_of("run") == op
        assert op_of("run/replay") == op
    assert op_of("run", "--rank", "1", "--attempt", "0") == "aten.div.Tensor"
    assert "has no replay of that" in cli("repro", "run/replay", "--step", "1", "-o", "none", status=2).stderr
