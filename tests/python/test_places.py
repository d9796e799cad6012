"""Each record says where it lies in its whole tensor. These tests join the records by the format's rules alone."""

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


def launch(folder, size, *scenarios):
    command = [sys.executable, Path(__file__).with_name("placed_ranks.py"), *scenarios]
    env = os.environ | {"WORLD_SIZE": str(size), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen(command, cwd=folder, env=env | {"RANK": str(rank)}) for rank in range(size)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * size
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("places"), 4, "dtensors", "layers", "terms", "compiled")


def records_of(path, name, kind="output"):
    return [r for r in ringdump.open(path).records(kind=kind) if r["name"] == name and r["index"] == 0]


def shards_of(path, name, kind="output"):
    return [(record["attributes"] or {}).get("shard") for record in records_of(path, name, kind)]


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
        np.testing.assert_allclose(np.where(np.isnan(before), values, before), values, rtol=1e-5, atol=1e-6)
        terms[term][where] = values
    return sum(terms[term] for term in range(count)) / divisor


def check_wholes(folder, name):
    wholes = torch.load(folder / f"{name}.pt")
    assert wholes
    for key, whole in wholes.items():
        np.testing.assert_allclose(joined(folder / name, *key), whole, rtol=1e-4, atol=1e-5, err_msg=str(key))


@pytest.mark.parametrize(
    "name", ["dtensors", "local", "distributed", "no_grad", "frozen", "terms", "compiled_local", "compiled_distributed"]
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
