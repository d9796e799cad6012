"""A saved step in a run: one attachment of JSON, and its tensors' bytes in further attachments.

They are not records, so no answer takes them for something that the step computed.
"""

import json
import re
from typing import Any

import torch
from torch import Tensor

from ringdump import _core
from ringdump._reader import Run
from ringdump._torch.replay.settings import random_states_as_json
from ringdump._torch.replay.values import Json, constant_name, torch_constant

_VERSION = 1
_PIECE_BYTES = 64 << 20
_NAME = re.compile(r"replay/(\d+)")

Kept = tuple[Tensor, tuple[int, ...]]  # A tensor's values, and the strides that the step saw it with.


def _bytes_of(tensor: Tensor) -> Tensor:
    if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_quantized:
        raise TypeError(f"it has a {type(tensor).__name__} that is sharded, sparse or quantized")
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor)
    return flat.view(torch.uint8)


def write(core: _core.Dumper, description: Json, tensors: list[Kept]) -> None:
    """The JSON comes last, so a step that is listed is whole."""
    name = f"replay/{description['step']}"
    table: list[Json] = []
    pending = bytearray()
    offset = pieces = 0

    def write_piece() -> None:
        nonlocal pieces
        core.attach(f"{name}/{pieces}", "application/octet-stream", bytes(pending[:_PIECE_BYTES]))
        del pending[:_PIECE_BYTES]
        pieces += 1

    for tensor, strides in tensors:
        form = {"dtype": constant_name(tensor.dtype), "shape": list(tensor.shape), "strides": list(strides)}
        table.append(form | {"device": str(tensor.device), "offset": offset})
        pending += _bytes_of(tensor).numpy().data
        offset += tensor.nbytes
        while len(pending) >= _PIECE_BYTES:
            write_piece()
    write_piece()
    whole = description | {"version": _VERSION, "tensors": table, "pieces": pieces}
    core.attach(name, "application/json", json.dumps(whole, default=random_states_as_json).encode())


def saved_steps(run: Run) -> list[tuple[int, int, int]]:
    """The rank, attempt and step of each."""
    attachments = [event for event in run.events() if event["event"] == "attachment"]
    matches = [(event, _NAME.fullmatch(event["name"])) for event in attachments]
    return [(event["rank"], event["attempt"], int(match[1])) for event, match in matches if match]


class SavedStep:
    def __init__(self, run: Run, rank: int, attempt: int, step: int) -> None:
        self.rank, self.attempt, self.step = rank, attempt, step
        self.description: Any = json.loads(run.attachment(f"replay/{step}", rank=rank, attempt=attempt))
        if self.description["version"] > _VERSION:
            raise ValueError(f"step {step} was saved by a later release of ringdump, which it needs for a replay")
        self.data = bytearray()
        for piece in range(self.description["pieces"]):
            self.data += run.attachment(f"replay/{step}/{piece}", rank=rank, attempt=attempt)
        for device in {torch.device(form["device"]) for form in self.description["tensors"]}:
            if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
                raise ValueError(f"step {step} ran on {device}, which this process does not have")

    def shape_of(self, number: int) -> list[int]:
        return list(self.description["tensors"][number]["shape"])

    def tensor(self, number: int) -> Tensor:
        """A new copy. It has the strides of the original, since they decide the order of sums."""
        form = self.description["tensors"][number]
        shape, strides, dtype = form["shape"], form["strides"], torch_constant(form["dtype"])
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=form["device"])
        if tensor.numel():
            data = self.data[form["offset"] : form["offset"] + tensor.nbytes]
            values = torch.frombuffer(data, dtype=torch.uint8).view(dtype).view(shape)
            unexpanded = tuple(slice(None) if stride else slice(1) for stride in strides)
            tensor[unexpanded].copy_(values[unexpanded])
        return tensor
