"""What a run records of a PyTorch job: its steps and phases, its scalars, and the gradient that its optimizer gets."""

import copy
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from conftest import cli
from modes import SMALL, dumping, launched
from torch import nn

import ringdump
from ringdump import _open_dumpers

pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")
BOTH = pytest.mark.parametrize("mode", ["default", "launched"])


def batch(number):
    return torch.linspace(-1, 1 + number, 8).reshape(2, 4)


def make_job(optimizer=torch.optim.Adam):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    return model, optimizer(model.parameters(), 0.01)


def update(model, optimizer, step, batches=1):
    optimizer.zero_grad()
    for number in range(batches):
        model(batch(step + number)).square().mean().backward()
    optimizer.step()


def calls(model="Sequential", path="run", **filters):
    records = ringdump.open(path).records(name=model, model=model, kind="output", **filters)
    return Counter((record["step"], record["phase"]) for record in records)


def updates_by_group():
    records = ringdump.open("run").records(kind="rate")
    return [[r["step"] for r in records if r["index"] == group] for group in sorted({r["index"] for r in records})]


def assert_healthy(path="run"):
    for command in (["info"], ["nan"], ["check"], ["report", "-o", "report.html"]):
        cli(*command, path)


@BOTH
@pytest.mark.parametrize("evaluation", ["no_grad", "inference_mode", "eval alone"])
def test_a_step_is_an_update_whatever_is_evaluated(mode, evaluation):
    with dumping(mode, "run", make_job, every=2) as (model, optimizer, _):
        for step in range(7):
            if step % 3 == 0 and (step or evaluation != "eval alone"):
                with getattr(torch, evaluation, torch.enable_grad)():
                    model.train(evaluation == "no_grad")(batch(9))
                model.train()
            update(model, optimizer, step, batches=1 + step % 3)
    expected = {(step, "training"): 1 + step % 3 for step in (0, 2, 4, 6)} | {(2, "evaluation"): 1}
    assert calls() == expected | ({} if evaluation == "eval alone" else {(0, "evaluation"): 1})
    assert_healthy()


@BOTH
def test_an_explicit_step_decides(mode):
    with dumping(mode, "run", make_job) as (model, optimizer, dumper):
        update(model, optimizer, 0)
        dumper().step(10)
        update(model, optimizer, 1), update(model, optimizer, 2)
    assert calls() == {(0, "training"): 1, (10, "training"): 2}


@BOTH
@pytest.mark.parametrize(("kind", "folder"), [("Adam", "run"), ("SGD", "run"), ("Adam", "another")])
def test_a_resumed_job_goes_on_counting(mode, kind, folder):
    def make():
        return make_job(getattr(torch.optim, kind))

    with dumping(mode, "run", make) as (model, optimizer, _):
        for step in range(6):
            update(model, optimizer, step)
            if step == 3:
                saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    with dumping(mode, folder, make) as (model, optimizer, _):
        with torch.no_grad():
            model(batch(9))
        model.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
        for step in range(4, 8):
            update(model, optimizer, step)
    first = 0 if folder == "run" else 4
    assert calls(path=folder, phase="training") == {(step, "training"): 1 for step in range(first, 8)}
    assert_healthy(folder)


@BOTH
def test_an_update_that_the_scaler_skips_is_a_step(mode):
    with dumping(mode, "run", make_job) as (model, optimizer, _):
        scaler, losses = torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-10), []
        for step in range(6):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                losses.append(model(batch(step)).float().square().mean())
            scaler.scale(losses[-1]).backward()
            scaler.step(optimizer), scaler.update()
    run = ringdump.open("run")
    assert [run.get("loss", step) for step in run.steps] == [loss.item() for loss in losses]
    assert [record["step"] for record in run.records(kind="rate")] == [2, 3, 4, 5]
    assert_healthy()


@pytest.mark.parametrize("critic_turns", [1, 3])
def test_the_models_of_a_gan_share_their_steps(critic_turns):
    with launched("run"):
        maker, critic = nn.Linear(4, 4), make_job()[0]
        average = copy.deepcopy(maker).requires_grad_(False)
        optimizers = [torch.optim.Adam(model.parameters()) for model in (critic, maker)]
        gradients = []
        for step in range(9):
            fake = maker(batch(step))
            optimizers[0].zero_grad()
            (critic(fake.detach()).square() + (1 - critic(batch(step))).square()).mean().backward()
            gradients.append(critic[0].weight.grad.clone())
            optimizers[0].step()
            if step % critic_turns == 0:
                optimizers[1].zero_grad()
                critic(fake).mean().backward()
                optimizers[1].step()
            average(batch(step))
    run = ringdump.open("run")
    assert updates_by_group() == [[*range(9)], [*range(0, 9, critic_turns)]]
    last = run.records(model="Sequential", name="0.weight", kind="param_grad", step=6)[-1]
    assert run.get(last, framework="torch").equal(gradients[6])
    assert len(run.records(kind="grad_norm", step=6)) == 2
    assert ringdump.info("run")["models"] == ["Linear", "Sequential", "Linear-2"]
    assert_healthy()


