import gc
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import ROOT, cli, cli_json

import ringdump

SMALL = {"arena_size": "4MiB", "staging_size": "1MiB"}


def round_trip(tensor, **options):
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("x", tensor)
    return ringdump.open("run").get("x", **options)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, **options)


def numpy_arrays():
    base = np.arange(24).reshape(2, 3, 4)
    codes = [*np.typecodes["AllInteger"], *np.typecodes["AllFloat"], "?", ">f4", ">i8"]
    exotic = [
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        ml_dtypes.int4,
        ml_dtypes.float4_e2m1fn,
    ]
    yield from (base.astype(dtype) for dtype in codes + exotic)
    yield from [base.T, base[::-1, :, ::-2], np.broadcast_to(base[0, 0], (5, 4)), base[:0], np.float32(2), 3, 0.5, True]
    yield np.array([(1, 2.5), (3, 4.5)], [("a", "u1"), ("b", "f4")])["b"]


def test_every_numeric_array_comes_back():
    arrays = list(numpy_arrays())
    with ringdump.Dumper("run", **SMALL) as d:
        assert all(d.dump("x", array) for array in arrays)
    run = ringdump.open("run")
    for call, array in enumerate(map(np.asarray, arrays)):
        stored = run.get("x", call=call)
        assert (stored.dtype.name, stored.shape) == (array.dtype.name, array.shape)
        assert (stored == array).all()


def torch_tensors():
    base = torch.arange(24.0).reshape(2, 3, 4)
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 half bfloat16 double cfloat cdouble"
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    yield from (base.to(getattr(torch, name)) for name in names.split())
    waves = torch.complex(base, base + 1)
    yield from [base.mT, base[1, :, 1::2], base[0, 0, 0], base[:0], torch.ones(()).expand(3, 5)]
    yield from [torch.nn.Parameter(base), base.clone().requires_grad_() * 2, waves.conj(), waves.conj().imag]
    yield from [torch._efficientzerotensor(3), base.as_subclass(type("Plain", (torch.Tensor,), {}))]


def test_a_torch_tensor_is_stored_as_its_logical_value():
    tensors = list(torch_tensors())
    with ringdump.Dumper("run", **SMALL) as d:
        for tensor in tensors * 2:  # The very first goes by the slow path.
            d.dump("x", tensor)
    run = ringdump.open("run")
    for call, tensor in enumerate(tensors * 2):
        stored = run.get("x", call=call, framework="torch")
        values = [0, 0, 0] if tensor._is_zerotensor() else tensor.tolist()
        assert (stored.dtype, stored.shape, stored.tolist()) == (tensor.dtype, tensor.shape, values)


def test_packed_fp4_comes_back():
    pairs = torch.arange(12, dtype=torch.uint8).reshape(3, 4).T
    stored = round_trip(pairs.view(torch.float4_e2m1fn_x2), framework="torch")
    assert stored.view(torch.uint8).equal(pairs)
    assert cli_json("ls", "run")[0]["shape"] == [4, 6]


def test_a_jax_array_can_be_donated_after_a_dump():
    code = """if True:
        import jax, ringdump
        x = jax.numpy.arange(4096.0)
        with ringdump.Dumper("run") as d:
            d.dump("x", x)
            jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
            assert x.is_deleted()
    """
    assert python(code).returncode == 0
    assert ringdump.open("run").get("x").tolist() == list(range(4096))


def test_jax_and_other_dlpack_tensors_come_back():
    class Foreign:
        array = np.arange(6.0).reshape(2, 3).T
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    assert (round_trip(Foreign()) == Foreign.array).all()
    code = "import jax.numpy as j, ringdump; ringdump.Dumper('run').dump('x', j.arange(4, dtype='bfloat16') * 2)"
    assert python(code).returncode == 0
    assert ringdump.open("run").get("x").tolist() == [0, 2, 4, 6]


def freed(offset):
    tensor = torch.ones(8)[offset:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.empty(2, device="meta"), "meta"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)), "fake"),
        (lambda: freed(0), "freed"),
        (lambda: freed(3), "freed"),
        (lambda: torch.ones([1] * 17), "17 dimensions"),
        (lambda: np.array(["a"]), "not numeric"),
        (lambda: np.ma.masked_array([1], [True]), "masked"),
        (lambda: [1, 2], "a list is neither"),
    ],
)
def test_what_cannot_be_dumped_raises(make, words):
    with ringdump.Dumper("run", **SMALL) as d:
        d.dump("good", torch.ones(2))
        with pytest.raises((TypeError, ValueError), match=words):
            d.dump("x", make())
    cli("verify", "run")


