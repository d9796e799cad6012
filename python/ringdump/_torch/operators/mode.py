"""A dispatch mode that stays on across the user's own `with` blocks."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ringdump._torch import compat
from ringdump._torch.compat import TorchDispatchMode, mode_count, own_modes

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_modes: "weakref.WeakSet[LastingMode]" = weakref.WeakSet()


class _ThreadState(threading.local):
    is_on = False


class LastingMode(TorchDispatchMode):  # type: ignore[misc, valid-type]
    """Has `handler(operator, args, kwargs)` run each operator on real tensors, on the threads that call `start`.

    The handler is called straight from `__torch_dispatch__`, so the operator's caller is two frames above it. It runs
    the job's operator, so it puts the rest of its work behind the guard.
    """

    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self.handler: Handler | None = handler  # None leaves the mode inert, on the threads that still have it.
        self.thread = _ThreadState()
        _modes.add(self)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise compiled code would fall back to eager mode."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Torch's wrapper for that is slow, and `run_eagerly` does the same."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for subclass in types:
            if hasattr(subclass, "__tensor_flatten__"):
                return NotImplemented  # A DTensor or its like comes back as operators on plain tensors.
        handler = self.handler
        if handler is None or (mode_count() and own_modes()):
            return func(*args, **(kwargs or {}))
        return handler(func, args, kwargs or {})

    def _place(self, wanted: bool) -> None:
        """It goes beneath the user's modes, which expect to be on top when their blocks end."""
        if self.thread.is_on == wanted or own_modes():
            return
        stack = [compat.mode_at(i) for i in range(mode_count())]
        if not wanted and self not in stack:  # Torch has taken it off while an operator runs, and will put it back.
            return
        others = [mode for mode in stack if mode is not self]
        for _ in stack:
            compat.pop_mode(None)
        for mode in [self, *others] if wanted else others:
            compat.push_mode(mode)
        self.thread.is_on = wanted

    def start(self) -> None:
        self._place(self.handler is not None)

    def stop(self) -> None:
        self._place(False)

    def remove(self) -> None:
        self.handler = None
        self.stop()


def _remove_all() -> None:
    for mode in list(_modes):
        mode.remove()


compat.run_eagerly(LastingMode.__torch_dispatch__.__code__)
os.register_at_fork(after_in_child=_remove_all)  # A data loader's worker would otherwise have them.
