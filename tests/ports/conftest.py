import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder that llama.cpp is installed in. `make test-ports` names it."""
    folder = os.environ.get("RINGDUMP_LLAMA_CPP")
    if not folder or not shutil.which("llama-completion", path=f"{folder}/bin"):
        pytest.skip("llama.cpp is not installed: `make test-ports` needs micromamba for that")
    return Path(folder)


@pytest.fixture(scope="session")
def smollm(llama_cpp):
    import llama

    try:
        return llama.download()
    except OSError as error:
        pytest.skip(f"{llama.MODEL} cannot be downloaded: {error}")
