"""Which step a call of a model is in, and in which phase.

Where updates are counted, a step is one iteration of the training loop. It is over once its optimizers have updated,
and the next one begins with the next call that trains. So what the loop does after its update belongs to the step.
Otherwise each call of a model begins a step, unless it is that model's first in the step.
"""

import threading
from collections import Counter
from collections.abc import Callable
from weakref import WeakSet

import torch
from torch.optim import Optimizer

from ringdump._torch import compat
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way, Wishes
from ringdump._torch.optimizers import Optimizers, tensors_of
from ringdump._torch.resume import Resumption
from ringdump._torch.tree import is_training
from ringdump._tracker import EVALUATION, PROBE, TRAINING, Tracker

# A job may clear its gradients a few times before an update, as sharpness-aware training does. One that has done so
# this often, and has made no update that we heard of, updates by other means or not at all.
_MOST_IDLE_ROUNDS = 3


class Clock(Observer):
    def __init__(self, tracker: Tracker, wishes: Wishes, optimizers: Optimizers, resumption: Resumption) -> None:
        self.tracker, self.wishes, self.optimizers, self.resumption = tracker, wishes, optimizers, resumption
        self.lock = threading.RLock()
        self.has_begun = False  # A model has been called.
        self.is_numbered = False  # Training has begun, with the number that the job's state gives it.
        self.has_trained = self.has_updated = False  # There has been a backward pass, and an update.
        self.trained: WeakSet[Model] = WeakSet()  # Those that a backward pass has followed.
        self.trains_in_train_mode: WeakSet[Model] = WeakSet()  # At their last backward pass.
        self.lapsed: WeakSet[Optimizer] = WeakSet()  # Those that do not update in every iteration.
        self.idle_rounds = 0
        self.was_reset: Callable[[], bool] | None = None  # Whether the last backward pass's gradients have been used.

        # In this step:
        self.called: WeakSet[Model] = WeakSet()
        self.with_graph: dict[Model, bool] = {}  # Called with autograd since the last backward; in train mode or not.
        self.updates: Counter[int] = Counter()  # By the id of the optimizer.
        self.updated_ids: set[int] = set()  # Of the tensors that those hold.
        self.leader_has_updated = self.had_backward = False

    def counts_updates(self) -> bool:
        return self.wishes.counts_updates and (self.has_updated or len(self.optimizers.known) > 0)

    # Phases.

    def is_held(self, model: Model) -> bool:
        return any(model in self.optimizers.holding(optimizer).models for optimizer in self.optimizers.live())

    def is_evaluation(self, model: Model, has_graph: bool) -> bool:
        root = model.tree.root
        if has_graph:  # A loop that lacks no_grad shows its evaluation only by the mode.
            return root is not None and not is_training(root) and model in self.trains_in_train_mode
        if model in self.trained or self.is_held(model):
            return True
        # A frozen model, such as a teacher or a moving average, is in the phase of those that learn.
        roots = [root for other in self.trains_in_train_mode if (root := other.tree.root) is not None]
        return bool(roots) and not any(map(is_training, roots))

    def phase_of(self, call: Call, has_graph: bool) -> int:
        if not self.wishes.counts_updates:
            return TRAINING
        if self.counts_updates() or self.has_trained or not self.tracker.infers_steps:
            return EVALUATION if call.is_evaluation else TRAINING
        if not has_graph:  # There is no optimizer yet, so this is inference.
            return EVALUATION
        return PROBE if self.resumption.earlier_attempt_had_updates else TRAINING

    # Steps.

    def place(self, call: Call) -> bool:
        """Give the call its phase, and begin its step if that is due. Returns whether a later step has begun."""
        has_graph = torch.is_grad_enabled() or compat.in_custom_function()
        with self.lock:
            call.is_evaluation = self.is_evaluation(call.model, has_graph)
            call.phase = self.phase_of(call, has_graph)
            call.is_whole_step = self.tracker.infers_steps and not self.counts_updates()
            step = self.step_for(call) if self.tracker.infers_steps else None
            is_later = self.has_begun and step not in (None, self.tracker.step)
            self.has_begun = True
            try:
                if step is not None:
                    self.tracker.begin(step)
            finally:
                self.called.add(call.model)
                if has_graph and (root := call.model.tree.root) is not None:
                    self.with_graph[call.model] = is_training(root)
                self.tracker.model_called(call.phase)
        return is_later

    def step_for(self, call: Call) -> int | None:
        now = self.tracker.step
        if not self.counts_updates():
            is_again = call.model in self.called and call.way is not Way.PARTS
            return now + 1 if is_again else None if self.has_begun else now
        if not self.is_numbered and not self.has_trained:
            if call.phase != TRAINING and self.has_begun:
                return None
            self.is_numbered = call.phase == TRAINING
            return self.resumption.first_step()
        return self.next_step(call.model) if call.phase == TRAINING else None

    def awaited(self, called: Model | None) -> list[Optimizer]:
        """The optimizers that have yet to update in this step, for a model that has run in it or is about to."""
        running = {*self.called, called}
        idle = [o for o in self.optimizers.live() if id(o) not in self.updates and o not in self.lapsed]
        holdings = [(optimizer, self.optimizers.holding(optimizer)) for optimizer in idle]
        return [
            o for o, held in holdings if not running.isdisjoint(held.models) and self.updated_ids.isdisjoint(held.ids)
        ]

    def next_step(self, called: Model | None) -> int | None:
        """Its number, if this step is over."""
        if self.updates:
            is_over = self.leader_has_updated and not self.awaited(called)
            return self.tracker.step + max(self.updates.values()) if is_over else None
        if self.has_updated or not self.had_backward:
            return None
        if self.idle_rounds >= _MOST_IDLE_ROUNDS:
            return None if called is None else self.tracker.step + 1
        if self.was_reset is not None and self.was_reset():
            self.was_reset = None
            self.idle_rounds += 1
        return self.tracker.step + _MOST_IDLE_ROUNDS if self.idle_rounds == _MOST_IDLE_ROUNDS else None

    def backward_begins(self, backward: Backward) -> None:
        self.tracker.thread.phase = TRAINING
        if not backward.accumulates:
            return
        with self.lock:
            if self.tracker.infers_steps and self.counts_updates() and (step := self.next_step(None)) is not None:
                with_graph = self.with_graph
                self.tracker.begin(step)
                self.with_graph = with_graph
            self.had_backward = self.had_backward or bool(self.with_graph)
            self.has_trained = self.has_trained or self.had_backward

    def backward_ends(self, backward: Backward) -> None:
        if not backward.accumulates:
            return
        called, self.with_graph = self.with_graph, {}
        for model, was_in_train_mode in called.items():
            self.trained.add(model)
            (self.trains_in_train_mode.add if was_in_train_mode else self.trains_in_train_mode.discard)(model)
        if self.wishes.counts_updates and not self.has_updated:
            self.was_reset = _reset_detector(self.optimizers.live())

    def update_ends(self, update: Update) -> None:
        self.count(update.optimizer)

    def count(self, optimizer: Optimizer) -> None:
        """The optimizer has updated, or a loss scaler has skipped that."""
        with self.lock:
            self.tracker.thread.phase = TRAINING
            self.has_updated = self.has_trained = True
            self.was_reset = None
            self.updates[id(optimizer)] += 1
            self.updated_ids.update(self.optimizers.holding(optimizer).ids)
            if self.updates[id(optimizer)] > 1:
                self.lapsed.discard(optimizer)
                self.lapsed.update(self.awaited(None))
            self.leader_has_updated = self.leader_has_updated or optimizer not in self.lapsed

    def count_by_id(self, ids: set[int]) -> None:
        """These optimizers have had their turn, though they may have called no hook."""
        for optimizer in self.optimizers.live():
            if id(optimizer) in ids and id(optimizer) not in self.updates:
                self.count(optimizer)

    def step_ends(self) -> None:
        self.called, self.with_graph, self.updates, self.updated_ids = WeakSet(), {}, Counter(), set()
        self.leader_has_updated = self.had_backward = False

    def model_gone(self, model: Model) -> None:
        self.with_graph.pop(model, None)


def _reset_detector(optimizers: list[Optimizer]) -> Callable[[], bool] | None:
    """Gives a function that says whether a tensor with a gradient has lost that since, or has been changed."""
    for optimizer in optimizers:
        for position, tensor in enumerate(tensors_of(optimizer)):
            if tensor.grad is not None:
                holder, version = WeakSet([optimizer]), compat.version_of(tensor)
                return lambda: any(
                    tensor.grad is None or compat.version_of(tensor) != version
                    for optimizer in holder
                    for tensor in tensors_of(optimizer)[position : position + 1]
                )
    return None
