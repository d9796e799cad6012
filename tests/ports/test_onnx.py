"""MiniLM in transformers against its published ONNX export, on a padded batch."""

import numpy as np
import pytest

import ringdump

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx_minilm

# Rounding to 16 bits or fewer magnifies what fusing changes.
pytestmark = pytest.mark.filterwarnings("ignore:tapping changed")

# Each of these modules of a layer has a twin, which is the last value in the export's scope of the same name.
TWINS = {
    "attention.self.query": "Add",
    "attention.self.key": "Add",
    "attention.self.value": "Add",
    "attention.output.dense": "Add",
    "attention.output.LayerNorm": "Add_1",
    "intermediate.dense": "Add",
    "intermediate.intermediate_act_fn": "Mul_1",
    "output.dense": "Add",
    "output.LayerNorm": "Add_1",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "reference"
    try:
        onnx_minilm.hf_hub_download(onnx_minilm.EXPORT, "onnx/model.onnx")
        return path, onnx_minilm.dump_reference(path)
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def test_the_export_computes_what_the_reference_does(reference, tmp_path):
    (hidden,) = onnx_minilm.dump_port(tmp_path / "port")
    np.testing.assert_allclose(hidden, reference[1], atol=1e-4)
    np.testing.assert_allclose(ringdump.open(tmp_path / "port").get("last_hidden_state"), hidden, atol=1e-4)


def test_the_layers_tensors_pair_with_their_twins_and_with_no_others(reference, tmp_path):
    onnx_minilm.dump_port(tmp_path / "port")
    port = ringdump.open(tmp_path / "port")
    twins = {
        f"encoder.layer.{layer}.{module}": f"/encoder/layer.{layer}/{module.replace('.', '/')}/{node}_output_0"
        for layer in range(6)
        for module, node in TWINS.items()
    }
    twins["encoder.layer.5.output.LayerNorm"] = "last_hidden_state"
    pairs = ringdump.diff(reference[0], tmp_path / "port", match="values")["pairs"]
    pairs = [(pair["name"], pair["other"]["name"]) for pair in pairs if pair["name"] in twins]
    for name, other in pairs:  # A reshaped or transposed copy of the twin is as good as the twin.
        np.testing.assert_array_equal(np.sort(port.get(other), None), np.sort(port.get(twins[name]), None), name)
    assert len({name for name, _ in pairs}) >= 0.95 * len(twins)


@pytest.mark.parametrize("port", [{}, {"half": True}, {"variant": "model_quantized"}], ids=["f32", "f16", "int8"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_healthy_export_is_close(reference, tmp_path, dtype, port):
    onnx_minilm.dump_reference(tmp_path / "reference", dtype)
    onnx_minilm.dump_port(tmp_path / "port", **port)
    answer = ringdump.diff(tmp_path / "reference", tmp_path / "port", match="values")
    assert answer["verdict"] == "close", answer["summary"]


@pytest.mark.parametrize("mistake", onnx_minilm.MISTAKES)
def test_a_mistake_is_named_at_its_sublayer(reference, tmp_path, mistake):
    onnx_minilm.dump_port(tmp_path / "port", mistake=mistake)
    answer = ringdump.diff(reference[0], tmp_path / "port", match="values")
    assert answer["verdict"] == "different", answer["summary"]
    _, spoiled = onnx_minilm.MISTAKES[mistake]
    assert f"{answer['first']['name']}.".startswith(f"{spoiled}."), answer["summary"]
