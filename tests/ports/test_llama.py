"""SmolLM2-135M in transformers against stock llama.cpp."""

import functools

import numpy as np
import pytest

import ringdump

pytest.importorskip("gguf")

import llama
import torch

LAYERS = 30
LAYER_TWINS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "Qcur",
    "self_attn.k_proj": "Kcur",
    "self_attn.v_proj": "Vcur",
    "self_attn.o_proj": "attn_out",
    "self_attn": "attn_out",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_out",
    "mlp": "ffn_out",
    "": "l_out",
}
TWINS = {
    f"model.layers.{layer}.{module}".rstrip("."): f"{name}-{layer}"
    for layer in range(LAYERS)
    for module, name in LAYER_TWINS.items()
}
TWINS |= {"model.embed_tokens": "embd", "model.norm": "result_norm", "lm_head": "result_output"}
# llama.cpp fuses the activation with the product that follows it.
WITHOUT_TWIN = {f"model.layers.{layer}.mlp.act_fn" for layer in range(LAYERS)}


@pytest.fixture(scope="module")
def reference(smollm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    tokens = llama.tokenize(smollm)
    return functools.cache(lambda dtype: llama.dump_reference(folder / dtype, smollm, tokens, getattr(torch, dtype)))


@pytest.fixture(scope="module")
def healthy_port(smollm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("port")
    return functools.cache(lambda weight_type: llama.dump_port(folder / weight_type, smollm, weight_type))


def last_row(run, name):
    """llama.cpp's last layer keeps only that row. Its order is lost, because the port permutes Q and K."""
    values = run.get(name, kind="output", index=0, call=0)
    return np.sort(values.reshape(-1, values.shape[-1])[-1])


def test_each_twin_holds_the_values_of_the_reference(reference, healthy_port):
    original, port = ringdump.open(reference("float32")), ringdump.open(healthy_port("F32"))
    for name, twin in TWINS.items():
        expected = last_row(original, name)
        assert np.linalg.norm(last_row(port, twin) - expected) < 0.01 * np.linalg.norm(expected), name


def test_the_layers_tensors_pair_with_their_twins_and_with_no_others(reference, healthy_port):
    port = ringdump.open(healthy_port("F32"))
    pairs = ringdump.diff(reference("float32"), port, match="values")["pairs"]
    pairs = [(pair["name"], pair["other"]["name"]) for pair in pairs]
    assert [(name, other) for name, other in pairs if name in WITHOUT_TWIN] == []
    pairs = [(name, other) for name, other in pairs if name in TWINS]
    for name, other in pairs:  # The last layer's copy of a twin's last row is as good as the twin.
        np.testing.assert_array_equal(last_row(port, other), last_row(port, TWINS[name]), f"{name} with {other}")
    assert len({TWINS[name] for name, _ in pairs}) >= 0.95 * len(set(TWINS.values()))


@pytest.mark.parametrize("weight_type", llama.WEIGHT_TYPES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_healthy_port_is_close(reference, healthy_port, dtype, weight_type):
    answer = ringdump.diff(reference(dtype), healthy_port(weight_type), match="values")
    assert answer["verdict"] == "close", answer["summary"]


@pytest.mark.parametrize(
    ("weight_type", "mistake"),
    [
        *(("F32", mistake) for mistake in llama.MISTAKES),
        *(("Q8_0", mistake) for mistake in ["gate-up-swapped", "qk-not-permuted", "scaled-down"]),
    ],
)
def test_a_mistake_is_named_at_its_sublayer(reference, smollm, tmp_path, weight_type, mistake):
    port = llama.dump_port(tmp_path / "port", smollm, weight_type, mistake)
    answer = ringdump.diff(reference("float32"), port, match="values")
    assert answer["verdict"] == "different", answer["summary"]
    assert f"{answer['first']['name']}.".startswith(f"{llama.MISTAKES[mistake].module}."), answer["summary"]


def test_the_steps_of_cached_decoding_are_close_to_one_full_forward(smollm, tmp_path):
    port = llama.dump_port(tmp_path / "port", smollm, passes=4)
    tokens = llama.tokens_of(port)
    assert len(tokens) == len(llama.tokenize(smollm)) + 3
    answer = ringdump.diff(llama.dump_reference(tmp_path / "reference", smollm, tokens), port, match="values")
    assert answer["verdict"] == "close", answer["summary"]
    paired = {TWINS.get(pair["name"]) for pair in answer["pairs"]} - {None}
    assert len(paired) >= 0.95 * len(set(TWINS.values()))
