"""A run can come from anyone: what it may name, where it may lead, and the mode of the files made from it."""

import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import cli, write_run
from failing_jobs import BAD_STEP, Net, divided, train
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import ringdump
from ringdump._torch.replay import allowed

SMALL = {"arena_size": "8MiB", "staging_size": "1MiB"}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """A run with a saved step and its replay, and the folder that `repro` makes of it."""
    folder = tmp_path_factory.mktemp("foreign")
    train(folder / "run", loss_of=divided)
    assert ringdump.replay(folder / "run", Net())["reproduced"]
    cli("repro", folder / "run", "-o", folder / "repro")
    return folder


# What a run may name.


def first(step, action):
    return next(found for found in step["actions"] if found["action"] == action)


def as_operator(op, *args):
    return lambda step: first(step, "operator").update(op=op, arguments=[{"tuple": list(args)}, {"dict": []}])


def in_table(**change):
    return lambda step: step["tensors"][step["weights"]["last.bias"]].update(change)


def fused_with_short_state(step):
    update = first(step, "update")
    update["arguments"][0][0]["dict"].append(["fused", True])
    state = dict(update["state"]["dict"])["first.weight"]
    state["dict"].append(["exp_avg", {"kept": step["weights"]["last.bias"]}])


OUTPUT = {"result": 0}
FORGED_STEPS = {
    "a file": (as_operator("aten.from_file.default", "made", True, 1), "is not among the operators"),
    "printing": (as_operator("aten._print.default", "text"), "is not among the operators"),
    "another library": (as_operator("prims.abs.default", OUTPUT), "is not among the operators"),
    "no operator": (as_operator("aten.add.__class__"), "has no operator"),
    "a function on texts": (as_operator("aten.add.str", "a", "b"), "has no operator"),
    "no constant": (as_operator("aten.abs.default", {"torch": "load"}), "no dtype or layout"),
    "long strides": (as_operator("aten._reshape_alias.default", OUTPUT, [4], [1 << 30]), "does not lie within"),
    "a far offset": (as_operator("aten.as_strided.default", OUTPUT, [1], [1], 1 << 62), "does not lie within"),
    "a huge view": (as_operator("aten.expand.default", OUTPUT, [1 << 35, -1, -1]), "is no shape of at most"),
    "a huge tensor": (as_operator("aten.new_ones.default", OUTPUT, [1 << 20, 1 << 20]), "is no shape of at most"),
    "an odd device": (as_operator("aten.abs.default", {"device": "hpu"}), "which this process does not have"),
    "a field of code": (as_operator("aten.abs.default", {"tuple": [1], "fields": ["a=f()"]}), "is not valid"),
    "no tensor": (as_operator("aten.abs.default", {"kept": -1}), "names the tensor -1"),
    "a table's offset": (in_table(offset=-4), "is not within its"),
    "a table's shape": (in_table(shape=[1 << 30]), "is not within its"),
    "a table's strides": (in_table(strides=[1 << 50]), "does not lie within"),
    "no optimizer": (lambda step: first(step, "update").update(optimizer="lr_scheduler"), "has no optimizer"),
    "a fused update": (fused_with_short_state, "differ in size"),
    "threads": (lambda step: first(step, "call")["settings"].update(threads=10**6), "asks for 1000000 threads"),
    "a random state": (lambda step: first(step, "call")["random"]["numpy"]["state"].update(pos=-(10**8)), "NumPy"),
    "no module": (lambda step: first(step, "call").update(module="__class__"), "names the module"),
    "no action": (lambda step: first(step, "call").update(action="loaded"), "names the action"),
    "a line": (lambda step: first(step, "call").update(line=[1, 2, 3]), r"\['line'\]\[0\] is missing or has the wrong"),
}


def forge_step(run, edit):
    run = ringdump.open(run)
    step = json.loads(run.attachment(f"replay/{BAD_STEP}"))
    edit(step)
    with ringdump.Dumper("forged", **SMALL) as d:
        d.attach(f"replay/{BAD_STEP}/0", run.attachment(f"replay/{BAD_STEP}/0"))
        d.attach(f"replay/{BAD_STEP}", json.dumps(step))


@pytest.mark.filterwarnings("ignore:nothing was dumped")
@pytest.mark.parametrize("name", FORGED_STEPS)
def test_a_forged_step_is_refused(replayed, name):
    edit, words = FORGED_STEPS[name]
    forge_step(replayed / "run", edit)
    with pytest.raises(ValueError, match=f"step {BAD_STEP} cannot be replayed: .*{words}"):
        ringdump.replay("forged", Net())
    assert os.listdir() == ["forged"]


