"""Hearing from every GradScaler which steps it skipped, with no wait for the device.

A scaler has no hooks, and an optimizer's do not fire on a skipped step. So while a model is attached, two of the
scaler's methods are wrapped.
"""

import functools
from collections.abc import Callable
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
        tracker.scaler_tap().hook(-1, 0, None, skipped)


def _wrap(method: Any, tell: Callable[[Any, Tracker], None]) -> Any:
    @functools.wraps(method)
    def wrapper(scaler: Any, *args: Any, **kwargs: Any) -> Any:
        for tracker in _listeners.copy() if not torch.compiler.is_compiling() and scaler.is_enabled() else ():
            if tracker.core.is_open():
                tell(scaler, tracker)
        return method(scaler, *args, **kwargs)

    return wrapper


def listen(tracker: Tracker) -> None:
    _listeners.append(tracker)
    for cls in (torch.amp.GradScaler, *torch.amp.GradScaler.__subclasses__()):
        for name, tell in (("scale", _on_scale), ("update", _on_update)):
            if name in vars(cls) and (cls, name) not in _originals:
                _originals[cls, name] = vars(cls)[name]
                setattr(cls, name, _wrap(vars(cls)[name], tell))


def leave(tracker: Tracker) -> None:
    if tracker in _listeners:
        _listeners.remove(tracker)
    while _originals and not _listeners:
        (cls, name), method = _originals.popitem()
        setattr(cls, name, method)
