"""One model in a job: hearing when it runs, following it as it changes, and telling its observers."""

import errno
import json
import os
import sys
import threading
import weakref
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Protocol

import torch
from torch import nn

from ringdump import _core, _open_dumpers
from ringdump._torch import compat, graphed, ops, scenes, stages
from ringdump._torch.interception import Args, Interception, Kwargs, Listener
from ringdump._torch.model import Call, Model, Stage, Way
from ringdump._torch.parameters import Parameters
from ringdump._torch.replicas import Replicas
from ringdump._torch.sequences import SequenceWatcher
from ringdump._torch.sides import Side
from ringdump._torch.sites import Site, Sites
from ringdump._torch.tensors import lacks_values
from ringdump._torch.token_arguments import Tokens
from ringdump._torch.tracing import NO_VALUES, graph_takes_ops, is_symbolic, why_unseen
from ringdump._tracker import TRAINING

_ADDED_LATE = "a module was added while the model ran, and may have run before it had hooks"
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass
class Running:
    """A call of a model that has not returned. After a KeyboardInterrupt torch calls no hook, so it knows its frame."""

    attachment: "Attachment"
    frame_id: int
    code: CodeType | None
    way: Way | None = None  # It stays None if the call is not dumped.
    phase: int = TRAINING
    is_selected: bool = False
    is_redirected: bool = False  # It runs a trainer's step, so its arguments and result are not the model's.


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.running: list[Running] = []  # The innermost comes last.


class Owner(Protocol):
    """What an attachment needs of its job."""

    thread: ThreadState

    def place(self, call: Call, is_outermost: bool) -> None: ...
    def config_has_changed(self) -> bool: ...
    def tell(self, event: str, model: Model, *arguments: object) -> None: ...
    def detach(self, attachment: "Attachment") -> None: ...


def _calling_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame


def _drop_interrupted(running: list[Running], frame: FrameType | None) -> None:
    on_stack = set()
    while frame is not None and (frame := frame.f_back) is not None:
        on_stack.add((id(frame), frame.f_code))
    running[:] = [call for call in running if (call.frame_id, call.code) in on_stack]


