"""Where `nan` says that a NaN arose, and which -inf it sets aside, on models whose answer is known."""

import contextlib
import math

import pytest
import torch
from conftest import cli, cli_json
from torch import nn
from torch.utils.checkpoint import checkpoint

import ringdump

ALL = "input,output,grad_input,grad_output,param,param_grad"
MODES = {"training": contextlib.nullcontext, "no_grad": torch.no_grad, "inference": torch.inference_mode}


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Net(nn.Module):
    """Three Linears and `extra`, joined by `wiring`."""

    def __init__(self, wiring, extra=None):
        super().__init__()
        torch.manual_seed(0)
        self.q, self.k, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.extra = extra
        self.wiring = wiring

    def forward(self, x):
        return self.wiring(self, x)


def nan_in_backward(x):
    return x + (x * 0).sqrt()


def run(model, mode="training", loss=torch.sum, steps=2, **options):
    with ringdump.attach(model, "run", **options), MODES[mode]():
        for _ in range(steps):
            output = model(torch.randn(2, 3, 4))
            if mode == "training":
                loss(output).backward()
    return ringdump.nan("run")


def siblings(net, x):
    q, k = net.q(x), net.k(x)
    return net.extra(q) + k


def between(net, x):
    q, k = net.q(x), net.k(x)
    return net.out(nan_in_backward(q)) + k


def two_users(net, x):
    q = net.q(x)
    return net.extra(q) + net.k(q)


def after_in_place(net, x):
    return net.extra(net.q(x).relu_()) + net.k(x)


def through_identity(net, x):
    q, k = net.extra(net.q(x)), net.k(x)
    return net.out(nan_in_backward(q)) + k


def beside_a_later_user(net, x):
    q = net.q(x)
    return net.out(net.k(q) + nan_in_backward(q))


def in_own_code(net, x):
    q, k = net.q(x), net.k(x)
    return nan_in_backward(q) + k


@pytest.mark.parametrize(
    ("wiring", "extra", "source", "suspects"),
    [
        (siblings, Apply(nan_in_backward), "extra", ["extra"]),
        (between, None, "out", ["out"]),
        (two_users, Apply(nan_in_backward), None, ["extra", "k"]),
        (after_in_place, Apply(nan_in_backward), "extra", ["extra"]),
        (through_identity, nn.Identity(), "out", ["out"]),
        (beside_a_later_user, None, None, ["k", "out"]),
        (in_own_code, None, "Net", ["Net"]),
    ],
)
def test_a_bad_gradient_is_blamed_on_the_users_of_its_tensor(wiring, extra, source, suspects):
    answer = run(Net(wiring, extra))
    assert (answer["source"], answer["certain"], answer["suspects"]) == (source, False, suspects), answer["summary"]


def test_a_bad_loss_is_blamed_on_no_module():
    answer = run(Net(lambda net, x: net.out(net.q(x))), loss=lambda y: nan_in_backward(y).sum())
    assert answer["source"] is None
    assert "outside the model" in " ".join(answer["summary"])


def test_the_source_stays_open_where_the_run_does_not_show_the_flow():
    model = Net(
        lambda net, x: checkpoint(siblings, net, x.requires_grad_(), use_reentrant=True), Apply(nan_in_backward)
    )
    answer = run(model)
    assert (answer["first"]["name"], answer["source"]) == ("q", None)
    assert "does not say which" in " ".join(answer["summary"])


def test_a_step_that_takes_another_path_has_its_own_flow():
    calls = iter(range(9))

    def wiring(net, x):
        q, k = net.q(x), net.k(x)
        return net.out(q) + k if next(calls) < 2 else net.extra(q) + k

    assert run(Net(wiring, Apply(nan_in_backward)), steps=3)["source"] == "extra"


@pytest.mark.parametrize("mode", MODES)
def test_a_forward_nan_is_certain_only_if_the_inputs_were_seen(mode):
    answer = run(Net(siblings, Apply(lambda x: x * torch.nan)), mode)
    assert (answer["source"], answer["certain"]) == ("extra", mode != "inference")

    def spoil_on_the_way(net, x):
        q, k = net.q(x), net.k(x)
        return net.out(q.mul_(torch.nan)) + k

    answer = run(Net(spoil_on_the_way), mode)
    assert (answer["source"], answer["certain"]) == ("out", False)
    assert ("from q." in answer["summary"][2]) == (mode == "training")
    assert "capture the kind input" in answer["summary"][3]

    answer = run(Net(spoil_on_the_way), mode, capture=ALL)
    assert (answer["first"]["name"], answer["first"]["kind"]) == ("out", "input")


