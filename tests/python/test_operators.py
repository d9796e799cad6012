"""Every operator with its line: the records, the origin of a NaN, and `repro`."""

import contextlib
import inspect
import runpy
import sys
from functools import partial
from pathlib import Path

import planted_nans
import pytest
import torch
from conftest import ROOT, cli, cli_json
from planted_nans import BAD_STEP, FAULTS, train
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import ringdump
from ringdump._torch.compat import COMPILES_OPS

SMALL = {"arena_size": "8MiB", "staging_size": "1MiB"}


def attach(model, path="run", **options):
    return ringdump.attach(model, path, operators=True, **SMALL, **options)


def marked_line(code):
    lines, first = inspect.getsourcelines(code)
    return next(first + number for number, line in enumerate(lines) if "# HERE" in line)


def operator_records(path="run", **filters):
    return [r for r in ringdump.open(path).records(**filters) if "operator" in r.get("attributes", {})]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_nan_is_found_at_its_line(name):
    planted = FAULTS[name]
    train(attach, name)
    answer = ringdump.nan("run")
    origin = answer["origin"]
    assert answer["verdict"] == "nonfinite"
    assert (origin["file"], origin["line"]) == (
        planted_nans.__file__,
        marked_line(planted.get("marked", planted["function"])),
    )
    assert planted["op"] in origin["op"]
    assert origin["phase"] == planted["phase"]
    assert origin["module"] == ("1" if planted["where"] == "hidden" else None)
    assert origin["step"] == BAD_STEP - (planted["where"] == "batch")
    assert "    " + origin["source"] in answer["summary"]


def test_a_healthy_run_is_unchanged_and_has_the_same_names_at_every_step():
    weights = train(attach)
    train(partial(attach, path="again"))
    assert all(map(torch.equal, weights, train(lambda model: contextlib.nullcontext())))
    assert torch._C._len_torch_dispatch_stack() == 0
    answer = ringdump.nan("run")
    assert (answer["verdict"], answer["origin"]) == ("finite", None)
    assert answer["set_aside"]["operators"] > 0
    assert ringdump.nan("run", strict=True)["origin"]["op"] == "aten.fill_.Scalar"

    def names(path, step):
        return [(r["name"], r["kind"], r["index"], r["call"]) for r in operator_records(path, step=step)]

    assert names("run", 1) == names("run", 2) == names("again", 2)
    assert not any(record["has_data"] for record in operator_records())


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5", "whisper", "resnet"])
def test_a_healthy_model_with_padding_draws_no_alarm(family):
    import transformers

    tokens = torch.randint(1, 50, (2, 6))
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1] if family == "gpt2" else [1, 1, 1, 1, 0, 0]])
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}
    size = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0))
    elif family == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**size, intermediate_size=16))
    elif family == "t5":
        model = transformers.T5ForConditionalGeneration(
            transformers.T5Config(**size, d_ff=16, decoder_start_token_id=0)
        )
    elif family == "whisper":
        ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
        config = transformers.WhisperConfig(
            **size, **ids, decoder_layers=1, decoder_attention_heads=2, max_source_positions=4
        )
        model = transformers.WhisperForConditionalGeneration(config)
        batch = {"input_features": torch.randn(2, 80, 8), "decoder_attention_mask": mask, "labels": batch["labels"]}
    else:
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(hidden_sizes=[8], depths=[1]))
        batch = {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}
    optimizer = torch.optim.AdamW(model.parameters())
    with attach(model.train(), data="stats"):
        for _ in range(2):
            model(**batch).loss.backward()
            optimizer.step()
    assert ringdump.nan("run")["verdict"] == "finite"
    assert {record["attributes"]["operator"]["phase"] for record in operator_records()} == {
        "forward",
        "backward",
        "optimizer",
    }


def test_a_write_that_bypasses_the_dispatcher_is_not_blamed_on_its_reader(monkeypatch):
    monkeypatch.setitem(FAULTS, "numpy", {"where": "hidden", "function": planted_nans.written_by_numpy})
    train(attach, "numpy")
    answer = ringdump.nan("run")
    assert (answer["verdict"], answer["origin"], answer["certain"]) == ("nonfinite", None, False)
    assert any("other code has changed it" in sentence for sentence in answer["summary"])


def test_bad_data_has_no_origin_but_its_first_reader_is_named():
    model, x = nn.Linear(2, 2), torch.tensor([[1, torch.nan]])
    with attach(model):
        model(x).sum().backward()
    answer = ringdump.nan("run")
    assert answer["origin"] is None
    assert "model(x).sum().backward()" in "\n".join(answer["summary"])


def test_an_overflow_that_is_clamped_later_has_its_line_and_reaches_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.Hardtanh()).half()
    nn.init.constant_(model[0].weight, 1000)
    with attach(model), torch.no_grad():
        model(torch.full((1, 2), 1000.0).half())
    answer = ringdump.nan("run")
    assert (answer["origin"]["op"], answer["origin"]["reaches"]) == ("aten.addmm.default", None)
    assert any("may have hidden it" in sentence for sentence in answer["summary"])


