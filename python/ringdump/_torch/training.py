"""What the callbacks of training frameworks share."""

from typing import Any

import torch

from ringdump._dumper import Dumper, Summary, warn
from ringdump._model import attach
from ringdump._options import StrPath
from ringdump._torch.model import Attachment


class TrainingDump:
    """Dumps during training steps only, so that evaluation adds no calls to the step before it."""

    def __init__(self, path: "StrPath | None" = None, **options: Any) -> None:
        super().__init__()
        self._path, self._options = path, options
        self._attachment: Attachment | None = None
        self.dumper: Dumper | None = None
        self.summary: Summary | None = None

    def _start(self, model: torch.nn.Module) -> Attachment:
        self._stop()
        self.dumper = attach(model, self._path, **self._options)
        assert isinstance(self.dumper._hooks, Attachment)
        self._attachment = self.dumper._hooks
        self._attachment.paused = True
        return self._attachment

    def _begin_step(self, step: int) -> None:
        if self._attachment is not None:
            self._attachment.paused = False
            self._attachment.dumper.step(step)
            self._attachment.enter()

    def _end_step(self) -> None:
        if self._attachment is not None:
            self._attachment.paused = True

    def _stop(self) -> None:
        attachment, self._attachment = self._attachment, None
        try:
            if attachment is not None:
                self.summary = attachment.dumper.close()
        except OSError as error:  # The model has yet to be saved.
            warn(f"the dump is incomplete: {error}")
