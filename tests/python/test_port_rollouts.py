"""A diff by values between a trainer and its inference engine."""

import json
from unittest import mock

import numpy as np
import pytest
from conftest import cli
from toy_engine import (
    WEIGHTS,
    Engine,
    Rollout,
    Trainer,
    cells_of,
    dump_rows,
    dumper,
    lay_out,
    make_rollouts,
    run_model,
    to_bf16,
    trained,
)

import ringdump

ROLLOUTS = make_rollouts(0)
SAMPLED = sum(len(rollout.tokens) - rollout.prompt for rollout in ROLLOUTS)
BF16 = {"attributes": {"precision": "BF16"}}


def compare(generated=ROLLOUTS, scored=ROLLOUTS, engine=None, trainer=None, generating=None, scoring=None):
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e, **engine or {}).generate(generated, **generating or {})
        Trainer(t, **trainer or {}).score(scored, **scoring or {})
    return diff()


def diff(a="trainer", b="engine", **filters):
    return ringdump.diff(a, b, match="values", **filters)


def words(answer):
    return " ".join(answer["summary"])


def nothing(_):
    return False


def shuffled_job(seed, **model):
    """All that must not matter is drawn from the seed."""
    random = np.random.default_rng(seed)
    rollouts = make_rollouts(seed)
    rollouts.append(rollouts[0]._replace(id="twin"))
    generating = {
        "seed": seed,
        "budget": random.choice([5, 16, 64]),
        "cached": 3 * (seed % 2),
        "preempts": seed % 3 == 0,
    }
    layout = random.choice(["grid", "rolled", "completions", "flat", "followers", ""])
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e, logits=seed % 4 < 2).generate(rollouts, **generating, **model)
        trainer = Trainer(t, padding=random.choice(["left", "right", "both", "packed"]), layout=layout)
        for batch in np.array_split(random.permutation(len(rollouts)), random.integers(1, 4)):
            trainer.score([rollouts[i] for i in batch])
    return rollouts


@pytest.mark.parametrize("seed", range(12))
def test_a_healthy_job_is_close_however_it_is_scheduled_and_batched(seed):
    rollouts = shuffled_job(seed)
    answer = diff()
    assert answer["verdict"] == "close", answer["summary"]
    assert answer["sequences"]["compared_b"] == len(rollouts)
    assert answer["logprobs"]["count"] == sum(len(rollout.tokens) - rollout.prompt for rollout in rollouts)
    assert answer["logprobs"]["largest"] < 1e-5
    assert diff("engine", "trainer")["verdict"] == "close"
    assert ringdump.diff(*["trainer", "engine"][:: (-1) ** seed], align="tokens")["verdict"] == "close"


@pytest.mark.parametrize("seed", range(6))
def test_a_stale_weight_is_found_however_the_job_is_scheduled_and_batched(seed):
    rollouts = shuffled_job(seed, weights=trained(seed, "1.down"))
    first = diff()["first"]
    assert first["name"] == "layers.1.down"
    token = first["other"]["token"]
    assert {rollout.id: rollout.tokens for rollout in rollouts}[token["id"]][token["position"]] == token["token"]
    assert (first["token"]["position"], first["token"]["token"]) == (token["position"], token["token"])


def test_the_answer_names_the_request_and_the_token_as_plain_text():
    rollouts = [ROLLOUTS[0], ROLLOUTS[2]._replace(id="evil\x1b[2J")]

    def edit(name, x):
        is_hit = (name, x.shape[1]) == ("layers.2.o", len(rollouts[1].tokens))
        return x * (1 + is_hit * (np.arange(x.shape[1]) == 4))[:, None]

    assert len(rollouts[0].tokens) != len(rollouts[1].tokens)
    compare(rollouts, rollouts, generating={"edit": edit, "reloads": 2}, scoring={"step": 7})
    text = cli("diff", "trainer", "engine", "--match", "values", status=1).stdout
    assert "\x1b" not in text
    assert f"position 4 (id {rollouts[1].tokens[4]}) of request" in text
    assert "which is sample 101 in A" in text
    assert "B generated it after 2 reloads of its weights, and A scored it at step 7." in text


