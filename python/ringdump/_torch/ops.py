"""The ops that stand in for hooks under torch.compile.

A Python hook would split the graph, and a plain op without a result would be eliminated, so each op has an ordered
effect. Their targets are known by an id in a tensor: a constant would make every block of a model compile anew.
They run Python, so Inductor must leave them out of its CUDA graphs.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ringdump import _open_dumpers, _places
from ringdump._patch import Patch
from ringdump._torch import compat, notes, places, tensors
from ringdump._torch.notes import Note

if compat.COMPILES_OPS:
    UNTRACEABLE = "compiled control flow, transforms and tensor subclasses run no hooks"
else:
    UNTRACEABLE = "compiled code runs no hooks before torch 2.11"

_library = torch.library.Library("ringdump", "DEF")
_names: list[str] = []
_targets: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # Each has a `guard`.
_ids = itertools.count()
_NO_PLACE = (-1, 0)


def register(target: Any) -> tuple[torch.Tensor, int]:
    """Returns the tensor by which the ops know the target, and the number in it."""
    number = next(_ids)
    _targets[number] = target
    with compat.without_modes():  # It must be real, even under a fake mode.
        return torch.tensor([number, *_NO_PLACE], device="cpu"), number


def target_with_id(number: int) -> Any:
    return _targets[number]


@compat.constant
def can_take(cls: type) -> bool:
    """A wrapper has no rule for the ops, so it must be opened."""
    return not tensors.is_wrapper(cls) or tensors.can_be_opened(cls)


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any] = lambda *arguments: None) -> None:
    if not compat.COMPILES_OPS:
        return
    name = schema.partition("(")[0]
    _names.append(f"ringdump::{name}")
    _library.define(schema, tags=[torch.Tag.cudagraph_unsafe])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(_names[-1], fake, lib=_library)
    compat.give_effect(_library, _names[-1])


def _enter(root_id: torch.Tensor, grad_enabled: bool) -> None:
    if (root := _targets.get(root_id.tolist()[0])) is not None:
        root.guard(root.enter_compiled, grad_enabled)


def _leave(root_id: torch.Tensor) -> None:
    if (root := _targets.get(root_id.tolist()[0])) is not None:
        root.guard(root.leave, None)


def _tokens(root_id: torch.Tensor, *given: torch.Tensor | None) -> None:
    if (root := _targets.get(root_id.tolist()[0])) is not None:
        root.guard(root.take_compiled_tokens, *given)


def _updated(optimizers_id: torch.Tensor, optimizer: int) -> None:
    if (optimizers := _targets.get(optimizers_id.tolist()[0])) is not None:
        optimizers.guard(optimizers.stepped_in_graph, optimizer)


def _place(side_id: torch.Tensor, grad_enabled: bool) -> torch.Tensor:
    """Returns a ticket for the other ops: the side's id, and the step and call of this forward, or -1."""
    number = side_id.tolist()[0]
    side = _targets.get(number)
    place = None if side is None else side.guard(side.place_compiled, grad_enabled)
    return torch.tensor([number, *(place or _NO_PLACE)], device="cpu")


def _notes(text: str, sizes: list[int], count: int) -> tuple[Note, ...]:
    return notes.decode(text, tuple(sizes)) if text else (Note(),) * count


def _values(values: list[torch.Tensor], ticket: torch.Tensor, paths: str, text: str, sizes: list[int]) -> None:
    number, step, call = ticket.tolist()
    if step >= 0 and (side := _targets.get(number)) is not None:
        side.guard(side.take_compiled_values, step, call, values, paths.split("\n"), _notes(text, sizes, len(values)))


def _gradient(gradient: torch.Tensor | None, ticket: torch.Tensor, index: int, text: str, sizes: list[int]) -> None:
    number, step, call = ticket.tolist()
    if step >= 0 and (side := _targets.get(number)) is not None:
        side.guard(side.take_compiled_gradient, index, step, call, gradient, *_notes(text, sizes, 1))


def _lost(gradient_of_base: torch.Tensor, ticket: torch.Tensor, index: int) -> None:
    number, step, _ = ticket.tolist()
    if step >= 0 and (side := _targets.get(number)) is not None:
        side.guard(side.lose_compiled_gradient, index)


def _dump_named(name: str, tensor: torch.Tensor, note: Note) -> None:
    if (tracker := _open_dumpers.current()) is None:
        return
    if note.loss is None:
        tracker.dump_named(name, tensor, places.attributes_of(tensor, note.part, note.precision))
    else:
        tracker.skip([tracker.explicit_tap(name)], note.loss)


def _named(tensor: torch.Tensor, name: str, text: str, sizes: list[int]) -> None:
    if compat.backward_id() == -1:
        compat.guard(_open_dumpers.tap_failed, _dump_named, name, tensor, *_notes(text, sizes, 1))


_define("updated(Tensor optimizers_id, int optimizer) -> ()", _updated)
_define("enter(Tensor root_id, bool grad_enabled) -> ()", _enter)
_define("tokens(Tensor root_id, Tensor given, Tensor? mask, Tensor? positions, Tensor? boundaries) -> ()", _tokens)
_define("leave(Tensor root_id) -> ()", _leave)
_define("place(Tensor side_id, bool grad_enabled) -> Tensor", _place, lambda side_id, _: torch.empty_like(side_id))
_define("values(Tensor[] tensors, Tensor ticket, str paths, str notes, SymInt[] sizes) -> ()", _values)
_define("gradient(Tensor? gradient, Tensor ticket, int index, str notes, SymInt[] sizes) -> ()", _gradient)
_define("lost(Tensor gradient_of_base, Tensor ticket, int index) -> ()", _lost)
_define("named(Tensor tensor, str name, str notes, SymInt[] sizes) -> ()", _named)


# Dynamo copies a call of each of these into its graph unread, and AOTAutograd runs it as it traces.


def values_with_notes(given: list[torch.Tensor], ticket: torch.Tensor, paths: str, cache_key: str) -> None:
    found = [notes.opened(tensor, places.of_marked(tensor, is_traced=True)[0]) for tensor in given]
    torch.ops.ringdump.values([value for value, _ in found], ticket, paths, *notes.encode([note for _, note in found]))


def named_with_note(tensor: torch.Tensor, name: str, cache_key: str) -> None:
    declared = _places.declared(tensor)
    value, note = notes.opened(tensor, None if declared is None else places.Part(declared.shard))
    torch.ops.ringdump.named(value, name, *notes.encode([note]))


def declare(tensor: torch.Tensor, *arguments: Any) -> None:
    _places.declare(tensor, *arguments)


def _saving_tickets(save_effects: Callable[[Any], None]) -> Callable[[Any], None]:
    """A ticket that is made again in the backward pass has no step and no call, so its gradients would be lost."""
    from torch.utils.checkpoint import CheckpointPolicy

    def save_ours_too(joint_module: Any) -> None:
        for node in joint_module.graph.nodes:
            if node.target is torch.ops.higher_order.with_effects and node.args[1] is torch.ops.ringdump.place.default:
                for saved in (node, *node.users):
                    saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        save_effects(joint_module)

    return save_ours_too


@functools.cache
def _patches() -> list[Patch]:
    return [compat.patch_saving_of_effects(_saving_tickets)] if _names and compat.RECOMPUTES_EFFECTS else []


def prepare_compiler(undo: ExitStack) -> None:
    """This imports the compiler, which takes seconds and over 100 MiB."""
    torch.compiler.allow_in_graph([values_with_notes, named_with_note, declare])
    if _names:
        undo.enter_context(compat.outside_cuda_graphs(_names))
    for patch in _patches():
        undo.enter_context(patch)
