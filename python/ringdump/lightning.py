"""A callback for Lightning."""

from typing import Any

from lightning.pytorch import Callback

from ringdump._torch.training import TrainingDump

__all__ = ["DumpCallback"]


class DumpCallback(TrainingDump, Callback):
    """`Trainer(callbacks=[DumpCallback("runs/a")])`, with the arguments of `ringdump.attach`.

    Steps are the Trainer's `global_step`. `dumper` is the Dumper, and after training `summary` is its Summary.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._options = {"rank": trainer.global_rank, **self._options}  # Lightning's own launcher sets no RANK.
        self._start(pl_module).reduction.is_told_of_end = True  # training_step need not call the module itself.

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._begin_step(trainer.global_step)

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        if self._attachment is not None:
            self._attachment.reduction.finish()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._end_step()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()
