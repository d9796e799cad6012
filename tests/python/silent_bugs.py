"""Training jobs with a bug that raises nothing and makes no NaN, and healthy ones that resemble them.

Run as a script under torchrun, it trains the jobs that need several ranks.
"""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import ringdump

OPTIONS = {"data": "stats", "arena_size": "1MiB", "staging_size": "1MiB"}
HEALTHY_STEPS = 200 if "RINGDUMP_LONG" in os.environ else 40
FLIPS = 100


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.first, self.norm = nn.Linear(8, 16), nn.LayerNorm(16)
        self.middle, self.head = middle or nn.Linear(16, 16), nn.Linear(16, 4)
        self.between = lambda run, x: run(x)

    def forward(self, x):
        return self.head(self.between(self.middle, self.norm(self.first(x))).tanh())


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(16, 16), nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)
        self.base.requires_grad_(False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class Mixture(nn.Module):
    """The last branch never gets a token. Nothing in the names says that they are experts."""

    def __init__(self):
        super().__init__()
        self.router, self.branches = nn.Linear(16, 4), nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        shares, choices = (self.router(x) - torch.tensor([0, 0, 1, 1e4])).softmax(-1).max(-1)
        y = torch.zeros_like(x)
        for number in choices.unique().tolist():
            y[choices == number] = self.branches[number](x[choices == number])
        return y * shares[:, None]


class Attention(nn.Module):
    """The softmax cancels the keys' bias, and the norm cancels that of the layer before it."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.norm = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16), nn.BatchNorm1d(16)

    def forward(self, x):
        return self.norm((self.q(x) @ self.k(x).T / 4).softmax(-1) @ self.v(x))


class Job:
    """A plain loop. A subclass changes one part of it."""

    def __init__(self):
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        torch.manual_seed(self.seed())
        self.model = self.build()
        self.runner = self.wrap(self.model)
        self.optimizers = self.make_optimizers()
        self.data = torch.Generator().manual_seed(self.rank)
        self.step = 0

    def seed(self):
        return 0

    def build(self):
        return Net()

    def wrap(self, model):
        return DistributedDataParallel(model) if dist.is_initialized() else model

    def make_optimizers(self):
        return [torch.optim.AdamW(self.model.parameters(), 1e-3)]

    def loss(self):
        x = torch.randn(12, 8, generator=self.data).to(self.model.first.weight.dtype)
        return functional.mse_loss(self.runner(x).float(), x[:, :4].float())

    def backward(self):
        self.loss().backward()

    def update(self):
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def train(self, path, steps):
        with ringdump.attach(self.model, path, optimizer=self.optimizers, **OPTIONS) as self.dumper:
            for self.step in range(steps):
                self.dumper.step(self.step)
                self.backward()
                self.update()


BUGS, RECIPES = {}, {}


def bug(check, names, step=0, ranks=None):
    """`step` is the first at which anything is wrong. `ranks` are the wrong ones, if the job has four."""

    def register(job):
        BUGS[job.__name__] = {"job": job, "check": check, "names": names, "step": step, "ranks": ranks}
        return job

    return register


def recipe(is_distributed=False):
    def register(job):
        RECIPES[job.__name__] = {"job": job, "ranks": is_distributed}
        return job

    return register


EVERY_RANK = [0, 1, 2, 3]
MIDDLE = ["middle.weight", "middle.bias"]
BEFORE_MIDDLE = ["first.weight", "first.bias", "norm.weight", "norm.bias"]
ALL = [*BEFORE_MIDDLE, *MIDDLE, "head.weight", "head.bias"]


@bug("no_gradient", BEFORE_MIDDLE)
class Detached(Job):
    def build(self):
        model = Net()
        model.between = lambda run, x: run(x.detach())
        return model


@bug("no_gradient", MIDDLE)
class CheckpointAfterFrozenLayers(Job):
    def build(self):
        model = Net()
        model.first.requires_grad_(False)
        model.norm.requires_grad_(False)
        model.between = lambda run, x: checkpoint(run, x, use_reentrant=True)
        return model


@bug("no_gradient", ["middle.down.weight", "middle.up.weight"])
class BothFactorsZero(Job):
    def build(self):
        model = Net(Lora())
        nn.init.zeros_(model.middle.down.weight)
        return model


@bug("no_gradient", [*BEFORE_MIDDLE, *MIDDLE, "head.weight"], step=4)
class UnitsDie(Job):
    def build(self):
        model = Net()
        model.between = lambda run, x: (run(x) - (100 if self.step >= 4 else 0)).relu()
        return model


@bug("no_gradient", BEFORE_MIDDLE, step=4)
class DetachedLateWithGradientsKept(Job):
    def build(self):
        model = Net()
        model.between = lambda run, x: run(x.detach() if self.step >= 4 else x)
        return model

    def update(self):
        self.optimizers[0].step()
        self.optimizers[0].zero_grad(set_to_none=False)


@bug("never_moves", ALL, step=4)
class CheckpointLoadedByAssignment(Job):
    def backward(self):
        if self.step == 4:
            self.model.load_state_dict(copy.deepcopy(self.model.state_dict()), assign=True)
        super().backward()


@bug("never_moves", ["head.weight", "head.bias"])
class HeadReplacedAfterOptimizer(Job):
    def make_optimizers(self):
        optimizers = super().make_optimizers()
        self.model.head = nn.Linear(16, 4)
        return optimizers


@bug("never_moves", ALL)
class OptimizerOfACopy(Job):
    def make_optimizers(self):
        return [torch.optim.AdamW(copy.deepcopy(self.model).parameters())]


@bug("never_moves", ALL)
class ClearedBeforeStep(Job):
    def update(self):
        self.optimizers[0].zero_grad()
        super().update()


@bug("never_moves", ALL)
class ClippedToZeroUnderDecay(Job):
    def update(self):
        nn.utils.clip_grad_norm_(self.model.parameters(), 0)
        super().update()


@bug("never_moves", ALL)
class NoStep(Job):
    def update(self):
        self.optimizers[0].zero_grad()


@bug("never_moves", ALL, step=4)
class ScheduleTooShort(Job):
    def update(self):
        self.optimizers[0].param_groups[0]["lr"] = 1e-3 * max(0, 1 - self.step / 4)
        super().update()


@bug("lost_updates", [name for name in ALL if name != "norm.bias"])
class WeightsInBf16(Job):
    def build(self):
        return Net().bfloat16()

    def make_optimizers(self):
        return [torch.optim.AdamW(self.model.parameters(), 1e-5)]


@bug("lost_updates", ["first.weight"])
class LargeEmbeddingInBf16(Job):
    def build(self):
        model = Net()
        model.first = nn.Embedding(50000, 16).bfloat16()
        model.first.register_forward_hook(lambda module, inputs, output: output.float())
        return model

    def loss(self):
        return self.runner(torch.randint(50000, (12,), generator=self.data)).square().mean()


@recipe()
class AverageWithinTheModel(Job):
    """A copy that requires a gradient, is in no optimizer, and has not moved yet."""

    def make_optimizers(self):
        optimizers = super().make_optimizers()
        self.model.average = copy.deepcopy(self.model.head)
        return optimizers


@recipe()
class MasterWeights(Job):
    def build(self):
        return Net().bfloat16()

    def make_optimizers(self):
        self.masters = [parameter.detach().float().requires_grad_() for parameter in self.model.parameters()]
        return [torch.optim.AdamW(self.masters, 1e-5)]

    def update(self):
        for master, parameter in zip(self.masters, self.model.parameters(), strict=True):
            master.grad, parameter.grad = parameter.grad.float(), None
        super().update()
        self.copy_back()

    def copy_back(self):
        for master, parameter in zip(self.masters, self.model.parameters(), strict=True):
            parameter.data.copy_(master)


@bug("never_moves", ["first.weight", "middle.weight", "head.weight"])
class MastersNotCopiedBack(MasterWeights):
    def copy_back(self):
        pass


@bug("f16_range", ["first"])
class InputsNotScaled(Job):
    def loss(self):
        return self.runner(torch.randn(12, 8, generator=self.data) * 1e6).square().mean()


@bug("replica_drift", ALL, ranks=EVERY_RANK)
class DdpBypassed(Job):
    def wrap(self, model):
        return super().wrap(model).module


@bug("replica_drift", ["norm.weight", "norm.bias"], step=3, ranks=[0])
class NormsClippedOnOneRank(Job):
    def update(self):
        if self.rank == 0 and self.step >= 3:
            nn.utils.clip_grad_norm_(self.model.norm.parameters(), 1e-4)
        super().update()


@recipe(is_distributed=True)
class AveragedByHand(Job):
    def wrap(self, model):
        return model

    def update(self):
        for parameter in self.model.parameters():
            dist.all_reduce(parameter.grad)
        super().update()


@bug("replica_drift", ALL, ranks=EVERY_RANK)
class WeightsNotBroadcast(AveragedByHand):
    def seed(self):
        return self.rank

    def build(self):
        model = Net()
        nn.init.normal_(model.norm.weight)
        nn.init.normal_(model.norm.bias)
        return model


@bug("replica_drift", ALL, ranks=EVERY_RANK)
class DdpLeftOut(Job):
    def seed(self):
        return self.rank

    def wrap(self, model):
        return model


class HeadAddedAfterDdp(Job):
    """Its records are also those of a model whose head is split on purpose."""

    def wrap(self, model):
        model.head = nn.Identity()
        runner = super().wrap(model)
        torch.manual_seed(self.rank)
        model.head = nn.Linear(16, 4)
        return runner


@bug("same_batch", ["Net"], ranks=EVERY_RANK)
class NoDistributedSampler(Job):
    def __init__(self):
        super().__init__()
        self.data.manual_seed(0)


@recipe(is_distributed=True)
class DdpWithBatchNormAndAccumulation(Job):
    def build(self):
        return Net(Attention())

    def backward(self):
        with self.runner.no_sync():
            super().backward()
        super().backward()


@recipe(is_distributed=True)
class Fsdp2(Job):
    mesh = (4,)

    def build(self):
        return Net(Lora())

    def wrap(self, model):
        from torch.distributed.fsdp import fully_shard

        names = ("replicate", "shard")[-len(self.mesh) :]
        return fully_shard(model, mesh=dist.init_device_mesh("cpu", self.mesh, mesh_dim_names=names))


@bug("never_moves", ["head.weight", "head.bias"], ranks=EVERY_RANK)
class HeadLeftOutUnderFsdp2WithEvaluation(Fsdp2):
    def make_optimizers(self):
        return [torch.optim.AdamW(p for name, p in self.model.named_parameters() if "head" not in name)]

    def update(self):
        super().update()
        if self.step % 2:
            with torch.no_grad():
                self.loss()


@recipe(is_distributed=True)
class HybridSharding(Fsdp2):
    mesh = (2, 2)


@recipe(is_distributed=True)
class ShardedOptimizer(Job):
    def make_optimizers(self):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return [ZeroRedundancyOptimizer(self.model.parameters(), torch.optim.AdamW)]


@recipe(is_distributed=True)
class SplitByHand(Job):
    """Each rank has its own part of the middle layer, and all get the same batch."""

    def build(self):
        model = Net()
        nn.init.normal_(model.middle.weight, std=0.1 * (1 + self.rank))
        nn.init.zeros_(model.middle.bias)
        return model

    def wrap(self, model):
        return model

    def update(self):
        self.data.manual_seed(self.step + 100)
        for name, parameter in self.model.named_parameters():
            if name not in MIDDLE:
                dist.all_reduce(parameter.grad)
        super().update()


@recipe()
class LoraWithWarmUpFromZero(Job):
    def build(self):
        return Net(Lora())

    def update(self):
        self.optimizers[0].param_groups[0]["lr"] = 1e-3 * min(self.step / 20, (1 - self.step / 199) ** 6)
        super().update()


@recipe()
class IdleExperts(Job):
    def build(self):
        return Net(Mixture())


@recipe()
class F16WithScaler(Job):
    def make_optimizers(self):
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=5)
        return [torch.optim.AdamW(self.model.parameters(), fused=True)]

    def backward(self):
        with torch.autocast("cpu", torch.float16):
            loss = self.loss()
        self.scaler.scale(loss).backward()

    def update(self):
        self.scaler.step(self.optimizers[0])
        self.scaler.update()
        self.optimizers[0].zero_grad()


@recipe()
class Bf16WithAccumulationOverSteps(Job):
    def backward(self):
        with torch.autocast("cpu", torch.bfloat16):
            loss = self.loss()
        loss.backward()

    def update(self):
        if self.step % 8 == 7:
            super().update()


@recipe()
class TwoOptimizersAndCancelledBiases(Job):
    def build(self):
        return Net(Attention())

    def make_optimizers(self):
        head = set(self.model.head.parameters())
        rest = [parameter for parameter in self.model.parameters() if parameter not in head]
        return [torch.optim.SGD(rest, 0.01), torch.optim.Adam(self.model.head.parameters())]


class TimedBlock(nn.Module):
    """The norm cancels all of the branch, whose one row it takes out again."""

    def __init__(self):
        super().__init__()
        self.main, self.norm = nn.Linear(16, 16), nn.BatchNorm1d(16)
        self.branch = nn.Sequential(nn.Linear(4, 16), nn.SiLU(), nn.Linear(16, 16))

    def forward(self, x):
        return self.norm(self.main(x) + self.branch(torch.ones(4)))


@recipe()
class CancelledBranch(Job):
    def build(self):
        return Net(TimedBlock())

    def make_optimizers(self):
        return [torch.optim.SGD(self.model.parameters(), 0.01)]


@recipe()
class Siamese(Job):
    """The loss has only the difference of two outputs, so the head's bias gets exact zeros."""

    def loss(self):
        x = torch.randn(2, 12, 8, generator=self.data)
        return (self.runner(x[0]) - self.runner(x[1]) - x[0, :, :4]).square().mean()


@bug("no_gradient", ["head.bias", "norm.bias"])
class BiasesZeroedByHooks(Job):
    """The gradient of a softmax's input adds up to nothing too, but within each row."""

    def build(self):
        model = Net()
        for bias in (model.head.bias, model.norm.bias):
            bias.register_hook(torch.zeros_like)
        return model

    def loss(self):
        x = torch.randn(12, 8, generator=self.data)
        return functional.cross_entropy(self.runner(x), x[:, :4].argmax(-1))


@recipe()
class FrozenAndUnfrozen(Job):
    def backward(self):
        self.model.first.requires_grad_(self.step >= 50)
        self.model.middle.requires_grad_(self.step < 150)
        super().backward()


@recipe()
class MovingAverageInside(Job):
    def make_optimizers(self):
        optimizers = super().make_optimizers()
        self.model.average = torch.optim.swa_utils.AveragedModel(self.model.head)
        return optimizers

    def update(self):
        super().update()
        self.model.average.update_parameters(self.model.head)


@recipe()
class NewOptimizerForASecondPhase(Job):
    def update(self):
        if self.step == 6:
            self.optimizers = self.make_optimizers()
        super().update()


@recipe()
class LayerDrop(Job):
    def build(self):
        model = Net()
        model.between = lambda run, x: run(x) if torch.rand(()) < 0.5 else x
        return model


def flip_of(number):
    """The rank, the parameter, the element and the bit of one flip."""
    generator = torch.Generator().manual_seed(number)
    rank, parameter, element, bit = (int(torch.randint(limit, (), generator=generator)) for limit in (4, 8, 256, 30))
    return rank, ALL[parameter], element, bit


class FlippedBits(Job):
    """A bit flips in every other step. The next step gives that rank the weights of its neighbour again."""

    def update(self):
        rank, name, element, bit = flip_of(self.step // 2)
        weight = self.model.get_parameter(name).data
        if self.step % 2 == 0:
            self.optimizers[0].param_groups[0]["lr"] = 0  # An update could round a low bit away.
            if self.rank == rank:
                weight.view(-1).view(torch.int32)[element % weight.numel()] ^= 1 << bit
        else:
            self.optimizers[0].param_groups[0]["lr"] = 1e-3
            dist.broadcast(weight, (rank + 1) % 4)
        super().update()


def main():
    dist.init_process_group("gloo")
    for name, entry in BUGS.items():
        if entry["ranks"]:
            entry["job"]().train(name, entry["step"] + 3)
    for name, entry in RECIPES.items():
        if entry["ranks"]:
            entry["job"]().train(name, HEALTHY_STEPS)
    HeadAddedAfterDdp().train("late_head", 3)
    FlippedBits().train("flips", 2 * FLIPS)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
