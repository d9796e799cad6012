"""Memory that holds a tensor's logical value, and getting it through DLPack."""

from dataclasses import dataclass
from typing import Any

from ringdump import _core

CUDA_DEVICES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged.
_LEGACY_STREAM = 1  # DLPack's number for CUDA's legacy default stream.


class NoValuesError(ValueError):
    """The tensor has a shape and no values, so a hook that passes it over loses nothing."""


@dataclass
class Source:
    """What `Tap.put` takes, and the object that keeps its memory alive."""

    memory: object
    owner: object = None
    attributes: dict[str, Any] | None = None
    stream: int | None = None
    foreign_stream: bool = False  # The owner may free the memory without regard to `stream`.


def from_dlpack(tensor: Any, stream: int | None = None) -> Source:
    if _core.has_exchange(type(tensor)):
        return Source(memory=tensor, owner=tensor)
    if tensor.__dlpack_device__()[0] not in CUDA_DEVICES:
        return Source(memory=tensor.__dlpack__(), owner=tensor)
    if stream is None:  # CuPy and its like name their current stream. JAX has none that we could join.
        stream = getattr(tensor, "__cuda_array_interface__", {}).get("stream")
    chosen = stream or _LEGACY_STREAM
    return Source(memory=tensor.__dlpack__(stream=chosen), owner=tensor, stream=chosen, foreign_stream=stream is None)
