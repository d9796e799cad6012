"""The entry points for PyTorch models. This module does not import torch."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from ringdump import _open_dumpers
from ringdump._dumper import Dumper
from ringdump._options import Config, StrPath

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


def attach(
    model: "torch.nn.Module",
    path: "StrPath | None" = None,
    *,
    capture: str | Iterable[str] = ("output", "grad_output", "param_grad"),
    model_name: str | None = None,
    config: Config = None,
    **options: Any,
) -> Dumper:
    """Open a Dumper, and hook it to a model. Close it to remove the hooks.

    `capture` picks from input, output, grad_input, grad_output, param and param_grad. Leaf modules are dumped, and so
    is any module that `include` (or a `layer` of the config) names. Until `step()` is called, each call of the model is
    a step. The other arguments are the Dumper's. Attach before `torch.compile`.
    """
    from ringdump._torch.model import attach_hooks

    return attach_hooks(model, path, capture, model_name, config, options).dumper


def dump_to_current(name: str, tensor: object) -> None:
    dumper = _open_dumpers.current()
    if dumper is not None:
        dumper._tap(name, "tensor", 0, "").hook(-1, 0, None, tensor)


# ringdump._torch.ops puts in a version that knows of compiling and recomputing.
tap_backend: Callable[[str, object], None] = dump_to_current


def tap(name: str, tensor: T) -> T:
    """Dump a tensor from inside a model, compiled or not, and return it.

    It goes to the dumper whose model is running on this thread. Outside a model, it goes to the dumper whose model ran
    last, on this thread if any did, or that was opened last. With none open, nothing happens.
    """
    tap_backend(name, tensor)
    return tensor
