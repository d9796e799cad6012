"""Follows each step into a recording, and saves that if a trigger fires.

Weights and optimizer state are as the step found them until an update. So just before one, and when the step ends,
this waits for the writer's verdict. A dispatch mode lists the operators outside the model. It is off within the model,
the backward pass and the optimizer.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import flattening
from ringdump._torch.operators.mode import LastingMode
from ringdump._torch.operators.places import Places, is_ours
from ringdump._torch.operators.provenance import is_weight
from ringdump._torch.operators.recorder import Operators
from ringdump._torch.operators.rules import Rule, Sort, tensors_in
from ringdump._torch.ops import in_backward_id
from ringdump._torch.optimizers import Optimizers
from ringdump._torch.reduction import is_sharded
from ringdump._torch.replay import backward, storage
from ringdump._torch.replay.recording import FullError, Recording
from ringdump._torch.replay.values import Json
from ringdump._torch.sites import Notify
from ringdump._torch.tree import has_forward, unwrap
from ringdump._warnings import DumpWarning

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment

COMPILED = "a compiled model cannot be replayed, so nothing is saved for that: run it eagerly"
_SHARDED = "a sharded model cannot be replayed, so nothing is saved for that"
_TOO_LARGE = "The model is too large for a copy before each update."
_rule_of = cache(Rule)


def _callable_parts(module: nn.Module) -> Iterator[nn.Module]:
    for child in map(unwrap, module.children()):
        yield from [child] if has_forward(child) else _callable_parts(child)


def _is_sharded(model: nn.Module) -> bool:
    """One rank has only a part of such weights, and even reading them may wait for the other ranks."""
    if flattening.is_run_by_deepspeed(model) or any(map(is_sharded, model.modules())):
        return True
    weights = (tensor for module in model.modules() for _, tensor in flattening.own_parameters(module))
    return any(hasattr(tensor, "_local_tensor") or flattening.is_in_fsdp1(tensor) for tensor in weights)


def _caller(frame: FrameType) -> FrameType | None:
    """The frame that called an operator, from that of `run_operator`. The mode of `operators` may lie between."""
    caller = frame.f_back and frame.f_back.f_back
    above = caller and caller.f_back
    return _caller(above) if above is not None and above.f_code is Operators.run.__code__ else caller


def _autocast_of_accelerate(module: nn.Module) -> Json:
    """Accelerate puts autocast inside the model's `forward`, where the model that is given to a replay has none."""
    state = sys.modules.get("accelerate.state")
    if state is None or "_original_forward" not in vars(module):
        return {}
    dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(state.AcceleratorState._shared_state.get("_mixed_precision"))
    device = next(module.parameters()).device.type
    return {} if dtype is None else {f"autocast.{device}": True, f"autocast_dtype.{device}": dtype}


