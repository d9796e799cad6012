"""Telling when a forward is no ordinary one: it is traced, exported, scripted or transformed.

A hook must leave no trace in such a program, and must not touch its tensors.
"""

import torch

from ringdump._torch import compat

NO_VALUES = "the tensors have no values"

_CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint", "invoke_subgraph")


def why_unseen() -> str | None:
    """Why an eager hook must leave its tensors alone, or None. With NO_VALUES, nothing is lost by that."""
    if compat.mode_count():
        modes = compat.own_modes()
        if "FAKE" in modes:
            return NO_VALUES
        if "PROXY" in modes:
            return "nothing is dumped while make_fx traces the model"
    if compat.in_transform():
        return "nothing is dumped inside vmap or another torch.func transform"
    if compat.in_jit_trace():
        return "nothing is dumped while TorchScript traces the model"
    return None


def is_symbolic() -> bool:
    """Whether torch.fx calls the modules with proxies. That costs more to ask than `why_unseen`."""
    return bool(compat.in_symbolic_trace())


@compat.constant
def graph_takes_ops() -> bool:
    """Under torch.compile, whether an op with an effect may go here. Control flow and transforms refuse one."""
    if not compat.COMPILES_OPS or compat.in_transform():
        return False
    return all(name in _CHECKPOINTS for name in compat.traced_subgraphs())


def is_compiling_to_run() -> bool:
    """For a hook that is being traced. An exported program outlives the dumper, so it gets no op."""
    return torch.compiler.is_dynamo_compiling() and not compat.is_exporting()
