"""`ringdump.tap` under JAX's transforms."""

import functools
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json
from faults import Fault, faults_of

import ringdump
from ringdump import tap

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def listed():
    return [(record["step"], record["name"], record["call"]) for record in cli_json("ls", "run")]


def get(name, **place):
    return ringdump.open("run").get(name, **place)


def after_a_delay(jax, function):
    """On a CPU, a call that has taps returns early only if its input is still being computed."""

    @jax.jit
    def delay(x):
        square = jax.numpy.ones((256, 256)) * x.sum()
        return x + 0 * jax.lax.fori_loop(0, 100, lambda _, m: jax.numpy.tanh(m @ m), square)[0, 0]

    compiled = jax.jit(function)
    return lambda x: compiled(delay(x))


def test_taps_keep_their_steps_and_order_although_jit_runs_later(jax):
    f = after_a_delay(jax, lambda x: (tap("first", x), tap("second", x + 1)))
    f(X)  # It is compiled before there is a dumper.
    with ringdump.Dumper("run") as d:
        f(X)
        tap("eager", X)
        d.step()
        f(X + 1)
        d.step()
        f(X + 2)
        d.flush()
        assert len(listed()) == 7
        f(X + 3)
    pairs = [[(step, "first", call), (step, "second", call)] for step, call in [(0, 0), (1, 0), (2, 0), (2, 1)]]
    assert listed() == [*pairs[0], (0, "eager", 0), *pairs[1], *pairs[2], *pairs[3]]
    np.testing.assert_array_equal(get("first", step=1), X + 1)
    np.testing.assert_array_equal(get("second", step=2, call=1), X + 4)


def test_close_waits_for_work_that_another_thread_began(jax):
    f = after_a_delay(jax, lambda x: tap("x", x))
    results = []
    with ringdump.Dumper("run"):
        thread = threading.Thread(target=lambda: results.append(f(X)))
        thread.start()
        thread.join()
    assert listed() == [(0, "x", 0)]


@pytest.mark.parametrize("order", ["grad", "jit grad", "grad jit", "vmap grad", "grad vmap jit", "jit vmap jit grad"])
def test_a_transformed_function_gives_one_record_and_the_same_result(jax, order):
    def transformed(mark):
        def f(x):
            return jax.numpy.sin(mark("double", 2 * x))

        def grad(g):
            return jax.grad(lambda x: g(x).sum())

        for name in reversed(order.split()):
            f = {"grad": grad, "jit": jax.jit, "vmap": jax.vmap}[name](f)
        return f

    with ringdump.Dumper("run"):
        result = transformed(tap)(X)
    np.testing.assert_array_equal(result, transformed(lambda name, x: x)(X))
    assert listed() == [(0, "double", 0)]
    np.testing.assert_array_equal(get("double"), 2 * X, strict=True)


def test_vmap_puts_the_batches_first_and_the_outer_before_the_inner(jax):
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    with ringdump.Dumper("run"):
        jax.vmap(jax.vmap(jax.jit(lambda x: tap("x", x)), in_axes=1), in_axes=2)(cube)
    np.testing.assert_array_equal(get("x"), cube.transpose(2, 1, 0), strict=True)


@pytest.mark.parametrize("transform", ["none", "grad", "vmap"])
def test_each_turn_of_a_scan_is_a_call(jax, transform):
    def f(x):
        def turn(carry, _):
            return tap("carry", tap("before", carry) + x), None

        return jax.lax.scan(turn, x, length=3)[0].sum()

    with ringdump.Dumper("run"):
        jax.jit(f if transform == "none" else getattr(jax, transform)(f))(X)
    assert listed() == [(0, name, call) for call in range(3) for name in ("before", "carry")]
    np.testing.assert_array_equal(get("carry", call=2), 4 * X)


def hoisted():
    return [record["name"] for record in cli_json("ls", "run") if record.get("attributes", {}).get("hoisted")]


