"""The data flow among a step's recorded tensors, which `nan` follows. It goes into each record's attributes.

Two things show the flow. A module may be given the very tensor that another returned, which shows even in inference.
The autograd graph shows the rest. Walking it is slow, so the result is reused while a step takes the same path as an
earlier one: the same records, made by the same kinds of node, with the same number of nodes between them.
"""

import heapq
import json
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ringdump._torch.masking import CARRYING_MODULES, code_masks, graph_shows_masking
from ringdump._torch.tensors import flatten

_MOST_SOURCES = 8
_MOST_PATHS = 100_000  # Remembered at one time.
_MOST_DESCRIPTIONS = 200_000  # A dumper has room for a million sets of attributes.
_MOST_ATTRIBUTE_BYTES = 12_000
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size)


class Place:
    """One input or output of one module."""

    def __init__(
        self, module: nn.Module, parent: nn.Module | None, name: str, kind: str, index: int, path: str
    ) -> None:
        self.name, self.kind, self.index, self.path = name, kind, index, path
        self.is_leaf = next(module.children(), None) is None
        self.carries_masks = kind == "input" or isinstance(module, CARRYING_MODULES)
        self.compiled_attributes: int | None = None
        has_weights = next(module.parameters(), None) is not None
        maker = module if kind == "output" else parent
        self.code_masks = "mask" in path.lower() or (not has_weights and maker is not None and code_masks(maker))


# A record: its place, its call, whether it was masked, a weak reference to its tensor, and that tensor's version.
_Record = tuple[Place, int, bool, Callable[[], Tensor | None], int]


class _Description(NamedTuple):
    attributes: int
    masked: bool


class _Step(threading.local):
    """Each thread numbers its autograd nodes for itself."""

    number = -1

    def begin(self, number: int) -> None:
        self.number = number
        self.first_node: int | None = None
        self.path = 0  # A hash of the records so far.
        self.by_tensor: dict[int, _Record] = {}
        self.by_node: dict[tuple[int, int], _Record] = {}


