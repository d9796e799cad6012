"""From a record's bytes to an array."""

import errno
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ringdump._sources import DTYPE_NAMES

Record: TypeAlias = dict[str, Any]


class MissingRecordError(KeyError):
    """There is no such record, or it has no payload. The message says why."""

    def __str__(self) -> str:
        return str(self.args[0])


@contextmanager
def naming_missing_records() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        raise MissingRecordError(error.strerror) from None


def numpy_dtype(name: str) -> Any:
    if name in np.sctypeDict:
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name, name))


def to_numpy(data: bytearray, record: Record) -> Any:
    shape = record["shape"]
    original_dtype = record.get("attributes", {}).get("numpy_dtype")
    if original_dtype is not None:  # It was stored as bytes, with one more dimension.
        return np.frombuffer(data, numpy_dtype(original_dtype)).reshape(shape[:-1])
    if record["dtype"] in DTYPE_NAMES:
        return np.frombuffer(data, numpy_dtype(DTYPE_NAMES[record["dtype"]])).reshape(shape)
    packed = np.frombuffer(data, np.uint8)  # F4 and F6 stay packed.
    if record["dtype"] == "F4" and shape[-1] % 2 == 0:
        return packed.reshape([*shape[:-1], shape[-1] // 2])
    return packed


def to_torch(array: Any, dtype: str | None = None) -> Any:
    import torch

    if dtype == "F4":
        return torch.from_numpy(array).view(torch.float4_e2m1fn_x2)
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))


def check_framework(framework: str) -> None:
    if framework not in ("numpy", "torch"):
        raise ValueError(f'framework must be "numpy" or "torch", not {framework!r}')
