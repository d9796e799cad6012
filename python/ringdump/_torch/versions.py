"""What differs between the versions of torch that ringdump supports, which are 2.4 and later."""

import importlib.util
import sys
from types import CodeType, ModuleType

import torch
import torch.fx._symbolic_trace

VERSION = tuple(int(number) for number in torch.__version__.split(".")[:2])

# Before this, torch cannot keep an op in a compiled graph for its effect alone.
COMPILES_OPS = VERSION >= (2, 11)

# Before this, a compiled checkpoint may run an op with an effect again in the backward pass.
RECOMPUTES_EFFECTS = VERSION < (2, 16)

# Without this, Dynamo makes a custom Function of a tensor's hook. No in-place op may then write to the tensor.
DYNAMO_KEEPS_HOOKS = importlib.util.find_spec("torch._higher_order_ops.register_hook") is not None

_tracing = torch.fx._symbolic_trace
is_fx_symbolic_tracing = getattr(_tracing, "is_fx_symbolic_tracing", _tracing.is_fx_tracing)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """For code that Dynamo traces. This runs for real, since some versions trace torch's own answer as True."""
    if hasattr(torch.compiler, "is_exporting"):
        return bool(torch.compiler.is_exporting())
    return bool(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().export)


def dtensor_package() -> ModuleType | None:
    """The package that has DTensor, if the program has imported it."""
    return sys.modules.get("torch.distributed.tensor" if VERSION >= (2, 5) else "torch.distributed._tensor")


def keep_from_dynamo(code: CodeType) -> None:
    """Never compile this code. Where torch allows it, the same goes for what the code calls."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(code)