def test_a_cached_prefix_is_named():
    answer = compare(ROLLOUTS[:2], ROLLOUTS[1:2], generating={"cached": 3, "base": 100})
    assert answer["first"]["name"] == "layers.0.o"
    assert "its first 3 tokens from a prefix cache" in " ".join(answer["hints"])


@pytest.mark.parametrize(("stored", "scored"), [([2], range(6)), (range(6), [1, 4]), ([0, 2, 3], [1, 2, 5])])
def test_either_run_may_have_only_some_rollouts(stored, scored):
    answer = compare([ROLLOUTS[i] for i in stored], [ROLLOUTS[i] for i in scored])
    assert answer["verdict"] == "close", answer["summary"]
    assert f"Rollouts: {len({*stored} & {*scored})} of B's {len(stored)} were compared" in words(answer)


@pytest.mark.parametrize("cut", [1, 3])
def test_a_trainer_may_cut_its_rollouts_short(cut):
    answer = compare(scored=[rollout._replace(tokens=rollout.tokens[:-cut]) for rollout in ROLLOUTS])
    assert (answer["verdict"], answer["sequences"]["compared_b"]) == ("close", 6), answer["summary"]


def test_rollouts_that_lack_their_first_tokens_accuse_nobody():
    with dumper("engine", steps="2-99") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS)
        Trainer(t).score(ROLLOUTS)
    answer = diff()
    assert answer["verdict"] == "incomplete"
    assert "6 sequences of B lack their first tokens" in words(answer)


def test_each_turn_of_a_dialogue_is_compared():
    turn = Rollout("later", len(ROLLOUTS[0].tokens) + 2, (*ROLLOUTS[0].tokens, 5, 6, 7, 8, 9))
    answer = compare([ROLLOUTS[0], turn], [turn])
    assert answer["verdict"] == "close", answer["summary"]
    assert answer["logprobs"]["count"] == len(ROLLOUTS[0].tokens) - ROLLOUTS[0].prompt + 3


def test_decoding_with_no_cache_is_one_rollout_again_and_again():
    rollout = ROLLOUTS[0]
    with dumper("engine") as e, dumper("trainer") as t:
        decoder = Trainer(e, layout="")
        for end in range(rollout.prompt, len(rollout.tokens)):
            decoder.score([rollout._replace(tokens=rollout.tokens[:end])], step=end)
        Trainer(t).score([rollout])
    assert diff()["verdict"] == "close"


@pytest.mark.parametrize(("merges", "name"), [(True, None), (False, "layers.2.o")])
def test_an_adapter_may_be_merged_but_not_dropped(merges, name):
    down, up = np.random.default_rng(0).normal(0, 0.05, (2, 64, 4)).astype("f4")
    merged = WEIGHTS | {"2.v": WEIGHTS["2.v"] + down @ up[:32].T}

    class Adapting:
        def __init__(self, d):
            self.d, self.step, self.normed = d, d.step, None

        def dump(self, name, x, **options):
            self.normed = x if name.endswith("norm_a") else self.normed
            if name != "layers.2.v":
                return self.d.dump(name, x, **options)
            narrow = self.normed @ down
            for part, y in {"base": x - narrow @ up[:32].T, "down": narrow, "up": narrow @ up[:32].T}.items():
                self.d.dump(f"{name}.{part}", y, **options)

    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS, weights=merged if merges else WEIGHTS)
        Trainer(Adapting(t)).score(ROLLOUTS, weights=merged)
    answer = diff()
    assert (answer["verdict"], (answer["first"] or {}).get("name")) == ("close" if merges else "different", name)


