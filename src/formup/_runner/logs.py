"""An attempt's log on the node. However much a script prints, only a head and a tail are kept.

The head grows in PATH. The tail is in PATH.tail, behind its position, and is replaced whole.
"""

import os
import time

from formup._runner import disk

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
    """Writes an attempt's log, and never raises.

    What a full disk refuses waits in memory, as far as a tail's worth.
    """

    def __init__(self, path: bytes) -> None:
        self._path = path
        self._fd = -1
        self._size = 0
        self._waiting = bytearray()
        self._tail = bytearray()
        self._unsaved_since = 0.0

    def write(self, data: bytes) -> None:
        """Add output to the head or, once that is full, to the tail in memory."""
        self._waiting += data
        try:
            if self._fd < 0:
                self._fd = disk.create(self._path, os.O_APPEND)
                self._size = os.fstat(self._fd).st_size
            while self._waiting and self._size < HEAD:
                written = os.write(self._fd, self._waiting[: HEAD - self._size])
                self._size += written
                del self._waiting[:written]
        except OSError:
            if len(self._waiting) > TAIL:
                # Whole lines go, so that no secret is cut in two.
                start = self._waiting.find(b"\n") + 1
                end = self._waiting.find(b"\n", -TAIL // 2) + 1 or len(self._waiting)
                self._waiting[min(start, _PIECE) : end] = b"[formup: output lost to a full disk]\n"
            return
        if self._waiting:
            self._size += len(self._waiting)
            self._tail += self._waiting
            self._waiting.clear()
            del self._tail[:-TAIL]
            self._unsaved_since = self._unsaved_since or time.monotonic()

    def save_tail(self, patience: float = _TAIL_EVERY) -> None:
        """Write the tail to its file, if it has had unsaved output for `patience` seconds."""
        if not self._unsaved_since or time.monotonic() - self._unsaved_since < patience:
            return
        self._unsaved_since = 0
        try:
            with os.fdopen(disk.create(self._path + b".draft"), "wb") as draft:
                draft.write((self._size - len(self._tail)).to_bytes(8, "big") + self._tail)
            os.rename(self._path + b".draft", self._path + b".tail")
        except OSError:
            pass

    def close(self) -> bytes:
        """Save what can be saved, and return the output that the disk has refused."""
        if self._waiting:
            self.write(b"")
        self.save_tail(0)
        if self._fd >= 0:
            os.close(self._fd)
        return bytes(self._waiting)
