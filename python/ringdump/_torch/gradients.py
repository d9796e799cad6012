"""Getting the gradient of one tensor of the forward pass, whatever is done to that tensor afterwards.

The gradient is the one that the tensor would have if every in-place op of the program were out of place. A hook on
the tensor gives just that, unless the tensor is a view (see view_gradients.py) or a leaf, which outlives its graph.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ringdump import _core
from ringdump._torch import view_gradients
from ringdump._torch.ops import in_backward_id
from ringdump._torch.view_gradients import Take, at_end_of_backward, hook_result

LeafHooker = Callable[[Tensor, Callable[[Tensor], None]], None]

# The hooks on arguments of reentrant checkpoints, by tap, step and call. An entry lasts as long as its hook.
_arguments: WeakValueDictionary[tuple[_core.Tap, int, int], Take] = WeakValueDictionary()


def _in_nested_backward() -> bool:
    """Whether the backward of a custom Function, such as a reentrant checkpoint, began the running backward pass."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals is not vars(torch.autograd.function):
        frame = frame.f_back
    return frame is not None


class _ParameterWatch:
    """A parameter gets one part of its gradient from the backward pass, and one from each reentrant checkpoint."""

    def __init__(self, tap: _core.Tap, take: Take, parameter: Tensor, hook_leaf: LeafHooker) -> None:
        self.tap, self.take = tap, take
        self.parameter, self.hook_leaf = parameter, hook_leaf
        self.total: Tensor | None = None
        self.finished = False

    def on_part(self, gradient: Tensor | None) -> None:
        if self.finished:
            return
        if gradient is not None and self.total is not None:
            self.total = self.total + gradient.detach()
        elif gradient is not None and _in_nested_backward():
            self.tap.skip("it is a parameter that a reentrant checkpoint uses, so its gradient arrives in parts")
            return
        elif gradient is not None:
            self.total = gradient.detach()
            at_end_of_backward(self.finish)
        self.hook_leaf(self.parameter, self.on_part)

    def finish(self) -> None:
        self.take(self.total)
        self.total, self.finished = None, True


def _is_checkpoint_argument(tensor: Tensor) -> bool:
    """With autograd off: whether the tensor came from outside into the forward of a custom Function.

    Forward-mode autograd is off there too, unlike under no_grad. A view made there only claims to require a gradient.
    """
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return False
    return tensor._base is None or not view_gradients.made_without_autograd(tensor)


def _watch(tap: _core.Tap, take: Take, tensor: Tensor, inputs: Any, hook_leaf: LeafHooker) -> None:
    if view_gradients.unsettled:
        view_gradients.look_for_writes(tensor, inputs)
    if tensor.is_leaf:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        hook_leaf(tensor, _ParameterWatch(tap, take, tensor, hook_leaf).on_part if is_parameter else take)
    elif tensor._base is None:
        hook_result(tensor, take)
    else:
        view_gradients.watch_view(tensor, take, tap.skip)


def watch_gradient(tap: _core.Tap, step: int, call: int, tensor: Tensor, inputs: Any, hook_leaf: LeafHooker) -> None:
    """Dump the tensor's gradient when it arrives, or skip it. `inputs` are those of the module that made it, or None.

    A reentrant checkpoint runs again on detached copies of its arguments, which lack the users outside it. So an
    argument is hooked in the first run, and its copy is left alone.
    """
    if _arguments and in_backward_id() != -1 and (tap, step, call) in _arguments:
        return
    take = Take(tap.hook, step, call)
    try:
        if torch.is_grad_enabled():
            _watch(tap, take, tensor, inputs, hook_leaf)
        elif _is_checkpoint_argument(tensor):
            _arguments[tap, step, call] = take
            _watch(tap, take, tensor, inputs, hook_leaf)
    except RuntimeError as error:
        tap.skip(f"torch refuses a hook on it: {str(error)[:200]}")
