"""A whole model's hooks: which modules get them, when a step begins, and taking them off again."""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from ringdump import _core, _open_dumpers
from ringdump._dumper import Dumper, warn
from ringdump._options import Config, StrPath
from ringdump._torch import ops, scaler
from ringdump._torch.failures import FailureHook, WatchHook
from ringdump._torch.hooks import Hook, InputHook, ModuleHook, OutputHook
from ringdump._torch.parameters import Parameter
from ringdump._torch.tensors import flatten

KINDS = ("input", "output", "grad_input", "grad_output", "param", "param_grad")
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def _unwrap(module: nn.Module) -> nn.Module:
    """Wrappers leave no trace in names, so that a DDP or compiled run matches a plain one."""
    keys = ("module",) if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel) else _WRAPPED
    inner = next((module._modules[key] for key in keys if key in module._modules), None)
    return module if inner is None else _unwrap(inner)


def _class_name(module: nn.Module) -> str:
    made_up = ("torch.distributed.fsdp", "torch.distributed._composable", "torch.nn.utils.parametrize", "abc")
    return next(cls for cls in type(module).__mro__ if not cls.__module__.startswith(made_up)).__name__


def _walk(module: nn.Module, name: str, seen: set[int]) -> Iterator[tuple[str, nn.Module]]:
    seen.add(id(module))
    yield name, module
    for key, child in module.named_children():
        if id(child := _unwrap(child)) not in seen:
            yield from _walk(child, f"{name}.{key}" if name else key, seen)


def _is_leaf(module: nn.Module) -> bool:
    """MultiheadAttention uses the weights of its out_proj, but never calls it."""
    return isinstance(module, nn.MultiheadAttention) or all(
        key == "parametrizations" for key, _ in module.named_children()
    )


def _was_compiled(model: nn.Module) -> bool:
    if "torch._dynamo" not in sys.modules:
        return False
    if any(module._compiled_call_impl is not None or "_orig_mod" in module._modules for module in model.modules()):
        return True
    return any(type(holder) is dict and holder.get("_orig_mod") is model for holder in gc.get_referrers(model))


