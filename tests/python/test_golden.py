"""A run of each released format version, and what its release said of it. Neither may ever change."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import ROOT, cli, cli_json

import ringdump


def listing(name):
    return [json.loads(line) for line in (ROOT / f"tests/golden/{name}.jsonl").read_text().splitlines()]


def assert_has_all_of(got, wanted):
    """A later release may add keys."""
    assert [{key: new[key] for key in old} for old, new in zip(wanted, got, strict=True)] == wanted


@pytest.mark.parametrize("reopened", [False, True])
def test_format_1(reopened):
    shutil.copytree(ROOT / "tests/golden/v1", "run")
    wanted = listing("v1")
    if reopened:
        for rank in (0, 1):
            ringdump.Dumper("run", rank=rank).close()
        wanted = json.loads(json.dumps(wanted).replace(".partial", ".safetensors"))
    got = cli_json("ls", "run", "--attempt", "all") + cli_json("ls", "run", "--events")
    assert_has_all_of(got, wanted)
    assert "incomplete: checked 28 records" in cli("verify", "run", status=3).stdout
    run = ringdump.open("run")
    for record in run.records(model="net"):
        values = run.get(record["name"])
        np.testing.assert_array_equal(values, np.array([[1, 2, 4], [8, 16, 32]]).astype(values.dtype))
    assert [run.get("loss", 2, attempt=0), run.get("loss", 3), run.get("loss", rank=1).sum()] == [1, 3, 10]
    assert run.attachment("graph") == b"x -> y"
    assert ringdump.nan("run")["first"]["name"] == "odd é\n"


class Net(torch.nn.Module):
    """The model of the run `v1-training`."""

    def __init__(self):
        super().__init__()
        self.layer, self.unused = torch.nn.Linear(2, 2), torch.nn.Linear(1, 1, bias=False)
        self.register_buffer("shift", torch.ones(2))

    def forward(self, x):
        return (self.layer(x) + self.shift).log()


def test_format_1_with_operators_updates_and_a_saved_step():
    """Release 0.2.0 wrote it. Rank 0 saved its failing step, and rank 1 recorded its operators."""
    shutil.copytree(ROOT / "tests/golden/v1-training", "run")
    wanted = listing("v1-training")
    got = cli_json("ls", "run", "--step", "3") + cli_json("ls", "run", "--events")
    assert_has_all_of(got, wanted)
    assert "clean: checked 234 records" in cli("verify", "run").stdout
    assert ringdump.open("run").get("shift", 0, rank=0).tolist() == [1, 1]
    origin = ringdump.nan("run")["origin"]
    assert (origin["op"], origin["file"], origin["line"]) == ("aten.log.default", "job.py", 11)
    findings = [(finding["check"], finding["names"]) for finding in ringdump.check("run")["findings"]]
    assert findings == [("same_batch", ["Net"]), ("no_gradient", ["unused.weight"])]
    assert ringdump.replay("run", Net(), rank=0)["origin"]["op"] == "aten.log.default"


def test_format_1_with_phases_places_histograms_and_rows():
    """Release 0.3.0 wrote it. Two ranks trained by themselves, and stored their real rows in bf16."""
    shutil.copytree(ROOT / "tests/golden/v1-facts", "run")
    got = cli_json("ls", "run", "--step", "1", "--rank", "1") + cli_json("ls", "run", "--events")
    assert_has_all_of(got, listing("v1-facts"))
    assert "clean: checked 150 records" in cli("verify", "run").stdout
    run = ringdump.open("run")
    assert run.get("slices").tolist() == [[0, 0], [1, 1]]
    assert run.get("terms").tolist() == [3, 3]
    assert run.get("embed", 1, rank=0, phase="evaluation").shape == (5, 4)
    origin = run.rows("embed", step=0).origin(slice(None))
    assert origin["token"].tolist() == [1, 2, 3, 4, 5, 6, 7, 1, 2]
    assert origin["position"].tolist() == [0, 1, 0, 1, 2, 0, 0, 1, 2]
    assert origin["sample"].tolist() == ["doc 0 é"] * 2 + [10] * 3 + ["doc 1 é"] + [11] * 3
    assert ringdump.nan("run")["token"] == {"sequence": 0, "id": "request", "position": 2, "token": 7, "sampled": True}
    assert [finding["check"] for finding in ringdump.check("run")["findings"]] == ["replica_drift"]
