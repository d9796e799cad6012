"""A whole model's hooks: putting them on, following the model as it changes, and taking them off again."""

import errno
import json
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.jit._script import ScriptModule
from torch.utils.hooks import RemovableHandle

from ringdump import _core, _open_dumpers
from ringdump._torch import ops, scaler
from ringdump._torch.coverage import ADDED_LATE, Coverage
from ringdump._torch.flattening import own_parameters
from ringdump._torch.flow import Flow
from ringdump._torch.fusion import UNFUSED, unfused_layers, would_fuse
from ringdump._torch.hooks import ModuleHook
from ringdump._torch.operators.recorder import Operators
from ringdump._torch.optimizers import Optimizers
from ringdump._torch.parameters import Parameter
from ringdump._torch.reduction import BackwardStartHook, Reduction, has_process_group, is_sharded
from ringdump._torch.replay.saver import COMPILED, Saver
from ringdump._torch.replicas import Replicas
from ringdump._torch.sites import Notify, Site
from ringdump._torch.state import State
from ringdump._torch.tensors import flatten, lacks_values
from ringdump._torch.tracing import NO_VALUES, hide_hooks_from_torchscript, is_symbolic, why_unseen
from ringdump._torch.tree import Tree, class_name, unwrap
from ringdump._torch.updates import Updates
from ringdump._tracker import Tracker
from ringdump._warnings import warn

KINDS = ("input", "output", "grad_input", "grad_output", "param", "param_grad", "buffer", "optimizer_state", "update")
_DEFAULT_KINDS = ("output", "grad_output", "param_grad")


