"""The PyTorch adapter of `ringdump run` and `ringdump replay`: it finds each model when that is first called.

cli/environment.h describes the variables that give it its task. It wraps `Module.__call__`, because a global hook
would come too late to add hooks to the call in progress. A direct call of `forward` is heard through lookouts.py. All
the models of a process go into one run.
"""

import functools
import itertools
import json
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import nn
from torch.compiler import is_compiling
from torch.nn.utils.parametrize import ParametrizationList
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ringdump import _core, _open_dumpers
from ringdump._guard import describe
from ringdump._options import process_group_options
from ringdump._torch import compat, stages
from ringdump._torch.interception import Args, Kwargs, Listener
from ringdump._torch.lookouts import Lookouts
from ringdump._torch.tracing import is_symbolic, why_unseen
from ringdump._torch.tree import all_parameters, children, class_name, descendants, own_parameters, unwrap
from ringdump._warnings import warn
from ringdump._weak import entry_reference

if TYPE_CHECKING:
    from ringdump._torch.opening import Opened

_MOST_MODELS = 256  # Alive at one time.
_MOST_UPDATES_BEFORE_REPLAY = 16


class _ThreadState(threading.local):
    in_model = False
    attaching = False
    direct_model: int | None = None  # The id of the model whose `forward` was called directly, while that runs.
    direct_depth = 0


