"""One answer for all the processes of a job, and `ringdump replay` with a stand-in for the job."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json, flip_payload_byte, write_run

import ringdump

GOOD, BAD = {"x": np.float32([1, 2])}, {"x": np.float32([1, np.nan])}


def said(answer):
    return " ".join(answer["summary"])


@pytest.mark.parametrize("part", ["process-2", "model-2-Critic"])
@pytest.mark.parametrize("is_first_bad", [False, True])
def test_the_worst_part_decides(part, is_first_bad):
    write_run("run", [GOOD, BAD if is_first_bad else GOOD])
    write_run(f"run/{part}", [GOOD, GOOD if is_first_bad else BAD])
    write_run("run/process-10", [GOOD])
    for command in (["nan"], ["report", "-o", "page.html"]):
        (answer,) = cli_json(*command, "run", status=1)
        assert (answer["verdict"], answer["part"]) == ("nonfinite", "." if is_first_bad else part)
        assert [each["part"] for each in answer["parts"]] == [".", part, "process-10"]
        assert f"run/{part}" in said(answer)
        assert "run/process-10" in said(answer)
    assert ('"paths":["run"]' in Path("page.html").read_text()) == is_first_bad
    assert ringdump.nan("run")["first"]["step"] == 1


def test_damage_and_gaps_of_a_part_count():
    write_run("run", [GOOD])
    write_run("run/process-2", [GOOD])
    assert "run/process-2" in cli("verify", "run").stdout
    os.mkdir("run/process-3")
    for command in (["info"], ["nan"], ["verify"], ["report", "-o", "page.html"]):
        assert "run/process-3: incomplete" in cli(*command, "run", status=3).stdout
    flip_payload_byte("run/process-2")
    assert cli_json("verify", "run", status=1)[0]["part"] == "process-2"


def test_a_part_with_nothing_to_ask_about_decides_nothing():
    with ringdump.Dumper("run") as d:
        for step in range(5):
            d.step(step)
            d.dump("w", np.float32([step]), kind="param")
            d.dump("w", np.float32([1]), kind="param_grad")
    write_run("run/process-2", [GOOD])
    assert cli_json("check", "run")[0]["part"] == "."
    for command in (["nan"], ["info"], ["diff", "run"], ["report", "-o", "page.html"]):
        assert cli_json(*command, "run", "--name", "x")[0]["part"] == "process-2"
    cli("nan", "run", "--name", "neither", status=3)


def test_diff_pairs_parts_by_name():
    for run in "ab":
        write_run(run, [GOOD])
    write_run("a/process-2", [GOOD])
    for runs in ("ab", "ba"):
        assert "process-2: incomplete" in cli("diff", *runs, status=3).stdout
    assert ringdump.diff("a", "a/process-2")["verdict"] == "identical"
    write_run("b/process-2", [{"x": np.float32([1, 3])}])
    assert cli_json("diff", "a", "b", status=1)[0]["part"] == "process-2"


def test_replays_and_links_are_no_parts():
    write_run("run", [GOOD])
    write_run("run/replay", [BAD])
    os.symlink("replay", "run/process-2")
    answer = ringdump.nan("run")
    assert (answer["verdict"], "parts" in answer) == ("finite", False)
    assert "run/process-2 is a link" in said(answer)


def test_a_part_of_an_earlier_launch_is_left_out_with_a_word(monkeypatch):
    monkeypatch.setenv("RINGDUMP_RUN_OPENED", "/first")
    write_run("run/process-2", [BAD])  # Of two processes at once, the second may open first.
    write_run("run", [GOOD])
    assert ringdump.nan("run")["verdict"] == "nonfinite"
    monkeypatch.setenv("RINGDUMP_RUN_OPENED", "/second")
    write_run("run", [GOOD])
    answer = ringdump.nan("run")
    assert answer["verdict"] == "finite"
    assert "run/process-2 is left from an earlier launch" in said(answer)
    write_run("run/process-2", [GOOD])
    assert "Passed over: attempt 0 of run/process-2" in said(ringdump.nan("run"))


def test_run_names_each_claimed_part_once():
    for path in ("run", "run/process-2", "run/process-10"):
        write_run(path, [GOOD])
    claim = 'cd "$RINGDUMP_RUN_OPENED" && touch run.0 run.1 process-10.0 process-2.0 process-2.1'
    (report,) = cli_json("run", "-o", "run", "--json", "--", "sh", "-c", claim)
    assert [run["path"] for run in report["runs"]] == ["run/process-2", "run/process-10", "run"]


STAND_IN = """
import json, os, subprocess, sys, time
task = json.loads(os.environ["RINGDUMP_RUN_REPLAY"])
worker = subprocess.Popen(["sleep", "60"], start_new_session=True)
with open("seen", "w") as file:
    json.dump({"task": task, "worker": worker.pid, "environment": dict(os.environ)}, file)
