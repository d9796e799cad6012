"""A callback for the Hugging Face Trainer."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable
from typing import Any

from transformers import Trainer, TrainerCallback

from ringdump._torch.job import Job
from ringdump._torch.training import TrainingDump, begin_step, end_step, follow_optimizers, record_batch, record_loss
from ringdump._warnings import warn

__all__ = ["DumpCallback"]

_started: list["DumpCallback"] = []  # The Trainer tells no callback of an exception, so some may have been abandoned.


def _nothing() -> Any:
    return None


def _pause(job: Job) -> None:
    job.tracker.pause()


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

    The Trainer tells a callback nothing of a failure outside `training_step`. The run then stays open until training
    begins again with the same model or path, or until Python exits.
    """

    # An abandoned callback keeps none of these three alive.
    _model: Callable[[], Any] = staticmethod(_nothing)
    _trainer: Callable[[], Any] = staticmethod(_nothing)
    _recorded_step: Callable[[], Any] = staticmethod(_nothing)
    _state: Any = None  # The Trainer makes a new one for each call of `train`.
    _folder: str | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model, folder = kwargs["model"], None if self._path is None else os.path.realpath(self._path)
        for other in reversed(_started.copy()):
            if other._state is not state and (other._model() is model or other._folder == folder):
                other._stop()
        self._start(model)
        self._state, self._model, self._folder = state, weakref.ref(model), folder
        _started.append(self)
        self.guard(self._wrap_training_step)
        self.guard(follow_optimizers, [kwargs.get("optimizer")])

    def _wrap_training_step(self, job: Job) -> None:
        if (trainer := _calling_trainer()) is None:
            warn("the callback was not called by a Trainer, so the batch and the loss are not dumped")
            return
        training_step = trainer.training_step

        @functools.wraps(training_step)
        def recorded_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if self._recorded_step() is not recorded_step:  # It is left over, beneath another callback's wrapper.
                return training_step(model, inputs, *args, **kwargs)
            try:
                self.guard(record_batch, inputs)
                loss = training_step(model, inputs, *args, **kwargs)
                self.guard(record_loss, loss, {"logged_step_offset": 1})
            except BaseException:
                self._stop()
                raise
            self.guard(_pause)  # If training is interrupted now, later calls of the model do not join this step.
            return loss

        vars(recorded_step)["replaced"] = vars(trainer).get("training_step")
        self._trainer, self._recorded_step = weakref.ref(trainer), weakref.ref(recorded_step)
        trainer.training_step = recorded_step

    def _stop(self) -> None:
        trainer, recorded_step = self._trainer(), self._recorded_step()
        if trainer is not None and trainer.training_step is recorded_step:
            del trainer.training_step
            if recorded_step.replaced is not None:
                trainer.training_step = recorded_step.replaced
        if self in _started:
            _started.remove(self)
        self._state, self._model, self._trainer, self._recorded_step = None, _nothing, _nothing, _nothing
        super()._stop()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.guard(begin_step, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.guard(end_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
