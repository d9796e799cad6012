"""PyTorch on a GPU. `make gpu-check` runs this with nothing but unittest. What can run on the CPU does that too."""

import contextlib
import functools
import os
import tempfile
import unittest

import torch
from torch.utils.checkpoint import checkpoint

import ringdump

SMALL = {"arena_size": "16MiB", "staging_size": "4MiB"}


class Case(unittest.TestCase):
    device = "cpu"

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path, self.other = (os.path.join(folder.name, name) for name in "ab")

    def assert_agrees(self, **options):
        answer = ringdump.diff(self.path, self.other, **options)
        self.assertIn(answer["verdict"], ("identical", "close"), answer["summary"])


class OnCpu(Case):
    def model(self):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(16, 32), torch.nn.ReLU(inplace=True), torch.nn.Linear(32, 4)]
        return torch.nn.Sequential(*layers).to(self.device)

    def batch(self, step):
        return torch.linspace(-1, 1 + step, 128, device=self.device).reshape(8, 16)

    def train(self, path, prepare=lambda model: model, **options):
        model = self.model()
        with ringdump.attach(model, path, **SMALL, **options):
            runner = prepare(model)
            for step in range(5):
                model.zero_grad()
                runner(self.batch(step)).square().sum().backward()
        return model

    def test_a_dump_is_the_value_at_the_call(self):
        x = torch.arange(6000.0, device=self.device).reshape(20, 30, 10)
        views = [x, x.permute(2, 0, 1), x[1:, ::3, 1:], x[0, 0].expand(7, 10)]
        wanted = [view.cpu().clone() for view in views]
        with ringdump.Dumper(self.path, **SMALL) as d:
            for view in views:
                d.dump("x", view)
            x.zero_()
        for call, value in enumerate(wanted):
            self.assertTrue(ringdump.open(self.path).get("x", call=call, framework="torch").equal(value))

    def test_statistics_are_the_hosts(self):
        x = torch.randn(1000, 1003, device=self.device)
        x[5, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0])
        dtypes = (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e5m2, torch.bool)
        with ringdump.Dumper(self.path, data="stats", **SMALL) as d:
            for tensor in [view.to(dtype) for dtype in dtypes for view in (x, x.T)]:
                d.dump("there", tensor)
                d.dump("here", tensor.cpu())
        self.assertLess(d.summary().fetched_bytes, x.nbytes / 4)
        records = [record["stats"] for record in ringdump.open(self.path).records()]
        for there, here in zip(records[::2], records[1::2], strict=True):
            self.assertAlmostEqual(there.pop("l2") / here.pop("l2"), 1, 5)
            self.assertAlmostEqual(there.pop("mean"), here.pop("mean"), 5)
            self.assertEqual(there, here)

    def test_the_device_digests_what_it_stores(self):
        images = torch.randn(8, 64, 28, 28, device=self.device).to(memory_format=torch.channels_last)
        for path, digest in ((self.path, "device"), (self.other, "host")):
            with ringdump.Dumper(path, digest=digest, **SMALL) as d:
                for tensor in (images, images.bfloat16(), images > 0, images.flatten()[1:], images.repeat(4, 1, 1, 1)):
                    d.dump("x", tensor)
        self.assertTrue(ringdump.open(self.path).get("x", call=0, framework="torch").equal(images.cpu()))
        for call in range(1, 5):  # Reading a tensor checks its checksums.
            there, here = (
                ringdump.open(path).get("x", call=call, framework="torch") for path in (self.path, self.other)
            )
            self.assertTrue(there.equal(here))
        self.assert_agrees(exact=True)

    def test_hooks_give_the_gradients_that_the_model_has(self):
        model = self.train(self.path)
        self.train(self.other, data="stats")
        got = ringdump.open(self.path).get("0.weight", 4, kind="param_grad", framework="torch")
        self.assertTrue(got.equal(model[0].weight.grad.cpu()))
        self.assert_agrees(exact=True)

    @contextlib.contextmanager
    def never_waiting(self):
        yield

    def test_a_step_is_an_update_with_its_loss_its_norm_and_the_optimizers_gradient(self):
        model, scaler = self.model(), torch.amp.GradScaler(self.device, init_scale=4)
        optimizer, losses, norms = torch.optim.AdamW(model.parameters(), fused=True), [], []
        batch = self.batch(0)
        with ringdump.attach(model, self.path, optimizer=optimizer, **SMALL) as d:
            for step in range(6):
                with self.never_waiting() if step else contextlib.nullcontext():
                    optimizer.zero_grad()
                    for part in (batch, batch * 2):
                        with torch.autocast(self.device, torch.float16):
                            losses.append(model(part).float().square().mean())
                        scaler.scale(losses[-1]).backward()
                    scaler.unscale_(optimizer)
                    norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01))
                    scaler.step(optimizer)
                    scaler.update()
                    with torch.no_grad():
                        model(batch)
        run = ringdump.open(self.path)
        self.assertEqual((run.steps, d.summary().skipped), ([*range(6)], 0))
        self.assertEqual([run.get(record) for record in run.records(kind="loss")], [loss.item() for loss in losses])
        *_, unclipped, clipped = map(run.get, run.records(kind="grad_norm", step=5))
        self.assertAlmostEqual(unclipped / 4, norms[-1].item(), 5)
        self.assertAlmostEqual(float(clipped), 0.01, 5)
        last = run.records(name="0.weight", kind="param_grad", step=5)[-1]
        self.assertTrue(run.get(last, framework="torch").equal(model[0].weight.grad.cpu()))
        self.assertEqual(ringdump.check(self.path)["verdict"], "clean")

    def test_checkpoints_give_the_records_of_a_plain_pass(self):
        self.train(self.path, capture="grad_output")
        for reentrant in (False, True):
            self.other += "x"
            run = functools.partial(checkpoint, use_reentrant=reentrant)
            self.train(
                self.other, lambda model, run=run: lambda x: run(model, x.requires_grad_()), capture="grad_output"
            )
            self.assert_agrees(exact=True)

    def test_a_nan_is_traced_to_its_operator_and_replayed(self):
        for path, options in ((self.path, {"operators": True}), (self.other, {"replay": True})):
            model = self.model()
            optimizer = torch.optim.AdamW(model.parameters())
            with ringdump.attach(model, path, optimizer=optimizer, data="stats", **SMALL, **options):
                for step in range(4):
                    optimizer.zero_grad()
                    (model(self.batch(step)).abs() - (step == 2) * 99).sqrt().sum().backward()
                    optimizer.step()
        replayed = ringdump.replay(self.other, self.model())
        self.assertTrue(replayed["reproduced"], replayed["summary"])
        for answer in (ringdump.nan(self.path), replayed):
            self.assertEqual(answer["first"]["step"], 2)
            self.assertIn("sqrt", answer["origin"]["name"])

    def test_reduce_overhead_gives_the_records_of_eager_mode(self):
        self.train(self.path)
        self.train(self.other, lambda model: torch.compile(model, mode="reduce-overhead", fullgraph=True))
        self.assert_agrees()


