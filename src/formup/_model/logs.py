"""A log on the controller: pieces with their positions in what the node's script wrote."""

from collections.abc import Hashable, Iterable, Iterator

# As on the node, a long log keeps only its head and its tail.
HEAD = 4 << 20
TAIL = 1 << 20
_LONGEST_LINE = 1 << 18


def join_pieces(pieces: Iterable[tuple[int, int, bytes]], position: int = 0) -> Iterator[bytes]:
    """Yield the data of (start, end, data), and say where something is missing."""
    for start, end, data in pieces:
        if start > position:
            yield f"\n[formup: {start - position:,} bytes of output left out]\n".encode()
        yield data
        position = end


def last_line(data: bytes) -> str:
    """As a terminal would show it, after a progress bar has written over itself."""
    line = data.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]
    return line[-200:].decode(errors="replace")


class Lines:
    """Holds the output of many units back until its lines are whole."""

    def __init__(self) -> None:
        self._rests: dict[Hashable, bytes] = {}

    def feed(self, unit: Hashable, data: bytes) -> str:
        data = self._rests.pop(unit, b"") + data
        end = len(data) if len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
        self._rests[unit] = data[end:]
        return data[:end].decode(errors="replace")

    def close(self, unit: Hashable) -> str:
        return self._rests.pop(unit, b"").decode(errors="replace")