def test_a_nan_that_the_last_update_makes_is_found():
    train(attach, "adam_without_epsilon", steps=BAD_STEP + 1)
    answer = ringdump.nan("run")
    assert answer["first"]["name"] == "optimizer/_foreach_addcdiv_"
    assert (answer["origin"]["reaches"], answer["certain"]) == ("weight", True)
    assert [record["stats"]["zeros"] for record in answer["origin"]["inputs"]] == [0, 16, 16]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_overflow_in_inference_is_found(mode):
    model = nn.Sequential(planted_nans.Block())
    model[0].hidden = planted_nans.cast_overflows
    with attach(model), mode():
        model(torch.randn(6, 8))
    origin = ringdump.nan("run")["origin"]
    assert (origin["line"], origin["reaches"]) == (marked_line(planted_nans.cast_overflows), "output")


def test_the_steps_that_a_scaler_skips_draw_no_alarm():
    model = nn.Linear(4, 4)
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu", init_scale=2.0**22)
    with attach(model):
        for _ in range(12):
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(2, 4)).float().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert scaler.get_scale() < 2.0**22
    assert ringdump.nan("run")["verdict"] == "finite"


def test_operators_are_selected_with_the_modules_around_them():
    train(partial(attach, include="1", exclude="*.down", steps="2"), "log_of_negative")
    records = operator_records()
    assert {record["name"].partition("/")[0] for record in records} == {"1", "1.up"}
    assert {record["step"] for record in records} == {2}
    assert ringdump.nan("run")["first"]["name"] == "1"


def test_operators_alone_cannot_clear_a_run():
    train(partial(attach, include="*/log", capture="output"), "log_of_negative")
    assert ringdump.nan("run")["verdict"] == "incomplete"


def test_the_mode_stays_beneath_the_users_own_and_out_of_workers():
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += 1
            return func(*args, **(kwargs or {}))

    model = nn.Linear(2, 2)
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2, num_workers=1, multiprocessing_context="fork")
    with attach(model):
        with Counter() as counter:
            model(torch.ones(1, 2))
        seen = counter.count
        for batch in loader:
            model(batch)
    assert counter.count == seen
    assert len(operator_records(name="Linear/addmm", kind="output")) == 3
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.skipif(COMPILES_OPS, reason="this torch keeps compiled code as it is")
def test_an_old_torch_is_said_to_undo_compilation():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    with pytest.warns(ringdump.DumpWarning) as caught, attach(model):
        model[0].compile(backend="aot_eager")
        model(torch.ones(2, 2))
    torch.compiler.reset()
    assert any("compile it again" in str(warning.message) for warning in caught)


@pytest.mark.skipif(not COMPILES_OPS, reason="this torch is too old to dump compiled code")
@pytest.mark.parametrize("whole", [True, False])
def test_compiled_code_stays_compiled_and_is_a_skip(whole):
    graphs, counts = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    model = nn.Sequential(planted_nans.Block(), nn.ReLU())
    with pytest.warns(ringdump.DumpWarning) as caught, attach(model):
        if whole:  # On torch 2.11, the method leaves out a Sequential's own layers.
            model = torch.compile(model, backend=backend, fullgraph=True)
        else:
            model[0].compile(backend=backend, fullgraph=True)
        for _ in range(3):
            model(torch.ones(2, 8)).sum().backward()
            counts.append(len(graphs))
    assert any("operators of compiled code" in str(warning.message) for warning in caught)
    assert 0 < counts[0] == counts[-1]
    assert len(operator_records(name="1/relu", kind="output")) == (0 if whole else 3)
    assert not operator_records(name="*/addmm")
    assert not ringdump.open("run").status()["complete"]
    assert torch._C._len_torch_dispatch_stack() == 0


def test_the_example_of_the_manual_needs_no_edit():
    cli("run", "-o", "run", "--set", "operators=true", "--", sys.executable, ROOT / "examples/naive_loss.py")
    assert ringdump.nan("run")["origin"]["source"] == "weights = logits.exp()"


def test_the_report_shows_the_line():
    train(attach, "log_of_negative")
    cli("report", "run", "-o", "page.html", status=1)
    assert "torch.log(h)" in Path("page.html").read_text()


REPROS = {
    "log_of_negative": "bad maths",
    "cast_overflows": "too little precision",
    "row_that_is_all_masked": "bad maths",
    "square_root_of_zero": "bad maths",
    "every_label_is_ignored": "bad maths",
    "adam_without_epsilon": "bad maths",
}


@pytest.mark.parametrize("name", REPROS)
def test_repro_runs_the_operator_alone(name, capsys):
    train(partial(attach, data="tensor", steps=BAD_STEP), name)
    (answer,) = cli_json("repro", "run", "-o", "out")
    assert FAULTS[name]["op"] in answer["origin"]["op"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["repro.py", "tensors.safetensors"]
    script = Path("out/repro.py").read_text()
    assert "ringdump" not in script
    runpy.run_path("out/repro.py")
    assert REPROS[name] in capsys.readouterr().out
    assert "nothing is overwritten" in cli("repro", "run", "-o", "out", status=2).stderr


def test_repro_says_what_it_lacks():
    train(attach, "log_of_negative")
    assert "were not stored" in cli("repro", "run", "-o", "out", status=2).stderr
    train(partial(attach, path="healthy"))
    assert "The run has none" in cli("repro", "healthy", "-o", "out", status=2).stderr
    assert not Path("out").exists()
