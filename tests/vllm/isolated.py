"""Starts vLLM in a network namespace that has only loopback.

By default vLLM opens a socket toward a public address to learn its own, and reports its usage. So nothing outside such
a namespace may import it.
"""

import os
import subprocess
import sys
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).parent
VARIABLES = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "OMP_NUM_THREADS": "1",
}
IN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
NO_COMPILER = {"TORCH_COMPILE_DISABLE": "1"}  # Even an eager engine would compile its sampler.


def command(*words):
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, words)]


def why_impossible():
    try:
        return subprocess.run(command("true"), capture_output=True, text=True).stderr.strip() or None
    except OSError as error:
        return str(error)


def download():
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"])


def start(words, variables, **arguments):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.Popen(command(*words), env=os.environ | path | VARIABLES | variables, **arguments)
