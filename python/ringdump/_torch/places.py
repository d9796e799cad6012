"""Where a torch tensor lies in its whole: the attribute `shard` of docs/format.md.

A DTensor says so itself. A parallel layer returns a plain tensor, which it has from `to_local`, so that method marks
its results while a model is attached. That sees every plan, with or without autograd, and as AOTAutograd traces.

A result's gradient lies where DTensor takes it to lie. A partial other than a sum or a mean has no known place.
Megatron's places come from `partition_dim`, `partition_stride` and the layer's group, and its experts have none.
"""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ringdump import _places
from ringdump._patch import Patch
from ringdump._places import Declared, marks
from ringdump._torch import compat
from ringdump._torch.compat import dtensor, megatron
from ringdump._torch.layouts import Cut, Layout, shard_of


class Part(NamedTuple):
    """A place. While code is traced, its shape may have symbols."""

    layout: Layout | str  # Or a finished `shard`, as JSON.
    shape: tuple[int, ...] = ()

    def shard(self, tensor: Tensor) -> str:
        return self.layout if isinstance(self.layout, str) else shard_of(self.layout, self.shape, tuple(tensor.shape))


Parts = tuple[Part | None, Part | None]  # Those of a tensor and of its gradient.
NOWHERE: Parts = (None, None)


def attributes_of(tensor: Tensor, part: Part | None, precision: str | None) -> dict[str, Any]:
    """What the record of an opened wrapper says of it."""
    found: dict[str, Any] = {"precision": precision} if precision else {}
    return found if part is None else found | {"shard": json.loads(part.shard(tensor))}


def of_dtensor(tensor: Tensor) -> Part:
    return Part(dtensor.layout_of(dtensor.spec_of(tensor)), tuple(tensor.shape))


def _evenly_cut(cuts: tuple[Cut, ...], tensor: Tensor) -> Part:
    shape = list(tensor.shape)
    for cut in cuts:
        shape[cut.dim] *= cut.parts
    return Part(Layout(cuts), tuple(shape))


def _of_parameter(tensor: Tensor, module: nn.Module | None) -> Part | None:
    if (declared := _places.declared(tensor)) is not None:
        return Part(declared.shard)
    cut = None if dtensor.is_dtensor(tensor) else megatron.cut_of_parameter(tensor, module)
    return None if cut is None else _evenly_cut((cut,), tensor)


def of_parameter(tensor: Tensor, module: nn.Module | None = None) -> dict[str, Any] | None:
    """The `shard` of a plain parameter that is declared or has Megatron's marks. Give its `module` if that is known."""
    part = _of_parameter(tensor, module)
    return None if part is None else json.loads(part.shard(tensor))


# The results of `to_local`.


class _Local(NamedTuple):
    spec: dtensor.Spec
    gradient_placements: Sequence[Any] | None
    version: int
    maker: int  # The id of the module whose parallel style asked for it, if it is a term.


def _version(tensor: Tensor) -> int:
    return -1 if tensor.is_inference() else int(compat.version_of(tensor))


def _mark_local(whole: Tensor, local: Tensor, gradient_placements: Sequence[Any] | None, caller: FrameType) -> None:
    if isinstance(whole, nn.Parameter) or compat.in_transform():
        return
    spec, maker = dtensor.spec_of(whole), 0
    if dtensor.is_parallel_style(caller) and any(placement.is_partial() for placement in spec.placements):
        maker = id(compat.module_being_called(caller))
    _places.mark(local, _Local(spec, gradient_placements, _version(local), maker))


def _unmarked(error: Exception) -> None:
    """A record without a place is still right."""


def _marking(to_local: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(to_local)
    @compat.entry
    def to_marked_local(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        local = to_local(self, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            compat.guard(_unmarked, _mark_local, self, local, kwargs.get("grad_placements"), sys._getframe(1))
        return local

    return to_marked_local


def marking_of_locals() -> Patch | None:
    """None until the program has imported DTensor."""
    dtensor_type = getattr(compat.dtensor_package(), "DTensor", None)
    return None if dtensor_type is None else dtensor.patch_to_local(dtensor_type, _marking)


def of_marked(tensor: Tensor, maker: nn.Module | None = None, is_traced: bool = False) -> Parts:
    """For a plain tensor. `maker` is the module that has just returned it.

    An all-reduce in place makes a sum of a term, and only tracing counts that as a write. So in eager code, a term is
    believed only as its parallel style returns it.
    """
    entry = marks.get(id(tensor))
    if entry is None:
        return (_of_parameter(tensor, maker), None) if isinstance(tensor, nn.Parameter) else NOWHERE
    mark = entry[1]
    if isinstance(mark, Declared):
        part = Part(mark.shard) if mark.own_shape == tensor.shape else None
        return part, part if mark.is_slice else None
    layout = dtensor.layout_of(mark.spec)
    is_reduced = layout.terms == 1 and layout.cuts is not None
    if mark.version != _version(tensor) or not layout.has_part:
        return NOWHERE
    if not is_reduced and not is_traced and mark.maker != id(maker):
        return NOWHERE
    shape, of_gradient = tuple(mark.spec.shape), dtensor.layout_of_local_gradient(mark.spec, mark.gradient_placements)
    return Part(layout, shape), None if of_gradient is None else Part(of_gradient, shape)


class MegatronOutput:
    """The first output of one of Megatron's layers. Its gradient lies as it does, or the layer's own would be wrong."""

    def __init__(self, cuts: tuple[Cut, ...], width: int | None) -> None:
        self.cuts, self.width = cuts, width

    def part(self, tensor: Tensor) -> Part | None:
        if not tensor.dim() or dtensor.is_dtensor(tensor):
            return None
        if self.width in (None, tensor.shape[-1]):
            return _evenly_cut(self.cuts, tensor)
        (cut,) = self.cuts
        is_gathered_in_order = tensor.shape[-1] == self.width * cut.parts and cut.blocks == 1
        return _evenly_cut((), tensor) if is_gathered_in_order else None


class LayerOutput(Protocol):
    def part(self, tensor: Tensor) -> Part | None: ...


other_layers: list[Callable[[nn.Module], LayerOutput | None]] = []  # An adapter may know further parallel layers.


def output_of_layer(module: nn.Module) -> LayerOutput | None:
    for read in other_layers:
        if (output := read(module)) is not None:
            return output
    found = megatron.cuts_of_output(module) if megatron.is_layer(module) else None
    return None if found is None else MegatronOutput(*found)