class Attachment(Listener):
    hears_first = True

    def __init__(self, owner: Owner, model: Model, root: nn.Module) -> None:
        self.owner, self.model, self.tracker, self.guard = owner, model, model.tracker, model.guard
        self.id, _ = ops.register(self)
        watched: scenes.Watched = {}
        self.sites, self.parameters = Sites(model, self.part_runs, watched), Parameters(model, watched)
        self.sequences = SequenceWatcher(model, self.runs_alone)
        self.observers = self.sites, self.sites.halves, self.sites.shared.storer, self.parameters, self.sequences
        self.interception = Interception(root, self, self.guard)
        self.replicas = Replicas(self.tracker, root)
        self.root = weakref.ref(root, lambda _: self.guard(owner.detach, self))
        self.changing = threading.RLock()
        self.description = ""
        self.is_current = False  # Its observers have caught up with its tree.
        self.has_run = False
        self.first_part: object = None  # It marks the start of each pass in which the model itself is not called.
        self.parts_have_graph = False
        self.runs_in_parts = True  # The model itself was not called in the last pass, if there was one.

    # Following the model and the config.

    def follow_changes(self) -> list[Side]:
        """Returns the sides of the modules that are new."""
        with self.changing:
            root, new = self.root(), []
            if root is None or self.model.is_gone:
                return []
            if self.owner.config_has_changed() or not self.is_current or self.model.tree.has_changed():
                self.is_current = False
                self.model.read(root)
                self.describe()
                self.owner.tell("model_changed", self.model, self.model)
                self.is_current, new = True, self.sites.new_sides
            self.interception.update(wants_hooks=True, may_hook=id(root) not in self.sites.fused)
        if self.model.is_gone:
            self.interception.remove()
        return new

    def become(self, stage: Stage | None, way: Way) -> None:
        """The gradient of a later stage's input is what it sends back. Running compiled code cannot add that."""
        model = self.model
        if stage is None or stage == model.stage:
            return
        model.stage, self.is_current = stage, False
        if stage.index > 0 and "input" in model.root_kinds and way is not Way.COMPILED:
            model.root_kinds = model.root_kinds | {"grad_input"}

    def describe(self) -> None:
        description = json.dumps([{"name": name, "type": kind} for name, kind in self.model.tree.types.items()])
        if description == self.description:
            return
        is_first, self.description = not self.description, description
        try:
            with self.tracker.unless_closed():
                self.tracker.core.attach(self.model.attachment_name, "application/json", description.encode())
        except OSError as error:
            if is_first and error.errno != errno.ENOSPC:
                raise
            self.tracker.complain(None, error)

    def skip_late(self, sides: list[Side]) -> None:
        self.tracker.skip([tap for side in sides for tap in side.expected_taps()], _ADDED_LATE)

    def remove(self) -> None:
        self.model.is_gone = True
        self.interception.remove()
        self.replicas.remove()
        self.owner.tell("model_gone", self.model, self.model)

    # Calls of the model itself.

    def enter(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        running, is_outermost = self.push()
        reason = why_unseen()
        if reason is NO_VALUES or is_symbolic() or not self.is_listening():
            return
        given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        if given and all(map(lacks_values, given)):
            return
        way = Way.UNSEEN if reason else Way.REPLICA if self.replicas.has(module) else Way.EAGER
        call = Call(self.model, way, module, args, kwargs, reason or "")
        if way is not Way.REPLICA:
            self.begin(call, running, is_outermost)
            return

        def begin_round(count: int) -> int:
            call.replicas = count
            self.begin(call, running, is_outermost)
            return call.phase

        self.sites.replica_begins(self.replicas.enter(module, begin_round))

    def enter_compiled(self, grad_enabled: bool) -> None:
        running, is_outermost = self.push()
        if self.is_listening():
            with torch.set_grad_enabled(grad_enabled):  # A compiled forward itself runs without autograd.
                self.begin(Call(self.model, Way.COMPILED), running, is_outermost)

    def push(self) -> tuple[Running, bool]:
        frame, running = _calling_frame(), self.owner.thread.running
        if running:
            _drop_interrupted(running, frame)
        running.append(Running(self, id(frame), frame and frame.f_code))
        self.tracker.enter_model()
        return running[-1], len(running) == 1

    def is_listening(self) -> bool:
        if self.tracker.paused or self.model.is_gone or compat.in_backward():
            return False
        if self.tracker.core.is_forked():
            self.tracker.pause()
            self.tracker.warn_once("the model runs in a forked child, where its dumper cannot: nothing is dumped there")
            return False
        _open_dumpers.model_ran(self.tracker)
        return True

    def begin(self, call: Call, running: Running | None, is_outermost: bool) -> None:
        self.has_run, self.first_part, self.runs_in_parts = True, None, call.way is Way.PARTS
        self.model.thread = None if call.way is Way.REPLICA else threading.current_thread()
        self.model.was_called = True
        stages.describe_call(call)
        self.become(call.stage, call.way)
        self.owner.place(call, is_outermost)
        call.is_selected = self.tracker.own_tap.selected()
        if running is not None:
            running.way, running.phase, running.is_selected = call.way, call.phase, call.is_selected
        if call.is_selected and call.way is not Way.UNSEEN:
            new = self.follow_changes()
            if new and call.way is not Way.EAGER and call.way is not Way.REPLICA:
                self.skip_late(new)
            if new and call.way is Way.COMPILED:
                compat.forget_compiled_code()
        self.tracker.core.phase(call.phase)
        if call.module is not None and compat.is_redirected(call.module):
            self.expect_parts()
            if running is not None:
                running.is_redirected = True
        if not graphed.is_graphing_modules():  # Python will call those modules around each replay.
            self.owner.tell("call_begins", self.model, call)
        if running is None:
            self.tracker.core.phase(TRAINING)

    def root_site(self) -> Site | None:
        running = self.owner.thread.running
        return None if running and running[-1].is_redirected else self.sites.root

    def before(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if (self.sequences.interface or self.sequences.inner) and (call := self.call_with_rows()) is not None:
            self.guard(self.sequences.read_own, args, kwargs, call.is_selected)
        if (site := self.root_site()) is not None:
            site.before(module, args, kwargs)

    def take_compiled_tokens(self, *tensors: Any) -> None:
        if (interface := self.sequences.interface) is not None and (call := self.call_with_rows()) is not None:
            self.sequences.take(interface, Tokens(*tensors), None, call.is_selected)

    def call_with_rows(self) -> Running | None:
        running = self.owner.thread.running
        call = running[-1] if running and running[-1].attachment is self else None
        return call if call and call.way in (Way.EAGER, Way.COMPILED) and not call.is_redirected else None

    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None:
        try:
            if (site := self.root_site()) is not None:
                site.after(module, args, kwargs, output)
        finally:
            self.leave(output, module)

    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None:
        try:
            if (site := self.root_site()) is not None:
                site.failed(module, args, kwargs, error)
        finally:
            self.leave(None, module)

    def leave(self, output: object, module: nn.Module | None = None) -> None:
        running = self.owner.thread.running
        mine = [position for position, call in enumerate(running) if call.attachment is self]
        if not mine:
            return
        ended = running[mine[-1]]
        try:
            if ended.way is not None and not self.model.is_gone:
                if ended.is_selected and ended.way is Way.EAGER and self.model.tree.has_grown():
                    self.skip_late(self.follow_changes())
                call = Call(self.model, ended.way, module, phase=ended.phase, is_selected=ended.is_selected)
                self.owner.tell("call_ends", self.model, call, output)
        finally:
            if module is not None and self.replicas.has(module):
                self.replicas.leave()
            del running[mine[-1] :]
            if not running:
                self.tracker.leave_model()
                self.tracker.core.phase(TRAINING)

    def trace_enter(self) -> None:
        if graph_takes_ops():
            torch.ops.ringdump.enter(self.id, torch.is_grad_enabled())

    def trace_before(self, args: Args, kwargs: Kwargs) -> None:
        self.sequences.trace(self.id, args, kwargs)
        if self.sites.root is not None:
            self.sites.root.trace_before(args, kwargs)

    def trace_after(self, output: object) -> None:
        if self.sites.root is not None:
            self.sites.root.trace_after(output)
        if graph_takes_ops():
            torch.ops.ringdump.leave(self.id)

    # Calls of its parts without it, as by a `training_step`.

    def part_runs(self, part: object) -> bool:
        running = self.owner.thread.running
        if any(call.attachment is self for call in running):
            return True
        if is_symbolic() or not self.is_listening():
            return False
        has_graph = torch.is_grad_enabled() or compat.in_custom_function()
        if self.first_part in (None, part) or has_graph != self.parts_have_graph:
            self.begin_parts(not running)
            self.first_part = part
            self.expect_parts()
        return True

    def runs_alone(self, part: object) -> bool:
        is_within = any(call.attachment is self and not call.is_redirected for call in self.owner.thread.running)
        return not is_within and self.part_runs(part)

    def expect_parts(self) -> None:
        self.owner.tell("parts_run", self.model, self.model, self.part_runs)

    def begin_parts(self, is_outermost: bool = True) -> None:
        self.parts_have_graph = torch.is_grad_enabled() or compat.in_custom_function()
        self.begin(Call(self.model, Way.PARTS), None, is_outermost)

    def end_parts(self) -> None:
        self.first_part = None

    # What was seen.

    def taps(self) -> list[tuple[str, list[_core.Tap]]]:
        """The taps under each "name:kind"."""
        found = []
        for side in self.sites.sides() if not self.model.wishes.armed & _core.ARMED_WATCHER else []:
            for position, kind in enumerate(side.kinds):
                taps = [tap for pair in side.taps.copy().values() if (tap := pair[position]) is not None]
                found.append((f"{side.op.name}:{kind}", taps))
        for weight, parameter in self.parameters.parameters.items():
            found += [(f"{weight.name}:{kind}", taps) for kind, taps in parameter.taps.items()]
        return found

    def never_fired(self) -> list[str]:
        return [
            name
            for name, taps in self.taps()
            if any(tap.enabled() for tap in taps) and not any(tap.fired() for tap in taps)
        ]

    def account(self) -> None:
        """The model is about to go. One that did not run is no loss, unless that is all that the run was for."""
        if self.runs_in_parts and self.has_run and self.tracker.own_tap.selected():
            self.skip_late(self.follow_changes())
        taps = [tap for _, taps in self.taps() for tap in taps if tap.enabled()]
        dumps_only_failures = self.model.wishes.armed & (_core.ARMED_OVERFLOW | _core.ARMED_EXCEPTION)
        if self.has_run or not taps or dumps_only_failures:
            return
        if self.sites.sides() or not any(tap.fired() for tap in taps):
            self.tracker.miss("no hook fired: the model was not called, or ran as a copy or as code compiled earlier")
