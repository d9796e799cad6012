"""Whether a gradient that an optimizer has used is cleared before that optimizer's next update.

A job clears it between two backward passes, so this looks as each pass begins. A gradient that is gone, replaced or
written to has been dealt with, which costs no tensor work to see. A write through `.data` leaves no such trace, so for
the others their device works out whether they are all zeros.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.model import Backward, Holding, Observer, Update, Weight
from ringdump._torch.optimizers import Optimizers, tensors_of
from ringdump._torch.parameter import summed_gradient_of
from ringdump._torch.signs.records import Sign, Signs
from ringdump._tracker import Tracker

Mark = tuple[int, int]  # A gradient's address and version.


def _gradient_of(weight: Weight) -> Tensor | None:
    """What the backward passes add to on this rank. That is never a master's gradient. It may be a flat shard's."""
    if weight.flat is not None:
        return weight.flat.running_sum()[0]
    own = weight.current()
    gradient = None if own is None else summed_gradient_of(own)
    return None if gradient is None else compat.local_part(gradient)


def _mark_of(gradient: Tensor) -> Mark:
    return compat.address_of(gradient), compat.version_of(gradient)


def _weights_in(holding: Holding) -> list[Weight]:
    return [*filter(None, holding.weights), *(piece.weight for piece in holding.pieces)]


def _has_no_gradients(optimizer: Optimizer, holding: Holding) -> bool:
    """The usual case, which is quick to see."""
    if holding.masters or holding.pieces:
        return False
    return all(tensor.grad is None and "main_grad" not in vars(tensor) for tensor in tensors_of(optimizer))


def _grouped(tensors: dict[Weight, Tensor]) -> list[dict[Weight, Tensor]]:
    groups: dict[object, dict[Weight, Tensor]] = defaultdict(dict)
    for weight, tensor in tensors.items():
        groups[tensor.device, tensor.dtype][weight] = tensor
    return list(groups.values())


@dataclass
class _Leftovers:
    """The gradients that one optimizer has used, and that the job has not been seen to clear."""

    marks: dict[Weight, Mark] | None  # As the last update or pass left them. With None, only their values count.
    has_values: dict[Weight, Tensor] = field(default_factory=dict)  # Whether each was nonzero as every pass began.

    def mark(self, weights: list[Weight]) -> None:
        self.marks = {weight: _mark_of(x) for weight in weights if (x := _gradient_of(weight)) is not None}

    def untouched(self, holding: Holding) -> dict[Weight, Tensor]:
        found = {}
        for weight in _weights_in(holding) if self.marks is None else self.marks:
            gradient = _gradient_of(weight)
            if gradient is None or (self.marks is not None and self.marks[weight] != _mark_of(gradient)):
                continue
            if type(gradient) is Tensor and gradient.layout == torch.strided:
                found[weight] = gradient if weight.flat is None else gradient[weight.flat.running_sum()[1]]
        return found

    def look_at(self, gradients: dict[Weight, Tensor]) -> None:
        earlier, self.has_values = self.has_values, {}
        for group in _grouped(gradients):
            members = list(group.values())
            wide = torch.promote_types(members[0].dtype, torch.float32)
            flags = torch.stack(compat.norms_of(members, 2, dtype=wide)) != 0
            if earlier:
                flags &= torch.stack([earlier[weight] for weight in group])
            self.has_values.update(zip(group, flags.unbind(), strict=True))


class Clearing(Observer):
    def __init__(self, tracker: Tracker, optimizers: Optimizers) -> None:
        self.signs, self.optimizers = Signs(tracker, Sign.UNCLEARED), optimizers
        self.leftovers: WeakKeyDictionary[Optimizer, _Leftovers] = WeakKeyDictionary()
        self.worth_marking: WeakSet[Optimizer] = WeakSet()  # Those whose gradients have outlived an update.

    def of_this_thread(self) -> list[tuple[Optimizer, _Leftovers]]:
        optimizers = self.optimizers.of_this_thread() if self.leftovers else []
        return [(each, found) for each in optimizers if (found := self.leftovers.get(each)) is not None]

    def backward_begins(self, backward: Backward) -> None:
        if not self.signs.are_wanted():
            self.leftovers.clear()
        for optimizer, leftovers in self.of_this_thread() if backward.accumulates else ():
            holding = self.optimizers.holding(optimizer)
            if _has_no_gradients(optimizer, holding):
                self.leftovers.pop(optimizer, None)
                continue
            self.worth_marking.add(optimizer)
            with compat.unseen():
                leftovers.look_at(leftovers.untouched(holding))
            if not leftovers.has_values:
                self.leftovers.pop(optimizer, None)

    def backward_ends(self, backward: Backward) -> None:
        for _, leftovers in self.of_this_thread() if backward.accumulates else ():
            leftovers.mark(list(leftovers.has_values))

    def update_begins(self, update: Update) -> None:
        """Clipping may have written to a gradient since the last pass. One that was replaced holds nothing old."""
        leftovers = self.leftovers.pop(update.optimizer, None)
        if leftovers is None or leftovers.marks is None or not self.signs.are_wanted():
            return
        passed_over = {piece.weight for piece in update.holding.pieces if update.tensors[piece.position].grad is None}
        with _core.Batch(self.signs.tracker.core):
            for weight, has_values in leftovers.has_values.items():
                gradient, mark = _gradient_of(weight), leftovers.marks.get(weight)
                is_same = gradient is not None and mark is not None and compat.address_of(gradient) == mark[0]
                if is_same and weight not in passed_over:
                    self.signs.record(weight, has_values)

    def update_ends(self, update: Update) -> None:
        leftovers = self.leftovers[update.optimizer] = _Leftovers(None)
        if update.optimizer in self.worth_marking and self.signs.are_wanted():
            leftovers.mark(_weights_in(update.holding))