class Mask(nn.Module):
    """There is no padding in the first batch."""

    def __init__(self):
        super().__init__()
        self.padding = torch.zeros(4, dtype=torch.bool)

    def forward(self, x):
        masked = x.masked_fill(self.padding, -torch.inf)
        self.padding = torch.arange(4) == 3
        return masked


class AddMask(nn.Module):
    def forward(self, x):
        mask = torch.tensor([0, 0, 0, -torch.inf])
        return x + mask


def hide_the_last(x):
    return x.masked_fill(torch.arange(4) == 3, float("-inf"))


class MaskInHelper(nn.Module):
    def forward(self, x):
        return hide_the_last(x * math.log(3))


class Log(nn.Module):
    def forward(self, x):
        return x.detach().relu().log()


def attention(net, x):
    return net.out(net.extra(net.q(x)).softmax(-1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mask", [Mask, AddMask, MaskInHelper])
def test_a_mask_stops_no_job_and_is_set_aside_unless_strict(mode, mask):
    answer = run(Net(attention, mask()), mode, keep_last=0, on_nonfinite="raise")
    assert (answer["verdict"], answer["set_aside"]["mask_names"]) == ("finite", ["extra"])
    [strict] = cli_json("nan", "run", "--strict", status=1)
    assert strict == ringdump.nan("run", strict=True)
    assert (strict["first"]["name"], strict["set_aside"]["masks"]) == ("extra", 0)


def test_a_mask_passes_through_dropout_and_into_an_input():
    extra = nn.Sequential(Mask(), nn.Dropout(0.0), nn.Softmax(-1))
    answer = run(Net(attention, extra), capture=ALL)
    assert (answer["verdict"], answer["set_aside"]["mask_names"]) == ("finite", ["extra.0", "extra.1", "extra.2"])


@pytest.mark.parametrize("mode", MODES)
def test_the_output_of_a_log_or_a_linear_is_no_mask(mode):
    assert run(Net(lambda net, x: net.extra(net.q(x)).exp() + net.k(x), Log()), mode)["source"] == "extra"
    model = Net(lambda net, x: net.q(x.abs() + 1).relu())
    model.q.weight.data[0] = -3e38
    assert run(model, mode)["source"] == "q"
    with pytest.raises(ringdump.NonFiniteError, match=r"q \(output\)"):
        run(model, mode, on_nonfinite="raise")


class TappedAttention(nn.Module):
    def forward(self, x):
        return ringdump.tap("scores", x.masked_fill(torch.arange(4) == 3, -torch.inf)).softmax(-1)


@pytest.mark.parametrize("mode", MODES)
def test_a_tap_of_masked_scores_is_set_aside(mode):
    answer = run(Net(attention, TappedAttention()), mode)
    assert (answer["verdict"], answer["set_aside"]["mask_names"]) == ("finite", ["scores"])


def test_a_dump_is_judged_by_how_its_tensor_was_made():
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    for tensor, verdict in [(x.masked_fill(x == 0, -torch.inf), "finite"), (x.log(), "nonfinite")]:
        with ringdump.Dumper(verdict) as d:
            d.dump("x", tensor)
            d.dump("x", torch.ones(2), kind="param_grad")
        assert ringdump.nan(verdict)["verdict"] == verdict


def test_a_mask_that_reaches_the_models_output_is_a_fault():
    answer = run(Net(lambda net, x: net.extra(net.q(x)), Mask()), "no_grad")
    assert (answer["verdict"], answer["source"], answer["first"]["step"]) == ("nonfinite", "extra", 1)


def test_a_mask_clears_no_run_in_which_no_result_was_seen():
    answer = run(Net(attention, Mask()), "no_grad", include=["q", "extra", "out"])
    assert answer["verdict"] == "incomplete"
    assert "Capture the model's outputs too" in cli("nan", "run", status=3).stdout


def test_a_finite_output_that_the_graph_leads_to_from_a_mask_clears_it():
    assert run(Net(attention, Mask()), include=["q", "extra", "out"], capture="output")["verdict"] == "finite"


def test_a_clean_answer_says_what_it_covered():
    answer = run(Net(lambda net, x: net.out(net.q(x))), include="q", capture="output")
    assert answer["covered"] == {"names": 1, "kinds": ["output"], "ranks": 1, "first_step": 0, "last_step": 1}
    assert answer["summary"][-1] == "The outputs of the model as a whole are not among them."
