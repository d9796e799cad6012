"""The PyTorch adapter of `ringdump run`: it attaches to each model when that is first called.

cli/run.c describes the variables that give it its task. It wraps `Module.__call__`, because a global forward hook
would come too late to add hooks to the call in progress.
"""

import functools
import json
import os
import sys
import threading
import warnings
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from ringdump import _open_dumpers
from ringdump._dumper import Dumper
from ringdump._model import open_attached
from ringdump._warnings import warn

_MOST_MODELS = 8  # Each has a dumper, with its own memory and threads.


class _ThreadState(threading.local):
    in_model = False
    attaching = False


class _Finder:
    def __init__(self) -> None:
        self.path = os.environ["RINGDUMP_RUN_PATH"]
        self.opened = os.environ["RINGDUMP_RUN_OPENED"]
        texts = json.loads(os.environ["RINGDUMP_RUN_OPTIONS"])
        self.options: dict[str, Any] = {
            name: {"true": True, "false": False}.get(text, text) for name, text in texts.items()
        }
        self.models: list[weakref.ref[Any]] = []
        self.dumpers: list[Dumper] = []
        self.settled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By id.
        self.stopped = bool(_open_dumpers.all_open())
        self.lock = threading.RLock()
        self.thread = _ThreadState()

    def step_aside(self) -> None:
        """A script that opens a dumper by itself keeps the models and the paths to itself."""
        if not self.thread.attaching:
            self.stopped = True
            while self.dumpers:
                dumper = self.dumpers.pop()
                if dumper._core.is_open():
                    print("ringdump: the script opens a dumper itself, so `ringdump run` stops here", file=sys.stderr)
                    dumper.close()

    def meet(self, module: Any) -> bool:
        """The module is called from outside any model. Returns whether the modules that it calls are its parts."""
        if id(module) in self.settled or _open_dumpers.is_replaying():
            return True
        first = next(module.parameters(), None)
        if first is None or first.is_meta:
            return False
        with self.lock:
            if id(module) not in self.settled and self.is_new_model(module):
                self.attach_to(module)
            self.settled[id(module)] = module
        return True

    def is_new_model(self, module: Any) -> bool:
        from torch.utils.data import get_worker_info

        from ringdump._torch.tree import unwrap

        is_loss = any(base.__name__.endswith("Loss") for base in type(module).__mro__)
        if is_loss and not any(parameter.requires_grad for parameter in module.parameters()):
            return False
        if get_worker_info() is not None:
            return False
        inner = unwrap(module)
        models = [model for reference in self.models if (model := reference()) is not None]
        return not any(part is inner for model in models for part in model.modules())

    def open_dumper(self, model: Any, path: str) -> Dumper:
        from ringdump._torch.precompiled import anything_was_compiled

        with warnings.catch_warnings():
            if not anything_was_compiled():  # torch.compile may have wrapped the model, but has traced nothing yet.
                warnings.filterwarnings("ignore", "THE MODEL WAS COMPILED BEFORE ATTACH")
            return open_attached(model, path, finds_optimizers=True, **self.options)[0]

    def attach_to(self, model: Any) -> None:
        from ringdump._torch.tree import class_name, unwrap

        name = class_name(unwrap(model))
        if len(self.models) == _MOST_MODELS:
            self.stopped = True
            warn(f"`ringdump run` dumps at most {_MOST_MODELS} models, so it leaves out {name} and any later one")
            return
        self.models.append(weakref.ref(unwrap(model)))
        is_first = len(self.models) == 1
        folder = "run" if is_first else f"model-{len(self.models)}-{name}"
        self.thread.attaching = True
        try:
            self.dumpers.append(self.open_dumper(model, self.path if is_first else os.path.join(self.path, folder)))
        except OSError as error:  # Another process of the job may be writing this rank. The job matters more.
            warn(f"`ringdump run` cannot dump {name}: {error}")
            return
        finally:
            self.thread.attaching = False
        with suppress(FileNotFoundError):  # This process has outlived the launcher.
            Path(self.opened, folder).touch()


@functools.cache
def watch_models() -> None:
    """Call this once torch is imported."""
    if not all(f"RINGDUMP_RUN_{name}" in os.environ for name in ("PATH", "OPTIONS", "OPENED")):
        warn("this process dumps nothing, because its launcher did not pass on the RINGDUMP_RUN_ variables")
        return
    torch = sys.modules["torch"]
    finder = _Finder()
    thread = finder.thread
    _open_dumpers.before_opening.append(finder.step_aside)
    original = torch.nn.Module.__call__
    is_compiling = torch.compiler.is_compiling

    @functools.wraps(original)
    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or finder.stopped or thread.in_model or not finder.meet(module):
            return original(module, *args, **kwargs)
        thread.in_model = True
        try:
            return original(module, *args, **kwargs)
        finally:
            thread.in_model = False

    torch.nn.Module.__call__ = call
