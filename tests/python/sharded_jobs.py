"""Run on two ranks by test_flat_shards.py. Each job trains as `one_process` does. Shards are uneven."""

import sys
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp

import ringdump

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
CAPTURE = ["param", "param_grad", "update", "optimizer_state", "grad_norm", "rate", "loss"]
STEPS = 3
LONG = 10  # Enough for `check`.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.middle, self.last = nn.Linear(4, 5), nn.Linear(5, 7), nn.Linear(7, 1)

    def forward(self, x):
        for layer in (self.first, self.middle, self.last):
            x = x if layer is None else layer(x).tanh()
        return x


def rows(step):
    return torch.randn(8, 4, generator=torch.Generator().manual_seed(step))


def micro_batches(step):
    return rows(step).chunk(dist.get_world_size())[dist.get_rank()].chunk(2)


def loss_of(output, target=None):
    return (output.float() - 1).square().mean()


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)


class Faulty(Net):
    """One layer is frozen, one is never called, and one is left out of the optimizer."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(3, 3)
        self.first.requires_grad_(False)

    def trained(self):
        return [*self.middle.parameters(), *self.unused.parameters()]


def attach(model, path, optimizer=None):
    return ringdump.attach(model, path, optimizer=optimizer, capture=CAPTURE, **SMALL)


def one_process(path):
    model = Net()
    optimizer = optimizer_for(model)
    with attach(model, path, optimizer):
        for step in range(STEPS):
            loss_of(model(rows(step))).backward()
            optimizer.step()
            optimizer.zero_grad()


def assemble(run, name, step, kind):
    """The whole tensor, from each rank's last record. An element that no record has stays NaN."""
    last = {r["rank"]: r for r in run.records(name=name, step=step, kind=kind) if r["index"] == 0}
    whole = None
    for record in last.values():
        part = run.get(record, framework="torch").float()
        shard = record.get("attributes", {}).get("shard", {"shape": part.shape, "start": 0})
        whole = torch.full(shard["shape"], torch.nan) if whole is None else whole
        start = shard["start"] if "start" in shard else shard["offset"][0] * whole[0].numel()
        whole.view(-1)[start : start + part.numel()] = part.flatten()
    assert whole is not None, f"no {kind} of {name} at step {step}"
    return whole


def accumulate(model, optimizer, around=lambda is_last: nullcontext()):
    for step in range(STEPS):
        for number, batch in enumerate(micro_batches(step)):
            with around(number == 1) or nullcontext():
                (loss_of(model(batch)) / 2).backward()
        optimizer.step()
        optimizer.zero_grad()


def fully_sharded(mesh, **options):
    model = Net()
    fsdp.fully_shard(model.middle, mesh=mesh, **options)
    return fsdp.fully_shard(model, mesh=mesh, **options)


def fsdp2():
    torch.cpu.Stream.record_event = lambda stream: torch.cpu.Event()  # As on a GPU, FSDP2 then has events to wait for.
    mesh = dist.init_device_mesh("cpu", (2,))

    def stays_whole(model, is_last):
        model.set_requires_gradient_sync(is_last)
        model.set_reshard_after_backward(is_last)

    for name, around in [
        ("every-pass", lambda model, is_last: None),
        ("unwaited", lambda model, is_last: model.set_is_last_backward(is_last)),
        ("unsynced", lambda model, is_last: model.set_requires_gradient_sync(is_last)),
        ("stays-whole", stays_whole),
    ]:
        model = fully_sharded(mesh)
        optimizer = optimizer_for(model)
        with attach(model, f"fsdp2-{name}", optimizer):
            accumulate(model, optimizer, lambda is_last, model=model, around=around: around(model, is_last))

    model = fully_sharded(mesh, offload_policy=fsdp.CPUOffloadPolicy(pin_memory=False))
    optimizer = optimizer_for(model)
    with attach(model, "fsdp2-offload", optimizer):
        accumulate(model, optimizer)
        assert not any(p._post_accumulate_grad_hooks for p in model.parameters()), "a hook makes each copy blocking"

    model = fully_sharded(mesh)
    with attach(model, "fsdp2-forwards-first"):
        for loss in [loss_of(model(batch)) / 2 for batch in micro_batches(0)]:
            loss.backward()


def fsdp2_in_a_pipeline():
    """It has one stage, so that both ranks share its weights."""
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    mesh = dist.init_device_mesh("cpu", (1, 2), mesh_dim_names=("stages", "data"))
    for path in ("fsdp2-pipeline", "fsdp2-pipeline-never-stepped"):
        model = fully_sharded(mesh["data"])
        stage = PipelineStage(model, 0, 1, torch.device("cpu"), group=mesh["stages"].get_group())
        schedule, optimizer = ScheduleGPipe(stage, 2, loss_fn=loss_of), optimizer_for(model)
        with attach(model, path, optimizer):
            for step in range(STEPS):
                batch = torch.cat(micro_batches(step))
                schedule.step(batch, target=batch)
                if path == "fsdp2-pipeline":
                    optimizer.step()
                optimizer.zero_grad()


def two_stages():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    model, rank = Net(), dist.get_rank()
    for name in [["middle", "last"], ["first"]][rank]:
        setattr(model, name, None)
    schedule = ScheduleGPipe(PipelineStage(model, rank, 2, torch.device("cpu")), 2, loss_fn=loss_of)
    optimizer = optimizer_for(model)
    with attach(model, "two-stages", optimizer):
        schedule.step(*[rows(0)][rank:], target=rows(0))
        optimizer.step()


