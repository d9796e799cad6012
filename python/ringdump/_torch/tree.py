"""A model's modules: their names, which of them are ops, and whether any has been added or replaced."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

from torch import nn
from torch.jit._script import ScriptModule

from ringdump import _core

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_members_of = attrgetter("_modules", "_parameters")


def unwrap(module: nn.Module) -> nn.Module:
    """Wrappers leave no trace in names, so that a DDP or compiled run matches a plain one."""
    keys = ("module",) if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel) else _WRAPPED
    inner = next((module._modules[key] for key in keys if key in module._modules), None)
    return module if inner is None else unwrap(inner)


def class_name(module: nn.Module) -> str:
    if isinstance(module, ScriptModule):
        return str(module.original_name)
    made_up = ("torch.distributed.fsdp", "torch.distributed._composable", "torch.nn.utils.parametrize", "abc")
    return next(cls for cls in type(module).__mro__ if not cls.__module__.startswith(made_up)).__name__


def has_forward(module: nn.Module) -> bool:
    if isinstance(module, ScriptModule):
        return class_name(module) not in ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
    return type(module).forward is not nn.Module.forward or "forward" in vars(module)


def _walk(module: nn.Module, name: str, seen: set[int]) -> Iterator[tuple[str, nn.Module]]:
    seen.add(id(module))
    yield name, module
    for key, child in module.named_children():
        if id(child := unwrap(child)) not in seen:
            yield from _walk(child, f"{name}.{key}" if name else key, seen)


def _is_leaf(module: nn.Module) -> bool:
    """MultiheadAttention uses the weights of its out_proj, but never calls it."""
    return isinstance(module, nn.MultiheadAttention) or all(
        key == "parametrizations" for key, _ in module.named_children()
    )


def _has_own_weights(module: nn.Module) -> bool:
    if any(True for _ in module.parameters(recurse=False)):
        return True
    return any(
        key == "parametrizations" or isinstance(child, nn.ParameterList | nn.ParameterDict)
        for key, child in module.named_children()
    )


@dataclass(frozen=True)
class Op:
    """A module that can be called, as its taps describe it."""

    module: nn.Module
    name: str
    op_type: str
    flags: int


class Tree:
    """The model as it was at one moment."""

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self.modules = list(_walk(root, "", set()))
        self._by_name = dict(self.modules)
        self._changeable = [module for module in root.modules() if not isinstance(module, ScriptModule)]
        self._children = [module._modules for module in self._changeable]
        self._child_count = sum(map(len, self._children))
        self._members = self._member_ids()

    def _member_ids(self) -> list[int]:
        """This runs at every call of the model, so it has no Python loop."""
        tables = chain.from_iterable(map(_members_of, self._changeable))
        return list(map(id, chain.from_iterable(map(dict.values, tables))))

    def module_and_parent(self, name: str) -> tuple[nn.Module, nn.Module | None]:
        """The parent is the nearest module above that can be called. A module that has gone stands as an empty one."""
        module, parent = self._by_name.get(name, nn.Module()), None
        while name and (parent is None or not has_forward(parent)):
            name = name.rpartition(".")[0]
            parent = self._by_name.get(name)
        return module, parent

    def has_changed(self) -> bool:
        return self._member_ids() != self._members

    def has_grown(self) -> bool:
        """A cheaper question, which notices only a change in the number of modules."""
        return sum(map(len, self._children)) != self._child_count

    def ops(self) -> Iterator[Op]:
        leaves = [module for _, module in self.modules if _is_leaf(module)]
        hidden = {id(inner) for module in leaves for inner in module.modules() if inner is not module}
        for name, module in self.modules:
            if id(module) not in hidden and has_forward(module):
                yield Op(module, name or class_name(module), class_name(module), self._flags_of(module))

    def _flags_of(self, module: nn.Module) -> int:
        flags = 0 if _is_leaf(module) else _core.TAP_PARENT
        if module is self.root:
            return flags | _core.TAP_MODEL
        if flags and not _has_own_weights(module):
            return flags | _core.TAP_BY_NAME
        return flags