OTHER_TOKENS = {
    "a start token": (lambda tokens: (119, *tokens), 0),
    "two tokens for one": (lambda tokens: (*tokens[:-5], 118, 119, *tokens[-4:]), len(ROLLOUTS[3].tokens) - 5),
}


@pytest.mark.parametrize("stored", [range(6), [0, 3]])
@pytest.mark.parametrize("name", OTHER_TOKENS)
def test_one_sequence_with_other_tokens_is_named(name, stored):
    change, position = OTHER_TOKENS[name]
    scored = [r._replace(tokens=change(r.tokens)) if r is ROLLOUTS[3] else r for r in ROLLOUTS]
    first = compare([ROLLOUTS[i] for i in stored], scored[::-1])["first"]
    assert (first["difference"]["reason"], first["difference"]["position"]) == ("tokens", position)
    assert (first["token"]["id"], first["other"]["token"]["id"]) == (102, ROLLOUTS[3].id)


def iterate(is_live, new_prompts, epochs, syncs=lambda iteration: iteration):
    """One rollout comes again in each iteration."""
    jobs = [[ROLLOUTS[0], *make_rollouts(10 + i, new_prompts)] for i in range(3)]
    with dumper("engine") as e, dumper("trainer") as t:
        engine, trainer = Engine(e), Trainer(t)
        work = [(i, 0) for i in range(3)] + [(i, 1) for i in range(3)]
        for i, scores in sorted(work) if is_live else work:
            if not scores:
                engine.generate(jobs[i], reloads=i, weights=trained(syncs(i) * epochs))
            for step in range(i * epochs, (i + 1) * epochs) if scores else ():
                trainer.score(jobs[i], step=step, weights=trained(step))
    return diff()


@pytest.mark.parametrize(("is_live", "new_prompts", "epochs"), [(False, 0, 1), (False, 1, 2), (True, 0, 2)])
def test_each_rollout_is_compared_with_the_first_step_that_scored_it(is_live, new_prompts, epochs):
    answer = iterate(is_live, new_prompts, epochs)
    assert (answer["verdict"], answer["sequences"]["compared_b"]) == ("close", 3 + 6 * new_prompts), answer["summary"]


def test_a_sync_that_was_lost_is_found_at_its_step():
    answer = iterate(True, 1, 2, syncs=lambda iteration: min(iteration, 1))
    assert "positions" not in " ".join(answer["hints"])
    first = answer["first"]
    assert (first["name"], first["step"], first["reloads"]) == ("embed", 4, 2)


PROCESSED = {"temperature": 0.7, "mode": "processed"}
LOGPROB_FAULTS = {
    "shifted": ({}, {"spoil": lambda x: np.roll(x, 1)}, "shift", None),
    "ignored temperature": (PROCESSED, {}, "temperature", 1),
    "its own temperature": ({}, {"temperature": 1.3}, "temperature", 1.3),
    "raw at a temperature": ({"temperature": 0.7}, {"temperature": 0.7}, "temperature", 0.7),
    "another head": ({}, {"weights": trained(1, "head")}, "model", None),
}


@pytest.mark.parametrize("layout", ["grid", "completions", "flat"])
@pytest.mark.parametrize("name", LOGPROB_FAULTS)
def test_a_fault_in_the_log_probabilities_is_named_with_its_cause(name, layout):
    engine, scoring, cause, temperature = LOGPROB_FAULTS[name]
    answer = compare(engine=engine, trainer={"layout": layout}, scoring=scoring)
    assert (answer["first"]["name"], answer["first"]["difference"]["reason"]) == ("scores", "logprobs")
    assert answer["logprobs"]["cause"] == cause
    assert answer["logprobs"]["temperature"] == (temperature and pytest.approx(temperature, rel=1e-3))


