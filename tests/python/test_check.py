"""`check`, and the records of updates that it reads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import silent_bugs
import torch
from conftest import cli, cli_json
from silent_bugs import ALL, BUGS, FLIPS, HEALTHY_STEPS, OPTIONS, RECIPES, Job, Net, flip_of
from torch import nn

import ringdump

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


@pytest.fixture(scope="module")
def distributed(tmp_path_factory):
    """The folder with the runs of four ranks."""
    folder = tmp_path_factory.mktemp("ranks")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "4"]
    command = [*launcher, silent_bugs.__file__]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode == 0, done.stderr
    return folder


def run_of(request, entry, steps):
    if entry["ranks"]:
        return request.getfixturevalue("distributed") / entry["job"].__name__
    entry["job"]().train("run", steps)
    return "run"


@pytest.mark.parametrize("name", BUGS)
def test_a_silent_bug_is_named_within_two_steps(request, name):
    bug = BUGS[name]
    answer = ringdump.check(run_of(request, bug, bug["step"] + 3))
    assert answer["verdict"] == "findings", answer["summary"]
    (finding,) = answer["findings"]
    assert (finding["check"], finding["step"], finding["ranks"]) == (bug["check"], bug["step"], bug["ranks"] or [0])
    assert sorted(finding["names"]) == sorted(bug["names"])
    assert answer["summary"][1:3] == [f"  {finding['evidence']}", f"  {finding['cause']}"]


@pytest.mark.parametrize("name", RECIPES)
def test_a_healthy_recipe_draws_no_alarm(request, name):
    path = run_of(request, RECIPES[name], HEALTHY_STEPS)
    answer = ringdump.check(path)
    assert (answer["verdict"], answer["findings"]) == ("clean", []), answer["summary"]
    assert ("replica_drift" in answer["checked"]) == (RECIPES[name]["ranks"] and name != "Fsdp2")
    assert ("same_batch" in answer["checked"]) == (RECIPES[name]["ranks"] and name != "SplitByHand")
    if name != "LayerDrop":  # Its first steps cannot show that the layer is ever used.
        for last_step in range(12):
            assert ringdump.check(path, step=range(last_step + 1))["findings"] == [], last_step


def test_each_flipped_bit_has_its_rank_step_and_tensor(distributed):
    findings = ringdump.check(distributed / "flips")["findings"]
    assert [(finding["check"], finding["step"], finding["ranks"], finding["names"]) for finding in findings] == [
        ("replica_drift", 2 * number, [flip_of(number)[0]], [flip_of(number)[1]]) for number in range(FLIPS)
    ]


def test_a_guess_that_the_model_is_split_does_not_clear_the_run(distributed):
    answer = ringdump.check(distributed / "late_head")
    assert answer["verdict"] == "incomplete"
    assert any("differ between the ranks from the start" in line and "head." in line for line in answer["summary"])


def test_zeros_that_nothing_shows_to_cancel_do_not_clear_the_run():
    job = silent_bugs.Siamese()
    with ringdump.attach(job.model, "run", optimizer=job.optimizers, capture="param_grad", **OPTIONS):
        for _ in range(4):
            job.backward()
            job.update()
    answer = ringdump.check("run")
    assert (answer["verdict"], answer["findings"]) == ("incomplete", [])
    assert any("all zeros, though their weights get one, first head.bias" in line for line in answer["summary"])


def test_an_optimizer_that_stops_stepping_is_a_finding():
    job = Job()
    job.update = lambda: Job.update(job) if job.step < 5 else job.model.zero_grad()
    job.train("run", 10)
    (finding,) = ringdump.check("run")["findings"]
    assert (finding["check"], finding["step"], sorted(finding["names"])) == ("never_moves", 5, sorted(ALL))


def test_only_a_new_infinity_in_a_weight_is_a_finding():
    with ringdump.Dumper("run", **OPTIONS) as d:
        for step, value in enumerate([1, np.inf]):
            d.step(step)
            d.dump("mask", np.array([0, -np.inf]), kind="param")
            d.dump("w", np.array([0.0, value]), kind="param")
    (finding,) = ringdump.check("run")["findings"]
    assert (finding["check"], finding["step"], finding["names"]) == ("nonfinite", 1, ["w"])


def write_weights(hashes_by_rank):
    """Each rank has a weight's value at each step."""
    for rank, values in enumerate(hashes_by_rank):
        with ringdump.Dumper("run", rank=rank, world_size=len(hashes_by_rank), **OPTIONS) as d:
            for step, value in enumerate(values):
                d.step(step)
                d.dump("same", np.arange(4.0), kind="param")
                if value is not None:
                    d.dump("w", np.arange(4.0) * value, kind="param")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1, 2, 3], [1, 2, 4]], [(2, [0, 1])]),
        ([[1, 9, 9], [1, 2, 3], [1, 2, 3]], [(1, [0])]),
        ([[1, 2, 3], [1, 2, 3], [7, 8, 9]], [(0, [2])]),
        ([[1, None, 3], [1, 2, 3], [1, 2, 4]], [(2, [2])]),
        ([[1, 2, 3], [1, 2], [1, 2, 3]], []),
        ([[1, 2, 3]] * 3 + [[1, 8, 8], [1, 2, 9]], [(1, [3]), (2, [3, 4])]),
    ],
)
def test_dumps_of_parameters_are_enough_for_drift(values, expected):
    write_weights(values)
    answer = ringdump.check("run")
    assert [(finding["step"], finding["ranks"]) for finding in answer["findings"]] == expected
    assert answer["verdict"] == ("findings" if expected else "incomplete")


