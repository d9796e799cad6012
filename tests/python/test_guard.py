"""Whatever fails in ringdump, and whatever a model overrides, the job gets the results that it would have had."""

import copy
import gc
import inspect
import os
import shutil
import signal
import threading
import warnings
import weakref
from contextlib import nullcontext

import pytest
import torch
from faults import faults_of
from modes import MODES, SMALL, dumping, launched
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

import ringdump

X = torch.linspace(-1, 1, 12).reshape(1, 3, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act = nn.Linear(4, 2), nn.ReLU(inplace=True)

    def forward(self, x):
        return ringdump.tap("tapped", self.act(self.layer(x)))


def make_job(cls=Net):
    torch.manual_seed(0)
    model = cls()
    return model, torch.optim.SGD(nn.Module.parameters(model), 0.1, momentum=0.5)


def train(model, optimizer, last_scale=1.0):
    scaler, results = torch.amp.GradScaler("cpu", 4), []
    for scale in (1.0, last_scale):
        optimizer.zero_grad()
        loss = (model(X) * scale).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        results += [loss.detach(), *(p.detach().clone() for p in optimizer.param_groups[0]["params"])]
    with torch.no_grad():
        return [*results, model(X)]


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("mode", MODES)
def test_any_call_of_ours_may_fail(mode):
    last_scale = float("nan") if mode in ("replay", "recorder") else 1.0  # So that a trigger fires.
    expected, counts = train(*make_job(), last_scale), []

    def job(fault):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            with dumping(mode, "run", make_job) as (model, optimizer, dumper), fault.armed():
                results = train(model, optimizer, last_scale)
        assert_same(results, expected)
        assert sum("PlantedError" in str(warning.message) for warning in said) <= 1
        summary = dumper() and dumper().summary()
        counts.append(summary and summary.written)
        assert counts[-1] == counts[0] or (said and (summary is None or summary.skipped)), fault.where
        assert torch._C._len_torch_dispatch_stack() == 0
        shutil.rmtree("run", ignore_errors=True)

    for fault in faults_of(job, most=40):
        job(fault)


class Hostile(Net):
    """Real models give these names other meanings, or none."""

    def refuse(self, *args, **kwargs):
        raise AssertionError("ringdump has called a method of the model")

    parameters = named_parameters = buffers = named_buffers = modules = named_modules = refuse
    children = named_children = state_dict = register_forward_hook = register_forward_pre_hook = refuse
    __eq__ = __len__ = __bool__ = __iter__ = __repr__ = refuse
    __hash__ = None


@pytest.mark.filterwarnings("error::ringdump.DumpWarning")
@pytest.mark.parametrize("mode", MODES)
def test_no_method_of_the_model_is_trusted(mode):
    def make_hostile():
        model, optimizer = make_job()
        model.__class__ = Hostile
        return model, optimizer

    expected = train(*make_job())
    with dumping(mode, "run", make_hostile) as (model, optimizer, _):
        assert_same(train(model, optimizer), expected)
    assert len(ringdump.open("run").records(name="layer", kind="grad_output")) == 2


@pytest.fixture
def no_collector():
    """What only the cycle collector would free stays too long for a GPU's memory."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("mode", MODES)
def test_nothing_of_the_job_is_kept_alive_or_unswappable(mode):
    jobs = []
    with (
        launched("run") if mode == "launched" else nullcontext(),
        nullcontext(jobs.extend(make_job())),
        nullcontext()
        if mode == "launched"
        else ringdump.attach(jobs[0], "run", optimizer=jobs[1], **SMALL | MODES[mode]),
    ):
        train(*jobs)
        batch = X.clone()
        with torch.no_grad():
            output = jobs[0].eval()(batch)
        memory = [weakref.ref(tensor.untyped_storage()) for tensor in (batch, output)]
        del batch, output
        assert [reference() for reference in memory] == [None, None]

        jobs[1].zero_grad()
        for parameter in jobs[0].parameters():
            torch.utils.swap_tensors(parameter, nn.Parameter(parameter.detach().clone()))
        train(jobs[0].train(), jobs[1])
        things = [weakref.ref(thing) for thing in (*jobs, jobs[0].layer, parameter, parameter.untyped_storage())]
        del parameter
        jobs.clear()
        assert [reference() for reference in things] == [None] * 5
    assert len(ringdump.open("run").records(name="layer.bias", kind="param_grad", call=0)) == 4


def patchable():
    from torch._functorch import partitioners
    from torch._inductor import config

    owners = [nn.Module, nn.Linear, torch.optim.Optimizer, torch.amp.GradScaler, torch.cuda.CUDAGraph, torch.autograd]
    owners += [torch.jit._recursive, partitioners, threading]
    optimizers = inspect.getmodule(torch.optim.Optimizer)
    hooks = [*optimizers._global_optimizer_pre_hooks, *optimizers._global_optimizer_post_hooks]
    members = [{name: value for name, value in vars(owner).items() if callable(value)} for owner in owners]
    return members, hooks, nn.Linear.forward.__code__, list(getattr(config, "custom_should_partition_ops", ()))


@pytest.mark.parametrize("mode", MODES)
def test_closing_undoes_every_patch(mode):
    train(*make_job())
    before = patchable()
    with dumping(mode, "run", make_job) as (model, optimizer, _):
        train(model, optimizer)
        assert patchable() != before
    assert patchable() == before
    assert [set(vars(module)) for module in model.modules()] == [set(vars(module)) for module in Net().modules()]


def test_a_watched_forward_looks_as_it_did():
    model, _ = make_job()
    before = inspect.signature(model.layer.forward), inspect.getsource(model.layer.forward)
    with ringdump.attach(model, "run", capture="output", **SMALL) as d:
        assert (inspect.signature(model.layer.forward), inspect.getsource(model.layer.forward)) == before
        with pytest.raises(TypeError, match=r"forward\(\) missing 1 required positional argument: 'input'"):
            model.layer()
        copy.deepcopy(model).layer(X)
        model(X)
    assert d.summary().written == 4


class Starred(Net):
    def forward(self, x, *more, scale=1, **options):
        return self.layer(x) * scale


def saved_whole(model):
    torch.save(model, "model.pt")
    with torch.serialization.safe_globals([Starred, nn.Linear, nn.ReLU]):
        return torch.load("model.pt", weights_only=True)


def profiled(model):
    with torch.profiler.profile(with_stack=True):
        model(X)
    return model


def compiled_in_blocks(model):
    torch.compiler.reset()
    blocks = nn.Sequential(*[nn.Sequential(Starred(), nn.Linear(2, 4)) for _ in range(12)])
    for block in blocks:
        block[0].compile(backend="eager", fullgraph=True)
    blocks(X)
    return model


def differentiated(model):
    torch.autograd.functional.jacobian(model, X, vectorize=True)
    return model


@pytest.mark.parametrize("mode", [{}, {"keep_last": 1, "keep_size": "4MiB", "replay": True}])
@pytest.mark.parametrize(
    "tool", [saved_whole, copy.copy, profiled, torch.fx.symbolic_trace, compiled_in_blocks, differentiated]
)
def test_torchs_tools_work_on_a_launched_model(tool, mode, recwarn):
    with launched("run", **mode):
        model, optimizer = make_job(Starred)
        expected = train(model, optimizer)[-1]
        assert tool(model)(X).equal(expected)
    assert not [warning for warning in recwarn if "ringdump failed" in str(warning.message)]


@pytest.mark.parametrize("tool", ["script", "trace"])
def test_a_model_that_is_scripted_before_its_first_call_is_found(tool, recwarn):
    with launched("run"):
        model = nn.Sequential(nn.Linear(4, 2))
        scripted = script(model) if tool == "script" else trace(model, X, check_trace=False)
        output = scripted(X).detach()
    assert not [w for w in recwarn if "KeyError" in str(w.message) or "Tracer" in w.category.__name__]
    run = ringdump.open("run")
    [record] = run.records(kind="output", name=ringdump.info("run")["models"][0])
    assert run.get(record["name"], kind="output", framework="torch").equal(output)


def test_a_job_that_takes_warnings_for_errors_goes_on(recwarn):
    warnings.simplefilter("error")
    model = nn.Embedding(3, 2, sparse=True)
    with ringdump.attach(model, "run", **SMALL) as d:
        model(torch.tensor([1])).sum().backward()
    assert d.summary().skipped == 1
    assert "sparse" in str(recwarn[0].message)


def test_the_exception_of_a_signal_handler_reaches_the_job(monkeypatch):
    def time_is_up(*arguments):
        raise TimeoutError("the job's own")

    earlier = signal.signal(signal.SIGUSR1, time_is_up)
    try:
        with dumping("default", "run", make_job) as (model, optimizer, dumper):
            train(model, optimizer)
            monkeypatch.setattr(dumper()._tracker, "begin", lambda step: os.kill(os.getpid(), signal.SIGUSR1))
            with pytest.raises(TimeoutError, match="the job's own"):
                model(X)
            monkeypatch.undo()
    finally:
        signal.signal(signal.SIGUSR1, earlier)
