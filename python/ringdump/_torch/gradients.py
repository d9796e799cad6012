"""Getting the gradient of one tensor of the forward pass, whatever is done to that tensor afterwards."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ringdump import _core

LeafHooker = Callable[[Tensor, Callable[[Tensor], None]], None]


class _Take(partial[None]):
    __torch_unserializable__ = True  # Else torch.save of a hooked tensor would warn.


def _hook_result(tensor: Tensor, take: _Take) -> None:
    """Tensor.register_hook for a tensor that is no leaf, without the handle, which is most of its cost."""
    if tensor._backward_hooks is None and type(tensor) is Tensor:
        tensor._backward_hooks = OrderedDict({-1: take})
        tensor.grad_fn._register_hook_dict(tensor)
    else:
        tensor.register_hook(take)


def _hook_unless_overwritten(view: Tensor, base: Tensor, take: Callable[[Tensor], None]) -> None:
    """An in-place op on a view cuts the view out of the graph. Its gradient is then its part of the base's."""
    probe = view.detach()
    probe.data = view.new_empty(0)  # It keeps the version counter, and lets the storage go.
    version, layout = view._version, (base.shape, base.stride())
    geometry = (view.shape, view.stride(), view.storage_offset() - base.storage_offset())

    def on_view(gradient: Tensor) -> None:
        if probe._version == version:
            take(gradient)

    def on_base(gradient: Tensor | None) -> None:
        if probe._version != version and gradient is not None:
            take(gradient.new_empty_strided(*layout).copy_(gradient).as_strided(*geometry))

    _hook_result(view, _Take(on_view))
    _hook_result(base, _Take(on_base))


def _made_within(view: Tensor, base: Tensor, inputs: Any) -> bool:
    """Whether a module made `base` and returns all of it reshaped, as Linear does. Then the two have one gradient."""
    if type(inputs) is not tuple or len(inputs) != 1 or type(inputs[0]) is not Tensor:
        return False
    fresh = inputs[0] is not base and inputs[0]._base is not base
    return fresh and view.numel() == base.numel() and view.is_contiguous() and base.is_contiguous()


def watch_gradient(tap: _core.Tap, step: int, call: int, tensor: Tensor, inputs: Any, hook_leaf: LeafHooker) -> None:
    """Dump the tensor's gradient when it arrives. `inputs` are those of the module that made it, or None."""
    base = tensor._base
    if not torch.is_grad_enabled():  # A module that hands back its input, inside a reentrant checkpoint.
        return
    if tensor.is_leaf:
        hook_leaf(tensor, partial(tap.hook, step, call, None))
    elif base is None or base.is_leaf or base.dtype != tensor.dtype or type(base) is not Tensor:
        _hook_result(tensor, _Take(tap.hook, step, call, None))
    elif _made_within(tensor, base, inputs):
        _hook_result(base, _Take(tap.hook, step, call, tensor.shape))
    else:
        _hook_unless_overwritten(tensor, base, partial(tap.hook, step, call, None))
