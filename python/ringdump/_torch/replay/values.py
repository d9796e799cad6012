"""Nested values as JSON, and back. This adds containers to the forms of an operator's arguments."""

from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringdump._torch.operators import arguments

Json = dict[str, Any]


class RefusedError(ValueError):
    """The saved step cannot be run here. Any other exception in a replay is one that the step itself raised."""


def encode(value: Any, encode_tensor: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list):
        return [encode(item, encode_tensor) for item in value]
    if isinstance(value, tuple):
        items = {"tuple": encode(list(value), encode_tensor)}
        return items | {"fields": list(value._fields)} if hasattr(value, "_fields") else items
    if isinstance(value, Mapping):
        return {"dict": [encode(list(pair), encode_tensor) for pair in value.items()]}
    return arguments.encode(value.item() if isinstance(value, np.generic) else value, encode_tensor)


def decode(value: Any, decode_tensor: Callable[[Json], Any]) -> Any:
    match value:
        case list():
            return [decode(item, decode_tensor) for item in value]
        case {"tuple": items, "fields": fields}:
            return namedtuple("Arguments", fields)(*decode(items, decode_tensor))
        case {"tuple": items}:
            return tuple(decode(items, decode_tensor))
        case {"dict": pairs}:
            return dict(decode(pairs, decode_tensor))
        case {"float": text}:
            return float(text)
        case {"complex": text}:
            return complex(text)
        case {"device": text}:
            return torch.device(text)
        case {"torch": name}:
            return torch_constant(name)
        case {"unknown": name}:
            raise RefusedError(f"the step was given a {name}, which cannot be saved without pickling")
        case dict():
            return decode_tensor(value)
    return value


def torch_constant(name: str) -> Any:
    constant = vars(torch).get(name)
    if not isinstance(constant, (torch.dtype, torch.layout, torch.memory_format)):
        raise RefusedError(f"the saved step names {name!r}, which is no dtype or layout of this torch")
    return constant


def constant_name(constant: object) -> str:
    return str(constant).removeprefix("torch.")
