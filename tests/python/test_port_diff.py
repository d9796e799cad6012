"""`diff --match values`: the twins, the jump and the verdict. tests/ports has the same on real runtimes."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import cli, cli_json, flip_payload_byte
from toy_port import HEAD, HEADS, KV_HEADS, forward, make_weights, numbered, port_name, quantise, renamed, write

import ringdump

WEIGHTS = make_weights()
REFERENCE = forward(WEIGHTS)


def diff(port, reference=REFERENCE, **options):
    return ringdump.diff(write("a", reference), write("b", port), match="values", **options)


def with_each(tensors, suffixes, change):
    return {name: change(x) if name.endswith(suffixes) else x for name, x in tensors.items()}


def heads_first(x):
    return x.reshape(1, x.shape[1], -1, HEAD).transpose(0, 2, 1, 3)


def interleaved(x):
    return x.reshape(*x.shape[:-1], -1, 2, HEAD // 2).swapaxes(-1, -2).reshape(x.shape)


def repeated(x):
    return x.repeat(HEADS // KV_HEADS, 1)


LAYOUTS = {
    "reshape": ((".q", ".gate"), lambda x: x.reshape(-1, 8), "same"),
    "flat": (("",), np.ravel, "same"),
    "heads first": ((".q", ".k", ".v"), heads_first, "transposed"),
    "channels first": ((".gate", ".up", ".out"), lambda x: x[0].T, "transposed"),
    "reversed axes": ((".q",), lambda x: heads_first(x)[0].T, "transposed"),
    "interleaved": ((".q", ".k"), interleaved, "interleaved"),
    "repeated": ((".k", ".v"), lambda x: repeated(heads_first(x)), "transposed, repeated"),
    "all for keys": ((".k",), lambda x: repeated(heads_first(interleaved(x))), "transposed, interleaved, repeated"),
    "padded": (("logits",), lambda x: np.pad(x, ((0, 0), (0, 0), (0, 8))), "padded"),
    "last row": (("3.down", "3.out", "final", "logits"), lambda x: x[:, -1], "rows"),
    "some rows": (("logits",), lambda x: x[0, [2, 5, 6]], "rows"),
    "padded last row": (("logits",), lambda x: np.pad(x[0, -1], (0, 8)), "padded, rows"),
}


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_tensor_finds_its_twin_in_each_layout(name, is_reversed):
    suffixes, change, layout = LAYOUTS[name]
    port = renamed(with_each(forward(quantise(WEIGHTS)), suffixes, change))
    answer = diff(REFERENCE, port) if is_reversed else diff(port)
    assert (answer["verdict"], answer["coverage"]) == ("close", 1), answer["summary"]
    for pair in answer["pairs"]:
        own, other = (pair["other"]["name"], pair["name"]) if is_reversed else (pair["name"], pair["other"]["name"])
        assert other == port_name(own)
        assert pair["layout"] == (layout if own.endswith(suffixes) else "same"), own


def fuse(tensors, parts, join):
    fused = {}
    for name, x in tensors.items():
        stem, _, last = name.rpartition(".")
        if last == parts[0]:
            fused[f"{stem}.fused"] = join([tensors[f"{stem}.{part}"] for part in parts])
        elif last not in parts:
            fused[name] = x
    return fused


FUSIONS = {
    "side by side": (("q", "k", "v"), lambda parts: np.concatenate(parts, -1)),
    "by head": (("k", "v"), lambda parts: np.stack([x.reshape(1, -1, KV_HEADS, HEAD) for x in parts], 3)),
    "by column": (("gate", "up"), lambda parts: np.stack(parts, -1).reshape(1, 10, -1)),
    "stacked": (("gate", "up"), np.stack),
}


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", FUSIONS)
def test_each_part_of_a_fused_tensor_has_its_twin(name, is_reversed):
    parts, join = FUSIONS[name]
    port = fuse(forward(quantise(WEIGHTS)), parts, join)
    answer = diff(REFERENCE, port) if is_reversed else diff(port)
    assert answer["verdict"] == "close", answer["summary"]
    names = [(pair["name"], pair["other"]["name"])[:: -1 if is_reversed else 1] for pair in answer["pairs"]]
    assert {own for own, other in names if other == "layers.2.fused"} == {f"layers.2.{part}" for part in parts}


def rounding_to(dtype, suffixes=("",)):
    return lambda name, x: x.astype(dtype) if name.endswith(suffixes) else x


HEALTHY = {
    "the same": {},
    "f16": {"edit": rounding_to(np.float16)},
    "bf16": {"edit": rounding_to(ml_dtypes.bfloat16)},
    "a cache in f16": {"edit": rounding_to(np.float16, (".k", ".v"))},
    "8 bits": {"weights": quantise(WEIGHTS)},
}


@pytest.mark.parametrize("naming", [renamed, numbered])
@pytest.mark.parametrize("name", HEALTHY)
def test_rounding_that_the_values_show_draws_no_alarm(name, naming):
    answer = diff(naming(forward(**{"weights": WEIGHTS} | HEALTHY[name])))
    assert (answer["verdict"], answer["first"]) == ("close", None), answer["summary"]


def test_between_f32_runs_a_jump_is_a_mistake_unless_the_user_states_a_precision():
    port = renamed(forward(WEIGHTS | {"head": quantise(WEIGHTS)["head"]}))
    answer = diff(port)
    assert (answer["first"]["name"], "--precision" in " ".join(answer["summary"])) == ("logits", True)
    answer = diff(port, precision="q8_0")
    assert (answer["verdict"], "Q8_0" in " ".join(answer["summary"])) == ("close", True)


def at(place, change):
    return {"edit": lambda name, x: change(x) if name.endswith(place) else x}


def with_weight(name, weight):
    return {"weights": WEIGHTS | {name: weight}}


MISTAKES = {
    "epsilon": ({"epsilon": 1e-6}, "layers.0.norm_a", "another epsilon"),
    "base": ({"base": 1e5}, "layers.0.o", "Only later positions are wrong, from 1 on"),
    "factor": (at("2.down", lambda x: x * 1.01), "layers.2.down", "constant factor of 1.01"),
    "large factor": (at("embed", lambda x: x * 8), "embed", "constant factor of 8"),
    "sign": (at("1.v", np.negative), "layers.1.v", "constant factor of -1"),
    "bias": (at(".up", lambda x: x + np.linspace(-0.01, 0.01, 96)), "layers.0.up", "missing bias"),
    "activation": (at(".active", lambda x: x + 1e-3 * np.sin(3 * x)), "layers.0.active", "activation function"),
    "norm's weight": (with_weight("2.norm_b", WEIGHTS["2.norm_a"]), "layers.2.norm_b", "other weights"),
    "transposed weight": (with_weight("1.o", WEIGHTS["1.o"].T), "layers.1.o", "transposed weight"),
    "first weight": (with_weight("0.o", WEIGHTS["0.o"].T), "layers.0.o", "transposed weight"),
    "last weight": (with_weight("head", WEIGHTS["head"][::-1]), "logits", "unrelated"),
    "shuffled": (at("2.o", lambda x: x[..., ::-1]), "layers.2.o", "in another order"),
    "one head": (at("3.q", lambda x: x * (np.arange(64) // 16 != 2)), "layers.3.q", "columns 32 to 47"),
    "one logit": (at("logits", lambda x: x * np.where(np.arange(120) == 7, 0.9, 1)), "logits", "the column 7, of 120"),
    "late tokens": (at("1.o", lambda x: x * (np.arange(10) < 6)[:, None]), "layers.1.o", "from 6 on"),
    "nan": (at("2.gate", lambda x: np.where(x > 2, np.nan, x)), "layers.2.gate", "NaN or infinite"),
}


@pytest.mark.parametrize("naming", [renamed, numbered])
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_with_its_hint(name, naming):
    arguments, first, hint = MISTAKES[name]
    answer = diff(naming(forward(**{"weights": WEIGHTS} | arguments)))
    assert (answer["verdict"], answer["first"]["name"]) == ("different", first), answer["summary"]
    assert hint in " ".join(answer["hints"])
    names = [name for name, x in REFERENCE.items() if x.dtype == np.float32]
    assert (answer["last_good"] or {"name": None})["name"] == [None, *names][names.index(first)]


@pytest.mark.parametrize("error_of_first", [0.001, 0.1])
def test_huge_values_at_the_first_token_make_no_hint(error_of_first):
    is_first = (np.arange(10) == 0)[:, None]
    errors = np.random.default_rng(0).normal(0, np.where(is_first, error_of_first, 0.1), (10, 64))
    sizes = np.where(is_first, 1000, 1)
    reference = forward(WEIGHTS, **at("2.down", lambda x: x * sizes))
    answer = diff(forward(WEIGHTS, **at("2.down", lambda x: x * sizes * (1 + errors))), reference)
    assert (answer["first"]["name"], answer["hints"]) == ("layers.2.down", [])


@pytest.mark.parametrize("tolerance", [0.01, 0.2])
def test_a_noisy_last_good_tensor_may_hide_the_mistake(tolerance):
    noise = np.random.default_rng(0).normal(1, tolerance / 2, (10, 64))
    factors = {"layers.2.norm_b": noise, "layers.2.gate": -1}
    answer = diff(forward(WEIGHTS, edit=lambda name, x: x * factors.get(name, 1)), tolerance=tolerance)
    assert answer["first"]["name"] == "layers.2.gate"
    assert ("hide an earlier mistake" in " ".join(answer["summary"])) == (tolerance > 0.1)


def test_one_wrong_token_among_many_is_found_in_noise():
    tokens = np.random.default_rng(0).integers(0, 120, (1, 200))
    spoil = at("2.down", lambda x: np.where(np.arange(200)[:, None] == 150, -x, x))
    answer = diff(renamed(forward(quantise(WEIGHTS), tokens, **spoil)), forward(WEIGHTS, tokens))
    assert answer["first"]["name"] == "layers.2.down"
    assert "at position 150" in answer["summary"][1]


def test_a_missing_bias_is_found_in_noise():
    answer = diff(renamed(forward(quantise(WEIGHTS), **at("2.up", lambda x: x + np.linspace(-0.1, 0.1, 96)))))
    assert answer["first"]["name"] == "layers.2.up"


def test_the_rounding_of_one_repeated_token_is_no_bias():
    tokens = np.full((1, 10), 7)
    assert diff(renamed(forward(quantise(WEIGHTS), tokens)), forward(WEIGHTS, tokens))["verdict"] == "close"


def test_noise_may_send_a_token_to_another_expert_if_a_router_shows_that():
    def with_router(tensors, choice):
        choices = {"choices": np.where(np.arange(10) == 4, choice, 0)[None]}
        names = list(tensors)
        cut = names.index("layers.3.down")
        return {name: tensors[name] for name in names[:cut]} | choices | {name: tensors[name] for name in names[cut:]}

    rerouted = forward(quantise(WEIGHTS), **at("3.down", lambda x: np.where(np.arange(10)[:, None] == 4, -x, x)))
    called_experts = {name.replace("down", "experts"): x for name, x in rerouted.items()}
    assert diff(called_experts)["verdict"] == "different"
    assert diff(with_router(rerouted, 0), with_router(REFERENCE, 0))["verdict"] == "different"
    assert diff(rerouted, with_router(REFERENCE, 0))["verdict"] == "incomplete"
    assert diff(with_router(rerouted, 1), with_router(REFERENCE, 0))["verdict"] == "close"


def test_a_tensor_that_only_resembles_its_partner_is_not_blamed_for_a_later_mistake():
    port = with_each(forward(WEIGHTS, **at("1.down", np.negative)), (".q",), lambda x: x + 0.3 * x[:, ::-1])
    assert diff(renamed(port))["first"]["name"] == "layers.1.down"


def test_swapped_weights_are_named_where_they_are_swapped():
    answer = diff(renamed(forward(WEIGHTS | {"2.gate": WEIGHTS["2.up"], "2.up": WEIGHTS["2.gate"]})))
    assert (answer["first"]["name"], answer["first"]["other"]["name"]) == ("layers.2.gate", "UP-2")
    assert answer["first"]["difference"]["reason"] == "twin"


def test_a_missing_interleave_is_a_mistake_even_with_no_jump():
    port = with_each(REFERENCE, ("0.q", "1.q", "3.q"), interleaved)
    first = diff(renamed(port))["first"]
    assert (first["name"], first["difference"]["reason"]) == ("layers.2.q", "layout")


def test_the_pattern_of_names_carries_on_through_broken_layers():
    answer = diff(renamed(forward(WEIGHTS, **at("1.out", lambda x: x[..., ::-1]))))
    assert {pair["name"]: pair["other"]["name"] for pair in answer["pairs"] if "layers" in pair["name"]} == {
        name: port_name(name) for name in REFERENCE if "layers" in name
    }
    assert answer["pairs"][-3]["by"] == "pattern"


def test_tensors_that_only_resemble_each_other_are_no_twins():
    port = with_each(forward(quantise(WEIGHTS)), (".q",), lambda x: x + 0.3 * x[:, ::-1])
    answer = diff(renamed(port))
    assert answer["verdict"] == "close", answer["summary"]
    assert [entry["name"] for entry in answer["unmatched"] if entry["run"] == "a"] == [
        f"layers.{i}.q" for i in range(4)
    ]
    assert answer["coverage"] == pytest.approx(1 - 4 / (len(REFERENCE) - 1))


@pytest.mark.parametrize("seed", range(1, 6))
def test_unrelated_models_are_never_close(seed):
    other = make_weights(layers=seed, seed=seed)
    assert diff(renamed(forward(other)))["verdict"] == "different"
    assert diff(numbered(forward(other | {"embed": WEIGHTS["embed"]})))["verdict"] == "different"


GAPS = {
    "a layer is missing": (lambda name: ".2." not in name, "in a row of A have no twin"),
    "it stops early": (lambda name: name not in ("final", "logits"), "The last output of A, logits, has no twin"),
    "only the ends": (lambda name: "layers" not in name, "in a row of A have no twin"),
}


@pytest.mark.parametrize("name", GAPS)
def test_what_was_not_compared_is_not_close(name):
    is_kept, sentence = GAPS[name]
    answer = diff(renamed({name: x for name, x in REFERENCE.items() if is_kept(name)}))
    assert answer["verdict"] == "incomplete"
    assert sentence in " ".join(answer["summary"])


def test_a_port_that_records_only_its_blocks_is_close_and_gives_a_range():
    def blocks(tensors):
        return renamed({name: x for name, x in tensors.items() if "layers" not in name or name.endswith(".out")})

    assert diff(blocks(REFERENCE))["verdict"] == "close"
    answer = diff(blocks(forward(WEIGHTS, **at("2.v", lambda x: x * 1.1))))
    assert (answer["first"]["name"], answer["last_good"]["name"]) == ("layers.2.out", "layers.1.out")
    assert "10 tensors before it that have no twin, from layers.2.norm_a on" in " ".join(answer["summary"])


def test_a_tolerance_replaces_the_rules():
    port = renamed(forward(quantise(WEIGHTS)))
    assert diff(port, tolerance=1e-4)["first"]["name"] == "embed"
    assert diff(renamed(forward(WEIGHTS, epsilon=1e-6)), tolerance=0.01)["verdict"] == "close"


def test_statistics_and_damage_clear_nothing():
    with ringdump.Dumper("stats", data="stats") as d:
        d.dump("all", REFERENCE)
    answer = ringdump.diff(write("a", REFERENCE), "stats", match="values")
    assert answer["verdict"] == "incomplete"
    assert "only statistics" in " ".join(answer["summary"])
    flip_payload_byte(write("b", renamed(REFERENCE)))
    assert ringdump.diff("a", "b", match="values")["verdict"] == "incomplete"


def test_only_the_latest_attempt_counts():
    write("b", [renamed(REFERENCE)] * 3)
    assert diff(renamed(REFERENCE))["verdict"] == "close"


def test_the_command_saves_names_that_a_diff_by_names_takes():
    write("a", REFERENCE)
    write("b", renamed(REFERENCE))
    assert "100%" in cli("diff", "a", "b", "--match", "values", "--save-names", "names.json").stdout
    assert json.loads(Path("names.json").read_text())["layers.1.up"] == "UP-1"
    cli("diff", "a", "b", "--names", "names.json", "--align", "tokens")
    write("b", renamed(forward(WEIGHTS, epsilon=1e-6)))
    assert "<- first" in cli("diff", "a", "b", "--match", "values", "--save-names", "names.json", status=1).stdout
    (answer,) = cli_json("diff", "a", "b", "--match", "values", "--names", "names.json", status=1)
    assert {pair["by"] for pair in answer["pairs"]} == {"names"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--match", "shapes"], '--match cannot be "shapes"'),
        (["--match", "values", "--exact"], "is never exact"),
        (["--save-names", "names.json"], "only a diff that matches values"),
        (["--match", "values", "--save-names", "train.py"], "is no name map"),
        (["--match", "values", "--save-names", "missing/names.json"], "No such file"),
    ],
)
def test_mistaken_flags_are_refused(flags, message):
    Path("train.py").write_text("import torch")
    assert message in cli("diff", write("a", REFERENCE), "a", *flags, status=2).stderr
    assert Path("train.py").read_text() == "import torch"


@pytest.mark.parametrize("seed", range(10))
def test_runs_of_any_shapes_and_dtypes_get_an_answer(seed):
    random = np.random.default_rng(seed)

    def tensor():
        shape = random.choice([0, 1, 1, 2, 3, 4, 8], random.integers(0, 6))
        values = random.choice([0, 1, 1, -2.5, 7, np.inf, np.nan, 3e38][: random.integers(2, 9)], shape)
        with np.errstate(all="ignore"):
            return values.astype(random.choice([np.float32, np.float32, np.float16, np.int64, bool, np.complex64]))

    def passes():
        names = ["input_ids", "mask", *(f"x{i % 3}.{i // 3}" for i in range(12))]
        return [{name: tensor() for name in names if random.random() < 0.8} for _ in range(random.integers(1, 4))]

    for round_number in range(5):
        a = write(f"a{round_number}", passes())
        assert ringdump.diff(a, write(f"b{round_number}", passes()), match="values")["verdict"] != "close"
        assert ringdump.diff(a, a, match="values")["verdict"] != "different"
        assert ringdump.diff(a, a, align="tokens")["verdict"] != "different"


def test_a_stated_precision_holds_after_exact_tensors_of_no_known_op():
    for path, dtype in (("a", np.float32), ("b", np.float16)):
        random = np.random.default_rng(0)
        x = random.standard_normal((16, 64), np.float32)
        with ringdump.Dumper(path, arena_size="4MiB", staging_size="1MiB") as d:
            d.dump(f"{path}_input", x)
            for layer in range(6):
                weight = (random.standard_normal((64, 64)) / 8).astype(dtype).astype(np.float32)
                normed = np.tanh(x)
                x = x + normed @ weight
                for name, value in {"norm": normed, "branch": normed @ weight, "sum": x}.items():
                    d.dump(f"{path}.{layer}.{path}_{name}", value)
    assert ringdump.diff("a", "b", match="values", precision="f16")["verdict"] == "close"
    assert ringdump.diff("a", "b", match="values")["verdict"] == "different"


@pytest.mark.parametrize(("drift", "verdict"), [(3e-5, "close"), (3e-3, "different")])
def test_what_rounding_leaves_in_a_trained_bias_is_no_mistake(drift, verdict):
    for path, offset in (("a", 0), ("b", drift)):
        random = np.random.default_rng(0)
        with ringdump.Dumper(path) as d:
            for step in range(2):
                d.step(step)
                first, second, gradient = random.normal(size=(3, 1, 16, 64)).astype(np.float32)
                d.dump("first", first, kind="output")
                d.dump("second", second + step * offset * random.normal(size=64).astype(np.float32), kind="output")
                d.dump("second", gradient, kind="grad_output")
    assert ringdump.diff("a", "b", match="values")["verdict"] == verdict
