"""Each record says where it lies in its whole tensor. These tests join the records by the format's rules alone."""

import importlib.util
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import ringdump

torch = pytest.importorskip("torch")

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
OPTIONAL = {"float8": "torchao", "megatron": "megatron"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("places")
    optional = [scenario for scenario, package in OPTIONAL.items() if importlib.util.find_spec(package)]
    command = [sys.executable, Path(__file__).with_name("placed_ranks.py"), *optional]
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=folder, env=env, check=True, timeout=600)
    return folder


def needs(scenario):
    package = OPTIONAL[scenario]
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} is not installed")


def records_of(path, name, kind="output"):
    return [r for r in ringdump.open(path).records(kind=kind) if r["name"] == name and r["index"] == 0]


def shards_of(path, name, kind="output"):
    return [record.get("attributes", {}).get("shard") for record in records_of(path, name, kind)]


def joined(path, name, kind):
    """Each element of each term must be there, and its replicas must agree."""
    run, records = ringdump.open(path), records_of(path, name, kind)
    shape = records[0]["attributes"]["shard"]["shape"]
    terms, count, divisor = defaultdict(lambda: np.full(shape, np.nan)), 1, 1
    for record in records:
        values, shard = run.get(record), record["attributes"]["shard"]
        assert shard["shape"] == shape
        if "start" in shard and not values.size:
            continue
        (term, count), divisor = shard.get("term", (0, 1)), shard.get("divisor", 1)
        spans = [at if isinstance(at, list) else [[at, n]] for at, n in zip(shard["offset"], values.shape, strict=True)]
        where = np.ix_(*([i for start, n in found for i in range(start, start + n)] for found in spans))
        before = terms[term][where]
        np.testing.assert_allclose(np.where(np.isnan(before), values, before), values, rtol=1e-5, atol=1e-5)
        terms[term][where] = values
    return sum(terms[term] for term in range(count)) / divisor


def check_wholes(folder, name, rounded_kind=None):
    wholes = torch.load(folder / f"{name}.pt")
    assert wholes
    for key, whole in wholes.items():
        tolerance = 0.07 if key[1] == rounded_kind else 1e-5
        error = np.abs(joined(folder / name, *key) - whole.numpy()).max()
        assert error <= tolerance * whole.abs().max().item(), key


@pytest.mark.parametrize(
    "name",
    [
        "dtensors",
        "local",
        "distributed",
        "no_grad",
        "frozen",
        "terms",
        "compiled_local",
        "compiled_distributed",
        "compiled_no_grad",
    ],
)
def test_the_records_of_all_ranks_give_the_whole_tensors(job, name):
    check_wholes(job, name)


def test_fsdp_over_tensor_parallelism_is_one_plain_run(job):
    assert [shard["offset"] for shard in shards_of(job / "dtensors", "fsdp", "tensor")] == [
        [0, 0],
        [6, 0],
        [3, 0],
        [9, 0],
    ]


@pytest.mark.parametrize("name", ["max", "norm"])
def test_a_reduction_that_is_no_sum_has_no_offset(job, name):
    assert [set(shard) for shard in shards_of(job / "dtensors", name, "tensor")] == [{"shape", "placements"}] * 4


def test_a_term_that_was_reduced_in_place_is_no_longer_called_one(job):
    assert [shard["term"] for shard in shards_of(job / "reduced_in_place", "0.down")] == [[i, 4] for i in range(4)]
    assert shards_of(job / "reduced_in_place", "0") == [None] * 4


@pytest.mark.parametrize("name", ["local", "distributed"])
def test_the_flow_passes_through_dtensors_and_collectives(job, name):
    sources = {"block.norm": "embed", "block.up": "block.norm", "block.down": "block.up", "block": "block.down"}
    for output, source in sources.items():
        assert records_of(job / name, output)[0]["attributes"]["flow"]["from"] == [[source, "output", 0, 0]]


@needs("megatron")
@pytest.mark.parametrize("name", ["megatron", "megatron_sequence"])
def test_megatrons_weights_and_outputs_give_the_whole_tensors(job, name):
    check_wholes(job, name)


@needs("float8")
@pytest.mark.parametrize("name", ["float8", "float8_compiled", "float8_fsdp"])
def test_float8_wrappers_inside_dtensors_give_their_values(job, name):
    check_wholes(job, name, rounded_kind="input")
    assert records_of(job / name, "1")[0]["attributes"]["weights"] == "float8_e4m3fn"
    for record in records_of(job / name, "1", "input"):
        assert record["attributes"]["precision"] == "float8_e4m3fn"


def compile_if(is_compiled, function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options) if is_compiled else function