def test_the_notes_of_a_step_cannot_steer_a_terminal(replayed):
    forge_step(replayed / "run", lambda step: step["notes"].append("\x1b[2J"))
    assert r"\x1b[2J" in ringdump.replay("forged", Net())["summary"]


def blank(*shape, dtype="float32"):
    return {"blank": list(shape), "dtype": dtype}


FORGED_CALLS = {
    "a file": ("aten.from_file.default", ["made", True, 1], "is not among the operators"),
    "a library": ("load_library", ["extra.so"], "is not among the operators"),
    "no constant": ("aten.abs.default", [{"torch": "load"}], "no dtype or layout"),
    "no input": ("aten.abs.default", [{"input": -1}], "cannot be made again"),
    "long strides": ("aten._reshape_alias.default", [blank(2), [4], [1 << 30]], "does not lie within"),
    "a huge tensor": ("aten.abs.default", [blank(1 << 20, 1 << 20)], "is no shape of at most"),
    "a fused update": ("aten._fused_sgd_.default", [[blank(9)], [blank(1)], []], "differ in size"),
    "a norm": ("aten.native_batch_norm.default", [blank(2, 9), None, None, blank(1), blank(1)], "for each channel"),
}


@pytest.mark.parametrize("name", FORGED_CALLS)
def test_the_script_refuses_a_forged_call(replayed, name):
    op, args, words = FORGED_CALLS[name]
    shutil.copytree(replayed / "repro", "repro")
    with safe_open(replayed / "repro/tensors.safetensors", "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
        records = json.loads(file.metadata()["records"])
    records[-1]["attributes"]["operator"]["op"] = op
    records[-1]["attributes"]["arguments"] = {"args": args, "kwargs": {}}
    save_file(tensors, "repro/tensors.safetensors", {"records": json.dumps(records)})
    with pytest.raises(SystemExit, match=f"Refused: .*{words}"):
        runpy.run_path("repro/repro.py")
    assert os.listdir() == ["repro"]


def test_a_pool_is_not_given_indices_outside_its_input():
    operator = allowed.operator_named("aten.max_pool2d_with_indices_backward.default")
    args = [torch.ones(1, 1, 1), torch.ones(1, 2, 2), [2], [2], [0], [1], False]
    allowed.check_arguments(operator, [*args, torch.tensor([[[3]]])], {})
    with pytest.raises(ValueError, match="indices outside its input"):
        allowed.check_arguments(operator, [*args, torch.tensor([[[4]]])], {})


class Checked(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        self.seen.add(func)
        allowed.check_arguments(allowed.operator_named(str(func)), args, kwargs or {})
        result = func(*args, **(kwargs or {}))
        allowed.check_results(result)
        return result


def test_the_operators_of_real_training_are_allowed():
    vision = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2)),
        *(nn.GroupNorm(2, 4), nn.PReLU(), nn.ConvTranspose2d(4, 4, 2), nn.Upsample(8, mode="bilinear")),
        *(nn.Dropout2d(), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 8)),
    )
    attention = nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu")
    text = nn.Sequential(nn.Embedding(8, 8), attention, nn.RMSNorm(8), nn.LSTM(8, 8))
    weights = [*vision.parameters(), *text.parameters()]
    images, labels, lengths = torch.randn(2, 3, 8, 8), torch.tensor([1, 2]), torch.tensor([3, 3])
    optimizers = [torch.optim.AdamW(weights, **{how: True}) for how in ("foreach", "fused", "amsgrad")]
    optimizers += [torch.optim.SGD(weights, momentum=0.9, fused=True), torch.optim.RMSprop(weights, foreach=True)]
    scaler = torch.amp.GradScaler("cpu")
    with Checked() as mode:
        x, states = vision(images), text(labels.expand(3, 2))[0]
        losses = [
            functional.cross_entropy(x, labels, label_smoothing=0.1),
            functional.ctc_loss(states.log_softmax(-1), labels[:, None], lengths, lengths // 3),
            functional.kl_div(x.log_softmax(-1), states[0].softmax(-1), reduction="batchmean"),
            functional.binary_cross_entropy_with_logits(x, x.detach().sigmoid()),
            functional.smooth_l1_loss(x, states[1]) + functional.triplet_margin_loss(x, *states[:2]),
            -functional.logsigmoid(functional.cosine_similarity(x, states[0])),
            torch.cdist(x, states[0]).topk(1).values + x[labels > 1].std() + x.gather(1, labels[:, None]),
            torch.distributions.Normal(x, x.exp()).log_prob(states[0]) + torch.distributions.Beta(x.exp(), 1).rsample(),
            torch.fft.rfft(x).abs().sum() + torch.linalg.svdvals(x).sum() + torch.einsum("ab,cb->", x, x),
        ]
        scaler.scale(sum(loss.mean() for loss in losses)).backward()
        scaler.unscale_(optimizers[0])
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        nn.utils.clip_grad_value_(weights, 1.0)
        for optimizer in optimizers:
            optimizer.step()
        scaler.update()
    assert len(mode.seen) > 100


# Where a run may lead.

FILES = ["000001.index", "000001.safetensors", "000001.attachment", "000009.partial", "lock"]


def write_small_run(path, **options):
    with ringdump.Dumper(path, **SMALL, **options) as d:
        d.dump("x", np.ones(4))
        d.attach("note", "text")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["", *FILES])
