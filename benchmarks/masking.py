#!/usr/bin/env python3
"""Compare the controller's processor time for secret outputs with that for plain ones.

    masking.py [--rounds N] [OUTPUTS]

Nodes are simulated, and each prints a log and reports one output, which a second task reads.
Exits with 1 if the secret ones cost too much.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_RATIO = 2.0
LOG = b"an ordinary line of a script's output, 50 bytes..\n" * 20


def cluster(nodes: int, *, secret: bool) -> dict:
    tasks = {
        "make": {"run": "true", "outputs": {"id": {"secret": secret}}},
        "use": {"run": "true", "inputs": {"id": "{{ tasks.make.here.id }}"}},
    }
    return {"name": "masking", "roles": {"web": {"nodes": [f"web[1:{nodes}]"]}}, "tasks": tasks}


def simulate() -> None:
    """The real command, with nodes that answer at once."""
    from formup.__main__ import main
    from formup._model.contact import Contact
    from formup._model.work import Machine, Outcome
    from formup._stack import session

    class Nodes:
        async def greet(self, node, user=None):
            return Contact(Machine("", "/root", node.name))

        async def run(self, node, dispatch):
            await asyncio.sleep(0)
            dispatch.log.write(0, LOG)
            outputs = dict.fromkeys(dispatch.job.outputs, os.urandom(16).hex())
            return Outcome("done", 0, "", True, outputs)

        def release(self, node, token, job, *, secret):
            pass

    session.connected = lambda *_: contextlib.nullcontext(Nodes())
    sys.argv[1:] = ["apply", "--yes"]
    main()


def processor_seconds(nodes: int, *, secret: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "formup.yaml").write_text(json.dumps(cluster(nodes, secret=secret)))
        command = [sys.executable, Path(__file__).resolve(), "simulate"]
        before = os.times()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("outputs", nargs="?", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    samples = [
        [processor_seconds(given.outputs, secret=secret) for secret in (False, True)]
        for _ in range(given.rounds)
    ]
    plain, secret = map(statistics.median, zip(*samples, strict=True))
    print(f"| Outputs | Plain | Secret | Ratio (target: under {MOST_RATIO:g}) |\n|---|---|---|---|")
    print(f"| {given.outputs:,} | {plain:.2f} s | {secret:.2f} s | {secret / plain:.2f} |")
    return int(secret / plain >= MOST_RATIO)


if __name__ == "__main__":
    sys.exit(simulate() if sys.argv[1:2] == ["simulate"] else main())
