"""Exports and imports. Ascend's files are built and read here from the published field numbers, without our C."""

import csv
import json
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import torch
from conftest import ROOT, cli, cli_json, flip_payload_byte, write_run

import ringdump

VECTOR = bytes.fromhex(
    "2600000000000000 0a03322e30 108080f9c0c1c48203 1a10080110021a030a010230083a030a0102 320461646431 0000803f00000040"
)
STEP = "20231114221320/0/net/0/7"
TENSORS = {
    "flag": np.array([True, False, True]),
    "half": np.arange(3, dtype=ml_dtypes.bfloat16),
    "eight": np.array([1.5, -2], ml_dtypes.float8_e4m3fn),
    "scalar": np.float64(2.5),
    "empty": np.zeros((0, 2), "i4"),
    "../up/\x1b": np.ones((2, 1), "c8"),
    "__metadata__": np.arange(2, dtype="u2"),
    "é" * 2000: np.arange(400_000, dtype="f4"),
}


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number, value):
    return (
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
    )


def shape_message(shape):
    return field(1, b"".join(map(varint, shape)))


def ascend_file(path, outputs=(), inputs=(), name="op", time=1, tail=(b"", b"")):
    """A tensor is (array, dtype code, format, original shape)."""
    header = field(1, b"2.0") + field(2, time) + field(6, name.encode()) + tail[0]
    for number, size, tensors in [(3, 6, outputs), (4, 5, inputs)]:
        for x, dtype, layout, original in tensors:
            body = field(1, dtype) + field(2, layout) + field(3, shape_message(x.shape)) + field(size, x.nbytes)
            header += field(number, body + field(size + 1, shape_message(original)))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    payloads = b"".join(t[0].tobytes() for t in (*inputs, *outputs))
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + payloads + tail[1])


def files(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def test_npy():
    write_run("run", [TENSORS, TENSORS])
    assert cli_json("export", "run", "--format", "npy", "--step", 1, "-o", "out")[0]["records"] == len(TENSORS)
    step = Path("out/rank-00000/step-000001")
    assert {path.parent for path in files("out")} == {step}
    records = [json.loads(line) for line in (step / "records.jsonl").read_text().splitlines()]
    assert [r["name"] for r in records] == list(TENSORS)
    for record in records:
        got, wanted = np.load(step / record["file"]), TENSORS[record["name"]]
        np.testing.assert_array_equal(
            got, wanted.astype("f4") if record["name"] in ("half", "eight") else wanted, strict=True
        )
    assert "overwrites nothing" in cli("export", "run", "--format", "npy", "-o", "out", status=2).stderr
    assert len(files(step)) == len(TENSORS) + 1


def test_safetensors():
    write_run("run", [TENSORS, TENSORS])
    ringdump.export("run", "out", format="safetensors")
    assert [path.name for path in files("out")] == ["step-000000.safetensors", "step-000001.safetensors"]
    with safetensors.safe_open(files("out")[1], "pt") as file:
        records = json.loads(file.metadata()["records"])
        assert len(records) == len(file.keys()) == len(TENSORS)
        for record in records:
            got, wanted = file.get_tensor(record["key"]), TENSORS[record["name"]]
            assert got.shape == wanted.shape
            assert got.reshape(-1).view(torch.uint8).numpy().tobytes() == wanted.tobytes()
        assert file.get_tensor("half").dtype == torch.bfloat16


@pytest.mark.parametrize("form", ["npy", "safetensors", "ascend"])
def test_an_export_names_what_it_leaves_out(form):
    write_run("run", [{"good": np.ones(3), "bad": np.ones(4)}])
    flip_payload_byte("run")
    [answer] = cli_json("export", "run", "--format", form, "-o", "out", status=1)
    assert "bad at step 0 is damaged" in answer["problems"][0]
    assert (answer["records"], answer["left_out"]) == (1, 1)
    assert any(np.ones(3).tobytes() in path.read_bytes() for path in files("out"))
    assert not any(np.ones(4).tobytes()[:-1] in path.read_bytes() for path in files("out"))
    write_run("stats", [{"x": np.ones(3)}], data="stats")
    cli("export", "stats", "--format", form, "-o", "more", status=0 if form == "ascend" else 3)
    assert "no record" in cli("export", "run", "--format", form, "--step", 5, "-o", "none", status=2).stderr


def test_the_published_vector_comes_back_byte_for_byte():
    path = Path(STEP, "Add.add1.3.4.1700000000000000")
    ("in" / path).parent.mkdir(parents=True)
    ("in" / path).write_bytes(VECTOR)
    cli("import", "in", "-o", "run")
    [record] = ringdump.open("run").records()
    assert [record[key] for key in ("model", "op_type", "name", "step", "task_id", "stream_id")] == [
        "net",
        "Add",
        "add1",
        7,
        3,
        4,
    ]
    assert ringdump.open("run").get("add1").tolist() == [1, 2]
    cli("export", "run", "--format", "ascend", "-o", "out", env={"TZ": "UTC"})
    assert files("out") == ["out" / path]
    assert ("out" / path).read_bytes() == VECTOR
    assert "holds a run already" in cli("import", "in", "-o", "run", status=2).stderr


def dump_model(path, **options):
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    model.add_module("block", torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()))
    model.add_module("long," * 60, torch.nn.Linear(2, 1))
    with ringdump.attach(model, path, **options):
        for _ in range(2):
            model(torch.ones(2, 3)).sum().backward()


