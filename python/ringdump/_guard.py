"""The guard at every entry from the job's code. Whatever fails behind it, the job goes on."""

import functools
import signal
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from ringdump._core import NonFiniteError
from ringdump._warnings import DumpWarning

T = TypeVar("T")


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def is_for_the_job(error: Exception) -> bool:
    """Whether the job has asked for this exception: by an option, by a filter on DumpWarning, or by a signal handler.

    A handler runs wherever the main thread happens to be, so its exception may surface in our code.
    """
    if isinstance(error, NonFiniteError | DumpWarning):
        return True
    handlers = [_code_of(signal.getsignal(number)) for number in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error!s:.300}".partition("\n")[0]


def guard(failed: Callable[[Exception], object], work: Callable[..., T], /, *arguments: Any) -> T | None:
    """Return `work(*arguments)`. If that raises, tell `failed`, and return None. `work` runs none of the job's own."""
    try:
        return work(*arguments)
    except Exception as error:
        if is_for_the_job(error):
            raise
        try:
            failed(error)
        except Exception as second_error:
            if is_for_the_job(second_error):
                raise
        return None
