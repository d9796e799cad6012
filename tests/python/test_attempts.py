"""What a new attempt replaces, and what the answers say of it."""

import os
import random

import numpy as np
import pytest
from conftest import cli, cli_json

import ringdump

ONE, NAN = np.float32([1]), np.float32([np.nan])
TRAINING, EVALUATION, PROBE = range(3)
SMALL = {"arena_size": "1MiB", "staging_size": "1MiB"}


def train(d, steps, nan_at=None):
    for step in steps:
        d.step(step)
        d.dump("x", NAN if step == nan_at else ONE)


def attempt(*parts, dies=False, **options):
    """Each part is a range of steps to train, or a function of the dumper."""
    if dies and (child := os.fork()):
        assert os.waitpid(child, 0)[1] == 0
        return
    with ringdump.Dumper("run", **SMALL, **options) as d:
        for part in parts:
            part(d) if callable(part) else train(d, part)
        if dies:
            d.flush()
            os._exit(0)


def nan_at(step, steps):
    return lambda d: train(d, steps, step)


def seed(d):
    d.dump("seed", ONE)


def in_phase(phase, steps):
    def run(d):
        d._core.phase(phase)
        train(d, steps)
        d._core.phase(TRAINING)

    return run


def shown(*flags, name="x", phase="training"):
    return [(r["step"], r["attempt"]) for r in cli_json("ls", "run", "--name", name, "--phase", phase, *flags)]


def of(attempt, steps):
    return [(step, attempt) for step in steps]


def said(answer):
    return " ".join(answer["summary"])


OLD, RESUMED = of(0, range(8)), of(0, range(5)) + of(1, [5, 6])
SECOND_ATTEMPTS = {
    "a shorter rerun": ([range(3)], {}, of(1, range(3))),
    "a rerun of one step": ([range(1)], {}, of(1, [0])),
    "a rerun that selects few steps": ([range(5)], {"every": 4}, of(1, [0, 4])),
    "a rerun that ends each step": ([lambda d: [(d.dump("x", ONE), d.step()) for _ in range(2)]], {}, of(1, [0, 1])),
    "a resume": ([range(5, 7)], {}, RESUMED),
    "a seed, and a resume": ([seed, range(5, 7)], {}, RESUMED),
    "a seed in step 0, and a resume": ([lambda d: d.step(0), seed, range(5, 7)], {}, RESUMED),
    "a probe, and a resume": ([in_phase(PROBE, [0]), range(5, 7)], {}, RESUMED),
    "an evaluation, and a resume": ([in_phase(EVALUATION, range(3)), range(5, 7)], {}, RESUMED),
    "steps with no record, and a resume": ([lambda d: [d.step(i) for i in range(5)], range(5, 7)], {}, RESUMED),
    "no record": ([lambda d: d.step(0)], {}, OLD),
    "only a seed": ([seed], {}, OLD),
    "only an evaluation": ([in_phase(EVALUATION, range(3))], {}, OLD),
}


@pytest.mark.parametrize("case", SECOND_ATTEMPTS)
def test_an_attempt_replaces_from_its_first_step_on(case):
    parts, options, expected = SECOND_ATTEMPTS[case]
    attempt(seed, range(8))
    attempt(*parts, **options)
    assert shown() == expected
    assert shown("--attempt", 0) == OLD
    assert len(cli_json("ls", "run", "--name", "seed")) <= 1
    assert ringdump.nan("run")["verdict"] == "finite"
    assert ringdump.diff("run", "run")["verdict"] == "identical"
    assert cli_json("export", "run", "--format", "safetensors", "-o", "out")[0]["records"] == len(cli_json("ls", "run"))


def test_inference_and_programs_without_steps_replace_their_like():
    attempt(seed)
    attempt(lambda d: d.dump("other", ONE))
    assert [r["name"] for r in cli_json("ls", "run")] == ["other"]
    attempt(in_phase(EVALUATION, range(8)))
    attempt(in_phase(EVALUATION, range(3)))
    assert shown(phase="evaluation") == of(3, range(3))
    attempt(seed, in_phase(EVALUATION, [2, 3]))
    assert shown(phase="evaluation") == of(3, [0, 1]) + of(4, [2, 3])


def test_any_step_comes_from_the_attempt_that_a_plain_model_gives():
    rng, expected = random.Random(1), {}
    for number in range(12):
        first = rng.choice([0, *range(2, 12)])
        steps = range(first, first + rng.randrange(2, 6))
        attempt(*[seed] * rng.randrange(2), steps)
        expected = {step: old for step, old in expected.items() if step < first} | dict(of(number, steps))
        run = ringdump.open("run")
        assert {r["step"]: r["attempt"] for r in run.records(name="x")} == expected
        for step in range(18):
            found = [r["attempt"] for r in run.records(name="x", step=step)]
            assert found == ([expected[step]] if step in expected else [])


def test_a_long_start_does_not_hide_the_first_step():
    attempt(range(8))
    attempt(lambda d: [seed(d) for _ in range(9000)], range(5, 7), data="stats", max_disk="4MiB")
    assert len([name for name in os.listdir("run/rank-00000") if name.endswith(".index")]) > 2
    assert shown() == RESUMED


def test_answers_say_that_they_passed_over_a_nan():
    attempt(nan_at(6, range(8)), keep_last=1, keep_size="1MiB")
    attempt(range(5))
    for command in (["nan"], ["info"], ["diff", "run"], ["report", "-o", "page.html"]):
        assert "attempt 0 of run has a NaN or an infinity in x (tensor), at step 6" in cli(*command, "run").stdout
    assert "Passed over" not in cli("nan", "run", "--step", "0-5").stdout
    assert ringdump.nan("run", attempt=0)["first"]["step"] == 6


def test_a_finding_from_before_a_resume_stands():
    attempt(nan_at(0, range(8)))
    attempt(seed, range(5, 7))
    answer = ringdump.nan("run")
    assert (answer["first"]["step"], answer["first"]["attempt"]) == (0, 0)
    assert "attempt, 1, has steps 5 to 6; this finding is from an earlier one" in said(answer)
    assert "Passed over" not in said(answer)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("first", "status"), [(0, 0), (5, 0), (7, 0), (8, 3)])
def test_a_crash_counts_until_its_last_step_is_run_again(first, status):
    attempt(range(8), dies=True)
    attempt(seed, dies=True)
    cli("info", "run", status=3)
    attempt(seed, range(first, 10))
    for command in ("info", "nan", "verify"):
        cli(command, "run", status=status)
    cli("nan", "run", "--attempt", 0, status=3)
    assert "incomplete" in cli("ls", "run", "--attempt", 0).stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("first", "skipped"), [(2, 0), (3, 1), (5, 2)])
def test_a_skip_counts_until_its_step_is_run_again(first, skipped):
    def skip(d):
        d._core.tap("y", "", "", 0, 0, 0, 0).skip("for the test")

    attempt(range(3), skip, range(3, 5), skip, range(5, 8))
    attempt(range(first, 8))
    assert ringdump.open("run").status()["skipped"] == skipped


@pytest.mark.parametrize("restart", [None, [], [seed]])
def test_a_rank_that_did_not_go_on_is_named(restart):
    for rank in range(2):
        attempt(range(8), rank=rank, world_size=2)
    attempt(range(5, 9), rank=0, world_size=2)
    if restart is not None:
        attempt(*restart, rank=1, world_size=2)
    assert "attempt of rank 0 is 1, but that of rank 1 is 0" in said(ringdump.nan("run"))
