"""The entry points for PyTorch models. This module does not import torch."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ringdump import _open_dumpers
from ringdump._dumper import Dumper
from ringdump._options import Config, StrPath

if TYPE_CHECKING:
    import torch

    from ringdump._torch.model import Attachment

T = TypeVar("T")


def attach(
    model: "torch.nn.Module",
    path: "StrPath | None" = None,
    *,
    capture: str | Iterable[str] | None = None,
    model_name: str | None = None,
    operators: bool = False,
    optimizer: "torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None" = None,
    config: Config = None,
    **options: Any,
) -> Dumper:
    """Open a Dumper, and hook it to a model. Close it to remove the hooks.

    `capture` picks from input, output, grad_input, grad_output, param and param_grad. The default is output,
    grad_output and param_grad, and the inputs of the model itself. The model, its leaf modules and its modules with
    weights of their own are dumped, and so is any module that `include` (or a `layer` of the config) names. Until
    `step()` is called, each call of the model is a step. The other arguments are the Dumper's. Attach before
    `torch.compile`.

    `operators` also records the statistics of every operator, with its module and its line of source. `ringdump.nan`
    then gives the `origin` of a NaN.

    `optimizer` also records what each of its steps does to the weights, for `ringdump.check`. With the option
    `replay=True`, a trigger saves what `ringdump.replay` needs to run that step again. `capture` also takes buffer,
    optimizer_state and update. All of these also follow any other optimizer of the model's parameters.
    """
    options.update(capture=capture, model_name=model_name, operators=operators, optimizer=optimizer, config=config)
    return open_attached(model, path, **options)[0]


def open_attached(
    model: "torch.nn.Module",
    path: "StrPath | None",
    *,
    capture: str | Iterable[str] | None = None,
    model_name: str | None = None,
    operators: bool = False,
    optimizer: object = None,
    config: Config = None,
    finds_optimizers: bool = False,
    **options: Any,
) -> tuple[Dumper, "Attachment"]:
    """`finds_optimizers` adds the updates to the default kinds, for a caller that cannot be given the optimizer."""
    from ringdump._torch.model import Attachment, check_arguments
    from ringdump._torch.optimizers import optimizers_in

    kinds = check_arguments(model, capture, operators)
    optimizers = optimizers_in(optimizer)
    dumper = Dumper(path, config=config, **options)
    # A config may be edited, or select by position. Keywords alone are settled, so other modules need no hooks.
    everything = config is not None or bool(os.environ.get("RINGDUMP_CONFIG"))
    try:
        attachment = Attachment(dumper._tracker, model, kinds, model_name, everything)
        attachment.hook(model, operators, optimizers, finds_optimizers)
    except BaseException:
        dumper._tracker.remove_hooks()
        dumper.close()
        raise
    return dumper, attachment


def dump_to_current(name: str, tensor: object, masked: bool = False) -> None:
    if "jax.core" in sys.modules and not isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ())):
        from ringdump import _jax

        _jax.tap(name, tensor)
    else:
        dump_now(name, tensor, masked)


def dump_now(name: str, tensor: object, masked: bool = False) -> None:
    tracker = _open_dumpers.current()
    if tracker is not None:
        tracker.was_tapped = True
        tap = tracker.explicit_tap(name)
        if tracker.infers_steps:
            tracker.note_explicit(name, tap, tensor)
        tap.hook(-1, 0, tensor, tracker.attributes({"masked": True}) if masked else 0)


# ringdump._torch.ops puts in a version that knows of compiling and recomputing.
tap_backend: Callable[[str, object], None] = dump_to_current


def tap(name: str, tensor: T) -> T:
    """Dump a tensor from inside a model, compiled or not, and return it. It works under JAX's transforms too.

    It goes to the dumper whose model is running on this thread. Outside a model, it goes to the dumper whose model ran
    last, on this thread if any did, or that was opened last. With none open, nothing happens.
    """
    tap_backend(name, tensor)
    return tensor
