"""One step as a list of actions: calls of its models, operators outside them, backward passes and updates.

An action names a tensor as {"param": NAME}, {"grad": NAME}, {"result": N} for what an earlier action gave, or
{"kept": N} for a copy of one that came from elsewhere. Only operators that read one of the first three are listed.

A model's first call keeps its buffers, and which weights are frozen. Each call keeps its arguments, the training flags,
and what settings.py has. A backward pass keeps the gradients that earlier steps left, and an update keeps the weights
and the optimizer's state. Without a copy of the weights, a step of several updates is kept from the last one only.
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
from ringdump._torch.compat import address_of, fsdp2, wrappers
from ringdump._torch.model import Model
from ringdump._torch.operators.places import Line, Places
from ringdump._torch.operators.provenance import give_role
from ringdump._torch.operators.rules import Rule, tensors_in
from ringdump._torch.replay import shards, values
from ringdump._torch.replay.forest import Forest, root_name, root_of
from ringdump._torch.replay.settings import NO_AUTOCAST, current_random_states, current_settings
from ringdump._torch.replay.storage import Kept
from ringdump._torch.replay.values import Json
from ringdump._torch.tensors import flatten
from ringdump._torch.tree import descendants, is_training

_MOST_ACTIONS = 20_000
_MOST_KEPT_BYTES = 2 << 30  # Of arguments, and of tensors that operators read.
_MOST_IDLE_ACTIONS, _MOST_IDLE_BYTES = 200, 8 << 20
_MOST_COPIED_BYTES = 8 << 20  # Of weights and optimizer state. A copy of so many takes about a millisecond.


class FullError(Exception):
    """The step has more than a recording holds."""


def _gradient_of(weight: Tensor | None) -> Any:
    """Under `functional_call` a weight need not be a leaf, and torch then warns if it is asked.

    The gradient of a shard is a sum over the ranks, which a replay does not reach.
    """
    return weight.grad if weight is not None and weight.is_leaf and compat.local_part(weight) is weight else None


def circumstances() -> Json:
    """Those of a call that begins now."""
    line = Places.calling_line(sys._getframe())
    return {"line": line, "settings": current_settings(), "random": current_random_states()}


class Recording:
    def __init__(self, step: int) -> None:
        self.step = step
        self.models: list[Model] = []  # In the order of their first calls.
        self.forest = Forest({})
        self.actions: list[Json] = []
        self.notes: list[str] = []
        self.tensors: list[Kept] = []
        self.kept_bytes = 0
        self.result_count = 0
        # By the address of a tensor. The weak reference keeps that address from being reused. It also stops
        # swap_tensors, so weights and their gradients are not here.
        self.references: dict[int, tuple[Json | None, Any]] = {}
        self.has_ended = False  # Nothing more is listed.
        self.is_saved = False
        self.is_reduced = False  # Its gradients are summed between ranks.
        self.is_compiled = False  # Some of it ran as compiled code, which rounds otherwise than a replay does.
        self.why_no_tape: str | None = None  # Why the backward pass must start from the gradients of the outputs.
        self.output_gradients: list[list[int]] = []  # Pairs of a result and a kept tensor.
        self.weights: dict[str, int] | None = None  # Those from before the first update, once they are kept.
        self.is_updated = False  # The model no longer has the weights that the step began with.

        self.names: dict[int, str] = {}  # By the id of each weight.
        self.owners: dict[str, tuple[weakref.ref[nn.Module], str]] = {}
        self.gradient_names: dict[int, str] = {}  # By the id of each gradient that a listed backward pass has left.
        # The weights' memory, until their update. With it, a model that has just died can still be saved.
        self.values: dict[str, Tensor] = {}
        self.weight_bytes = 0
        self.frozen: list[str] = []
        self.held: set[str] = set()  # By an optimizer that has updated.
        self.buffers: dict[str, int] = {}
        self.shards: dict[str, Json] = {}  # Where each weight that FSDP2 has cut lies in its whole.
        self.holders: dict[str, fsdp2.Shard] = {}
        self.casts: Json = {}

    def add_model(self, model: Model) -> None:
        added = Forest({root_name(len(self.models)): model.tree})
        self.models.append(model)
        self.forest.trees |= added.trees
        values = {}
        sharded = {(id(weight.module()), weight.attribute): weight for weight in model.weights if weight.shard}
        registered: set[int] = set()
        for name, module, tensor in added.members(compat.parameters_of):
            if id(tensor) in registered:
                continue
            registered.add(id(tensor))
            attribute = name.rpartition(".")[2]
            if (weight := sharded.get((id(module), attribute))) is not None and weight.shard is not None:
                tensor = weight.current()
                self.shards[name], self.holders[name] = shards.describe_shard(weight, tensor), weight.shard
            if self.names.setdefault(id(tensor), name) == name:
                self.owners[name], values[name] = (weakref.ref(module), attribute), compat.local_part(tensor).detach()
                self.frozen += [] if tensor.requires_grad else [name]
                give_role(compat.local_part(tensor), "weight")
        if sharded:
            self.is_reduced = True
            self.casts |= shards.describe_casts(added)
        if (root := model.tree.root) is not None and compat.compile_was_called():
            self.is_compiled = self.is_compiled or any(map(wrappers.is_compiled, descendants(root)))
        self.weight_bytes += sum(tensor.nbytes for tensor in values.values())
        self.buffers |= {name: self.keep(tensor) for name, _, tensor in added.members(compat.buffers_of)}
        if self.weights is None:
            self.values |= values
        else:  # Another model has been updated already.
            self.weights |= {name: self.keep(tensor) for name, tensor in values.items()}

    def can_go_on_with(self, model: Model) -> bool:
        """After an update, the step can be replayed from its start only if all its weights are copied."""
        if not self.is_updated or self.weights is None:
            return not self.is_updated
        added = [] if model in self.models else model.tree.members(compat.parameters_of)
        return self.weight_bytes + sum(tensor.nbytes for _, _, tensor in added) <= _MOST_COPIED_BYTES

    def has_led_nowhere(self) -> bool:
        """Whether it has grown, though nothing of it has trained or still can. Rollouts with autograd on do that."""
        if self.is_updated or (self.kept_bytes < _MOST_IDLE_BYTES and len(self.actions) < _MOST_IDLE_ACTIONS):
            return False
        is_in_use = any(weak is not None and not weak.expired() for _, weak in reversed(self.references.values()))
        return not is_in_use and not any(action.get("accumulate") for action in self.actions)

    # Tensors.

    def parameter(self, name: str) -> Tensor | None:
        reference, attribute = self.owners[name]
        module = reference()
        registered = None if module is None else compat.parameters_of(module).get(attribute)
        return self.holders[name].instead_of(registered) if name in self.holders else registered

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
        return {"grad": name} if name and _gradient_of(self.parameter(name)) is tensor else None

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
            reference = self.references[address][0]
            was_made_a_leaf = tensor.requires_grad and tensor.is_leaf  # `requires_grad_` is no operator.
            return reference | {"requires_grad": True} if reference and was_made_a_leaf else reference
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

    def add_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], circumstances: Json) -> Json:
        action = circumstances | {
            "action": "call",
            "module": next(name for name, candidate in self.forest.modules if candidate is module),
            "evaluating": [name for name, part in self.forest.modules if not is_training(part)],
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
        gradients = {name: _gradient_of(parameter) for name, parameter in self.parameters.items()}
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
            if _gradient_of(parameter) is not None:
                self.gradient_names[id(_gradient_of(parameter))] = name

    def add_update(self, optimizer: Optimizer, line: Line) -> Json:
        """Its state is not in it yet. See `keep_state`."""
        groups = [
            {**group, "params": [self.names[id(tensor)] for tensor in group["params"] if id(tensor) in self.names]}
            for group in optimizer.param_groups
        ]
        self.held.update(name for group in groups for name in group["params"])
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
            name: _gradient_of(parameter)
            for name, parameter in self.parameters.items()
            if _gradient_of(parameter) is None or self.gradient_names.get(id(_gradient_of(parameter))) != name
        }

    # State that an update overwrites.

    def can_copy(self, optimizer: Optimizer | None) -> bool:
        kept = [] if optimizer is None or self.shards else list(optimizer.state.values())
        states = [tensor for _, tensor in flatten(kept)]
        return self.weight_bytes + sum(tensor.nbytes for tensor in states) <= _MOST_COPIED_BYTES

    def keep_weights(self, copies: bool) -> None:
        if self.weights is None:
            weights = self.values | self.parameters
            if len(weights) != len(self.owners):
                raise FullError("its model has gone")
            self.weights = {name: self.keep(compat.local_part(weight), copies) for name, weight in weights.items()}

    def keep_state(self, action: Json, optimizer: Optimizer, copies: bool) -> None:
        states = {
            self.names[id(tensor)]: state for tensor, state in optimizer.state.items() if id(tensor) in self.names
        }
        action["state"] = values.encode(states, lambda tensor: {"kept": self.keep(tensor, copies)})

    def in_words(self, weight: str) -> str:
        root = root_of(weight)
        return f"{self.models[int(root[1:])].name} / {weight.removeprefix(root + '.')}" if root else weight

    def end(self) -> None:
        self.has_ended = True
        self.references.clear()

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def describe(self) -> Json:
        return {
            "step": self.step,
            "model_name": self.models[0].name,
            "other_models": [model.name for model in self.models[1:]],
            "modules": self.forest.types,
            "weights": self.weights,
            "frozen": self.frozen,
            "buffers": self.buffers,
            "is_reduced": self.is_reduced,
            "is_compiled": self.is_compiled,
            "shards": self.shards,
            "casts": self.casts,
            "actions": self.actions,
            "notes": self.notes,
        }
