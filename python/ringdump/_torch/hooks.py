"""The hook on one side of one module: its inputs or its outputs, and their gradients.

Gradients come from hooks on the tensors, since a module's backward hook fails with in-place ops and misses nested
outputs. They arrive late and in reverse, so their step and call are bound in the forward pass.
"""

import sys
from collections import deque
from collections.abc import Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils import checkpoint

from ringdump import _core
from ringdump._torch import compiled_gradients, ops
from ringdump._torch.flow import Place
from ringdump._torch.gradients import watch_gradient
from ringdump._torch.ops import in_backward_id
from ringdump._torch.tensors import flatten
from ringdump._torch.tracing import NO_VALUES, Hook, graph_takes_ops, is_compiling_to_run, is_symbolic, why_unseen
from ringdump._warnings import DumpWarning

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment

_next_node_number = torch._C._autograd._get_sequence_nr
_TENSORLESS = (type(None), bool, int, float, complex, str, bytes, tuple, list, Mapping)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _lose_sight(id_text: str) -> bool:
    """This runs once, as the hook is traced. The code that is compiled has nothing of the hook in it."""
    hook = ops.hook_with_id(int(id_text))
    hook.tracker.lose_sight(hook.expected_taps(), ops.UNTRACEABLE)
    return True


def _only_refills_saved_tensors() -> bool:
    """Whether the innermost recomputation is a non-reentrant checkpoint's. No gradient flows through that."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(checkpoint) and frame.f_code.co_name in ("recompute_fn", "backward"):
            return frame.f_code.co_name == "recompute_fn"
        frame = frame.f_back
    return False


class ModuleHook(Hook):
    def __init__(
        self, attachment: "Attachment", name: str, op_type: str, side: str, flags: int, capture: set[str]
    ) -> None:
        self.attachment, self.tracker = attachment, attachment.tracker
        self.name, self.op_type, self.side, self.flags = name, op_type, side, flags
        self.kinds = [kind if kind in capture else None for kind in (side, f"grad_{side}")]
        self.wants_gradients = self.kinds[1] is not None
        self.number = -1
        self.id = ops.register(self)
        self.id_text = str(self.number)
        self.counter = (name, *self.kinds)  # A module that replaces this one goes on with its calls.
        self.step = -1  # That of its last run.
        self.runs = 0
        # Forwards that ran without autograd, which a reentrant checkpoint will run again: (node number, step, call).
        self.awaiting: deque[tuple[int, int, int]] = deque(maxlen=256)
        self.taps: dict[tuple[int, str], list[_core.Tap | None]] = {}
        self.paths: dict[int, str] = {}
        self.places: dict[tuple[int, str], Place] = {}
        self.value_tap, self.gradient_tap = self.taps_at(0, "")

    def taps_at(self, index: int, path: str) -> list[_core.Tap | None]:
        taps = self.taps.get((index, path))
        if taps is None:
            core, model = self.tracker.core, self.attachment.model_name
            attributes = self.tracker.attributes({"path": path[:1000]}) if path else 0
            taps = self.taps[index, path] = [
                core.tap(self.name, model, self.op_type, _core.KINDS[kind], index, self.flags, attributes)
                if kind
                else None
                for kind in self.kinds
            ]
        return taps

    def place_at(self, index: int, path: str) -> Place:
        place = self.places.get((index, path))
        if place is None:
            module, parent = self.attachment.tree.module_and_parent("" if self.flags & _core.TAP_MODEL else self.name)
            place = self.places[index, path] = Place(module, parent, self.name, self.side, index, path)
        return place

    def expected_taps(self) -> list[_core.Tap | None]:
        """Those that a call would reach now, as far as that is known without its tensors."""
        return [self.value_tap, self.gradient_tap if torch.is_grad_enabled() else None]

    def place_forward(self, grad_enabled: bool) -> tuple[int, int]:
        step, call = self.tracker.place(self.counter)
        self.step = step
        self.runs += 1
        if not grad_enabled and self.wants_gradients:
            self.awaiting.append((_next_node_number(), step, call))
        return step, call

    def place_recomputation(self, grad_enabled: bool) -> tuple[int, int] | None:
        """The forward that this repeats, if gradients flow through it: the first since the running node was made."""
        if self.awaiting and _only_refills_saved_tensors():
            return None
        node = torch._C._current_autograd_node()
        found = next(
            (entry for entry in self.awaiting.copy() if node is not None and entry[0] > node._sequence_nr()), None
        )
        if found is None:
            return None
        self.awaiting.remove(found)
        if not grad_enabled:  # An inner checkpoint, which will run once more.
            self.awaiting.append((_next_node_number(), *found[1:]))
        return found[1:]

    def run(self, value: Any, inputs: Any, arguments: Any) -> None:
        """An eager call. `value` is the module's input or output.

        With an output come all the `arguments`, for the flow, and a leaf's positional `inputs`, for the gradient.
        """
        if self.tracker.paused:
            return
        try:
            if (reason := why_unseen()) is not None:
                self.pass_over(reason)
            elif in_backward_id() != -1:
                self.run_again(value, inputs)
            else:
                self.run_forward(value, inputs, arguments)
        except DumpWarning:  # The user has made warnings into errors.
            raise
        except Exception as error:
            self.tracker.skip(self.expected_taps(), f"a hook failed: {type(error).__name__}: {error!s:.300}")

    def pass_over(self, reason: str) -> None:
        if reason is not NO_VALUES and in_backward_id() == -1:
            self.place_forward(True)
            self.tracker.skip(self.expected_taps(), reason)

    def run_again(self, value: Any, inputs: Any) -> None:
        place = self.place_recomputation(torch.is_grad_enabled())
        for index, (path, tensor) in enumerate(flatten(value) if place else ()):
            tap = self.taps_at(index, path)[1]
            if place and tap is not None and tensor.requires_grad:
                self.hook_gradient(tap, *place, tensor, inputs)

    def run_forward(self, value: Any, inputs: Any, arguments: Any) -> None:
        found = [("", value)] if type(value) is Tensor else flatten(value)
        if not self.tracker.thread.in_model and not self.flags & _core.TAP_MODEL:
            if is_symbolic():
                return
            self.attachment.coverage.saw_without_root(self)
        if not found and not isinstance(value, _TENSORLESS) and isinstance(self, OutputHook) and not is_symbolic():
            self.tracker.skip([self.value_tap], f"a module returned a {type(value).__name__}, which hides its tensors")
        step, call = self.place_forward(torch.is_grad_enabled())
        is_late = step != self.tracker.step  # Another thread has begun a step, so `selected` speaks of that one.
        for index, (path, tensor) in enumerate(found):
            value_tap, gradient_tap = self.taps_at(index, path)
            if value_tap is not None and (is_late or value_tap.selected()):
                attributes = self.attachment.flow.describe(self.place_at(index, path), step, call, tensor, arguments)
                value_tap.hook(step, call, tensor, attributes)
            if gradient_tap is not None and (is_late or gradient_tap.selected()) and tensor.requires_grad:
                self.hook_gradient(gradient_tap, step, call, tensor, inputs)

    def hook_gradient(self, tap: _core.Tap, step: int, call: int, tensor: Tensor, inputs: Any) -> None:
        try:
            watch_gradient(tap, step, call, tensor, inputs, self.attachment.hook_leaf)
        except (RuntimeError, TypeError) as error:  # A tensor subclass may refuse any method.
            self.tracker.complain(tap, RuntimeError(f"a gradient cannot be hooked: {error}"))

    def trace(self, value: Any) -> None:
        if not is_compiling_to_run():
            return
        found = flatten(value)
        if not graph_takes_ops() or not all([ops.is_plain(tensor) for _, tensor in found]):
            _lose_sight(self.id_text)
            return
        ticket = torch.ops.ringdump.place(self.id, torch.is_grad_enabled())
        for index, (_, tensor) in enumerate(found):
            if self.wants_gradients and tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
                compiled_gradients.hook(tensor, ticket, index)
        paths = "\n".join([path for path, _ in found])
        torch.ops.ringdump.values([tensor.detach() for _, tensor in found], ticket, paths)

    def place_compiled(self, grad_enabled: bool) -> tuple[int, int] | None:
        if self.tracker.paused:
            return None
        if self.attachment.armed & _core.ARMED_WATCHER:
            self.tracker.complain(None, TypeError("the watcher sees nothing of compiled modules"))
        if in_backward_id() != -1:
            return self.place_recomputation(grad_enabled)
        return self.place_forward(grad_enabled)

    def take_compiled_values(self, step: int, call: int, tensors: list[Tensor], paths: list[str]) -> None:
        self.paths.update(enumerate(paths))
        if in_backward_id() != -1:
            return
        for index, tensor in enumerate(tensors):
            value_tap = self.taps_at(index, paths[index])[0]
            if value_tap is not None and (step != self.tracker.step or value_tap.selected()):
                attributes = self.attachment.flow.describe_compiled(self.place_at(index, paths[index]))
                value_tap.hook(step, call, tensor, attributes)

    def take_compiled_gradient(self, index: int, step: int, call: int, gradient: Tensor | None) -> None:
        tap = None if self.tracker.paused else self.taps_at(index, self.paths.get(index, ""))[1]
        if tap is not None and gradient is not None:
            tap.hook(step, call, gradient)
        elif tap is not None and in_backward_id() == -1 and tap.selected():
            self.tracker.complain(tap, TypeError("torch.compile cannot hook the gradient of a checkpoint's argument"))

    def lose_compiled_gradient(self, index: int) -> None:
        tap = None if self.tracker.paused else self.taps_at(index, self.paths.get(index, ""))[1]
        if tap is not None and tap.selected():
            self.tracker.complain(tap, TypeError("a view that compiled code writes in place has no known gradient"))


class OutputHook(ModuleHook):
    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: Any, *output: Any) -> None:
        if not output:  # Torch passes no `kwargs` to a hook that another thread has just removed.
            return
        if is_compiling():
            self.trace(output[0])
        else:
            self.run(output[0], None if self.flags & _core.TAP_PARENT else args, arguments_of(args, kwargs))


def arguments_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if len(args) == 1 and not kwargs else {str(i): arg for i, arg in enumerate(args)} | kwargs


class InputHook(ModuleHook):
    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        """Torch passes no `kwargs` to a hook that another thread has just removed."""
        value = arguments_of(args, kwargs or {})
        if is_compiling():
            self.trace(value)
        else:
            self.run(value, None, None)
