"""Finding the modules that ran while their hooks did not, and telling the tracker of them.

A module that did not run is no loss, so silence alone is never reported. Each skip rests on a sign that code ran.
"""

from collections.abc import Callable, Iterable
from types import CodeType
from typing import TYPE_CHECKING

import torch
from torch import nn
from torch.jit._script import ScriptModule

from ringdump import _core
from ringdump._torch import bypass, precompiled
from ringdump._torch.hooks import ModuleHook
from ringdump._torch.ops import in_backward_id
from ringdump._torch.tracing import NO_VALUES, is_symbolic, why_unseen
from ringdump._warnings import warn

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment

_BYPASSED = "a module was run by .forward(), which runs no hooks: call the module itself"
_PRECOMPILED = "code that was compiled before attach runs no hooks: call torch.compiler.reset()"
_SCRIPTED = "a module inside TorchScript runs no hooks"
ADDED_LATE = "a module was added while the model ran, and may have run before it had hooks"


class Coverage:
    def __init__(self, attachment: "Attachment") -> None:
        self.attachment, self.tracker = attachment, attachment.tracker
        self.watch = bypass.BypassWatch(self.report_bypass)
        self.always_watch = False  # The model's code mentions `.forward`, or has been seen to call it.
        self.watch_next = True
        self.known_idle: set[ModuleHook] = set()  # These were silent in a pass that was watched.
        self.root_code: CodeType | None = None
        self.root_bypass_step = -1
        self.root_is_optional = False  # A trainer records the batch and the loss, so the root's hooks need not run.
        self.model_was_called = False
        self.ran_without_root = False  # Since the last call of the model itself.
        self.first_without_root: ModuleHook | None = None  # It marks the start of each pass that has no root.
        self.compiled_calls: list[precompiled.CompiledCall] = []
        self.may_have_old_code = precompiled.anything_was_compiled()
        self.old_code_step = -1  # The last step in which such code was reported.

    def check_compiled_calls(self, model: nn.Module) -> None:
        self.compiled_calls = precompiled.compiled_calls(model)
        if self.compiled_calls:
            warn(
                "THE MODEL WAS COMPILED BEFORE ATTACH. Code that has run compiled ignores new hooks and DUMPS NOTHING. "
                "Attach before torch.compile, or call torch.compiler.reset() now."
            )
        for call in self.compiled_calls if self.may_have_old_code else []:
            call.check_calls(self.before_compiled_call)

    def model_changed(self) -> None:
        tree = self.attachment.tree
        modules = [module for _, module in tree.modules]
        self.watch.follow(modules)
        self.root_code = bypass.forward_code(tree.root)
        self.watch_next = True
        parents = {type(module) for module in modules if len(module._modules.keys())}
        self.always_watch = self.always_watch or any(map(bypass.may_call_forward, parents))

    def report(self, hooks: Iterable[ModuleHook], reason: str) -> None:
        if not self.tracker.paused:
            self.tracker.skip([tap for hook in hooks for tap in hook.expected_taps()], reason)

    # A pass is one run of the model: a call of its root, or else a step that was begun by hand.

    def begin_pass(self) -> None:
        if self.always_watch or self.watch_next:
            self.watch.start()

    def end_pass(self) -> None:
        """A module that has fallen silent may be idle or bypassed, and watching the next pass tells which."""
        was_watched = self.watch.is_on()
        self.watch.stop()
        step = self.tracker.step
        silent = {hook for hook in self.attachment.hooks if hook.step != step}
        if was_watched:
            self.known_idle |= silent
        self.watch_next = self.watch.gave_way or not silent <= self.known_idle

    def step_began(self) -> None:
        """The model's parts may be called without the model, as by a `training_step`."""
        if self.watch.is_on() and self.ran_without_root:
            self.watch_next = self.watch.gave_way
        self.watch.stop()
        self.first_without_root = None
        if self.ran_without_root or not self.model_was_called:
            self.begin_pass()

    def model_called(self) -> None:
        self.model_was_called = True
        self.ran_without_root = False

    def saw_without_root(self, hook: ModuleHook) -> None:
        """A hook fires while the model itself is not being called."""
        self.ran_without_root = True
        if self.first_without_root in (None, hook):
            self.first_without_root = hook
            self.report(self.attachment.prepare_pass(), ADDED_LATE)
            self.attachment.start_operators()
        root = self.attachment.tree.root
        if self.root_bypass_step != self.tracker.step and bypass.is_inside_forward(root, self.root_code):
            self.report_bypass(root)

    def report_bypass(self, module: object) -> None:
        hooks = self.attachment.hooks_of(module)
        if not hooks or in_backward_id() != -1 or torch.compiler.is_compiling():
            return
        if is_symbolic() or why_unseen() is NO_VALUES:
            return
        if module is self.attachment.tree.root:
            if self.root_is_optional or self.root_bypass_step == self.tracker.step:
                return
            self.root_bypass_step = self.tracker.step
        else:
            self.always_watch = True
        self.report(hooks, _BYPASSED)

    def hooks_inside(self, module: nn.Module) -> list[ModuleHook]:
        return [hook for inner in module.modules() if inner is not module for hook in self.attachment.hooks_of(inner)]

    def script_ran(self, module: ScriptModule) -> None:
        self.report(self.hooks_inside(module), _SCRIPTED)

    def before_compiled_call(self, module: nn.Module) -> Callable[[], None]:
        """The hooks of the module itself may lie outside the compiled code, so those inside it are what counts."""
        inside = self.hooks_inside(module)
        own = self.attachment.hooks_of(module)
        before = {hook: hook.runs for hook in inside + own}

        def after() -> None:
            if inside and any(hook.runs != before[hook] for hook in inside):
                return
            if in_backward_id() == -1:
                self.report([hook for hook, runs in before.items() if hook.runs == runs], _PRECOMPILED)

        return after

    def gradient_came(self) -> None:
        """A backward pass that no call of the model led to. If no hook fired either, compiled code may have run it."""
        self.first_without_root = None
        if self.watch.is_on():
            self.watch.stop()
            self.watch_next = self.watch.gave_way
        hooks, step = self.attachment.hooks, self.tracker.step
        if not self.may_have_old_code or self.compiled_calls or self.attachment.called_step == step:
            return
        if self.old_code_step != step and all(hook.step < max(step - 1, 0) for hook in hooks):
            self.old_code_step = step
            self.report(hooks, _PRECOMPILED)

    def account(self) -> None:
        """At close."""
        self.watch.stop()
        if self.ran_without_root:
            self.report(self.attachment.follow_changes(), ADDED_LATE)
        taps = [tap for tap in self.attachment.taps() if tap.enabled()]
        hooks = self.attachment.hooks
        if self.model_was_called or self.ran_without_root or not taps or any(hook.runs for hook in hooks):
            return
        dumps_only_failures = self.attachment.armed & (_core.ARMED_OVERFLOW | _core.ARMED_EXCEPTION)
        if not dumps_only_failures and (hooks or not any(tap.fired() for tap in taps)):
            self.tracker.miss("no hook fired: the model was not called, or ran as a copy or as code compiled earlier")

    def remove(self) -> None:
        self.watch.ended = True
        self.watch.stop()
        for call in self.compiled_calls:
            call.remove()
        self.compiled_calls = []
