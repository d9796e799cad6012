"""The checks for uncleared gradients, evaluation mode, stale weights, idle experts and underflow.

Run as a script, this trains the jobs that need two ranks.
"""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from silent_bugs import ALL, MIDDLE, OPTIONS, Job, MasterWeights, Net
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import ringdump

pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")

CASES = {}


def case(check=None, names=(), step=0, steps=8, is_distributed=False):
    """A job without `check` is healthy."""

    def register(job):
        findings = [(check, sorted(names), step, [0, 1] if is_distributed else [0])] if check else []
        CASES[job.__name__] = {"job": job, "findings": findings, "steps": steps, "is_distributed": is_distributed}
        return job

    return register


class Loop(Job):
    """It leaves the steps to ringdump."""

    def train(self, path, steps, /, **options):
        with ringdump.attach(self.model, path, optimizer=self.optimizers, **OPTIONS, **options), self.around():
            for self.step in range(steps):
                self.backward()
                self.update()

    def around(self):
        return contextlib.nullcontext()


# Gradients that are never cleared.


@case("never_cleared", ALL, step=1)
class NeverCleared(Loop):
    def update(self):
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizers[0].step()
        self.clear()

    def clear(self):
        pass


@case("never_cleared", MIDDLE, step=1)
class WrongOptimizerCleared(Loop):
    def make_optimizers(self):
        rest = [weight for name, weight in self.model.named_parameters() if name not in MIDDLE]
        return [torch.optim.SGD(rest, 0.1), torch.optim.SGD(self.model.middle.parameters(), 0.1)]

    def update(self):
        for optimizer in self.optimizers:
            optimizer.step()
            self.optimizers[0].zero_grad(set_to_none=False)


@case("never_cleared", ALL, step=1)
class OnlyMastersCleared(MasterWeights):
    def update(self):
        for master, weight in zip(self.masters, self.model.parameters(), strict=True):
            master.grad = weight.grad.float()
        Job.update(self)
        self.copy_back()


@case()
class ZeroedThroughDataWithAccumulation(NeverCleared):
    def backward(self):
        for _ in range(3):
            super().backward()

    def clear(self):
        for weight in self.model.parameters():
            weight.grad.data.zero_()


@case()
class ZeroedAfterAnotherPass(ZeroedThroughDataWithAccumulation):
    """As a GAN's discriminator is, after the generator's pass."""

    def clear(self):
        self.loss().backward()
        super().clear()


@case()
class AssignedByHand(NeverCleared):
    def backward(self):
        weights = list(self.model.parameters())
        for weight, gradient in zip(weights, torch.autograd.grad(self.loss(), weights), strict=True):
            weight.grad = gradient


@case(steps=4)
class Lbfgs(Loop):
    def make_optimizers(self):
        return [torch.optim.LBFGS(self.model.parameters(), 0.1, max_iter=3)]

    def backward(self):
        self.optimizers[0].zero_grad()
        (loss := self.loss()).backward()
        return loss

    def update(self):
        self.optimizers[0].step(self.backward)


@case("never_cleared", ALL, step=1)
class MainGradientsKept(Loop):
    def build(self):
        def add_to_main(weight):
            weight.main_grad.add_(weight.grad)
            weight.grad = None

        model = Net()
        for weight in model.parameters():
            weight.main_grad = torch.zeros_like(weight)
            weight.register_post_accumulate_grad_hook(add_to_main)
        return model

    def update(self):
        for weight in self.model.parameters():
            weight.grad = weight.main_grad.clone()
        super().update()


@case()
class MainGradientsZeroed(MainGradientsKept):
    def update(self):
        super().update()
        for weight in self.model.parameters():
            weight.main_grad.zero_()


@case("never_cleared", ALL, step=1, is_distributed=True)
class BucketsKept(NeverCleared):
    def wrap(self, model):
        return DistributedDataParallel(model, gradient_as_bucket_view=True)


@case(is_distributed=True)
class BucketsZeroed(BucketsKept):
    def clear(self):
        self.optimizers[0].zero_grad(set_to_none=False)


class Sharded(Loop):
    def wrap(self, model):
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))


