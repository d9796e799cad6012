"""A saved step in a run: one attachment of JSON, and its tensors' bytes in further attachments.

They are not records, so no answer takes them for something that the step computed. A job that is killed while it
saves leaves the pieces so far, as .attachment files that no event names.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ringdump import _core
from ringdump._reader import Run
from ringdump._torch.replay.allowed import MOST_ELEMENTS, RefusedError, check_view, torch_constant
from ringdump._torch.replay.devices import Devices, device_named, gpu_names
from ringdump._torch.replay.form import check_description
from ringdump._torch.replay.settings import random_states_as_json
from ringdump._torch.replay.values import Json, constant_name, printable

_VERSION = 2  # It adds shards. A step without any keeps version 1, which earlier releases can replay.
_PIECE_BYTES = 64 << 20
_NAME = re.compile(r"replay/(0|[1-9][0-9]{0,18})")
_NOT_STORED = "an attachment was not stored: "

Kept = tuple[Tensor, tuple[int, ...]]  # A tensor's values, and the strides that the step saw it with.
Place = tuple[int, int, int]  # The rank, attempt and step.


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_quantized


def _bytes_of(tensor: Tensor) -> Tensor:
    if not _is_plain(tensor):
        raise TypeError(f"it has a {type(tensor).__name__} that is sharded, sparse or quantized")
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor)
    return flat.view(torch.uint8)


def _attachments(name: str, description: Json, tensors: list[Kept]) -> Iterator[tuple[str, str, bytes]]:
    table: list[Json] = []
    pending = bytearray()
    offset = pieces = 0

    def take_piece() -> tuple[str, str, bytes]:
        nonlocal pieces
        piece = f"{name}/{pieces}", "application/octet-stream", bytes(pending[:_PIECE_BYTES])
        del pending[:_PIECE_BYTES]
        pieces += 1
        return piece

    for tensor, strides in tensors:
        form = {"dtype": constant_name(tensor.dtype), "shape": list(tensor.shape), "strides": list(strides)}
        table.append(form | {"device": str(tensor.device), "offset": offset})
        pending += _bytes_of(tensor).numpy().data
        offset += tensor.nbytes
        while len(pending) >= _PIECE_BYTES:
            yield take_piece()
    yield take_piece()
    whole = description | {"version": _VERSION if description.get("shards") else 1, "tensors": table, "pieces": pieces}
    whole["gpu_names"] = gpu_names(tensor.device for tensor, _ in tensors)
    yield name, "application/json", json.dumps(whole, default=random_states_as_json).encode()


def write(core: _core.Dumper, description: Json, tensors: list[Kept]) -> None:
    """All of the step is stored, or none of it and a warning that says why.

    The JSON comes last, so even after a crash a step that is listed is whole.
    """
    name = f"replay/{description['step']}"
    least_bytes = sum(tensor.nbytes for tensor, _ in tensors if _is_plain(tensor))
    core.attach_all(name, least_bytes, _attachments(name, description, tensors))


def _events_by_place(run: Run, kind: str) -> dict[Place, Json]:
    matches = [(event, _NAME.fullmatch(event.get("name", ""))) for event in run.events() if event["event"] == kind]
    return {(event["rank"], event["attempt"], int(match[1])): event for event, match in matches if match}


def saved_steps(run: Run) -> dict[Place, int]:
    """The time at which each was saved."""
    return {place: event["time_ns"] for place, event in _events_by_place(run, "attachment").items()}


def triggered_steps(run: Run, with_spikes: bool = True) -> set[Place]:
    triggers = (x for x in run.events() if x["event"] == "trigger" and (with_spikes or x.get("detail") != "spike"))
    return {(event["rank"], event["attempt"], event["first_step"]) for event in triggers}


def unsaved_steps(run: Run) -> dict[Place, str]:
    """Those that could not be stored, and why."""
    warnings = _events_by_place(run, "warning").items()
    return {place: printable(event["message"].removeprefix(_NOT_STORED)) for place, event in warnings}


@contextmanager
def refusing(step: int) -> Iterator[None]:
    """For work on what a run says, as against the step's own. Any failure there means that the step cannot be used."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, RefusedError) else f"what was saved is not valid ({error!r:.300})"
        raise ValueError(f"step {step} cannot be replayed: {reason}") from None


class SavedStep:
    def __init__(self, run: Run, place: Place, time_ns: int) -> None:
        self.rank, self.attempt, self.step = place
        name = f"replay/{self.step}"
        self.time_ns = time_ns
        self.wholes: dict[str, Tensor] = {}  # The weights that were joined from the ranks' shards, on the host.
        self.devices = Devices()
        read = partial(run.attachment, rank=self.rank, attempt=self.attempt)
        with refusing(self.step):
            self.description: Any = json.loads(read(name))
            if self.description["version"] > _VERSION:
                raise RefusedError("it was saved by a later release of ringdump")
            check_description(self.description)
            self.data = bytearray()
            for piece in range(self.description["pieces"]):
                self.data += read(f"{name}/{piece}")
            for form in self.description["tensors"]:
                self._check_tensor(form)

    def _check_tensor(self, form: Json) -> None:
        device_named(form["device"])
        check_view(form["shape"], form["strides"], 0, MOST_ELEMENTS)
        nbytes = math.prod(form["shape"]) * torch_constant(form["dtype"]).itemsize
        if not 0 <= form["offset"] <= len(self.data) - nbytes:
            raise RefusedError(
                f"a tensor of {nbytes} bytes at {form['offset']} is not within its {len(self.data)} bytes"
            )

    def choose_devices(self, weights: dict[str, Tensor]) -> None:
        """These are the weights of the model that was given."""
        used = [torch.device(form["device"]) for form in self.description["tensors"]]
        numbers = self.description["weights"].items()
        self.devices = Devices(used, [(used[number], weights[name].device) for name, number in numbers])

    def shape_of_weight(self, name: str) -> list[int]:
        own = self.description["tensors"][self.description["weights"][name]]
        return list(self.description.get("shards", {}).get(name, own)["shape"])

    def weight(self, name: str) -> Tensor:
        """A new copy of the whole."""
        number = self.description["weights"][name]
        if name not in self.wholes:
            return self.tensor(number)
        return self.wholes[name].to(self.devices.named(self.description["tensors"][number]["device"]), copy=True)

    def tensor(self, number: int, on_host: bool = False) -> Tensor:
        """A new copy. It has the strides of the original, since they decide the order of sums."""
        if not 0 <= number < len(self.description["tensors"]):
            raise RefusedError(f"it names the tensor {number}, which it does not have")
        form = self.description["tensors"][number]
        shape, strides, dtype = form["shape"], form["strides"], torch_constant(form["dtype"])
        device = "cpu" if on_host else self.devices.named(form["device"])
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        if tensor.numel():
            data = self.data[form["offset"] : form["offset"] + tensor.nbytes]
            values = torch.frombuffer(data, dtype=torch.uint8).view(dtype).view(shape)
            unexpanded = tuple(slice(None) if stride else slice(1) for stride in strides)
            tensor[unexpanded].copy_(values[unexpanded])
        return tensor
