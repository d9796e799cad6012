"""A model's rows: writing which token each is, and storing only some of them. Each `Model` has this as `rows`.

An adapter that knows its engine's batches uses it like this, behind the guard:

    model.rows.is_stated = True                 # Once. The model's arguments are then not read for rows.
    ...
    dumper.step()                               # Records go to the current step, so it must have begun.
    model.rows.select(Selection(grid, index))   # Or None, for all rows.
    model.rows.taken_in(table, ids={7: "request-7"}, cached=None, reloads=0)
    ...                                         # The model runs, eager or compiled.
    model.rows.sampled(table)

`ringdump._rows.table_of(sequences, positions, tokens)` makes a table. With a selection, the table is flat and lists
only the selected rows, in the order of `index`. A selection holds for its thread until the next `select`, so it also
covers modules that are called after the model's forward. A tensor that does not have its grid is stored whole.
With `NO_ROWS`, or any empty selection, the model's modules store nothing and nothing is skipped: write no table then.
"""

import math
import threading

import torch
from torch import Tensor

from ringdump import _core
from ringdump._rows import RowWriter
from ringdump._tracker import Tracker


class Selection:
    def __init__(self, grid: tuple[int, ...], index: Tensor | slice) -> None:
        """`grid` is that of the whole call. `index` is I64, on any device, and counts rows in the flattened grid.

        A slice costs no copy.
        """
        self.grid, self.size, self.index = tuple(grid), math.prod(grid), index
        self.count = len(range(self.size)[index] if isinstance(index, slice) else index)
        self.on_devices: dict[torch.device, Tensor] = {}

    def dimensions_in(self, shape: tuple[int, ...]) -> int:
        """How many of a tensor's first dimensions are the grid, or 0. It is `rd_grid_dimensions` for a shape."""
        if tuple(shape[: len(self.grid)]) == self.grid:
            return len(self.grid)
        return int(tuple(shape[:1]) == (self.size,))

    def rows_of(self, tensor: Tensor, dimensions: int) -> Tensor:
        flat = tensor.flatten(0, dimensions - 1)
        if isinstance(self.index, slice):
            return flat[self.index]
        if tensor.device not in self.on_devices:
            self.on_devices[tensor.device] = self.index.to(tensor.device, non_blocking=not tensor.is_cpu)
        return flat.index_select(0, self.on_devices[tensor.device])


NO_ROWS = Selection((0,), slice(0))


class _ThreadState(threading.local):
    selection: Selection | None = None


class Rows(RowWriter):
    def __init__(self, tracker: Tracker, model_name: str, gate: _core.Gate) -> None:
        super().__init__(tracker, model_name)
        self.is_stated = False
        self.thread = _ThreadState()
        self.gate = gate

    def select(self, selection: Selection | None) -> None:
        self.thread.selection = selection
        if self.gate.thread == threading.get_ident():  # The call has begun, and its ports would store every row.
            self.gate.thread = 0
