"""Sets of attributes that are released, and runs with very many different sets."""

import json
import os

import numpy as np

import ringdump
from ringdump import _core

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB"}
ONE = np.ones(1, "f4")


def tap_of(dumper):
    return dumper._core.tap("x", "", "", _core.KINDS["tensor"], 0, 0, 0)


def test_a_label_may_die_in_a_forked_child_or_after_its_dumper():
    with ringdump.Dumper("run", **SMALL) as d:
        labels = [d._tracker.attributes({"a": 1})]
        if (child := os.fork()) == 0:
            try:
                labels.clear()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert tap_of(d).dump(ONE, -1, 0, labels[0])
    labels.clear()
    assert ringdump.open("run").records()[0]["attributes"] == {"a": 1}


def test_a_step_too_large_for_memory_keeps_each_record_s_attributes():
    for path in "ab":
        values = np.arange(160_000, dtype="i4")[:, None]
        values[123_456] += path == "b"
        with ringdump.Dumper(path, data="stats") as d:
            for number, value in enumerate(values):
                d.dump("x", value, attributes={"n": number} if number % 5 else None)
    answer = ringdump.diff("a", "b")
    assert answer["counts"]["identical"] == 159_999
    assert json.dumps(answer["first"]).count('"attributes": {"n": 123456}') == 2
