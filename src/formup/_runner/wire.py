"""MessagePack, as much as the protocol and the journal use, and the frames that carry it."""

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, Tuple

# Starts every frame from a node, so that whatever a login shell prints can be passed over.
MAGIC = b"\0\xffformup"

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq"))
_SIZED = {
    first + index: (kind, width)
    for first, kind, widths in (
        (0xC4, bytes, (1, 2, 4)),
        (0xD9, str, (1, 2, 4)),
        (0xDC, list, (2, 4)),
        (0xDE, dict, (2, 4)),
    )
    for index, width in enumerate(widths)
}


def pack(value: "Any") -> bytes:
    if isinstance(value, str):
        data = value.encode("utf-8", "replace")
        return b"\xdb" + len(data).to_bytes(4, "big") + data
    if value is None or isinstance(value, bool):
        return b"\xc0" if value is None else b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return b"\xd3" + struct.pack(">q", value)
    if isinstance(value, float):
        return b"\xcb" + struct.pack(">d", value)
    size = len(value).to_bytes(4, "big")
    if isinstance(value, bytes):
        return b"\xc6" + size + value
    if isinstance(value, dict):
        return b"\xdf" + size + b"".join([pack(key) + pack(item) for key, item in value.items()])
    return b"\xdd" + size + b"".join(map(pack, value))


def unpack(data: bytes, at: int = 0) -> "Tuple[Any, int]":
    """Return a value and where it ends. Raises LookupError if it is cut short."""
    tag = data[at]
    at += 1
    kind: type
    if 0x80 <= tag < 0xC0:
        kind, size = (str, tag & 31) if tag >= 0xA0 else (list if tag >= 0x90 else dict, tag & 15)
    elif tag in _SIZED:
        kind, width = _SIZED[tag]
        size, at = int.from_bytes(data[at : at + width], "big"), at + width
    else:
        return _atom(tag, data, at)
    if at + size > len(data):
        raise LookupError(at)
    if kind is str or kind is bytes:
        raw = data[at : at + size]
        return raw.decode("utf-8", "replace") if kind is str else raw, at + size
    items = []
    for _ in range(size if kind is list else 2 * size):
        item, at = unpack(data, at)
        items.append(item)
    return items if kind is list else dict(zip(items[::2], items[1::2])), at


def _atom(tag: int, data: bytes, at: int) -> "Tuple[Any, int]":
    if tag < 0x80 or tag >= 0xE0:
        return tag if tag < 0x80 else tag - 0x100, at
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], at
    layout = ">" + _NUMBERS[tag]
    end = at + struct.calcsize(layout)
    if end > len(data):
        raise LookupError(at)
    return struct.unpack(layout, data[at:end])[0], end


def sized(body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + body


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


class Reader:
    """Cuts what comes from a pipe into bodies, each of which has its size before it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._buffer = bytearray()

    def read(self) -> "Iterator[bytes]":
        """Read once. Raises EOFError when the other side is gone."""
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
