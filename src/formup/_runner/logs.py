"""An attempt's log: a plain file, so that a daemon which keeps it open harms nobody."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator, Tuple

HEAD = 4 << 20
TAIL = 1 << 20
_PIECE = 1 << 17
# A reader may be this far behind a fast writer, and must not meet the hole.
_MARGIN = 64 << 20
_PUNCH_HOLE_KEEP_SIZE = 3


def pieces(path: bytes, offset: int) -> "Iterator[Tuple[int, bytes]]":
    """Yield what is new since `offset`, with its position, leaving out a long log's middle."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return
    try:
        size = os.fstat(fd).st_size
        for start, end in ((offset, min(size, HEAD)), (max(offset, HEAD, size - TAIL), size)):
            for at in range(start, end, _PIECE):
                yield at, os.pread(fd, min(_PIECE, end - at), at)
    finally:
        os.close(fd)


def free_middle(fd: int) -> None:
    """Give back the disk space of what nobody will read, where the file system can."""
    length = os.fstat(fd).st_size - HEAD - _MARGIN
    if length > 0:
        try:
            import ctypes

            fallocate = ctypes.CDLL(None).fallocate64
        except (ImportError, OSError, AttributeError):
            return
        fallocate(fd, _PUNCH_HOLE_KEEP_SIZE, ctypes.c_int64(HEAD), ctypes.c_int64(length))
