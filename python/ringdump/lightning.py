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
        attachment = self._start(pl_module)
        if attachment.leave_handle is not None:  # training_step need not call the module itself.
            attachment.leave_handle.remove()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._begin_step(trainer.global_step)

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        if self._attachment is not None and self._attachment.leave_handle is not None:
            self._attachment.dump_gradients()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._end_step()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()