@case("never_cleared", ALL, step=1, is_distributed=True)
class ShardsKept(Sharded, NeverCleared):
    pass


@case(is_distributed=True)
class ShardsZeroed(Sharded, BucketsZeroed):
    pass


@case("never_cleared", ALL, step=1, is_distributed=True)
class FlatShardsKept(NeverCleared):
    def wrap(self, model):
        from torch.distributed.fsdp import FullyShardedDataParallel

        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)


@case(is_distributed=True)
class FlatShardsCleared(FlatShardsKept):
    def clear(self):
        self.optimizers[0].zero_grad(set_to_none=self.step < 4)


# Evaluation mode.


class OwnDropout(nn.Linear):
    def forward(self, x):
        return functional.dropout(super().forward(x), 0.1, self.training)


@case()
class LeftInEvaluationWithoutEffect(Loop):
    def update(self):
        super().update()
        if self.step % 3 == 2:
            self.model.eval()
            with torch.no_grad():
                self.model(torch.arange(16.0).view(2, 8))
            self.after_evaluation()

    def after_evaluation(self):
        pass


@case("eval_mode", ["Net"], step=3)
class DropoutLeftInEvaluation(LeftInEvaluationWithoutEffect):
    def build(self):
        return Net(OwnDropout(16, 16))


@case("eval_mode", ["Net"], step=3)
class NormLeftInEvaluation(LeftInEvaluationWithoutEffect):
    def build(self):
        return Net(nn.BatchNorm1d(16))


@case()
class NormFrozenLate(NormLeftInEvaluation):
    def after_evaluation(self):
        self.model.train()
        self.model.middle.eval()


@case()
class WhollyInEvaluation(DropoutLeftInEvaluation):
    def build(self):
        return super().build().eval()


@case()
class AdversarialExamples(DropoutLeftInEvaluation):
    def backward(self):
        self.model.eval()
        super().backward()
        self.model.zero_grad()
        self.model.train()
        super().backward()


# Stale weights.


@case("stale_weights", [name for name in ALL if not name.startswith("norm")], step=2)
class LoopWithinAutocast(Loop):
    def around(self):
        return torch.autocast("cpu", torch.bfloat16)


@case("stale_weights", [name for name in ALL if not name.startswith("norm")], step=2, is_distributed=True)
class ShardedLoopWithinAutocast(Sharded, LoopWithinAutocast):
    pass


@case()
class LoopWithinAutocastWithoutCache(Loop):
    def around(self):
        return torch.autocast("cpu", torch.bfloat16, cache_enabled=False)


class Caching(nn.Linear):
    """`derive` gives what it keeps of its weight, and `use` gives the matrix that it multiplies by."""

    def __init__(self, derive, use=lambda weight, kept: kept, inputs=16):
        super().__init__(inputs, 16, bias=False)
        self.derive, self.use, self.kept = derive, use, None

    def forward(self, x):
        if self.kept is None:
            self.kept = self.derive(self.weight)
        return x @ self.use(self.weight, self.kept)


@case("stale_weights", ["middle.weight"], step=2)
class TransposedCopyKept(Loop):
    def build(self):
        return Net(Caching(lambda weight: weight.t().contiguous()))


@case()
class TransposedViewKept(Loop):
    def make_optimizers(self):
        return [torch.optim.AdamW(self.model.parameters(), fused=True)]  # It leaves the view its old node.

    def build(self):
        return Net(Caching(torch.t))


def quantised(weight):
    return weight.detach().sign() / 8


@case("stale_weights", ["middle.weight"], step=2)
class QuantisedOnce(Loop):
    def make_optimizers(self):
        return [torch.optim.Adam(self.model.parameters(), 0.03)]

    def build(self):
        return Net(Caching(quantised, lambda weight, kept: weight + (kept - weight).detach()))


@case(steps=20)
class QuantisedEachTime(QuantisedOnce):
    def backward(self):
        self.model.middle.kept = None
        super().backward()


@case(steps=20)
class QuantisedEachTimeAndBarelyMoving(QuantisedEachTime):
    def make_optimizers(self):
        return [torch.optim.Adam(self.model.parameters(), 1e-5)]


