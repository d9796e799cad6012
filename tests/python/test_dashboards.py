"""The table, and the exports of statistics. Each dashboard's files are read back with its own reader."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import BUILD, cli, cli_json, write_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ringdump

SMALL = {"arena_size": "8MiB", "staging_size": "1MiB"}
COMMAND = [sys.executable, "-m", "ringdump"]
WITH_PYTHON = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def f32(*values):
    return np.array(values, "f")


def read_board(folder="board"):
    """For each series, its steps and values."""
    if not Path(folder).exists():
        return {}
    board = EventAccumulator(folder, {"scalars": 0}).Reload()
    return {tag: [(point.step, point.value) for point in board.Scalars(tag)] for tag in board.Tags()["scalars"]}


def write_ranks(count, dump, **options):
    for rank in range(count):
        with ringdump.Dumper("run", rank=rank, world_size=count, data="stats", **SMALL, **options) as d:
            d.step(0)
            dump(d, rank)


def combine(count, dump, **options):
    """The values of step 0."""
    write_ranks(count, dump, **options)
    assert ringdump.export("run", "board", format="tensorboard")["verdict"] == "clean"
    return {tag: value for tag, [(_, value)] in read_board().items()}


def statistics_of(values, tag):
    return {key.removeprefix(f"{tag}/"): value for key, value in values.items() if key.startswith(f"{tag}/")}


def expected_of(array):
    finite = array[np.isfinite(array)].astype("d")
    numbers = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "l2": np.linalg.norm(finite)}
    counts = {"nan": np.isnan(array), "pos_inf": array == np.inf, "neg_inf": array == -np.inf, "zeros": array == 0}
    return pytest.approx(numbers | {key: found.sum() for key, found in counts.items()}, rel=1e-5)


def test_the_table_has_what_the_records_say():
    with ringdump.Dumper("run", histogram=True, **SMALL) as d:
        for step in range(3):
            d.step(step)
            d.dump("é/x", f32(0, 0.5, 3, np.nan).reshape(2, 2), kind="input", attributes={"path": "ids"})
            d.dump("bad", f32(np.inf), attributes={"path": 1})
            d.dump("ints", np.array([-5, 2**40]))
            d.dump("large", np.array([2**64 - 1], "u8"))
            d.dump("complex", np.ones(2, "c8"))
            d.dump("empty", np.ones((0, 3)))
            d.dump("number", 1.5)
    write_run("run", [{"x": f32(1)}], rank=1, data="stats")
    run = ringdump.open("run")
    table = run.table()
    table.validate(full=True)
    for row, record in zip(table.to_pylist(), run.records(), strict=True):
        flat = record | record["stats"] | {"path": "ids" if record["kind"] == "input" else None}
        histogram = flat.pop("histogram", {})
        flat |= {"first_exponent": histogram.get("first_exponent"), "histogram": histogram.get("counts")}
        flat |= {key: float(flat[key]) for key in ("min", "max") if flat.get(key) is not None}
        assert row == {key: flat.get(key) for key in row}
    assert table.select(["first_exponent", "histogram"]).to_pylist()[0] == {
        "first_exponent": -1,
        "histogram": [1, 0, 0, 1],
    }
    assert run.table(step=range(2, -1, -2), name="ints")["step"].to_pylist() == [0, 2]


def test_a_table_of_several_batches_and_its_parquet_file():
    count = 2 * 16384 + 3
    with ringdump.Dumper("run", data="stats", **SMALL) as d:
        for step in range(count):
            d.step(step)
            d.dump("x" if step < count - 1 else "last", f32(step))
    table = ringdump.open("run").table()
    assert table["max"].to_pylist() == list(range(count))
    assert table["name"].to_pylist() == ["x"] * (count - 1) + ["last"]
    [answer] = cli_json("export", "run", "--format", "parquet", "-o", "out/t.parquet", env=WITH_PYTHON)
    assert (answer["verdict"], answer["records"]) == ("clean", count)
    assert pq.read_table("out/t.parquet").to_pydict() == table.to_pydict()
    with pytest.raises(OSError, match="overwrites nothing"):
        ringdump.export("run", "out/t.parquet", format="parquet")
    with pytest.raises(OSError, match="no record"):
        ringdump.export("run", "none.parquet", format="parquet", name="none")
    assert not Path("none.parquet").exists()


def test_shards_add_up_and_replicas_count_once():
    whole = np.random.default_rng(0).standard_normal((5, 4), "f")
    whole[0, 0], whole[1, 1], whole[4, 3] = 0, np.nan, -np.inf
    ones = np.ones(4, "f")

    def dump(d, rank):
        start, end = (0, 3) if rank % 2 == 0 else (3, 5)
        d.dump("w", 100 * ones, kind="param_grad", attributes={"partial": "not reduced between ranks yet"})
        d.dump("w", ringdump.place(whole[start:end], whole.shape, offset=(start, 0)), kind="param_grad")
        d.dump("equal_shards", ringdump.place(ones[:1], (4,), start=rank), kind="param")
        d.dump("replica", whole, kind="param")
        d.dump("term", ringdump.place(f32(rank, 1), term=(rank, 4), divisor=2), kind="output")
        if rank == 3:
            d.dump("last_stage", whole, kind="output")

    values = combine(4, dump, histogram=True)
    assert statistics_of(values, "w/param_grad") == expected_of(whole)
    assert statistics_of(values, "equal_shards/param") == expected_of(ones)
    assert statistics_of(values, "replica/param") == expected_of(whole)
    assert statistics_of(values, "last_stage/output") == expected_of(whole)
    assert statistics_of(values, "term/output") == {"mean": 2.5, "nan": 0, "pos_inf": 0, "neg_inf": 0}
    assert values["ranks"] == 4
    board = EventAccumulator("board").Reload()
    assert "term/output/exponents" not in board.Tags()["histograms"]
    histogram = board.Histograms("w/param_grad/exponents")[0].histogram_value
    exponents = np.ceil(np.log2(np.abs(whole[np.isfinite(whole) & (whole != 0)])))
    assert histogram.bucket_limit == list(np.arange(exponents.min(), exponents.max() + 1))
    assert histogram.bucket == [np.sum(exponents == limit) for limit in histogram.bucket_limit]


def test_the_numbers_about_the_job():
    def dump(d, rank):
        for loss in ([2, 3], [2, 3], [5, 9])[rank]:
            d.dump("loss", f32(loss), kind="loss")
        d.dump("own", f32((1, 1, 4)[rank]))
        d.dump("rate", 0.125, kind="rate")
        d.dump("grad_norm", f32(50), kind="grad_norm", attributes={"partial": "not reduced between ranks yet"})
        d.dump("grad_norm", f32((2, 3, 6)[rank]), kind="grad_norm", attributes={"partial": "of this rank's shards"})
        d.dump("clip", f32(np.nan if rank == 1 else 1), kind="clip")

    values = combine(3, dump)
    assert math.isnan(values.pop("clip"))
    assert values["own/tensor/mean"] == 2
    assert {tag: value for tag, value in values.items() if "/" not in tag} == {
        "ranks": 3,
        "loss": 4,
        "rate": 0.125,
        "grad_norm": 7,
        "grad_norm.final": 7,
    }


@pytest.mark.parametrize("kind", [None, "grad_norm"])
@pytest.mark.parametrize("scale", [1, 1024, 1000])
def test_the_norm_is_from_before_clipping_and_has_no_loss_scale(scale, kind):
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer, scaler, norms = torch.optim.SGD(model.parameters(), 0), torch.amp.GradScaler("cpu", scale), []
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats", **SMALL):
        for size in (0.01, 5, 300):
            optimizer.zero_grad()
            for _ in range(2):
                scaler.scale(size * model(torch.ones(4)).sum()).backward()
            scaler.unscale_(optimizer)
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())
            scaler.step(optimizer)
            scaler.update()
    summary = " ".join(ringdump.export("run", "board", format="tensorboard", kind=kind)["summary"])
    board = read_board()
    assert [value for _, value in board["grad_norm"]] == pytest.approx(norms, rel=1e-5)
    assert [value for _, value in board["grad_norm.final"]] == pytest.approx([norms[0], 1, 1], rel=1e-5)
    assert ("clip" in board) == (kind is None)
    assert ("passes, of which there are up to 2" in summary) == (kind is None)
    assert "may be clipped" not in summary


FINAL, SHARDS, UNREDUCED = (
    {"final": True},
    {"partial": "of this rank's shards"},
    {"partial": "not reduced between ranks yet"},
)


# A record is a factor of clipping, or an optimizer's number with its norm and that norm's attributes.
@pytest.mark.parametrize(
    ("records", "norms", "is_in_doubt"),
    [
        pytest.param([(0, 50, UNREDUCED), 0.1, (0, 1, FINAL)], [10], False, id="reduced later"),
        pytest.param([(0, 50, UNREDUCED), (0, 1, FINAL)], [1], True, id="reduced later, with no factor"),
        pytest.param([(0, 7, {}), (0, 1, FINAL)], [7], True, id="clipped by hand"),
        pytest.param(
            [(0, 80, {}), (1, 40, {}), 0.1, 0.2, (0, 1, FINAL), (1, 1, FINAL)], [10, 5], False, id="two clips"
        ),
        pytest.param([(0, 24, {}), (1, 80, {}), 0.1, (0, 3, FINAL), (1, 1, FINAL)], [3, 10], False, id="one of two"),
        pytest.param([(0, 6, {}), (1, 8, {}), 0.1, (0, 0.6, FINAL), (1, 0.8, FINAL)], [6, 8], False, id="one for both"),
        pytest.param([(0, np.inf, {}), 0, (0, np.nan, FINAL)], [np.inf], False, id="overflow"),
    ],
)
def test_each_norm_finds_its_factor_of_clipping(records, norms, is_in_doubt):
    def dump(d, rank):
        for record in records:
            if isinstance(record, tuple):
                d.dump("grad_norm", f32(record[1]), kind="grad_norm", index=record[0], attributes=record[2])
            else:
                d.dump("clip", f32(record), kind="clip")

    write_ranks(2, dump)
    summary = ringdump.export("run", "board", format="tensorboard")["summary"]
    board = read_board()
    assert [board[tag][0][1] for tag in ("grad_norm", "grad_norm.index1") if tag in board] == pytest.approx(norms)
    assert ("may be clipped" in summary[-1]) == is_in_doubt


def test_the_norms_of_shards_combine_before_clipping_too():
    def dump(d, rank):
        d.dump("clip", f32(0.2), kind="clip")
        d.dump("grad_norm", f32((0.6, 0.8)[rank % 2]), kind="grad_norm", attributes=SHARDS | FINAL)

    values = combine(4, dump)
    assert (values["grad_norm"], values["grad_norm.final"]) == pytest.approx((5, 1))


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_norm_that_counts_a_weight_on_each_rank_draws_a_warning(is_cut):
    def dump(d, rank):
        d.dump("w", ringdump.place(f32(1), (2,), start=rank % 2) if is_cut else f32(1), kind="param_grad")
        d.dump("grad_norm", f32(3 + rank % 2), kind="grad_norm", attributes={"partial": "of this rank's shards"})

    write_ranks(4, dump)
    summary = ringdump.export("run", "board", format="tensorboard")["summary"]
    assert read_board()["grad_norm"] == [(0, 5)]
    assert ("too high" in summary[-1]) != is_cut


def test_the_rows_of_a_data_parallel_job_add_up_even_where_they_are_equal():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Threshold(1e9, 0))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batches = [[torch.randn(rows, 3) for rows in (2, 5)] for _ in range(2)]
    for rank in range(4):  # Each two ranks have the same rows, as in tensor parallelism.
        with ringdump.attach(model, "run", optimizer=optimizer, rank=rank, world_size=4, data="stats", **SMALL):
            for batch in batches[rank // 2]:
                model(batch).sum().backward()
            optimizer.step()
            with torch.no_grad():
                model(torch.ones(1, 3))
    ringdump.export("run", "board", format="tensorboard", step=0)
    values = {tag: value for tag, [(_, value)] in read_board().items()}
    rows = model[0](torch.cat([*batches[0], *batches[1]])).detach().numpy()
    assert statistics_of(values, "Sequential/0/output") == expected_of(rows)
    assert values["Sequential/1/output/zeros"] == rows.size
    assert values["Sequential/0/output.evaluation/max"] == pytest.approx(model[0](torch.ones(3)).max().item())
    assert values["Sequential/0.weight/updated_param/l2"] == pytest.approx(model[0].weight.norm().item())


def test_a_fault_in_one_replica_shows():
    write_ranks(3, lambda d, rank: d.dump("w", f32(1, *[(2, -7), (np.nan, 2), (2, 3)][rank]), kind="param"))
    answer = ringdump.export("run", "board", format="tensorboard")
    assert "The ranks differ in w (param)" in answer["summary"][1]
    board = read_board()
    assert [board[f"w/param/{key}"] for key in ("nan", "min", "max")] == [[(0, 1)], [(0, -7)], [(0, 3)]]


def dump_step(d, step, value):
    d.step(step)
    d.dump("loss", f32(value), kind="loss")
    d.flush()


def test_a_norm_that_lacks_a_shard_is_left_out():
    for rank, steps in enumerate((2, 1)):
        with ringdump.Dumper("run", rank=rank, world_size=2, **SMALL) as d:
            for step in range(steps):
                d.step(step)
                d.dump("w", ringdump.place(f32(3 + rank), (2,), start=rank), kind="param")
                d.dump("grad_norm", f32(3 + rank), kind="grad_norm", attributes={"partial": "of this rank's stages"})
    answer = ringdump.export("run", "board", format="tensorboard")
    assert (answer["verdict"], answer["steps"]) == ("incomplete", 2)
    board = read_board()
    assert board["w/param/l2"] == board["grad_norm"] == [(0, 5)]
    assert board["ranks"] == [(0, 2), (1, 1)]
    assert ringdump.export("run", "own", format="tensorboard", rank=0)["verdict"] == "clean"
    assert read_board("own")["grad_norm"] == [(0, 3), (1, 3)]


def test_a_job_that_resumes_on_fewer_ranks():
    for rank in range(2):
        with ringdump.Dumper("run", rank=rank, **SMALL) as d:
            for step in range(4):
                dump_step(d, step, 10 + 2 * rank)
    ringdump.export("run", "board", format="tensorboard")
    with ringdump.Dumper("run", rank=0, **SMALL) as d:
        for step in (2, 3, 4):
            dump_step(d, step, 1)
    ringdump.export("run", "board", format="tensorboard")
    assert read_board()["loss"] == [(0, 11), (1, 11), (2, 1), (3, 1), (4, 1)]


def wait_for_losses(expected):
    deadline = time.monotonic() + 60
    while (losses := read_board().get("loss")) != expected:
        assert time.monotonic() < deadline, losses
        time.sleep(0.05)


@pytest.fixture
def follower():
    arguments = ["export", "run", "--format", "tensorboard", "-o", "board", "--follow", "--json"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "Waiting for the job to make run.\n"
        yield process
        process.kill()


def test_following_waits_for_each_rank_and_goes_back_for_a_new_attempt(follower):
    first, second = (ringdump.Dumper("run", rank=rank, world_size=2, **SMALL) for rank in range(2))
    for step in (0, 10, 20, 30):
        dump_step(first, step, 1)
    dump_step(second, 0, 3)
    dump_step(second, 10, 5)
    wait_for_losses([(0, 2), (10, 3)])  # No later record shows that step 10 is over.
    second.close()
    wait_for_losses([(0, 2), (10, 3), (20, 1), (30, 1)])
    with ringdump.Dumper("run", rank=1, world_size=2, **SMALL) as second:
        first.close()
        dump_step(second, 20, 8)
    answer = json.loads(follower.communicate(timeout=60)[0])
    assert (follower.returncode, answer["last_step"]) == (0, 30)
    assert read_board()["loss"] == [(0, 2), (10, 3), (20, 8), (30, 1)]


def test_a_signal_ends_the_following(follower):
    with ringdump.Dumper("run", **SMALL) as d:
        dump_step(d, 0, 1)
        d.step(1)
        d.dump("other", f32(1))
        d.flush()
        wait_for_losses([(0, 1)])
        follower.send_signal(signal.SIGTERM)
        assert follower.communicate(timeout=60) == ("", "ringdump: the export was stopped\n")
    assert follower.returncode == -signal.SIGTERM


def test_the_command_says_what_it_cannot_do(tmp_path):
    write_run("run", [{"x": f32(1)}])
    assert "--follow is only for" in cli("export", "run", "--format", "npy", "-o", "x", "--follow", status=2).stderr
    assert "tensorboard or wandb" in cli("export", "run", "--format", "csv", "-o", "x", status=2).stderr
    alone = tmp_path / "ringdump"
    alone.write_bytes((BUILD / "ringdump").read_bytes())
    alone.chmod(0o700)
    done = subprocess.run(
        [alone, "export", "run", "--format", "parquet", "-o", "x"],
        env={"PATH": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "needs the Python package ringdump" in done.stderr
    with pytest.raises(FileNotFoundError, match="open the run"):
        ringdump.export("none", "board", format="tensorboard")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ModuleNotFoundError, match="pip install wandb"):
        ringdump.export("run", "board", format="wandb", follow=True)


def offline(*command):
    """W&B gets no network, no telemetry and no files of the user's."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("WANDB_")}
    environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    environment |= {f"WANDB_X_DISABLE_{what}": "true" for what in ("META", "STATS", "MACHINE_INFO", "VIEWER")}
    environment |= {f"WANDB_{what}_DIR": os.path.abspath("home") for what in ("CACHE", "CONFIG", "DATA")}
    can_isolate = subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode == 0
    prefix = ["unshare", "-rn"] if can_isolate else []
    done = subprocess.run([*prefix, *command], env=environment, capture_output=True, text=True, umask=0)
    assert done.returncode == 0, done.stderr
    return done.stdout


