"""Compares two builds of ringdump-bench, row by row.

The builds run in pairs, in rotating order. Each row's figure is the median over the pairs of how many times worse the
new build is: above 1 it is slower or larger, and below 1 it is better.

    python bench/compare.py OLD/build/ringdump-bench build/ringdump-bench --dir build
"""

import argparse
import re
import statistics
import subprocess
from collections import defaultdict

PARTS = ["select", "stats", "snapshot", "ring", "memory", "recorder", "answers", "disk", "null"]
ROW = re.compile(r"(?P<name>\S.*?) {2,}(?P<value>[\d.]+) ?(?P<unit>\S+)")


def measure(program: str, part: str, options: list[str]) -> dict[str, tuple[float, str]]:
    output = subprocess.run([program, part, *options], capture_output=True, text=True, check=True).stdout
    rows = [match for line in output.splitlines() if (match := ROW.match(line))]
    return {row["name"]: (float(row["value"]), row["unit"]) for row in rows}


def times_worse(old: float, new: float, unit: str) -> float:
    if old == new:
        return 1.0
    higher_is_better = unit.endswith("/s")
    dividend, divisor = (old, new) if higher_is_better else (new, old)
    return dividend / divisor if divisor else float("inf")


def compare(programs: tuple[str, str], part: str, pairs: int, options: list[str]) -> None:
    samples: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for pair in range(pairs):
        order = programs if pair % 2 == 0 else programs[::-1]
        results = {program: measure(program, part, options) for program in order}
        old, new = (results[program] for program in programs)
        for name, (value, unit) in old.items():
            if name in new:
                samples[name, unit].append((value, new[name][0]))
    for (name, unit), values in samples.items():
        old_median, new_median = (statistics.median(side) for side in zip(*values, strict=True))
        ratio = statistics.median(times_worse(old, new, unit) for old, new in values)
        print(f"{name:44} {old_median:12.2f} {new_median:12.2f} {unit:6} {ratio:6.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--mib", default="1024")
    parser.add_argument("--rounds", default="1", help="within each run of a build")
    arguments = parser.parse_args()
    options = ["--dir", arguments.dir, "--mib", arguments.mib, "--rounds", arguments.rounds]
    print(f"{'measure':44} {'old':>12} {'new':>12} {'':6} {'worse':>6}")
    for part in arguments.parts:
        compare((arguments.old, arguments.new), part, arguments.pairs, options)


if __name__ == "__main__":
    main()
