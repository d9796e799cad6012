"""A port of SmolLM2-135M to llama.cpp, with mistakes that can be planted in it, and the runs of both sides."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import load_file

import ringdump

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The old lighthouse keeper climbed the stairs and looked at the"
COMMAND = Path(os.environ.get("RINGDUMP_BUILD", Path(__file__).resolve().parents[2] / "build"), "ringdump")
COMPLETION = Path(os.environ.get("RINGDUMP_LLAMA_CPP", ""), "bin/llama-completion")
WEIGHT_TYPES = ["F32", "F16", "BF16", "Q8_0"]

LAYER_WEIGHTS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def download():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))


def interleave(weight, heads):
    """transformers rotates the two halves of a head against each other, and llama.cpp rotates neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


class Port:
    """The settings and weights that go into a GGUF file. `depth` keeps only the first layers."""

    def __init__(self, folder, depth=None):
        self.config = json.loads((folder / "config.json").read_text())
        self.config["num_hidden_layers"] = depth or self.config["num_hidden_layers"]
        self.tokenizer = json.loads((folder / "tokenizer.json").read_text())
        self.source = load_file(folder / "model.safetensors")
        self.weights = {"token_embd": self.original("embed_tokens"), "output_norm": self.original("norm")}
        heads = {"attn_q": self.config["num_attention_heads"], "attn_k": self.config["num_key_value_heads"]}
        for layer in range(self.config["num_hidden_layers"]):
            for name, module in LAYER_WEIGHTS.items():
                weight = self.original(f"layers.{layer}.{module}")
                self.weights[f"blk.{layer}.{name}"] = interleave(weight, heads[name]) if name in heads else weight

    def original(self, module):
        return self.source[f"model.{module}.weight"].float().numpy()

    def write(self, path, weight_type="F32"):
        writer = gguf.GGUFWriter(path, "llama")
        self.add_settings(writer)
        self.add_tokenizer(writer)
        for name, weight in self.weights.items():
            stored_type = gguf.GGMLQuantizationType[weight_type if weight.ndim == 2 else "F32"]
            stored = gguf.quantize(np.ascontiguousarray(weight), stored_type)
            writer.add_tensor(f"{name}.weight", stored, raw_dtype=stored_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def add_settings(self, writer):
        config = self.config
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])

    def add_tokenizer(self, writer):
        vocabulary = self.tokenizer["model"]["vocab"]
        tokens = sorted(vocabulary, key=vocabulary.get)
        special = {token["content"] for token in self.tokenizer["added_tokens"]}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
        writer.add_token_merges(self.tokenizer["model"]["merges"])
        writer.add_bos_token_id(self.config["bos_token_id"])
        writer.add_eos_token_id(self.config["eos_token_id"])
        writer.add_add_bos_token(False)


def set_config(**settings):
    return lambda port: port.config.update(settings)


def swap(first, second):
    return lambda port: port.weights.update({first: port.weights[second], second: port.weights[first]})


def replace(name, other):
    return lambda port: port.weights.update({name: port.weights[other]})


def change(name, function):
    return lambda port: port.weights.update({name: function(port.weights[name])})


def skip_interleave(layer):
    def plant(port):
        for name in ["attn_q", "attn_k"]:
            port.weights[f"blk.{layer}.{name}"] = port.original(f"layers.{layer}.{LAYER_WEIGHTS[name]}")

    return plant


@dataclass
class Mistake:
    layer: int
    sublayer: str  # The module of that layer in transformers whose results are the first to be wrong.
    plant: Callable[[Port], None]

    @property
    def module(self):
        return f"model.layers.{self.layer}.{self.sublayer}"


MISTAKES = {
    "norm-epsilon": Mistake(0, "input_layernorm", set_config(rms_norm_eps=1e-6)),
    "rope-base": Mistake(0, "self_attn", set_config(rope_theta=10000)),
    "qk-not-permuted": Mistake(7, "self_attn", skip_interleave(7)),
    "gate-up-swapped": Mistake(12, "mlp", swap("blk.12.ffn_gate", "blk.12.ffn_up")),
    "transposed-output": Mistake(4, "self_attn", change("blk.4.attn_output", np.transpose)),
    "scaled-down": Mistake(17, "mlp", change("blk.17.ffn_down", lambda weight: weight * 1.25)),
    "neighbours-up": Mistake(21, "mlp", replace("blk.21.ffn_up", "blk.20.ffn_up")),
    "wrong-norm": Mistake(9, "post_attention_layernorm", replace("blk.9.ffn_norm", "blk.9.attn_norm")),
    "kv-swapped": Mistake(25, "self_attn", swap("blk.25.attn_k", "blk.25.attn_v")),
    "norm-plus-one": Mistake(2, "input_layernorm", change("blk.2.attn_norm", lambda weight: weight + 1)),
}


def completion(model_file, *options, passes=1, prompt=PROMPT, device="none"):
    """The first pass takes the prompt, and each later one takes the token that was just generated."""
    fixed = ["-no-cnv", "--temp", "0", "--ctx-size", "256", "--threads", "1"]
    return [COMPLETION, "-m", model_file, "-p", prompt, "-n", str(passes), "--device", device, *fixed, *options]


def execute(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def dump(run, command, *settings):
    return execute([COMMAND, "run", "-o", run, *(f"--set={setting}" for setting in settings), "--", *command])


def dump_port(run, folder, weight_type="F32", mistake=None, passes=1):
    port = Port(folder)
    if mistake:
        MISTAKES[mistake].plant(port)
    model_file = port.write(Path(f"{run}.gguf"), weight_type)
    try:
        dump(run, completion(model_file, passes=passes))
    finally:
        model_file.unlink()
    return run


def tokens_of(path):
    """The tokens that all the passes of a port's run took in."""
    run = ringdump.open(path)
    return [int(token) for step in run.steps for token in run.get("inp_tokens", step=step).ravel()]


def tokenize(folder, prompt=PROMPT):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prompt).ids


def dump_reference(run, folder, tokens, dtype=torch.float32):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    with ringdump.attach(model, run, include="*"), torch.no_grad():
        model(input_ids=torch.tensor([tokens]), use_cache=False)
    return run
