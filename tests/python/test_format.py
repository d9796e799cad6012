"""Runs as others read them: with the stock safetensors library, and with a reader written from docs/format.md."""

import json
import shutil
import struct
from pathlib import Path

import pytest
import safetensors
import xxhash
from conftest import ROOT, cli, cli_json, replay

BITS = {"BOOL": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "C64": 64, "BF16": 16, "F16": 16, "F32": 32, "F64": 64}
BITS |= {f"F8_{kind}": 8 for kind in ["E5M2", "E4M3", "E8M0", "E4M3FNUZ", "E5M2FNUZ"]}
BITS |= {f"{sign}{bits}": bits for sign in "UI" for bits in [8, 16, 32, 64]}
MASK = 2**64 - 1


def write_every_dtype(path):
    header, data = {}, b""
    for dtype, bits in BITS.items():
        for shape in [[3, 4], [0, 4], []][: 2 if bits < 8 else 3]:
            nbytes = (shape[0] * shape[1] if shape else 1) * bits // 8
            header[f'{dtype}/{shape} "é"'] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [len(data), len(data) + nbytes],
            }
            data += bytes((7 * i + len(data)) % (2 if dtype == "BOOL" else 251) for i in range(nbytes))
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def stock(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def assert_stock_library_reads(run, source, steps):
    expected, records = stock(source), cli_json("ls", run)
    assert sorted((r["step"], r["name"]) for r in records) == sorted((s, n) for s in range(steps) for n in expected)
    for file in {r["file"] for r in records}:
        tensors = stock(Path(run) / file)
        assert all(tensors[r["key"]] == expected[r["name"]] for r in records if r["file"] == file)


def has_device(device):
    return next(c["ok"] for c in cli_json("doctor", "/dev/shm")[0]["checks"] if c["name"] == device)


@pytest.fixture(scope="module", params=["host", "opencl", "cuda"])
def device(request):
    if not has_device(request.param):
        pytest.skip(f"no {request.param} device")
    return request.param


def test_every_dtype_reads_back(device):
    write_every_dtype("all.safetensors")
    replay("all.safetensors", "run", "--device", device)
    assert_stock_library_reads("run", "all.safetensors", 2)


def test_distilgpt2_reads_back_bit_for_bit(device, distilgpt2):
    result = json.loads(replay(distilgpt2 / "model.safetensors", "run", "--device", device, "--json").stdout)
    assert (result["device"], result["records"], result["dropped"]) == (device, 164, 0)
    cli("verify", "run")
    assert_stock_library_reads("run", distilgpt2 / "model.safetensors", 2)
    shutil.rmtree("run")


class Fields:
    def __init__(self, data):
        self.data = data

    def take(self, count):
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def number(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def numbers(self, count):
        return [self.number() for _ in range(count)]

    def word(self):
        return int.from_bytes(self.take(8), "little")

    def text(self):
        return self.take(self.number() + 1)[:-1].decode()


def entries(path):
    data = path.read_bytes()
    magic, version, size, _, _, _, number, _, _, checksum = struct.unpack_from("<8sII16sIIIIQQ", data)
    assert (magic, version, size, checksum) == (b"RINGDUMP", 1, 64, xxhash.xxh3_64_intdigest(data[:56]))
    at = size
    while at < len(data):
        magic, length, checksum = struct.unpack_from("<4sIQ", data, at)
        frame = Fields(data[at + 16 : at + 16 + length])
        assert (magic, checksum) == (b"RDFR", xxhash.xxh3_64_intdigest(frame.data) ^ (number << 32 | at))
        at += 16 + length
        while frame.data:
            yield frame.take(1)[0], Fields(frame.take(frame.number()))


def content_hash(data):
    total = len(data)
    for i in range(0, len(data), 8):
        x = int.from_bytes(data[i : i + 8], "little") ^ ((i // 8 + 1) * 0x9E3779B97F4A7C15 & MASK)
        y = ((x & 0xFFFFFFFF) * (x >> 32) + (x << 32 | x >> 32)) & MASK
        total += (y & 0xFFFFFFFF) * (y >> 32) + y
    return total & MASK


def test_the_specification_is_enough_to_read_a_run():
    write_every_dtype("all.safetensors")
    replay("all.safetensors", "run", steps=1)
    folder, names, payloads, found = Path("run/rank-00000"), {}, {}, {}
    for kind, body in entries(folder / "000001.index"):
        if kind == 1:
            tap, *_ = body.numbers(4)
            names[tap] = [body.text() for _ in range(3)][2]
        elif kind == 4:
            seq, _, segment, offset, _, nbytes, _ = body.numbers(7)
            payloads[seq] = (folder / f"{segment:06}.safetensors").read_bytes()[offset : offset + nbytes]
            assert body.word() == xxhash.xxh3_64_intdigest(payloads[seq])
        elif kind == 3:
            seq, _, tap, _, _, _, _, ndim = body.numbers(8)
            found[names[tap]] = (body.numbers(ndim), payloads[seq])
            assert (body.number(), body.word()) == (1, content_hash(payloads[seq]))
    assert (kind, body.word()) == (9, 2)
    assert found == {name: (t["shape"], t["data"]) for name, t in stock("all.safetensors").items()}


def test_the_documented_hash_vectors_are_right():
    manual = (ROOT / "docs/format.md").read_text()
    assert all(f"{content_hash(data):016x}" in manual for data in [b"\0", bytes(range(100))])


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (None, "header's length"),
        ("[]", "no JSON object"),
        ('{"x": {"dtype": "F33", "shape": [], "data_offsets": [0, 4]}}', '"x" has an unknown dtype'),
        ('{"x": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}}', "negative"),
        ('{"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}', "do not fit"),
        ('{"x": {"dtype": "F32", "shape": [9], "data_offsets": [0, 36]}}', "cut short"),
    ],
)
def test_replay_names_what_is_wrong_with_its_input(header, words):
    data = b"not safetensors" if header is None else struct.pack("<Q", len(header)) + header.encode() + bytes(8)
    Path("bad").write_bytes(data)
    assert words in replay("bad", "run", status=2).stderr
    assert not Path("run").exists()
