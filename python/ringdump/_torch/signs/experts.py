"""Which experts of a mixture got a gradient in each update.

A *bank* is the slices of one 3-D parameter, or the like modules of one container. It is one of experts if a router is
beside it: a matrix that has a row or a column for each of them. A record has a bit for each of up to 63 experts, so the
banks of a model share a few launches, and nothing waits for them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.model import Model, Observer, Update, Weight
from ringdump._torch.parameter import summed_gradient_of
from ringdump._torch.signs.records import Sign, Signs
from ringdump._torch.tensors import from_torch
from ringdump._torch.tree import Tree, children, descendants, own_parameters
from ringdump._tracker import Attributes, Tracker

_BITS = 63
_SAMPLE_SIZE = 256  # Of each expert's gradient.


@dataclass
class _Bank:
    name: str
    # For each expert, the weights that could stand for it. A fused bank has one such list for all its experts.
    members: list[list[Weight]]
    is_fused: bool
    labels: dict[tuple[int, int], Attributes] = field(default_factory=dict)


def _shapes_in(modules: Iterable[nn.Module]) -> Iterator[torch.Size]:
    tensors = (tensor for module in modules for _, tensor in own_parameters(module))
    return (tensor.shape for tensor in tensors if not nn.parameter.is_lazy(tensor))


def _has_router(modules: Iterable[nn.Module], count: int) -> bool:
    layers = (module for module in modules if not isinstance(module, nn.Embedding | nn.EmbeddingBag))
    return any(len(shape) == 2 and count in shape for shape in _shapes_in(layers))


def _surroundings(tree: Tree, name: str) -> list[nn.Module]:
    """The module that calls this one, with all that it holds."""
    caller = tree.caller_of(name) or tree.root
    return [] if caller is None else descendants(caller)


def _fused_bank(tree: Tree, name: str, module: nn.Module, weights: list[Weight]) -> _Bank | None:
    shapes = {x: own.shape for x in weights if (own := x.current()) is not None and not nn.parameter.is_lazy(own)}
    stacked = [weight for weight, shape in shapes.items() if len(shape) == 3 and min(shape) > 1]
    if not stacked or isinstance(module, compat.Convolution):
        return None
    count = shapes[stacked[0]][0]
    alike = [weight for weight in stacked if shapes[weight][0] == count]
    return _Bank(name, [alike], True) if _has_router(_surroundings(tree, name), count) else None


def _separate_bank(tree: Tree, name: str, container: nn.Module, weights: dict[int, list[Weight]]) -> _Bank | None:
    if not isinstance(container, nn.ModuleList | nn.ModuleDict):
        return None
    experts = [descendants(child) for _, child in children(container)]
    if len(experts) < 2 or len({tuple(_shapes_in(parts)) for parts in experts}) > 1:
        return None
    inside = {id(part) for parts in experts for part in parts}
    if not _has_router((x for x in _surroundings(tree, name) if id(x) not in inside), len(experts)):
        return None
    members = [[weight for part in parts for weight in weights.get(id(part), ())] for parts in experts]
    return _Bank(name, members, False)


def _banks_of(model: Model) -> list[_Bank]:
    weights = defaultdict(list)  # By the id of their module.
    for weight in model.weights:
        if weight.flat is None:
            weights[id(weight.module())].append(weight)
    banks = []
    for name, module in model.tree.modules:
        fused = _fused_bank(model.tree, name, module, weights.get(id(module), []))
        if bank := fused or _separate_bank(model.tree, name, module, weights):
            banks.append(bank)
    return banks


def _stretches(gradient: Tensor) -> list[tuple[int, int]]:
    """The first expert and the count of each stretch that this rank has."""
    local = compat.local_part(gradient)
    if local is gradient:
        return [(0, len(local))]
    offsets = (from_torch(gradient).attributes or {}).get("shard", {}).get("offset")
    if not offsets:
        return []
    return [(offsets[0], len(local))] if isinstance(offsets[0], int) else [(x[0], x[1]) for x in offsets[0]]


def _sample_slices(stacked: Tensor) -> Tensor:
    """A view with a row for each slice. It runs along the slices' diagonals, so dead units do not empty it."""
    _, rows, columns = stacked.shape
    size = min(rows, columns, _SAMPLE_SIZE)
    stride = rows // size * stacked.stride(1) + columns // size * stacked.stride(2)
    return stacked.as_strided((len(stacked), size), (stacked.stride(0), stride))


