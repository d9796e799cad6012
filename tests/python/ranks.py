"""Run under torchrun by test_frameworks.py. Sizes are odd, so shards are uneven and one is empty."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import ringdump

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
EVERYTHING = {"capture": ["output", "param", "param_grad"], **SMALL}
ACTIVATIONS = {"capture": ["output", "grad_output"], **SMALL}
QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 1))


def batch(rank):
    return torch.arange(8.0).reshape(2, 4) * (rank + 1)


def shard(model):
    mesh = dist.init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def ddp_and_fsdp():
    for name, wrap in [("ddp", nn.parallel.DistributedDataParallel), ("fsdp", shard)]:
        for early in (False, True):
            model = make_model() if early else wrap(make_model())
            with ringdump.attach(
                model, f"{name}-{early}", capture=["output", "param", "param_grad"], arena_size="1MiB"
            ):
                model = wrap(model) if early else model
                for _ in range(2):
                    model.zero_grad()
                    model(batch(dist.get_rank())).sum().backward()


def fsdp1():
    for keeps_parameters in (False, True):
        for early in (False, True):
            options = {"device_id": torch.device("cpu"), "use_orig_params": keeps_parameters}
            path, model = f"fsdp1-{keeps_parameters}-{early}", make_model()
            dumper = ringdump.attach(model, path, **EVERYTHING) if early else None
            model[0] = FullyShardedDataParallel(model[0], **options)
            model = FullyShardedDataParallel(model, **options)
            with dumper or ringdump.attach(model, path, **EVERYTHING):
                for _ in range(2):
                    model(batch(dist.get_rank())).sum().backward()
            with ringdump.attach(model, f"{path}-activations", **ACTIVATIONS):
                model(batch(dist.get_rank())).sum().backward()


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = accelerator.prepare(make_model())
    with ringdump.attach(model, "accelerate", **EVERYTHING) as dumper:
        dumper.step()
        for _ in range(2):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch(dist.get_rank())).sum())


def examples():
    """Each rank gets two batches of one example. An example's values are its number."""
    return [torch.full((4,), float(number)) for number in range(4)]


def hugging_face():
    import transformers

    from ringdump.transformers import DumpCallback

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = make_model()

        def forward(self, x):
            return {"loss": self.net(x).sum()}

    arguments = transformers.TrainingArguments(
        "out",
        num_train_epochs=1,
        per_device_train_batch_size=1,
        max_grad_norm=0,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
    )
    data = [{"x": x} for x in examples()]
    callback = DumpCallback("hugging-face", **EVERYTHING)
    transformers.Trainer(Model(), arguments, train_dataset=data, callbacks=[callback]).train()


def lightning():
    from lightning import LightningModule, Trainer

    from ringdump.lightning import DumpCallback

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = make_model()

        def training_step(self, batch):
            return self.net(batch["x"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    callback = DumpCallback("lightning", **EVERYTHING)
    trainer = Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", callbacks=[callback], **QUIET)
    trainer.fit(Module(), torch.utils.data.DataLoader([{"x": x} for x in examples()]))


def unedited_wrappers():
    """As under `ringdump run`: Lightning's DDP, with a `forward` and without, and a trainer's own wrapper."""
    from lightning import LightningModule, Trainer
    from modes import launched

    class Parts(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = make_model()

        def training_step(self, batch):
            return self.net(batch["x"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Whole(Parts):
        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return self(batch["x"]).sum()

    class Direct(Whole):
        def training_step(self, batch):
            return self.forward(batch["x"]).sum()

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.module = make_model()

        def forward(self, x):
            return self.module(x)

    for make in (Parts, Whole, Direct):
        trainer = Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", **QUIET)
        with launched(make.__name__):
            trainer.fit(make(), torch.utils.data.DataLoader([{"x": x} for x in examples()]))
    with launched("Wrapper"):
        Wrapper()(batch(0))


def without_variables():
    """As under mp.spawn."""
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    own_path = f"own-{dist.get_rank()}"
    for path, options in [("spawned", {}), (own_path, {"rank": 0}), ("some", {"ranks": "0-1"})]:
        with ringdump.Dumper(path, **options, **SMALL) as dumper:
            dumper.dump("x", dist.get_rank())
            dumper.reconfigure(**options, **SMALL)
            dumper.step()


def zero():
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # This speed-up takes minutes to compile.
    for stage in range(4):
        model = make_model()
        config = {
            "train_batch_size": 4,
            "gradient_clipping": 0,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 16, "allgather_bucket_size": 1000},
        }
        engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters(), 0), config=config)[0]
        with ringdump.attach(model, f"zero{stage}-activations", **ACTIVATIONS):
            engine.backward(engine(batch(dist.get_rank())).sum())
            engine.step()
        with ringdump.attach(model, f"zero{stage}", **EVERYTHING):
            for _ in range(2):
                engine.backward(engine(batch(dist.get_rank())).sum())
                engine.step()


def main():
    dist.init_process_group("gloo")
    for scenario in sys.argv[1:]:
        globals()[scenario]()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
