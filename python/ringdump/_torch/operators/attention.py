"""What the fused attention kernels write of the tensors that they pass from their forward to their backward.

The rest is padding, or is as `empty` left it. Tensors are known by their names in the operator's schema.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ringdump._torch import compat

LOG_SUM_EXP = {"logsumexp", "log_sumexp", "softmax_logsumexp"}  # It is infinite in a row that has no key to attend to.
_RANDOM_STATE = {"philox_seed", "philox_offset", "rng_state"}


def is_fused(schema: Any) -> bool:
    return any(item.name in LOG_SUM_EXP for item in (*schema.arguments, *schema.returns))


def written_part(operator: str, name: str, tensor: Tensor, given: Mapping[str, Any]) -> Tensor | None:
    """`given` has the call's arguments by name. The result is `tensor` itself if all of it is written."""
    # Flash attention's backward takes `unused` in place of an offset. A real offset is signed.
    if name in ("unused", "debug_attn_mask") or (name == "philox_offset" and tensor.dtype == torch.uint64):
        return None
    if name in _RANDOM_STATE:
        return tensor if given.get("dropout_p") else None
    if name not in LOG_SUM_EXP or "efficient" not in operator:
        return tensor
    if given.get("cu_seqlens_q") is not None:  # Each sequence has its own length, which only the device knows.
        return None
    queries = given["query"].shape[-2 if operator.startswith("_scaled_dot_product") else 1]
    if tensor.shape[-1] <= queries:
        return tensor
    with compat.unseen():
        return tensor.narrow(-1, 0, queries)