def test_a_model_goes_through_an_ascend_tree_unchanged():
    dump_model("run", capture=["input", "output", "grad_output"])
    cli("export", "run", "--format", "ascend", "-o", "tree")
    [step] = Path("tree").glob("*/0/Sequential/0/1")
    named = sorted(path.name.split(".")[:2] for path in step.glob("[A-Z]*"))
    assert named == [
        ["Linear", "block_0"],
        ["LinearGrad", "block_0_grad"],
        ["Sequential", "Sequential"],
        ["SequentialGrad", "Sequential_grad"],
        ["Tanh", "block_1"],
        ["TanhGrad", "block_1_grad"],
    ]
    mapping = list(csv.reader((step / "mapping.csv").open()))
    assert [((step / number).is_file(), name.split(".")[0]) for number, name in mapping] == [
        (True, "Linear"),
        (True, "LinearGrad"),
    ]
    ringdump.import_ascend("tree", "back")
    answer = ringdump.diff("run", "back", exact=True, kind="output")
    assert (answer["verdict"], answer["counts"]["identical"]) == ("identical", 8)
    types = [r["op_type"] for r in ringdump.open("back").records(step=0, kind="output")]
    assert types == ["Linear", "Tanh", "Linear", "Sequential"]


@pytest.mark.parametrize(
    ("chosen", "headings", "cells"),
    [
        ({}, "Max Value,Min Value,Avg Value,Count,Nan Count,Negative Inf Count,Positive Inf Count", "1,1,1,6,0,0,0"),
        ({"dump_stats": ["L2norm", "Nan", "Max"]}, "Count,Max Value,Nan Count,l2norm", "6,1,0,2.44949"),
    ],
)
def test_statistics_become_csv(chosen, headings, cells):
    config = {"dump": {"dump_path": "run", "dump_list": [{}], "dump_mode": "all", "dump_data": "stats", **chosen}}
    dump_model("run", config=config, capture=["input", "output"])
    cli("export", "run", "--format", "ascend", "-o", "run")
    lines = next(Path("run").glob("*/0/Sequential/0/0/Linear.block_0.*.csv")).read_text().splitlines()
    assert lines[:2] == [
        f"Input/Output,Index,Data Size,Data Type,Format,Shape,{headings}",
        f"Input,0,24,DT_FLOAT,ND,2x3,{cells}",
    ]
    assert lines[2].startswith("Output,0,16,DT_FLOAT,ND,2x2,")
    cli("verify", "run")
    assert "only statistics" in cli("import", "run", "-o", "back", status=3).stdout


def test_steps_and_calls_survive_an_ascend_tree():
    with ringdump.Dumper("run") as d:
        for step, call, index in [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)]:
            d.dump("x", np.array([step, call, index]), kind="output", step=step, call=call, index=index)
    ringdump.export("run", "tree", format="ascend")
    ringdump.import_ascend("tree", "back")
    assert ringdump.diff("run", "back", exact=True)["verdict"] == "identical"


def padded(x, **multiples):
    return np.pad(x, [(0, -size % multiples.get(f"axis{i}", 1)) for i, size in enumerate(x.shape)], constant_values=9)


def test_tiled_layouts_become_logical_and_others_are_labelled():
    rng = np.random.default_rng(0)
    image, matrix = rng.normal(size=(2, 19, 3, 5)).astype("f2"), rng.normal(size=(3, 20, 37)).astype("f4")
    channels = padded(image, axis1=16).reshape(2, 2, 16, 3, 5).transpose(0, 1, 3, 4, 2)
    fractal = padded(matrix, axis1=16, axis2=16).reshape(3, 2, 16, 3, 16).transpose(0, 3, 1, 2, 4)
    outputs = [(channels, 2, 3, image.shape), (channels, 2, 3, (2, 3, 5, 19)), (fractal, 1, 29, matrix.shape)]
    outputs += [(channels, 2, 4, image.shape), (fractal, 1, 29, (3, 99, 37)), (np.ones(2, "u2"), 13, 2, (2,))]
    scratch = (field(5, field(3, 1)) + field(8, field(3, 2)), b"bww")
    ascend_file(f"in/{STEP}/Conv.c.1.1.1", outputs, [(image, 2, 0, image.shape)], tail=scratch)
    cli("import", "in", "-o", "run")
    run = ringdump.open("run")
    for index, wanted in enumerate([image, image.transpose(0, 2, 3, 1), matrix, channels, fractal]):
        np.testing.assert_array_equal(run.get("op", index=index), wanted, strict=True)
    np.testing.assert_array_equal(run.get("op", kind="input"), image)
    assert [run.get("op", kind="workspace", index=i).tobytes() for i in (0, 1)] == [b"ww", b"b"]
    assert [r.get("attributes") for r in run.records(kind="output")][2:] == [
        None,
        {"layout": "FRACTAL_Z", "original_shape": [2, 19, 3, 5]},
        {"layout": "FRACTAL_NZ", "original_shape": [3, 99, 37]},
        {"layout": "ND", "original_shape": [2], "ascend_dtype": 13},
    ]


