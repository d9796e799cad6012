"""Follows each step into a recording, and saves that if a trigger fires.

Weights and optimizer state are as the step found them until an update. So just before one, and when the step ends,
this waits for the writer's verdict. A dispatch mode lists the operators outside the models. It is off within those,
the backward pass and the optimizer.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from ringdump._guard import describe, guard
from ringdump._torch import compat
from ringdump._torch.interception import Args, Interception, Kwargs, Listener
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way
from ringdump._torch.operators.mode import LastingMode
from ringdump._torch.operators.places import Places, is_ours
from ringdump._torch.operators.provenance import is_weight
from ringdump._torch.operators.recorder import Operators
from ringdump._torch.operators.rules import Sort, rule_of, tensors_in
from ringdump._torch.parameters import has_process_group
from ringdump._torch.replay import boundary, shards, storage
from ringdump._torch.replay.recording import FullError, Recording, circumstances
from ringdump._torch.replay.values import Json
from ringdump._torch.tree import all_parameters, children, has_forward, unwrap
from ringdump._tracker import TRAINING, Tracker

_COMPILED = "a model that is called within a compiled function is not saved for a replay: compile the model alone"
_SHARDED = "of sharded models, only one under FSDP2 alone is saved for a replay"
_TOO_LARGE = "The model is too large for a copy before each update."


def _callable_parts(module: nn.Module) -> Iterator[nn.Module]:
    for _, child in children(module):
        child = unwrap(child)
        yield from [child] if has_forward(child) else _callable_parts(child)


def _caller(frame: FrameType) -> FrameType | None:
    """The frame that called an operator, from that of a mode's handler. Our other modes may lie between."""
    caller = frame.f_back and frame.f_back.f_back
    above = caller and caller.f_back  # Torch's `__call__` of the operator lies between two modes.
    is_handler = above is not None and above.f_code in (Operators.run.__code__, Saver.run_operator.__code__)
    return _caller(above) if above is not None and is_handler else caller


def _autocast_of_accelerate(module: nn.Module) -> Json:
    """The model that is given to a replay has no autocast inside its `forward`."""
    dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(compat.precision_of_accelerate(module) or "")
    if dtype is None:
        return {}
    device = next(all_parameters(module)).device.type
    return {f"autocast.{device}": True, f"autocast_dtype.{device}": dtype}


class _Entry(NamedTuple):
    """A call that is on its way into compiled code, which turns autocast off and draws its random seeds early."""

    module: nn.Module
    args: Args
    kwargs: Kwargs
    circumstances: Json


