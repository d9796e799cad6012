"""Hearing of `model.forward(x)` for a model that is not known yet. Such a call passes `Module.__call__` by.

A module's forward is watched from when it gets a child, or is copied or loaded with one, until its model is known.
A model that was found this way stays watched, so that the modules which it calls are known to be its parts.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from torch import nn
from torch.compiler import is_compiling
from torch.nn.modules.module import register_module_module_registration_hook

from ringdump._patch import Patch
from ringdump._torch import compat, interception
from ringdump._torch.interception import Interception, Listener


class Lookouts:
    """`listener` hears of the calls. A module is watched only if `is_wanted` says so at the time."""

    def __init__(self, listener: Listener, is_wanted: Callable[[nn.Module], bool], guard: Callable[..., Any]) -> None:
        self.listener, self.is_wanted, self.guard = listener, is_wanted, guard
        self.posted: dict[int, weakref.finalize[Any, nn.Module]] = {}  # By the id of the module. Each ends its watch.

    def start(self, undo: ExitStack) -> None:
        for patch in (*interception.patches, Patch(nn.Module, "__setstate__", self.wrap_set_state)):
            undo.enter_context(patch)
        undo.callback(self.recall_all)
        undo.callback(register_module_module_registration_hook(self.gets_child).remove)

    def gets_child(self, module: nn.Module, name: str, child: nn.Module | None) -> None:
        if not is_compiling():
            self.guard(self.post, module)

    def wrap_set_state(self, original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def set_state(module: nn.Module, state: dict[str, Any]) -> None:
            original(module, state)
            if not is_compiling():
                self.guard(self.was_copied, module)

        return set_state

    def was_copied(self, module: nn.Module) -> None:
        if compat.children_of(module):
            self.post(module)

    def post(self, module: nn.Module) -> None:
        if id(module) not in self.posted and self.is_wanted(module):
            watch = Interception(module, self.listener, self.guard)
            self.posted[id(module)] = weakref.finalize(module, self.guard, self.end, id(module), watch)
            watch.update(wants_hooks=False, may_hook=False)

    def end(self, key: int, watch: Interception) -> None:
        del self.posted[key]
        watch.remove()

    def recall(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            if (end := self.posted.get(id(module))) is not None:
                end()

    def recall_all(self) -> None:
        for end in list(self.posted.values()):
            end()
