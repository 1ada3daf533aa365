"""An attempt's log on the node. However much a script prints, only a head and a tail are kept.

The head grows in PATH. The tail is in PATH.tail, behind its position, and is replaced whole.
"""

import os
import time

from formup._runner import disk, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator, Tuple

HEAD = 4 << 20
TAIL = 1 << 20
_PIECE = 1 << 17
_TAIL_EVERY = 0.5


def pieces(path: bytes, offset: int) -> "Iterator[Tuple[int, bytes]]":
    """Yield what is new since `offset`, with its position."""
    try:
        with open(path, "rb", buffering=0) as head:
            head.seek(offset)
            for data in iter(lambda: head.read(_PIECE), b""):
                yield offset, data
                offset += len(data)
        if offset < HEAD:
            return
        with open(path + b".tail", "rb") as tail:
            start = int.from_bytes(tail.read(8), "big")
            offset = max(offset, start)
            tail.seek(8 + offset - start)
            for data in iter(lambda: tail.read(_PIECE), b""):
                yield offset, data
                offset += len(data)
    except FileNotFoundError:
        return


class Log:
    """Never raises: a full disk costs some output, not the unit."""

    def __init__(self, path: bytes) -> None:
        self._path = path
        self._fd = -1
        self._size = 0
        self._tail = bytearray()
        self._unsaved_since = 0.0

    def write(self, data: bytes) -> None:
        try:
            if self._fd < 0:
                self._fd = disk.create(self._path, os.O_APPEND)
                self._size = os.fstat(self._fd).st_size
            room = max(0, HEAD - self._size)
            if room:
                wire.write_all(self._fd, data[:room])
        except OSError:
            return
        self._size += len(data)
        if len(data) > room:
            self._tail += data[room:]
            del self._tail[:-TAIL]
            self._unsaved_since = self._unsaved_since or time.monotonic()

    def save_tail(self, patience: float = _TAIL_EVERY) -> None:
        if not self._unsaved_since or time.monotonic() - self._unsaved_since < patience:
            return
        self._unsaved_since = 0
        try:
            with os.fdopen(disk.create(self._path + b".draft"), "wb") as draft:
                draft.write((self._size - len(self._tail)).to_bytes(8, "big") + self._tail)
            os.rename(self._path + b".draft", self._path + b".tail")
        except OSError:
            pass

    def close(self) -> None:
        self.save_tail(0)
        if self._fd >= 0:
            os.close(self._fd)
