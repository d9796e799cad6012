"""Recording what each optimizer step does to the weights, for `ringdump check`. docs/check.md describes the records."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._sources import source_of
from ringdump._torch import flattening
from ringdump._torch.optimizers import Optimizers, masters_of, parameters_of
from ringdump._torch.reduction import is_sharded
from ringdump._torch.tree import Tree, class_name
from ringdump._warnings import DumpWarning

if TYPE_CHECKING:
    from ringdump._torch.model import Attachment

_SAMPLE_SIZE = 1024
_SAMPLED_ROWS = 8
_UPDATED_PARAM, _UPDATE = _core.KINDS["updated_param"], _core.KINDS["update"]
_COMPENSATION_WORDS = ("kahan", "compensat", "stochastic", "master")
_OUT_OF_REACH = "the updates of parameters in flat shards or in a tensor subclass are not recorded"


def _local(tensor: Tensor) -> Tensor:
    return getattr(tensor, "_local_tensor", tensor)


def _sample(tensor: Tensor) -> Tensor:
    """A view of evenly spaced elements. The spacing shares no factor with the size, so it meets every column."""
    count = tensor.numel()
    spacing = max(1, count // _SAMPLE_SIZE)
    while math.gcd(spacing, count) > 1 and count:
        spacing += 1
    return tensor.as_strided((-(-count // spacing),), (spacing,))


def _is_dense(tensor: Tensor) -> bool:
    """A gradient that was assigned by hand may be expanded from fewer elements."""
    return tensor.layout == torch.strided and 0 not in tensor.stride()


def _busiest_rows(module: nn.Module, tensor: Tensor) -> Tensor | None:
    """Few rows of a large table get a gradient, so an even sample would not show what rounding does to them."""
    if not isinstance(module, (nn.Embedding, nn.EmbeddingBag)) or tensor.element_size() >= 4 or tensor.grad is None:
        return None
    gradient = _local(tensor.grad)
    if gradient.layout != torch.strided or gradient.numel() <= _SAMPLE_SIZE or gradient.dim() != 2:
        return None
    return gradient[:, 0].abs().topk(min(_SAMPLED_ROWS, len(gradient))).indices


def _has_plain_values(tensor: Tensor) -> bool:
    if flattening.is_in_fsdp1(tensor) or flattening.is_in_zero_3(tensor):
        return False
    return type(_local(tensor)).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.layout == torch.strided


def _compensates(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    """Some optimizers keep what rounding would lose, or round at random. Then few elements need to move."""
    names = [key for key, value in (group | vars(optimizer)).items() if value is True]
    names += [key for tensor in group["params"][:1] for key in optimizer.state.get(tensor, ())]
    return any(word in str(name) for name in names for word in _COMPENSATION_WORDS)


class Weight:
    """One parameter of the model. A tied one goes by its first name."""

    def __init__(self, attachment: "Attachment", name: str, module: nn.Module, attribute: str) -> None:
        self.tracker, self.module, self.attribute = attachment.tracker, module, attribute
        place = name, attachment.model_name, class_name(module)
        self.value_tap = self.tracker.core.tap(*place, _UPDATED_PARAM, 0, 0, 0)
        self.master_tap = self.tracker.core.tap(*place, _UPDATED_PARAM, 1, 0, 0)
        self.update_tap = self.tracker.core.tap(*place, _UPDATE, 0, 0, 0)
        self.gradients_tap = self.tracker.core.tap(*place, _UPDATE, 1, 0, 0)
        self.tree = attachment.tree
        self.held_id = 0  # An optimizer has stepped with the tensor that has this id, or with its master.
        self.shard: Tensor | None = None
        self.has_master = False
        self.labels: dict[tuple[Any, ...], int] = {}

    def current(self) -> Tensor | None:
        """FSDP2 leaves a whole copy in its shard's place after a forward pass that has no backward pass."""
        tensor = self.module._parameters.get(self.attribute, vars(self.module).get(self.attribute))
        if tensor is None or nn.parameter.is_lazy(tensor):
            return None
        if tensor is not _local(tensor):
            self.shard = tensor
        return tensor if self.shard is None else self.shard

    def is_held(self) -> bool:
        return self.held_id == id(self.current())

    def label(self, tensor: Tensor, state: str, **facts: Any) -> int:
        key = (state, type(tensor), *facts.items())
        if key not in self.labels:
            facts = {name: value for name, value in facts.items() if value}
            if tensor is not _local(tensor):
                facts |= source_of(tensor).attributes or {}
                facts["tensor_parallel"] = _is_tensor_parallel(tensor, self.tree.root)
            self.labels[key] = self.tracker.attributes({"update": state, **facts})
        return self.labels[key]

    def dump(self, tensor: Tensor, state: str, **facts: Any) -> None:
        tap = self.value_tap if tensor is self.current() else self.master_tap
        tap.hook(-1, 0, _local(tensor), self.label(tensor, state, **facts))


