"""`ringdump.onnx.run` on small graphs."""

import gc
import os
import shutil
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json
from faults import faults_of

import ringdump

X = np.array([[1, -2], [3, -4]], dtype=np.float32)
CHAIN = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    turned = Transpose(w)
    product = MatMul(x, turned)
    y = Relu(product)
}"""
PRODUCT = X @ np.array([[1, 3], [2, 4]], dtype=np.float32)


@pytest.fixture
def onnx():
    pytest.importorskip("onnxruntime")
    return pytest.importorskip("onnx")


def parse(onnx, graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "local": 1]> {graph}')


def run(onnx, graph, feeds=None, **options):
    onnx.save(parse(onnx, graph), "model.onnx")
    return ringdump.onnx.run("model.onnx", {"x": X} if feeds is None else feeds, "run", **options)


def listed(*keys):
    return [tuple(record[key] for key in keys) for record in cli_json("ls", "run")]


def test_the_packages_are_optional():
    code = "import sys; sys.modules['onnx'] = None; import ringdump; ringdump.onnx.run('m.onnx', {}, 'run')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ringdump.onnx needs `pip install onnx onnxruntime`" in done.stderr


def test_the_inputs_and_each_node_are_recorded_but_no_weights(onnx):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ringdump.DumpWarning)
        (y,) = run(onnx, CHAIN)
    np.testing.assert_array_equal(y, np.maximum(PRODUCT, 0))
    assert listed("name", "kind", "op_type") == [
        ("x", "input", ""),
        ("product", "output", "MatMul"),
        ("y", "output", "Relu"),
    ]
    np.testing.assert_array_equal(ringdump.open("run").get("product"), PRODUCT)
    assert cli_json("ls", "run")[-1]["attributes"]["tapping_change"] == 0


def test_options_select_records(onnx):
    run(onnx, CHAIN, include="product")
    assert listed("name") == [("x",), ("product",)]


def test_nodes_out_of_order_and_external_data(onnx):
    model = parse(onnx, CHAIN)
    model.graph.node.reverse()
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), "w"))
    Path("folder").mkdir()
    onnx.save(model, "folder/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert Path("folder/weights").stat().st_size == 16
    ringdump.onnx.run(Path("folder/model.onnx"), {"x": X}, "run")
    assert listed("name") == [("x",), ("product",), ("y",)]
    np.testing.assert_array_equal(ringdump.open("run").get("product"), PRODUCT)


def save_with_external_data(onnx, model, file, **options):
    for weight in model.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    onnx.save(model, file, save_as_external_data=True, size_threshold=0, **options)


def test_external_data_behind_links_as_in_the_hugging_face_cache(onnx):
    graph = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 3, 2, 4}, float[2, 2] v = {1, 1, 1, 1}> {
        product = MatMul(x, w)
        y = Add(product, v)
    }"""
    snapshot = Path("snapshots/1/onnx")
    snapshot.mkdir(parents=True)
    Path("blobs").mkdir()
    save_with_external_data(onnx, parse(onnx, graph), snapshot / "model.onnx", all_tensors_to_one_file=False)
    assert sorted(os.listdir(snapshot)) == ["model.onnx", "v", "w"]
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(f"blobs/{number}")
        file.symlink_to(f"../../../blobs/{number}")
    ringdump.onnx.run(snapshot / "model.onnx", {"x": X}, "run")
    np.testing.assert_array_equal(ringdump.open("run").get("y"), PRODUCT + 1)


def test_new_external_data_is_loaded_although_the_model_file_is_the_same(onnx):
    save_with_external_data(onnx, parse(onnx, CHAIN), "model.onnx", location="weights")
    with ringdump.Dumper("run") as d:
        ringdump.onnx.run("model.onnx", {"x": X}, d)
        np.eye(2, dtype=np.float32).tofile("new")
        os.replace("new", "weights")
        (y,) = ringdump.onnx.run("model.onnx", {"x": X}, d)
    np.testing.assert_array_equal(y, np.maximum(X, 0))
    np.testing.assert_array_equal(ringdump.open("run").get("product", step=1), X)


@pytest.mark.parametrize(("name", "most"), [("model.onnx", 2), ("epoch-{}.onnx", 8)])
def test_sessions_do_not_pile_up_and_a_model_in_use_is_not_loaded_again(onnx, monkeypatch, name, most):
    import onnxruntime

    loaded = []

    class NotedSession(onnxruntime.InferenceSession):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            loaded.append(weakref.ref(self))

    monkeypatch.setattr(onnxruntime, "InferenceSession", NotedSession)
    with ringdump.Dumper("run") as d:
        for epoch in range(10):
            onnx.save(parse(onnx, CHAIN), name.format(epoch))
            os.utime(name.format(epoch), (epoch, epoch))
            for _ in range(2):
                ringdump.onnx.run(name.format(epoch), {"x": X}, d)
    gc.collect()
    assert len(loaded) == 20
    assert sum(session() is not None for session in loaded) == most


