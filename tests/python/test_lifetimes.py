"""Calls that meet close or exit, what is freed afterwards, forked workers, and which dumper a tap goes to."""

import gc
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from torch import nn

import ringdump

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB"}
CLOSED = "the dumper is closed"


def run_script(code):
    """Returns what it printed. It must succeed, and print no error."""
    with open("script.py", "w") as file:
        file.write(f"SMALL = {SMALL}\n{textwrap.dedent(code)}")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def names_in(path):
    return Counter(record["name"] for record in ringdump.open(path).records())


def is_sealed(path):
    status = ringdump.open(path).status()
    return (status["live_ranks"], status["cut_attempts"]) == (0, 0)


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def wait_until_blocked(d):
    while not d.summary().blocked_seconds:
        time.sleep(0.001)


def public_calls(d):
    """Each returns True if it has dumped a record under its own name."""
    return {
        "dump": lambda: d.dump("dump", np.ones(3)),
        "dump_torch": lambda: d.dump("dump_torch", torch.ones(70_000)),
        "borrow": lambda: bool(d.borrow("borrow", np.ones(1000))),
        "rows": lambda: d.rows(0, [0, 1]),
        "tap": lambda: ringdump.tap("tap", 1.0),
        "attach": lambda: d.attach("note", "text"),
        "step": d.step,
        "trigger": lambda: int(d.trigger()),
        "scaler_skipped": lambda: d.scaler_skipped(False),
        "reconfigure": lambda: d.reconfigure(**SMALL),
        "flush": d.flush,
        "summary": d.summary,
    }


@pytest.mark.filterwarnings("error::ringdump.DumpWarning")
@pytest.mark.parametrize("seed", range(8))
def test_every_method_may_race_with_close_and_reconfigure(seed, frequent_thread_switches):
    d = ringdump.Dumper("run", **SMALL)
    calls = public_calls(d)
    assert {name for name in dir(ringdump.Dumper) if name[0] != "_"} - calls.keys() == {"close", "samples"}
    under_way, closed = threading.Event(), threading.Event()

    def work(rng):
        accepted, refusals, made = Counter(), set(), 0
        while not closed.is_set():
            name = rng.choice(list(calls))
            try:
                accepted[name] += calls[name]() is True
            except ValueError as error:
                refusals.add(str(error))
            made += 1
            if made > 5 * seed:
                under_way.set()
        assert refusals <= {CLOSED}
        return accepted

    def close(first_timeout):
        under_way.wait(30)
        with suppress(TimeoutError):
            d.close(first_timeout)
        return d.close(), is_sealed("run")

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(work, random.Random(seed * 10 + i)) for i in range(4)]
        try:
            closes = list(pool.map(close, [None, 0 if seed % 2 else None]))
        finally:
            closed.set()
    stored = names_in("run")
    assert closes == [(d.summary(), True)] * 2
    assert d.summary().written == stored.total()
    del stored["tap"]
    assert stored == sum((worker.result() for worker in workers), Counter())


@pytest.mark.parametrize("name", public_calls(ringdump.Dumper))
@pytest.mark.parametrize("used_before", [False, True])
def test_a_closed_dumper_refuses_or_ignores_each_call(name, used_before):
    with ringdump.Dumper("run", **SMALL) as d:
        call = public_calls(d)[name]
        if used_before:
            call()
    before = names_in("run")
    if name in ("tap", "scaler_skipped", "summary"):
        call()
    else:
        with pytest.raises(ValueError, match=CLOSED):
            call()
    assert names_in("run") == before


@contextmanager
def long_dump(d):
    with ThreadPoolExecutor(1) as pool:
        dumped = pool.submit(d.dump, "long", np.broadcast_to(np.ones(1000), (20_000, 1000)))
        wait_until_blocked(d)
        yield
        assert dumped.result()


def test_close_times_out_behind_another_thread_and_can_be_called_again():
    with ringdump.Dumper("other", **SMALL):
        d = ringdump.Dumper("run", **SMALL)
        d.dump("early", 1.0)
        with long_dump(d):
            with pytest.raises(TimeoutError):
                d.close(0)
            with pytest.raises(ValueError, match=CLOSED):
                d.dump("early", 2.0)
            ringdump.tap("tapped", 1.0)
            assert d.close().written == 2
    assert names_in("run") == {"early": 1, "long": 1}
    assert names_in("other") == {"tapped": 1}


