"""Planted faults in PyTorch models, and in processes that die of them."""

import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from torch import nn

import ringdump

SMALL = {"arena_size": "4MiB", "staging_size": "1MiB", "keep_size": "4MiB"}
pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")
X = torch.linspace(-1, 1, 8).reshape(2, 4)


class Fault(nn.Module):
    """Passes its input on, until it is given something else to do."""

    act = None

    def forward(self, x, gain=1):
        return self.act(x) if self.act else x * gain


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), Fault(), nn.Linear(4, 2))


def train(model, steps, plant_at=None, act=None):
    for step in range(steps):
        model[1].act = act if step == plant_at else None
        model.zero_grad()
        model(X).sum().backward()


def events(kind):
    return [event for event in ringdump.open("run").events() if event["event"] == kind]


def saved_steps():
    records = ringdump.open("run").records()
    saved = {r["step"] for r in records if r["has_data"]}
    assert all(r["has_data"] == (r["step"] in saved) for r in records)
    return sorted(saved)


def scene(**dump):
    return {"dump": {"dump_path": "run", **dump}, "ringdump": SMALL}


def nan_in_backward(x):
    return x + (x - x).sqrt()


@pytest.mark.parametrize(
    ("act", "source"), [(lambda x: x * torch.nan, ("1", "output")), (nan_in_backward, ("0", "grad_output"))]
)
def test_a_nan_saves_the_last_steps_and_names_its_source(act, source):
    model = make_model()
    with ringdump.attach(model, "run", data="stats", on_nonfinite="dump", keep_last=2, **SMALL) as d:
        train(model, 8, 5, act)
    (trigger,) = events("trigger")
    assert (trigger["name"], trigger["kind"], trigger["first_step"]) == (*source, 5)
    assert saved_steps() == [3, 4, 5] and d.summary().triggers == 1
    assert np.array_equal(ringdump.open("run").get("0", 5), model[0](X).detach())


def test_raise_stops_the_loop_at_the_next_forward():
    model = make_model()
    with ringdump.attach(model, "run", data="stats", on_nonfinite="raise", **SMALL):
        with pytest.raises(ringdump.NonFiniteError, match=r"at step 3, 1 \(output\)"):
            train(model, 8, 3, lambda x: x / 0)
        assert saved_steps() == [3] and ringdump.open("run").status()["last_step"] == 3


def test_raise_comes_from_close_after_the_last_step():
    with pytest.raises(FloatingPointError), ringdump.Dumper("run", on_nonfinite="raise", **SMALL) as d:
        d.dump("loss", float("nan"))
    assert ringdump.open("run").status()["complete"]


@pytest.mark.parametrize("fused", [False, True])
def test_gradscalers_skipped_steps_and_a_mask_leave_the_trigger_for_the_real_fault(fused):
    model, update = make_model(), torch.amp.GradScaler.update
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, fused=fused)
    scaler, skipped = torch.amp.GradScaler("cpu", init_scale=2.0**19), []
    with ringdump.attach(model, "run", keep_last=0, **SMALL) as d:
        for step in range(12):
            model[1].act = (lambda x: x * 1e6) if step == 10 else None
            with torch.autocast("cpu", torch.float16):
                loss = model(X).float().sum()
            d.dump("masked_scores", X.masked_fill(X > 0, -torch.inf), attributes={"masked": True})
            scale = scaler.get_scale()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            skipped += [step] if scaler.get_scale() < scale else []
    assert len(skipped) > 3 and [event["last_step"] for event in events("scaler_skip")] == skipped
    assert saved_steps() == [10] and events("trigger")[0]["name"] == "1"
    assert torch.amp.GradScaler.update is update


def test_a_call_and_a_small_threshold():
    with ringdump.Dumper("run", keep_last=0, max_triggers=2, trigger_above=2.5e-9, **SMALL) as d:
        for step, value in enumerate([0.0, 2e-9, 3e-9, 0.0]):
            d.step(step)
            d.dump("x", value)
            d.flush()
            assert step not in (0, 3) or d.trigger("looks odd \udc80") == (step == 0)
    assert saved_steps() == [0, 2] and events("trigger")[0]["message"] == "looks odd \\udc80"


def test_an_fp16_overflow_writes_only_that_modules_input_and_output():
    model = make_model().half()[:2]
    with ringdump.attach(model, config=scene(dump_debug="on")):
        for step in range(4):
            model[1].act = (lambda x: x * 6e4 * 100) if step == 2 else None
            model(X.half()).sum().backward()
    run = ringdump.open("run")
    found = [(r["step"], r["name"], r["kind"]) for r in run.records()]
    assert found == [(2, "1", "input"), (2, "1", "output"), (2, "loss", "loss")]
    assert np.isfinite(run.get("1", kind="input")).all() and np.isinf(run.get("1")).any()


