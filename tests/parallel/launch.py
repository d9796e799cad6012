"""Runs a layout under `ringdump run`. By hand: `python tests/parallel/launch.py FOLDER NAME...`.

Importing torchtitan takes longer than training does, so the ranks are forked from a server that has imported it. Each
takes the environment that `ringdump run` gives its command, and imports the `sitecustomize` that it finds there.
"""

import atexit
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from layouts import HEALTHY, Layout

HERE = Path(__file__).parent
RINGDUMP = [sys.executable, "-m", "ringdump"]
LIMIT_S = 400
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
}
LEND_ENVIRONMENT = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class JobFailed(Exception):
    """Its text is the end of what the ranks printed."""


def be_rank(rank, layout, plant, environment, run):
    log = os.open(f"{run}.log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(layout.ranks))
    sys.path.insert(0, environment["PYTHONPATH"].split(os.pathsep)[0])
    sys.modules.pop("sitecustomize", None)
    importlib.import_module("sitecustomize")
    importlib.import_module("titan").train(layout, plant, store=f"file://{run}.store")
    atexit._run_exitfuncs()  # A child of multiprocessing leaves without them.


def wait_for(ranks):
    """Returns whether all ended well. The others would wait for one that fails, so they are killed."""
    deadline = time.monotonic() + LIMIT_S
    while (alive := [rank.sentinel for rank in ranks if rank.is_alive()]) and not any(r.exitcode for r in ranks):
        if not multiprocessing.connection.wait(alive, deadline - time.monotonic()):
            break
    return all(rank.exitcode == 0 for rank in ranks)


def dump(run, layout, plant=None, options=()):
    """Trains in `layout`, and returns `run`. Each rank gives its trainer to `plant` first."""
    os.environ.update(ENVIRONMENT)
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["titan", "launch"])
    log = Path(f"{run}.log")
    log.write_text("")
    settings = [word for option in options for word in ("--set", option)]
    command = [*RINGDUMP, "run", "-o", run, *settings, "--", sys.executable, "-c", LEND_ENVIRONMENT]
    with (
        log.open("a") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as lender,
    ):
        environment = json.loads(lender.stdout.readline())
        ranks = [server.Process(target=be_rank, args=(r, layout, plant, environment, run)) for r in range(layout.ranks)]
        try:
            for rank in ranks:
                rank.start()
            ended_well = wait_for(ranks)
        finally:
            for rank in filter(server.Process.is_alive, ranks):
                rank.kill()
                rank.join()
    Path(f"{run}.store").unlink(missing_ok=True)
    if not ended_well:
        raise JobFailed(log.read_text()[-6000:])
    return run


def logged_norms(run):
    return [float(norm) for norm in re.findall(r"grad_norm (\S+)", Path(f"{run}.log").read_text())]


def ask(command, *arguments):
    done = subprocess.run([*RINGDUMP, command, "--json", *arguments], capture_output=True, text=True, timeout=LIMIT_S)
    assert done.returncode in (0, 1, 3), done.stderr
    return json.loads(done.stdout)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def main(folder, *names):
    """A name is that of a healthy layout or a bug. Compare those with `one`, `one-experts` or `one-short`."""
    from bugs import BUGS, STEPS

    layouts = {"one": Layout(), "one-short": Layout(steps=STEPS), "one-experts": Layout(model="experts")} | HEALTHY
    for name in names:
        run = Path(folder).absolute() / name
        shutil.rmtree(run, ignore_errors=True)
        start = time.monotonic()
        try:
            if name in BUGS:
                dump(run, BUGS[name].layout, BUGS[name].plant)
            else:
                dump(run, layouts[name])
        except JobFailed:
            print(f"{name} failed: see {run}.log", flush=True)
        else:
            print(f"{name} took {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
