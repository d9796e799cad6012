"""A step of an FSDP2 job: each rank saves its own shards of the weights, and a replay joins them in one process."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from ringdump._reader import Run
from ringdump._torch import compat, places
from ringdump._torch.compat import wrappers
from ringdump._torch.model import Model, Weight
from ringdump._torch.replay.allowed import MOST_ELEMENTS, RefusedError, torch_constant
from ringdump._torch.replay.forest import Forest
from ringdump._torch.replay.storage import SavedStep, refusing, saved_steps, unsaved_steps
from ringdump._torch.replay.values import Json, constant_name
from ringdump._torch.tree import descendants

# Saving.


def _is_whole_in_forward(weight: Weight) -> bool:
    if weight.shard is not None:
        return wrappers.gathering_of(weight.shard) is not None
    tensor = weight.current()
    return tensor is None or (compat.local_part(tensor) is tensor and not compat.is_in_fsdp1(tensor))


def can_be_joined(model: Model) -> bool:
    """Whether one process can compute what this rank does, once it has all the shards."""
    has_other_shards = model.tree.has_shards and not any(weight.shard for weight in model.weights)
    return model.engine is None and not has_other_shards and all(map(_is_whole_in_forward, model.weights))


def describe_shard(weight: Weight, tensor: Tensor) -> Json:
    gathering = None if weight.shard is None else wrappers.gathering_of(weight.shard)
    assert gathering is not None
    place = json.loads(places.of_dtensor(tensor).shard(compat.local_part(tensor)))
    dtype = constant_name(gathering.dtype or tensor.dtype)
    return {"shape": place["shape"], "offset": place["offset"], "ranks": gathering.ranks, "dtype": dtype}


def describe_casts(forest: Forest) -> Json:
    casts = {name: zip(("input", "output"), wrappers.casts_of(module), strict=True) for name, module in forest.modules}
    sides = {name: {side: constant_name(dtype) for side, dtype in pairs if dtype} for name, pairs in casts.items()}
    return {name: dtypes for name, dtypes in sides.items() if dtypes}


# Joining.


def _step_of_rank(run: Run, saved: SavedStep, rank: int) -> SavedStep:
    """Each rank counts its own attempts, so the nearest in time is that of the same failure."""
    if rank == saved.rank:
        return saved
    times = {place: time for place, time in saved_steps(run).items() if (place[0], place[2]) == (rank, saved.step)}
    if not times:
        reasons = [why for place, why in unsaved_steps(run).items() if (place[0], place[2]) == (rank, saved.step)]
        reason = reasons[-1] if reasons else "no trigger fired there before its update, or the rank was killed"
        raise ValueError(f"step {saved.step} cannot be replayed without the shards of rank {rank}: {reason}")
    place = min(times, key=lambda place: abs(times[place] - saved.time_ns))
    return SavedStep(run, place, times[place])


def _copy_shard(whole: Tensor, part: Tensor, offset: list[int]) -> None:
    if part.ndim != whole.ndim or min(offset, default=0) < 0:
        raise RefusedError("a shard does not lie within its weight")
    for dim, (start, length) in enumerate(zip(offset, part.shape, strict=True)):
        whole = whole.narrow(dim, start, length)
    whole.copy_(part)


def join(run: Run, saved: SavedStep) -> None:
    """Gives `saved` its whole weights, in the dtypes that they were gathered in. One rank is read at a time."""
    shards = saved.description.get("shards", {})
    filled = dict.fromkeys(shards, 0)
    with refusing(saved.step):
        for name, shard in shards.items():
            if math.prod(shard["shape"]) > MOST_ELEMENTS:
                raise RefusedError(f"the weight {name!r} has over {MOST_ELEMENTS} elements")
            saved.wholes[name] = torch.zeros(shard["shape"], dtype=torch_constant(shard["dtype"]), device="cpu")
    for rank in sorted({rank for shard in shards.values() for rank in shard["ranks"]}):
        other = _step_of_rank(run, saved, rank)
        with refusing(saved.step):
            for name in (name for name, shard in shards.items() if rank in shard["ranks"]):
                if (part := other.tensor(other.description["weights"][name], on_host=True)).numel():
                    _copy_shard(saved.wholes[name], part, other.description["shards"][name]["offset"])
                    filled[name] += part.numel()
        own_notes = saved.description["notes"]
        own_notes += [f"On rank {rank}: {note}" for note in other.description["notes"] if note not in own_notes]
    with refusing(saved.step):
        for name, count in filled.items():
            if count != saved.wholes[name].numel():
                raise RefusedError(f"the shards of {name!r} do not make up the whole weight")


# Replaying.


@contextmanager
def unsharded(forest: Forest) -> Iterator[None]:
    """A given model may be under FSDP2 itself. It is lent plain parameters, which have yet to get their values."""
    plain: dict[int, nn.Parameter] = {}
    with ExitStack() as undo:
        for tree in forest.trees.values():
            for module in descendants(tree.root) if tree.root is not None else ():
                wrappers.silence_fsdp2(module, undo)
            for name, module, tensor in list(tree.members(compat.parameters_of)) if tree.has_shards else ():
                table, attribute = compat.parameters_of(module), name.rpartition(".")[2]
                undo.callback(table.__setitem__, attribute, tensor)
                table[attribute] = plain.setdefault(id(tensor), nn.Parameter(torch.empty(0)))
        yield
