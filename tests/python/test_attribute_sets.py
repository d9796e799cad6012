"""Sets of attributes that are released, and runs with very many different sets."""

import gc
import json
import os

import numpy as np
import pytest

import ringdump
from ringdump import _core

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB"}
ONE = np.ones(1, "f4")


def tap_of(dumper, attributes=0):
    return dumper._core.tap("x", "", "", _core.KINDS["tensor"], 0, 0, attributes)


def test_releasing_never_raises():
    with ringdump.Dumper("run", **SMALL) as d:
        kept = d._core.attributes('{"a": 1}')
        for wrong in (0, -1, 2**32 + kept, 2**70, kept + 1, None):
            d._core.release_attributes(wrong)
        assert tap_of(d).dump(ONE, -1, 0, kept)
        if (child := os.fork()) == 0:
            try:
                d._core.release_attributes(kept)
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    d._core.release_attributes(kept)


def test_a_tap_keeps_the_object_that_releases_its_attributes():
    class Released(int):
        def __del__(self):
            d._core.release_attributes(self)

    with ringdump.Dumper("run", **SMALL) as d:
        attributes = d._core.attributes('{"a": 1}')
        tap = tap_of(d, Released(attributes))
        gc.collect()
        assert tap.dump(ONE, -1, 0)
        del tap
        with pytest.raises(ValueError, match="released"):
            tap_of(d).dump(ONE, -1, 0, attributes)


def test_a_step_too_large_for_memory_keeps_each_record_s_attributes():
    for path in "ab":
        values = np.arange(160_000, dtype="i4")[:, None]
        values[123_456] += path == "b"
        with ringdump.Dumper(path, data="stats") as d:
            tap = tap_of(d)
            for number, value in enumerate(values):
                attributes = d._core.attributes(f'{{"n": {number}}}') if number % 5 else 0
                tap.dump(value, -1, 0, attributes)
                d._core.release_attributes(attributes)
    answer = ringdump.diff("a", "b")
    assert answer["counts"]["identical"] == 159_999
    assert json.dumps(answer["first"]).count('"attributes": {"n": 123456}') == 2
