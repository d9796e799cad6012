"""Memory is flat in every mode, with a rate and a shape that are new at every step."""

import math
import sys
import warnings
from pathlib import Path

import pytest
import torch
from faults import IS_LONG
from modes import MODES, dumping
from torch import nn

STEPS = 100_000 if IS_LONG else 1000
PARTS = 4
PAGE_BYTES = 4096
pytestmark = pytest.mark.usefixtures("one_thread")


def make_job():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    return model, torch.optim.SGD(model.parameters(), 0.1)


def memory():
    """Python's blocks, and the bytes that the process has in memory."""
    return sys.getallocatedblocks(), int(Path("/proc/self/statm").read_text().split()[1]) * PAGE_BYTES


@pytest.mark.parametrize("mode", MODES)
def test_memory_does_not_grow_with_the_steps(mode):
    """A cache may fill and be emptied, so the least of each part of the run is compared."""
    warnings.simplefilter("error")
    least = [(math.inf, 0)] * PARTS
    with dumping(mode, "run", make_job, max_disk="256MiB" if mode != "operators" else "2GiB") as (model, optimizer, _):
        for step in range(STEPS):
            optimizer.param_groups[0]["lr"] = 1 / (step + 10)
            model(torch.ones(1 + step % 61, 1 + step // 61 % 59, 2)).mean().mul(1 + step / STEPS).backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                model(torch.ones(2))
            least[step * PARTS // STEPS] = min(least[step * PARTS // STEPS], memory())
    (blocks_before, bytes_before), (blocks_after, bytes_after) = least[1], least[-1]
    assert blocks_after - blocks_before < 1000, least
    assert bytes_after - bytes_before < 16 << 20, least


@pytest.mark.parametrize("mode", ["operators", "replay"])
@pytest.mark.parametrize("has_autograd", [False, True])
def test_memory_does_not_grow_within_a_step_that_never_ends(mode, has_autograd):
    with dumping(mode, "run", make_job, data="stats") as (model, optimizer, _):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        least = [math.inf] * PARTS
        for call in range(2800):
            with torch.set_grad_enabled(has_autograd):
                model(torch.ones(2))
            least[call // 700] = min(least[call // 700], sys.getallocatedblocks())
    most = 15_000 if has_autograd else 1000  # The lines of autograd's nodes are kept, up to a limit.
    assert least[-1] - least[1] < most, least
