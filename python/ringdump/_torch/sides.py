"""One side of one module: its inputs or its outputs, and their gradients.

Gradients come from hooks on the tensors, since a module's backward hook fails with in-place ops and misses nested
outputs. They arrive late and in reverse, so their step and call are bound in the forward pass.
"""

import json
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils import checkpoint

from ringdump import _core, _guard
from ringdump._torch import compat, compiled_gradients, notes, ops, places, stored, view_gradients
from ringdump._torch.flow import Flow, Place
from ringdump._torch.gradients import Gradients
from ringdump._torch.model import Model
from ringdump._torch.notes import Note
from ringdump._torch.places import Part, Parts
from ringdump._torch.rows import Selection
from ringdump._torch.tensors import flatten
from ringdump._torch.tracing import NO_VALUES, graph_takes_ops, is_symbolic, why_unseen
from ringdump._torch.tree import Op
from ringdump._torch.view_gradients import Take
from ringdump._tracker import Attributes

_TENSORLESS = (type(None), bool, int, float, complex, str, bytes, tuple, list, Mapping, FunctionType, MethodType)
_MOST_PATHS = 10_000  # A module may return a dict whose keys keep changing.
_SCORES = "log_probs"  # The field in which a model with a fused head returns them in place of logits, as in TRL.
_MOST_LABELS = 64
_MOST_PENDING = 256  # Forwards whose gradients are still to come.

Arguments = tuple[Any, ...]


@dataclass
class Shared:
    """What all the sides of one model share."""

    model: Model
    flow: Flow
    gradients: Gradients
    storer: stored.Storer
    part_runs: Callable[["Side"], bool]  # A side is about to record. Returns whether it should.


@compat.constant
def _lose_sight(id_text: str) -> bool:
    """This runs once, as the side is traced. The code that is compiled has nothing of the side in it."""
    side = ops.target_with_id(int(id_text))
    side.guard(side.tracker.lose_sight, side.expected_taps(), ops.UNTRACEABLE)
    return True


