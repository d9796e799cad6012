"""Hears of the call by which a job enters a compiled model. Within that, the arguments and outputs are not known."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol

from torch import nn
from torch.compiler import is_compiling

from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._torch.compat import wrappers
from ringdump._torch.interception import Args, Kwargs


class Hearer(Protocol):
    def guard(self, work: Callable[..., Any], /, *arguments: Any) -> Any: ...
    def is_model(self, module: nn.Module) -> bool: ...
    def compiled_call_begins(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None: ...
    def compiled_call_ends(self, module: nn.Module, output: object) -> None: ...


_hearers: list[Hearer] = []


@compat.entry
def _call_heard(call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_compiling():
        return call(*args, **kwargs)
    hearers, output = _hearers.copy(), None
    for hearer in hearers:
        hearer.guard(hearer.compiled_call_begins, module, args, kwargs)
    try:
        output = call(*args, **kwargs)
    finally:
        for hearer in hearers:
            hearer.guard(hearer.compiled_call_ends, module, output)
    return output


def _is_heard(call: object) -> bool:
    return isinstance(call, functools.partial) and call.func is _call_heard


def watch(root: nn.Module) -> None:
    """For a model that was compiled in place."""
    call = vars(root).get(wrappers.COMPILED_CALL)
    if call is not None and not _is_heard(call):
        vars(root)[wrappers.COMPILED_CALL] = functools.partial(_call_heard, call, root)


def unwatch(root: nn.Module) -> None:
    if _is_heard(call := vars(root).get(wrappers.COMPILED_CALL)):
        vars(root)[wrappers.COMPILED_CALL] = call.args[0]


def _hearing_wrappers(call: Callable[..., Any]) -> Callable[..., Any]:
    @compat.entry
    def call_heard(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return _call_heard(functools.partial(call, self), self, *args, **kwargs)

    return call_heard


def _watching_after(compile_in_place: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(compile_in_place)
    def compile_and_watch(self: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        compile_in_place(self, *args, **kwargs)
        for hearer in _hearers.copy():
            if hearer.guard(hearer.is_model, self):
                hearer.guard(watch, self)

    return compile_and_watch


_patch_of_compile = Patch(nn.Module, "compile", _watching_after)


@functools.cache
def _patch_of_wrappers() -> Patch:
    return wrappers.patch_call_of_compiled_wrapper(_hearing_wrappers)


def listen(hearer: Hearer, undo: ExitStack) -> None:
    undo.enter_context(_patch_of_wrappers())
    undo.enter_context(_patch_of_compile)
    _hearers.append(hearer)
    undo.callback(_hearers.remove, hearer)
