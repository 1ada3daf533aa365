"""The record of a node's attempts, which alone decides whether one may start.

Each line is `ATTEMPT KIND VALUE`, the value a Python literal, and is only ever appended. A stack's
attempt is named `STATE-NUMBER-RANDOM`, and one that only looks `run-TIME-RANDOM`.

    start     the time; it is on the disk before anything runs
    process   the script that is running now
    note      what a hook needs to carry on after a restart
    end       the result, without its outputs and a failure's message, which may be secret
    released  the time; the controller has stored the result

Whoever runs an attempt holds its lock, so one that is unlocked and has no `end` is lost.
"""

import fcntl
import os
import time

from formup._runner import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable

# Released attempts are remembered this long, so that a request that was held up on a dead link
# cannot start one again. TCP gives up far sooner.
MEMORY = 24 * 3600
_COMPACT_ABOVE = 1 << 18
_sync = getattr(os, "fdatasync", os.fsync)


def _line(attempt: str, kind: str, value: "Any") -> bytes:
    """Encode one record. The newline in front ends a line that a crash or a full disk has torn."""
    return ("\n%s %s %a\n" % (attempt, kind, value)).encode()


def latest_attempts(directory: bytes) -> "Dict[str, int]":
    """Return the number of each state's latest attempt. The state that acted last comes last."""
    numbers: "Dict[str, int]" = {}
    for line in disk.read(directory + b"/journal").split("\n"):
        words = line.partition(" ")[0].split("-")
        if len(words) == 3 and words[0] != "run" and words[1].isdecimal() and len(words[1]) < 19:
            numbers[words[0]] = max(numbers.pop(words[0], 0), int(words[1]))
    return numbers


class Journal:
    """A spool's journal, and the locks on its attempts.

    Locks belong to a process, and end with it. A forked worker shares the descriptors, and holds
    none of its parent's locks.
    """

    def __init__(self, directory: bytes) -> None:
        self._path = directory + b"/journal"
        self._locks = disk.create(directory + b"/locks", 0)
        self._fd = -1
        self._attempt = ""
        self._known = bytearray()  # the journal, as far as it has been read

    def lock(self, attempt: str) -> "Dict[str, Any]":
        """Lock an attempt, waiting for whoever runs it. Return its last record of each kind."""
        self._attempt = attempt
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, _lock_of(attempt))
        self._catch_up()
        return self._records(attempt)

    def unlock(self) -> None:
        """Give up all the locks that this process holds."""
        fcntl.lockf(self._locks, fcntl.LOCK_UN)

    def append(self, kind: str, value: "Any") -> None:
        """Add a record to the attempt that is locked. It is durable only after `sync`."""
        self._write(_line(self._attempt, kind, value))

    def sync(self) -> None:
        """Flush the journal to the disk."""
        _sync(self._fd)

    def release(self, attempts: "Iterable[str]") -> None:
        """Record that the controller has stored the results of these attempts."""
        fcntl.lockf(self._locks, fcntl.LOCK_SH, 1, 0)
        try:
            self._open()
            self._write(b"".join(_line(name, "released", int(time.time())) for name in attempts))
        finally:
            self.unlock()

    def is_locked(self, attempt: str) -> bool:
        """Return whether another process is running the attempt."""
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _lock_of(attempt))
        except OSError:
            return True
        self.unlock()
        return False

    def knows(self, attempt: str) -> bool:
        """Return whether the attempt has any record, and so can no longer start."""
        self._catch_up()
        return ("\n%s " % attempt).encode() in self._known

    def compact(self) -> None:
        """Forget what was released long ago. Raises OSError while any attempt is under way."""
        if os.stat(self._path).st_size < _COMPACT_ABOVE:
            return
        fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            self._catch_up()
            lines = [bytes(line).split(b" ", 2) for line in self._known.split(b"\n")]
            lines = [line for line in lines if len(line) == 3]
            released = {name: value for name, kind, value in lines if kind == b"released"}
            oldest = b"%d" % (time.time() - MEMORY)
            # Each state's latest attempt stays. It gives away a node put back to a snapshot.
            latest = latest_attempts(os.path.dirname(self._path)).items()
            lasting = tuple(("%s-%d-" % pair).encode() for pair in latest)
            kept = [
                b"\n%s %s %s\n" % (name, kind, value)
                for name, kind, value in lines
                if name not in released
                or (kind == b"released" and (value >= oldest or name.startswith(lasting)))
            ]
            disk.replace(self._path, b"".join(kept))
        finally:
            self.unlock()

    def _open(self) -> int:
        """Open the journal anew, which finds a compacted one and is cheap. Return its size."""
        before = os.fstat(self._fd).st_ino if self._fd >= 0 else None
        fd = os.open(self._path, os.O_RDWR | os.O_APPEND)
        status = os.fstat(fd)
        if before is not None:
            os.close(self._fd)
        if status.st_ino != before:
            self._known.clear()
        self._fd = fd
        return status.st_size

    def _catch_up(self) -> None:
        size = self._open()
        self._known += os.pread(self._fd, size - len(self._known), len(self._known))

    def _write(self, data: bytes) -> None:
        while os.write(self._fd, data) < len(data):
            pass  # Writing it whole again either succeeds or raises the reason.

    def _records(self, attempt: str) -> "Dict[str, Any]":
        records: "Dict[str, Any]" = {}
        prefix = ("\n%s " % attempt).encode()
        if prefix in self._known:
            from ast import literal_eval

            for rest in self._known.split(prefix)[1:]:
                kind, _, value = rest.partition(b"\n")[0].decode("ascii", "replace").partition(" ")
                try:
                    records[kind] = literal_eval(value)
                except (SyntaxError, ValueError):
                    pass
        return records


def _lock_of(attempt: str) -> int:
    """Return the attempt's byte of the lock file. Two attempts that share one merely take turns."""
    return 1 + int.from_bytes(attempt.encode(), "big") % 2_147_483_629
