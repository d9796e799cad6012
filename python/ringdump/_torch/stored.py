"""Storing less of a tensor than the job computed. The record's attribute `stored` says what was done."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ringdump import _core
from ringdump._torch import compat, places
from ringdump._torch.rows import Selection
from ringdump._torch.tensors import value_of
from ringdump._tracker import Attributes, Tracker

Hook = Callable[[int, int, Tensor, Attributes], object]  # As `Tap.hook`.


def _place_of_rows(shard: dict[str, Any], own: tuple[int, ...], dimensions: int, count: int) -> dict[str, Any]:
    """If the ranks divide the rows among themselves, the place of the selected ones is unknown."""
    kept = {key: value for key, value in shard.items() if key not in ("offset", "start")}
    kept["shape"] = [count, *shard["shape"][dimensions:]]
    has_all_rows = "offset" in shard and tuple(shard["shape"][:dimensions]) == own[:dimensions]
    return kept | {"offset": [0, *shard["offset"][dimensions:]]} if has_all_rows else kept


def store(
    tracker: Tracker,
    selection: Selection,
    hook: Hook,
    step: int,
    call: int,
    given: Tensor | None,
    label: Attributes = 0,
) -> None:
    if given is None:
        return
    with compat.without_modes():
        tensor, part, precision = value_of(given)
    dimensions = selection.dimensions_in(tensor.shape)
    if not dimensions:
        hook(step, call, given, label)
        return
    values = (label.values if isinstance(label, _core.Label) else {}) | places.attributes_of(tensor, part, precision)
    if "shard" in values:
        values["shard"] = _place_of_rows(values["shard"], tuple(tensor.shape), dimensions, selection.count)
    with compat.unseen():
        tensor = selection.rows_of(tensor.detach(), dimensions)
    hook(step, call, tensor, tracker.attributes(values | {"stored": {"rows": True}}))