def test_a_snapshot_is_safe_from_in_place_ops_and_freed_storage():
    with ringdump.Dumper("run", **SMALL) as d:
        for size in (10, 10**6):
            x = torch.ones(size)
            d.dump("x", x)
            x.mul_(0).untyped_storage().resize_(0)
    assert [r["stats"]["mean"] for r in ringdump.open("run").records()] == [1, 1]


def test_a_borrowed_tensor_is_kept_until_its_ticket_is_done():
    with ringdump.Dumper("run", **SMALL) as d:
        tickets = [d.borrow("x", torch.full((300_000,), float(i))) for i in range(20)]
        gc.collect()
        assert tickets[0].wait(60)
        d.flush()
        assert all(ticket.done for ticket in tickets)
    assert [(r["stats"]["min"], r["stats"]["max"]) for r in ringdump.open("run").records()] == [
        (i, i) for i in range(20)
    ]


def test_steps_options_and_attachments():
    from google.protobuf.duration_pb2 import Duration

    config = {"ringdump": {"exclude": "b"}}
    with ringdump.Dumper(Path("run"), config=config, steps=range(1, 3), file_mode=0o640, stats=False, **SMALL) as d:
        assert [d.step(), d.step()] == [0, 1]
        d.dump("a", 1), d.dump("b", 1), d.dump("a", 2, step=0), d.dump("a", 3, step=2, kind="input", index=4, call=5)
        d.attach("graph", Duration(seconds=3)), d.attach("note", "é"), d.attach("blob", b"\0\1")
        d.reconfigure(include=["b"], exclude=[])
        assert d.step(7) == 7
        d.dump("a", 1), d.dump("b", 1)
    run = ringdump.open("run")
    found = [(r["step"], r["name"], r["kind"], r["index"], r["call"], "stats" in r) for r in run.records()]
    assert found == [(1, "a", "tensor", 0, 0, False), (2, "a", "input", 4, 5, False), (7, "b", "tensor", 0, 0, True)]
    assert [run.attachment(name) for name in ("graph", "note", "blob")] == [b"seconds: 3\n", "é".encode(), b"\0\1"]
    assert os.stat("run").st_mode & 0o777 == 0o750
    assert d.close().written == 3
    with pytest.raises(ValueError, match="closed"):
        d.dump("a", 1)


def test_a_bad_config_raises_and_a_doubtful_one_warns():
    with pytest.raises(TypeError, match="the nearest is max_disk"):
        ringdump.Dumper("run", maxdisk=1)
    with pytest.raises(ValueError, match="runs backwards"):
        ringdump.Dumper("run", steps="5-3")
    with pytest.raises(FileNotFoundError):
        ringdump.Dumper("run", config="none.json")
    assert not os.path.exists("run")
    with pytest.warns(ringdump.DumpWarning, match="dumps nothing"):
        ringdump.Dumper("run", config={}).close()
    with pytest.warns(ringdump.DumpWarning) as caught, ringdump.Dumper("run", include="lose") as d:
        d.dump("loss", 1)
    assert '"lose" matched nothing; the nearest is loss' in str(caught[0].message)
    assert caught[0].filename == __file__


def test_the_reader_says_why_there_is_no_tensor():
    with (
        pytest.warns(ringdump.DumpWarning, match="1 records were dropped"),
        ringdump.Dumper("run", max_disk="4MiB") as d,
    ):
        for step in range(30):
            d.step(step)
            d.dump("layers.0.mlp", np.zeros(50_000))
        d.dump("large", np.zeros(10**6))
        d.flush()
        run = ringdump.open("run")
        assert run.status()["live_ranks"] == 1
        d.reconfigure(data="stats")
        d.step()
        d.dump("layers.0.mlp", np.zeros(3))
    assert run.get("layers.0.mlp", 29).shape == (50_000,)
    for name, step, words in [
        ("layers.0.mlp", 0, "evicted"),
        ("layers.0.mlp", 30, "only its statistics"),
        ("large", 29, "was dropped: it is too large"),
        ("layer.0.mlp", 29, "the nearest name is layers.0.mlp"),
        ("layers.0.mlp", 99, "from step 0 to 30"),
    ]:
        with pytest.raises(ringdump.MissingRecordError, match=words):
            run.get(name, step)
    table = run.table(step=range(0, 31, 10))
    assert table["step"].to_pylist() == [0, 10, 20, 30]
    assert table["zeros"].to_pylist() == [50_000] * 3 + [3]
    assert run.table(name="none").schema == table.schema