def test_an_update_has_its_size_and_the_share_that_moved():
    model = nn.Linear(100, 100, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    with ringdump.attach(model, "run", optimizer=optimizer, capture="param_grad"):
        model(torch.ones(1, 100) * (torch.arange(100) < 25)).sum().backward()
        before = model.weight.detach().clone()
        optimizer.step()
    run = ringdump.open("run")
    gradients, update = run.records(kind="update")
    assert (gradients["index"], gradients["stats"]["max"]) == (1, 1)
    assert 1 - update["stats"]["zeros"] / update["shape"][0] == pytest.approx(0.25, abs=0.01)
    assert update["stats"]["min"] == pytest.approx(-0.5)
    values = run.records(kind="updated_param")
    assert [record["stats"]["mean"] for record in values] == pytest.approx(
        [before.mean().item(), model.weight.mean().item()]
    )
    assert [record["has_data"] for record in values] == [False, False]
    assert run.get("weight").shape == (100, 100)
    assert len(cli_json("show", "run", "weight")) == 1
    assert ringdump.export("run", "files", format="npy")["verdict"] == "clean"


def test_recording_updates_changes_no_weight_and_no_diff():
    def train(path, follows):
        job = Job()
        with ringdump.attach(job.model, path, optimizer=job.optimizers if follows else None):
            for _ in range(3):
                job.backward()
                job.update()
        return list(job.model.parameters())

    assert all(map(torch.equal, train("with", True), train("without", False)))
    assert ringdump.diff("with", "without")["verdict"] == "identical"
    assert ringdump.diff("with", "with", kind="updated_param", exact=True)["counts"]["identical"] == 4 * len(ALL)


def test_a_live_run_has_its_findings_so_far():
    job = BUGS["Detached"]["job"]()
    with ringdump.attach(job.model, "run", optimizer=job.optimizers, **OPTIONS) as d:
        for _ in range(2):
            job.backward()
            job.update()
        d.flush()
        assert cli("check", "run", status=1).stdout.startswith(
            "Parameters get no gradient, from step 0 on rank 0: first."
        )


def test_a_run_with_no_optimizer_says_what_it_lacks():
    model = Net()
    with ringdump.attach(model, "run", **OPTIONS):
        model(torch.ones(2, 8)).sum().backward()
    (answer,) = cli_json("check", "run", status=3)
    assert answer["checked"] == ["f16_range"]
    assert {"check": "never_moves", "reason": "it needs optimizer=, and an optimizer that steps"} in answer["unchecked"]


def test_masks_are_not_taken_for_an_overflow():
    with ringdump.Dumper("run", **OPTIONS) as d:
        for name, low in [("a", -1e9), ("b", np.finfo(np.float32).min), ("c", -np.inf), ("too_low", -7e4)]:
            d.dump(name, np.array([low, 3.0], np.float32), kind="output")
    assert ringdump.check("run")["findings"][0]["names"] == ["too_low"]


def test_a_scaler_that_never_steps_and_weights_that_are_nan_are_findings():
    job = RECIPES["F16WithScaler"]["job"]()
    job.model.between = lambda run, x: run(x) + (x * 0).sqrt()
    job.train("scaler", 140)  # After 128 skips in a row, they are no longer excused.
    assert [finding["check"] for finding in ringdump.check("scaler")["findings"]] == ["skipped_steps"]
    job = Job()
    job.optimizers[0].param_groups[0]["lr"] = float("nan")
    job.model.half()
    job.train("nan", 5)
    assert [finding["check"] for finding in ringdump.check("nan")["findings"]] == ["nonfinite"] * 2  # The rate, too.
    assert ringdump.nan("nan")["first"]["kind"] == "rate"


def test_ringdump_run_finds_the_optimizer():
    Path("job.py").write_text(
        "from silent_bugs import BUGS\n"
        "job = BUGS['MastersNotCopiedBack']['job']()\n"
        "for _ in range(3):\n"
        "    job.backward()\n"
        "    job.update()\n"
    )
    paths = os.pathsep.join([str(Path(silent_bugs.__file__).parent), *sys.path])
    cli("run", "-o", "run", "--set", "data=stats", "--", sys.executable, "job.py", env={"PYTHONPATH": paths})
    assert "not copied back" in cli("check", "run", status=1).stdout
