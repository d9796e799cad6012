import functools
import importlib.util
import json
import subprocess
import sys

import isolated
import pytest

MOST_SECONDS = 900


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    if importlib.util.find_spec("vllm") is None:
        pytest.skip("vLLM is not installed: `make test-vllm` installs it")
    if (reason := isolated.why_impossible()) is not None:
        pytest.skip(f"vLLM cannot be kept off the network: {reason}")
    try:
        isolated.download()
    except OSError as error:
        pytest.skip(f"{isolated.MODEL} cannot be downloaded: {error}")
    return tmp_path_factory.mktemp("vllm")


@pytest.fixture(scope="session")
def done(folder):
    """Runs some jobs of a script in one process, once. Gives a function from a job's name to its result."""

    @functools.cache
    def run(script, names, launcher=(), compiles=False, has_workers=False):
        variables = {"VLLM_CACHE_ROOT": str(folder / "cache")}
        variables |= ({} if compiles else isolated.NO_COMPILER) | ({} if has_workers else isolated.IN_PROCESS)
        words = [*launcher, sys.executable, isolated.HERE / script, folder, *names]
        with isolated.start(words, variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                output = process.communicate(timeout=MOST_SECONDS)[0]
            finally:
                process.kill()

        def result(name):
            assert process.returncode == 0, output[-5000:]
            outcome = json.loads((folder / name / "outcome.json").read_text())
            assert "failure" not in outcome, outcome["failure"] + output[-3000:]
            return outcome["result"]

        return result

    return run
