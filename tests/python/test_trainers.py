import threading

import pytest
import torch
from conftest import cli_json
from ranks import SMALL

import ringdump

SPIKE = {"keep_last": 2, "keep_size": "4MiB", "trigger_jump": 10, "trigger_names": "loss", **SMALL}
BAD_STEP = 6


def batches():
    return [torch.full((2,), 100.0 if step == BAD_STEP else 1.0) for step in range(8)]


def trigger_steps():
    return [event["first_step"] for event in cli_json("ls", "run", "--events") if event["event"] == "trigger"]


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(2, 1, bias=False)
        self.error = None

    def forward(self, x):
        if self.error is not None and x.max() > 1:
            raise self.error
        return {"loss": self.layer(x).square().sum()}


def hugging_face_trainer(model, *callbacks):
    import transformers

    arguments = transformers.TrainingArguments(
        "out",
        num_train_epochs=1,
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    data = [{"x": x} for x in batches()]
    return transformers.Trainer(model, arguments, train_dataset=data, callbacks=list(callbacks))


def test_a_spike_leads_to_the_batch_and_the_logged_step():
    from ringdump.transformers import DumpCallback

    trainer = hugging_face_trainer(Regression(), DumpCallback("run", **SPIKE))
    trainer.train()
    run = ringdump.open("run")
    assert trigger_steps() == [BAD_STEP]
    assert run.get("batch.x", BAD_STEP).tolist() == [[100, 100]]
    (loss,) = run.records(name="loss", step=BAD_STEP)
    worst = max(trainer.state.log_history, key=lambda entry: entry.get("loss", 0))
    assert worst["step"] == BAD_STEP + loss["attributes"]["logged_step_offset"]
    assert worst["loss"] == pytest.approx(run.get("loss", BAD_STEP))
    assert "training_step" not in vars(trainer)
    assert [record["step"] for record in run.records(kind="update") if not record["index"]] == list(range(8))
    assert [(x["check"], x["step"]) for x in ringdump.check("run")["findings"]] == [("spike", BAD_STEP)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_failed_step_closes_the_run_and_training_can_start_again(error):
    from ringdump.transformers import DumpCallback

    model, callback = Regression(), DumpCallback("run", **SMALL)
    trainer = hugging_face_trainer(model, callback)
    model.error = error
    with pytest.raises(error):
        trainer.train()
    assert callback.summary.written == ringdump.open("run").status()["records"]
    assert ringdump.open("run").get("batch.x", BAD_STEP).max() == 100
    model.error = None
    trainer.train()
    assert callback.summary.attempt == 1
    assert [r["call"] for r in ringdump.open("run").records(name="loss", step=7)] == [0]


def test_a_new_callback_takes_over_from_an_interrupted_one():
    import transformers

    from ringdump.transformers import DumpCallback

    class Interrupt(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            raise KeyboardInterrupt

    model, first = Regression(), DumpCallback("run", **SMALL)
    with pytest.raises(KeyboardInterrupt):
        hugging_face_trainer(model, Interrupt(), first).train()
    model(torch.ones(2))
    hugging_face_trainer(Regression(), DumpCallback("run", **SMALL), DumpCallback("other", **SMALL)).train()
    assert first.summary.attempt == 0
    for path in ("run", "other"):
        assert ringdump.open(path).status()["complete"]
        assert len(ringdump.open(path).records(name="loss", step=7)) == 1
        assert {r["call"] for r in ringdump.open(path).records(kind=["tensor", "output"])} == {0}


def fit(how, callback, error=None):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(2, 1, bias=False)
            self.automatic_optimization = how != "manual"

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch):
            if error is not None and batch.max() > 1:
                raise error
            loss = {"call": self, "forward": self.forward}.get(how, self.layer)(batch).float().square().sum()
            if self.automatic_optimization:
                return loss
            self.manual_backward(loss)
            self.optimizers().step()
            return None

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    scaler = torch.amp.GradScaler("cpu", init_scale=4)
    plugins = [lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)] if how == "scaled" else []
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[callback], plugins=plugins, **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(batches()))


@pytest.mark.parametrize("how", ["call", "forward", "children", "manual", "scaled"])
def test_a_spike_under_lightning(how):
    from ringdump.lightning import DumpCallback

    callback = DumpCallback("run", **SPIKE)
    fit(how, callback)
    assert callback.summary.skipped == 0
    assert trigger_steps() == [BAD_STEP]
    run = ringdump.open("run")
    assert run.get("batch", BAD_STEP).tolist() == [[100, 100]]
    assert run.records(kind="update", step=0)
    assert run.get("loss", BAD_STEP) == pytest.approx(run.get("layer", BAD_STEP).item() ** 2)
    assert run.status()["complete"]
    assert ringdump.nan("run")["verdict"] == "finite"
    records = run.records(step=BAD_STEP, name=["loss", "layer.weight"], kind=["loss", "param_grad"])
    assert [record["kind"] for record in records] == ["loss", "param_grad"] + ["param_grad"] * (how == "scaled")


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_lightning_starts_again_after_a_failure(error):
    from ringdump.lightning import DumpCallback

    callback = DumpCallback("run", **SMALL)
    with pytest.raises((error, SystemExit)):
        fit("forward", callback, error)
    assert callback.summary.attempt == 0
    fit("forward", callback)
    assert callback.summary.attempt == 1
    assert ringdump.open("run").status()["complete"]


@pytest.mark.parametrize("calls_super", [False, True])
@pytest.mark.parametrize("defined_late", [False, True])
def test_a_subclass_of_the_scaler_is_heard(calls_super, defined_late):
    stock_update = torch.amp.GradScaler.update

    def make_scaler():
        class Child(torch.amp.GradScaler):
            pass

        class Grandchild(Child):
            def update(self, new_scale=None):
                return super().update(new_scale) if calls_super else stock_update(self, new_scale)

        return Grandchild("cpu", init_scale=2.0**127)

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = None if defined_late else make_scaler()
    with ringdump.attach(model, "run", keep_last=2, keep_size="4MiB", **SMALL) as dumper:
        scaler = scaler or make_scaler()
        for _ in range(5):
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(2)).sum() * 8).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() == 2.0**124
    assert dumper.summary().triggers == 0
    assert torch.amp.GradScaler.update is stock_update


def replicate(module):
    """As torch.nn.parallel.replicate does, which needs several GPUs."""
    replica = module._replicate_for_data_parallel()
    replica._modules = {name: replicate(child) for name, child in module.named_children()}
    vars(replica).update({name: value.clone() for name, value in module.named_parameters(recurse=False)})
    return replica


def test_the_replicas_of_data_parallel_share_a_step():
    model = torch.nn.Sequential(torch.nn.Linear(2, 1))
    attributes = set(vars(model))
    with ringdump.attach(torch.nn.DataParallel(model), "run", **SMALL) as dumper:
        for count in (2, 1, 3):
            outputs = []

            def run_replica(replica, outputs=outputs):
                outputs.append(replica(torch.ones(2)))

            threads = [threading.Thread(target=run_replica, args=(replicate(model),)) for _ in range(count)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            model.zero_grad()
            sum(outputs).sum().backward()
    run = ringdump.open("run")
    for kind in ("output", "grad_output"):
        places = sorted((r["step"], r["call"]) for r in run.records(name="0", kind=kind))
        assert places == [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1), (2, 2)]
    assert [run.get("0.bias", step, kind="param_grad").item() for step in range(3)] == [2, 1, 3]
    assert dumper.summary().skipped == 0
    assert set(vars(model)) == attributes
