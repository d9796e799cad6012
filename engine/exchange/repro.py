"""Runs, alone, the operator that made a NaN or an infinity. It needs only torch and safetensors."""

import json
from pathlib import Path

import torch
from safetensors import safe_open

from ringdump._torch.replay.allowed import (
    RefusedError,
    check_arguments,
    check_results,
    check_shape,
    operator_named,
    tensors_of,
    torch_constant,
)

# The operator and its arguments, from the file beside this one.

with safe_open(Path(__file__).with_name("tensors.safetensors"), "pt") as file:
    records = json.loads(file.metadata()["records"])
    inputs = [file.get_tensor(record["key"]) for record in records if record["kind"] == "input"]
place, arguments = (records[-1]["attributes"][key] for key in ("operator", "arguments"))
device = "cuda" if records[-1]["device"] == "cuda" and torch.cuda.is_available() else "cpu"


def decode_object(value):
    match value:
        case {"input": int(number)} if 0 <= number < len(inputs):
            tensor = inputs[number].to(device, copy=True)
            if "padded_to" in value:
                check_shape([*tensor.shape[:-1], value["padded_to"]])
                return torch.nn.functional.pad(tensor, (0, value["padded_to"] - tensor.shape[-1]), value=torch.inf)
            return torch.view_as_complex(tensor) if "pairs" in value else tensor
        case {"blank": list(shape), "dtype": str(name)}:
            check_shape(shape)
            return torch.zeros(shape, dtype=torch_constant(name), device=device)
        case {"float": str(text)}:
            return float(text)
        case {"complex": str(text)}:
            return complex(text)
        case {"torch": str(name)}:
            return torch_constant(name)
        case {"device": _}:
            return device
    raise RefusedError(f"the argument {value!r:.200} cannot be made again")


def decode(value, wide):
    if isinstance(value, list):
        return [decode(item, wide) for item in value]
    if not isinstance(value, dict):
        return value
    value = decode_object(value)
    if wide and getattr(getattr(value, "dtype", value), "is_floating_point", False):
        return value.double() if isinstance(value, torch.Tensor) else torch.float64
    return value


def magnitudes_of(tensor):
    return (tensor if tensor.is_complex() else tensor.double()).abs().double().flatten()


def run(title, wide):
    operator = operator_named(str(place["op"]))
    args = decode(arguments["args"], wide)
    kwargs = {key: decode(value, wide) for key, value in arguments["kwargs"].items()}
    check_arguments(operator, args, kwargs)
    result = operator(*args, **kwargs)
    results = list(tensors_of(args[0] if result is None else result))
    check_results(results)
    values = torch.cat([magnitudes_of(tensor) for tensor in results])
    nan, inf, finite = int(values.isnan().sum()), int(values.isinf().sum()), values[values.isfinite()]
    largest = f"the largest finite magnitude is {finite.max():.6g}" if len(finite) else "nothing is finite"
    print(f"{title}: {nan} NaN and {inf} infinities; {largest}.")
    return nan + inf


print(f"{place['op']!r} from {place['file']!r}, line {place['line']!r}: {place['source']!r}")
try:
    if not run("As it ran", wide=False):
        raise SystemExit("It does not fail here. The device, or the layout of its inputs, may matter.")
    fails_in_f64 = run("In f64", wide=True)
except RefusedError as error:
    raise SystemExit(f"Refused: {error}.") from None
print("So it is bad maths, or rounding spoiled an input." if fails_in_f64 else "So it is too little precision.")
