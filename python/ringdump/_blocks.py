"""Join the blocks of an array that this process's devices hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def join(blocks: Mapping[tuple[int, ...], Any], shape: Sequence[int]) -> tuple[Any, dict[str, Any]]:
    """Returns one array, and the `shard` attribute that places it in the whole `shape`.

    `blocks` maps offsets to arrays that do not overlap. Raises ValueError if they leave a gap.
    """
    starts = [min(offset[axis] for offset in blocks) for axis in range(len(shape))]
    ends = [max(offset[axis] + block.shape[axis] for offset, block in blocks.items()) for axis in range(len(shape))]
    sizes = [end - start for start, end in zip(starts, ends, strict=True)]
    if sum(block.size for block in blocks.values()) != math.prod(sizes):
        raise ValueError("the shards in this process are not one slice of the array")
    joined = np.empty(sizes, next(iter(blocks.values())).dtype)
    for offset, block in blocks.items():
        places = zip(offset, starts, block.shape, strict=True)
        joined[tuple(slice(at - start, at - start + size) for at, start, size in places)] = block
    return joined, {"shape": list(shape), "offset": starts}
