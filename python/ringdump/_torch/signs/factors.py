"""Whether the matrix that a product takes in a weight's place follows that weight.

A quantised or merged copy may be cut off from autograd, while the gradient goes to the weight by another way. The
product still saves its *factor* for the backward pass. So this keeps a sample of the factor and one of the weight, and
compares both with later ones. A factor that is the weight's own memory needs no sample.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ringdump._torch import compat
from ringdump._torch.model import Weight
from ringdump._torch.samples import even_sample

_LONGEST_DERIVATION = 8  # In nodes from a weight to its factor.
_ROUNDING = 1e-4  # Of a factor's norm. `w + (copy - w).detach()` is not exactly the copy.
_FOLLOWED_SHARE = 0.01  # Of the weight's motion. A sum of a large base and the weight follows all of it.
# The angle by which a sample has turned, times its size. A third of this many signs change, so even a factor of one
# bit for each element has to show that.
_LEAST_TURN = 48


class _Samples(NamedTuple):
    """Each tensor has a row for each weight of a group."""

    factors: Tensor
    weights: Tensor
    updates: int  # So many had been made when they were taken.


def _sole_leaf(node: Any, nodes_left: int = _LONGEST_DERIVATION) -> Tensor | None:
    """The leaf that this node's result is made from, if it has no other source with a gradient."""
    if (leaf := compat.leaf_of(node)) is not None or not nodes_left:
        return leaf
    for source, _ in node.next_functions:
        if source is not None:
            found = _sole_leaf(source, nodes_left - 1)
            if found is None or (leaf is not None and found is not leaf):
                return None
            leaf = found
    return leaf


def _is_only_cast(node: Any) -> bool:
    """Such a copy is as old as its node."""
    while compat.makes_view(node) or compat.makes_cast(node):
        node = node.next_functions[0][0]
    return compat.leaf_of(node) is not None


def _can_be_sampled(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided or tensor.is_quantized:
        return False
    is_number = tensor.dtype != torch.bool and not tensor.is_complex()
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    return is_number and 0 < end <= tensor.untyped_storage().nbytes()  # A job may free its memory until the pass.


def _factors_of(node: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Each leaf that is a matrix, with its factor."""
    sources = {edge: source for edge, (source, _) in enumerate(node.next_functions) if source is not None}
    for edge, source in sources.items() if len(sources) > 1 else ():
        leaf = _sole_leaf(source) if compat.is_custom_node(node) or not _is_only_cast(source) else None
        if leaf is None or leaf.dim() < 2 or not _can_be_sampled(leaf):
            continue
        factors = [x for x in compat.saved_factors(node, edge) if sorted(x.shape) == sorted(leaf.shape)]
        is_clear = len(factors) == 1 and _can_be_sampled(factors[0]) and factors[0].device == leaf.device
        if is_clear and factors[0].data_ptr() != leaf.data_ptr():
            yield leaf, factors[0]


def _lengths(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return lengths


def _stayed_behind(old: _Samples, new: _Samples) -> Tensor:
    """Decay alone turns no weight, and may rightly leave its factor as it is."""
    change, motion = _lengths(new.factors - old.factors), _lengths(new.weights - old.weights)
    turn = _lengths(new.weights / _lengths(new.weights)[:, None] - old.weights / _lengths(old.weights)[:, None])
    is_still = (change < _ROUNDING * _lengths(old.factors)) & (change < _FOLLOWED_SHARE * motion)
    return is_still & (turn * new.weights.shape[1] >= _LEAST_TURN)


class Factors:
    """Those of one optimizer's weights. Like weights make a group, and share their launches."""

    def __init__(self) -> None:
        self.first: dict[object, _Samples] = {}  # By the group's form and its weights.
        self.still: dict[Weight, Tensor] = {}  # The updates through which each factor has stayed behind, or 0.

    def look_at(self, nodes: list[Any], weights: dict[int, Weight], updates: int) -> None:
        groups: dict[object, dict[Weight, tuple[Tensor, Tensor]]] = defaultdict(dict)
        for node in filter(compat.saves_factors, nodes):
            for leaf, factor in _factors_of(node):
                if (weight := weights.get(id(leaf))) is not None and weight.shard is None:
                    groups[leaf.device, leaf.dtype, factor.dtype, leaf.numel()][weight] = factor, leaf
        if not groups:
            return
        earlier, self.first = self.first, {}
        with compat.unseen():
            for form, group in groups.items():
                factors = torch.stack([even_sample(factor) for factor, _ in group.values()]).float()
                leaves = torch.stack([even_sample(leaf) for _, leaf in group.values()]).float()
                new = _Samples(factors, leaves, updates)
                old = self.first[(form, *group)] = earlier.get((form, *group), new)
                if old is not new:
                    counts = _stayed_behind(old, new) * (updates - old.updates)
                    self.still.update(zip(group, counts.unbind(), strict=True))
