"""The hooks of one module: which it needs, and registering them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._torch import ops
from ringdump._torch.failures import FailureHook, WatchHook
from ringdump._torch.hooks import InputHook, ModuleHook, OutputHook
from ringdump._torch.tracing import Hook, graph_takes_ops, is_compiling_to_run
from ringdump._torch.tree import Op

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment


class Notify(Hook):
    """Calls `eager` with the hook's arguments. In compiled code it calls `compiled`, if there is one, with none."""

    def __init__(self, eager: Callable[..., None], compiled: Callable[[], None] | None) -> None:
        self.eager, self.run = eager, compiled
        self.id = ops.register(self)

    def __call__(self, *arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            self.eager(*arguments)
        elif self.run is not None and is_compiling_to_run() and graph_takes_ops():
            torch.ops.ringdump.enter(self.id)


class Site:
    """Hooks are registered through nn.Module, since a ScriptModule refuses them but runs them when Python calls it."""

    def __init__(self, attachment: "Attachment", op: Op) -> None:
        self.attachment, self.op = attachment, op
        self.kinds: set[str] = set()
        self.hooks: list[ModuleHook] = []
        self.spare: list[ModuleHook] = []  # The config selects none of their taps, so they are not registered.
        self.scene_hooks: set[type[ModuleHook]] = set()
        self.handles: list[RemovableHandle] = []

    def make(self, hook_type: type[ModuleHook], side: str, kinds: set[str]) -> Any:
        return hook_type(self.attachment, self.op.name, self.op.op_type, side, self.op.flags, kinds)

    def install(self, kinds: set[str], everything: bool) -> None:
        """Add the hooks that are still missing."""
        missing, self.kinds = kinds - self.kinds, self.kinds | kinds
        for side, hook_type in (("input", InputHook), ("output", OutputHook)):
            if missing & {side, f"grad_{side}"}:
                self.spare.append(self.make(hook_type, side, missing))
        spare, self.spare = self.spare, []
        for hook in spare:
            if everything or any(tap and tap.enabled() for tap in hook.taps_at(0, "")):
                self.register(hook)
            else:
                self.spare.append(hook)
        self.install_scene_hook(FailureHook, "input", _core.ARMED_EXCEPTION | _core.ARMED_RECORDER)
        self.install_scene_hook(WatchHook, "output", _core.ARMED_WATCHER)

    def register(self, hook: Any) -> None:
        self.hooks = [*self.hooks, hook]
        if isinstance(hook, InputHook):
            self.handles.append(nn.Module.register_forward_pre_hook(self.op.module, hook, with_kwargs=True))
        else:
            self.handles.append(nn.Module.register_forward_hook(self.op.module, hook, with_kwargs=True))

    def install_scene_hook(self, hook_type: type[ModuleHook], side: str, armed_bits: int) -> None:
        if self.attachment.armed & armed_bits and hook_type not in self.scene_hooks:
            self.scene_hooks.add(hook_type)
            hook, always = self.make(hook_type, side, {side}), hook_type is FailureHook
            handle = nn.Module.register_forward_hook(self.op.module, hook, with_kwargs=True, always_call=always)
            self.handles.append(handle)

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
