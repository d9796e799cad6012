"""Phases, scalars, final gradients and several models: what the readers and the answers make of them."""

import csv
import io
import json
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json

import ringdump
from ringdump import _core

NAN = float("nan")
FINAL = {"final": True}


class Job:
    def __init__(self, dumper):
        self.core = dumper._core

    def at(self, step, phase="training"):
        self.core.step(step)
        self.core.phase(_core.PHASES[phase])
        return self

    def tap(self, name, kind, model, flags=0, attributes=None):
        number = self.core.attributes(json.dumps(attributes)) if attributes else 0
        return self.core.tap(name, model, "", _core.KINDS[kind], 0, flags, 0), number

    def put(self, name, kind, value, attributes=None, model="Net", flags=0):
        tap, number = self.tap(name, kind, model, flags, attributes)
        tap.dump(np.asarray(value, np.float32), -1, 0, number)
        return self

    def scalar(self, kind, value, attributes=None):
        return self.put(kind, kind, value, attributes, "", _core.TAP_EXPLICIT)

    def update(self, name, value, state="updated", model="Net", **attributes):
        return self.put(name, "updated_param", value, {"update": state, **attributes}, model)


@contextmanager
def job(path, rank=0, ranks=1, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", str(rank))
        patch.setenv("WORLD_SIZE", str(ranks))
        with ringdump.Dumper(path, arena_size="8MiB", staging_size="1MiB", **options) as d:
            yield Job(d)


def values(seed):
    return np.random.default_rng(seed).normal(size=16).astype(np.float32)


def train(j, steps, shift=0):
    for step in steps:
        j.at(step + shift).put("fc", "output", values(step))


def notes(answer):
    return {note["note"] for note in answer["notes"]}


def said(answer):
    return " ".join(answer["summary"])


@pytest.fixture
def resumed():
    """A probe and some evaluation come before training, which resumes at step 500."""
    with job("run") as j:
        j.at(0, "probe").put("fc", "output", [NAN] * 16)
        for step in (0, 1, 2):
            j.at(step, "evaluation").put("fc", "output", values(90 + step))
        for step in (500, 501):
            j.at(step, "evaluation").put("teacher", "output", values(step + 10), model="Teacher")
            j.at(step, "evaluation").put("fc", "output", values(step + 20))
            train(j, [step])
        j.at(502, "evaluation").put("fc", "output", values(99))
    return ringdump.open("run")


def test_each_phase_counts_its_own_calls(resumed):
    assert [(r["phase"], r["call"]) for r in resumed.records(step=500, name="fc")] == [
        ("evaluation", 0),
        ("training", 0),
    ]
    assert [r["step"] for r in resumed.records(phase="probe")] == [0]
    assert len(cli_json("ls", "run", "--phase", "probe", "--phase", "training")) == 3
    with pytest.raises(ValueError, match="training, evaluation, probe"):
        resumed.records(phase="eval")


def test_a_skip_has_its_phase():
    with pytest.warns(ringdump.DumpWarning, match="1 skipped"), job("run") as j:
        j.at(0, "evaluation").tap("fc", "output", "Net")[0].skip("no reason")
        train(j, [0])
    assert [e["phase"] for e in ringdump.open("run").events() if e["event"] == "skip"] == ["evaluation"]
    assert ringdump.open("run").records()[0]["call"] == 0


def test_readers_take_training_first(resumed):
    assert resumed.steps == [500, 501]
    assert (resumed.get("fc") == values(501)).all()
    assert (resumed.get("fc", phase="evaluation") == values(99)).all()
    assert (resumed.stack("fc") == [values(500), values(501)]).all()
    assert (resumed.stack("teacher") == [values(510), values(511)]).all()
    with pytest.raises(KeyError, match="in phase training, evaluation, probe"):
        resumed.get("fc", 502)
    assert [(r["step"], r["phase"]) for r in cli_json("show", "run", "fc")] == [(501, "training")]
    assert [(r["step"], r["phase"]) for r in cli_json("show", "run", "teacher")] == [(501, "evaluation")]
    assert {r["step"] for r in resumed.records(step="last")} == {501}


def test_tables_name_phases_and_models_only_where_there_are_several(resumed):
    for command in ("ls", "stats"):
        assert {"phase", "model"} <= set(cli(command, "run").stdout.splitlines()[0].split())
        assert not {"phase", "model"} & set(cli(command, "run", "--phase", "training").stdout.split())
    phases = [r["phase"] for r in resumed.records()]
    assert [row["phase"] for row in csv.DictReader(io.StringIO(cli("stats", "run", "--csv").stdout))] == phases
    assert resumed.table()["phase"].to_pylist() == phases


@pytest.mark.parametrize("form", ["npy", "safetensors"])
def test_an_export_keeps_phases_and_models(resumed, form):
    ringdump.export("run", "out", format=form)
    ringdump.import_folder("out", "back", format=form)
    keys = ("step", "phase", "model", "name", "call")
    listed = [[[r[key] for key in keys] for r in ringdump.open(path).records()] for path in ("run", "back")]
    assert listed[0] == listed[1]
    if form == "npy":
        names = {path.name for path in Path("out").rglob("step-000500/*.npy")}
        assert names == {"fc.output.npy", "fc.output.evaluation.npy", "Teacher.teacher.output.evaluation.npy"}


def test_evaluation_and_probes_shift_no_answer(resumed):
    info = ringdump.info("run")
    assert {phase: t["records"] for phase, t in info["phases"].items()} == {"training": 2, "evaluation": 8, "probe": 1}
    assert (info["covered"]["first_step"], info["covered"]["last_step"]) == (500, 501)
    found = ringdump.nan("run")
    assert (found["verdict"], found["set_aside"]["probes"]) == ("finite", 1)
    assert ringdump.nan("run", strict=True)["first"]["phase"] == "probe"
    assert ringdump.report("run", output="page.html")["verdict"] == "finite"
    page = Path("page.html").read_text()
    assert re.findall(r'"first":(\d+),"last":\1,"marks"', page) == ["500", "501"]
    assert '"model":"Teacher"' in page


@pytest.mark.parametrize("value", [2.5, NAN, float("inf"), -float("inf")])
def test_a_scalar_is_read_from_its_statistics(value):
    with job("run", data="stats") as j:
        j.at(0).scalar("loss", value).at(1).scalar("loss", 0.1)
    np.testing.assert_array_equal(ringdump.open("run").stack("loss"), np.float32([value, 0.1]))


def test_a_dump_named_loss_goes_before_the_kind():
    with job("run") as j:
        j.scalar("loss", 1).put("loss", "tensor", 2, model="")
    assert ringdump.open("run").get("loss") == 2


@pytest.mark.parametrize(
    ("phase", "kind", "last", "fires"),
    [
        ("training", "loss", -float("inf"), True),
        ("evaluation", "loss", NAN, True),
        ("probe", "loss", NAN, False),
        ("training", "grad_norm", 100, True),
        ("training", "rate", 100, False),
    ],
)
def test_triggers(phase, kind, last, fires):
    with job("run", keep_last=1, trigger_jump=10) as j:
        for step, value in enumerate([1, 1, 1, 1, last]):
            j.at(step, phase).scalar(kind, value, {"masked": True})
    assert any(e["event"] == "trigger" for e in ringdump.open("run").events()) == fires


def test_a_jump_is_measured_within_a_phase():
    with job("run", keep_last=1, trigger_jump=10) as j:
        for step in range(5):
            j.at(step).scalar("loss", 1)
        j.at(5, "evaluation").scalar("loss", 100)
    assert not [e for e in ringdump.open("run").events() if e["event"] == "trigger"]


@pytest.mark.parametrize(("options", "kept"), [({"include": "fc"}, 2), ({"include": "fc", "exclude": "Net"}, 0)])
def test_a_narrow_include_keeps_small_inputs(options, kept):
    with job("run", **options) as j:
        for kind, size in (("input", 16), ("input", 300000), ("output", 16)):
            j.put("Net", kind, np.zeros(size), flags=_core.TAP_MODEL)
        j.put("fc", "output", values(0))
    records = ringdump.open("run").records(name="Net")
    assert [(r["kind"], r["has_data"]) for r in records] == [("input", True), ("input", False)][:kept]


def test_nan_names_the_phase_and_the_model():
    with job("run") as j:
        j.at(3, "evaluation").put("fc", "output", values(0)).put("fc", "output", [NAN], model="Critic")
        j.at(0).put("fc", "output", [NAN])
    assert "is Critic / fc (output, evaluation), at step 3" in said(ringdump.nan("run"))


def test_a_rank_that_evaluates_alone_is_not_further_on():
    for rank in (1, 0):
        with job("run", rank, 2) as j:
            for _ in range(5 if rank == 0 else 0):
                j.at(0, "evaluation").put("a", "output", values(0))
            j.at(0).put("a", "output", [NAN if rank == 0 else 1]).put("b", "output", [NAN])
    assert ringdump.nan("run")["first"]["name"] == "a"


def test_nan_blames_what_came_between_the_backward_pass_and_the_optimizer():
    with job("run") as j:
        j.put("w", "param_grad", values(0)).put("w", "param_grad", [NAN] * 16, FINAL)
    assert "finite after the backward pass" in said(ringdump.nan("run"))


def test_diff_passes_over_phases_of_one_run(resumed):
    with job("b") as j:
        j.at(0, "probe").put("fc", "output", values(7))
        train(j, [500, 501])
    for runs in (("run", "b"), ("b", "run")):
        answer = ringdump.diff(*runs)
        assert (answer["verdict"], notes(answer)) == ("identical", {"phases_of_one_run", "probes"})
    assert ringdump.diff("run", "b", phase="probe")["verdict"] == "different"


def test_diff_finds_an_early_evaluation_first():
    for path, seed in (("a", 0), ("b", 1)):
        with job(path) as j:
            j.at(3, "evaluation").put("fc", "output", values(seed))
            j.at(0).put("fc", "output", values(seed))
    first = ringdump.diff("a", "b")["first"]
    assert (first["phase"], first["step"]) == ("evaluation", 3)


@pytest.mark.parametrize("match", ["names", "values"])
@pytest.mark.parametrize(("factor", "verdicts"), [(1, {"identical", "close"}), (3, {"different"})])
def test_inference_pairs_with_unlabelled_records(match, factor, verdicts):
    for path, phase, scale in (("a", "evaluation", 1), ("b", "training", factor)):
        with job(path) as j:
            j.at(0, "probe").put("fc", "output", [NAN] * 16)
            j.at(0, phase).put("in", "output", values(1)).put("fc", "output", values(0) * scale)
    assert ringdump.diff("a", "b", match=match)["verdict"] in verdicts


def write_sums(path, *ranks, scalars=True):
    """Each rank is a list of factors of one gradient. A factor in a tuple is final."""
    for rank, sums in enumerate(ranks):
        with job(path, rank, len(ranks)) as j:
            for item in sums:
                factor, attributes = (item[0], FINAL) if isinstance(item, tuple) else (item, None)
                if scalars and not attributes:
                    j.scalar("loss", 1 + rank + len(ranks))
                j.put("w", "param_grad", values(0) * factor, attributes)
                if scalars:
                    j.scalar("grad_norm", factor, attributes)
            if scalars:
                j.scalar("rate", 0.1)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        pytest.param([[2, (1,)]], [[2, (1,)]], "identical", id="alike"),
        pytest.param([[2, (1,)]], [[3, (1,)]], "different", id="differs before clipping"),
        pytest.param([[2, (1,)]], [[2]], "different", id="only one clips"),
        pytest.param([[1, (1,)]], [[1]], "identical", id="device against host"),
        pytest.param([[5, 1, (1,)]], [[6, 1]], "different", id="first micro-batch differs"),
        pytest.param([[1]], [[5, (1,)], [7, (1,)]], "close", id="all-reduce by hand"),
        pytest.param([[2, (1,)]], [[5, (1,)], [7, (1,)]], "close", id="all-reduce and clipping"),
        pytest.param([[1]], [[5, (1,)], [7, (2,)]], "different", id="one rank is wrong"),
        pytest.param([[1]], [[5, (1,)], [1]], "close", id="one rank has no final"),
        pytest.param([[2, (1,)]], [[5, 7, 2, (1,)]], "identical", id="accumulation"),
        pytest.param([[1]], [[5, 7, 2, (3,)]], "different", id="wrong accumulation"),
        pytest.param([[1, (1,), 4]], [[1, 4]], "identical", id="a backward pass after the update"),
    ],
)
def test_diff_pairs_what_the_optimizers_got(a, b, verdict):
    write_sums("a", *a)
    write_sums("b", *b)
    accumulates = len(b[0]) == 4 and verdict == "identical"
    for runs in (("a", "b"), ("b", "a")):
        assert ringdump.diff(*runs)["verdict"] == ("close" if accumulates else verdict)


