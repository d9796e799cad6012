"""Runs, alone, the operator that made a NaN or an infinity. It needs only torch and safetensors."""

import json
from functools import reduce
from pathlib import Path

import torch
from safetensors import safe_open

with safe_open(Path(__file__).with_name("tensors.safetensors"), "pt") as file:
    records = json.loads(file.metadata()["records"])
    inputs = [file.get_tensor(record["key"]) for record in records if record["kind"] == "input"]
place, arguments = (records[-1]["attributes"][key] for key in ("operator", "arguments"))
device = "cuda" if records[-1]["device"] == "cuda" and torch.cuda.is_available() else "cpu"
operator = reduce(getattr, place["op"].split("."), torch.ops)
CONSTANTS = {"float": float, "complex": complex, "torch": lambda name: getattr(torch, name), "device": lambda _: device}


def decode(value, wide):
    if isinstance(value, list):
        return [decode(item, wide) for item in value]
    if not isinstance(value, dict):
        return value
    if "input" in value:
        value = (torch.view_as_complex if "pairs" in value else torch.clone)(inputs[value["input"]]).to(device)
    elif "blank" in value:
        value = torch.zeros(value["blank"], dtype=getattr(torch, value["dtype"]), device=device)
    else:
        value = next(CONSTANTS[key](item) for key, item in value.items())
    if wide and getattr(getattr(value, "dtype", value), "is_floating_point", False):
        return value.double() if isinstance(value, torch.Tensor) else torch.float64
    return value


def run(title, wide):
    args = decode(arguments["args"], wide)
    result = operator(*args, **{key: decode(value, wide) for key, value in arguments["kwargs"].items()})
    results = result if isinstance(result, (list, tuple)) else args[0] if result is None else [result]
    values = torch.cat([tensor.flatten().abs().double() for tensor in results if isinstance(tensor, torch.Tensor)])
    nan, inf, finite = int(values.isnan().sum()), int(values.isinf().sum()), values[values.isfinite()]
    largest = f"the largest finite magnitude is {finite.max():.6g}" if len(finite) else "nothing is finite"
    print(f"{title}: {nan} NaN and {inf} infinities; {largest}.")
    return nan + inf


print(f"{place['op']!r} from {place['file']!r}, line {place['line']}: {place['source']!r}")
if not run("As it ran", wide=False):
    raise SystemExit("It does not fail here. The device, or the layout of its inputs, may matter.")
print("So it is bad maths, or rounding spoiled an input." if run("In f64", True) else "So it is too little precision.")
