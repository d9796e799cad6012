import json
import subprocess
import time
from pathlib import Path

import numpy as np
from conftest import BUILD, cli, cli_json, replay
from safetensors.numpy import save_file


def test_check_config_says_what_will_be_dumped():
    entry = {"model_name": "resnet", "layer": ["conv1"], "opname_range": [{"begin": "a", "end": "b"}]}
    dump = {"dump_path": "out", "dump_level": "op", "dump_step": "0|5-10", "dump_list": [entry], "dump_mod": "all"}
    Path("acl.json").write_text(json.dumps({"dump": dump}))
    words = cli("check-config", "acl.json").stdout
    assert "In the model resnet: the ops conv1, and the ops from a to b." in words
    assert "Steps: 0, 5 to 10." in words
    assert "warning: dump_mod: unknown key, ignored; the nearest known one is dump_mode" in words
    assert not Path("out").exists()


def test_check_config_tells_invalid_from_unreadable_from_empty():
    Path("c.json").write_text('{"dump": {"dump_path": "p", "dump_list": [{"layer": []}]}}')
    (report,) = cli_json("check-config", "c.json", status=1)
    assert (report["valid"], report["code"]) == (False, 100009)
    assert "dump_list[0].layer" in report["error"]
    Path("c.json").write_text("{}", encoding="utf-16")
    assert "UTF-8" in cli("check-config", "c.json", status=1).stdout
    Path("c.json").write_text("{}")
    assert cli_json("check-config", "c.json")[0]["dumps"] is False
    assert "No such file" in cli("check-config", "none.json", status=2).stderr


def test_the_environment_steers_a_program():
    save_file({"a": np.ones(3), "b": np.ones(3)}, "in")
    Path("c.json").write_text('{"ringdump": {"include": ["a", "c"], "every": 2, "data": "stats"}}')
    assert '"c" matched nothing' in replay("in", "run", steps=4, env={"RINGDUMP_CONFIG": "c.json"}).stderr
    assert [(r["step"], r["name"], r["has_data"]) for r in cli_json("ls", "run")] == [(0, "a", False), (2, "a", False)]
    assert not list(Path("run").glob("*/*.safetensors"))
    assert "matched nothing" in cli("verify", "run").stdout


def test_stats_follow_prints_each_record_once():
    save_file({"a": np.ones(3)}, "in")
    with subprocess.Popen([BUILD / "ringdump-bench", "replay", "in", "--out", "run", "--steps", "200000"]):
        while not Path("run/rank-00000/000001.index").exists():
            time.sleep(0.001)
        lines = cli("stats", "run", "--follow", "--csv").stdout.splitlines()
    assert [line.split(",")[2] for line in lines] == ["step", *map(str, range(200000))]