def test_the_loss_of_a_part_proves_nothing_by_itself():
    write_sums("a", [1])
    write_sums("b", [1], [1])
    assert ringdump.diff("a", "b", kind=["loss", "rate"])["verdict"] == "incomplete"


def test_a_partial_norm_is_no_difference():
    with job("a") as j:
        j.put("w", "param_grad", values(0)).scalar("grad_norm", 5)
    for rank in (0, 1):
        with job("b", rank, 2) as j:
            j.put("w", "param_grad", values(0)).scalar("grad_norm", 3 + rank, {"partial": "shards"})
    assert ringdump.diff("a", "b")["verdict"] == "close"


def test_a_run_without_the_jobs_scalars_is_no_different():
    write_sums("old", [2], scalars=False)
    write_sums("new", [2, (1,)])
    answer = ringdump.diff("old", "new")
    assert (answer["verdict"], notes(answer)) == ("identical", {"kinds_of_one_run", "finals_of_one_run"})


def test_diff_keeps_models_apart():
    with job("a") as j:
        j.at(0).put("fc", "output", values(0)).put("fc", "output", values(1), model="Critic")
        j.at(1).put("fc", "output", values(2))
    with job("b") as j:
        j.at(0).put("fc", "output", values(5), model="Critic").put("fc", "output", values(0))
        j.at(1).put("fc", "output", values(3), model="Critic")
    answer = ringdump.diff("a", "b")
    assert "differ in Critic / fc (output)" in said(answer)
    assert [answer["counts"][key] for key in ("identical", "different", "only_a", "only_b")] == [1, 1, 1, 1]


