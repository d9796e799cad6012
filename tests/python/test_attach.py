import copy
import dataclasses
import json
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ringdump

ALL = ["input", "output", "grad_input", "grad_output", "param", "param_grad"]
SMALL = {"arena_size": "4MiB", "staging_size": "1MiB"}
pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")


class Block(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(4, 8), nn.ReLU(inplace), nn.Linear(8, 4)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


class Net(nn.Module):
    """Tied weights, a block that runs twice, and Linear on 3-D input before a ReLU that may be in place."""

    def __init__(self, inplace=False, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(5, 4)
        self.blocks = nn.ModuleList([Block(inplace), Block(inplace)])
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.reentrant = reentrant

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in (self.blocks[0], self.blocks[1], self.blocks[0]):
            x = block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


TOKENS = torch.tensor([[0, 1, 2], [3, 4, 0]])


def train(model, call=None, steps=2):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    trace = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model if call is None else call)(TOKENS).square().mean()
        loss.backward()
        trace += [loss.detach(), *(p.grad.clone() for p in model.parameters())]
        optimizer.step()
    return trace


def contents(path):
    run, found = ringdump.open(path), {}
    for r in run.records():
        key = (r["step"], r["name"], r["kind"], r["index"], r["call"])
        assert key not in found
        found[key] = run.get(r["name"], r["step"], kind=r["kind"], index=r["index"], call=r["call"], framework="torch")
    return found


def dump(model, path="run", wrap=lambda model: model, **options):
    with ringdump.attach(model, path, **{"capture": ALL, **SMALL, **options}):
        train(model, wrap(model))
    return contents(path)


def reference(model):
    """Step 0 by another road: keep every tensor of a model without in-place ops, and ask autograd to retain."""
    found, kept, calls = {}, [], {}

    def keep(name, module, args, output):
        call = calls[name] = calls.get(name, -1) + 1
        for kind, tensor in (("input", args[0]), ("output", output)):
            found[0, name, kind, 0, call] = tensor.detach()
            if tensor.requires_grad:
                tensor.retain_grad()
                kept.append(((0, name, f"grad_{kind}", 0, call), tensor))

    for name, module in model.named_modules():
        if not list(module.children()):
            module.register_forward_hook(lambda *args, name=name: keep(name, *args))
    model.register_forward_hook(lambda *args: keep("Net", *args))
    model(TOKENS).square().mean().backward()
    for name, parameter in model.named_parameters():
        found[0, name, "param", 0, 0], found[0, name, "param_grad", 0, 0] = parameter.detach(), parameter.grad
    places = torch.meshgrid(*map(torch.arange, TOKENS.shape), indexing="ij")
    found[0, "rows", "rows", 0, 0] = torch.stack([*places, TOKENS], -1)
    return found | {key: tensor.grad for key, tensor in kept}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_records_are_right_and_training_is_bit_identical(inplace, reentrant):
    model = Net(inplace, reentrant)
    with ringdump.attach(model, "run", capture=ALL, **SMALL) as d:
        trace = train(model)
    assert all(a.equal(b) for a, b in zip(trace, train(Net(inplace, reentrant)), strict=True))
    found, expected = contents("run"), reference(Net())
    first = {key: value for key, value in found.items() if key[0] == 0}
    assert len(found) == 2 * len(first)
    if reentrant:  # Each checkpoint accumulates on its own, so the block that runs twice has two gradients.
        for key in [key for key in first if key[2:] == ("param_grad", 0, 1)]:
            first[(*key[:4], 0)] = first.pop(key)
    torch.testing.assert_close(first, expected)
    assert d.summary().never_fired == ["Net:grad_input", "embed:grad_input"]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert not any(p._post_accumulate_grad_hooks for p in model.parameters())


def test_a_module_called_twice_in_one_checkpoint_keeps_its_calls():
    def run(path, reentrant):
        torch.manual_seed(0)
        layer, x = nn.Linear(4, 4), torch.ones(2, 4, requires_grad=True)
        with ringdump.attach(layer, path, capture="grad_output", **SMALL) as d:
            d.step(0)
            for _ in range(2):
                x = checkpoint(lambda x: layer(layer(x)), x, use_reentrant=True) if reentrant else layer(layer(x))
            x.sum().backward()  # Its gradient has stride 0.
        return contents(path)

    torch.testing.assert_close(run("a", True), run("b", False))
    assert len(contents("a")) == 4


def test_a_slice_that_is_overwritten_still_gets_its_gradient():
    class Half(nn.Module):
        def forward(self, x):
            return x[:, 1:3]

    def run(inplace):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), Half(), nn.ReLU(inplace), nn.Linear(2, 1))
        with ringdump.attach(model, f"run{inplace}", capture="grad_output", **SMALL):
            model(torch.randn(5, 4)).sum().backward()
        return contents(f"run{inplace}")

    torch.testing.assert_close(run(True), run(False))


