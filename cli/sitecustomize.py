"""`ringdump run` has every Python of the job import this at its start. It starts the adapter once torch is imported.

It costs next to nothing in a process that never imports torch. A failure of ours only prints a line. The job may also
start a Python that is too old for ringdump, so this keeps to the syntax of 3.6.
"""

import importlib.util
import os
import sys

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def complain(error: Exception) -> None:
    try:
        sys.stderr.write(f"ringdump: {sys.executable} dumps nothing: {type(error).__name__}: {error}\n")
    except Exception:  # The job may have closed or replaced its stderr.
        return


def watch_models() -> None:
    try:
        from ringdump import _launched

        _launched.watch_models()
    except Exception as error:
        complain(error)


def watch_after_loading(spec: "ModuleSpec") -> None:
    if spec.loader is None or spec.origin is None:  # It is only a folder of that name.
        return
    execute = spec.loader.exec_module

    def execute_and_watch(module: "ModuleType") -> None:
        execute(module)
        if module is sys.modules.get("torch"):  # One loader may serve many modules, as that of a zip file does.
            watch_models()

    spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]


class TorchWatcher:
    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
            if spec is not None:
                watch_after_loading(spec)
            return spec
        except Exception as error:  # Python goes on to its other finders.
            complain(error)
            return None
        finally:
            self.searching = False


def import_the_users_own() -> None:
    """Python reports a failure of that module, and goes on, as it would without this one."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this)


if "torch" in sys.modules:  # A .pth file has imported it.
    watch_models()
else:
    sys.meta_path.insert(0, TorchWatcher())
import_the_users_own()
