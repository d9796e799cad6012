"""Importing folders of .npy, .npz and safetensors files."""

import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import BUILD, cli, cli_json, write_run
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
    assert "notes.txt" in answer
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


def put(path, content=b""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz_keeps_its_values_and_its_order(write, zip64, monkeypatch):
    if zip64:  # Every size and offset then goes where those over 4 GiB do.
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    arrays = {
        "z": np.random.default_rng(0).normal(size=70_000),
        "zeros": np.zeros(1 << 20, "u1"),
        "layer/größe": X.astype(">f4", order="F"),
        "empty": np.zeros((0, 2)),
        "a": np.array(7),
    }
    write("step-3.npz", **arrays)
    assert (b"PK\6\6" in Path("step-3.npz").read_bytes()) == zip64
    assert ringdump.import_folder("step-3.npz", "run")["verdict"] == "clean"
    assert listed("run", "step", "name") == [(3, name) for name in arrays]
    for name, array in arrays.items():
        np.testing.assert_array_equal(ringdump.open("run").get(name), array)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_no_changed_byte_or_cut_of_an_npz_file_goes_unnoticed(write):
    write("whole.npz", a=X, b=X + 1)
    whole = Path("whole.npz").read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :] for at in range(len(whole))]
    variants = changed + [whole[:at] for at in range(0, len(whole), 7)]
    for step, content in enumerate(variants):
        put(f"in/step-{step}.npz", content)
    assert ringdump.import_folder("in", "run")["verdict"] == "damaged"
    run = ringdump.open("run")
    found = {}
    for record in run.records():
        np.testing.assert_array_equal(
            run.get(record["name"], step=record["step"]), {"a": X, "b": X + 1}[record["name"]]
        )
        found.setdefault(record["step"], []).append(record["name"])
    skipped = {event["first_step"] for event in cli_json("ls", "run", "--events")}
    assert all(step in skipped or found[step] == ["a", "b"] for step in range(len(variants)))


def test_members_that_are_no_tensors_are_named():
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.comment = b"made by hand"
        archive.writestr("folder/", b"")
        archive.writestr("folder/A.NPY", npy_bytes(X))
        archive.writestr("notes.txt", b"mine")
        archive.writestr("__MACOSX/._A.npy", b"\0\5\x16\7")
        archive.writestr("objects.npy", npy_bytes(np.array([MakesAFolder()])))
        archive.writestr("bzip.npy", npy_bytes(X), zipfile.ZIP_BZIP2)
    answer = ringdump.import_folder("x.npz", "run")
    assert names("run") == ["folder/A"]
    assert answer["left_out"] == ["./x.npz/notes.txt", "./x.npz/__MACOSX/._A.npy"]
    assert answer["problems"] == [
        "./x.npz: objects: it holds pickled objects, which are never loaded",
        "./x.npz: bzip: its compression, method 12, is not deflate",
    ]


def test_mixed_formats_are_found_in_any_case_and_all_else_is_named():
    put("in/Rank-2/STEP_1/A.NPY", npy_bytes(X))
    put("in/._private.npy", npy_bytes(X))
    np.savez("in/b.npz", b=X)
    os.rename("in/b.npz", "in/b.Npz")
    save_file({"c": X}, "in/c.SafeTensors")
    others = ["core.1234", "model.pt", "records.jsonl"]
    for name in [*others, ".git/x.npy", ".DS_Store", "._c.SafeTensors", "._x.npy", "__MACOSX/y.npy"]:
        put(f"in/{name}", b"\0\5\x16\7")
    os.mkfifo("in/pipe.npy")
    write_run("in/earlier", [{"x": X}])
    answer = ringdump.import_folder("in", "run")
    assert answer["verdict"] == "clean"
    assert ringdump.nan("run")["verdict"] == "finite"
    assert listed("run", "rank", "step", "name") == [(0, 0, "._private"), (0, 0, "b"), (0, 0, "c"), (2, 1, "A")]
    assert "Some ranks below 2 have no files" in answer["summary"][1]
    others += [".git/", "earlier/rank-00000/", "pipe.npy"]
    assert all(f"Left out: ./in/{name}" in answer["summary"] for name in others)
    others += [".DS_Store", "._c.SafeTensors", "._x.npy", "__MACOSX/"]
    assert sorted(answer["left_out"]) == sorted(f"./in/{name}" for name in others)
    assert "./in/c.SafeTensors" in ringdump.import_folder("in", "numpy", format="npy")["left_out"]


SHARDS = {name: f"model-0000{i + 1}-of-00002.safetensors" for i, name in enumerate("ab")}
SNAPSHOT = Path("cache/snapshots/0abc")
INDEX = SNAPSHOT / "model.safetensors.index.json"


@pytest.fixture
def hub_cache():
    """A model as Hugging Face's cache has it: every file is a link to a blob."""
    put("cache/.no_exist/0abc/model.safetensors")
    put("cache/blobs/ff", b"\xef\xbb\xbf" + json.dumps({"weight_map": SHARDS}).encode())
    put(SNAPSHOT / "pytorch_model.bin.index.json", b'{"weight_map": {"a": "pytorch_model-1-of-2.bin"}}')
    INDEX.symlink_to("../../blobs/ff")
    for name, shard in SHARDS.items():
        save_file({name: X}, f"cache/blobs/{name}")
        (SNAPSHOT / shard).symlink_to(f"../../blobs/{name}")


