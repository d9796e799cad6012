"""Histograms by exponent, and what they say of narrow floats, against real casts."""

import csv
import io
import json

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import cli

import ringdump

NARROW = {"f16": np.float16, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
EDGES = [2.0**-25, 2.0**-17, 2.0**-10, 448, 464, 57344, 61440, 65504, 65520]


def real_shares(values, name, scale_log2=0):
    """What underflows and what overflows, of the values that are finite and not zero."""
    values = np.asarray(values, np.float32)
    values = np.ldexp(values[np.isfinite(values) & (values != 0)], scale_log2)
    with np.errstate(all="ignore"):
        cast = values.astype(NARROW[name]).astype(np.float32)
    return np.mean(cast == 0), np.mean(~np.isfinite(cast))


def counts_of(values):
    mantissas, exponents = np.frexp(np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64))
    exponents -= mantissas == 0.5
    return {"first_exponent": exponents.min(), "counts": np.bincount(exponents - exponents.min()).tolist()}


def expect_histogram(histogram, values):
    assert {key: histogram[key] for key in ("first_exponent", "counts")} == counts_of(values)
    largest = float(np.abs(values[np.isfinite(values)]).max())
    for name, dtype in NARROW.items():
        fit = histogram[name]
        underflow, saturate = real_shares(values, name)
        assert fit["underflow"] == [underflow, underflow]
        assert fit["saturate"][0] <= saturate <= fit["saturate"][1]
        assert (fit["saturate"][1] == 0) == (fit["saturate"][0] == 0) == (saturate == 0)
        scaled_underflow, scaled_saturate = real_shares(values, name, fit["scale_log2"])
        assert fit["scaled_underflow"] == [scaled_underflow, scaled_underflow]
        assert scaled_saturate == 0
        assert 0.5 < largest * 2.0 ** fit["scale_log2"] / float(ml_dtypes.finfo(dtype).max) <= 1


def dump(tensors, **options):
    with ringdump.Dumper("run", histogram=True, data="stats", **options) as d:
        for name, tensor in tensors.items():
            d.dump(name, tensor)
    return {record["name"]: record["stats"].get("histogram") for record in ringdump.open("run").records()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e5m2])
def test_shares_and_scale_agree_with_real_casts(dtype):
    torch.manual_seed(0)
    tensors = {
        f"2^{scale}": (torch.randn(5001) * torch.exp2(4 * torch.randn(5001) + scale)).to(dtype)
        for scale in (-24, -12, 0, 9)
    }
    for name, histogram in dump(tensors).items():
        expect_histogram(histogram, tensors[name].float().numpy())


def test_a_value_at_or_beside_an_edge_is_judged_as_the_cast_does():
    values = [np.nextafter(np.float32(edge), np.float32(to)) for edge in EDGES for to in (0, edge, np.inf)]
    tensors = {str(value): np.array([-value, 0, np.nan], np.float32) for value in values}
    for name, histogram in dump(tensors).items():
        expect_histogram(histogram, tensors[name])
        assert all(histogram[narrow]["saturate"] in ([0, 0], [1, 1]) for narrow in NARROW)


def test_bounds_differ_only_where_the_histogram_cannot_tell():
    found = dump(
        {
            "inside": np.array([1, 300, 400, 500], np.float32),
            "beyond f32": np.array([1e-300, 1e-100, 1e100, 1e300]),
            "zeros": np.zeros(4, np.float32),
            "ids": np.arange(4),
        }
    )
    assert found["inside"]["e4m3"]["saturate"] == [0.25, 0.75]
    assert found["beyond f32"]["f16"] == {
        "underflow": [0.5, 0.5],
        "saturate": [0.5, 0.5],
        "scale_log2": -981,
        "scaled_underflow": [0.5, 1],
    }
    assert found["zeros"] == {"first_exponent": 0, "counts": []}
    assert found["ids"] is None


