"""torch tensors whose memory is not simply their value, and the tensors within a module's nested outputs."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import torch

from ringdump import _core, _places
from ringdump._dlpack import NoValuesError, Source, from_dlpack
from ringdump._torch import compat, places
from ringdump._torch.compat import dtensor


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


def from_torch(tensor: Any) -> Source:
    if dtensor.is_dtensor(tensor):
        _core.know_torch(dtensor_type=getattr(compat.dtensor_package(), "DTensor", None))
        part, local = places.of_dtensor(tensor), compat.local_part(tensor)
        shard = json.loads(part.shard(local))
        source = from_torch(local.new_empty(0) if "start" in shard else local)  # Outside the mesh, a scalar is a dummy.
        source.attributes = (source.attributes or {}) | {"shard": shard}
        return source
    if dtensor.is_in_flight(tensor):
        return from_torch(tensor.wait())
    _check(tensor)
    with compat.without_dispatch():  # `as_subclass` fails under any dispatch mode.
        return _from_dense(tensor)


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
