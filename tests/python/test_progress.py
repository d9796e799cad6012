"""Long work says how far it has come, and the command shows that only on a terminal."""

import ctypes
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, write_run

import ringdump

REPORT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p)

# The line first shows once the clock has reached a later second.
SLOW_COMMAND = """
import sys, time
from ringdump import __main__, _statistics
export = _statistics.export
_statistics.export = lambda *arguments: time.sleep(1.05) or export(*arguments)
sys.exit(__main__.main())
"""


class Progress(ctypes.Structure):
    _fields_ = (("report", REPORT), ("arg", ctypes.c_void_p))


def percentages_told(function, *arguments):
    told = []
    progress = Progress(REPORT(lambda done, total, arg: told.append(100 * done // total) or 0))
    call = getattr(ctypes.CDLL(str(BUILD / "libringdump.so")), function)
    assert call(*arguments, ctypes.byref(progress), ctypes.byref(ctypes.c_char_p()), None) == 0
    return told


@pytest.mark.parametrize(
    "call",
    [
        ("rd_verify", b"run"),
        ("rd_export", b"run", b"npy", b"out", None),
        ("rd_export", b"run", b"safetensors", b"out", None),
        ("rd_export", b"run", b"ascend", b"out", None),
        ("rd_import_as", b"one-file", None, b"out"),
    ],
)
def test_progress_rises_within_one_step_and_one_file(call):
    write_run("run", [{name: np.ones(4, "f") for name in "abcd"}])
    ringdump.export("run", "one-file", format="safetensors")
    told = percentages_told(*call)
    assert told == sorted(told)
    assert {25, 50, 75} <= set(told)


@pytest.mark.parametrize(("format", "first_shown"), [("parquet", b" 50%"), ("tensorboard", b" 25%")])
def test_an_export_of_statistics_shows_progress_only_on_a_terminal(format, first_shown):
    write_run("run", [{name: np.ones(4, "f") for name in "xy"}] * 4)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", SLOW_COMMAND, "export", "run", "--name", "x", "--format", format, "-o"]
    with subprocess.Popen([*command, "shown"], stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        piped = subprocess.run([*command, "piped"], capture_output=True, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    assert b"\rexporting: " + first_shown in shown
    assert shown.endswith(b"\r\033[K")
    assert b"exporting" not in piped.stderr
