"""`ringdump.tap`. This module imports neither torch nor JAX."""

import sys
from collections.abc import Callable
from typing import TypeVar

from ringdump import _open_dumpers
from ringdump._guard import guard

T = TypeVar("T")


def dump_to_current(name: str, tensor: object, masked: bool = False) -> None:
    if "jax.core" in sys.modules and not isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ())):
        from ringdump import _jax

        _jax.tap(name, tensor)
    else:
        _open_dumpers.dump_now(name, tensor, masked)


# While a dumper is open in a program that has torch, _torch/process.py puts a function here that knows of compiling.
torch_tap: Callable[[str, object], None] | None = None


def tap(name: str, tensor: T) -> T:
    """Dump a tensor from inside a model, compiled or not, and return it. It works under JAX's transforms too.

    It goes to the dumper whose model is running on this thread. Outside a model, it goes to the dumper whose model ran
    last, on this thread if any did, or that was opened last. With none open, nothing happens.
    """
    if torch_tap is not None:
        torch_tap(name, tensor)
    elif (torch := sys.modules.get("torch")) is None or not torch.compiler.is_compiling():
        guard(_open_dumpers.tap_failed, dump_to_current, name, tensor)
    return tensor
