"""`diff` of one process and a parallel job with a bug names the first wrong tensor, at the first step."""

from fnmatch import fnmatchcase

import launch
import pytest
from bugs import BUGS


def assert_named(answer, bug):
    assert answer["verdict"] == "different", answer["summary"]
    first = answer["first"]
    assert first["step"] == 0, answer["summary"]
    assert any(fnmatchcase(f"{first['name']}:{first['kind']}", pattern) for pattern in bug.first), answer["summary"]
    if bug.ranks is not None:
        assert first["ranks"] == bug.ranks, answer["summary"]


@pytest.mark.parametrize("name", BUGS)
def test_the_first_wrong_tensor_is_named(dumped, name):
    bug = BUGS[name]
    assert_named(launch.ask("diff", dumped(bug.layout.one_process()), dumped(bug.layout, bug.plant)), bug)


@pytest.mark.parametrize("name", ["bug-forward-reduction-is-doubled", "bug-one-block-divides-its-gradients"])
def test_statistics_alone_show_a_wrong_magnitude(dumped, name):
    bug, options = BUGS[name], ("data=stats",)
    answer = launch.ask("diff", dumped(bug.layout.one_process(), None, options), dumped(bug.layout, bug.plant, options))
    assert_named(answer, bug)
