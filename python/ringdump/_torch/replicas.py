"""The replicas of nn.DataParallel. They share the model's hooks, and together they make one call of the model."""

import threading
import weakref
from collections.abc import Callable

from torch import nn

_ROUNDS = "_ringdump_rounds"


class Replicas:
    """A replica gets a copy of the model's attributes, so a counter there tells which round it was made for."""

    def __init__(self, root: nn.Module) -> None:
        self.root = weakref.ref(root)
        self.lock = threading.Lock()

    def begin_once(self, replica: nn.Module, begin: Callable[[], None]) -> None:
        """The first replica of a round calls `begin`, and the others wait for that."""
        with self.lock:
            if (root := self.root()) is None:
                return
            rounds = vars(root).get(_ROUNDS, {})
            number = rounds.get(id(self), 0)
            if vars(replica).get(_ROUNDS, {}).get(id(self), 0) == number:
                vars(root)[_ROUNDS] = rounds | {id(self): number + 1}
                begin()

    def remove(self) -> None:
        if (root := self.root()) is None:
            return
        rounds = vars(root).pop(_ROUNDS, {})
        if others := {key: number for key, number in rounds.items() if key != id(self)}:
            vars(root)[_ROUNDS] = others
