"""`info`, sorting, suggestions, pytrees, stacking and notebooks."""

import os
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json, flip_payload_byte, write_run

import ringdump

SMALL = {"arena_size": "8MiB", "staging_size": "1MiB"}


@pytest.fixture
def run():
    with ringdump.Dumper("run", **SMALL) as d:
        for step in (0, 1, 2, 7):
            d.step(step)
            d.dump("layers.0.mlp", np.full(2, step, np.float32), kind="output", model="Net")
            d.dump("count", np.arange(-step, 1))
        d.dump("loss", np.float32("nan"))
    return ringdump.open("run")


def test_info_says_what_a_run_holds(run):
    [info] = cli_json("info", "run")
    assert info["verdict"] == "complete"
    assert info["steps"] == [[0, 2], [7, 7]]
    assert info["models"] == ["Net"]
    assert info["kinds"]["output"] == {"records": 4, "nbytes": 32, "with_data": 4, "nonfinite": 0}
    assert info["totals"]["nonfinite"] == 1
    assert info == ringdump.info("run")
    assert "steps   0-2, 7\n" in cli("info", "run").stdout
    assert cli_json("info", "run", "--step", "1")[0]["totals"]["records"] == 2
    assert run.names == ["layers.0.mlp", "count", "loss"]
    assert run.steps == [0, 1, 2, 7]


def test_info_on_runs_that_are_empty_live_or_damaged(run):
    with ringdump.Dumper("empty", **SMALL):
        assert "still being written" in cli("info", "empty", status=3).stdout
    assert "holds no record" in cli("info", "empty").stdout
    Path("run/rank-00000/000001.safetensors").unlink()
    assert cli_json("info", "run", status=1)[0]["verdict"] == "damaged"
    cli("info", "nowhere", status=2)


def test_stats_sorts(run):
    assert [r["stats"]["max"] for r in cli_json("stats", "run", "--sort", "max")] == [7, 2, 1, 0, 0, 0, 0, 0, None]
    assert [r["stats"]["min"] for r in cli_json("stats", "run", "--sort", "min")][:3] == [-7, -2, -1]
    assert cli("stats", "run", "--sort", "nan").stdout.splitlines()[1].split()[2] == "loss"
    cli("stats", "run", "--sort", "colour", status=2)
    cli("stats", "run", "--sort", "l2", "--follow", status=2)


@pytest.mark.parametrize("typed, meant", [("layer.*", "layers.*"), ("*.mpl", "*.mlp"), ("mlp", "*mlp*")])
def test_a_pattern_that_matches_nothing_gets_a_suggestion(run, typed, meant):
    assert f"did you mean '{meant}'?" in cli("ls", "run", "--name", typed).stderr


def test_a_right_pattern_gets_no_suggestion(run):
    assert cli("ls", "run", "--name", "*.mlp", "--step", "5").stderr == "ringdump: no record matches\n"


def test_get_takes_a_record(run):
    assert run.get(run.records(name="count")[2]).tolist() == [-2, -1, 0]
    assert np.isnan(run.get(ringdump.nan(run)["first"]))
    write_run("other", [{"x": np.ones(2)}])
    with pytest.raises(ringdump.MissingRecordError):
        ringdump.open("other").get(run.records()[0])
    with pytest.raises(TypeError):
        run.get(run.records()[0], step=1)


def test_stack_passes_over_no_step(run):
    assert run.stack("layers.0.mlp").tolist() == [[0, 0], [1, 1], [2, 2], [7, 7]]
    assert run.stack("layers.0.mlp", [7, 1, 7])[:, 0].tolist() == [7, 1, 7]
    with pytest.raises(ringdump.MissingRecordError):
        run.stack("layers.0.mlp", range(4))
    with pytest.raises(ValueError, match=r"\(2,\) at step 1"):
        run.stack("count")


def test_stack_fills_an_earlier_result(run):
    rows = run.stack("layers.0.mlp", [0, 1])
    assert run.stack("layers.0.mlp", [7, 2], out=rows) is rows
    assert rows.tolist() == [[7, 7], [2, 2]]
    with pytest.raises(ValueError, match=r"out must be .* \(3, 2\)"):
        run.stack("layers.0.mlp", [0, 1, 2], out=rows)


def test_stack_does_not_pick_a_rank():
    for rank in range(2):
        write_run("run", [{"x": 0.0}, {"x": float(rank)}], rank=rank)
    run = ringdump.open("run")
    assert run.stack("x", rank=1).tolist() == [0, 1]
    with pytest.raises(ValueError, match="differs between ranks"):
        run.stack("x")


def test_dump_takes_pytrees():
    @dataclass
    class State:
        moments: object

    pair = namedtuple("Pair", "mu nu")(np.ones(2), 3)
    with ringdump.Dumper("run", **SMALL) as d:
        assert d.dump("opt", {"state": State(pair), "layers": [np.zeros(1), None, np.ones(1)]})
        with pytest.raises(TypeError, match=r"'bad\.text' is a str"):
            d.dump("bad", {"x": np.ones(1), "text": "no"})
        with pytest.raises(ValueError, match="both be named"):
            d.dump("bad", {"a.b": 1, "a": {"b": 2}})
        with pytest.raises(ValueError, match="holds no tensor"):
            d.dump("bad", {})
    run = ringdump.open("run")
    assert run.names == ["opt.state.moments.mu", "opt.state.moments.nu", "opt.layers.0", "opt.layers.2"]
    assert run.get("opt.state.moments.nu") == 3


