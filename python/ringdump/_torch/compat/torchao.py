"""The wrapper tensors of quantising libraries, and torchao's layers that round as they multiply.

A wrapper is stored as its dequantised values. A training wrapper of a weight gives the wide weight that it holds.
"""

from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch import Tensor, nn

from ringdump._torch import compat

_FLOAT8 = "float8_e4m3fn"

# By the name of a class of torchao. The first two hold a weight as it is, and round it only when it is used.
_VALUES: dict[str, Callable[[Any], Tensor]] = {
    "WeightWithDynamicFloat8CastTensor": attrgetter("_tensor"),
    "TrainingWeightWrapperBaseTensor": attrgetter("_data"),
    "Float8TrainingTensor": methodcaller("to_original_precision"),
}
_ROUNDS_TO = {
    "WeightWithDynamicFloat8CastTensor": _FLOAT8,
    "Float8TrainingWeightWrapperTensor": _FLOAT8,
    "MXFP8TrainingWeightWrapperTensor": _FLOAT8,
    "Float8Linear": _FLOAT8,
    "Float8BlockwiseLinear": _FLOAT8,
    "MXLinear": _FLOAT8,
    "MXFP8Linear": _FLOAT8,
    "NVFP4Linear": "nvfp4",
}
_PACKED = {torch.int8: "int8", torch.uint8: "int4", torch.int32: "int4"}  # What quantising libraries keep in each.


def _look_up(table: dict[str, Any], cls: type) -> Any:
    names = (base.__name__ for base in cls.__mro__ if base.__module__.startswith("torchao."))
    return next((table[name] for name in names if name in table), None)


def reader_of(cls: type) -> Callable[[Any], Tensor] | None:
    """What gives a wrapper's value. Any library's wrapper has one if it overrides `dequantize`."""
    if (reader := _look_up(_VALUES, cls)) is not None:
        return reader  # type: ignore[no-any-return]
    dequantizes = getattr(cls, "dequantize", Tensor.dequantize) is not Tensor.dequantize
    return methodcaller("dequantize") if dequantizes and hasattr(cls, "__tensor_flatten__") else None


def rounds_to(user: Tensor | nn.Module) -> str | None:
    """For a layer or a weight that keeps wide values, and narrows them for each product."""
    return _look_up(_ROUNDS_TO, type(user))  # type: ignore[no-any-return]


def type_in(dtype: torch.dtype) -> str:
    """That of the quantised values which are kept in this dtype."""
    return _PACKED.get(dtype) or str(dtype).removeprefix("torch.")


def stored_type(wrapper: Tensor) -> str | None:
    """That of its values, if it keeps them in another than its own dtype. They come first, and their scales after."""
    dtype = compat.inner_tensors(wrapper)[0].dtype
    if isinstance(named := getattr(wrapper, "elem_dtype", None), str):  # MX keeps each 6-bit value in a byte.
        return named
    return None if dtype == wrapper.dtype else type_in(dtype)
