"""As jobs.py, with vLLM's newer model runner. That needs Triton, whose interpreter stands in for a CPU back end."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

os.environ |= {"TRITON_INTERPRET": "1", "VLLM_USE_V2_MODEL_RUNNER": "1"}

from triton.backends import backends

with mock.patch.dict(backends, cpu=SimpleNamespace(driver=None)):
    from vllm.triton_utils import HAS_TRITON

assert HAS_TRITON
runpy.run_path(str(Path(__file__).with_name("jobs.py")), run_name="__main__")