@needs("float8")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_quantised_wrapper_is_stored_as_its_values(is_compiled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.quantization import Float8Tensor

    x = torch.randn(4, 32)
    wrappers = {
        "float8_e4m3fn": Float8Tensor.from_hp(x),
        "float8_e5m2": MXTensor.to_mx(x, torch.float8_e5m2),
        "fp6_e2m3": MXTensor.to_mx(x, "fp6_e2m3"),
        "int4": MXTensor.to_mx(x, torch.float4_e2m1fn_x2),
    }

    def tap_all():
        for name, wrapper in wrappers.items():
            ringdump.tap(name, wrapper)

    with ringdump.Dumper("run", **SMALL):
        compile_if(is_compiled, tap_all)()
    for name, wrapper in wrappers.items():
        (record,) = records_of("run", name, "tensor")
        assert record["attributes"] == {"precision": name}
        np.testing.assert_array_equal(ringdump.open("run").get(record), wrapper.dequantize())


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_wrapper_whose_value_is_unknown_is_a_skip(is_compiled):
    from torch.testing._internal.two_tensor import TwoTensor

    model = torch.nn.Sequential(torch.nn.ReLU())
    with pytest.warns(ringdump.DumpWarning), ringdump.attach(model, "run", **SMALL) as dumper:
        compile_if(is_compiled, model)(TwoTensor(torch.ones(2), torch.zeros(2)))
    assert not records_of("run", "0")
    assert dumper.summary().skipped


class Declaring(torch.nn.Module):
    """It has the second half of the columns of a layer."""

    def __init__(self):
        super().__init__()
        self.weight = ringdump.place(torch.nn.Parameter(torch.ones(3, 4)), (6, 4), offset=(3, 0))

    def forward(self, x):
        ringdump.tap("sum", ringdump.place(x.sum(), term=(1, 2), divisor=2))
        return ringdump.place(x @ self.weight.T, (len(x), 6), offset=(0, 3))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_declared_place_goes_to_the_records_of_a_model(is_compiled):
    model = torch.nn.Sequential(Declaring(), torch.nn.Tanh())
    with ringdump.attach(model, "run", capture=["output", "grad_output", "param", "param_grad"], **SMALL):
        run = compile_if(is_compiled, model)
        for rows in (2, 5):
            run(torch.ones(rows, 4)).sum().backward()
    for kind in ("output", "grad_output"):
        assert shards_of("run", "0", kind) == [{"shape": [rows, 6], "offset": [0, 3]} for rows in (2, 5)]
        assert shards_of("run", "1", kind) == [None, None]
    for kind in ("param", "param_grad"):
        assert shards_of("run", "0.weight", kind) == [{"shape": [6, 4], "offset": [3, 0]}] * 2
    assert shards_of("run", "sum", "tensor")[0] == {"shape": [], "offset": [], "term": [1, 2], "divisor": 2}


def test_a_declared_parameter_can_still_be_swapped_and_saved():
    weight = Declaring().weight
    torch.save(weight, "weight.pt")
    torch.utils.swap_tensors(weight, torch.load("weight.pt", weights_only=True))
    with ringdump.Dumper("run", **SMALL) as dumper:
        dumper.dump("weight", weight)
    assert shards_of("run", "weight", "tensor") == [{"shape": [6, 4], "offset": [3, 0]}]


@pytest.mark.parametrize(
    ("own_shape", "place"),
    [
        ((2, 3), {}),
        ((2, 3), {"shape": [4, 3], "offset": [2, 0]}),
        ((2, 3), {"shape": [4, 3], "offset": [[[3, 1], [0, 1]], 0]}),
        ((0, 3), {"shape": [4, 3], "offset": [4, 0]}),
        ((5,), {"shape": [4, 3], "start": 7}),
    ],
)
def test_a_declared_place_goes_to_dumps_of_an_array(own_shape, place):
    array = ringdump.place(np.ones(own_shape), **place)
    with ringdump.Dumper("run", **SMALL) as dumper:
        dumper.dump("x", array, attributes={"mine": 1})
        dumper.borrow("x", array)
        ringdump.tap("x", array)
        dumper.dump("copy", array.copy())
    assert shards_of("run", "x", "tensor") == [place or {"shape": [2, 3], "offset": [0, 0]}] * 3
    assert records_of("run", "x", "tensor")[0]["attributes"]["mine"] == 1
    assert shards_of("run", "copy", "tensor") == [None]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"shape": (4, 3)}, "needs its offset or start"),
        ({"shape": (4, 3), "offset": (3, 0)}, "ends at 5 in dimension 0"),
        ({"shape": (4, 3), "offset": (1,)}, "has 2 dimensions"),
        ({"shape": (4, 3), "offset": (-1, 0)}, "negative"),
        ({"shape": (4, 3), "offset": (0.5, 0)}, "takes integers"),
        ({"shape": (4, 3), "offset": ([(0, 1)], 0)}, "have 1 elements"),
        ({"shape": (4, 3), "offset": ([(1, 1), (1, 1)], 0)}, "overlap"),
        ({"offset": (0, 0), "start": 0}, "not both"),
        ({"start": 0}, "one dimension"),
        ({"term": (2, 2)}, "i below n"),
        ({"divisor": 2}, "needs term"),
    ],
)
def test_a_place_that_does_not_fit_is_refused(place, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ringdump.place(np.ones((2, 3)), **place)


def test_the_norms_of_shards_add_up_to_that_of_the_whole(job):
    shares = [record["stats"]["l2"] for record in ringdump.open(job / "norms").records(kind="grad_norm")]
    assert len(shares) == 4
    assert np.linalg.norm(shares) == pytest.approx(torch.load(job / "norms.pt").item(), rel=1e-5)
