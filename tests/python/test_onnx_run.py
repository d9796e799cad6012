"""`ringdump.onnx.run` on small graphs."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, cli_json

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
    assert listed("name") == [("product",)]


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
    assert cli_json("ls", "run")[-1]["attributes"]["tapping_change"] == pytest.approx(1 / 9)


def test_bad_feeds_leave_no_run(onnx):
    with pytest.raises(ValueError, match="missing"):
        run(onnx, CHAIN, {})
    assert not Path("run").exists()
