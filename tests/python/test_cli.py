import csv
import io
import os
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json, replay
from safetensors.numpy import save_file

HOSTILE = '=cmd|"a,b"\x1b[2J\n\u202e層'


@pytest.fixture(autouse=True)
def run(in_fresh_folder):
    tensors = {
        "layers.0.w": np.array([[1, -2, 0], [np.nan, np.inf, 4]], np.float32),
        "layers.1.w": np.array([2**64 - 1, 3], np.uint64),
        "a[0]": np.array([1 + 2j], np.complex64),
        HOSTILE: np.array([np.nan], np.float16),
    }
    save_file(tensors, "in.safetensors")
    replay("in.safetensors", "run", steps=3)


def test_ls_filters_and_keeps_execution_order():
    records = cli_json("ls", "run")
    assert [r["seq"] for r in records] == list(range(12))
    keys = "rank attempt step seq model name kind index call dtype shape nbytes has_data file key stats"
    assert set(keys.split()) <= set(records[0])
    assert len(cli_json("ls", "run", "--step", "1", "--name", "layers.*")) == 2
    assert len(cli_json("ls", "run", "--step=1-2", "--name", "a[0]", "--kind", "tensor")) == 2
    assert "no record matches" in cli("ls", "run", "--step", "9").stderr


def test_stats_cover_the_finite_values_and_integers_are_exact():
    stats = {r["name"]: r["stats"] for r in cli_json("stats", "run", "--step", "0")}
    del stats["layers.0.w"]["hash"]
    expected = {"min": -2, "max": 4, "mean": 0.75, "l2": 21**0.5, "nan": 1, "pos_inf": 1, "neg_inf": 0, "zeros": 1}
    assert stats["layers.0.w"] == expected
    assert stats["layers.1.w"]["max"] == 2**64 - 1
    assert list(stats["a[0]"]) == ["hash"]
    assert stats[HOSTILE]["min"] is None


def test_names_stay_text():
    for args in [("ls", "run"), ("stats", "run"), ("show", "run", HOSTILE), ("ls", "run", "--json")]:
        assert not set("\x1b\u202e") & set(cli(*args).stdout)
    lines = cli("ls", "run").stdout.splitlines()
    assert len(lines) == 13
    assert len({line.index("tensor") + line.count("層") for line in lines[1:]}) == 1
    rows = list(csv.DictReader(io.StringIO(cli("stats", "run", "--csv", "--step", "0").stdout)))
    assert {r["name"]: r["min"] for r in rows} == {"layers.0.w": "-2", "layers.1.w": "3", "a[0]": "", "'" + HOSTILE: ""}


def test_show_prints_values_and_suggests_a_name():
    assert cli_json("show", "run", "layers.0.w", "--step", "1")[0]["values"] == [1, -2, 0, "nan", "inf", 4]
    assert [(r["step"], r["values"]) for r in cli_json("show", "run", "a[0]")] == [(2, [1, 2])]
    assert "F32 [2, 3]" in cli("show", "run", "layers.0.w").stdout
    assert "nearest name is layers.1.w" in cli("show", "run", "layer.1.w", status=2).stderr
    assert "from step 0 to 2" in cli("show", "run", "layers.1.w", "--step", "7", status=2).stderr


def test_exit_status_tells_clean_from_incomplete_from_damaged():
    assert cli_json("verify", "run")[0]["verdict"] == "clean"
    assert "nothing to recover" in cli("recover", "run").stdout
    index, segment = Path("run/rank-00000/000001.index"), Path("run/rank-00000/000001.safetensors")
    os.truncate(index, index.stat().st_size - 1)
    assert "cut short" in cli("verify", "run", status=3).stdout
    cli("ls", "run", "--step", "9", status=3)
    assert cli_json("recover", "run")[0]["recovered"][0]["lost"] == 0
    segment.write_bytes(segment.read_bytes()[:-1] + b"\x55")
    assert "fail their checksum" in cli("verify", "run", status=1).stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Usage"),
        (["list"], 'no command "list"'),
        (["ls"], "ls takes RUN"),
        (["ls", "nowhere"], "No such file"),
        (["ls", "."], "is not a run"),
        (["ls", "run", "--step", "5-3"], '--step cannot be "5-3"'),
        (["ls", "run", "--step"], "needs a value"),
        (["verify", "run", "--csv"], "--csv is not a flag"),
        (["doctor", "nowhere"], "create a file in nowhere"),
    ],
)
def test_misuse_is_explained(args, words):
    assert words in cli(*args, status=2).stderr


def test_doctor_advises_on_each_lack_and_leaves_nothing():
    os.mkdir("disk")
    (report,) = cli_json("doctor", "disk")
    assert {"io_uring", "O_DIRECT", "memlock", "disk", "cuda", "opencl"} <= {c["name"] for c in report["checks"]}
    assert all(c["ok"] or c["advice"] for c in report["checks"])
    assert report["write_bytes_per_second"] > 0
    assert not os.listdir("disk")
