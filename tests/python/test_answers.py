"""`nan` and `diff` on runs made by hand, where the right answer is known."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from conftest import cli, cli_json, flip_payload_byte, write_run

import ringdump
from ringdump import _core

GOOD = np.arange(1, 7, dtype="f4").reshape(2, 3)


def spoiled(value, at=(1, 2)):
    x = GOOD.copy()
    x[at] = value
    return x


def where(record):
    return record["rank"], record["step"], record["name"]


@pytest.mark.parametrize("options", [{}, {"data": "stats"}, {"stats": False}])
def test_nan_finds_the_source_among_its_victims(options):
    write_run(
        "run", [{"z": GOOD, "m": GOOD, "a": GOOD}, {"z": GOOD, "m": spoiled(np.nan), "a": GOOD * np.nan}], **options
    )
    [answer] = cli_json("nan", "run", status=1)
    assert answer == ringdump.nan(ringdump.open("run"))
    assert (where(answer["first"]), answer["source"], answer["nonfinite"]) == ((0, 1, "m"), "m", 2)
    assert answer["first"]["stats"]["nan"] == 1
    assert answer["element"] == (None if "data" in options else {"position": [1, 2], "value": "nan"})
    assert [r["name"] for r in answer["before"]] == ["z", "m", "a", "z"]
    assert "first non-finite record is m (tensor), at step 1 on rank 0" in cli("nan", "run", status=1).stdout
    assert cli_json("nan", "run", "--step", "0")[0]["first"] is None


def test_nan_goes_by_the_place_in_the_program_not_by_the_rank_or_the_clock():
    for rank, bad in enumerate(["c", "b", "c"]):
        write_run("run", [{name: spoiled(np.inf) if name >= bad else GOOD for name in "abc"}], rank=rank)
    answer = ringdump.nan("run")
    assert where(answer["first"]) == (1, 0, "b")
    assert [(r["rank"], r["name"]) for r in answer["ranks"]] == [(0, "c"), (1, "b"), (2, "c")]


def test_nan_sets_an_additive_mask_aside_but_no_other_negative_infinity():
    steps = [{"bias": np.array([0, -np.inf]), "x": GOOD} for _ in range(3)]
    write_run("masked", steps)
    assert ringdump.nan("masked")["verdict"] == "incomplete"
    assert ringdump.nan("masked", exclude="bias")["verdict"] == "finite"
    assert ringdump.nan("masked")["set_aside"]["mask_names"] == ["bias"]
    write_run("always", [step | {"x": spoiled(-np.inf)} for step in steps])
    assert where(ringdump.nan("always")["first"]) == (0, 0, "x")


def record(name, kind="output", value=GOOD, model="net", flags=0, source=None, **attributes):
    if source:
        attributes["flow"] = {"from": [source]}
    return name, kind, value, model, flags, attributes


TAP_MODEL = 0x10
SCORES = ["scores", "output", 0, 0]
DROPOUT = record("dropout", value=spoiled(-np.inf), source=SCORES, masked=True)
AFTER_A_MASK = {
    "the model's output": ("finite", [record("net", flags=TAP_MODEL)]),
    "a gradient": ("finite", [record("w", "param_grad")]),
    "a gradient of no model": ("finite", [record("w", "param_grad", model="")]),
    "a float from the mask": ("finite", [record("softmax", source=SCORES)]),
    "a float from a mask from the mask": ("finite", [DROPOUT, record("softmax", source=["dropout", "output", 0, 0])]),
    "only a mask from the mask": ("incomplete", [DROPOUT]),
    "a float from one of two masks": ("incomplete", [DROPOUT, record("softmax", source=SCORES)]),
    "a float from another tensor": ("incomplete", [record("v", source=["x", "output", 0, 0])]),
    "a float from another call": ("incomplete", [record("softmax", source=["scores", "output", 0, 1])]),
    "an integer from the mask": ("incomplete", [record("argmax", value=np.arange(2), source=SCORES)]),
    "a learning rate": ("incomplete", [record("lr", "tensor", np.float32(0.1), model="")]),
    "an output with no flow": ("incomplete", [record("other")]),
    "the model's integer output": ("incomplete", [record("net", value=np.arange(2), flags=TAP_MODEL)]),
    "an empty gradient": ("incomplete", [record("w", "param_grad", GOOD[:0])]),
    "another model's output": ("incomplete", [record("teacher", model="teacher", flags=TAP_MODEL)]),
    "another model's float": ("incomplete", [record("softmax", model="teacher", source=SCORES)]),
}


@pytest.mark.parametrize("case", AFTER_A_MASK)
def test_only_a_result_or_a_float_from_a_mask_shows_that_it_did_no_harm(case):
    verdict, later = AFTER_A_MASK[case]
    records = [record("scores", value=spoiled(-np.inf), masked=True), *later]
    with ringdump.Dumper("run", arena_size="8MiB", staging_size="1MiB") as d:
        for name, kind, value, model, flags, attributes in records:
            attributes_id = d._core.attributes(json.dumps(attributes))
            d._core.tap(name, model, "", _core.KINDS[kind], 0, flags, attributes_id).dump(value, -1, 0)
    assert ringdump.nan("run")["verdict"] == verdict


def test_a_gradient_says_nothing_of_a_later_mask_or_of_another_steps():
    with ringdump.Dumper("run") as d:
        d.dump("w", GOOD, kind="param_grad")
        d.dump("mask", spoiled(-np.inf), attributes={"masked": True})
        d.step(1)
        d.dump("w", GOOD, kind="param_grad")
    assert ringdump.nan("run")["verdict"] == "incomplete"


def test_a_skipped_step_excuses_gradients_and_their_norm_but_not_the_loss():
    for name, verdict in [("grad_norm", "finite"), ("loss", "nonfinite"), ("tensor", "incomplete")]:
        with ringdump.Dumper(name) as d:
            d.dump("fc.weight", spoiled(np.inf), kind="param_grad")
            d.dump("grad_norm", np.nan, kind=name)
            d.scaler_skipped(True)
        assert ringdump.nan(name)["verdict"] == verdict
        assert ringdump.nan(name, strict=True)["first"]["name"] == "fc.weight"


def test_a_scaler_that_never_recovers_clears_no_run():
    for good_steps, verdict in [(range(10, 30), "finite"), ({20}, "incomplete"), ((), "nonfinite")]:
        with ringdump.Dumper(verdict) as d:
            for step in range(30):
                d.step(step)
                d.dump("fc.weight", GOOD if step in good_steps else spoiled(np.nan), kind="param_grad")
                d.scaler_skipped(step not in good_steps)
        assert ringdump.nan(verdict)["verdict"] == verdict


def test_a_filtered_hunt_blames_nobody_and_an_empty_one_is_no_good_news():
    with ringdump.Dumper("run") as d:
        d.dump("fc", spoiled(np.nan), kind="output")
        d.dump("fc.weight", spoiled(np.nan), kind="param_grad")
    assert "filter" not in cli("nan", "run", status=1).stdout
    said = cli("nan", "run", "--kind", "param_grad", status=1).stdout
    assert "victim of a record that the filter leaves out" in said
    assert "arose" not in said
    assert cli("nan", "run", "--name", "typo", status=3).stdout.startswith("Nothing was searched")
    assert cli("diff", "run", "run", "--step", 9, status=3).stdout.startswith("Nothing was compared")


def test_nan_looks_inside_complex_tensors():
    write_run("run", [{"c": np.array([1, complex(0, np.nan)], "c8")}])
    assert ringdump.nan("run")["element"]["position"] == [1]


def test_missing_records_never_give_a_clean_answer():
    for name in "ab":
        write_run(name, [{"x": GOOD}], rank=0)
        write_run(name, [{"x": GOOD}], rank=1)
    assert cli_json("diff", "a", "b", "--exact")[0]["verdict"] == "identical"
    for command in (["nan", "a"], ["diff", "a", "b"]):
        assert cli_json(*command, "--name", "y", status=3)[0]["first"] is None
    write_run("b", [{"x": GOOD}, {"x": GOOD, "y": GOOD}], rank=1)
    [answer] = cli_json("diff", "a", "b", status=3)
    assert [(u["run"], u["name"], u["count"]) for u in answer["unmatched"]] == [("b", "x", 1), ("b", "y", 1)]
    assert "only in B" in cli("diff", "a", "b", status=3).stdout
    shutil.copytree("a", "cut")
    with open("cut/rank-00001/000001.index", "r+b") as index:
        index.truncate(index.seek(0, 2) - 5)
    assert "cut short" in cli("nan", "cut", status=3).stdout
    cli("diff", "a", "cut", "--exact", status=3)


def test_diff_measures_as_numpy_does():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(300, 700)).astype("f4")
    b = a.astype(ml_dtypes.bfloat16)
    b[:, 41] *= 2
    write_run("a", [{"same": a, "x": a}])
    write_run("b", [{"x": b, "same": a}])
    first = ringdump.diff("a", "b")["first"]
    x, y = a.astype("f8"), b.astype("f8")
    measured = first["difference"]
    assert (first["name"], measured["reason"], measured["channel"]) == ("x", "channel", 41)
    assert measured["relative_l2"] == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x))
    assert measured["cosine"] == pytest.approx((x * y).sum() / np.linalg.norm(x) / np.linalg.norm(y))
    assert measured["max_abs"] == abs(x - y).max()
    assert tuple(measured["position"]) == np.unravel_index(abs(x - y).argmax(), x.shape)
    said = cli("diff", "a", "b", status=1).stdout
    assert "One channel stands out" in said
    assert "The worst channel is 41" in said


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [(1e-8, 1e-5, "close"), (1e-8, 0, "close"), (1e-8, 1, "different"), (1, 1e-5, "different"), (0.02, 0, "different")],
)
def test_a_gradient_that_is_only_rounding_is_judged_against_its_weights(a, b, verdict):
    for run, bias, dtype in [("a", a, "f4"), ("b", b, ml_dtypes.bfloat16)]:
        with ringdump.Dumper(run) as d:
            d.dump("other.weight", (GOOD * 1000).astype(dtype), kind="param_grad")
            d.dump("conv.bias", np.full(3, bias, dtype), kind="param_grad")
            d.dump("conv.weight", (GOOD / 4).astype(dtype), kind="param_grad")
    assert ringdump.diff("a", "b")["verdict"] == verdict


def test_a_nan_on_one_side_has_no_error_figures():
    x = np.ones((4, 16), "f4")
    write_run("a", [{"x": x}])
    write_run("b", [{"x": x * np.nan}])
    difference = ringdump.diff("a", "b")["first"]["difference"]
    assert [difference.get(key) for key in ("relative_l2", "cosine", "max_abs", "channel")] == [None] * 4
    assert difference["nonfinite"] == 64


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (GOOD, GOOD.reshape(3, 2), "shape"),
        (GOOD, spoiled(np.nan), "nonfinite"),
        (spoiled(np.inf), spoiled(-np.inf), "nonfinite"),
        (GOOD * 1e-30, GOOD * 0, "values"),
        (GOOD * 0, GOOD * 1e-30, "values"),
        (np.array([1e200, 1]), np.array([2e200, 1]), "values"),
        (np.array([1e-200, 0]), np.array([2e-200, 0]), "values"),
        (np.array([2**62]), np.array([2**62 + 1]), "values"),
        (np.array([1 + 1j]), np.array([1 - 1j]), "values"),
        (np.array([1, 2], "i4"), np.array([1, 2], "i8"), None),
        (spoiled(np.nan), spoiled(np.nan).astype("f2"), None),
        (GOOD, spoiled(6.00001), None),
        (np.float32(0), np.float32(-0.0), None),
        (np.zeros((0, 3), "f4"), np.zeros((0, 3), "f2"), None),
    ],
)
def test_what_counts_as_a_difference(a, b, reason):
    write_run("a", [{"x": a}])
    write_run("b", [{"x": b}])
    [answer] = cli_json("diff", "a", "b", status=int(bool(reason)))
    assert (answer["first"] and answer["first"]["difference"]["reason"]) == reason
    cli("diff", "a", "b", status=int(bool(reason)))
    cli("diff", "a", "b", "--exact", status=1)


def test_an_exact_diff_needs_only_hashes_and_another_says_what_it_could_not_compare():
    write_run("a", [{"x": GOOD}, {"x": GOOD}], data="stats")
    write_run("b", [{"x": GOOD}, {"x": GOOD[::-1]}], data="stats")
    assert where(cli_json("diff", "a", "b", "--exact", status=1)[0]["first"]) == (0, 1, "x")
    assert "pass --exact" in cli("diff", "a", "b", status=3).stdout


def test_a_damaged_payload_is_not_compared():
    write_run("a", [{"x": GOOD}])
    write_run("b", [{"x": spoiled(6.00001)}])
    flip_payload_byte("b")
    assert "damaged" in cli("diff", "a", "b", status=3).stdout


def test_noise_sets_each_records_tolerance():
    rng = np.random.default_rng(1)
    x = rng.normal(size=5000).astype("f4")

    def near(error):
        return (x * (1 + error * rng.normal(size=x.shape))).astype("f4")

    write_run("a", [{"rough": x, "fine": x}])
    write_run("healthy", [{"rough": near(0.2), "fine": near(1e-2)}])
    write_run("b", [{"rough": near(0.2), "fine": near(1.8e-2)}])
    [answer] = cli_json("diff", "a", "b", "--noise", "healthy", status=1)
    assert (answer["first"]["name"], answer["counts"]["different"]) == ("fine", 1)
    write_run("bare", [{"rough": x, "fine": x}], data="stats")
    assert "noise run has no" in cli("diff", "a", "b", "--noise", "bare", "--tolerance", 0.3, status=3).stdout
    assert ringdump.diff("a", "b", tolerance=0.3)["verdict"] == "close"
    assert "neither" in cli("diff", "a", "b", "--exact", "--noise", "healthy", status=2).stderr


def test_a_name_map(tmp_path):
    write_run("a", [{"h.0.mlp": GOOD, "h.1.mlp": GOOD, "head": GOOD}])
    write_run("b", [{"layers.0.ffn": GOOD, "layers.1.ffn": GOOD + 1, "out": GOOD}])
    (tmp_path / "map").write_bytes(b'\xef\xbb\xbf{"h.*.mlp": "layers.*.ffn",\r\n "head": "out", "typo": "x"}\r\n')
    [answer] = cli_json("diff", "a", "b", "--names", "map", status=1)
    assert (answer["first"]["other"]["name"], answer["counts"]["identical"]) == ("layers.1.ffn", 2)
    assert any('"typo" matched nothing' in sentence for sentence in answer["summary"])
    assert ringdump.diff("a", "b", names={"head": "out"}, name="head")["verdict"] == "identical"
    (tmp_path / "map").write_text('{"a": "b",\n}')
    assert "line 2" in cli("diff", "a", "b", "--names", "map", status=2).stderr
    assert "No such file" in cli("diff", "a", "b", "--names", "none", status=2).stderr


def test_a_name_map_reaches_what_lies_under_a_module():
    write_run("a", [{"h.0.fc.weight": GOOD, "h.0.fc.bias": GOOD, "h.0.ln": GOOD, "header": GOOD}])
    write_run("b", [{"l.0.up.weight": GOOD, "shift": GOOD, "l.0.ln": GOOD, "header": GOOD}])
    names = {"h": "l", "h.*.fc": "l.*.up", "h.0.fc.bias": "shift"}
    assert ringdump.diff("a", "b", names=names)["verdict"] == "identical"


def test_a_report_replaces_only_a_page(tmp_path):
    write_run("a", [{"x": GOOD}])
    (tmp_path / "train.py").write_text("import torch")
    assert "is no HTML page" in cli("report", "a", "-o", "train.py", status=2).stderr
    assert (tmp_path / "train.py").read_text() == "import torch"
    for _ in range(2):
        cli("report", "a", "-o", "page.html")


def test_misuse_is_explained():
    write_run("a", [{"x": GOOD}])
    assert "needs -o" in cli("report", "a", status=2).stderr
    assert "needs --format" in cli("export", "a", "-o", "x", status=2).stderr
    assert "second run" in cli("report", "a", "--exact", "-o", "x", status=2).stderr
    with pytest.raises(FileNotFoundError):
        ringdump.diff("a", "none")
    with pytest.raises(TypeError, match="steps"):
        ringdump.nan("a", steps=1)
