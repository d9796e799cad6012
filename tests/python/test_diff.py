"""`diff` and `report` on runs that do the same work in different ways."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, write_run

import ringdump
from ringdump import _core

X = np.arange(1, 9, dtype="f4").reshape(4, 2)
TAP_PARENT, TAP_MODEL, TAP_EXPLICIT = 0x8, 0x10, 0x20


def write(path, *records, **options):
    """A record is a name, a kind and a value, and then perhaps its tap's flags and attributes."""
    with ringdump.Dumper(path, arena_size="16MiB", staging_size="1MiB", **options) as d:
        for name, kind, value, *more in records:
            attributes = d._core.attributes(json.dumps(more[1])) if more[1:] else 0
            d._core.tap(name, "", "", _core.KINDS[kind], 0, more[0] if more else 0, attributes).dump(value, -1, 0)


def accumulate(batches, scale=1):
    total = np.zeros(2, "f4")
    for batch in batches:
        total = total + batch.sum(axis=0) * scale
        yield from [("fc", "output", batch), ("loss", "output", batch.sum(keepdims=True)), ("w", "param_grad", total)]


def notes(answer):
    return {note["note"]: note["count"] for note in answer["notes"]}


@pytest.mark.parametrize(("cuts_a", "cuts_b"), [([], [2]), ([2], [1, 2, 3]), ([2], [3])])
def test_only_the_last_sums_of_different_accumulations_are_compared(cuts_a, cuts_b):
    write("a", *accumulate(np.split(X, cuts_a)))
    write("b", *accumulate(np.split(X, cuts_b)))
    write("wrong", *accumulate(np.split(X, cuts_b), scale=2))
    if len(cuts_a) != len(cuts_b):
        assert ringdump.diff("a", "b", kind="param_grad")["verdict"] == "identical"
    answer = ringdump.diff("a", "b")
    assert notes(answer) == {"earlier_sums": len(cuts_a) + len(cuts_b)}
    assert answer["verdict"] == "incomplete"
    assert "micro-batches" in answer["uncompared"][0]["reason"]
    assert ringdump.diff("a", "wrong")["first"]["name"] == "w"


def test_more_calls_alone_excuse_no_difference():
    write("a", ("x", "output", X))
    write("b", ("x", "output", X + 1), ("x", "output", X))
    assert ringdump.diff("a", "b")["verdict"] == "different"


def test_a_labelled_partial_sum_is_no_difference():
    write("a", ("w", "param_grad", X))
    write("b", ("w", "param_grad", X / 2, 0, {"partial": "not yet reduced"}))
    assert "partial sum" in ringdump.diff("a", "b")["uncompared"][0]["reason"]


def test_dimensions_of_one_are_passed_over_unless_exact():
    write_run("a", [{"x": X[None]}])
    write_run("b", [{"x": X[:, None]}])
    write_run("c", [{"x": X + 1}])
    assert notes(ringdump.diff("a", "b")) == {"dimensions_of_1": 1}
    assert "dimensions of 1" in cli("diff", "a", "b").stdout
    assert ringdump.diff("a", "b", exact=True)["first"]["difference"]["reason"] == "shape"
    assert ringdump.diff("a", "c")["first"]["difference"]["reason"] == "values"


@pytest.mark.parametrize(
    ("a", "b", "with_payloads", "with_statistics"),
    [
        (np.int64([1, 2**62]), np.uint64([1, 2**62]), "close", "close"),
        (np.int64([1, 2**62]), np.uint64([1, 2**62 + 1]), "different", "different"),
        (np.int64([-1]), np.uint64([2**64 - 1]), "different", "different"),
        (np.int64([2**53 + 1]), np.float64([2**53]), "different", "different"),
        (np.int32([100001]), np.float32([100000]), "different", "different"),
        (np.int32([1, 2]), np.float16([1, 2]), "close", "incomplete"),
        (np.array([True, False]), np.int64([0, 1]), "different", "incomplete"),
        (np.int32([1, 2]), np.int32([2, 1]), "different", "different"),
    ],
)
def test_integers_are_compared_exactly(a, b, with_payloads, with_statistics):
    for suffix, options, verdict in [("", {}, with_payloads), ("-stats", {"data": "stats"}, with_statistics)]:
        write_run("a" + suffix, [{"x": a}], **options)
        write_run("b" + suffix, [{"x": b}], **options)
        assert ringdump.diff("a" + suffix, "b" + suffix)["verdict"] == verdict


