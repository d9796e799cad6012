"""What must change no verdict: other names, an unrelated tensor, and another order of the ranks."""

import ml_dtypes
import numpy as np
import pytest
from toy_port import forward, make_weights, quantise

import ringdump

SEEDS = range(12)
LOADED_WORDS = ["mask", "norm", "grad", "moe", "expert", "loss", "bias", "weight", "log", "ids", "token", "kahan"]
NAMES = ["t0", "t1", "t2", "t3"]
SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "on_nonfinite": "ignore"}


def new_names(random, names):
    words = random.choice(LOADED_WORDS, (len(names), 2))
    return {
        name: f"{a}.{number}.{b}" for name, number, (a, b) in zip(names, random.permutation(999), words, strict=False)
    }


def make_job(random):
    """For each of three ranks, the records of five steps: (step, name, kind, values)."""
    weights = random.normal(size=(2, 8, 16)).astype("f4")
    shared = [(random.normal(size=(2, 8, 16)).astype("f4")) for _ in range(5)]
    ranks = [[] for _ in range(3)]
    for step, gradients in enumerate(shared):
        for records in ranks:
            records += [(step, name, "output", random.normal(size=(4, 16)).astype("f4")) for name in NAMES[:2]]
            for name, weight, gradient in zip(NAMES[2:], weights, gradients, strict=True):
                records += [(step, name, "param_grad", gradient), (step, name, "param", weight)]
        weights = weights - np.float32(0.1) * gradients
    return ranks


def spoil(random, job, seed):
    def with_element(value):
        return lambda x: np.where(np.arange(16) == 3, np.float32(value), x)

    changes = [
        lambda x: x * np.float32(1 + 1e-6),
        lambda x: x * np.float32(1.14),
        with_element(np.nan),
        with_element(-np.inf),
    ]
    spoiled = [list(records) for records in job]
    rank, place = random.integers(3), random.integers(len(job[0]))
    *identity, values = job[rank][place]
    spoiled[rank][place] = (*identity, changes[seed % len(changes)](values))
    return spoiled


def write(path, job, names, order, extra):
    for rank, records in zip(order, job, strict=True):
        with ringdump.Dumper(path, rank=int(rank), world_size=3, **SMALL) as d:
            if extra is not None:
                d.dump("unrelated", extra)
            for step, name, kind, values in records:
                d.step(step)
                d.dump(names.get(name, name), values, kind=kind)
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_by_names(seed):
    random = np.random.default_rng(seed)
    healthy = make_job(random)
    spoiled = spoil(random, healthy, seed)

    def verdicts(title, names=None, order=range(3), extra=None):
        a, b = (write(title + side, job, names or {}, order, extra) for side, job in [("a", healthy), ("b", spoiled)])
        answers = [ringdump.nan(b), ringdump.check(b), ringdump.diff(a, b), ringdump.diff(a, b, exact=True)]
        return [answer["verdict"] for answer in answers]

    plain = verdicts("plain")
    assert plain[0] == ("finite" if seed % 4 < 2 else "nonfinite")
    assert plain[2:] == ["different" if seed % 4 else "close", "different"]
    assert verdicts("renamed", names=new_names(random, NAMES)) == plain
    assert verdicts("reordered", order=random.permutation(3)) == plain
    assert verdicts("added", extra=random.normal(size=[(), (64,)][seed // 4 % 2]).astype(ml_dtypes.bfloat16)) == plain


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_by_values(seed):
    random = np.random.default_rng(seed)
    weights = make_weights(seed=seed)
    reference = forward(weights)
    wrong = random.choice(list(reference)[1:]) if seed % 3 else None
    port = forward(quantise(weights) if seed % 2 else weights, edit=lambda name, x: x * (1.2 if name == wrong else 1))

    def first(title, tensors_of_both, renamings=({}, {})):
        for side, tensors, names in zip("ab", tensors_of_both, renamings, strict=True):
            with ringdump.Dumper(title + side, **SMALL) as d:
                for name, values in tensors.items():
                    d.dump(names.get(name, name), values)
        answer = ringdump.diff(title + "a", title + "b", match="values")
        return answer["verdict"], answer["first"] and answer["first"]["seq"]

    plain = first("plain", [reference, port])
    assert plain[0] == ("different" if wrong else "close")
    assert first("renamed", [reference, port], [new_names(random, reference) for _ in "ab"]) == plain
    items, cut = list(port.items()), random.integers(2, len(port) - 1)
    scalar = ("unrelated", np.array(0.3, ml_dtypes.bfloat16))
    assert first("added", [reference, dict([*items[:cut], scalar, *items[cut:]])]) == plain
