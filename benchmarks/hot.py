#!/usr/bin/env python3
"""Time Heat and formup side by side on hot/chain100, and print the medians as a Markdown table.

    hot.py HEAT_PYTHON [--rounds N]

HEAT_PYTHON is an interpreter that has openstack-heat. Heat's time leaves out the start of its
engine, and formup's is that of the whole command. Exits with 1 if formup misses its target.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASE = Path(__file__).parent / "hot/chain100"
ORACLE = Path(__file__).parents[1] / "rig/ask_heat.py"
# How many times faster than Heat formup has to create the stack.
TARGET = 25


def heat(python: str) -> tuple[float, ...]:
    """The seconds for a creation, and for an update that changes nothing."""
    command = [python, str(ORACLE), "--time", str(CASE)]
    said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return tuple(map(float, re.findall(r"(?:create|update): ([\d.]+) s wall", said)))


def formup() -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        stack = ["-f", str(CASE / "template.yaml"), "--state", f"{scratch}/state.db"]
        times = [time.monotonic()]
        for _ in range(2):
            subprocess.run(["formup", "apply", "--yes", *stack], check=True, capture_output=True)
            times.append(time.monotonic())
    return times[1] - times[0], times[2] - times[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", metavar="HEAT_PYTHON")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    samples = [(*heat(args.python), *formup()) for _ in range(args.rounds)]
    theirs, theirs_again, ours, ours_again = map(statistics.median, zip(*samples, strict=True))
    print("| Template | Heat | formup | Faster | Target | Heat, no change | formup, no change |")
    print("|---" * 7 + "|")
    print(
        f"| {CASE.name} | {theirs:.1f} s | {ours:.2f} s | {theirs / ours:.0f}x | {TARGET}x"
        f" | {theirs_again:.1f} s | {ours_again:.2f} s |"
    )
    return int(theirs / ours < TARGET)


if __name__ == "__main__":
    sys.exit(main())
