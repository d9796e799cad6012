"""The data flow among a step's recorded tensors, which `nan` follows. It goes into each record's attributes.

Two things show the flow. A module may be given the very tensor that another returned, which shows even in inference.
The autograd graph shows the rest. Walking it is slow, so the result is reused while a step takes the same path as an
earlier one: the same records, made by the same kinds of node, with the same number of nodes between them.
python/src/trail.c follows the path, and comes here only where it is new.
"""

import heapq
import json
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.masking import CARRYING_MODULES, code_masks, graph_shows_masking
from ringdump._torch.precision import Precisions
from ringdump._torch.tree import all_parameters, children, is_adapted
from ringdump._tracker import Attributes, Tracker

_MOST_SOURCES = 8
_MOST_RECORDS = 100_000  # In one trail.
_LONG_TRAIL = 1_000
_SPARE_PATHS = 2_000  # Beside those of the longest trail, four times over.
_MOST_ATTRIBUTE_BYTES = 12_000
_OUTPUT_BITS = 16


class Place:
    """One input or output of one module."""

    def __init__(
        self, module: nn.Module, caller: nn.Module | None, name: str, kind: str, index: int, path: str
    ) -> None:
        self.name, self.kind, self.index, self.path = name, kind, index, path
        self.is_leaf = next(children(module), None) is None
        self.carries_masks = kind == "input" or isinstance(module, CARRYING_MODULES)
        self.compiled_attributes: dict[int, Attributes] = {}  # By the mode of the precisions.
        self.maker = weakref.ref(module) if kind == "output" else lambda: None
        self.is_given = kind == "input" and caller is None
        self.is_in_adapted = caller is not None and is_adapted(caller)
        self.has_weights = next(all_parameters(module), None) is not None
        maker = module if kind == "output" else caller
        self.code_masks = not self.has_weights and maker is not None and code_masks(maker)


# Its place, its call, whether it was masked, a weak reference to its tensor, that tensor's version, and its number.
Record = tuple[Place, int, bool, Callable[[], Tensor | None], int, int]
Description = tuple[Attributes, bool]  # The second says whether it was masked.


class _ThreadState(threading.local):
    trail: _core.Trail | None = None  # Each thread numbers its autograd nodes for itself.


class Flow:
    def __init__(self, tracker: Tracker, precisions: Precisions) -> None:
        self.tracker, self.precisions = tracker, precisions
        self.thread = _ThreadState()
        self.by_path: dict[int, Description] = {}
        self.longest_trail = 0

    def trail(self) -> _core.Trail:
        """This thread's, for its step and phase."""
        step, calls = self.tracker.counters()
        trail = self.thread.trail
        if trail is None or trail.calls is not calls or trail.count > _MOST_RECORDS:
            self.end_trail()
            trail = self.thread.trail = _core.Trail(
                step=step,
                calls=calls,
                first_node=-1,
                path=self.precisions.mode(),
                by_tensor={},
                by_node={},
                by_path=self.by_path,
                work_out=partial(compat.guard, self.tracker.failed, self.work_out),
            )
        return trail

    def end_trail(self) -> None:
        trail, self.thread.trail = self.thread.trail, None
        self.longest_trail = max(self.longest_trail, 0 if trail is None else trail.count)
        if len(self.by_path) > 4 * self.longest_trail + _SPARE_PATHS:
            self.by_path.clear()

    def end_long_trail(self) -> None:
        """A model is called. Short calls may feed each other, as a recurrent cell's do, so they share a trail."""
        if (trail := self.thread.trail) is not None and trail.count > _LONG_TRAIL:
            self.end_trail()

    def let_tensors_go(self) -> None:
        """Even a weak reference stops the job from swapping a tensor, as it may a buffer that a module returned."""
        if (trail := self.thread.trail) is not None:
            trail.by_tensor.clear()

    def describe_compiled(self, place: Place, tensor: Tensor) -> Attributes:
        """Compiled code shows no flow, but the module's code is still evidence of masking."""
        mode = self.precisions.mode()
        if mode not in place.compiled_attributes:
            place.compiled_attributes[mode] = self.attributes_of(place, tensor, {}, place.code_masks or None)
        return place.compiled_attributes[mode]

    def work_out(
        self,
        trail: _core.Trail,
        path: int,
        place: Place,
        call: int,
        tensor: Tensor,
        same: Record | None,
        inputs: list[Record] | None,
    ) -> Description:
        """`same` is an earlier record of this very tensor. `inputs` are those of all its module's arguments."""
        node = tensor.grad_fn
        sources = [same] if same else []
        if not same and node is not None:
            sources = _sources_in_graph(trail, tensor)
        if inputs and place.is_leaf:
            sources += [record for record in inputs if all(record[0] is not source[0] for source in sources)]

        masked = graph_shows_masking(node, place.has_weights) if node is not None else place.code_masks or None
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
        description = self.by_path[path] = self.attributes_of(place, tensor, flow, masked), bool(masked)
        return description

    def attributes_of(self, place: Place, tensor: Tensor, flow: dict[str, Any], masked: bool | None) -> Attributes:
        attributes: dict[str, Any] = {"path": place.path[:1000]} if place.path else {}
        attributes["flow"] = flow
        if place.is_in_adapted:
            attributes["in_adapted"] = True
        if masked is not None:
            attributes["masked"] = masked
        if tensor.is_floating_point() and not place.is_given and "same" not in flow:
            attributes |= self.precisions.attributes(tensor, place.maker(), "direct" in flow)
        text = json.dumps(attributes)
        return self.tracker.core.label(text, attributes) if len(text) < _MOST_ATTRIBUTE_BYTES else 0


def _sources_in_graph(trail: _core.Trail, tensor: Tensor) -> list[Record]:
    """The nearest recorded tensors that this one was computed from, the latest first."""
    found: dict[int, Record] = {}
    seen = set()
    waiting: list[tuple[int, int, Any]] = []

    def visit(node: Any, output: int) -> None:
        if node is not None and node.next_functions and (key := (compat.number_of_node(node), output)) not in seen:
            seen.add(key)
            heapq.heappush(waiting, (-key[0], output, node))

    visit(tensor.grad_fn, tensor.output_nr)
    while waiting and len(found) < _MOST_SOURCES:
        negative_number, output, node = heapq.heappop(waiting)
        if record := trail.by_node.get(-negative_number << _OUTPUT_BITS | output):
            found[id(record)] = record
        elif -negative_number >= trail.first_node:
            for edge in node.next_functions:
                visit(*edge)
    return list(found.values())
