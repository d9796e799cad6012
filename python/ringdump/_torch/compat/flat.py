"""The private names of FSDP1 and DeepSpeed, which keep many parameters in one flat tensor for the optimizer.

That tensor is a parameter's *holder*. Each rank has one stretch of the flattened parameter in it, which may be empty.
Nothing here keeps a model or a tensor alive, or talks to another rank.
"""

import math
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _places
from ringdump._patch import Patch
from ringdump._torch import compat

Place = dict[str, Any] | None  # The attribute `shard`.

_FSDP1 = "torch.distributed.fsdp.fully_sharded_data_parallel"
_DEEPSPEED = "deepspeed.runtime.engine"


class Flat:
    """One parameter on this rank. Its elements from `start` on are `count` elements of the holder, from `offset` on."""

    is_master = False  # The holder is a copy, and the model has other memory.
    is_split = False  # Other ranks have the rest of the holder.

    def __init__(self, shape: Sequence[int], start: int, count: int, offset: int, is_in_order: bool = True) -> None:
        """It is not in order if its elements were permuted, or are themselves a part of a larger tensor."""
        self.count, self.offset = count, offset
        self.place: Place = {"shape": list(shape)} | ({"start": start if count else 0} if is_in_order else {})
        self.value_place: Place = self.place

    def holder(self) -> Tensor | None:
        raise NotImplementedError

    def value(self, own: Tensor) -> Tensor | None:
        """What the model has of it on this rank, or None if that is not in memory. `own` is what its module has."""
        raise NotImplementedError

    def is_reduced(self) -> bool:
        """Whether the holder's `.grad` has the backward pass that has just ended."""
        raise NotImplementedError

    def is_held_back(self) -> bool:
        """Whether an unread gradient is no loss: it will show in a later sum, or a loss scaler has thrown it away."""
        raise NotImplementedError

    def is_trained(self, own: Tensor) -> bool:
        return bool(own.requires_grad)

    def running_sum(self) -> tuple[Tensor | None, slice]:
        """The gradient that the next backward pass adds to, if the job must clear it, and this parameter's stretch."""
        return None, slice(0)

    def cut(self, like_holder: Tensor) -> Tensor:
        """Its part of the holder, or of the holder's gradient or state."""
        return like_holder.detach().reshape(-1)[self.offset : self.offset + self.count]


def _instance_of(value: object, module: str, name: str) -> bool:
    cls: type | None = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


def _is_cut_by_hand(tensor: Tensor) -> bool:
    marks = vars(tensor)
    return bool(marks.get("tensor_model_parallel") or marks.get("model_parallel") or _places.declared(tensor))


# FSDP1.


class _InFsdp1(Flat):
    """With `use_orig_params`, the optimizer holds a view of the stretch in place of the flat parameter."""

    def __init__(self, wrapper: Any, number: int) -> None:
        handle = wrapper._handle
        flat, self.wrapper, self.number = handle.flat_param, weakref.ref(wrapper), number
        info, contiguities = flat._shard_param_infos[number], getattr(flat, "_contiguities", None)
        is_in_order = flat._param_extensions[number] is None and (contiguities is None or contiguities[number])
        self.has_view, self.is_split = handle._use_orig_params, handle.uses_sharded_strategy
        self.flat_offset = info.offset_in_shard or 0
        start, count = info.intra_param_start_idx or 0, info.numel_in_shard or 0
        super().__init__(flat._shapes[number], start, count, 0 if self.has_view else self.flat_offset, is_in_order)

    def flat_parameter(self) -> Any:
        wrapper = self.wrapper()
        return None if wrapper is None else wrapper._handle.flat_param

    def holder(self) -> Tensor | None:
        flat = self.flat_parameter()
        holder: Tensor | None = flat._params[self.number] if flat is not None and self.has_view else flat
        return holder

    def value(self, own: Tensor) -> Tensor | None:
        """During a pass, the flat parameter itself is the gathered one, perhaps in a narrower dtype."""
        if (flat := self.flat_parameter()) is None:
            return None
        shard: Tensor = getattr(flat, "_local_shard", flat)
        return shard.detach()[self.flat_offset : self.flat_offset + self.count]

    def is_reduced(self) -> bool:
        wrapper = self.wrapper()
        return wrapper is not None and bool(wrapper._sync_gradients)

    def is_held_back(self) -> bool:
        return True

    def is_trained(self, own: Tensor) -> bool:
        holder = self.holder()
        return holder is not None and holder.requires_grad

    def running_sum(self) -> tuple[Tensor | None, slice]:
        """A view has no gradient from the forward pass on."""
        flat = self.flat_parameter()
        return None if flat is None else flat.grad, slice(self.flat_offset, self.flat_offset + self.count)


