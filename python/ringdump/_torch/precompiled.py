"""Code that was compiled before `attach`. It ignores new hooks, so its calls are checked from outside."""

import functools
import gc
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ringdump._torch.tree import unwrap


def anything_was_compiled() -> bool:
    return "torch._dynamo" in sys.modules and bool(torch._dynamo.utils.orig_code_map.values)


class CompiledCall:
    """An attribute of a module that holds a compiled function, which runs `module` or only its forward."""

    def __init__(self, members: dict[str, Any], key: str, module: nn.Module) -> None:
        self.members, self.key, self.module = members, key, module
        self.compiled = members[key]
        self.checked: Callable[..., Any] | None = None

    def check_calls(self, begin: Callable[[nn.Module], Callable[[], None]]) -> None:
        """Run `begin` before each call, and what it returns afterwards."""

        @functools.wraps(self.compiled)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return self.compiled(*args, **kwargs)
            end = begin(self.module)
            result = self.compiled(*args, **kwargs)
            end()
            return result

        self.members[self.key] = self.checked = checked

    def remove(self) -> None:
        if self.checked is not None and self.members.get(self.key) is self.checked:
            self.members[self.key] = self.compiled


def _wrappers_of(model: nn.Module) -> list[nn.Module]:
    """What torch.compile returned for this model. The model itself does not know."""
    wrapper_type = torch._dynamo.eval_frame.OptimizedModule
    if not any(type(holder) is dict and holder.get("_orig_mod") is model for holder in gc.get_referrers(model)):
        return []
    return [item for item in gc.get_referrers(wrapper_type) if type(item) is wrapper_type and item._orig_mod is model]


def compiled_calls(model: nn.Module) -> list[CompiledCall]:
    if "torch._dynamo" not in sys.modules:
        return []
    found = []
    for module in [*_wrappers_of(model), *model.modules()]:
        members = vars(module)
        if members.get("_compiled_call_impl") is not None:
            found.append(CompiledCall(members, "_compiled_call_impl", unwrap(module)))
        elif "_orig_mod" in module._modules or hasattr(members.get("forward"), "_torchdynamo_orig_callable"):
            found.append(CompiledCall(members, "forward", unwrap(module)))
    return found
