"""torch tensors whose memory is not simply their value, and the tensors within a module's nested outputs."""

import dataclasses
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from ringdump import _core
from ringdump._dlpack import NoValuesError, Source, from_dlpack
from ringdump._torch import compat


def _shard(tensor: Any, package: ModuleType) -> dict[str, Any]:
    shard: dict[str, Any] = {"shape": list(tensor.shape), "placements": [repr(p) for p in tensor.placements]}
    if all(type(placement) in (package.Shard, package.Replicate) for placement in tensor.placements):
        shard["offset"] = compat.offset_of_shard(package, tensor)
    return shard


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
    distributed = compat.dtensor_package()
    if distributed is not None and isinstance(tensor, distributed.DTensor):
        _core.know_torch(dtensor_type=distributed.DTensor)
        source = from_torch(compat.local_part(tensor))
        source.attributes = {"shard": _shard(tensor, distributed)}
        return source
    if type(tensor).__name__ == "AsyncCollectiveTensor":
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