def test_nested_outputs_unused_outputs_and_returned_parameters():
    @dataclasses.dataclass
    class Pair:
        left: torch.Tensor
        rest: object

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.ones(2))

        def forward(self, x, scale):
            used, unused = (x * scale).unbind()
            return Pair(used, {"a": (None, unused), "b": self.table, "c": 3})

    model = Odd()
    with ringdump.attach(model, "run", capture=["input", "output", "grad_output"], **SMALL):
        for _ in range(3):
            pair = model(torch.ones(2, 2, requires_grad=True), scale=torch.tensor(2.0))
            (pair.left * pair.rest["b"]).sum().backward()
    records = ringdump.open("run").records(step=2)
    assert sorted((r["kind"], r["index"], r["attributes"]["path"]) for r in records) == [
        ("grad_output", 0, "left"),
        ("grad_output", 2, "rest.b"),
        ("input", 0, "0"),
        ("input", 1, "scale"),
        ("output", 0, "left"),
        ("output", 1, "rest.a.1"),
        ("output", 2, "rest.b"),
    ]
    assert ringdump.open("run").status()["records"] == 3 * len(records)
    assert not model.table._backward_hooks


def test_accumulation_and_a_backward_that_comes_a_step_late():
    model = nn.Linear(1, 1, bias=False)
    with ringdump.attach(model, "run", **SMALL) as d:
        d.step(3)
        (model(torch.ones(1)) * 2).backward()
        late = model(torch.ones(1)) * 5
        d.step()
        late.backward()
    gradients = {key: value.item() for key, value in contents("run").items() if "grad" in key[2]}
    assert gradients == {
        (3, "Linear", "grad_output", 0, 0): 2,
        (3, "Linear", "grad_output", 0, 1): 5,
        (3, "weight", "param_grad", 0, 0): 2,
        (4, "weight", "param_grad", 0, 0): 7,
    }


def test_the_first_forward_is_step_0_whatever_was_dumped_before():
    model = nn.ReLU()
    with ringdump.attach(model, "run", capture="output", **SMALL) as d:
        d.dump("seed", 7)
        model(torch.ones(1)), model(torch.ones(1))
    assert [(r["step"], r["name"]) for r in ringdump.open("run").records()] == [(0, "seed"), (0, "ReLU"), (1, "ReLU")]


def test_autocast_and_a_step_that_the_scaler_skips():
    model = Net()
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.01),
        torch.amp.GradScaler("cpu", 2.0**40, backoff_factor=2.0**-38),
    )
    with ringdump.attach(model, "run", **SMALL):
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(TOKENS).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update()
    run = ringdump.open("run")
    assert run.records(name="head", kind="output")[0]["dtype"] == "F16"
    bad = [
        sum(r["stats"]["nan"] + r["stats"]["pos_inf"] for r in run.records(step=s, kind="param_grad")) for s in (0, 1)
    ]
    assert bad[0] > 0 == bad[1]
    assert run.get("embed.weight", 1, kind="param_grad", framework="torch").equal(model.embed.weight.grad * 4)


def names(found, kind):
    return sorted({key[1] for key in found if key[2] == kind})


def test_include_reaches_containers_and_tied_names():
    found = dump(Net(), include=["blocks.?", "head"], exclude="blocks.1", steps=1)
    assert (names(found, "output"), names(found, "param_grad")) == (["blocks.0", "head"], ["head.weight"])
    assert {key[0] for key in found} == {1}
    assert {"name": "blocks.0.act", "type": "ReLU"} in json.loads(ringdump.open("run").attachment("modules"))


def test_an_acl_json_selects_by_module_name_and_class():
    entry = {
        "model_name": "Net",
        "layer": ["blocks.1"],
        "opname_range": [{"begin": "blocks.1.up", "end": "blocks.1.down"}],
    }
    entry["optype_blacklist"] = [{"name": "ReLU", "pos": ["output0"]}]
    Path("acl.json").write_text(json.dumps({"dump": {"dump_path": "out", "dump_level": "op", "dump_list": [entry]}}))
    model = Net()
    with ringdump.attach(model, config="acl.json", capture=["output", "grad_output"], **SMALL):
        train(model)
    assert names(contents("out"), "output") == ["blocks.1", "blocks.1.down", "blocks.1.up"]
    assert names(contents("out"), "grad_output") == ["blocks.1", "blocks.1.act", "blocks.1.down", "blocks.1.up"]


def test_attention_is_a_leaf_and_idle_modules_are_reported():
    model = nn.ModuleDict({"attention": nn.MultiheadAttention(4, 2), "idle": nn.ReLU()})
    with ringdump.attach(model, "run", capture="output", **SMALL) as d:
        model["attention"](*[torch.ones(3, 4)] * 3)
    assert [(r["name"], r["index"]) for r in ringdump.open("run").records()] == [("attention", 0), ("attention", 1)]
    assert d.summary().never_fired == ["idle:output"]


def test_what_a_hook_cannot_dump_is_a_skip():
    model = nn.Embedding(3, 2, sparse=True)
    with pytest.warns(ringdump.DumpWarning) as caught, ringdump.attach(model, "run", **SMALL) as d:
        for _ in range(3):
            model(torch.tensor([1])).sum().backward()
    assert (d.summary().written, d.summary().skipped, len(caught)) == (12, 3, 2)
    with pytest.raises(ringdump.MissingRecordError, match=r"was skipped.*sparse"):
        ringdump.open("run").get("weight", 2)


