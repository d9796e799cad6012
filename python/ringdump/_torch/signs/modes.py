"""Updates that come from evaluation mode alone, in a model that has trained in the other mode.

That matters only if the mode changes what the model does. So this notes, for each mode, whether a call draws random
numbers or writes a buffer, and whether one of torch's own modules that depend on the mode is in training.

The first forward pass after a validation that leaves the model in evaluation mode is recorded as evaluation, in the
step before. Its loss, its parameters' gradients and its update have the right step.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import nn

from ringdump._torch import compat
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way
from ringdump._torch.signs.records import Sign, Signs
from ringdump._torch.tree import is_training
from ringdump._tracker import Tracker

_MEASURED_CALLS = 3  # In training mode. The first may also initialise or compile the model.


class _State(NamedTuple):
    """What a call may change. None of it is read from a device."""

    generators: list[object]
    buffers: list[tuple[int, int]]


def _state_of(model: Model) -> _State:
    with compat.unseen():
        generators: list[object] = [torch.default_generator.get_state().numpy().tobytes()]
    if torch.cuda.default_generators and not torch.cuda.is_current_stream_capturing():
        generators += [generator.get_offset() for generator in torch.cuda.default_generators]
    buffers = [buffer for _, _, buffer in model.tree.members(compat.buffers_of) if not buffer.is_inference()]
    return _State(generators, [(compat.address_of(buffer), compat.version_of(buffer)) for buffer in buffers])


def _depends_on_mode(module: nn.Module) -> bool:
    settings = vars(module)
    if isinstance(module, compat.Dropout):
        return bool(settings.get("p"))
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return bool(settings.get("dropout"))
    return isinstance(module, compat.Norm) and bool(settings.get("track_running_stats"))


@dataclass
class _Habits:
    """Those of one model. Each key is a mode, which is True for training."""

    effects: dict[bool, set[str]] = field(default_factory=dict)  # Those of the last call that was measured.
    measured_calls: int = 0
    running: tuple[bool, _State] | None = None  # The call that is being measured.
    modes: set[bool] = field(default_factory=set)  # Of its calls with autograd since its last update.
    updates_in_evaluation: int = 0  # In a row.

    def lacks_effects_of_training(self) -> bool:
        return False in self.effects and bool(self.effects[True] - self.effects[False])


class Modes(Observer):
    def __init__(self, tracker: Tracker) -> None:
        self.signs = Signs(tracker, Sign.EVALUATION_MODE)
        self.habits: dict[Model, _Habits] = {}

    def model_changed(self, model: Model) -> None:
        self.habits.setdefault(model, _Habits())

    def model_gone(self, model: Model) -> None:
        self.habits.pop(model, None)

    def call_begins(self, call: Call) -> None:
        model, habits = call.model, self.habits.get(call.model)
        root = model.tree.root
        if habits is None or root is None or call.way is Way.UNSEEN or not torch.is_grad_enabled():
            return
        mode = is_training(root)
        if True in habits.modes or mode in habits.modes or not (mode or True in habits.effects):
            return
        mode = mode or any(is_training(module) for _, module in model.tree.modules)  # Then the job has chosen.
        habits.modes.add(mode)
        if self.signs.are_wanted() and (not mode or habits.measured_calls < _MEASURED_CALLS):
            habits.measured_calls += mode
            habits.running = mode, _state_of(model)

    def call_ends(self, call: Call, output: object) -> None:
        self.measure(call.model)

    def backward_begins(self, backward: Backward) -> None:
        """A call of a model's parts has no end of its own."""
        for model in list(self.habits):
            if not model.is_elsewhere():
                self.measure(model)

    def measure(self, model: Model) -> None:
        habits = self.habits.get(model)
        if habits is None or habits.running is None:
            return
        (mode, before), habits.running = habits.running, None
        changes = zip(_State._fields, before, _state_of(model), strict=True)
        habits.effects[mode] = {name for name, old, new in changes if old != new}
        if any(is_training(module) and _depends_on_mode(module) for _, module in model.tree.modules):
            habits.effects[mode].add("modules")

    def update_begins(self, update: Update) -> None:
        for model in update.holding.models:
            habits = self.habits.get(model)
            if habits is None or not habits.modes:
                continue
            modes, habits.modes = habits.modes, set()
            habits.updates_in_evaluation = 0 if True in modes else habits.updates_in_evaluation + 1
            if habits.updates_in_evaluation and habits.lacks_effects_of_training() and self.signs.are_wanted():
                selected = (weight for weight in model.weights if self.signs.tap_of(weight).selected())
                if (weight := next(selected, None)) is not None:
                    self.signs.record(weight, habits.updates_in_evaluation)
