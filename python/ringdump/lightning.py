"""A callback for Lightning."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback

from ringdump._torch.training import TrainingDump

__all__ = ["DumpCallback"]


class DumpCallback(TrainingDump, Callback):
    """`Trainer(callbacks=[DumpCallback("runs/a")])`, with the arguments of `ringdump.attach`.

    Steps are the Trainer's `global_step`. Each batch and its loss are dumped too, as `batch` and `loss`.
    `dumper` is the Dumper, and after training `summary` is its Summary.
    """

    _backward_losses: Sequence[Any] = ()
    _has_loss = False

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning's own launcher sets no RANK, and not every strategy uses torch.distributed.
        place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
        attachment = self._start(pl_module, **({} if "rank" in self._options else place))
        # training_step need not call the module itself. The batch and the loss stand for its input and output.
        attachment.reduction.is_told_of_end = True
        attachment.coverage.root_is_optional = True
        if attachment.saver is not None:
            attachment.saver.follow_parts()

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._begin_step(trainer.global_step)
        self._record("batch", batch)
        self._backward_losses, self._has_loss = [], False

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        """The loss goes before its gradients, if this is the value that `training_step` returned."""
        is_scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
        if pl_module.automatic_optimization and not is_scaled:
            self._record("loss", loss)
            self._has_loss = True
        else:
            self._backward_losses = [*self._backward_losses, loss.detach()]

    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        if self._attachment is not None:
            self._attachment.reduction.finish()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        # The losses of the backward passes come second, since a loss scaler has multiplied them.
        returned = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        for loss in self._backward_losses if returned is None or self._has_loss else [returned]:
            self._record("loss", loss)
        self._backward_losses = []
        self._end_step()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        for loss in self._backward_losses:
            self._record("loss", loss)
        self._stop()
