"""All that one dumper watches of a PyTorch job: its models, and a list of observers with one life cycle.

Every entry from the job's code passes the guard, and so does each observer by itself. So a failure of ours costs a skip
and a warning, and the other observers go on.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import clipping, compat, interception, listening, process, replicas, stages
from ringdump._torch.attachment import Attachment, ThreadState
from ringdump._torch.clock import Clock
from ringdump._torch.compat import pipelines
from ringdump._torch.engines import Engines
from ringdump._torch.model import Backward, Call, Model, Observer, Storing, Update, Way, Wishes
from ringdump._torch.operators.recorder import Operators
from ringdump._torch.optimizers import Optimizers
from ringdump._torch.parameters import Strays
from ringdump._torch.replay.saver import Saver
from ringdump._torch.resume import Resumption
from ringdump._torch.scalars import Scalars
from ringdump._torch.signs.clearing import Clearing
from ringdump._torch.signs.copies import Copies
from ringdump._torch.signs.experts import Experts
from ringdump._torch.signs.modes import Modes
from ringdump._torch.state import State
from ringdump._torch.tensors import flatten, lacks_values
from ringdump._torch.tree import all_parameters, unwrap
from ringdump._torch.updates import Updates
from ringdump._tracker import Tracker


def _unused_name(name: str, taken: set[str]) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


class Job:
    def __init__(
        self,
        tracker: Tracker,
        folder: str | None,
        wishes: Wishes,
        given: list[Optimizer],
        all_optimizers: "WeakSet[Optimizer] | None",
    ) -> None:
        if wishes.storing != Storing() and tracker.core.armed() & (_core.ARMED_REPLAY | _core.ARMED_WATCHER):
            raise ValueError("replay and the watcher compare whole tensors, so leave out padding, dtype and transform")
        self.tracker, self.wishes = tracker, wishes
        self.guard: Callable[..., Any] = partial(compat.guard, tracker.failed)
        self.thread = ThreadState()
        self.patches = ExitStack()
        self.attachments: list[Attachment] = []
        self.naming = threading.RLock()
        self.gone_silent: list[str] = []  # What never fired in the last model that died.
        self.trained_last = self.hears_halves = False
        self.arm()

        self.optimizers = Optimizers(self.guard, given, all_optimizers, wishes.counts_updates)
        self.clock = Clock(tracker, wishes, self.optimizers, Resumption(tracker, folder, self.optimizers))
        self.engines = Engines(self.guard, self.scaler_updates, self.clock.count_by_id)
        self.scalars = Scalars(tracker, wishes, self.optimizers)
        self.operators = Operators(tracker) if wishes.operators else None
        saver = Saver(tracker) if wishes.armed & _core.ARMED_REPLAY else None
        strays = Strays(tracker) if "param_grad" in wishes.kinds else None
        updates = Updates(tracker, wishes, self.optimizers) if "update" in wishes.kinds else None
        signs: list[Observer] = []
        if updates is not None:
            signs = [Clearing(tracker, self.optimizers), Copies(tracker, self.optimizers)]
            signs += [Modes(tracker), Experts(tracker)]
        # The clock hears of an event before each model's observers, and these after them. Whatever may fire a trigger
        # comes before the saver.
        observers = (self.engines, strays, self.scalars, saver, State(tracker, wishes), *signs, updates, self.operators)
        self.observers: list[Observer] = [observer for observer in observers if observer is not None]

        tracker.adopt(self)
        process.prepare_compiler()
        for patch in (*interception.patches, replicas.patch):
            self.guard(self.patches.enter_context, patch)
        self.patches.callback(self.optimizers.remove)
        self.optimizers.listen(self.update_begins, self.update_ends, self.update_is_hidden, self.engines.describe)
        listening.listen(self)
        if "clip" in wishes.kinds:
            clipping.listen(self.guard, self.scalars, self.patches)

    def tell(self, event: str, model: Model | None, *arguments: object) -> None:
        """Tell the observers of the job, and those of one model or of all."""
        if self.tracker.core.is_forked() and event not in ("model_gone", "close"):
            return
        attachments = [a for a in self.attachments if model is None or a.model is model]
        of_models = [observer for attachment in attachments for observer in attachment.observers]
        if event == "model_changed":
            self.optimizers.models_changed([attachment.model for attachment in self.attachments])
        for observer in (self.clock, *of_models, *self.observers):
            method = getattr(observer, event)
            if method.__func__ is not getattr(Observer, event):
                self.guard(method, *arguments)

    # Models.

    def attach(self, module: nn.Module, name: str | None = None, siblings: Sequence[Model] = ()) -> Model:
        """`siblings` are other stages of its pipeline. While its stage is at work, they are known without that."""
        root = unwrap(module)
        with self.naming:
            models = [attachment.model for attachment in self.attachments]
            stage = stages.stage_of(root, pipelines.working_stage())
            siblings = siblings if stage is None else stages.siblings_of(stage, models)
            if siblings and stages.may_share_name(root, siblings):
                name = siblings[0].name
            else:
                name = _unused_name(name or stages.whole_name(root), {model.name for model in models})
            model = Model(self.tracker, self.wishes, root, name)
            model.is_reduced = isinstance(module, nn.parallel.DistributedDataParallel)
            if models:
                model.attachment_name = _unused_name(f"modules/{name}", {other.attachment_name for other in models})
            attachment = Attachment(self, model, root)
            attachment.become(stage, Way.EAGER)
            self.attachments = [*self.attachments, attachment]
        self.guard(self.meet_wrapper, model, module)
        attachment.follow_changes()
        self.prepare_devices(root)
        return model

    def meet_wrapper(self, model: Model, given: nn.Module | None = None) -> None:
        if model.meet_wrapper(given):
            self.engines.follow(model)
            self.optimizers.models_changed([attachment.model for attachment in self.attachments])
            for attachment in self.attachments:
                attachment.is_current = attachment.is_current and attachment.model is not model

    def prepare_devices(self, root: nn.Module) -> None:
        """Opening a GPU may wait for all its streams. In the middle of a step, one of them could be in a collective."""
        on_gpus = [value for value in all_parameters(root) if value.is_cuda and not lacks_values(value)]
        for index in sorted({value.device.index for value in on_gpus}):
            try:
                self.tracker.core.prepare_cuda(index)
            except (OSError, MemoryError) as error:
                self.tracker.complain(None, error)

    def detach(self, attachment: Attachment) -> None:
        """Its model has died, or has turned out to be a part of another."""
        if attachment.model.is_gone:
            return
        try:
            if self.tracker.core.is_open():
                self.gone_silent = attachment.never_fired()
                attachment.account()
        finally:
            attachment.remove()
            self.attachments = [other for other in self.attachments if other is not attachment]
            self.optimizers.models_changed([other.model for other in self.attachments])

    def arm(self) -> None:
        """Add what the config's scene needs, whatever `capture` says."""
        self.wishes.armed = armed = self.tracker.core.armed()
        needed = {"input", "output"} if armed & (_core.ARMED_OVERFLOW | _core.ARMED_EXCEPTION) else set()
        needed |= {"output", "param"} if armed & _core.ARMED_WATCHER else set()
        self.wishes.kinds = self.wishes.kinds | needed
        self.wishes.everything = self.wishes.everything or bool(needed)

    def config_has_changed(self) -> bool:
        if self.wishes.armed == self.tracker.core.armed():
            return False
        self.arm()
        for attachment in self.attachments:
            attachment.is_current = False
        return True

    # The job's events.

    def place(self, call: Call, is_outermost: bool) -> None:
        """Give a call its step and its phase. One within another model's call has those of that."""
        self.guard(self.meet_wrapper, call.model)
        if not is_outermost:
            call.phase = self.tracker.thread.phase
        elif (capture := self.tracker.graph_capture) is not None:  # Nothing runs now. Each replay stands for this call.
            capture.at_replay.append(partial(self.place_replay, call.model, call.way, torch.is_grad_enabled()))
        else:
            began_step = self.clock.place(call)
            trained, self.trained_last = self.trained_last, torch.is_grad_enabled()
            inputs = (call.args, call.kwargs) if trained else ()
            self.tracker.check_explicit(began_step, lambda: [tensor for _, tensor in flatten(inputs)])

    def place_replay(self, model: Model, way: Way, grad_enabled: bool) -> None:
        if self.thread.running:  # The graph is a part of a model's call, which has its place.
            return
        with torch.set_grad_enabled(grad_enabled):
            self.clock.place(Call(model, way))

    def backward_begins(self, backward: Backward) -> None:
        stages.describe_backward(backward)
        if backward.stage_module is not None and not self.hears_halves:
            self.hears_halves = True
            listener = partial(self.guard, self.second_half_ends)
            self.guard(self.patches.enter_context, stages.hearing_second_halves(listener))
        for attachment in self.attachments:
            attachment.end_parts()
            attachment.model.gate.gradient_came = False
        self.tell("backward_begins", None, backward)

    def backward_ends(self, backward: Backward) -> None:
        models = [attachment.model for attachment in self.attachments]
        backward.reached = [model for model in models if model.gate.gradient_came or model.tree.has_shards]
        self.tell("backward_ends", None, backward)

    def second_half_ends(self) -> None:
        """It has added to the gradients by hand. To the observers, that is a pass which calls their hooks."""
        for attachment in [attachment for attachment in self.attachments if attachment.sites.halves.in_second_half]:
            backward = Backward((), (), {}, accumulates=True)
            self.backward_begins(backward)
            for weight, parameter in attachment.parameters.parameters.items():
                if parameter.hooks is not None and (tensor := weight.current()) is not None and tensor.grad is not None:
                    parameter.sum(tensor)
            self.backward_ends(backward)

    def update_begins(self, update: Update) -> None:
        self.tell("update_begins", None, update)

    def update_ends(self, update: Update) -> None:
        if (capture := self.tracker.graph_capture) is not None:
            capture.at_replay.append(partial(self.clock.count_by_id, {id(update.optimizer)}))
            return
        for attachment in self.attachments:
            attachment.end_parts()
        self.tell("update_ends", None, update)

    def update_is_hidden(self, update: Update) -> None:
        for attachment in self.attachments:
            attachment.end_parts()
        self.tell("update_is_hidden", None, update)

    def scaler_appears(self) -> None:
        self.tracker.scaler_tap.enabled()  # Once this tap exists, a trigger from a gradient waits for its word.

    def scaler_updates(self, overflows: dict[int, list[Tensor]]) -> None:
        found = [flag for flags in overflows.values() for flag in flags]
        if found and not self.tracker.core.is_forked():
            with compat.unseen():
                skipped = sum((flag.to(found[0].device, non_blocking=True) for flag in found[1:]), found[0])
            self.tracker.scaler_tap.hook(-1, 0, skipped)
            self.clock.count_by_id(set(overflows))

    # For the tracker.

    def widen(self) -> None:
        self.wishes.everything = True
        for attachment in self.attachments:
            attachment.is_current = False
            self.guard(attachment.follow_changes)

    def step_began(self) -> None:
        if not compat.in_backward() and not torch.compiler.is_compiling():
            for attachment in self.attachments:  # Otherwise a part that is new could be the first to run.
                if attachment.runs_in_parts and self.tracker.own_tap.selected():
                    self.guard(attachment.follow_changes)
            self.tell("step_began", None)

    def step_ends(self) -> None:
        for attachment in self.attachments:
            attachment.end_parts()
        self.tell("step_ends", None)

    def job_failed(self) -> None:
        self.tell("job_failed", None)

    def rest(self) -> None:
        for attachment in self.attachments:
            attachment.sites.shut_gate()
            attachment.model.gate.gradients_go = _core.GRADIENTS_TO_PYTHON

    def never_fired(self) -> list[str]:
        return [name for attachment in self.attachments for name in attachment.never_fired()] or self.gone_silent

    def account(self) -> None:
        if self.tracker.core.is_forked():
            return
        for attachment in self.attachments:
            self.guard(attachment.account)
        self.step_ends()

    def remove(self) -> None:
        try:
            for attachment in self.attachments:
                self.guard(attachment.remove)
            self.tell("close", None)
        finally:
            self.attachments = []
            self.patches.pop_all().close()
