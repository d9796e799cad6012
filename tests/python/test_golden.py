"""A run of each released format version, and what its release said of it. Neither may ever change."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT, cli, cli_json

import ringdump


@pytest.mark.parametrize("reopened", [False, True])
def test_format_1(reopened):
    shutil.copytree(ROOT / "tests/golden/v1", "run")
    wanted = [json.loads(line) for line in (ROOT / "tests/golden/v1.jsonl").read_text().splitlines()]
    if reopened:
        for rank in (0, 1):
            ringdump.Dumper("run", rank=rank).close()
        wanted = json.loads(json.dumps(wanted).replace(".partial", ".safetensors"))
    got = cli_json("ls", "run", "--attempt", "all") + cli_json("ls", "run", "--events")
    assert [{key: new[key] for key in old} for old, new in zip(wanted, got, strict=True)] == wanted
    assert "incomplete: checked 28 records" in cli("verify", "run", status=3).stdout
    run = ringdump.open("run")
    for record in run.records(model="net"):
        values = run.get(record["name"])
        np.testing.assert_array_equal(values, np.array([[1, 2, 4], [8, 16, 32]]).astype(values.dtype))
    assert [run.get("loss", 2, attempt=0), run.get("loss", 3), run.get("loss", rank=1).sum()] == [1, 3, 10]
    assert run.attachment("graph") == b"x -> y"
    assert ringdump.nan("run")["first"]["name"] == "odd é\n"
