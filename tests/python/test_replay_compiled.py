"""The step of a compiled model is saved, and replayed eagerly."""

import pytest
import torch
from failing_jobs import BAD_STEP, OPTIONS, Net, rooted

import ringdump

pytestmark = pytest.mark.skipif(torch.__version__ < "2.11", reason="compiled code runs no hooks before torch 2.11")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def wrapped(model, backend="aot_eager"):
    return torch.compile(model, backend=backend)


def in_place(model):
    model.compile(backend="aot_eager")
    return model


def by_block(model):
    model.first = wrapped(model.first)
    return model


def rounding_otherwise(graph, inputs):
    """A backend that stands for Inductor, whose results differ in the last bits."""
    from torch._dynamo.backends.debugging import aot_eager

    for node in list(graph.graph.nodes):
        if node.target is torch.log:
            node.target = lambda x: torch.log(x) * (1 + 1e-6)
    graph.recompile()
    return aot_eager(graph, inputs)


def train(compile_model, attaches_first=False, fault="forward", autocast=False):
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters())
    runner = model if attaches_first else compile_model(model)
    with ringdump.attach(runner, "run", optimizer=optimizer, **OPTIONS):
        runner = compile_model(model) if attaches_first else runner
        for step in range(4):
            shift = torch.tensor(-0.5 if (step, fault) == (BAD_STEP, "forward") else 1.0)
            with torch.autocast("cpu", enabled=autocast):
                output = runner(torch.randn(6, 4), shift=shift)
            rooted(output, (step, fault) == (BAD_STEP, "backward")).backward()
            optimizer.step()
            optimizer.zero_grad()
    return runner


def assert_traced(answer, origin):
    assert answer["reproduced"], answer["summary"]
    assert answer["replay"]["step"] == BAD_STEP
    assert answer["origin"]["source"].endswith(f"# origin: {origin}")


@pytest.mark.parametrize(
    ("compile_model", "attaches_first"),
    [(wrapped, False), (wrapped, True), (in_place, False), (in_place, True), (by_block, False)],
)
def test_the_compiled_model_itself_can_be_given(compile_model, attaches_first):
    answer = ringdump.replay("run", train(compile_model, attaches_first))
    assert_traced(answer, "log")
    assert answer["replay"]["equal"] >= 6


def test_the_loss_and_autocast_outside_are_replayed():
    train(wrapped, fault="backward", autocast=True)
    assert_traced(ringdump.replay("run", Net()), "sqrt")


def test_a_model_whose_own_hooks_are_compiled_too():
    """Dynamo traces the whole call of a module of torch's own."""
    model = torch.nn.Sequential(Net())
    runner = wrapped(model)
    with ringdump.attach(runner, "run", optimizer=torch.optim.SGD(model.parameters()), **OPTIONS):
        with torch.autocast("cpu"):
            output = runner(torch.randn(6, 4))
        rooted(output, True).backward()
    answer = ringdump.replay("run", torch.nn.Sequential(Net()))
    assert answer["reproduced"], answer["summary"]
    assert answer["origin"]["source"].endswith("# origin: sqrt")


def test_other_rounding_is_allowed_and_another_model_is_not():
    train(lambda model: wrapped(model, rounding_otherwise), fault="backward")
    answer = ringdump.replay("run", Net())
    assert_traced(answer, "sqrt")
    assert answer["replay"]["close"] >= 2
    model = Net()
    model.norm.eps = 0.1
    assert ringdump.replay("run", model)["replay"]["difference"] == "norm (output) is the first record that differs"


def test_nothing_of_ours_stays_on_the_model_or_the_compiler():
    compile_method = torch.nn.Module.compile
    model = train(in_place)
    assert hasattr(model._compiled_call_impl, "_torchdynamo_orig_callable")
    assert torch.nn.Module.compile is compile_method
    assert "_call_impl" not in vars(torch._dynamo.eval_frame.OptimizedModule)


def test_a_model_within_a_compiled_function_is_refused_with_advice():
    model = Net()
    with pytest.warns(ringdump.DumpWarning, match="compile the model alone"), ringdump.attach(model, "run", **OPTIONS):
        torch.compile(lambda x: model(x).sum(), backend="aot_eager")(torch.ones(2, 4)).backward()
