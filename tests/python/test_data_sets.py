"""run.rows: the table, and its shuffled epochs."""

import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT, flip_payload_byte, write_run

import ringdump

SMALL = {"arena_size": "8MiB", "staging_size": "1MiB"}


def numbered(first, shape):
    """Each element of a row is the row's number, plus a fraction that tells its column."""
    *leading, width = shape
    numbers = np.arange(first, first + np.prod(leading, dtype=int)).reshape(*leading, 1)
    return numbers + np.arange(width) / 2**20


def write_numbered(lengths, width, **options):
    starts = np.cumsum([0, *lengths])
    steps = [{"x": numbered(a, (n, width)), "y": np.arange(a, a + n)} for a, n in zip(starts, lengths, strict=False)]
    write_run("run", steps, **options)
    return ringdump.open("run")


def dump_call(d, tokens, x, ids=None, **options):
    if ids:
        d.dump("rows", np.frombuffer(json.dumps(ids).encode(), np.uint8), kind="rows", index=3)
    d.dump("rows", np.array(tokens, np.int64), kind="rows")
    d.dump("x", np.array(x, np.float32), **options)


def test_the_table_has_every_row_of_ragged_steps_in_order():
    rows = write_numbered([3, 0, 700, 1], 100).rows("x")  # Rows of 800 bytes straddle the extents.
    expected = numbered(0, (704, 100))
    assert len(rows) == 704
    picks = np.random.default_rng(0).integers(-704, 704, (50, 2))
    for indices in (5, -1, np.int32(330), slice(None), slice(700, 2, -7), picks, [], np.arange(704) % 3 == 0):
        np.testing.assert_array_equal(rows[indices], expected[indices], strict=True)
    origin = rows.origin([2, 4])
    assert (origin["step"].tolist(), origin["row"].tolist(), origin["position"].tolist()) == ([0, 2], [2, 1], [-1, -1])
    with pytest.raises(IndexError, match="no row 704"):
        rows[[0, 704]]
    with pytest.raises(TypeError, match="sample"):
        rows["a"]
    with pytest.raises(TypeError, match="one index"):
        rows[3, 4]


def test_filters_and_names_side_by_side():
    run = write_numbered([2] * 6, 4)
    x, y = run.rows(["x", "y"], step=range(1, 6, 2))[:]
    assert x[:, 0].tolist() == y.tolist() == [2, 3, 6, 7, 10, 11]
    assert len(run.rows("x", step="last")) == 2
    assert run.rows({"name": "x", "kind": "tensor"})[0].shape == (4,)
    with pytest.raises(ringdump.MissingRecordError, match="nearest name is x"):
        run.rows("xx")


@pytest.mark.parametrize(
    ("steps", "names", "words"),
    [
        ([{"x": np.ones((2, 3))}, {"x": np.ones((2, 4))}], "x", "3 elements at first, but 4 at step 1"),
        ([{"x": np.ones((2, 3))}, {"x": np.ones((2, 3), "f4")}], "x", "F64 at first, but F32 at step 1"),
        ([{"x": np.ones((2, 3)), "y": np.ones((4, 3))}], ["x", "y"], "y has 4 rows at step 0"),
        ([{"x": np.ones(3)}, {"x": np.ones(3), "y": np.ones(3)}], ["x", "y"], "y has no record beside .* step 0"),
        ([{"x": np.ones(3)}], [{"name": "x", "step": 0}], "takes a name"),
    ],
)
def test_records_that_make_no_table_are_refused(steps, names, words):
    write_run("run", steps)
    with pytest.raises((ValueError, ringdump.MissingRecordError), match=words):
        ringdump.open("run").rows(names)


