"""Knowing a model's optimizers, and when each of them updates the weights."""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ringdump._open_dumpers import is_replaying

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


def masters_of(optimizer: Optimizer, model: nn.Module) -> dict[int, Tensor]:
    """The model's parameter for each master weight, by the master's id.

    A master is a wider copy of a parameter, which the optimizer holds in its place. Nothing links the two, so they are
    matched by their shapes, in order.
    """
    held = list(parameters_of(optimizer))
    held_ids, own_ids = set(map(id, held)), set(map(id, model.parameters()))
    waiting: defaultdict[torch.Size, deque[Tensor]] = defaultdict(deque)
    for parameter in model.parameters():
        if parameter.requires_grad and id(parameter) not in held_ids and parameter.element_size() < 4:
            waiting[parameter.shape].append(parameter)
    strangers = (tensor for tensor in held if id(tensor) not in own_ids and tensor.element_size() >= 4)
    return {id(tensor): waiting[tensor.shape].popleft() for tensor in strangers if waiting[tensor.shape]}


class Optimizers:
    """Follows the given optimizers, and any other that holds a parameter of the model, such as a later one."""

    def __init__(self, model: nn.Module, given: list[Optimizer]) -> None:
        self.model = model
        self.finds_them = not given
        self.known = weakref.WeakSet(given)
        self.before_update: list[Listener] = []  # These come after the closure, if the step has one.
        self.after_update: list[Listener] = []
        self.running: list[Optimizer] = []  # A wrapper or a subclass steps another within its own step.
        self.handles = [
            register_optimizer_step_pre_hook(self.step_begins),
            register_optimizer_step_post_hook(self.step_ended),
        ]

    def follows(self, optimizer: Optimizer) -> bool:
        if torch.compiler.is_compiling() or is_replaying():
            return False
        if optimizer not in self.known:
            own = set(map(id, self.model.parameters()))
            held = list(map(id, parameters_of(optimizer)))
            if not own.isdisjoint(held) or (
                self.finds_them and 0 < len(held) == len(masters_of(optimizer, self.model))
            ):
                self.known.add(optimizer)
        return optimizer in self.known

    def step_begins(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`args` begins with the optimizer."""
        if not self.follows(optimizer):
            return None
        self.running.append(optimizer)
        if len(self.running) > 1:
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
        if not self.follows(optimizer):
            return
        del self.running[-1:]
        if not self.running:
            _tell(self.after_update, optimizer)

    def forget_failed_steps(self) -> None:
        """Torch calls no hook after an exception."""
        self.running.clear()

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
        self.model = nn.Module()


def _tell(listeners: list[Listener], optimizer: Optimizer) -> None:
    for listener in listeners:
        listener(optimizer)
