"""The job's own numbers: the loss, each group's rate, and the gradients' norm. None of them waits for a device."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.listening import UNSCALED
from ringdump._torch.model import Backward, Call, Holding, Observer, Update, Weight, Wishes
from ringdump._torch.optimizers import Optimizers, tensors_of
from ringdump._torch.parameter import place_of, summed_gradient_of, versions_of_gradients
from ringdump._torch.parameters import has_process_group
from ringdump._tracker import Attributes, Tracker

_OF_SHARDS = "of this rank's shards"


def _norm_of(gradients: list[Tensor]) -> Tensor:
    groups = defaultdict(list)
    for gradient in gradients:
        groups[gradient.device, gradient.dtype].append(gradient)
    norms = []
    for (_, dtype), members in groups.items():
        each = compat.norms_of(members, 2, dtype=torch.float32) if dtype.itemsize < 4 else compat.norms_of(members, 2)
        norms.append(torch.linalg.vector_norm(torch.stack(each)).float())
    if len(norms) == 1:
        return norms[0]
    device = next((norm.device for norm in norms if not norm.is_cpu), norms[0].device)
    return torch.linalg.vector_norm(torch.stack([norm.to(device, non_blocking=True) for norm in norms]))


def _versions_of(tensors: list[Tensor]) -> object:
    """The result differs once a backward pass has added to any of their gradients."""
    if any("main_grad" in vars(tensor) for tensor in tensors):  # A fused kernel counts no change.
        return object()
    return versions_of_gradients(tensors)


def _is_being_reduced(holding: Holding) -> bool:
    if any(model.engine is not None for model in holding.models):
        return True
    shards = [weight.shard for weight in holding.weights if weight is not None and weight.shard is not None]
    return not all(shard.is_reduced() for shard in shards) or not all(x.flat.is_reduced() for x in holding.pieces)


def _pieces_of(weight: Weight | None) -> int:
    """Into how many a plain parameter is cut."""
    own = None if weight is None else weight.current()
    place = None if weight is None or own is None else place_of(weight, own)
    if own is None or place is None or place["shape"] == list(own.shape):
        return 1
    return max(round(math.prod(place["shape"]) / max(own.numel(), 1)), 2)


def _pieces_of_dtensor(gradient: Any) -> int:
    sizes = zip(gradient.device_mesh.shape, gradient.placements, strict=True)
    return math.prod(size for size, placement in sizes if not placement.is_replicate())


def _share_of_norm(gradients: dict[int, list[Tensor]]) -> Tensor:
    """They are listed by their number of pieces. Ranks that differ in some and hold others alike share those out."""
    if len(gradients) == 1:
        return _norm_of(*gradients.values())
    most = max(gradients)
    return _norm_of([_norm_of(members) * math.sqrt(pieces / most) for pieces, members in gradients.items()])


def _why_partial(holding: Holding) -> str | None:
    """Why the norm of an optimizer's gradients is not that of the whole model's."""
    for model in holding.models:
        if (model.stage and len(set(model.stage.ranks)) > 1) or (model.engine and model.engine.is_pipeline):
            return "of this rank's stages"
    is_cut = any(_pieces_of(weight) > 1 for weight in holding.weights)
    return _OF_SHARDS if is_cut or any(x.flat.is_split for x in holding.pieces) else None


class Scalars(Observer):
    def __init__(self, tracker: Tracker, wishes: Wishes, optimizers: Optimizers) -> None:
        self.tracker, self.kinds, self.optimizers = tracker, wishes.kinds, optimizers
        self.taps: dict[tuple[str, str, int], _core.Tap] = {}
        self.finds_loss = "loss" in wishes.kinds  # A trainer's callback is given the loss instead.
        self.awaits_loss = False  # A model has run with autograd in this step, or since the last backward pass.
        self.has_unused_call = False  # It has done so since the last backward pass.
        self.had_backward = False
        self.versions: dict[int, object] = {}  # Those of each optimizer's gradients, as the backward pass found them.
        self.norms_of_parts: list[Tensor] = []  # Those of an update that is made in several.
        self.measured: set[int] = set()  # The ids of the optimizers that have a norm since their last update.

    def tap(self, kind: str, op_type: str = "", index: int = 0) -> _core.Tap:
        key = kind, op_type, index
        if key not in self.taps:
            self.taps[key] = self.tracker.core.tap(kind, "", op_type, _core.KINDS[kind], index, _core.TAP_EXPLICIT, 0)
        return self.taps[key]

    def call_begins(self, call: Call) -> None:
        if torch.is_grad_enabled() or compat.in_custom_function():
            self.awaits_loss = self.has_unused_call = True

    def step_ends(self) -> None:
        self.awaits_loss = self.has_unused_call
        self.had_backward = False

    def backward_begins(self, backward: Backward) -> None:
        """A program that dumps a loss by that name has said which tensor it means."""
        if not backward.accumulates or not self.awaits_loss or self.tracker.paused:
            return
        self.had_backward, self.has_unused_call = True, False
        live = self.optimizers.of_this_thread() if "grad_norm" in self.kinds and self.tracker.own_tap.selected() else []
        has_several = len(self.optimizers.known) > 1
        self.versions = {id(optimizer): _versions_of(tensors_of(optimizer)) for optimizer in live if has_several}
        if self.finds_loss and not self.tracker.was_dumped_by_name("loss"):
            for root in backward.roots:
                if isinstance(root, Tensor) and root.numel() == 1:
                    self.record_loss(root)

    def record_loss(self, loss: Tensor, attributes: Attributes = 0) -> None:
        """If a GradScaler has scaled it, the record is from before that."""
        self.tap("loss").hook(-1, 0, vars(loss).get(UNSCALED, loss), attributes)

    def backward_ends(self, backward: Backward) -> None:
        if "grad_norm" not in self.kinds or not backward.accumulates or not self.awaits_loss or self.tracker.paused:
            return
        measured: set[int] = set()
        for optimizer in self.optimizers.of_this_thread() if self.tracker.own_tap.selected() else ():
            tensors = tensors_of(optimizer)
            holding = self.optimizers.holding(optimizer, tensors)
            is_idle = id(optimizer) in self.versions and self.versions[id(optimizer)] == _versions_of(tensors)
            if _is_being_reduced(holding):
                self.measured.discard(id(optimizer))
                continue
            is_spent = any(holding is spent for spent in backward.spent)
            is_repeat = measured.issuperset(holding.ids)  # A wrapper holds what its optimizer does.
            if not (is_idle or is_spent or is_repeat):
                measured.update(holding.ids)
                why_partial = next(filter(None, (model.why_partial for model in holding.models)), None)
                as_if = Update(optimizer, holding, tensors, optimizer.param_groups)
                self.record_norm(as_if, {"partial": why_partial} if why_partial else {})

    def wants_clip(self) -> bool:
        is_live = not self.tracker.paused and not self.tracker.core.is_forked()
        return is_live and self.had_backward and self.tap("clip").selected()

    def update_begins(self, update: Update) -> None:
        if not self.tracker.own_tap.selected():
            return
        self.record_rates(update)
        count = len(update.tensors) + len(update.holding.pieces) - len({x.position for x in update.holding.pieces})
        is_known = id(update.optimizer) in self.measured and update.unchanged_gradients >= count
        if "grad_norm" in self.kinds and not is_known:
            self.record_norm(update, {"final": True})

    def update_is_hidden(self, update: Update) -> None:
        self.record_rates(update)
        self.update_ends(update)

    def record_rates(self, update: Update) -> None:
        optimizer = update.optimizer
        first = self.optimizers.first_group_of(optimizer)
        for number, group in enumerate(update.groups if "rate" in self.kinds and update.is_first else (), first):
            if isinstance(rate := group.get("lr"), int | float | Tensor):
                tap = self.tap("rate", type(optimizer).__name__, number)
                tap.hook(-1, 0, rate if isinstance(rate, Tensor) else float(rate))

    def update_ends(self, update: Update) -> None:
        self.measured.discard(id(update.optimizer))

    def record_norm(self, update: Update, attributes: dict[str, object]) -> None:
        optimizer = update.optimizer
        tap = self.tap("grad_norm", type(optimizer).__name__, self.optimizers.number_of(optimizer))
        if not tap.selected():
            return
        self.measured.add(id(optimizer))
        gradients = defaultdict(list)
        if has_process_group() and (why_partial := _why_partial(update.holding)):
            attributes["partial"] = why_partial
        may_be_cut = "partial" in attributes
        for weight, tensor in zip(update.holding.weights, update.tensors, strict=True):
            gradient = summed_gradient_of(tensor)
            if gradient is None:
                continue
            local = gradient if type(gradient) is Tensor else compat.local_part(gradient)
            if local is not gradient:
                attributes["partial"], pieces = _OF_SHARDS, _pieces_of_dtensor(gradient)
            else:
                pieces = _pieces_of(weight) if may_be_cut else 1
            if type(local) is Tensor and local.layout == torch.strided:
                gradients[pieces].append(local)
            else:
                attributes["partial"] = "of the dense gradients"
        norms = [] if update.is_first else self.norms_of_parts
        with compat.unseen():
            if gradients:
                share = _share_of_norm(gradients)
                norms.append(share if update.factor is None else share * update.factor)
            self.norms_of_parts = [] if update.is_last else norms
            norm = None if not (update.is_last and norms) else norms[0] if len(norms) == 1 else _norm_of(norms)
        if norm is not None:
            tap.hook(-1, 0, norm, self.tracker.attributes(attributes) if attributes else 0)
