"""Importing folders of .npy and safetensors files."""

import io
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import cli, cli_json, write_run
from safetensors.numpy import save_file

import ringdump

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def save(path, array=X):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def listed(run, *keys):
    return [tuple(record.get(key) for key in keys) for record in cli_json("ls", run)]


def names(run):
    return [name for (name,) in listed(run, "name")]


def npy_bytes(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, **options)
    return buffer.getvalue()


def test_every_dtype_byte_order_and_layout_of_npy_keeps_its_values():
    arrays = {"scalar": np.array(2.5), "empty": np.zeros((3, 0, 2), order="F")}
    for code in ["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]:
        values = X * (1 + 2j) if code[0] == "c" else X
        for byte_order in "<>":
            for layout in "CF":
                arrays[f"{code}{byte_order}{layout}"] = values.astype(byte_order + code, order=layout)
    Path("in").mkdir()
    for number, (name, array) in enumerate(arrays.items()):
        Path(f"in/{name}.npy").write_bytes(npy_bytes(array, version=(number % 3 + 1, 0)))
    assert ringdump.import_folder("in", "run", format="npy")["verdict"] == "clean"
    run = ringdump.open("run")
    for name, array in arrays.items():
        np.testing.assert_array_equal(run.get(name), array.astype(array.dtype.newbyteorder("=")), name, strict=True)


@pytest.mark.parametrize("folder", ["in", "in/", "./in//"])
def test_paths_give_the_rank_the_step_the_name_and_the_order(folder):
    for path in ["step10/a", "step_2/layer10/x", "step_2/layer9/x", "rank-1/step-2/steps", "step3"]:
        save(f"in/{path}.npy")
    Path("in/notes.txt").touch()
    answer = cli("import", folder, "--format", "npy", "-o", "run").stdout
    assert "order of their names" in answer
    assert "1 other files" in answer
    assert listed("run", "rank", "step", "name") == [
        (0, 0, "step3"),
        (0, 2, "layer9/x"),
        (0, 2, "layer10/x"),
        (0, 10, "a"),
        (1, 2, "steps"),
    ]


def test_safetensors_go_by_file_and_then_by_key():
    Path("in").mkdir()
    save_file({"h10": X.astype(np.float64), "h9": X.astype(ml_dtypes.bfloat16)}, "in/part2.safetensors")
    save_file({"h9": X + 1}, "in/part10.safetensors", metadata={"records": "mine"})
    save_file({"h9": X}, "in/step-1.safetensors")
    cli("import", "in", "--format", "safetensors", "-o", "run")
    assert listed("run", "step", "name", "call", "dtype") == [
        (0, "h9", 0, "BF16"),
        (0, "h10", 0, "F64"),
        (0, "h9", 1, "F32"),
        (1, "h9", 0, "F32"),
    ]
    np.testing.assert_array_equal(ringdump.open("run").get("h9", step=0, call=1), X + 1)
    cli("import", "in/part2.safetensors", "--format", "safetensors", "-o", "one")
    assert names("one") == ["h9", "h10"]


def test_order_txt_sets_the_order_and_a_name_that_it_lists_in_vain_is_a_skip():
    for name in ["attention", "embedding", "extra", "logits"]:
        save(f"in/{name}.npy")
    Path("in/order.txt").write_bytes(b"embedding\r\nattention\n\nmlp\nlogits\n")
    cli("import", "in", "--format", "npy", "-o", "run", status=3)
    assert names("run") == ["embedding", "attention", "logits", "extra"]
    assert "mlp: no file of this step has it" in cli("ls", "run", "--events").stdout


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_each_bad_npy_file_is_named_and_the_rest_are_imported():
    good = npy_bytes(X)
    bad = {
        "empty": (b"", "not a .npy file"),
        "pickle": (pickle.dumps(MakesAFolder()), "not a .npy file"),
        "objects": (npy_bytes(np.array([MakesAFolder()])), "pickled objects"),
        "text": (npy_bytes(np.array(["a"])), "<U1"),
        "fields": (npy_bytes(np.zeros(1, "f4,f4")), "structured"),
        "bf16": (npy_bytes(X.astype(ml_dtypes.bfloat16)), "raw bytes"),
        "cut": (good[:-1], "95 bytes of data, but its shape needs 96"),
        "two": (good + good, "its shape needs 96"),
        "cut-header": (good[:40], "cut short"),
        "negative": (good.replace(b"(2, ", b"(-2,"), "header"),
        "huge": (good.replace(b"4), }" + b" " * 20, b"9" * 21 + b"), }"), "overflows"),
        "deep": (npy_bytes(np.zeros([1] * 17)), "more than 16 dimensions"),
        "\udcff": (good, "not valid UTF-8"),
    }
    save("in/good.npy")
    for name, (content, _) in bad.items():
        Path(f"in/{name}.npy").write_bytes(content)
    (answer,) = cli_json("import", "in", "--format", "npy", "-o", "run", status=1)
    problems = dict(problem.split(": ", 1) for problem in answer["problems"])
    for name, (_, words) in bad.items():
        assert words in problems[f"./in/{name.replace(chr(0xDCFF), '?')}.npy"]
    assert names("run") == ["good"]
    assert ringdump.nan("run")["verdict"] == "incomplete"
    assert not Path("unpickled").exists()


def test_a_safetensors_file_that_is_cut_short_gives_its_whole_tensors():
    Path("in").mkdir()
    save_file({"a": X, "b": X}, "in/cut.safetensors")
    os.truncate("in/cut.safetensors", os.path.getsize("in/cut.safetensors") - 1)
    Path("in/junk.safetensors").write_bytes(b"\xff" * 64)
    answer = ringdump.import_folder("in", "run", format="safetensors")
    assert answer["verdict"] == "damaged"
    assert "cut.safetensors: b: it lies past the end" in answer["problems"][0]
    assert "junk.safetensors: it is not a safetensors file" in answer["problems"][1]
    assert names("run") == ["a"]


@pytest.mark.parametrize("format", ["npy", "safetensors"])
def test_an_export_comes_back_as_it_was(format):
    torch = pytest.importorskip("torch")
    for rank in range(2):
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).bfloat16()
        with ringdump.attach(model, "first", rank=rank) as d:
            for _ in range(2):
                model(torch.ones(2, 4, dtype=torch.bfloat16)).sum().backward()
                d.dump("z/../" + "long" * 99, X.astype(np.complex128), index=3, model="m")
                d.dump("a", X)
                d.dump("a", X + 1)
    ringdump.export("first", "out", format=format)
    assert ringdump.import_folder("out", "second", format=format)["verdict"] == "clean"
    keys = ["rank", "step", "seq", "model", "name", "op_type", "kind", "index", "call", "dtype", "shape", "attributes"]
    assert listed("second", *keys, "stats") == listed("first", *keys, "stats")
    assert ringdump.info("second")["summary"][0].replace("second", "first") == ringdump.info("first")["summary"][0]


