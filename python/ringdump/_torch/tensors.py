"""torch tensors whose memory is not simply their value, and the tensors within a module's nested outputs."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from ringdump import _core, _places
from ringdump._dlpack import NoValuesError, Source, from_dlpack
from ringdump._torch import compat, places
from ringdump._torch.compat import dtensor, torchao


def lacks_values(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or compat.is_fake(tensor)


def _check(tensor: torch.Tensor) -> None:
    if lacks_values(tensor):
        raise NoValuesError("it is a meta or fake tensor, which has no values")
    if tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        what = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else str(tensor.layout)
        raise TypeError(f"it is {what.removeprefix('torch.')}, not dense")
    if compat.is_transform_wrapper(tensor):
        raise TypeError("it is inside vmap or another torch.func transform")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"it is a {type(tensor).__name__}, whose memory is not its value")
    if tensor.numel() and not compat.is_zero_tensor(tensor):
        last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.untyped_storage().nbytes() <= last * tensor.element_size():
            raise ValueError("its storage has been freed")


class Value(NamedTuple):
    tensor: torch.Tensor  # It is no wrapper.
    part: places.Part | None = None
    precision: str | None = None


def is_wrapper(cls: type) -> bool:
    return hasattr(cls, "__tensor_flatten__")


def can_be_opened(cls: type) -> bool:
    return dtensor.is_wrapper(cls) or torchao.reader_of(cls) is not None


def value_of(tensor: Any) -> Value:
    """Open a wrapper, and those within it. Raises TypeError if the value of one is unknown."""
    if dtensor.is_dtensor(tensor):
        part, inner = places.of_dtensor(tensor), value_of(compat.local_part(tensor))
        has_part = isinstance(part.layout, str) or part.layout.has_part  # Outside the mesh, a scalar holds a dummy.
        return Value(inner.tensor if has_part else inner.tensor.new_empty(0), part, inner.precision)
    if dtensor.is_in_flight(tensor):
        return value_of(tensor.wait())
    if not is_wrapper(type(tensor)):
        return Value(tensor)
    if (read := torchao.reader_of(type(tensor))) is None:
        raise TypeError(f"it is a {type(tensor).__name__}, whose memory is not its value")
    with torch.no_grad():
        inner = value_of(read(tensor))
        return Value(inner.tensor.to(tensor.dtype), inner.part, torchao.stored_type(tensor) or inner.precision)


def from_torch(tensor: Any) -> Source:
    value = Value(tensor)
    if is_wrapper(type(tensor)) and not tensor.is_nested:
        if dtensor.is_dtensor(tensor):
            _core.know_torch(dtensor_type=getattr(compat.dtensor_package(), "DTensor", None))
        # A selective checkpoint counts the ops that its mode sees.
        with compat.without_modes() if compat.mode_count() else nullcontext():
            value = value_of(tensor)
    _check(value.tensor)
    with compat.without_dispatch():  # `as_subclass` fails under any dispatch mode.
        source = _from_dense(value.tensor)
    source.attributes = places.attributes_of(value.tensor, value.part, value.precision)
    return source


def _from_dense(tensor: torch.Tensor) -> Source:
    tensor = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    if compat.is_zero_tensor(tensor):
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    if tensor.dtype == getattr(torch, "float4_e2m1fn_x2", None):
        tensor = torch.atleast_1d(tensor.view(torch.uint8)).contiguous().view(tensor.dtype)
    return from_dlpack(tensor, torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None)


def _host_memory_of(tensor: torch.Tensor) -> object:
    return from_torch(tensor).memory if tensor.is_cpu else None


compat.tell_extension(_host_memory_of)
_core.know_torch(marks=_places.marks)


def flatten(value: Any, path: str = "") -> list[tuple[str, torch.Tensor]]:
    """The tensors in tuples, lists, dicts and dataclasses, in order, each with its path, such as "logits" or "1.0"."""
    if isinstance(value, torch.Tensor):
        return [(path, value)]
    items: list[tuple[Any, Any]] = []
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, (tuple, list)):
        items = list(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return [found for key, item in items for found in flatten(item, f"{path}.{key}" if path else f"{key}")]
