"""Parameters and their gradients.

A gradient is recorded after each backward pass, and once more as the optimizer gets it, unless that is known to be the
same. Between processes it is final only once it is reduced, so there its record waits for the end of the pass.
python/src/sum.c is the hook on each parameter, and comes here only for the unusual cases.

FSDP2 may go on reducing after the pass, and copies a gradient to the host with a wait if its parameter has a hook.
So its parameters get none. Their gradients are read after each pass that it has finished, and at the update.
FSDP1's are read likewise, and DeepSpeed's only at the update.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._torch import compat, places, scenes
from ringdump._torch.compat.flat import Flat, Place
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way, Weight
from ringdump._torch.optimizers import HIDDEN_UPDATE
from ringdump._torch.view_gradients import Take
from ringdump._tracker import TRAINING, Attributes, Tracker

_UNKNOWN_WRAPPER = "FSDP1 keeps this parameter in a flat shard, and its module was called without the wrapper"
_NOT_IN_MEMORY = "DeepSpeed keeps this parameter on a disk, or quantised"
_NOT_REDUCED = "not reduced between ranks yet"
_NEVER_READ = "this gradient is reduced after the backward pass, and no optimizer stepped with it"

Label = Callable[..., Attributes]


def has_process_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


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


def _is_ours(hook: object) -> bool:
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
        others = [key for key, hook in table.items() if not _is_ours(hook)]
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
        return next((tap for tap in self.taps.get(kind, ()) if tap.selected()), None)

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
        if before is not None:
            copy, gradient_version, version = before
            was_cleared = gradient is None or (compat.version_of(gradient) != gradient_version and not gradient.any())
            if was_cleared or compat.version_of(tensor) != version:  # A hook has updated the weight by hand.
                self.settle(copy)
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
        if table is None or all(map(_is_ours, table.values())):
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
            label = make_labeller(self.tracker)(1, _NOT_REDUCED if self.flat.is_split else None)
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


def _class_for(weight: Weight) -> type[Parameter]:
    if weight.flat is not None:
        return InFlat
    if weight.shard is not None:
        return InFsdp2
    return OutOfReach if compat.is_in_fsdp1(weight.current()) else Parameter


class Parameters(Observer):
    """Those of one model."""

    def __init__(self, model: Model, watched: scenes.Watched) -> None:
        self.model, self.tracker, self.watched = model, model.tracker, watched
        self.label = make_labeller(model.tracker)
        self.parameters: dict[Weight, Parameter] = {}
        self.tied: list[Parameter] = []
        self.muted: list[Parameter] = []  # For one backward pass.
        self.sharded: list[Sharded] = []
        self.shard_versions: list[tuple[int, int]] = []  # Those of their gradients, as the backward pass found them.
        self.has_group = False
        self.has_lazy = False
        self.hooked_step = -1
        self.was_called = False  # With autograd, since the last backward pass.
        self.hears_of_end = False  # A backward pass is running, and `finish` will be called when it ends.

    def model_changed(self, model: Model) -> None:
        old = self.parameters.copy()
        new: dict[Weight, Parameter] = {}
        for weight in model.weights if model.wishes.kinds & {"param", "param_grad"} else ():
            new[weight] = old.pop(weight) if self.is_up_to_date(weight) else self.parameter_for(weight)
            new[weight].add_taps()
        self.parameters = new
        self.tied = [parameter for weight, parameter in new.items() if len(weight.names) > 1]
        self.sharded = [parameter for parameter in new.values() if isinstance(parameter, Sharded)]
        self.has_lazy = any(nn.parameter.is_lazy(weight.current()) for weight in new)
        for parameter in old.values():
            parameter.unhook()
        self.rehook()

    def is_up_to_date(self, weight: Weight) -> bool:
        parameter = self.parameters.get(weight)
        return type(parameter) is _class_for(weight) and getattr(parameter, "flat", None) is weight.flat

    def parameter_for(self, weight: Weight) -> Parameter:
        if weight.flat is not None:
            parameter: Parameter = InFlat(self.model, weight, weight.flat, self.must_wait)
        else:
            parameter = _class_for(weight)(self.model, weight, self.label, self.must_wait)
        if (old := self.parameters.get(weight)) is not None and not isinstance(old, OutOfReach):
            parameter.value_step = old.value_step
        return parameter

    def rehook(self) -> None:
        self.hooked_step = self.tracker.step
        for parameter in self.tied:
            parameter.choose_tap()
        for parameter in self.parameters.values() if "param_grad" in self.model.wishes.kinds else ():
            parameter.rehook()
        if self.model.is_gone:
            self.model_gone(self.model)

    def call_begins(self, call: Call) -> None:
        self.hears_of_end = self.hears_of_end and compat.in_backward()  # A pass that raised has not said so.
        if call.way is Way.UNSEEN:  # The parameters may be a transform's wrappers now.
            taps = [parameter.selected_tap("param") for parameter in self.parameters.values()]
            if torch.is_grad_enabled() and not self.model.wishes.kinds & {"output", "grad_output"}:
                taps += [parameter.sum.tap for parameter in self.parameters.values()]
            self.tracker.skip(taps, call.why_unseen)
            return
        self.was_called = self.was_called or torch.is_grad_enabled()
        self.has_group = has_process_group()
        if self.has_group:
            self.look_at_wrappers()
        if call.is_selected:
            self.prepare(call)

    def look_at_wrappers(self) -> None:
        model, ddp = self.model, compat.active_ddp()
        model.is_reduced = model.is_reduced or ddp is not None or bool(self.sharded) or model.tree.has_ddp
        if ddp is not None and torch.is_grad_enabled():
            model.why_partial = None if ddp.require_backward_grad_sync else _NOT_REDUCED

    def prepare(self, call: Call) -> None:
        if torch.is_grad_enabled() or self.hooked_step != self.tracker.step:
            self.rehook()
        if "param" in self.model.wishes.kinds and (call.phase == TRAINING or call.is_whole_step):
            for parameter in self.parameters.values():
                parameter.dump_value(self.watched)

    def call_ends(self, call: Call, output: object) -> None:
        if self.has_lazy and call.is_selected and call.way is not Way.UNSEEN:  # They have come into being meanwhile.
            self.has_lazy = any(nn.parameter.is_lazy(weight.current()) for weight in self.parameters)
            self.prepare(call)

    def backward_begins(self, backward: Backward) -> None:
        if self.tracker.paused:
            return
        if self.hooked_step != self.tracker.step and self.tracker.own_tap.selected():
            self.rehook()
        self.mute([weight for holding in backward.spent for weight in holding.weights if weight in self.parameters])
        self.shard_versions = self.versions_of_shards()
        self.has_group, self.hears_of_end = has_process_group(), True
        self.model.gate.gradients_go = _core.GRADIENTS_WAIT if self.has_group else _core.GRADIENTS_TO_TAP

    def versions_of_shards(self) -> list[tuple[int, int]]:
        """With no hooks, this shows whether a pass has reached them."""
        if not self.sharded or not self.tracker.own_tap.selected() or self.model.is_elsewhere():
            return []
        return versions_of_gradients(x for parameter in self.sharded if (x := parameter.holder()) is not None)

    def mute(self, weights: list[Any]) -> None:
        if not (weights or self.muted) or self.model.is_elsewhere():
            return
        for parameter in self.muted:
            parameter.choose_tap()
        self.muted = [self.parameters[weight] for weight in weights]
        for parameter in self.muted:
            parameter.sum.tap = None

    def must_wait(self, is_main_gradient: bool) -> bool:
        """A gradient has come to Python. FSDP may bring one after the backward pass, and then it is reduced already."""
        if not compat.in_backward() or not (self.has_group or is_main_gradient):  # Later hooks add to a main gradient.
            return False
        if not self.hears_of_end:  # The job has gone straight to the engine.
            self.hears_of_end = True
            # DDP and FSDP finish in callbacks of their own. One that a callback queues comes after them all.
            finish = Take(self.model.guard, self.finish)
            compat.at_end_of_backward(Take(self.model.guard, compat.at_end_of_backward, finish))
        return True

    def backward_ends(self, backward: Backward) -> None:
        self.finish(backward.accumulates)
        self.mute([])

    def finish(self, accumulates: bool = True) -> None:
        model = self.model
        model.gate.gradients_go, self.hears_of_end = _core.GRADIENTS_TO_PYTHON, False
        if not accumulates:
            return
        was_called, self.was_called = self.was_called, False
        was_reached = model.gate.gradient_came or (was_called and bool(self.sharded))
        was_reached = was_reached or self.shard_versions != self.versions_of_shards()
        if was_reached and self.tracker.own_tap.selected():
            for parameter in reversed(self.parameters.values()):
                if self.has_group or not parameter.sum.is_plain:
                    parameter.finish(self.has_group and model.is_reduced)
        if was_reached:
            model.gate.follows_partial_sum = model.why_partial is not None or any(p.is_unread for p in self.sharded)

    def update_begins(self, update: Update) -> None:
        """This runs for every parameter at every selected step, so the usual case is spelled out."""
        if self.model not in update.holding.models or not self.tracker.own_tap.selected():
            return
        parameters, label = self.parameters, self.label
        unchanged = 0
        for weight, tensor in zip(update.holding.weights, update.tensors, strict=True):
            if (parameter := parameters.get(weight)) is None:  # type: ignore[arg-type]
                continue
            total = parameter.sum
            if not total.is_plain or total.is_waiting:
                unchanged += not parameter.optimizer_takes(tensor)
            elif (gradient := tensor.grad) is None:
                unchanged += 1
            else:
                unchanged += not total.record(gradient, label(total.passes, None, True), True)
        for piece in update.holding.pieces:
            if isinstance(parameter := parameters.get(piece.weight), InFlat) and parameter.sum.tap is not None:
                unchanged += not parameter.optimizer_takes_piece(update.gradient_of(piece))
        update.unchanged_gradients += unchanged
        if self.sharded and update.is_first and not compat.in_backward():
            self.model.gate.follows_partial_sum = False
            for parameter in self.sharded:
                if parameter.is_unread:
                    parameter.catch_up()

    def update_is_hidden(self, update: Update) -> None:
        """The same graph may have clipped the gradients, so their last records may not be what the optimizer got."""
        weights = {*update.holding.weights, *(piece.weight for piece in update.holding.pieces)}
        self.tracker.skip([p.sum.tap for weight, p in self.parameters.items() if weight in weights], HIDDEN_UPDATE)

    def step_ends(self) -> None:
        for parameter in self.sharded:
            parameter.give_up()

    def model_gone(self, model: Model) -> None:
        model.gate.gradients_go = _core.GRADIENTS_TO_PYTHON
        for parameter in list(self.parameters.values()):
            parameter.unhook()


class Strays(Observer):
    """The gradients of tensors that an optimizer holds, and no model."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.label = tracker, make_labeller(tracker)
        self.taps: dict[tuple[str, str], _core.Tap] = {}

    def update_begins(self, update: Update) -> None:
        if not update.holding.has_strays or not self.tracker.own_tap.selected():
            return
        for weight, tensor in zip(update.holding.weights, update.tensors, strict=True):
            if weight is None or not weight.is_stray or tensor.grad is None:
                continue
            key = weight.name, weight.model_name
            if key not in self.taps:
                self.taps[key] = self.tracker.core.tap(*key, weight.op_type, _core.KINDS["param_grad"], 0, 0, 0)
            self.taps[key].hook(-1, 0, tensor.grad, self.label(1, None, True))
