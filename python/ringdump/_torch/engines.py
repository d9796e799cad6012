"""Making one update of a DeepSpeed step, which may step the optimizer once for each flat tensor, or not at all."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ringdump._torch import compat
from ringdump._torch.compat import flat
from ringdump._torch.listening import note_unscaled
from ringdump._torch.model import Backward, Model, Observer, Update


@dataclass
class _Step:
    """One that is running."""

    groups: list[dict[str, Any]]  # Meanwhile, the optimizer has one at a time.
    holders_left: set[int]
    has_begun: bool = False


class Engines(Observer):
    def __init__(
        self,
        guard: Callable[..., Any],
        scaler_updates: Callable[[dict[int, list[Tensor]]], None],
        count_by_id: Callable[[set[int]], None],
    ) -> None:
        self.guard, self.scaler_updates, self.count_by_id = guard, scaler_updates, count_by_id
        self.engines: dict[Model, flat.Engine] = {}
        self.patches = ExitStack()
        self.patched: set[type] = set()
        self.step: _Step | None = None

    def follow(self, model: Model) -> None:
        if model.engine is None:
            return
        self.engines[model], wrapper = model.engine, model.engine.wrapper()
        if wrapper is not None and type(wrapper) not in self.patched:
            self.patched.add(type(wrapper))
            self.patches.enter_context(flat.patch_step(type(wrapper), self.telling_of_step))
            if (scaling := flat.patch_scaling(type(wrapper), self.noting_of_loss)) is not None:
                self.patches.enter_context(scaling)

    def model_gone(self, model: Model) -> None:
        self.engines.pop(model, None)

    def close(self) -> None:
        self.patches.close()

    def backward_ends(self, backward: Backward) -> None:
        for engine in self.engines.values() if backward.accumulates else ():
            engine.owes_gradients = engine.is_at_boundary()

    def noting_of_loss(self, scale: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(scale)
        @compat.entry
        def scale_and_note(wrapper: Any, value: Any) -> Any:
            scaled = scale(wrapper, value)
            self.guard(note_unscaled, value, scaled)
            return scaled

        return scale_and_note

    def telling_of_step(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        @compat.entry
        def step_and_tell(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
            if self.step is not None:  # A subclass calls the method that it overrides.
                return step(wrapper, *args, **kwargs)
            self.guard(self.begin, wrapper)
            try:
                result = step(wrapper, *args, **kwargs)
            finally:
                self.step = None
            self.guard(self.end, wrapper)
            return result

        return step_and_tell

    def engines_of(self, wrapper: object) -> list[flat.Engine]:
        return [engine for engine in self.engines.values() if engine.wrapper() is wrapper]

    def begin(self, wrapper: object) -> None:
        for engine in self.engines_of(wrapper):
            if (optimizer := engine.optimizer()) is not None:
                self.step = _Step(list(optimizer.param_groups), set(engine.holder_ids))

    def end(self, wrapper: object) -> None:
        engines, is_skipped = self.engines_of(wrapper), flat.has_overflowed(wrapper)
        for engine in engines:
            engine.owes_gradients = not (is_skipped and engine.has_scaler)
        for engine in engines[:1]:
            if engine.has_scaler:
                with compat.unseen():
                    flag = torch.tensor([float(is_skipped)], device="cpu")
                self.scaler_updates({id(engine.optimizer()): [flag]})
            elif is_skipped:
                self.count_by_id({id(engine.optimizer())})

    def describe(self, update: Update, step_keywords: dict[str, Any] | None) -> None:
        """Say which part of its step an update is. `step_keywords` is None as it ends."""
        if (step := self.step) is None:
            return
        update.groups, update.is_first = step.groups, not step.has_begun
        update.is_last = step.holders_left.issubset(update.holding.ids)
        if step_keywords is not None:
            update.factor = flat.factor_for_gradients(step_keywords)
        else:
            step.has_begun = True
            step.holders_left.difference_update(update.holding.ids)
