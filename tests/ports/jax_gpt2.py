"""GPT-2 in JAX, as someone might port it: with its own names and layouts, and with mistakes that can be planted."""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import ringdump

MODEL = "openai-community/gpt2"
TOKENS = np.array([[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 11, 290, 788]], dtype=np.int32)
LAYERS = 12
HEADS = 12
WIDTH = 768
PADDED_VOCABULARY = 50304

# Each mistake has the layer that it is planted in, or None for all, and the first module of the reference it spoils.
MISTAKES = {
    "no-attention-scale": (None, "transformer.h.0.attn"),
    "exact-gelu": (None, "transformer.h.0.mlp"),
    "transposed-weight": (5, "transformer.h.5.attn"),
    "missing-bias": (7, "transformer.h.7.mlp"),
    "norm-epsilon": (None, "transformer.h.0.ln_1"),
    "unbiased-variance": (None, "transformer.h.0.ln_1"),
    "mask-off-by-one": (3, "transformer.h.3.attn"),
    "positions-off-by-one": (None, "transformer.wpe"),
    "residual-from-norm": (9, "transformer.h.9"),
    "heads-split-wrongly": (2, "transformer.h.2.attn"),
    "rms-norm": (6, "transformer.h.6.ln_2"),
    "keys-and-values-swapped": (10, "transformer.h.10.attn"),
}


def load_weights(dtype):
    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    table = stored["wte.weight"]
    stored["wte.weight"] = np.pad(table, ((0, PADDED_VOCABULARY - len(table)), (0, 0)))
    return {name: jnp.asarray(stored.pop(name), dtype) for name in list(stored) if not name.endswith(".attn.bias")}


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def norm(x, weights, name, mistake):
    wide = x.astype(jnp.float32)
    if mistake != "rms-norm" or not name.endswith("ln_2"):
        wide -= wide.mean(-1, keepdims=True)
    count = WIDTH - 1 if mistake == "unbiased-variance" else WIDTH
    epsilon = 1e-6 if mistake == "norm-epsilon" else 1e-5
    wide *= jax.lax.rsqrt((wide * wide).sum(-1, keepdims=True) / count + epsilon)
    return (wide * weights[f"{name}.weight"] + weights[f"{name}.bias"]).astype(x.dtype)


def attention(x, weights, tap, mistake):
    batch, length, _ = x.shape

    def project(name, part):
        columns = slice(part * WIDTH, (part + 1) * WIDTH)
        y = x @ weights["attn.c_attn.weight"][:, columns] + weights["attn.c_attn.bias"][columns]
        if mistake == "heads-split-wrongly":
            return tap(name, y.reshape(batch, HEADS, length, -1))
        return tap(name, y.reshape(batch, length, HEADS, -1).transpose(0, 2, 1, 3))

    q, k, v = project("q", 0), project("k", 1), project("v", 2)
    if mistake == "keys-and-values-swapped":
        k, v = v, k
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    if mistake != "no-attention-scale":
        scores /= (WIDTH // HEADS) ** 0.5
    visible = jnp.tri(length, k=1 if mistake == "mask-off-by-one" else 0, dtype=bool)
    probabilities = tap("probabilities", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)).astype(x.dtype))
    mixed = tap("mixed", probabilities @ v).transpose(0, 2, 1, 3).reshape(x.shape)
    matrix = weights["attn.c_proj.weight"]
    if mistake == "transposed-weight":
        matrix = matrix.T
    return tap("attention_out", mixed @ matrix + weights["attn.c_proj.bias"])


def feed_forward(x, weights, tap, mistake):
    up = tap("up", linear(x, weights, "mlp.c_fc"))
    activated = jax.nn.gelu(up.astype(jnp.float32), approximate=mistake != "exact-gelu")
    activated = tap("activated", activated.astype(x.dtype))
    if mistake == "missing-bias":
        return tap("down", activated @ weights["mlp.c_proj.weight"])
    return tap("down", linear(activated, weights, "mlp.c_proj"))


def block(x, weights, layer, mistake):
    def tap(name, value):
        return ringdump.tap(f"blocks/{layer}/{name}", value)

    normed = tap("pre_attention", norm(x, weights, "ln_1", mistake))
    x = tap("middle", x + attention(normed, weights, tap, mistake))
    normed = tap("pre_ffn", norm(x, weights, "ln_2", mistake))
    residual = normed if mistake == "residual-from-norm" else x
    return tap("stream", residual + feed_forward(normed, weights, tap, mistake))


def forward(weights, tokens, mistake=None):
    ringdump.tap("token_ids", tokens)
    positions = jnp.arange(tokens.shape[1]) + (mistake == "positions-off-by-one")
    words = ringdump.tap("embed/words", weights["wte.weight"][tokens])
    places = ringdump.tap("embed/places", weights["wpe.weight"][positions])
    x = ringdump.tap("embed/sum", words + places)
    for layer in range(LAYERS):
        prefix = f"h.{layer}."
        own = {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}
        is_planted = mistake is not None and MISTAKES[mistake][0] in (None, layer)
        x = block(x, own, layer, mistake if is_planted else None)
    x = ringdump.tap("final_norm", norm(x, weights, "ln_f", None))
    return ringdump.tap("scores", x @ weights["wte.weight"].T)


def dump_port(path, weights, mistake=None, compiled=True):
    """Without jit, JAX compiles each operation once for all the ports, which is far quicker."""
    function = jax.jit(forward, static_argnums=2) if compiled else forward
    with ringdump.Dumper(path):
        return function(weights, jnp.asarray(TOKENS), mistake)


def dump_reference(path):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    with ringdump.attach(model, path, include="*"), torch.no_grad():
        return model(input_ids=torch.tensor(TOKENS, dtype=torch.int64), use_cache=False).logits.numpy()
