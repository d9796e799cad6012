"""What the observers of a job are told: its models and their weights, and the events of its life."""

import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.compat import flat, fsdp2
from ringdump._torch.rows import Rows
from ringdump._torch.tree import Tree, descendants, own_parameters
from ringdump._tracker import TRAINING, Tracker


@dataclass(frozen=True)
class Storing:
    """How much of a module's tensors is stored. See stored.py."""

    padding: bool = True
    dtype: torch.dtype | None = None
    functions: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # By a pattern of modules' names.


@dataclass
class Wishes:
    """What the user has asked for. The config may add to it while the job runs."""

    kinds: set[str]
    root_kinds: set[str]  # These are for the model itself alone.
    operators: bool
    counts_updates: bool  # A step is an update, and evaluation is labelled.
    asked_for_updates: bool
    everything: bool  # Even modules that the config does not select get hooks.
    armed: int = 0
    storing: Storing = field(default_factory=Storing)


class Weight:
    """One parameter, under all of its names. It is looked up afresh each time, as sharding and surgery replace it."""

    def __init__(self, model_name: str, names: dict[str, str], module: nn.Module | None, attribute: str) -> None:
        """`names` has the type of its holder under each name. One that only an optimizer holds has no module."""
        self.model_name, self.names, self.attribute = model_name, names, attribute
        self.name, self.op_type = next(iter(names.items()))
        self.module: Callable[[], nn.Module | None] = (lambda: None) if module is None else weakref.ref(module)
        self.is_stray = module is None
        self.shard: fsdp2.Shard | None = None
        self.flat: flat.Flat | None = None  # If FSDP1 or DeepSpeed keeps it.

    def current(self) -> Tensor | None:
        module = self.module()
        if module is None:
            return None
        table = compat.parameters_of(module)
        tensor = table[self.attribute] if self.attribute in table else vars(module).get(self.attribute)
        return tensor if self.shard is None else self.shard.instead_of(tensor)


@dataclass(frozen=True)
class Stage:
    """A model's place in a pipeline."""

    index: int
    ranks: tuple[int, ...]  # The rank of each stage.
    group: int  # The id of the pipeline's process group.

    def has_models_own(self, side: str) -> bool:
        """Whether its "input" or its "output" is the whole model's."""
        return self.index == (0 if side == "input" else len(self.ranks) - 1)


class Model:
    """One attached model. It holds none of the model's modules or tensors."""

    def __init__(self, tracker: Tracker, wishes: Wishes, root: nn.Module, name: str) -> None:
        self.tracker, self.wishes, self.name = tracker, wishes, name
        self.guard = partial(compat.guard, tracker.failed)
        self.gate = _core.Gate()
        self.rows = Rows(tracker, name, self.gate)
        self.attachment_name = "modules"  # The run stores its tree under this name.
        self.weights: list[Weight] = []
        self.stage: Stage | None = None
        self.root_kinds = wishes.root_kinds
        self.thread: threading.Thread | None = threading.current_thread()  # The last that attached or called it.
        self.was_called = False
        self.is_gone = False  # Whoever adds hooks asks this afterwards, since another thread may close the dumper.
        self.is_reduced = False  # DDP or FSDP is known to sum its gradients between ranks.
        self.wrapper: Callable[[], nn.Module | None] = lambda: None  # FSDP1's or DeepSpeed's, which calls it.
        self.engine: flat.Engine | None = None
        self.why_partial: str | None = None  # Why its next backward pass will not give what the optimizer gets.
        self.read(root)

    def is_elsewhere(self) -> bool:
        """Whether it trains on another thread. Autograd sets `.grad` without the GIL, so reading that could crash."""
        return self.thread not in (None, threading.current_thread()) and self.thread.is_alive()

    def read(self, root: nn.Module) -> None:
        self.tree = Tree(root)
        found: dict[int, tuple[nn.Module, str, dict[str, str]]] = {}
        for prefix, module in self.tree.modules:
            for attribute, value in own_parameters(module):
                names = found.setdefault(id(value), (module, attribute, {}))[2]
                names[f"{prefix}.{attribute}" if prefix else attribute] = self.tree.types[prefix]
        old = {(id(weight.module()), *weight.names): weight for weight in self.weights}
        weights, shards = [], self.guard(fsdp2.shards) or {}
        for module, attribute, names in found.values():
            weights.append(old.get((id(module), *names)) or Weight(self.name, names, module, attribute))
            weights[-1].shard = shards.get((id(module), attribute))
        self.weights = weights
        self.guard(self.find_flat_weights, root)

    def find_flat_weights(self, root: nn.Module) -> None:
        wrapper = self.wrapper()
        in_fsdp1 = flat.in_fsdp1(descendants(root if wrapper is None else wrapper))
        for weight in self.weights:
            if (own := weight.current()) is not None:
                key = id(weight.module()), weight.attribute
                weight.flat = in_fsdp1.get(key) or flat.in_deepspeed(self.engine, own)

    def meet_wrapper(self, given: nn.Module | None = None) -> bool:
        """Look for it among the model's callers, unless it is given. Returns whether there is a new one."""
        root = self.tree.root
        if root is None or self.wrapper() is not None or not flat.may_have_wrapper(root):
            return False
        for wrapper in flat.calling_wrappers() if given is None else [given]:
            if (flat.is_engine(wrapper) or flat.is_fsdp1(wrapper)) and any(x is root for x in descendants(wrapper)):
                self.wrapper = weakref.ref(wrapper)
                self.engine = flat.Engine(wrapper) if flat.is_engine(wrapper) else None
                self.find_flat_weights(root)
                return True
        return False


