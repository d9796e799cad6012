"""Knowing a job's optimizers, what each of them holds, and when each updates the weights."""

import itertools
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ringdump._open_dumpers import is_replaying
from ringdump._torch import compat, ops
from ringdump._torch.model import Holding, Model, Piece, Update, Weight
from ringdump._torch.tracing import graph_takes_ops, is_compiling_to_run

Listener = Callable[[Update], None]

HIDDEN_UPDATE = "an optimizer that must stay within one compiled graph shows neither its gradients nor its updates"


@compat.outside_graph
def _eagerly(guard: Callable[..., Any], *arguments: object) -> Any:
    """Torch's own optimizers break the graph just before and after their work, so this changes none of their graphs."""
    return guard(*arguments)


def optimizers_in(given: object) -> list[Optimizer]:
    """From the argument `optimizer`. The wrappers of accelerate and Lightning hold the one that does the work."""
    found = []
    for item in given if isinstance(given, Iterable) else [] if given is None else [given]:
        while isinstance(inner := getattr(item, "optimizer", None), Optimizer) and inner is not item:
            item = inner
        if not isinstance(item, Optimizer):
            raise TypeError(f"optimizer is one torch.optim.Optimizer or several, not a {type(item).__name__}")
        found.append(item)
    return found


def tensors_of(optimizer: Optimizer) -> list[Tensor]:
    return list(itertools.chain.from_iterable(group["params"] for group in getattr(optimizer, "param_groups", ())))


def groups_at_work(optimizer: Optimizer) -> list[dict[str, Any]]:
    """A container may have groups of its own, whose rates no scheduler sets. Those of the optimizers in it count."""
    members: list[Any] = [value if isinstance(value, list | tuple) else [value] for value in vars(optimizer).values()]
    inner = [x for x in itertools.chain(*members) if isinstance(x, Optimizer) and x is not optimizer]
    holders = {id(tensor): group for each in inner for group in each.param_groups for tensor in group["params"]}
    return [holders.get(id(next(iter(group["params"]), None)), group) for group in optimizer.param_groups]


def _masters_among(tensors: list[Tensor], weights: dict[int, tuple[Model, Weight]]) -> dict[int, tuple[Model, Weight]]:
    """The weight of each master, by the master's id.

    A master is a wider copy of a parameter, which the optimizer holds in its place. Nothing links the two, so they are
    matched by their shapes, in order.
    """
    strangers = [tensor for tensor in tensors if id(tensor) not in weights and tensor.element_size() >= 4]
    held = set(map(id, tensors))
    waiting: defaultdict[torch.Size, deque[tuple[Model, Weight]]] = defaultdict(deque)
    for key, (model, weight) in weights.items() if strangers else ():
        own = weight.current()
        if own is not None and id(own) == key and key not in held and own.requires_grad and own.element_size() < 4:
            waiting[own.shape].append((model, weight))
    return {id(tensor): waiting[tensor.shape].popleft() for tensor in strangers if waiting[tensor.shape]}


class _Stepping(threading.local):
    """The step that runs on this thread."""

    def __init__(self) -> None:
        self.running: list[int] = []  # A wrapper or a subclass steps another within its own step.
        self.stepped: WeakSet[Optimizer] = WeakSet()  # So far.
        self.keywords: dict[str, Any] = {}
        self.late_handle: RemovableHandle | None = None


