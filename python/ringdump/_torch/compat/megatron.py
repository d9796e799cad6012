"""The marks that Megatron puts on the plain tensors that it shards, and what they say of a layer's output."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from ringdump._torch.layouts import Cut


def _rank_and_size(module: nn.Module | None) -> tuple[int, int] | None:
    """In the layer's tensor-parallel group."""
    members = {} if module is None else vars(module)
    if members.get("parallel_mode", "") is None:  # Transformer Engine marks the weights of an unsplit layer too.
        return None
    if (group := members.get("tp_group")) is not None:
        is_torchs = isinstance(group, getattr(torch.distributed, "ProcessGroup", ()))
        return (group.rank(), group.size()) if is_torchs else None
    state: Any = sys.modules.get("megatron.core.parallel_state")
    if state is None or not state.model_parallel_is_initialized():
        return None
    size = state.get_tensor_model_parallel_world_size()
    size_for_experts = getattr(state, "get_expert_tensor_parallel_world_size", lambda: size)()
    return (state.get_tensor_model_parallel_rank(), size) if size_for_experts in (None, size) else None


def cut_of_parameter(tensor: Tensor, module: nn.Module | None) -> Cut | None:
    marks = vars(tensor)
    if not marks.get("tensor_model_parallel") or not 0 <= marks.get("partition_dim", -1) < tensor.dim():
        return None
    if marks.get("allreduce") is False or marks.get("partition_sizes"):  # Each rank has other experts, or sections.
        return None
    if module is not None and all(tensor is not getattr(module, name, None) for name in ("weight", "bias")):
        return None  # Such as the weights of all experts in one matrix, which is not cut as its marks say.
    found = _rank_and_size(module)
    if found is None or found[1] == 1:
        return None
    return Cut(marks["partition_dim"], *found, marks.get("partition_stride", 1))


def is_layer(module: nn.Module) -> bool:
    return "tp_group" in vars(module) or "tensor_model_parallel" in getattr(_weight_of(module), "__dict__", ())


def _weight_of(module: nn.Module) -> Tensor | None:
    return next((weight for name, weight in module._parameters.items() if name == "weight"), None)


def cuts_of_output(module: nn.Module) -> tuple[tuple[Cut, ...], int | None] | None:
    """For a layer's first output. With them comes its width, if it has these cuts only when it is not gathered."""
    members, weight = vars(module), _weight_of(module)
    if members.get("is_expert"):  # Its rows are the tokens that were routed here.
        return None
    if weight is None:  # An output layer that is given the embedding's weight.
        width, found = members.get("output_size_per_partition"), _rank_and_size(module)
        return ((Cut(-1, *found),), width) if "gather_output" in members and width and found and found[1] > 1 else None
    cut = cut_of_parameter(weight, module)
    if cut is None or weight.dim() != 2:
        return None
    if "vocab_start_index" in members:
        scatters = members.get("reduce_scatter_embeddings", False)
    elif cut.dim == 0:
        return (cut._replace(dim=-1),), weight.shape[0]
    elif (scatters := members.get("sequence_parallel")) is None:
        return None
    return ((Cut(0, cut.part, cut.parts),) if scatters else ()), None  # The sequence is the first dimension.