@pytest.mark.parametrize("shift", [1, -2, 500])
def test_diff_notices_a_shift(shift):
    with job("a") as a, job("b") as b:
        train(a, range(3, 9))
        train(b, range(3, 9), shift)
    answer = ringdump.diff("a", "b")
    assert answer["shift"] == shift
    assert f"shifted by {shift:+} step" in said(answer)


def test_shuffled_steps_are_no_shift():
    with job("a") as a, job("b") as b:
        train(a, range(6))
        for step, seed in enumerate([5, 3, 0, 4, 2, 1]):
            b.at(step).put("fc", "output", values(seed))
    assert ringdump.diff("a", "b")["shift"] is None


def learn(j, step, final=1):
    j.at(step).put("w", "param_grad", values(step)).put("w", "param_grad", values(step) * final, FINAL)
    j.update("w", values(50 + step))


def test_check_sets_aside_evaluation_and_models_that_do_not_train():
    for rank in (0, 1):
        with job("run", rank, 2) as j:
            for step in range(4):
                learn(j, step)
                j.update("w", values(rank), "unheld", "Reference")
                j.update("w", values(10 * step + rank), "frozen", "Average")
                j.at(step, "evaluation").put("w", "param", values(rank)).put("fc", "output", [1e6, 2e6])
    answer = ringdump.check("run")
    assert (answer["verdict"], "replica_drift" in answer["checked"]) == ("clean", True)


def test_check_finds_drift_in_a_parameter_of_no_model():
    for rank in (0, 1):
        with job("run", rank, 2) as j:
            for step in range(4):
                learn(j, step)
                j.put("0", "param_grad", [1 + rank], FINAL, "Adam").update("0", [step * (1 + rank)], model="Adam")
                if rank == 0:
                    j.update("w", values(step), "frozen", "Average")
    answer = ringdump.check("run")
    assert [(f["check"], f["model"], f["step"]) for f in answer["findings"]] == [("replica_drift", "Adam", 1)]
    assert "Replicas differ in Adam" in said(answer)


@pytest.mark.parametrize(("final", "checks"), [(1e-4, []), (0, ["never_moves"])])
def test_check_sees_a_gradient_zeroed_before_the_step(final, checks):
    with job("run") as j:
        for step in range(4):
            learn(j, step, final)
    assert [f["check"] for f in ringdump.check("run")["findings"]] == checks
