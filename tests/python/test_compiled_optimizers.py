"""An optimizer under torch.compile gives the records of an eager one, and computes what it does without ringdump."""

from contextlib import nullcontext

import pytest
import torch
from conftest import cli_json
from sharded_jobs import STEPS, Net, attach, loss_of, rows

import ringdump
from ringdump._torch import compat


class Terse(torch.optim.Optimizer):
    """Its `step` does not name torch, so Dynamo would not compile that by itself."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.sub_(parameter.grad * group["lr"])


class Descent(Terse):
    """Unlike torch's own, it breaks no graph."""

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.sub_(torch.mul(parameter.grad, group["lr"]))


def train(path, kind, way, **options):
    """Returns the weights at the end, and the ops of each graph that changes a tensor."""
    torch.compiler.reset()
    model, graphs = Net(), []
    optimizer = kind(model.parameters(), lr=0.1)

    def backend(graph, inputs):
        names = [getattr(node.target, "__name__", str(node.target)) for node in graph.graph.nodes if "call" in node.op]
        names = [name for name in names if name not in ("_set_grad_enabled", "updated")]
        graphs.extend([names] if {"addcdiv_", "_foreach_addcdiv_", "sub_"} & set(names) else [])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def compiled(function, *ways):
        return torch.compile(function, backend=backend, **options) if way in ways else function

    update = compiled(optimizer.step, "step")

    def iteration(batch):
        loss_of(model(batch)).backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 0.05)
        update()
        optimizer.zero_grad()

    run = compiled(iteration, "iteration")
    with attach(model, path, optimizer) if path else nullcontext():
        for step in range(STEPS):
            run(rows(step))
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]), graphs


def summary(path):
    records = ringdump.open(path).records()
    return {(r["step"], r["kind"], r["name"], r["index"], r["call"]): r["stats"]["l2"] for r in records}


@pytest.mark.parametrize(
    ("kind", "way"), [(torch.optim.Adam, "step"), (torch.optim.Adam, "iteration"), (Descent, "step")]
)
def test_a_compiled_optimizer_is_recorded_as_an_eager_one(kind, way):
    if way == "iteration" and not compat.COMPILES_OPS:
        pytest.skip("this torch cannot dump a compiled model")
    train("eager", kind, "eager")
    weights, graphs = train("compiled", kind, way)
    weights_alone, graphs_alone = train(None, kind, way)
    assert weights.equal(weights_alone)
    assert graphs == graphs_alone != []
    assert summary("compiled") == pytest.approx(summary("eager"), rel=1e-4)
    assert ringdump.open("compiled").status()["complete"]


@pytest.mark.skipif(not compat.COMPILES_OPS, reason="this torch cannot keep an op for its effect")
@pytest.mark.filterwarnings("ignore::ringdump.DumpWarning")
@pytest.mark.parametrize(("kind", "fullgraph"), [(Descent, True), (Terse, False)])
def test_an_optimizer_in_one_whole_graph_counts_steps_and_is_a_skip(kind, fullgraph):
    weights, graphs = train("run", kind, "step", fullgraph=fullgraph)
    weights_alone, graphs_alone = train(None, kind, "step", fullgraph=fullgraph)
    assert weights.equal(weights_alone)
    assert graphs == graphs_alone != []
    assert [record["step"] for record in ringdump.open("run").records(kind="rate")] == list(range(STEPS))
    assert any(
        "one compiled graph" in str(event) for event in cli_json("ls", "run", "--events") if event["event"] == "skip"
    )
