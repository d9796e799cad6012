"""The places at which autograd's nodes were made.

A node does not exist for Python until its operator has returned, so it is known by its sequence number. Each thread
numbers its own nodes, and a node does not tell its thread. That is usually the model's. But with `create_graph` a
backward pass makes nodes too, and on a GPU it has other threads. So when it ends, each new node is given its place.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from torch import Tensor

from ringdump._torch import compat
from ringdump._torch.model import Backward

_MOST_NODES = 500_000  # In one step. Past so many, the older half is forgotten.
_KEPT_STEPS = 4  # A backward pass that comes later than this has its own line, and no module.
_next_number = compat.next_node_number

P = TypeVar("P")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.places: dict[int, Any] = {}
        self.next_number = 0
        self.step = -1
        self.step_starts: deque[int] = deque(maxlen=_KEPT_STEPS)  # The first number of each of the last steps.

    def start(self, step: int, next_number: int) -> None:
        """Nodes that were made unseen have no place."""
        self.next_number = next_number
        if step != self.step:
            self.step = step
            self.step_starts.append(next_number)
            for number in [number for number in self.places if number < self.step_starts[0]]:
                del self.places[number]
        for number in list(self.places)[: len(self.places) // 2] if len(self.places) > _MOST_NODES else ():
            del self.places[number]


def _unknown_nodes(ends: Iterable[Any], known: set[Any]) -> Iterator[Any]:
    """Those that lead to these tensors or gradient edges. Each is added to `known`."""
    pending = [end.grad_fn if isinstance(end, Tensor) else getattr(end, "node", None) for end in ends]
    while pending:
        node = pending.pop()
        if node is not None and node not in known:
            known.add(node)
            pending += [source for source, _ in node.next_functions]
            yield node


class Nodes(Generic[P]):
    def __init__(self) -> None:
        self.thread = _Thread()
        self.step = 0
        self.model_thread_places: dict[int, P] = self.thread.places
        self.older_nodes: set[Any] = set()  # While a pass with `create_graph` runs, those from before it.
        self.made_in_pass: dict[int, P | None] | None = None  # A place is None if two threads have used its number.
        self.key: object = None  # That of a place in a node's metadata, once any node has one.

    def start(self, is_new_step: bool) -> None:
        """A model is about to run on this thread."""
        self.step += is_new_step
        self.model_thread_places = self.thread.places
        self.thread.start(self.step, _next_number())
        if not compat.in_backward():  # The last pass may have raised.
            self.older_nodes, self.made_in_pass = set(), None

    def has_new(self) -> bool:
        return bool(_next_number() != self.thread.next_number)

    def own_new(self, place: P) -> bool:
        """Autograd makes an operator's node before it runs the operator. Returns whether there was one."""
        thread, end = self.thread, _next_number()
        if thread.step != self.step:  # No model starts on an autograd thread.
            thread.start(self.step, max(thread.next_number, end - 1))
        start, thread.next_number = thread.next_number, end
        for number in range(start, end):
            if number not in thread.places:
                self._own(number, place)
        return bool(start != end)

    def own_next(self, place: P) -> None:
        """An operator that writes to a view gets one more node, after it has run."""
        self._own(_next_number(), place)

    def _own(self, number: int, place: P) -> None:
        self.thread.places[number] = place
        if (made := self.made_in_pass) is not None:
            made[number] = place if made.get(number, place) == place else None

    def begin_backward(self, backward: Backward) -> None:
        self.older_nodes, self.made_in_pass = set(), None
        if backward.options.get("create_graph"):
            self.older_nodes, self.made_in_pass = set(_unknown_nodes(backward.roots + backward.seeds, set())), {}
            self.older_nodes.update(_unknown_nodes(self._gradients_of_leaves(), set()))

    def end_backward(self, backward: Backward) -> None:
        if (made := self.made_in_pass) is None:
            return
        results = backward.result if isinstance(backward.result, tuple) else ()
        self.key = self.key or object()
        for node in _unknown_nodes([*results, *self._gradients_of_leaves()], self.older_nodes):
            node.metadata[self.key] = made.get(compat.number_of_node(node))
        self.older_nodes, self.made_in_pass = set(), None

    def _gradients_of_leaves(self) -> list[Tensor | None]:
        leaves = (getattr(node, "variable", None) for node in self.older_nodes)
        return [leaf.grad for leaf in leaves if isinstance(leaf, Tensor) and leaf.is_leaf]

    def place_of(self, node: Any, began_pass: bool) -> P | None:
        """`began_pass` is whether this thread began the pass that runs the node. Then it has made the node too."""
        places = self.thread.places if began_pass else self.model_thread_places
        place = places.get(compat.number_of_node(node))
        return place if self.key is None else node.metadata.get(self.key, place)
