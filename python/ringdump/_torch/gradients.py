"""Getting the gradient of one tensor of the forward pass, whatever is done to that tensor afterwards.

The gradient is the one that the tensor would have if every in-place op of the program were out of place. A hook on
the tensor gives just that, unless the tensor is a view (see view_gradients.py) or a leaf, which outlives its graph.

The gradient of a parameter that a module returns inside a reentrant checkpoint is a skip.
"""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._torch import compat, view_gradients
from ringdump._torch.view_gradients import Take
from ringdump._tracker import Attributes
from ringdump._weak import entry_reference

Guard = Callable[..., Any]

# The hooks on arguments of reentrant checkpoints, by tap, step and call. An entry lasts as long as its hook.
_arguments: dict[tuple[_core.Tap, int, int], weakref.ref[Take]] = {}


def _record(hook: Callable[..., Any], step: int, call: int, attributes: Attributes, gradient: Tensor | None) -> None:
    hook(step, call, gradient, attributes)


def _in_nested_backward() -> bool:
    """Whether the backward of a custom Function, such as a reentrant checkpoint, began the running backward pass."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals is not vars(torch.autograd.function):
        frame = frame.f_back
    return frame is not None


class _LeafHook:
    """A leaf outlives its graph, so its hook must go once it has fired, or once its step has passed."""

    def __init__(self, leaf: Tensor, guard: Guard, take: Callable[[Tensor], object]) -> None:
        self.take = take
        self.handle: RemovableHandle = leaf.register_hook(Take(guard, self.on_gradient))

    def on_gradient(self, gradient: Tensor) -> None:
        self.handle.remove()
        self.take(gradient)


class _ParameterHook:
    """A parameter gets one part of its gradient from the backward pass, and one from each reentrant checkpoint."""

    def __init__(self, parameter: Tensor, guard: Guard, tap: _core.Tap, take: Take) -> None:
        self.guard, self.tap, self.take = guard, tap, take
        self.total: Tensor | None = None
        self.handle: RemovableHandle = parameter.register_hook(Take(guard, self.on_part))

    def on_part(self, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        if self.total is not None:
            self.total = self.total + gradient.detach()
        elif _in_nested_backward():
            self.handle.remove()
            self.tap.skip("it is a parameter that a reentrant checkpoint uses, so its gradient arrives in parts")
        else:
            self.total = gradient.detach()
            compat.at_end_of_backward(Take(self.guard, self.finish))

    def finish(self) -> None:
        self.handle.remove()
        total, self.total = self.total, None
        self.take(total)


class _ViewOfLeaf:
    """Torch lets a view of a leaf be written only under no_grad. Its later users reach the leaf by another node."""

    def __init__(self, view: Tensor, take: Take, tap: _core.Tap) -> None:
        self.take, self.tap = take, tap
        self.was_written = view_gradients.write_detector(view)
        self.is_settled = False

    def on_view(self, gradient: Tensor | None) -> None:
        if not self.was_written():
            self.is_settled = True
            self.take(gradient)

    def on_leaf(self, gradient: Tensor | None) -> None:
        if not self.is_settled and self.was_written():
            self.tap.skip("it is a view of a leaf that was written before the backward pass")


def _take_of_compiled(position: int, take: Take, tap: _core.Tap, gradients: tuple[Tensor | None, ...]) -> None:
    """A result of compiled code gets only the gradient from outside that code. Its other results may pass it more."""
    if gradients[position] is None:
        return
    if sum(gradient is not None for gradient in gradients) == 1:
        take(gradients[position])
    else:
        tap.skip("compiled code returned it with other tensors, and does not show what those pass back to it")


def _is_checkpoint_argument(tensor: Tensor) -> bool:
    """With autograd off: whether the tensor came from outside into the forward of a custom Function.

    A view that is made there only claims to require a gradient.
    """
    if not compat.in_custom_function():
        return False
    return compat.base_of(tensor) is None or compat.how_view_was_made(tensor) != "NO_GRAD_MODE"


class Gradients:
    """The hooks on one model's tensors."""

    def __init__(self, guard: Guard, hook_of: Callable[[_core.Tap], Callable[..., Any]]) -> None:
        """`hook_of(tap)` stands for `tap.hook_eager`."""
        self.guard, self.hook_of = guard, hook_of
        self.leaf_handles: list[RemovableHandle] = []

    def watch(
        self,
        tap: _core.Tap,
        hook: Callable[..., Any],
        step: int,
        call: int,
        tensor: Tensor,
        used: tuple[Any, ...],
        attributes: Attributes,
    ) -> None:
        """Give `hook` the tensor's gradient when it arrives, or skip it. `used` are the arguments of its maker.

        A reentrant checkpoint runs again on detached copies of its arguments, which lack the users outside it. So an
        argument is hooked in the first run, and its copy is left alone.
        """
        if _arguments and compat.in_backward() and (tap, step, call) in _arguments:
            return
        take = Take(_record, hook, step, call, attributes) if attributes else Take(hook, step, call)
        try:
            if torch.is_grad_enabled():
                self.hook(tap, take, tensor, used)
            elif _is_checkpoint_argument(tensor):
                _arguments[tap, step, call] = entry_reference(_arguments, (tap, step, call), take)
                self.hook(tap, take, tensor, used)
        except RuntimeError as error:
            tap.skip(f"torch refuses a hook on it: {str(error)[:200]}")

    def hook(self, tap: _core.Tap, take: Take, tensor: Tensor, used: tuple[Any, ...]) -> None:
        if view_gradients.unsettled:
            view_gradients.look_for_writes(tensor, used)
        base = compat.base_of(tensor)
        if isinstance(tensor, torch.nn.Parameter) and tensor.is_leaf:
            self.leaf_handles.append(_ParameterHook(tensor, self.guard, tap, take).handle)
        elif tensor.is_leaf:
            self.leaf_handles.append(_LeafHook(tensor, self.guard, take).handle)
        elif base is None and compat.is_compiled_node(tensor.grad_fn):
            tensor.grad_fn.register_prehook(Take(self.guard, _take_of_compiled, tensor.output_nr, take, tap))
        elif base is None:
            _core.hook_result(tensor, take)
        elif base.is_leaf and base.requires_grad:
            view = _ViewOfLeaf(tensor, take, tap)
            _core.hook_result(tensor, Take(self.guard, view.on_view))
            self.leaf_handles.append(_LeafHook(base, self.guard, view.on_leaf).handle)
        else:
            del base  # The references to it are evidence.
            view_gradients.watch_view(tensor, take, tap.skip, self.guard)

    def unhook_leaves(self) -> None:
        handles, self.leaf_handles = self.leaf_handles, []
        for handle in handles:
            handle.remove()
