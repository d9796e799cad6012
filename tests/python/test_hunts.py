"""Faults planted in real models, and named by one command."""

import copy

import pytest
import torch
import transformers
from conftest import cli, cli_json

import ringdump

PLANTED = "transformer.h.3.mlp.c_fc"
ALL = ["input", "output", "grad_input", "grad_output", "param_grad"]


@pytest.fixture(scope="module")
def gpt2(distilgpt2):
    model = transformers.AutoModelForCausalLM.from_pretrained(distilgpt2).eval()
    text = "The ring holds what the writer has yet to take, and the disk holds the rest of it for good."
    return model, transformers.AutoTokenizer.from_pretrained(distilgpt2)(text, return_tensors="pt").input_ids


def train(gpt2, path, plant=None, steps=2, **options):
    model, tokens = copy.deepcopy(gpt2[0]), gpt2[1]
    with ringdump.attach(model, path, arena_size="64MiB", **options):
        for step in range(steps):
            if plant and step == steps - 1:
                plant(model.get_submodule(PLANTED))
            model.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
    return loss


def wrap(module, change):
    forward = module.forward
    module.forward = lambda x: change(forward, x)


def test_a_forward_nan(gpt2):
    def plant(module):
        wrap(module, lambda forward, x: forward(x).index_fill(2, torch.tensor(7), torch.nan))

    train(gpt2, "run", plant, data="stats")
    [answer] = cli_json("nan", "run", status=1)
    assert (answer["source"], answer["first"]["step"], answer["first"]["kind"]) == (PLANTED, 1, "output")
    assert answer["nonfinite"] > 100


@pytest.mark.parametrize("options", [{}, {"capture": ALL}])
def test_a_backward_only_nan(gpt2, options):
    def plant(module):
        wrap(module, lambda forward, x: forward(x + (x * 0).sqrt()))

    assert train(gpt2, "run", plant, data="stats", **options).isfinite()
    assert cli_json("nan", "run", status=1)[0]["source"] == PLANTED
    assert f"backward of {PLANTED}" in cli("nan", "run", status=1).stdout


def test_one_changed_weight_and_two_equal_runs(gpt2):
    def plant(module):
        module.weight.data[5, 9] += 1e-3

    for path, fault in [("a", None), ("same", None), ("b", plant)]:
        train(gpt2, path, fault, capture=["output", "grad_output"])
    for flags in ([], ["--exact"]):
        assert cli_json("diff", "a", "same", *flags)[0]["verdict"] == "identical"
        first = cli_json("diff", "a", "b", *flags, status=1)[0]["first"]
        assert (first["name"], first["step"], first["kind"]) == (PLANTED, 1, "output")
    cli("nan", "a")


def test_healthy_bf16_passes_and_a_fault_below_its_tolerance_is_still_found(gpt2):
    half = (copy.deepcopy(gpt2[0]).bfloat16(), gpt2[1])

    def plant(module):
        module.weight.data[:, 9] *= 1.5

    for model, path, fault in [(gpt2, "fp32", None), (half, "bf16", None), (half, "faulty", plant)]:
        train(model, path, fault, steps=1, capture=["output", "grad_output"])
    assert cli_json("diff", "fp32", "bf16")[0]["verdict"] == "close"
    for flags in ([], ["--noise", "bf16"]):
        first = cli_json("diff", "fp32", "faulty", *flags, status=1)[0]["first"]
        assert (first["name"], first["difference"]["channel"]) == (PLANTED, 9)


def test_steps_that_the_scaler_skipped_are_set_aside():
    model = torch.nn.Linear(2, 1)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", init_scale=2.0**17)
    with ringdump.attach(model, "run"):
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(1, 2)).float().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert "of 2 steps that a loss scaler skipped" in cli("nan", "run").stdout


@pytest.mark.parametrize("gate", [torch.nn.ReLU, torch.nn.LeakyReLU])
def test_gates_that_rounding_flips_are_no_difference(gate):
    for seed in range(5):
        for dtype in (torch.float32, torch.bfloat16):
            torch.manual_seed(seed)
            model = torch.nn.Sequential(torch.nn.Linear(64, 256), gate(), torch.nn.Linear(256, 10)).to(dtype)
            x, labels = torch.randn(32, 64).to(dtype), torch.randint(10, (32,))
            with ringdump.attach(model, f"{seed}-{dtype}", arena_size="8MiB", staging_size="1MiB"):
                torch.nn.functional.cross_entropy(model(x).float(), labels).backward()
        assert ringdump.diff(f"{seed}-torch.float32", f"{seed}-torch.bfloat16")["verdict"] == "close"
