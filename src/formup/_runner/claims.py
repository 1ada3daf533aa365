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

# Public copies go in the first that is writable. Some systems clear old files out of the second.
_PUBLIC = (b"/var/lib", b"/var/tmp")
_PREFIX = b"formup-claims-"
_ENDED = "-"
_LONGEST = 512


class Claims:
    """Reads and writes the claims on one node's folder."""

    def __init__(self, spool: "Spool", is_alone: bool) -> None:
        """With `is_alone`, other folders and other users' records are not looked at."""
        self._spool = spool
        self._is_alone = is_alone
        self._public = () if is_alone or _has_custom_home() else _PUBLIC
        self._stack = os.path.dirname(spool.path)
        self._folder = spool.folder.encode()
        self._own = _PREFIX + b"%d" % os.geteuid()

    def describe(self) -> "Dict[str, Any]":
        """Return the fields of a greeting that tell of claims."""
        public_dirs = self._public_dirs()
        record = self._latest(self._folder, public_dirs)
        is_live = record is not None and record[1] != _ENDED
        directories = [] if self._is_alone else [self._stack, *public_dirs]
        names = {name for directory in directories for name in _names(directory)}
        neighbours = {
            name.decode("ascii", "replace"): {} if is_live else self._neighbour(name, public_dirs)
            for name in names - {self._folder}
            if not os.path.islink(self._stack + b"/" + name)
        }
        return {
            "claim": self._claim(self._folder, record),
            "neighbours": neighbours,
            "reached": latest_attempts(self._spool.path),
            "is_tidy": all(_read(path) == record for path in self._record_paths())
            and self._spool.is_name_settled(),
        }

    def write_claim(self, request: "Dict[str, Any]") -> None:
        """Write the claim, unless another state has a written one and is not being taken over."""
        lock = os.open(self._spool.path + b"/token", os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            then, holder, _ = self._latest(self._folder, self._public_dirs()) or (0, _ENDED, "")
            if holder in (_ENDED, request["state"]) or request["takes_over"]:
                self._write(max(int(time.time()), then + 1), request)
        finally:
            os.close(lock)

    def _write(self, moment: int, request: "Dict[str, Any]") -> None:
        state = _ENDED if request["ends"] else request["state"]
        data = ("%d %s %s" % (moment, state, request["by"])).encode()[:_LONGEST]
        # Any other claim needs no sync: the first attempt's line, which is synced, implies it.
        durable = bool(request["attempt"] or request["takes_over"] or request["ends"])
        own, *copies = self._record_paths()
        _replace(own, data, durable)
        if request["attempt"]:
            self._spool.journal.release(["%s-%d-claim" % (request["state"], request["attempt"])])
            self._spool.journal.sync()
        for copy in copies:
            try:
                _make_public_dir(os.path.dirname(copy))
                _replace(copy, data, durable)
            except OSError:
                pass  # Other login users will not see it, and this one does.
        self._spool.link_name()

    def _record_paths(self) -> "List[bytes]":
        """Return where this user's record goes: its own folder, and then any public copy."""
        usable = [base for base in self._public if os.access(base, os.W_OK)]
        stack = self._spool.stack.encode()
        copies = [b"/".join([base, self._own, stack, self._folder]) for base in usable[:1]]
        return [self._spool.path + b"/claim", *copies]

    def _public_dirs(self) -> "List[bytes]":
        """Return the directories with other users' records for the stack."""
        return [
            b"/".join([base, name, self._spool.stack.encode()])
            for base in self._public
            for name in _names(base)
            if name.startswith(_PREFIX) and name != self._own
        ]

    def _latest(self, folder: bytes, public_dirs: "List[bytes]") -> "Optional[Record]":
        paths = [directory + b"/" + folder for directory in public_dirs]
        paths.append(b"%s/%s/claim" % (self._stack, folder))
        return max(filter(None, map(_read, paths)), default=None)

    def _claim(self, folder: bytes, record: "Optional[Record]") -> "Optional[Dict[str, Any]]":
        if record:
            return {"state": "" if record[1] == _ENDED else record[1], "by": record[2]}
        states = list(latest_attempts(self._stack + b"/" + folder))
        return {"state": states[-1], "is_written": False} if states else None

    def _neighbour(self, folder: bytes, public_dirs: "List[bytes]") -> "Dict[str, Any]":
        return {
            "token": disk.read(b"%s/%s/token" % (self._stack, folder)),
            "claim": self._claim(folder, self._latest(folder, public_dirs)),
        }


def _has_custom_home() -> bool:
    """Return whether `$HOME` was set on purpose, as for each of several agents on one machine."""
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
    """Read a record, or return None.

    Any user may have put anything there, so no link is followed.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            moment, state, by = os.read(fd, _LONGEST).decode("utf-8", "replace").split(" ", 2)
        finally:
            os.close(fd)
        return int(moment), state, by
    except (OSError, ValueError):
        return None


def _make_public_dir(path: bytes) -> None:
    for directory in (os.path.dirname(path), path):
        try:
            os.mkdir(directory)
            os.chmod(directory, 0o755)
        except FileExistsError:
            if os.lstat(directory).st_uid != os.geteuid():
                raise


def _replace(path: bytes, data: bytes, durable: bool) -> None:
    directory, name = os.path.split(path)
    draft = b"%s/.%s" % (directory, name)
    fd = disk.create(draft)
    try:
        os.fchmod(fd, 0o644)
        os.write(fd, data)
        if durable:
            os.fsync(fd)
    finally:
        os.close(fd)
    os.rename(draft, path)
    if durable:
        disk.sync_path(directory)
