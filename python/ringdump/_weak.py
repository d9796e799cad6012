"""Tables whose entries end with their objects, for objects that end at every step.

Python drops an exception that is raised in the callback of a weak reference. If the callback is Python code, as those
of `weakref.finalize` and the weak collections are, a Ctrl-C that comes during it is lost. These are C functions.
"""

import functools
import weakref
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")


def entry_reference(table: dict[K, Any], key: K, target: T) -> "weakref.ref[T]":
    """A reference to keep in `table[key]`. It removes that entry when `target` ends."""
    return weakref.ref(target, functools.partial(table.pop, key))
