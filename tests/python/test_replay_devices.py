"""A replay where kernels are nondeterministic, and where the GPUs are not the job's. Nothing here needs a GPU."""

import itertools

import pytest
import torch
from failing_jobs import OPTIONS
from torch import nn

import ringdump
from ringdump._torch.replay import settings
from ringdump._torch.replay.devices import Devices


class Kernel(torch.autograd.Function):
    """The identity, but for the next of `errors` in each direction."""

    @staticmethod
    def forward(context, x, errors):
        context.errors = errors
        return x * (1 + next(errors["forward"], 0))

    @staticmethod
    def backward(context, gradient):
        return gradient * (1 + next(context.errors["backward"], 0)), None


class Net(nn.Module):
    def __init__(self, forward=(), backward=()):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)
        self.errors = {"forward": iter(forward), "backward": iter(backward)}

    def forward(self, x, shift):
        return self.last(Kernel.apply(self.norm(self.first(x)), self.errors)) * torch.tensor(shift).log()


def varying():
    return (1e-6 * turn for turn in itertools.count(1))


def train(**options):
    """The norm cancels the gradient of the first bias."""
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    with ringdump.attach(model, "run", optimizer=optimizer, **OPTIONS, **options):
        for _ in range(2):
            optimizer.zero_grad()
            for shift in (2.0, -1.0):
                model(torch.randn(6, 8), shift).square().mean().backward()
            optimizer.step()


@pytest.mark.parametrize(
    ("errors", "reason"),
    [
        ({"backward": itertools.repeat(1e-6)}, "a backward kernel may sum in any order"),
        ({"forward": varying()}, "two replays differ from each other at last (input)"),
        ({"forward": itertools.chain([1e-6] * 6, varying())}, "two replays differ from each other at last (input)"),
    ],
)
def test_rounding_with_a_reason_is_reproduced(errors, reason):
    train(capture=["input", "output", "grad_output", "param_grad"])
    answer = ringdump.replay("run", Net(**errors))
    assert answer["reproduced"], answer["summary"]
    assert answer["summary"][1] == f"{answer['replay']['close']} more agree only in their statistics, as {reason}."
    assert answer["origin"]["op"] == "aten.log.default"


@pytest.mark.parametrize(
    ("errors", "record"),
    [
        ({"forward": itertools.repeat(1e-6)}, "last (output)"),
        ({"forward": (error + 0.1 for error in varying())}, "last (output)"),
        ({"backward": itertools.repeat(0.1)}, "norm (grad_output)"),
        ({"backward": itertools.repeat(torch.nan)}, "norm (grad_output)"),
    ],
)
def test_any_other_difference_is_not(errors, record):
    train()
    answer = ringdump.replay("run", Net(**errors))
    assert not answer["reproduced"]
    assert answer["replay"]["difference"] == f"{record} is the first record that differs"


def test_far_fewer_nans_are_no_rounding():
    def make(spoiled):
        model, errors = nn.Linear(1, 1), varying()
        model.forward = lambda: (torch.arange(100.0) - spoiled + next(errors)).log()
        return model

    with ringdump.attach(model := make(90), "run", capture="output", **OPTIONS):
        model()
    assert [ringdump.replay("run", make(spoiled))["reproduced"] for spoiled in (89, 5)] == [True, False]


