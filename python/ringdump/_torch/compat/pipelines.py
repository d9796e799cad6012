"""The private names of torch.distributed.pipelining. A stage does not mark its module, so the call stack shows it."""

import re
import sys
from collections.abc import Callable
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from ringdump._patch import Patch

_HOME = "torch.distributed.pipelining.stage"
_WEIGHTS_METHOD = "backward_weight_one_chunk"


class Work(Enum):
    """What a stage is doing."""

    FORWARD = auto()
    BACKWARD = auto()  # All of a micro-batch's, or the half that gives the gradients of the stage's inputs.
    WEIGHTS = auto()  # The other half.
    PROBE = auto()  # It runs its module for no micro-batch, to learn its shapes.


_WORK_OF_METHOD = {
    "forward_one_chunk": Work.FORWARD,
    "backward_one_chunk": Work.BACKWARD,
    _WEIGHTS_METHOD: Work.WEIGHTS,
}


class Working(NamedTuple):
    stage: Any
    work: Work
    micro_batch: int | None = None  # Of a forward.


def working_stage() -> Working | None:
    """The stage that this thread is in."""
    home = sys.modules.get(_HOME)
    base = getattr(home, "_PipelineStageBase", None)
    if base is None:
        return None
    members, found = vars(home), None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is members and isinstance(stage := frame.f_locals.get("self"), base):
            if (work := _WORK_OF_METHOD.get(frame.f_code.co_name)) is not None:
                return Working(stage, work, frame.f_locals.get("fwd_chunk_id"))
            found = Working(stage, Work.PROBE)
        frame = frame.f_back
    return found


def module_of(stage: Any) -> nn.Module:
    return stage.submod


def group_of(stage: Any) -> Any:
    return torch.distributed.group.WORLD if stage.group is None else stage.group


def ranks_of(stage: Any) -> tuple[int, ...]:
    """The global rank of each stage of its pipeline."""
    members = torch.distributed.get_process_group_ranks(group_of(stage))
    return tuple(members[stage.stage_index_to_group_rank[index]] for index in range(stage.num_stages))


def patch_weights_half(wrap: Callable[[Any], Any]) -> Patch:
    """The method takes the stage first. It may assign to `.grad` itself, which calls no hook."""
    return Patch(sys.modules[_HOME]._PipelineStageBase, _WEIGHTS_METHOD, wrap)


# The stages that `pipeline()` traces.


def _is_traced(module: nn.Module) -> bool:
    return type(module).__module__ == "torch.export.unflatten"


def _short_name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]


def traced_class_name(module: nn.Module) -> str | None:
    """That of the module which this one was traced from."""
    kind = vars(module).get("_ty") if _is_traced(module) else None
    return None if kind is None else _short_name(kind)


def traced_model_name(root: nn.Module) -> str | None:
    """The class of the model that this stage was cut from."""
    if not isinstance(root, torch.fx.GraphModule):
        return None
    graphs = [root.graph, *(part.graph for part in nn.Module.modules(root) if _is_traced(part))]
    stacks = (node.meta.get("nn_module_stack") or {} for graph in graphs for node in graph.nodes)
    return next((_short_name(kind) for stack in stacks for path, kind in stack.values() if path == ""), None)


def name_before_tracing(module: nn.Module, name: str) -> str:
    """Tracing makes a module of each further call of one, such as "act@1"."""
    return re.sub(r"@\d+", "", name) if _is_traced(module) else name