@pytest.mark.parametrize("words", ["is a symbolic link", "is a FIFO"])
def test_a_link_or_a_fifo_in_a_run_is_refused(name, words):
    write_small_run("mine")
    shutil.copytree("mine", "theirs")
    before, entry = contents("mine"), Path("theirs/rank-00000", name)
    if entry.exists():
        entry.rename("moved")
    if words == "is a FIFO":
        os.mkfifo(entry)
    else:
        entry.symlink_to(Path("mine/rank-00000", name).absolute())
    for command in ("ls", "verify", "recover"):
        assert f"{entry} {words}" in cli(command, "theirs", status=2).stderr
    with pytest.raises(OSError, match=words):
        ringdump.Dumper("theirs", **SMALL)
    assert contents("mine") == before


def test_the_path_of_a_run_may_be_a_link_and_other_names_in_it_do_not_matter():
    write_small_run("run")
    os.symlink("run", "latest")
    os.symlink("/nowhere", "run/rank-00000/checkpoint")
    write_small_run("latest")
    assert ringdump.open("latest").get("x", attempt=1).tolist() == [1] * 4


def test_a_link_in_place_of_the_replay_is_not_followed(replayed):
    shutil.copytree(replayed / "run/rank-00000", "theirs/rank-00000")
    shutil.copytree(replayed / "run/replay", "mine")
    os.symlink("../mine", "theirs/replay")
    before = contents("mine")
    with pytest.raises(ValueError, match="is a symbolic link"):
        ringdump.replay("theirs", Net())
    assert "is a symbolic link" in cli("repro", "theirs", "-o", "out", status=2).stderr
    assert contents("mine") == before


# The mode of files.


def modes_under(path):
    return {(found.is_dir(), found.stat().st_mode & 0o777) for found in (Path(path), *Path(path).rglob("*"))}


@pytest.mark.parametrize(("mode", "folder_mode", "umask"), [(0o600, 0o700, 0), (0o660, 0o770, 0o077)])
def test_every_file_made_from_a_run_has_its_mode(mode, folder_mode, umask, request):
    before = os.umask(umask)
    request.addfinalizer(lambda: os.umask(before))
    train("run", options={"file_mode": mode})
    write_run("plain", [{"x": np.arange(64.0)}], file_mode=mode)
    ringdump.replay("run", Net())
    cli("repro", "run", "-o", "made/repro")
    for format in ("npy", "safetensors", "ascend"):
        ringdump.export("plain", f"made/{format}", format=format)
    Path("made/stats.parquet").touch(0o644)
    ringdump.open("run").to_parquet("made/stats.parquet")
    ringdump.open("run").to_tensorboard("made/boards/first")
    ringdump.report("run", output="made/page.html")
    ringdump.diff("plain", "plain", match="values", save_names="made/names.json")
    assert modes_under("made") == {(True, folder_mode), (False, mode)}
    assert modes_under("run") == {(True, folder_mode), (False, mode)}


def test_a_page_of_two_runs_has_the_stricter_mode():
    write_small_run("a", file_mode=0o644)
    write_small_run("b", file_mode=0o660)
    ringdump.report("a", "b", output="page.html")
    assert modes_under("page.html") == {(False, 0o640)}
