"""A callback for the Hugging Face Trainer."""

import functools
import inspect
import os
from typing import Any

from transformers import Trainer, TrainerCallback

from ringdump._torch.training import TrainingDump
from ringdump._warnings import warn

__all__ = ["DumpCallback"]

_started: list["DumpCallback"] = []  # The Trainer tells no callback of an exception, so some may have been abandoned.


def _calling_trainer() -> Any:
    """A callback is given neither the batch, nor the loss, nor the Trainer that has them."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
        frame = frame.f_back
    return None


class DumpCallback(TrainingDump, TrainerCallback):
    """`Trainer(..., callbacks=[DumpCallback("runs/a")])`, with the arguments of `ringdump.attach`.

    Steps are the Trainer's `global_step`. Each batch and its loss are dumped too, as `batch` and `loss`.
    `dumper` is the Dumper, and after training `summary` is its Summary.
    """

    _state: Any = None  # The Trainer makes a new one for each call of `train`.
    _model: Any = None
    _folder: str | None = None
    _trainer: Any = None
    _recorded_step: Any = None
    _own_training_step: Any = None  # What the trainer had as an attribute of the instance, if anything.

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model = kwargs["model"]
        for other in reversed(_started.copy()):
            if other._state is not state and (other._model is model or other._folder == self._resolve_folder()):
                other._stop()
        self._start(model)
        self._state, self._model, self._folder = state, model, self._resolve_folder()
        _started.append(self)
        if (trainer := _calling_trainer()) is None:
            warn("the callback was not called by a Trainer, so the batch and the loss are not dumped")
        else:
            self._wrap_training_step(trainer)

    def _resolve_folder(self) -> str | None:
        return None if self._path is None else os.path.realpath(self._path)

    def _wrap_training_step(self, trainer: Any) -> None:
        training_step = trainer.training_step

        @functools.wraps(training_step)
        def recorded_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if self._recorded_step is not recorded_step:  # It is left over, beneath another callback's wrapper.
                return training_step(model, inputs, *args, **kwargs)
            try:
                if self._attachment is not None:
                    self._attachment.tracker.resume()
                self._record("batch", inputs)
                loss = training_step(model, inputs, *args, **kwargs)
                self._record("loss", loss, logged_step_offset=1)
            except BaseException:
                self._stop()
                raise
            self._pause()  # If training is interrupted now, later calls of the model do not join this step.
            return loss

        self._trainer, self._own_training_step = trainer, vars(trainer).get("training_step")
        self._recorded_step = trainer.training_step = recorded_step

    def _stop(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer is not None and trainer.training_step is self._recorded_step:
            del trainer.training_step
            if self._own_training_step is not None:
                trainer.training_step = self._own_training_step
        if self in _started:
            _started.remove(self)
        self._state = self._model = self._recorded_step = None
        super()._stop()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_step(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_step()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
