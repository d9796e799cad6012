"""Spikes: the finding of `check`, and the trigger. bench/spikes.py has longer jobs of more kinds."""

import numpy as np
import pytest
import torch
from conftest import cli
from modes import SMALL, launched
from torch import nn

import ringdump

AT = 40
pytestmark = pytest.mark.usefixtures("one_thread")


def make_model():
    return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.LayerNorm(32), nn.Linear(32, 4))


def fit(model, optimizer, meddle, steps, micro_batches=1):
    """`meddle(step, micro_batch, model, optimizer, x, y)` may change any of them, or return another batch."""
    for step in range(steps):
        optimizer.zero_grad()
        for number in range(micro_batches):
            x = torch.randn(128, 8)
            y = x[:, :4] + 0.3 * torch.randn(128, 4)
            with torch.no_grad():
                x, y = meddle(step, number, model, optimizer, x, y) or (x, y)
            (model(x) - y).square().mean().backward()
        optimizer.step()


def train(meddle, path="run", steps=AT + 10, micro_batches=1, seed=0, **options):
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    torch.manual_seed(seed)
    with ringdump.attach(model, path, optimizer=optimizer, **SMALL | {"data": "stats"} | options):
        fit(model, optimizer, meddle, steps, micro_batches)


def at(when, change, micro_batch=0):
    def meddle(step, number, *things):
        if step in (when if isinstance(when, range | tuple) else [when]) and number == micro_batch:
            change(*things)

    return meddle


def spikes(path="run"):
    return [finding for finding in ringdump.check(path)["findings"] if finding["check"] == "spike"]


def triggers(path="run"):
    return [(x["first_step"], x["name"]) for x in ringdump.open(path).events() if x["event"] == "trigger"]


def bad_labels(model, optimizer, x, y):
    y.mul_(-3)


def high_rate(model, optimizer, x, y):
    optimizer.param_groups[0]["lr"] = 1


def faulty_layer(model, optimizer, x, y):
    handle = model[2].register_forward_hook(lambda module, args, out: handle.remove() or out * 50, prepend=True)


