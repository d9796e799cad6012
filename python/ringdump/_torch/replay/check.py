"""Whether a replay gave the failure again, by the hashes of its records and of the original run's.

A record whose hash differs may still agree in its statistics. That counts only if there is a reason for the replay to
round otherwise, since other random numbers or a changed model can give much the same statistics.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from ringdump._arrays import Record
from ringdump._reader import Run
from ringdump._torch.replay.storage import SavedStep

COMPUTED_KINDS = ("input", "output", "grad_input", "grad_output", "param_grad")
_GRADIENTS = ("grad_input", "grad_output", "param_grad")
# How far rounding may part two L2 norms. Each is several times the rounding of TF32 or of bf16.
_ROUNDING, _ROUNDING_OF_16_BITS = 2e-3, 3e-2
_COMPILED = "the run was compiled"
_OTHER_GPU = "the run had another model of GPU"
_ANY_ORDER = "a backward kernel may sum in any order"


class Comparison(NamedTuple):
    equal: int  # So many records have the same hash in both.
    close: int  # So many others agree in their statistics.
    difference: str | None
    reason: str | None  # Why the replay may round otherwise than the run.
    lacks_reason: bool  # The record that differs agrees in its statistics, so another replay may show that it varies.

    @property
    def agreeing(self) -> int:
        return self.equal + self.close


def _tap(entry: Record) -> tuple[object, ...]:
    return tuple(entry.get(key) for key in ("name", "kind", "index"))


def _key(record: Record) -> tuple[object, ...]:
    return record["model"], *_tap(record)


def _call(record: Record) -> tuple[object, ...]:
    return *_key(record), record["call"]


def _l2(record: Record) -> float:
    return float(record.get("stats", {}).get("l2") or 0)


def _hash(record: Record) -> object:
    return record.get("stats", {}).get("hash")


def _nonfinite(record: Record) -> int:
    return sum(record.get("stats", {}).get(count) or 0 for count in ("nan", "pos_inf", "neg_inf"))


def _is_finite(record: Record) -> bool:
    return not _nonfinite(record)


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


def _of_modules(records: list[Record]) -> dict[object, list[Record]]:
    by_key: dict[object, list[Record]] = defaultdict(list)
    for record in filter(_is_of_module, records):
        by_key[_key(record)] += [record] if _hash(record) is not None else []
    return by_key


def _partners(record: Record, in_run: list[Record], in_replay: list[Record]) -> list[Record]:
    """A replay may lack some of the step's calls, and then any of the run's may be this one."""
    if [other["call"] for other in in_run] != [other["call"] for other in in_replay]:
        return in_run
    return [other for other in in_run if other["call"] == record["call"]]


def _varying(replays: list[list[Record]]) -> set[tuple[object, ...]]:
    """The calls whose hashes differ between replays of one step, unless a generator that was not saved is why."""
    hashes: dict[tuple[object, ...], set[object]] = defaultdict(set)
    for record in (record for records in replays for record in records):
        hashes[_call(record)].add(_hash(record))
    varying = [record for record in replays[-1] if len(hashes[_call(record)]) > 1]
    return set() if varying and varying[0].get("attributes", {}).get("random") else set(map(_call, varying))


class _Count:
    """It meets the replay's records in order. Once there is a reason to round otherwise, it holds for the rest."""

    def __init__(self, saved: SavedStep, originals: list[Record], replays: list[list[Record]]) -> None:
        self.equal = self.close = 0
        self.reason: str | None = None
        if saved.description.get("is_compiled"):
            self.reason = _COMPILED
        elif saved.devices.has_other_model(saved.description.get("gpu_names", {})):
            self.reason = _OTHER_GPU
        self.lacks_reason = False
        self.varying = _varying(replays)
        has_halves = any(record["dtype"] in ("F16", "BF16") for record in originals)
        self.rounding = _ROUNDING_OF_16_BITS if has_halves else _ROUNDING
        gradients = [record for record in originals if record["kind"] == "param_grad" and _is_finite(record)]
        self.largest_gradient = max(map(_l2, gradients), default=0.0)

    def meet(self, ours: Record) -> None:
        if self.reason is None and _call(ours) in self.varying:
            self.reason = f"two replays differ from each other at {_in_words(ours)}"

    def is_close(self, ours: Record, theirs: Record) -> bool:
        """Another order of sums may overflow in other elements, but not in twice as many."""
        if ours["shape"] != theirs["shape"] or "stats" not in ours or "stats" not in theirs:
            return False
        if not _is_finite(ours) or not _is_finite(theirs):
            return math.isclose(_nonfinite(ours), _nonfinite(theirs), rel_tol=0.5)
        # A gradient that the model cancels is all rounding, as that of a bias before a norm is.
        noise = self.rounding * self.largest_gradient if ours["kind"] == "param_grad" else 0
        return math.isclose(_l2(ours), _l2(theirs), rel_tol=self.rounding, abs_tol=noise)

    def accepts_close(self, ours: Record) -> bool:
        self.meet(ours)
        if self.reason is None and ours["kind"] in _GRADIENTS:
            self.reason = _ANY_ORDER
        self.lacks_reason = self.reason is None
        return self.reason is not None

    def has_original(self, ours: Record, originals: list[Record]) -> bool:
        if _hash(ours) in map(_hash, originals):
            self.equal += 1
            return True
        is_close = any(self.is_close(ours, theirs) for theirs in originals) and self.accepts_close(ours)
        self.close += is_close
        return is_close

    def has_replayed(self, theirs: Record, replayed: list[Record]) -> bool:
        """A tensor that was dumped by name is some operator's output here. A module's has been counted already."""
        if _hash(theirs) is not None and _hash(theirs) in map(_hash, replayed):
            self.equal += not _is_of_module(theirs)
            return True
        candidates = [ours for ours in replayed if _key(ours) == _key(theirs)] or replayed
        is_close = any(self.is_close(ours, theirs) and self.accepts_close(ours) for ours in candidates)
        self.close += is_close and not _is_of_module(theirs)
        return is_close

    def result(self, difference: str | None) -> Comparison:
        return Comparison(self.equal, self.close, difference, self.reason, self.lacks_reason)


