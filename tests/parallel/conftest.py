import functools
import importlib.util

import launch
import pytest


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    if importlib.util.find_spec("torchtitan") is None:
        pytest.skip("torchtitan is not installed: `make test-parallel` installs it")
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def dumped(runs):
    """Gives the run of a layout. Each is trained once."""

    @functools.cache
    def dump(layout, plant=None, options=()):
        return launch.dump(runs / f"{dump.cache_info().misses}", layout, plant, options)

    return dump