def test_what_an_export_lacks_is_a_skip():
    write_run("stats", [{"x": X}], data="stats")
    ringdump.export("stats", "no-payloads", format="npy")
    assert ringdump.import_folder("no-payloads", "a", format="npy")["verdict"] == "incomplete"
    write_run("whole", [{"x": X, "y": X}])
    ringdump.export("whole", "out", format="npy")
    os.remove("out/rank-00000/step-000000/x.npy")
    (problem,) = ringdump.import_folder("out", "b", format="npy")["problems"]
    assert problem.endswith("x: it is listed, but is not there")


def test_what_cannot_be_imported_at_all_is_refused():
    save("in/x.npy")
    assert "no Ascend dump file" in cli("import", "in", "-o", "run", status=2).stderr
    assert "must be npy" in cli("import", "in", "--format", "npz", "-o", "run", status=2).stderr
    assert "no tensor in a .safetensors" in cli("import", "in", "--format", "safetensors", "-o", "run", status=2).stderr
    assert "No such file" in cli("import", "nowhere", "--format", "npy", "-o", "run", status=2).stderr
    assert not Path("run").exists()
    cli("import", "in", "--format", "npy", "-o", "run")
    assert "holds a run already" in cli("import", "in", "--format", "npy", "-o", "run", status=2).stderr
