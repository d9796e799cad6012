"""Whether a replay gave the failure again, by the hashes of its records and of the original run's.

A replay is eager, and compiled code rounds otherwise. So where the run was compiled, their statistics need only agree.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from ringdump._reader import Record, Run
from ringdump._torch.replay.storage import SavedStep

COMPUTED_KINDS = ("input", "output", "grad_input", "grad_output", "param_grad")
# How far the L2 norms of compiled and eager results may part. Each is several times the rounding of TF32 or of bf16.
_ROUNDING, _ROUNDING_OF_16_BITS = 2e-3, 3e-2


class Comparison(NamedTuple):
    equal: int  # So many records have the same hash in both.
    close: int  # So many others agree in their statistics.
    difference: str | None

    @property
    def agreeing(self) -> int:
        return self.equal + self.close


def _tap(entry: Record) -> tuple[object, ...]:
    return tuple(entry.get(key) for key in ("name", "kind", "index"))


def _key(record: Record) -> tuple[object, ...]:
    return record["model"], *_tap(record)


def _hash(record: Record) -> object:
    return record.get("stats", {}).get("hash")


def _is_finite(record: Record) -> bool:
    return not any(record.get("stats", {}).get(count) for count in ("nan", "pos_inf", "neg_inf"))


def _in_words(record: Record) -> str:
    call = f", call {record['call']}" if record["call"] else ""
    return f"{record['name']} ({record['kind']}{call})"


def _is_of_module(record: Record) -> bool:
    return record["kind"] in COMPUTED_KINDS and "operator" not in record.get("attributes", {})


def _trigger_records(triggers: list[Record], originals: list[Record]) -> list[Record]:
    """The first non-finite record of the tap that fired, or else all of that tap's records."""
    taps = set(map(_tap, triggers))
    # A rate is given to the replay, and a norm follows from gradients that are compared.
    of_updates = ("rate", "grad_norm", "clip")
    named = [record for record in originals if _tap(record) in taps and record["kind"] not in of_updates]
    return [record for record in named if not _is_finite(record)][:1] or named


def _is_close(ours: Record, theirs: Record, rounding: float) -> bool:
    """Fused code may spread a NaN over other elements, so those are not counted."""
    if ours["shape"] != theirs["shape"] or "stats" not in ours or "stats" not in theirs:
        return False
    if not _is_finite(ours) or not _is_finite(theirs):
        return _is_finite(ours) == _is_finite(theirs)
    return math.isclose(ours["stats"]["l2"] or 0, theirs["stats"]["l2"] or 0, rel_tol=rounding)


class _Count:
    def __init__(self, saved: SavedStep, originals: list[Record]) -> None:
        self.equal = self.close = 0
        self.is_compiled = saved.description.get("is_compiled", False)
        has_halves = any(record["dtype"] in ("F16", "BF16") for record in originals)
        self.rounding = _ROUNDING_OF_16_BITS if has_halves else _ROUNDING

    def finds(self, record: Record, others: list[Record], counts: bool = True) -> bool:
        if _hash(record) is not None and _hash(record) in map(_hash, others):
            self.equal += counts
            return True
        is_close = self.is_compiled and any(_is_close(record, other, self.rounding) for other in others)
        self.close += counts and is_close
        return is_close

    def result(self, difference: str | None) -> Comparison:
        return Comparison(self.equal, self.close, difference)


def compare(run: Run, saved: SavedStep, replayed: list[Record]) -> Comparison:
    originals = run.records(step=saved.step, rank=saved.rank, attempt=saved.attempt)
    is_reduced, count = saved.description["is_reduced"], _Count(saved, originals)
    # Calls do not pair up, since a replay may lack some of the step's.
    in_run: dict[object, list[Record]] = defaultdict(list)
    for record in filter(_is_of_module, originals):
        in_run[_key(record)] += [record] if _hash(record) is not None else []
    for record in filter(_is_of_module, replayed):
        # A gradient that the model cancels is all rounding, so compiled code need not come close to it.
        is_other_sum = record["kind"] == "param_grad" and (is_reduced or record["call"] or count.is_compiled)
        if in_run[_key(record)] and not count.finds(record, in_run[_key(record)]) and not is_other_sum:
            return count.result(f"{_in_words(record)} is the first record that differs")

    events = run.events(rank=None if saved.wholes else saved.rank, attempt=saved.attempt)
    triggers = [event for event in events if (event["event"], event["first_step"]) == ("trigger", saved.step)]
    if not triggers and "updated_weights" not in saved.description:
        return count.result("the trigger was for an earlier step, which had not been kept")
    # A rank may have saved its step for the sake of another, whose records then show what fired.
    own = [trigger for trigger in triggers if trigger["rank"] == saved.rank]
    if triggers and not own:
        own = triggers[:1]
        originals = run.records(step=saved.step, rank=own[0]["rank"], attempt=saved.attempt)
    for record in _trigger_records(own, originals):
        namesakes = [other for other in replayed if _key(other) == _key(record)]
        if is_reduced and record["kind"] == "param_grad":
            if _is_finite(record) or all(map(_is_finite, namesakes)):
                return count.result(f"{_in_words(record)} fired as a sum over all ranks, so try another rank")
        # A tensor that was dumped by name is some operator's output here.
        elif not count.finds(
            record, namesakes if count.is_compiled and namesakes else replayed, not _is_of_module(record)
        ):
            return count.result(f"{_in_words(record)} fired the trigger, and no tensor of the replay equals it")
    return count.result(None)