def test_a_gradient_penalty_on_a_detached_result_is_replayed():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    with ringdump.attach(model, "run", optimizer=torch.optim.SGD(model.parameters()), **OPTIONS):
        x = (model(torch.ones(2, 4)).detach() / 2).requires_grad_()
        (gradient,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (gradient * 0).square().sum().sqrt().backward()
    answer = ringdump.replay("run", model)
    assert answer["reproduced"], answer["summary"]
    assert "sqrt()" in answer["origin"]["source"]


def test_a_generator_that_was_not_saved_is_no_reason():
    generator, model = torch.Generator().manual_seed(0), nn.Linear(1, 1)
    model.forward = lambda: torch.rand(1 << 20, generator=generator)
    with ringdump.attach(model, "run", capture="output", **OPTIONS) as d:
        model()
        d.trigger()
    assert not ringdump.replay("run", model)["reproduced"]


def test_an_update_may_spoil_the_same_weights_with_other_bits():
    model = Net()
    optimizer = torch.optim.SGD([{"params": model.first.parameters()}, {"params": [model.last.bias]}], 1.0)
    optimizer.param_groups[1]["weight_decay"] = torch.inf
    with ringdump.attach(model, "run", optimizer=optimizer, **OPTIONS):
        for _ in range(2):
            model(torch.randn(6, 8), 2.0).square().mean().backward()
            optimizer.step()
    answer = ringdump.replay("run", Net(backward=itertools.repeat(1e-4)))
    assert answer["reproduced"], answer["summary"]
    assert "The update left the same weights non-finite, but not with the same bits." in answer["summary"]


def test_another_model_of_gpu_is_a_reason(monkeypatch):
    train()
    monkeypatch.setattr(Devices, "has_other_model", lambda devices, names: True)
    answer = ringdump.replay("run", Net(forward=itertools.repeat(1e-6)))
    assert answer["reproduced"], answer["summary"]
    assert answer["summary"][1].endswith("as the run had another model of GPU.")


@pytest.fixture
def states(monkeypatch):
    """Those of the generators of two GPUs, of which the second is current."""
    states = [torch.tensor([number], dtype=torch.uint8) for number in (10, 11)]
    functions = {
        "is_initialized": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 1,
        "get_device_name": lambda device: f"model {device.index}",
        "get_rng_state_all": states.copy,
        "set_rng_state": lambda state, index: states.__setitem__(index, state),
    }
    for name, function in functions.items():
        monkeypatch.setattr(torch.cuda, name, function)
    return states


@pytest.mark.parametrize(
    ("homes", "indices"),
    [
        ({"cuda:5": "cuda:0"}, {5: 0}),
        ({"cuda:0": "cuda:1", "cuda:1": "cuda:0"}, {0: 1, 1: 0}),
        ({"cuda:0": "cpu"}, {0: 0}),
        ({"cuda:5": "cpu"}, {5: 1}),
        ({"cpu": "cuda:0"}, {}),
    ],
)
def test_a_gpu_follows_the_given_model_or_stays_or_is_the_current_one(states, homes, indices):
    weights = [(torch.device(theirs), torch.device(ours)) for theirs, ours in homes.items()]
    devices = Devices(map(torch.device, homes), weights)
    assert devices.gpu_indices() == indices
    assert [devices.named(f"cuda:{index}").index for index in indices] == list(indices.values())
    assert devices.named("cpu") == torch.device("cpu")


def test_a_gpus_model_is_compared_with_that_of_the_one_it_stands_for(states):
    devices = Devices([torch.device("cuda:5")])
    assert devices.has_other_model({"cuda:5": "model 0"})
    assert not devices.has_other_model({"cuda:5": "model 1"})
    assert not devices.has_other_model({})


@pytest.mark.parametrize(
    ("saved", "gpus", "wanted"),
    [
        ({}, {}, [10, 11]),
        ({"gpus": [[20], [21], [22]]}, {}, [20, 21]),
        ({"gpus": [[20], [21], [22]]}, {2: 0}, [22, 21]),
        ({"gpus": [], "cuda": [5, [25]]}, {5: 0}, [25, 0]),  # An earlier release saved one generator.
    ],
)
def test_each_gpu_gets_the_generator_of_the_one_it_stands_for(states, saved, gpus, wanted):
    before = settings.current_random_states()
    states[:] = [torch.zeros(1)] * 2
    settings.apply_random_states(before | saved, gpus)
    assert [state.item() for state in states] == wanted
