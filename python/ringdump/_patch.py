"""Replacing another library's attribute for a while."""

import threading
from collections.abc import Callable
from typing import Any

_ABSENT: Any = object()
_lock = threading.RLock()


class Patch:
    """While any `with` block holds it, `owner.name` is `replace(what it was)`. It was None if it was absent.

    If someone else has replaced ours meanwhile, ours stays beneath theirs. So it must be harmless when nobody holds it.
    """

    def __init__(self, owner: object, name: str, replace: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._replace = owner, name, replace
        self._holders = 0
        self._original = self._ours = _ABSENT

    def __enter__(self) -> None:
        with _lock:
            if self._ours is _ABSENT:
                self._original = vars(self._owner).get(self._name, _ABSENT)
                ours = self._replace(getattr(self._owner, self._name, None))
                setattr(self._owner, self._name, ours)
                self._ours = ours
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with _lock:
            self._holders -= 1
            if self._holders or vars(self._owner).get(self._name, _ABSENT) is not self._ours:
                return
            if self._original is _ABSENT:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self._original)
            self._original = self._ours = _ABSENT
