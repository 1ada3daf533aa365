"""One writer for each stack. The kernel holds the lock, so it ends with its holder."""

import contextlib
import fcntl
import os
import pwd
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from formup._model.errors import LockedError
from formup._state.database import make_directory, worded

_POLL = 0.05
# A reader takes the lock for an instant to see if it is free. That must not turn a writer away.
_PATIENCE = 0.2


def who() -> str:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"


class StackLock:
    def __init__(self, state: Path, stack: str) -> None:
        self._path = state.with_name(f"{state.name}.{stack}.lock")
        self._stack = stack

    def holder(self) -> str | None:
        try:
            with self._path.open() as file:
                return None if _take(file.fileno(), fcntl.LOCK_SH) else file.read() or "starting"
        except OSError:
            return None

    @contextlib.contextmanager
    def held(self, command: str, keep_waiting: Callable[[str], bool]) -> Iterator[None]:
        """Raises LockedError once `keep_waiting`, which is told who holds the lock, says no."""
        with worded(self._path):
            make_directory(self._path.parent)
            fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with worded(self._path):
                self._acquire(fd, keep_waiting)
            since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
            with contextlib.suppress(OSError):
                os.ftruncate(fd, 0)
                os.write(fd, f"{command} by {who()}, pid {os.getpid()}, since {since}".encode())
            yield
        finally:
            os.close(fd)

    def _acquire(self, fd: int, keep_waiting: Callable[[str], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not _take(fd, fcntl.LOCK_EX):
            if time.monotonic() > deadline and (holder := self.holder()):
                message = f"stack '{self._stack}' is locked: {holder}"
                if not keep_waiting(message):
                    raise LockedError(
                        message, "wait for it with --wait; the lock ends with its holder"
                    )
            time.sleep(_POLL)


def _take(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