@pytest.mark.parametrize("second", [X, X * 2])
def test_a_missing_rank_is_missing(second):
    write("a", ("w", "param", X), rank=0)
    shutil.copytree("a", "b")
    write("a", ("w", "param", second), rank=1)
    assert "Rank 1 is missing from B." in cli("diff", "a", "b", status=3).stdout
    assert "Rank 1 is missing from A." in cli("diff", "b", "a", status=3).stdout


def test_no_pairs_is_explained():
    write("a", ("x", "output", X))
    write("kind", ("x", "input", X))
    write("name", ("y", "output", X))
    write("rank", ("x", "output", X), rank=1)
    with ringdump.Dumper("step") as d:
        d.dump("x", X, kind="output", step=5)
    for cause in ("kind", "name", "rank", "step"):
        assert ringdump.diff("a", cause)["summary"][0] == f"Nothing was compared: the runs have no {cause} in common."
    assert "no record of B matches the filter" in ringdump.diff("a", "name", name="x")["summary"][0]


def write_shard(path, rank, begin, end):
    shard = {"shard": {"shape": [4, 2], "offset": [begin, 0]}}
    write(path, ("w", "param", X[begin:end], 0, shard), rank=rank)


def test_joined_shards_cover_the_tensor_and_come_from_one_attempt():
    write("one", ("w", "param", X))
    for path, second in [("good", (3, 4)), ("hole", (2, 3))]:
        write_shard(path, 0, 0, 3)
        write_shard(path, 1, *second)
    assert ringdump.diff("one", "good")["verdict"] == "identical"
    assert "a shard is missing" in ringdump.diff("one", "hole")["uncompared"][0]["reason"]
    write_shard("good", 0, 0, 3)
    assert "different attempts" in ringdump.diff("one", "good")["uncompared"][0]["reason"]


@pytest.mark.parametrize("flag", [TAP_PARENT, TAP_MODEL, TAP_EXPLICIT])
def test_a_tap_that_only_one_run_has_is_missing_whatever_its_part_in_the_model(flag):
    write("less", ("fc", "output", X))
    write("more", ("fc", "output", X), ("Net", "output", X, flag))
    answer = ringdump.diff("less", "more")
    assert answer["verdict"] == "incomplete"
    assert [(tap["run"], tap["name"]) for tap in answer["unmatched"]] == [("b", "Net")]
    assert answer["covered"] == {"names": 1, "kinds": ["output"], "ranks": 1, "first_step": 0, "last_step": 0}
    answer = ringdump.diff("less", "more", exclude="Net")
    assert answer["verdict"] == "identical"
    assert "That covers the outputs of 1 name, at step 0, on 1 rank." in answer["summary"]


def test_a_tiny_bias_gradient_passes_as_rounding_error_but_not_if_it_is_negated():
    bias, unrelated = np.random.default_rng(0).normal(size=(2, 64)).astype("f4") * 1e-9
    for path, value in [("a", bias), ("unrelated", unrelated), ("negated", -bias)]:
        write(path, ("fc.bias", "param_grad", value), ("fc.weight", "param_grad", X.repeat(16, 0)))
    answer = ringdump.diff("a", "unrelated")
    assert (answer["verdict"], notes(answer)) == ("close", {"cancelled_biases": 1})
    assert ringdump.diff("a", "negated")["verdict"] == "different"
    assert "second run itself" in cli("diff", "a", "negated", "--noise", "./negated/", status=2).stderr


