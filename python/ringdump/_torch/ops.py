"""The ops that stand in for hooks under torch.compile.

A Python hook would split the graph, and a plain op without a result would be eliminated, so each op has an ordered
effect. Hooks are known by an id in a tensor: a constant would make every block of a model compile anew.
They run Python, so Inductor must leave them out of its CUDA graphs.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._library.effects import EffectType

from ringdump import _model

in_backward_id = torch._C._current_graph_task_id  # -1 outside a backward pass.

_library = torch.library.Library("ringdump", "DEF")
_hooks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_ids = itertools.count()


def register(hook: object) -> torch.Tensor:
    number = next(_ids)
    _hooks[number] = hook
    return torch.tensor([number, -1, 0], device="cpu")


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any] = lambda *arguments: None) -> None:
    name = schema.partition("(")[0]
    _library.define(schema, tags=[torch.Tag.cudagraph_unsafe])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"ringdump::{name}", fake, lib=_library)
    _library._register_effectful_op(f"ringdump::{name}", EffectType.ORDERED)


def _enter(hook_id: torch.Tensor) -> None:
    if (hook := _hooks.get(hook_id.tolist()[0])) is not None:
        hook.run()


def _values(tensors: list[torch.Tensor], hook_id: torch.Tensor, paths: str, grad_enabled: bool) -> torch.Tensor:
    """Returns a ticket for the gradients: the hook's id, and the step and call of this forward, or -1."""
    number = hook_id.tolist()[0]
    hook = _hooks.get(number)
    place = hook.run_compiled(tensors, paths.split("\n"), grad_enabled) if hook is not None else None
    return torch.tensor([number, *(place or (-1, 0))], device="cpu")


def _gradient(gradient: torch.Tensor | None, ticket: torch.Tensor, index: int) -> None:
    number, step, call = ticket.tolist()
    if step >= 0 and (hook := _hooks.get(number)) is not None:
        hook.take_compiled_gradient(index, step, call, gradient)


def _named(tensor: object, name: str) -> None:
    if in_backward_id() == -1:
        _model.dump_to_current(name, tensor)


_define("enter(Tensor hook_id) -> ()", _enter)
_define(
    "values(Tensor[] tensors, Tensor hook_id, str paths, bool grad_enabled) -> Tensor",
    _values,
    lambda tensors, hook_id, *rest: torch.empty_like(hook_id),
)
_define("gradient(Tensor? gradient, Tensor ticket, int index) -> ()", _gradient)
_define("backward(Tensor gradient, Tensor hook_id) -> ()", lambda gradient, hook_id: _enter(hook_id))
_define("named(Tensor tensor, str name) -> ()", _named)


def _tap(name: str, tensor: Any) -> None:
    if torch.compiler.is_compiling():
        torch.ops.ringdump.named(tensor.detach(), name)
    else:
        _named(tensor, name)


_model.tap_backend = _tap
