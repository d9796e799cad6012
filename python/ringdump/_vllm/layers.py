"""Where the output of one of vLLM's tensor-parallel layers lies in its whole."""

import itertools
import json

from torch import Tensor, nn
from vllm.model_executor.layers.linear import ColumnParallelLinear

from ringdump._torch.places import Part


class _Columns:
    """A fused layer has several blocks of columns, such as Q, K and V. Each rank has its share of each."""

    def __init__(self, widths: list[int], rank: int, ranks: int) -> None:
        starts = itertools.accumulate([0, *widths[:-1]])
        self.spans = [[start * ranks + rank * width, width] for start, width in zip(starts, widths, strict=True)]
        self.width, self.ranks = sum(widths), ranks

    def part(self, tensor: Tensor) -> Part | None:
        if tensor.shape[-1:] != (self.width,):  # The layer has gathered it.
            return None
        rows, columns = tensor.shape[:-1], self.spans if len(self.spans) > 1 else self.spans[0][0]
        return Part(json.dumps({"shape": [*rows, self.width * self.ranks], "offset": [*[0] * len(rows), columns]}))


def output_of(module: nn.Module) -> _Columns | None:
    if not isinstance(module, ColumnParallelLinear) or module.tp_size == 1:
        return None
    if getattr(module, "num_kv_head_replicas", 1) > 1:  # Several ranks have the same keys.
        return None
    return _Columns(module.output_partition_sizes, module.tp_rank, module.tp_size)
