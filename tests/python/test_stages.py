"""Pipelines, the replicas of nn.DataParallel, and what `nan` and `check` make of parallel jobs."""

import collections
import functools
import subprocess
import sys
import threading

import pytest
import stage_jobs
import torch
from stage_jobs import MICRO_BATCHES, STEPS
from test_trainers import replicate

import ringdump


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    done = subprocess.run(
        [sys.executable, stage_jobs.__file__], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


def tensors_of(path):
    """The training records of modules, by their identity without the rank."""
    run, found = ringdump.open(path), collections.defaultdict(list)
    for record in run.records(phase="training"):
        if record["kind"] in ("input", "output", "grad_output") and ".stage" not in record["name"]:
            key = tuple(record[field] for field in ("model", "name", "kind", "step", "call"))
            found[key].append(torch.as_tensor(run.get(record)))
    return found


@functools.cache
def accumulated(path):
    """One process that takes the micro-batches in turn."""
    model = stage_jobs.Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with ringdump.attach(model, path, optimizer=optimizer, **stage_jobs.SMALL):
        for step in range(STEPS):
            for x, target in zip(*(whole.chunk(MICRO_BATCHES) for whole in stage_jobs.batch(step)), strict=True):
                stage_jobs.loss_of(model(x), target).backward()
            for parameter in model.parameters():
                parameter.grad /= MICRO_BATCHES
            optimizer.step()
            optimizer.zero_grad()
    return tensors_of(path)


PIPELINES = [name for name in stage_jobs.JOBS[2] if name.startswith("pipe-")]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_has_the_records_of_one_process(runs, name):
    expected, found = accumulated(runs / "one"), tensors_of(runs / name)
    assert sorted(found) == sorted(expected)
    for key, tensors in found.items():
        assert len(tensors) == 1, key
        torch.testing.assert_close(tensors[0], expected[key][0], msg=str(key))
    run = ringdump.open(runs / name)
    assert run.status()["complete"]
    assert collections.Counter(r["step"] for r in run.records(kind="loss")) == dict.fromkeys(
        range(STEPS), MICRO_BATCHES
    )
    assert ringdump.nan(runs / name)["verdict"] == "finite"


def test_the_ends_of_a_stage_say_where_it_is(runs):
    ends = {
        (record["rank"], record["name"], record["kind"], record["attributes"]["stage"]["index"])
        for record in ringdump.open(runs / "pipe-v").records(name="Net*")
        if record["attributes"]["stage"]["ranks"] == [0, 1, 1, 0]
    }
    inner = {(1, f"Net.stage{s}", kind, s) for s in (1, 2) for kind in ("input", "grad_input", "output", "grad_output")}
    assert ends == inner | {
        (0, "Net", "input", 0),
        (0, "Net.stage0", "output", 0),
        (0, "Net.stage0", "grad_output", 0),
        (0, "Net.stage3", "input", 3),
        (0, "Net.stage3", "grad_input", 3),
        (0, "Net", "output", 3),
        (0, "Net", "grad_output", 3),
    }


def test_a_split_backward_has_its_weights_gradients_with_no_optimizer(runs):
    model = stage_jobs.Net()
    x, target = stage_jobs.batch(0)
    (MICRO_BATCHES * stage_jobs.loss_of(model(x), target)).backward()
    run = ringdump.open(runs / "unstepped")
    for name, parameter in model.named_parameters():
        sums = list(run.records(name=name, kind="param_grad"))
        assert len(sums) == MICRO_BATCHES, name
        torch.testing.assert_close(torch.as_tensor(run.get(sums[-1])), parameter.grad)


def test_stages_with_one_name_for_other_weights_stay_apart(runs):
    records = ringdump.open(runs / "renumbered").records(kind="output", name="Sequential*")
    models = {record["attributes"]["stage"]["index"]: record["model"] for record in records}
    assert models == {0: "Sequential", 1: "Sequential", 2: "Sequential-2", 3: "Sequential"}
    assert ringdump.check(runs / "renumbered")["verdict"] == "clean"


@pytest.mark.parametrize("layout", stage_jobs.HEALTHY)
def test_a_healthy_layout_is_clean(runs, layout):
    answer = ringdump.check(runs / f"healthy-{layout}")
    assert answer["verdict"] == "clean", answer["summary"]
    unchecked = [entry["check"] for entry in answer["unchecked"]]
    assert unchecked == (["spike", "replica_drift"] if layout == "pp+fsdp" else ["spike"])


@pytest.mark.parametrize(
    ("name", "check", "step", "ranks", "names"),
    [
        ("same-batch-fsdp+tp", "same_batch", 0, [0, 1, 2, 3], ["Net"]),
        ("same-batch-pp+ddp", "same_batch", 0, [0, 1], ["Net"]),
        ("drift-tp", "replica_drift", 1, [3], ["blocks.3.norm.weight"]),
        ("drift-fsdp+sp", "replica_drift", 1, [2, 3], ["blocks.3.norm.weight"]),
        ("drift-pp+ddp", "replica_drift", 1, [2, 3], ["blocks.3.norm.weight"]),
    ],
)
def test_check_compares_the_ranks_that_should_be_equal(runs, name, check, step, ranks, names):
    (finding,) = ringdump.check(runs / name)["findings"]
    assert [finding[key] for key in ("check", "step", "ranks", "names")] == [check, step, ranks, names]


@pytest.mark.parametrize("name", [name for name in stage_jobs.JOBS[4] if name.startswith(("forward", "backward"))])
def test_nan_names_the_rank_that_made_it(runs, name):
    answer = ringdump.nan(runs / name)
    kind = "output" if name.startswith("forward") else "grad_output"
    assert [answer["first"][key] for key in ("rank", "step", "name", "kind")] == [3, 1, "blocks.1.up", kind]
    assert answer["maker"] == {"rank": 3} | ({"stage": 1, "micro_batch": 2} if "pp" in name else {})
    assert answer["reached"] == [0, 1, 2]
    assert "It reached ranks 0, 1 and 2 by communication." in answer["summary"]


@pytest.mark.parametrize("name", ["shard-fsdp", "shard-ddp+fsdp", "operators-ddp"])
def test_nan_names_the_rank_whose_part_went_into_a_collective(runs, name):
    answer = ringdump.nan(runs / name)
    assert (answer["maker"], answer["reached"]) == ({"rank": 2}, [0, 1, 3])


@pytest.mark.parametrize("name", ["unseen-tp", "reduced-ddp"])
def test_nan_names_no_rank_where_only_a_sum_shows_it(runs, name):
    answer = ringdump.nan(runs / name)
    assert (answer["verdict"], answer["maker"], answer["reached"]) == ("nonfinite", None, [])
    assert any("the run does not show which" in sentence for sentence in answer["summary"])


def test_nan_blames_no_rank_for_what_it_was_sent(runs):
    answer = ringdump.nan(runs / "forward-pp+ddp", rank=1)
    assert (answer["first"]["name"], answer["maker"]) == ("Net.stage2", None)
    assert any("came from the stage before" in sentence for sentence in answer["summary"])


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.shared = torch.nn.Linear(1, 1), torch.nn.Identity()

    def forward(self, x):
        return self.scale(self.shared(self.shared(x) + 0.5))


def run_round(model, values):
    """The replicas run in reverse order, each on a thread of its own. The gradient of each output is its input."""
    replicas, outputs = [replicate(model) for _ in values], []
    for replica, value in reversed(list(zip(replicas, values, strict=True))):

        def run(replica=replica, value=value, has_graph=torch.is_grad_enabled()):  # noqa: B008
            with torch.set_grad_enabled(has_graph):
                outputs.append(value * replica(torch.tensor([value], requires_grad=True)))

        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
    return sum(outputs).sum()


def test_a_call_of_data_parallel_says_its_replica():
    model = Twice()
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    with ringdump.attach(torch.nn.DataParallel(model), "run", optimizer=optimizer, **stage_jobs.SMALL):
        for rounds in ([[0.0, 1.0], [2.0, 3.0]], [[0.0, 1.0], [2.0, 3.0, 4.0]]):
            for values in rounds:
                run_round(model, values).backward()
            optimizer.step()
        with torch.no_grad():
            run_round(model, [5.0, 6.0])
    run = ringdump.open("run")

    def by_call(step, name, kind, phase="training"):
        return {r["call"]: run.get(r).item() for r in run.records(step=step, name=name, kind=kind, phase=phase)}

    assert by_call(0, "Twice", "input") == by_call(0, "scale", "grad_output") == {0: 0, 1: 1, 2: 2, 3: 3}
    assert by_call(0, "shared", "output") == dict(enumerate([0, 1, 0.5, 1.5, 2, 3, 2.5, 3.5]))
    assert by_call(1, "Twice", "input") == by_call(1, "scale", "grad_output") == {0: 0, 1: 1, 3: 2, 4: 3, 5: 4}
    assert by_call(1, "Twice", "input", "evaluation") == {0: 5, 1: 6}
    inputs = run.records(step=1, kind="input", phase="training")
    assert {r["call"]: r["attributes"]["replicas"] for r in inputs} == {0: 2, 1: 2, 3: 3, 4: 3, 5: 3}
    for step in range(2):
        given, shared = by_call(step, "scale", "grad_output"), by_call(step, "shared", "output")
        for record in run.records(step=step, name="scale", kind="output", phase="training"):
            ((name, _, _, distance),) = record["attributes"]["flow"]["from"]
            assert (name, shared[record["call"] + distance]) == ("shared", given[record["call"]] + 0.5)
