"""`ringdump run`."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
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
    assert [run["path"] for run in json.loads(done.stdout)["runs"]] == ["my run"]
    assert done.stderr.endswith("steps 0 to 2, on 1 rank. Next: ringdump info 'my run'\n")
    assert "stops here" in done.stderr
    assert "Warning" not in done.stderr
    run = ringdump.open("my run")
    assert run.status()["complete"]
    assert run.stack("Net", kind="input").tolist() == [[[0] * 3], [[1] * 3], [[2] * 3]]
    assert len(run.records(kind="param_grad", model="Net")) == 6
    assert [r["step"] for r in run.records(model="Linear", kind="output")] == [0, 1, 2]
    assert ringdump.open("own").steps == [0]
    assert "input (input_ids)" in cli("ls", "my run").stdout
    assert "input (input_ids)" in cli("stats", "my run", "--sort", "l2").stdout
    assert run.table(kind="input", model="Net")["path"].to_pylist() == ["input_ids"] * 3
    assert "flow" not in cli("show", "my run", "fc").stdout
    cli("verify", "my run")


def test_it_dumps_each_rank_of_torchrun(own_site):
    Path("train.py").write_text(TRAIN)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    options = [*SMALL, "--set", "capture=['output']", "--set", "model_name=Mine", "--set", "operators=False"]
    done = cli("run", "-o", "run", *options, *torchrun, "--nproc-per-node", 2, "train.py", env=own_site)
    assert done.stderr.endswith("on 2 ranks. Next: ringdump info run\n")
    info = ringdump.info("run")
    assert (info["verdict"], info["models"], list(info["kinds"])) == ("complete", ["Mine", "Linear"], ["output"])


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
        (["--set", "operator=True", "touch", "ran"], 2, "the nearest is operators"),
        (["--set", "operators=yes", "touch", "ran"], 2, "operators: must be true or false"),
        (["--set", "capture=outputs", "touch", "ran"], 2, '"outputs" is not one of "input", "output"'),
        (["--set", "capture=['output', 'workspace']", "touch", "ran"], 2, '"workspace" is not one of'),
        (["--set", "capture=[]", "touch", "ran"], 2, "not empty"),
        (["--set", "model_name=" + "x" * 4097, "touch", "ran"], 2, "model_name"),
        (["--set", "include=['a', 'b'", "touch", "ran"], 2, "a bracket is missing"),
        (["--set", "every=1e-1", "touch", "ran"], 2, "every: must be a whole number"),
        (["--set", "every=[1]", "touch", "ran"], 2, "every: must be a whole number"),
        (["--set", "steps=range(5, 5)", "touch", "ran"], 2, "not empty"),
        (["--set", "steps=range(0, 1e18, 2)", "touch", "ran"], 2, "more than 1024"),
        (["--set", "data=stats", "--set", "data=tensor", "touch", "ran"], 2, "only once"),
        (["--set", "steps=1", "--set", "steps=None", "touch", "ran"], 2, "None cannot be added"),
        (["--set", "rank=2", "--set", "world_size=2", "touch", "ran"], 2, "ranks count from 0"),
        ([], 2, "run takes -- COMMAND"),
        (["./absent"], 127, "No such file"),
    ],
)
def test_a_mistake_stops_it_before_the_command(args, status, words):
    assert words in cli("run", "-o", "run", *args, status=status).stderr
    assert os.listdir() == []


@pytest.mark.parametrize(
    "output, env, words",
    [
        ("run", {"RINGDUMP_CONFIG": "file"}, "RINGDUMP_CONFIG: file: line 1"),
        ("run", {"RANK": "first"}, "the variable RANK"),
        ("run", {"TMPDIR": "file"}, "create a folder in"),
        ("", {}, "path is empty"),
        ("file", {}, "Not a directory"),
        ("file/a/b", {}, "Not a directory"),
        ("dangling", {}, "No such file"),
        ("a/" + "b" * 256, {}, "too long"),
    ],
)
def test_unusable_surroundings_stop_it_before_the_command(output, env, words):
    Path("file").write_text("text")
    os.symlink("absent", "dangling")
    assert words in cli("run", "-o", output, "touch", "ran", env=env, status=2).stderr
    assert sorted(os.listdir()) == ["dangling", "file"]


@pytest.mark.parametrize(
    "settings, keywords",
    [
        (["operators=True", "stats=False", "replay=on"], {"operators": True, "stats": False, "replay": True}),
        (["operators=None", "config=None", "include=None", "keep_last=None"], {}),
        (["model_name=true", "data='Stats'"], {"model_name": "true", "data": "stats"}),
        (["trigger_signal=signal.SIGUSR1"], {"trigger_signal": "SIGUSR1"}),
        (["every=1_000", "keep_last=1e3", "ring_slots=0x10"], {"every": 1000, "keep_last": 1000, "ring_slots": 16}),
        (["block_timeout=1e-5", "max_disk=2 GB"], {"block_timeout": 1e-5, "max_disk": "2 GB"}),
        (["file_mode=0o640"], {"file_mode": "0640"}),
        (["file_mode=640"], {"file_mode": "640"}),
        (["include=a", r"include=['b, c', 'it\'s',]", 'include=["\\u00e9"]'], {"include": ["a", "b, c", "it's", "é"]}),
        (["exclude=[ab]*", "exclude=[02]", "exclude=[a, *.b]"], {"exclude": ["[ab]*", "[02]", "a", "*.b"]}),
        (["capture=update, Output", "capture=('input', 'output')"], {"capture": ["input", "output", "update"]}),
        (["kinds={'param'}", "kinds=output"], {"kinds": ["output", "param"]}),
        (["steps=range(3)", "steps=range(10, 15, 2)", "steps=[1_000]"], {"steps": ["0-2", 10, 12, 14, 1000]}),
        (["ranks=0|5-10", "ranks=(11, '20-21')"], {"ranks": ["0|5-10", 11, "20-21"]}),
    ],
)
def test_the_adapters_get_keywords(settings, keywords):
    flags = [word for setting in settings for word in ("--set", setting)]
    given = json.loads(cli("run", "-o", "run", *flags, "printenv", "RINGDUMP_RUN_OPTIONS").stdout)
    assert repr(given) == repr(keywords)
    options = {name: value for name, value in given.items() if name not in ("capture", "operators", "model_name")}
    ringdump.Dumper("run", arena_size="8MiB", staging_size="1MiB", **options).close()


def test_the_configs_are_found_from_any_folder():
    Path("dump.json").write_text('{"ringdump": {}}')
    command = ["--set", "config=dump.json", "printenv", "RINGDUMP_CONFIG", "RINGDUMP_RUN_OPTIONS"]
    variable, options = cli("run", "-o", "run", *command, env={"RINGDUMP_CONFIG": "dump.json"}).stdout.splitlines()
    assert variable == json.loads(options)["config"] == os.path.abspath("dump.json")


@pytest.mark.parametrize("source", ["import absent", "1 / 0", "def (", "def watch_models(): raise MemoryError"])
@pytest.mark.parametrize("start", ["pass", "sys.stderr.close()", "sys.stderr = None"])
def test_a_failure_to_start_the_adapter_does_not_stop_the_job(source, start):
    """Both packages are stand-ins, which the working folder puts first."""
    for package in "torch", "ringdump":
        Path(package).mkdir()
        Path(package, "__init__.py").touch()
    Path("ringdump/_launched.py").write_text(source)
    done = cli("run", "-o", "run", sys.executable, "-c", f"import sys; {start}; import torch; print('finished')")
    assert done.stdout == "finished\n"
    assert ("dumps nothing: " in done.stderr) == (start == "pass")


# The worker has a session of its own, as torchrun's have. The daemon has lost its parent.
FAMILY = """
setsid sh -c 'echo worker $$; exec sleep 60' &
(sleep 60 & echo daemon $!)
echo keeper $PPID; echo command $$; wait
"""


@contextmanager
def launched(script, lines, program="C"):
    """Gives the launcher, and a pidfd of each process that the script names in its first lines."""
    os.mkdir("scratch")
    command = [*PROGRAMS[program], "run", "-o", "run", "sh", "-c", "ulimit -c 0\n" + script]
    env = {**os.environ, "TMPDIR": "scratch"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, start_new_session=True) as launcher:
        named = dict(launcher.stdout.readline().split() for _ in range(lines))
        processes = {name: os.pidfd_open(int(number)) for name, number in named.items()}
        try:
            yield launcher, processes
        finally:
            for process in processes.values():
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(process, signal.SIGKILL)
                os.close(process)


def ends(process, seconds=10):
    return bool(select.select([process], [], [], seconds)[0])


@pytest.mark.parametrize(
    "program, target, number",
    [
        *(("C", "launcher", signal.Signals[f"SIG{name}"]) for name in ("KILL", "TERM", "INT", "HUP", "PWR", "RTMIN")),
        ("C", "group", signal.SIGKILL),
        ("C", "keeper", signal.SIGKILL),
        ("wheel", "launcher", signal.SIGKILL),
    ],
)
def test_nothing_outlives_a_killed_launcher(program, target, number):
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"the tests were started with {number.name} ignored")
    with launched(FAMILY, 4, program) as (launcher, processes):
        if target == "keeper":
            signal.pidfd_send_signal(processes["keeper"], number)
        else:
            os.kill(-launcher.pid if target == "group" else launcher.pid, number)
        assert launcher.wait(10) == -number
        assert [name for name, process in processes.items() if not ends(process)] == []
        assert os.listdir("scratch") == []


def test_the_program_of_a_terminated_shell_gets_time_to_save():
    program = "trap 'sleep 0.2; touch saved; exit' TERM; echo program $$; while :; do sleep 0.05; done"
    Path("program").write_text(program)
    with launched("sh program; echo never", 1) as (launcher, _):
        launcher.terminate()
        assert launcher.wait(10) == -signal.SIGTERM
        assert Path("saved").exists()


def test_a_command_that_ends_by_itself_keeps_its_background_processes():
    with launched("sleep 60 & echo daemon $!", 1) as (launcher, processes):
        assert launcher.wait(10) == 0
        assert not ends(processes["daemon"], 0.1)
        assert os.listdir("scratch") == []


def test_the_command_reads_the_terminal_and_gets_ctrl_c_once():
    job = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(input().upper(), flush=True)
print([signal.sigtimedwait([signal.SIGINT], seconds) is not None for seconds in (10, 0.2)])
"""
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *PROGRAMS["C"], "run", "-o", "run", sys.executable, "-c", job]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as launcher:
        os.write(keyboard, b"typed\n")
        assert launcher.stdout.readline() == "TYPED\n"
        os.write(keyboard, b"\x03")
        assert launcher.stdout.readline() == "[True, False]\n"
    assert launcher.returncode == 0
    os.close(keyboard)
    os.close(terminal)