class ProductWithCopy(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, copy):
        context.save_for_backward(x, copy)
        return x @ copy.float() / 8

    @staticmethod
    def backward(context, gradient):
        x, copy = context.saved_tensors
        return gradient @ copy.float().T / 8, x.T @ gradient, None


@case("stale_weights", ["middle.weight"], step=2)
class QuantisedOnceForOwnKernel(QuantisedOnce):
    def build(self):
        model = Net(nn.Linear(16, 16, bias=False))
        copy = model.middle.weight.detach().sign().to(torch.int8)
        model.between = lambda layer, x: ProductWithCopy.apply(x, layer.weight, copy)
        return model


@case("stale_weights", ["first"], step=5, steps=9)
class MergedOnceForEvaluation(LeftInEvaluationWithoutEffect):
    def build(self):
        model = Net()
        model.first = Caching(lambda w: w.detach().clone(), lambda w, kept: (w if model.training else kept).T, 8)
        return model

    def after_evaluation(self):
        self.model.train()


@case(steps=9)
class MergedForEachEvaluation(MergedOnceForEvaluation):
    def after_evaluation(self):
        self.model.train()
        self.model.first.kept = None


# Experts.


class Fused(nn.Module):
    """`route` may change the router's choices. Nothing in the names says that these are experts."""

    def __init__(self, route, count):
        super().__init__()
        self.route, self.a = route, nn.Linear(16, count)
        self.b = nn.Parameter(torch.randn(count, 16, 16) / 4)

    def forward(self, x):
        shares = self.a(x).softmax(-1)
        choices = self.route(torch.randint(shares.shape[1], (len(x),)))
        return self.apply_experts(x, choices).relu() * shares.gather(1, choices[:, None])

    def apply_experts(self, x, choices):
        return (x[:, None] @ self.b[choices])[:, 0]


class Separate(Fused):
    def __init__(self, route, count):
        super().__init__(route, count)
        del self.b
        self.b = nn.ModuleList(nn.Linear(16, 16) for _ in range(count))

    def apply_experts(self, x, choices):
        y = torch.zeros_like(x)
        for number in choices.unique().tolist():
            y[choices == number] = self.b[number](x[choices == number])
        return y


@case("idle_experts", ["middle.b"], step=6, steps=28)
class FusedExpertDropped(Loop):
    layer, count = Fused, 4

    def build(self):
        return Net(self.layer(self.route, self.count))

    def route(self, choices):
        choices[:4] = torch.arange(4)
        return choices if self.step < 6 else choices.clamp(max=2)


@case("idle_experts", ["middle.b.3.weight"], step=6, steps=28)
class SeparateExpertDropped(FusedExpertDropped):
    layer = Separate


@case("idle_experts", ["middle.b"], steps=20)
class RouterCollapsed(FusedExpertDropped):
    def route(self, choices):
        return choices * 0


@case(steps=28)
class ExpertRarelyUsed(FusedExpertDropped):
    def route(self, choices):
        return choices if self.step in (1, 5) else choices.clamp(max=2)


@case("idle_experts", ["middle.b"], step=12, steps=34)
class HalfDroppedAfterWaits(FusedExpertDropped):
    def route(self, choices):
        choices[:4] = torch.arange(4)
        return choices.clamp(min=int(1 <= self.step < 6), max=3 if self.step < 12 else 1)


@case(steps=44)
class ExpertsWaitByTurns(FusedExpertDropped):
    def route(self, choices):
        return choices.clamp(min=int(4 <= self.step < 18), max=3 if self.step < 22 else 2)


@case("idle_experts", ["middle.b"], step=22, steps=62)
class ExpertOutwaitsTheOthers(ExpertsWaitByTurns):
    pass


class SomeDroppedAndSomeUnused(FusedExpertDropped):
    """Expert 0 is never used, 1 is used once, and 7 is dropped."""

    count = 8

    def route(self, choices):
        choices[:8] = torch.arange(8)
        return choices.clamp(min=1 if self.step == 2 else 2, max=7 if self.step < 6 else 6)