def test_a_signal_handler_may_use_a_dumper_that_is_closing():
    outcomes = []

    def handler(*arguments):
        with suppress(ValueError):
            outcomes.append(d.dump("handler", 1.0))
        d.summary()
        if closing:
            d.close()

    earlier = signal.signal(signal.SIGUSR2, handler)
    try:
        for attempt in range(10):
            closing = False
            d = ringdump.Dumper(f"run{attempt}", **SMALL)
            outcomes.clear()
            d.borrow("x", np.ones(10**6))
            signal.raise_signal(signal.SIGUSR2)
            closing = True
            timer = threading.Timer(attempt / 2000, signal.raise_signal, [signal.SIGUSR2])
            timer.start()
            d.close()
            timer.join()
            assert names_in(f"run{attempt}") == {"x": 1, "handler": sum(outcomes)}
            assert is_sealed(f"run{attempt}")
    finally:
        signal.signal(signal.SIGUSR2, earlier)


def test_an_exception_just_after_a_borrow_does_not_free_the_tensor():
    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == "put":
            raise TimeoutError("as from a signal handler")

    with ringdump.Dumper("run", **SMALL) as d:
        tensor = np.full(5 * 10**6, 7.0)  # So large that freeing it unmaps it.
        reference = weakref.ref(tensor)
        with pytest.raises(TimeoutError):
            sys.setprofile(interrupt)
            d.borrow("x", tensor)
        sys.setprofile(None)
        del tensor
        d.step()
        d.flush()
        assert reference() is None
    assert (ringdump.open("run").get("x") == 7).all()


def test_every_call_may_race_with_exit():
    printed = run_script("""
        import atexit, os, threading, time

        def report(name, call):
            try:
                if call():
                    os.write(1, f"{name} ".encode())
            except ValueError as error:
                assert str(error) == "the dumper is closed"

        @atexit.register  # This runs after ringdump's handler.
        def late():
            report("late", lambda: d.dump("late", 1.0))
            ringdump.Dumper("opened-late", **SMALL).borrow("x", np.full(5 * 10**6, 7.0))

        import numpy as np, ringdump
        d = ringdump.Dumper("run", **SMALL)

        class Finalized:
            def __del__(self, d=d, report=report):
                report("finalized", lambda: d.dump("finalized", 1.0))
                d.close()

        def repeat(name, call):
            while True:
                report(name, call)
                time.sleep(0.0005)

        finalized = Finalized()
        dumps = {"dump": lambda: d.dump("dump", np.ones(100_000)), "borrow": lambda: d.borrow("borrow", np.ones(9))}
        others = [d.step, d.trigger, d.flush, d.summary, lambda: d.reconfigure(**SMALL), lambda: d.attach("a", "b")]
        others += [lambda: d.scaler_skipped(False), lambda: ringdump.tap("tap", 1.0)]
        for name, call in [*dumps.items(), *(("", call) for call in others)]:
            threading.Thread(target=repeat, args=(name, call), daemon=True).start()
        while d.summary().written < 30:
            time.sleep(0.001)
    """)
    accepted, stored = Counter(printed.split()), names_in("run")
    assert accepted.keys() == {"dump", "borrow"}
    assert stored.keys() <= {"dump", "borrow", "tap"}
    for name in accepted:
        assert stored[name] - accepted[name] in (0, 1)  # A thread may have been stopped before it could report.
    assert is_sealed("run")
    assert (ringdump.open("opened-late").get("x") == 7).all()
    assert is_sealed("opened-late")


def test_exit_closes_every_dumper_even_if_one_raises():
    run_script("""
        import sys, warnings, ringdump
        warnings.simplefilter("error", ringdump.DumpWarning)
        sys.unraisablehook = lambda error: None
        ringdump.Dumper("first", **SMALL).dump("x", 1.0)
        ringdump.Dumper("second", include="nothing", **SMALL).dump("x", 1.0)
    """)
    assert names_in("first") == {"x": 1}
    assert is_sealed("first")


def count_taps():
    gc.collect()
    return sum(type(item) is ringdump._core.Tap for item in gc.get_objects())


def test_a_dumper_and_its_model_are_freed_once_it_is_closed():
    taps_before = count_taps()
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    d = ringdump.attach(model, "run", **SMALL)
    model(torch.ones(2)).sum().backward()
    d.borrow("x", np.ones(3))
    dumper, attachment, weight = weakref.ref(d), weakref.ref(d._tracker.hooks), weakref.ref(model[0].weight)
    del d, model
    assert count_taps() > taps_before
    dumper().close()
    assert count_taps() == taps_before
    assert (dumper(), attachment(), weight()) == (None, None, None)


def test_a_forked_worker_drains_its_dumper():
    run_script("""
        import multiprocessing, threading, time
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        def work(path, pause=0):
            import ringdump
            d = ringdump.Dumper(path, **SMALL)
            time.sleep(pause)
            for _ in range(20):
                d.dump("x", 1.0)

        def work_on_thread(path):
            global threads
            threads = ThreadPoolExecutor(1)
            threads.submit(work, path, 0.1)

        if __name__ == "__main__":
            fork, server = map(multiprocessing.get_context, ["fork", "forkserver"])
            cases = [(fork, work, "process"), (fork, work_on_thread, "thread"), (server, work, "server")]
            for context, target, path in cases:
                process = context.Process(target=target, args=(path,))
                process.start()
                process.join()
            pool = fork.Pool(1)
            pool.apply(work, ("pool",))
            pool.close()
            pool.join()
            with ProcessPoolExecutor(1, fork) as executor:
                executor.submit(work, "executor").result()
    """)
    for path in ("process", "thread", "server", "pool", "executor"):
        assert (path, names_in(path), is_sealed(path)) == (path, {"x": 20}, True)


