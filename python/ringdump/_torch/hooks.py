"""The hook on one side of one module: its inputs or its outputs, and their gradients.

Gradients come from hooks on the tensors, since a module's backward hook fails with in-place ops and misses nested
outputs. They arrive late and in reverse, so their step and call are bound in the forward pass.
"""

import json
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ringdump import _core
from ringdump._torch import ops
from ringdump._torch.gradients import watch_gradient
from ringdump._torch.ops import in_backward_id
from ringdump._torch.tensors import flatten

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment

_next_node_number = torch._C._autograd._get_sequence_nr


def _inert(*arguments: object) -> None:
    pass


class Hook:
    """A copy of a model, such as an EMA's or a saved one, gets hooks that do nothing."""

    def __deepcopy__(self, memo: object) -> Callable[..., None]:
        return _inert

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (None, "__init__")  # It takes any arguments, and loading it needs no ringdump.


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _made_in_this_graph() -> bool:
    """Of the caller's `tensor`. A checkpoint is traced as a subgraph, and Dynamo cannot hook one of its arguments."""
    graph = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().output
    return graph.current_tx.symbolic_locals["tensor"].as_proxy().tracer is graph.current_tracer


def _hook_traced(tensor: Tensor, ticket: Tensor, index: int) -> None:
    def take(gradient: Tensor) -> Tensor:
        torch.ops.ringdump.gradient(gradient, ticket, index)
        return gradient

    if _made_in_this_graph():
        tensor.register_hook(take)
    else:
        torch.ops.ringdump.gradient(None, ticket, index)


class ModuleHook(Hook):
    def __init__(
        self, attachment: "Attachment", name: str, op_type: str, side: str, flags: int, capture: set[str]
    ) -> None:
        self.attachment, self.dumper = attachment, attachment.dumper
        self.name, self.op_type, self.flags = name, op_type, flags
        self.kinds = [kind if kind in capture else None for kind in (side, f"grad_{side}")]
        self.wants_gradients = self.kinds[1] is not None
        self.id = ops.register(self)
        self.step, self.call = -1, 0
        # Forwards that ran without autograd, which a reentrant checkpoint will run again: (node number, step, call).
        self.awaiting: deque[tuple[int, int, int]] = deque(maxlen=256)
        self.taps: dict[tuple[int, str], list[_core.Tap | None]] = {}
        self.paths: dict[int, str] = {}
        self.value_tap, self.gradient_tap = self.taps_at(0, "")

    def taps_at(self, index: int, path: str) -> list[_core.Tap | None]:
        taps = self.taps.get((index, path))
        if taps is None:
            core, model = self.dumper._core, self.attachment.model_name
            attributes = core.attributes(json.dumps({"path": path[:1000]})) if path else 0
            taps = self.taps[index, path] = [
                core.tap(self.name, model, self.op_type, _core.KINDS[kind], index, self.flags, attributes)
                if kind
                else None
                for kind in self.kinds
            ]
        return taps

    def place_forward(self, grad_enabled: bool) -> tuple[int, int]:
        step = self.dumper._step
        self.call = self.call + 1 if step == self.step else 0
        self.step = step
        if not grad_enabled and self.wants_gradients:
            self.awaiting.append((_next_node_number(), step, self.call))
        return step, self.call

    def place_recomputation(self, grad_enabled: bool) -> tuple[int, int] | None:
        """The forward that this repeats, if gradients flow through it: the first since the running node was made."""
        node = torch._C._current_autograd_node()
        found = next((entry for entry in self.awaiting if node is not None and entry[0] > node._sequence_nr()), None)
        if found is None:
            return None
        self.awaiting.remove(found)
        if not grad_enabled:  # An inner checkpoint, which will run once more.
            self.awaiting.append((_next_node_number(), *found[1:]))
        return found[1:]

    def run(self, value: Any, inputs: Any) -> None:
        if self.attachment.paused:
            return
        if in_backward_id() != -1:
            place = self.place_recomputation(torch.is_grad_enabled())
            for index, (path, tensor) in enumerate(flatten(value) if place else ()):
                tap = self.taps_at(index, path)[1]
                if place and tap is not None and tensor.requires_grad:
                    self.hook_gradient(tap, *place, tensor, inputs)
            return
        step, call = self.place_forward(torch.is_grad_enabled())
        if type(value) is Tensor:
            self.take(self.value_tap, self.gradient_tap, step, call, value, inputs)
            return
        for index, (path, tensor) in enumerate(flatten(value)):
            value_tap, gradient_tap = self.taps_at(index, path)
            self.take(value_tap, gradient_tap, step, call, tensor, inputs)

    def take(
        self,
        value_tap: _core.Tap | None,
        gradient_tap: _core.Tap | None,
        step: int,
        call: int,
        tensor: Tensor,
        inputs: Any,
    ) -> None:
        if value_tap is not None and value_tap.selected():
            value_tap.hook(step, call, None, tensor)
        if gradient_tap is not None and gradient_tap.selected() and tensor.requires_grad:
            self.hook_gradient(gradient_tap, step, call, tensor, inputs)

    def hook_gradient(self, tap: _core.Tap, step: int, call: int, tensor: Tensor, inputs: Any) -> None:
        watch_gradient(tap, step, call, tensor, inputs, self.attachment.hook_leaf)

    def trace(self, value: Any) -> None:
        found = flatten(value)
        paths = "\n".join([path for path, _ in found])
        ticket = torch.ops.ringdump.values([t.detach() for _, t in found], self.id, paths, torch.is_grad_enabled())
        for index, (_, tensor) in enumerate(found):
            if self.wants_gradients and tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
                _hook_traced(tensor, ticket, index)

    def run_compiled(self, tensors: list[Tensor], paths: list[str], grad_enabled: bool) -> tuple[int, int] | None:
        if self.attachment.paused:
            return None
        if self.attachment.armed & _core.ARMED_WATCHER:
            self.dumper._complain(None, TypeError("the watcher sees nothing of compiled modules"))
        self.paths.update(enumerate(paths))
        if in_backward_id() != -1:
            return self.place_recomputation(grad_enabled)
        step, call = self.place_forward(grad_enabled)
        for index, tensor in enumerate(tensors):
            value_tap, gradient_tap = self.taps_at(index, paths[index])
            self.take(value_tap, gradient_tap, step, call, tensor, None)
        return step, call

    def take_compiled_gradient(self, index: int, step: int, call: int, gradient: Tensor | None) -> None:
        tap = None if self.attachment.paused else self.taps_at(index, self.paths[index])[1]
        if tap is not None and gradient is not None:
            tap.hook(step, call, None, gradient)
        elif tap is not None and in_backward_id() == -1 and tap.selected():
            self.dumper._complain(tap, TypeError("torch.compile cannot hook the gradient of a checkpoint's argument"))


class OutputHook(ModuleHook):
    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if is_compiling():
            self.trace(output)
        else:
            self.run(output, None if self.flags else args)


def arguments_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if len(args) == 1 and not kwargs else {str(i): arg for i, arg in enumerate(args)} | kwargs


class InputHook(ModuleHook):
    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        """Torch passes no `kwargs` to a hook that another thread has just removed."""
        value = arguments_of(args, kwargs or {})
        if is_compiling():
            self.trace(value)
        else:
            self.run(value, None)
