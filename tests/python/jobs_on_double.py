"""PyTorch jobs on the CUDA double. test_on_double.py runs them in a process of its own."""

import copy
import math
from contextlib import suppress
from unittest import mock

import pytest
import torch
from torch import nn
from torch_on_double import Graph, count

import ringdump

pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")


def norms(name, kind, path="run"):
    return [record["stats"]["l2"] for record in ringdump.open(path).records(name=name, kind=kind)]


def norm(tensor):
    return pytest.approx(tensor.detach().double().norm().item(), rel=1e-5)


def test_a_llama_of_32_layers_takes_at_most_700_launches_a_step():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=32, num_attention_heads=2
    )
    model = transformers.LlamaForCausalLM(config).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(64, (2, 8))
    costs = []
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats") as d:
        for _ in range(3):
            before = count("launches"), count("result bytes sent")
            output = model(tokens, labels=tokens)
            output.logits.retain_grad()
            output.loss.backward()
            gradient = model.lm_head.weight.grad
            optimizer.step()
            optimizer.zero_grad()
            d.flush()
            costs.append((count("launches") - before[0], count("result bytes sent") - before[1]))
    launches, result_bytes = costs[-1]
    records = [record for record in ringdump.open("run").records(step=2) if record["device"] == "cuda"]
    assert len(records) > 640 + 4 * 291
    assert launches <= 700
    assert result_bytes <= 128 * len(records)
    assert norms("lm_head.weight", "param_grad")[-2:] == [norm(gradient)] * 2
    assert norms("lm_head.weight", "updated_param")[-1] == norm(model.lm_head.weight)
    for name in ("lm_head", "LlamaForCausalLM"):
        assert norms(name, "output")[-1] == norm(output.logits)
        assert norms(name, "grad_output")[-1] == norm(output.logits.grad)


def test_histograms_come_through_batches_and_shared_readings():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats", histogram=True) as d:
        for _ in range(3):
            model(torch.randn(4, 16)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            d.flush()
    records = [record for record in ringdump.open("run").records() if record["device"] == "cuda"]
    assert {"output", "param_grad", "updated_param"} <= {record["kind"] for record in records}
    for record in records:
        stats, histogram = record["stats"], record["stats"]["histogram"]
        assert sum(histogram["counts"]) == math.prod(record["shape"]) - stats["zeros"]
        top = 2.0 ** (histogram["first_exponent"] + len(histogram["counts"]) - 1)
        assert top / 2 < max(stats["max"], -stats["min"]) <= top


class Head(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.linear, self.change = nn.Linear(8, 8), change

    def forward(self, x):
        logits = self.linear(x)
        self.change(logits, x)
        return logits


@pytest.mark.parametrize(
    ("change", "reads"),
    [
        (lambda logits, x: None, [4, 2, 2]),
        (lambda logits, x: logits.mul_(2), [4, 4, 4]),
        (lambda logits, x: logits.data.mul_(2), [4, 3, 3]),
        (lambda logits, x: x[0, 0] == 3 and logits.detach()[0].mul_(2), [4, 2, 3]),
        (lambda logits, x: x[0, 0] == 3 and setattr(logits, "data", logits.data * 2), [4, 2, 3]),
    ],
    ids=["unchanged", "in place", "uncounted", "only later", "other memory"],
)
def test_a_tensor_is_read_once_unless_it_has_changed(change, reads):
    model, outputs, found = Head(change), [], []
    with ringdump.attach(model, "run", data="stats", capture=["output", "grad_output"]) as d:
        for value in (1.0, 2.0, 3.0):
            before = count("tensor bytes read")
            outputs.append(model(torch.full((4, 8), value)))
            outputs[-1].backward(torch.full((4, 8), value))
            d.flush()
            found.append((count("tensor bytes read") - before) / outputs[-1].nbytes)
    assert norms("Head", "output") == [norm(output) for output in outputs]
    assert norms("Head", "grad_output") == [norm(torch.full((4, 8), value)) for value in (1.0, 2.0, 3.0)]
    assert found == reads


def two_layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


@pytest.mark.parametrize("event", ["cleared", "raises"])
def test_a_gradient_that_cannot_wait_for_the_end_of_its_pass_is_recorded(event):
    model, expected = two_layers(), []

    def after_last_layer(gradient):
        expected.append(norm(model[2].weight.grad))
        if event == "cleared":
            model[2].weight.grad = None
        elif len(expected) == 2:
            raise ArithmeticError

    with ringdump.attach(model, "run", data="stats"):
        for _ in range(3):
            x = torch.randn(2, 4, requires_grad=True)
            x.register_hook(after_last_layer)
            with suppress(ArithmeticError):
                model(x).sum().backward()
    assert norms("2.weight", "param_grad") == expected


def test_a_gradient_that_has_waited_in_vain_is_a_skip():
    model = two_layers()
    with pytest.warns(ringdump.DumpWarning), ringdump.attach(model, "run", data="stats") as d:
        for step in range(3):
            x = torch.randn(2, 4, requires_grad=True)
            if step:
                x.register_hook(lambda _: model[2].weight.grad.zero_().new_zeros(2, 4))
            model(x).sum().backward()
    assert d.summary().skipped == 1
    assert [record["step"] for record in ringdump.open("run").records(name="2.weight")] == [0, 2]


@pytest.mark.parametrize("factor", [0, 2])
def test_a_hook_of_the_jobs_that_changes_a_gradient_causes_no_wait(factor):
    model, expected = two_layers(), []

    def hook(weight):
        expected.append(norm(weight.grad * (factor or 1)))
        weight.grad.mul_(factor)

    model[2].weight.register_post_accumulate_grad_hook(hook)
    with ringdump.attach(model, "run", data="stats"):
        loss = model(torch.randn(2, 4)).sum()
        with mock.patch.object(torch.Tensor, "__bool__", side_effect=AssertionError("this would wait")):
            loss.backward()
    assert norms("2.weight", "param_grad") == expected


def train(model, path, graph):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with ringdump.attach(model, path, optimizer=optimizer, data="stats"):
        graph(model, torch.ones(2, 4, requires_grad=True))
        for _ in range(3):
            model(torch.randn(2, 4, requires_grad=True)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    records = ringdump.open(path).records()
    return {(r["step"], r["name"], r["kind"], r["index"], r["call"]): r["stats"]["l2"] for r in records}


@pytest.mark.parametrize(
    "graph",
    [
        lambda model, x: torch.cuda.make_graphed_callables(model, (x,)),
        lambda model, x: torch.cuda.make_graphed_callables(
            tuple(model), ((x,), (x.detach().clone().requires_grad_(),))
        ),
    ],
    ids=["the model", "its blocks"],
)
def test_graphed_callables_give_the_records_of_the_eager_model(graph):
    model = nn.Sequential(two_layers(), two_layers())
    expected = train(copy.deepcopy(model), "eager", lambda model, x: None)
    assert train(model, "graphed", graph) == pytest.approx(expected, rel=1e-5)


def test_the_selection_of_a_model_can_change_between_replays():
    model, x, graph = two_layers(), torch.ones(2, 4), Graph()
    with torch.no_grad(), ringdump.attach(model, "run", config={"ringdump": {"include": "0", "data": "stats"}}) as d:
        with torch.cuda.graph(graph):
            model(x)
        graph.replay()
        d.reconfigure(include="2", data="stats")
        x.fill_(2)
        graph.replay()
    assert norms("0", "output") == [norm(model[0](torch.ones(2, 4)))]
    assert norms("2", "output") == [norm(model(x))]
