"""What a record was computed in, where its dtype does not say. `diff` takes its tolerances from this."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.compat import torchao
from ringdump._torch.tree import descendants, own_parameters

_SAMPLED_ELEMENTS = 4096


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _coarsest(names: Iterable[str | None]) -> str | None:
    return max(filter(None, names), key=_core.rounding_of, default=None)


def _type_of_weight(weight: Any) -> str | None:
    if nn.parameter.is_lazy(weight) or weight.dim() < 2:
        return None
    if narrow := torchao.rounds_to(weight):
        return narrow
    if parts := compat.inner_tensors(weight):
        return _type_of_weight(max(parts, key=Tensor.numel))
    is_readable = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.layout == torch.strided
    if weight.dtype != torch.float32 or not is_readable or not weight.numel():
        return torchao.type_in(weight.dtype)
    # It may have been quantised, and turned back into floats. Its rows or its columns then lie on grids.
    # Blocks with 16-bit scales share one fine grid, which is all that shows across them.
    matrix = weight.detach().flatten(1)
    rows = (to_dlpack(side[: _SAMPLED_ELEMENTS // side.shape[1] + 1].contiguous()) for side in (matrix, matrix.T))
    return min(filter(None, map(_core.grid_of, rows)), key=_core.rounding_of, default=None)


def _types_in(module: nn.Module) -> Iterator[str | None]:
    yield from (_type_of_weight(weight) for _, weight in own_parameters(module))
    buffers = [buffer for buffer in compat.buffers_of(module).values() if buffer is not None and buffer.dim() > 1]
    if all(weight.dim() < 2 for _, weight in own_parameters(module)):  # Then a buffer may stand for its weight.
        yield from (torchao.type_in(buffer.dtype) for buffer in buffers if buffer.dtype in (torch.int8, torch.int32))
    yield torchao.rounds_to(module)
    if compat.is_quantised(module):
        yield "qint8"


def _product_type(device: str, has_convolution: bool) -> str | None:
    """What torch's products of f32 matrices are allowed to round to."""
    settings = compat.fp32_settings(device, has_convolution)
    return _coarsest(setting for setting in settings if setting in ("tf32", "bf16"))


def _autocast_type(device: str) -> str | None:
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return _name_of(torch.get_autocast_dtype(device)) if is_on else None


class Precisions:
    """`unrecorded` gives the modules whose outputs have no records."""

    def __init__(self, unrecorded: Callable[[], Iterable[nn.Module]]) -> None:
        self.unrecorded = unrecorded
        self.devices: list[str] = []
        self.forget()

    def forget(self) -> None:
        """The model has changed."""
        self.by_module: WeakKeyDictionary[nn.Module, str | None] = WeakKeyDictionary()
        self.of_unrecorded: list[str | None] = []

    def mode(self) -> int:
        """It changes with the settings that a job may switch between its steps."""
        return hash((*map(_autocast_type, self.devices), *(_product_type(device, True) for device in self.devices)))

    def of_weights(self, modules: Iterable[nn.Module]) -> str | None:
        modules, known = list(modules), self.by_module  # Another thread may `forget` meanwhile.
        with compat.unseen():
            for module in modules:
                if module not in known:
                    known[module] = _coarsest(_types_in(module))
        return _coarsest(known[module] for module in modules)

    def attributes(self, tensor: Tensor, maker: nn.Module | None, has_recorded_sources: bool) -> dict[str, str]:
        """`maker` is the module whose output this is. What is no coarser than the tensor's own dtype is left out."""
        device, parts = tensor.device.type, [] if maker is None else descendants(maker)
        if device not in self.devices:
            self.devices = [*self.devices, device]
        if not has_recorded_sources and not self.of_unrecorded:
            self.of_unrecorded = [self.of_weights(self.unrecorded())]
        convolves = any(isinstance(part, nn.RNNBase) or _has_kernel(part) for part in parts)
        computed = [_autocast_type(device), *([] if has_recorded_sources else self.of_unrecorded)]
        if tensor.dtype == torch.float32:
            computed.append(_product_type(device, convolves))
        found = {"precision": _coarsest(computed), "weights": self.of_weights(parts)}
        own = _core.rounding_of(_name_of(tensor.dtype))
        return {key: name for key, name in found.items() if name and _core.rounding_of(name) > own}


def _has_kernel(module: nn.Module) -> bool:
    return any(not nn.parameter.is_lazy(weight) and weight.dim() > 2 for _, weight in own_parameters(module))
