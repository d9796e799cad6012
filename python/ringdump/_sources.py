"""From any tensor to memory that holds its logical value. Plain torch tensors never come here: C handles them."""

import sys
from typing import Any

import numpy as np

from ringdump import _blocks, _core
from ringdump._dlpack import CUDA_DEVICES, NoValuesError, Source, from_dlpack

# NumPy, ml_dtypes and torch agree on these names.
DTYPE_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "BF16": "bfloat16",
    "C64": "complex64",
    "C128": "complex128",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_NUMBERS = {name: _core.DTYPES[ours] for ours, name in DTYPE_NAMES.items()}
_numbers_by_dtype: dict[object, int | None] = {}  # A dtype's name takes microseconds to get.


def _from_numpy(array: Any) -> Source:
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("it is a masked array: dump its filled() values, or its data and its mask")
    array = np.asarray(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    dtype, itemsize = array.dtype, array.itemsize
    if dtype not in _numbers_by_dtype:
        if dtype.kind not in "biufc" and dtype.type.__module__ != "ml_dtypes":
            raise TypeError(f"its dtype {dtype} is not numeric")
        _numbers_by_dtype[dtype] = _NUMBERS.get(dtype.name)
    number = _numbers_by_dtype[dtype]
    if number is None:  # Such as longdouble or int4. The reader gives it back as it was.
        as_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        raw = _from_numpy(as_bytes.reshape(*array.shape, itemsize))
        raw.attributes = {"numpy_dtype": dtype.name}
        return raw
    if any(stride % itemsize for stride in array.strides):
        array = array.copy()
    strides = tuple(stride // itemsize for stride in array.strides)
    return Source(memory=(array.ctypes.data, number, array.shape, strides), owner=array)


def is_jax_array(tensor: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(tensor, jax.Array) and not isinstance(tensor, jax.core.Tracer)


def _from_jax(array: Any) -> Source:
    jax = sys.modules["jax"]
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if len(array.sharding.device_set) == 1:
        return from_dlpack(array)
    # JAX exports no array on several devices, so copy to the host what this process holds of it.
    if getattr(getattr(array.sharding, "spec", None), "unreduced", None):
        raise ValueError("it is an unreduced sum over devices")
    shards = {tuple(part.start or 0 for part in shard.index): shard for shard in array.addressable_shards}
    if not shards:
        raise NoValuesError("all its devices belong to other processes")
    joined, shard = _blocks.join({offset: np.asarray(shard.data) for offset, shard in shards.items()}, array.shape)
    source = _from_numpy(joined)
    if joined.shape != array.shape:
        source.attributes = (source.attributes or {}) | {"shard": shard}
    return source


def snapshot_source_of(tensor: Any) -> Source:
    """For a dump, after which the caller may do anything with the tensor.

    We must hold a JAX array on a GPU until it has been copied, and JAX refuses to donate an array that is held. So
    JAX itself makes the snapshot, in its own stream's order, and we hold that.
    """
    if is_jax_array(tensor) and _is_on_cuda(tensor):
        tensor = tensor.copy()
    return source_of(tensor)


def _is_on_cuda(tensor: Any) -> bool:
    try:
        return tensor.__dlpack_device__()[0] in CUDA_DEVICES
    except (AttributeError, BufferError, RuntimeError, TypeError):  # `source_of` finds another way, or explains.
        return False


def source_of(tensor: Any) -> Source:
    """Raises TypeError or ValueError, saying what it is, for what cannot be dumped."""
    if isinstance(tensor, np.ndarray | np.generic | int | float | complex):
        return _from_numpy(tensor)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        from ringdump._torch.tensors import from_torch

        return from_torch(tensor)
    if not hasattr(tensor, "__dlpack__") and not is_jax_array(tensor):
        raise TypeError(f"a {type(tensor).__name__} is neither a NumPy array nor a DLPack tensor")
    try:
        return _from_jax(tensor) if is_jax_array(tensor) else from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"it cannot be exported: {error}") from error
