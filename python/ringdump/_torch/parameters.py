"""Parameters and their gradients. They are looked up afresh at each call, as sharding and surgery replace them."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._torch import flattening

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment


class _GradientHook:
    """The hooks on one tensor, which take its gradient once it is accumulated.

    The user's hooks there may change the gradient, or run the optimizer and clear it. So ours go on both sides of them.
    """

    def __init__(self, parameter: "Parameter", tensor: Tensor) -> None:
        self.parameter, self.tensor = parameter, tensor
        self.identity = tensor._cdata  # swap_tensors changes this, and leaves the hooks behind.
        self.last = tensor.register_post_accumulate_grad_hook(self.after_others)
        self.first: RemovableHandle | None = None
        self.hooks: dict[int, Any] = tensor._post_accumulate_grad_hooks
        self.hook_count = 1
        self.before: tuple[Tensor, int, int] | None = None  # The gradient's copy and version, and the tensor's version.
        self.optimizer_handle: RemovableHandle | None = None
        self.surround_others()

    def is_on(self, tensor: Tensor) -> bool:
        return tensor is self.tensor and tensor._cdata == self.identity

    def surround_others(self) -> None:
        hooks = self.hooks
        if len(hooks) == self.hook_count:
            return
        if self.first is None:
            self.first = self.tensor.register_post_accumulate_grad_hook(self.before_others)
        others = [key for key in hooks if key not in (self.first.id, self.last.id)]
        for key in [*others, self.last.id]:  # Autograd goes by the order of insertion, and ignores move_to_end.
            if (hook := hooks.pop(key, None)) is not None:
                hooks[key] = hook
        self.hook_count = len(hooks)

    def before_others(self, tensor: Tensor) -> None:
        self.stop_listening()
        gradient = tensor.grad
        if gradient is not None and self.parameter.wants_gradient():
            self.before = (gradient.detach().clone(), gradient._version, tensor._version)
            self.optimizer_handle = register_optimizer_step_pre_hook(self.before_optimizer)

    def before_optimizer(self, optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        if torch.compiler.is_compiling() or self.before is None or self.tensor.grad is None:
            return
        if any(self.tensor is tensor for group in optimizer.param_groups for tensor in group["params"]):
            self.before = None
            self.parameter.gradient_was_used(self.tensor.grad)

    def after_others(self, tensor: Tensor) -> None:
        if self.optimizer_handle is None:
            self.parameter.gradient_came(tensor.grad)
            return
        before = self.before
        self.stop_listening()
        if before is None:  # An optimizer has had it.
            return
        copy, gradient_version, version = before
        gradient = tensor.grad
        was_cleared = gradient is None or (gradient._version != gradient_version and not gradient.any())
        if was_cleared or tensor._version != version:
            self.parameter.gradient_was_used(copy)
        else:
            self.parameter.gradient_came(gradient)

    def stop_listening(self) -> None:
        handle, self.optimizer_handle, self.before = self.optimizer_handle, None, None
        if handle is not None:
            handle.remove()

    def remove(self) -> None:
        self.stop_listening()
        self.last.remove()
        if self.first is not None:
            self.first.remove()


class Parameter:
    """One parameter. A tied one has several names, and goes by the first that the config selects."""

    def __init__(self, attachment: "Attachment", module: nn.Module, attribute: str, names: dict[str, str]) -> None:
        """`names` has the type of the module that holds it under each name."""
        self.attachment, self.tracker = attachment, attachment.tracker
        self.module, self.attribute, self.names = module, attribute, names
        self.taps: dict[str, list[_core.Tap]] = {}
        self.hook: _GradientHook | None = None
        self.stand_in_hook: _GradientHook | None = None  # For the plain tensor that functional_call puts in its place.
        self.value_step = -1
        self.passes = 0  # How many backward passes the gradient holds.
        self.last_sum = (0, 0)  # The gradient's identity and version after the last of them.
        self.awaits_reduction = False
        self.was_used = False  # An optimizer has had the gradient within this backward pass.
        self.out_of_reach: dict[str, str] = {}  # For a kind that cannot be dumped, the reason.
        self.skipped_step = -1  # The last step in which its gradient was out of reach.

    def add_kinds(self, kinds: set[str]) -> None:
        core, model = self.tracker.core, self.attachment.model_name
        for kind in ("param", "param_grad"):
            if kind in kinds and kind not in self.taps:
                number = _core.KINDS[kind]
                taps = [core.tap(name, model, op_type, number, 0, 0, 0) for name, op_type in self.names.items()]
                self.taps = self.taps | {kind: taps}

    def current(self) -> Tensor | None:
        parameters = self.module._parameters
        return parameters[self.attribute] if self.attribute in parameters else None  # noqa: SIM401

    def selected_tap(self, kind: str) -> _core.Tap | None:
        for tap in self.taps.get(kind, ()):
            if tap.selected():
                return tap
        return None

    def check_reach(self, under_deepspeed: bool) -> None:
        """A forward pass begins. Record a skip if the gradient that follows from it cannot be had."""
        tensor = self.current()
        if tensor is None:
            tensor = vars(self.module).get(self.attribute)
        if tensor is None:
            return
        if flattening.is_in_fsdp1(tensor):
            self.out_of_reach = {"param": flattening.FSDP1, "param_grad": flattening.FSDP1}
        elif flattening.is_in_zero_3(tensor):
            self.out_of_reach = {"param": flattening.ZERO_3, "param_grad": flattening.DEEPSPEED}
        elif under_deepspeed:
            self.out_of_reach = {"param_grad": flattening.DEEPSPEED}
        if self.out_of_reach and torch.is_grad_enabled() and tensor.requires_grad:
            self.skip_gradient()

    def skip_gradient(self) -> None:
        """Once in a step."""
        if not self.tracker.paused and self.skipped_step != self.tracker.step:
            self.skipped_step = self.tracker.step
            self.tracker.skip([self.selected_tap("param_grad")], self.out_of_reach["param_grad"])

    def dump_value(self) -> None:
        """Once in a step."""
        tap = self.selected_tap("param") if self.value_step != self.tracker.step else None
        if tap is not None and "param" in self.out_of_reach:
            self.value_step = self.tracker.step
            self.tracker.skip([tap], self.out_of_reach["param"])
            return
        if tap is None or (tensor := self.current()) is None or nn.parameter.is_lazy(tensor):
            return
        self.value_step = self.tracker.step
        tap.hook(-1, 0, tensor)
        if self.attachment.armed & _core.ARMED_WATCHER:
            self.attachment.watched[tap] = tensor

    def wants_gradient(self) -> bool:
        return not self.tracker.paused and not self.out_of_reach and self.selected_tap("param_grad") is not None

    def gradient_came(self, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        self.count_pass(gradient)
        if self.attachment.gradient_came():
            self.awaits_reduction = True
        else:
            self.dump_gradient(gradient, None)

    def gradient_was_used(self, gradient: Tensor) -> None:
        """The optimizer runs inside the backward pass, so there is no later sum to wait for."""
        self.passes = 1
        self.was_used = self.attachment.gradient_came()
        self.dump_gradient(gradient, None)

    def count_pass(self, gradient: Tensor) -> None:
        """Accumulation is one in-place add. Zeroing would be another, and clearing gives a new tensor."""
        identity, version = gradient._cdata, gradient._version
        continues = self.last_sum == (identity, version - 1) or self.attachment.reduction.follows_partial_sum
        self.passes = self.passes + 1 if continues else 1
        self.last_sum = (identity, version)

    def dump_gradient(self, gradient: Tensor, partial: str | None) -> None:
        if self.out_of_reach:
            self.skip_gradient()
            return
        tap = None if self.tracker.paused else self.selected_tap("param_grad")
        if tap is None:
            return
        attributes = self.attachment.reduction.label(self.passes, partial) if partial or self.passes > 1 else 0
        tap.hook(-1, 0, gradient, attributes)

    def rehook(self) -> None:
        tensor, hook = self.current(), self.hook
        if hook is not None and tensor is not None and hook.is_on(tensor):
            hook.surround_others()
            return
        if tensor is None or nn.parameter.is_lazy(tensor) or "param_grad" not in self.taps:
            return
        if not tensor.requires_grad or not tensor.is_leaf:
            return
        is_own = isinstance(tensor, nn.Parameter)
        old = hook if is_own else self.stand_in_hook
        if old is not None:
            if old.is_on(tensor):
                return
            old.remove()
            if old.tensor is tensor:  # It was swapped. Autograd calls only a table that is assigned afresh.
                tensor._post_accumulate_grad_hooks = OrderedDict()
        if is_own:
            self.hook = _GradientHook(self, tensor)
        else:
            self.stand_in_hook = _GradientHook(self, tensor)

    def unhook(self) -> None:
        for hook in (self.hook, self.stand_in_hook):
            if hook is not None:
                hook.remove()
        self.hook = self.stand_in_hook = None