class _Finder(Listener):
    """Tells `found` of each module with parameters that is called from outside any other."""

    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.settled: dict[int, weakref.ref[nn.Module]] = {}  # By id.
        self.stopped = False
        self.has_failed = False
        self.was_traced_unseen = False  # A module that is in no model so far has been compiled.
        self.lock = threading.RLock()
        self.thread = _ThreadState()
        self.patches = ExitStack()
        self.guard = functools.partial(compat.guard, self.cannot_dump)
        self.lookouts = Lookouts(self, self.may_be_model, self.guard)

    def found(self, module: nn.Module) -> None:
        raise NotImplementedError

    def cannot_dump(self, error: Exception) -> None:
        if not self.has_failed:
            self.has_failed = True
            warn(f"the job goes on, but `ringdump run` cannot dump a model: {describe(error)}")

    def start(self) -> None:
        self.patches.enter_context(compat.patch_module_call(self.wrap_call))
        self.patches.enter_context(compat.patch_optimizer_init(self.wrap_init))
        self.lookouts.start(self.patches)

    def stop(self) -> None:
        self.stopped = True
        self.patches.pop_all().close()

    def wrap_init(self, original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def init(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            if not is_compiling():
                self.guard(self.optimizers.add, optimizer)

        return init

    def wrap_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        finder, thread = self, self.thread

        @compat.constant
        def note_tracing() -> bool:
            finder.was_traced_unseen = finder.was_traced_unseen or not thread.in_model
            return True

        @functools.wraps(original)
        @compat.entry
        def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:  # The profiler reads the module by this name.
            if is_compiling():
                note_tracing()
                return original(self, *args, **kwargs)
            if thread.in_model or finder.stopped or not finder.guard(finder.meet, self):
                return original(self, *args, **kwargs)
            thread.in_model = True
            try:
                return original(self, *args, **kwargs)
            finally:
                thread.in_model = False

        return call

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """Within the block, this thread works for another adapter, with that one's modules and dumper."""
        thread = self.thread
        before, thread.in_model, thread.attaching = (thread.in_model, thread.attaching), True, True
        try:
            yield
        finally:
            thread.in_model, thread.attaching = before

    def settle(self, module: nn.Module) -> None:
        self.settled[id(module)] = entry_reference(self.settled, id(module), module)

    def leave_alone(self, model: nn.Module) -> None:
        for part in descendants(model):
            self.settle(part)

    def may_be_model(self, module: nn.Module) -> bool:
        return not (self.stopped or self.thread.in_model or id(module) in self.settled)

    def enter(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        thread = self.thread
        if not (thread.in_model or is_symbolic() or why_unseen()) and self.meet(module, is_direct=True):
            thread.in_model, thread.direct_model = True, id(module)
        thread.direct_depth += thread.direct_model == id(module)

    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None:
        thread = self.thread
        if thread.direct_model == id(module):
            thread.direct_depth -= 1
            if not thread.direct_depth:
                thread.in_model, thread.direct_model = False, None

    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None:
        self.after(module, args, kwargs, None)

    def meet(self, module: nn.Module, is_direct: bool = False) -> bool:
        """Returns whether the modules that this one calls are its parts."""
        if id(module) in self.settled or _open_dumpers.is_replaying() or isinstance(module, ParametrizationList):
            return True
        if compat.in_jit_trace():  # Attaching makes tensors, which the trace would warn of.
            return True
        if _only_passes_on(module):
            return False
        first = next(all_parameters(module), None)
        has_weights = first is not None and not first.is_meta
        if not has_weights and not (first is None and stages.is_stage(module)):
            return False
        with self.lock:
            if id(module) not in self.settled:
                self.settle(module)
                self.lookouts.recall(part for part in descendants(module) if part is not module or not is_direct)
                if _is_model(module):
                    self.found(module)
        return True


def _only_passes_on(module: nn.Module) -> bool:
    """Whether one process would not have this call, so that its model is one of those that are called within it.

    Such are the call through which Lightning's DDP runs a step, and that of a trainer's own data-parallel wrapper.
    """
    root = unwrap(module)
    if compat.is_redirected(root):
        return module is root or isinstance(module, nn.parallel.DistributedDataParallel)
    is_wrapper = module is root and [*dict(children(module))] == ["module"] and not [*own_parameters(module)]
    return is_wrapper and bool(process_group_options(None, {}))


def _is_model(module: nn.Module) -> bool:
    is_loss = any(base.__name__.endswith("Loss") for base in type(module).__mro__)
    if is_loss and not any(parameter.requires_grad for parameter in all_parameters(module)):
        return False
    return torch.utils.data.get_worker_info() is None


def _place() -> tuple[int, int]:
    """This process's rank, and the world's size or 0."""
    group = process_group_options(None, {})
    return (group["rank"], group["world_size"]) if group else _core.place_from_launcher()


class _Dumping(_Finder):
    def __init__(self) -> None:
        super().__init__()
        self.path, self.markers = os.environ["RINGDUMP_RUN_PATH"], os.environ["RINGDUMP_RUN_OPENED"]
        self.options: dict[str, Any] = {"producer": "run"} | json.loads(os.environ["RINGDUMP_RUN_OPTIONS"])
        self.opened: Opened | None = None
        self.folder: str | None = None
        _open_dumpers.before_opening.append(self.step_aside)
        os.register_at_fork(after_in_child=self.begin_afresh)

    def begin_afresh(self) -> None:
        """A forked child has no dumper. Its own models go to a run of its own."""
        self.opened, self.folder, self.lock = None, None, threading.RLock()

    def cannot_dump(self, error: Exception) -> None:
        if self.opened is None:
            super().cannot_dump(error)
        else:
            self.opened.job.tracker.failed(error)

    def step_aside(self) -> None:
        """A script that opens a dumper by itself keeps the models and the paths to itself."""
        if not self.thread.attaching:
            self.stop()
            opened, self.opened = self.opened, None
            if opened is not None and opened.job.tracker.core.is_open():
                print("ringdump: the script opens a dumper itself, so `ringdump run` stops here", file=sys.stderr)
                self.guard(opened.dumper.close)

    def claim_folder(self, rank: int, owner: str = "models") -> str:
        """The first process of each rank gets the run itself. One that torchrun starts again takes over from it.

        Ranks share a folder only if they name the same owner.
        """
        is_restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
        flags = os.O_CREAT | os.O_WRONLY | (0 if is_restart else os.O_EXCL)
        for number in itertools.count(1):
            folder = "run" if number == 1 else f"process-{number}"
            link = os.path.join(self.markers, f".{folder}")
            try:
                with suppress(FileExistsError):
                    os.symlink(owner, link)
                if os.readlink(link) == owner:
                    os.close(os.open(os.path.join(self.markers, f"{folder}.{rank}"), flags, 0o600))
                    break
            except FileExistsError:
                continue
            except FileNotFoundError:  # This process has outlived the launcher.
                break
        return self.path if folder == "run" else os.path.join(self.path, folder)

    def found(self, module: nn.Module) -> None:
        if self.opened is None:
            self.open_run(module)
            return
        job, root = self.opened.job, unwrap(module)
        roots = [(attachment, attachment.root()) for attachment in job.attachments]
        if any(part is root for _, other in roots if other is not None for part in descendants(other)):
            return
        if len(roots) >= _MOST_MODELS:
            job.tracker.miss(f"`ringdump run` dumps at most {_MOST_MODELS} models at a time, so not {class_name(root)}")
            return
        parts = set(map(id, descendants(root)))
        for attachment, other in roots:
            if id(other) in parts:
                job.detach(attachment)
        job.attach(module)
        if self.was_traced_unseen:
            self.was_traced_unseen = False
            compat.forget_compiled_code()

    def open_run(self, module: nn.Module) -> None:
        with warnings.catch_warnings():  # Importing the compiler may warn, and the job may take that for an error.
            warnings.simplefilter("ignore")
            from ringdump._torch.opening import open_attached

        self.folder = self.folder or self.claim_folder(self.options["rank"] if "rank" in self.options else _place()[0])
        self.thread.attaching = True
        try:
            self.opened = open_attached(
                module,
                self.folder,
                finds_optimizers=True,
                all_optimizers=self.optimizers,
                may_have_run_compiled=self.was_traced_unseen,
                **self.options,
            )
        finally:
            self.thread.attaching = False
        self.was_traced_unseen = False
        if self.has_failed:
            self.opened.job.tracker.own_tap.skip("ringdump failed before the run was opened")


class _Replaying(_Finder):
    """Replays the saved step once the job has called models that fit it, and then ends the process."""

    def __init__(self) -> None:
        super().__init__()
        self.task: dict[str, Any] = json.loads(os.environ["RINGDUMP_RUN_REPLAY"])
        self.models: list[nn.Module] = []
        self.misfit = "the command called no model"
        self.updates = 0

    def cannot_dump(self, error: Exception) -> None:
        self.answer({"error": str(error) if isinstance(error, OSError | ValueError) else describe(error)})

    def answer(self, answer: dict[str, Any]) -> NoReturn:
        path = self.task["answer"]
        with open(f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
            json.dump(answer, file)
        os.rename(file.name, path)
        os._exit(0)

    @functools.cached_property
    def saved(self) -> Any:
        from ringdump._reader import Run
        from ringdump._torch.replay.session import choose_step

        run = Run(os.environ["RINGDUMP_RUN_PATH"])
        return run, choose_step(run, self.task["rank"], self.task["step"])

    def found(self, module: nn.Module) -> None:
        from ringdump._torch.replay.session import fit_models, replay

        run, saved = self.saved
        self.models.append(module)
        # A callback attaches to a LightningModule, of which the script may call only the parts.
        jobs: list[Any] = [tracker.hooks for tracker in _open_dumpers.trackers() if tracker.hooks is not None]
        models = [*(root for job in jobs for a in job.attachments if (root := a.root()) is not None), *self.models]
        try:
            fit_models(saved, models)
        except ValueError as error:
            self.misfit = str(error)
            return
        if not self.is_my_turn(saved.rank):
            while True:  # The launcher ends this process once it has the answer.
                time.sleep(60)
        self.stop()
        _open_dumpers.imposed_options.clear()
        for model in filter(compat.is_redirected, map(unwrap, models)):
            del model.forward
        self.answer(replay(run, saved, models, list(self.optimizers), self.task["output"]))

    def is_my_turn(self, rank: int) -> bool:
        """A job may be started with fewer ranks than it had. Its last one then stands in."""
        own, world_size = _place()
        return own == min(rank, max(world_size - 1, own))

    def start(self) -> None:
        super().start()
        _open_dumpers.imposed_options["io"] = "null"  # A dumper of the script's own would add an attempt to the run.
        self.patches.callback(register_optimizer_step_pre_hook(self.before_update).remove)

    def before_update(self, *arguments: object) -> None:
        """A job of several models may update one before it calls the next. But it must not train on for good."""
        self.updates += 1
        if self.updates > _MOST_UPDATES_BEFORE_REPLAY:
            self.answer({"error": self.misfit})


@functools.cache
def watch_models() -> _Dumping | None:
    """Call this once torch is imported. Returns what finds this process's models, if they are dumped."""
    if not all(f"RINGDUMP_RUN_{name}" in os.environ for name in ("PATH", "OPTIONS", "OPENED")):
        warn("this process dumps nothing, because its launcher did not pass on the RINGDUMP_RUN_ variables")
    elif "RINGDUMP_RUN_REPLAY" in os.environ:
        _Replaying().start()
    elif not _open_dumpers.all_open():
        dumping = _Dumping()
        dumping.start()
        return dumping
    return None
