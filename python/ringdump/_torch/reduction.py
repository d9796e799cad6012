"""Parameter gradients between processes. They are final only once they are reduced, at the end of the backward pass."""

from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ringdump._torch import flattening, ops
from ringdump._torch.tensors import flatten
from ringdump._torch.tracing import Hook, graph_takes_ops, is_compiling_to_run, why_unseen

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment


def has_process_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def is_sharded(module: nn.Module) -> bool:
    return any(cls.__module__.startswith("torch.distributed.fsdp") for cls in type(module).__mro__)


class BackwardStartHook(Hook):
    """After a module, to learn when its backward pass begins. This is a hook of the gradient of each output."""

    def __init__(self, reduction: "Reduction") -> None:
        self.reduction = reduction
        self.id = ops.register(self)

    def __call__(self, module: nn.Module, args: object, output: object) -> None:
        if torch.compiler.is_compiling():
            if not is_compiling_to_run() or not graph_takes_ops():
                return
        elif why_unseen() is not None:
            return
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
        self.reduction.await_end()


class Reduction:
    def __init__(self, attachment: "Attachment") -> None:
        self.attachment, self.tracker = attachment, attachment.tracker
        self.has_group = False
        self.is_wrapped = False  # DDP or FSDP is known to reduce this model's gradients.
        self.is_told_of_end = False  # A trainer calls `finish` after each backward pass.
        self.awaits_end = False
        self.partial: str | None = None  # Why the next backward pass will not give what the optimizer gets.
        self.follows_partial_sum = False
        self.labels: dict[tuple[int, str | None], int] = {}

    def forward_began(self) -> None:
        self.awaits_end = False  # A backward pass that raised has not said so.
        under_deepspeed = flattening.is_run_by_deepspeed(self.attachment.tree.root)
        for parameter in self.attachment.parameters:
            parameter.check_reach(under_deepspeed)
        wrapper = DistributedDataParallel._get_active_ddp_module()
        if wrapper is not None:
            self.is_wrapped = True
            if torch.is_grad_enabled():
                self.partial = None if wrapper.require_backward_grad_sync else "not reduced between ranks yet"

    def defers(self) -> bool:
        """A gradient has been accumulated. Returns whether it must wait for `finish`."""
        if self.has_group and self.is_wrapped:
            self.await_end()
        return self.awaits_end or (self.has_group and self.is_told_of_end)

    def await_end(self) -> None:
        if not self.awaits_end and not self.is_told_of_end:
            self.awaits_end = True
            # DDP and FSDP finish in callbacks of their own. One that a callback queues comes after them all.
            queue = torch.autograd.Variable._execution_engine.queue_callback
            queue(lambda: queue(self.finish))

    def finish(self) -> None:
        self.awaits_end = False
        if not self.has_group:
            return
        for parameter in reversed(self.attachment.parameters):
            came, was_used = parameter.awaits_reduction, parameter.was_used
            parameter.awaits_reduction = parameter.was_used = False
            if was_used or not (came or self.is_wrapped):  # A wrapper brings the gradients of other ranks too.
                continue
            gradient = getattr(parameter.current(), "grad", None)
            if gradient is not None:
                if not came:
                    parameter.count_pass(gradient)
                parameter.last_sum = (gradient._cdata, gradient._version)
                parameter.dump_gradient(gradient, self.partial)
            elif came and not self.is_sharded() and parameter.wants_gradient():
                self.tracker.skip(
                    [parameter.selected_tap("param_grad")], "a gradient was cleared before it was reduced"
                )
        self.follows_partial_sum = self.partial is not None

    def is_sharded(self) -> bool:
        """FSDP holds back the gradients of a pass that it does not reduce, and they show in the next sum."""
        return any(map(is_sharded, self.attachment.tree.root.modules()))

    def label(self, passes: int, partial: str | None) -> int:
        """The id of the attributes of a sum."""
        if (passes, partial) not in self.labels:
            values: dict[str, Any] = {"accumulated": passes} if passes > 1 else {}
            if partial is not None:
                values["partial"] = partial
            self.labels[passes, partial] = self.tracker.attributes(values)
        return self.labels[passes, partial]
