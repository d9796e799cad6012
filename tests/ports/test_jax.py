"""GPT-2 in transformers against a JAX port that shares none of its names."""

import functools

import numpy as np
import pytest

import ringdump

pytest.importorskip("jax")

import jax_gpt2

TWINS = {
    "ln_1": {"pre_attention"},
    "attn.c_attn": {"q", "k", "v"},
    "attn.c_proj": {"attention_out"},
    "attn.resid_dropout": {"attention_out"},
    "attn": {"attention_out"},
    "ln_2": {"pre_ffn"},
    "mlp.c_fc": {"up"},
    "mlp.act": {"activated"},
    "mlp.c_proj": {"down"},
    "mlp.dropout": {"down"},
    "mlp": {"down"},
    "": {"stream"},
}

load_weights = functools.lru_cache(maxsize=1)(jax_gpt2.load_weights)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2") / "reference"
    try:
        logits = jax_gpt2.dump_reference(path)
    except OSError as error:
        pytest.skip(f"{jax_gpt2.MODEL} cannot be downloaded: {error}")
    yield path, logits
    load_weights.cache_clear()


def test_the_port_computes_what_the_reference_does(reference, tmp_path):
    _, logits = reference
    scores = jax_gpt2.dump_port(tmp_path / "port", load_weights("float32"))
    np.testing.assert_allclose(scores[..., : logits.shape[-1]], logits, rtol=1e-4)
    np.testing.assert_array_equal(ringdump.open(tmp_path / "port").get("scores"), scores)


def test_the_blocks_tensors_pair_with_their_twins_and_with_no_others(reference, tmp_path):
    jax_gpt2.dump_port(tmp_path / "port", load_weights("float32"))
    twins = {
        f"transformer.h.{layer}.{module}".rstrip("."): {f"blocks/{layer}/{name}" for name in names}
        for layer in range(jax_gpt2.LAYERS)
        for module, names in TWINS.items()
    }
    pairs = ringdump.diff(reference[0], tmp_path / "port", match="values")["pairs"]
    pairs = [(pair["name"], pair["other"]["name"]) for pair in pairs if pair["name"] in twins]
    assert [(name, other) for name, other in pairs if other not in twins[name]] == []
    assert len({other for _, other in pairs}) >= 0.95 * len(set().union(*twins.values()))


# The cases are grouped by dtype, so that each set of weights is loaded once.
@pytest.mark.parametrize(
    ("dtype", "mistake"),
    [
        *(("float32", mistake) for mistake in [None, *jax_gpt2.MISTAKES]),
        *(("bfloat16", mistake) for mistake in [None, "no-attention-scale", "missing-bias", "mask-off-by-one"]),
        ("float16", None),
    ],
)
def test_a_healthy_port_is_close_and_a_mistake_is_named_at_its_sublayer(reference, tmp_path, dtype, mistake):
    jax_gpt2.dump_port(tmp_path / "port", load_weights(dtype), mistake, compiled=mistake is None)
    answer = ringdump.diff(reference[0], tmp_path / "port", match="values")
    if mistake is None:
        assert answer["verdict"] == "close", answer["summary"]
        return
    assert answer["verdict"] == "different", answer["summary"]
    _, spoiled = jax_gpt2.MISTAKES[mistake]
    if spoiled.endswith(("attn", "mlp")):
        assert f"{answer['first']['name']}.".startswith(f"{spoiled}."), answer["summary"]
    else:
        assert answer["first"]["name"] == spoiled, answer["summary"]
