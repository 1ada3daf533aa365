"""A worker's temporary folders. They may hold secrets, so those of a killed one are swept up."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from formup._process import forks

_PREFIX = "formup-line-"


class Scratch:
    """A temporary folder, which is locked for as long as it is in use."""

    def __init__(self) -> None:
        draft = Path(tempfile.mkdtemp())
        with forks.postponed:
            self._lock = os.open(draft, os.O_RDONLY)
            forks.private(self)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = draft.rename(draft.with_name(_PREFIX + os.urandom(6).hex()))

    def fileno(self) -> int:
        """Return the descriptor that has the lock, or -1 once the folder is removed."""
        return self._lock

    def remove(self) -> None:
        """Remove the folder, with all that is in it."""
        shutil.rmtree(self.path, ignore_errors=True)
        lock, self._lock = self._lock, -1
        os.close(lock)


def sweep() -> None:
    """Remove this user's scratch folders that nobody has locked."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.geteuid():
                    shutil.rmtree(path)
            finally:
                os.close(lock)