class _Notify(Hook):
    """Calls `run` before or after each call of the whole model."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.run = run
        self.id = ops.register(self)

    def __call__(self, module: nn.Module, *args_and_output: object) -> None:
        if torch.compiler.is_compiling():
            torch.ops.ringdump.enter(self.id)
        else:
            self.run()


class _Leave(Hook):
    """After the whole model, to learn when its backward pass begins. This is a hook of the gradient of each output."""

    def __init__(self, attachment: "Attachment") -> None:
        self.attachment = attachment
        self.id = ops.register(self)
        self.backward_id = -1

    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        for _, tensor in flatten(output):
            if tensor.requires_grad and not isinstance(tensor, nn.Parameter):
                tensor.register_hook(self.on_gradient)

    def on_gradient(self, gradient: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            torch.ops.ringdump.backward(gradient, self.id)
        else:
            self.run()
        return gradient

    def run(self) -> None:
        if self.backward_id != ops.in_backward_id():
            self.backward_id = ops.in_backward_id()
            # DDP and FSDP finish in callbacks of their own. One that a callback queues comes after them all.
            queue = torch.autograd.Variable._execution_engine.queue_callback
            queue(lambda: queue(self.attachment.dump_gradients))


class Attachment:
    def __init__(self, dumper: Dumper, capture: set[str], model_name: str) -> None:
        self.dumper, self.capture, self.model_name = dumper, capture, model_name
        self.paused = False
        self.removed = False
        self.step = -1
        self.armed = 0
        self.modules: list[tuple[str, nn.Module]] = []
        self.scene_hooks: set[type[ModuleHook]] = set()
        self.watched: dict[_core.Tap, torch.Tensor] = {}
        self.handles: list[RemovableHandle] = []
        self.leaf_handles: list[RemovableHandle] = []
        self.hooks: list[ModuleHook] = []
        self.spare: list[tuple[nn.Module, ModuleHook]] = []
        self.parameters: list[Parameter] = []
        # Between processes, a gradient is final only once it is reduced, at the end of the backward pass.
        self.reduces = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.leave_handle: RemovableHandle | None = None

    def hook(self, model: nn.Module, everything: bool) -> None:
        self.modules = list(_walk(model, "", set()))
        tree = [{"name": name, "type": _class_name(module)} for name, module in self.modules]
        self.dumper.attach("modules", json.dumps(tree), "application/json")
        self.add_kinds(self.capture, everything)
        self.arm()
        self.handles.append(model.register_forward_pre_hook(_Notify(self.begin_forward), prepend=True))
        self.handles.append(model.register_forward_hook(_Notify(self.end_forward), always_call=True))
        if self.reduces and "param_grad" in self.capture:
            self.leave_handle = model.register_forward_hook(_Leave(self))
            self.handles.append(self.leave_handle)
        self.rehook_parameters()
        scaler.listen(self.dumper)

    def callable_modules(self) -> Iterator[tuple[nn.Module, str, str, int]]:
        """Each with its op's name, type and flags."""
        leaves = [module for _, module in self.modules if _is_leaf(module)]
        hidden = {id(inner) for module in leaves for inner in module.modules() if inner is not module}
        for name, module in self.modules:
            if id(module) not in hidden and type(module).forward is not nn.Module.forward:
                flags = 0 if _is_leaf(module) else _core.TAP_BY_NAME
                yield module, name or _class_name(module), _class_name(module), flags

    def add_kinds(self, kinds: set[str], everything: bool) -> None:
        known: dict[int, Parameter] = {}
        for name, module in self.modules if kinds & {"param", "param_grad"} else []:
            for attribute, value in module.named_parameters(recurse=False, remove_duplicate=False):
                if id(value) not in known:
                    known[id(value)] = Parameter(self, module, attribute, kinds)
                known[id(value)].add_name(f"{name}.{attribute}" if name else attribute, _class_name(module))
        self.parameters += known.values()
        for module, name, op_type, flags in self.callable_modules():
            for side, hook_type in (("input", InputHook), ("output", OutputHook)):
                if kinds & {side, f"grad_{side}"}:
                    self.spare.append((module, hook_type(self, name, op_type, side, flags, kinds)))
        self.install(lambda hook: everything or any(tap and tap.enabled() for tap in hook.taps_at(0, "")))

    def arm(self) -> None:
        """Add what the config's scene needs, whatever `capture` says."""
        self.armed = armed = self.dumper._core.armed()
        needed = {"input", "output"} if armed & (_core.ARMED_OVERFLOW | _core.ARMED_EXCEPTION) else set()
        needed |= {"output", "param"} if armed & _core.ARMED_WATCHER else set()
        if missing := needed - self.capture:
            self.capture = self.capture | missing
            self.add_kinds(missing, everything=True)
        for hook_type, side, bits in (
            (FailureHook, "input", _core.ARMED_EXCEPTION | _core.ARMED_RECORDER),
            (WatchHook, "output", _core.ARMED_WATCHER),
        ):
            if armed & bits and hook_type not in self.scene_hooks:
                self.scene_hooks.add(hook_type)
                for module, name, op_type, flags in self.callable_modules():
                    hook = hook_type(self, name, op_type, side, flags, {side})
                    always = hook_type is FailureHook
                    self.handles.append(module.register_forward_hook(hook, with_kwargs=True, always_call=always))

    def install(self, wanted: Callable[[ModuleHook], bool]) -> None:
        spare, self.spare = self.spare, []
        for module, hook in spare:
            if not wanted(hook):
                self.spare.append((module, hook))
                continue
            self.hooks.append(hook)
            if isinstance(hook, InputHook):
                self.handles.append(module.register_forward_pre_hook(hook, with_kwargs=True))
            elif isinstance(hook, OutputHook):
                self.handles.append(module.register_forward_hook(hook))

    def widen(self) -> None:
        self.install(lambda hook: True)
        self.remove_late_hooks()

    def remove_late_hooks(self) -> None:
        """Another thread may have closed the dumper while this one was adding hooks."""
        if self.removed:
            self.remove()

    def rehook_parameters(self) -> None:
        for parameter in self.parameters if "param_grad" in self.capture and not self.reduces else []:
            parameter.rehook()
            if self.removed:
                parameter.unhook()

    def advance(self) -> bool:
        """The model is called. Whether that is the first time in its step."""
        if not self.dumper._stepped_by_hand:
            with self.dumper._unless_closed():
                self.dumper._begin(None if self.step >= 0 else self.dumper._step)
        before, self.step = self.step, self.dumper._step
        return self.step != before

    def begin_forward(self) -> None:
        _open_dumpers.forward_began(self.dumper)
        self.enter()

    def end_forward(self) -> None:
        _open_dumpers.forward_ended(self.dumper)

    def enter(self) -> None:
        dumper = self.dumper
        if self.paused or ops.in_backward_id() != -1:
            return
        if dumper._core.is_forked():
            self.paused = True
            warn("the model runs in a forked child, where its dumper cannot: nothing is dumped there")
            return
        _open_dumpers.model_ran(dumper)
        if dumper._capture is not None:  # Nothing runs now. Each replay stands for this call.
            dumper._capture.before_replay = self.advance
        elif not self.advance():
            return
        self.watched.clear()
        if self.armed != dumper._core.armed():
            self.arm()
            self.remove_late_hooks()
        while self.leaf_handles:
            self.leaf_handles.pop().remove()
        self.rehook_parameters()
        for parameter in self.parameters if "param" in self.capture else []:
            parameter.dump("param", parameter.current())

    def dump_gradients(self) -> None:
        for parameter in reversed(self.parameters) if not self.paused else []:
            parameter.dump("param_grad", getattr(parameter.current(), "grad", None))

    def hook_leaf(self, tensor: torch.Tensor, take: Callable[[torch.Tensor], None]) -> None:
        """A leaf outlives its graph, so its hook must go once it has fired, or once its step has passed."""

        def once(gradient: torch.Tensor) -> None:
            handle.remove()
            take(gradient)

        handle = tensor.register_hook(torch.utils.hooks.unserializable_hook(once))
        self.leaf_handles.append(handle)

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
            silent += [f"{parameter.names[0]}:{kind}" for kind, taps in parameter.taps.items() if _is_silent(taps)]
        return silent

    def remove(self) -> None:
        self.paused = self.removed = True
        for handle in self.handles + self.leaf_handles:
            handle.remove()
        for parameter in self.parameters:
            parameter.unhook()
        self.hooks, self.spare, self.parameters, self.modules, self.watched = [], [], [], [], {}
        scaler.leave(self.dumper)


