"""An operator's arguments as JSON. An object stands for what JSON lacks.

{"input": 0} is an input record. It has "pairs" if it is complex, or "padded_to" if the operator takes it with +inf up
to that last size. {"blank": SHAPE, "dtype": NAME} is a tensor that is not read. The other forms have one key: "float",
"complex", "device", "torch" for a dtype or a layout, or "unknown".
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def encode(value: Any, encode_tensor: Callable[[Tensor], dict[str, Any]]) -> Any:
    if isinstance(value, Tensor):
        return encode_tensor(value)
    if isinstance(value, (list, tuple)):
        return [encode(item, encode_tensor) for item in value]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return {"complex" if isinstance(value, complex) else "float": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    return {"unknown": type(value).__name__}
