"""What the tests of rehearsals share."""

import json
import subprocess
from pathlib import Path

import pytest

EVERYONE = pytest.mark.parametrize("project", ["own", "nobody", "nobody with ids"], indirect=True)
HEAD = 'name: test\nroles:\n  app: {nodes: ["far[1:2]"]}\n'
SERVE = """python3 -c '
import socket, sys
server = socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)
open("listening", "w")
while True: server.accept()[0].sendall(socket.gethostname().encode())
' & until test -e listening; do sleep 0.02; done"""
ASK = """python3 -c '
import socket, sys
for host in sys.argv[1:]:
    try: print(socket.create_connection((host, 80), 20).recv(99).decode())
    except OSError: print("nobody")
'"""


def rehearse(project, *args, status=0):
    """Rehearse an apply, and return by node how each file has changed."""
    lines = project.run("apply", "--rehearse", "--json", *args, status=status).stdout.splitlines()
    return {
        event["node"]: {path: how for how in ("added", "changed", "removed") for path in event[how]}
        for event in map(json.loads, lines)
        if event["event"] == "files_changed"
    }


def printed(project, task):
    """Return the words that a task has printed on each stand-in."""
    return {log["node"]: log["output"].split() for log in project.json("logs", "--rehearse", task)}


def shell(project, node, script, status=0):
    """Run a script on a kept stand-in, and return its output."""
    return project.run("shell", node, "--", "sh", "-ec", script, status=status).stdout


def running(word):
    """Return the ids of the processes that have this word in their command line."""
    found = subprocess.run(["pgrep", "-f", word], capture_output=True, check=False)
    return found.stdout.split()


def cgroup(pid="self"):
    """Return the folder of a process's cgroup of version 2."""
    lines = Path("/proc/mounts").read_text().splitlines()
    mount = next(line.split()[1] for line in lines if " cgroup2 " in line)
    return Path(mount + Path(f"/proc/{pid}/cgroup").read_text().partition("0::")[2].strip())


def cgroup_of(pid):
    """Return the folder of the rehearsal's cgroup that a unit's process is in."""
    return next(p for p in cgroup(int(pid)).parents if p.name.startswith("formup-rehearsal-"))