def _is_silent(taps: list[_core.Tap]) -> bool:
    return any(tap.enabled() for tap in taps) and not any(tap.fired() for tap in taps)


def attach_hooks(
    model: nn.Module,
    path: "StrPath | None",
    capture: str | Iterable[str],
    model_name: str | None,
    config: Config,
    options: Mapping[str, Any],
) -> Attachment:
    if not isinstance(model, nn.Module):
        raise TypeError(f"attach takes a torch.nn.Module first, not a {type(model).__name__}")
    kinds = {kind.strip() for kind in capture.split(",")} if isinstance(capture, str) else set(capture)
    if unknown := kinds - set(KINDS):
        raise ValueError(f"capture has {sorted(unknown)}, but its kinds are {', '.join(KINDS)}")
    if _was_compiled(model):
        warn(
            "THE MODEL WAS COMPILED BEFORE ATTACH. Code that has run compiled ignores new hooks and DUMPS NOTHING. "
            "Attach before torch.compile, or call torch.compiler.reset() now."
        )
    model = _unwrap(model)
    dumper = Dumper(path, config=config, **options)
    attachment = Attachment(dumper, kinds, model_name or _class_name(model))
    try:
        # A config may be edited, or select by position. Keywords alone are settled, so other modules need no hooks.
        attachment.hook(model, everything=config is not None or bool(os.environ.get("RINGDUMP_CONFIG")))
    except BaseException:
        attachment.remove()
        dumper.close()
        raise
    dumper._hooks = attachment
    return attachment
