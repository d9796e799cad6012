"""A callback for the Hugging Face Trainer."""

from typing import Any

from transformers import TrainerCallback

from ringdump._torch.training import TrainingDump

__all__ = ["DumpCallback"]


class DumpCallback(TrainingDump, TrainerCallback):
    """`Trainer(..., callbacks=[DumpCallback("runs/a")])`, with the arguments of `ringdump.attach`.

    Steps are the Trainer's `global_step`. `dumper` is the Dumper, and after training `summary` is its Summary.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start(kwargs["model"])

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_step(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_step()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
