"""Dump any tensor at every step for about the cost of copying it.

d = ringdump.attach(model, "runs/a")    # in the training script
run = ringdump.open("runs/a")           # anywhere, even while it runs
x = run.get("lm_head", step=7, kind="output")
"""

from ringdump import onnx
from ringdump._answers import check, diff, export, histograms, import_ascend, import_folder, info, nan, report
from ringdump._arrays import MissingRecordError
from ringdump._core import VERSION as __version__
from ringdump._core import NonFiniteError
from ringdump._dumper import Dumper, Summary, Ticket
from ringdump._model import attach
from ringdump._places import place
from ringdump._reader import Run, open
from ringdump._replay import replay
from ringdump._tap import tap
from ringdump._warnings import DumpWarning

__all__ = [
    "DumpWarning",
    "Dumper",
    "MissingRecordError",
    "NonFiniteError",
    "Run",
    "Summary",
    "Ticket",
    "__version__",
    "attach",
    "check",
    "diff",
    "export",
    "histograms",
    "import_ascend",
    "import_folder",
    "info",
    "nan",
    "onnx",
    "open",
    "place",
    "replay",
    "report",
    "tap",
]
