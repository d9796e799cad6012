"""Whole jobs on one GPU: replay, attention, operators, DDP, FSDP2 and CUDA graphs from `torch.compile`.

`make gpu-check` starts the tests in this order, so the most telling come first. Each also runs on the CPU.
"""

import contextlib
import json
import os
import unittest
from unittest import mock

import torch
import torch.distributed as dist
from test_on_device import SMALL, Case
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import ringdump
from ringdump._torch.replay import storage

REPLAY = {"data": "stats", "replay": True}
BAD_STEP = 3
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(64), nn.Linear(64, 192), nn.Linear(64, 64)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=self.drop.p, is_causal=True)
        return x + self.drop(self.out(mixed.transpose(1, 2).flatten(2)))


class Transformer(nn.Module):
    """A negative `shift` makes NaN."""

    def __init__(self, device, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(50, 64), nn.Linear(64, 50)
        self.blocks = nn.Sequential(Block(dropout), Block(dropout))
        self.to(device)

    def forward(self, tokens, shift):
        return self.head(torch.log(self.blocks(self.embed(tokens)).abs() + shift))


class Attention(nn.Module):
    """Its length is no multiple of 32, and its values are so large that a large gradient overflows."""

    def __init__(self, device):
        super().__init__()
        torch.manual_seed(0)
        shape = (2, 2, 20, 64)
        self.q, self.k, self.v = (nn.Parameter(torch.randn(shape, device=device).half() * n) for n in (1, 1, 1000))

    def forward(self):
        return functional.scaled_dot_product_attention(self.q, self.k, self.v)


class Scatter(nn.Linear):
    """On a GPU, `index_add` sums with atomics."""

    def forward(self, x, shift):
        rows = torch.arange(len(x), device=x.device) % 3
        sums = x.new_zeros(3, self.out_features).index_add(0, rows, super().forward(x).abs())
        return torch.log(sums * shift)


class Root(nn.Module):
    def forward(self, x):
        return (x + 1e-30).sqrt()  # At zero, its first derivative is finite and its second is not.


def train(path, model, device, fails=False, batches=1, length=24, halves=False, prepare=lambda model: model, **options):
    """If it `fails`, that is in the last batch of BAD_STEP. Each rank has its own tokens."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    generator = torch.Generator().manual_seed(dist.get_rank() if dist.is_initialized() else 0)
    with ringdump.attach(model, path, optimizer=optimizer, **SMALL, **options) as d:
        runner = prepare(model)
        for step in range(BAD_STEP + 1):
            optimizer.zero_grad()
            for batch in range(batches):
                tokens = torch.randint(50, (2, length), generator=generator).to(device)
                shift = torch.tensor(-0.5 if fails and (step, batch) == (BAD_STEP, batches - 1) else 1.0, device=device)
                with torch.autocast(device, torch.bfloat16, enabled=halves):
                    loss = functional.cross_entropy(runner(tokens, shift).flatten(0, 1), tokens.flatten())
                loss.backward()
            optimizer.step()
    return d.summary()


def train_as_one_of_two(rank, device, store, healthy, failing):
    """NCCL refuses two ranks on one GPU, and gloo does not."""
    os.environ.update(LOOPBACK)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(Transformer(device))
    train(healthy, model, device)
    torch.save(model.module.head.weight.grad.cpu(), f"{store}-gradient-{rank}")
    train(failing, nn.parallel.DistributedDataParallel(Transformer(device)), device, fails=rank == 1, **REPLAY)
    dist.destroy_process_group()


@contextlib.contextmanager
def saving_as_gpu(index):
    """The step is saved as if its GPU had been another one, and the first had been idle."""
    attachments = storage._attachments

    def move(random):
        if "cuda" in random:
            state = random["cuda"][1]
            random.update(cuda=[index, state], gpus=[[0] * len(state)] * index + [state])

    def moved(*arguments):
        for name, media_type, content in attachments(*arguments):
            if media_type == "application/json":
                step = json.loads(content.replace(b'"cuda:0"', b'"cuda:%d"' % index))
                for action in step["actions"]:
                    move(action.get("random", {}))
                yield name, media_type, json.dumps(step).encode()
            else:
                yield name, media_type, content

    with mock.patch.object(storage, "_attachments", moved):
        yield


class OnCpu(Case):
    collectives = "gloo"
    attention_kernels = (SDPBackend.FLASH_ATTENTION,)

    def assert_traced(self, answer, step=BAD_STEP, rank=0):
        self.assertTrue(answer["reproduced"], answer["summary"])
        origin = answer["origin"]
        self.assertEqual((origin["op"], origin["step"], origin["rank"]), ("aten.log.default", step, rank))
        self.assertIn("torch.log(", origin["source"])

    def assert_last_gradient(self, wanted, **filters):
        run = ringdump.open(self.path)
        record = run.records(name="head.weight", kind="param_grad", step=BAD_STEP, **filters)[-1]
        torch.testing.assert_close(run.get(record, framework="torch"), wanted.cpu(), rtol=0, atol=0)

    @contextlib.contextmanager
    def world_of_one(self):
        with mock.patch.dict(os.environ, LOOPBACK):
            dist.init_process_group(self.collectives, store=dist.HashStore(), rank=0, world_size=1)
            try:
                yield
            finally:
                dist.destroy_process_group()

    def compiled(self, model):
        return torch.compile(model, backend="aot_eager", fullgraph=True)

    def assert_ran_as_graphs(self):
        """Only a GPU has them."""

    def test_a_step_with_dropout_is_replayed_after_a_backward_pass_of_attention(self):
        length = 1000 if self.device == "cuda" else 24  # Several blocks of keys then add to one query's gradient.
        train(self.path, Transformer(self.device, 0.1), self.device, True, 2, length, halves=True, **REPLAY)
        self.assert_traced(ringdump.replay(self.path, Transformer(self.device, 0.1)))
        self.assertFalse(ringdump.replay(self.path, Transformer(self.device, 0.2))["reproduced"])

    @unittest.skipIf(torch.__version__ < "2.11", "compiled code runs no hooks before torch 2.11")
    def test_a_compiled_job_has_the_records_of_an_eager_one_and_is_replayed(self):
        self.addCleanup(torch.compiler.reset)
        selection = {"include": ["blocks.?", "head"], "capture": ["output", "grad_output"]}
        summary = train(self.path, Transformer(self.device), self.device, prepare=self.compiled, **selection)
        self.assertEqual((summary.skipped, summary.dropped), (0, 0))
        self.assert_ran_as_graphs()
        train(self.other, Transformer(self.device), self.device, **selection)
        self.assert_agrees()
        failing = self.path + "x"
        train(failing, Transformer(self.device), self.device, fails=True, prepare=self.compiled, **selection, **REPLAY)
        self.assert_traced(ringdump.replay(failing, Transformer(self.device)))

    @unittest.skipIf(torch.__version__ < "2.6", "FSDP2 is public from torch 2.6 on")
    def test_fsdp2_has_the_records_of_a_plain_model_and_is_replayed(self):
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        def sharded(**options):
            model, mesh = Transformer(self.device), dist.init_device_mesh(self.device, (1,))
            for module in (*model.blocks, model):
                fully_shard(module, mesh=mesh, **options)
            return model

        failing = self.path + "x"
        with self.world_of_one():
            model = sharded()
            self.assertEqual(train(self.path, model, self.device, batches=2).skipped, 0)
            self.assert_last_gradient(model.head.weight.grad.to_local())
            policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
            train(failing, sharded(mp_policy=policy), self.device, fails=True, **REPLAY)
        train(self.other, Transformer(self.device), self.device, batches=2)
        self.assert_agrees()
        self.assert_traced(ringdump.replay(failing, Transformer(self.device)))

    def test_ddp_has_the_records_of_a_plain_model(self):
        with self.world_of_one():
            model = nn.parallel.DistributedDataParallel(Transformer(self.device), gradient_as_bucket_view=True)
            self.assertEqual(train(self.path, model, self.device, batches=2).skipped, 0)
        self.assert_last_gradient(model.module.head.weight.grad)
        train(self.other, Transformer(self.device), self.device, batches=2)
        self.assert_agrees()

    def test_what_attention_leaves_unwritten_is_no_origin(self):
        def run(name, kernel, factor):
            model, path = Attention(self.device), f"{self.path}-{kernel.name}-{name}"
            with ringdump.attach(model, path, operators=True, data="stats", **SMALL), sdpa_kernel(kernel):
                (model().float() * factor).sum().backward()
            return path

        for kernel in self.attention_kernels:
            with self.subTest(kernel.name):
                healthy = run("healthy", kernel, 1e-3)
                self.assertEqual(ringdump.nan(healthy, strict=True)["verdict"], "finite")
                parting = ringdump.diff(healthy, run("doubled", kernel, 2e-3), exact=True)["origin"]
                self.assertEqual(parting["op"], "aten.mul.Tensor")
                origin = ringdump.nan(run("overflowing", kernel, 1e4))["origin"]
                self.assertRegex(origin["op"], "attention.*_backward")

    def test_a_second_backward_pass_has_the_modules_that_it_has_on_the_cpu(self):
        def places_on(device, path):
            model = nn.Sequential(nn.Linear(4, 4, bias=False), Root(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
            with ringdump.attach(model.to(device), path, operators=True, data="stats", **SMALL):
                x = torch.zeros(2, 4, device=device, requires_grad=True)
                (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
                slope.sum().backward()
            origin = ringdump.nan(path)["origin"]
            self.assertEqual((origin["module"], origin["phase"]), ("1", "backward"))
            records = [r for r in ringdump.open(path).records(kind="output") if "Backward" in r["name"]]
            records = [r for r in records if not r["op_type"].startswith("add")]  # Any node may add up two gradients.
            return {(r["name"].rpartition("/")[0], r["attributes"]["operator"]["line"]) for r in records}

        # The device comes first, while the two threads' numbers still overlap.
        self.assertEqual(places_on(self.device, self.path), places_on("cpu", self.other))

    def test_a_step_is_replayed_on_another_gpu_and_leaves_its_generator_alone(self):
        with saving_as_gpu(torch.cuda.device_count() + 2):
            train(self.path, Transformer(self.device, 0.1), self.device, fails=True, **REPLAY)
        state = torch.cuda.get_rng_state if self.device == "cuda" else torch.get_rng_state
        for home in (self.device, "cpu"):
            model = Transformer(home, 0.1)
            before = state()
            self.assert_traced(ringdump.replay(self.path, model))
            self.assertTrue(state().equal(before))
            self.assertEqual(model.head.weight.device.type, home)

    def test_a_forward_pass_that_sums_with_atomics_is_replayed(self):
        model = Scatter(16, 16, device=self.device)
        with ringdump.attach(model, self.path, **REPLAY, **SMALL) as d:
            d.step(0)
            for shift in (1.0, -1.0):
                model(torch.randn(30_000, 16, device=self.device), shift)
        self.assert_traced(ringdump.replay(self.path, Scatter(16, 16, device=self.device)), step=0)

    def test_two_ranks_of_ddp_store_their_sum_and_the_failing_one_is_replayed(self):
        store = self.path + "-store"
        torch.multiprocessing.spawn(train_as_one_of_two, (self.device, store, self.path, self.other), nprocs=2)
        for rank in range(2):
            self.assert_last_gradient(torch.load(f"{store}-gradient-{rank}", weights_only=True), rank=rank)
        self.assertEqual(ringdump.nan(self.path)["verdict"], "finite")
        self.assert_traced(ringdump.replay(self.other, Transformer(self.device)), rank=1)


@unittest.skipUnless(torch.cuda.is_available(), "there is no CUDA device")
class OnCuda(OnCpu):
    device, collectives = "cuda", "nccl"

    @property
    def attention_kernels(self):
        kernels = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION]
        return kernels if torch.cuda.get_device_capability() >= (8, 0) else kernels[:1]

    def compiled(self, model):
        return torch.compile(model, mode="reduce-overhead", fullgraph=True)

    def assert_ran_as_graphs(self):
        from torch._inductor.cudagraph_trees import get_manager

        manager = get_manager(torch.cuda.current_device(), create_if_none_exists=False)
        self.assertIsNotNone(manager, "Inductor did not use CUDA graphs")
        self.assertTrue(list(manager.get_roots()), "Inductor recorded no CUDA graph")
