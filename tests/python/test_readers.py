"""Files that do not belong together, filters that add up, and text that stays text."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json, write_run

import ringdump

RANK = Path("run/rank-00000")


def write(path, value=1.0, steps=3, **options):
    write_run(path, [{name: np.float32([value, step]) for name in "abc"} for step in range(steps)], **options)


def copy_from_other_run(name):
    for _ in range(4):
        write("other", 9.0)
    shutil.copy(Path("other/rank-00000", name), RANK)


MISHAPS = {
    "first index deleted": lambda: (RANK / "000001.index").unlink(),
    "middle index deleted": lambda: (RANK / "000002.index").unlink(),
    "last index deleted": lambda: (RANK / "000003.index").unlink(),
    "last index deleted before a restart": lambda: ((RANK / "000003.index").unlink(), write("run")),
    "segment deleted": lambda: (RANK / "000001.safetensors").unlink(),
    "index of another run": lambda: copy_from_other_run("000004.index"),
    "segment of another run": lambda: copy_from_other_run("000004.safetensors"),
    "index copied": lambda: shutil.copy(RANK / "000003.index", RANK / "000004.index"),
    "rank copied": lambda: shutil.copytree(RANK, "run/rank-00001"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_every_command_reports_files_that_do_not_belong_together(mishap):
    for _ in range(3):
        write("run")
    MISHAPS[mishap]()
    before = {path: path.read_bytes() for path in Path("run").glob("*/0*")}
    for command in (["verify"], ["ls"], ["stats"], ["show", "a"], ["recover"]):
        done = cli(command[0], "run", *command[1:], status=1)
        assert "incomplete: " in done.stdout + done.stderr
    assert ringdump.nan("run")["verdict"] == "incomplete"
    assert ringdump.export("run", "out", format="npy")["verdict"] != "clean"
    with pytest.warns(ringdump.DumpWarning, match="ringdump verify"):
        assert ringdump.open("run").get("a").tolist() == [1, 2]
    assert {path: path.read_bytes() for path in Path("run").glob("*/0*")} == before


def test_filters_add_up(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        write("run", steps=6)
    flags = "--name a --name b* --exclude b --step 0 --step 2-3 --step last --rank 2 --rank 0 --call 0"
    listed = cli_json("ls", "run", *flags.split())
    assert [(r["rank"], r["step"], r["name"]) for r in listed] == [(r, s, "a") for r in (0, 2) for s in (0, 2, 3, 5)]
    filters = {"name": ["b*", "a"], "exclude": "b", "step": [0, range(2, 4), "last"], "rank": [2, 0], "call": 0}
    assert ringdump.open("run").records(**filters) == listed
    assert ringdump.export("run", "out", format="safetensors", **filters)["records"] == len(listed)
    assert ringdump.open("run").records(call=1) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ls run --model a --model b", "--model can be given only once"),
        ("export run -o a -o b", "--output can be given only once"),
        ("ls run --setp 1", "did you mean --step?"),
        ("ls run -step 1", "did you mean --step?"),
        ("verfy run", "did you mean verify?"),
        ("EVRIYF run", "did you mean verify?"),
        ("sl run", "did you mean ls?"),
        ("xy run", 'no command "xy"; see'),
    ],
)
def test_mistaken_arguments_are_named(arguments, message):
    assert message in cli(*arguments.split(), status=2).stderr


def test_get_takes_the_last_step_of_its_name_and_never_one_of_several():
    write_run("run", [{"early": np.float32(step)} if step < 3 else {"late": np.float32(step)} for step in range(200)])
    run = ringdump.open("run")
    assert run.get("early") == 2
    assert run.get("late", step="last") == 199
    with pytest.raises(ValueError, match="one step"):
        run.get("early", step=range(3))


@pytest.mark.parametrize("path", ["a b; echo 'c'", "-x", "e\x1b[2J\n'\\"])
def test_advice_can_be_pasted_and_steers_no_terminal(path):
    with pytest.raises(ringdump.NonFiniteError) as caught:
        write_run(path, [{"\x1b[31mx": float("nan")}, {}], on_nonfinite="raise")
    assert str(caught.value).isprintable()
    word = re.search("`ringdump nan (.*)`", str(caught.value))[1]
    pasted = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True, text=True).stdout
    assert not pasted.startswith("-")
    assert os.path.samefile(pasted, path)
    with pytest.raises(ringdump.MissingRecordError) as caught:
        ringdump.open(path).get("x")
    assert str(caught.value).isprintable()


def test_a_large_stack_is_whole_in_any_order_and_at_exit():
    rows = [np.full((3 << 20) + 1, step + 1, np.uint8) for step in range(3)]
    write_run("large", [{"x": row} for row in rows])
    steps = [2, 1, 0] * 6
    stacked = ringdump.open("large").stack("x", steps)
    assert stacked.min(axis=1).tolist() == [step + 1 for step in steps]
    script = f"import atexit, ringdump as r; atexit.register(lambda: print(r.open('large').stack('x', {steps}).min()))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "1\n"


@pytest.mark.parametrize(
    "command", ["diff run run", "nan run", "info run", "report run -o r.html", "ls run", "stats run"]
)
@pytest.mark.parametrize(("names", "unmatched"), [("a z*", 1), ("z* a", 1), ("a b*", 0)])
def test_one_of_several_patterns_that_matches_nothing_is_named(command, names, unmatched):
    write("run")
    result = cli(*command.split(), *(f"--name={name}" for name in names.split()))
    said = re.findall(r"pattern .(.*). matched no record", result.stdout + result.stderr)
    assert said == ["z*"] * unmatched
