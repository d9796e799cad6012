"""One parameter and its gradient.

A gradient is recorded after each backward pass, and once more as the optimizer gets it, unless that is known to be the
same. Between processes it is final only once it is reduced, so there its record waits for the end of the pass.
On a GPU, statistics alone wait for that too, so that all the parameters share a few launches.
python/src/sum.c is the hook on each parameter, and comes here only for the unusual cases.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._torch import compat, places, scenes
from ringdump._torch.compat.flat import Place
from ringdump._torch.model import Model, Weight
from ringdump._torch.view_gradients import Take
from ringdump._tracker import Attributes, Tracker

Label = Callable[..., Attributes]

NOT_REDUCED = "not reduced between ranks yet"


def place_of(weight: Weight, own: Tensor) -> Place:
    """That of a plain parameter which is declared or has Megatron's marks. A DTensor's records get theirs anyway."""
    return places.of_parameter(own, weight.module()) if vars(own) else None


def main_gradient_of(tensor: Tensor) -> Tensor | None:
    """Megatron adds the real gradient into this attribute, and gives autograd a dummy."""
    gradient = vars(tensor).get("main_grad")
    return gradient if isinstance(gradient, Tensor) else None


def summed_gradient_of(tensor: Tensor) -> Tensor | None:
    """Wherever the backward passes add it up."""
    return main_gradient_of(tensor) if "main_grad" in vars(tensor) else tensor.grad


def versions_of_gradients(tensors: Iterable[Tensor]) -> list[tuple[int, int]]:
    """The result differs once anything has been added to a `.grad`. No value is read."""
    gradients = [compat.local_part(tensor.grad) for tensor in tensors if tensor.grad is not None]
    return [(compat.address_of(gradient), compat.version_of(gradient)) for gradient in gradients]


def make_labeller(tracker: Tracker, place: Place = None) -> Label:
    @functools.lru_cache(maxsize=256)
    def label(passes: int, partial: str | None = None, is_final: bool = False) -> Attributes:
        facts = {"accumulated": passes if passes > 1 else None, "partial": partial, "final": is_final, "shard": place}
        values = {name: value for name, value in facts.items() if value}
        return tracker.attributes(values) if values else 0

    return label


def is_ours(hook: object) -> bool:
    return isinstance(hook, _core.Sum | Take)


class _Hooks:
    """Our hooks on one tensor, which they do not keep alive.

    The job's own hooks there may change the gradient, or run the optimizer and clear it. So ours then go on both sides.
    """

    def __init__(self, tensor: Tensor, last: _core.Sum) -> None:
        self.last: RemovableHandle = tensor.register_post_accumulate_grad_hook(last)
        self.first: RemovableHandle | None = None
        self.table = self.last.hooks_dict_ref
        self.address = compat.address_of(tensor)  # swap_tensors changes this, and leaves the hooks behind.
        self.count = 1

    def surround_others(self, tensor: Tensor, table: dict[int, Any], first: Take) -> None:
        others = [key for key, hook in table.items() if not is_ours(hook)]
        if others and self.first is None:
            self.first = tensor.register_post_accumulate_grad_hook(first)
        for key in [*others, self.last.id]:  # Autograd goes by the order of insertion, and ignores move_to_end.
            if (hook := table.pop(key, None)) is not None:
                table[key] = hook
        self.count = len(table)

    def remove(self) -> None:
        self.last.remove()
        if self.first is not None:
            self.first.remove()


class Parameter:
    """A tied parameter goes by the first of its names that the config selects."""

    def __init__(self, model: Model, weight: Weight, label: Label, must_wait: Callable[[bool], bool]) -> None:
        self.model, self.tracker, self.weight, self.label, self.must_wait = (
            model,
            model.tracker,
            weight,
            label,
            must_wait,
        )
        self.taps: dict[str, list[_core.Tap]] = {}
        self.sum = _core.Sum(gate=model.gate, label=label, take_hook=functools.partial(model.guard, self.after_others))
        self.hooks: _Hooks | None = None
        self.stand_in_hooks: _Hooks | None = None  # For the plain tensor that functional_call puts in its place.
        self.before: tuple[Tensor, int, int] | None = None  # The gradient's copy and version, and the tensor's version.
        self.was_used = False  # An optimizer has had the gradient within the running hooks.
        self.is_settled = False  # And so within this backward pass.
        self.dummy_address = 0  # That of the `.grad` which stood in for a main gradient.
        self.value_step = -1
        self.place: Place = None

    def add_taps(self) -> None:
        for kind in self.model.wishes.kinds & {"param", "param_grad"} - self.taps.keys():
            place = self.model.name
            taps = [
                self.tracker.core.tap(n, place, t, _core.KINDS[kind], 0, 0, 0) for n, t in self.weight.names.items()
            ]
            self.taps = self.taps | {kind: taps}
        self.choose_tap()

    def choose_tap(self) -> None:
        taps = self.taps.get("param_grad", [])
        self.sum.tap = next((tap for tap in taps if tap.enabled()), taps[0] if taps else None)

    def selected_tap(self, kind: str) -> _core.Tap | None:
        taps = [tap for tap in self.taps.get(kind, ()) if tap.selected()]  # In a graph's capture, that is all of them.
        return next((tap for tap in taps if tap.enabled()), taps[0] if taps else None)

    def follow_place(self, tensor: Tensor) -> None:
        if (place := place_of(self.weight, tensor)) != self.place:
            self.place, self.label = place, make_labeller(self.tracker, place)

    # The value.

    def dump_value(self, watched: scenes.Watched) -> None:
        """Once in a step."""
        tap = self.selected_tap("param") if self.value_step != self.tracker.step else None
        if tap is None or (tensor := self.weight.current()) is None or nn.parameter.is_lazy(tensor):
            return
        self.value_step = self.tracker.step
        self.record_value(tap, tensor, watched)

    def record_value(self, tap: _core.Tap, tensor: Tensor, watched: scenes.Watched) -> None:
        self.follow_place(tensor)
        tap.hook(-1, 0, tensor, self.label(1))
        if self.model.wishes.armed & _core.ARMED_WATCHER:
            watched[tap] = self.weight.current

    # The hooks.

    def rehook(self) -> None:
        tensor, hooks = self.weight.current(), self.hooks
        if tensor is None:
            return
        table = compat.accumulation_hooks_of(tensor)
        if hooks is None or table is None or table is not hooks.table() or compat.address_of(tensor) != hooks.address:
            hooks = self.move_hooks(tensor)
            if hooks is None:
                return
            table = compat.accumulation_hooks_of(tensor)
        if len(table) != hooks.count:
            hooks.surround_others(tensor, table, Take(self.model.guard, self.before_others))
        self.follow_place(tensor)
        self.sum.is_plain = hooks.first is None and self.place is None and "main_grad" not in vars(tensor)

    def move_hooks(self, tensor: Tensor) -> _Hooks | None:
        if nn.parameter.is_lazy(tensor) or not (tensor.requires_grad and tensor.is_leaf):
            return None
        is_own = isinstance(tensor, nn.Parameter)
        old = self.hooks if is_own else self.stand_in_hooks
        if old is not None:
            is_same_object = old.table() is not None and old.table() is compat.accumulation_hooks_of(tensor)
            if is_same_object and old.address == compat.address_of(tensor):
                return old
            old.remove()
            if is_same_object:
                compat.renew_accumulation_hooks(tensor)
        hooks = _Hooks(tensor, self.sum)
        self.hooks, self.stand_in_hooks = (hooks, self.stand_in_hooks) if is_own else (self.hooks, hooks)
        return hooks

    def unhook(self) -> None:
        for hooks in (self.hooks, self.stand_in_hooks):
            if hooks is not None:
                hooks.remove()
        self.hooks = self.stand_in_hooks = self.before = None

    # The gradient.

    def wants_gradient(self) -> bool:
        tap = self.sum.tap
        return not self.tracker.paused and tap is not None and tap.selected()

    def before_others(self, tensor: Tensor) -> None:
        gradient, self.before, self.was_used = tensor.grad, None, False
        if gradient is not None and self.wants_gradient() and main_gradient_of(tensor) is None:
            self.before = (gradient.detach().clone(), compat.version_of(gradient), compat.version_of(tensor))

    def after_others(self, tensor: Tensor) -> None:
        before, self.before = self.before, None
        was_used, self.was_used = self.was_used, False
        if self.tracker.paused or was_used:
            return
        gradient = tensor.grad
        if before is not None and self.was_used_up(tensor, *before):
            return
        if (main_gradient := main_gradient_of(tensor)) is not None:
            self.dummy_address = 0 if gradient is None else compat.address_of(gradient)
            gradient = main_gradient
        if gradient is None:
            return
        self.sum.count(gradient)
        self.sum.is_waiting = self.must_wait(main_gradient is not None)
        if not self.sum.is_waiting:
            self.sum.record(gradient, self.label(self.sum.passes), False)

    def was_used_up(self, tensor: Tensor, copy: Tensor, gradient_version: int, version: int) -> bool:
        """Whether the job's hooks may have updated the weight by hand. If so, this records what they had."""
        gradient = tensor.grad
        if gradient is None or compat.version_of(tensor) != version:
            self.settle(copy)
            return True
        if compat.version_of(gradient) == gradient_version:
            return False
        if gradient.is_cpu or gradient.layout != torch.strided:
            if was_zeroed := not gradient.any():
                self.settle(copy)
            return was_zeroed
        if self.model.is_reduced:  # Zeroing it here would leave the ranks nothing to sum.
            return False
        # To ask whether it was zeroed would wait for its device. So the device chooses.
        with compat.unseen():
            unless_zeroed = torch.where(gradient.any(), gradient, copy)
        if self.must_wait(False):
            self.sum.record(unless_zeroed, self.label(1, NOT_REDUCED), False)
            return False
        self.settle(unless_zeroed)
        return True

    def settle(self, gradient: Tensor) -> None:
        """The optimizer runs inside the backward pass, so there is no later sum to wait for."""
        self.sum.passes, self.sum.is_waiting, self.is_settled = 1, False, True
        self.sum.record(gradient, self.label(1), False)

    def finish(self, may_come_unheard: bool) -> None:
        """The backward pass has ended. A wrapper brings other ranks' gradients too, and calls no hook for them."""
        came, was_settled = self.sum.is_waiting, self.is_settled
        self.sum.is_waiting = self.is_settled = False
        if was_settled or not (came or may_come_unheard) or not self.wants_gradient():
            return
        tensor = self.weight.current()
        gradient = None if tensor is None else summed_gradient_of(tensor)
        if gradient is None:
            if came:
                self.tracker.skip([self.sum.tap], "a gradient was cleared before it was reduced")
            return
        if not came:
            self.sum.count(gradient)
        self.sum.address, self.sum.version = compat.address_of(gradient), compat.version_of(gradient)
        self.sum.record(gradient, self.label(self.sum.passes, self.model.why_partial), False)

    def optimizer_takes(self, tensor: Tensor) -> bool:
        """`tensor` is the parameter or its master. Returns whether the gradient may have changed since its record."""
        gradient, main_gradient = tensor.grad, main_gradient_of(tensor)
        if main_gradient is not None and (gradient is None or compat.address_of(gradient) == self.dummy_address):
            gradient = main_gradient
        if gradient is None:
            return False
        if self.before is not None:
            self.before, self.was_used = None, True
            self.settle(gradient)
            return True
        self.is_settled, self.sum.is_waiting = self.sum.is_waiting, False
        return self.sum.record(gradient, self.label(self.sum.passes, None, True), True)
