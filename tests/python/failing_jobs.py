"""Small jobs that fail at step 2, for test_replay.py. The argument `train` runs them all, and `replay` replays them.

A comment such as `# origin: log` marks the line to which that job's NaN must be traced.
"""

import contextlib
import json
import random
import sys
import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import ringdump

OPTIONS = {"data": "stats", "replay": True, "arena_size": "8MiB", "staging_size": "1MiB"}
BAD_STEP = 2


class Net(nn.Module):
    def __init__(self, variant="", width=8):
        super().__init__()
        self.variant = variant
        self.first = nn.Linear(4, width)
        self.norm = nn.BatchNorm1d(width) if variant == "batch_norm" else nn.LayerNorm(width)
        self.drop = nn.Dropout(0.3)
        self.last = nn.Linear(width, 3)
        self.ballast = nn.Parameter(torch.zeros(9 << 18)) if variant == "large" else None

    def block(self, x, shift):
        hidden = self.drop(self.norm(self.first(x)))
        if self.variant == "batch_norm":
            hidden = hidden + self.norm.running_mean.clone()
        if self.variant == "random":
            hidden = hidden * random.random() + np.random.rand()
        return torch.log(hidden.abs() + shift)  # origin: log

    def forward(self, x, shift=1.0):
        if self.variant in ("checkpoint", "reentrant"):
            hidden = checkpoint(self.block, x.requires_grad_(), shift, use_reentrant=self.variant == "reentrant")
        else:
            hidden = self.block(x, shift)
        return self.last(hidden)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x.sqrt())
        return x.sqrt()

    @staticmethod
    def backward(context, gradient):
        return gradient / (2 * context.saved_tensors[0])