print("the job's own output", flush=True)
if sys.argv[1] == "crash":
    os.abort()
with open(task["answer"] + ".new", "w") as file:
    file.write(sys.argv[1])
os.rename(task["answer"] + ".new", task["answer"])
time.sleep(60)
"""


def save_steps(*steps, path="run"):
    with ringdump.Dumper(path) as d:
        for step in steps:
            d.step(step)
            d.dump("x", (BAD if step == steps[-1] else GOOD)["x"])
            d._core.attach(f"replay/{step}", "application/json", b"{}")


def replay(*flags, answer, status):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    done = cli("replay", "run", *flags, "--", sys.executable, "-S", "-c", STAND_IN, text, status=status)
    seen = json.loads(Path("seen").read_text())
    assert not os.path.exists(f"/proc/{seen['worker']}")
    assert not os.path.exists(os.path.dirname(seen["task"]["answer"]))
    return done, seen


def test_nan_gives_the_command_for_a_saved_step():
    write_run("run", [BAD])
    assert "ringdump replay" not in said(ringdump.nan("run"))
    save_steps(3, path="my run")
    assert "ringdump replay 'my run' -- COMMAND..." in said(ringdump.nan("my run"))
    save_steps(3, 4, path="two")
    assert "ringdump replay two --step 4 --rank 0 -- COMMAND..." in said(ringdump.nan("two"))


@pytest.mark.parametrize(
    ("verdict", "reproduced", "status"),
    [("nonfinite", True, 1), ("nonfinite", False, 1), ("finite", True, 0), ("incomplete", False, 3)],
)
def test_replay_prints_the_answer_and_ends_the_job(verdict, reproduced, status):
    save_steps(3)
    answer = {"verdict": verdict, "reproduced": reproduced, "summary": ["It was \x1b replayed."]}
    done, seen = replay(answer=answer, status=status)
    assert done.stdout == "the job's own output\nIt was \\x1b replayed.\n"
    assert [seen["task"][key] for key in ("step", "rank", "output")] == [None] * 3


def test_replay_passes_its_task_on_and_keeps_json_clean():
    save_steps(3)
    answer = {"verdict": "nonfinite", "reproduced": True, "summary": []}
    done, seen = replay("--json", "--step", 3, "--rank", 0, "-o", "out", answer=answer, status=1)
    assert json.loads(done.stdout) == answer
    assert "the job's own output" in done.stderr
    assert [seen["task"][key] for key in ("step", "rank", "output")] == [3, 0, os.path.abspath("out")]
    assert seen["environment"]["RINGDUMP_RUN_PATH"] == os.path.abspath("run")
    assert seen["environment"]["RINGDUMP_RUN_OPTIONS"] == "{}"
    assert "ggml" not in seen["environment"].get("LD_PRELOAD", "")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("crash", "killed by signal 6, and replayed nothing"),
        ({"error": "no such model"}, "no such model"),
        ("{", "cannot be read"),
    ],
)
def test_replay_without_an_answer_says_why(answer, words):
    save_steps(3)
    assert words in replay(answer=answer, status=2)[0].stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plain", "--", "touch", "ran"], "no trigger fired"),
        (["run", "--step", 4, "--", "touch", "ran"], "step 3 of rank 0"),
        (["run", "--rank", 1, "--", "touch", "ran"], "step 3 of rank 0"),
        (["run", "--step", "3-4", "--", "touch", "ran"], "--step cannot be"),
        (["run", "-o", "run/.", "--", "touch", "ran"], "a folder of its own"),
        (["run", "touch", "ran"], "replay takes RUN -- COMMAND"),
        (["run", "--"], "replay takes RUN -- COMMAND"),
        (["run", "--", "./no-such-program"], "No such file"),
    ],
)
def test_replay_refuses_at_once(arguments, words):
    save_steps(3)
    write_run("plain", [GOOD])
    assert words in cli("replay", *arguments, status=2).stderr
    assert not os.path.exists("ran")
