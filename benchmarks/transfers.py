"""Time shipping files to three hosts at an 80 ms round trip, beside `rsync --fsync`.

    python -m benchmarks.transfers [--rounds N]

Starts its own fleet, so it needs root, openssh-server and rsync. Exits with 1 on a missed target.
"""

import argparse
import contextlib
import filecmp
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rig import fleet
from rig.delay import delayed

HOSTS, PORT, ROUND_TRIP = 3, 2222, 80
TREE, EDIT, LARGE = "2,000 new files of 3 KB", "The same after one edit", "One file of 200 MB"
# How many times as long as rsync formup may take.
TARGETS = {TREE: 2.0, EDIT: 1.5, LARGE: 1.3}
RSYNC = """
for host in {hosts}; do rsync -a --fsync -e 'ssh -F ssh_config' source/ $host:/srv/rsync & done
wait
"""


@contextlib.contextmanager
def far_hosts(folder: Path) -> Iterator[list[dict]]:
    """Start hosts behind the delay, and write the `ssh_config` that leads to them."""
    fleet.up(home := folder / "fleet", HOSTS, PORT)
    try:
        hosts = json.loads((home / "hosts.json").read_text())
        keys = home / "known_hosts"
        keys.write_text(keys.read_text().replace(f"]:{PORT} ", f"]:{PORT + 1} "))
        config = (home / "ssh_config").read_text().replace(f"Port {PORT}\n", f"Port {PORT + 1}\n")
        (folder / "ssh_config").write_text(f"KexAlgorithms curve25519-sha256\n{config}")
        routes = {(host["address"], PORT + 1): (host["address"], PORT) for host in hosts}
        with delayed(ROUND_TRIP, routes):
            yield hosts
    finally:
        fleet.down(home)


def changes(folder: Path, hosts: list[dict]) -> Iterator[str]:
    """Prepare each piece of work in turn, and yield its name."""
    source = folder / "source"

    def start_afresh() -> None:
        copies = [
            Path(host["state"], "srv", tool) for host in hosts for tool in ("rsync", "formup")
        ]
        for path in (source, folder / ".formup", *copies):
            shutil.rmtree(path, ignore_errors=True)
        source.mkdir()
        cluster = {
            "name": f"bench{time.time_ns()}",  # An earlier state has claimed its own name.
            "roles": {"all_hosts": {"nodes": [host["name"] for host in hosts]}},
            "tasks": {"ship": {"files": {"/srv/formup": {"source": "source"}}}},
        }
        (folder / "formup.yaml").write_text(json.dumps(cluster))

    start_afresh()
    for number in range(2000):
        (source / f"d{number // 50}").mkdir(exist_ok=True)
        (source / f"d{number // 50}/f{number}").write_text(os.urandom(1500).hex())
    yield TREE
    (source / "d20/f1000").write_text(os.urandom(1400).hex())
    yield EDIT
    start_afresh()
    (source / "large").write_bytes(os.urandom(200_000_000))
    yield LARGE


def seconds(tool: str, folder: Path, hosts: list[dict]) -> float:
    """Time one tool, and check that every host has the source then."""
    argv = {
        "rsync": ["sh", "-c", RSYNC.format(hosts=" ".join(host["name"] for host in hosts))],
        "formup": ["formup", "apply", "--yes", "--ssh-config", "ssh_config"],
    }[tool]
    os.sync()
    began = time.monotonic()
    subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    taken = time.monotonic() - began
    source = folder / "source"
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for host in hosts:
        same, _, _ = filecmp.cmpfiles(
            source, Path(host["state"], "srv", tool), names, shallow=False
        )
        if same != names:
            raise SystemExit(f"{tool} has not brought all files to {host['name']}")
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, far_hosts(folder := Path(scratch)) as hosts:
        for _ in range(rounds):
            for work in changes(folder, hosts):
                for tool in ("rsync", "formup"):
                    times[work, tool].append(seconds(tool, folder, hosts))
    print("| Work | rsync | formup | Time of rsync | Target |\n|---|---|---|---|---|")
    is_met = True
    for work, target in TARGETS.items():
        rsync, formup = (statistics.median(times[work, tool]) for tool in ("rsync", "formup"))
        print(f"| {work} | {rsync:.1f} s | {formup:.1f} s | {formup / rsync:.2f}x | {target}x |")
        is_met &= formup / rsync <= target
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
