"""The stages of a pipeline. Each is attached as a model, and those of one rank share the whole model's name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

from torch import Tensor, nn

from ringdump import _core
from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._torch.compat import pipelines
from ringdump._torch.compat.pipelines import Work
from ringdump._torch.model import Backward, Call, Model, Observer, Stage
from ringdump._torch.tree import Tree, class_name, unwrap


def stage_of(root: nn.Module, working: pipelines.Working | None) -> Stage | None:
    """The stage at work, if this is its module."""
    if working is None or unwrap(pipelines.module_of(working.stage)) is not root:
        return None
    stage = working.stage
    return Stage(stage.stage_index, pipelines.ranks_of(stage), id(pipelines.group_of(stage)))


def is_stage(module: nn.Module) -> bool:
    return stage_of(unwrap(module), pipelines.working_stage()) is not None


def whole_name(root: nn.Module) -> str:
    return pipelines.traced_model_name(root) or class_name(root)


def may_share_name(root: nn.Module, others: Sequence[Model]) -> bool:
    """Stages that each count their layers from 0 have other weights under one name."""
    names = {name for name, _, _ in Tree(root).members(compat.parameters_of)}
    return all(names.isdisjoint(weight.names) for other in others for weight in other.weights)


def siblings_of(stage: Stage, models: list[Model]) -> list[Model]:
    """The other stages of its pipeline on this rank."""
    staged = [(model, model.stage) for model in models if model.stage is not None]
    return [m for m, its in staged if (its.group, len(its.ranks)) == (stage.group, len(stage.ranks)) and its != stage]


def describe_call(call: Call) -> None:
    """Add what the pipeline says of a call, if one makes it."""
    if (working := pipelines.working_stage()) is None:
        return
    call.is_probe = working.work is Work.PROBE
    call.micro_batch = working.micro_batch
    call.lacks_backward = not working.stage.has_backward
    if (root := call.model.tree.root) is not None:
        call.stage = stage_of(root, working)


def describe_backward(backward: Backward) -> None:
    """A split backward is made of calls of `torch.autograd.grad`. Its first stands for the micro-batch's pass."""
    if (working := pipelines.working_stage()) is None:
        return
    backward.stage_module = pipelines.module_of(working.stage)
    if not backward.accumulates:
        backward.accumulates = working.work is Work.BACKWARD
        backward.is_second_half = working.work is Work.WEIGHTS


_listeners: list[Callable[[], object]] = []


def _telling_of_weights(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_and_tell(*args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        for listener in _listeners.copy():
            listener()
        return result

    return run_and_tell


@cache
def _weights_patch() -> Patch:
    return pipelines.patch_weights_half(_telling_of_weights)


@contextmanager
def hearing_second_halves(listener: Callable[[], object]) -> Iterator[None]:
    """The listener is called as each ends. It must be behind the guard."""
    with _weights_patch():
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.remove(listener)


class Halves(Observer):
    """The second half of a split backward runs some nodes of the first again, and so their hooks.

    Only the gradients that lead to weights alone are new there.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.taken: set[tuple[_core.Tap, int, int]] = set()
        self.in_second_half = False

    def hook_of(self, tap: _core.Tap) -> Callable[..., Any]:
        """It takes the arguments of `tap.hook_eager`."""
        if self.model.stage is None:
            return tap.hook_eager
        return partial(self.model.guard, self.take, tap)

    def take(self, tap: _core.Tap, step: int, call: int, gradient: Tensor | None, *attributes: Any) -> None:
        if gradient is not None and not (self.in_second_half and (tap, step, call) in self.taken):
            self.taken.add((tap, step, call))
            tap.hook_eager(step, call, gradient, *attributes)

    def backward_begins(self, backward: Backward) -> None:
        """A pipeline runs every forward under DDP's no_sync, and only its last backward without."""
        module = backward.stage_module
        is_own = module is not None and unwrap(module) is self.model.tree.root
        self.in_second_half = backward.is_second_half and is_own
        if is_own and isinstance(module, nn.parallel.DistributedDataParallel) and module.require_backward_grad_sync:
            self.model.why_partial = None

    def step_ends(self) -> None:
        self.taken.clear()