def _is_tensor_parallel(tensor: Any, model: nn.Module) -> bool:
    """FSDP2 shards along the last dimension of its mesh, and replicates along any before it."""
    placements = tensor.placements
    is_like_fsdp = placements[-1].is_shard() and all(placement.is_replicate() for placement in placements[:-1])
    return not is_like_fsdp or not any(map(is_sharded, model.modules()))


class Held(NamedTuple):
    """A tensor that an optimizer is about to update. It is the weight itself, or its master."""

    weight: Weight
    tensor: Tensor
    state: str
    is_compensated: bool = False
    rows: Tensor | None = None  # The rows that are sampled, if the sample is not even.

    def sample(self) -> Tensor:
        values = _local(self.tensor)
        if self.rows is None:
            return _sample(values)
        return values[self.rows, : _SAMPLE_SIZE // _SAMPLED_ROWS].flatten()


class Batch(NamedTuple):
    """The tensors of one device and dtype. Their samples are copied and subtracted together."""

    members: list[Held]
    sizes: list[int]
    before: Tensor
    gradients: Tensor | None  # A sample of them all, as the optimizer gets them.


def _sample_gradients(members: list[Held]) -> Tensor | None:
    gradients = [_local(held.tensor.grad) for held in members if held.tensor.grad is not None]
    samples = [_sample(gradient) for gradient in gradients if _is_dense(gradient)]
    return torch.cat(samples).nan_to_num_(1.0) if samples else None  # Their own records show any NaN.


class Updates:
    def __init__(self, attachment: "Attachment", optimizers: Optimizers, was_asked_for: bool) -> None:
        self.attachment, self.tracker, self.was_asked_for = attachment, attachment.tracker, was_asked_for
        self.tree: Tree | None = None
        self.weights: dict[str, Weight] = {}
        self.by_tensor: dict[int, Weight] = {}
        self.known_step = -1  # The step in which `by_tensor` was made.
        self.pending: dict[int, list[Batch]] = {}  # By the id of the optimizer.
        self.rates: dict[tuple[int, int], tuple[float, float]] = {}  # For each group, its last and its highest.
        self.updated_step = self.gradient_step = self.ended_step = -1
        optimizers.before_update.append(self.before_update)
        optimizers.after_update.append(self.after_update)

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """No dispatch mode sees this work, and a fault in it does not stop the job."""
        try:
            with self.tracker.unless_closed(), torch.no_grad(), torch._C._DisableTorchDispatch():
                yield
        except DumpWarning:  # The user has made warnings into errors.
            raise
        except Exception as error:
            reason = f"an update could not be recorded: {type(error).__name__}: {error!s:.300}"
            self.tracker.skip([weight.value_tap for weight in self.weights.values()][:1], reason)

    def is_listening(self) -> bool:
        """A trainer pauses the dump between its passes, and that is when the optimizer steps."""
        return self.tracker.graph_capture is None and not self.tracker.core.is_forked()

    def follow_model(self) -> None:
        """Sharding and surgery replace parameters, so they are looked up afresh in each step."""
        if self.tree is not self.attachment.tree:
            self.tree, old, self.weights = self.attachment.tree, self.weights, {}
            for prefix, module in self.tree.modules:
                for attribute, _ in flattening.own_parameters(module):
                    name = f"{prefix}.{attribute}" if prefix else attribute
                    is_same = name in old and old[name].module is module
                    self.weights[name] = old[name] if is_same else Weight(self.attachment, name, module, attribute)
        elif self.known_step == self.tracker.step:
            return
        self.known_step, self.by_tensor = self.tracker.step, {}
        for weight in self.weights.values():
            tensor = weight.current()
            if tensor is None or not weight.value_tap.selected():
                continue
            if _has_plain_values(tensor):
                self.by_tensor.setdefault(id(tensor), weight)
            elif self.was_asked_for:
                self.tracker.skip([weight.value_tap], _OUT_OF_REACH)

    def state_of_rate(self, optimizer: Optimizer, number: int) -> str:
        """Reading a rate that is on a device would wait for that device."""
        rate = optimizer.param_groups[number].get("lr")
        if rate is None or (isinstance(rate, Tensor) and not rate.is_cpu):
            return "updated"
        rate = float(rate)
        last, highest = self.rates.get((id(optimizer), number), (rate, rate))
        self.rates[id(optimizer), number] = rate, max(highest, rate)
        if rate == 0:
            return "zero_rate"
        return "ramp" if rate > last or rate < highest / 10 else "updated"

    def held_by(self, optimizer: Optimizer) -> Iterator[Held]:
        has_strangers = self.by_tensor and any(id(tensor) not in self.by_tensor for tensor in parameters_of(optimizer))
        copies = masters_of(optimizer, self.attachment.tree.root) if has_strangers else {}
        for number, group in enumerate(optimizer.param_groups):
            state, is_compensated = self.state_of_rate(optimizer, number), _compensates(optimizer, group)
            for tensor in group["params"]:
                own = copies.get(id(tensor), tensor)
                if (weight := self.by_tensor.get(id(own))) is None:
                    continue
                if not own.requires_grad:
                    yield Held(weight, tensor, "frozen")
                elif tensor.grad is None:
                    yield Held(weight, tensor, "no_gradient")
                else:
                    yield Held(weight, tensor, state, is_compensated, _busiest_rows(weight.module, tensor))

    def dump_initial(self, held: Held) -> None:
        """Ranks whose gradients are equal hold replicas, even if their weights are not."""
        gradient, gradient_hash = held.tensor.grad, None
        if self.attachment.reduction.has_group and gradient is not None and gradient.layout == torch.strided:
            sample = _sample(_local(gradient).contiguous()).cpu().contiguous()
            gradient_hash = zlib.crc32(sample.view(torch.uint8).numpy().tobytes()) if sample.any() else None
        held.weight.dump(held.tensor, "initial", gradient_hash=gradient_hash)
        own = held.weight.current()
        held.weight.held_id, held.weight.has_master = id(own), held.tensor is not own

    def before_update(self, optimizer: Optimizer) -> None:
        if not self.is_listening() or id(optimizer) in self.pending:  # LBFGS calls its closure several times.
            return
        with self.quietly():
            self.follow_model()
            groups = defaultdict(list)
            for held in self.held_by(optimizer):
                if not held.weight.is_held():
                    self.dump_initial(held)
                groups[_local(held.tensor).device, held.tensor.dtype].append(held)
            self.pending[id(optimizer)] = batches = []
            for members in groups.values():
                samples = [held.sample() for held in members]
                sizes = [len(sample) for sample in samples]
                batches.append(Batch(members, sizes, torch.cat(samples), _sample_gradients(members)))

    def after_update(self, optimizer: Optimizer) -> None:
        batches = self.pending.pop(id(optimizer), None)
        if batches is None:
            return
        self.updated_step = self.tracker.step
        with self.quietly():
            for members, sizes, before, gradients in batches:
                if gradients is not None:
                    members[0].weight.gradients_tap.hook(-1, 0, gradients)
                after = torch.cat([held.sample() for held in members])  # An optimizer may assign `.data`.
                wide = torch.promote_types(after.dtype, torch.float32)
                changes = (after.to(wide) - before.to(wide)).nan_to_num_()  # The weight's own record shows any NaN.
                for held, change in zip(members, changes.split(sizes), strict=True):
                    held.weight.update_tap.hook(-1, 0, change)
                    facts = {"compensated": held.is_compensated, "busiest_rows": held.rows is not None}
                    held.weight.dump(held.tensor, held.state, **facts)

    def step_ends(self) -> None:
        """Record the parameters that no optimizer holds. By now, masters have been copied to theirs."""
        step = self.tracker.step
        had_update = self.updated_step == step
        never_updated = self.updated_step < 0 and self.gradient_step == step
        if self.ended_step == step or not (had_update or never_updated) or self.tracker.graph_capture is not None:
            return
        self.ended_step = step
        with self.quietly():
            self.known_step = -1
            self.follow_model()
            for weight in self.by_tensor.values():
                tensor = weight.current()
                if tensor is None:
                    continue
                if not weight.is_held():
                    state = "unheld" if had_update else "no_step"
                    weight.dump(tensor, state if tensor.requires_grad else "frozen")
                elif weight.has_master:
                    weight.dump(tensor, "copy")
