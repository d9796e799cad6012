"""What `attach` records of precisions and of optimizers, and the verdicts that follow from that."""

import copy

import numpy as np
import pytest
import torch
from conftest import cli, write_run
from torch import nn

import ringdump


def make_model():
    torch.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64))]
    return nn.Sequential(*layers)


def dump(path, model, autocast=False, factor=1, **options):
    torch.manual_seed(1)
    x, target = torch.randn(2, 24, 64)
    with ringdump.attach(model, path, **options):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            output = model(x.to(next(model.parameters()).dtype)).float()
        loss = (output - target).square().mean()
        loss.backward(torch.tensor(float(factor)))
    return path


def recorded(path, key):
    records = ringdump.open(path).records(kind="output")
    return {r["name"]: r["attributes"][key] for r in records if key in r.get("attributes", {})}


def quantised(model, names):
    for name in names:
        weight = model.get_submodule(name).weight
        blocks = weight.detach().view(-1, 32)
        scales = blocks.abs().amax(1, keepdim=True) / 127
        weight.data = ((blocks / scales).round() * scales).view(64, 64)
    return model


def test_a_plain_model_has_no_such_attributes():
    for path, model in [("f32", make_model()), ("bf16", make_model().bfloat16())]:
        assert recorded(dump(path, model), "precision") == recorded(path, "weights") == {}


class InFloats(nn.Linear):
    def forward(self, x):
        return super().forward(x).float()


def test_autocast_is_recorded_where_no_dtype_shows_it():
    model = nn.Sequential(InFloats(64, 64), InFloats(64, 64))
    a, b = dump("a", copy.deepcopy(model)), dump("b", model, autocast=True)
    assert recorded(b, "precision") == {"0": "bfloat16", "1": "bfloat16"}
    assert ringdump.diff(a, b)["verdict"] == ringdump.diff(a, b, match="values")["verdict"] == "close"


@pytest.mark.parametrize("match", ["names", "values"])
def test_quantised_weights_excuse_only_what_comes_after_them(match):
    a, b = dump("a", make_model()), dump("b", quantised(make_model(), ["6"]))
    assert recorded(b, "weights") == {"6": "Q8_0"}
    assert ringdump.diff(a, b, match=match)["verdict"] == "close"
    wrong = quantised(make_model(), ["6"])
    wrong[2].eps = 1e-4
    assert ringdump.diff(a, dump("c", wrong), match=match)["first"]["name"] == "2"


def test_blocks_that_were_cut_from_16_bit_weights_are_still_blocks():
    model = quantised(make_model().bfloat16().float(), ["3"])
    assert recorded(dump("a", model), "weights")["3"] == "Q8_0"


def test_a_quantised_module_counts_though_it_is_not_recorded():
    a, b = dump("a", make_model(), include="8"), dump("b", quantised(make_model(), ["3"]), include="8")
    assert recorded(b, "precision") == {"8": "Q8_0"}
    assert ringdump.diff(a, b)["verdict"] == "close"


def test_the_user_states_the_precision_of_plain_files():
    x = np.random.default_rng(0).normal(size=(2, 16, 64)).astype("f4")
    write_run("a", [{"x": x[0]}])
    write_run("b", [{"x": x[0] + 0.005 * x[1]}])
    assert ringdump.diff("a", "b")["verdict"] == "different"
    assert "BF16" in cli("diff", "a", "b", "--precision", "bf16").stdout
    assert "half-ish" in cli("diff", "a", "b", "--precision", "half-ish", status=2).stderr


@pytest.mark.parametrize("match", ["names", "values"])
@pytest.mark.parametrize("factor", [0.5, -1])
def test_a_factor_on_every_gradient_is_named(match, factor):
    answer = ringdump.diff(dump("a", make_model()), dump("b", make_model(), factor=factor), match=match)
    assert answer["factor"] == pytest.approx(factor)
    assert f"very gradient of B is {factor} times A's" in " ".join(answer["summary"])


def test_a_trainers_gradients_are_found_under_other_names_and_layouts():
    run = ringdump.open(dump("a", make_model(), capture=["output", "grad_output", "param", "param_grad"]))

    def port(path, wrong=None):
        with ringdump.Dumper(path) as d:
            for record in run.records(kind=["param", "output", "grad_output", "param_grad"]):
                values = run.get(record) * (1.01 if (record["name"], record["kind"]) == wrong else 1)
                is_matrix = record["kind"].startswith("param") and values.ndim == 2
                d.dump("p_" + record["name"][::-1], values.T if is_matrix else values, kind=record["kind"])
        return ringdump.diff("a", path, match="values")

    assert port("healthy")["verdict"] == "close"
    for wrong in [("3.weight", "param_grad"), ("4", "grad_output"), ("0.weight", "param")]:
        first = port("-".join(wrong), wrong)["first"]
        assert (first["name"], first["kind"]) == wrong