def test_devices_are_ranks_and_files_go_by_time():
    x = [(np.ones(2, "f4"), 1, 2, (2,))]
    for device in (0, 1):
        for name, time in [("a", 30), ("b", 10), ("a", 20)]:
            ascend_file(f"in/2026010100000{device}/{device}/m/1/5/T.{name}.0.0.{time}", x, name=name, time=time)
    ascend_file("in/20260101000000/0/T.single.0.0.40", x, name="single", time=40)
    cli("import", "in", "-o", "run", env={"RINGDUMP_CONFIG": "absent.json", "RANK": "7", "WORLD_SIZE": "8"})
    got = [
        (r["rank"], r["step"], r["model"], r["name"], r["call"], r["time_ns"]) for r in ringdump.open("run").records()
    ]
    each = [(5, "m", "b", 0, 10000), (5, "m", "a", 0, 20000), (5, "m", "a", 1, 30000)]
    assert got == [(0, 0, "", "single", 0, 40000)] + [(rank, *one) for rank in (0, 1) for one in each]
    cli("verify", "run")


def test_a_damaged_file_is_named_and_the_rest_imported():
    folder = Path("in", STEP)
    folder.mkdir(parents=True)
    huge = VECTOR.replace(bytes.fromhex("0a01023008"), bytes.fromhex("0a017f3008"))
    bad = [
        b"",
        VECTOR[:20],
        VECTOR[:-1],
        VECTOR + b"x",
        b"\xff" * 8 + VECTOR[8:],
        VECTOR[:8] + b"\xff" * 46,
        huge,
        VECTOR.replace(b"add1", b"\xffdd1"),
    ]
    for i, content in enumerate([*bad, VECTOR]):
        (folder / f"Add.add1.0.0.{i}").write_bytes(content)
    (folder / "notes.txt").write_text("mine")
    [answer] = cli_json("import", "in", "-o", "run", status=1)
    assert sorted(problem.split(":")[0][-1] for problem in answer["problems"]) == [str(i) for i in range(len(bad))]
    assert ringdump.open("run").get("add1").tolist() == [1, 2]
    cli("nan", "run", status=3)
    assert "or Ascend dump file" in cli("import", "run", "-o", "other", status=2).stderr


def test_an_ascend_tree_is_found_among_other_files_which_are_named():
    ascend_file(f"in/{STEP}/T.op.0.0.1", [(np.ones(2, "f4"), 1, 2, (2,))])
    np.save("in/converted.npy", np.ones(2))
    Path("in/__MACOSX").mkdir()
    Path("in/__MACOSX/T.op.0.0.1").write_bytes(b"\0\5\x16\7")
    answer = ringdump.import_folder("in", "run")
    assert answer["verdict"] == "clean"
    assert [Path(path).name for path in answer["left_out"]] == ["converted.npy", "__MACOSX"]
    assert list(ringdump.open("run").names) == ["op"]


def test_parquet_and_duckdb_over_many_ranks():
    for rank in range(8):
        with ringdump.Dumper("run", rank=rank, data="stats", staging_size="1MiB") as d:
            for step in range(3):
                d.step(step)
                d.dump("w", np.full(4, 9.0 if (rank, step) == (5, 2) else 1.0), kind="param_grad")
    done = subprocess.run([sys.executable, ROOT / "examples/outliers.py", "run"], capture_output=True, text=True)
    assert done.stdout.startswith("rank 5, step 2, 'w': 9 times"), done.stderr


def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for rank in (0, 1):
        write_run("run", [{"x": np.array([step + rank, np.nan])} for step in range(3)], rank=rank)
    ringdump.open("run").to_tensorboard("board", step=range(1, 3))
    board = EventAccumulator("board/rank-00001").Reload()
    assert [(e.step, e.value) for e in board.Scalars("x/tensor/max")] == [(1, 2), (2, 3)]
    assert [e.value for e in board.Scalars("x/tensor/nan")] == [1, 1]