class _PartListener(Listener):
    hears_first = True

    def __init__(self, saver: "Saver", model: Model, announce: Callable[[object], bool]) -> None:
        self.saver, self.tracker, self.model, self.announce = saver, saver.tracker, model, announce

    def enter(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        is_outside = not self.tracker.thread.in_model or self.saver.is_redirected
        if self.saver.running is None and is_outside and not compat.in_backward():
            self.saver.mode.stop()
            if self.announce(self) and self.tracker.thread.phase == TRAINING:
                self.saver.guard(self.saver.begin_call, self.model, module, args, kwargs)

    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None:
        self.saver.guard(self.saver.end_call, module, output)

    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None:
        self.saver.guard(self.saver.end_call, module, None)


class Saver(Observer):
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.guard = partial(guard, self.failed)
        self.mode = LastingMode(self.run_operator)
        self.recording: Recording | None = None
        self.last_updated: Recording | None = None  # The latest step with an update, if its state was copied.
        self.thread = 0  # The one that the recording follows.
        self.running: int | None = None  # The id of the outermost module that is being called.
        self.call: Json | None = None
        self.backward: Json | None = None
        self.updating: int | None = None  # The id of the optimizer.
        self.is_redirected = False
        self.parts: dict[Model, list[Interception]] = {}
        self.earlier_triggers = self.triggers = 0  # Before this step, and so far.
        self.models: set[Model] = set()
        self.entry: _Entry | None = None
        self.patches = ExitStack()
        self.guard(boundary.listen, self, self.patches)

    def has_trigger(self) -> bool:
        """Whether one has fired in this step."""
        if self.triggers == self.earlier_triggers and self.tracker.core.is_open():
            self.triggers = self.tracker.core.await_triggers()
        return self.triggers > self.earlier_triggers

    def parts_run(self, model: Model, announce: Callable[[object], bool]) -> None:
        if model not in self.parts and (root := model.tree.root) is not None:
            parts = self.parts[model] = []
            for part in _callable_parts(root):
                parts.append(Interception(part, _PartListener(self, model, announce), model.guard))
                parts[-1].update(wants_hooks=True, may_hook=not isinstance(part, nn.TransformerEncoderLayer))

    def model_changed(self, model: Model) -> None:
        self.models.add(model)
        if (root := model.tree.root) is not None:
            boundary.watch(root)

    def model_gone(self, model: Model) -> None:
        self.models.discard(model)
        if (root := model.tree.root) is not None:
            boundary.unwatch(root)
        for part in self.parts.pop(model, ()):
            part.remove()
        if self.last_updated is not None and model in self.last_updated.models:
            self.last_updated = None
        if (recording := self.recording) is not None and model in recording.models:
            try:
                self.step_rests()
            finally:
                recording.end()
                recording.is_saved = True  # Or it no longer can be.
                recording.values.clear()

    def close(self) -> None:
        self.mode.remove()
        self.patches.close()
        self.recording = self.last_updated = None

    def open_recording(self) -> Recording | None:
        """The recording, if what this thread does now belongs in it."""
        recording = self.recording
        if recording is None or recording.has_ended or self.thread != threading.get_ident() or compat.in_backward():
            return None
        return recording

    def is_between_calls(self) -> bool:
        return (recording := self.open_recording()) is not None and not recording.is_updated

    def failed(self, error: Exception) -> None:
        """The recording ends here, and says so."""
        reason = str(error) if isinstance(error, FullError) else describe(error)
        if self.recording is not None:
            self.recording.has_ended = True
            self.recording.note(f"Only the start of the step was saved: {reason}.")
        if isinstance(error, FullError):
            self.tracker.warn_once(f"training goes on, but a step cannot be kept whole for a replay: {reason}")
        else:
            self.tracker.failed(error)

    # Calls of the models.

    def is_model(self, module: nn.Module) -> bool:
        return any(model.tree.root is module for model in self.models)

    def compiled_call_begins(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if self.running is None and self.is_model(root := unwrap(module)):
            self.mode.stop()
            self.entry = _Entry(root, args, kwargs, circumstances())

    def compiled_call_ends(self, module: nn.Module, output: object) -> None:
        if self.entry is not None and self.entry.module is unwrap(module):
            self.entry = None
            self.end_call(unwrap(module), output)
            if self.running is None and self.open_recording() is not None and torch.is_grad_enabled():
                self.mode.start()

    def call_begins(self, call: Call) -> None:
        if call.way is Way.PARTS or self.running is not None:
            return
        self.mode.stop()
        is_wanted, entry = call.is_whole_step or not call.is_evaluation, self.entry
        if call.way is Way.COMPILED and (entry is None or entry.module is not call.model.tree.root):
            self.tracker.warn_once(_COMPILED)
        elif call.way is Way.COMPILED and entry is not None and is_wanted:
            self.guard(self.begin_call, call.model, entry.module, entry.args, entry.kwargs)
        elif call.module is not None and compat.is_redirected(call.module):  # The calls within it are the real ones.
            self.is_redirected = call.phase == TRAINING
        elif call.way is Way.EAGER and call.module is not None and is_wanted:
            self.guard(self.begin_call, call.model, call.module, call.args, call.kwargs)

    def call_ends(self, call: Call, output: object) -> None:
        self.guard(self.end_call, call.module, output)

    def begin_call(self, model: Model, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if self.tracker.paused or not self.tracker.own_tap.selected():
            return
        if has_process_group() and not shards.can_be_joined(model):
            self.tracker.warn_once(_SHARDED)
            return
        if self.recording is None:
            self.thread, self.recording = threading.get_ident(), Recording(self.tracker.step)
        elif (earlier := self.open_recording()) is not None and not earlier.can_go_on_with(model):
            earlier.end()
            self.recording = Recording(self.tracker.step)
            self.recording.note(f"The replay begins after an update within the step. {_TOO_LARGE}")
        elif earlier is not None and earlier.has_led_nowhere() and not self.has_trigger():
            earlier.end()
            self.recording = Recording(self.tracker.step)
        if (recording := self.open_recording()) is not None:
            if model not in recording.models:
                recording.add_model(model)
            recording.is_reduced = recording.is_reduced or (has_process_group() and model.is_reduced)
            is_entry = self.entry is not None and self.entry.module is module
            given = self.entry.circumstances if self.entry is not None and is_entry else circumstances()
            recording.is_compiled = recording.is_compiled or is_entry
            self.running, self.call, self.updating = id(module), recording.add_call(module, args, kwargs, given), None
            if autocast := _autocast_of_accelerate(module):
                self.call["settings"] |= autocast
                self.call["widens_outputs"] = True

    def end_call(self, module: nn.Module | None, output: object) -> None:
        if self.thread != threading.get_ident() or self.running not in (None, id(module)):
            return
        call, self.call, self.running = self.call, None, None
        if call is not None and (recording := self.open_recording()) is not None:
            recording.add_outputs(call, output, self.guard)
        elif not self.is_between_calls():  # A call without autograd may come in the middle of the step.
            return
        if self.entry is None:  # On its way out, Dynamo would turn off a mode that began within it.
            self.mode.start()

    # Between the calls.

    def run_operator(self, func: Any, args: Args, kwargs: Kwargs) -> Any:
        finish = self.guard(self.prepare_operator, func, sys._getframe(), args, kwargs)
        result = func(*args, **kwargs)
        if finish is not None:
            self.guard(finish, result)
        return result

    def prepare_operator(self, func: Any, frame: FrameType, args: Args, kwargs: Kwargs) -> Any:
        """Returns what to call with the result."""
        recording = self.open_recording()
        tensors = list(tensors_in([args, list(kwargs.values())]))
        if recording is None or not any(map(recording.knows, tensors)) or is_ours(caller := _caller(frame)):
            return None
        if caller is not None and caller.f_code is compat.SEED_GRADIENT_CODE:
            return lambda seed: recording.know(seed, None)  # Torch makes it again.
        rule = rule_of(func)
        if rule.sort is Sort.FINISHES_LATER or not isinstance(func, compat.OpOverload):
            for tensor in tensors:  # A collective cannot be replayed, so its results are copied when they are read.
                recording.forget(tensor)
            return None
        written = rule.written_tensors(args, kwargs)
        if not recording.is_updated and any(map(is_weight, written)):
            self.before_weights_change(recording, None, None)
        lasting = {id(tensor) for tensor in written if not recording.knows(tensor)}
        action = recording.add_operator(rule, args, kwargs, caller)
        return lambda result: recording.add_results(action, list(tensors_in(result)), lasting)

    def backward_begins(self, backward: Backward) -> None:
        self.backward, self.is_redirected = None, False
        self.mode.stop()
        if (recording := self.open_recording()) is not None and self.running is None:
            options = backward.options | {"accumulate": backward.accumulates}
            self.backward = self.guard(recording.add_backward, backward.roots, backward.seeds, options)

    def backward_ends(self, backward: Backward) -> None:
        action, self.backward = self.backward, None
        if action is not None and self.recording is not None:
            self.guard(self.recording.end_backward, action, backward.result)
            self.mode.start()

    # Updates.

    def update_begins(self, update: Update) -> None:
        self.mode.stop()
        recording = self.recording
        if recording is not None and not recording.is_saved and not update.holding.models.isdisjoint(recording.models):
            self.guard(self.add_update, recording, update.optimizer)

    def add_update(self, recording: Recording, optimizer: Optimizer) -> None:
        if self.updating == id(optimizer) or self.open_recording() is None:  # A backward pass may run the optimizer.
            self.before_weights_change(recording, None, None)
            return
        self.updating = id(optimizer)
        action = recording.add_update(optimizer, Places.calling_line(sys._getframe()))
        self.before_weights_change(recording, optimizer, action)

    def update_ends(self, update: Update) -> None:
        self.updating = None

    def before_weights_change(self, recording: Recording, optimizer: Optimizer | None, action: Json | None) -> None:
        """A small model's state is copied, so its verdict can wait for the end of the step."""
        is_intact = recording.weights is not None or not recording.is_updated
        copies = is_intact and recording.can_copy(optimizer)
        saves = not copies and is_intact and self.has_trigger()
        if copies or saves:
            recording.keep_weights(copies)
            if optimizer is not None and action is not None and not recording.shards:
                recording.keep_state(action, optimizer, copies)
        if saves:
            self.save(recording, optimizer)
        recording.is_updated = True
        recording.values.clear()

    # Saving.

    def step_rests(self) -> None:
        """The step may be over. Save it if a trigger has fired."""
        self.mode.stop()
        if self.recording is not None and not self.recording.is_saved and self.has_trigger():
            self.save(self.recording)

    def step_ends(self) -> None:
        self.guard(self.step_rests)
        recording, self.recording = self.recording, None
        was_triggered = self.has_trigger()
        if was_triggered and self.tracker.core.is_open():
            self.triggers = self.tracker.core.await_triggers()
        self.earlier_triggers = self.triggers
        self.running = self.call = self.updating = None
        if recording is None or recording.is_updated:
            has_copy = recording is not None and recording.weights is not None and not recording.is_saved
            self.last_updated = recording if has_copy else None
        if recording is not None:
            recording.end()
        elif was_triggered:
            self.tracker.warn_once("a trigger fired in a step with no call of the model that can be replayed")

    def save(self, recording: Recording, optimizer: Optimizer | None = None) -> None:
        recording.is_saved = recording.has_ended = True
        is_late = recording.weights is None and recording.is_updated
        recording.keep_weights(copies=False)
        weights = {name: recording.tensors[number][0] for name, number in (recording.weights or {}).items()}
        bad = next((name for name, weight in weights.items() if not weight.float().isfinite().all()), None)
        extra: Json = {"exception": self.tracker.exception}
        if is_late:
            recording.note(f"The trigger came after the update, so the saved weights are too new. {_TOO_LARGE}")
        elif (
            bad is not None
            and not recording.shards
            and self.last_updated is not None
            and self.may_have_spoiled(self.last_updated, recording, bad)
        ):
            failing, recording = recording.step, self.last_updated
            extra = {"updated_weights": {name: recording.keep(weight, False) for name, weight in weights.items()}}
            recording.note(
                f"{recording.in_words(bad)} was not finite before step {failing} updated it, "
                "so this is the step of the last update."
            )
        elif bad is not None:
            name, size = recording.in_words(bad), "" if recording.can_copy(optimizer) else f" {_TOO_LARGE}"
            extra["has_bad_weights"] = True
            recording.note(f"The weights were already bad when the step began: {name} was not finite.{size}")
        if recording.shards and self.last_updated is not None:  # Another rank's trigger may have fired a step sooner.
            self.write(self.last_updated, {"exception": None})
        self.write(recording, extra)
        self.last_updated = None

    def write(self, recording: Recording, extra: Json) -> None:
        try:
            storage.write(self.tracker.core, recording.describe() | extra, recording.tensors)
        except (OSError, TypeError) as error:
            self.tracker.warn_once(f"step {recording.step} could not be saved for a replay: {error}")

    @staticmethod
    def may_have_spoiled(earlier: Recording, failing: Recording, weight: str) -> bool:
        if earlier.models != failing.models or weight not in earlier.held:
            return False
        return all(earlier.tensors[number][0].isfinite().all() for number in (earlier.weights or {}).values())
