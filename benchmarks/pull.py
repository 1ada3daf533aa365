#!/usr/bin/env python3
"""Hold many real agents on loopback through a run of five steps, and count their results.

    pull.py [--agents N]

Needs about 16 MiB of memory an agent. Exits with 1 if a result is lost, doubled or out of order.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import formup

STEPS = 5
TOKEN = os.urandom(16).hex()


def polling(url: str) -> int:
    with contextlib.closing(http.client.HTTPConnection(url.partition("//")[2])) as connection:
        connection.request("GET", "/metrics", headers={"X-Auth-Token": TOKEN})
        return int(
            re.findall(rb"\nformup_agents_polling (\d+)", connection.getresponse().read())[0]
        )


def enroll(root: Path, nodes: list[str], url: str) -> None:
    server = formup.Server(root / ".formup/")
    for node in nodes:
        (home := root / "nodes" / node).mkdir(parents=True)
        env = {"HOME": str(home), "PATH": f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"}
        command = server.enroll(node, service=False)
        subprocess.run(command, shell=True, env=env, check=True, stdout=subprocess.DEVNULL)
    while polling(url) < len(nodes):
        time.sleep(0.2)


def run(root: Path, nodes: list[str]) -> tuple[float, int, bool]:
    """The seconds, the results in the state, and whether each unit ran once and in order."""
    cluster = formup.Cluster("pull", folder=root)
    cluster.role("all", nodes=nodes, transport="pull")
    for step in range(STEPS):
        cluster.task(f"step{step}", step=step, run=f"echo {step} $FORMUP_NODE >> {root}/record")
    (root / "formup.yaml").write_text(cluster.export())
    began = time.monotonic()
    with (root / "log").open("w") as log:
        subprocess.run(["formup", "apply", "--yes"], cwd=root, stdout=log, stderr=log, check=False)
    seconds = time.monotonic() - began
    units = formup.Stack(root / "formup.yaml").status().units
    record = [tuple(line.split()) for line in (root / "record").read_text().splitlines()]
    expected = sorted((str(step), node) for step in range(STEPS) for node in nodes)
    is_exact = sorted(record) == expected and record == sorted(record, key=lambda line: line[0])
    return seconds, sum(unit.status == "done" for unit in units), is_exact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, default=1000)
    nodes = [f"node{number}" for number in range(parser.parse_args().agents)]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        server = subprocess.Popen(
            ["formup", "serve", "--json", "--listen", "127.0.0.1:0"],
            cwd=root,
            env=os.environ | {"FORMUP_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
        )
        try:
            enroll(root, nodes, json.loads(server.stdout.readline())["url"])
            seconds, results, is_exact = run(root, nodes)
            peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
            reconnections = (root / "log").read_text().count("reconnecting")
        finally:
            for pid in root.glob("nodes/*/.formup/agent/*/pid"):
                with contextlib.suppress(ProcessLookupError, ValueError):
                    os.kill(int(pid.read_text()), signal.SIGKILL)
            server.terminate()
            server.wait()
    print("| Agents | Results | Each once, in order | Links lost | Apply | Server's peak memory |")
    print("|---" * 6 + "|")
    print(
        f"| {len(nodes):,} | {results:,} of {len(nodes) * STEPS:,} | {'yes' if is_exact else 'NO'}"
        f" | {reconnections} | {seconds:.0f} s | {int(peak) >> 10} MiB |"
    )
    return int(not is_exact or results != len(nodes) * STEPS)


if __name__ == "__main__":
    sys.exit(main())
