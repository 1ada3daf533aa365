"""What formup keeps on a node, for one stack and one user.

    HOME/stacks/STACK/NODE/
        work/               where scripts run
        token               tells this machine from a rebuilt one
        live/ATTEMPT        the journal of an attempt, until the controller has stored its result
        live/ATTEMPT.*      its log, script, outputs and uploads
        done/ATTEMPT        an empty mark, so that a start which was held up on a dead link is void

The node's name is part of the path, because nodes may share a home directory.
"""

import fcntl
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List

HOUR = 3600
# Far longer than TCP holds undelivered data.
MARK_LIFE = 24 * HOUR
CACHE_LIFE = 30 * 24 * HOUR


def read(path: bytes) -> str:
    """The stripped text of a small file, or nothing."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("utf-8", "replace").strip()
    except OSError:
        return ""


def create(path: bytes, flags: int = os.O_TRUNC) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)


def sync_directory(path: bytes) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def remove(path: bytes) -> None:
    """Remove a file or a tree, without following links."""
    try:
        os.unlink(path)
    except (IsADirectoryError, PermissionError):
        if os.path.islink(path) or not os.path.isdir(path):
            raise
        for name in os.listdir(path):
            remove(path + b"/" + name)
        os.rmdir(path)


class Spool:
    def __init__(self, home: bytes, stack: str, node: str) -> None:
        self._home = home
        self._path = b"/".join([home, b"stacks", stack.encode(), node.encode()])
        self.work = self._path + b"/work"
        self.live = self._path + b"/live"
        self._done = self._path + b"/done"
        self.token = read(self._path + b"/token") or self._found()
        if not os.path.isdir(self.work):
            os.mkdir(self.work, 0o755)

    def _found(self) -> str:
        stack = os.path.dirname(self._path)
        for path in (os.path.dirname(stack), stack, self._path, self.live, self._done):
            os.makedirs(path, 0o700, exist_ok=True)
        fd = create(self._path + b"/token", os.O_APPEND)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            if not os.fstat(fd).st_size:
                os.write(fd, os.urandom(16).hex().encode())
                os.fsync(fd)
                sync_directory(self._path)
        finally:
            os.close(fd)
        return read(self._path + b"/token")

    def file(self, attempt: str, kind: str = "") -> bytes:
        return b"%s/%s%s%s" % (self.live, attempt.encode(), b"." if kind else b"", kind.encode())

    def attempts(self) -> "List[str]":
        return sorted({os.fsdecode(name).partition(".")[0] for name in os.listdir(self.live)})

    def is_released(self, attempt: str) -> bool:
        return os.path.exists(self._done + b"/" + attempt.encode())

    def release(self, attempt: str) -> None:
        """Leave nothing of an attempt but its mark, unless it is still running."""
        journal = create(self.file(attempt), 0)
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            prefix = attempt.encode() + b"."
            for name in os.listdir(self.live):
                if name.startswith(prefix):
                    remove(self.live + b"/" + name)
            os.rename(self.file(attempt), self._done + b"/" + attempt.encode())
            os.ftruncate(journal, 0)
        finally:
            os.close(journal)

    def prune(self) -> None:
        """Drop old marks and old runners. The token's time says when that was last done."""
        token = self._path + b"/token"
        now = time.time()
        if os.stat(token).st_mtime > now - HOUR:
            return
        os.utime(token)
        for directory, life in ((self._done, MARK_LIFE), (self._home + b"/cache", CACHE_LIFE)):
            for name in os.listdir(directory):
                if os.stat(directory + b"/" + name).st_mtime < now - life:
                    os.unlink(directory + b"/" + name)
