"""Answers about a trainer that dumps its own weights, gradients and rates, as a C program does."""

import ml_dtypes
import numpy as np
import pytest

import ringdump

SHAPES = {"body.weight": (16, 16), "body.bias": (16,), "head.weight": (16, 16)}
STEPS = 12


def train(
    path="run",
    order="before",
    rate=lambda step: 0.01,
    states_rate=False,
    gradient=lambda name, step, random: random,
    is_updated=lambda name, step: True,
    stored="f4",
    micro_batches=1,
    steps=STEPS,
    **options,
):
    rng = np.random.default_rng(0)
    weights = {
        name: np.ones(shape, "f4") if len(shape) == 1 else rng.normal(0, 0.02, shape).astype("f4")
        for name, shape in SHAPES.items()
    }

    def dump_weights(kind="param"):
        for name, weight in weights.items():
            d.dump(name, weight.astype(stored), kind=kind)

    with ringdump.Dumper(path, arena_size="1MiB", staging_size="1MiB", **options) as d:
        for step in range(steps):
            d.step(step)
            for _ in range(micro_batches):
                if order in ("before", "both"):
                    dump_weights()
                gradients = {
                    name: gradient(name, step, rng.standard_normal(shape, "f4")) for name, shape in SHAPES.items()
                }
                for name, values in gradients.items():
                    if values is not None:
                        d.dump(name, values, kind="param_grad")
            if order == "between":
                dump_weights()
            for name, values in gradients.items():
                if values is not None and is_updated(name, step):
                    weights[name] -= np.float32(rate(step)) * values
            if order in ("after", "both"):
                dump_weights("param" if order == "after" else "updated_param")
            if states_rate:
                d.dump("rate", np.float32(rate(step)), kind="rate")
    return path


def findings(path):
    return [(finding["check"], finding["names"]) for finding in ringdump.check(path)["findings"]]


def of_head(function):
    return lambda name, step, random: function(step, random) if name == "head.weight" else random