def _is_readable(local: Tensor) -> bool:
    return type(local) is Tensor and local.layout == torch.strided and local.numel() > 0


class _Word(NamedTuple):
    """One record. Its sample has a row for each expert, and is None for an expert with no gradient."""

    bank: _Bank
    weight: Weight
    first: int
    sample: Tensor | None


def _fused_words(bank: _Bank, weight: Weight, gradient: Tensor | None) -> Iterator[_Word]:
    if gradient is None or not _is_readable(local := compat.local_part(gradient)):
        return
    samples, row = _sample_slices(local), 0
    for first, count in _stretches(gradient):
        for start in range(0, count, _BITS):
            yield _Word(bank, weight, first + start, samples[row + start : row + min(start + _BITS, count)])
        row += count


def _separate_word(bank: _Bank, number: int, weight: Weight, gradient: Tensor | None) -> Iterator[_Word]:
    if gradient is None:
        yield _Word(bank, weight, number, None)
    elif _is_readable(local := compat.local_part(gradient)):
        yield _Word(bank, weight, number, _sample_slices(local[None]))


def _words_of(bank: _Bank, held: dict[Weight | None, Tensor]) -> Iterator[_Word]:
    """There are none if the bank as a whole has no gradient, since that says nothing of its router."""
    gradients = {}
    for number, weights in enumerate(bank.members):
        for weight in weights:
            tensor = held.get(weight)
            if tensor is not None and tensor.requires_grad and (bank.is_fused or tensor.dim() == 2):
                gradients[number, weight] = summed_gradient_of(tensor)
                break
    if any(gradient is not None for gradient in gradients.values()):
        for (number, weight), gradient in gradients.items():
            if bank.is_fused:
                yield from _fused_words(bank, weight, gradient)
            else:
                yield from _separate_word(bank, number, weight, gradient)


def _bits_of(samples: list[Tensor]) -> Tensor:
    is_used = (torch.stack(samples) != 0).any(2)
    return (is_used.long() << torch.arange(is_used.shape[1], device=is_used.device)).sum(1)


class Experts(Observer):
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.signs = tracker, Signs(tracker, Sign.USED_EXPERTS)
        self.banks: dict[Model, list[_Bank]] = {}

    def model_changed(self, model: Model) -> None:
        self.banks[model] = _banks_of(model)

    def model_gone(self, model: Model) -> None:
        self.banks.pop(model, None)

    def update_begins(self, update: Update) -> None:
        banks = [bank for model, its in self.banks.copy().items() if model in update.holding.models for bank in its]
        if not banks or not self.signs.are_wanted():
            return
        held = dict(zip(update.holding.weights, update.tensors, strict=True))
        groups: dict[object, list[tuple[_Word, Tensor]]] = defaultdict(list)
        with compat.unseen(), _core.Batch(self.tracker.core):
            for word in (word for bank in banks for word in _words_of(bank, held)):
                if (sample := word.sample) is None:
                    self.record(word, 1, 0)
                else:
                    groups[sample.device, sample.dtype, sample.shape].append((word, sample))
            for group in groups.values():
                values = _bits_of([sample for _, sample in group]).unbind()
                for (word, sample), bits in zip(group, values, strict=True):
                    self.record(word, len(sample), bits)

    def record(self, word: _Word, count: int, bits: Tensor | int) -> None:
        bank, key = word.bank, (word.first, count)
        if key not in bank.labels:
            facts: dict[str, object] = {"experts": {"bank": bank.name, "first": word.first, "count": count}}
            if (own := word.weight.current()) is not None and vars(own).get("allreduce") is False:
                facts["per_rank"] = True
            bank.labels[key] = self.tracker.attributes(facts)
        self.signs.record(word.weight, bits, bank.labels[key])