@pytest.mark.parametrize("policy", ["nothing_saveable", "everything_saveable"])
def test_a_checkpoint_repeats_no_tap(jax, policy):
    checkpoint = functools.partial(jax.checkpoint, policy=getattr(jax.checkpoint_policies, policy))

    def f(x):
        turns = jax.lax.while_loop(lambda n: n < 2, lambda n: tap("turn", n) + 1, 0)
        inner = checkpoint(jax.jit(lambda x: jax.numpy.sin(tap("inner", x * turns))))
        return jax.numpy.sin(tap("outer", inner(x))).sum()

    with ringdump.Dumper("run"):
        gradient = jax.jit(jax.grad(checkpoint(f)))(X)
    np.testing.assert_allclose(gradient, np.cos(np.sin(2 * X)) * np.cos(2 * X) * 2, rtol=1e-5)
    assert listed() == [(0, "turn", 0), (0, "turn", 1), (0, "inner", 0), (0, "outer", 0)]


@pytest.mark.parametrize("transform", ["none", "grad", "checkpoint"])
@pytest.mark.parametrize("wrapper", ["none", "jit", "custom_jvp"])
def test_a_tap_that_is_moved_out_of_a_scan_says_so(jax, transform, wrapper):
    def twice(x):
        return tap("twice", 2 * x)

    if wrapper == "custom_jvp":
        twice = jax.custom_jvp(plain := twice)
        twice.defjvp(lambda primals, tangents: (plain(*primals), 2 * tangents[0]))
    elif wrapper == "jit":
        twice = jax.jit(twice)

    def f(x):
        return jax.lax.scan(lambda carry, _: (twice(x) * twice(carry), None), x, length=3)[0].sum()

    with ringdump.Dumper("run"):
        jax.jit({"none": f, "grad": jax.grad(f), "checkpoint": jax.grad(jax.checkpoint(f))}[transform])(X)
    if transform == "none":
        assert (len(listed()), hoisted()) == (6, [])
    else:
        assert (len(listed()), hoisted()) == (4, ["twice"])
        assert cli_json("ls", "run")[0]["attributes"] == {"hoisted": True}


@pytest.mark.parametrize("flow", ["cond", "switch", "while"])
@pytest.mark.parametrize("rows_differ", [False, True])
def test_under_vmap_a_tap_that_some_rows_would_not_reach_is_a_skip(jax, flow, rows_differ):
    inside = jax.jit(lambda x: tap("inside", x + 1))

    def f(times, x):
        x = inside(x)  # JAX keeps this function's batched form, and finds it again within the branch.
        if flow == "cond":
            return jax.lax.cond(times > 0, inside, abs, x)
        if flow == "switch":
            return jax.lax.switch(times, [abs, inside, abs], x)
        return jax.lax.fori_loop(0, times, lambda _, x: inside(x), x)

    times = np.array([0, 1]) if rows_differ else np.array(1)
    with warnings.catch_warnings(record=True), ringdump.Dumper("run") as d:
        warnings.simplefilter("always")
        result = jax.jit(jax.vmap(f, in_axes=(0 if rows_differ else None, 0)))(times, X)
    np.testing.assert_array_equal(result, X + 1 + times[..., None])
    assert (d.summary().written, d.summary().skipped) == ((1, 1) if rows_differ else (2, 0))
    assert ("under vmap" in cli("ls", "run", "--events").stdout) == rows_differ


def test_the_results_are_the_same_whichever_call_of_ours_fails(jax):
    from ringdump import _jax

    def job(fault):
        def turn(carry, _):
            _jax.tap("carry", carry)
            return jax.lax.cond(True, jax.numpy.sin, abs, carry), None

        step = jax.jit(jax.vmap(jax.grad(lambda x: jax.lax.scan(turn, x, length=1)[0].sum())))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with ringdump.Dumper("run", arena_size="1MiB", staging_size="1MiB") as d:
                with fault.armed():
                    results = [step(X).block_until_ready() for _ in range(2)]
                warned = len(caught)
        np.testing.assert_allclose(results, [np.cos(X)] * 2, rtol=1e-6)
        summary = d.summary()
        assert warned <= 1
        assert summary.written == 2 or (summary.written + summary.skipped == 2 and warned), fault.sites[-1]
        shutil.rmtree("run")
        return fault

    assert "arrive" in {code.co_name for code, _ in job(Fault()).sites}
    for fault in faults_of(job, most=25):
        assert job(fault).has_fired