def test_threads_share_a_dumper_and_may_race_with_close():
    d = ringdump.Dumper("run", **SMALL)
    counts = [0] * 4

    def produce(i):
        try:
            while d.dump(f"t{i}", torch.full((100_000,), float(i))):
                counts[i] += 1
        except ValueError:
            pass

    threads = [threading.Thread(target=produce, args=(i,)) for i in range(4)]
    [thread.start() for thread in threads]
    while sum(counts) < 200:
        d.flush()
    d.close()
    [thread.join() for thread in threads]
    records = ringdump.open("run").records()
    assert len(records) == sum(counts)
    assert all(r["stats"]["mean"] == int(r["name"][1]) for r in records)


def test_exit_drains_and_a_crash_keeps_what_was_flushed():
    start = "import os, numpy, ringdump; d = ringdump.Dumper('run'); d.dump('x', numpy.arange(10**6));"
    assert python(start).stderr == ""
    cli("verify", "run")
    assert python(start + "d.flush(); os.kill(os.getpid(), 9)").returncode == -9
    assert ringdump.open("run").get("x", attempt=1)[-1] == 10**6 - 1


def test_a_long_dump_frees_the_gil_and_ctrl_c_ends_it():
    code = """
        import os, signal, threading, time, numpy, ringdump
        d = ringdump.Dumper("run", arena_size="1MiB")
        def interrupt():  # It gets this far only while the dump is running without the GIL.
            while not d.summary().blocked_seconds:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            d.dump("huge", numpy.broadcast_to(numpy.zeros(1000), (2 * 10**6, 1000)))
        except KeyboardInterrupt:
            d.dump("after", 1)
    """
    done = python(code, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert done.returncode == 0, done.stderr
    run = ringdump.open("run")
    assert [r["name"] for r in run.records()] == ["after"]
    assert "interrupted" in run.events()[0]["message"]


def test_data_loader_workers_are_unharmed_and_cannot_dump():
    def collate(batch):
        try:
            d.dump("worker", torch.ones(1))
        except RuntimeError as error:
            return str(error)

    with ringdump.Dumper("run", **SMALL) as d:
        for message in torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork"
        ):
            assert "before a fork" in message
            d.dump("parent", torch.ones(1))
    assert cli_json("verify", "run")[0]["records"] == 4


@pytest.mark.parametrize("imports", ["ringdump, torch", "torch, ringdump"])
def test_it_imports_beside_torch(imports):
    assert python(f"import {imports}; ringdump.Dumper('run').dump('x', torch.ones(2))").returncode == 0
    assert ringdump.open("run").get("x").tolist() == [1, 1]


def test_it_needs_no_torch_and_brings_the_command():
    code = "import sys; sys.modules['torch'] = None; import ringdump; ringdump.Dumper('run').dump('x', 1)"
    assert python(code + "; ringdump.tap('y', 2)").returncode == 0
    listing = subprocess.run([Path(sys.executable).parent / "ringdump", "ls", "run"], capture_output=True, text=True)
    assert len(listing.stdout.splitlines()) == 3


def test_our_dlpack_declarations_match_the_real_header():
    pairs = [("dl_tensor", "DLTensor", "data=data device_type=device ndim=ndim code=dtype lanes=dtype.lanes")]
    pairs += [("dl_tensor", "DLTensor", "shape=shape strides=strides byte_offset=byte_offset bits=dtype.bits")]
    pairs += [
        ("dl_exchange", "DLPackExchangeAPI", "view=dltensor_from_py_object_no_sync current_stream=current_work_stream")
    ]
    source = '#include <ATen/dlpack.h>\n#include "dlpack_api.h"\n'
    for name in re.findall(r"DL_(\w+) =", (ROOT / "python/src/dlpack_api.h").read_text()):
        source += f'_Static_assert((int)kDL{name} == (int)DL_{name}, "{name}");\n'
    for ours, theirs, fields in pairs:
        for a, b in (field.split("=") for field in fields.split()):
            source += f'_Static_assert(offsetof(struct {ours}, {a}) == offsetof({theirs}, {b}), "{a}");\n'
    folders = [f"-I{Path(torch.__file__).parent / 'include'}", f"-I{ROOT / 'python/src'}"]
    assert subprocess.run(["cc", "-fsyntax-only", "-xc", "-", *folders], input=source.encode()).returncode == 0