@pytest.mark.parametrize("acts_with_autograd", [False, True])
@pytest.mark.parametrize("actor_rounds", [1, 2])
def test_a_delayed_actor_does_not_shift_its_critics_steps(acts_with_autograd, actor_rounds):
    with launched("run"):
        actor, (critic, optimizer) = nn.Linear(4, 4), make_job()
        actors_optimizer = torch.optim.Adam(actor.parameters())
        for step in range(8):
            with torch.set_grad_enabled(acts_with_autograd):
                actor(batch(step))
            update(critic, optimizer, step)
            for _ in range(actor_rounds * (step % 2)):
                actors_optimizer.zero_grad()
                critic(actor(batch(step))).mean().backward()
                actors_optimizer.step()
    critics, actors = updates_by_group()
    assert (critics, actors[::actor_rounds]) == ([*range(8)], [1, 3, 5, 7])


@pytest.mark.parametrize("second", ["the same weights", "another model"])
def test_a_later_stage_goes_on_counting(second):
    with launched("run"):
        model, optimizer = make_job()
        for step in range(3):
            update(model, optimizer, step)
        model = model if second == "the same weights" else nn.Linear(4, 1)
        later = torch.optim.Adam(model.parameters())
        for step in range(4):
            update(model, later, step)
    assert [record["step"] for record in ringdump.open("run").records(kind="loss")] == [*range(7)]


def test_evaluation_shifts_nothing_in_a_job_with_no_optimizer():
    with launched("run"):
        model = nn.Sequential(nn.Linear(4, 1))
        for step in range(4):
            with torch.no_grad():
                model(batch(step)), model(batch(step))
            model(batch(step)).sum().backward()
    assert calls(phase="training") == {(step, "training"): 1 for step in range(4)}


def test_a_nan_in_a_later_model_is_found():
    with launched("run"):
        (model, optimizer), head = make_job(), nn.Linear(1, 1).requires_grad_(False)
        for step in range(3):
            hidden = model(batch(step))
            head.bias.fill_(torch.nan if step == 2 else 0)
            head(hidden).sum().backward()
            optimizer.step()
    first = ringdump.nan("run")["first"]
    assert (first["model"], first["step"]) == ("Linear", 2)


def test_a_job_that_updates_by_hand_has_a_step_for_each_backward_pass():
    with launched("run"):
        model, _ = make_job()
        for step in range(6):
            model.zero_grad()
            model(batch(step)).sum().backward()
    assert max(calls())[0] == 5


@pytest.mark.parametrize("change", ["none", "clip", "through data", "assign", "pre-hook", "closure"])
def test_the_last_gradient_is_the_optimizers(change):
    model, optimizer = make_job(torch.optim.SGD)
    weight, before = model[0].weight, []

    def backward_and_change():
        model(batch(0)).sum().backward()
        before.append(weight.grad.clone())
        if change in ("clip", "closure"):
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        elif change == "through data":
            weight.grad.data.div_(2)
        elif change == "assign":
            weight.grad = weight.grad * 3

    with ringdump.attach(model, "run", optimizer=optimizer, **SMALL):
        if change == "pre-hook":
            optimizer.register_step_pre_hook(lambda *arguments: setattr(weight, "grad", weight.grad + 1))
        optimizer.step(backward_and_change) if change == "closure" else (backward_and_change(), optimizer.step())
    run = ringdump.open("run")
    records = run.records(name="0.weight", kind="param_grad")
    assert [record.get("attributes") for record in records] == [None, {"final": True}][: 1 + (change != "none")]
    assert run.get(records[0], framework="torch").equal(before[0])
    assert run.get(records[-1], framework="torch").equal(weight.grad)
    norm = torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).norm()
    assert run.get(run.records(kind="grad_norm")[-1]) == pytest.approx(norm.item())