@pytest.mark.parametrize("scoring", [{"weights": trained(1, "head")}, {"spoil": lambda x: x - 1}])
def test_with_no_logits_no_cause_is_guessed(scoring):
    trainer = {"keeps": lambda name: name != "logits", "role": "logprobs"}
    answer = compare(engine=PROCESSED, trainer=trainer, scoring=scoring | {"temperature": 0.7})
    assert (answer["first"]["name"], answer["logprobs"]["cause"]) == ("scores", None)
    [hint] = answer["hints"]
    assert "such as the output layer's weights, a shift by one token" in hint


def test_an_error_that_grows_by_degrees_is_not_blamed_on_the_output_layer():
    random = np.random.default_rng(0)
    sizes = {name: 0.003 * 1.15**i for i, name in enumerate(run_model(ROLLOUTS[0].tokens))}
    drifting = {"edit": lambda name, x: x * random.normal(1, sizes[name], x.shape)}
    answer = compare(engine=BF16, trainer=BF16, generating=drifting)
    assert answer["summary"][0].startswith("The runs differ in the log-probabilities"), answer["summary"]
    [hint] = answer["hints"]
    assert "Many weights may differ" in hint


def test_an_engine_that_samples_from_fewer_tokens_is_named():
    class Truncating(Engine):
        def sample(self, logits, tokens):
            is_kept = (np.arange(logits.shape[1]) % 2 == 0) == (np.array(tokens)[:, None] % 2 == 0)
            super().sample(np.where(is_kept, logits, -np.inf), tokens)

    with dumper("engine") as e, dumper("trainer") as t:
        Truncating(e, mode="processed").generate(ROLLOUTS)
        Trainer(t).score(ROLLOUTS)
    assert diff()["logprobs"]["cause"] == "truncation"


def test_the_gap_is_that_of_the_sampled_tokens():
    gap = compare(scoring={"spoil": lambda x: x - 0.25 * (np.arange(len(x)) == len(x) - 2)})["logprobs"]
    assert (gap["mean"], gap["largest"]) == pytest.approx((0.25 * 6 / SAMPLED, 0.25), abs=1e-5)
    assert gap["token"]["position"] == {r.id: len(r.tokens) - 2 for r in ROLLOUTS}[gap["token"]["id"]]


def test_a_trainer_with_only_its_last_logits_gets_a_gap_and_a_word_on_the_temperature():
    answer = compare(
        engine=PROCESSED | {"logits": True}, trainer={"layout": "", "padding": "both"}, scoring={"last_logits": 10}
    )
    assert answer["verdict"] == "close", answer["summary"]
    assert (answer["logprobs"]["from"], answer["logprobs"]["count"]) == ("logits", SAMPLED)
    assert "temperature of 0.7, and nothing shows that the trainer uses it" in words(answer)


def test_the_log_probabilities_of_several_calls_may_be_dumped_as_one():
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS)
        trainer = Trainer(t, layout="", keeps=nothing)
        values = trainer.score(ROLLOUTS[:4]) + trainer.score(ROLLOUTS[4:])
        t.dump("reference", lay_out("completions", ROLLOUTS, [], values) - 0.5)
        t.dump("scores", lay_out("completions", ROLLOUTS, [], values), attributes={"role": "logprobs"})
    answer = diff()
    assert (answer["verdict"], answer["logprobs"]["count"]) == ("close", SAMPLED), answer["summary"]


@pytest.mark.parametrize(("layout", "count"), [("grid", 0), ("completions", SAMPLED)])
def test_a_grid_of_log_probabilities_is_not_read_once_its_padding_is_gone(layout, count):
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS)
        stored = {"stored": {"rows": True}}
        trainer = Trainer(t, lambda name: name != "logits", padding="packed", layout="", attributes=stored)
        values = lay_out(layout, ROLLOUTS, cells_of(ROLLOUTS, "both"), trainer.score(ROLLOUTS))
        t.dump("scores", values, attributes={"role": "logprobs"})
    answer = diff()
    assert (answer["verdict"], (answer["logprobs"] or {"count": 0})["count"]) == ("close", count), answer["summary"]


