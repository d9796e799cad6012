"""Dumping the kinds `buffer` and `optimizer_state`."""

from torch import Tensor

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.model import Call, Model, Observer, Update, Way, Wishes
from ringdump._torch.tree import class_name
from ringdump._tracker import TRAINING, Tracker


class State(Observer):
    def __init__(self, tracker: Tracker, wishes: Wishes) -> None:
        self.tracker, self.kinds = tracker, wishes.kinds
        self.taps: dict[tuple[str, str, str], _core.Tap] = {}
        self.with_buffers: set[Model] = set()  # The models whose buffers this step has.

    def dump(self, name: str, model_name: str, kind: str, owner: str, tensor: Tensor) -> None:
        key = name, model_name, kind
        if key not in self.taps:
            self.taps[key] = self.tracker.core.tap(name, model_name, owner, _core.KINDS[kind], 0, 0, 0)
        self.taps[key].hook(-1, 0, tensor)

    def call_begins(self, call: Call) -> None:
        """Once in a step, before the first forward."""
        name = call.model.name
        is_due = call.is_selected and call.way is not Way.UNSEEN and (call.phase == TRAINING or call.is_whole_step)
        if "buffer" in self.kinds and is_due and call.model not in self.with_buffers:
            self.with_buffers.add(call.model)
            for path, module, buffer in call.model.tree.members(compat.buffers_of):
                self.dump(path, name, "buffer", class_name(module), buffer)

    def update_ends(self, update: Update) -> None:
        """A record has a name such as "head.weight.exp_avg"."""
        if "optimizer_state" not in self.kinds or not self.tracker.own_tap.selected():
            return
        owner = type(update.optimizer).__name__
        for weight, tensor in zip(update.holding.weights, update.tensors, strict=True):
            for key, value in update.optimizer.state.get(tensor, {}).items():
                if weight is not None and isinstance(value, Tensor):
                    self.dump(f"{weight.name}.{key}", weight.model_name, "optimizer_state", owner, value)

    def step_ends(self) -> None:
        self.with_buffers.clear()
