"""The gradient of a view whose memory may be written in place later.

Such a write cuts the view out of the graph. Its earlier users still reach its node, but the write and all later users
go straight to its base. What the view's gradient then is depends on the tensor that the write went through:

- Through the view, or a view made from it: the earlier users, plus the view's part of what the write passes back.
- Through another tensor that covers the whole base: the earlier users alone.

Torch does not say which it was. So this module gathers evidence, and skips the gradient where it has none.
"""

import sys
import weakref
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ringdump._core import hook_result
from ringdump._torch import compat
from ringdump._torch.compat import base_of, number_of_node

Node = Any
Edge = tuple[int, int]  # A node's sequence number, and the number of one of its results.

_MAX_UNSETTLED = 16
_UNKNOWN_WRITE = "it is a view whose memory was later written in place, and autograd does not show through which tensor"

# The latest views whose first write has not been seen. Each later hook of the forward pass looks for it.
unsettled: dict["weakref.ref[_ViewWatch]", None] = {}


class Take(partial[None]):
    __torch_unserializable__ = True  # Else torch.save of a hooked tensor would warn.


def write_detector(view: Tensor) -> Callable[[], int]:
    """Gives a function that says how often the view's memory has been written since. It keeps no memory alive."""
    probe, version = view.detach(), compat.version_of(view)
    probe.data = view.new_empty(0)  # It keeps the version counter, and lets the storage go.
    return lambda: int(compat.version_of(probe) - version)


def _references_to_base(view: Tensor) -> tuple[int, int]:
    """From C++, as by other views, and from Python."""
    return compat.use_count_of(base_of(view)), sys.getrefcount(base_of(view))


with torch.inference_mode(False):
    _ONLY_THE_VIEW = _references_to_base(torch.empty(1, device="cpu").view(1))


def _edges_to_base(view: Tensor, base: Tensor) -> list[Edge]:
    """The view's edge, then those of the views that it was made from."""
    edges = []
    node, number, base_node = view.grad_fn, view.output_nr, base.grad_fn
    while node is not None and node is not base_node and node.next_functions:
        edges.append((number_of_node(node), number))
        node, number = node.next_functions[0]
    return edges


def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two elements may have one address, as after `expand`."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


class _Write(Enum):
    """What is known of the first write after the view was hooked, should there be one."""

    UNKNOWN = auto()
    SOLE_USER = auto()  # Nothing but the view can reach the base or has used it, so they have one gradient.
    THROUGH_VIEW = auto()
    THROUGH_OTHER = auto()


