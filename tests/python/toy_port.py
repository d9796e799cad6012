"""A small transformer in NumPy, and the ways in which a port of it can lay out, round or spoil its tensors."""

import re

import numpy as np

import ringdump

WIDTH, HEADS, KV_HEADS, HEAD, HIDDEN, VOCABULARY = 64, 4, 2, 16, 96, 120
TOKENS = np.array([[7, 21, 99, 3, 54, 68, 12, 80, 35, 41]])


def make_weights(layers=4, seed=0):
    random = np.random.default_rng(seed)
    sizes = {"q": HEADS * HEAD, "k": KV_HEADS * HEAD, "v": KV_HEADS * HEAD, "o": WIDTH, "gate": HIDDEN, "up": HIDDEN}
    weights = {"embed": random.normal(0, 0.1, (VOCABULARY, WIDTH)), "head": random.normal(0, 0.1, (WIDTH, VOCABULARY))}
    for layer in range(layers):
        weights |= {f"{layer}.{name}": random.normal(0, 0.12, (WIDTH, size)) for name, size in sizes.items()}
        weights[f"{layer}.down"] = random.normal(0, 0.05, (HIDDEN, WIDTH))
        weights |= {f"{layer}.{name}": random.uniform(0.5, 1.5, WIDTH) for name in ("norm_a", "norm_b")}
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def quantise(weights):
    """As Q8_0 does."""

    def rounded(weight):
        blocks = weight.reshape(-1, 32)
        scales = np.abs(blocks).max(1, keepdims=True) / 127
        return (np.round(blocks / scales) * scales).reshape(weight.shape)

    return {name: rounded(weight) if weight.ndim == 2 else weight for name, weight in weights.items()}


def norm(x, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(epsilon))


def rotate(x, positions, base):
    angles = (positions[:, None, :, None] / base ** (np.arange(0, HEAD, 2) / HEAD)).astype(np.float32)
    x = x.reshape(*x.shape[:2], -1, HEAD).transpose(0, 2, 1, 3)
    low, high = x[..., : HEAD // 2], x[..., HEAD // 2 :]
    return np.concatenate(
        [low * np.cos(angles) - high * np.sin(angles), high * np.cos(angles) + low * np.sin(angles)], -1
    )


def attend(q, k, v, mask, base):
    positions = np.maximum(mask.cumsum(-1) - 1, 0)
    q, k = rotate(q, positions, base), rotate(k, positions, base).repeat(HEADS // KV_HEADS, 1)
    v = v.reshape(*v.shape[:2], -1, HEAD).transpose(0, 2, 1, 3).repeat(HEADS // KV_HEADS, 1)
    is_visible = np.tri(mask.shape[1], dtype=bool) & (mask[:, None, None] == 1)
    scores = np.where(is_visible, q @ k.swapaxes(-1, -2) / 4, np.float32(-1e9))
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return (shares / shares.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3).reshape(len(q), -1, WIDTH)


def forward(weights, tokens=TOKENS, mask=None, *, epsilon=1e-5, base=1e4, edit=lambda name, x: x):
    """Returns each tensor by its name, in order. `edit` may change one before the next op reads it."""
    tensors = {"input_ids": tokens} | ({} if mask is None else {"attention_mask": mask})
    mask = np.ones_like(tokens) if mask is None else mask

    def tap(name, x):
        tensors[name] = edit(name, x).astype(np.float32)
        return tensors[name]

    x = tap("embed", weights["embed"][tokens])
    for layer in range(sum(name.endswith(".q") for name in weights)):
        h = tap(f"layers.{layer}.norm_a", norm(x, epsilon) * weights[f"{layer}.norm_a"])
        q, k, v = (tap(f"layers.{layer}.{name}", h @ weights[f"{layer}.{name}"]) for name in "qkv")
        x = x + tap(f"layers.{layer}.o", attend(q, k, v, mask, base) @ weights[f"{layer}.o"])
        h = tap(f"layers.{layer}.norm_b", norm(x, epsilon) * weights[f"{layer}.norm_b"])
        gate, up = (tap(f"layers.{layer}.{name}", h @ weights[f"{layer}.{name}"]) for name in ("gate", "up"))
        active = tap(f"layers.{layer}.active", gate / (1 + np.exp(-gate)))
        x = tap(f"layers.{layer}.out", x + tap(f"layers.{layer}.down", active * up @ weights[f"{layer}.down"]))
    tap("logits", tap("final", norm(x, epsilon)) @ weights["head"])
    return tensors


def port_name(name):
    return re.sub(r"layers\.(\d+)\.(\w+)", r"\2-\1", name).upper()


def renamed(tensors):
    return {port_name(name): x for name, x in tensors.items()}


def numbered(tensors):
    """Names that say nothing of layers."""
    return {name if name == "input_ids" else f"t{number}": x for number, (name, x) in enumerate(tensors.items())}


def in_steps(tensors, ends):
    """The passes of cached decoding, which end at these tokens."""
    return [
        {name: x[:, start:end] for name, x in tensors.items()} for start, end in zip([0, *ends], ends, strict=False)
    ]


def write(path, passes):
    with ringdump.Dumper(path, arena_size="8MiB", staging_size="1MiB") as d:
        for step, tensors in enumerate([passes] if isinstance(passes, dict) else passes):
            d.step(step)
            for name, x in tensors.items():
                d.dump(name, x)
    return path
