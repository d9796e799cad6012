"""`diff TRAINER ENGINE --match values` on SmolLM2-135M, with transformers as the trainer. pairs.py makes the runs."""

import pytest

import ringdump

EAGER = (
    "f32",
    "left_padded",
    "bf16",
    "bf16_engine_f32_trainer",
    "chunked_samples",
    "prefix_cached",
    "preempted",
    "iterations",
)
COMPILED = ("compiled_f32", "compiled_bf16")
TOKENS = "LlamaForCausalLM"  # The model's own input.

# The trainer's first tensor that differs is this one, or lies within this module.
FAULTS = {
    "never_synced": "model.embed_tokens",
    "last_bucket_lost": "model.layers.20.input_layernorm",
    "norms_not_synced": "model.layers.0.input_layernorm",
    "one_weight_missed": "model.layers.11.mlp.down_proj",
    "final_norm_stale": "model.norm",
    "head_untied": "logprobs",
    "keys_and_values_swapped": "model.layers.7.self_attn",
    "lora_dropped": "model.layers.12.self_attn",
    "stale_prefix_cache": "model.layers.15.self_attn",
    "rope_theta": "model.layers.0.self_attn",
    "rope_interleaved": "model.layers.0.self_attn",
    "attention_scale": "model.layers.9.self_attn",
    "norm_epsilon": "model.layers.0.input_layernorm",
    "dropout_left_on": "model.layers.0.self_attn",
    "positions_count_padding": "model.layers.0.self_attn",
    "mask_forgotten": TOKENS,
    "first_token_added": TOKENS,
    "temperature_ignored": "logprobs",
    "temperature_only_in_trainer": "logprobs",
    "logprobs_shifted": "logprobs",
}


@pytest.fixture
def pair(done, folder):
    def made(name):
        names = COMPILED if name in COMPILED else (*EAGER, *FAULTS)
        done("pairs.py", names, compiles=name in COMPILED)(name)
        return folder / name / "trainer", folder / name / "engine"

    return made


def tables_of(path, index):
    run = ringdump.open(path)
    return [run.get(record) for record in run.records(kind="rows") if record["index"] == index]


@pytest.mark.parametrize("name", [*EAGER, *COMPILED])
def test_a_healthy_pair_is_close(pair, name):
    answer = ringdump.diff(*pair(name), match="values")
    assert answer["verdict"] == "close", answer["summary"]
    assert answer["sequences"]["compared_b"] == answer["sequences"]["b"]
    assert answer["logprobs"]["noise"]


@pytest.mark.parametrize(("name", "place"), FAULTS.items())
def test_a_fault_is_found_where_it_was_planted(pair, name, place):
    answer = ringdump.diff(*pair(name), match="values")
    assert answer["verdict"] == "different", answer["summary"]
    assert f"{answer['first']['name']}.".startswith(f"{place}."), answer["summary"]


def test_the_engines_did_chunk_and_cache_and_preempt(pair):
    assert max(map(len, tables_of(pair("chunked_samples")[1], 0))) == 8
    assert [len(table) for table in tables_of(pair("prefix_cached")[1], 1)] == [32]
    assert sum((table[:, 1] == 0).sum() for table in tables_of(pair("preempted")[1], 0)) == 3


def test_vllms_compile_cache_is_neither_read_nor_written(pair, folder):
    assert "model.layers.1.mlp.down_proj" in ringdump.open(pair("compiled_bf16")[1]).names
    cached = list((folder / "cache").rglob("rank_*/model"))
    assert len(cached) == 1  # From the engine that ran without ringdump.