class Way(Enum):
    """How a model comes to run."""

    EAGER = auto()
    REPLICA = auto()  # As the replicas of nn.DataParallel.
    COMPILED = auto()  # Within compiled code, so its arguments are not known.
    PARTS = auto()  # Its modules are called without it.
    UNSEEN = auto()  # Within a transform or a trace, whose tensors must be left alone.


@dataclass
class Call:
    model: Model
    way: Way
    module: nn.Module | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    why_unseen: str = ""
    phase: int = TRAINING
    is_evaluation: bool = False  # It is true even where phases are not labelled.
    is_whole_step: bool = False  # Steps are calls, as in inference.
    is_selected: bool = False  # Its step is.
    replicas: int = 1

    # If a pipeline makes the call:
    stage: Stage | None = None  # It is None unless the model is the stage's own module.
    micro_batch: int | None = None
    is_probe: bool = False
    lacks_backward: bool = False


@dataclass
class Backward:
    roots: tuple[Any, ...]
    seeds: tuple[Any, ...]
    options: dict[str, Any]  # Keywords of `torch.autograd.backward`.
    accumulates: bool  # It is False for `torch.autograd.grad`.
    is_second_half: bool = False  # A pipeline has split the pass, and this part is for the weights.
    stage_module: nn.Module | None = None  # That of the pipeline's stage which runs the pass, with its wrappers.
    result: object = None
    reached: list[Model] = field(default_factory=list)  # Those whose parameters got a gradient.
    # What has been updated in this step, if the pass is for another optimizer. No optimizer gets those gradients.
    spent: list["Holding"] = field(default_factory=list)


class Piece(NamedTuple):
    """A weight within one of an optimizer's tensors."""

    weight: Weight
    flat: flat.Flat
    position: int  # That of its holder among them.


@dataclass
class Holding:
    """What an optimizer holds. The lists have an item for each of its tensors, in order."""

    ids: list[int]
    weights: list[Weight | None]  # It is None for a tensor that is not watched, or that has pieces.
    groups: list[int]
    masters: set[int]  # The ids of the tensors that are wider copies of their weights.
    models: set[Model]
    has_strays: bool = False
    pieces: list[Piece] = field(default_factory=list)


@dataclass
class Update:
    optimizer: Optimizer
    holding: Holding
    tensors: list[Tensor]
    groups: list[dict[str, Any]]
    unchanged_gradients: int = 0  # So many are known to be as the last backward pass left them.

    # DeepSpeed makes one update in several parts, each with some of the tensors. `groups` has those of all parts.
    is_first: bool = True
    is_last: bool = True
    factor: float | None = None  # The optimizer multiplies the gradients by this.

    def gradient_of(self, piece: Piece) -> Tensor | None:
        gradient = self.tensors[piece.position].grad
        if gradient is None:
            return None
        with compat.unseen():
            return piece.flat.cut(gradient) if self.factor is None else piece.flat.cut(gradient) * self.factor


class Observer:
    """One concern of an attached job. Each method is called behind the guard, in the order of the job's list."""

    def model_changed(self, model: Model) -> None:
        """The model is new, or its modules or the wishes have changed."""

    def call_begins(self, call: Call) -> None:
        """The call's step has begun, and its pre-hooks have yet to run."""

    def call_ends(self, call: Call, output: object) -> None:
        """`output` is None after an exception. A call of the parts has no end."""

    def parts_run(self, model: Model, announce: Callable[[object], bool]) -> None:
        """The model's modules are called without it. `announce(part)` gives such a call its step before it begins."""

    def backward_begins(self, backward: Backward) -> None:
        """This is for the outermost pass alone."""

    def backward_ends(self, backward: Backward) -> None:
        """DDP and FSDP have finished by now. After an exception this is not called."""

    def update_begins(self, update: Update) -> None:
        """The optimizer's closure, if it has one, has run."""

    def update_ends(self, update: Update) -> None:
        """After an exception this is not called."""

    def update_is_hidden(self, update: Update) -> None:
        """In place of those two, within a compiled graph. The weights and gradients may be as before it or as after."""

    def step_began(self) -> None:
        """The program has begun a step itself."""

    def step_rests(self) -> None:
        """A trainer says that the step's work is done. Its evaluation is no part of the step."""

    def step_ends(self) -> None:
        """The next step is about to begin, or the dumper to close."""

    def job_failed(self) -> None:
        """An exception of the job's is in flight."""

    def model_gone(self, model: Model) -> None:
        """The model has died or been detached. What was put on it must come off."""

    def close(self) -> None:
        """Every model is gone by now."""