def test_a_model_that_cannot_be_tapped_still_gives_its_outputs(onnx):
    import onnxruntime

    onnx.save(parse(onnx, CHAIN), "model.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"  # Only ONNX Runtime reads this format.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession("model.onnx", options)
    with pytest.warns(ringdump.DumpWarning) as caught, ringdump.Dumper("run") as d:
        for _ in range(3):
            np.testing.assert_array_equal(ringdump.onnx.run("model.ort", {"x": X}, d), [np.maximum(PRODUCT, 0)])
    assert sum("copy of the model could not be made" in str(warning.message) for warning in caught) == 1
    assert d.summary().skipped == 3


def test_the_outputs_are_the_same_whichever_call_behind_the_guard_fails(onnx):
    save_with_external_data(onnx, parse(onnx, CHAIN), "model.onnx", location="weights")

    def job(fault):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with ringdump.Dumper("run", arena_size="1MiB", staging_size="1MiB") as d:
                with fault.armed(only_behind_the_guard=True):
                    outputs = [ringdump.onnx.run("model.onnx", {"x": X}, d) for _ in range(2)]
                warned = len(caught)
        np.testing.assert_array_equal(outputs, [[np.maximum(PRODUCT, 0)]] * 2)
        summary = d.summary()
        assert warned <= 1
        assert summary.written == 6 or (summary.skipped and warned), fault.sites[-1]
        shutil.rmtree("run")

    for fault in faults_of(job):
        job(fault)
        assert fault.has_fired


def test_each_call_into_an_open_dumper_is_a_step(onnx):
    onnx.save(parse(onnx, CHAIN), "model.onnx")
    with ringdump.Dumper("run") as d:
        ringdump.onnx.run("model.onnx", {"x": X}, d)
        ringdump.onnx.run("model.onnx", {"x": 2 * X}, d)
        d.step(7)
        ringdump.onnx.run("model.onnx", {"x": X}, d)
        with pytest.raises(TypeError, match="open already"):
            ringdump.onnx.run("model.onnx", {"x": X}, d, data="stats")
    assert listed("step") == [(0,)] * 3 + [(1,)] * 3 + [(7,)] * 3
    np.testing.assert_array_equal(ringdump.open("run").get("product", step=1), 2 * PRODUCT)


def test_subgraphs_sequences_and_strings_are_skips(onnx):
    graph = """g (float[2, 2] x, bool flag) => (float[2, 2] y, string[2, 2] text) {
        sequence = SequenceConstruct(x, x)
        text = Cast<to = 8>(x)
        y = If(flag) <then_branch = a () => (float[2, 2] p) { p = Neg(x) },
                      else_branch = b () => (float[2, 2] q) { q = Abs(x) }>
    }"""
    with pytest.warns(ringdump.DumpWarning, match="3 skipped"):
        _, text = run(onnx, graph, {"x": X, "flag": np.array(True)})
    assert text[0, 0] == "1"
    np.testing.assert_array_equal(ringdump.open("run").get("y"), -X)
    events = cli("ls", "run", "--events").stdout
    for words in ["inside this If", "seq(tensor(float))", "tensor(string)"]:
        assert words in events


def test_the_nodes_of_a_local_function_are_recorded(onnx):
    graph = """g (float[2, 2] x) => (float[2, 2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (c) { b = Neg(a) c = Relu(b) }"""
    run(onnx, graph)
    assert listed("op_type") == [("",), ("Neg",), ("Relu",)]


def test_a_quantised_weight_is_named_where_it_is_used(onnx):
    graph = """g (float[2, 2] x) => (float[2, 2] y) <int8[2, 2] q = {1, 2, 3, 4}, float scale = {0.5}> {
        w = DequantizeLinear(q, scale)
        product = MatMul(x, w)
        y = Relu(product)
    }"""
    run(onnx, graph)
    assert [record.get("attributes", {}).get("weights") for record in cli_json("ls", "run")] == [None, "I8", None]


def test_rows_of_a_quantised_table_keep_its_type_when_they_are_widened(onnx):
    graph = """g (int64[2] x) => (float[2, 2] y) <int8[2, 2] q = {1, 2, 3, 4}, float scale = {0.5}> {
        rows = Gather(q, x)
        wide = DequantizeLinear(rows, scale)
        y = Relu(wide)
    }"""
    run(onnx, graph, {"x": np.array([1, 0])})
    weights = [record.get("attributes", {}).get("weights") for record in cli_json("ls", "run")]
    assert weights == [None, "I8", "I8", None]


def test_it_says_when_tapping_changes_the_result(onnx):
    """ONNX Runtime folds the Add into the Conv's bias, so the large numbers cancel before they can round x away."""
    graph = """g (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)
        <float[1, 1, 1, 1] w = {1}, float[1] up = {4194304}, float[1, 1, 1] down = {-4194304}> {
        raised = Conv(x, w, up)
        y = Add(raised, down)
    }"""
    with pytest.warns(ringdump.DumpWarning, match="tapping changed the output 'y' by a relative 0.11"):
        (y,) = run(onnx, graph, {"x": np.full((1, 1, 1, 1), 1.125, np.float32)})
    assert y.item() == 1.125
    assert ringdump.open("run").get("y").item() == 1
    assert cli_json("ls", "run")[-1]["attributes"]["tapping_change"] == 0.111


def test_bad_feeds_leave_no_run(onnx):
    with pytest.raises(ValueError, match="missing"):
        run(onnx, CHAIN, {})
    assert not Path("run").exists()