_of_wrappers: WeakKeyDictionary[nn.Module, dict[tuple[int, str], Flat]] = WeakKeyDictionary()


def _of_wrapper(wrapper: Any) -> dict[tuple[int, str], Flat]:
    if wrapper not in _of_wrappers:
        flat = wrapper._handle.flat_param
        found: dict[tuple[int, str], Flat] = {
            (id(info.module), info.param_name): _InFsdp1(wrapper, number)
            for number, info in enumerate(flat._param_infos)
        }
        for tied in flat._shared_param_infos:
            found[id(tied.module), tied.param_name] = found[id(tied.prim_module), tied.prim_param_name]
        _of_wrappers[wrapper] = found
    return _of_wrappers[wrapper]


def in_fsdp1(modules: Iterable[nn.Module]) -> dict[tuple[int, str], Flat]:
    """What the wrappers among these keep, by the id of a module and a name in it."""
    found: dict[tuple[int, str], Flat] = {}
    for module in modules if _FSDP1 in sys.modules else ():
        if is_fsdp1(module) and module._handle is not None:
            found |= _of_wrapper(module)
    return found


def is_fsdp1(module: object) -> bool:
    return _instance_of(module, _FSDP1, "FullyShardedDataParallel")


# DeepSpeed.


def is_engine(module: object) -> bool:
    return _instance_of(module, _DEEPSPEED, "DeepSpeedEngine")


def is_in_zero_3(tensor: Tensor) -> bool:
    return hasattr(tensor, "ds_id")


def _stretch_in_zero_3(own: Any) -> tuple[int, int]:
    """Its start and count. Every rank has as many elements, so the last ranks have padding."""
    size = own.ds_tensor.ds_numel
    start = size * torch.distributed.get_rank(own.ds_process_group)
    return start, max(0, min(size, own.ds_numel - start))


class _InDeepSpeed(Flat):
    """The gradient is whole only as the optimizer steps. Until then it is in buckets, scaled, or not reduced."""

    def __init__(self, engine: "Engine | None", own: Any, holder: Tensor | None, stretch: tuple[int, int, int]) -> None:
        """`stretch` has the start, the count and the offset."""
        self.engine, self.reference = engine, None if holder is None else weakref.ref(holder)
        self.is_master = holder is not None and holder is not own
        self.is_split = engine is not None and engine.stage > 0
        super().__init__(own.ds_shape if is_in_zero_3(own) else own.shape, *stretch, not _is_cut_by_hand(own))
        if not is_in_zero_3(own):
            self.value_place = None
            self.place = self.place if self.is_master else None

    def holder(self) -> Tensor | None:
        return self.reference and self.reference()

    def cut(self, like_holder: Tensor) -> Tensor:
        return super().cut(like_holder) if self.is_master else like_holder.detach()

    def value(self, own: Any) -> Tensor | None:
        if not is_in_zero_3(own):
            return own.detach()
        part = own.ds_tensor
        is_there = part.status.name == "AVAILABLE" and not hasattr(part, "ds_quant_scale")
        return part.detach()[: self.count] if is_there else None

    def is_reduced(self) -> bool:
        return False

    def is_held_back(self) -> bool:
        return self.engine is not None and not self.engine.owes_gradients


def _stretches_in_groups(
    groups: list[list[Tensor]], wholes: list[Tensor], holders: list[Tensor], ranks: list[int]
) -> Iterator[tuple[Tensor, Tensor, tuple[int, int, int]]]:
    """A group's parameters are views of its whole. Its holder is a copy of one of the equal parts of that."""
    for group, whole, holder, rank in zip(groups, wholes, holders, ranks, strict=True):
        begin = rank * holder.numel()
        for own in group:
            position = (own.data_ptr() - whole.data_ptr()) // own.element_size()
            if 0 <= position <= whole.numel() - own.numel():
                first, last = max(position, begin), min(position + own.numel(), begin + holder.numel())
                yield own, holder, (first - position, last - first, first - begin) if first < last else (0, 0, 0)


