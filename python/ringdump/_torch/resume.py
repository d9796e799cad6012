"""The number of a job's first training step. After a resume, it goes on from where the job's state was saved."""

import functools
from typing import Any

from torch import Tensor

from ringdump import _core
from ringdump._reader import Run
from ringdump._torch import compat
from ringdump._torch.model import Weight
from ringdump._torch.optimizers import Optimizers, tensors_of
from ringdump._torch.tensors import from_torch, lacks_values, value_of
from ringdump._tracker import Tracker

_MOST_WITNESSES = 8  # So many weights are hashed. A few may never move, so one would not do.
_MOST_WITNESS_BYTES = 64 << 20


class Resumption:
    def __init__(self, tracker: Tracker, folder: str | None, optimizers: Optimizers) -> None:
        self.tracker, self.folder, self.optimizers = tracker, folder, optimizers

    def earlier_records(self, **filters: Any) -> list[dict[str, Any]]:
        counters = self.tracker.core.counters()
        if self.folder is None or not counters["attempt"]:
            return []
        return Run(self.folder).records(rank=counters["rank"], attempt="all", **filters)

    @functools.cached_property
    def earlier_attempt_had_updates(self) -> bool:
        return bool(self.earlier_records(kind="rate", step="last"))

    def first_step(self) -> int:
        """The weights are the better witness. Plain SGD keeps no count, and no count has a scaler's skipped steps."""
        count = self.step_by_counts()
        found = self.tracker.guard(self.step_by_weights, count)
        return count if found is None else found

    def step_by_counts(self) -> int:
        """This waits for a device, once, if a count is kept there."""
        if engines := [model.engine for model in self.optimizers.models if model.engine is not None]:
            return engines[0].steps_taken()
        counts = [0]
        for optimizer in self.optimizers.live():
            states = list(getattr(optimizer, "state", {}).values())
            for holder in (*getattr(optimizer, "param_groups", ()), *states):
                count = holder.get("step") if isinstance(holder, dict) else None
                if isinstance(count, int | float) or (isinstance(count, Tensor) and count.numel() == 1):
                    counts.append(int(compat.local_part(count)))
        return max(counts)

    def witnesses(self) -> list[tuple[Weight, Tensor]]:
        found = {}
        for optimizer in self.optimizers.live():
            tensors = tensors_of(optimizer)
            holding = self.optimizers.holding(optimizer, tensors)
            for weight, tensor in zip(holding.weights, map(compat.local_part, tensors), strict=True):
                is_own = weight is not None and id(tensor) not in holding.masters and not lacks_values(tensor)
                if is_own and weight is not None and 0 < tensor.nbytes <= _MOST_WITNESS_BYTES:
                    found[weight.model_name, weight.name] = weight, tensor
        ordered = [found[key] for key in sorted(found)]
        return ordered[:: max(1, -(-len(ordered) // _MOST_WITNESSES))]

    def step_by_weights(self, least: int) -> int | None:
        """The earliest step that an earlier attempt began with just these weights. Those that are all NaN stay so."""
        if not self.tracker.core.counters()["attempt"]:
            return None
        steps: set[int] | None = None
        for weight, tensor in self.witnesses():
            # The first witness narrows the search to a few steps.
            among = None if steps is None else sorted(steps | {step - 1 for step in steps if step})
            name = "".join(f"[{letter}]" if letter in "*?[" else letter for letter in weight.name)
            records = self.earlier_records(name=name, model=weight.model_name, kind="updated_param", step=among)
            if not records:
                continue
            with compat.unseen():
                on_host = value_of(tensor).tensor.detach().cpu().contiguous()
            wanted = f"{_core.content_hash(from_torch(on_host).memory):016x}"
            alike = {_step_begun_with(record) for record in records if record["stats"]["hash"] == wanted}
            steps = {step for step in alike if step >= least} or alike if steps is None else steps & alike
            if not steps:
                return None
            steps = set(sorted(steps)[:1000])
        return min(steps) if steps else None


def _step_begun_with(record: dict[str, Any]) -> int:
    return int(record["step"] + (record.get("attributes", {}).get("update") != "initial"))
