"""Noticing `module.forward(x)`, which runs no hook.

Replacing `forward` would change how a model is copied, compiled and scripted. So Python's trace function watches the
calls instead. It slows every Python call, so it is on only where a bypass is likely: see `Coverage`.
"""

import inspect
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

from torch import nn
from torch.jit._script import ScriptModule

from ringdump._torch.versions import keep_from_dynamo

_CALL_IMPL = nn.Module._call_impl.__code__


def forward_code(module: nn.Module) -> CodeType | None:
    if isinstance(module, ScriptModule):
        return None
    return getattr(inspect.unwrap(type(module).forward), "__code__", None)


def _module_of(frame: FrameType) -> object:
    names = frame.f_code.co_varnames
    return frame.f_locals.get(names[0]) if names else None


def _was_called_properly(frame: FrameType, module: object) -> bool:
    """Decorators and `super().forward` may lie between a forward and the `__call__` of its module."""
    caller = frame.f_back
    while caller is not None and caller.f_code is not _CALL_IMPL:
        caller = caller.f_back
    return caller is not None and _module_of(caller) is module


def is_inside_forward(module: nn.Module, code: CodeType | None) -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code is code and _module_of(frame) is module:
            return True
        frame = frame.f_back
    return False


def _names_forward(code: CodeType) -> bool:
    return "forward" in code.co_names or any(_names_forward(c) for c in code.co_consts if isinstance(c, CodeType))


def may_call_forward(module_type: type) -> bool:
    """Whether a method of the class mentions an attribute `forward`. The methods of frameworks only inspect it."""
    frameworks = ("torch.", "lightning.", "transformers.modeling_", "transformers.generation", "transformers.integ")
    classes = [cls for cls in module_type.__mro__ if not cls.__module__.startswith(frameworks)]
    methods = [method for cls in classes for method in vars(cls).values() if inspect.isfunction(method)]
    codes = [getattr(inspect.unwrap(method), "__code__", None) for method in methods]
    return any(code is not None and _names_forward(code) for code in codes)


class BypassWatch:
    """Reports each module whose forward begins outside its `__call__`, on the threads where it has been started."""

    def __init__(self, report: Callable[[object], None]) -> None:
        self.report = report
        self.codes: dict[int, CodeType] = {}  # By id, as hashing a code object is slow.
        self.gave_way = False  # It stopped early, so as not to slow the compiler.
        self.ended = False

    def follow(self, modules: Iterable[nn.Module]) -> None:
        self.codes = {id(code): code for module in modules if (code := forward_code(module)) is not None}

    def start(self) -> None:
        """A debugger or a coverage tool may have the trace function, and then the profile function serves."""
        self.gave_way = False
        if self.is_on():
            return
        if sys.gettrace() is None:
            sys.settrace(self.on_event)
        elif sys.getprofile() is None:
            sys.setprofile(self.on_event)

    def is_on(self) -> bool:
        return self.on_event in (sys.gettrace(), sys.getprofile())

    def stop(self) -> None:
        if sys.gettrace() == self.on_event:
            sys.settrace(None)
        if sys.getprofile() == self.on_event:
            sys.setprofile(None)

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if id(code) in self.codes:
            if event == "call" and not _was_called_properly(frame, module := _module_of(frame)):
                self.report(module)
        elif self.ended or code.co_name == "compile_inner":
            self.gave_way = True
            self.stop()


# Inside a compiled function, Dynamo would try to compile the trace function, and all that it calls.
for _function in (BypassWatch.on_event, _was_called_properly, _module_of):
    keep_from_dynamo(_function.__code__)
