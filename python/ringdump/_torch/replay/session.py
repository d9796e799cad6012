"""One replay from start to end: choosing the saved step, running it into a new run, and giving the answer."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from ringdump._answers import nan
from ringdump._arrays import Record
from ringdump._dumper import exception_text
from ringdump._options import SealedConfig
from ringdump._reader import Run
from ringdump._torch.compat import parameters_of, wrappers
from ringdump._torch.opening import open_attached
from ringdump._torch.replay import check, shards
from ringdump._torch.replay.forest import Forest, root_name
from ringdump._torch.replay.output import choose_folder, name_source, unseen_by_other_dumpers
from ringdump._torch.replay.player import Player, check_model
from ringdump._torch.replay.storage import Place, SavedStep, saved_steps, triggered_steps, unsaved_steps
from ringdump._torch.replay.values import printable
from ringdump._torch.tree import Tree, descendants, unwrap

_MOST_REPLAYS = 5  # A nondeterministic kernel may give the same result several times by chance.


class Outcome(NamedTuple):
    attempt: int
    notes: list[str]
    exception: str | None
    # Those that the update left otherwise than in the run, each with whether it is finite in both or in neither.
    other_weights: dict[str, bool]


def _why_none_is_saved(run: Run) -> str:
    events = run.events()
    if errors := [event["message"] for event in events if event["event"] == "error"]:
        return f"dumping had stopped: {printable(errors[-1])}"
    has_trigger = any(event["event"] == "trigger" for event in events)
    return "it was not attached with replay=True, or could not save" if has_trigger else "no trigger fired"


def _passed_over(run: Run, places: set[Place]) -> set[Place]:
    """Those that were saved for a spike, where a failure came after it."""
    failures = triggered_steps(run, with_spikes=False)
    passed: set[Place] = set()
    for _, attempt, spike in triggered_steps(run) - failures:
        failed = [place[2] for place in failures if place[1] == attempt]
        own = {place for place in places if place[1] == attempt}
        if failed and min(failed) > spike and any(place[2] > spike for place in own):
            passed |= {place for place in own if place[2] <= spike}
    return passed


def choose_step(run: Run, rank: int | None, step: int | None) -> SavedStep:
    """By default it is the latest attempt's first failure, on the rank of that step's first NaN; or else a spike."""
    saved, unsaved = saved_steps(run), unsaved_steps(run)
    passed = _passed_over(run, {*saved, *unsaved}) if step is None else set()

    def is_wanted(place: Place) -> bool:
        return rank in (None, place[0]) and step in (None, place[2]) and place not in passed

    wanted = list(filter(is_wanted, saved))
    choices = sorted({(place[0], place[2]) for place in saved})[:20]
    latest_attempt = max((place[1] for place in wanted), default=-1)
    # An earlier attempt's step is another failure, so it does not stand in for one that could not be saved.
    lost = [place for place in unsaved if is_wanted(place) and place[1] > latest_attempt]
    if lost and (step is None or not wanted):
        place = min(lost, key=lambda place: (-place[1], place[2], place[0]))
        others = f". The run has (rank, step) = {choices}" if choices else ""
        raise ValueError(f"step {place[2]} of {run.path!r} could not be saved for a replay: {unsaved[place]}{others}")
    if not saved:
        raise ValueError(f"{run.path!r} has no step saved for a replay: {_why_none_is_saved(run)}")
    if not wanted:
        raise ValueError(f"{run.path!r} has not saved that step: it has (rank, step) = {choices}")
    place = min(wanted, key=lambda place: (-place[1], place[2], place[0]))
    chosen = SavedStep(run, place, saved[place])
    before = *place[:2], place[2] - 1
    if chosen.description.get("shards"):  # Such a rank also saves the step before its trigger, for the others' sake.
        fired = triggered_steps(run).intersection(other for other in wanted if other[1] == place[1])
        place = min(fired, key=lambda place: (place[2], place[0]), default=place)
    elif chosen.description.get("has_bad_weights") and before in passed and before in saved:
        place = before  # The spike's update has spoiled them.
    ranks = {other[0]: other for other in wanted if other[1:] == place[1:]}
    if len(ranks) > 1 and (first := nan(run, step=place[2], kind=[*check.COMPUTED_KINDS, "loss", "tensor"])["first"]):
        place = ranks.get(first["rank"], place)
    if place != (chosen.rank, chosen.attempt, chosen.step):
        chosen = SavedStep(run, place, saved[place])
    shards.join(run, chosen)
    return chosen


def _names_of_models(saved: SavedStep) -> list[str]:
    return [saved.description["model_name"], *saved.description.get("other_models", ())]


def fit_models(saved: SavedStep, models: list[nn.Module]) -> Forest:
    """Each saved model gets the first of these that fits it. Raises ValueError if one gets none."""
    names, spare, forest = _names_of_models(saved), list({id(m): m for m in map(unwrap, models)}.values()), Forest({})
    for number, name in enumerate(names):
        root, misfits = root_name(number), []
        for position, model in enumerate(spare):
            forest.trees[root] = Tree(model)
            try:
                check_model(saved, root, forest)
            except ValueError as error:
                misfits.append(error)
            else:
                del spare[position]
                break
        else:
            if len(names) == 1 and misfits:
                raise misfits[0]
            listed = printable(", ".join(names))
            raise ValueError(
                f"step {saved.step} ran the models {listed}, and none that was given fits {printable(name)}"
            )
    return forest


def _other_weights(player: Player) -> dict[str, bool]:
    others = {}
    for name, number in player.saved.description.get("updated_weights", {}).items():
        pair = player.parameters[name].detach(), player.saved.tensor(number)
        if not torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in pair)):
            others[name] = torch.equal(*(tensor.isfinite().all() for tensor in pair))
    return others


def _uncompiled(forest: Forest) -> AbstractContextManager[Any]:
    """Only eager code shows its operators. The stance is left alone otherwise, as flex attention compiles by itself."""
    modules = (part for tree in forest.trees.values() if tree.root is not None for part in descendants(tree.root))
    return wrappers.eagerly() if any(map(wrappers.is_compiled, modules)) else nullcontext()


def run_step(
    saved: SavedStep,
    forest: Forest,
    optimizers: list[Optimizer],
    output: str,
    file_mode: int,
    stored_name: str | None,
) -> Outcome:
    options: dict[str, Any] = {"data": "stats", "rank": saved.rank, "world_size": saved.rank + 1, "operators": True}
    options |= {"config": SealedConfig(ringdump={}), "file_mode": file_mode, "ranks": [saved.rank]}
    with (
        unseen_by_other_dumpers(),
        _uncompiled(forest),
        shards.unsharded(forest),
        (player := Player(saved, forest, optimizers)).loaded(),
    ):
        (name, model), *others = zip(
            _names_of_models(saved), (tree.root for tree in forest.trees.values()), strict=True
        )
        dumper, job, _ = open_attached(
            model, output, capture=check.COMPUTED_KINDS, model_name=name, may_have_run_compiled=False, **options
        )
        with dumper:
            operators = job.operators
            assert operators is not None
            operators.records_every_input, operators.stored_name = True, stored_name
            try:
                for name, model in others:
                    job.attach(model, name)
                name_source(dumper, saved)
                dumper.step(saved.step)
                player.play(operators)
            except (OSError, ValueError):
                job.tracker.remove_hooks()  # Otherwise closing would warn of all that has not run.
                raise
        exception = None if player.error is None else exception_text(player.error).decode()
        return Outcome(dumper.summary().attempt, player.notes, exception, _other_weights(player))


def _difference(saved: SavedStep, outcome: Outcome, comparison: check.Comparison, has_nan: bool) -> str | None:
    expected = saved.description.get("exception")
    if comparison.difference is not None:
        return comparison.difference
    job_tested_for_nan = outcome.exception is None and has_nan and comparison.agreeing > 0
    if outcome.exception != expected and not job_tested_for_nan:
        return f"the run raised {expected or 'nothing'}, and the replay raised {outcome.exception or 'nothing'}"
    for name, is_as_finite in outcome.other_weights.items():
        if not is_as_finite or comparison.reason is None:
            return f"{name} differs after the update"
    if not comparison.agreeing and expected is None and "updated_weights" not in saved.description:
        return "the run has no hash of this step to compare with"
    return None


def replay(
    run: Run, saved: SavedStep, models: list[nn.Module], optimizers: list[Optimizer], output: str | None
) -> dict[str, Any]:
    forest = fit_models(saved, models)
    output, file_mode = choose_folder(run, output), run._file_mode()  # noqa: SLF001
    place: dict[str, Any] = {"rank": saved.rank, "step": saved.step}
    saved.choose_devices({name: tensor for name, _, tensor in forest.members(parameters_of)})

    replays: list[list[Record]] = []
    stored_name = None
    while len(replays) < _MOST_REPLAYS:
        outcome = run_step(saved, forest, optimizers, output, file_mode, stored_name)
        answer = nan(output, attempt=outcome.attempt, **place)
        replays.append(Run(output).records(attempt=outcome.attempt, **place))
        comparison = check.compare(run, saved, replays)
        if answer.get("origin") and stored_name is None:  # Once more, to store the inputs of that operator.
            stored_name = answer["origin"]["name"]
        elif not comparison.lacks_reason:
            break

    difference = _difference(saved, outcome, comparison, answer["verdict"] == "nonfinite")
    subject = f"Step {saved.step} of rank {saved.rank}"
    if difference is None:
        sentences = [f"{subject} was reproduced: {comparison.equal} records have the same hash as in the run."]
        if comparison.close:
            sentences.append(f"{comparison.close} more agree only in their statistics, as {comparison.reason}.")
        if (saved.rank, saved.attempt, saved.step) in triggered_steps(run) - triggered_steps(run, with_spikes=False):
            sentences.append(
                "It was saved for a spike. `ringdump check` names the cause, and the replay has each operator."
            )
        if outcome.other_weights:
            sentences.append("The update left the same weights non-finite, but not with the same bits.")
        if outcome.exception is not None:
            sentences.append(f"It raised {outcome.exception} again.")
        elif expected := saved.description.get("exception"):
            sentences.append(f"The job then raised {expected}, in code that is not replayed.")
    else:
        sentences = [f"{subject} was NOT reproduced: {difference}."]
        if saved.description.get("is_compiled"):
            sentences.append("The run was compiled, and the replay is not: Inductor draws other random numbers.")
        elif saved.devices.has_other_model(saved.description.get("gpu_names", {})):
            sentences.append("The run had another model of GPU, which may draw other random numbers.")
        answer["verdict"] = "incomplete" if answer["verdict"] == "finite" else answer["verdict"]
    answer["summary"] = [*map(printable, [*sentences, *saved.description["notes"], *outcome.notes]), *answer["summary"]]
    answer["reproduced"] = difference is None
    answer["replay"] = {
        "path": output,
        **place,
        "equal": comparison.equal,
        "close": comparison.close,
        "difference": difference,
    }
    return answer
