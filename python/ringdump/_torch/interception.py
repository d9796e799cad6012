"""Getting one module's calls to a listener: through its forward's own code where that will do, and else through hooks.

Hooks are needed to see what the job's own hooks or wrappers make of the output, and the arguments as the caller wrote
them. Even then, a direct call of `forward` comes through its code. Neither way keeps the module alive.
"""

import functools
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any

from torch import nn
from torch.compiler import is_compiling
from torch.utils.hooks import RemovableHandle

from ringdump import _core
from ringdump._patch import Patch
from ringdump._torch import compat, forwards, places
from ringdump._torch.forwards import SLOT
from ringdump._torch.tracing import is_compiling_to_run
from ringdump._torch.tree import descendants

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Listener:
    """Hears of a module's calls. The first four methods are called behind the guard, and Dynamo traces the others."""

    hears_first = False  # Whether it wants `enter`, which comes before the job's own pre-hooks.

    def enter(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None: ...
    def before(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None: ...
    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None: ...
    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None: ...
    def trace_enter(self) -> None: ...
    def trace_before(self, args: Args, kwargs: Kwargs) -> None: ...
    def trace_after(self, output: object) -> None: ...


def _inert(*arguments: object) -> None:
    pass


class _Hook:
    """A model that is copied or saved by a method of its own keeps its hooks, and they then do nothing.

    Torch passes no `kwargs` to a hook that another thread has just removed.
    """

    def __init__(self, interception: "Interception") -> None:
        self.listener, self.guard = interception.listener, interception.guard
        self.interception = weakref.ref(interception)

    def __deepcopy__(self, memo: object) -> Callable[..., None]:
        return _inert

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (None, "__init__")  # It takes any arguments, and loading it needs no ringdump.


class _EnterHook(_Hook):
    @compat.entry
    def __call__(self, module: nn.Module, args: Args, kwargs: Kwargs | None = None) -> None:
        if not is_compiling():
            self.guard(self.listener.enter, module, args, kwargs or {})
        elif is_compiling_to_run():
            self.listener.trace_enter()


class _BeforeHook(_Hook):
    @compat.entry
    def __call__(self, module: nn.Module, args: Args, kwargs: Kwargs | None = None) -> None:
        if not is_compiling():
            self.guard(self.listener.before, module, args, kwargs or {})
        elif is_compiling_to_run():
            self.listener.trace_before(args, kwargs or {})


class _AfterHook(_Hook):
    @compat.entry
    def __call__(self, module: nn.Module, args: Args, kwargs: Any, *output: object) -> None:
        """Torch calls this after an exception too, and some versions then pass no `kwargs`."""
        if is_compiling():
            if is_compiling_to_run():
                self.listener.trace_after(output[0])
            return
        error = sys.exc_info()[1]
        if error is not None and error.__traceback__ is not None and error.__traceback__.tb_frame is sys._getframe(1):
            self.guard(self.listener.failed, module, args, kwargs if output else {}, error)
        elif output:
            self.guard(self.listener.after, module, args, kwargs, output[0])


def is_ours(hook: object) -> bool:
    return isinstance(hook, _Hook) or hook is _inert or type(hook) is type(None.__init__)  # type: ignore[misc]


@compat.constant
def _is_traced_directly() -> bool:
    """Whether Dynamo has come to the watched forward from elsewhere than its module's `__call__`."""
    callers = compat.traced_callers()
    for code in callers:
        if forwards.is_watching_code(code):
            caller = next(callers, None)
            return caller is not None and not compat.is_module_call(caller)
    return False


class Slot:
    """What a watched forward finds on its module. Several dumpers share it, and a copy of the module gets None."""

    def __init__(self) -> None:
        self.is_compiling = is_compiling
        self.key = 0  # Which function is the module's forward. It may call that of a base class too.
        self.interceptions: list[Interception] = []
        self.port: _core.Port | None = None

    def __deepcopy__(self, memo: object) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def choose_port(self) -> None:
        only = self.interceptions[0] if len(self.interceptions) == 1 else None
        self.port = None if only is None or only.is_hooked else only.port

    @compat.entry
    def before(self, module: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Any, ...]:
        heard = []
        for interception in self.interceptions:
            if interception.guard(interception.begin_unless_hooked, module, args, kwargs, sys._getframe(1).f_back):
                heard.append(interception)
        return heard, module, args, kwargs

    @compat.entry
    def after(self, call: tuple[Any, ...], output: object) -> None:
        for interception in call[0]:
            interception.guard(interception.listener.after, *call[1:], output)

    @compat.entry
    def failed(self, call: tuple[Any, ...], error: BaseException) -> None:
        for interception in call[0]:
            interception.guard(interception.listener.failed, *call[1:], error)

    def traced_listeners(self) -> list[Listener]:
        if not is_compiling_to_run():
            return []
        return [i.listener for i in self.interceptions if not i.is_hooked or (i.is_unwrapped and _is_traced_directly())]

    def trace_before(self, args: Args, kwargs: Kwargs) -> None:
        for listener in self.traced_listeners():
            listener.trace_enter()
            listener.trace_before(args, kwargs)

    def trace_after(self, output: object) -> None:
        for listener in self.traced_listeners():
            listener.trace_after(output)


def _forward_of(module: nn.Module) -> tuple[FunctionType | None, bool]:
    """The function to watch, and whether a call of the module goes straight to it."""
    if isinstance(module, compat.ScriptModule):
        return None, False
    own = vars(module).get("forward")
    if isinstance(own, MethodType) and own.__self__ is module and forwards.can_be_watched(own.__func__):
        return own.__func__, True  # type: ignore[return-value]
    function = next(vars(cls)["forward"] for cls in type(module).__mro__ if "forward" in vars(cls))
    if function is nn.Module.forward or not forwards.can_be_watched(function):
        return None, False
    return function, own is None


class Interception:
    def __init__(self, module: nn.Module, listener: Listener, guard: Callable[..., Any]) -> None:
        self.module, self.listener, self.guard = weakref.ref(module), listener, guard
        self.port: _core.Port | None = None
        self.is_hooked = self.is_unwrapped = False
        self.handles: list[RemovableHandle] = []
        self.function: Callable[[], FunctionType | None] = lambda: None
        self.watch: forwards.Watch | None = None
        self.marking: ExitStack | None = None
        self.is_aside = False
        self.lock = threading.RLock()  # One thread may close the dumper while another runs the model.
        self.wishes: tuple[bool, bool, _core.Port | None] | None = (
            None  # Those of its last update, until it is removed.
        )

    def update(self, wants_hooks: bool, may_hook: bool = True, port: _core.Port | None = None) -> None:
        """Catch up with the module. `port` can take the listener's place for a call that needs no hooks."""
        with self.lock:
            self.catch_up(wants_hooks, may_hook, port)

    def catch_up(self, wants_hooks: bool, may_hook: bool, port: _core.Port | None) -> None:
        module, self.wishes = self.module(), (wants_hooks, may_hook, port)
        if module is None or self.is_aside:
            return
        function, self.is_unwrapped = _forward_of(module)
        self.port = port
        if self.marking is None and (patch := places.marking_of_locals()) is not None:
            self.marking = ExitStack()
            self.marking.enter_context(patch)
        self.watch_function(module, function)
        has_other_hooks = not all(map(is_ours, compat.forward_hooks_of(module).values()))
        # Before 2.11, Dynamo does not look into a module of torch's own unless that has hooks.
        needs_hooks = wants_hooks or has_other_hooks or not self.is_unwrapped or not compat.COMPILES_OPS
        if needs_hooks and may_hook:
            self.hook(module)
        else:
            self.unhook()
        if (slot := vars(module).get(SLOT)) is not None:
            slot.choose_port()

    def watch_function(self, module: nn.Module, function: FunctionType | None) -> None:
        if function is self.function() and (function is None or (self.watch and function.__code__ is self.watch.code)):
            return
        self.leave_function()
        if function is not None:
            self.watch, self.function = forwards.hold(function), weakref.ref(function)
            slot = vars(module).get(SLOT) or Slot()
            slot.key = self.watch.key
            slot.interceptions.append(self)  # In place, so that it hears of a call at whose start it is added.
            vars(module)[SLOT] = slot

    def leave_function(self) -> None:
        module = self.module()
        if module is not None and (slot := vars(module).get(SLOT)) is not None and self in slot.interceptions:
            slot.interceptions = [other for other in slot.interceptions if other is not self]
            slot.choose_port()
            if not slot.interceptions:
                vars(module).pop(SLOT, None)
        watch, self.watch = self.watch, None
        if watch is not None:
            forwards.release(self.function(), watch)
        self.function = lambda: None

    def hook(self, module: nn.Module) -> None:
        if self.is_hooked:
            return
        self.unhook()
        if self.listener.hears_first:
            self.handles.append(compat.add_hook(module, compat.PRE_HOOK_TABLES, _EnterHook(self), comes_first=True))
        self.handles.append(compat.add_hook(module, compat.PRE_HOOK_TABLES, _BeforeHook(self)))
        self.handles.append(compat.add_hook(module, compat.HOOK_TABLES, _AfterHook(self)))
        self.is_hooked = True

    def unhook(self) -> None:
        self.is_hooked = False
        handles, self.handles = self.handles, []
        for handle in handles:
            handle.remove()

    def remove(self) -> None:
        with self.lock:
            self.wishes = None
            self.unhook()
            self.leave_function()
            marking, self.marking = self.marking, None
        if marking is not None:
            marking.close()

    def begin_unless_hooked(self, module: nn.Module, args: Args, kwargs: Kwargs, caller: Any) -> bool:
        """The forward's own code runs. Returns whether the listener hears of this call that way."""
        may_be_heard = self.is_hooked and caller is not None
        if may_be_heard and (compat.is_module_call(caller.f_code) or compat.module_being_called(caller) is module):
            return False
        self.guard(self.listener.enter, module, args, kwargs)
        self.guard(self.listener.before, module, args, kwargs)
        return True


@contextmanager
def unheard(module: nn.Module) -> Iterator[None]:
    """Within the block, the module has nothing of ours. It may get another `forward` there."""
    slot = vars(module).get(SLOT)
    hooks = [hook for hook in compat.forward_hooks_of(module).values() if isinstance(hook, _Hook)]
    found = [*(slot.interceptions if slot else ()), *(hook.interception() for hook in hooks)]
    interceptions = [interception for interception in dict.fromkeys(found) if interception is not None]
    for interception in interceptions:
        interception.is_aside = True
        interception.unhook()
        interception.leave_function()
    try:
        yield
    finally:
        for interception in interceptions:
            interception.is_aside = False
            if interception.wishes is not None:
                interception.update(*interception.wishes)


def _without_ours(members: dict[str, Any]) -> dict[str, Any]:
    """A module's attributes, as they would be with no dumper."""
    clean = {name: value for name, value in members.items() if name != SLOT}
    for names in (compat.PRE_HOOK_TABLES, compat.HOOK_TABLES):
        ours = {number for number, hook in members.get(names[0], {}).items() if is_ours(hook)}
        for name in members.keys() & names if ours else ():
            clean[name] = OrderedDict(item for item in members[name].items() if item[0] not in ours)
    return clean


def _copying_without_ours(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """A model that is saved whole must load with `weights_only`, and long after the dump."""

    def clean(parts: Any) -> Any:
        has_members = isinstance(parts, tuple) and len(parts) > 2 and type(parts[2]) is dict
        return (*parts[:2], _without_ours(parts[2]), *parts[3:]) if has_members else None

    def reduce_without(module: nn.Module, protocol: int) -> Any:
        parts = reduce(module, protocol)
        return compat.guard(_inert, clean, parts) or parts

    return reduce_without


def _scripting_without_ours(create: Callable[..., Any]) -> Callable[..., Any]:
    """TorchScript compiles a module's hooks and attributes with it, and cannot compile ours. So they step aside."""

    def hide(root: nn.Module, hidden: list[tuple[dict[str, Any], str, Any]]) -> None:
        for module in descendants(root):
            members, clean = vars(module), _without_ours(vars(module))
            hidden += [(members, name, value) for name, value in members.items() if clean.get(name) is not value]
            members.pop(SLOT, None)
            members.update(clean)

    @functools.wraps(create)
    def create_without(nn_module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        hidden: list[tuple[dict[str, Any], str, Any]] = []
        compat.guard(_inert, hide, nn_module, hidden)
        try:
            return create(nn_module, *args, **kwargs)
        finally:
            for members, name, value in hidden:
                members[name] = value

    return create_without


patches = [
    Patch(nn.Module, SLOT, lambda absent: None),  # Without it, each other module would raise to say that it has none.
    Patch(nn.Module, "__reduce_ex__", _copying_without_ours),
    compat.patch_scripting(_scripting_without_ours),
]
