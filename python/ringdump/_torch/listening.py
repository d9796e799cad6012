"""Hearing of every backward pass and every GradScaler in the process. Torch has no hooks for them."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ringdump._open_dumpers import is_replaying
from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._torch.model import Backward
from ringdump._torch.tracing import why_unseen

UNSCALED = "_ringdump_unscaled"  # A scaled loss has this attribute: the loss as the job gave it.


class Listener(Protocol):
    guard: Callable[..., Any]
    patches: ExitStack

    def backward_begins(self, backward: Backward) -> None: ...
    def backward_ends(self, backward: Backward) -> None: ...
    def scaler_appears(self) -> None: ...
    def scaler_updates(self, overflows: dict[int, list[Tensor]]) -> None: ...


_listeners: list[Listener] = []


def _begin(listener: Listener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Backward | None:
    if compat.in_backward() or why_unseen() is not None or is_replaying():
        return None
    if any(isinstance(seed, Tensor) and compat.is_batched(seed) for seed in args[1]):
        return None
    options = dict(zip(("retain_graph", "create_graph", "inputs"), args[2:], strict=False))
    backward = Backward(tuple(args[0]), tuple(args[1]), options, kwargs["accumulate_grad"])
    listener.backward_begins(backward)
    return backward


def _telling_of_backward(run: Callable[..., Any]) -> Callable[..., Any]:
    @compat.entry
    def run_and_tell(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return run(*args, **kwargs)
        begun = []
        for listener in _listeners.copy():
            begun.append((listener, listener.guard(_begin, listener, args, kwargs)))
        result = run(*args, **kwargs)
        for listener, backward in begun:
            if backward is not None:
                backward.result = result
                listener.guard(listener.backward_ends, backward)
        return result

    return run_and_tell


_backward = compat.patch_backward(_telling_of_backward)


# An optimizer's hooks do not fire on a step that a scaler skips. So the scaler says which those are, with no wait.


class _ThreadState(threading.local):
    in_scaler = False  # A subclass may call the method that it overrides, and the step must be told only once.


_this_thread = _ThreadState()


def _before_scaler(listener: Listener, scaler: Any, method: str) -> None:
    if not isinstance(scaler, torch.amp.GradScaler) or not scaler.is_enabled():
        return
    _patch_scaler_class(listener, type(scaler))
    if method == "update":
        listener.scaler_updates(compat.overflows_found(scaler))
    else:
        listener.scaler_appears()


def note_unscaled(given: object, scaled: object) -> None:
    if isinstance(given, Tensor) and isinstance(scaled, Tensor) and scaled is not given:
        with compat.without_dispatch():
            setattr(scaled, UNSCALED, given.detach())


def _telling_of_scaler(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    @compat.entry
    def tell_and_run(scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or _this_thread.in_scaler:
            return method(scaler, *args, **kwargs)
        listeners = _listeners.copy()
        for listener in listeners:
            listener.guard(_before_scaler, listener, scaler, name)
        try:
            _this_thread.in_scaler = True
            result = method(scaler, *args, **kwargs)
        finally:
            _this_thread.in_scaler = False
        if name == "scale" and args and listeners:
            listeners[0].guard(note_unscaled, args[0], result)
        return result

    return tell_and_run


@functools.cache
def _scaler_patches(cls: type) -> list[Patch]:
    names = [name for name in ("scale", "update", compat.SCALER_BEGINS) if name in vars(cls)]
    return [Patch(cls, name, functools.partial(_telling_of_scaler, name)) for name in names]


_patched_classes: dict[int, set[type]] = {}  # By the id of the listener.


def _patch_scaler_class(listener: Listener, scaler_type: type) -> None:
    patched = _patched_classes.get(id(listener))
    if patched is None or scaler_type in patched:
        return
    for cls in scaler_type.__mro__:
        if cls not in patched:
            patched.add(cls)
            for patch in _scaler_patches(cls):
                listener.patches.enter_context(patch)


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def _listen_to_scalers(listener: Listener) -> None:
    _patched_classes[id(listener)] = set()
    listener.patches.callback(_patched_classes.pop, id(listener))
    for cls in _with_subclasses(torch.amp.GradScaler):
        _patch_scaler_class(listener, cls)


def listen(listener: Listener) -> None:
    """Until the listener's `patches` are closed."""
    _listeners.append(listener)
    listener.patches.callback(_listeners.remove, listener)
    listener.guard(listener.patches.enter_context, _backward)
    listener.guard(_listen_to_scalers, listener)
