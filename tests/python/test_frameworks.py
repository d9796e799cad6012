import functools
import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
import ranks
import torch
from conftest import BUILD, ROOT, cli
from sharded_jobs import assemble

import ringdump


def compare_with_one_process():
    for path, change in [("one", 0), ("changed", 1)]:
        model = ranks.make_model()
        model[0].weight.data[4, 2] += change
        with ringdump.attach(model, path, capture=["output", "param", "param_grad"]):
            for _ in range(2):
                model.zero_grad()
                (model(torch.cat([ranks.batch(0), ranks.batch(1)])).sum() / 2).backward()
    for other in ("fsdp-True", "ddp-True"):
        for pair in (("one", other), (other, "one")):
            cli("diff", *pair, "--kind", "param", "--kind", "param_grad")
            cli("diff", *pair, "--kind", "param", "--exact")
            cli("diff", *pair)
    cli("diff", "fsdp-True", "ddp-True")
    cli("diff", "fsdp-True", "fsdp-False", "--exact")
    first = ringdump.diff("changed", "fsdp-True")["first"]
    assert (first["name"], first["difference"]["position"]) == ("0.weight", [4, 2])


def launch(*scenarios):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
    done = subprocess.run([*launcher, ranks.__file__, *scenarios], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[-6000:]


@pytest.fixture(scope="module")
def launched_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        launch(
            "ddp_and_fsdp", "fsdp1", "accelerate", "hugging_face", "lightning", "unedited_wrappers", "without_variables"
        )
    return folder


@pytest.fixture
def two_ranks(launched_folder, in_fresh_folder, monkeypatch):
    monkeypatch.chdir(launched_folder)


def test_the_rank_comes_from_torch_distributed(two_ranks):
    run = ringdump.open("spawned")
    assert [run.get("x", rank=rank) for rank in (0, 1)] == [0, 1]
    assert run.status()["complete"]
    assert ringdump.open("own-1").get("x", rank=0) == 1
    assert ringdump.open("own-1").status()["complete"]
    for path, missing in [("spawned", 1), ("some", 0)]:
        shutil.rmtree(f"{path}/rank-00001")
        assert ringdump.open(path).status()["missing_ranks"] == missing


def test_world_size_makes_a_lost_rank_known(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "8")
    for path, options in [("given", {"rank": 0}), ("launched", {})]:
        ringdump.Dumper(path, world_size=3, **options, **ranks.SMALL).close()
        assert ringdump.open(path).status()["missing_ranks"] == 2


@pytest.mark.parametrize("options", [{}, {"world_size": 2}, {"rank": 2, "world_size": 2}])
def test_a_rank_outside_the_world_is_refused(monkeypatch, options):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "8" if options else "2")
    with pytest.raises(ValueError, match=r"the rank is 2, .* the world size is 2"):
        ringdump.Dumper("run", **options, **ranks.SMALL)
    assert not os.path.exists("run")


def check_activations(path):
    """A run of activations and their gradients is complete and right, wherever the parameters are kept."""
    run, model = ringdump.open(path), ranks.make_model()
    assert run.status()["complete"]
    for rank in (0, 1):
        hidden = model[0](ranks.batch(rank))
        (gradient,) = torch.autograd.grad(model[1:](hidden).sum(), hidden)
        assert run.get("0", 0, rank=rank, framework="torch").equal(hidden)
        assert run.get("0", 0, kind="grad_output", rank=rank, framework="torch").equal(gradient)


def check_flat_buffers(path):
    """Outputs are right, and the ranks' shards of each parameter and gradient make up those of one process."""
    check_activations(f"{path}-activations")
    run, model = ringdump.open(path), ranks.make_model()
    assert run.status()["complete"]
    assert run.get("2", 0, rank=1, framework="torch").equal(model(ranks.batch(1)))
    (model(torch.cat([ranks.batch(0), ranks.batch(1)])).sum() / 2).backward()
    for name, parameter in model.named_parameters():
        assert assemble(run, name, 0, "param").equal(parameter)
        torch.testing.assert_close(assemble(run, name, 0, "param_grad"), parameter.grad)


@pytest.mark.parametrize("path", ["fsdp1-False-False", "fsdp1-False-True", "fsdp1-True-False", "fsdp1-True-True"])
def test_fsdp1_without_an_optimizer(two_ranks, path):
    check_flat_buffers(path)


def test_deepspeed_without_being_given_its_optimizer():
    if importlib.util.find_spec("deepspeed") is None:
        pytest.skip("deepspeed is not installed")
    launch("zero")
    for stage in range(4):
        check_flat_buffers(f"zero{stage}")


def test_accelerate_gives_the_reduced_sum(two_ranks):
    model, run = ranks.make_model(), ringdump.open("accelerate")
    (model(torch.cat([ranks.batch(0), ranks.batch(1)])).sum() / 2).backward()
    for name, parameter in model.named_parameters():
        first, _ = run.records(name=name, kind="param_grad", rank=1)
        assert "partial" in first["attributes"]
        gradient = run.get(name, 0, kind="param_grad", rank=1, call=1, framework="torch")
        torch.testing.assert_close(gradient, parameter.grad)
    assert run.status()["complete"]


