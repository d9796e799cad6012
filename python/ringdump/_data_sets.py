"""A run's rows as a data set. engine/dataset does the work, and this file owns the arrays."""

import ctypes
import math
import mmap
import multiprocessing.sharedctypes
import operator
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ringdump import _core
from ringdump._arrays import MissingRecordError, check_framework, naming_missing_records, numpy_dtype, to_torch
from ringdump._dumper import checked_int, kind_number
from ringdump._rows import checked_id
from ringdump._sources import DTYPE_NAMES
from ringdump._warnings import warn

_ORIGIN = ("rank", "attempt", "step", "call", "row", "sequence", "position", "token")
_ORIGINS = -1  # In place of a column's number.
_HUGE_PAGE_BYTES = 2 << 20
_MOST_BATCHES_IN_VIEW = 4  # A batch that is a smaller share of its block is copied, so that keeping it keeps little.


class Column(NamedTuple):
    name: str
    model: str | None
    kinds: tuple[str, ...]
    tap_index: int


class _Form(NamedTuple):
    """Of one row."""

    dtype: Any
    shape: tuple[int, ...]


class _Options(NamedTuple):
    """struct rd_epoch_options"""

    batch_rows: int
    seed: int
    buffer_bytes: int
    first_batch: int
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    worker_count: int = 1


class _Progress(ctypes.Structure):
    """Shared with a DataLoader's workers, which may outlive an epoch."""

    _fields_ = (("epoch", ctypes.c_uint64), ("start", ctypes.c_uint64), ("has_ended", ctypes.c_bool))


