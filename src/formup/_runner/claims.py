"""Which state has set a stack up on this machine.

    HOME/stacks/STACK/FOLDER/claim           the login user's own record
    PUBLIC/formup-claims-UID/STACK/FOLDER    a copy that other login users can read

A record is `TIME STATE WHO`, with `-` for the state once the claim has ended. Of the records for
one folder the latest holds, since a user cannot remove another's. A folder that has none belongs
to the state whose attempt is the last in its journal.
"""

import fcntl
import os
import pwd
import time

from formup._runner import disk
from formup._runner.journal import latest_attempts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

    from formup._runner.spool import Spool

    Record = Tuple[int, str, str]

# The first that can be written is used. Some systems clear old files out of the second.
_PUBLIC = (b"/var/lib", b"/var/tmp")
_PREFIX = b"formup-claims-"
_ENDED = "-"
_LONGEST = 512


class Claims:
    def __init__(self, spool: "Spool", is_alone: bool) -> None:
        """With `is_alone`, nothing outside the node's own folder has to do with it."""
        self._spool = spool
        self._is_alone = is_alone
        self._public = () if is_alone or _has_a_home_apart() else _PUBLIC
        self._stack = os.path.dirname(spool.path)
        self._folder = spool.folder.encode()
        self._own = _PREFIX + b"%d" % os.geteuid()

    def look(self) -> "Dict[str, Any]":
        """The fields of a greeting that tell of claims."""
        shelves = self._shelves()
        record = self._latest(self._folder, shelves)
        is_live = record is not None and record[1] != _ENDED
        names = [] if self._is_alone else [n for at in (self._stack, *shelves) for n in _names(at)]
        neighbours = {
            name.decode("ascii", "replace"): {} if is_live else self._neighbour(name, shelves)
            for name in set(names) - {self._folder}
            if not os.path.islink(self._stack + b"/" + name)
        }
        return {
            "claim": self._claim(self._folder, record),
            "neighbours": neighbours,
            "reached": latest_attempts(self._spool.path),
            "is_tidy": all(_read(path) == record for path in self._places())
            and self._spool.is_name_settled(),
        }

    def stake(self, request: "Dict[str, Any]") -> None:
        """Write the claim, unless another state has a written one and is not taken over."""
        lock = os.open(self._spool.path + b"/token", os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            then, holder, _ = self._latest(self._folder, self._shelves()) or (0, _ENDED, "")
            if holder in (_ENDED, request["state"]) or request["takes_over"]:
                self._write(max(int(time.time()), then + 1), request)
        finally:
            os.close(lock)

    def _write(self, moment: int, request: "Dict[str, Any]") -> None:
        state = _ENDED if request["ends"] else request["state"]
        data = ("%d %s %s" % (moment, state, request["by"])).encode()[:_LONGEST]
        # Otherwise the first attempt's line, which is synced, implies the same claim.
        must_last = bool(request["attempt"] or request["takes_over"] or request["ends"])
        own, *copies = self._places()
        _replace(own, data, must_last)
        if request["attempt"]:
            self._spool.journal.release(["%s-%d-claim" % (request["state"], request["attempt"])])
            self._spool.journal.sync()
        for copy in copies:
            try:
                _make_shelf(os.path.dirname(copy))
                _replace(copy, data, must_last)
            except OSError:
                pass  # Other login users will not see it, and this one does.
        self._spool.link_name()

    def _places(self) -> "List[bytes]":
        """Where this user's record goes."""
        usable = [base for base in self._public if os.access(base, os.W_OK)]
        stack = self._spool.stack.encode()
        copies = [b"/".join([base, self._own, stack, self._folder]) for base in usable[:1]]
        return [self._spool.path + b"/claim", *copies]

    def _shelves(self) -> "List[bytes]":
        """The directories with other users' records for the stack."""
        return [
            b"/".join([base, name, self._spool.stack.encode()])
            for base in self._public
            for name in _names(base)
            if name.startswith(_PREFIX) and name != self._own
        ]

    def _latest(self, folder: bytes, shelves: "List[bytes]") -> "Optional[Record]":
        paths = [b"%s/%s/claim" % (self._stack, folder), *(at + b"/" + folder for at in shelves)]
        return max(filter(None, map(_read, paths)), default=None)

    def _claim(self, folder: bytes, record: "Optional[Record]") -> "Optional[Dict[str, Any]]":
        if record:
            return {"state": "" if record[1] == _ENDED else record[1], "by": record[2]}
        states = list(latest_attempts(self._stack + b"/" + folder))
        return {"state": states[-1], "is_written": False} if states else None

    def _neighbour(self, folder: bytes, shelves: "List[bytes]") -> "Dict[str, Any]":
        return {
            "token": disk.read(b"%s/%s/token" % (self._stack, folder)),
            "claim": self._claim(folder, self._latest(folder, shelves)),
        }


def _has_a_home_apart() -> bool:
    """Whether `$HOME` was set on purpose, as for each of several agents on one machine."""
    try:
        usual = pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return False
    return os.path.normpath(os.environ.get("HOME", usual)) != os.path.normpath(usual)


def _names(directory: bytes) -> "List[bytes]":
    try:
        return [name for name in os.listdir(directory) if not name.startswith(b".")]
    except OSError:
        return []


def _read(path: bytes) -> "Optional[Record]":
    """Any user may have put anything there, so it is opened with care."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            moment, state, by = os.read(fd, _LONGEST).decode("utf-8", "replace").split(" ", 2)
        finally:
            os.close(fd)
        return int(moment), state, by
    except (OSError, ValueError):
        return None


def _make_shelf(path: bytes) -> None:
    for directory in (os.path.dirname(path), path):
        try:
            os.mkdir(directory)
            os.chmod(directory, 0o755)
        except FileExistsError:
            if os.lstat(directory).st_uid != os.geteuid():
                raise


def _replace(path: bytes, data: bytes, must_last: bool) -> None:
    directory, name = os.path.split(path)
    draft = b"%s/.%s" % (directory, name)
    fd = disk.create(draft)
    try:
        os.fchmod(fd, 0o644)
        os.write(fd, data)
        if must_last:
            os.fsync(fd)
    finally:
        os.close(fd)
    os.rename(draft, path)
    if must_last:
        disk.sync_path(directory)
