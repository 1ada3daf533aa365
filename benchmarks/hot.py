#!/usr/bin/env python3
"""Time Heat and formup side by side on the templates in hot/, and print a Markdown table.

    hot.py HEAT_PYTHON [--rounds N] [TEMPLATE ...]

HEAT_PYTHON is an interpreter that has openstack-heat. Heat's time leaves out the start of its
engine, and formup's is that of the whole command. Exits with 1 if formup misses a target.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
# How many times faster than Heat formup has to create the stack.
TARGETS = {"chain100": 25.0, "group200": None}


def heat(python: str, name: str) -> tuple[float, ...]:
    """The seconds for a creation, and for an update that changes nothing."""
    command = [python, str(HERE.parent / "rig/ask_heat.py"), "--time", str(HERE / "hot" / name)]
    said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return tuple(map(float, re.findall(r"(?:create|update): ([\d.]+) s wall", said)))


def formup(name: str) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        stack = ["-f", str(HERE / "hot" / name / "template.yaml"), "--state", f"{scratch}/state.db"]
        times = [time.monotonic()]
        for _ in range(2):
            subprocess.run(["formup", "apply", "--yes", *stack], check=True, capture_output=True)
            times.append(time.monotonic())
    return times[1] - times[0], times[2] - times[1]


def measure(python: str, name: str, rounds: int) -> bool:
    samples = [(*heat(python, name), *formup(name)) for _ in range(rounds)]
    theirs, theirs_again, ours, ours_again = map(statistics.median, zip(*samples, strict=True))
    target = TARGETS[name]
    aim = f"{target:.0f}x" if target else "none"
    print(
        f"| {name} | {theirs:.1f} s | {ours:.2f} s | {theirs / ours:.0f}x"
        f" | {aim} | {theirs_again:.1f} s | {ours_again:.2f} s |",
        flush=True,
    )
    return theirs / ours >= (target or 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", metavar="HEAT_PYTHON")
    parser.add_argument("templates", nargs="*", metavar="TEMPLATE", help=", ".join(TARGETS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    print("| Template | Heat | formup | Faster | Target | Heat, no change | formup, no change |")
    print("|---" * 7 + "|")
    met = [measure(args.python, name, args.rounds) for name in args.templates or TARGETS]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