def test_a_failed_disk_is_said_once_and_training_goes_on():
    model = Net()
    with pytest.warns(ringdump.DumpWarning, match="min_free") as caught:
        d = ringdump.attach(model, "run", min_free="1000TiB", **SMALL)
        train(model)
        with pytest.raises(OSError, match="no space left"):
            d.flush()
        train(model)
    assert len(caught) == 1
    with pytest.raises(OSError, match="no space left"):
        d.close()


def test_copies_of_the_model_do_not_dump():
    model = Net()
    with ringdump.attach(model, "run", capture=ALL, **SMALL) as d:
        saved = pickle.dumps(model)
        train(copy.deepcopy(model)), train(pickle.loads(saved))
        d.flush()
        assert d.summary().written == 0
        train(model)
    assert b"ringdump" not in saved


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        yield


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_model_gives_the_same_records_in_one_graph():
    compiled = dump(Net(), "compiled", lambda model: torch.compile(model, fullgraph=True, backend="inductor"))
    torch.testing.assert_close(compiled, dump(Net(), "eager"))


class WrittenView(nn.Module):
    """The view has a user before the write, so a plain hook on it gets a part of its gradient."""

    def __init__(self, inplace):
        super().__init__()
        torch.manual_seed(0)
        self.inplace = inplace
        self.embed, self.view, self.unwritten = nn.Embedding(5, 4), nn.Flatten(), nn.Flatten(0)

    def forward(self, tokens):
        x = self.view(self.embed(tokens))
        return self.unwritten(x * 2 + nn.functional.relu(x, self.inplace))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("written_view", [False, True])
def test_compiled_writes_in_place_give_the_right_gradient_or_a_skip(written_view):
    make = WrittenView if written_view else Net
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ringdump.DumpWarning)
        compiled = dump(
            make(inplace=True), "compiled", lambda model: torch.compile(model, fullgraph=True, backend="aot_eager")
        )
    eager = dump(make(inplace=False), "eager")
    lacking = eager.keys() - compiled.keys()
    torch.testing.assert_close(compiled, {key: value for key, value in eager.items() if key not in lacking})
    assert ringdump.open("compiled").status()["skipped"] == len(lacking)
    views = {("view", "grad_output")} if written_view else set()
    if not written_view and nn.Linear(2, 2)(torch.ones(2, 2, 2))._is_view():
        views = {
            (f"blocks.{i}.{n}", kind) for i in (0, 1) for n, kind in [("up", "grad_output"), ("act", "grad_input")]
        }
    assert {key[1:3] for key in lacking} == views


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_checkpoint_lacks_only_the_gradients_of_its_arguments_and_says_so():
    with pytest.warns(ringdump.DumpWarning):
        compiled = dump(
            Net(reentrant=False), "a", lambda model: torch.compile(model, fullgraph=True, backend="aot_eager")
        )
    eager = dump(Net(), "b")
    lacking = [key for key in eager if key[1].endswith(".up") and key[2] == "grad_input"]
    torch.testing.assert_close(compiled, {key: value for key, value in eager.items() if key not in lacking})
    assert ringdump.open("a").status()["skipped"] == len(lacking)


@pytest.mark.usefixtures("fresh_compiler")
def test_blocks_that_are_compiled_one_by_one_share_a_graph():
    class Tapped(Block):
        def forward(self, x):
            return ringdump.tap("inside", super().forward(x))

    model = nn.Sequential(*[Tapped(False) for _ in range(12)])
    with ringdump.attach(model, "run", **SMALL):
        for block in model:
            block.compile(fullgraph=True, backend="aot_eager")
        output = model(torch.ones(2, 4, requires_grad=True))
        output.sum().backward()
    run = ringdump.open("run")
    assert len(run.records(kind=["output", "grad_output"])) == (12 * 3 + 1) * 2
    assert run.get("inside", call=11, framework="torch").equal(output)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("uses_both", [False, True])
def test_a_compiled_models_result_has_its_whole_gradient_or_none(uses_both):
    class WithLoss(nn.Linear):
        def forward(self, x):
            logits = super().forward(x)
            return logits, logits.square().sum()

    model = WithLoss(2, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ringdump.DumpWarning)
        with ringdump.attach(model, "run", capture="grad_output", **SMALL) as d:
            logits, loss = torch.compile(model, backend="aot_eager")(torch.ones(2))
            (loss + logits.sum() if uses_both else loss).backward()
    assert (contents("run"), d.summary().skipped) == (
        ({}, 2) if uses_both else ({(0, "WithLoss", "grad_output", 1, 0): 1}, 0)
    )


@pytest.mark.parametrize("which", [0, 1])
def test_a_model_that_has_run_compiled_is_compiled_again_and_dumped(which):
    torch.compiler.reset()
    model = Net()
    both = [model, torch.compile(model, backend="aot_eager")]
    both[1](TOKENS)
    with ringdump.attach(both[which], "run", capture="output", **SMALL):
        train(model, both[1])
    torch.testing.assert_close(contents("run"), dump(Net(), "eager", capture="output"))
