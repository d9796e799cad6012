"""A quick check of an installed ringdump, which needs only NumPy. Run it with the Python to be checked."""

import ctypes
import json
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import ringdump

CALLS = 100_000
STEPS = 3


def tensor_at(step):
    return np.arange(6000, dtype=np.float32).reshape(20, 300) + step


def check_constants_keep_their_references(folder):
    """Before Python 3.12, each None or True that is returned without a reference brings an abort nearer."""
    number = np.zeros(1, np.float32)
    with ringdump.Dumper(folder, data="stats") as dumper:
        before = {constant: sys.getrefcount(constant) for constant in (None, True, False)}
        for step in range(CALLS):
            dumper.step(step)  # The extension returns None here.
            assert dumper.dump("number", number) is True
        for constant, count in before.items():
            assert sys.getrefcount(constant) > count - 100, f"{constant} has lost references"


def check_values_come_back(folder):
    with ringdump.Dumper(folder) as dumper:
        for step in range(STEPS):
            dumper.step(step)
            dumper.dump("x", tensor_at(step))
        dumper.dump("spoilt", np.array([1, np.nan], np.float32))
    run = ringdump.open(folder)
    for step in range(STEPS):
        np.testing.assert_array_equal(run.get("x", step=step), tensor_at(step))


def check_the_command(folder):
    command = Path(sysconfig.get_path("scripts"), "ringdump")
    subprocess.run([command, "verify", folder], check=True, stdout=subprocess.DEVNULL)
    listing = subprocess.check_output([command, "ls", folder, "--json"], text=True)
    assert [json.loads(line)["name"] for line in listing.splitlines()] == ["x"] * STEPS + ["spoilt"], listing
    answer = subprocess.run([command, "nan", folder], capture_output=True, text=True)
    assert "spoilt" in answer.stdout, answer


def check_the_ggml_adapter_loads(folder):
    command = Path(sysconfig.get_path("scripts"), "ringdump")
    script = "import ctypes; print(ctypes.CDLL(None).ggml_backend_sched_graph_compute_async.__name__)"
    done = subprocess.run([command, "run", "-o", folder, "--", sys.executable, "-c", script], capture_output=True)
    assert done.stdout == b"ggml_backend_sched_graph_compute_async\n", done
    assert ctypes.CDLL(Path(ringdump.__file__).with_name("ggml-adapter.so").as_posix()).rd_ggml_dump_pass


assert Path(ringdump.__file__).is_relative_to(sys.prefix), f"{ringdump.__file__} is not the installed package"
with tempfile.TemporaryDirectory() as temporary:
    check_constants_keep_their_references(Path(temporary, "calls"))
    check_values_come_back(Path(temporary, "values"))
    check_the_command(Path(temporary, "values"))
    check_the_ggml_adapter_loads(Path(temporary, "ggml"))
print(f"ringdump {ringdump.__version__} works on Python {sys.version.split()[0]}.")
