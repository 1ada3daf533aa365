"""Enters a user namespace, as its root."""

import contextlib
import os
import pwd
import subprocess
from pathlib import Path

from formup._rehearsal import linux

_SUBORDINATES = 65536


def enter() -> None:
    """Move this process into a new user namespace, as its root.

    Root needs one too: what it may do to the kernel and to devices is to stay outside.
    """
    pid, (gate, opener) = os.getpid(), os.pipe()

    def write_maps(_: object) -> None:
        os.close(opener)
        if os.read(gate, 1):
            _map(pid, "uid", os.geteuid())
            _map(pid, "gid", os.getegid())

    outside = linux.Child(write_maps)
    try:
        linux.unshare(linux.NEW_USERS)
        os.write(opener, b"x")
    finally:
        os.close(opener)
        os.close(gate)
    outside.finish()


def _map(pid: int, kind: str, own: int) -> None:
    path = Path(f"/proc/{pid}/{kind}_map")
    if os.geteuid() == 0:
        ranges = map(str.split, Path(f"/proc/self/{kind}_map").read_text().splitlines())
        path.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
    elif not _map_subordinates(pid, kind, own):
        if kind == "gid":
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        path.write_text(f"0 {own} 1\n")


def _map_subordinates(pid: int, kind: str, own: int) -> bool:
    """Return whether the user's subordinate ids could be mapped. Else root is the only user."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        names = (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
        for line in Path(f"/etc/sub{kind}").read_text().split():
            name, first, count = line.split(":")
            if name in names:
                words = (pid, 0, own, 1, 1, first, min(int(count), _SUBORDINATES))
                command = [f"new{kind}map", *map(str, words)]
                return not subprocess.run(command, capture_output=True, check=False).returncode
    return False