def wrap_in_fsdp1(model, strategy="FULL_SHARD", **options):
    options |= {"device_id": torch.device("cpu"), "sharding_strategy": fsdp.ShardingStrategy[strategy]}
    model.middle = fsdp.FullyShardedDataParallel(model.middle, **options)
    return fsdp.FullyShardedDataParallel(model, **options)


def fsdp1():
    narrow = fsdp.MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    alone = dist.new_subgroups(1)[0]
    for has_views in (False, True):
        for name, options in [
            ("full", {}),
            ("grad-op", {"strategy": "SHARD_GRAD_OP"}),
            ("whole", {"strategy": "NO_SHARD"}),
            ("hybrid", {"strategy": "HYBRID_SHARD", "process_group": (dist.group.WORLD, alone)}),
            ("narrow", {"mixed_precision": narrow}),
            ("no-sync", {}),
        ]:
            model = wrap_in_fsdp1(Net(), use_orig_params=has_views, **options)
            optimizer = optimizer_for(model)
            held_back = model.no_sync if name == "no-sync" else nullcontext
            with attach(model, f"fsdp1-{name}-{has_views}", optimizer):
                accumulate(model, optimizer, lambda is_last, around=held_back: None if is_last else around())

    model = Faulty()
    wrapper = wrap_in_fsdp1(model, use_orig_params=True)
    optimizer = torch.optim.SGD(model.trained(), 0.1)
    with attach(wrapper, "fsdp1-faulty", optimizer):
        for step in range(LONG):
            loss_of(wrapper(torch.cat(micro_batches(step)))).backward()
            optimizer.step()
            wrapper.zero_grad()


class Pooling(nn.Module):
    """The softmax cancels the bias of the scores. Its gradient is rounding, which is too small to move it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.middle, self.scores = nn.Linear(4, 9), nn.Linear(9, 9)

    def forward(self, x):
        hidden = self.middle(x)
        return (self.scores(hidden).softmax(0) * hidden).sum(0)


def cancelled_bias():
    model = wrap_in_fsdp1(Pooling())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with ringdump.attach(model, "cancelled-bias", optimizer=optimizer, **SMALL):
        for step in range(LONG):
            loss_of(model(torch.cat(micro_batches(step)))).backward()
            optimizer.step()
            optimizer.zero_grad()


def unedited_fsdp1():
    model = wrap_in_fsdp1(Net())
    accumulate(model, optimizer_for(model))


def engine_for(model, stage, groups=None, zero=None, **more):
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # This speed-up takes minutes to compile.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # Torch has f16 on any CPU, if slowly.
    sizes = {"reduce_bucket_size": 16, "allgather_bucket_size": 1000, "sub_group_size": 20}
    config = {
        "train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 6, **sizes, **(zero or {})},
    }
    everything = list(model.parameters())
    groups = groups or [{"params": everything[:3]}, {"params": everything[3:]}]
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.5)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config | more)[0]


def train_engine(engine, steps=STEPS):
    dtype = next(engine.parameters()).dtype
    for step in range(steps):
        for batch in micro_batches(step):
            engine.backward(loss_of(engine(batch.to(dtype))))
            engine.step()


def zero():
    bf16 = {"bf16": {"enabled": True}}
    for name, stage, options in [
        *((str(stage), stage, {}) for stage in range(4)),
        *((f"{stage}-bf16", stage, bf16) for stage in range(4)),
        ("1-f32-sums", 1, bf16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
        ("2-round-robin", 2, {"zero": {"round_robin_gradients": True}}),
        ("2-scaled", 2, {"fp16": {"enabled": True, "loss_scale": 64}}),
    ]:
        model = Net()
        engine = engine_for(model, stage, **options)
        with attach(engine if stage % 2 else model, f"zero-{name}", engine.optimizer):
            train_engine(engine)

    for stage in range(4):
        model = Faulty()
        engine = engine_for(model, stage, model.trained())
        with attach(model, f"zero-{stage}-faulty", engine.optimizer):
            train_engine(engine, LONG)

    engine = engine_for(Net(), 2, fp16={"enabled": True, "initial_scale_power": 20, "hysteresis": 1})
    with attach(engine, "zero-overflows", engine.optimizer):
        train_engine(engine, LONG)
    assert 0 < engine.skipped_steps < LONG

    engine = engine_for(Net(), 2, gradient_accumulation_steps=1)
    with attach(engine, "zero-never-stepped", engine.optimizer):
        engine.backward(loss_of(engine(rows(0))))


def unedited_zero_3():
    train_engine(engine_for(Net(), 3))


def cut_by_hand():
    """One weight has Megatron's marks, and the program declares the other's place."""
    rank, model = dist.get_rank(), nn.Sequential(nn.Linear(4, 3))
    model[0].tp_group = dist.group.WORLD
    vars(model[0].weight).update(tensor_model_parallel=True, partition_dim=0, partition_stride=1)
    ringdump.place(model[0].bias, shape=[6], offset=[3 * rank])
    optimizer = optimizer_for(model)
    with attach(model, "cut-by-hand", optimizer):
        accumulate(model, optimizer)


def main():
    dist.init_process_group("gloo")
    for scenario in sys.argv[1:]:
        globals()[scenario]()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