def _positive(value: int, what: str, limit: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{what} must be at least 1, not {value}")
    return checked_int(value, what, limit)


def _given_place(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("pass both rank and world_size, or neither")
    world_size = _positive(world_size, "world_size", 2**32)
    return checked_int(rank, "rank", world_size), world_size


def _place_in_job() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    accelerate = sys.modules.get("accelerate.state")
    if accelerate is not None and accelerate.is_initialized() and distributed.get_world_size() > 1:
        raise ValueError(
            "a DataLoader that Accelerate prepares deals rank 0's batches out to all ranks, so give batches() rank=0 "
            "and world_size=1. If it is not prepared, give this process's own rank and world_size"
        )
    return distributed.get_rank(), distributed.get_world_size()


class Rows:
    """What `Run.rows` returns. Its rows go by step, rank and call, and it does not follow a run that grows."""

    def __init__(self, query: tuple[Any, ...], columns: list[Column], framework: str, is_single: bool) -> None:
        self._arguments = query, columns, framework, is_single
        self._framework, self._is_single = framework, is_single
        choices = (
            (c.name, c.model, sum(1 << kind_number(kind) for kind in c.kinds), checked_int(c.tap_index, "index", 2**32))
            for c in columns
        )
        with naming_missing_records():
            self._table = _core.RowTable(query, tuple(choices))
        self._count, self._unknown_count, self._cached_count, self._hash, forms = self._table.describe()
        self._forms = [_Form(numpy_dtype(DTYPE_NAMES[dtype]), shape) for dtype, shape in forms]

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, self._arguments, self._hash

    def __setstate__(self, original_hash: int) -> None:
        if original_hash != self._hash:
            raise RuntimeError("the run has changed since rows() was called: choose finished steps with step=")

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        columns = zip(self._arguments[1], self._forms, strict=True)
        return f"<{self._count} rows of " + ", ".join(f"{c.name!r} {f.dtype}{list(f.shape)}" for c, f in columns) + ">"

    def __getitem__(self, indices: Any) -> Any:
        """The rows at an integer, a slice or an array of integers. Each row costs the read of its whole extent."""
        numbers = self._numbers(indices)
        arrays = [self._gather(column, numbers, form) for column, form in enumerate(self._forms)]
        return self._present(arrays, self._framework)

    def origin(self, indices: Any) -> dict[str, Any]:
        """Arrays of these rows' `rank`, `attempt`, `step`, `call`, `row`, `sequence`, `position`, `token` and `sample`.

        `row` counts within the record. What the run does not say is -1, or None for `sample`, which is the job's id.
        """
        numbers = self._numbers(indices)
        origins = self._gather(_ORIGINS, numbers, _Form(np.int64, (len(_ORIGIN),)))
        with naming_missing_records():
            samples = np.array(self._table.sample_ids(origins.ctypes.data, numbers.size), object)
        columns = {key: origins[..., i][()] for i, key in enumerate(_ORIGIN)}
        return columns | {"sample": samples.reshape(numbers.shape)[()]}

    def sample(self, sample_id: str | int) -> Any:
        """The rows of each sequence to which the job gave this id, by position."""
        key = f"{'t' if isinstance(sample_id, str) else 'n'}{checked_id(sample_id)}"
        with naming_missing_records():
            numbers = np.frombuffer(self._table.sample_rows(key), np.int64)
        if not numbers.size:
            raise MissingRecordError(f"no row has the sample id {sample_id!r}")
        return self[numbers]

    def batches(
        self,
        batch_size: int,
        *,
        seed: int = 0,
        start: int = 0,
        buffer_bytes: int = 512 << 20,
        rank: int | None = None,
        world_size: int | None = None,
        indices: bool = False,
        framework: str | None = None,
    ) -> "Batches":
        """One shuffled epoch, with every row exactly once over all ranks and DataLoader workers.

        Each rank gets the same number of batches, of which the last two may be short. `rank` and `world_size` default
        to those of torch.distributed when the epoch begins. `start` skips that many of the rank's batches, and reads
        none of them. With `indices`, each batch is (the rows' numbers, the rows).

        Each process mixes rows in `buffer_bytes`, or in four batches if that is more. Reads take up to 64 MiB besides.
        A batch draws on up to about four pieces of 256 KiB for each MiB of the buffer. The order depends on these
        arguments and on the number of workers, so resume with the same.
        """
        check_framework(framework := framework or self._framework)
        options = _Options(
            _positive(batch_size, "batch_size", 2**48),
            checked_int(seed, "seed", 2**64),
            checked_int(buffer_bytes, "buffer_bytes"),
            checked_int(start, "start"),
        )
        if framework == "torch":
            import torch.utils.data  # noqa: F401
        if (data := sys.modules.get("torch.utils.data")) is not None:
            data.IterableDataset.register(Batches)
        return Batches(self, options, _given_place(rank, world_size), indices, framework)

    def _numbers(self, indices: Any) -> Any:
        if isinstance(indices, slice):
            return np.arange(*indices.indices(self._count), dtype=np.int64)
        if isinstance(indices, tuple):
            raise TypeError("rows take one index: write rows[[i, j]] for two rows, or rows[i][j] for an element")
        given = np.asarray(indices)
        if given.dtype == bool and given.shape == (self._count,):
            return np.flatnonzero(given)
        if given.size and given.dtype.kind not in "iu":
            raise TypeError(f"rows are indexed by integers or a slice, not by {given.dtype}: for an id, use sample()")
        for extreme in (int(given.min()), int(given.max())) if given.size else ():
            if not -self._count <= extreme < self._count:
                raise IndexError(f"there is no row {extreme} among {self._count}")
        return np.asarray(given.astype(np.int64) % self._count, order="C")

    def _gather(self, column: int, numbers: Any, form: _Form) -> Any:
        array = np.empty((*numbers.shape, *form.shape), form.dtype)
        with naming_missing_records():
            self._table.gather(column, numbers.ctypes.data, numbers.size, array.ctypes.data)
        return array

    def _present(self, arrays: list[Any], framework: str) -> Any:
        if framework == "torch":
            arrays = [to_torch(array) for array in arrays]
        return arrays[0] if self._is_single else tuple(arrays)


class _Claim(weakref.ref["_Loan"]):
    """It keeps a loan's memory past the loan's end."""

    memory: Any


class _Loan:
    """The base of an array, whose end tells that no view of the array is left."""

    def __init__(self, memory: Any, ended: deque[_Claim]) -> None:
        self.claim = _Claim(self, ended.append)  # _weak.py says why the callback is no Python code.
        self.claim.memory = memory
        self.__array_interface__ = memory.__array_interface__


class _Supply:
    """Arrays for one column's blocks. A batch is a view of one, whose memory is used again once it is free."""

    def __init__(self, rows: int, form: _Form) -> None:
        self._dtype, self._shape = np.dtype(form.dtype), (rows, *form.shape)
        self._nbytes = math.prod(self._shape) * self._dtype.itemsize
        self._ended: deque[_Claim] = deque(maxlen=2)

    def _new_memory(self) -> Any:
        padding = -self._nbytes % _HUGE_PAGE_BYTES if self._nbytes > 4 * _HUGE_PAGE_BYTES else 0
        pages = mmap.mmap(-1, self._nbytes + padding, mmap.MAP_PRIVATE)
        with suppress(OSError):  # The kernel has no huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8, self._nbytes)

    def take(self) -> Any:
        loan = _Loan(self._ended.pop().memory if self._ended else self._new_memory(), self._ended)
        return np.asarray(loan).view(self._dtype).reshape(self._shape)


class Batches:
    """What `Rows.batches` returns. It can be iterated, or be the data set of a DataLoader with `batch_size=None`."""

    def __init__(
        self, rows: Rows, options: _Options, place: tuple[int, int] | None, has_indices: bool, framework: str
    ) -> None:
        self._rows, self._options, self._place = rows, options, place
        self._has_indices, self._framework = has_indices, framework
        self._progress: Any = multiprocessing.RawValue(_Progress, 0, options.first_batch)
        self._is_epoch_set = False
        len(self)  # It refuses options that do not suit the table.

    def __getstate__(self) -> dict[str, Any]:
        if multiprocessing.context.get_spawning_popen() is None:
            return vars(self) | {"_progress": bytes(self._progress)}
        return vars(self) | {"_place": self._place or _place_in_job()}  # A spawned worker has no process group.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._progress, bytes):
            self._progress = multiprocessing.sharedctypes.copy(_Progress.from_buffer_copy(self._progress))

    def set_epoch(self, epoch: int) -> None:
        """From the next pass on, shuffle by `seed + epoch`. `start` holds only until the epoch changes.

        Call it on every rank. It reaches persistent workers too. Lightning remembers a loader's length, so there make
        new batches in `train_dataloader`, with `reload_dataloaders_every_n_epochs=1`.
        """
        progress, epoch = self._progress, checked_int(epoch, "epoch")
        if epoch != progress.epoch and (self._is_epoch_set or progress.has_ended):
            progress.start = 0
        progress.epoch, self._is_epoch_set = epoch, True

    def _options_now(self) -> _Options:
        rank, world_size = self._place or _place_in_job() or (0, 1)
        seed = (self._options.seed + self._progress.epoch) % 2**64
        return self._options._replace(seed=seed, first_batch=self._progress.start, rank=rank, world_size=world_size)

    def __len__(self) -> int:
        """The batches of this rank, from `start` on."""
        options = self._options_now()
        return self._rows._table.count_batches(options) - options.first_batch

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("batches can only be iterated. For a DataLoader, import torch before you call batches()")

    def __iter__(self) -> Iterator[Any]:
        options = self._options_now()
        if (data := sys.modules.get("torch.utils.data")) is not None and (worker := data.get_worker_info()) is not None:
            options = options._replace(worker=worker.id, worker_count=worker.num_workers)
        if options.worker == 0 and options.first_batch and self._progress.has_ended:
            warn(f"this pass skips the first {options.first_batch} batches again: call set_epoch(), or batches() anew")
        epoch = _core.Epoch(self._rows._table, options)
        block_rows, first_batch, batch_count = epoch.plan()
        supplies = [_Supply(block_rows, form) for form in [*self._rows._forms, _Form(np.int64, ())]]
        gives_copies = block_rows > _MOST_BATCHES_IN_VIEW * options.batch_rows

        def new_block() -> tuple[list[Any], list[int]]:
            arrays = [supply.take() for supply in supplies]
            return arrays, [array.ctypes.data for array in arrays]

        block, block_number = [], None
        for batch in range(first_batch, batch_count):
            number, first, count = epoch.locate(batch)
            if number != block_number:
                with naming_missing_records():
                    block, block_number = epoch.take(new_block), number
            if options.worker == 0 and batch + 1 == batch_count:  # A loop that knows the length asks for no more.
                self._progress.has_ended = True
            yield self._present([array[first : first + count] for array in block], gives_copies)

    def _present(self, views: list[Any], gives_copies: bool) -> Any:
        *arrays, numbers = [view.copy() for view in views] if gives_copies else views
        batch = self._rows._present(arrays, self._framework)
        if not self._has_indices:
            return batch
        return to_torch(numbers) if self._framework == "torch" else numbers, batch
