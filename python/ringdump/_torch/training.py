"""What the callbacks of training frameworks share."""

from collections.abc import Callable
from typing import Any

import torch

from ringdump._dumper import Dumper, Summary
from ringdump._guard import describe
from ringdump._options import StrPath
from ringdump._torch import compat
from ringdump._torch.job import Job
from ringdump._torch.opening import open_attached
from ringdump._torch.optimizers import optimizers_in
from ringdump._torch.tensors import flatten
from ringdump._warnings import warn


class TrainingDump:
    """Dumps during training steps only, so that evaluation adds no calls to the step before it."""

    def __init__(self, path: "StrPath | None" = None, **options: Any) -> None:
        super().__init__()
        self._path, self._options = path, options
        self._job: Job | None = None
        self.dumper: Dumper | None = None
        self.summary: Summary | None = None

    def guard(self, work: Callable[..., object], *arguments: object) -> None:
        """Do `work(job, *arguments)`, if there is a run."""
        if (job := self._job) is not None:
            job.guard(work, job, *arguments)

    def _start(self, model: torch.nn.Module, **defaults: Any) -> None:
        """A mistake in the arguments raises here, before training begins."""
        self._stop()
        options: dict[str, Any] = dict(defaults, producer="callback", finds_optimizers=True) | self._options
        self.dumper, self._job, _ = open_attached(model, self._path, **options)
        self._job.scalars.finds_loss = False
        self._job.tracker.pause()

    def _stop(self) -> None:
        job, self._job = self._job, None
        if job is not None and self.dumper is not None:
            self.summary = compat.guard(_incomplete, self.dumper.close)  # The model has yet to be saved.


def _incomplete(error: Exception) -> None:
    warn(f"the dump is incomplete: {error if isinstance(error, OSError) else describe(error)}")


def follow_optimizers(job: Job, optimizers: list[object]) -> None:
    """Otherwise each is known only from its first update on."""
    for optimizer in optimizers_in([item for item in optimizers if isinstance(item, torch.optim.Optimizer)]):
        job.optimizers.follows(optimizer)


def begin_step(job: Job, step: int) -> None:
    """A `training_step` need not call the model itself."""
    job.tracker.resume()
    job.tracker.step_by_hand(step)
    for attachment in job.attachments:
        attachment.begin_parts()


def end_step(job: Job) -> None:
    job.tracker.pause()
    job.tell("step_rests", None)


def record_batch(job: Job, batch: object) -> None:
    """Each tensor has a name such as "batch.input_ids"."""
    job.tracker.resume()
    for path, tensor in flatten(batch, "batch"):
        job.tracker.explicit_tap(path).hook(-1, 0, tensor.detach())


def record_loss(job: Job, loss: object, attributes: dict[str, Any] | None = None) -> None:
    label = job.tracker.attributes(attributes) if attributes else 0
    for _, tensor in flatten(loss):
        job.scalars.record_loss(tensor, label)