class Wrong(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = make_model()

    def forward(self, x, *, other):
        return self.inner(x) @ other


@pytest.mark.parametrize("options", [{"config": scene(dump_scene="aic_err_detail_dump")}, {"keep_last": 0, **SMALL}])
@pytest.mark.parametrize("leaf", [True, False])
def test_an_exception_in_a_forward_dumps_that_modules_inputs(options, leaf):
    model = Wrong()
    with ringdump.attach(model, "run", **options):
        model(X, other=torch.ones(2, 2))
        with pytest.raises(RuntimeError):
            model(torch.ones(3, 5) if leaf else X, other=torch.ones(7))
    (event,) = events("exception")
    assert event["name"] == ("inner.0" if leaf else "Wrong") and event["message"].startswith("RuntimeError")
    assert "test_failures.py" in event["detail"]
    records = ringdump.open("run").records(kind="input", name=event["name"])
    inputs = [(r["step"], r["shape"], r["has_data"]) for r in records if r["step"] == 1 or r["has_data"]]
    assert inputs == ([(1, [3, 5], True)] if leaf else [(1, [2, 4], True), (1, [7], True)])


@pytest.mark.parametrize("victim", ["0", "2.weight"])
def test_the_watcher_names_the_module_that_overwrote_an_output_or_a_parameter(victim):
    model = make_model()

    def stray(x):
        (x if victim == "0" else model[2].weight).data[0, 0] += 1
        return x * 1

    with ringdump.attach(model, config=scene(dump_scene="watcher", dump_list=[{"watcher_nodes": [victim]}])):
        train(model, 3, 1, stray)
    (change,) = events("change")
    assert (change["name"], change["detail"], change["first_step"]) == (victim, "1", 1)
    run = ringdump.open("run")
    assert (run.get(f"1_To_{victim}", 1) - run.get(victim, 1))[0, 0] == pytest.approx(1)


def test_a_scene_can_be_switched_on_while_training():
    model = make_model()
    with ringdump.attach(model, "run", data="stats", **SMALL) as d:
        train(model, 1)
        d.reconfigure(scene(dump_debug="on"))
        train(model, 2, 1, lambda x: x / 0)
    assert [r["name"] for r in ringdump.open("run").records(kind="input")] == ["Sequential", "1", "2"]


def test_the_recorder_breaks_no_compiled_graph():
    model = make_model()
    with ringdump.attach(model, "run", keep_last=0, **SMALL):
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        for x in (X, X * torch.nan, X):
            compiled(x).sum().backward()
    assert saved_steps() == [1]


def run_child(options, ending, before=""):
    script = f"""
        import ctypes, faulthandler, os, signal, sys, threading, time
        import ringdump
        {before}
        d = ringdump.Dumper("run", keep_last=1, **{SMALL | options})
        for step in range(4):
            d.step(step)
            d.dump("x", float(step))
        {ending}
    """
    return subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)


@pytest.mark.parametrize(
    "ending", ["{}[0]", "with d: {}[0]", "t = threading.Thread(target=lambda: {}[0]); t.start(); t.join()"]
)
def test_an_uncaught_exception_is_a_trigger(ending):
    assert "KeyError: 0" in run_child({"max_triggers": 5}, ending).stderr
    assert saved_steps() == [2, 3] and [e["message"] for e in events("trigger")] == ["an uncaught KeyError: 0"]


def test_a_plain_exit_is_none():
    assert run_child({}, "with d: sys.exit(3)").returncode == 3 and saved_steps() == []


@pytest.mark.parametrize("faulthandler_first", [True, False])
def test_a_segfault_saves_the_last_steps_and_faulthandler_still_speaks(faulthandler_first):
    enable = "faulthandler.enable();"
    ending = ("" if faulthandler_first else enable) + "ctypes.string_at(0)"
    done = run_child({"fatal_signals": True}, ending, enable if faulthandler_first else "")
    assert done.returncode == -signal.SIGSEGV and "Fatal Python error: Segmentation fault" in done.stderr
    assert saved_steps() == [2, 3] and events("trigger")[0]["message"] == "the signal SIGSEGV"


def test_preemption_reaches_pythons_own_handler_after_the_drain():
    before = "signal.signal(signal.SIGTERM, lambda *a: os._exit(7))"
    assert run_child({"fatal_signals": True}, "os.kill(os.getpid(), 15); time.sleep(60)", before).returncode == 7
    assert saved_steps() == [2, 3]


def test_a_signal_object_names_the_trigger_signal():
    with ringdump.Dumper("run", data="stats", trigger_signal=signal.SIGUSR1, **SMALL) as d:
        d.dump("x", 1.0)
        signal.raise_signal(signal.SIGUSR1)
    assert saved_steps() == [0]
