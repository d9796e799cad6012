"""One step as a list of actions: calls of the model, operators outside it, backward passes and updates.

An action names a tensor as {"param": NAME}, {"grad": NAME}, {"result": N} for what an earlier action gave, or
{"kept": N} for a copy of one that came from elsewhere. Only operators that read one of the first three are listed.
"""

import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump._torch import compat
from ringdump._torch.compat import address_of
from ringdump._torch.operators.places import Line, Places
from ringdump._torch.operators.provenance import give_role
from ringdump._torch.operators.rules import Rule, tensors_in
from ringdump._torch.replay import values
from ringdump._torch.replay.settings import NO_AUTOCAST, current_random_states, current_settings
from ringdump._torch.replay.storage import Kept
from ringdump._torch.replay.values import Json
from ringdump._torch.tensors import flatten
from ringdump._torch.tree import Tree, is_training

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
        # By the address of a tensor. The weak reference keeps that address from being reused. It also stops
        # swap_tensors, so weights and their gradients are not here.
        self.references: dict[int, tuple[Json | None, object]] = {}
        self.has_ended = False  # Nothing more is listed.
        self.is_saved = False
        self.is_reduced = False  # Its gradients are summed between ranks.
        self.why_no_tape: str | None = None  # Why the backward pass must start from the gradients of the outputs.
        self.output_gradients: list[list[int]] = []  # Pairs of a result and a kept tensor.
        self.weights: dict[str, int] | None = None  # Those from before the first update, once they are kept.
        self.is_updated = False  # The model no longer has the weights that the step began with.

        members = list(tree.members(compat.parameters_of))
        self.names = {id(tensor): name for name, _, tensor in reversed(members)}
        own = {name: (module, tensor) for name, module, tensor in members if self.names[id(tensor)] == name}
        self.owners = {name: (weakref.ref(module), name.rpartition(".")[2]) for name, (module, _) in own.items()}
        self.gradient_names: dict[int, str] = {}  # By the id of each gradient that a listed backward pass has left.
        # The weights' memory, until their update. With it, a model that has just died can still be saved.
        self.values = {name: tensor.detach() for name, (_, tensor) in own.items()}
        self.weight_bytes = sum(tensor.nbytes for tensor in self.values.values())
        for tensor in self.values.values():
            give_role(tensor, "weight")
        self.frozen = [name for name, (_, tensor) in own.items() if not tensor.requires_grad]
        self.buffers = {name: self.keep(tensor) for name, _, tensor in tree.members(compat.buffers_of)}

    # Tensors.

    def parameter(self, name: str) -> Tensor | None:
        reference, attribute = self.owners[name]
        module = reference()
        return None if module is None else compat.parameters_of(module).get(attribute)

    @property
    def parameters(self) -> dict[str, Tensor]:
        return {name: tensor for name in self.owners if (tensor := self.parameter(name)) is not None}

    def keep(self, tensor: Tensor, copies: bool = True) -> int:
        self.tensors.append((tensor.detach().clone() if copies else tensor.detach(), tensor.stride()))
        return len(self.tensors) - 1

    def know(self, tensor: Tensor, reference: Json | None) -> None:
        is_lasting = isinstance(tensor, nn.Parameter)
        self.references[address_of(tensor)] = reference, None if is_lasting else compat.weak_reference_to(tensor)

    def as_weight_or_gradient(self, tensor: Tensor) -> Json | None:
        if (name := self.names.get(id(tensor))) is not None and self.parameter(name) is tensor:
            return {"param": name}
        name = self.gradient_names.get(id(tensor))
        return {"grad": name} if name and getattr(self.parameter(name), "grad", None) is tensor else None

    def knows(self, tensor: Tensor) -> bool:
        return address_of(tensor) in self.references or self.as_weight_or_gradient(tensor) is not None

    def forget(self, tensor: Tensor) -> None:
        self.references.pop(address_of(tensor), None)
        self.gradient_names.pop(id(tensor), None)

    def refer(self, kept: dict[int, Json], tensor: Tensor) -> Json | None:
        """`kept` has the copies that this action has made, so that a tensor that is passed twice stays one."""
        address = address_of(tensor)
        if (reference := self.as_weight_or_gradient(tensor)) is not None:
            return reference
        if address in self.references:
            return self.references[address][0]
        if address not in kept:
            self.kept_bytes += tensor.nbytes
            if self.kept_bytes > _MOST_KEPT_BYTES:
                raise FullError(f"its inputs are over {_MOST_KEPT_BYTES >> 30} GiB")
            kept[address] = {"kept": self.keep(tensor), "requires_grad": tensor.requires_grad}
            if tensor.requires_grad:
                self.know(tensor, kept[address])
            if tensor.grad_fn is not None and self.result_count:
                self.why_no_tape = "the loss depends on a computation that was not seen"
        return kept[address]

    def add_results(self, action: Json, tensors: list[Tensor], lasting: set[int] | None = None) -> None:
        """`lasting` has the ids of tensors from elsewhere that the action only updates, such as a moving average."""
        action["first_result"] = self.result_count
        for tensor in tensors:
            if self.as_weight_or_gradient(tensor) is None and (id(tensor) not in (lasting or ()) or tensor.grad_fn):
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
            "evaluating": [name for name, part in self.tree.modules if not is_training(part)],
            "settings": current_settings(),
            "random": current_random_states(),
        }
        return self.add(action, [args, kwargs])

    def add_outputs(self, action: Json, output: object, guard: Callable[..., Any]) -> None:
        tensors = [tensor for _, tensor in flatten(output)]
        self.add_results(action, tensors)
        for number, tensor in enumerate(tensors, action["first_result"]):
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(partial(guard, self.on_output_gradient, number, tensor.output_nr))

    def on_output_gradient(self, number: int, position: int, gradients: Any) -> None:
        if self.why_no_tape is not None and not self.has_ended and gradients[position] is not None:
            self.output_gradients.append([number, self.keep(gradients[position])])

    def add_operator(self, rule: Rule, args: Any, kwargs: Any, caller: FrameType | None) -> Json:
        action: Json = {"action": "operator", "op": rule.op, "line": Places.calling_line(caller)}
        action["settings"] = {"grad": torch.is_grad_enabled()}
        if rule.is_random:
            action["random"] = current_random_states()
        in_custom_function = compat.in_custom_function()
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
                self.gradient_names[id(parameter.grad)] = name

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
            if parameter.grad is None or self.gradient_names.get(id(parameter.grad)) != name
        }

    # State that an update overwrites.

    def can_copy(self, optimizer: Optimizer | None) -> bool:
        states = [] if optimizer is None else [tensor for _, tensor in flatten(list(optimizer.state.values()))]
        return self.weight_bytes + sum(tensor.nbytes for tensor in states) <= _MOST_COPIED_BYTES

    def keep_weights(self, copies: bool) -> None:
        if self.weights is None:
            weights = self.values if self.tree.root is None else self.parameters
            if len(weights) != len(self.owners):
                raise FullError("its model has gone")
            self.weights = {name: self.keep(weight, copies) for name, weight in weights.items()}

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
            "modules": self.tree.types,
            "weights": self.weights,
            "frozen": self.frozen,
            "buffers": self.buffers,
            "is_reduced": self.is_reduced,
            "actions": self.actions,
            "notes": self.notes,
        }
