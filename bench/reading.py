"""How the readers scale: CPU time and peak memory of each command at one size, and at ten times that size.

    python bench/reading.py build/ringdump [--records N] [--shapes ...] [--commands ...]

It exits with 1 if a command takes more than 13 times as long, or more than 256 MiB.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

MOST_RATIO = 13
MOST_MIB = 256
MOST_REPORT_TAPS = 20_000
INCOMPLETE = 3  # The status of `check`, since these runs have no updates.
LEAST_SECONDS = 0.005  # A shorter time is mostly the start of the process.
GET = "import sys, time, ringdump; r = ringdump.open(sys.argv[1]); t = time.process_time(); r.get('t0')\n"
GET += "open(sys.argv[2], 'w').write(str(time.process_time() - t))"
WRITE = """
import os, sys, numpy, ringdump
ranks, attempts, steps, taps, calls = map(int, sys.argv[2:])
value = numpy.ones(1, "f")
for rank in range(ranks):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    for _ in range(attempts):
        with ringdump.Dumper(sys.argv[1], arena_size="8MiB", staging_size="1MiB") as dumper:
            for step in range(steps):
                dumper.step(step)
                for i in range(taps * calls):
                    dumper.dump(f"t{i % taps}", value)
"""
COMMANDS = {
    "ls": "ls RUN",
    "events": "ls RUN --events",
    "stats": "stats RUN --csv",
    "show": "show RUN t0 --call 0",
    "verify": "verify RUN",
    "recover": "recover RUN",
    "nan": "nan RUN",
    "info": "info RUN",
    "check": "check RUN",
    "diff": "diff RUN RUN",
    "report": "report RUN -o OUT",
    "export": "export RUN --format safetensors -o OUT",
    "get": "",
}


def sizes(shape: str, records: int) -> tuple[int, ...]:
    """Ranks, attempts, steps, taps and calls."""
    return {
        "ranks": (records // 2000, 1, 1, 100, 1),
        "attempts": (1, records // 2000, 10, 100, 1),
        "steps": (1, 1, records, 1, 1),
        "taps": (1, 1, 1, records // 10, 1),
        "calls": (1, 1, 1, 1, records),
    }[shape]


def spawn(*argv: str) -> tuple[float, int]:
    """Run a program, and return its CPU seconds and its peak MiB."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, os.environ, file_actions=quiet), 0)
    if os.waitstatus_to_exitcode(status) not in (0, INCOMPLETE if "check" in argv else 0):
        sys.exit(f"{argv} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def measure(program: str, command: str, run: Path) -> tuple[float, int]:
    out = run.with_suffix(f".{command}")
    if command == "get":  # Its time leaves out the start of Python.
        _, mib = spawn(sys.executable, "-c", GET, str(run), str(out))
        return float(out.read_text()), mib
    paths = {"RUN": str(run), "OUT": str(out)}
    cost = spawn(program, *(paths.get(word, word) for word in COMMANDS[command].split()))
    shutil.rmtree(out, ignore_errors=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--records", type=int, default=1_000_000, help="the larger size")
    parser.add_argument("--shapes", nargs="+", default=["ranks", "attempts", "steps", "taps", "calls"])
    parser.add_argument("--commands", nargs="+", default=list(COMMANDS), choices=COMMANDS)
    args = parser.parse_args()
    missed = False
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as folder:
            runs = [Path(folder, "small"), Path(folder, "large")]
            for run, records in zip(runs, (args.records // 10, args.records), strict=True):
                spawn(sys.executable, "-c", WRITE, str(run), *map(str, sizes(shape, records)))
            for command in args.commands:
                if (shape, command) == ("steps", "export"):  # That would be a million files.
                    continue
                if command == "report" and sizes(shape, args.records)[3] > MOST_REPORT_TAPS:
                    print(f"{shape:9} {command:8} skipped: a report holds at most {MOST_REPORT_TAPS} taps", flush=True)
                    continue
                (small, _), (large, mib) = (measure(args.program, command, run) for run in runs)
                ratio = large / max(small, LEAST_SECONDS)
                missed |= ratio > MOST_RATIO or mib > MOST_MIB
                print(f"{shape:9} {command:8} {small:7.3f} s {large:7.3f} s {ratio:5.1f} times {mib:4} MiB", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