def test_a_main_gradient_is_recorded_in_place_of_its_dummy():
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.x, context.weight = x, weight
            return x @ weight.T

        @staticmethod
        def backward(context, gradient):
            context.weight.main_grad += gradient.T @ context.x
            return None, torch.full_like(context.weight, torch.nan)

    class Layer(nn.Linear):
        def forward(self, x):
            return Fused.apply(x, self.weight)

    model = Layer(4, 1, bias=False)
    model.weight.main_grad = torch.zeros(1, 4)
    with ringdump.attach(model, "run", **SMALL):
        model(batch(0)).sum().backward()
    assert ringdump.open("run").get("weight", kind="param_grad", framework="torch").equal(model.weight.main_grad)


@BOTH
def test_each_groups_rate_and_a_parameter_of_no_model_are_recorded(mode):
    def make():
        model, optimizer = make_job()
        optimizer.add_param_group({"params": [temperature], "lr": 0.5})
        return model, optimizer

    temperature = nn.Parameter(torch.ones(()))
    with dumping(mode, "run", make) as (model, optimizer, _):
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in range(3):
            optimizer.zero_grad()
            (model(batch(step)) * temperature).square().sum().backward()
            optimizer.step(), schedule.step()
    run = ringdump.open("run")
    assert [run.get("rate", step, index=1) for step in range(3)] == [0.5, 0.25, 0.125]
    (record,) = run.records(name="param_groups.1.params.0", step=2, kind="param_grad", model="Adam")
    assert record["stats"]["max"] == temperature.grad.item()
    assert_healthy()


def test_the_rate_of_a_container_is_that_of_the_optimizer_in_it():
    class Container(torch.optim.Optimizer):
        def __init__(self, parameters, rate):
            parameters = list(parameters)
            super().__init__(parameters, {"lr": rate})
            self.members = [torch.optim.SGD(parameters, rate)]

        def step(self):
            self.members[0].step()

    model, optimizer = make_job(Container)
    with ringdump.attach(model, "run", optimizer=optimizer):
        for step, rate in enumerate([0.25, 0.5]):
            optimizer.members[0].param_groups[0]["lr"] = rate
            update(model, optimizer, step)
    assert [ringdump.open("run").get("rate", step=step) for step in (0, 1)] == [0.25, 0.5]


@pytest.mark.skipif(not hasattr(nn.utils, "clip_grads_with_norm_"), reason="this torch's clipping cannot be heard")
@pytest.mark.parametrize(("divisor", "verdict"), [(1, "different"), (4, "identical")])
def test_clipping_does_not_hide_a_factor_on_all_gradients(divisor, verdict):
    """In B, two micro-batches add up to four times A's gradient. A healthy job divides that before it clips."""
    original = nn.utils.clip_grads_with_norm_
    for path, batches, weight, by in (("a", 1, 1, 1), ("b", 2, 2, divisor)):
        model, optimizer = make_job()
        with ringdump.attach(model, path, optimizer=optimizer, capture="param_grad,clip"):
            for _ in range(batches):
                (model(batch(0)).square().mean() * weight).backward()
            for parameter in model.parameters():
                parameter.grad.data /= by
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
        assert ringdump.open(path).get("clip") == pytest.approx(0.01 / norm.item(), 1e-4)
    answer = ringdump.diff("a", "b", kind=["param_grad", "clip"])
    assert answer["verdict"] == verdict
    assert any("were 4 times as far" in sentence for sentence in answer["summary"]) == (verdict == "different")
    assert nn.utils.clip_grads_with_norm_ is original


def test_the_gradient_of_a_written_view_of_a_leaf_is_a_skip():
    model, leaf = nn.Flatten(0), torch.ones(2, 2, requires_grad=True)
    with pytest.warns(ringdump.DumpWarning), ringdump.attach(model, "run", capture="grad_output", **SMALL) as d:
        view = model(leaf)
        early = view.sum()
        with torch.no_grad():
            view.mul_(2)
        (early + view.sum()).backward()
    assert (d.summary().written, d.summary().skipped) == (0, 1)


@pytest.mark.parametrize("width", [4, 1500])
@pytest.mark.parametrize("optimizers", [1, 2])
def test_a_step_of_several_models_is_replayed_whole(optimizers, width):
    def make_models():
        return nn.Linear(4, 4), nn.Sequential(nn.Linear(4, width), nn.Linear(width, width))

    with launched("run", replay=True, data="stats"):
        first, second = make_models()
        groups = [[*first.parameters()], [*second.parameters()]]
        own, other = map(torch.optim.SGD, groups) if optimizers == 2 else (None, torch.optim.SGD(groups[0] + groups[1]))
        for step in range(3):
            hidden = first(batch(step))
            if own is not None:
                second(hidden).mean().backward()
                own.step(), own.zero_grad()
                hidden = hidden.detach()
            (second(hidden) + (99 if step < 2 else -99)).sqrt().mean().backward()
            other.step(), other.zero_grad()
    answer = ringdump.replay("run", make_models()[::-1])
    assert (answer["reproduced"], answer["origin"]["name"]) == (True, "outside/sqrt"), answer["summary"]
    if width == 4:
        with pytest.raises(ValueError, match="ran the models Linear, Sequential, and none that was given fits Linear"):
            ringdump.replay("run", make_models()[1])


