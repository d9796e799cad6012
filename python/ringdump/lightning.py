"""A callback for Lightning."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback

from ringdump._torch import compat
from ringdump._torch.job import Job
from ringdump._torch.training import TrainingDump, begin_step, end_step, follow_optimizers, record_batch, record_loss

__all__ = ["DumpCallback"]


def _follow_parts(job: Job) -> None:
    """`training_step` need not call the module itself."""
    job.attachments[0].expect_parts()


def _begin_step(job: Job, trainer: Any) -> None:
    begin_step(job, compat.iteration_of_lightning(trainer) if len(trainer.optimizers) > 1 else trainer.global_step)


class DumpCallback(TrainingDump, Callback):
    """`Trainer(callbacks=[DumpCallback("runs/a")])`, with the arguments of `ringdump.attach`.

    Steps are the Trainer's `global_step`, or its iterations if it has several optimizers. Each
    batch and its loss are dumped too, as `batch` and `loss`.
    `dumper` is the Dumper, and after training `summary` is its Summary.

    Under manual optimization, `loss` is each loss of `manual_backward`. A module whose `training_step` calls only its
    children has no input or output of its own.
    """

    _has_loss = False

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning's own launcher sets no RANK, and not every strategy uses torch.distributed.
        place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        self._start(pl_module, **({} if "rank" in self._options else place))
        self.guard(_follow_parts)
        self.guard(follow_optimizers, trainer.optimizers)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._has_loss = False
        self.guard(_begin_step, trainer)
        self.guard(record_batch, batch)

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        self._has_loss = True
        self.guard(record_loss, loss)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not self._has_loss:
            self.guard(record_loss, outputs.get("loss") if isinstance(outputs, Mapping) else outputs)
        self.guard(end_step)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()