class Optimizers:
    """Follows the given optimizers, and any other that holds a parameter of a model. It keeps none of them alive."""

    def __init__(
        self,
        guard: Callable[..., Any],
        given: list[Optimizer],
        everyones: "WeakSet[Optimizer] | None",
        is_thorough: bool,
    ) -> None:
        """With `everyones`, every optimizer is the job's. `is_thorough` also watches tensors that are in no model."""
        self.guard, self.is_thorough = guard, is_thorough
        self.follows_all, self.finds_them = everyones is not None, not given
        self.known = WeakSet(given) if everyones is None else everyones
        self.models: list[Model] = []
        self.weights: dict[int, tuple[Model, Weight]] | None = None  # By the id of the tensor.
        self.pieces: dict[int, list[tuple[Model, Weight]]] = {}  # By the id of their holder. It is made with `weights`.
        self.holdings: WeakKeyDictionary[Optimizer, Holding] = WeakKeyDictionary()
        self.numbers: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        self.ranks: WeakKeyDictionary[Optimizer, tuple[int, str, str]] = WeakKeyDictionary()
        self.numbering = threading.RLock()
        self.handles: list[RemovableHandle] = []
        self.stepping = _Stepping()

    def listen(self, begins: Listener, ends: Listener, is_hidden: Listener, describe: Callable[..., None]) -> None:
        self.begins, self.ends, self.is_hidden, self.describe = begins, ends, is_hidden, describe
        self.id, _ = ops.register(self)
        self.handles.append(register_optimizer_step_pre_hook(self.before_step))
        self.handles.append(register_optimizer_step_post_hook(self.after_step))

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
        self.stop_waiting()

    # What they hold.

    def models_changed(self, models: list[Model]) -> None:
        self.models, self.weights, self.holdings = models, None, WeakKeyDictionary()

    def live(self) -> list[Optimizer]:
        """In an order that is the same in every run: the larger first, and then by their first weights."""
        references = self.known.data.copy()  # type: ignore[attr-defined]  # In one go, since other threads add to it.
        optimizers = [optimizer for reference in references if (optimizer := reference()) is not None]
        if len(optimizers) > 1:  # A wrapper ties with the one whose tensors it has. It comes first, as its step does.
            optimizers.sort(key=lambda o: (self.rank_of(o), type(o).__module__.startswith("torch."), type(o).__name__))
        return optimizers

    def rank_of(self, optimizer: Optimizer) -> tuple[int, str, str]:
        if optimizer not in self.ranks:
            tensors, own = tensors_of(optimizer), self.weights_by_id()
            weight = next((own[id(tensor)][1] for tensor in tensors if id(tensor) in own), None)
            self.ranks[optimizer] = (-len(tensors), weight.model_name, weight.name) if weight else (0, "", "")
        return self.ranks[optimizer]

    def of_this_thread(self) -> list[Optimizer]:
        """Those whose gradients may be read now. One that has not shown its thread may soon begin on another."""
        return [optimizer for optimizer in self.live() if self.is_of_this_thread(optimizer)]

    def is_of_this_thread(self, optimizer: Optimizer) -> bool:
        if called := [model for model in self.holding(optimizer).models if model.was_called]:
            return not any(model.is_elsewhere() for model in called)
        return optimizer in self.stepping.stepped

    def number_of(self, optimizer: Optimizer) -> int:
        """The lowest that no other living optimizer has. A wrapper shares that of the one whose tensors it has."""
        with self.numbering:
            if optimizer not in self.numbers:
                ids, taken = set(map(id, tensors_of(optimizer))), set(self.numbers.values())
                alike = (n for other, n in self.numbers.items() if set(map(id, tensors_of(other))) == ids)
                self.numbers[optimizer] = next(itertools.chain(alike, (n for n in itertools.count() if n not in taken)))
            return self.numbers[optimizer]

    def first_group_of(self, optimizer: Optimizer) -> int:
        """The groups of all the optimizers are numbered in one row."""
        with self.numbering:
            own = self.number_of(optimizer)
            return sum({n: len(other.param_groups) for other, n in self.numbers.items() if n < own}.values())

    def weights_by_id(self) -> dict[int, tuple[Model, Weight]]:
        if self.weights is None:
            found: dict[int, tuple[Model, Weight]] = {}
            pieces: dict[int, list[tuple[Model, Weight]]] = {}
            for model in self.models:
                for weight in model.weights:
                    if weight.flat is None:
                        if (tensor := weight.current()) is not None:
                            found.setdefault(id(tensor), (model, weight))
                    elif (holder := weight.flat.holder()) is not None:
                        pieces.setdefault(id(holder), []).append((model, weight))
            self.weights, self.pieces = found, pieces
        return self.weights

    def holding(self, optimizer: Optimizer, tensors: list[Tensor] | None = None) -> Holding:
        tensors = tensors_of(optimizer) if tensors is None else tensors
        holding, ids = self.holdings.get(optimizer), list(map(id, tensors))
        if holding is None or holding.ids != ids:
            holding = self.holdings[optimizer] = self.look_into(optimizer, tensors)
        return holding

    def look_into(self, optimizer: Optimizer, tensors: list[Tensor]) -> Holding:
        own = self.weights_by_id()
        masters = _masters_among(tensors, own)
        holding = Holding(list(map(id, tensors)), [], [], set(masters), set())
        engines = [(model, model.engine) for model in self.models if model.engine is not None]
        holding.models.update(model for model, engine in engines if engine.optimizer() is optimizer)
        for number, group in enumerate(getattr(optimizer, "param_groups", ())):
            for position, tensor in enumerate(group["params"]):
                model, weight = own.get(id(tensor)) or masters.get(id(tensor)) or (None, None)
                if model is not None:
                    holding.models.add(model)
                elif id(tensor) in self.pieces:
                    self.add_pieces(holding, tensor)
                elif self.is_thorough and not engines and not compat.is_flat_parameter(tensor):
                    weight, holding.has_strays = self.stray(optimizer, group, number, position), True
                holding.weights.append(weight)
                holding.groups.append(number)
        return holding

    def add_pieces(self, holding: Holding, holder: Tensor) -> None:
        for model, weight in self.pieces[id(holder)]:
            if weight.flat is not None and weight.flat.holder() is holder:
                holding.models.add(model)
                holding.pieces.append(Piece(weight, weight.flat, len(holding.weights)))

    def stray(self, optimizer: Optimizer, group: dict[str, Any], number: int, position: int) -> Weight:
        """A tensor that is in no model has its optimizer for one."""
        kind, ordinal = type(optimizer).__name__, self.number_of(optimizer)
        names = group.get("param_names") or ()
        name = names[position] if position < len(names) else f"param_groups.{number}.params.{position}"
        return Weight(f"{kind}-{ordinal + 1}" if ordinal else kind, {name: kind}, None, "")

    def follows(self, optimizer: Optimizer) -> bool:
        if is_replaying():
            return False
        if optimizer not in self.known:
            tensors, own = tensors_of(optimizer), self.weights_by_id()
            if (
                self.follows_all
                or not own.keys().isdisjoint(map(id, tensors))
                or not self.pieces.keys().isdisjoint(map(id, tensors))
                or (self.finds_them and 0 < len(tensors) == len(_masters_among(tensors, own)))
            ):
                self.known.add(optimizer)
        return optimizer in self.known

    # Their steps. `args` begins with the optimizer.

    @compat.entry
    def before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_compiling():
            return self.guard(self.step_begins, optimizer, args, kwargs)
        if is_compiling_to_run() and compat.graph_may_break_for(type(optimizer)):
            return _eagerly(self.guard, self.step_begins, optimizer, args, kwargs)
        return None

    @compat.entry
    def after_other_hooks(self, optimizer: Optimizer, *arguments: object) -> None:
        if not is_compiling():
            self.guard(self.tell, self.begins, optimizer)
        elif is_compiling_to_run() and compat.graph_may_break_for(type(optimizer)):
            _eagerly(self.guard, self.tell, self.begins, optimizer)

    @compat.entry
    def after_step(self, optimizer: Optimizer, *arguments: object) -> None:
        if not is_compiling():
            self.guard(self.step_ended, optimizer)
        elif is_compiling_to_run() and compat.graph_may_break_for(type(optimizer)):
            _eagerly(self.guard, self.step_ended, optimizer)
        elif is_compiling_to_run() and graph_takes_ops():
            torch.ops.ringdump.updated(self.id, id(optimizer))

    def stepped_in_graph(self, optimizer_id: int) -> None:
        for optimizer in self.live() if not is_replaying() else ():
            if id(optimizer) == optimizer_id:
                self.tell(self.is_hidden, optimizer)

    def tell(self, listener: Listener, optimizer: Optimizer) -> None:
        tensors = tensors_of(optimizer)
        update = Update(optimizer, self.holding(optimizer, tensors), tensors, groups_at_work(optimizer))
        self.describe(update, self.stepping.keywords if listener is self.begins else None)
        listener(update)

    def step_begins(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.follows(optimizer):
            return None
        if self.stepping.running:  # Torch calls no hook after an exception.
            del self.stepping.running[compat.optimizer_steps_running(sys._getframe()) - 1 :]
        self.stepping.running.append(id(optimizer))
        self.stepping.stepped.add(optimizer)
        if len(self.stepping.running) > 1:
            return None
        self.stop_waiting()
        self.stepping.keywords = kwargs
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if callable(closure):

            @compat.entry
            def run_and_tell() -> Any:
                loss = closure()
                self.guard(self.tell, self.begins, optimizer)
                return loss

            if len(args) > 1:
                return (args[0], run_and_tell, *args[2:]), kwargs
            return args, kwargs | {"closure": run_and_tell}
        if compat.has_step_pre_hooks(optimizer):  # They come after this one, and may change the gradients.
            self.stepping.late_handle = Optimizer.register_step_pre_hook(optimizer, self.after_other_hooks)
        else:
            self.tell(self.begins, optimizer)
        return None

    def step_ended(self, optimizer: Optimizer) -> None:
        if not self.follows(optimizer):
            return
        del self.stepping.running[-1:]
        if not self.stepping.running:
            self.stop_waiting()
            self.stepping.keywords = {}
            self.tell(self.ends, optimizer)

    def stop_waiting(self) -> None:
        handle, self.stepping.late_handle = self.stepping.late_handle, None
        if handle is not None:
            handle.remove()
