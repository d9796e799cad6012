"""Parameters and their gradients. They are looked up afresh at each step, as sharding and surgery replace them."""

from typing import TYPE_CHECKING

import torch
from torch.utils.hooks import RemovableHandle

from ringdump import _core

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment


class Parameter:
    """One parameter. A tied one has several names, and goes by the first that the config selects."""

    def __init__(self, attachment: "Attachment", module: torch.nn.Module, attribute: str, capture: set[str]) -> None:
        self.attachment, self.module, self.attribute = attachment, module, attribute
        self.names: list[str] = []
        self.taps: dict[str, list[_core.Tap]] = {kind: [] for kind in ("param", "param_grad") if kind in capture}
        self.hooked: torch.Tensor | None = None
        self.handle: RemovableHandle | None = None

    def add_name(self, name: str, op_type: str) -> None:
        self.names.append(name)
        for kind, taps in self.taps.items():
            taps.append(
                self.attachment.dumper._core.tap(name, self.attachment.model_name, op_type, _core.KINDS[kind], 0, 0, 0)
            )

    def current(self) -> torch.Tensor | None:
        return self.module._parameters.get(self.attribute)

    def dump(self, kind: str, tensor: torch.Tensor | None) -> None:
        for tap in self.taps.get(kind, ()):
            if tap.selected():
                tap.hook(-1, 0, None, tensor)
                if kind == "param" and tensor is not None and self.attachment.armed & _core.ARMED_WATCHER:
                    self.attachment.watched[tap] = tensor
                return

    def on_accumulated(self, parameter: torch.Tensor) -> None:
        if not self.attachment.paused:
            self.dump("param_grad", parameter.grad)

    def rehook(self) -> None:
        parameter = self.current()
        if parameter is self.hooked or parameter is None or torch.nn.parameter.is_lazy(parameter):
            return
        if parameter.requires_grad and parameter.is_leaf and "param_grad" in self.taps:
            self.unhook()
            self.hooked, self.handle = parameter, parameter.register_post_accumulate_grad_hook(self.on_accumulated)

    def unhook(self) -> None:
        if self.handle is not None:
            self.handle.remove()
        self.hooked = self.handle = None