@case(steps=28)
class ConvolutionWithDeadFilter(Loop):
    def build(self):
        model = Net(nn.Conv1d(4, 4, 3, padding=1))
        model.between = lambda run, x: (
            run(x.view(-1, 4, 4)) * (torch.arange(4)[:, None] < 9 - min(self.step, 6))
        ).flatten(1)
        return model


@case(steps=28, is_distributed=True)
class ExpertIdleOnOneRank(FusedExpertDropped):
    def route(self, choices):
        return choices if self.rank else super().route(choices)


class ManyExperts(FusedExpertDropped):
    """They take two records."""

    count = 70

    def loss(self):
        return self.runner(torch.randn(70, 8, generator=self.data)).square().mean()

    def route(self, choices):
        return torch.arange(70) if self.step < 6 else torch.arange(70).clamp(1, 68)


class ShardedExpertDropped(Sharded, FusedExpertDropped):
    pass


# Underflow.


@case()
class F16(Loop):
    """Its ReLU makes many zeros."""

    dtype, factor, scale = torch.float16, 1, None

    def build(self):
        self.scaler = torch.amp.GradScaler("cpu", self.scale or 1, enabled=self.scale is not None)
        return Net(nn.Sequential(nn.Linear(16, 16), nn.ReLU()))

    def backward(self):
        with torch.autocast("cpu", self.dtype):
            loss = self.loss() * self.factor
        self.scaler.scale(loss).backward()

    def update(self):
        self.scaler.step(self.optimizers[0])
        self.scaler.update()
        self.optimizers[0].zero_grad()


@case("underflow", ["first", "norm", "middle.0", "middle.1"])
class F16WithoutScaler(F16):
    factor = 1e-5


@case("underflow", ["first", "norm", "middle.0", "middle.1"])
class F16WithSmallScale(F16):
    factor, scale = 1e-5 / 16, 16


@case()
class F16WithScaler(F16WithoutScaler):
    scale = 65536


@case()
class Bf16WithoutScaler(F16WithoutScaler):
    dtype = torch.bfloat16


# The tests.


def findings_of(path):
    answer = ringdump.check(path)
    findings = [(f["check"], sorted(f["names"]), f["step"], f["ranks"]) for f in answer["findings"]]
    assert answer["verdict"] == ("findings" if findings else "clean"), answer["summary"]
    return findings


@pytest.fixture(scope="module")
def distributed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, __file__], cwd=folder, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("name", CASES)
def test_a_job_has_its_finding_and_no_other(request, name):
    entry = CASES[name]
    if entry["is_distributed"]:
        path = request.getfixturevalue("distributed") / name
    else:
        entry["job"]().train(path := "run", entry["steps"])
    assert findings_of(path) == entry["findings"]


def test_experts_have_their_numbers_in_the_whole_tensor(distributed):
    (finding,) = ringdump.check(distributed / "sharded_experts")["findings"]
    assert (finding["experts"], finding["step"], finding["ranks"]) == ({"middle.b": [3]}, 6, [1])
    ManyExperts().train("run", 28)
    assert [finding["experts"] for finding in ringdump.check("run")["findings"]] == [{"middle.b": [0, 69]}]


def test_a_router_with_a_finding_has_all_its_idle_experts_listed():
    SomeDroppedAndSomeUnused().train("run", 28)
    answer = ringdump.check("run")
    (finding,) = answer["findings"]
    assert finding["experts"] == {"middle.b": [0, 1, 7]}
    assert finding["step"] == 6
    assert finding["evidence"].startswith("Expert 7 ")
    assert "  Idle in middle.b: experts 0, 1 and 7." in answer["summary"]
    assert not any(line.startswith("Set aside") for line in answer["summary"])


def test_an_idle_expert_that_may_come_back_is_set_aside():
    ExpertsWaitByTurns().train("run", 44)
    line = "Set aside: 1 idle expert that may come back. The longest wait is 22 updates, of expert 3 (middle.b)."
    assert line in ringdump.check("run")["summary"]


class F16Dwindling(F16):
    def backward(self):
        self.factor = 1e-5 if self.step < 3 else 1e-9
        super().backward()


