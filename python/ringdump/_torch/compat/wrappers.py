"""The private names by which a replay sees through `torch.compile` and FSDP2."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn

from ringdump._patch import Patch
from ringdump._torch import compat
from ringdump._torch.compat.fsdp2 import Shard

COMPILED_CALL = "_compiled_call_impl"  # `module.compile()` leaves this on the module, and `__call__` prefers it.


def is_compiled(module: nn.Module) -> bool:
    """Whether it is the wrapper that `torch.compile` returns, or has had itself or its forward compiled."""
    members = vars(module)
    is_wrapper = "_orig_mod" in compat.children_of(module)
    return is_wrapper or bool(members.get(COMPILED_CALL)) or hasattr(module.forward, "_torchdynamo_orig_callable")


def patch_call_of_compiled_wrapper(wrap: compat.Wrap) -> Patch:
    """The function takes the wrapper, and then the call's arguments."""
    return Patch(importlib.import_module("torch._dynamo.eval_frame").OptimizedModule, "_call_impl", wrap)


def eagerly() -> AbstractContextManager[Any]:
    """Compiled code runs as it was written. Before torch 2.6 it stays compiled, and its operators are a skip."""
    return torch.compiler.set_stance("force_eager") if hasattr(torch.compiler, "set_stance") else nullcontext()


class Gathering(NamedTuple):
    """How FSDP2 makes a whole weight for a forward pass."""

    ranks: list[int]  # Those that have its shards.
    dtype: torch.dtype | None


def gathering_of(shard: Shard) -> Gathering | None:
    """None if the result is no plain whole tensor, as under tensor parallelism or with a float8 extension."""
    parameter = shard.parameter()
    if parameter is None or parameter.is_dtensor:
        return None
    local = compat.local_part(parameter.sharded_param)
    if type(local) not in (torch.Tensor, nn.Parameter):
        return None
    group = getattr(parameter.mesh_info, "shard_process_group", None)
    ranks = [torch.distributed.get_rank()] if group is None else torch.distributed.get_process_group_ranks(group)
    return Gathering(ranks, parameter.mp_policy.param_dtype if local.is_floating_point() else None)


def casts_of(module: nn.Module) -> tuple[torch.dtype | None, torch.dtype | None]:
    """What FSDP2 casts a module's floating inputs to, and its outputs."""
    states = sys.modules.get("torch.distributed._composable_state")
    policy = getattr(states and states._get_module_state(module), "_mp_policy", None)
    if policy is None:
        return None, None
    return policy.param_dtype if policy.cast_forward_inputs else None, policy.output_dtype


def _hooks_of_fsdp2(module: nn.Module) -> Iterator[tuple[dict[int, Any], int]]:
    packages = ("torch.distributed.fsdp", "torch.distributed._composable")
    for table in (getattr(module, names[0]) for names in (compat.PRE_HOOK_TABLES, compat.HOOK_TABLES)):
        for key, hook in table.items():
            if str(getattr(hook, "__module__", "")).startswith(packages):
                yield table, key


def silence_fsdp2(module: nn.Module, undo: ExitStack) -> None:
    """The module no longer gathers or reduces. Nor does it under the composable `replicate`."""
    for table, key in list(_hooks_of_fsdp2(module)):
        undo.callback(table.__setitem__, key, table[key])
        table[key] = lambda *arguments: None
