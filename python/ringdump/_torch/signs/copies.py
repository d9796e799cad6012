"""Copies of a weight that the forward pass goes on using after the weight's updates, such as autocast's cached casts.

The gradient reaches the weight through the autograd node that made the copy. A fresh copy has a fresh node. So this
walks the graph at a few steps, and marks each node that reads a weight. One that has a mark already is an old copy.
factors.py finds those copies that have no node of their own.
"""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.model import Backward, Holding, Observer, Update, Weight
from ringdump._torch.optimizers import Optimizers
from ringdump._torch.signs.factors import Factors
from ringdump._torch.signs.records import Sign, Signs
from ringdump._tracker import Tracker

# In updates between two walks. A job may rightly run a forward pass before the update that precedes its backward pass.
_SHORTEST_GAP = 2
_LONGEST_GAP = 256


def _leaf_behind(node: Any) -> Tensor | None:
    """The leaf that an edge leads to. A view follows its base's updates, however old it is."""
    while node is not None and compat.makes_view(node):
        node = node.next_functions[0][0]
    return compat.leaf_of(node)


class _Graph:
    """That of a backward pass which has yet to run."""

    def __init__(self, roots: tuple[Any, ...]) -> None:
        self.nodes = [root.grad_fn for root in roots if isinstance(root, Tensor) and root.grad_fn is not None]
        self.readers: list[tuple[Any, Tensor]] = []  # Each is a node, and a leaf that it reads.
        seen = {None, *self.nodes}
        for node in self.nodes:
            for source, _ in node.next_functions:
                if (leaf := _leaf_behind(source)) is not None:
                    self.readers.append((node, leaf))
                elif source not in seen:
                    seen.add(source)
                    self.nodes.append(source)


def _weights_by_leaf(holding: Holding) -> dict[int, Weight]:
    """By the id of the tensor that the forward pass uses."""
    return {
        id(weight.current() if weight.shard is None else weight.shard.gathered()): weight
        for weight in holding.weights
        if weight is not None
    }


@dataclass(eq=False)
class _Schedule:
    """That of one optimizer. It is also the key of its marks."""

    updates: int = 0
    next_walk: int = 0
    has_walked: bool = False  # Since the last update.
    was_reached: bool = False  # One of those walks has met its weights.
    ages: dict[Weight, int] = field(default_factory=dict)  # The updates that each one's oldest copy has missed.
    factors: Factors = field(default_factory=Factors)

    def look_at(self, graph: _Graph, weights: dict[int, Weight]) -> None:
        self.has_walked = True
        self.factors.look_at(graph.nodes, weights, self.updates)
        for node, leaf in graph.readers:
            if (weight := weights.get(id(leaf))) is not None:
                self.was_reached = True
                if age := self.updates - node.metadata.setdefault(self, self.updates):
                    self.ages[weight] = max(age, self.ages.get(weight, 0))

    def count_update(self) -> None:
        if self.has_walked:
            self.next_walk = self.updates + min(max(self.updates, _SHORTEST_GAP), _LONGEST_GAP)
        self.has_walked = self.was_reached = False
        self.updates += 1


class Copies(Observer):
    def __init__(self, tracker: Tracker, optimizers: Optimizers) -> None:
        self.signs, self.optimizers = Signs(tracker, Sign.OLD_COPY), optimizers
        self.signs_of_factors = Signs(tracker, Sign.STILL_FACTOR)
        self.schedules: WeakKeyDictionary[Optimizer, _Schedule] = WeakKeyDictionary()

    def backward_begins(self, backward: Backward) -> None:
        if not backward.accumulates or not self.signs.are_wanted():
            return
        graph = None
        for optimizer in self.optimizers.of_this_thread():
            schedule = self.schedules.setdefault(optimizer, _Schedule())
            if schedule.updates >= schedule.next_walk and not schedule.was_reached:
                graph = graph or _Graph(backward.roots)
                schedule.look_at(graph, _weights_by_leaf(self.optimizers.holding(optimizer)))

    def update_begins(self, update: Update) -> None:
        schedule = self.schedules.get(update.optimizer)
        if schedule is None or not schedule.has_walked:
            return
        ages, schedule.ages = schedule.ages, {}
        still, schedule.factors.still = schedule.factors.still, {}
        with _core.Batch(self.signs.tracker.core):
            for weight in filter(None, update.holding.weights if self.signs.are_wanted() else ()):
                if weight in ages:
                    self.signs.record(weight, ages[weight])
                elif weight in still:
                    self.signs_of_factors.record(weight, still[weight])

    def update_ends(self, update: Update) -> None:
        if update.is_last and (schedule := self.schedules.get(update.optimizer)) is not None:
            schedule.count_update()

    def update_is_hidden(self, update: Update) -> None:
        self.update_ends(update)
