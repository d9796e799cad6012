"""`diff` and `get` on made-up parallel jobs, whose every record is cut from one known step."""

import itertools
import json
from collections import defaultdict

import numpy as np
import pytest
from conftest import cli

import ringdump
from ringdump import _core

ROWS, LENGTH, WIDTH = 8, 6, 24
RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 1000, (ROWS, LENGTH))
UP, DOWN, GRADIENT = RANDOM.normal(size=(3, ROWS, LENGTH, WIDTH)).astype("f4")
WEIGHT_GRADIENT = RANDOM.normal(size=(10, 3, 4)).astype("f4")


def write(path, records, **options):
    """A record is a rank, a name, a kind, a value, and perhaps attributes. The name "Net" is the model's own.

    An op's type may follow the name, after "=".
    """
    by_rank = defaultdict(list)
    for rank, *record in records:
        by_rank[rank].append(record)
    for rank, own in by_rank.items():
        sizes = {"arena_size": "16MiB", "staging_size": "1MiB", "world_size": max(by_rank) + 1}
        with ringdump.Dumper(path, rank=rank, **sizes | options) as d:
            for name, kind, value, *facts in own:
                flags = _core.TAP_MODEL if name.startswith("Net") else 0
                attributes = d._core.attributes(json.dumps(facts[0])) if facts and facts[0] else 0
                name, _, op_type = name.partition("=")
                tap = d._core.tap(name, "Net", op_type, _core.KINDS[kind], 0, flags, 0)
                tap.dump(np.array(value, order="C"), -1, 0, attributes)
    return path


def job(dp=1, tp=1, micro=1, *, labels=True, interleaved=False, change=lambda name, rank, call, value: value):
    """`up` is cut along its width, `down` is a sum over those cuts, and each portion's loss is its own mean."""
    for d, t in itertools.product(range(dp), range(tp)):
        rank = d * tp + t
        own = np.arange(ROWS)[d::dp] if interleaved else np.array_split(np.arange(ROWS), dp)[d]
        columns, weight_rows = (np.array_split(np.arange(size), tp)[t] for size in (WIDTH, len(WEIGHT_GRADIENT)))
        for call, rows in enumerate(np.array_split(own, micro)):
            shape = [len(rows), LENGTH, WIDTH]
            cut = {"shard": {"shape": shape, "offset": [0, 0, int(columns[0])]}}
            term = {"shard": {"shape": shape, "offset": [0, 0, 0], "term": [t, tp]}}
            for name, kind, value, place in [
                ("Net", "input", IDS[rows], None),
                ("positions", "output", UP[0], None),
                ("up", "output", UP[rows][..., columns], cut),
                ("down", "output", DOWN[rows] * (np.arange(WIDTH) % tp == t), term),
                ("flat", "output", DOWN[rows].reshape(-1, WIDTH), None),
                ("down", "grad_output", GRADIENT[rows] * dp, None),
                ("positions", "grad_output", GRADIENT[rows].sum(0) * dp, None),
            ]:
                yield rank, name, kind, change(f"{name}:{kind}", rank, call, value), labels and tp > 1 and place
        cut = {"shard": {"shape": list(WEIGHT_GRADIENT.shape), "offset": [int(weight_rows[0]), 0, 0]}}
        yield rank, "w", "param_grad", change("w", rank, 0, WEIGHT_GRADIENT[weight_rows]), labels and tp > 1 and cut


def spoiling(wanted, ranks, calls=range(9), how=lambda value: value * 1.5):
    return lambda name, rank, call, value: how(value) if name == wanted and rank in ranks and call in calls else value


def notes(answer):
    return {note["note"] for note in answer["notes"]}


def test_a_models_own_mean_loss_is_of_its_portion():
    def with_loss(records, portions):
        for record in records:
            yield record
            if record[1] == "flat":
                yield record[0], "Net", "output", np.float32(record[3].var())
                yield record[0], "Net", "grad_output", np.float32(1 / portions)

    answer = ringdump.diff(write("one", with_loss(job(), 1)), write("many", with_loss(job(2, 1, 2), 2)))
    assert answer["verdict"] == "close", answer["summary"]


def test_ranks_with_the_same_micro_batches_are_blamed_on_the_inputs():
    rows_of_first = [(rank, *record) for rank in (0, 1) for own, *record in job(2, 1, 2) if own == 0]
    answer = ringdump.diff(write("one", job(micro=4)), write("many", rows_of_first))
    assert (answer["first"]["name"], answer["first"]["kind"]) == ("Net", "input"), answer["summary"]


