"""The plugin for vLLM, as far as it can be tested without that. `make test-vllm` has the rest."""

import sys
from types import SimpleNamespace

import pytest

import ringdump
from ringdump._vllm import plugin, requests


@pytest.fixture
def load(monkeypatch):
    for name in ("RINGDUMP_RUN_PATH", "RINGDUMP_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RINGDUMP_VLLM_DECLINED", "")
    return plugin.load.__wrapped__


@pytest.mark.filterwarnings("error::ringdump.DumpWarning")
def test_it_is_inert_unless_it_is_asked_for(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)  # An import would fail, and warn.
    load()
    assert "ringdump._vllm.worker" not in sys.modules


@pytest.mark.parametrize(("version", "reason"), [("9.1.0", "this is 9.1.0"), ("0.32.7", "ModuleNotFoundError")])
def test_it_declines_another_vllm_once(load, monkeypatch, version, reason):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__=version))
    monkeypatch.setenv("RINGDUMP_CONFIG", "dump.json")
    with pytest.warns(ringdump.DumpWarning, match=reason) as caught:
        load()
        load()
    assert len(caught) == 1


def test_about_one_request_in_a_hundred_is_chosen():
    assert 170 < sum(requests.is_chosen(str(number), 100) for number in range(20_000)) < 230
