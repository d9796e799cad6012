import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RINGDUMP_BUILD", ROOT / "build"))


def run_program(program, *args, status=0, env=None):
    done = subprocess.run(
        [BUILD / program, *map(str, args)], capture_output=True, text=True, env={**os.environ, **(env or {})}
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli(*args, **options):
    return run_program("ringdump", *args, **options)


def cli_json(*args, **options):
    return [json.loads(line) for line in cli(*args, "--json", **options).stdout.splitlines()]


def replay(source, run, *args, steps=2, **options):
    return run_program("ringdump-bench", "replay", source, "--out", run, "--steps", steps, *args, **options)


def write_run(path, steps, **options):
    """Each step is a dict of tensors."""
    import ringdump

    with ringdump.Dumper(path, arena_size="8MiB", staging_size="1MiB", **options) as d:
        for step, tensors in enumerate(steps):
            d.step(step)
            for name, tensor in tensors.items():
                d.dump(name, tensor)


def flip_payload_byte(run):
    segment = Path(run, "rank-00000/000001.safetensors")
    content = segment.read_bytes()
    segment.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.fixture(autouse=True)
def in_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_thread():
    """Sums then come in one order on any machine, and no step of a tiny model waits for a second core."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def distilgpt2():
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
