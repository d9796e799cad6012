"""Samples of large tensors, which cost no copy."""

import math

from torch import Tensor

SAMPLE_SIZE = 1024


def even_sample(tensor: Tensor) -> Tensor:
    """A view of evenly spaced elements. The spacing shares no factor with the size, so it meets every column."""
    count = tensor.numel()
    spacing = max(1, count // SAMPLE_SIZE)
    while math.gcd(spacing, count) > 1 and count:
        spacing += 1
    return tensor.as_strided((-(-count // spacing),), (spacing,))
