"""The factor by which torch clips the gradients. It shows how large they were, once the job had reduced them."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from ringdump._open_dumpers import is_replaying
from ringdump._torch import compat
from ringdump._torch.scalars import Scalars

_listeners: list[tuple[Callable[..., Any], Scalars]] = []


class _FactorCatcher(TorchFunctionMode):
    """A DTensor's norm may be partial, and we must not add the collective that makes it whole."""

    factor: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.clamp:
            self.factor = result
        return result


def _record(scalars: Scalars, max_norm: float, total_norm: Tensor, factor: Tensor | None) -> None:
    if factor is None and type(total_norm) is Tensor:
        with compat.unseen():
            factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1)
    if factor is not None:
        scalars.tap("clip").hook(-1, 0, factor)


def _telling_of_clipping(clip: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(clip)
    @compat.entry
    def clip_and_tell(parameters: Any, max_norm: float, total_norm: Tensor, *args: Any, **kwargs: Any) -> None:
        is_heard = not is_compiling() and not is_replaying()
        wanting = [(guard, each) for guard, each in _listeners.copy() if guard(each.wants_clip)] if is_heard else []
        if not wanting:
            return clip(parameters, max_norm, total_norm, *args, **kwargs)
        catcher = _FactorCatcher()
        with nullcontext() if type(total_norm) is Tensor else catcher:
            clip(parameters, max_norm, total_norm, *args, **kwargs)
        for guard, scalars in wanting:
            guard(_record, scalars, max_norm, total_norm, catcher.factor)
        return None

    return clip_and_tell


_patches = compat.patches_of_clipping(_telling_of_clipping)


def listen(guard: Callable[..., Any], scalars: Scalars, patches: ExitStack) -> None:
    """Until `patches` are closed."""
    _listeners.append((guard, scalars))
    patches.callback(_listeners.remove, (guard, scalars))
    for patch in _patches:
        guard(patches.enter_context, patch)