def check_arguments(model: object, capture: str | Iterable[str] | None, operators: object) -> set[str] | None:
    """Returns the kinds that `capture` names."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"attach takes a torch.nn.Module first, not a {type(model).__name__}")
    if not isinstance(operators, bool):
        raise TypeError(f"operators is True or False, not {operators!r}")
    if capture is None:
        return None
    kinds = {kind.strip() for kind in capture.split(",")} if isinstance(capture, str) else set(capture)
    if unknown := kinds - set(KINDS):
        raise ValueError(f"capture has {sorted(unknown)}, but its kinds are {', '.join(KINDS)}")
    return kinds


class Attachment:
    def __init__(
        self, tracker: Tracker, model: nn.Module, kinds: set[str] | None, model_name: str | None, everything: bool
    ) -> None:
        """With `everything`, even modules that the config does not select get hooks."""
        self.tracker, self.everything = tracker, everything
        self.capture = set(_DEFAULT_KINDS) if kinds is None else kinds
        self.root_kinds = {"input"} if kinds is None else set()
        self.tree = Tree(unwrap(model))
        self.model_name = model_name or class_name(self.tree.root)
        self.description = ""
        self.armed = 0
        self.removed = False
        self.called_step = -1
        self.trained_last = False  # Autograd was on in the last call of the model.
        self.changing = threading.RLock()
        self.sites: dict[int, Site] = {}  # By the id of the module.
        self.hooks: list[ModuleHook] = []  # Those of the sites that are installed.
        self.parameters: list[Parameter] = []
        self.watched: dict[_core.Tap, torch.Tensor] = {}
        self.handles: list[RemovableHandle] = []
        self.helper_handles: list[RemovableHandle] = []  # These are renewed whenever the model changes.
        self.leaf_handles: list[RemovableHandle] = []
        self.reduction = Reduction(self)
        self.replicas = Replicas(self.tree.root)
        self.coverage = Coverage(self)
        self.fusable: list[nn.Module] = []
        self.flow = Flow(tracker.attributes)
        self.operators: Operators | None = None
        self.state = State(tracker, self.model_name)
        self.optimizers: Optimizers | None = None
        self.saver: Saver | None = None
        self.updates: Updates | None = None
        self.has_default_kinds = kinds is None

    def hook(
        self, model: nn.Module, operators: bool, optimizers: list[torch.optim.Optimizer], finds_optimizers: bool
    ) -> None:
        self.tracker.adopt(self)
        if operators:
            self.operators = Operators(self.tracker, self.model_name)
        self.coverage.check_compiled_calls(model)
        hide_hooks_from_torchscript()
        self.reduction.is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel)
        root, begin = self.tree.root, Notify(self.begin_forward, self.begin_compiled_forward)
        end = Notify(self.end_forward, self.tracker.leave_model)
        # ScriptModule refuses these methods, though it runs hooks when Python calls it.
        self.handles.append(nn.Module.register_forward_pre_hook(root, begin, prepend=True, with_kwargs=True))
        self.rebuild()  # Only now, since torch 2.11 cannot compile a hook that was moved before one of ours.
        self.handles.append(nn.Module.register_forward_hook(root, end, always_call=True))
        self.rehook_parameters()
        scaler.listen(self.tracker)
        self.follow_optimizers(optimizers, finds_optimizers and self.has_default_kinds)
        self.prepare_devices()

    def follow_optimizers(self, given: list[torch.optim.Optimizer], updates_by_default: bool) -> None:
        asks_for_updates = bool(given) or "update" in self.capture
        replays, dumps_state = self.armed & _core.ARMED_REPLAY, "optimizer_state" in self.capture
        if not (replays or dumps_state or asks_for_updates or updates_by_default):
            return
        self.optimizers = Optimizers(self.tree.root, given)
        if replays:
            self.saver = Saver(self, self.optimizers)
        if asks_for_updates or updates_by_default:
            self.updates = Updates(self, self.optimizers, asks_for_updates)
        if dumps_state:
            self.optimizers.after_update.append(lambda optimizer: self.state.dump_optimizer(self.tree, optimizer))

    def prepare_devices(self) -> None:
        """Opening a GPU may wait for all its streams. In the middle of a step, one of them could be in a collective."""
        on_gpus = [value for value in self.tree.root.parameters() if value.is_cuda and not lacks_values(value)]
        for index in sorted({value.device.index for value in on_gpus}):
            try:
                self.tracker.core.prepare_cuda(index)
            except (OSError, MemoryError) as error:
                self.tracker.complain(None, error)

    # Following the model and the config.

    def follow_changes(self) -> list[ModuleHook]:
        """Catch up with the model and the config. Returns the hooks of the modules that are new."""
        new: list[ModuleHook] = []
        with self.changing:
            config_changed = self.armed != self.tracker.core.armed() or self.reduction.has_group != has_process_group()
            if not self.removed and (config_changed or self.tree.has_changed()):
                self.tree = Tree(self.tree.root)
                new = self.rebuild()
            self.rehook_parameters()
        self.remove_late_hooks()
        return new

    def prepare_pass(self) -> list[ModuleHook]:
        """The model, or the first of its parts, is called. Returns the hooks of the modules that are new."""
        new = self.follow_changes()
        if self.reduction.has_group:
            self.reduction.forward_began()
        for parameter in self.parameters if "param" in self.capture and not self.tracker.paused else []:
            parameter.dump_value()
        if "buffer" in self.capture and not self.tracker.paused:
            self.state.dump_buffers(self.tree)
        return new

    def start_operators(self) -> None:
        if self.operators is not None and not self.tracker.paused:
            self.operators.start(self.tree)

    def end_step(self) -> None:
        """For a trainer, whose evaluation is no part of the step before it."""
        if self.operators is not None:
            self.operators.step_ends(self.tree)
            self.operators.stop()
        if self.updates is not None:
            self.updates.step_ends()
        if self.saver is not None:
            self.saver.settle()

    def job_failed(self) -> None:
        if self.operators is not None:
            self.operators.job_failed()

    def step_ends(self) -> None:
        if self.operators is not None:
            self.operators.step_ends(self.tree)
        if self.optimizers is not None:
            self.optimizers.forget_failed_steps()
        if self.updates is not None:
            self.updates.step_ends()
        if self.saver is not None:
            self.saver.end_step()

    def rebuild(self) -> list[ModuleHook]:
        self.arm()
        self.describe()
        self.rebuild_parameters()
        old, sites, new = self.sites.copy(), {}, []
        for op in self.tree.ops():
            site = old.get(id(op.module))
            if site is not None and (site.op.name, site.op.flags) == (op.name, op.flags):
                del old[id(op.module)]
            else:
                site = Site(self, op)
                new.append(site)
            sites[id(op.module)] = site
        for site in old.values():
            site.remove()
        self.sites = sites
        self.install()
        self.renew_helpers()
        self.coverage.model_changed()
        return [hook for site in new for hook in site.hooks]

    def arm(self) -> None:
        """Add what the config's scene needs, whatever `capture` says."""
        self.armed = armed = self.tracker.core.armed()
        needed = {"input", "output"} if armed & (_core.ARMED_OVERFLOW | _core.ARMED_EXCEPTION) else set()
        needed |= {"output", "param"} if armed & _core.ARMED_WATCHER else set()
        self.capture = self.capture | needed
        self.everything = self.everything or bool(needed)

    def describe(self) -> None:
        description = json.dumps([{"name": name, "type": class_name(module)} for name, module in self.tree.modules])
        if description != self.description:
            is_first, self.description = not self.description, description
            try:
                with self.tracker.unless_closed():
                    self.tracker.core.attach("modules", "application/json", description.encode())
            except OSError as error:
                if is_first and error.errno != errno.ENOSPC:
                    raise
                self.tracker.complain(None, error)

    def rebuild_parameters(self) -> None:
        found: dict[int, tuple[nn.Module, str, dict[str, str]]] = {}
        for name, module in self.tree.modules if self.capture & {"param", "param_grad"} else []:
            for attribute, value in own_parameters(module):
                names = found.setdefault(id(value), (module, attribute, {}))[2]
                names[f"{name}.{attribute}" if name else attribute] = class_name(module)
        old = {(id(parameter.module), *parameter.names): parameter for parameter in self.parameters}
        parameters = []
        for module, attribute, names in found.values():
            parameter = old.pop((id(module), *names), None) or Parameter(self, module, attribute, names)
            parameter.add_kinds(self.capture)
            parameters.append(parameter)
        for parameter in old.values():
            parameter.unhook()
        self.parameters = parameters

    def install(self) -> None:
        for site in self.sites.values():
            is_root = site.op.module is self.tree.root
            site.install(self.capture | self.root_kinds if is_root else self.capture, self.everything)
        self.hooks = [hook for site in self.sites.values() for hook in site.hooks]
        self.fusable = unfused_layers(self.tree.root)

    def renew_helpers(self) -> None:
        """The hooks that dump nothing themselves."""
        while self.helper_handles:
            self.helper_handles.pop().remove()
        reduction, root = self.reduction, self.tree.root
        reduction.has_group = has_process_group()
        for module in root.modules():
            helpers: list[Callable[..., None]] = []
            if is_sharded(module) or isinstance(module, nn.parallel.DistributedDataParallel):
                reduction.is_wrapped = True
            if reduction.has_group and "param_grad" in self.capture and (module is root or is_sharded(module)):
                helpers.append(BackwardStartHook(reduction))
            if isinstance(module, ScriptModule):
                helpers.append(Notify(lambda module, *_: self.coverage.script_ran(module), None))
            elif any(map(nn.parameter.is_lazy, module._parameters.values())):
                helpers.append(Notify(self.after_lazy_module, None))
            self.helper_handles += [nn.Module.register_forward_hook(module, helper) for helper in helpers]

    def after_lazy_module(self, module: nn.Module, *arguments: object) -> None:
        """Its parameters have come into being within this call."""
        for parameter in self.parameters if not self.tracker.paused and why_unseen() is None else []:
            if parameter.module is module:
                parameter.rehook()
                parameter.dump_value()

    def widen(self) -> None:
        with self.changing:
            self.everything = True
            self.install()
        self.remove_late_hooks()

    def remove_late_hooks(self) -> None:
        """Another thread may have closed the dumper while this one was adding hooks."""
        if self.removed:
            self.remove()

    def rehook_parameters(self) -> None:
        for parameter in self.parameters if "param_grad" in self.capture else []:
            parameter.rehook()
            if self.removed:
                parameter.unhook()

    # Calls of the model.

    def begin_forward(self, module: nn.Module, *arguments: Any) -> None:
        self.tracker.enter_model()
        if self.saver is not None:
            self.saver.mode.stop()
        if vars(module).get("_is_replica"):
            self.replicas.begin_once(module, lambda: self.begin_call(arguments, is_replica=True))
        else:
            self.begin_call(arguments)

    def begin_call(self, arguments: tuple[Any, ...], is_replica: bool = False) -> None:
        reason = why_unseen()
        if reason is NO_VALUES or is_symbolic():
            return
        inputs = self.inputs_of(arguments)
        if inputs and all(map(lacks_values, inputs)):
            return
        self.tracker.check_explicit(lambda dumped: self.trained_last and any(dumped is tensor for tensor in inputs))
        self.trained_last = torch.is_grad_enabled()
        if self.fusable and not self.tracker.paused and would_fuse(self.fusable):
            self.tracker.warn_once(UNFUSED)
        if reason is not None:
            self.enter_unseen(reason)
        elif self.enter() is not None:
            self.start_operators()
            self.coverage.model_called()
            self.coverage.begin_pass()
            if self.saver is not None and not is_replica:
                self.saver.begin_call(self.tree.root, *arguments)

    @staticmethod
    def inputs_of(arguments: tuple[Any, ...]) -> list[torch.Tensor]:
        try:
            return [tensor for _, tensor in flatten(arguments)]
        except Exception:  # The hook of the inputs meets the same error, and records it.
            return []

    def begin_compiled_forward(self) -> None:
        self.tracker.enter_model()
        self.tracker.check_explicit(lambda dumped: False)
        if self.saver is not None:
            self.tracker.warn_once(COMPILED)
        new = self.enter()
        if new is not None:
            self.coverage.model_called()
            if self.operators is not None:
                self.operators.miss_compiled()
            taps = [tap for hook in new for tap in hook.expected_taps()]
            self.tracker.lose_sight(taps, "a module was added to a compiled model, which ignores new hooks")

    def end_forward(self, *arguments: Any) -> None:
        if not self.tracker.paused and ops.in_backward_id() == -1 and why_unseen() is None:
            if self.tree.has_grown():
                self.coverage.report(self.follow_changes(), ADDED_LATE)
            self.coverage.end_pass()
            if self.operators is not None:
                self.operators.model_returned(self.inputs_of(arguments[2:]))
        if self.saver is not None:
            self.saver.end_call(arguments[0], arguments[-1])
        self.tracker.leave_model()

    def is_listening(self) -> bool:
        if self.tracker.paused or ops.in_backward_id() != -1:
            return False
        if self.tracker.core.is_forked():
            self.tracker.pause()
            warn("the model runs in a forked child, where its dumper cannot: nothing is dumped there")
            return False
        _open_dumpers.model_ran(self.tracker)
        return True

    def enter(self) -> list[ModuleHook] | None:
        """Begin a call of the model. Returns the hooks of new modules, or None if the call is not dumped."""
        tracker = self.tracker
        if not self.is_listening():
            return None
        if tracker.graph_capture is not None:  # Nothing runs now. Each replay stands for this call.
            tracker.graph_capture.before_replay = tracker.advance
        elif tracker.advance():
            self.watched.clear()
            while self.leaf_handles:
                self.leaf_handles.pop().remove()
        self.called_step = tracker.step
        return self.prepare_pass()

    def enter_unseen(self, reason: str) -> None:
        """The parameters may be a transform's wrappers now, so they are left alone."""
        if self.is_listening():
            self.coverage.model_called()
            if self.tracker.advance():
                self.tracker.skip([parameter.selected_tap("param") for parameter in self.parameters], reason)
            self.called_step = self.tracker.step
            if not self.hooks and torch.is_grad_enabled():
                self.tracker.skip([parameter.selected_tap("param_grad") for parameter in self.parameters], reason)

    def step_began(self) -> None:
        if ops.in_backward_id() == -1 and not torch.compiler.is_compiling():
            if self.called_step < 0 or self.coverage.ran_without_root:  # Else the next call of the model does it.
                self.follow_changes()
            self.coverage.step_began()
            self.start_operators()

    def rest(self) -> None:
        self.coverage.watch.stop()

    def gradient_came(self) -> bool:
        """Returns whether parameter gradients must wait for the end of the backward pass."""
        if self.updates is not None and not self.tracker.paused:
            self.updates.gradient_step = self.tracker.step
        if self.called_step != self.tracker.step or self.coverage.ran_without_root:
            self.coverage.gradient_came()
        return self.reduction.has_group and self.reduction.defers()

    def hook_leaf(self, tensor: torch.Tensor, take: Callable[[torch.Tensor], None]) -> None:
        """A leaf outlives its graph, so its hook must go once it has fired, or once its step has passed."""

        def once(gradient: torch.Tensor) -> None:
            handle.remove()
            take(gradient)

        handle = tensor.register_hook(torch.utils.hooks.unserializable_hook(once))
        self.leaf_handles.append(handle)

    # What was seen.

    def hooks_of(self, module: object) -> list[ModuleHook]:
        site = self.sites.get(id(module))
        return [] if site is None else site.hooks

    def taps(self) -> list[_core.Tap]:
        found = [tap for hook in self.hooks for taps in hook.taps.copy().values() for tap in taps if tap is not None]
        return found + [tap for parameter in self.parameters for taps in parameter.taps.values() for tap in taps]

    def never_fired(self) -> list[str]:
        silent: list[str] = []
        for hook in self.hooks if not self.armed & _core.ARMED_WATCHER else []:
            for side, kind in enumerate(hook.kinds):
                taps = [tap for pair in hook.taps.copy().values() if (tap := pair[side]) is not None]
                silent += [f"{hook.name}:{kind}"] if _is_silent(taps) else []
        for parameter in self.parameters:
            name = next(iter(parameter.names))
            silent += [f"{name}:{kind}" for kind, taps in parameter.taps.items() if _is_silent(taps)]
        return silent

    def account(self) -> None:
        if not self.tracker.core.is_forked():
            self.coverage.account()
            self.step_ends()

    def remove(self) -> None:
        self.removed = True
        for part in (self.operators, self.optimizers, self.saver):
            if part is not None:
                part.remove()
        for handle in self.handles + self.helper_handles + self.leaf_handles:
            handle.remove()
        for site in self.sites.values():
            site.remove()
        for parameter in self.parameters:
            parameter.unhook()
        self.coverage.remove()
        self.replicas.remove()
        self.replicas = Replicas(nn.Module())
        self.sites, self.hooks, self.parameters, self.watched = {}, [], [], {}
        self.tree, self.updates = Tree(nn.Module()), None
        scaler.leave(self.tracker)


def _is_silent(taps: list[_core.Tap]) -> bool:
    return any(tap.enabled() for tap in taps) and not any(tap.fired() for tap in taps)
