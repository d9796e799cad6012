"""A model's modules: their names, which of them are ops, and whether any has been added or replaced.

Nothing here keeps a module alive, or calls a method that a module could override.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from torch import Tensor, nn

from ringdump import _core
from ringdump._torch import compat
from ringdump._torch.compat import ScriptModule, children_of, flat, parameters_of, pipelines

Reference = weakref.ref[nn.Module]
_follow = weakref.ref.__call__
leaf_types: list[type] = [nn.MultiheadAttention]  # Each uses the weights of a child that it never calls.


def children(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((key, child) for key, child in children_of(module).items() if child is not None)


def descendants(module: nn.Module) -> list[nn.Module]:
    """The module and all that it holds, each once, wrappers too."""
    found, seen = [module], {id(module)}
    for parent in found:
        for _, child in children(parent):
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def own_parameters(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Under their own names. FSDP1 turns them into plain attributes, and registers a flat parameter instead."""
    for name, value in parameters_of(module).items():
        if value is not None and not compat.is_flat_parameter(value):
            yield name, value
    if compat.is_managed_by_fsdp(module):
        yield from ((name, value) for name, value in vars(module).items() if compat.is_in_fsdp1(value))


def all_parameters(module: nn.Module) -> Iterator[Tensor]:
    """A tied one comes more than once."""
    tables = map(parameters_of, descendants(module))
    return (value for table in tables for _, value in table.items() if value is not None)


def is_training(module: nn.Module) -> bool:
    return bool(module.training)


def unwrap(module: nn.Module) -> nn.Module:
    """Wrappers leave no trace in names, so that a DDP or compiled run matches a plain one."""
    is_parallel = isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel) or flat.is_engine(module)
    table = children_of(module)
    inner = next(
        (table[key] for key in (("module",) if is_parallel else compat.WRAPPED_CHILDREN) if key in table), None
    )
    return module if inner is None else unwrap(inner)


def is_sharded(module: nn.Module) -> bool:
    return any(cls.__module__.startswith("torch.distributed.fsdp") for cls in type(module).__mro__)


def is_adapted(module: nn.Module) -> bool:
    """Whether it is a layer of PEFT's, which adds its adapters' results to that of its base layer."""
    return "_active_adapter" in vars(module) and "_disable_adapters" in vars(module)


def adapters_on(layer: nn.Module) -> str:
    names = vars(layer)["_active_adapter"]
    return "" if vars(layer)["_disable_adapters"] else names if isinstance(names, str) else ",".join(names)


def class_name(module: nn.Module) -> str:
    if isinstance(module, ScriptModule):
        return str(module.original_name)
    if (traced := pipelines.traced_class_name(module)) is not None:
        return traced
    made_up = ("torch.distributed.fsdp", "torch.distributed._composable", "torch.nn.utils.parametrize", "abc")
    return next(cls for cls in type(module).__mro__ if not cls.__module__.startswith(made_up)).__name__


def has_forward(module: nn.Module) -> bool:
    if isinstance(module, ScriptModule):
        return class_name(module) not in ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
    return type(module).forward is not nn.Module.forward or "forward" in vars(module)


def _walk(module: nn.Module, name: str, seen: set[int]) -> Iterator[tuple[str, nn.Module]]:
    seen.add(id(module))
    yield name, module
    for key, child in children(module):
        if id(child := unwrap(child)) not in seen:
            yield from _walk(child, f"{name}.{key}" if name else key, seen)


def _is_leaf(module: nn.Module) -> bool:
    return isinstance(module, tuple(leaf_types)) or all(key == "parametrizations" for key, _ in children(module))


def _has_own_weights(module: nn.Module) -> bool:
    """They may be packed, as after quantisation, or lie in a child that cannot be called, such as a ParameterList."""
    if any(True for _ in own_parameters(module)) or compat.saves_state_of_its_own(module):
        return True
    return any(
        key == "parametrizations" or (not has_forward(child) and _only_holds_weights(child))
        for key, child in children(module)
    )


def _only_holds_weights(holder: nn.Module) -> bool:
    inside = descendants(holder)
    has_weights = any([*own_parameters(part)] or compat.saves_state_of_its_own(part) for part in inside)
    return has_weights and not any(map(has_forward, inside))


@dataclass(frozen=True)
class Op:
    """A module that can be called, as its taps describe it."""

    name: str
    op_type: str
    flags: int


class Tree:
    """The model as it was at one moment. Modules that have died since then are left out of every answer."""

    def __init__(self, root: nn.Module) -> None:
        named = list(_walk(root, "", set()))
        self.types = {name: class_name(module) for name, module in named}
        self._by_name: dict[str, Reference] = {name: weakref.ref(module) for name, module in named}
        self.types[""] = pipelines.traced_model_name(root) or self.types[""]
        parts = descendants(root)
        self.has_shards = any(map(is_sharded, parts))
        self.has_ddp = any(isinstance(part, nn.parallel.DistributedDataParallel) for part in parts)
        self._changeable = [weakref.ref(part) for part in parts if not isinstance(part, ScriptModule)]
        self._members = self._member_ids()
        self._child_count = self._count_children()
        self.is_settled = False  # An adapter knows that nothing has changed since the last call.

    @property
    def root(self) -> nn.Module | None:
        return self._by_name[""]()

    @property
    def modules(self) -> list[tuple[str, nn.Module]]:
        return [(name, module) for name, reference in self._by_name.items() if (module := reference()) is not None]

    def members(self, table_of: Callable[[nn.Module], Any]) -> Iterator[tuple[str, nn.Module, Tensor]]:
        """Each parameter or each buffer, with its name and its module."""
        for prefix, module in self.modules:
            for attribute, tensor in table_of(module).items():
                if tensor is not None and not nn.parameter.is_lazy(tensor):
                    yield f"{prefix}.{attribute}" if prefix else attribute, module, tensor

    # These two run at every selected call of the model, so they have no Python loop.

    def _member_ids(self) -> list[int] | None:
        modules = list(map(_follow, self._changeable))
        try:
            tables = [*map(children_of, modules), *map(parameters_of, modules)]
        except AttributeError:  # A module has died, and is None.
            return None
        return list(map(id, chain.from_iterable(map(dict.values, tables))))

    def _count_children(self) -> int:
        try:
            return sum(map(len, map(children_of, map(_follow, self._changeable))))
        except AttributeError:
            return -1

    def has_changed(self) -> bool:
        return not self.is_settled and self._member_ids() != self._members

    def has_grown(self) -> bool:
        """A cheaper question, which notices only a change in the number of modules."""
        return not self.is_settled and self._count_children() != self._child_count

    def module_named(self, name: str) -> nn.Module | None:
        return self._by_name[name]() if name in self._by_name else None

    def caller_of(self, name: str) -> nn.Module | None:
        """The nearest module above that can be called."""
        parent = None
        while name and (parent is None or not has_forward(parent)):
            name = name.rpartition(".")[0]
            parent = self.module_named(name)
        return parent

    def ops(self) -> Iterator[tuple[nn.Module, Op]]:
        modules = self.modules
        hidden = {id(inner) for _, module in modules if _is_leaf(module) for inner in descendants(module)[1:]}
        for name, module in modules:
            if id(module) not in hidden and has_forward(module):
                flags = 0 if _is_leaf(module) else _core.TAP_PARENT
                if not name:
                    flags |= _core.TAP_MODEL
                elif flags and not _has_own_weights(module) and not is_adapted(module):
                    flags |= _core.TAP_BY_NAME
                yield module, Op(pipelines.name_before_tracing(module, name) or self.types[""], self.types[name], flags)
