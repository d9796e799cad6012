"""What the callbacks of training frameworks share."""

from typing import Any

import torch

from ringdump._dumper import Dumper, Summary
from ringdump._model import open_attached
from ringdump._options import StrPath
from ringdump._torch.model import Attachment
from ringdump._torch.tensors import flatten
from ringdump._warnings import warn


class TrainingDump:
    """Dumps during training steps only, so that evaluation adds no calls to the step before it."""

    def __init__(self, path: "StrPath | None" = None, **options: Any) -> None:
        super().__init__()
        self._path, self._options = path, options
        self._attachment: Attachment | None = None
        self.dumper: Dumper | None = None
        self.summary: Summary | None = None

    def _start(self, model: torch.nn.Module, **defaults: Any) -> Attachment:
        self._stop()
        self.dumper, self._attachment = open_attached(
            model, self._path, finds_optimizers=True, **(defaults | self._options)
        )
        self._attachment.tracker.pause()
        return self._attachment

    def _begin_step(self, step: int) -> None:
        if self._attachment is not None:
            self._attachment.tracker.resume()
            self._attachment.tracker.step_by_hand(step)
            self._attachment.enter()

    def _record(self, name: str, value: object, **attributes: Any) -> None:
        """Dump each tensor in `value`, under a name such as "batch.input_ids"."""
        if self._attachment is None:
            return
        tracker = self._attachment.tracker
        with tracker.unless_closed():
            label = tracker.attributes(attributes) if attributes else 0
            for path, tensor in flatten(value, name):
                tracker.explicit_tap(path).hook(-1, 0, tensor.detach(), label)

    def _pause(self) -> None:
        if self._attachment is not None:
            self._attachment.tracker.pause()

    def _end_step(self) -> None:
        self._pause()
        if self._attachment is not None:
            self._attachment.end_step()

    def _stop(self) -> None:
        attachment, self._attachment = self._attachment, None
        try:
            if attachment is not None and self.dumper is not None:
                self.summary = self.dumper.close()
        except OSError as error:  # The model has yet to be saved.
            warn(f"the dump is incomplete: {error}")
