"""Hearing of vLLM's methods. A patch lasts as long as its owner, and a name that is missing raises AttributeError.

Our function runs behind `guard`. It gets the arguments that were given by position, and none of the keywords.
"""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

Guard = Callable[..., Any]

_SECONDS_TO_SEAL = 15.0  # At most. vLLM gives its workers as long on ROCm.


def after(owner: object, name: str, guard: Guard, ours: Callable[..., object]) -> None:
    """`ours` gets the result first. It is not called after an exception."""
    theirs = getattr(owner, name)

    @functools.wraps(theirs)
    def both(*args: Any, **kwargs: Any) -> Any:
        result = theirs(*args, **kwargs)
        guard(ours, result, *args)
        return result

    setattr(owner, name, both)


def before(owner: object, name: str, guard: Guard, ours: Callable[..., object]) -> None:
    theirs = getattr(owner, name)

    @functools.wraps(theirs)
    def both(*args: Any, **kwargs: Any) -> Any:
        guard(ours, *args)
        return theirs(*args, **kwargs)

    setattr(owner, name, both)


def within(owner: object, name: str, block: Callable[[], AbstractContextManager[object]]) -> None:
    theirs = getattr(owner, name)

    @functools.wraps(theirs)
    def enclosed(*args: Any, **kwargs: Any) -> Any:
        with block():
            return theirs(*args, **kwargs)

    setattr(owner, name, enclosed)


def allow_time_to_seal() -> None:
    """By default a server that is told to stop kills its workers at once. It still aborts the requests at once."""
    from vllm.v1.engine import utils

    theirs = utils.get_engine_process_shutdown_timeout

    @functools.wraps(theirs)
    def longer(request_timeout: float | None, process_timeout: float | None) -> Any:
        seconds = theirs(request_timeout, process_timeout)
        return _SECONDS_TO_SEAL if request_timeout == 0 and seconds == 0 else seconds

    utils.get_engine_process_shutdown_timeout = longer


def shun_compile_cache() -> None:
    """vLLM loads a cached graph without tracing the model, and its key says nothing of hooks.

    So a graph without our ops would dump nothing, and one with them would break a later job. Inductor's own cache goes
    by the graph, and stays on.
    """
    from vllm import envs

    os.environ["VLLM_DISABLE_COMPILE_CACHE"] = "1"
    if not envs.VLLM_DISABLE_COMPILE_CACHE:  # An earlier engine of this process has cached the variables.
        envs.disable_envs_cache()
