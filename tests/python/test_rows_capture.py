"""The records that say which token each row is, and storing only some rows."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import ringdump
from ringdump._rows import table_of
from ringdump._torch.opening import open_attached
from ringdump._torch.rows import NO_ROWS, Selection

pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")


def stored(name, path="run", index=None, **filters):
    run = ringdump.open(path)
    return [run.get(record) for record in run.records(name=name, **filters) if index in (None, record["index"])]


def tables(path="run", index=0):
    return [table.tolist() for table in stored("rows", path, index=index)]


def ids(path="run"):
    return [json.loads(bytes(text)) for text in stored("rows", path, index=3)]


def tiny():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 4), nn.Tanh())


def test_rows_by_hand():
    with ringdump.Dumper("run") as d:
        d.rows([[4], [2]], [[-1, 0], [0, 1]], [[0, 7], [8, 9]], ids=["two", 4])
        d.rows([4, 2], [1, 2], sampled=True)
        assert d.step() == 1
        with pytest.raises(ValueError, match="1 ids for 2 sequences"):
            d.rows([0, 1], 0, ids=["a"])
        with pytest.raises(ValueError, match=r"sequences \[2\], positions \[3\]"):
            d.rows([0, 1], [0, 1, 2])
        with pytest.raises(TypeError, match="positions has integers"):
            d.rows(0, [0.5])
    assert tables() == [[[[4, -1, 0], [4, 0, 7]], [[2, 0, 8], [2, 1, 9]]]]
    assert tables(index=2) == [[[4, 1, -1], [2, 2, -1]]]
    assert ids() == [{"2": "two", "4": 4}]


@pytest.mark.parametrize("compiled", [False, True])
def test_an_adapter_selects_rows(compiled):
    model, tokens = tiny(), torch.arange(6).reshape(2, 3)
    d, _, attached = open_attached(model, "run", include="1")
    attached.rows.is_stated = True
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    with d:
        for selection in (None, Selection((2, 3), torch.tensor([4, 1])), NO_ROWS, Selection((2, 3), slice(1, 3))):
            d.step()
            attached.rows.select(selection)
            output = call(tokens)
            attached.rows.select(None)  # The gradient has the rows of its forward.
            output.sum().backward()
        attached.rows.taken_in(table_of(5, [2]), ids={5: "five"}, cached=table_of(5, [0, 1]), reloads=3)
    for kind in ("output", "grad_output"):
        whole, picked, sliced = stored("1", kind=kind)
        assert np.array_equal(picked, whole.reshape(6, 4)[[4, 1]])
        assert np.array_equal(sliced, whole.reshape(6, 4)[1:3])
    records = ringdump.open("run").records(name="1", kind="output")
    assert [record["attributes"].get("stored") for record in records] == [None, {"rows": True}, {"rows": True}]
    rows = ringdump.open("run").records(kind="rows")
    assert [record["index"] for record in rows] == [3, 1, 0]
    assert rows[-1]["attributes"] == {"reloads": 3}