CAUSES = {
    "labels": (bad_labels, "batch", "loss", "loss"),
    "inputs": (lambda model, optimizer, x, y: x.mul_(50), "batch", "Sequential", "input"),
    "rate": (high_rate, "rate", "rate", "rate"),
    "weight": (lambda model, optimizer, x, y: model[4].weight.mul_(10), "weights", "4.weight", "updated_param"),
    "lost weight": (lambda model, optimizer, x, y: model[0].weight.zero_(), "weights", "0.weight", "updated_param"),
    "layer": (faulty_layer, "tensor", "2", "output"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_spike_has_its_step_and_its_cause(cause):
    change, *expected = CAUSES[cause]
    train(at(AT, change))
    (spike,) = spikes()
    assert [spike["step"], spike["reason"], spike["names"][0], spike["kind"]] == [AT, *expected]


def test_the_command_and_the_report_tell_of_it():
    train(at(AT, high_rate))
    assert "First the rate went from 0.01 to 1. At step 4" in cli("check", "run", status=1).stdout
    assert "from step 40" in cli("report", "run", "-o", "page.html", status=1).stdout


def test_slow_growth_is_dated_even_if_the_loss_never_shows_it():
    train(at(range(AT, 200), lambda model, optimizer, x, y: model[2].weight.mul_(1.06)), steps=140)
    (spike,) = spikes()
    assert (spike["reason"], spike["names"][0]) == ("growth", "2.weight")
    assert abs(spike["since"] - AT) <= 2


def test_a_bad_batch_has_its_rank_and_its_micro_batch():
    for rank in range(3):
        train(at(AT if rank == 1 else -1, bad_labels, 2), micro_batches=3, seed=rank, rank=rank, world_size=3)
    (spike,) = spikes()
    assert (spike["step"], spike["ranks"], spike["call"]) == (AT, [1], 2)
    assert "in micro-batch 2" in spike["evidence"]


def test_spikes_that_are_far_apart_are_findings_of_their_own():
    train(at((AT, AT + 3, 400), lambda model, optimizer, x, y: y.mul_(-1)), steps=405)
    assert [spike["step"] for spike in spikes()] == [AT, 400]


def test_a_loss_may_blow_up_before_it_has_a_past():
    train(at(4, lambda model, optimizer, x, y: y.mul_(1000)), steps=5)
    assert [(spike["step"], spike["reason"]) for spike in spikes()] == [(4, "start")]


def test_a_rate_that_climbs_too_far_is_named():
    def climb(step, number, model, optimizer, x, y):
        optimizer.param_groups[0]["lr"] = 1e-2 * 1.04 ** max(step - AT, 0)

    train(climb, steps=220)
    assert spikes()[0]["reason"] == "rate" or "rate was still climbing" in spikes()[0]["evidence"]


def test_a_weight_that_a_resume_has_changed_comes_before_its_output():
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for steps in (AT, 3):
        with ringdump.attach(model, "run", optimizer=optimizer, data="stats", **SMALL):
            fit(model, optimizer, lambda *_: None, steps)
        model[2].weight.data *= 8
    assert [(x["step"], x["reason"], x["names"][:2]) for x in spikes()] == [(AT, "weights", ["2.weight", "2"])]


def test_a_target_network_may_get_the_trained_weights():
    torch.manual_seed(0)
    with launched("run", data="stats"):
        model, target = make_model(), make_model().requires_grad_(False)
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for step in range(AT + 10):
            x = torch.randn(128, 8)
            optimizer.zero_grad()
            (model(x) - 0.5 * target(x) - 5).square().mean().backward()
            optimizer.step()
            if step == AT:
                target.load_state_dict(model.state_dict())
    assert "spike" in ringdump.check("run")["checked"]
    assert spikes() == []


def restart(step, number, model, optimizer, x, y):
    optimizer.param_groups[0]["lr"] = 0.05 * (1 - step % AT / AT) ** 2


def short_last_batch(step, number, model, optimizer, x, y):
    return (x[:1], y[:1] + 1) if step == AT else None


@pytest.mark.parametrize("meddle", [restart, short_last_batch])
def test_what_the_job_itself_explains_is_no_spike(meddle):
    train(meddle, keep_last=1, keep_size="4MiB")
    assert ringdump.check("run")["verdict"] == "clean"
    assert "spike" in ringdump.check("run")["checked"]
    assert triggers() == []


@pytest.mark.parametrize("keeps_models", [False, True])
def test_the_next_fold_of_a_job_is_no_spike(keeps_models):
    kept = []
    with launched("run", data="stats"):
        for _ in range(2):
            model = make_model()
            fit(model, torch.optim.Adam(model.parameters(), 1e-2), lambda *_: None, 60)
            kept += [model] if keeps_models else []
            del model
    assert spikes() == []


def test_a_spike_is_found_in_the_step_that_unfreezes_a_layer():
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model[2:].parameters(), 1e-2)
    model[0].requires_grad_(False)

    def unfreeze(model, optimizer, x, y):
        optimizer.add_param_group({"params": [*model[0].requires_grad_().parameters()]})
        bad_labels(model, optimizer, x, y)

    with ringdump.attach(model, "run", optimizer=optimizer, data="stats", **SMALL):
        fit(model, optimizer, at(AT, unfreeze), AT + 10)
    assert [spike["step"] for spike in spikes()] == [AT]


def test_a_spike_in_the_batch_that_a_callback_dumps_is_blamed_on_the_batch():
    with ringdump.Dumper("run", data="stats", producer="callback", **SMALL) as d:
        for step in range(AT + 5):
            d.step(step)
            d.dump("batch.x", np.full(100, 50.0 if step == AT else 1.0))
    assert "Usually the batch is bad" in "\n".join(ringdump.check("run")["summary"])


@pytest.mark.parametrize("name", ["loss", "mask", "x"])
def test_a_tensor_that_is_dumped_by_hand_may_spike_under_any_name(name):
    random = np.random.default_rng(0)
    with ringdump.Dumper("run", data="stats", **SMALL) as d:
        for step in range(AT + 5):
            d.step(step)
            d.dump("steady", random.normal(size=100))
            d.dump(name, random.normal(size=100) * (4 if step == AT else 1))
    assert [(spike["step"], spike["names"]) for spike in spikes()] == [(AT, [name])]


def test_the_recorder_saves_a_spike_and_still_catches_a_later_nan():
    def meddle(step, number, model, optimizer, x, y):
        y.mul_({AT: -3, AT + 5: torch.nan}.get(step, 1))

    train(meddle, keep_last=1, keep_size="4MiB")
    assert triggers() == [(AT, "loss"), (AT + 5, "loss")]
    stored = {record["step"] for record in ringdump.open("run").records(kind="input") if record["has_data"]}
    assert stored == {AT - 1, AT, AT + 4, AT + 5}


@pytest.mark.parametrize("options", [{"on_spike": "ignore"}, {"on_nonfinite": "ignore"}, {"trigger_above": 1e9}])
def test_another_choice_of_triggers_leaves_spikes_out(options):
    train(at(AT, bad_labels), keep_last=1, keep_size="4MiB", **options)
    assert triggers() == []


def test_a_replay_takes_a_spike_unless_there_is_a_failure():
    train(at(AT, bad_labels), replay=True)
    answer = ringdump.replay("run", make_model())
    assert (answer["replay"]["step"], answer["reproduced"]) == (AT, True)

    train(lambda step, *rest: rest[-1].mul_({AT: -3, AT + 5: torch.nan}.get(step, 1)) is None, "nan", replay=True)
    assert ringdump.replay("nan", make_model())["replay"]["step"] == AT + 5
    assert ringdump.replay("nan", make_model(), step=AT, output="again")["reproduced"]


def test_a_replay_takes_the_spike_whose_update_has_spoiled_the_weights():
    def spoil(model, optimizer, x, y):
        y.mul_(-3)
        optimizer.state[model[0].weight]["exp_avg_sq"].fill_(-1)

    train(at(AT, spoil), replay=True)
    answer = ringdump.replay("run", make_model())
    assert [step for step, _ in triggers()] == [AT, AT + 1]
    assert (answer["replay"]["step"], answer["verdict"]) == (AT, "nonfinite")