class Saver:
    def __init__(self, attachment: "Attachment", optimizers: Optimizers) -> None:
        self.attachment, self.tracker = attachment, attachment.tracker
        self.mode = LastingMode(self.run_operator)
        self.recording: Recording | None = None
        self.last_updated: Recording | None = None  # The latest step with an update, if its state was copied.
        self.thread = 0  # The one that the recording follows.
        self.running: nn.Module | None = None  # The outermost module that is being called.
        self.call: Json | None = None
        self.updating: Optimizer | None = None
        self.triggers = 0
        self.step_tap = self.tracker.core.tap("replay", attachment.model_name, "", 0, 0, _core.TAP_ALWAYS, 0)
        optimizers.before_update.append(self.before_update)
        optimizers.after_update.append(self.after_update)
        backward.listen(self.run_backward)

    def follow_parts(self) -> None:
        """For a model whose parts may be called without it."""
        for part in _callable_parts(self.attachment.tree.root):
            begin, end = Notify(self.begin_part, None), Notify(self.end_part, None)
            self.attachment.handles += [
                nn.Module.register_forward_pre_hook(part, begin, prepend=True, with_kwargs=True),
                nn.Module.register_forward_hook(part, end, always_call=True),
            ]

    def remove(self) -> None:
        self.mode.remove()
        backward.leave(self.run_backward)
        self.recording = self.last_updated = None

    def open_recording(self) -> Recording | None:
        """The recording, if what this thread does now belongs in it."""
        recording = self.recording
        if recording is None or recording.has_ended or self.thread != threading.get_ident() or in_backward_id() != -1:
            return None
        return recording

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault of ours must not stop the job. The recording ends there, and says so."""
        try:
            with self.tracker.unless_closed():
                yield
        except DumpWarning:  # The user has made warnings into errors.
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, FullError) else f"{type(error).__name__}: {error!s:.300}"
            if self.recording is not None:
                self.recording.has_ended = True
                self.recording.note(f"Only the start of the step was saved: {reason}.")
            self.tracker.warn_once(f"training goes on, but a step cannot be kept whole for a replay: {reason}")

    # Calls of the model.

    def begin_part(self, module: nn.Module, *arguments: Any) -> None:
        if self.running is None and not self.tracker.thread.in_model and in_backward_id() == -1:
            self.mode.stop()
            self.begin_call(module, *arguments)

    def end_part(self, module: nn.Module, args: object, output: object = None) -> None:
        self.end_call(module, output)

    def begin_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        if self.tracker.paused or not self.step_tap.selected():
            return
        with self.guarded():
            if self.recording is None:
                if self.attachment.reduction.has_group and _is_sharded(self.attachment.tree.root):
                    self.tracker.warn_once(_SHARDED)
                    return
                self.thread = threading.get_ident()
                self.recording = Recording(self.tracker.step, self.attachment.tree)
            if (recording := self.open_recording()) is not None:
                recording.is_reduced = self.attachment.reduction.has_group and self.attachment.reduction.is_wrapped
                self.running, self.call, self.updating = module, recording.add_call(module, args, kwargs or {}), None
                if autocast := _autocast_of_accelerate(module):
                    self.call["settings"] |= autocast
                    self.call["widens_outputs"] = True

    def end_call(self, module: nn.Module, output: object) -> None:
        if module is not self.running or self.thread != threading.get_ident():
            return
        call, self.call, self.running = self.call, None, None
        if call is not None and (recording := self.open_recording()) is not None:
            with self.guarded():
                recording.add_outputs(call, output)
                self.mode.start()

    # Between the calls.

    def run_operator(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording = self.open_recording()
        tensors = list(tensors_in([args, list(kwargs.values())]))
        if recording is None or not any(map(recording.knows, tensors)):
            return func(*args, **kwargs)
        caller, rule = _caller(sys._getframe()), _rule_of(func)
        if is_ours(caller):
            return func(*args, **kwargs)
        if caller is not None and caller.f_code is torch.autograd._make_grads.__code__:
            seed = func(*args, **kwargs)
            recording.know(seed, None)  # Torch makes it again.
            return seed
        if rule.sort is Sort.FINISHES_LATER or not isinstance(func, torch._ops.OpOverload):
            for tensor in tensors:  # A collective cannot be replayed, so its results are copied when they are read.
                recording.forget(tensor)
            return func(*args, **kwargs)

        action = None
        with self.guarded():
            if not recording.is_updated and any(map(is_weight, rule.written_tensors(args, kwargs))):
                self.before_weights_change(recording, None, None)
            action = recording.add_operator(rule, args, kwargs, caller)
        result = func(*args, **kwargs)
        if action is not None:
            recording.add_results(action, list(tensors_in(result)))
        return result

    def run_backward(self, run: Callable[[], Any], roots: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        recording = self.open_recording()
        if recording is None or self.running is not None:
            if in_backward_id() == -1:
                self.mode.stop()
            return run()
        self.mode.stop()
        action = None
        with self.guarded():
            options = dict(zip(("retain_graph", "create_graph", "inputs"), args, strict=False))
            action = recording.add_backward(roots, seeds, options | {"accumulate": kwargs["accumulate_grad"]})
        result = run()
        if action is not None:
            recording.end_backward(action, result)
            self.mode.start()
        return result

    # Updates.

    def before_update(self, optimizer: Optimizer) -> None:
        self.mode.stop()
        recording = self.recording
        if recording is None or recording.is_saved:
            return
        with self.guarded():
            if self.updating is optimizer or self.open_recording() is None:  # A backward pass may run the optimizer.
                self.before_weights_change(recording, None, None)
                return
            self.updating = optimizer
            action = recording.add_update(optimizer, Places.calling_line(sys._getframe()))
            self.before_weights_change(recording, optimizer, action)

    def after_update(self, optimizer: Optimizer) -> None:
        self.updating = None

    def before_weights_change(self, recording: Recording, optimizer: Optimizer | None, action: Json | None) -> None:
        """A small model's state is copied, so its verdict can wait for the end of the step."""
        is_intact = recording.weights is not None or not recording.is_updated
        copies = is_intact and recording.can_copy(optimizer)
        saves = not copies and is_intact and self.has_new_trigger()
        if copies or saves:
            recording.keep_weights(copies)
            if optimizer is not None and action is not None:
                recording.keep_state(action, optimizer, copies)
        if saves:
            self.save(recording)
        recording.is_updated = True

    # Saving.

    def has_new_trigger(self) -> bool:
        before, self.triggers = self.triggers, self.tracker.core.await_triggers()
        return self.triggers > before

    def settle(self) -> None:
        """The step may be over. Save it if a trigger has fired."""
        self.mode.stop()
        if not self.tracker.core.is_open():
            return
        with self.guarded():
            recording = self.recording
            if not self.has_new_trigger():
                return
            if recording is None:
                self.tracker.warn_once("a trigger fired in a step with no call of the model that can be replayed")
            elif not recording.is_saved:
                self.save(recording)

    def end_step(self) -> None:
        self.settle()
        recording, self.recording = self.recording, None
        self.running = self.call = self.updating = None
        if recording is None or recording.is_updated:
            has_copy = recording is not None and recording.weights is not None and not recording.is_saved
            self.last_updated = recording if has_copy else None
        if recording is not None:
            recording.has_ended = True
            recording.references.clear()

    def save(self, recording: Recording) -> None:
        recording.is_saved = recording.has_ended = True
        is_late = recording.weights is None and recording.is_updated
        recording.keep_weights(copies=False)
        weights = {name: recording.tensors[number][0] for name, number in (recording.weights or {}).items()}
        bad = next((name for name, weight in weights.items() if not weight.float().isfinite().all()), None)
        extra: Json = {"exception": self.tracker.exception}
        if is_late:
            recording.note(f"The trigger came after the update, so the saved weights are too new. {_TOO_LARGE}")
        elif bad is not None and self.last_updated is not None and self.had_finite_weights(self.last_updated):
            failing, recording = recording.step, self.last_updated
            extra = {"updated_weights": {name: recording.keep(weight, False) for name, weight in weights.items()}}
            recording.note(f"{bad} was not finite when step {failing} began, so this is the step of the last update.")
        elif bad is not None:
            size = "" if recording.can_copy(self.updating) else f" {_TOO_LARGE}"
            recording.note(f"The weights were already bad when the step began: {bad} was not finite.{size}")
        extra["model_name"] = self.attachment.model_name
        try:
            storage.write(self.tracker.core, recording.describe() | extra, recording.tensors)
        except (OSError, TypeError) as error:
            self.tracker.warn_once(f"step {recording.step} could not be saved for a replay: {error}")
        self.last_updated = None

    @staticmethod
    def had_finite_weights(recording: Recording) -> bool:
        return all(recording.tensors[number][0].isfinite().all() for number in (recording.weights or {}).values())
