"""The record of one attempt, which alone decides whether it may start.

The file is a format number and then `[kind, value]` records, all in MessagePack. Whoever carries
the attempt holds its lock, so a journal that is unlocked and has no `end` has lost its result.
"""

import fcntl
import os

from formup._runner import spool, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

FORMAT = b"\x01"
_sync = getattr(os, "fdatasync", os.fsync)


class Journal:
    def __init__(self, path: bytes) -> None:
        """Waits for whoever else has the attempt."""
        self._directory = os.path.dirname(path)
        self._fd = spool.create(path, os.O_APPEND)
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        self._size = os.fstat(self._fd).st_size

    @property
    def is_blank(self) -> bool:
        return not self._size

    def records(self) -> "Dict[str, Any]":
        """The last record of each kind. One that a crash tore is passed over."""
        data = os.pread(self._fd, self._size, 0)
        records = {}
        at = 1 if data[:1] == FORMAT else len(data)
        try:
            while at < len(data):
                (kind, value), at = wire.unpack(data, at)
                records[kind] = value
        except (LookupError, TypeError, ValueError):
            pass
        return records

    def append(self, kind: str, value: "Any", durable: bool = True) -> None:
        """Either the whole record is written, or none of it."""
        data = (FORMAT if self.is_blank else b"") + wire.pack([kind, value])
        try:
            wire.write_all(self._fd, data)
            if durable:
                _sync(self._fd)
                if self.is_blank:
                    spool.sync_directory(self._directory)
        except OSError:
            os.ftruncate(self._fd, self._size)
            raise
        self._size += len(data)

    def close(self) -> None:
        os.close(self._fd)
