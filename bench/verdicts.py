"""How often `diff` is right: healthy pairs and planted mistakes, on pretrained models, forward and backward.

The reference computes in f32. Each port computes in f32 with other sums, in bf16, or with Q8_0's rounding.
"""

import argparse
import copy
import re
import shutil
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import nn
from torch.nn import functional

import ringdump

MODELS = {
    "bert": "intfloat/e5-small-v2",
    "t5": "google-t5/t5-small",
    "dinov2": "facebook/dinov2-small",
    "whisper": "openai/whisper-tiny",
    "wav2vec2": "facebook/wav2vec2-base-960h",
}
PRECISIONS = ("f32", "bf16", "q8_0")
TEXTS = (
    "The ferry was late again, so we walked along the harbour and counted the gulls on each roof.",
    "Preheat the oven, mix the flour with two eggs, and leave the dough to rest for an hour or so.",
    "Prices rose by 3.2% in March, which was less than the central bank had feared at its last meeting.",
    "Could you tell me why my program crashes whenever the list of customers is empty?",
)
MOST_TRAINED_ELEMENTS = 3_000_000  # A larger table is frozen, to keep the runs small.


def load(architecture):
    model = transformers.AutoModel.from_pretrained(MODELS[architecture], dtype=torch.float32).eval()
    if architecture == "whisper":  # Two seconds of sound, in place of thirty.
        positions = model.encoder.embed_positions
        positions.weight, positions.num_embeddings = nn.Parameter(positions.weight[:100].clone()), 100
        model.encoder.config.max_source_positions = 100
    if architecture == "wav2vec2":
        del model.encoder.layers[4:]
    for weight in model.parameters():
        weight.requires_grad_(weight.numel() <= MOST_TRAINED_ELEMENTS)
    return model


def inputs_of(architecture, number):
    generator = torch.Generator().manual_seed(number)

    def smooth(coarse, size):
        noise = torch.randn(*coarse, generator=generator)
        return functional.interpolate(noise, size=size, mode="bicubic" if len(coarse) == 4 else "linear")

    if architecture == "dinov2":
        return {"pixel_values": smooth((1, 3, 9, 9), 84)}
    if architecture == "wav2vec2":
        return {"input_values": smooth((1, 1, 2000), 8000)[0]}
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[architecture])
    ids, next_ids = (torch.tensor([tokenizer(TEXTS[(number + i) % len(TEXTS)]).input_ids]) for i in (0, 1))
    if architecture == "whisper":
        return {"input_features": smooth((1, 80, 40), 200) / 2, "decoder_input_ids": ids, "use_cache": False}
    return {"input_ids": ids} | ({"decoder_input_ids": next_ids, "use_cache": False} if architecture == "t5" else {})


def q8_0(x):
    blocks = x.detach().reshape(-1, 32)
    scale = blocks.abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
    return ((blocks / scale).round() * scale).view(x.shape)


def in_halves(linear, x):
    half = linear.in_features // 2
    first = functional.linear(x[..., :half], linear.weight[:, :half], linear.bias)
    return first + functional.linear(x[..., half:], linear.weight[:, half:])


def port_of(model, precision, uses_autocast):
    port = copy.deepcopy(model)
    for module in port.modules():
        if precision == "f32" and isinstance(module, nn.Linear):
            module.forward = partial(in_halves, module)
        if precision == "q8_0" and isinstance(module, (nn.Linear, nn.Embedding)):
            module.weight.data = q8_0(module.weight)
        if precision == "q8_0" and isinstance(module, nn.Linear):
            module.register_forward_pre_hook(lambda _, args: (args[0] + (q8_0(args[0]) - args[0].detach()),))
    return port.bfloat16() if precision == "bf16" and not uses_autocast else port


def dump(path, model, inputs, uses_autocast=False):
    dtype = next(model.parameters()).dtype
    inputs = {key: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for key, x in inputs.items()}
    shutil.rmtree(path, ignore_errors=True)
    model.zero_grad()
    with ringdump.attach(model, path, include="*", arena_size="32MiB", on_nonfinite="ignore"):
        with torch.autocast("cpu", torch.bfloat16, enabled=uses_autocast):
            hidden = model(**inputs).last_hidden_state.float().flatten(0, -2)
        functional.cross_entropy(hidden, torch.arange(len(hidden)) * 7 % hidden.shape[1]).backward()
    return path


def changing_output(change):
    def plant(module):
        forward = module.forward
        module.forward = lambda x: change(forward(x))

    return plant


def changing_gradient(change):
    """The module's backward gets the right gradient, and changes it before use."""

    def plant(module):
        def forward(x, forward=module.forward):
            y = forward(x)
            y.register_hook(change)
            return y.clone()

        module.forward = forward

    return plant


