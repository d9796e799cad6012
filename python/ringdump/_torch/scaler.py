"""Hearing from every GradScaler which steps it skipped, with no wait for the device.

A scaler has no hooks, and an optimizer's do not fire on a skipped step. So while a model is attached, some methods
of the scaler and of its subclasses are wrapped.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ringdump._tracker import Tracker

_listeners: list[Tracker] = []
_originals: dict[tuple[type, str], Any] = {}


def _on_scale(scaler: Any, tracker: Tracker) -> None:
    tracker.scaler_tap()


def _on_update(scaler: Any, tracker: Tracker) -> None:
    found = [t for state in scaler._per_optimizer_states.values() for t in state["found_inf_per_device"].values()]
    if found:
        skipped = sum((t.to(found[0].device, non_blocking=True) for t in found[1:]), found[0])
        tracker.scaler_tap().hook(-1, 0, skipped)


# A subclass that is defined after `attach`, with a `scale` of its own, is first met as it makes its scale.
_METHODS = {"scale": _on_scale, "_lazy_init_scale_growth_tracker": _on_scale, "update": _on_update}


class _ThreadState(threading.local):
    in_scaler = False  # A subclass may call the method that it overrides, and the step must be told only once.


_this_thread = _ThreadState()


def _wrap(method: Any, tell: Callable[[Any, Tracker], None]) -> Any:
    @functools.wraps(method)
    def wrapper(scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _this_thread.in_scaler or not isinstance(scaler, torch.amp.GradScaler):
            return method(scaler, *args, **kwargs)
        for tracker in _listeners.copy() if scaler.is_enabled() else ():
            if tracker.core.is_open():
                _wrap_class(type(scaler))
                tell(scaler, tracker)
        try:
            _this_thread.in_scaler = True
            return method(scaler, *args, **kwargs)
        finally:
            _this_thread.in_scaler = False

    return wrapper


def _wrap_class(scaler_type: type) -> None:
    for cls in scaler_type.__mro__:
        for name, tell in _METHODS.items():
            if name in vars(cls) and (cls, name) not in _originals:
                _originals[cls, name] = vars(cls)[name]
                setattr(cls, name, _wrap(vars(cls)[name], tell))


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def listen(tracker: Tracker) -> None:
    _listeners.append(tracker)
    for cls in _with_subclasses(torch.amp.GradScaler):
        _wrap_class(cls)


def leave(tracker: Tracker) -> None:
    if tracker in _listeners:
        _listeners.remove(tracker)
    while _originals and not _listeners:
        (cls, name), method = _originals.popitem()
        setattr(cls, name, method)
