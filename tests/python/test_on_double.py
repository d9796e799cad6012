"""What a PyTorch job asks of a GPU, counted on the CUDA double."""

import os
import subprocess
import sys

import pytest
import torch
from conftest import BUILD, ROOT


@pytest.mark.skipif(torch.__version__ < "2.11", reason="the stand-in needs DLPack's C exchange API")
def test_jobs_on_the_cuda_double():
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "doubles"), "DOUBLE_SHARES_MEMORY": "1"}
    jobs = ROOT / "tests/python/jobs_on_double.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp=jobs", jobs]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
