#!/usr/bin/env python3
"""What the live view costs a run, and what the stand-ins cost a rehearsal."""

import json
import os
import pty
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rig.machines import image

MOST_COST = 0.05
MOST_BOOT_SECONDS = 5
# Nodes, tasks and rounds.
SIZES = ((20, 100, 21), (1000, 10, 5))


def timed(folder: Path, *args: str) -> float:
    """On a terminal that reads all that it is sent."""
    screen, terminal = pty.openpty()
    began = time.perf_counter()
    with subprocess.Popen(["formup", *args], cwd=folder, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as shown:
            try:
                while shown.read(1 << 16):
                    pass
            except OSError:
                pass  # How Linux tells that the other side has closed.
    if run.returncode:
        raise SystemExit(f"formup {' '.join(args)} has failed")
    return time.perf_counter() - began


def write(folder: Path, nodes: object, tasks: int) -> None:
    body = {f"t{n}": {"run": "echo working", "always": True} for n in range(tasks)}
    (folder / "formup.yaml").write_text(
        json.dumps({"roles": {"n": {"nodes": nodes}}, "tasks": body})
    )


def live_cost(folder: Path, nodes: int, tasks: int, rounds: int) -> float:
    write(folder, {"local": nodes}, tasks)
    timed(folder, "apply", "--yes", "-q")  # So that there is an estimate to work out.
    quiet, live = [], []
    for _ in range(rounds):
        quiet.append(timed(folder, "apply", "--yes", "-q"))
        live.append(timed(folder, "apply", "--yes"))
    without, seen = statistics.median(quiet), statistics.median(live)
    print(
        f"{nodes} nodes, {tasks} tasks: quiet {without:.2f}s"
        f" ({min(quiet):.2f} to {max(quiet):.2f}), live {seen:.2f}s, {seen / without - 1:+.1%}"
    )
    return seen / without - 1


def boot_cost(what: str, *flags: str) -> float:
    """The seconds of a whole rehearsal whose one task waits for systemd on three stand-ins."""
    tasks = {"up": {"run": "systemctl is-system-running --wait"}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "formup.yaml").write_text(
            json.dumps({"roles": {"n": {"nodes": "n[1:3]"}}, "tasks": tasks})
        )
        seconds = [timed(Path(folder), "apply", "--rehearse", *flags) for _ in range(5)]
    print(f"booting systemd on 3 stand-ins from {what}: {statistics.median(seconds):.2f}s")
    return statistics.median(seconds)


def main() -> int:
    costs = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            costs.append(live_cost(Path(folder), *size))
    for nodes in (3, 20, 100):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), f"n[1:{nodes}]", 3)
            seconds = [timed(Path(folder), "apply", "--rehearse") for _ in range(5)]
            print(f"rehearsing 3 tasks on {nodes} nodes: {statistics.median(seconds):.2f}s")
    boots = [boot_cost("this machine"), boot_cost("an image", "--image", str(image()))]
    return int(max(costs) > MOST_COST or max(boots) > MOST_BOOT_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
