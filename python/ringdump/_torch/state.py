"""Dumping the kinds `buffer` and `optimizer_state`."""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch.tree import Tree, class_name
from ringdump._tracker import Tracker


def named_members(tree: Tree, table: str) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """Each tensor in the modules' `_parameters` or `_buffers`, with its name, its module and its attribute."""
    for prefix, module in tree.modules:
        for attribute, tensor in getattr(module, table).items():
            if tensor is not None and not nn.parameter.is_lazy(tensor):
                yield f"{prefix}.{attribute}" if prefix else attribute, module, attribute, tensor


class State:
    def __init__(self, tracker: Tracker, model_name: str) -> None:
        self.tracker, self.model_name = tracker, model_name
        self.taps: dict[tuple[str, str], _core.Tap] = {}
        self.buffer_step = -1

    def dump(self, name: str, kind: str, owner: str, tensor: Tensor) -> None:
        if (name, kind) not in self.taps:
            self.taps[name, kind] = self.tracker.core.tap(name, self.model_name, owner, _core.KINDS[kind], 0, 0, 0)
        self.taps[name, kind].hook(-1, 0, tensor)

    def dump_buffers(self, tree: Tree) -> None:
        """Once in a step, before the first forward."""
        if self.buffer_step != self.tracker.step:
            self.buffer_step = self.tracker.step
            for name, module, _, buffer in named_members(tree, "_buffers"):
                self.dump(name, "buffer", class_name(module), buffer)

    def dump_optimizer(self, tree: Tree, optimizer: Optimizer) -> None:
        """After an update. A record has a name such as "head.weight.exp_avg"."""
        states = dict(optimizer.state)
        for name, _, _, parameter in named_members(tree, "_parameters"):
            for key, value in states.pop(parameter, {}).items():
                if isinstance(value, Tensor):
                    self.dump(f"{name}.{key}", "optimizer_state", type(optimizer).__name__, value)
