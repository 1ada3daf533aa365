"""What formup keeps on a node, for one stack and one user.

    HOME/stacks/STACK/NODE/
        work/             where scripts run
        token             tells this machine from a rebuilt one
        journal, locks    which attempts have started and ended, and who is carrying one
        live/ATTEMPT.*    an attempt's log, script, outputs and uploads, until it is released
        live/.outputs/    where outputs go that nobody has declared
        parcels/          the trees of files that tools work from
        kept/             what hooks remember from one attempt to the next

The node's name is part of the path, because nodes may share a home directory.
"""

import fcntl
import os
import time

from formup._runner import disk
from formup._runner.journal import Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, List, Optional

    from formup._runner.parcels import Parcels

_PRUNE_EVERY = 3600
_CACHE_LIFE = 30 * 24 * 3600


class Spool:
    def __init__(self, home: bytes, stack: str, node: str, shared_work: "Optional[bytes]") -> None:
        """A runner under sudo works in the login user's directory, if it may."""
        self.stack = stack
        self.node = node
        self._home = home
        self._path = b"/".join([home, b"stacks", stack.encode(), node.encode()])
        usable = shared_work and os.access(shared_work, os.R_OK | os.W_OK | os.X_OK)
        self.work = shared_work if shared_work and usable else self._path + b"/work"
        self.live = self._path + b"/live"
        self.token = disk.read(self._path + b"/token") or self._found()
        self.journal = Journal(self._path)
        self.enter_work()

    def enter_work(self) -> None:
        """An earlier script may have removed or replaced the directory."""
        try:
            os.chdir(self.work)
        except FileNotFoundError:
            os.makedirs(self.work, 0o755, exist_ok=True)
            os.chdir(self.work)

    def file(self, attempt: str, kind: str) -> bytes:
        return b"%s/%s.%s" % (self.live, attempt.encode(), kind.encode())

    def parcels(self, progress: "Callable[[], None]" = lambda: None) -> "Parcels":
        from formup._runner.parcels import Parcels

        return Parcels(self._path + b"/parcels", progress)

    def keepsake(self, name: str) -> bytes:
        """The path of a file that outlasts the attempt."""
        import hashlib

        os.makedirs(self._path + b"/kept", 0o700, exist_ok=True)
        return self._path + b"/kept/" + hashlib.sha256(name.encode()).hexdigest()[:24].encode()

    def attempts(self) -> "List[str]":
        """Those that have left files."""
        return sorted(
            {os.fsdecode(name).partition(".")[0] for name in os.listdir(self.live)} - {""}
        )

    def release(self, attempts: "List[str]") -> None:
        """Leave no file of these attempts, unless they are still running."""
        ended = [attempt for attempt in attempts if not self.journal.is_taken(attempt)]
        try:
            self.journal.release(ended)
        except OSError:
            pass  # On a full disk, removing the files matters all the more.
        prefixes = tuple(attempt.encode() + b"." for attempt in ended)
        unread = self.file("", "outputs")
        paths = [
            self.live + b"/" + name for name in os.listdir(self.live) if name.startswith(prefixes)
        ]
        for path in paths + [unread + b"/" + name for name in os.listdir(unread)]:
            try:
                disk.remove(path)
            except OSError:
                pass  # It must not keep the others from going.

    def prune(self) -> None:
        """Drop old records and old runners. The token's time says when that was last done."""
        token = self._path + b"/token"
        now = time.time()
        if os.stat(token).st_mtime < now - _PRUNE_EVERY:
            os.utime(token)
            self.journal.compact()
            cache = self._home + b"/cache/"
            for name in os.listdir(cache):
                if os.stat(cache + name).st_mtime < now - _CACHE_LIFE:
                    os.unlink(cache + name)

    def _found(self) -> str:
        """The token comes last, so a spool that has one is whole."""
        stack = os.path.dirname(self._path)
        for path in (
            os.path.dirname(stack),
            stack,
            self._path,
            self.live,
            self.file("", "outputs"),
        ):
            os.makedirs(path, 0o700, exist_ok=True)
        os.close(disk.create(self._path + b"/journal", 0))
        fd = disk.create(self._path + b"/token", os.O_APPEND)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            if not os.fstat(fd).st_size:
                os.write(fd, os.urandom(16).hex().encode())
                os.fsync(fd)
                disk.sync_path(self._path)
        finally:
            os.close(fd)
        return disk.read(self._path + b"/token")