def test_padding_is_left_out_and_a_position_counts_once():
    with ringdump.Dumper("run", **SMALL) as d:
        d.step(0)
        grid = [[[0, -1, 0], [0, 0, 10], [0, 1, 11]], [[1, 0, 20], [1, 1, 21], [1, -1, 0]]]
        dump_call(d, grid, np.arange(6).reshape(2, 3, 1), {0: "a/b", 1: 7})
        d.dump("heads", np.arange(12).reshape(2, 3, 2, 1))
        d.dump("ids", np.array(grid)[..., 2])
        d.step(1)
        dump_call(d, [[1, 2, 22], [0, 1, 11], [0, 2, 12]], [[6], [7], [8]])
    run = ringdump.open("run")
    rows = run.rows("x")
    assert rows[:].ravel().tolist() == [1, 3, 4, 6, 7, 8]
    origin = rows.origin(slice(None))
    assert origin["token"].tolist() == [10, 20, 21, 22, 11, 12]
    assert origin["sample"].tolist() == ["a/b", 7, 7, 7, "a/b", "a/b"]
    assert rows.origin(3)["position"] == 2
    assert rows.sample("a/b").ravel().tolist() == [1, 7, 8]
    assert run.rows("x", step=1).sample(7).ravel().tolist() == [6]
    with pytest.raises(ringdump.MissingRecordError, match="'7'"):
        rows.sample("7")
    assert run.rows("heads")[:].ravel().tolist() == [2, 3, 4, 5, 6, 7, 8, 9]
    assert run.rows("ids")[:].tolist() == [10, 11, 20, 21]
    ((x, tokens),) = run.rows(["x", "rows"]).batches(8)
    assert dict(zip(x.ravel(), tokens[:, 2], strict=True)) == {1: 10, 3: 20, 4: 21, 6: 22, 7: 11, 8: 12}


def test_a_listed_step_or_rank_must_have_rows():
    run = write_numbered([3, 2, 1], 4)
    assert len(run.rows("x", step=[0, range(2, 9)], rank=iter([0]))) == 4
    with pytest.raises(ringdump.MissingRecordError, match="at step 7"):
        run.rows("x", step=[0, 7])
    with pytest.raises(ringdump.MissingRecordError, match="at rank 1"):
        run.rows("x", rank=[0, 1])


def test_a_name_is_no_pattern():
    write_run("run", [{"x[0]": np.ones((2, 4)), "x0": np.ones((3, 4))}])
    assert len(ringdump.open("run").rows("x[0]")) == 2


def test_a_replaced_attempt_is_left_out():
    for first, value in ((0, 0), (2, 10)):
        with ringdump.Dumper("run", **SMALL) as d:
            for step in range(first, 4):
                d.step(step)
                d.dump("x", np.array([value + step]))
    assert ringdump.open("run").rows("x")[:].ravel().tolist() == [0, 1, 12, 13]


def test_a_harvest_that_began_again_from_step_0_warns():
    for value in (0, 1):
        write_run("run", [{"x": np.array([value])}] * 2)
    with pytest.warns(ringdump.DumpWarning, match="replaced all of attempt 0"):
        assert ringdump.open("run").rows("x")[:].ravel().tolist() == [1, 1]
    assert len(ringdump.open("run").rows("x", attempt="all")) == 4


def test_rows_of_unknown_tokens_among_known_ones_warn():
    with ringdump.Dumper("run", **SMALL) as d:
        dump_call(d, [[[0, 0, 5], [0, 1, 6]]], [[[1.0]]])  # A prompt's logits are only those of its last token.
        d.step(1)
        dump_call(d, [[[0, 2, 7]]], [[[2.0]]])
    with pytest.warns(ringdump.DumpWarning, match="which tokens 1 of the 2 rows"):
        ringdump.open("run").rows("x")


def test_tokens_from_a_prefix_cache_warn(recwarn):
    with ringdump.Dumper("run", **SMALL) as d:
        dump_call(d, [[0, 0, 5], [0, 1, 6], [0, 2, 7]], [[1.0]] * 3)
        d.step(1)
        d.dump("rows", np.array([[1, 0, 5], [1, 1, 6]]), kind="rows", index=1)
        dump_call(d, [[1, 2, 8]], [[2.0]])
    run = ringdump.open("run")
    assert (len(run.rows("x", step=0)), len(recwarn)) == (3, 0)
    with pytest.warns(ringdump.DumpWarning, match="no rows for 2 tokens"):
        assert len(run.rows("x")) == 4


