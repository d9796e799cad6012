"""A sign is one number about a weight, recorded as its optimizer is about to update it."""

from enum import IntEnum

import torch
from torch import Tensor

from ringdump import _core
from ringdump._torch.model import Weight
from ringdump._tracker import Attributes, Tracker


class Sign(IntEnum):
    """Each is an index of the kind `update`."""

    UNCLEARED = 3
    EVALUATION_MODE = 4
    OLD_COPY = 5
    USED_EXPERTS = 6
    STILL_FACTOR = 7


class Signs:
    """The records of one sign. A trainer pauses the dump while its optimizer steps, so these take no pause."""

    def __init__(self, tracker: Tracker, sign: Sign) -> None:
        self.tracker, self.sign = tracker, sign
        self.taps: dict[tuple[str, str], _core.Tap] = {}

    def are_wanted(self) -> bool:
        return self.tracker.graph_capture is None and self.tracker.own_tap.selected()

    def tap_of(self, weight: Weight) -> _core.Tap:
        key = weight.name, weight.model_name
        if key not in self.taps:
            self.taps[key] = self.tracker.core.tap(*key, weight.op_type, _core.KINDS["update"], self.sign, 0, 0)
        return self.taps[key]

    def record(self, weight: Weight, value: Tensor | int, attributes: Attributes = 0) -> None:
        if (tap := self.tap_of(weight)).selected():
            tap.hook(-1, 0, value if isinstance(value, Tensor) else torch.tensor(value, device="cpu"), attributes)
