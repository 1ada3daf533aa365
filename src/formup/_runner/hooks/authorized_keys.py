"""Adds and revokes the keys in a user's `~/.ssh/authorized_keys`, and keeps its other lines."""

import os

from formup._runner import disk
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    import pwd
    from typing import Iterable, List


def converge(
    system: System, user: "pwd.struct_passwd", wanted: "List[str]", revoked: "List[str]"
) -> None:
    """Make the file have the `wanted` lines, and no other for their keys or the `revoked` ones."""
    if not (wanted or revoked):
        return
    directory = os.fsencode(user.pw_dir) + b"/.ssh"
    lines = [line.encode() for line in dict.fromkeys(wanted)]
    managed = {_key(line.encode()) for line in wanted + revoked}
    with _As(user):
        path, old = os.path.realpath(directory + b"/authorized_keys"), []
        if os.path.exists(path):
            with open(path, "rb") as file:
                old = file.read().splitlines()
    new = [line for line in old if line.strip() in lines or _key(line) not in managed]
    new += [line for line in lines if line not in map(bytes.strip, new)]
    if new != old and system.must_mend("the authorized keys of %s differ" % user.pw_name):
        if not os.path.lexists(directory):
            # The home may be root's, as sshd allows.
            os.mkdir(directory, 0o700)
            os.lchown(directory, user.pw_uid, user.pw_gid)
        with _As(user):
            disk.replace(path, b"".join(line + b"\n" for line in new))


def without(lines: "Iterable[str]", others: "Iterable[str]") -> "List[str]":
    """Return the lines whose keys are in none of the others."""
    keys = {_key(line.encode()) for line in others}
    return [line for line in lines if _key(line.encode()) not in keys]


def _key(line: bytes) -> bytes:
    """Return the key itself, without its options and its comment. A comment line has none."""
    words = [] if line.lstrip().startswith(b"#") else line.split()
    return next((word for word in words if word.startswith(b"AAAA")), b"")


class _As:
    """Has root act as a user, whose links must not lead it where that user could not go."""

    def __init__(self, user: "pwd.struct_passwd") -> None:
        self._user = user
        self._is_root = not os.geteuid()
        self._own = os.getegid(), os.getgroups()

    def __enter__(self) -> None:
        if self._is_root:
            os.setgroups(os.getgrouplist(self._user.pw_name, self._user.pw_gid))
            os.setegid(self._user.pw_gid)
            os.seteuid(self._user.pw_uid)

    def __exit__(self, *_: object) -> None:
        if self._is_root:
            os.seteuid(0)
            os.setegid(self._own[0])
            os.setgroups(self._own[1])
