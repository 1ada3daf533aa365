"""Notices that the runner's user has been given other groups than it had at its login."""

import os
import pwd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List, Optional, Set, Tuple

# Asking for a user's groups may mean asking a directory server, so these are looked at first.
_FILES = (b"/etc/group", b"/etc/passwd", b"/etc/nsswitch.conf")


class GroupWatcher:
    """Tells whether a new login would give the runner's user other groups.

    It compares the user database with itself as it was at the start, and not only with the process:
    sshd or PAM may give other groups than the database does, and no new login would change that.
    """

    def __init__(self) -> None:
        self._stamps = _stamps()
        self._at_start = self._listed = _listed()

    def take_missing(self) -> None:
        """As root, join the missing groups at once: a local node or an agent has no new login."""
        if not os.geteuid() and self.missing():
            try:
                os.setgroups(sorted({*os.getgroups(), *self.missing()}))
            except OSError:
                pass  # A user namespace may forbid it.

    def missing(self) -> "List[int]":
        """Return the groups that the database gives the user, and that the process lacks."""
        return sorted((self._listed or set()) - _held())

    def differ(self) -> bool:
        """Return whether the process has other groups than the database gives its user."""
        return self._listed is not None and self._listed != _held()

    def are_outdated(self) -> bool:
        """Return whether the database has changed since the start, so a new login would help."""
        stamps = _stamps()
        if stamps != self._stamps:
            self._stamps, self._listed = stamps, _listed()
        return self._listed != self._at_start and self.differ()


def _stamps() -> "List[Tuple[int, int, int]]":
    stamps = []
    for path in _FILES:
        try:
            status = os.stat(path)
        except OSError:
            continue
        stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


def _listed() -> "Optional[Set[int]]":
    """Return the user's groups by the database, or None if it lacks the user, as containers may."""
    try:
        user = pwd.getpwuid(os.geteuid())
        return set(os.getgrouplist(user.pw_name, user.pw_gid))
    except (KeyError, OSError):
        return None


def _held() -> "Set[int]":
    return {os.getegid(), *os.getgroups()}