@unittest.skipUnless(torch.cuda.is_available(), "there is no CUDA device")
class OnCuda(OnCpu):
    device = "cuda"

    @contextlib.contextmanager
    def never_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def test_a_side_stream_is_followed_without_a_wait(self):
        x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
        with ringdump.Dumper(self.path, **SMALL) as d, torch.cuda.stream(stream):
            d.dump("warm", x.fill_(1))
            torch.cuda._sleep(2 * 10**9)
            d.dump("x", x.fill_(7))
            self.assertFalse(stream.query())
            x.fill_(9)
        self.assertEqual(set(ringdump.open(self.path).get("x").tolist()), {7})

    def test_each_replay_of_a_training_step_is_a_step(self):
        self.train(self.path)
        for data in ("tensor", "stats"):
            model, batch, graph, stream = self.model(), self.batch(0), torch.cuda.CUDAGraph(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                model(batch).square().sum().backward()
            torch.cuda.synchronize()
            model.zero_grad()
            self.other += data
            with ringdump.attach(model, self.other, data=data, **SMALL):
                with torch.cuda.graph(graph, stream=stream):
                    model(batch).square().sum().backward()
                for step in range(5):
                    batch.copy_(self.batch(step))
                    graph.replay()
            graph.replay()
            torch.cuda.synchronize()
            self.assert_agrees(exact=data == "stats")
