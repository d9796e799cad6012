"""Whether an optimizer makes up for the rounding of narrow weights. Each sign is a tensor, so nothing waits."""

from collections.abc import Iterator

import torch
from torch import Tensor

_FITTING_SHARE = 0.995
_LEAST_MEAN_RESIDUAL = 0.1  # In units of the last place. Residuals are spread evenly up to a half.
_LEAST_KEPT_MOTION = 0.5


def _keeps_residuals(state: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """As Kahan's summation does. A weight that has just moved is left with less than a unit of its last place.

    Other state has no such bound, since the weights that move are those near zero, whose units are the smallest.
    """
    exponents = torch.maximum(before.abs(), after.abs()).float().clamp(min=1e-30).log2().floor()
    residuals = state.float().abs() / (exponents.exp2() * torch.finfo(after.dtype).eps)
    moved = before != after
    fits = ((residuals <= 1.01) & moved).sum() >= _FITTING_SHARE * moved.sum()
    return fits & ((residuals.clamp(max=1) * moved).sum() > _LEAST_MEAN_RESIDUAL * moved.sum())


def _rounds_at_random(before: Tensor, after: Tensor) -> Tensor:
    """Then large weights move as far as small ones, on average. Rounding to the nearest leaves them where they are."""
    sizes, motion = before.float().abs(), (after.float() - before.float()).abs()
    is_large = sizes > sizes.mean()
    return (motion * is_large).sum() > _LEAST_KEPT_MOTION * motion.sum() * is_large.float().mean()


def _signs(before: Tensor, after: Tensor, states: list[Tensor]) -> Iterator[Tensor]:
    yield _rounds_at_random(before, after)
    for state in states:
        if state.dtype == torch.int16:  # It has the lower half of each weight's 32 bits.
            yield state.any()
        elif state.is_floating_point():
            yield _keeps_residuals(state, before, after)
            if state.element_size() > after.element_size():
                yield (state.to(after.dtype) == after).all()


def signs_of_compensation(before: Tensor, after: Tensor, states: list[Tensor]) -> Tensor:
    """All are samples of the same elements of some matrices. `states` has each tensor that the optimizer keeps."""
    return torch.stack(list(_signs(before, after, states))).to(torch.uint8)
