"""Gives the controller the files that it fetches, piece by piece."""

import errno
import hashlib
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Tuple


def open_file(path: str) -> int:
    """Open a regular file to read. Raises OSError for anything else, and never waits on a pipe."""
    fd = os.open(os.path.expanduser(path.encode()), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is no regular file; pack it with tar first", path)
    return fd


class Download:
    """A file that is being fetched. It stays open, so its path may get another file meanwhile."""

    def __init__(self, path: str) -> None:
        self._fd = open_file(path)

    def digest(self, progress: "Callable[[], None]") -> "Tuple[int, str]":
        """Return the size and the SHA-256. What is appended from now on is left out."""
        # The files in /proc claim to be empty.
        end = os.fstat(self._fd).st_size or 1 << 62
        digest, size = hashlib.sha256(), 0
        while True:
            block = self.piece(size, min(1 << 20, end - size))
            if not block:
                return size, digest.hexdigest()
            digest.update(block)
            size += len(block)
            progress()

    def piece(self, offset: int, size: int) -> bytes:
        """Return so many bytes from an offset on, or fewer where the file ends."""
        data = b""
        while len(data) < size:
            block = os.pread(self._fd, size - len(data), offset + len(data))
            if not block:
                break
            data += block
        return data

    def close(self) -> None:
        """Close the file."""
        os.close(self._fd)
