"""One step as a list of actions: calls of the model, operators outside it, backward passes and updates.

An action names a tensor as {"param": NAME}, {"grad": NAME}, {"result": N} for what an earlier action gave, or
{"kept": N} for a copy of one that came from elsewhere. Only operators that read one of the first three are listed.
"""

import sys
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump._torch.operators.places import Line, Places
from ringdump._torch.operators.provenance import give_role
from ringdump._torch.operators.rules import Rule, tensors_in
from ringdump._torch.replay import values
from ringdump._torch.replay.settings import NO_AUTOCAST, current_random_states, current_settings
from ringdump._torch.replay.storage import Kept
from ringdump._torch.replay.values import Json
from ringdump._torch.state import named_members
from ringdump._torch.tensors import flatten
from ringdump._torch.tree import Tree, class_name

_MOST_ACTIONS = 20_000
_MOST_KEPT_BYTES = 2 << 30  # Of arguments, and of tensors that operators read.
_MOST_COPIED_BYTES = 8 << 20  # Of weights and optimizer state. A copy of so many takes about a millisecond.


class FullError(Exception):
    """The step has more than a recording holds."""


class Recording:
    def __init__(self, step: int, tree: Tree) -> None:
        self.step, self.tree = step, tree
        self.actions: list[Json] = []
        self.notes: list[str] = []
        self.tensors: list[Kept] = []
        self.kept_bytes = 0
        self.result_count = 0
        # By the address of a tensor. The weak reference keeps that address from being reused.
        self.references: dict[int, tuple[Json | None, object]] = {}
        self.has_ended = False  # Nothing more is listed.
        self.is_saved = False
        self.is_reduced = False  # Its gradients are summed between ranks.
        self.why_no_tape: str | None = None  # Why the backward pass must start from the gradients of the outputs.
        self.output_gradients: list[list[int]] = []  # Pairs of a result and a kept tensor.
        self.weights: dict[str, int] | None = None  # Those from before the first update, once they are kept.
        self.is_updated = False  # The model no longer has the weights that the step began with.

        self.parameters = {name: tensor for name, _, _, tensor in named_members(tree, "_parameters")}
        self.names = {id(tensor): name for name, tensor in reversed(self.parameters.items())}
        self.parameters = {name: self.parameters[name] for name in reversed(self.names.values())}
        for name, parameter in self.parameters.items():
            self.know(parameter, {"param": name})
            give_role(parameter, "weight")
        self.frozen = [name for name, parameter in self.parameters.items() if not parameter.requires_grad]
        self.buffers = {name: self.keep(tensor) for name, _, _, tensor in named_members(tree, "_buffers")}

    # Tensors.

    def keep(self, tensor: Tensor, copies: bool = True) -> int:
        self.tensors.append((tensor.detach().clone() if copies else tensor.detach(), tensor.stride()))
        return len(self.tensors) - 1

    def know(self, tensor: Tensor, reference: Json | None) -> None:
        self.references[tensor._cdata] = reference, torch._C._WeakTensorRef(tensor)

    def knows(self, tensor: Tensor) -> bool:
        return tensor._cdata in self.references

    def forget(self, tensor: Tensor) -> None:
        self.references.pop(tensor._cdata, None)

    def refer(self, kept: dict[int, Json], tensor: Tensor) -> Json | None:
        """`kept` has the copies that this action has made, so that a tensor that is passed twice stays one."""
        if self.knows(tensor):
            return self.references[tensor._cdata][0]
        if tensor._cdata not in kept:
            self.kept_bytes += tensor.nbytes
            if self.kept_bytes > _MOST_KEPT_BYTES:
                raise FullError(f"its inputs are over {_MOST_KEPT_BYTES >> 30} GiB")
            reference = kept[tensor._cdata] = {"kept": self.keep(tensor), "requires_grad": tensor.requires_grad}
            if tensor.requires_grad:
                self.know(tensor, reference)
            if tensor.grad_fn is not None and self.result_count:
                self.why_no_tape = "the loss depends on a computation that was not seen"
        return kept[tensor._cdata]

    def add_results(self, action: Json, tensors: list[Tensor]) -> None:
        action["first_result"] = self.result_count
        for tensor in tensors:
            if id(tensor) not in self.names:
                self.know(tensor, {"result": self.result_count})
            self.result_count += 1

    # Actions.

    def add(self, action: Json, arguments: Any) -> Json:
        """An action is listed before it runs, since it may be the one that raises."""
        if len(self.actions) == _MOST_ACTIONS:
            raise FullError(f"it has over {_MOST_ACTIONS} calls and operators outside the model")
        action["arguments"] = values.encode(arguments, partial(self.refer, {}))
        self.actions.append(action)
        return action

    def add_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Json:
        action = {
            "action": "call",
            "line": Places.calling_line(sys._getframe()),
            "module": next(name for name, candidate in self.tree.modules if candidate is module),
            "evaluating": [name for name, part in self.tree.modules if not part.training],
            "settings": current_settings(),
            "random": current_random_states(),
        }
        return self.add(action, [args, kwargs])

    def add_outputs(self, action: Json, output: object) -> None:
        tensors = [tensor for _, tensor in flatten(output)]
        self.add_results(action, tensors)
        for number, tensor in enumerate(tensors, action["first_result"]):
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(partial(self.on_output_gradient, number, tensor.output_nr))

    def on_output_gradient(self, number: int, position: int, gradients: Any) -> None:
        if self.why_no_tape is not None and not self.has_ended and gradients[position] is not None:
            self.output_gradients.append([number, self.keep(gradients[position])])

    def add_operator(self, rule: Rule, args: Any, kwargs: Any, caller: FrameType | None) -> Json:
        action: Json = {"action": "operator", "op": rule.op, "line": Places.calling_line(caller)}
        action["settings"] = {"grad": torch.is_grad_enabled()}
        if rule.is_random:
            action["random"] = current_random_states()
        in_custom_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        if in_custom_function and caller is not None and caller.f_globals is vars(nn.parallel.distributed):
            action["settings"] = {"grad": True}  # DDP's Function only copies the outputs.
        elif in_custom_function:
            self.why_no_tape = "the loss uses a custom autograd Function"
        return self.add(action, [args, kwargs])

    def add_backward(self, roots: Any, seeds: Any, options: Json) -> Json:
        """`options` are keywords of `torch.autograd.backward`, and `accumulate`, which is False for `grad`."""
        gradients = {name: parameter.grad for name, parameter in self.parameters.items()}
        action: Json = {"action": "backward", "accumulate": options.pop("accumulate"), "settings": current_settings()}
        action["line"] = Places.calling_line(sys._getframe())
        action["cleared"] = [name for name, gradient in gradients.items() if gradient is None]
        action["gradients"] = {
            name: self.keep(gradient)
            for name, gradient in gradients.items()
            if gradient is not None and not self.knows(gradient)
        }
        self.add(action, [list(roots), list(seeds), options])
        if self.why_no_tape is not None:
            action["output_gradients"] = self.output_gradients = []
            self.note(
                f"The backward pass starts from the saved gradients of the model's outputs, as {self.why_no_tape}."
            )
        return action

    def end_backward(self, action: Json, result: object) -> None:
        self.add_results(action, list(tensors_in(result)))
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                self.know(parameter.grad, {"grad": name})

    def add_update(self, optimizer: Optimizer, line: Line) -> Json:
        """Its state is not in it yet. See `keep_state`."""
        groups = [
            {**group, "params": [self.names[id(tensor)] for tensor in group["params"] if id(tensor) in self.names]}
            for group in optimizer.param_groups
        ]
        scaling = {name: vars(optimizer)[name] for name in ("grad_scale", "found_inf") if name in vars(optimizer)}
        action = {
            "action": "update",
            "optimizer": type(optimizer).__name__,
            "is_torch": vars(torch.optim).get(type(optimizer).__name__) is type(optimizer),
            "line": line,
            "settings": current_settings() | NO_AUTOCAST,
        }
        return self.add(action, [groups, scaling, self.assigned_gradients()])

    def assigned_gradients(self) -> dict[str, Tensor | None]:
        """An assignment to `.grad` is no operator, so the update has to bring it along."""
        return {
            name: parameter.grad
            for name, parameter in self.parameters.items()
            if parameter.grad is None or self.references.get(parameter.grad._cdata, (None,))[0] != {"grad": name}
        }

    # State that an update overwrites.

    def can_copy(self, optimizer: Optimizer | None) -> bool:
        states = [] if optimizer is None else [tensor for _, tensor in flatten(list(optimizer.state.values()))]
        return sum(tensor.nbytes for tensor in [*self.parameters.values(), *states]) <= _MOST_COPIED_BYTES

    def keep_weights(self, copies: bool) -> None:
        if self.weights is None:
            self.weights = {name: self.keep(parameter, copies) for name, parameter in self.parameters.items()}

    def keep_state(self, action: Json, optimizer: Optimizer, copies: bool) -> None:
        states = {
            self.names[id(tensor)]: state for tensor, state in optimizer.state.items() if id(tensor) in self.names
        }
        action["state"] = values.encode(states, lambda tensor: {"kept": self.keep(tensor, copies)})

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def describe(self) -> Json:
        return {
            "step": self.step,
            "modules": {name: class_name(module) for name, module in self.tree.modules},
            "weights": self.weights,
            "frozen": self.frozen,
            "buffers": self.buffers,
            "is_reduced": self.is_reduced,
            "actions": self.actions,
            "notes": self.notes,
        }
