"""Getting a tensor's gradient to the ops, in code that Dynamo traces.

Dynamo copies a call of an `allow_in_graph` function into its graph unread. AOTAutograd runs that call as it traces the
forward, and runs the hooks that it made as it traces the backward. So such a function costs nothing at each step.
"""

import torch
from torch import Tensor

from ringdump._torch import compat, notes, places
from ringdump._torch.compat import DYNAMO_KEEPS_HOOKS, base_of, version_of


def _take(gradient: Tensor | None, ticket: Tensor, index: int, part: places.Part | None) -> None:
    if gradient is not None:
        value, note = notes.opened(gradient, part)
        torch.ops.ringdump.gradient(value, ticket, index, *notes.encode([note]))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _take_unread(gradient: Tensor, ticket: Tensor, index: int) -> None:
    _take(gradient, ticket, index, None)


def _register(tensor: Tensor, ticket: Tensor, index: int) -> None:
    needs_note = notes.is_needed(type(tensor))

    def take(gradient: Tensor) -> Tensor:
        if needs_note:
            _take_unread(gradient, ticket, index)
        else:
            torch.ops.ringdump.gradient(gradient, ticket, index, "", [])
        return gradient

    tensor.register_hook(take)


def _register_on_view(view: Tensor, ticket: Tensor, index: int, part: places.Part | None) -> None:
    """After a write in place, the view's hook gets a part of the gradient or none. The base's hook tells of that."""
    probe, version = view.detach(), version_of(view)

    def on_view(gradient: Tensor) -> None:
        if version_of(probe) == version:
            _take(gradient, ticket, index, part)

    def on_base(gradient: Tensor | None) -> None:
        if gradient is not None and version_of(probe) != version:
            torch.ops.ringdump.lost(notes.opened(gradient, None)[0], ticket, index)

    view.register_hook(on_view)
    base_of(view).register_hook(on_base)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _register_unread(tensor: Tensor, ticket: Tensor, index: int) -> None:
    if not tensor.requires_grad:
        return
    part = places.of_marked(tensor, is_traced=True)[1]
    if base_of(tensor) is None or base_of(tensor).is_leaf:
        tensor.register_hook(lambda gradient: _take(gradient, ticket, index, part))
    else:
        _register_on_view(tensor, ticket, index, part)


@compat.constant
def _origin() -> str:
    return compat.origin_of_traced("tensor")


def hook(tensor: Tensor, ticket: Tensor, index: int) -> None:
    origin = _origin()
    if origin == "outer graph":  # A checkpoint is traced as a subgraph, and Dynamo cannot hook one of its arguments.
        torch.ops.ringdump.gradient(None, ticket, index, "", [])
    elif origin == "input" or (origin == "result" and DYNAMO_KEEPS_HOOKS and not notes.is_needed(type(tensor))):
        _register(tensor, ticket, index)
    else:
        _register_unread(tensor, ticket, index)