def test_a_tensor_that_may_be_something_else_accuses_nobody():
    answer = compare(scoring={"spoil": lambda x: -np.random.default_rng(0).random(len(x), "f4")})
    assert answer["verdict"] == "incomplete"
    assert '"role": "logprobs"' in words(answer)


SELECTIONS = {"all": lambda name: True, "one layer": lambda name: name == "layers.2.out", "none": nothing}


@pytest.mark.parametrize("in_trainer", ["all", "same"])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_any_selection_of_layers_tells_noise_from_a_fault(selection, in_trainer):
    keeps = SELECTIONS[selection]
    options = {"engine": {"keeps": keeps} | BF16, "trainer": {"keeps": SELECTIONS.get(in_trainer, keeps)}}
    if selection == "none":
        options["trainer"] |= BF16 | {"role": "logprobs"}
    healthy = compare(**options, generating={"edit": to_bf16})
    if (selection, in_trainer) == ("none", "same"):
        healthy = diff(precision="BF16")
    assert healthy["verdict"] == "close", healthy["summary"]
    assert "That gap is the noise of BF16." in healthy["summary"]


@pytest.mark.parametrize(("selection", "name"), [("one layer", "layers.2.out"), ("none", "scores")])
def test_a_fault_is_found_in_what_was_selected(selection, name):
    keeps = {"keeps": SELECTIONS[selection]}
    answer = compare(engine=keeps, trainer=keeps | {"role": "logprobs"}, generating={"weights": trained(1, "1.")})
    assert answer["first"]["name"] == name


@pytest.mark.parametrize("in_engine", [0, 1])
def test_a_tensor_with_no_role_and_no_logits_may_be_the_references(in_engine):
    answer = compare(trainer={"keeps": nothing}, generating={"weights": trained(in_engine)})
    assert answer["verdict"] == "incomplete"
    assert '"role": "logprobs"' in words(answer)


@pytest.mark.parametrize("reference_is_first", [False, True])
def test_a_role_counts_for_more_than_agreement(reference_is_first):
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS)
        values = {"reference": Trainer(mock.Mock()).score(ROLLOUTS)}
        values["policy"] = Trainer(t, layout="", keeps=nothing).score(ROLLOUTS, weights=trained(1))
        for name in sorted(values, reverse=reference_is_first):
            role = {"role": "logprobs"} if name == "policy" else None
            t.dump(name, lay_out("completions", ROLLOUTS, [], values[name]), attributes=role)
    assert diff()["first"]["name"] == "policy"


def test_raw_log_probabilities_accuse_no_trainer_that_may_use_the_temperature():
    heat = {"temperature": 0.7}
    answer = compare(engine=heat, trainer={"keeps": nothing, "role": "logprobs"}, scoring=heat)
    assert answer["verdict"] == "incomplete"
    assert "sampled at 0.7, but reports raw" in words(answer)


def test_a_trainer_with_no_log_probabilities_gets_no_gap():
    answer = compare(trainer={"layout": "", "keeps": SELECTIONS["one layer"]})
    assert (answer["verdict"], answer["logprobs"]) == ("incomplete", None)
    assert f"{SAMPLED} sampled tokens lack a log-probability" in words(answer)


def test_a_record_that_was_narrowed_is_no_jump_and_hides_no_later_one():
    class Narrowing:
        def __init__(self, d):
            self.d, self.step = d, d.step

        def dump(self, name, x, **options):
            if name.endswith("q_k_v"):
                x, options["attributes"] = x.astype("f2"), {"stored": {"from": "F32"}}
            self.d.dump(name, x, **options)

    with dumper("healthy") as h, dumper("engine") as e, dumper("trainer") as t:
        Engine(Narrowing(h)).generate(ROLLOUTS)
        Engine(Narrowing(e)).generate(ROLLOUTS, weights=WEIGHTS | {"1.o": WEIGHTS["1.o"] * 1.0005})
        Trainer(t).score(ROLLOUTS)
    assert diff(b="healthy")["verdict"] == "close"
    assert diff()["first"]["name"] == "layers.1.o"


