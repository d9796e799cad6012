"""Recording what each optimizer step does to the weights, for `ringdump check`. model/facts.h has the records."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.compat import local_part
from ringdump._torch.compat.flat import Flat, Place
from ringdump._torch.compensation import signs_of_compensation
from ringdump._torch.model import Backward, Model, Observer, Piece, Update, Weight, Wishes
from ringdump._torch.optimizers import HIDDEN_UPDATE, Optimizers, groups_at_work
from ringdump._torch.parameter import place_of
from ringdump._torch.parameters import has_process_group
from ringdump._torch.samples import SAMPLE_SIZE, even_sample
from ringdump._torch.tensors import can_be_opened, from_torch, is_wrapper, value_of
from ringdump._tracker import Attributes, Tracker

_SAMPLED_ROWS = 8
_WITNESSES = 8  # So many matrices show whether an optimizer compensates.
_UPDATED_PARAM, _UPDATE = _core.KINDS["updated_param"], _core.KINDS["update"]
_OUT_OF_REACH = "the updates of parameters that are out of reach, as in an unknown tensor subclass, are not recorded"


def _is_dense(tensor: Tensor) -> bool:
    """A gradient that was assigned by hand may be expanded from fewer elements."""
    return tensor.layout == torch.strided and 0 not in tensor.stride()


def _busiest_rows(module: nn.Module | None, tensor: Tensor) -> Tensor | None:
    """Few rows of a large table get a gradient, so an even sample would not show what rounding does to them."""
    if not isinstance(module, (nn.Embedding, nn.EmbeddingBag)) or tensor.element_size() >= 4 or tensor.grad is None:
        return None
    gradient = local_part(tensor.grad)
    if gradient.layout != torch.strided or gradient.numel() <= SAMPLE_SIZE or gradient.dim() != 2:
        return None
    return gradient[:, 0].abs().topk(min(_SAMPLED_ROWS, len(gradient))).indices


def _has_plain_values(tensor: Tensor) -> bool:
    if compat.is_in_fsdp1(tensor):
        return False
    return type(local_part(tensor)).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.layout == torch.strided


def _has_values(tensor: Tensor) -> bool:
    inner = type(local_part(tensor))
    return can_be_opened(inner) if is_wrapper(inner) else _has_plain_values(tensor)


class Series:
    """The records of one weight. A tied one goes by its first name."""

    def __init__(self, tracker: Tracker, weight: Weight) -> None:
        self.tracker = tracker
        place = weight.name, weight.model_name, weight.op_type
        self.value_tap = tracker.core.tap(*place, _UPDATED_PARAM, 0, 0, 0)
        self.master_tap = tracker.core.tap(*place, _UPDATED_PARAM, 1, 0, 0)
        self.update_tap = tracker.core.tap(*place, _UPDATE, 0, 0, 0)
        self.gradients_tap = tracker.core.tap(*place, _UPDATE, 1, 0, 0)
        self.compensation_tap = tracker.core.tap(*place, _UPDATE, 2, 0, 0)
        self.held_id = 0  # An optimizer has stepped with the tensor that has this id, or with its master.
        self.has_master = False
        self.is_in_fsdp = False
        self.is_per_rank = False
        self.place: Place = None  # That of a plain weight.
        self.labels: dict[tuple[Any, ...], Attributes] = {}

    def label(self, tensor: Tensor, place: Place, state: str, **facts: Any) -> Attributes:
        key = (state, type(tensor), place and repr(place), *facts.items())
        label = self.labels.get(key)
        if label is None:
            facts = {name: value for name, value in facts.items() if value}
            if self.is_per_rank:
                facts["per_rank"] = True
            if place is not None:
                facts["shard"] = place
            if tensor is not local_part(tensor):
                facts |= from_torch(tensor).attributes or {}
                facts["tensor_parallel"] = not (self.is_in_fsdp and _lies_as_in_fsdp(tensor))
            label = self.tracker.attributes({"update": state, **facts})
            if state != "initial":
                self.labels[key] = label
        return label

    def dump(self, tensor: Tensor, is_master: bool, place: Place, state: str, **facts: Any) -> None:
        tap = self.master_tap if is_master else self.value_tap
        tap.hook(-1, 0, local_part(tensor), self.label(tensor, place, state, **facts))


def _lies_as_in_fsdp(tensor: Any) -> bool:
    """FSDP2 shards along the last dimension of its mesh, and replicates along any before it."""
    placements = tensor.placements
    return bool(placements[-1].is_shard()) and all(placement.is_replicate() for placement in placements[:-1])


class Held(NamedTuple):
    """A tensor that an optimizer is about to update. It is the weight itself, its master, or a flat holder."""

    series: Series
    tensor: Tensor
    is_master: bool
    state: str
    rows: Tensor | None = None  # The rows that are sampled, if the sample is not even.
    flat: Flat | None = None

    def part_of(self, like_tensor: Tensor) -> Tensor:
        """The weight's elements on this rank."""
        if self.flat is not None:
            return self.flat.cut(like_tensor)
        local = local_part(like_tensor)
        return value_of(local).tensor if is_wrapper(type(local)) else local

    def dump(self, state: str, **facts: Any) -> None:
        if self.flat is None:
            self.series.dump(self.tensor, self.is_master, self.series.place, state, **facts)
        else:
            self.series.dump(self.flat.cut(self.tensor), self.is_master, self.flat.place, state, **facts)

    def sample(self) -> Tensor:
        values = self.part_of(self.tensor)
        if self.rows is None:
            return even_sample(values)
        return values[self.rows, : SAMPLE_SIZE // _SAMPLED_ROWS].flatten()


class Batch(NamedTuple):
    """The tensors of one device and dtype. Their samples are copied and subtracted together."""

    members: list[Held]
    sizes: list[int]
    before: Tensor
    gradients: Tensor | None  # A sample of them all, as the optimizer gets them.


def _sample_gradients(members: list[Held]) -> Tensor | None:
    gradients = [held.part_of(held.tensor.grad) for held in members if held.tensor.grad is not None]
    samples = [even_sample(gradient) for gradient in gradients if _is_dense(gradient)]
    return torch.cat(samples).nan_to_num_(1.0) if samples else None  # Their own records show any NaN.


def _state_like(optimizer: Optimizer, held: Held) -> dict[str, Tensor]:
    """The tensors that the optimizer keeps for this one, and that have an element for each of its own."""
    own = local_part(held.tensor)
    kept = {key: local_part(x) for key, x in optimizer.state.get(held.tensor, {}).items() if isinstance(x, Tensor)}
    layout = own.shape, own.stride(), own.device
    return {
        key: held.part_of(x)
        for key, x in kept.items()
        if _has_plain_values(x) and (x.shape, x.stride(), x.device) == layout
    }


def _dump_compensation(optimizer: Optimizer, batch: Batch, after: Tensor) -> None:
    fed = [i for i, held in enumerate(batch.members) if held.state in ("updated", "ramp") and held.rows is None]
    chosen = [i for i in fed if batch.members[i].tensor.dim() > 1][:_WITNESSES] or fed[:_WITNESSES]
    if not chosen:
        return
    kept = [_state_like(optimizer, batch.members[i]) for i in chosen]
    states = [torch.cat([even_sample(own[key]) for own in kept]) for key in kept[0] if all(key in own for own in kept)]
    before, after = (
        torch.cat([parts[i] for i in chosen]) for parts in (x.split(batch.sizes) for x in (batch.before, after))
    )
    batch.members[0].series.compensation_tap.hook(-1, 0, signs_of_compensation(before, after, states))


class Updates(Observer):
    """A trainer pauses the dump between its passes, and that is when the optimizer steps. So this takes no pause."""

    def __init__(self, tracker: Tracker, wishes: Wishes, optimizers: Optimizers) -> None:
        self.tracker, self.wishes, self.optimizers = tracker, wishes, optimizers
        self.models: list[Model] = []
        self.series: dict[tuple[str, str], Series] = {}
        self.pending: dict[int, list[Batch]] = {}  # By the id of the optimizer.
        # For each group, its last rate and its highest.
        self.rates: WeakKeyDictionary[Optimizer, dict[int, tuple[float, float]]] = WeakKeyDictionary()
        self.states: dict[int, str] = {}  # By the id of each group of the running update, what its rate says.
        self.has_updated = False
        self.step_has_update = self.step_has_gradient = False

    @functools.cached_property
    def says_watched(self) -> Attributes:
        """The observers in `signs` run beside this one, so the lack of their records counts."""
        return self.tracker.attributes({"watched": True})

    def is_listening(self) -> bool:
        return self.tracker.graph_capture is None and self.tracker.own_tap.selected()

    def model_changed(self, model: Model) -> None:
        if model not in self.models:
            self.models = [*self.models, model]

    def model_gone(self, model: Model) -> None:
        self.models = [other for other in self.models if other is not model]
        for key, series in list(self.series.items()):
            if key[0] == model.name:  # Another model may get its name.
                series.held_id = 0

    def series_of(self, weight: Weight, own: Tensor) -> Series | None:
        """It is None if the weight is not selected, or is out of reach."""
        series = self.series.get((weight.model_name, weight.name))
        if series is None:
            series = self.series[weight.model_name, weight.name] = Series(self.tracker, weight)
        if not series.value_tap.selected():
            return None
        series.place = place_of(weight, own)
        if type(own) is not nn.Parameter or vars(own) or own.layout != torch.strided:
            if weight.flat is None and (nn.parameter.is_lazy(own) or not _has_values(own)):
                return None
            series.is_per_rank = getattr(own, "allreduce", True) is False  # Megatron marks its experts so.
            series.is_in_fsdp = weight.shard is not None
        return series

    def state_of_rate(self, optimizer: Optimizer, number: int, group: dict[str, Any]) -> str:
        """Reading a rate that is on a device would wait for that device."""
        rate = group.get("lr")
        if rate is None or (isinstance(rate, Tensor) and not rate.is_cpu):
            return "updated"
        rate, rates = float(rate), self.rates.setdefault(optimizer, {})
        last, highest = rates.get(number, (rate, rate))
        rates[number] = rate, max(highest, rate)
        if rate == 0:
            return "zero_rate"
        return "ramp" if rate > last or rate < highest / 10 else "updated"

    def idle_strays_are_explained(self, update: Update) -> bool:
        """They are of a model that has yet to run, or a model has replaced them. The new ones then show the mistake."""
        if not update.holding.models and all(tensor.grad is None for tensor in update.tensors):
            return True
        held = {weight for other in self.optimizers.live() for weight in self.optimizers.holding(other).weights}
        weights = [weight for model in self.models if not model.is_elsewhere() for weight in model.weights]
        unheld = [weight.current() for weight in weights if weight not in held]
        return any(isinstance(tensor, nn.Parameter) and tensor.grad is not None for tensor in unheld)

    def held_in(self, update: Update, new: list[Held]) -> Iterator[Held]:
        """Those that the optimizer has for the first time also go into `new`."""
        optimizer, holding = update.optimizer, update.holding
        if update.is_first:
            self.states = {id(x): self.state_of_rate(optimizer, number, x) for number, x in enumerate(update.groups)}
        states = [self.states.get(id(group), "updated") for group in groups_at_work(optimizer)]
        spares_idle_strays = holding.has_strays and self.idle_strays_are_explained(update)
        for weight, tensor, number in zip(holding.weights, update.tensors, holding.groups, strict=True):
            is_master = id(tensor) in holding.masters
            own = weight.current() if weight is not None and is_master else tensor
            if weight is None or own is None or (series := self.series_of(weight, own)) is None:
                continue
            if series.held_id != id(own):
                if weight.is_stray and tensor.grad is None and spares_idle_strays:
                    continue
                new.append(Held(series, tensor, is_master, "initial"))
                series.held_id, series.has_master = id(own), is_master
            if not own.requires_grad:
                yield Held(series, tensor, is_master, "frozen")
            elif tensor.grad is None and "main_grad" not in vars(tensor):
                yield Held(series, tensor, is_master, "no_gradient")
            else:
                yield Held(series, tensor, is_master, states[number], _busiest_rows(weight.module(), tensor))
        for piece in holding.pieces:
            holder, state = update.tensors[piece.position], states[holding.groups[piece.position]]
            if held := self.held_piece(piece, holder, state, new):
                yield held

    def held_piece(self, piece: Piece, holder: Tensor, state_of_rate: str, new: list[Held]) -> Held | None:
        weight, flat, _ = piece
        if (own := weight.current()) is None or (series := self.series_of(weight, own)) is None:
            return None
        state = "frozen" if not flat.is_trained(own) else "no_gradient" if holder.grad is None else state_of_rate
        held = Held(series, holder, flat.is_master, state, flat=flat)
        if series.held_id != id(flat):
            new.append(held)
            series.held_id, series.has_master = id(flat), flat.is_master
        return held

    def backward_ends(self, backward: Backward) -> None:
        self.step_has_gradient = self.step_has_gradient or (bool(backward.reached) and not self.tracker.paused)

    def update_begins(self, update: Update) -> None:
        if not self.is_listening() or id(update.optimizer) in self.pending:  # LBFGS calls its closure several times.
            return
        with compat.unseen():
            groups = defaultdict(list)
            new: list[Held] = []
            for held in self.held_in(update, new):
                groups[local_part(held.tensor).device, held.tensor.dtype].append(held)
            with _core.Batch(self.tracker.core):
                for held, gradient_hash in zip(new, _hash_gradients(new), strict=True):
                    held.dump("initial", gradient_hash=gradient_hash)
            batches = []
            for members in groups.values():
                samples = [held.sample() for held in members]
                sizes = [len(sample) for sample in samples]
                batches.append(Batch(members, sizes, torch.cat(samples), _sample_gradients(members)))
        self.pending[id(update.optimizer)] = batches

    def update_ends(self, update: Update) -> None:
        self.has_updated = True
        batches = self.pending.pop(id(update.optimizer), None)
        if batches is None:
            return
        self.step_has_update = True
        with compat.unseen(), _core.Batch(self.tracker.core):
            for batch in batches:
                members, sizes, before, gradients = batch
                if gradients is not None:
                    members[0].series.gradients_tap.hook(-1, 0, gradients, self.says_watched)
                after = torch.cat([held.sample() for held in members])  # An optimizer may assign `.data`.
                if after.element_size() < 4:
                    _dump_compensation(update.optimizer, batch, after)
                wide = torch.promote_types(after.dtype, torch.float32)
                changes = (after.to(wide) - before.to(wide)).nan_to_num_()  # The weight's own record shows any NaN.
                for held, change in zip(members, changes.split(sizes), strict=True):
                    held.series.update_tap.hook(-1, 0, change)
                    held.dump(held.state, busiest_rows=held.rows is not None)

    def update_is_hidden(self, update: Update) -> None:
        self.has_updated = True
        weights = [*update.holding.weights, *(piece.weight for piece in update.holding.pieces)]
        found = [self.series_of(w, own) for w in weights if w is not None and (own := w.current()) is not None]
        self.tracker.skip([series.value_tap for series in found if series is not None], HIDDEN_UPDATE)

    def step_rests(self) -> None:
        self.step_ends()

    def step_ends(self) -> None:
        """Record the parameters that no optimizer holds. By now, masters have been copied to theirs."""
        had_update, had_gradient = self.step_has_update, self.step_has_gradient
        self.step_has_update = self.step_has_gradient = False
        self.pending.clear()  # An update has raised.
        if not (had_update or (had_gradient and not self.has_updated)) or not self.is_listening():
            return
        seen = set()
        holdings = [self.optimizers.holding(optimizer) for optimizer in self.optimizers.live()]
        waiting = {weight for holding in holdings for weight in holding.weights}
        waiting.update(piece.weight for holding in holdings for piece in holding.pieces)
        with compat.unseen(), _core.Batch(self.tracker.core):
            for weight in (weight for model in self.models for weight in model.weights):
                tensor = weight.current()
                if tensor is not None and id(tensor) not in seen:
                    seen.add(id(tensor))
                    state = "waiting" if weight in waiting else "unheld"
                    self.dump_at_rest(weight, tensor, state if had_update else "no_step")

    def dump_at_rest(self, weight: Weight, own: Tensor, state_if_unheld: str) -> None:
        series, flat = self.series_of(weight, own), weight.flat
        value = own if flat is None else flat.value(own)
        if series is None or value is None:
            if self.wishes.asked_for_updates and not nn.parameter.is_lazy(own):
                self.tracker.skip([self.series[weight.model_name, weight.name].value_tap], _OUT_OF_REACH)
            return
        place = series.place if flat is None or flat.value_place is None else flat.value_place
        if series.held_id != id(own if flat is None else flat):
            is_trained = own.requires_grad if flat is None else flat.is_trained(own)
            series.dump(value, False, place, state_if_unheld if is_trained else "frozen")
        elif series.has_master:
            series.dump(value, False, place, "copy")


def _hash_gradients(members: list[Held]) -> list[int | None]:
    """Ranks whose gradients are equal hold replicas, even if their weights are not.

    The hashes are attributes, so the host needs them. All the samples on a device come in one copy, which waits for it.
    """
    hashes: list[int | None] = [None] * len(members)
    by_device: dict[tuple[torch.device, torch.dtype], dict[int, Tensor]] = defaultdict(dict)
    for position, held in enumerate(members if has_process_group() else ()):
        if (gradient := held.tensor.grad) is not None and gradient.layout == torch.strided:
            sample = even_sample(held.part_of(gradient).contiguous()).clone()
            by_device[sample.device, sample.dtype][position] = sample
    for samples in by_device.values():
        on_host = torch.cat(list(samples.values())).cpu().split([len(sample) for sample in samples.values()])
        for position, sample in zip(samples, on_host, strict=True):
            if sample.any():
                hashes[position] = zlib.crc32(sample.view(torch.uint8).numpy().tobytes())
    return hashes