def test_a_run_that_may_lack_rows_is_read_only_by_choice():
    for rank in (0, 1):
        write_run("run", [{"x": np.array([rank])}] * 2, rank=rank, world_size=2)
    index = Path("run/rank-00001/000001.index")
    os.truncate(index, index.stat().st_size - 1)
    with pytest.raises(ringdump.MissingRecordError, match=r"cut short.*step="):
        ringdump.open("run").rows("x")
    with pytest.warns(ringdump.DumpWarning, match="crashed"):
        assert ringdump.open("run").rows("x", step=0)[0] == 0
    shutil.rmtree(index.parent)
    with pytest.raises(ringdump.MissingRecordError, match=r"no folder.*rank="):
        ringdump.open("run").rows("x")
    with pytest.warns(ringdump.DumpWarning, match="no folder"):
        assert len(ringdump.open("run").rows("x", rank=0)) == 2


def test_more_segments_than_are_kept_open():
    rows = write_numbered([64] * 40, 1024, segment_size="1MiB").rows("x")
    before = len(os.listdir("/proc/self/fd"))
    assert len(list(Path("run/rank-00000").glob("*.safetensors"))) > 16
    assert rows[:][:, 0].tolist() == sorted(np.concatenate(list(rows.batches(99)))[:, 0]) == list(range(2560))
    assert len(os.listdir("/proc/self/fd")) <= before


def write_ranks(dump, steps=(2, 2, 2, 2)):
    for rank, count in enumerate(steps):
        with ringdump.Dumper("run", rank=rank, **SMALL) as d:
            for step in range(count):
                d.step(step)
                dump(d, rank, step)
    return ringdump.open("run")


