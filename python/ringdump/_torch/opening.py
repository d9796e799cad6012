"""Opening a dumper for a PyTorch job."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from torch import nn
from torch.optim import Optimizer

from ringdump import _core
from ringdump._dumper import Dumper
from ringdump._options import Config, StrPath
from ringdump._torch import compat
from ringdump._torch.job import Job
from ringdump._torch.model import Model, Storing, Wishes
from ringdump._torch.narrowing import NAMES
from ringdump._torch.optimizers import optimizers_in
from ringdump._torch.stored import matches
from ringdump._torch.tree import Tree, unwrap

_DEFAULT_KINDS = {"output", "grad_output", "param_grad", "loss"}
_KINDS_OF_UPDATES = {"update", "rate", "grad_norm", "clip"}


class Opened(NamedTuple):
    dumper: Dumper
    job: Job
    model: Model


def kinds_in(capture: str | Iterable[str]) -> set[str]:
    kinds = {kind.strip() for kind in capture.split(",")} if isinstance(capture, str) else set(capture)
    if unknown := kinds - set(_core.CAPTURE_KINDS):
        raise ValueError(f"capture has {sorted(unknown)}, but its kinds are {', '.join(_core.CAPTURE_KINDS)}")
    return kinds


def storing_of(padding: object, dtype: object, transform: object, modules: list[Any]) -> Storing:
    if not isinstance(padding, bool):
        raise TypeError(f"padding is True or False, not {padding!r}")
    dtypes = [
        known for known, name in NAMES.items() if name != "F64" and (dtype is known or name == str(dtype).upper())
    ]
    if dtype is not None and not dtypes:
        raise ValueError(f"dtype is bf16, f16 or f32, not {dtype!r}")
    functions = {} if transform is None else transform
    if not isinstance(functions, Mapping) or not all(isinstance(k, str) and callable(f) for k, f in functions.items()):
        raise TypeError("transform is a dict from a pattern of modules' names to a function")
    names = [op.name for module in modules for _, op in Tree(unwrap(module)).ops()] if functions else []
    for pattern in functions:
        if not any(matches(name, pattern) for name in names):
            raise ValueError(f"transform has {pattern!r}, which matches no module of the model")
    return Storing(padding, dtypes[0] if dtypes else None, dict(functions))


def open_attached(
    model: nn.Module | Sequence[nn.Module],
    path: "StrPath | None",
    *,
    capture: str | Iterable[str] | None = None,
    model_name: str | None = None,
    operators: bool = False,
    optimizer: object = None,
    padding: bool = True,
    dtype: object = None,
    transform: object = None,
    config: Config = None,
    finds_optimizers: bool = False,
    all_optimizers: "WeakSet[Optimizer] | None" = None,
    may_have_run_compiled: bool = True,
    **options: Any,
) -> Opened:
    """`finds_optimizers` is for a caller that cannot be given the optimizer. `ringdump run` knows `all_optimizers`."""
    modules = list(model) if isinstance(model, list | tuple) and model else [model]
    for module in modules:
        if not isinstance(module, nn.Module):
            raise TypeError(f"attach takes a torch.nn.Module first, not a {type(module).__name__}")
    if not isinstance(operators, bool):
        raise TypeError(f"operators is True or False, not {operators!r}")
    given = optimizers_in(optimizer)
    kinds = _DEFAULT_KINDS if capture is None else kinds_in(capture)
    wishes = Wishes(
        kinds=kinds | _KINDS_OF_UPDATES if given or (finds_optimizers and capture is None) else kinds,
        root_kinds={"input"} if capture is None else set(),
        operators=operators,
        counts_updates=bool(given) or finds_optimizers,
        asked_for_updates=bool(given) or "update" in kinds,
        # A config may be edited, or select by position. Keywords alone are settled, so other modules need no hooks.
        everything=config is not None or bool(os.environ.get("RINGDUMP_CONFIG")),
        storing=storing_of(padding, dtype, transform, modules),
    )
    dumper = Dumper(path, config=config, **{"producer": "attach"} | options)
    tracker, folder = dumper._tracker, dumper._path  # noqa: SLF001
    try:
        job = Job(tracker, folder, wishes, given, all_optimizers)
        attached: list[Model] = []
        for module in modules:
            attached.append(job.attach(module, model_name, attached))
        if may_have_run_compiled:
            tracker.guard(compat.forget_compiled_code)
    except BaseException:
        tracker.remove_hooks()
        dumper.close()
        raise
    return Opened(dumper, job, attached[0])