def compare(run: Run, saved: SavedStep, replays: list[list[Record]]) -> Comparison:
    """The last of the replays is judged. The others only show which records vary."""
    replayed, originals = replays[-1], run.records(step=saved.step, rank=saved.rank, attempt=saved.attempt)
    is_reduced, count = saved.description["is_reduced"], _Count(saved, originals, replays)
    in_run, in_replay = _of_modules(originals), _of_modules(replayed)
    for record in filter(_is_of_module, replayed):
        count.meet(record)
        partners = _partners(record, in_run[_key(record)], in_replay[_key(record)])
        is_other_sum = record["kind"] == "param_grad" and (is_reduced or record["call"] or count.reason == _COMPILED)
        if is_other_sum:
            count.equal += _hash(record) in map(_hash, partners)
        elif partners and not count.has_original(record, partners):
            return count.result(f"{_in_words(record)} is the first record that differs")
    if not any(record["kind"] == "param_grad" for record in originals) and "updated_weights" in saved.description:
        count.reason = count.reason or _ANY_ORDER  # Nothing shows that the update had the same gradients.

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
        if is_reduced and record["kind"] == "param_grad":
            namesakes = [other for other in replayed if _key(other) == _key(record)]
            if _is_finite(record) or all(map(_is_finite, namesakes)):
                return count.result(f"{_in_words(record)} fired as a sum over all ranks, so try another rank")
        elif not count.has_replayed(record, replayed):
            return count.result(f"{_in_words(record)} fired the trigger, and no tensor of the replay equals it")
    return count.result(None)
