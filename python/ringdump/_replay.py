"""The entry point for replaying a step. This module does not import torch."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ringdump._options import StrPath
from ringdump._reader import Run

if TYPE_CHECKING:
    import torch


def replay(
    path: StrPath,
    model: "torch.nn.Module | list[torch.nn.Module]",
    *,
    optimizer: "torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None" = None,
    output: StrPath | None = None,
    rank: int | None = None,
    step: int | None = None,
) -> dict[str, Any]:
    """Run again the step that `attach(..., replay=True)` saved at a trigger, and record every operator.

    Returns what `nan` gives for that step, and `reproduced`, which is True if the failure came back bit for bit, or
    within rounding where kernels need not give the same bits. The shards of an FSDP2 job are joined, so this needs only
    one process. If `model` is on a GPU, the step runs there.
    `model` is built as in the run. Its weights do not matter, and it is left as it was. It is a list if the step ran
    several. `optimizer` is needed only for one that is not in `torch.optim`. The new run goes to `output`, or else to
    the folder `replay` in `path`. `output` must hold no run, or only replays of this one.

    It writes only that run, with the mode of the job's files, and ignores RINGDUMP_CONFIG and the launcher's variables.
    The job's dumper may still be open. Let no other thread train meanwhile: the replay borrows the random states and
    the numeric settings, and pauses every attached model.
    """
    import torch

    from ringdump._torch.optimizers import optimizers_in
    from ringdump._torch.replay import session

    models = list(model) if isinstance(model, list | tuple) else [model]
    for given in models:
        if not isinstance(given, torch.nn.Module):
            raise TypeError(f"replay takes a run and then a torch.nn.Module, not a {type(given).__name__}")
    run, optimizers, folder = Run(path), optimizers_in(optimizer), None if output is None else os.fspath(output)
    return session.replay(run, session.choose_step(run, rank, step), models, optimizers, folder)
