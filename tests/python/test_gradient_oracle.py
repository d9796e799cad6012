"""Records against an out-of-place run of the same program."""

import itertools
import os
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np
import pytest
import torch
from random_programs import AsWritten, Model, Oracle, make_program

import ringdump

KINDS = ["input", "output", "grad_input", "grad_output", "param", "param_grad"]


def valid_programs(model, first_seed):
    """Programs with their results. Torch refuses many random ones, such as those that overwrite a saved tensor."""
    for seed in itertools.count(first_seed):
        program = make_program(seed)
        with suppress(RuntimeError):
            yield program, AsWritten(model, program).step()


def bits(tensors):
    return [None if tensor is None else tensor.numpy().tobytes() for tensor in tensors]


def faults_of_step(run, records, skips, truth):
    """A reentrant checkpoint passes zeros back for an unused result, so zeros may stand for no gradient."""
    found = {}
    for record in sorted(records, key=lambda record: record["call"]):
        key = (record["name"], record["kind"], 0 if record["kind"] == "param_grad" else record["call"])
        if key in found and record["kind"] != "param_grad":
            yield f"{key} is recorded twice"
        found[key] = record
    for key, record in found.items():
        value = run.get(record)
        expected = np.zeros_like(value) if truth[key] is None else truth[key].detach().numpy()
        if value.shape != expected.shape or not np.abs(value - expected).max() < 1e-9:
            yield f"{key} is {value.ravel()}, not {expected.ravel()}"
    missing = Counter(key[:2] for key, tensor in truth.items() if tensor is not None and key not in found)
    for name, kind in missing - skips:
        yield f"{name} lacks a {kind}, and has no skip"


def check_programs(first_seed, count):
    """The faults, and the numbers of gradients of activations that were recorded and skipped."""
    torch.manual_seed(0)
    model = Model()
    programs = list(itertools.islice(valid_programs(model, first_seed), count))
    truths = [Oracle(model, program).step() for program, _ in programs]
    faults = []
    with ringdump.attach(model, "run", capture=KINDS, include="layers.*") as dumper:
        for step, (program, results) in enumerate(programs):
            dumper.step(step)
            if bits(AsWritten(model, program).step()) != bits(results):
                faults.append(f"seed {program.seed}: attaching changed the results")
    run = ringdump.open("run")
    records, skips = defaultdict(list), defaultdict(Counter)
    for record in run.records():
        if record["name"] != "Model":
            records[record["step"]].append(record)
    events = [event for event in run.events() if event["event"] == "skip"]
    for event in events:  # One event may stand for several skips, of which the first and the last have a known step.
        for step in {event["first_step"], event["last_step"]}:
            skips[step][event["name"], event["kind"]] += event["count"]
    for step, (program, _) in enumerate(programs):
        faults += [f"seed {program.seed}: {f}" for f in faults_of_step(run, records[step], skips[step], truths[step])]
    recorded = sum(record["kind"].startswith("grad_") for step in records.values() for record in step)
    return faults, recorded, sum(event["count"] for event in events)


@pytest.mark.filterwarnings("ignore")
def test_random_programs_have_the_records_of_an_out_of_place_run():
    count = 500 if "RINGDUMP_LONG" in os.environ else 150
    faults, recorded, skipped = check_programs(first_seed=0, count=count)
    assert faults == []
    assert recorded > 4 * count
    assert skipped < recorded * 0.05


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [10084, 10315])
def test_a_module_in_a_reentrant_checkpoint_and_in_the_other_kind_around_it(seed):
    assert check_programs(first_seed=seed, count=1)[0] == []