def test_underflow_points_at_a_gradient_and_gives_its_worst_step():
    F16Dwindling().train("run", 6)
    (finding,) = ringdump.check("run")["findings"]
    assert (finding["kind"], finding["index"]) == ("grad_output", 0)
    assert finding["evidence"].startswith(f"The gradient of the output of {finding['names'][0]} ")
    assert finding["evidence"].endswith("Later it was up to 100% zeros.")


def test_never_cleared_points_at_a_gradient():
    NeverCleared().train("run", 4)
    (finding,) = ringdump.check("run")["findings"]
    assert (finding["kind"], finding["index"]) == ("param_grad", 0)


def test_steps_stay_right_in_evaluation_mode():
    DropoutLeftInEvaluation().train("run", 8)
    run = ringdump.open("run")
    assert [record["step"] for record in run.records(kind="loss")] == list(range(8))
    assert [record["step"] for record in run.records(kind="rate")] == list(range(8))
    outputs = run.records(name="head", kind="output", phase="training")
    assert [record["step"] for record in outputs] == [0, 1, 2, 4, 5, 6, 7]  # Only its backward shows that 3 trains.


@pytest.mark.parametrize(
    ("job", "checks"),
    [(NeverCleared, ["never_cleared"]), (ZeroedAfterAnotherPass, []), (LoopWithinAutocast, ["stale_weights"])],
)
def test_a_few_selected_steps_are_enough(job, checks):
    job().train("run", 8, steps="3|5|7")
    assert [finding[0] for finding in findings_of("run")] == checks


def test_a_check_that_does_not_apply_goes_unmentioned():
    Loop().train("run", 3)
    answer = ringdump.check("run")
    mentioned = {*answer["checked"], *(entry["check"] for entry in answer["unchecked"])}
    assert {"never_cleared", "eval_mode", "stale_weights"} <= set(answer["checked"])
    assert mentioned.isdisjoint({"underflow", "idle_experts"})
    assert f"of the {len(mentioned)} checks" in answer["summary"][0]
    assert {record["index"] for record in ringdump.open("run").records(kind="update")} == {0, 1}


class UpdatedByHand(Loop):
    def make_optimizers(self):
        return []

    def by_hand(self):
        return self.model

    def update(self):
        for optimizer in self.optimizers:
            optimizer.step()
        for weight in self.by_hand().parameters():
            weight.data.add_(weight.grad, alpha=-0.1)
        self.model.zero_grad()


class PartlyUpdatedByHand(UpdatedByHand):
    def make_optimizers(self):
        return [torch.optim.SGD([weight for name, weight in self.model.named_parameters() if name not in MIDDLE], 0.1)]

    def by_hand(self):
        return self.model.middle


@pytest.mark.parametrize(
    ("job", "options", "reason", "is_partly_checked"),
    [
        (UpdatedByHand, {"capture": ["param_grad", "update"]}, "weights move without one", False),
        (PartlyUpdatedByHand, {}, "weights move without one", True),
        (UpdatedByHand, {}, "an optimizer that steps", False),
    ],
)
def test_a_sign_that_was_not_looked_for_is_unchecked(job, options, reason, is_partly_checked):
    job().train("run", 6, **options)
    answer = ringdump.check("run")
    reasons = {entry["check"]: entry["reason"] for entry in answer["unchecked"]}
    for check in ("never_cleared", "eval_mode", "stale_weights"):
        assert reason in reasons[check]
        assert (check in answer["checked"]) == is_partly_checked
    assert reason in reasons["idle_experts"]


def test_underflow_is_unchecked_without_the_gradients_of_f16_outputs():
    F16WithoutScaler().train("run", 4, capture=["output", "param_grad"])
    assert "underflow" in [entry["check"] for entry in ringdump.check("run")["unchecked"]]


def train_on_rank(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    for name, entry in CASES.items():
        if entry["is_distributed"]:
            entry["job"]().train(name, entry["steps"])
    ShardedExpertDropped().train("sharded_experts", 28)
    dist.destroy_process_group()


if __name__ == "__main__":
    import torch._dynamo  # Each rank would spend seconds on these.
    import torch.distributed.fsdp

    torch.multiprocessing.start_processes(train_on_rank, nprocs=2, start_method="fork")