def test_a_healthy_run_sets_the_allowance_of_a_port():
    a, noise = dump("a", make_model()), dump("noise", make_model().bfloat16())
    wrong = make_model()
    wrong[3].weight.data += 0.012 * wrong[3].weight.data.flip(0)
    b = dump("b", wrong.bfloat16())
    assert ringdump.diff(a, b, match="values")["verdict"] == "close"
    assert ringdump.diff(a, b, match="values", noise=noise)["first"]["name"] == "3"
    assert ringdump.diff(a, dump("again", make_model().bfloat16()), match="values", noise=noise)["verdict"] == "close"


class Signs(torch.optim.Optimizer):
    """Each update is far below the last place of most weights."""

    def __init__(self, parameters, way):
        super().__init__(parameters, {"lr": 1e-5, "kahan_stochastic_master": True})
        self.way = way

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state, change = self.state[weight], -1e-5 * weight.grad.sign().float()
            state["a"] = weight.grad.clone()
            if self.way == "residuals":
                exact = weight.float() + change + state.get("b", 0)
                state["b"] = (exact - exact.bfloat16().float()).bfloat16()
            elif self.way == "masters":
                exact = state["b"] = state.get("b", weight.float()) + change
            elif self.way == "at random":
                bits = (weight.float() + change).view(torch.int32) + torch.randint(
                    1 << 16, weight.shape, dtype=torch.int32
                )
                exact = (bits & -(1 << 16)).view(torch.float32)
            else:
                exact = weight.float() + change
            weight.copy_(exact)


@pytest.mark.parametrize("way", ["residuals", "masters", "at random", "to the nearest"])
def test_compensation_is_observed_whatever_it_is_called(way):
    model = make_model().bfloat16()
    optimizer = Signs(model.parameters(), way)
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats"):
        for x, target in torch.randn(6, 2, 8, 64).bfloat16():
            optimizer.zero_grad()
            (model(x) - target).square().mean().backward()
            optimizer.step()
    found = {finding["check"] for finding in ringdump.check("run")["findings"]}
    assert found == ({"lost_updates"} if way == "to the nearest" else set())


def test_a_part_whose_optimizer_has_yet_to_step_is_no_finding():
    model = make_model()
    often, seldom = torch.optim.SGD(model[3:].parameters(), 0.1), torch.optim.SGD(model[:3].parameters(), 0.1)
    for path, steps, verdict in [("early", 5, "incomplete"), ("later", 9, "clean")]:
        with ringdump.attach(model, path, optimizer=[often, seldom], data="stats"):
            for step in range(steps):
                model.zero_grad()
                (model(torch.randn(8, 64)) - torch.randn(8, 64)).square().mean().backward()
                often.step()
                if step == 6:
                    seldom.step()
        answer = ringdump.check(path)
        assert (answer["verdict"], answer["findings"]) == (verdict, [])


def test_a_jump_between_modules_is_a_mistake_though_it_is_within_the_tolerance():
    wrong = make_model()
    wrong[3].weight.data += 0.1 * wrong[3].weight.std() * torch.randn(64, 64)
    dump("a", make_model())
    assert ringdump.diff("a", dump("good", make_model(), autocast=True))["verdict"] == "close"
    first = ringdump.diff("a", dump("bad", wrong, autocast=True))["first"]
    assert (first["name"], first["kind"]) == ("3", "output")
    assert first["difference"]["relative_l2"] < 0.15


@pytest.mark.parametrize("match", ["names", "values"])
@pytest.mark.parametrize("factor", [0, -1, 0.5])
def test_a_very_noisy_healthy_run_clears_no_large_mistake(match, factor):
    def noisy(path, seed, factor):
        model, random = make_model(), torch.Generator().manual_seed(seed)
        model[6].bias.register_hook(lambda g: factor * (g + 0.5 * g.std() * torch.randn(64, generator=random)))
        return dump(path, model, autocast=True)

    answer = ringdump.diff(dump("a", make_model()), noisy("b", 1, factor), noise=noisy("c", 2, 1), match=match)
    assert answer["verdict"] != "close"


def test_a_square_weights_gradient_has_the_layout_of_its_weight():
    wrong, kinds = make_model(), ["output", "param", "param_grad"]
    wrong[3].weight.register_hook(lambda gradient: gradient.T)
    answer = ringdump.diff(dump("a", make_model(), capture=kinds), dump("b", wrong, capture=kinds), match="values")
    assert (answer["first"]["name"], answer["first"]["kind"]) == ("3.weight", "param_grad")


def test_a_port_that_lacks_one_weights_gradient_is_not_close():
    wrong = make_model()
    wrong[2].weight.requires_grad_(False)
    answer = ringdump.diff(dump("a", make_model()), dump("b", wrong), match="values")
    assert answer["verdict"] == "incomplete"
    assert answer["uncompared"][0]["first"]["name"] == "2.weight"