class _ViewWatch:
    """The hooks on the graph own this. It holds no node and no memory, so it keeps nothing alive."""

    def __init__(self, view: Tensor, take: Take, skip: Callable[[str], None], guard: Callable[..., Any]) -> None:
        only_handle = _references_to_base(view) == _ONLY_THE_VIEW
        base = base_of(view)
        self.take, self.skip, self.guard = take, skip, guard
        self.view, self.base = weakref.ref(view), weakref.ref(base)
        self.writes = write_detector(view)
        self.version = compat.version_of(view)
        self.edges = _edges_to_base(view, base)
        self.base_edge = (number_of_node(base.grad_fn), base.output_nr)
        self.plain = type(view) is Tensor and view.dtype == base.dtype and not view.is_nested
        self.plain = self.plain and view.is_conj() == base.is_conj() and view.is_neg() == base.is_neg()
        if self.plain:
            self.layout = (base.shape, base.stride())
            self.geometry = (view.shape, view.stride(), view.storage_offset() - base.storage_offset())
        self.parts: list[Tensor] = []
        self.taken = False

        # The view may be hooked again, after users of its own have spoiled this evidence. So its node keeps it.
        found = (only_handle, only_handle and self.base_is_unused(base))
        self.only_handle, sole_user = view.grad_fn.metadata.setdefault("ringdump", found)
        self.write = _Write.SOLE_USER if sole_user else _Write.UNKNOWN

    def base_is_unused(self, base: Tensor) -> bool:
        """Whether the only nodes made since the base's own are those of the view, and the base has no user's hook."""
        if any(type(hook) is not Take for hook in (compat.backward_hooks_of(base) or {}).values()):
            return False
        return bool(compat.next_node_number() == self.base_edge[0] + len(self.edges) + 1)

    def written(self) -> bool:
        return self.writes() != 0

    def first_write(self, base: Tensor) -> Node | None:
        """The node of the first write, provided that autograd saw every write."""
        node = base.grad_fn
        for _ in range(self.writes() - 1):
            node = node.next_functions[0][0] if node is not None and node.next_functions else None
        if node is None or not node.next_functions:
            return None
        before, number = node.next_functions[0]
        return node if before is not None and (number_of_node(before), number) == self.base_edge else None

    def judge_write(self, node: Node, writer: "_ViewWatch | None") -> None:
        """`writer` watches the view that the write went through, if that is known."""
        if node.name() != "torch::autograd::CopySlices":  # The base itself was written.
            self.write = _Write.THROUGH_OTHER
        elif self.only_handle or (writer is not None and self.edges[0] in writer.edges):
            self.write = _Write.THROUGH_VIEW
            node.register_hook(Take(self.guard, self.on_write))
        elif writer is not None and writer.plain and writer.geometry[0].numel() == writer.layout[0].numel():
            self.write = _Write.THROUGH_OTHER

    def add_part(self, gradient: Tensor) -> None:
        if not self.parts:
            # A backward pass for chosen tensors may stop short of the base.
            compat.at_end_of_backward(Take(self.guard, self.finish))
        self.parts.append(gradient.detach())

    def add_part_of_base(self, gradient: Tensor) -> None:
        if not self.plain or _overlaps_itself(*self.geometry[:2]):
            self.write = _Write.UNKNOWN
            return
        gradient = gradient.detach()
        try:
            if gradient.stride() != self.layout[1] or gradient.storage_offset() != 0:
                gradient = gradient.new_empty_strided(*self.layout).copy_(gradient)
            self.add_part(gradient.as_strided(*self.geometry))
        except RuntimeError:  # The gradient is sparse or batched, say.
            self.write = _Write.UNKNOWN

    def on_write(self, passed_back: tuple[Tensor | None, ...], received: object) -> None:
        if passed_back[0] is not None:
            self.add_part_of_base(passed_back[0])

    def on_view(self, gradient: Tensor | None) -> None:
        if not self.written() or self.write is _Write.THROUGH_OTHER:
            self.take(gradient)
            self.taken = True
        elif gradient is not None:
            self.add_part(gradient)

    def on_base(self, gradient: Tensor | None) -> None:
        taken, self.taken = self.taken, False
        if taken or gradient is None or not self.written():
            return
        if self.write is _Write.SOLE_USER:
            self.parts.clear()  # The base's gradient includes them.
            self.add_part_of_base(gradient)
        parts, self.parts = self.parts, []
        if self.write in (_Write.UNKNOWN, _Write.THROUGH_OTHER):
            self.skip(_UNKNOWN_WRITE)
        elif parts:
            self.take(sum(parts[1:], parts[0]))

    def finish(self) -> None:
        if self.parts:
            self.parts = []
            self.skip("it is a view that was later written in place, and the backward pass did not reach its base")


def _writer(node: Node, base: Tensor, used: list[Tensor], watches: list[_ViewWatch]) -> _ViewWatch | None:
    """The watch of the view that a write went through. Torch gives that view a new node right after the write's own.

    Asking any other view for its node would make one early, which changes the order in which gradients are summed.
    So only the tensors that have just been `used` are asked.
    """
    for tensor in used:
        if base_of(tensor) is base and number_of_node(tensor.grad_fn) == number_of_node(node) + 1:
            return next((watch for watch in watches if watch.view() is tensor), None)
    return None


def look_for_writes(tensor: Tensor, inputs: tuple[Any, ...]) -> None:
    """Judge the writes to unsettled views. A module has just taken or returned `tensor`, and has used `inputs`."""
    written = []
    for reference in list(unsettled):
        watch = reference()
        if watch is None or (base := watch.base()) is None:
            unsettled.pop(reference, None)
        elif watch.written() and unsettled.pop(reference, reference) is None:
            written.append((watch, base))
    for watch, base in written:
        node = watch.first_write(base)
        if node is not None and watch.write is _Write.UNKNOWN:
            used = [tensor, *(item for item in inputs if type(item) is Tensor)]
            peers = [peer for peer, its_base in written if its_base is base and peer.version == watch.version]
            watch.judge_write(node, _writer(node, base, used, peers))


def watch_view(view: Tensor, take: Take, skip: Callable[[str], None], guard: Callable[..., Any]) -> None:
    # Torch forbids any use, after a write, of a view from a custom Function or from an op with several results. So the
    # nodes of these views see all their users.
    if base_of(view).is_leaf or compat.how_view_was_made(view) != "DEFAULT":
        hook_result(view, take)
        return
    watch = _ViewWatch(view, take, skip, guard)
    hook_result(view, Take(guard, watch.on_view))
    hook_result(base_of(view), Take(guard, watch.on_base))
    unsettled[weakref.ref(watch)] = None
    for reference in list(unsettled)[:-_MAX_UNSETTLED]:
        unsettled.pop(reference, None)
