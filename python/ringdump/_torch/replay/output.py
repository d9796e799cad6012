"""The run that a replay writes. It is the only one that a replay may change."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ringdump import _open_dumpers
from ringdump._dumper import Dumper
from ringdump._reader import Run
from ringdump._torch import compat
from ringdump._torch.replay.storage import SavedStep, saved_steps

_OWN_FOLDER = "replay"
_SOURCE = "replay_of"  # engine/format/replays.h describes this attachment.


def _is_run(folder: Path) -> bool:
    return any(folder.glob("rank-[0-9]*"))


def _has_only_replays_of(run: Run, other: Run) -> bool:
    """A saved step is known by the time at which it was saved, which stays the same if its run is moved."""
    sources = [event for event in other.events() if (event["event"], event.get("name")) == ("attachment", _SOURCE)]
    if not sources:
        return not other.status()["records"]
    times = saved_steps(run).values()
    for event in sources:
        source = json.loads(other.attachment(_SOURCE, rank=event["rank"], attempt=event["attempt"]))
        if isinstance(source, dict) and source.get("time_ns") in times:
            return True
    return False


def choose_folder(run: Run, output: str | None) -> str:
    own = Path(run.path, _OWN_FOLDER)
    folder = Path(os.path.abspath(output)) if output else own
    if folder == own and own.is_symlink():
        raise ValueError(f"{str(own)!r} is a symbolic link, and no link in a run is followed: give output=")
    real, real_run = folder.resolve(), Path(run.path).resolve()
    if real == real_run:
        raise ValueError("a replay needs a folder of its own, and output is the run itself")
    if real != real_run / _OWN_FOLDER:
        if real.name == _OWN_FOLDER and _is_run(real.parent):
            raise ValueError(f"output {str(folder)!r} is where the replays of another run go: give a new folder")
        if _is_run(real) and not _has_only_replays_of(run, Run(real)):
            raise ValueError(f"output {str(folder)!r} holds another run, which a replay would hide: give a new folder")
    return str(folder)


def name_source(dumper: Dumper, saved: SavedStep) -> None:
    dumper.attach(_SOURCE, json.dumps({"attempt": saved.attempt, "time_ns": saved.time_ns}), "application/json")


@contextmanager
def unseen_by_other_dumpers() -> Iterator[None]:
    """The job's dumpers may still be open, even on the same model. What this thread does now is none of the job's."""
    with ExitStack() as undo:
        for tracker in _open_dumpers.trackers():
            if not tracker.paused:
                tracker.pause()
                undo.callback(tracker.resume)
            tracker.core.mute(True)
            undo.callback(tracker.core.mute, False)
        undo.enter_context(compat.without_modes())
        undo.enter_context(_open_dumpers.replaying())
        yield
