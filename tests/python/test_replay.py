import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path

import failing_jobs
import numpy as np
import pytest
import torch
from conftest import BUILD
from failing_jobs import JOBS, OPTIONS, TRAINERS, Net, train

import ringdump

ORIGINS = {name: origin for name, (_, origin) in JOBS.items()} | dict.fromkeys(TRAINERS, "log") | {"launched": "divide"}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """One process makes all the runs, and another replays them."""
    folder = tmp_path_factory.mktemp("jobs")
    script = [sys.executable, failing_jobs.__file__]
    launcher = [BUILD / "ringdump", "run", "-o", "launched", "--set", "replay=true", "--set", "data=stats", "--"]
    for command in ([*launcher, *script, "train"], [*script, "replay"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return json.loads((folder / "answers.json").read_text())


def summary_of(answer):
    return " ".join(answer["summary"])


@pytest.mark.parametrize("name", ORIGINS)
def test_a_failure_comes_back_in_a_new_process(answers, name):
    answer = answers[name]
    assert answer["reproduced"], answer["summary"]
    assert answer["replay"]["equal"] >= 6
    if ORIGINS[name] is not None:
        assert answer["origin"]["source"].endswith(f"# origin: {ORIGINS[name]}")


def test_the_answer_says_what_the_replay_did_otherwise(answers):
    assert "saved gradients of the model's outputs" in summary_of(answers["custom function"])
    assert "this is the step of the last update" in summary_of(answers["optimizer"])
    assert "IndexError: Target 7 is out of bounds" in summary_of(answers["exception"])
    assert "gradients of the other ranks" in summary_of(answers["ddp"])


def test_no_tensor_is_moved_and_saved_state_is_in_no_answer():
    for path, replay in (("run", True), ("plain", False)):
        torch.manual_seed(0)
        train(path, options={"replay": replay})
    assert not any(record["has_data"] for record in ringdump.open("run").records())
    *sentences, advice = ringdump.nan("run")["summary"]
    assert sentences == ringdump.nan("plain")["summary"]
    assert advice.endswith("ringdump replay run -- COMMAND...")
    assert ringdump.diff("run", "plain", exact=True)["verdict"] == "identical"


def test_the_inputs_of_the_origin_are_stored():
    train("run")
    origin = ringdump.replay("run", Net(), output="again")["origin"]
    assert ringdump.open("again").get(origin["name"], kind="input").min() < 0


def test_the_model_and_the_process_are_left_as_they_were():
    train("run", "batch_norm", autocast=torch.bfloat16)
    model = Net("batch_norm").double().eval().requires_grad_(False)

    def state():
        tensors = [tensor.tolist() for tensor in (*model.state_dict().values(), torch.get_rng_state())]
        flags = [(parameter.requires_grad, parameter.grad, parameter.dtype) for parameter in model.parameters()]
        modes = model.norm.training, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        return tensors, flags, modes, random.getstate(), np.random.get_state()[1].tolist()

    with torch.no_grad():
        before = state()
        assert ringdump.replay("run", model)["reproduced"]
        assert state() == before
    assert torch._C._len_torch_dispatch_stack() == 0
    assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward


def test_a_model_that_computes_otherwise_is_not_reproduced():
    train("run")
    model = Net()
    model.norm.eps = 0.1
    answer = ringdump.replay("run", model)
    assert not answer["reproduced"]
    assert answer["replay"]["difference"] == "norm (output) is the first record that differs"


def test_a_loss_that_the_replay_did_not_compute_is_not_reproduced():
    model = Net()
    with ringdump.attach(model, "run", **OPTIONS) as d:
        model(torch.ones(2, 4))
        d.dump("loss", float("nan"))
    assert "loss (tensor) fired the trigger" in ringdump.replay("run", Net())["replay"]["difference"]


@pytest.mark.parametrize(
    ("fault", "words"), [("decay", "weights were already bad"), ("trigger", "trigger came after the update")]
)
def test_a_large_model_says_that_it_has_no_earlier_weights(fault, words):
    train("run", "large", fault=fault)
    answer = ringdump.replay("run", Net("large"))
    assert words in summary_of(answer)
    assert answer["reproduced"] == (fault == "decay")


def test_a_step_that_the_scaler_skipped_saves_nothing():
    train("run", loss_of=failing_jobs.rooted, scaler=True)
    assert "scaler_skip" in {event["event"] for event in ringdump.open("run").events()}
    with pytest.raises(ValueError, match="no step saved for a replay: no trigger fired"):
        ringdump.replay("run", Net())


def test_mistakes_get_clear_errors():
    train("run")
    with pytest.raises(ValueError, match=r"the weight '.*' is \[.*9.*\], and was \[.*8.*\]"):
        ringdump.replay("run", Net(width=9))
    with pytest.raises(ValueError, match="its class is Linear, and was Net"):
        ringdump.replay("run", torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match=r"it has \(rank, step\) = \[\(0, 2\)\]"):
        ringdump.replay("run", Net(), step=1)
    with pytest.raises(TypeError, match="not a str"):
        ringdump.attach(Net(), "other", optimizer="adam")


@pytest.mark.filterwarnings("ignore:nothing was dumped")
def test_an_argument_that_cannot_be_saved_is_named():
    model = Net()
    model.forward = lambda x, extra: model.first(x)
    with ringdump.attach(model, "run", **OPTIONS) as d:
        model(torch.ones(2, 4), Path())
        d.trigger()
    with pytest.raises(ValueError, match="was given a PosixPath"):
        ringdump.replay("run", Net())


def test_buffers_and_optimizer_state_are_kinds():
    model = Net("batch_norm")
    optimizer = torch.optim.Adam(model.parameters())
    with ringdump.attach(model, "run", capture="buffer,optimizer_state", arena_size="8MiB", staging_size="1MiB"):
        for _ in range(2):
            mean = model.norm.running_mean.tolist()
            model(torch.randn(6, 4)).sum().backward()
            optimizer.step()
    run = ringdump.open("run")
    assert run.get("norm.running_mean", 1, kind="buffer").tolist() == mean
    average = optimizer.state[model.last.bias]["exp_avg"]
    assert run.get("last.bias.exp_avg", 1, kind="optimizer_state").tolist() == average.tolist()
    assert "buffers and optimizer states" in summary_of(ringdump.nan("run"))


def replay_plain_layers(finish_step):
    """A model with no code of the user's own. The job ends after one step."""
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters())
    with contextlib.suppress(AssertionError), ringdump.attach(model, "run", **OPTIONS):
        for _ in range(2):
            finish_step(model, optimizer)
    return ringdump.replay("run", torch.nn.Sequential(torch.nn.Linear(2, 2)))


def test_an_origin_in_torchs_own_layers_has_the_jobs_line():
    def step(model, optimizer):
        torch.nn.init.constant_(model[0].weight, 1e30)
        model(torch.full((1, 2), 1e30))

    assert replay_plain_layers(step)["origin"]["source"] == "model(torch.full((1, 2), 1e30))"


def test_an_assignment_to_a_gradient_is_replayed():
    def step(model, optimizer):
        model(torch.zeros(1, 2)).sum().backward()
        model[0].weight.grad = model[0].weight.grad / model[0].weight.grad.norm()
        optimizer.step()

    answer = replay_plain_layers(step)
    assert answer["reproduced"], answer["summary"]
    assert (answer["origin"]["op"], answer["origin"]["reaches"]) == ("aten.div.Tensor", "weight")


def test_a_nan_that_the_job_asserts_against_is_reproduced():
    def step(model, optimizer):
        assert (-model(torch.ones(1, 2)).abs()).log().sum().isfinite()

    answer = replay_plain_layers(step)
    assert answer["reproduced"], answer["summary"]
    assert answer["origin"]["op"] == "aten.log.default"


def test_a_failure_that_does_not_come_back_is_not_called_finite():
    def step(model, optimizer):
        with model[0].weight.register_hook(lambda gradient: gradient / 0):
            model(torch.ones(1, 2)).sum().backward()

    answer = replay_plain_layers(step)
    assert (answer["reproduced"], answer["verdict"]) == (False, "incomplete")