@pytest.mark.parametrize(
    ("path", "model", "layer"),
    [
        ("Parts", "Sequential", "0"),
        ("Whole", "Whole", "net.0"),
        ("Direct", "Direct", "net.0"),
        ("Wrapper", "Sequential", "0"),
    ],
)
def test_wrappers_leave_the_models_and_calls_of_one_process(two_ranks, path, model, layer):
    run = ringdump.open(path)
    assert run.status()["complete"]
    calls = [[(r["step"], r["call"]) for r in run.records(name=name, kind="output", rank=1)] for name in (model, layer)]
    assert calls[0] == calls[1] == ([(0, 0)] if path == "Wrapper" else [(0, 0), (1, 0)])


@pytest.mark.parametrize("path", ["hugging-face", "lightning"])
def test_a_callback_on_two_ranks(two_ranks, path):
    run, model = ringdump.open(path), ranks.make_model()
    assert run.status()["complete"]
    seen = []
    for step in (0, 1):
        get = functools.partial(run.get, step=step, framework="torch")
        model.load_state_dict({name: get(f"net.{name}", kind="param", rank=0) for name in model.state_dict()})
        model.zero_grad()
        for rank in (0, 1):
            batch = get("batch.x", rank=rank)
            seen.append(batch[0, 0].item())
            loss = model(batch).sum()
            torch.testing.assert_close(get("loss", rank=rank), loss)
            (loss / 2).backward()
        for rank in (0, 1):
            for name, parameter in model.named_parameters():
                torch.testing.assert_close(get(f"net.{name}", kind="param_grad", rank=rank), parameter.grad)
    assert sorted(seen) == [0, 1, 2, 3]
    shutil.rmtree(f"{path}/rank-00001")
    assert ringdump.open(path).status()["missing_ranks"] == 1


def test_ddp_and_fsdp_under_torchrun(two_ranks):
    model = ranks.make_model()
    (model(torch.cat([ranks.batch(0), ranks.batch(1)])).sum() / 2).backward()
    for path in ["ddp-False", "ddp-True", "fsdp-False", "fsdp-True"]:
        cli("verify", path)
        run = ringdump.open(path)
        assert {r["model"] for r in run.records()} == {"Sequential"}
        assert len(run.records()) == 2 * 2 * (4 + 4 + 4)
        for name, parameter in model.named_parameters():
            assert run.get(name, 1, kind="param", framework="torch").equal(parameter)
            torch.testing.assert_close(run.get(name, 1, kind="param_grad", framework="torch"), parameter.grad)
        assert run.get("2", 1, rank=1, framework="torch").equal(model(ranks.batch(1)))
        with pytest.raises(ValueError, match="choose rank="):
            run.get("2", 1)
    assert [r["shape"] for r in run.records(step=0, name="2.weight", kind="param_grad")] == [[1, 5], [0, 5]]
    compare_with_one_process()
    shutil.rmtree("fsdp-True/rank-00001")
    assert ringdump.diff("one", "fsdp-True", kind="param")["verdict"] == "incomplete"
    with pytest.raises(ringdump.MissingRecordError, match=r"a shard of '0\.weight' is missing"):
        run.get("0.weight", kind="param_grad")


def test_replays_of_a_graph_are_steps_on_the_cuda_double():
    script = ROOT / "tests/python/graph_on_double.py"
    subprocess.run([sys.executable, script], check=True, env={**os.environ, "LD_LIBRARY_PATH": str(BUILD / "doubles")})
    run = ringdump.open("run")
    assert [(r["step"], r["device"], run.get("x", r["step"])[3]) for r in run.records()] == [
        (1, "cuda", 11),
        (2, "cuda", 12),
    ]
    cli("verify", "run")
    cli("verify", "by-hand")
    engine = ringdump.open("engine")
    assert [(r["step"], engine.get(r)[3]) for r in engine.records()] == [(1, 21)]
    assert [r["step"] for r in ringdump.open("by-hand").records()] == [0, 1]
    assert "captured before this dumper" in cli("ls", "later", "--events").stdout
    assert "conditional node" in cli("ls", "branches", "--events").stdout


def calls(name, kind):
    return [(r["step"], r["call"]) for r in ringdump.open("run").records(name=name, kind=kind)]


def test_the_hugging_face_trainer():
    import transformers

    from ringdump.transformers import DumpCallback

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2))
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        eval_strategy="steps",
        eval_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    callback = DumpCallback("run")
    transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[callback]).train()
    for kind in ("output", "grad_output"):
        assert calls("transformer.h.0.mlp.c_fc", kind) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert callback.summary.written == ringdump.open("run").status()["records"]
    cli("verify", "run")


def test_lightning():
    import lightning

    from ringdump.lightning import DumpCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def validation_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    data = torch.utils.data.DataLoader(torch.ones(2, 2))
    callback = DumpCallback("run", capture=["output", "param", "param_grad"])
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=[callback], **quiet).fit(Module(), data, data)
    for name, kind in [("layer", "output"), ("layer.bias", "param"), ("layer.bias", "param_grad")]:
        assert calls(name, kind) == [(step, 0) for step in range(4)]
    cli("verify", "run")


def test_the_example_fine_tunes_distilgpt2(distilgpt2):
    command = [sys.executable, ROOT / "examples/finetune.py", "run", "--model", distilgpt2]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "equal to what the model returned: True" in done.stdout, done.stderr[-3000:]
    cli("verify", "run")
    shutil.rmtree("run")