def test_a_constant_is_recorded_at_each_call_and_not_when_it_is_traced(jax):
    wide, half = X.astype(np.float64), jax.numpy.asarray(X, "bfloat16")
    f = jax.jit(lambda x: x + tap("wide", wide) + tap("half", half))
    with ringdump.Dumper("run"):
        jax.eval_shape(f, X)
        f(X)
        f(X)
    assert listed() == [(0, name, call) for call in range(2) for name in ("wide", "half")]
    np.testing.assert_array_equal(get("wide", call=1), wide, strict=True)
    np.testing.assert_array_equal(get("half", call=1), np.asarray(half), strict=True)


def test_a_random_key_is_recorded_as_its_bits(jax):
    with ringdump.Dumper("run"):
        key = jax.jit(lambda seed: tap("key", jax.random.key(seed)))(5)
    np.testing.assert_array_equal(get("key"), jax.random.key_data(key))


def test_what_is_no_array_is_a_skip_at_each_call(jax):
    f = jax.jit(lambda x: tap("odd", {"x": x}))
    with pytest.warns(ringdump.DumpWarning), ringdump.Dumper("run") as d:
        f(1)
        f(2)
    assert d.summary().skipped == 2


def run_script(code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_sharded_array_is_recorded_whole_even_at_exit(jax):
    code = """if True:
        import jax, numpy as np, ringdump
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ["rows"])
        x = jax.device_put(np.arange(4.0), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
        ringdump.Dumper("run")
        jax.jit(lambda x: ringdump.tap("x", x + 1))(x)
    """
    assert "out of order" in run_script(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    np.testing.assert_array_equal(get("x"), [1, 2, 3, 4])


def test_arrays_and_taps_on_several_devices(jax):
    script = Path(__file__).with_name("jax_on_devices.py")
    run_script(script.read_text(), JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    whole = np.arange(32, dtype=np.float32).reshape(4, 8)
    for name in ["rows", "grid", "copies", "tree.rows", "eager", "pmap"]:
        np.testing.assert_array_equal(get(name), whole, name, strict=True)
    assert get("tree.key").shape == (4, 2)
    blocks = whole.reshape(2, 2, 2, 4).transpose(0, 2, 1, 3)
    for name in ["both", "unjitted", "differentiated"]:
        np.testing.assert_array_equal(get(name), blocks, name, strict=True)
    np.testing.assert_array_equal(get("one"), blocks.sum(axis=0), strict=True)
    np.testing.assert_array_equal(get("none"), blocks.sum(axis=(0, 1)), strict=True)
    np.testing.assert_array_equal(get("unchecked"), [blocks.sum(axis=0)] * 2, strict=True)
    np.testing.assert_array_equal(get("turn", call=2), blocks + 2, strict=True)
    np.testing.assert_array_equal(get("half manual"), whole.reshape(2, 2, 8), strict=True)
    (record,) = ringdump.open("run").records(name="one")
    assert record["attributes"] == {"shard": {"shape": [2, 2, 4], "offset": [0, 0, 0]}, "mesh_axes": ["y"]}
    (record,) = ringdump.open("run").records(name="some")
    assert record["attributes"]["shard"] == {"shape": [2, 2, 2, 4], "offset": [1, 0, 0, 0]}
    np.testing.assert_array_equal(get(record), blocks[1:], strict=True)
    assert "scattered devices" in cli("ls", "run", "--events").stdout
    assert ringdump.diff("first", "second")["verdict"] == "identical"


def test_a_computation_that_fails_is_a_skip_and_the_run_still_closes(jax):
    code = """if True:
        import jax, ringdump
        delay = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, m: jax.numpy.tanh(m @ m), x))
        def f(x):
            return ringdump.tap("after", jax.pure_callback(lambda x: 1 / 0, x, ringdump.tap("before", x)))
        square = jax.numpy.ones((256, 256))
        f = jax.jit(f).lower(square).compile()
        with ringdump.Dumper("run") as d:
            f(delay(square))
            d.step()
            jax.jit(lambda x: ringdump.tap("later", x))(1.0)
    """
    run_script(code)
    assert listed() == [(0, "before", 0), (1, "later", 0)]
    assert "a JAX computation failed" in cli("ls", "run", "--events").stdout
