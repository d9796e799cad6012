"""Warnings that point at the user's code."""

import sys
import warnings
from types import FrameType


class DumpWarning(UserWarning):
    """Something was not dumped, or not as the config meant it."""


def _is_library_frame(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("ringdump", "torch")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def warn(message: str) -> None:
    """Give a DumpWarning that points at the user's code, with control characters escaped."""
    frame, level = sys._getframe(1), 2
    while frame.f_back is not None and _is_library_frame(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), DumpWarning, stacklevel=level)
