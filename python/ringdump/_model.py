"""`ringdump.attach`. This module does not import torch."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ringdump._dumper import Dumper
from ringdump._options import Config, StrPath

if TYPE_CHECKING:
    import torch


def attach(
    model: "torch.nn.Module | list[torch.nn.Module]",
    path: "StrPath | None" = None,
    *,
    capture: str | Iterable[str] | None = None,
    model_name: str | None = None,
    operators: bool = False,
    optimizer: "torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None" = None,
    padding: bool = True,
    dtype: "str | torch.dtype | None" = None,
    transform: Mapping[str, Callable[[Any], Any]] | None = None,
    config: Config = None,
    **options: Any,
) -> Dumper:
    """Open a Dumper, and hook it to a model. Close it to remove the hooks.

    `capture` picks from input, output, grad_input, grad_output, param, param_grad, buffer and loss. The default is
    output, grad_output, param_grad and loss, and the inputs of the model itself. The model, its leaf modules and its
    modules with weights of their own are dumped, and so is any module that `include` (or a `layer` of the config)
    names. The other arguments are the Dumper's. In a pipeline, `model` may be a list of this rank's stages' modules.

    Until `step()` is called, each call of the model is a step. With `optimizer`, each update is a step instead, and
    evaluation is labelled. That also records each rate, the gradients' norm and clipping, and what each update does
    to the weights, for `ringdump.check`. `capture` also takes those as rate, grad_norm, clip and update, and it takes
    optimizer_state.
    All of these also follow any other optimizer of the model's parameters.

    `operators` also records the statistics of every operator, with its module and its line of source. `ringdump.nan`
    then gives the `origin` of a NaN. With the option `replay=True`, a trigger saves what `ringdump.replay` needs to run
    that step again.

    Three arguments store less of the modules' tensors. `padding=False` leaves out the rows that are padding. `dtype`
    narrows floats to bf16, f16 or f32. `transform={"lm_head": function}` stores the function's result for the output.
    A function that fails is a skip, and so is a compiled module's output of several tensors.

    No model, parameter or batch is kept alive. A traceback has one more frame for each watched module. If you assign a
    module a `forward` that is no method and does not call its class's, only `module(x)` is seen. If the model is not
    called, or shows no tokens, the rows come from the eager calls of a module in it that declares `input_ids`.
    A hook raises only under `on_nonfinite="raise"`, or under a filter that makes DumpWarning itself an error.
    """
    from ringdump._torch.opening import open_attached

    options.update(capture=capture, model_name=model_name, operators=operators, optimizer=optimizer, config=config)
    options.update(padding=padding, dtype=dtype, transform=transform)
    return open_attached(model, path, **options).dumper