def test_swapped_slices_with_no_place_are_named_beside_the_first_difference():
    records = list(job(tp=2, labels=False, change=spoiling("down:output", [0, 1])))
    swapped = [(1 - rank if name == "up" else rank, name, *rest) for rank, name, *rest in records]
    swapped.sort(key=lambda record: [r[1:3] for r in records].index(record[1:3]))
    answer = ringdump.diff(write("one", job()), write("many", swapped))
    assert any(s.startswith("Just before it, up (output) has A's values in another order") for s in answer["summary"])


LAYOUTS = [(2, 1, 1), (1, 1, 4), (1, 2, 1), (1, 5, 1), (2, 3, 2), (3, 2, 1)]


@pytest.mark.parametrize("labels", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_agrees_with_one_process_either_way_round(layout, labels):
    write("one", job())
    write("many", job(*layout, labels=labels, interleaved=True))
    for answer in ringdump.diff("one", "many"), ringdump.diff("many", "one"):
        assert answer["verdict"] in ("close", "identical"), answer["summary"]
        assert answer["counts"]["identical"] + answer["counts"]["close"] == 8
        assert notes(answer) <= {"scaled_gradients"}


@pytest.mark.parametrize(("a", "b"), [((2, 1, 1), (1, 2, 1)), ((2, 2, 1), (4, 1, 2)), ((2, 1, 2), (2, 1, 2))])
@pytest.mark.parametrize("labels", [True, False])
def test_two_layouts_agree_with_each_other(a, b, labels):
    answer = ringdump.diff(write("a", job(*a, labels=labels)), write("b", job(*b, labels=labels, interleaved=True)))
    assert answer["verdict"] in ("close", "identical"), answer["summary"]


@pytest.mark.parametrize("labels", [True, False])
@pytest.mark.parametrize(
    ("name", "wrong_ranks", "named_ranks"),
    [
        ("up:output", [3], [3]),
        ("down:output", [0], [0, 1]),
        ("flat:output", [1], [1]),
        ("positions:output", [2], [2]),
        ("down:grad_output", [2, 3], [2, 3]),
        ("positions:grad_output", [0, 1, 2, 3], [0, 1, 2, 3]),
        ("w", [1, 3], [1, 3]),
    ],
)
def test_the_first_wrong_tensor_is_named_with_its_ranks(name, wrong_ranks, named_ranks, labels):
    write("one", job())
    write("many", job(2, 2, 2, labels=labels, change=spoiling(name, wrong_ranks)))
    for answer in ringdump.diff("one", "many"), ringdump.diff("many", "one"):
        assert name in (answer["first"]["name"], "{name}:{kind}".format(**answer["first"])), answer["summary"]
        assert answer["counts"]["different"] == 1
        assert answer["first"]["ranks"] == named_ranks


def test_one_wrong_micro_batch_is_named():
    answer = ringdump.diff(write("one", job()), write("many", job(2, 1, 2, change=spoiling("up:output", [1], [1]))))
    assert answer["summary"][:2] == [
        "The runs first differ in up (output), at step 0.",
        "The wrong part is on rank 1 of B, in call 1.",
    ]


def test_a_filter_does_not_hide_how_the_batch_is_divided():
    answer = ringdump.diff(write("a", job(2)), write("b", job(2, interleaved=True)), name="up")
    assert answer["verdict"] == "identical"
    assert answer["counts"]["identical"] == 1


def test_ranks_with_the_same_rows_are_a_difference_in_the_inputs():
    same = [(rank, *record) for rank in (0, 1) for own, *record in job(2) if own == 0]
    answer = ringdump.diff(write("one", job()), write("many", same))
    assert (answer["first"]["kind"], answer["first"]["ranks"]) == ("input", [1])
    answer = ringdump.diff("one", write("few", (r for r in job(4) if r[0] < 2)))
    assert "8 rows in A, and 4 in B" in answer["summary"][1]


def test_a_rank_with_other_rows_is_named_at_the_inputs():
    answer = ringdump.diff(
        write("one", job()), write("many", job(4, change=spoiling("Net:input", [2], how=np.negative)))
    )
    assert (answer["first"]["kind"], answer["first"]["ranks"]) == ("input", [2])


def test_micro_batches_that_are_padded_differently_accuse_no_one():
    def shorten(name, rank, call, value):
        return value[:, :-1] if call == 1 and name in ("Net:input", "up:output") else value

    answer = ringdump.diff(write("one", job()), write("many", job(micro=2, change=shorten)))
    assert (answer["verdict"], answer["counts"]["uncompared"]) == ("incomplete", 2)


def test_parts_in_an_unknown_order_need_a_later_pair_to_vouch_for_them():
    def strided(name, rank, call, value):
        return UP[..., rank::2] if name == "up:output" else value

    write("one", job())
    write("many", job(tp=2, labels=False, change=strided))
    answer = ringdump.diff("one", "many")
    assert answer["verdict"] != "incomplete" and "unplaced" in notes(answer)
    answer = ringdump.diff("one", "many", name="up")
    assert answer["verdict"] == "incomplete"
    assert "unknown order" in answer["uncompared"][0]["reason"]


def test_swapped_shards_differ_where_their_places_are_known():
    def swapped(name, rank, call, value):
        return np.split(UP, 2, -1)[1 - rank] if name == "up:output" else value

    assert ringdump.diff(write("one", job()), write("many", job(tp=2, change=swapped)))["first"]["name"] == "up"


@pytest.mark.parametrize("name", ["up:output", "w", "down:grad_output", "flat:output"])
def test_the_statistics_of_parts_show_a_difference(name):
    write("one", job(), data="stats")
    assert ringdump.diff("one", write("good", job(2, 2), data="stats"))["verdict"] == "incomplete"
    answer = ringdump.diff("one", write("bad", job(2, 2, change=spoiling(name, [0])), data="stats"))
    assert answer["verdict"] == "different"
    assert name.startswith(answer["first"]["name"])


@pytest.mark.parametrize("has_facts", [True, False])
def test_later_stages_have_the_rows_of_their_first(has_facts):
    def pipeline(scale):
        for d, call in itertools.product(range(2), range(2)):
            rows = np.arange(ROWS)[d::2][2 * call :][:2]
            stages = [{"stage": {"index": s, "ranks": [d, d + 2]}} if has_facts else None for s in range(2)]
            yield d, "Net", "input", IDS[rows], stages[0]
            yield d, "up", "output", UP[rows] * scale
            yield d, "Net", "output", UP[rows] * scale, stages[0]
            yield d + 2, "Net", "input", UP[rows] * scale, stages[1]
            yield d + 2, "down", "output", DOWN[rows] * scale
            yield d + 2, "Net", "output", DOWN[rows] * scale, stages[1]

    write(
        "one",
        [(0, "Net", "input", IDS), (0, "up", "output", UP), (0, "down", "output", DOWN), (0, "Net", "output", DOWN)],
    )
    answer = ringdump.diff("one", write("good", pipeline(1)))
    assert (answer["verdict"], answer["counts"]["identical"], notes(answer)) == ("identical", 4, {"stage_boundaries"})
    write("bad", pipeline(2))
    for a, b in ("one", "bad"), ("bad", "one"), ("good", "bad"):
        assert ringdump.diff(a, b)["first"]["name"] == "up"


def test_a_stages_placeholder_is_no_part_of_the_module_that_another_owns():
    def pipeline(scale):
        first = [("Net", "input", IDS), ("up", "output", UP), ("down=Identity", "output", UP), ("Net", "output", UP)]
        down = DOWN * scale
        last = [("Net", "input", UP), ("up=Identity", "output", UP + 1), ("down", "output", down)]
        return [(0, *record) for record in first] + [(1, *record) for record in [*last, ("Net", "output", down)]]

    one = [("Net", "input", IDS), ("up", "output", UP), ("down", "output", DOWN), ("Net", "output", DOWN)]
    write("one", [(0, *record) for record in one])
    answer = ringdump.diff("one", write("good", pipeline(1)))
    assert (answer["verdict"], answer["counts"]["identical"], notes(answer)) == ("identical", 4, {"stage_boundaries"})
    np.testing.assert_array_equal(ringdump.open("good").get("down"), DOWN)
    assert ringdump.diff("one", write("bad", pipeline(2)))["first"]["name"] == "down"


def test_without_stages_an_identity_on_one_rank_is_no_placeholder():
    write("one", [(0, "Net", "input", IDS), (0, "up", "output", UP)])
    inputs = [(rank, "Net", "input", IDS) for rank in range(2)]
    write("two", [*inputs, (0, "up", "output", UP), (1, "up=Identity", "output", DOWN)])
    assert ringdump.diff("one", "two")["first"]["name"] == "up"
    with pytest.raises(ValueError, match="rank"):
        ringdump.open("two").get("up")


@pytest.mark.parametrize("scaled_ranks", [(0,), (1,), (0, 1)])
def test_a_factor_is_of_every_gradient_only_if_all_ranks_have_it(scaled_ranks):
    for path, rank in itertools.product("ab", range(2)):
        with ringdump.Dumper(path, rank=rank, world_size=2, arena_size="8MiB", staging_size="1MiB") as d:
            for step, name in itertools.product(range(5), "vw"):
                scale = 0.5 if path == "b" and rank in scaled_ranks and step >= 2 else 1
                d.dump(f"{name}{rank}", WEIGHT_GRADIENT * scale, kind="param_grad", step=step)
    assert ("every gradient of B is 0.5 times" in cli("diff", "a", "b", status=1).stdout) == (len(scaled_ranks) == 2)


def test_replicas_of_one_rank_are_joined_with_a_module_that_is_called_twice():
    write("one", [(0, "Net", "input", IDS), (0, "act", "output", UP), (0, "act", "output", DOWN)])
    inputs = [(0, "Net", "input", half, {"replicas": 2}) for half in np.split(IDS, 2)]
    write("two", inputs + [(0, "act", "output", half) for whole in (UP, DOWN) for half in np.split(whole, 2)])
    answer = ringdump.diff("one", "two")
    assert (answer["verdict"], answer["counts"]["identical"]) == ("identical", 3)


@pytest.mark.parametrize("seed", range(20))
def test_flat_and_strided_shards_make_their_tensor(seed):
    random = np.random.default_rng(seed)
    whole = random.normal(size=random.integers(1, 6, random.integers(1, 5))).astype("f4")
    cuts = [0, *sorted(random.integers(0, whole.size + 1, 2).tolist()), whole.size]
    axis = int(random.integers(whole.ndim))
    records = []
    for rank in range(3):
        flat = {"shape": whole.shape, "start": cuts[rank]}
        own = np.arange(whole.shape[axis])[rank::3][::-1]
        offset = [[[int(i), 1] for i in own] if d == axis else 0 for d in range(whole.ndim)]
        mean = {"shape": whole.shape, "offset": [0] * whole.ndim, "term": [rank, 3], "divisor": 4}
        records += [
            (rank, "flat", "param", whole.ravel()[cuts[rank] : cuts[rank + 1]], {"shard": flat}),
            (rank, "strided", "param", whole.take(own, axis), {"shard": {"shape": whole.shape, "offset": offset}}),
            (rank, "mean", "param", whole * [1, 1, 2][rank], {"shard": mean}),
        ]
    run = ringdump.open(write("many", records))
    for name in "flat", "strided", "mean":
        assert run.get(name).dtype == whole.dtype
        np.testing.assert_array_equal(run.get(name), whole)
    write("one", [(0, name, "param", whole) for name in ("flat", "strided", "mean")])
    assert ringdump.diff("one", "many")["verdict"] == "close"


def test_a_tensor_larger_than_a_slab_has_its_error_in_the_right_place():
    whole = RANDOM.normal(size=(3, 1100, 2000)).astype("f4")
    write("one", [(0, "w", "param", whole)], arena_size="64MiB")
    whole[2, 1090, 1500] = 1e4
    shards = [{"shard": {"shape": whole.shape, "offset": [0, 0, 1000 * rank]}} for rank in range(2)]
    write("many", [(rank, "w", "param", half, shards[rank]) for rank, half in enumerate(np.split(whole, 2, -1))])
    first = ringdump.diff("one", "many")["first"]
    assert (first["difference"]["position"], first["ranks"]) == ([2, 1090, 1500], [1])


def test_a_missing_term_is_missing():
    write("one", job())
    write("many", (r for r in job(tp=2) if r[:3] != (1, "down", "output")))
    assert ringdump.diff("one", "many")["verdict"] == "incomplete"
    with pytest.raises(ringdump.MissingRecordError, match="shard"):
        ringdump.open("many").get("down")


def test_get_joins_rows_and_refuses_what_no_fact_places():
    run = ringdump.open(write("many", job(2, 2, 2)))
    np.testing.assert_array_equal(run.get("up", call="all"), UP)
    np.testing.assert_array_equal(run.get("down", call=1), DOWN[[2, 3, 6, 7]])
    np.testing.assert_array_equal(run.get("flat", call="all"), DOWN.reshape(-1, WIDTH))
    np.testing.assert_array_equal(run.get("positions", call="all"), UP[0])
    with pytest.raises(ValueError, match="choose rank="):
        ringdump.open(write("unlabelled", job(2, 2, labels=False))).get("up")
    with pytest.raises(ValueError, match="choose rank="):
        ringdump.open(write("lacking", (r for r in job(4) if r[:2] != (1, "up")))).get("up")


@pytest.mark.parametrize("wrong", ["a", "c"])
@pytest.mark.parametrize("how", [np.flip, lambda gradient: gradient / 2])
def test_clipping_does_not_hide_which_gradient_is_wrong(wrong, how):
    gradients = dict(zip("abcd", UP, strict=False))
    write("one", [(0, name, "param_grad", value) for name, value in gradients.items()])
    gradients[wrong] = how(gradients[wrong])
    write("two", [(rank, name, "param_grad", value * 0.9) for rank in (0, 1) for name, value in gradients.items()])
    first = ringdump.diff("one", "two")["first"]
    assert (first["name"], first["ranks"]) == (wrong, [0, 1])


def chunked_job(dp, micro, flat, scale=1, is_trained=True):
    """`head` runs on each half of a micro-batch. `other` comes later, and does not depend on it."""
    for rank, own in enumerate(np.split(np.arange(ROWS), dp)):
        for rows in np.split(own, micro):
            yield rank, "Net", "input", IDS[rows]
            for chunk in np.split(DOWN[rows].reshape(-1, WIDTH) if flat else DOWN[rows], 2):
                yield rank, "head", "output", chunk * scale
            yield rank, "other", "output", UP[rows]
            if is_trained:
                yield rank, "up", "grad_output", GRADIENT[rows] + (scale - 1)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(("dp", "micro"), [(2, 1), (1, 2), (2, 2)])
def test_a_module_that_runs_on_chunks_of_rows_is_judged_by_the_gradients(dp, micro, flat):
    write("one", chunked_job(1, 1, flat))
    write("good", chunked_job(dp, micro, flat))
    for answer in ringdump.diff("one", "good"), ringdump.diff("good", "one"):
        assert answer["verdict"] in ("close", "identical"), answer["summary"]
    assert ringdump.diff("one", write("bad", chunked_job(dp, micro, flat, 2)))["verdict"] == "different"
    write("one forward", chunked_job(1, 1, flat, is_trained=False))
    write("bad forward", chunked_job(dp, micro, flat, 2, is_trained=False))
    assert ringdump.diff("one forward", "bad forward")["verdict"] == "incomplete"


def test_a_module_that_runs_twice_on_all_rows_is_named_itself():
    def twice(dp, scale):
        for rank, rows in enumerate(np.split(np.arange(ROWS), dp)):
            yield rank, "Net", "input", IDS[rows]
            yield rank, "act", "output", UP[rows]
            yield rank, "act", "output", DOWN[rows] * (scale if rank else 1)

    answer = ringdump.diff(write("one", twice(1, 1)), write("two", twice(2, 2)))
    assert (answer["first"]["name"], answer["first"]["call"]) == ("act", 1)


@pytest.mark.parametrize("shape", [(-1,), (1, -1)])
def test_sequences_are_found_in_a_flat_row_of_tokens(shape):
    tokens = IDS % 20  # Many repeat.

    def flat_job(dp, wrong_rank=None):
        for rank in range(dp):
            yield rank, "Net", "input", tokens[rank::dp].reshape(shape)
            yield rank, "up", "output", UP[rank::dp].reshape(*shape, WIDTH) * (1.5 if rank == wrong_rank else 1)

    write("one", flat_job(1))
    answer = ringdump.diff("one", write("good", flat_job(2)))
    assert (answer["verdict"], answer["counts"]["identical"]) == ("identical", 2), answer["summary"]
    assert "The wrong part is on rank 1 of B." in ringdump.diff("one", write("bad", flat_job(2, 1)))["summary"]


def test_a_norm_that_a_pipeline_lacks_is_passed_over():
    final = ("grad_norm=Container", "grad_norm", np.float32(1), {"final": True})
    gradient = (0, "w", "param_grad", WEIGHT_GRADIENT)
    norms = [gradient, (0, "grad_norm=AdamW", "grad_norm", np.float32(3)), (0, *final)]
    write("one", [(0, "Net", "input", IDS), (0, "up", "output", UP), (0, "Net", "output", DOWN), *norms])
    first = [(0, "Net", "input", IDS), (0, "up", "output", UP), (0, "Net", "output", UP), gradient, (0, *final)]
    write("two", [*first, (1, "Net", "input", UP), (1, "Net", "output", DOWN), (1, *final)])
    for answer in ringdump.diff("one", "two"), ringdump.diff("two", "one"):
        assert answer["verdict"] in ("close", "identical"), answer["summary"]
