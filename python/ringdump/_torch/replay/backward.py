"""Hearing of each backward pass as it begins. Torch has no hook for that, so its call of the engine is wrapped."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ringdump._open_dumpers import is_replaying

# A listener gets a function that runs the pass, and then the arguments of the engine. It returns that one's result.
Listener = Callable[..., Any]

_autograd: Any = torch.autograd
_run_engine = _autograd._engine_run_backward
_listeners: list[Listener] = []


def _run_with_listeners(*args: Any, **kwargs: Any) -> Any:
    run = partial(_run_engine, *args, **kwargs)
    for listener in [] if torch.compiler.is_compiling() or is_replaying() else _listeners.copy():
        run = partial(listener, run, *args, **kwargs)
    return run()


def listen(listener: Listener) -> None:
    _listeners.append(listener)
    _autograd._engine_run_backward = _run_with_listeners


def leave(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
    if not _listeners:
        _autograd._engine_run_backward = _run_engine
