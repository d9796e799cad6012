"""Knowing a model's optimizers, and when each of them updates the weights."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

Listener = Callable[[Optimizer], None]


def optimizers_in(given: object) -> list[Optimizer]:
    """From the argument `optimizer`. The wrappers of accelerate and Lightning hold the one that does the work."""
    found = []
    for item in given if isinstance(given, Iterable) else [] if given is None else [given]:
        while isinstance(inner := getattr(item, "optimizer", None), Optimizer) and inner is not item:
            item = inner
        if not isinstance(item, Optimizer):
            raise TypeError(f"optimizer is one torch.optim.Optimizer or several, not a {type(item).__name__}")
        found.append(item)
    return found


def parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    for group in optimizer.param_groups:
        yield from group["params"]


class Optimizers:
    """Follows the given optimizers. If none is given, it follows each one that holds a parameter of the model."""

    def __init__(self, model: nn.Module, given: list[Optimizer]) -> None:
        self.model = model
        self.finds_them = not given
        self.known = weakref.WeakSet(given)
        self.before_update: list[Listener] = []  # These come after the closure, if the step has one.
        self.after_update: list[Listener] = []
        self.handles = [
            register_optimizer_step_pre_hook(self.step_begins),
            register_optimizer_step_post_hook(self.step_ended),
        ]

    def follows(self, optimizer: Optimizer) -> bool:
        if torch.compiler.is_compiling():
            return False
        if self.finds_them and optimizer not in self.known:
            own = set(map(id, self.model.parameters()))
            if not own.isdisjoint(map(id, parameters_of(optimizer))):
                self.known.add(optimizer)
        return optimizer in self.known

    def step_begins(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`args` begins with the optimizer."""
        if not self.follows(optimizer):
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            _tell(self.before_update, optimizer)
            return None

        def run_and_tell() -> Any:
            loss = closure()
            _tell(self.before_update, optimizer)
            return loss

        if len(args) > 1:
            return (args[0], run_and_tell, *args[2:]), kwargs
        return args, kwargs | {"closure": run_and_tell}

    def step_ended(self, optimizer: Optimizer, *arguments: object) -> None:
        if self.follows(optimizer):
            _tell(self.after_update, optimizer)

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
        self.model = nn.Module()


def _tell(listeners: list[Listener], optimizer: Optimizer) -> None:
    for listener in listeners:
        listener(optimizer)