def test_an_answer_says_when_only_some_ranks_were_restarted():
    for rank in (0, 1, 0):
        write("run", ("x", "tensor", X), rank=rank)
    assert "attempt of rank 0 is 1, but that of rank 1 is 0" in cli("nan", "run").stdout


@pytest.mark.parametrize(
    ("flag", "scale", "verdict"),
    [
        (TAP_MODEL, 1.00001, "incomplete"),
        (TAP_MODEL, 1.1, "different"),
        (TAP_MODEL, -1, "different"),
        (0, 1.00001, "incomplete"),
    ],
)
def test_statistics_can_show_a_difference_but_never_clear_a_pair(flag, scale, verdict):
    logits = np.linspace(0, 1, 300_000, dtype="f4")
    write("a", ("Net", "output", logits, flag), data="stats")
    write("b", ("Net", "output", logits * scale, flag), data="stats")
    assert ringdump.diff("a", "b")["verdict"] == verdict
    write("reversed", ("Net", "output", logits[::-1], flag), data="stats")
    assert ringdump.diff("a", "reversed")["verdict"] == "incomplete"


def test_a_step_too_large_for_memory():
    for path, sums in [("a", [2]), ("b", [1, 2])]:
        with ringdump.Dumper(path, data="stats") as d:
            values = np.arange(160_000, dtype="i4")[:, None]
            values[123_456] += path == "b"
            for value in values:
                d.dump("x", value)
            for value in sums:
                d.dump("w", float(value), kind="param_grad")
    answer = ringdump.diff("a", "b", kind="tensor")
    assert answer["first"]["call"] == 123_456
    assert answer["counts"]["identical"] == 159_999
    assert ringdump.diff("a", "b")["counts"]["identical"] == 160_000
    assert "TMPDIR" in cli("diff", "a", "b", env={"TMPDIR": "none"}, status=2).stderr


def test_a_large_step_of_many_taps_counts_calls_even_if_only_its_end_has_a_second():
    for path, sums in [("a", [2]), ("b", [1, 2])]:
        with ringdump.Dumper(path, data="stats") as d:
            values = np.arange(160_000, dtype="i4")[:, None]
            values[123_456] += path == "b"
            for number, value in enumerate(values):
                d._core.tap(f"t{number}", "", "", _core.KINDS["tensor"], 0, 0, 0).dump(value, -1, 0)
            for value in sums:
                d.dump("w", float(value), kind="param_grad")
    answer = ringdump.diff("a", "b", kind="tensor")
    assert (answer["first"]["name"], answer["counts"]["identical"]) == ("t123456", 159_999)
    assert ringdump.diff("a", "b")["counts"]["identical"] == 160_000


def test_a_report_finds_a_nan_that_only_the_second_run_has():
    write_run("a", [{"x": X}])
    write_run("b", [{"x": X}, {"x": X * np.nan}])
    answer = ringdump.report("a", "b", output="report.html")
    assert answer["verdict"] == "nonfinite"
    assert answer["nan_b"]["first"]["step"] == 1
    assert cli("report", "a", "b", "-o", "report.html", status=1).stdout.startswith("B: ")


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("runs", ["ab", "ba"])
@pytest.mark.parametrize(
    ("harm", "lost"), [(lambda file: os.truncate(file, file.stat().st_size - 1), 1), (os.unlink, 2)]
)
def test_equal_hashes_do_not_hide_a_segment_that_is_cut_short_or_gone(harm, lost, runs, exact):
    for run in runs:
        write_run(run, [{"x": X, "y": X}])
    harm(Path("b/rank-00000/000001.safetensors"))
    answer = ringdump.diff(*runs, exact=exact)
    assert (answer["verdict"], answer["counts"]["identical"]) == ("incomplete", 2 - lost)
    assert [(entry["count"], entry["reason"]) for entry in answer["uncompared"]] == [
        (lost, "a payload is damaged or gone (see `ringdump verify`)")
    ]