def changing_weight(change):
    return lambda module: module.weight.data.copy_(change(module.weight.data.clone()))


def changing_weights_gradient(change):
    return lambda module: module.weight.register_hook(change)


def without_first_eighth(x):
    return x * (torch.arange(x.shape[-1]) >= x.shape[-1] // 8)


def is_linear(module):
    return isinstance(module, nn.Linear)


def is_square(module):
    return is_linear(module) and module.in_features == module.out_features


def is_widening(module):
    return is_linear(module) and module.in_features < module.out_features


def is_narrowing(module):
    return is_linear(module) and module.in_features > module.out_features


def is_norm(module):
    return type(module).__name__.endswith("LayerNorm")


def shift_by_a_bias(y):
    return y + 0.2 * y.detach().abs().mean() * torch.arange(y.shape[-1]).cos().to(y.dtype)


# Where each mistake can be made, and how.
MISTAKES = {
    "transposed weight": (is_square, changing_weight(lambda w: w.T)),
    "wrong bias": (is_narrowing, changing_output(shift_by_a_bias)),
    "wrong scale": (is_linear, changing_output(lambda y: y * 1.2)),
    "norm without its weight": (is_norm, changing_weight(torch.ones_like)),
    "lost head": (is_square, changing_output(without_first_eighth)),
    "tokens off by one": (is_narrowing, changing_output(lambda y: y.roll(1, -2))),
    "clamp": (is_widening, changing_output(lambda y: y.clamp(max=y.detach()[y > 0].median()))),
    "gradient's sign": (is_linear, changing_gradient(torch.neg)),
    "gradient halved": (is_norm, changing_gradient(lambda g: g / 2)),
    "gradient lacks a token": (
        is_widening,
        changing_gradient(lambda g: g * (torch.arange(g.shape[1]) % 4 > 0)[:, None]),
    ),
    "weight's gradient doubled": (is_linear, changing_weights_gradient(lambda g: g * 2)),
    "weight's gradient lacks columns": (is_narrowing, changing_weights_gradient(without_first_eighth)),
}


def layer_of(name):
    found = re.match(r".*?(?:layers?|block)\.\d+", name)
    return found and found[0]


def is_right_layer(answer, planted):
    """A wrong backward first shows in the gradient of its input, which may be the output of the layer before."""
    first = answer["first"]
    if not first or not (layer := layer_of(first["name"])):
        return False
    stem, _, number = layer_of(planted).rpartition(".")
    return layer == layer_of(planted) or (first["kind"] == "grad_output" and layer == f"{stem}.{int(number) - 1}")


def trials(folder, architecture, seed):
    """Yields a title, the two runs, and the module with the mistake or None."""
    model, random = load(architecture), torch.Generator().manual_seed(seed)
    mistakes = list(MISTAKES)
    for number in range(len(TEXTS)):
        inputs = inputs_of(architecture, number + seed * len(TEXTS))
        reference = dump(folder / f"{architecture}-{number}", model, inputs)
        for place, precision in enumerate(PRECISIONS):
            uses_autocast = precision == "bf16" and number % 2 == 1
            port, title = port_of(model, precision, uses_autocast), f"{architecture}-{number}-{precision}"
            yield title, reference, dump(folder / title, port, inputs, uses_autocast), None
            mistake = mistakes[(3 * number + place + list(MODELS).index(architecture) + seed) % len(mistakes)]
            fits, plant = MISTAKES[mistake]
            names = [name for name, module in port.named_modules() if fits(module) and layer_of(name)]
            name = names[torch.randint(len(names), (), generator=random)]
            plant(port.get_submodule(name))
            yield (
                f"{title}, {mistake} in {name}",
                reference,
                dump(folder / f"{title}-bad", port, inputs, uses_autocast),
                name,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, help="keep the runs in this folder; they take about 15 GB")
    parser.add_argument("--seed", type=int, default=0, help="it chooses the inputs and the places of the mistakes")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    tallies = {(match, is_healthy): Counter() for match in ("values", "names") for is_healthy in (True, False)}
    for architecture in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            for title, a, b, planted in trials(args.dir or Path(scratch), architecture, args.seed):
                for match in ("values", "names"):
                    answer = ringdump.diff(a, b, match=match)
                    is_right = is_right_layer(answer, planted) if planted else answer["verdict"] == "close"
                    tallies[match, not planted].update([answer["verdict"], *["right"] * is_right])
                    if not is_right or args.dir:
                        print(f"{title}, by {match}: {answer['summary'][0]}", flush=True)
    for (match, is_healthy), tally in tallies.items():
        right = tally.pop("right", 0)
        print(
            f"By {match}, {tally.total()} {'healthy pairs' if is_healthy else 'mistakes'}: {right} right,", dict(tally)
        )


if __name__ == "__main__":
    main()
