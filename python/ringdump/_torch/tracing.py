"""Telling when a forward is no ordinary one: it is traced, exported, scripted or transformed.

A hook must leave no trace in such a program, and must not touch its tensors.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.jit._recursive

from ringdump._torch.versions import COMPILES_OPS, is_exporting, is_fx_symbolic_tracing

NO_VALUES = "the tensors have no values"

_in_transform = torch._C._are_functorch_transforms_active
_in_jit_trace = torch._C._is_tracing
_mode_count = torch._C._len_torch_dispatch_stack
_CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint", "invoke_subgraph")


def why_unseen() -> str | None:
    """Why an eager hook must leave its tensors alone, or None. With NO_VALUES, nothing is lost by that."""
    if _mode_count():
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return NO_VALUES
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
            return "nothing is dumped while make_fx traces the model"
    if _in_transform():
        return "nothing is dumped inside vmap or another torch.func transform"
    if _in_jit_trace():
        return "nothing is dumped while TorchScript traces the model"
    return None


def is_symbolic() -> bool:
    """Whether torch.fx calls the modules with proxies. That costs more to ask than `why_unseen`."""
    return bool(is_fx_symbolic_tracing())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def graph_takes_ops() -> bool:
    """Under torch.compile, whether an op with an effect may go here. Control flow and transforms refuse one."""
    if not COMPILES_OPS or _in_transform():
        return False
    tracer = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().output.current_tracer
    while tracer.parent is not None:
        name = getattr(tracer.source_target, "__name__", tracer.source_target)
        if name not in _CHECKPOINTS:
            return False
        tracer = tracer.parent
    return True


def is_compiling_to_run() -> bool:
    """For a hook that is being traced. An exported program outlives the dumper, so it gets no op."""
    return torch.compiler.is_dynamo_compiling() and not is_exporting()


def inert(*arguments: object) -> None:
    pass


class Hook:
    """A copy of a model, such as an EMA's or a saved one, gets hooks that do nothing."""

    def __deepcopy__(self, memo: object) -> Callable[..., None]:
        return inert

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (None, "__init__")  # It takes any arguments, and loading it needs no ringdump.


def _is_ours(hook: object) -> bool:
    return isinstance(hook, Hook) or hook is inert or hook == getattr(None, "__init__")  # noqa: B009


@functools.cache
def hide_hooks_from_torchscript() -> None:
    """TorchScript compiles a module's hooks with it, and cannot compile ours. So they step aside meanwhile."""
    create = torch.jit._recursive.create_script_module

    @functools.wraps(create)
    def without_our_hooks(nn_module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        hidden = [
            (vars(module), key, hooks)
            for module in nn_module.modules()
            for key in ("_forward_hooks", "_forward_pre_hooks")
            if any(map(_is_ours, (hooks := vars(module).get(key, {})).values()))
        ]
        for members, key, hooks in hidden:
            members[key] = type(hooks)((number, hook) for number, hook in hooks.items() if not _is_ours(hook))
        try:
            return create(nn_module, *args, **kwargs)
        finally:
            for members, key, hooks in hidden:
                members[key] = hooks

    torch.jit._recursive.create_script_module = without_our_hooks
