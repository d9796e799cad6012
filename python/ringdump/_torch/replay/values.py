"""Nested values as JSON, and back. This adds containers to the forms of an operator's arguments."""

from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ringdump._torch.operators import arguments
from ringdump._torch.replay.allowed import RefusedError, torch_constant
from ringdump._torch.replay.devices import Devices

Json = dict[str, Any]

_MOST_FIELDS = 1000


def encode(value: Any, encode_tensor: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list):
        return [encode(item, encode_tensor) for item in value]
    if isinstance(value, tuple):
        items = {"tuple": encode(list(value), encode_tensor)}
        return items | {"fields": list(value._fields)} if hasattr(value, "_fields") else items
    if isinstance(value, Mapping):
        return {"dict": [encode(list(pair), encode_tensor) for pair in value.items()]}
    return arguments.encode(value.item() if isinstance(value, np.generic) else value, encode_tensor)


def decode(value: Any, decode_tensor: Callable[[Json], Any], devices: Devices) -> Any:
    match value:
        case list():
            return [decode(item, decode_tensor, devices) for item in value]
        case {"tuple": items, "fields": list(fields)} if len(fields) <= _MOST_FIELDS:  # Only identifiers pass.
            return namedtuple("Arguments", fields)(*decode(items, decode_tensor, devices))
        case {"tuple": items}:
            return tuple(decode(items, decode_tensor, devices))
        case {"dict": pairs}:
            return dict(decode(pairs, decode_tensor, devices))
        case {"float": text}:
            return float(text)
        case {"complex": text}:
            return complex(text)
        case {"device": text}:
            return devices.named(text)
        case {"torch": name}:
            return torch_constant(name)
        case {"unknown": name}:
            raise RefusedError(f"the step was given a {printable(str(name))}, which cannot be saved without pickling")
        case dict():
            return decode_tensor(value)
    return value


def printable(text: str) -> str:
    """A run's text, with escapes for whatever could steer a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def constant_name(constant: object) -> str:
    return str(constant).removeprefix("torch.")
