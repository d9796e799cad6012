"""Dumping the kinds `buffer` and `optimizer_state`."""

from torch import Tensor

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.compat.flat import Flat
from ringdump._torch.model import Call, Model, Observer, Update, Way, Wishes
from ringdump._torch.optimizers import HIDDEN_UPDATE
from ringdump._torch.parameter import place_of
from ringdump._torch.tree import class_name
from ringdump._tracker import TRAINING, Tracker


class State(Observer):
    def __init__(self, tracker: Tracker, wishes: Wishes) -> None:
        self.tracker, self.kinds = tracker, wishes.kinds
        self.taps: dict[tuple[str, str, str], _core.Tap] = {}
        self.with_buffers: set[Model] = set()  # The models whose buffers this step has.

    def tap(self, name: str, model_name: str, kind: str, owner: str) -> _core.Tap:
        key = name, model_name, kind
        if key not in self.taps:
            self.taps[key] = self.tracker.core.tap(name, model_name, owner, _core.KINDS[kind], 0, 0, 0)
        return self.taps[key]

    def call_begins(self, call: Call) -> None:
        """Once in a step, before the first forward."""
        name = call.model.name
        is_due = call.is_selected and call.way is not Way.UNSEEN and (call.phase == TRAINING or call.is_whole_step)
        if "buffer" in self.kinds and is_due and call.model not in self.with_buffers:
            self.with_buffers.add(call.model)
            for path, module, buffer in call.model.tree.members(compat.buffers_of):
                self.tap(path, name, "buffer", class_name(module)).hook(-1, 0, buffer)

    def update_ends(self, update: Update) -> None:
        """A record has a name such as "head.weight.exp_avg"."""
        if "optimizer_state" not in self.kinds or not self.tracker.own_tap.selected():
            return
        with _core.Batch(self.tracker.core):
            self.record_state(update)

    def record_state(self, update: Update) -> None:
        owner = type(update.optimizer).__name__
        for weight, tensor in zip(update.holding.weights, update.tensors, strict=True):
            if weight is None:
                continue
            place = None if (own := weight.current()) is None else place_of(weight, own)
            label = self.tracker.attributes({"shard": place}) if place else 0
            for key, value in update.optimizer.state.get(tensor, {}).items():
                if isinstance(value, Tensor):
                    tap = self.tap(f"{weight.name}.{key}", weight.model_name, "optimizer_state", owner)
                    tap.hook(-1, 0, value, label if value.shape == tensor.shape else 0)
        for weight, flat, position in update.holding.pieces:
            holder = update.tensors[position]
            for key, value in update.optimizer.state.get(holder, {}).items():
                if isinstance(value, Tensor):
                    tap = self.tap(f"{weight.name}.{key}", weight.model_name, "optimizer_state", owner)
                    self.dump_piece(tap, flat, holder, value)

    def update_is_hidden(self, update: Update) -> None:
        if "optimizer_state" in self.kinds:
            self.tracker.skip([self.tracker.own_tap], HIDDEN_UPDATE)

    def dump_piece(self, tap: _core.Tap, flat: Flat, holder: Tensor, state: Tensor) -> None:
        if flat.place is None or state.dim() == 0:
            tap.hook(-1, 0, state)
        elif state.shape != holder.shape:
            self.tracker.skip([tap], "this state of a flat shard cannot be divided among its parameters")
        elif tap.selected():
            with compat.unseen():
                piece = flat.cut(state)
            tap.hook(-1, 0, piece, self.tracker.attributes({"shard": flat.place}))

    def step_ends(self) -> None:
        self.with_buffers.clear()
