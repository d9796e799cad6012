"""Whether a replay gave the failure again, by the hashes of its records and of the original run's."""

from collections import defaultdict
from typing import NamedTuple

from ringdump._reader import Record, Run
from ringdump._torch.replay.storage import SavedStep

COMPUTED_KINDS = ("input", "output", "grad_input", "grad_output", "param_grad")


class Comparison(NamedTuple):
    equal: int  # So many records have the same hash in both.
    difference: str | None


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
    named = [record for record in originals if _tap(record) in taps and record["kind"] not in ("rate", "grad_norm")]
    return [record for record in named if not _is_finite(record)][:1] or named


def compare(run: Run, saved: SavedStep, replayed: list[Record]) -> Comparison:
    originals = run.records(step=saved.step, rank=saved.rank, attempt=saved.attempt)
    is_reduced = saved.description["is_reduced"]
    # Calls do not pair up, since a replay may lack some of the step's.
    hashes_in_run: dict[object, set[object]] = defaultdict(set)
    for record in filter(_is_of_module, originals):
        hashes_in_run[_key(record)] |= {_hash(record)} - {None}
    equal = 0
    for record in filter(_is_of_module, replayed):
        is_other_sum = record["kind"] == "param_grad" and (is_reduced or record["call"])
        if _hash(record) in hashes_in_run[_key(record)]:
            equal += 1
        elif hashes_in_run[_key(record)] and not is_other_sum:
            return Comparison(equal, f"{_in_words(record)} is the first record that differs")

    events = run.events(rank=saved.rank, attempt=saved.attempt)
    triggers = [event for event in events if (event["event"], event["first_step"]) == ("trigger", saved.step)]
    if not triggers and "updated_weights" not in saved.description:
        return Comparison(equal, "the trigger was for an earlier step, which had not been kept")
    hashes = set(map(_hash, replayed)) - {None}  # A tensor that was dumped by name is some operator's output here.
    for record in _trigger_records(triggers, originals):
        if is_reduced and record["kind"] == "param_grad":
            if _is_finite(record) or all(_is_finite(other) for other in replayed if _key(other) == _key(record)):
                return Comparison(equal, f"{_in_words(record)} fired as a sum over all ranks, so try another rank")
        elif _hash(record) in hashes:
            equal += not _is_of_module(record)
        else:
            return Comparison(equal, f"{_in_words(record)} fired the trigger, and no tensor of the replay equals it")
    return Comparison(equal, None)
