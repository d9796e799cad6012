"""What must hold on every supported torch. `make test-versions` runs this on the older ones too."""

import pytest
import torch
from torch import nn

import ringdump
from ringdump._torch.versions import COMPILES_OPS


def train(path, wrap):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))
    with ringdump.attach(model, path, arena_size="4MiB") as d:
        wrapped = wrap(model)
        for _ in range(2):
            wrapped(torch.ones(3, 2)).sum().backward()
    return d.summary()


def compile_afresh(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")


@pytest.mark.skipif(not COMPILES_OPS, reason="this torch is too old to dump compiled code")
def test_compiled_code_gives_the_records_of_eager_code():
    train("eager", lambda model: model)
    assert train("compiled", compile_afresh).skipped == 0
    assert ringdump.diff("eager", "compiled")["verdict"] in ("identical", "close")


@pytest.mark.skipif(COMPILES_OPS, reason="this torch can dump compiled code")
def test_compiled_code_on_an_old_torch_runs_and_is_recorded_as_skips():
    with pytest.warns(UserWarning) as warnings:
        assert train("compiled", compile_afresh).skipped > 0
    assert "before torch 2.11" in str(warnings[0].message)
    assert ringdump.nan("compiled")["verdict"] == "incomplete"