@pytest.mark.parametrize("learns", [False, True])
def test_the_model_that_learns_is_chosen(learns):
    with dumper("engine") as e, dumper("trainer") as t:
        Engine(e).generate(ROLLOUTS)
        trainer = Trainer(t)
        trainer.score(ROLLOUTS, name="reference", weights=trained(1))
        trainer.score(ROLLOUTS)
        t.dump("head", WEIGHTS["head"], kind="updated_param", model="reference")
        t.dump("head", WEIGHTS["head"], kind="updated_param", model="policy")
        if learns:
            t.dump("head", WEIGHTS["head"], kind="param_grad", model="policy")
    answer = diff()
    assert answer["verdict"] == ("close" if learns else "incomplete")
    assert "--model" in words(answer)
    assert diff(model="policy")["verdict"] == "close"
    assert diff(model="reference")["first"]["name"] == "embed"


@pytest.mark.parametrize(("second", "verdict"), [(ROLLOUTS[:3], "close"), (ROLLOUTS[3:], "incomplete")])
def test_a_rank_stands_only_for_those_with_its_tokens(second, verdict):
    for rank, rollouts in enumerate([ROLLOUTS[:3], second]):
        with dumper("engine", rank=rank, world_size=2) as e:
            Engine(e).generate(rollouts)
    with dumper("trainer") as t:
        Trainer(t).score(ROLLOUTS)
    assert diff()["verdict"] == verdict


def data_parallel(engines, stale=None, shift=0):
    shares = [ROLLOUTS[:2], ROLLOUTS[2:4], ROLLOUTS[4:]]
    for rank in range(engines):
        with dumper("engine", rank=rank, world_size=engines) as e:
            Engine(e).generate(shares[rank] if engines > 1 else ROLLOUTS)
    for rank in range(3):
        with dumper("trainer", rank=rank, world_size=3) as t:
            Trainer(t).score(shares[rank - shift], weights=trained(1, "1.down") if rank == stale else WEIGHTS)
    return diff()


@pytest.mark.parametrize("engines", [1, 3])
@pytest.mark.parametrize("stale", [None, 0, 1, 2])
def test_each_rank_of_a_data_parallel_trainer_is_compared(engines, stale):
    answer = data_parallel(engines, stale)
    if stale is None:
        assert answer["verdict"] == "close", answer["summary"]
        assert "Its other ranks are close too." in words(answer)
    else:
        assert (answer["first"]["name"], answer["first"]["rank"]) == ("layers.1.down", stale)


def test_the_rollouts_of_another_ranks_engine_accuse_nobody():
    assert data_parallel(3, shift=1)["verdict"] == "incomplete"


@pytest.mark.parametrize("seed", range(8))
def test_tables_of_nonsense_get_an_answer_or_a_clear_error(seed):
    random = np.random.default_rng(seed)
    for path in ("trainer", "engine"):
        with dumper(path) as d:
            for step in range(6):
                d.step(step)
                for index in random.permutation(4)[: random.integers(1, 5)].tolist():
                    grid = random.integers(0, 4, random.integers(1, 3))
                    dump_rows(
                        d, "m", index, random.integers(-2, 4, (*grid, 3)), {"reloads": int(random.integers(-1, 3))}
                    )
                    role = {"role": random.choice(["logits", "logprobs", "temperature"]).item()}
                    d.dump(f"x{index}", -random.random((*grid, 5)[: random.integers(1, 4)]), model="m", attributes=role)
    assert json.dumps(diff()["verdict"]) in ('"different"', '"incomplete"', '"close"')


def test_a_position_beyond_the_limit_is_refused():
    with dumper("far") as d:
        dump_rows(d, "m", 0, [[0, 1 << 40, 5]])
    assert "too many for this diff" in cli("diff", "far", "far", "--match", "values", status=2).stderr