def _only_refills_saved_tensors() -> bool:
    """Whether the innermost recomputation is a non-reentrant checkpoint's. No gradient flows through that."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(checkpoint) and frame.f_code.co_name in ("recompute_fn", "backward"):
            return frame.f_code.co_name == "recompute_fn"
        frame = frame.f_back
    return False


def as_one_value(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if len(args) == 1 and not kwargs else {str(i): arg for i, arg in enumerate(args)} | kwargs


class Side:
    def __init__(self, shared: Shared, op: Op, side: str, kinds: set[str]) -> None:
        self.shared, self.tracker, self.op, self.side = shared, shared.model.tracker, op, side
        self.kinds = [kind if kind in kinds else None for kind in (side, f"grad_{side}")]
        self.wants_gradients = self.kinds[1] is not None
        self.guard = partial(compat.guard, self.failed)
        self.id, number = ops.register(self)
        self.id_text = str(number)
        # Forwards that ran without autograd, which a reentrant checkpoint will run again: (node number, step, call).
        self.awaiting: deque[tuple[int, int, int]] = deque(maxlen=_MOST_PENDING)
        self.selections: dict[tuple[int, int], Selection] = {}  # By step and call.
        self.compiled_paths: dict[int, str] = {}
        self.rename(op.name, {})

    def rename(self, name: str, facts: dict[str, Any]) -> None:
        """`facts` go into the attributes of its records. Only a side that has no port may have any."""
        self.op, self.facts = replace(self.op, name=name), facts
        # A module that replaces this one goes on with its calls.
        self.counter = sys.intern(f"{self.shared.model.name}/{name}/{self.kinds}")
        self.taps: dict[tuple[int, str], list[_core.Tap | None]] = {}
        self.places: dict[tuple[int, str], Place] = {}
        self.labels: dict[tuple[Attributes, str, str | None, str | None], Attributes] = {}
        module = self.module() if self.side == "output" else None
        self.layer = None if module is None else places.output_of_layer(module)
        self.function = self.shared.storer.function_for(name) if self.kinds[0] == "output" else None
        self.value_tap, self.gradient_tap = self.taps_at(0, "")

    def failed(self, error: Exception) -> None:
        self.tracker.failed(error, self.expected_taps())

    def own_attributes(self, path: str) -> dict[str, Any]:
        is_scores = path == _SCORES and self.side == "output" and self.op.flags & _core.TAP_MODEL
        return ({"path": path[:1000]} if path else {}) | ({"role": "logprobs"} if is_scores else {}) | self.facts

    def taps_at(self, index: int, path: str) -> list[_core.Tap | None]:
        taps = self.taps.get((index, path))
        if taps is None:
            if len(self.taps) == _MOST_PATHS:
                raise ValueError(f"{self.op.name} has had tensors in over {_MOST_PATHS} different places")
            core, op = self.tracker.core, self.op
            values = self.own_attributes(path)
            attributes = core.attributes(json.dumps(values)) if values else 0
            taps = self.taps[index, path] = [
                core.tap(op.name, self.shared.model.name, op.op_type, _core.KINDS[kind], index, op.flags, attributes)
                if kind
                else None
                for kind in self.kinds
            ]
        return taps

    def name_in_tree(self) -> str:
        return "" if self.op.flags & _core.TAP_MODEL else self.op.name

    def module(self) -> torch.nn.Module | None:
        return self.shared.model.tree.module_named(self.name_in_tree())

    def place_at(self, index: int, path: str) -> Place:
        place = self.places.get((index, path))
        if place is None:
            module, caller = self.module(), self.shared.model.tree.caller_of(self.name_in_tree())
            module = torch.nn.Module() if module is None else module  # It has left the model.
            place = self.places[index, path] = Place(module, caller, self.op.name, self.side, index, path)
        return place

    def part_from_layer(self, index: int, tensor: Tensor) -> Part | None:
        return None if self.layer is None or index else self.layer.part(tensor)

    def parts_of(self, index: int, path: str, tensor: Tensor) -> Parts:
        """Where a plain tensor and its gradient lie in their wholes."""
        parts = places.of_marked(tensor, self.place_at(index, path).maker())
        return parts if parts[0] is not None else (part := self.part_from_layer(index, tensor), part)

    def label(
        self, attributes: Attributes, path: str, tensor: Tensor, part: Part | None, precision: str | None = None
    ) -> Attributes:
        """Add the tensor's place and precision, and the tap's own attributes, which any label replaces."""
        if part is None and precision is None and not self.facts and path != _SCORES and (attributes or not path):
            return attributes
        key = (attributes, path, None if part is None else part.shard(tensor), precision)
        if (label := self.labels.get(key)) is None:
            if len(self.labels) >= _MOST_LABELS:
                self.labels.clear()
            added = self.own_attributes(path) | places.attributes_of(tensor, part, precision)
            label = self.labels[key] = self.tracker.attributes(added, attributes)
        return label

    def is_enabled(self) -> bool:
        return any(tap is not None and tap.enabled() for tap in (self.value_tap, self.gradient_tap))

    def expected_taps(self) -> list[_core.Tap | None]:
        """Those that a call would reach now, as far as that is known without its tensors."""
        return [self.value_tap, self.gradient_tap if torch.is_grad_enabled() else None]

    # Calls.

    def place_forward(self, grad_enabled: bool) -> tuple[int, int]:
        step, call = self.tracker.place(self.counter)
        if not grad_enabled and self.wants_gradients:
            self.awaiting.append((compat.next_node_number(), step, call))
        if (selection := self.shared.model.rows.thread.selection) is not None:
            self.selections[step, call] = selection
            if len(self.selections) > _MOST_PENDING:
                del self.selections[next(iter(self.selections))]
        elif self.selections:
            self.selections.pop((step, call), None)
        return step, call

    def stores_no_rows(self) -> bool:
        selection = self.shared.model.rows.thread.selection
        return selection is not None and not selection.count

    def storing(self, tap: _core.Tap, hook: stored.Hook, step: int, call: int) -> stored.Hook:
        """The hook itself, if that call's tensors are stored as they are."""
        selection, storer = self.selections.get((step, call)), self.shared.storer
        if selection is None and storer.narrowing is None:
            return hook
        return partial(compat.guard, partial(self.tracker.failed, taps=[tap]), storer.store, selection, tap, hook)

    def store_results(self, function: stored.Function, step: int, call: int, output: object) -> None:
        """The function's results take the place of the output's own records."""
        if self.value_tap is None or (step == self.tracker.step and not self.value_tap.selected()):
            return
        name = str(getattr(function, "__name__", type(function).__name__))[:200]

        def failed(error: Exception) -> None:
            self.tracker.complain(self.value_tap, ValueError(f"the transform {name} failed: {_guard.describe(error)}"))

        results = compat.guard(failed, self.shared.storer.results_of, function, output)
        for index, (path, tensor) in enumerate(results or ()):
            if (tap := self.taps_at(index, path)[0]) is not None:
                label = self.tracker.attributes(self.own_attributes(path) | {"stored": {"function": name}})
                self.storing(tap, tap.hook, step, call)(step, call, tensor, label)

    def place_recomputation(self, grad_enabled: bool) -> tuple[int, int] | None:
        """The forward that this repeats, if gradients flow through it: the first since the running node was made."""
        node = compat.current_node()
        if not self.awaiting or node is None or _only_refills_saved_tensors():
            return None
        number = compat.number_of_node(node)
        found = next((entry for entry in self.awaiting.copy() if entry[0] > number), None)
        if found is None:
            return None
        self.awaiting.remove(found)
        if not grad_enabled:  # An inner checkpoint, which will run once more.
            self.awaiting.append((compat.next_node_number(), *found[1:]))
        return found[1:]

    # Eager code. With an output come its module's `arguments`.

    def make_port(self) -> _core.Port | None:
        """The port does in C what `run` does for one plain tensor in an ordinary forward."""
        if self.layer is not None or self.function is not None or self.shared.storer.narrowing is not None:
            return None
        return _core.Port(
            gate=self.shared.model.gate,
            counter=self.counter,
            place=self.place_at(0, ""),
            value_tap=self.value_tap,
            gradient_tap=self.gradient_tap,
            make_hook=None
            if self.gradient_tap is None
            else partial(Take, self.shared.gradients.hook_of(self.gradient_tap)),
            unsettled=view_gradients.unsettled,
            take_output=partial(self.guard, self.take_output),
            watch_gradient=partial(self.guard, self.watch_unusual_gradient),
        )

    def take_output(self, output: object, *arguments: object) -> None:
        self.run(output, arguments)

    def watch_unusual_gradient(self, step: int, call: int, output_and_arguments: Arguments) -> None:
        assert self.gradient_tap is not None
        self.watch_gradient(self.gradient_tap, step, call, output_and_arguments[0], output_and_arguments[1:])

    def run(self, value: Any, arguments: Arguments | None) -> None:
        if self.tracker.paused:
            return
        if (reason := why_unseen()) is not None:
            if reason is not NO_VALUES and not compat.in_backward():
                self.place_forward(True)
                self.tracker.skip(self.expected_taps(), reason)
        elif compat.in_backward():
            self.run_again(value, arguments)
        elif not self.stores_no_rows() and self.shared.part_runs(self):
            self.run_forward(value, arguments)

    def run_again(self, value: Any, arguments: Arguments | None) -> None:
        place = self.place_recomputation(torch.is_grad_enabled())
        for index, (path, tensor) in enumerate(flatten(value) if place else ()):
            tap = self.taps_at(index, path)[1]
            if place and tap is not None and tensor.requires_grad:
                part = self.parts_of(index, path, tensor)[1]
                self.watch_gradient(tap, *place, tensor, arguments, self.label(0, path, tensor, part))

    def run_forward(self, value: Any, arguments: Arguments | None) -> None:
        found = [("", value)] if type(value) is Tensor else flatten(value)
        if not found and not isinstance(value, _TENSORLESS) and self.side == "output" and not is_symbolic():
            self.tracker.skip([self.value_tap], f"a module returned a {type(value).__name__}, which hides its tensors")
        step, call = self.place_forward(torch.is_grad_enabled() or not compat.in_custom_function())
        is_late = step != self.tracker.step  # Another thread has begun a step, so `selected` speaks of that one.
        if self.function is not None:
            self.store_results(self.function, step, call, value)
        for index, (path, tensor) in enumerate(found):
            value_tap, gradient_tap = self.taps_at(index, path)
            of_value, of_gradient = self.parts_of(index, path, tensor)
            if value_tap is not None and self.function is None and (is_late or value_tap.selected()):
                attributes = self.shared.flow.trail().describe(self.place_at(index, path), call, tensor, arguments)
                label = self.label(attributes, path, tensor, of_value)
                self.storing(value_tap, value_tap.hook_eager, step, call)(step, call, tensor, label)
            if gradient_tap is not None and (is_late or gradient_tap.selected()) and tensor.requires_grad:
                attributes = self.label(0, path, tensor, of_gradient)
                self.watch_gradient(gradient_tap, step, call, tensor, arguments, attributes)

    def watch_gradient(
        self, tap: _core.Tap, step: int, call: int, tensor: Tensor, arguments: Arguments | None, label: Attributes = 0
    ) -> None:
        used = () if arguments is None or self.op.flags & _core.TAP_PARENT else arguments
        hook = self.storing(tap, self.shared.gradients.hook_of(tap), step, call)
        try:
            self.shared.gradients.watch(tap, hook, step, call, tensor, used, label)
        except (RuntimeError, TypeError) as error:  # A tensor subclass may refuse any method.
            self.tracker.complain(tap, RuntimeError(f"a gradient cannot be hooked: {error}"))

    # Compiled code. Dynamo traces the first method, and the ops call the others.

    def trace(self, value: Any) -> None:
        found = flatten(value)
        if not graph_takes_ops() or not all([ops.can_take(type(tensor)) for _, tensor in found]):
            _lose_sight(self.id_text)
            return
        ticket = torch.ops.ringdump.place(self.id, torch.is_grad_enabled())
        for index, (_, tensor) in enumerate(found):
            if self.wants_gradients and tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
                compiled_gradients.hook(tensor, ticket, index)
        paths = "\n".join([path for path, _ in found])
        if any([notes.is_needed(type(tensor)) for _, tensor in found]):
            ops.values_with_notes([tensor for _, tensor in found], ticket, paths, notes.cache_key())
        else:
            torch.ops.ringdump.values([tensor.detach() for _, tensor in found], ticket, paths, "", [])

    def place_compiled(self, grad_enabled: bool) -> tuple[int, int] | None:
        if self.tracker.paused:
            return None
        if self.shared.model.wishes.armed & _core.ARMED_WATCHER:
            self.tracker.complain(None, TypeError("the watcher sees nothing of compiled modules"))
        if compat.in_backward():
            return self.place_recomputation(grad_enabled)
        if self.stores_no_rows():
            return None
        with torch.set_grad_enabled(grad_enabled):  # A compiled forward itself runs without autograd.
            should_record = self.shared.part_runs(self)
        return self.place_forward(grad_enabled) if should_record else None

    def take_compiled_values(
        self, step: int, call: int, tensors: list[Tensor], paths: list[str], given: Sequence[Note]
    ) -> None:
        self.compiled_paths.update(enumerate(paths))
        if compat.in_backward():
            return
        if self.function is not None:
            if paths == [""] and given[0] == Note():
                self.store_results(self.function, step, call, tensors[0])
            else:
                self.tracker.skip([self.value_tap], "in compiled code, a transform takes only a single plain tensor")
            return
        for index, (tensor, path, note) in enumerate(zip(tensors, paths, given, strict=False)):
            value_tap = self.taps_at(index, path)[0]
            if note.loss is not None:
                self.tracker.skip([value_tap], note.loss)
            elif value_tap is not None and (step != self.tracker.step or value_tap.selected()):
                attributes = self.shared.flow.describe_compiled(self.place_at(index, path), tensor)
                part = note.part or self.part_from_layer(index, tensor)
                label = self.label(attributes, path, tensor, part, note.precision)
                self.storing(value_tap, value_tap.hook, step, call)(step, call, tensor, label)

    def compiled_gradient_tap(self, index: int) -> _core.Tap | None:
        return None if self.tracker.paused else self.taps_at(index, self.compiled_paths.get(index, ""))[1]

    def take_compiled_gradient(self, index: int, step: int, call: int, gradient: Tensor | None, note: Note) -> None:
        tap = self.compiled_gradient_tap(index)
        if note.loss is not None:
            self.tracker.skip([tap], note.loss)
        elif tap is not None and gradient is not None:
            part = note.part or self.part_from_layer(index, gradient)
            label = self.label(0, self.compiled_paths.get(index, ""), gradient, part, note.precision)
            self.tracker.core.forget_sightings()  # Compiled code counts none of its writes.
            self.storing(tap, self.shared.gradients.hook_of(tap), step, call)(step, call, gradient, label)
            self.tracker.core.forget_sightings()
        elif not compat.in_backward():
            self.tracker.skip([tap], "torch.compile cannot hook the gradient of a checkpoint's argument")

    def lose_compiled_gradient(self, index: int) -> None:
        reason = "a view that compiled code writes in place has no known gradient"
        self.tracker.skip([self.compiled_gradient_tap(index)], reason)
