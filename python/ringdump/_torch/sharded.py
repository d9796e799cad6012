"""Parameters that FSDP or DeepSpeed keeps.

FSDP2 may go on reducing after the pass, and copies a gradient to the host with a wait if its parameter has a hook. So
these parameters get none. FSDP's gradients are read after each pass that it has finished, and at the update.
DeepSpeed's are read only at the update.
"""

from collections.abc import Callable

from torch import Tensor

from ringdump import _core
from ringdump._torch import compat, scenes
from ringdump._torch.compat.flat import Flat
from ringdump._torch.model import Model, Weight
from ringdump._torch.parameter import NOT_REDUCED, Parameter, is_ours, make_labeller, place_of, summed_gradient_of

_UNKNOWN_WRAPPER = "FSDP1 keeps this parameter in a flat shard, and its module was called without the wrapper"
_NOT_IN_MEMORY = "DeepSpeed keeps this parameter on a disk, or quantised"
_NEVER_READ = "this gradient is reduced after the backward pass, and no optimizer stepped with it"


class Sharded(Parameter):
    """One whose gradient is reduced by a wrapper, which may finish after the backward pass. It needs no hook."""

    is_unread = False  # The last pass had not been reduced when it ended.

    def holder(self) -> Tensor | None:
        """The tensor whose `.grad` gets the reduced gradient."""
        raise NotImplementedError

    def is_reduced(self) -> bool:
        raise NotImplementedError

    def is_held_back(self) -> bool:
        raise NotImplementedError

    def read(self, was_counted: bool) -> None:
        raise NotImplementedError

    def rehook(self) -> None:
        self.unhook()
        self.sum.is_plain = False

    def finish(self, may_come_unheard: bool) -> None:
        was_settled, was_counted, self.sum.is_waiting = self.is_settled, self.sum.is_waiting, False
        self.is_settled = False
        if was_settled or not self.wants_gradient():
            return
        self.is_unread = not self.is_reduced()
        if self.is_unread:
            self.sum.passes = self.sum.passes + 1 if self.model.gate.follows_partial_sum else 1
        else:
            self.read(was_counted)

    def stop_waiting(self) -> None:
        """A pipeline's passes cannot be counted, since those of its stages are mixed."""
        if self.is_unread:
            self.is_unread, self.sum.passes = False, 1

    def catch_up(self) -> None:
        """An optimizer has stepped with other parameters of the model, so the job is done with this gradient too."""
        if self.is_reduced():
            self.stop_waiting()
            self.read(True)

    def give_up(self) -> None:
        """The step ends."""
        was_unread, self.is_unread = self.is_unread, False
        own = self.weight.current() if was_unread else None
        if own is not None and own.requires_grad and not self.is_held_back():
            self.tracker.skip([self.sum.tap], _NEVER_READ)


class InFsdp2(Sharded):
    def holder(self) -> Tensor | None:
        return self.weight.current()

    def is_reduced(self) -> bool:
        return self.weight.shard is None or self.weight.shard.is_reduced()

    def is_held_back(self) -> bool:
        return not self.is_reduced()

    def read(self, was_counted: bool) -> None:
        if (tensor := self.holder()) is not None and (gradient := summed_gradient_of(tensor)) is not None:
            if not was_counted:
                self.sum.count(gradient)
            self.sum.record(gradient, self.label(self.sum.passes), False)

    def rehook(self) -> None:
        """The job's own hooks may use the gradient up. They have made the copies wait already."""
        table = None if (tensor := self.holder()) is None else compat.accumulation_hooks_of(tensor)
        if table is None or all(map(is_ours, table.values())):
            super().rehook()
        else:
            Parameter.rehook(self)

    def optimizer_takes(self, tensor: Tensor) -> bool:
        self.stop_waiting()
        return super().optimizer_takes(tensor)


class InFlat(Sharded):
    """One that FSDP1 or DeepSpeed keeps."""

    def __init__(self, model: Model, weight: Weight, flat: Flat, must_wait: Callable[[bool], bool]) -> None:
        super().__init__(model, weight, make_labeller(model.tracker, flat.place), must_wait)
        self.flat = flat
        self.holder, self.is_reduced, self.is_held_back = flat.holder, flat.is_reduced, flat.is_held_back  # type: ignore[method-assign]

    def record_value(self, tap: _core.Tap, tensor: Tensor, watched: scenes.Watched) -> None:
        with compat.unseen():
            value = self.flat.value(tensor)
        if value is None:
            self.tracker.skip([tap], _NOT_IN_MEMORY)
        elif self.flat.value_place is not None:
            tap.hook(-1, 0, value, self.label(1))
        else:
            place = place_of(self.weight, tensor)
            tap.hook(-1, 0, tensor, self.tracker.attributes({"shard": place}) if place else 0)
            if self.model.wishes.armed & _core.ARMED_WATCHER:
                watched[tap] = self.weight.current

    def read(self, was_counted: bool) -> None:
        if (holder := self.holder()) is not None and holder.grad is not None:
            self.sum.count(holder.grad)
            with compat.unseen():
                gradient = self.flat.cut(holder.grad)
            self.sum.record(gradient, self.label(self.sum.passes), False)

    def catch_up(self) -> None:
        """ZeRO leaves alone the gradient of a parameter that its optimizer does not hold."""
        if self.flat.is_master or (own := self.weight.current()) is None or self.model.engine is None:
            return
        self.stop_waiting()
        if own.grad is not None:
            label = make_labeller(self.tracker)(1, NOT_REDUCED if self.flat.is_split else None)
            self.sum.record(own.grad, label, False)

    def optimizer_takes_piece(self, gradient: Tensor | None) -> bool:
        """Returns whether the gradient may have changed since its record."""
        if gradient is None:  # A master's may have gone to the optimizer by other means.
            self.is_unread = self.is_unread and self.flat.is_master
            return False
        self.stop_waiting()
        return self.sum.record(gradient, self.label(self.sum.passes, None, True), True)


class OutOfReach(Sharded):
    """One of FSDP1's whose wrapper is not known. A trainer may begin a step before it calls that."""

    def holder(self) -> Tensor | None:
        return None

    def record_value(self, tap: _core.Tap, tensor: Tensor, watched: scenes.Watched) -> None:
        self.lost = tap

    def finish(self, may_come_unheard: bool) -> None:
        self.tracker.skip([self.sum.tap], _UNKNOWN_WRAPPER)

    def give_up(self) -> None:
        self.tracker.skip([vars(self).pop("lost", None)], _UNKNOWN_WRAPPER)


def class_for(weight: Weight) -> type[Parameter]:
    if weight.flat is not None:
        return InFlat
    if weight.shard is not None:
        return InFsdp2
    return OutOfReach if compat.is_in_fsdp1(weight.current()) else Parameter