@pytest.mark.parametrize(
    ("path", "wanted"), [("cache", "ab"), (SNAPSHOT, "ab"), (INDEX, "ab"), (SNAPSHOT / SHARDS["b"], "b")]
)
def test_a_checkpoint_is_taken_by_any_of_its_paths(hub_cache, path, wanted):
    assert ringdump.import_folder(path, "run")["verdict"] == "clean"
    assert names("run") == list(wanted)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda: os.remove(SNAPSHOT / SHARDS["b"]), "00002.safetensors: model.safetensors.index.json lists it"),
        (lambda: [os.remove(SNAPSHOT / SHARDS["b"]), INDEX.unlink()], "only 1 of these 2 shards"),
        (lambda: os.remove("cache/blobs/b"), "No such file"),
        (lambda: save_file({"c": X}, "cache/blobs/b"), "b: the index lists it in this shard"),
        (lambda: os.truncate(INDEX, 30), "line 1 is not JSON"),
        (lambda: INDEX.write_text("{}"), "no weight_map"),
        (lambda: INDEX.write_text('{"weight_map": {"c": "../../../c.safetensors"}}'), "not in the folder"),
    ],
    ids=["shard", "shard-and-index", "blob", "tensor", "cut-index", "empty-index", "outside"],
)
def test_a_checkpoint_that_lacks_a_part_is_never_complete(hub_cache, harm, words):
    save_file({"c": X}, "c.safetensors")
    harm()
    (problem,) = ringdump.import_folder(SNAPSHOT, "run")["problems"]
    assert words in problem
    assert "a" in names("run")
    assert ringdump.nan("run")["verdict"] == "incomplete"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffz\r\nkey\r\nsub/a",
        "# As they ran\r z \r\rkey\t\rsub\\a\r",
        "z.npy\nm.npz\nsub/a.npy\nOrder.TXT\nnotes.txt\n._z.npy\n",
        "Z.NPY\nM.npz\nSub/A\n",
        "./step-0/z.npy\nin/step-0/m.npz\n/data/in/step-0/sub/a.npy\nstep-1/z.npy\nstep-1/m.npz\nstep-1/sub/a.npy\n",
    ],
    ids=["bom", "blanks", "ls", "case", "find"],
)
def test_order_txt_as_people_write_it(text):
    for step in range(2):
        save(f"in/step-{step}/z.npy")
        save(f"in/step-{step}/sub/a.npy")
        np.savez(f"in/step-{step}/m.npz", key=X)
    put("in/notes.txt")
    put("in/Order.TXT", text.encode())
    assert ringdump.import_folder("in", "run")["verdict"] == "clean"
    assert names("run") == ["z", "key", "sub/a"] * 2


def test_a_line_of_order_txt_that_matches_nothing_is_named():
    save("in/x.npy")
    put("in/order.txt", b"x.npy\r\n\r\nlayer1/x.npy\r\n")
    assert "layer1/x.npy: no file of this step has it (line 3," in cli("import", "in", "-o", "run", status=3).stdout
    assert ringdump.nan("run")["verdict"] == "incomplete"
    put("in/order.txt", "x".encode("utf-16"))
    assert "order.txt is not UTF-8" in cli("import", "in", "-o", "other", status=2).stderr


@pytest.mark.parametrize("format", ["npy", "ascend"])
def test_an_import_is_incomplete_at_every_moment_until_it_has_everything(format):
    for rank in (0, 5):
        write_run("source", [{"x": X}], rank=rank)
    ringdump.export("source", "in", format=format)
    for attempt in range(1, 4):  # The last rank starts again and again.
        if format == "npy":
            save(f"in/rank-5/step-{attempt}.attempt{attempt}/x.npy")
        else:
            shutil.copytree(min(Path("in").glob("*/5")), f"in/2999010100000{attempt}/5")
    job = subprocess.Popen([BUILD / "ringdump", "import", "in", "-o", "run"], stdout=subprocess.DEVNULL)
    moments = 0
    try:
        while True:
            job.send_signal(signal.SIGSTOP)
            if job.returncode is not None:
                break
            os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            if any(Path("run").glob("rank-*")):
                moments += 1
                is_clean = ringdump.nan("run")["verdict"] == "finite"
                assert not is_clean or len(list(Path("run").glob("*/*.index"))) == 5
            job.send_signal(signal.SIGCONT)
            time.sleep(0.0002)
    finally:
        job.kill()
    assert job.wait() == 0
    assert moments
    assert sorted(os.listdir("run")) == ["rank-00000", "rank-00005"]
    assert ringdump.nan("run")["verdict"] == "finite"


def test_what_cannot_be_imported_at_all_is_refused():
    save("in/x.npy")
    assert "such as" in cli("import", "in", "--format", "ascend", "-o", "run", status=2).stderr
    assert "must be npy" in cli("import", "in", "--format", "pt", "-o", "run", status=2).stderr
    assert "no tensor in a .safetensors" in cli("import", "in", "--format", "safetensors", "-o", "run", status=2).stderr
    assert "No such file" in cli("import", "nowhere", "--format", "npy", "-o", "run", status=2).stderr
    assert not Path("run").exists()
    cli("import", "in", "--format", "npy", "-o", "run")
    assert "holds a run already" in cli("import", "in", "--format", "npy", "-o", "run", status=2).stderr
