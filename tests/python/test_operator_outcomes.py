"""What becomes of a NaN that never reaches a backward pass, and of infinities that only look like faults."""

import contextlib
import copy
import math

import numpy as np
import pytest
import torch
from test_operators import attach
from torch import nn
from torch.nn import functional

import ringdump


def train(step, model=None, steps=3, **options):
    """Returns what `nan` says. `step(model, output, number)` does all that comes after the forward pass."""
    torch.manual_seed(0)
    model = model or nn.Linear(4, 4)
    with contextlib.suppress(AssertionError, RuntimeError, ValueError), attach(model, **options):
        for number in range(steps):
            step(model, model(torch.randn(6, 4)), number)
    return ringdump.nan("run")


def asserts(y):
    assert torch.isfinite(y.mean())


def finds_anomaly(y):
    with torch.autograd.set_detect_anomaly(True):
        y.mean().backward()


ENDINGS = {
    "assert": (asserts, "loss"),
    "skip": (lambda y: math.isnan(y.mean().item()), "loss"),
    "validation": (lambda y: torch.distributions.Normal(y, 1.0, validate_args=True), "exception"),
    "sampling": (lambda y: torch.multinomial(y.detach().softmax(-1), 1), "exception"),
    "bce": (lambda y: functional.binary_cross_entropy(y.sigmoid(), torch.ones(6, 4)), "exception"),
    "anomaly": (finds_anomaly, "loss"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_nan_that_stops_the_job_or_its_step_is_found(name):
    ending, reaches = ENDINGS[name]

    def step(model, y, number):
        torch.where(y > 0, y.detach().sqrt(), 0)
        if number == 1:
            ending(y.log())
        else:
            y.mean().backward()

    origin = train(step)["origin"]
    assert (origin["op"], origin["step"], origin["reaches"]) == ("aten.log.default", 1, reaches)


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_a_backward_nan_that_anomaly_mode_stops_is_found():
    origin = train(lambda model, y, number: finds_anomaly((y * 0).sqrt() * 0))["origin"]
    assert (origin["phase"], origin["reaches"]) == ("backward", "exception")


def test_an_unrelated_exception_does_not_blame_a_nan_that_was_discarded():
    def step(model, y, number):
        torch.where(y > 0, y.detach().sqrt(), 0)
        raise ValueError

    assert train(step)["verdict"] == "finite"


def test_a_metric_that_is_nan_is_set_aside_with_its_line():
    def step(model, y, number):
        y[y > 100].mean().item()
        y.mean().backward()

    answer = train(step)
    assert answer["verdict"] == "finite"
    assert "    y[y > 100].mean().item()" in answer["summary"]


def test_metrics_beside_a_sound_loss_draw_no_alarm():
    accuracies = torch.zeros(4)

    def step(model, y, number):
        functional.cross_entropy(y.detach()[:0], torch.zeros(0).long())
        y.mean().backward()
        y[y > 100].mean().item()
        accuracies[:] = accuracies + torch.zeros(4) / 0

    assert train(step)["verdict"] == "finite"


def test_a_loss_that_is_only_evaluated_is_found():
    def step(model, y, number):
        functional.mse_loss(y.detach().log(), torch.ones(6, 4))

    assert train(step)["origin"]["reaches"] == "loss"


@pytest.mark.parametrize("target", ["weight", "buffer", "average"])
def test_a_nan_that_is_assigned_and_not_written_in_place_is_found(target):
    model = nn.Linear(4, 4)
    model.register_buffer("scale", torch.ones(4))
    averages = [torch.zeros(4, 4)]

    def step(model, y, number):
        y.mean().backward()
        if target == "weight":
            model.weight.data = model.weight.data / (2 - number)
        elif target == "buffer":
            model.scale = model.scale / (2 - number)
        else:
            averages[0] = 0.9 * averages[0] + model.weight.detach() / (1 - number)

    origin = train(step, model)["origin"]
    assert (origin["op"], origin["reaches"]) == ("aten.div.Tensor", "weight" if target == "weight" else "state")


def test_a_running_variance_that_overflows_is_found():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    nn.init.constant_(model[0].weight, 1e20)
    origin = train(lambda model, y, number: None, model, steps=1)["origin"]
    assert (origin["module"], origin["reaches"]) == ("1", "state")


def test_an_average_of_the_weights_that_goes_bad_is_found():
    model = nn.Linear(4, 4)
    average = copy.deepcopy(model).requires_grad_(False)

    def step(model, y, number):
        y.mean().backward()
        average.weight.add_(model.weight.detach() / (2 - number))

    origin = train(step, model)["origin"]
    assert (origin["op"], origin["step"], origin["reaches"]) == ("aten.div.Tensor", 2, "state")


def test_an_optimizers_state_that_overflows_is_found():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())

    def step(model, y, number):
        (y.mean() * (1e30 if number == 1 else 1)).backward()
        optimizer.step()

    origin = train(step, model)["origin"]
    assert (origin["op"], origin["reaches"]) == ("aten.addcmul_.default", "state")


def test_an_infinity_in_an_update_is_no_mask():
    def step(model, y, number):
        y.mean().backward()
        model.weight.data.sub_(model.weight.grad.sign() * math.inf)

    assert train(step, steps=1)["origin"]["reaches"] == "weight"


def test_a_nan_is_followed_through_a_python_number():
    def step(model, y, number):
        scale = (-y.abs().sum()).sqrt().item()
        (y * scale).mean().backward()

    assert train(step)["origin"]["op"] == "aten.sqrt.default"


def test_a_nan_is_followed_from_several_steps_before():
    kept = []

    def step(model, y, number):
        kept.append(y.detach().log() if number == 0 else None)
        (y + kept[0] if number == 3 else y).mean().backward()

    origin = train(step, steps=4)["origin"]
    assert (origin["op"], origin["step"]) == ("aten.log.default", 0)


def test_bad_data_from_numpy_has_no_origin():
    def step(model, y, number):
        (y + torch.tensor(np.full(4, np.nan, np.float32))).mean().backward()

    answer = train(step)
    assert (answer["verdict"], answer["origin"]) == ("nonfinite", None)
    assert "So look at the data." in answer["summary"]


def test_a_closure_is_a_forward_pass_whatever_its_name():
    model = nn.Linear(4, 4)

    def evaluate():
        loss = model(torch.randn(6, 4)).log().mean()
        loss.backward()
        return loss

    with attach(model):
        torch.optim.SGD(model.parameters()).step(evaluate)
    assert ringdump.nan("run")["origin"]["phase"] == "forward"


class Policy(nn.Linear):
    allowed = torch.tensor([1.0, 1.0, 0.0, 1.0])

    def __init__(self, style):
        super().__init__(4, 4)
        self.style = style

    def forward(self, x):
        logits = super().forward(x)
        return logits.masked_fill(self.allowed == 0, -math.inf) if self.style == "fill" else logits + self.allowed.log()


@pytest.mark.parametrize("style", ["fill", "log"])
def test_masked_logits_draw_no_alarm_until_a_masked_class_is_the_label(style):
    def step(model, y, number):
        functional.cross_entropy(y, torch.full((6,), number)).backward()

    assert train(step, Policy(style), steps=2)["verdict"] == "finite"
    origin = train(step, Policy(style))["origin"]
    assert origin["op"] == {"fill": "aten.nll_loss_forward.default", "log": "aten.log.default"}[style]


def test_a_nan_loss_with_finite_gradients_is_a_trigger():
    def step(model, y, number):
        (y.mean() + y.detach().log().mean()).backward()

    with pytest.raises(ringdump.NonFiniteError, match="loss"):
        train(step, on_nonfinite="raise")


def test_a_scale_that_keeps_falling_clears_nothing():
    model = nn.Linear(4, 4)
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu")

    def step(model, y, number):
        scaler.scale((y if number % 10 == 9 else (y * 0).sqrt()).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    answer = train(step, model, steps=28)
    assert answer["verdict"] == "incomplete"
    assert any("halved its scale" in sentence for sentence in answer["summary"])
