"""The private names of DTensor and of its placements."""

import functools
import sys
from collections.abc import Sequence
from operator import attrgetter
from types import FrameType
from typing import Any

from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._torch.layouts import Cut, Layout

Spec = Any  # It has the mesh, the placements and the whole shape.

spec_of = attrgetter("_spec")


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, getattr(compat.dtensor_package(), "DTensor", ()))


def _type_in_flight() -> Any:
    return getattr(sys.modules.get("torch.distributed._functional_collectives"), "AsyncCollectiveTensor", ())


def is_in_flight(tensor: object) -> bool:
    """Whether it stands for the result of a collective, which `wait` gives."""
    return isinstance(tensor, _type_in_flight())


def is_wrapper(cls: type) -> bool:
    return issubclass(cls, (getattr(compat.dtensor_package(), "DTensor", ()), _type_in_flight()))


def is_parallel_style(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("torch.distributed.tensor.parallel.")


@functools.cache
def patch_to_local(dtensor_type: type, wrap: compat.Wrap) -> Patch:
    """The function takes the DTensor, and the keyword `grad_placements`."""
    return Patch(dtensor_type, "to_local", wrap)


def _kind_of(placement: Any) -> str:
    """A subclass, such as the partial of a norm or of an embedding, has another meaning than its base."""
    name = type(placement).__name__
    return str(placement.reduce_op) if name in ("Partial", "_Partial") else name


def _strides_as_order(cuts: list[Cut]) -> list[Cut] | None:
    """FSDP2 cuts last, though its mesh dimension comes first. Its stride is the product of the cuts made before it."""
    ordered: list[Cut] = []
    for cut in reversed(cuts):
        position, parts = 0, 1
        while parts != cut.blocks:
            if position == len(ordered):
                return None
            parts *= ordered[position].parts if ordered[position].dim == cut.dim else 1
            position += 1
        ordered.insert(position, cut._replace(blocks=1))
    return ordered


def _layout(
    placements: tuple[Any, ...], sizes: tuple[int, ...], coordinate: tuple[int, ...], order: Any, strides_order: bool
) -> Layout:
    words = tuple(map(repr, placements))
    cuts: dict[int, Cut] = {}
    term, terms, divisor = 0, 1, 1
    for axis, (placement, size, index) in enumerate(zip(placements, sizes, coordinate, strict=True)):
        kind, blocks = _kind_of(placement), getattr(placement, "split_factor", 1)
        if kind in ("Shard", "_StridedShard") and isinstance(blocks, int):
            cuts[axis] = Cut(placement.dim, index, size, blocks)
        elif kind in ("sum", "avg"):
            term, terms = term * size + index, terms * size
            divisor *= size if kind == "avg" else 1
        elif kind != "Replicate" and size > 1:
            return Layout(cuts=None, words=words)
    axes = [axis for entry in order or () for axis in entry.mesh_dims]
    ordered = [cuts[axis] for axis in (axes if sorted(axes) == list(cuts) else cuts)]
    if strides_order and any(cut.blocks > 1 for cut in ordered):
        ordered = _strides_as_order(ordered) or ordered
    return Layout(tuple(ordered), term, terms, divisor, words=words)


_remembered_layout = functools.lru_cache(maxsize=256)(_layout)


def layout_of(spec: Spec, placements: Sequence[Any] | None = None) -> Layout:
    placements = tuple(spec.placements if placements is None else placements)
    if (coordinate := spec.mesh.get_coordinate()) is None:
        return Layout(has_part=False, words=tuple(map(repr, placements)))
    strides_order = getattr(spec, "use_strided_shard_as_shard_order", True)
    arguments = (placements, spec.mesh.shape, tuple(coordinate), getattr(spec, "shard_order", None), strides_order)
    is_simple = all(type(placement).__name__ in ("Shard", "Replicate", "Partial") for placement in placements)
    return _remembered_layout(*arguments) if is_simple else _layout(*arguments)  # Others may hold tensors or symbols.


def layout_of_local_gradient(spec: Spec, given: Sequence[Any] | None) -> Layout | None:
    """What DTensor takes the gradient of `to_local`'s result for. Each term of a sum gets the sum's whole gradient."""
    if given is not None:
        return layout_of(spec, given)
    layout = layout_of(spec)
    if layout.terms == 1:
        return layout if layout.cuts is not None else None
    return layout._replace(term=0, terms=1, words=()) if layout.divisor == 1 else None