CALLS_FORWARD = """
import copy, pickle, sys
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        x = x * 2
        return self.head(self.layers[:2](x) + self.layers.forward(x))

class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()

torch.manual_seed(0)
net = eval(sys.argv[1])
torch.fx.symbolic_trace(nn.Sequential(nn.Linear(1, 1)))
assert b"_rd_" not in pickle.dumps(net)
run = eval(sys.argv[2])
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    run(torch.full((2, 3), step + 1.0)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("model", ["Net()", "copy.deepcopy(Net())", "Trainer().net"])
def test_a_call_of_forward_gives_the_run_that_a_call_of_the_model_gives(model, own_site):
    Path("train.py").write_text(CALLS_FORWARD)
    for path, call in (("called", "net"), ("direct", "net.forward")):
        done = cli("run", "-o", path, *SMALL, "--", sys.executable, "train.py", model, call, env=own_site)
        assert "Warning" not in done.stderr
    assert ringdump.info("direct")["models"] == ["Net"]
    assert ringdump.open("direct").stack("Net", kind="input")[:, 0, 0].tolist() == [1, 2, 3]
    cli("diff", "called", "direct", "--exact")


CHECKS_TYPES = """
import contextlib, sys, types
import torch
from torch import nn

class Checker(torch.overrides.TorchFunctionMode):
    # It stands in for that of spmd_types. A result has a type if the arguments have one.
    is_on = True

    def __torch_function__(self, func, classes, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        if self.is_on and tensors and func.__name__ != "__get__" and isinstance(result, torch.Tensor):
            if not all(hasattr(tensor, "has_type") for tensor in tensors):
                raise TypeError(f"an argument of {func.__name__} has no type")
            result.has_type = True
        return result

    @contextlib.contextmanager
    def no_typecheck(self):
        before, self.is_on = self.is_on, False
        try:
            yield
        finally:
            self.is_on = before

torch.manual_seed(0)
net, x = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), torch.ones(2, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for tensor in (x, *net.parameters()):
    tensor.has_type = True
checker = Checker()
sys.modules["spmd_types"] = types.SimpleNamespace(no_typecheck=checker.no_typecheck)
for step in range(3):
    optimizer.zero_grad()
    with checker if sys.argv[1] == "checked" else contextlib.nullcontext():
        loss = net(x).sum()
    assert hasattr(loss, "has_type") == (sys.argv[1] == "checked")
    loss.backward()
    optimizer.step()
"""


def test_the_type_checker_of_spmd_types_checks_the_job_and_leaves_the_run_as_it_is(own_site):
    Path("train.py").write_text(CHECKS_TYPES)
    for way in ("plain", "checked"):
        done = cli("run", "-o", way, *SMALL, "--", sys.executable, "train.py", way, env=own_site)
        assert "Warning" not in done.stderr
    assert ringdump.open("checked").status()["complete"]
    cli("diff", "plain", "checked", "--exact")
