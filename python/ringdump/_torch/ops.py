"""The ops that stand in for hooks under torch.compile.

A Python hook would split the graph, and a plain op without a result would be eliminated, so each op has an ordered
effect. Hooks are known by an id in a tensor: a constant would make every block of a model compile anew.
They run Python, so Inductor must leave them out of its CUDA graphs.
"""

import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ringdump import _model, _open_dumpers
from ringdump._torch.masking import was_masked
from ringdump._torch.tracing import NO_VALUES, graph_takes_ops, is_compiling_to_run, why_unseen
from ringdump._torch.versions import COMPILES_OPS, RECOMPUTES_EFFECTS

in_backward_id = torch._C._current_graph_task_id  # -1 outside a backward pass.

if COMPILES_OPS:
    UNTRACEABLE = "compiled control flow, transforms and tensor subclasses run no hooks"
else:
    UNTRACEABLE = "compiled code runs no hooks before torch 2.11"

_library = torch.library.Library("ringdump", "DEF")
_hooks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_ids = itertools.count()


def register(hook: Any) -> torch.Tensor:
    """Give the hook a `number`, and return that as the tensor which the ops take."""
    number = hook.number = next(_ids)
    _hooks[number] = hook
    with torch.utils._python_dispatch._disable_current_modes():  # It must be real, even under a fake mode.
        return torch.tensor([number, -1, 0], device="cpu")


def hook_with_id(number: int) -> Any:
    return _hooks[number]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the ops can take this tensor. A subclass with its own dispatch has no rule for them."""
    return not hasattr(type(tensor), "__tensor_flatten__")


def _keep_out_of_cuda_graphs(op: str) -> None:
    """Some versions of Inductor overlook the tag of an op that has an effect, so its config must name the op."""
    from torch._inductor import config

    config.custom_should_partition_ops = [*config.custom_should_partition_ops, op]
    # In later versions that holds only for this thread. The others begin with the default.
    entry = config._config["custom_should_partition_ops"]
    entry.default = [*entry.default, op]


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any] = lambda *arguments: None) -> None:
    if not COMPILES_OPS:
        return
    from torch._library.effects import EffectType

    name = schema.partition("(")[0]
    _library.define(schema, tags=[torch.Tag.cudagraph_unsafe])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"ringdump::{name}", fake, lib=_library)
    _library._register_effectful_op(f"ringdump::{name}", EffectType.ORDERED)
    _keep_out_of_cuda_graphs(f"ringdump::{name}")


def _enter(hook_id: torch.Tensor) -> None:
    if (hook := _hooks.get(hook_id.tolist()[0])) is not None:
        hook.run()


def _place(hook_id: torch.Tensor, grad_enabled: bool) -> torch.Tensor:
    """Returns a ticket for the other ops: the hook's id, and the step and call of this forward, or -1."""
    number = hook_id.tolist()[0]
    hook = _hooks.get(number)
    place = hook.place_compiled(grad_enabled) if hook is not None else None
    return torch.tensor([number, *(place or (-1, 0))], device="cpu")


def _values(tensors: list[torch.Tensor], ticket: torch.Tensor, paths: str) -> None:
    number, step, call = ticket.tolist()
    if step >= 0 and (hook := _hooks.get(number)) is not None:
        hook.take_compiled_values(step, call, tensors, paths.split("\n"))


def _gradient(gradient: torch.Tensor | None, ticket: torch.Tensor, index: int) -> None:
    number, step, call = ticket.tolist()
    if step >= 0 and (hook := _hooks.get(number)) is not None:
        hook.take_compiled_gradient(index, step, call, gradient)


def _lost(gradient_of_base: torch.Tensor, ticket: torch.Tensor, index: int) -> None:
    number, step, _ = ticket.tolist()
    if step >= 0 and (hook := _hooks.get(number)) is not None:
        hook.lose_compiled_gradient(index)


def _named(tensor: object, name: str, masked: bool = False) -> None:
    if in_backward_id() == -1:
        _model.dump_to_current(name, tensor, masked)


_define("enter(Tensor hook_id) -> ()", _enter)
_define("place(Tensor hook_id, bool grad_enabled) -> Tensor", _place, lambda hook_id, _: torch.empty_like(hook_id))
_define("values(Tensor[] tensors, Tensor ticket, str paths) -> ()", _values)
_define("gradient(Tensor? gradient, Tensor ticket, int index) -> ()", _gradient)
_define("lost(Tensor gradient_of_base, Tensor ticket, int index) -> ()", _lost)
_define("backward(Tensor gradient, Tensor hook_id) -> ()", lambda gradient, hook_id: _enter(hook_id))
_define("named(Tensor tensor, str name) -> ()", _named)


def _make_checkpoints_save_tickets() -> None:
    """A ticket that is made again in the backward pass has no step and no call, so its gradients would be lost."""
    from torch._functorch import partitioners
    from torch.utils.checkpoint import CheckpointPolicy

    save_effects = partitioners.force_save_effectful_ops

    def save_ours_too(joint_module: Any) -> None:
        for node in joint_module.graph.nodes:
            if node.target is torch.ops.higher_order.with_effects and node.args[1] is torch.ops.ringdump.place.default:
                for saved in (node, *node.users):
                    saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        save_effects(joint_module)

    partitioners.force_save_effectful_ops = save_ours_too


if COMPILES_OPS and RECOMPUTES_EFFECTS:
    _make_checkpoints_save_tickets()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _lose_sight_of_tap(name: str) -> bool:
    if (tracker := _open_dumpers.current()) is not None:
        tracker.lose_sight([tracker.explicit_tap(name)], UNTRACEABLE)
    return True


def _tap(name: str, tensor: Any) -> None:
    if torch.compiler.is_compiling():
        if not is_compiling_to_run():
            return
        if graph_takes_ops() and is_plain(tensor):
            torch.ops.ringdump.named(tensor.detach(), name)
        else:
            _lose_sight_of_tap(name)
    elif (reason := why_unseen()) is None:
        if not isinstance(tensor, torch.fx.Proxy):
            caller = sys._getframe(2).f_code
            _named(tensor, name, was_masked(tensor, caller if "forward" in caller.co_name else None))
    elif reason is not NO_VALUES and (tracker := _open_dumpers.current()) is not None:
        tracker.skip([tracker.explicit_tap(name)], reason)


_model.tap_backend = _tap