def test_a_bad_leaf_keeps_the_whole_tree_out():
    import torch

    bad_leaves = {
        "sparse": torch.eye(2).to_sparse(),
        "meta": torch.ones(2, device="meta"),
        "text": np.array(["a"]),
        "deep": np.ones([1] * 32),
        "deep_torch": torch.ones([1] * 32),
    }
    with ringdump.Dumper("run", exclude="spared.sparse", **SMALL) as d:
        for key, leaf in bad_leaves.items():
            with pytest.raises((TypeError, ValueError), match=f"'tree.{key}' cannot be dumped"):
                d.dump("tree", {"good": torch.ones(2), key: leaf})
        with pytest.raises(ValueError, match="null character"):
            d.dump("tree", {"good": torch.ones(2), "a\0b": 1})
        assert d.dump("spared", {"good": torch.ones(2), "sparse": bad_leaves["sparse"]})
    assert ringdump.open("run").names == ["spared.good"]


def test_dump_takes_the_pytree_nodes_of_torch():
    from torch.utils import _pytree

    class Numbered:
        pass

    class Keyed:
        pass

    _pytree.register_pytree_node(Numbered, lambda node: ([1, 2], None), None)
    keyed = [(_pytree.GetAttrKey("a"), Numbered()), (_pytree.MappingKey("b"), 3)]
    _pytree.register_pytree_node(Keyed, None, None, flatten_with_keys_fn=lambda node: (keyed, None))
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("x", Keyed())
    run = ringdump.open("run")
    assert {name: run.get(name) for name in run.names} == {"x.a.0": 1, "x.a.1": 2, "x.b": 3}


def test_dump_takes_the_pytree_nodes_of_jax():
    tree_util = pytest.importorskip("jax.tree_util")

    class Numbered:
        pass

    @dataclass
    class State:
        moments: object
        label: str

    tree_util.register_pytree_node(Numbered, lambda node: ([1, None, 2], None), lambda *parts: Numbered())
    tree_util.register_dataclass(State, data_fields=["moments"], meta_fields=["label"])
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("x", State(Numbered(), "no tensor"))
        for leaf in (None, object()):
            with pytest.raises(TypeError, match="neither a NumPy array"):
                d.dump("bad", leaf)
    run = ringdump.open("run")
    assert {name: run.get(name) for name in run.names} == {"x.moments.0": 1, "x.moments.2": 2}


def test_a_notebook_in_a_real_kernel(monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, os.path.abspath("jupyter"))
    kernel, client = manager.start_new_kernel()

    def cell(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == "ok", reply
        return next((m["content"]["data"] for m in messages if m["msg_type"] == "execute_result"), None)

    try:
        cell("import ringdump, torch; model = torch.nn.Linear(2, 2)")
        for _ in range(2):
            assert "open: 0 records" in cell(f"d = ringdump.attach(model, 'run', **{SMALL}); d")["text/plain"]
            assert cell("model(torch.ones(2)); len(ringdump.open('run').records())")["text/plain"] == "2"
        assert cell("d.close()")["text/plain"].startswith("<Summary of rank 0: 2 records written")
        assert cell("ringdump.open('run')")["text/plain"].endswith("4 records of steps 0 to 0, complete>")
        assert cell("ringdump.info('run')")["text/plain"].startswith("run holds 2 records")
        assert cell("ringdump.report('run', output='page.html')")["text/html"].startswith("<iframe")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_stack_warns_of_rows_from_an_earlier_attempt():
    write_run("run", [{"x": np.ones(2)}] * 3)
    write_run("run", [{}, {}, {"x": np.zeros(2)}])
    with pytest.warns(UserWarning, match=r"attempts \[0, 1\]"):
        assert ringdump.open("run").stack("x")[:, 0].tolist() == [1, 1, 0]


def test_a_list_of_numbers_inside_a_tree_is_refused():
    with ringdump.Dumper("run") as d, pytest.raises(TypeError, match=r"'batch\.ids' is a plain list"):
        d.dump("batch", {"x": np.ones(2), "ids": [1, 2, 3]})
    assert d.summary().written == 0


def test_a_long_stack_is_read_ahead_and_still_checked():
    rows = np.random.default_rng(0).integers(0, 256, (12, 3 * 2**20 + 5), dtype="u1")
    write_run("run", [{"x": row} for row in rows])
    assert np.array_equal(ringdump.open("run").stack("x"), rows)
    with ringdump.Dumper("one") as d:
        d.dump("x", rows)
    assert np.array_equal(ringdump.open("one").get("x"), rows)
    flip_payload_byte("one")
    with pytest.raises(OSError, match="damaged"):
        ringdump.open("one").get("x")
