"""Storing less of a tensor than the job computed. The record's attribute `stored` says what was done."""

from collections.abc import Callable
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from ringdump import _core
from ringdump._torch import compat, places
from ringdump._torch.model import Model, Observer
from ringdump._torch.narrowing import NAMES, Narrowing
from ringdump._torch.rows import NO_ROWS, Selection
from ringdump._torch.tensors import flatten, lacks_values, value_of
from ringdump._tracker import Attributes

Hook = Callable[[int, int, Tensor, Attributes], object]  # As `Tap.hook`.
Function = Callable[[Any], Any]


def _place_of_rows(shard: dict[str, Any], own: tuple[int, ...], dimensions: int, count: int) -> dict[str, Any]:
    """If the ranks divide the rows among themselves, the place of the selected ones is unknown."""
    kept = {key: value for key, value in shard.items() if key not in ("offset", "start")}
    kept["shape"] = [count, *shard["shape"][dimensions:]]
    has_all_rows = "offset" in shard and tuple(shard["shape"][:dimensions]) == own[:dimensions]
    return kept | {"offset": [0, *shard["offset"][dimensions:]]} if has_all_rows else kept


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


class Storer(Observer):
    """One model's."""

    def __init__(self, model: Model) -> None:
        self.model, self.tracker, self.storing = model, model.tracker, model.wishes.storing
        self.narrowing = None if self.storing.dtype is None else Narrowing(self.tracker, self.storing.dtype)

    def function_for(self, name: str) -> Function | None:
        return next((function for key, function in self.storing.functions.items() if matches(name, key)), None)

    def store(
        self,
        selection: Selection | None,
        tap: _core.Tap,
        hook: Hook,
        step: int,
        call: int,
        given: Tensor | None,
        label: Attributes = 0,
    ) -> None:
        if given is None:
            return
        with compat.without_modes() if compat.mode_count() else nullcontext():
            tensor, part, precision = value_of(given)
        dimensions = 0 if selection is None else selection.dimensions_in(tensor.shape)
        narrowing = self.narrowing if self.narrowing and self.narrowing.applies_to(tensor) and tap.stores() else None
        if (not dimensions and narrowing is None) or tensor.layout != torch.strided or lacks_values(tensor):
            hook(step, call, given, label)
            return
        values = label.values if isinstance(label, _core.Label) else {}
        values = values | places.attributes_of(tensor, part, precision) | {"stored": dict(values.get("stored", {}))}
        with compat.unseen():
            tensor = tensor.detach()
            if selection is not None and dimensions:
                if "shard" in values:
                    values["shard"] = _place_of_rows(values["shard"], tuple(tensor.shape), dimensions, selection.count)
                tensor, values["stored"]["rows"] = selection.rows_of(tensor, dimensions), True
            if narrowing is not None:
                values["stored"]["from"] = NAMES[tensor.dtype]
                tensor = narrowing.narrow(tensor, tap, step)
        hook(step, call, tensor, self.tracker.attributes(values))

    def results_of(self, function: Function, output: object) -> list[tuple[str, Tensor]]:
        """The function gets a copy. It may call the model's modules, which record nothing then."""
        selection = self.model.rows.thread.selection
        self.model.rows.select(NO_ROWS)
        try:
            with torch.no_grad(), compat.without_modes() if compat.mode_count() else nullcontext():
                copy = compat.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), output)
                if not {id(x) for _, x in flatten(copy)}.isdisjoint(id(x) for _, x in flatten(output)):
                    raise TypeError(f"a {type(output).__name__} cannot be copied, since it is no pytree")
                result = function(copy)
        finally:
            self.model.rows.select(selection)
        if not (found := flatten(result)):
            raise TypeError(f"it returned a {type(result).__name__}, which has no tensor")
        return found

    def step_ends(self) -> None:
        if self.narrowing is not None:
            self.narrowing.settle(waits=False)

    def model_gone(self, model: Model) -> None:
        if self.narrowing is not None and self.tracker.core.is_open():
            self.narrowing.settle(waits=True)