class SignDescent(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.sub_(parameter.grad.sign() * group["lr"])  # origin: sign


def entropy(output, bad):
    return functional.cross_entropy(output, torch.randint(3, (len(output),)))


def divided(output, bad):
    return entropy(functional.dropout(output, 0.2), bad) / torch.tensor(0.0 if bad else 2.0)  # origin: divide


def rooted(output, bad):
    return (output * (not bad)).square().sum().sqrt()  # origin: sqrt


def custom(output, bad):
    return Root.apply((output * (not bad)).square().sum())


def spiking(output, bad):
    return entropy(output, bad) * (1000 if bad else 1)


def out_of_range(output, bad):
    return functional.cross_entropy(output, torch.full((len(output),), 7 if bad else 0))


def train(path, variant="", loss_of=entropy, fault="", optimizer_type=torch.optim.AdamW, **how):
    model = Net(variant)
    optimizer = optimizer_type(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled="scaler" in how)
    runner = nn.parallel.DistributedDataParallel(model, **how["ddp"]) if "ddp" in how else model
    batches = how.get("batches", 1)
    with (
        contextlib.suppress(IndexError, ringdump.NonFiniteError),
        ringdump.attach(runner, path, optimizer=optimizer, **(OPTIONS | how.get("options", {}))) as d,
    ):
        for step in range(4):
            if "by_hand" in how:
                d.step(step)
            for batch in range(batches):
                bad = step == BAD_STEP and batch == batches - 1
                with torch.autocast("cpu", how.get("autocast"), enabled="autocast" in how):
                    output = runner(torch.randn(4, 6).T, shift=-0.5 if bad and loss_of is entropy and not fault else 1)
                    loss = loss_of(output, bad)
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            limit = float("nan") if bad and fault == "clip" else 0.5
            nn.utils.clip_grad_norm_(model.parameters(), limit)  # origin: clip
            if bad and fault == "rate":
                optimizer.param_groups[0]["lr"] = float("inf") if optimizer_type is torch.optim.AdamW else 1e39
            if bad and fault == "decay":
                optimizer.param_groups[0]["weight_decay"] = float("inf")
            if bad and fault == "by_hand":
                model.last.bias.data.div_(0)  # origin: by_hand
            scaler.step(optimizer)  # origin: step
            scaler.update()
            optimizer.zero_grad()
            d.dump("loss", loss)
            if bad and fault == "trigger":
                d.trigger()


# The arguments of `train`, and the mark of the origin.
JOBS = {
    "dropout": ({}, "log"),
    "python and numpy": ({"variant": "random"}, "log"),
    "batch norm": ({"variant": "batch_norm"}, "log"),
    "checkpoint": ({"variant": "checkpoint"}, "log"),
    "reentrant checkpoint": ({"variant": "reentrant", "loss_of": rooted}, "sqrt"),
    "loss": ({"loss_of": divided}, "divide"),
    "gradient of the loss": ({"loss_of": rooted}, "sqrt"),
    "custom function": ({"loss_of": custom}, None),
    "autocast": ({"autocast": torch.bfloat16, "loss_of": divided}, "divide"),
    "scaler": ({"autocast": torch.float16, "scaler": True}, "log"),
    "accumulation": ({"batches": 3, "loss_of": divided}, "divide"),
    "accumulation by hand": ({"batches": 3, "by_hand": True}, "log"),
    "clipping": ({"fault": "clip"}, "clip"),
    "rate": ({"fault": "rate"}, "step"),
    "optimizer": ({"fault": "decay"}, "step"),
    "own optimizer": ({"fault": "rate", "optimizer_type": SignDescent}, "sign"),
    "update by hand": ({"fault": "by_hand"}, "by_hand"),
    "spike": ({"loss_of": spiking, "options": {"trigger_above": 100, "trigger_names": "loss"}}, None),
    "call": ({"fault": "trigger"}, None),
    "exception": ({"loss_of": out_of_range}, None),
    "raise": ({"options": {"on_nonfinite": "raise"}}, "log"),
    "large": ({"variant": "large"}, "log"),
    "operators too": ({"loss_of": divided, "options": {"operators": True}}, "divide"),
    "recorder too": ({"options": {"keep_last": 1, "keep_size": "4MiB"}}, "log"),
    "ddp": ({"ddp": {}, "loss_of": divided}, "divide"),
    "ddp with a search": ({"ddp": {"find_unused_parameters": True}, "loss_of": divided}, "divide"),
}
TRAINERS = ("transformers", "transformers in bf16", "lightning")


class WithLoss(Net):
    def forward(self, x, shift):
        return {"loss": super().forward(x, shift[:, None]).square().mean()}


def samples():
    return [{"x": torch.randn(4), "shift": torch.tensor(-9.0 if index == 11 else 1.0)} for index in range(16)]


def train_with_transformers(path, **arguments):
    import transformers

    from ringdump.transformers import DumpCallback

    quiet = {"save_strategy": "no", "report_to": [], "use_cpu": True, "disable_tqdm": True}
    sizes = {"num_train_epochs": 1, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    given = transformers.TrainingArguments("out", train_sampling_strategy="sequential", **quiet, **sizes, **arguments)
    transformers.Trainer(WithLoss(), given, train_dataset=samples(), callbacks=[DumpCallback(path, **OPTIONS)]).train()


def lightning_module():
    import lightning

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.head = Net(), nn.Linear(3, 1)

        def training_step(self, batch, index):
            return self.head(self.net(batch["x"], batch["shift"][:, None]).tanh()).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    return Lit()


def train_with_lightning(path):
    import lightning

    from ringdump.lightning import DumpCallback

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(
        max_epochs=1, accumulate_grad_batches=2, callbacks=[DumpCallback(path, **OPTIONS)], **quiet
    )
    trainer.fit(lightning_module(), torch.utils.data.DataLoader(samples(), batch_size=2))


def train_unaware():
    """`ringdump run` attaches to this one."""
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for step in range(4):
        divided(model(torch.randn(6, 4)), step == BAD_STEP).backward()
        optimizer.step()
        optimizer.zero_grad()


def train_all():
    for seed in (random.seed, np.random.seed, torch.manual_seed):  # Some draws would make no NaN.
        seed(0)
    train_unaware()
    for name, (arguments, _) in JOBS.items():
        if "ddp" in arguments:
            torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        train(name, **arguments)
        if "ddp" in arguments:
            torch.distributed.destroy_process_group()
    train_with_lightning("lightning")
    train_with_transformers("transformers")
    train_with_transformers("transformers in bf16", bf16=True)


def replay_all():
    answers = {"launched": ringdump.replay("launched", Net())}
    for name, (arguments, _) in JOBS.items():
        model = Net(arguments.get("variant", ""))
        answers[name] = ringdump.replay(name, model, optimizer=SignDescent(model.parameters()))
    for name in TRAINERS:
        answers[name] = ringdump.replay(name, lightning_module() if name == "lightning" else WithLoss())
    with open("answers.json", "w") as file:
        json.dump(answers, file)


if __name__ == "__main__":
    warnings.simplefilter("error", ringdump.DumpWarning)
    {"train": train_all, "replay": replay_all}[sys.argv[1]]()