def test_the_commands_print_the_fits():
    dump({"ids": np.arange(4), "x": np.array([0, 2**-12, 1, 300, 500], np.float32)})
    shown = [" ".join(line.split()) for line in cli("show", "run", "x").stdout.splitlines()]
    assert "2^8 to 2^9 2 50% " + "#" * 40 in shown
    assert "in e4m3: 25% underflow, 25% to 50% saturate; at the best scale, 2^-1, 25% underflow" in shown

    fits = ["0%", "0%", "2^7", "25%", "<=50%", "2^-1", "0%", "0%", "2^6"]
    assert [line.split()[-9:] for line in cli("stats", "run").stdout.splitlines()[1:]] == [["-"] * 9, fits]
    assert cli("stats", "run", "--sort", "l2").stdout.splitlines()[1].split()[-9:] == fits
    assert cli("stats", "run", "--merge").stdout.splitlines()[1].split() == ["x", "tensor", "0", "1", *fits]
    for flags, expected in [([], ["", "0.5"]), (["--merge"], ["0.5"])]:
        rows = csv.DictReader(io.StringIO(cli("stats", "run", "--csv", *flags).stdout))
        assert [row["e4m3_saturate_most"] for row in rows] == expected
    assert "e4m3" not in cli("stats", "run", "--csv", "--name", "ids").stdout
    assert json.loads(cli("stats", "run", "--merge", "--json").stdout) == ringdump.histograms("run")


def test_merging_counts_each_value_of_a_parallel_job_once():
    whole = np.random.default_rng(0).lognormal(0, 6, (3, 2, 50)).astype(np.float32)
    for rank in range(4):
        half = rank % 2
        with ringdump.Dumper("run", histogram=True, data="stats", rank=rank, world_size=4) as d:
            for step, x in enumerate(whole):
                d.step(step)
                shard = {"shard": {"shape": [2, 50], "offset": [half, 0]}}
                term = {"shard": {"shape": [2, 50], "offset": [0, 0], "term": [rank, 4]}}
                d.dump("sharded", x[half : half + 1], attributes=shard)
                d.dump("equal shards", np.ones((1, 50), np.float32), attributes=shard)
                d.dump("replicated", x)
                d.dump("own rows", x * 2**rank)
                d.dump("term", x, attributes=term)
    answer = ringdump.histograms("run")
    tensors = {tensor["name"]: tensor for tensor in answer["tensors"]}
    expect_histogram(tensors["sharded"]["histogram"], whole)
    expect_histogram(tensors["replicated"]["histogram"], whole)
    expect_histogram(tensors["own rows"]["histogram"], np.stack([whole * 2**rank for rank in range(4)]))
    assert tensors["equal shards"]["histogram"]["counts"] == [300]
    assert [tensors["sharded"][key] for key in ("records", "replicas", "first_step", "last_step")] == [6, 6, 0, 2]
    assert [tensors["term"][key] for key in ("records", "terms", "histogram")] == [0, 12, None]
    assert any("terms of a sum" in sentence for sentence in answer["summary"])
    [one_step] = ringdump.histograms("run", name="sharded", step=1)["tensors"]
    expect_histogram(one_step["histogram"], whole[1])


def test_a_run_without_histograms_names_the_option():
    with ringdump.Dumper("run") as d:
        d.dump("x", np.ones(3))
    assert "dump with the option histogram" in cli("stats", "run", "--merge", status=2).stderr


def test_attach_gives_every_float_record_its_histogram():
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with ringdump.attach(model, "run", data="stats", histogram=True):
        (model(torch.randn(4, 8)).sum() * 1e-6).backward()
        optimizer.step()
    assert all("histogram" in record["stats"] for record in ringdump.open("run").records())
    [gradient] = ringdump.histograms("run", name="weight", kind="param_grad")["tensors"]
    expect_histogram(gradient["histogram"], model.weight.grad.numpy())
