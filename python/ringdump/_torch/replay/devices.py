"""Where a saved step's tensors go in this process, which need not have the GPUs that the job had."""

from collections.abc import Iterable
from typing import Any

import torch

from ringdump._torch.replay.allowed import RefusedError

_ACCELERATORS = ("cuda", "npu", "xpu")


def _package_of(device: torch.device) -> Any:
    return getattr(torch, device.type, None) if device.type in _ACCELERATORS else None


def _count_like(device: torch.device) -> int:
    package = _package_of(device)
    return 0 if package is None else int(package.device_count())


def device_named(text: str) -> torch.device:
    """The device as the job knew it. This process has one of its type."""
    device = torch.device(text)
    if device.type not in ("cpu", "meta") and not _count_like(device):
        raise RefusedError(f"it ran on {device}, which this process does not have")
    return device


def gpu_names(devices: Iterable[torch.device]) -> dict[str, str]:
    return {str(device): torch.cuda.get_device_name(device) for device in set(devices) if device.type == "cuda"}


class Devices:
    def __init__(self, used: Iterable[torch.device] = (), weights: Iterable[tuple[torch.device, torch.device]] = ()):
        """`weights` has the device of each weight in the job, and in the model that was given.

        A GPU follows its weights if the model has them on a GPU. Otherwise it stays, or else it is the current one.
        """
        self.targets: dict[torch.device, torch.device] = {}
        for theirs, ours in weights:
            if theirs.type == ours.type and _package_of(theirs):
                self.targets.setdefault(theirs, ours)
        for theirs in used:
            if _package_of(theirs):
                self.targets[theirs] = self.target_of(theirs)

    def target_of(self, device: torch.device) -> torch.device:
        if device in self.targets:
            return self.targets[device]
        if _package_of(device) is None or (device.index or 0) < _count_like(device):
            return device
        return torch.device(device.type, _package_of(device).current_device())

    def named(self, text: str) -> torch.device:
        return self.target_of(device_named(text))

    def gpu_indices(self) -> dict[int, int]:
        """For each GPU that the step used, the one that stands for it."""
        return {theirs.index: ours.index for theirs, ours in self.targets.items() if theirs.type == "cuda"}

    def has_other_model(self, names: dict[str, str]) -> bool:
        """Whether a GPU here is of another model than the job's, whose `gpu_names` these are."""
        gpus = [(names.get(str(theirs)), ours) for theirs, ours in self.targets.items() if theirs.type == "cuda"]
        return any(name not in (None, torch.cuda.get_device_name(ours)) for name, ours in gpus)
