"""Warnings that point at the user's code."""

import sys
import warnings
from types import FrameType


class DumpWarning(UserWarning):
    """Something was not dumped, or not as the config meant it."""


def _is_library_frame(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("ringdump", "torch", "contextlib")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def warn(message: str) -> None:
    """Give a DumpWarning that points at the user's code, with control characters escaped.

    It is an error only under a filter that names DumpWarning, so that `-W error` does not stop the job.
    """
    frame, level = sys._getframe(1), 2
    while frame.f_back is not None and _is_library_frame(frame):
        frame, level = frame.f_back, level + 1
    try:
        warnings.warn(printable(message), DumpWarning, stacklevel=level)
    except DumpWarning as warning:
        if any(action == "error" and category is DumpWarning for action, _, category, _, _ in warnings.filters):
            raise
        warnings.showwarning(warning, DumpWarning, frame.f_code.co_filename, frame.f_lineno)