ORDERS = ["before", "between", "after", "both"]
HEALTHY = {
    "plain": {},
    "micro-batches": {"micro_batches": 4},
    "an update at every fourth step": {"is_updated": lambda name, step: step % 4 == 3, "steps": 15},
    "every third step dumped": {"every": 3, "steps": 15},
    "a frozen layer": {"gradient": of_head(lambda step, random: None)},
    "a layer frozen later": {"gradient": of_head(lambda step, random: random if step < 4 else None)},
    "zeros at first": {"gradient": of_head(lambda step, random: random * (step > 1))},
    "a layer that takes turns": {"gradient": of_head(lambda step, random: random * (step % 5 == 0)), "steps": 15},
    "a warm-up from zero": {"rate": lambda step: 0.001 * step},
    "a stated decay to almost nothing": {"rate": lambda step: 0.01 * 0.01**step, "states_rate": True},
    "convergence": {"gradient": lambda name, step, random: random * np.float32(0.01**step)},
    "bf16 copies of master weights": {"stored": ml_dtypes.bfloat16, "rate": lambda step: 1e-4},
}
HEAD = ["head.weight"]
BUGS = {
    "left out of the update": ({"is_updated": lambda name, step: name != "head.weight"}, ("never_moves", HEAD)),
    "left out later": ({"is_updated": lambda name, step: name != "head.weight" or step < 4}, ("never_moves", HEAD)),
    "no update at all": ({"is_updated": lambda name, step: False}, ("never_moves", list(SHAPES))),
    "a schedule that ends": (
        {"rate": lambda step: 0.01 * (step < 4), "states_rate": True},
        ("never_moves", list(SHAPES)),
    ),
    "no gradient": ({"gradient": of_head(lambda step, random: random * 0)}, ("no_gradient", HEAD)),
    "a gradient that dies": ({"gradient": of_head(lambda step, random: random * (step < 4))}, ("no_gradient", HEAD)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_trainer_is_clean(case, order):
    answer = ringdump.check(train(order=order, **HEALTHY[case]))
    assert answer["verdict"] == "clean", answer["summary"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("case", BUGS)
def test_a_planted_bug_is_found(case, order):
    options, expected = BUGS[case]
    assert findings(train(order=order, **options)) == [expected]


def test_too_few_steps_clear_nothing():
    answer = ringdump.check(train(steps=3, is_updated=lambda name, step: False))
    assert answer["verdict"] == "incomplete"
    assert "at four steps" in " ".join(answer["summary"])


def test_weights_that_share_a_name_are_told_apart_by_index():
    with ringdump.Dumper("run") as d:
        for step in range(STEPS):
            d.step(step)
            for index in range(2):
                d.dump("layers", np.float32([1, step * index]), kind="param", index=index)
                d.dump("layers", np.float32([1, 1]), kind="param_grad", index=index)
    assert findings("run") == [("never_moves", ["layers"])]


@pytest.mark.parametrize(
    ("producer", "for_check", "for_nan"),
    [
        ("c", "its gradient under the same name as param_grad", "dump the kind input too."),
        (None, "its gradient under the same name as param_grad", "dump the kind input too."),
        ("attach", "it needs optimizer=", "capture the kind input too."),
        ("callback", "update in capture=", "capture the kind input too."),
        ("run", "update in --set capture=", "--set capture="),
    ],
)
def test_advice_fits_the_producer(producer, for_check, for_nan):
    with ringdump.Dumper("run", producer=producer) as d:
        d.dump("layer", np.float32([np.nan]), kind="output")
    check, nan = (" ".join(ask("run")["summary"]) for ask in (ringdump.check, ringdump.nan))
    assert for_check in check
    assert for_nan in nan
    assert ("optimizer=" in check) == (producer == "attach")
    assert ("capture" in check + nan) == (producer in ("attach", "callback", "run"))


def test_a_run_with_modules_and_no_producer_is_from_attach():
    with ringdump.Dumper("run", producer="c") as d:
        d._core.attach("modules", "application/json", b"{}")
        d.dump("layer", np.float32([1]), kind="output")
    assert "optimizer=" in " ".join(ringdump.check("run")["summary"])


STATE = {
    "buffer": ("norm.mean", "The buffer norm.mean"),
    "optimizer_state": ("w.exp_avg", "The optimizer's state w.exp_avg"),
    "rate": ("rate", "The learning rate of group 0"),
    "updated_param": ("w", "after the optimizer's update"),
}


@pytest.mark.parametrize("kind", STATE)
def test_answers_name_the_state_that_they_blame(kind):
    name, words = STATE[kind]
    for path, value in (("good", 1), ("other", 2), ("bad", np.nan)):
        with ringdump.Dumper(path) as d:
            for step in range(2):
                d.step(step)
                d.dump("w", np.float32([1]), kind="param_grad")
                d.dump(name, np.float32(value if step else 1), kind=kind)
    assert words in " ".join(ringdump.nan("bad")["summary"])
    assert words in " ".join(ringdump.diff("good", "other", kind=kind)["summary"])
    assert findings("bad") == [("nonfinite", [name])]
    assert kind == "updated_param" or words in " ".join(ringdump.check("bad")["summary"])


@pytest.mark.parametrize(("stored", "factor"), [("f4", 2), (ml_dtypes.bfloat16, 1.05)])
def test_a_rate_is_named_before_the_weights_that_it_changed(stored, factor):
    options = {"order": "after", "states_rate": True, "stored": stored}
    a, b = train("a", **options), train("b", rate=lambda step: 0.01 * (factor if step > 2 else 1), **options)
    answer = ringdump.diff(a, b)
    assert (answer["first"]["kind"], answer["first"]["step"]) == ("rate", 3)
    assert f"is 0.01 in A and {0.01 * factor:g} in B" in " ".join(answer["summary"])