def test_replicas_count_once_even_if_one_stopped_early():
    run = write_ranks(lambda d, rank, step: d.dump("x", np.array([rank // 2 * 10 + step])), steps=(1, 2, 2, 2))
    assert sorted(run.rows("x")[:].ravel()) == [0, 1, 10, 11]


def test_replicas_whose_extents_are_cut_differently_count_once():
    def dump(d, rank, step):
        d.dump("other", np.zeros(1 + 20000 * rank))
        d.dump("x", numbered(step * 300, (300, 512)))

    assert len(write_ranks(dump).rows("x")) == 600


def test_ranks_that_agree_only_by_chance_are_no_replicas():
    assert len(write_ranks(lambda d, rank, step: d.dump("x", np.array([rank * step]))).rows("x")) == 8


@pytest.mark.parametrize(
    "place", [{"shape": [1, 8], "offset": [0, 2]}, {"shape": [1, 2], "offset": [0, 0], "term": [0, 4]}, None]
)
def test_shards_do_not_pass_for_rows(place):
    attributes = {"shard": place} if place else {}
    run = write_ranks(lambda d, rank, step: dump_call(d, [[step, 0, 5]], [[rank, 0]], attributes=attributes))
    with pytest.raises(ValueError, match=r"shard.*rank="):
        run.rows("x")
    assert run.rows("x", rank=3)[:].tolist() == [[3, 0], [3, 0]]
    if place is None:  # Dropout does this too.
        assert len(run.rows("x", rank=range(4))) == 8


@pytest.mark.parametrize("seed", range(12))
def test_an_epoch_has_each_row_once_over_the_ranks_and_resumes(seed):
    rng = np.random.default_rng(seed)
    width, padded = int(rng.choice([1, 100, 512])), rng.random() < 0.5
    total = 0
    with ringdump.Dumper("run", **SMALL) as d:
        for step, length in enumerate(rng.integers(1, 300, 12)):
            d.step(step)
            real = rng.random(length) < (0.7 if padded else 1)
            numbers = total + np.cumsum(real) - 1
            d.dump("rows", np.stack([np.full(length, step), np.where(real, numbers, -1), numbers], 1), kind="rows")
            d.dump("x", np.where(real[:, None], numbers[:, None] + np.arange(width) / 2**20, -1))
            total += int(real.sum())
    rows, expected = ringdump.open("run").rows(["rows", "x"]), numbered(0, (total, width))
    size, world_size = int(rng.integers(2, 40)), int(rng.integers(1, 4))
    options = {"seed": seed, "buffer_bytes": int(rng.integers(total * width * 4)), "world_size": world_size}
    epochs = [list(rows.batches(size, rank=rank, indices=True, **options)) for rank in range(world_size)]
    assert {len(epoch) for epoch in epochs} == {len(rows.batches(size, rank=0, **options))}
    assert sorted(np.concatenate([numbers for epoch in epochs for numbers, _ in epoch])) == list(range(total))
    assert all(len(numbers) == size for epoch in epochs for numbers, _ in epoch[:-2])
    for numbers, (tokens, x) in epochs[0]:
        assert np.array_equal(x, expected[numbers])
        assert np.array_equal(tokens[:, 2], numbers)
    for start in (1, len(epochs[0]) // 2, len(epochs[0]) - 1, len(epochs[0])):
        resumed = [x for _, x in rows.batches(size, rank=0, start=start, **options)]
        assert [x[:, 0].tolist() for x in resumed] == [numbers.tolist() for numbers, _ in epochs[0][start:]]


def test_small_records_that_are_read_together_keep_their_rows():
    rng, total = np.random.default_rng(0), 0
    for rank in range(2):
        with ringdump.Dumper("run", rank=rank, world_size=2, segment_size="1MiB", **SMALL) as d:
            for step, length in enumerate(rng.integers(1, 5, 6000)):
                d.step(step)
                real = rng.random(length) < 0.8
                numbers = total + np.cumsum(real) - 1
                d.rows(np.full(length, step), np.where(real, numbers, -1), numbers)
                d.dump("x", np.where(real[:, None], numbers[:, None] + np.arange(16) / 2**20, -1))
                if step % 100 == 0:
                    d.dump("gap", np.zeros(5000))
                total += int(real.sum())
    rows = ringdump.open("run").rows(["rows", "x"])
    options = {"buffer_bytes": 100_000, "world_size": 3, "indices": True}
    epoch = [batch for rank in range(3) for batch in rows.batches(50, rank=rank, **options)]
    numbers, tokens, x = (np.concatenate(column) for column in zip(*((n, *pair) for n, pair in epoch), strict=True))
    assert sorted(numbers) == sorted(tokens[:, 2]) == list(range(total))
    assert np.array_equal(x, numbered(0, (total, 16))[tokens[:, 2]])
    assert np.array_equal(x, rows[numbers][1])
    assert np.array_equal(next(iter(rows.batches(50, rank=0, start=40, **options)))[0], epoch[40][0])
    flip_payload_byte("run")
    with pytest.raises(OSError, match="is damaged"):
        list(rows.batches(50))


def test_a_rank_without_a_row_for_its_last_batch_splits_the_one_before():
    rows = write_numbered([9], 1).rows("x")
    assert [[len(x) for x in rows.batches(4, rank=rank, world_size=2)] for rank in (0, 1)] == [[4, 1], [2, 2]]
    with pytest.raises(ValueError, match="unless one is empty"):
        rows.batches(1, rank=0, world_size=2)
    with pytest.raises(ValueError, match="3 batches"):
        rows.batches(4, start=4)


def test_each_batch_draws_on_many_records_and_the_seed_changes_the_order():
    rows = write_numbered([16] * 1000, 1).rows("x")
    epochs = [[x[:, 0] for x in rows.batches(128, seed=seed, buffer_bytes=32 * 128 * 16)] for seed in (0, 1)]
    assert min(len(np.unique(x // 16)) for x in epochs[0]) > 85  # Rows that are drawn from all records give 120.
    assert len(np.intersect1d(epochs[0][0], epochs[1][0])) < 10


def test_damage_names_its_record_and_a_resumed_epoch_does_not_read_what_came_before():
    write_run("run", [{"x": numbered(step * 4, (4, 8))} for step in range(100)])
    rows = ringdump.open("run").rows("x")
    options = next(
        options
        for options in ({"seed": seed, "buffer_bytes": 0} for seed in range(9))
        if any(399 in numbers for numbers, _ in list(rows.batches(8, indices=True, **options))[:25])
    )
    flip_payload_byte("run")
    assert len(list(rows.batches(8, start=26, **options))) == 24
    for read in (lambda: list(rows.batches(8, **options)), lambda: rows[399]):
        with pytest.raises(OSError, match="x at step 99 is damaged"):
            read()
    os.remove("run/rank-00000/000001.safetensors")
    with pytest.raises(ringdump.MissingRecordError, match=r"x at step .* evicted or removed"):
        list(rows.batches(8))


@pytest.mark.filterwarnings("ignore:0 records were dropped")
def test_a_missing_record_is_named():
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("x", np.ones(3))
        d.step(1)
        d._tap("x", "tensor", 0, "").skip("it is sparse")
    with pytest.raises(ringdump.MissingRecordError, match="x at step 1 of rank 0 was skipped: it is sparse"):
        ringdump.open("run").rows("x")
    assert len(ringdump.open("run").rows("x", step=0)) == 1
    write_run("stats", [{"x": np.ones(3)}], data="stats")
    with pytest.raises(ringdump.MissingRecordError, match=r"x at step 0 .* only its statistics"):
        ringdump.open("stats").rows("x")
    write_run("small", [{"x": np.ones(1 << 15)}] * 64, max_disk="8MiB", segment_size="1MiB")
    with pytest.raises(ringdump.MissingRecordError, match=r"x at step 0 .* evicted"):
        ringdump.open("small").rows("x")


def test_a_live_run_warns_and_a_copy_refuses_other_rows():
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("x", np.ones(3))
        d.flush()
        with pytest.warns(ringdump.DumpWarning, match="still being written"):
            rows = ringdump.open("run").rows("x")
        assert [x.tolist() for x in pickle.loads(pickle.dumps(rows)).batches(2)] == [[[1, 1, 1]]]
        d.dump("x", np.ones(3))
    with pytest.raises(RuntimeError, match="has changed"):
        pickle.loads(pickle.dumps(rows))


def test_a_signal_ends_an_epoch_and_its_threads():
    rows = write_numbered([64] * 50, 64).rows("x")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        for _ in range(10_000):
            list(rows.batches(64, buffer_bytes=0))
    signal.signal(signal.SIGALRM, previous)
    assert "ringdump-rows\n" not in [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]


def test_a_batch_ends_without_python_code_and_its_memory_is_used_again():
    """A Ctrl-C that came during such code would be lost."""
    batches = write_numbered([4096] * 12, 256).rows("x").batches(4096, buffer_bytes=0)
    called, owners = [], []
    for batch in batches:
        base = batch
        while isinstance(base, np.ndarray):
            base = base.base
        owners.append(base.claim.memory)
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
        del batch, base
        sys.setprofile(None)
    assert not called
    assert len(set(map(id, owners))) < len(owners) == 12


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_a_data_loader_splits_the_epoch_over_its_workers():
    import torch

    rows = write_numbered([37] * 11, 3).rows("x")

    def load(context="fork", workers=3, **options):
        batches = rows.batches(7, seed=3, buffer_bytes=2000, world_size=2, **options)
        loader = torch.utils.data.DataLoader(batches, None, num_workers=workers, multiprocessing_context=context)
        return [x[:, 0].tolist() for x in loader]

    first, second = load(rank=0), load(rank=1)
    assert len(first) == len(second) == 30
    assert sorted(number for batch in first + second for number in batch) == list(range(407))
    assert load(rank=1, start=11) == second[11:]
    assert load("spawn", 1, rank=0) == load("fork", 1, rank=0)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_each_epoch_has_its_own_order_and_only_the_first_is_resumed(workers):
    from torch.utils.data import DataLoader

    rows = write_numbered([40], 1).rows("x")

    def load(loader):
        return [x[:, 0].tolist() for x in loader]

    batches = rows.batches(4, seed=10, start=3)
    loader = DataLoader(batches, None, num_workers=workers, persistent_workers=workers > 0)
    for epoch, start in ((5, 3), (6, 0)):
        batches.set_epoch(epoch)
        assert len(loader) == 10 - start
        assert load(loader) == load(DataLoader(rows.batches(4, seed=10 + epoch), None, num_workers=workers))[start:]
    assert load(pickle.loads(pickle.dumps(batches))) == load(rows.batches(4, seed=16))


def test_a_second_pass_that_skips_batches_again_warns():
    batches = write_numbered([8], 1).rows("x").batches(2, start=1)
    assert len(list(itertools.islice(batches, 3))) == 3
    with pytest.warns(ringdump.DumpWarning, match="set_epoch"):
        list(batches)
    batches.set_epoch(1)
    assert len(list(batches)) == 4


RANKS = """
import os, torch.distributed as dist, ringdump
from accelerate import Accelerator
from torch.utils.data import DataLoader

batches = ringdump.open("run").rows("x").batches(4)  # Before the group exists, as with Lightning.
child = os.fork()
dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=int(not child), world_size=2)
numbers = [None, None]
dist.all_gather_object(numbers, [x[:, 0].tolist() for x in DataLoader(batches, None, num_workers=1)])
assert len(numbers[0]) == len(numbers[1]) == len(batches) == 3
assert sorted(sum(numbers[0] + numbers[1], [])) == list(range(21))
if not child:
    os._exit(0)
assert os.wait()[1] == 0
Accelerator(cpu=True)
len(batches)
"""


def test_an_epoch_is_split_over_the_ranks_of_torch_distributed():
    write_numbered([21], 1)
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", RANKS], capture_output=True, text=True, env=env, timeout=120)
    assert "ValueError: a DataLoader that Accelerate prepares" in done.stderr


def test_bfloat16_comes_in_either_framework():
    import torch

    write_run("run", [{"x": np.ones((3, 2), ml_dtypes.bfloat16)}])
    rows = ringdump.open("run").rows("x")
    assert rows[0].dtype == ml_dtypes.bfloat16
    assert [(x.dtype, x.sum().item()) for x in rows.batches(4, framework="torch")] == [(torch.bfloat16, 6)]


def test_reading_rows_imports_no_torch():
    write_numbered([3], 2)
    script = "import ringdump, sys; list(ringdump.open('run').rows('x').batches(2)); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_get_on_one_open_run_sees_each_change():
    write_run("run", [{"x": np.array(step)} for step in range(3000)])  # The index has several frames.
    run = ringdump.open("run")
    assert [run.get("x", step) for step in (2999, 0, 1500)] == [2999, 0, 1500]
    with ringdump.Dumper("run", **SMALL) as d:
        for step in (1500, 1501):
            d.step(step)
            d.dump("x", np.array(-step))
            d.flush()
            assert run.get("x", step) == -step
    assert (run.get("x"), pickle.loads(pickle.dumps(run)).get("x", 7)) == (-1501, 7)
    with Path("run/rank-00000/000001.index").open("r+b") as index:
        index.seek(100)
        index.write(b"damage")
    with pytest.warns(ringdump.DumpWarning, match="damaged"), pytest.raises(ringdump.MissingRecordError):
        run.get("x", 0)
    shutil.rmtree("run")
    write_run("run", [{"x": np.array(5)}])
    assert run.get("x", 0) == 5


def test_the_example_trains_an_autoencoder(distilgpt2):
    options = ["run", "--model", distilgpt2, "--paragraphs", "4", "--epochs", "1"]
    done = subprocess.run([sys.executable, ROOT / "examples/autoencoder.py", *options], capture_output=True, text=True)
    rows = ringdump.open("run").rows("h.2")
    assert f"{len(rows)} rows; 32 of 2048 features" in done.stdout, done.stderr[-3000:]
    assert len(set(rows.origin(slice(None))["sequence"])) == 4
