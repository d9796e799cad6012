"""The observers that record the kinds `param` and `param_grad`.

A step's highest call must be what the optimizer got. So what a later pass for another optimizer adds, as a generator's
does to its critic, is not recorded.
"""

import threading
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from ringdump import _core
from ringdump._torch import compat, scenes
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way, Weight
from ringdump._torch.optimizers import HIDDEN_UPDATE
from ringdump._torch.parameter import NOT_REDUCED, Parameter, make_labeller, versions_of_gradients
from ringdump._torch.sharded import InFlat, OutOfReach, Sharded, class_for
from ringdump._torch.view_gradients import Take
from ringdump._tracker import TRAINING, Tracker

_USED_UP = "a gradient was changed or cleared before the end of its backward pass"


def has_process_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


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
        self.hooking = threading.RLock()  # Any thread's backward pass may come while the model's own call begins.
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
        return type(parameter) is class_for(weight) and getattr(parameter, "flat", None) is weight.flat

    def parameter_for(self, weight: Weight) -> Parameter:
        if weight.flat is not None:
            parameter: Parameter = InFlat(self.model, weight, weight.flat, self.must_wait)
        else:
            parameter = class_for(weight)(self.model, weight, self.label, self.must_wait)
        if (old := self.parameters.get(weight)) is not None and not isinstance(old, OutOfReach):
            parameter.value_step = old.value_step
        return parameter

    def rehook(self) -> None:
        self.hooked_step = self.tracker.step
        for parameter in self.tied:
            parameter.choose_tap()
        with self.hooking:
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
            model.why_partial = None if ddp.require_backward_grad_sync else NOT_REDUCED

    def prepare(self, call: Call) -> None:
        if torch.is_grad_enabled() or self.hooked_step != self.tracker.step:
            self.rehook()
        if "param" in self.model.wishes.kinds and (call.phase == TRAINING or call.is_whole_step):
            with _core.Batch(self.tracker.core):
                for parameter in self.parameters.values():
                    parameter.dump_value(self.watched)

    def call_ends(self, call: Call, output: object) -> None:
        if self.has_lazy and call.is_selected and call.way is not Way.UNSEEN:  # They have come into being meanwhile.
            self.has_lazy = any(nn.parameter.is_lazy(weight.current()) for weight in self.parameters)
            self.prepare(call)

    def backward_begins(self, backward: Backward) -> None:
        self.record_late_gradients()  # The last pass may have raised.
        if self.tracker.paused:
            return
        if self.hooked_step != self.tracker.step and self.tracker.own_tap.selected():
            self.rehook()
        self.mute([weight for holding in backward.spent for weight in holding.weights if weight in self.parameters])
        self.shard_versions = self.versions_of_shards()
        self.has_group, self.hears_of_end = has_process_group(), True
        unreduced = _core.GRADIENTS_TO_TAP if self.model.is_elsewhere() else _core.GRADIENTS_TO_BATCH
        self.model.gate.gradients_go = _core.GRADIENTS_WAIT if self.has_group else unreduced

    def record_late_gradients(self, on_any_thread: bool = False) -> None:
        """Those on a GPU that have waited for the end of the pass. Autograd has then joined their streams to ours."""
        gate = self.model.gate
        if not gate.has_late_gradients or (self.model.is_elsewhere() and not on_any_thread):
            return
        gate.has_late_gradients = False
        with _core.Batch(self.tracker.core):
            lost = [
                parameter.sum.tap for parameter in reversed(self.parameters.values()) if not parameter.sum.end_pass()
            ]
        self.tracker.skip(lost, _USED_UP)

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
        self.record_late_gradients()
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
            with _core.Batch(self.tracker.core):
                for parameter in reversed(self.parameters.values()):
                    if self.has_group or not parameter.sum.is_plain:
                        parameter.finish(self.has_group and model.is_reduced)
        if was_reached:
            model.gate.follows_partial_sum = model.why_partial is not None or any(p.is_unread for p in self.sharded)

    def update_begins(self, update: Update) -> None:
        if self.model not in update.holding.models or not self.tracker.own_tap.selected():
            return
        # With a factor, each gradient is a new tensor, and a batch would keep them all alive.
        with _core.Batch(self.tracker.core) if update.factor is None else nullcontext():
            self.record_final_gradients(update)

    def record_final_gradients(self, update: Update) -> None:
        """This runs for every parameter at every selected step, so the usual case is spelled out."""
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

    def job_failed(self) -> None:
        self.record_late_gradients()

    def step_ends(self) -> None:
        self.record_late_gradients(on_any_thread=True)
        for parameter in self.sharded:
            parameter.give_up()

    def model_gone(self, model: Model) -> None:
        self.record_late_gradients(on_any_thread=True)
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
