"""The replicas of nn.DataParallel. They share the model's hooks, and each round of theirs is one call of the model.

Their threads race, so the order of their calls means nothing. A call's number modulo their count is its replica.
"""

import functools
import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import nn

from ringdump._torch import compat
from ringdump._tracker import CALL_BITS, TRAINING, Counters, Tracker

_FAMILIES = "_ringdump_families"  # A replica has one for each dumper.
_watching: list["Replicas"] = []


class Round:
    """One call of each replica."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.phase = TRAINING
        self.lock = threading.Lock()
        self.calls: Counter[tuple[object, int]] = Counter()  # By the op and the replica.
        self.spans: dict[object, range] = {}  # The numbers that each op has taken so far.

    def number(self, replica: int, counters: Counters, op: object) -> int:
        """Count a call of an op. The step's own counter goes on after those of all the replicas."""
        with self.lock:
            if op not in self.spans:
                start = next(counters[op])
                start += -(start % (1 << CALL_BITS)) % self.count
                self.spans[op] = range(start, start)
            span = self.spans[op]
            first = span.start + self.calls[op, replica] * self.count
            self.calls[op, replica] += 1
            self.spans[op] = range(span.start, max(span.stop, first + self.count))
            counters[op] = itertools.count(self.spans[op].stop)
        return first + replica


class Family:
    """The replicas that were made together, in the order of their devices."""

    def __init__(self) -> None:
        self.members: list[weakref.ref[nn.Module]] = []
        self.round: Round | None = None
        self.in_round: set[int] = set()

    def index_of(self, replica: nn.Module) -> int:
        if self.round is None:  # Some may have been made for nothing.
            self.members = [member for member in self.members if member() is not None]
        return next(index for index, member in enumerate(self.members) if member() is replica)


class Replicas:
    """Those of one model."""

    def __init__(self, tracker: Tracker, root: nn.Module) -> None:
        self.tracker, self.root = tracker, weakref.ref(root)
        self.lock = threading.Lock()
        self.family = Family()
        _watching.append(self)

    def adopt(self, replica: nn.Module) -> None:
        with self.lock:
            if self.family.round is not None:
                self.family = Family()
            self.family.members.append(weakref.ref(replica))
            vars(replica)[_FAMILIES] = vars(replica).get(_FAMILIES, {}) | {id(self): self.family}

    def has(self, module: nn.Module) -> bool:
        return id(self) in vars(module).get(_FAMILIES, ())

    def enter(self, replica: nn.Module, begin: Callable[[int], int]) -> int:
        """Returns how many there are. The first of a round calls `begin` for its phase, and the others wait."""
        with self.lock:
            family: Family = vars(replica)[_FAMILIES][id(self)]
            index = family.index_of(replica)
            if family.round is None or index in family.in_round:
                family.round, family.in_round = Round(len(family.members)), set()
                family.round.phase = begin(family.round.count)
            family.in_round.add(index)
            self.tracker.thread.phase = family.round.phase
            self.tracker.thread.number = functools.partial(family.round.number, index)
            return family.round.count

    def leave(self) -> None:
        self.tracker.thread.number = None

    def remove(self) -> None:
        if self in _watching:
            _watching.remove(self)


def _telling_of_replicas(replicate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(replicate)
    def replicate_and_tell(module: nn.Module) -> Any:
        replica = replicate(module)
        for replicas in _watching.copy():
            if replicas.root() is module:
                replicas.tracker.guard(replicas.adopt, replica)
        return replica

    return replicate_and_tell


patch = compat.patch_replication(_telling_of_replicas)