class Flow:
    def __init__(self, intern: Callable[[dict[str, Any]], int]) -> None:
        self.intern = intern
        self.step = _Step()
        self.by_path: dict[int, _Description] = {}
        self.ids: dict[str, int] = {}

    def describe(self, place: Place, step_number: int, call: int, tensor: Tensor, arguments: Any) -> int:
        """The id of the attributes for a record, or 0. For an output, `arguments` are its module's, if known."""
        if type(tensor) is not Tensor or not tensor.is_floating_point() or tensor.layout is not torch.strided:
            return 0
        step = self.step
        if step.number != step_number or len(step.by_node) > _MOST_PATHS:
            step.begin(step_number)

        same = self.record_of(tensor, 0)
        inputs = None if same or arguments is None else self.recorded_inputs(arguments, tensor)
        node = tensor.grad_fn
        node_number = node._sequence_nr() if node is not None else 0
        if node is not None and step.first_node is None:
            step.first_node = node_number
        node_offset = node_number - step.first_node if node is not None and step.first_node is not None else 0
        taken = [same] if same else inputs
        wiring = None if taken is None else tuple([record[:2] for record in taken])
        step.path = hash((step.path, place, call, type(node), node_offset, not same, wiring))

        description = self.by_path.get(step.path)
        if description is None:
            if len(self.by_path) >= _MOST_PATHS:
                self.by_path.clear()
            description = self.by_path[step.path] = self.work_out(place, call, tensor, same, inputs)

        version = -1 if tensor.is_inference() else tensor._version
        record = step.by_tensor[id(tensor)] = (place, call, description.masked, weakref.ref(tensor), version)
        if node is not None:
            step.by_node[node_number, tensor.output_nr] = record
            base = tensor._base  # After an in-place op on a view, the graph leads to the base instead.
            if base is not None and base.grad_fn is not None and base.numel() == tensor.numel():
                step.by_node.setdefault((base.grad_fn._sequence_nr(), base.output_nr), record)
        return description.attributes

    def describe_compiled(self, place: Place) -> int:
        """Compiled code shows no flow, but the module's code is still evidence of masking."""
        if place.compiled_attributes is None:
            place.compiled_attributes = self.id_of(place, {}, place.code_masks or None)
        return place.compiled_attributes

    def record_of(self, tensor: Tensor, changes: int) -> _Record | None:
        """The tensor's latest record, if it has been changed so many times since. Inference mode counts no changes."""
        record = self.step.by_tensor.get(id(tensor))
        if record is None:
            return None
        _, _, _, reference, version = record
        is_that_tensor = reference() is tensor
        return record if is_that_tensor and version >= 0 and tensor._version == version + changes else None

    def recorded_inputs(self, arguments: Any, output: Tensor) -> list[_Record] | None:
        """The records of a module's floating-point arguments, or None unless they all have one."""
        if type(arguments) is Tensor:
            tensors = [arguments]
        elif type(arguments) is dict and all(
            isinstance(argument, (Tensor, *_PLAIN)) for argument in arguments.values()
        ):
            tensors = [tensor for _, tensor in flatten(arguments)]
        else:
            return None
        records = []
        for tensor in tensors:
            if tensor.is_floating_point() or tensor.is_complex():
                record = self.record_of(tensor, 1 if tensor is output else 0)
                if record is None:
                    return None
                records.append(record)
        return records

    def sources_in_graph(self, tensor: Tensor) -> list[_Record]:
        """The nearest recorded tensors that this one was computed from, the latest first."""
        found: dict[int, _Record] = {}
        first_node = self.step.first_node or 0
        seen = set()
        waiting: list[tuple[int, int, Any]] = []

        def visit(node: Any, output: int) -> None:
            if node is not None and node.next_functions and (key := (node._sequence_nr(), output)) not in seen:
                seen.add(key)
                heapq.heappush(waiting, (-key[0], output, node))

        visit(tensor.grad_fn, tensor.output_nr)
        while waiting and len(found) < _MOST_SOURCES:
            negative_number, output, node = heapq.heappop(waiting)
            if record := self.step.by_node.get((-negative_number, output)):
                found[id(record)] = record
            elif -negative_number >= first_node:
                for edge in node.next_functions:
                    visit(*edge)
        return list(found.values())

    def work_out(
        self, place: Place, call: int, tensor: Tensor, same: _Record | None, inputs: list[_Record] | None
    ) -> _Description:
        node = tensor.grad_fn
        sources = [same] if same else []
        if not same and node is not None:
            sources = self.sources_in_graph(tensor)
        if inputs and place.is_leaf:
            sources += [record for record in inputs if all(record[0] is not source[0] for source in sources)]

        masked = graph_shows_masking(node, place.code_masks) if node is not None else place.code_masks or None
        if same:
            masked = same[2] or masked
        elif inputs and place.carries_masks:
            masked = inputs[0][2] or masked

        facts = {"graph": node is not None, "same": bool(same), "direct": inputs is not None and place.is_leaf}
        flow: dict[str, Any] = {fact: True for fact, holds in facts.items() if holds}
        if sources:
            flow["from"] = [
                [source.name, source.kind, source.index, its_call - call] for source, its_call, *_ in sources
            ]
        return _Description(self.id_of(place, flow, masked), bool(masked))

    def id_of(self, place: Place, flow: dict[str, Any], masked: bool | None) -> int:
        attributes: dict[str, Any] = {"path": place.path[:1000]} if place.path else {}
        attributes["flow"] = flow
        if masked is not None:
            attributes["masked"] = masked
        text = json.dumps(attributes)
        if text not in self.ids and len(self.ids) < _MOST_DESCRIPTIONS and len(text) < _MOST_ATTRIBUTE_BYTES:
            self.ids[text] = self.intern(attributes)
        return self.ids.get(text, 0)
