"""The private names of FSDP2: where it keeps a parameter's shard, and when it has reduced a gradient."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from torch import Tensor


class Shard:
    """What FSDP2 knows of one parameter. This keeps nothing alive."""

    def __init__(self, group: Any, parameter: Any) -> None:
        self.group, self.parameter = weakref.ref(group), weakref.ref(parameter)

    def instead_of(self, registered: Tensor | None) -> Tensor | None:
        """From a forward until it reshards, the module has a gathered copy. The optimizer has the shard."""
        parameter = self.parameter()
        if parameter is None or parameter.sharded_state.name == "SHARDED":
            return registered
        shard: Tensor = parameter.sharded_param
        return shard

    def gathered(self) -> Tensor | None:
        """The copy that the forward pass uses. It is the same object at every step."""
        return getattr(self.parameter(), "_unsharded_param", None)

    def is_reduced(self) -> bool:
        """Whether the shard's `.grad` has every pass so far, and the current stream and the host have waited for it."""
        group, parameter = self.group(), self.parameter()
        if group is None or parameter is None:
            return True
        is_held_back = not (group.reduce_grads and group.all_reduce_grads) or vars(group).get("_post_backward_pending")
        return not is_held_back and group._post_reduce_event is None and parameter.grad_offload_event is None


def _groups() -> Iterator[Any]:
    states = sys.modules.get("torch.distributed._composable_state")
    for entry in list(states._module_state_mapping.values()) if states is not None else ():
        state = entry() if isinstance(entry, weakref.ref) else entry
        if (groups := getattr(state, "_fsdp_param_groups", None)) is not None:
            yield from groups
        elif (group := getattr(state, "_fsdp_param_group", None)) is not None:
            yield group


def shards() -> dict[tuple[int, str], Shard]:
    """By the id of a module and a name in it. They are the whole process's, as FSDP2's root may lie above a model."""
    found = {}
    for group in _groups():
        for parameter in group.fsdp_params:
            info, shard = parameter._module_info, Shard(group, parameter)
            modules, names = [info.module, *info.shared_modules], [info.param_name, *info.shared_param_names]
            found.update({(id(module), name): shard for module, name in zip(modules, names, strict=True)})
    return found