def test_a_worker_that_is_killed_leaves_little_more_than_it_wrote():
    run_script("""
        import os, numpy as np, ringdump
        for path, count in (("small", 1), ("large", 40)):
            d = ringdump.Dumper(path)
            for _ in range(count):
                d.dump("x", np.ones(2**20, "u1"))
            d.flush()
        os._exit(0)
    """)
    for path, count, mebibytes in (("small", 1, 8), ("large", 40, 128)):
        assert os.path.getsize(f"{path}/rank-00000/000001.partial") == mebibytes << 20
        assert names_in(path) == {"x": count}


def test_a_data_loader_worker_drains_its_dumper():
    def open_dumper(worker):
        ringdump.Dumper(f"worker{worker}", **SMALL)

    with ringdump.Dumper("parent", **SMALL):
        loader = torch.utils.data.DataLoader(
            range(6),
            num_workers=2,
            worker_init_fn=open_dumper,
            collate_fn=lambda batch: ringdump.tap("x", batch[0]),
            multiprocessing_context="fork",
        )
        assert list(loader) == list(range(6))
    for path, names in (("worker0", {"x": 3}), ("worker1", {"x": 3}), ("parent", {})):
        assert (path, names_in(path), is_sealed(path)) == (path, names, True)


class Tapped(nn.Module):
    def __init__(self, name, inner):
        super().__init__()
        self.name, self.call_inner = name, lambda x: inner(x)

    def forward(self, x):
        return ringdump.tap(self.name, self.call_inner(x))


def test_a_tap_goes_to_the_model_that_runs_on_its_thread():
    both_inside = threading.Barrier(2, timeout=30)

    def meet(x):
        both_inside.wait()
        return x

    def train(name):
        model = Tapped(name, meet)
        with ringdump.attach(model, name, capture=(), **SMALL):
            for _ in range(50):
                ringdump.tap(f"after {name}", model(torch.ones(1)))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(train, "ab"))
    assert names_in("a") == {"a": 50, "after a": 50}
    assert names_in("b") == {"b": 50, "after b": 50}


def test_a_tap_goes_to_the_innermost_running_model():
    inner = Tapped("inner", torch.relu)
    outer = Tapped("outer", inner)
    with ringdump.attach(outer, "outer", capture=(), **SMALL), ringdump.attach(inner, "inner", capture=(), **SMALL):
        outer(torch.ones(1))
        with pytest.raises(TypeError):
            outer("no tensor")
        with ringdump.Dumper("newest", **SMALL):
            ringdump.tap("outside", 1.0)
    assert names_in("inner") == {"inner": 1}
    assert names_in("outer") == {"outer": 1}
    assert names_in("newest") == {"outside": 1}


@pytest.mark.filterwarnings("error::ringdump.DumpWarning")
@pytest.mark.parametrize("seed", range(8))
def test_training_goes_on_while_another_thread_closes(seed, frequent_thread_switches):
    model = nn.Sequential(nn.Linear(2, 2), Tapped("x", torch.relu), nn.LSTM(2, 2))
    d = ringdump.attach(model, "run", capture="input,output,grad_output,param,param_grad", include="0", **SMALL)
    model(torch.ones(1, 2))
    closed = threading.Event()

    def repeat(call):
        while not closed.is_set():
            call()

    def reconfigure():
        with suppress(ValueError):
            d.reconfigure(**SMALL)

    with ThreadPoolExecutor(3) as pool:
        calls = [lambda: model(torch.ones(1, 2))[0].sum().backward(), d.summary, reconfigure]
        loops = [pool.submit(repeat, call) for call in calls]
        time.sleep(random.Random(seed).random() / 50)
        try:
            summary = d.close()
        finally:
            closed.set()
    assert [loop.exception() for loop in loops] == [None] * 3
    assert summary.written == names_in("run").total()
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert not any(parameter._post_accumulate_grad_hooks for parameter in model.parameters())


def test_a_placed_tensor_ends_without_python_code():
    """A Ctrl-C that came during such code would be lost."""
    tensor, called = ringdump.place(torch.zeros(2), [4], offset=[2]), []
    key = id(tensor)
    assert key in ringdump._places.marks
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    del tensor
    sys.setprofile(None)
    assert not called and key not in ringdump._places.marks