def _stretches(wrapper: Any) -> Iterator[tuple[Tensor, Tensor, tuple[int, int, int]]]:
    """For each parameter that an engine's wrapper trains: itself, its holder, and its stretch."""
    members = vars(wrapper)
    if "fp32_partitioned_groups_flat" in members:  # ZeRO 3
        for group, holder in zip(wrapper.fp16_groups, wrapper.fp32_partitioned_groups_flat, strict=True):
            for own in group:
                yield own, holder, (*_stretch_in_zero_3(own), wrapper.grad_position[wrapper.get_param_id(own)][1])
    elif "real_dp_process_group" in members:  # ZeRO 1 and 2, or bf16 with gradients in f32.
        ranks = [torch.distributed.get_rank(group) for group in wrapper.real_dp_process_group]
        if "bit16_groups" in members:
            parts = wrapper.bit16_groups, wrapper.bit16_groups_flat, wrapper.single_partition_of_fp32_groups
        else:
            parts = wrapper.bf16_groups, wrapper.bf16_groups_flat, wrapper.fp32_groups_flat_partition
        yield from _stretches_in_groups(*parts, ranks)
    elif "fp32_groups_flat" in members:  # 16 bits without ZeRO.
        parts = wrapper.fp16_groups, wrapper.fp16_groups_flat, wrapper.fp32_groups_flat
        yield from _stretches_in_groups(*parts, [0] * len(wrapper.fp16_groups))
    else:  # The same, with a master for each parameter.
        for group, masters in zip(wrapper.fp16_groups, wrapper.fp32_groups, strict=True):
            yield from ((own, master, (0, own.numel(), 0)) for own, master in zip(group, masters, strict=True))


class Engine:
    """A DeepSpeedEngine. Its *wrapper* steps the real optimizer, perhaps once for each holder. Plain f32 has none."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.stage = weakref.ref(engine), engine.zero_optimization_stage()
        self.is_pipeline = bool(engine.pipeline_parallelism) and engine.num_stages > 1
        self.has_scaler = bool(engine.fp16_enabled() and engine.dynamic_loss_scale())
        self.owes_gradients = False  # A sum is complete, so the optimizer should get it before the step ends.
        self.flats: dict[int, Flat] = {}  # By the id of the parameter.
        if (wrapper := self.wrapper()) is not None:
            self.flats = {id(own): _InDeepSpeed(self, own, *rest) for own, *rest in _stretches(wrapper)}
        self.holder_ids = {id(flat.holder()) for flat in self.flats.values()}

    def wrapper(self) -> Any:
        outer = getattr(self.engine(), "optimizer", None)
        return outer if not isinstance(outer, Optimizer) and self.optimizer() is not None else None

    def optimizer(self) -> Optimizer | None:
        outer = getattr(self.engine(), "optimizer", None)
        inner = outer if isinstance(outer, Optimizer) else getattr(outer, "optimizer", None)
        return inner if isinstance(inner, Optimizer) else None

    def steps_taken(self) -> int:
        """It counts skipped steps, and not the one with which a wrapper makes the optimizer's state."""
        return int(getattr(self.engine(), "global_steps", 0))

    def is_at_boundary(self) -> bool:
        engine = self.engine()
        return engine is not None and bool(engine.is_gradient_accumulation_boundary())


def in_deepspeed(engine: Engine | None, own: Tensor) -> Flat | None:
    """`zero.Init` shards a model before it has an engine."""
    if engine is not None and id(own) in engine.flats:
        return engine.flats[id(own)]
    if is_in_zero_3(own):
        return _InDeepSpeed(engine, own, None, (*_stretch_in_zero_3(own), 0))
    if engine is None:
        return None
    engine.flats[id(own)] = _InDeepSpeed(engine, own, own, (0, math.prod(own.shape), 0))
    return engine.flats[id(own)]


def has_overflowed(wrapper: Any) -> bool:
    return bool(getattr(wrapper, "overflow", False))


def factor_for_gradients(step_keywords: dict[str, Any]) -> float | None:
    """ZeRO 3 may leave unscaling and clipping to its optimizer for the CPU."""
    factor = step_keywords.get("grad_scale")
    return factor if isinstance(factor, float) and factor != 1 else None


def patch_scaling(wrapper_type: type, wrap: compat.Wrap) -> Patch | None:
    """The method takes a loss, and returns it scaled. Only ZeRO's wrappers have it."""
    return Patch(wrapper_type, "scale_if_loss", wrap) if hasattr(wrapper_type, "scale_if_loss") else None


def patch_step(wrapper_type: type, wrap: compat.Wrap) -> Patch:
    return Patch(wrapper_type, "step", wrap)


# Neither wrapper leaves a link to itself on its model.


def may_have_wrapper(root: nn.Module) -> bool:
    return _DEEPSPEED in sys.modules or (_FSDP1 in sys.modules and compat.is_managed_by_fsdp(root))


def calling_wrappers() -> Iterator[nn.Module]:
    """The engines and FSDP1's wrappers whose methods are running, from the innermost on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in (_DEEPSPEED, _FSDP1):
            caller: Any = frame.f_locals.get("self")
            if is_engine(caller) or is_fsdp1(caller):
                yield caller
        frame = frame.f_back