# The command, and then steps that go back. One process does both, since W&B takes long to start.
EXPORT_AND_GO_BACK = """
from ringdump.__main__ import main
from ringdump._points import Points
from ringdump._wandb import Board
assert main() == 0
board = Board("back", 0o600)
for step, loss in [(0, 5), (10, 4), (20, 3), (10, 2), (30, 1)]:
    board.send(Points(step, 0, {"loss": loss}))
board.close()
"""


def read_wandb(folder):
    lines = offline(sys.executable, "-m", "wandb", "leet", "inspect", "--json", f"{folder}/wandb").splitlines()
    return [record["history"]["item"] for record in map(json.loads, lines) if record["type"] == "history"]


def test_wandb():
    for rank in range(2):
        with ringdump.Dumper("run", rank=rank, file_mode=0o640, histogram=True, **SMALL) as d:
            for step in (0, 10):
                dump_step(d, step, np.nan if step else 1 + rank)
                d.dump("w", ringdump.place(f32(5 + 7 * rank), (2,), start=rank), kind="param")
    arguments = ["export", "run", "--format", "wandb", "-o", "out", "--json"]
    assert json.loads(offline(sys.executable, "-c", EXPORT_AND_GO_BACK, *arguments))["steps"] == 2
    rows = read_wandb("out")
    assert [(row["_step"], row["loss"], row["w/param/l2"]) for row in rows] == [(0, 1.5, 13), (10, "NaN", 13)]
    assert (rows[0]["w/param/exponents.bins"], rows[0]["w/param/exponents.values"]) == ([2, 3, 4], [1, 1])
    made = [path for path in Path("out").rglob("*") if not path.is_symlink()]
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in made} == {(True, 0o750), (False, 0o640)}
    rows = [(row["_step"], row["step"], row["loss"]) for row in read_wandb("back")]
    assert rows == [(0, 0, 5), (10, 10, 4), (20, 20, 3), (21, 10, 2), (30, 30, 1)]