def test_a_launched_model_of_which_only_parts_train_is_replayed_without_its_evaluation():
    with launched("run", replay=True, data="stats"):
        model, optimizer = make_job()
        model(batch(0))
        for step in range(4):
            optimizer.zero_grad()
            (model[2](model[0](batch(step))) + (99 if step < 3 else -99)).sqrt().mean().backward()
            optimizer.step()
            with torch.no_grad():
                model[0](batch(9))
    saved = json.loads(ringdump.open("run").attachment("replay/3"))
    assert [action["module"] for action in saved["actions"] if action["action"] == "call"] == ["0", "2"]
    assert ringdump.replay("run", make_job()[0])["origin"]["name"] == "outside/sqrt"


def test_an_optimizer_that_is_new_in_each_iteration_counts_on():
    with launched("run"):
        model = make_job()[0]
        for step in range(4):
            update(model, torch.optim.SGD(model.parameters()), step)
    assert calls() == {(step, "training"): 1 for step in range(4)}


def test_a_resume_from_weights_that_are_nan_has_the_optimizers_count():
    job = make_job()
    for first in (0, 6):
        with dumping("default", "run", lambda: job):
            for step in range(first, first + 6):
                job[0][0].bias.data[0] += torch.nan if step == 1 else 0
                update(*job, step)
    assert ringdump.open("run").steps == [*range(12)]


def test_a_model_that_is_loaded_for_its_test_does_not_train():
    with launched("run", data="stats"):
        model, optimizer = make_job()
        for step in range(3):
            update(model, optimizer, step)
        del model, optimizer
        model = make_job()[0].eval()
        with torch.no_grad():
            model(batch(0)), model(batch(1))
    assert calls() == {(0, "training"): 1, (1, "training"): 1, (2, "training"): 1, (2, "evaluation"): 2}


def test_no_gradient_is_read_before_its_thread_is_known():
    """Another thread may be setting it, and to read it then can crash."""
    with launched("run", data="stats"):
        (model, optimizer), (waiting, _its_optimizer) = make_job(), make_job()
        waiting[0].weight.grad = torch.ones(3, 4)
        update(model, optimizer, 0)
        (job,) = [tracker.hooks for tracker in _open_dumpers.trackers()]
        assert job.optimizers.of_this_thread() == [optimizer]
    assert len(ringdump.open("run").records(kind="grad_norm")) == 1


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_threads_may_train_models_of_their_own(frequent_switches):
    def train(job):
        model, optimizer = job
        for step in range(5):
            update(model, optimizer, step)

    for path in map(str, range(10)):  # The threads meet most as they attach.
        jobs = [make_job() for _ in range(4)]
        with launched(path, data="stats"), ThreadPoolExecutor(4) as pool:
            list(pool.map(train, jobs))
        run = ringdump.open(path)
        records = run.records(name="0.weight", kind="param_grad")
        assert len([record for record in records if "attributes" not in record]) == 4 * 5
        assert len(run.records(kind="rate")) == 4 * 5
        assert run.status()["complete"]


SCRIPT = """
import ringdump, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters())
ringdump.attach(model, "run", optimizer=optimizer, replay=True, data="stats")
for step in range(4):
    for half in range(2):
        (model(torch.ones(2)).abs() - 9 * (step == 2) * half).log().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
with open("checkpoint", "a") as file:
    file.write("saved")
"""


def test_the_jobs_own_command_replays_its_nan():
    Path("train.py").write_text(SCRIPT)
    exec(compile(SCRIPT, "train.py", "exec"), {})
    for dumper in _open_dumpers.all_open():
        dumper.close()
    assert "ringdump replay run --" in cli("nan", "run", status=1).stdout
    answer = json.loads(cli("replay", "run", "--json", "--", sys.executable, "train.py", status=1).stdout)
    assert (answer["reproduced"], answer["origin"]["step"], answer["origin"]["line"]) == (True, 2, 8)
    assert Path("checkpoint").read_text() == "saved"
    assert {record["attempt"] for record in ringdump.open("run").records(attempt="all")} == {0}
    assert ringdump.open("run").status()["complete"]
