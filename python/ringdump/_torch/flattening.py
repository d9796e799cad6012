"""Recognising FSDP1 and DeepSpeed, which keep parameters or gradients in flat buffers of their own.

What a parameter or its `.grad` then holds may be empty, a piece, or not yet reduced. So it is a skip, not a record.
"""

import inspect
import sys
from collections.abc import Iterator

from torch import Tensor, nn

FSDP1 = "FSDP1 keeps parameters and their gradients in flat shards: leave them out of capture, or use fully_shard"
ZERO_3 = "DeepSpeed ZeRO-3 keeps parameters in flat shards: leave param out of capture"
DEEPSPEED = "DeepSpeed reduces gradients in buffers of its own: leave param_grad out of capture"


def _is_flat_parameter(value: object) -> bool:
    return bool(getattr(value, "_is_flat_param", False))


def is_in_fsdp1(value: object) -> bool:
    return isinstance(value, Tensor) and (hasattr(value, "_fsdp_flattened") or _is_flat_parameter(value._base))


def is_in_zero_3(tensor: Tensor) -> bool:
    return hasattr(tensor, "ds_id")


def own_parameters(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Under their own names. FSDP1 turns them into plain attributes, and registers a flat parameter instead."""
    for name, value in module.named_parameters(recurse=False, remove_duplicate=False):
        if not _is_flat_parameter(value):
            yield name, value
    if vars(module).get("_is_fsdp_managed_module"):
        yield from ((name, value) for name, value in vars(module).items() if is_in_fsdp1(value))


def is_run_by_deepspeed(root: nn.Module) -> bool:
    """The model is being called. An engine leaves no mark on its model that all of its stages share."""
    engine = sys.modules.get("deepspeed.runtime.engine")
    if engine is None:
        return False
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is not vars(engine):
        if frame.f_globals.get("__name__") == "deepspeed.runtime.pipe.engine":
            break
        frame = frame.f_back
    return frame is not None or isinstance(root, engine.DeepSpeedEngine)
