"""`ringdump run`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, cli

import ringdump

SMALL = ["--set", "arena_size=8MiB", "--set", "staging_size=1MiB"]
PROGRAMS = {"C": [BUILD / "ringdump"], "wheel": [sys.executable, "-m", "ringdump"]}

TRAIN = """
import os, sys
import torch
from torch import nn

class PerceptualLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Linear(2, 2).requires_grad_(False)

    def forward(self, x):
        return self.features(x).sum()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)

    def forward(self, input_ids):
        return self.fc(input_ids)

assert sys.modules["sitecustomize"].MINE
os.chdir("site")
net, critic, perceptual = Net(), nn.Linear(2, 1), PerceptualLoss()
for step in range(3):
    y = net(input_ids=torch.full((1, 3), float(step)))
    (nn.MSELoss()(y, torch.zeros(1, 2)) + perceptual(y) + critic(y).sum()).backward()
"""

ATTACH_LATE = """
import ringdump
with ringdump.attach(net, "../own", arena_size="8MiB", staging_size="1MiB"):
    net(torch.ones(1, 3))
nn.Linear(1, 1)(torch.ones(1))
sys.exit(5)
"""


@pytest.fixture
def own_site():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MINE = True\n")
    folders = [os.path.abspath("site"), str(Path(ringdump.__file__).parents[1])]
    return {"PYTHONPATH": os.pathsep.join(folders)}


def test_it_dumps_each_model_until_the_script_attaches_by_itself(own_site):
    Path("train.py").write_text(TRAIN + ATTACH_LATE)
    done = cli("run", "-o", "my run", *SMALL, "--json", "--", sys.executable, "train.py", env=own_site, status=5)
    assert [run["path"] for run in json.loads(done.stdout)["runs"]] == ["my run/model-2-Linear", "my run"]
    assert done.stderr.endswith("steps 0 to 2, on 1 rank. Next: ringdump info 'my run'\n")
    assert "stops here" in done.stderr
    assert "Warning" not in done.stderr
    run = ringdump.open("my run")
    assert run.status()["complete"]
    assert run.stack("Net", kind="input").tolist() == [[[0] * 3], [[1] * 3], [[2] * 3]]
    assert len(run.records(kind="param_grad")) == 6
    assert ringdump.open("my run/model-2-Linear").steps == [0, 1, 2]
    assert ringdump.open("own").steps == [0]
    assert "input (input_ids)" in cli("ls", "my run").stdout
    assert "input (input_ids)" in cli("stats", "my run", "--sort", "l2").stdout
    assert run.table(kind="input")["path"].to_pylist() == ["input_ids"] * 3
    assert "flow" not in cli("show", "my run", "fc").stdout
    cli("verify", "my run")


def test_it_dumps_each_rank_of_torchrun(own_site):
    Path("train.py").write_text(TRAIN)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    options = [*SMALL, "--set", "capture=output", "--set", "model_name=Mine"]
    done = cli("run", "-o", "run", *options, *torchrun, "--nproc-per-node", 2, "train.py", env=own_site)
    assert done.stderr.endswith("on 2 ranks. Next: ringdump info run\n")
    info = ringdump.info("run")
    assert (info["verdict"], info["models"], list(info["kinds"])) == ("complete", ["Mine"], ["output"])


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("script, status", [("trap 'exit 7' TERM", 7), (":", -signal.SIGTERM)])
def test_it_passes_on_a_signal_and_ends_as_the_command_does(program, script, status):
    os.mkdir("scratch")
    command = [*PROGRAMS[program], "run", "-o", "run", "sh", "-c", f"{script}; echo up; while :; do sleep 0.05; done"]
    env = {**os.environ, "TMPDIR": "scratch"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env) as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        assert "dumped nothing" in process.stderr.read()
    assert process.returncode == status
    assert os.listdir() == ["scratch"]
    assert os.listdir("scratch") == []


@pytest.mark.parametrize(
    "args, status, words",
    [
        (["--set", "maxdisk=1", "touch", "ran"], 2, "max_disk"),
        (["--set", "data", "touch", "ran"], 2, "--set cannot be"),
        (["--set", "config=absent.json", "touch", "ran"], 2, "absent.json"),
        ([], 2, "run takes -- COMMAND"),
        (["./absent"], 127, "No such file"),
    ],
)
def test_a_mistake_stops_it_before_the_command(args, status, words):
    assert words in cli("run", "-o", "run", *args, status=status).stderr
    assert os.listdir() == []
