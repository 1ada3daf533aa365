"""Frames, and MessagePack as far as a node writes it.

What a node reads from the controller is in Python's marshal format, which costs it next to nothing.
What it writes is MessagePack, which the controller can decode without trusting it.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

# Starts every frame from a node, so that whatever a login shell prints can be passed over.
MAGIC = b"\0\xffformup"


def pack(value: "Any") -> bytes:
    """Encode a value as MessagePack."""
    if isinstance(value, str):
        data = value.encode("utf-8", "replace")
        return b"\xdb" + len(data).to_bytes(4, "big") + data
    if value is None or isinstance(value, bool):
        return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[value]
    if isinstance(value, int):
        return b"\xd3" + value.to_bytes(8, "big", signed=True)
    size = len(value).to_bytes(4, "big")
    if isinstance(value, bytes):
        return b"\xc6" + size + value
    if isinstance(value, dict):
        return b"\xdf" + size + b"".join([pack(key) + pack(item) for key, item in value.items()])
    return b"\xdd" + size + b"".join(map(pack, value))


def sized(body: bytes) -> bytes:
    """Return a body with its length in front, as `PipeReader` expects."""
    return len(body).to_bytes(4, "big") + body


def write_all(fd: int, data: bytes) -> None:
    """Write all the data, however many calls that takes."""
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


class PipeReader:
    """Cuts what comes from a pipe into bodies, each of which has its size before it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._buffer = bytearray()

    def read(self) -> "Iterator[bytes]":
        """Read once, and yield the bodies that are now whole. Raises EOFError at the end."""
        data = os.read(self.fd, 1 << 16)
        if not data:
            raise EOFError
        self._buffer += data
        while len(self._buffer) >= 4:
            end = 4 + int.from_bytes(self._buffer[:4], "big")
            if len(self._buffer) < end:
                break
            body = bytes(self._buffer[4:end])
            del self._buffer[:end]
            yield body
