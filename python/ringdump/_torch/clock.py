"""Which step a call of a model is in, and in which phase.

Where updates are counted, a step is one iteration of the training loop. The first optimizer to update is the
*leader*, and the steps count its updates. A step is over once that has updated, and the next one begins with the next
call that trains and is not for another optimizer. So what the loop does after its update belongs to the step.
Otherwise each call of a model begins a step, unless it is that model's first in the step, or a pipeline's later
micro-batch.

A second update of another optimizer in one iteration falls into the next step. If a generator is not updated in some
iteration, its first call of the next one still counts to that step. In a job that updates by other means than a
torch.optim.Optimizer, each backward pass ends a step. With no optimizer, each thread's call has its own step.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from weakref import WeakSet

import torch
from torch.optim import Optimizer

from ringdump._torch import compat
from ringdump._torch.model import Backward, Call, Holding, Model, Observer, Update, Way, Wishes
from ringdump._torch.optimizers import Optimizers, tensors_of
from ringdump._torch.resume import Resumption
from ringdump._torch.tensors import flatten
from ringdump._torch.tree import is_training
from ringdump._tracker import EVALUATION, PROBE, TRAINING, Tracker

# A job may clear its gradients a few times before an update, as sharpness-aware training does. One that has done so
# this often, and has made no update that we heard of, updates by other means or not at all. Likewise, an optimizer
# that has updated more often than this with no update of the leader's takes the lead.
_MOST_IDLE_ROUNDS = 3


class Clock(Observer):
    def __init__(self, tracker: Tracker, wishes: Wishes, optimizers: Optimizers, resumption: Resumption) -> None:
        self.tracker, self.wishes, self.optimizers, self.resumption = tracker, wishes, optimizers, resumption
        self.lock = threading.RLock()
        self.has_begun = self.has_had_graph = False  # A model has been called, and called with autograd.
        self.is_numbered = False  # Training has begun, with the number that the job's state gives it.
        self.has_trained = self.has_updated = False  # There has been a backward pass, and an update.
        self.trained: WeakSet[Model] = WeakSet()  # Those that a backward pass has followed.
        self.has_had_learner = False  # There has been such a model, though it may have died.
        self.trains_in_train_mode: WeakSet[Model] = WeakSet()  # At their last backward pass.
        self.leader: Callable[[], Optimizer | None] = lambda: None
        self.followers: list[weakref.ref[Optimizer]] = []  # The others that there were at the leader's last update.
        self.lapsed: WeakSet[Optimizer] = WeakSet()  # Those that have been waited for in vain.
        self.idle_rounds = 0
        self.was_reset: Callable[[], bool] | None = None  # Whether the last backward pass's gradients have been used.

        # In this step:
        self.called: WeakSet[Model] = WeakSet()
        self.in_graphs: WeakSet[Model] = WeakSet()  # Those that were called with autograd.
        self.with_graph: dict[Model, bool] = {}  # Called with autograd since the last backward; in train mode or not.
        self.updates: Counter[int] = Counter()  # By the id of the optimizer.
        self.leaders_updates = 0  # The leader may have died since.
        self.updated: list[Holding] = []  # What those hold.
        self.had_backward = False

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
        if self.has_had_learner and all(other.tree.root is None for other in self.trained):
            return True  # Those that learned are gone, as when the best is loaded for a test.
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
        if call.is_probe:
            call.phase = PROBE
            self.tracker.model_called(PROBE)
            return False
        has_graph = (torch.is_grad_enabled() or compat.in_custom_function()) and not call.lacks_backward
        with self.lock:
            call.is_evaluation = self.is_evaluation(call.model, has_graph)
            call.phase = self.phase_of(call, has_graph)
            call.is_whole_step = self.tracker.infers_steps and not self.counts_updates() and not self.is_aside(call)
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
                    self.in_graphs.add(call.model)
                    self.has_had_graph = True
                self.tracker.model_called(call.phase)
        return is_later

    def is_aside(self, call: Call) -> bool:
        """In a job that trains with no optimizer, evaluation is no step either."""
        return self.has_trained and call.phase != TRAINING

    def step_for(self, call: Call) -> int | None:
        now = self.tracker.step
        if not self.counts_updates():
            if self.is_aside(call):
                return None
            if self.wishes.counts_updates and call.phase == TRAINING and not self.has_had_graph:
                return 0  # What was evaluated before it shifts nothing.
            is_again = call.model in self.called and call.way is not Way.PARTS and not call.micro_batch
            return now + 1 if is_again else None if self.has_begun else now
        if not self.is_numbered and not self.has_trained:
            if call.phase != TRAINING and self.has_begun:
                return None
            self.is_numbered = call.phase == TRAINING
            first = self.resumption.first_step()
            return first if self.is_numbered else max(first - 1, 0)  # An evaluation belongs to the step before it.
        return self.next_step(call) if call.phase == TRAINING else None

    def pending(self) -> list[tuple[Optimizer, Holding]]:
        """The optimizers that have yet to update in this step."""
        followers = [optimizer for reference in self.followers if (optimizer := reference()) is not None]
        idle = [(o, self.optimizers.holding(o)) for o in followers if id(o) not in self.updates]
        updated_ids = {number for holding in self.updated for number in holding.ids} if idle else set()
        return [(optimizer, holding) for optimizer, holding in idle if updated_ids.isdisjoint(holding.ids)]

    def may_be_for(self, optimizer: Optimizer, holding: Holding, call: Call | None) -> bool:
        """Whether a call, or else a backward pass, may lead to the update of an optimizer that is pending."""
        has_run = not holding.models.isdisjoint(self.in_graphs)
        if call is None:
            return has_run or not holding.models
        if not any(call.model in updated.models for updated in self.updated):
            return has_run or call.model in holding.models
        if call.model in holding.models or call.way not in (Way.EAGER, Way.REPLICA):
            return (has_run or call.model in holding.models) and optimizer not in self.lapsed
        # The model has been updated. It is a critic if it is given a graph, and is only used if it is frozen for now.
        is_critic = any(tensor.requires_grad for _, tensor in flatten([call.args, call.kwargs]))
        weights = [weight.current() for weight in call.model.weights]
        return has_run and (is_critic or not any(weight is not None and weight.requires_grad for weight in weights))

    def next_step(self, call: Call | None) -> int | None:
        """Its number, if this step is over."""
        if self.updates:
            is_over = self.leaders_updates and not any(self.may_be_for(*other, call) for other in self.pending())
            return self.tracker.step + self.leaders_updates if is_over else None
        if self.has_updated or not self.had_backward:
            return None
        if self.idle_rounds >= _MOST_IDLE_ROUNDS:
            return None if call is None else self.tracker.step + 1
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
                self.in_graphs.update(with_graph)
            is_for_another = bool(self.updated) and any(self.may_be_for(*other, None) for other in self.pending())
            # The turns of several threads say nothing of what a pass is for.
            if is_for_another and not any(model.is_elsewhere() for model in self.optimizers.models):
                backward.spent = self.updated
            self.had_backward = self.had_backward or bool(self.with_graph)
            self.has_trained = self.has_trained or self.had_backward

    def backward_ends(self, backward: Backward) -> None:
        if not backward.accumulates:
            return
        called, self.with_graph = self.with_graph, {}
        for model, was_in_train_mode in called.items():
            self.trained.add(model)
            self.has_had_learner = True
            (self.trains_in_train_mode.add if was_in_train_mode else self.trains_in_train_mode.discard)(model)
        if self.wishes.counts_updates and not self.has_updated:
            self.was_reset = _reset_detector(self.optimizers.of_this_thread())

    def update_ends(self, update: Update) -> None:
        if update.is_first:
            self.count(update.optimizer)

    def update_is_hidden(self, update: Update) -> None:
        self.count(update.optimizer)

    def count(self, optimizer: Optimizer) -> None:
        """The optimizer has updated, or a loss scaler has skipped that."""
        with self.lock:
            self.tracker.thread.phase = TRAINING
            self.has_updated = self.has_trained = True
            self.was_reset = None
            holding = self.optimizers.holding(optimizer)
            self.updates[id(optimizer)] += 1
            if self.updates[id(optimizer)] == 1:
                self.updated.append(holding)
            if self.takes_the_lead(optimizer, holding):
                self.leader = weakref.ref(optimizer)
            if optimizer is self.leader():
                self.followers = [weakref.ref(other) for other in self.optimizers.live() if other is not optimizer]
                self.leaders_updates = self.updates[id(optimizer)]
                if self.leaders_updates > 1:
                    self.lapsed.update(other for other, _ in self.pending())

    def takes_the_lead(self, optimizer: Optimizer, holding: Holding) -> bool:
        """A later stage of the job may have another optimizer, for the same weights or for another model."""
        if (leader := self.leader()) is None:
            return True
        if id(leader) in self.updates:
            return False
        its = self.optimizers.holding(leader)
        is_retired = its.models.isdisjoint(self.in_graphs) or not set(its.ids).isdisjoint(holding.ids)
        return is_retired or self.updates[id(optimizer)] > _MOST_IDLE_ROUNDS

    def count_by_id(self, ids: set[int]) -> None:
        """These optimizers have had their turn, though they may have called no hook."""
        for optimizer in self.optimizers.live():
            if id(optimizer) in ids and id(optimizer) not in self.updates:
                self.count(optimizer)

    def step_ends(self) -> None:
        self.called, self.in_graphs, self.with_graph = WeakSet(), WeakSet(), {}
        self.updates, self.leaders_updates, self.updated, self.had_backward = Counter(), 0, [], False

    def model_gone(self, model: Model) -> None:
        self.with_graph.pop(model, None)


def _reset_detector(optimizers: list[Optimizer]) -> Callable[[], bool] | None:
    """Gives a function that says whether a tensor with a gradient has lost that since, or has been changed."""
    for optimizer in optimizers:
        for position, tensor in enumerate(tensors_of(optimizer)):
            if tensor.grad is not None:
                holder, version, thread = WeakSet([optimizer]), compat.version_of(tensor), threading.get_ident()
                return lambda: (
                    thread == threading.get_ident()
                    and any(
                        tensor.grad is None or compat.version_of(tensor) != version
                        for optimizer in holder
                        for tensor in tensors_of(optimizer)[position : position + 1]
                    )
                )
    return None
