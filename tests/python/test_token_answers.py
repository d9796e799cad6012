"""`nan` and `diff` name the token of an element, and know how a record was stored."""

import json

import ml_dtypes
import numpy as np
import pytest

import ringdump

TAKEN_IN, SAMPLED, IDS = 0, 2, 3
PADDED = np.array([[[7, -1, 0], [7, 0, 11], [7, 1, 12]], [[8, 0, 21], [8, 1, 22], [8, 2, 23]]])


def dump_rows(d, table, ids=None, index=TAKEN_IN):
    if ids is not None:
        d.dump("rows", np.frombuffer(json.dumps(ids).encode(), np.uint8), kind="rows", index=IDS)
    d.dump("rows", table, kind="rows", index=index)


def with_nan(shape, *position):
    values = np.ones(shape, np.float32)
    values[position] = np.nan
    return values


@pytest.mark.parametrize(
    ("shape", "position", "expected", "words"),
    [
        ((2, 3, 4), (1, 2, 3), (8, "b", 2, 23), "position 2 (id 23) of request b."),
        ((6, 2, 2), (1, 1, 0), (7, 41, 0, 11), "position 0 (id 11) of sample 41."),
        ((2, 3), (0, 0), (7, 41, None, 0), "That row is padding."),
    ],
)
def test_nan_names_the_token(tmp_path, shape, position, expected, words):
    with ringdump.Dumper(tmp_path) as d:
        dump_rows(d, PADDED + 100)
        dump_rows(d, PADDED, {7: 41, 8: "b"})
        d.dump("x", with_nan(shape, *position))
        dump_rows(d, PADDED + 200)
    answer = ringdump.nan(tmp_path)
    assert tuple(answer["token"][key] for key in ("sequence", "id", "position", "token")) == expected
    assert words in "\n".join(answer["summary"])
    assert answer["records"] == 1


def test_a_tensor_with_other_rows_has_no_token(tmp_path):
    with ringdump.Dumper(tmp_path) as d:
        dump_rows(d, PADDED)
        d.dump("x", with_nan((3, 2, 4), 0, 0, 0))
    assert ringdump.nan(tmp_path)["token"] is None


def test_a_sampled_row_and_an_id_that_could_steer_a_terminal(tmp_path):
    with ringdump.Dumper(tmp_path) as d:
        dump_rows(d, PADDED, {8: "\x1b[2J"})
        dump_rows(d, np.array([[7, 2, 13], [8, 3, 24]]), index=SAMPLED)
        d.dump("logprobs", with_nan((2,), 1))
    answer = ringdump.nan(tmp_path)
    assert answer["token"]["sampled"]
    assert "gave the token at position 3 (id 24)" in "\n".join(answer["summary"])
    assert "\x1b" not in "\n".join(answer["summary"])


def test_a_gradient_has_the_rows_of_its_own_call(tmp_path):
    with ringdump.Dumper(tmp_path) as d:
        for call in range(2):
            dump_rows(d, PADDED + np.array([100 * call, 0, 0]))
            d.dump("x", np.ones((2, 3, 4), np.float32), kind="output")
        d.dump("x", with_nan((2, 3, 4), 1, 0, 0), kind="grad_output")
    assert ringdump.nan(tmp_path)["token"]["sequence"] == 8


def store(path, first, second, stored=None):
    with ringdump.Dumper(path) as d:
        dump_rows(d, PADDED)
        d.dump("first", first, kind="output", attributes=stored and {"stored": stored})
        d.dump("second", second, kind="output")
    return path


X, Y = np.random.default_rng(0).normal(size=(2, 2, 3, 64)).astype(np.float32)


def test_diff_names_the_token(tmp_path):
    wrong = Y.copy()
    wrong[1, 1] += 1
    answer = ringdump.diff(store(tmp_path / "a", X, Y), store(tmp_path / "b", X, wrong))
    assert (answer["first"]["token"]["sequence"], answer["first"]["token"]["position"]) == (8, 1)


@pytest.mark.parametrize(("dtype", "scale"), [(ml_dtypes.bfloat16, 1), (np.float16, 1), (np.float16, 1e-7)])
def test_narrowing_excuses_only_its_own_rounding(tmp_path, dtype, scale):
    a, narrow, stored = store(tmp_path / "a", X * scale, Y), (X * scale).astype(dtype), {"from": "F32"}
    assert ringdump.diff(a, store(tmp_path / "b", narrow, Y, stored))["verdict"] == "close"
    assert ringdump.diff(a, tmp_path / "b", exact=True)["verdict"] == "incomplete"
    noise = np.random.default_rng(1).normal(size=Y.shape).astype(np.float32)
    assert ringdump.diff(a, store(tmp_path / "c", narrow, Y + 0.003 * noise, stored))["first"]["name"] == "second"
    wrong = ((X + noise) * scale * (1 if scale == 1 else 100)).astype(dtype)
    assert ringdump.diff(a, store(tmp_path / "d", wrong, Y, stored))["first"]["name"] == "first"


def narrowed(path, values):
    return store(path, values.astype(ml_dtypes.bfloat16), Y, {"from": "F32"})


@pytest.mark.parametrize("match", [{}, {"match": "values"}])
@pytest.mark.parametrize("error", [0, 1e-4])
def test_narrowed_records_vouch_only_for_what_was_stored(tmp_path, match, error):
    a, b = narrowed(tmp_path / "a", X), narrowed(tmp_path / "b", X * (1 + error * Y))
    for options in [{}, {"tolerance": 0.01}, {"noise": a}]:
        answer = ringdump.diff(a, b, **match, **options)
        assert (answer["verdict"], [note["note"] for note in answer["notes"]]) == ("close", ["narrowed"])
    answer = ringdump.diff(a, b, tolerance=1e-6, **match)
    assert answer["verdict"] == "incomplete"
    assert "rounding could hide a difference" in answer["uncompared"][0]["reason"]
    assert ringdump.diff(a, b, exact=True)["verdict"] == ("different" if error else "incomplete")


def test_one_wrong_channel_shows_through_narrowing(tmp_path):
    wrong = X.copy()
    wrong[..., 5] *= 1.03
    difference = ringdump.diff(narrowed(tmp_path / "a", X), narrowed(tmp_path / "b", wrong))["first"]["difference"]
    assert (difference["reason"], difference["channel"]) == ("channel", 5)


@pytest.mark.parametrize(
    ("values", "stored"), [(X[..., :4], {"function": "top"}), (X.reshape(6, 64)[1:], {"rows": True})]
)
def test_records_that_were_stored_in_other_ways_are_not_compared(tmp_path, values, stored):
    b = store(tmp_path / "b", values, Y, stored)
    answer = ringdump.diff(store(tmp_path / "a", X, Y), b)
    assert answer["verdict"] == "incomplete"
    assert "stored it in different ways" in "\n".join(answer["summary"])
    assert ringdump.diff(b, store(tmp_path / "c", values + 1, Y, stored))["verdict"] == "different"
