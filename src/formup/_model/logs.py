"""A log on the controller: pieces with their positions in what the node's script wrote."""

from collections.abc import Hashable, Iterable, Iterator, Mapping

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
    """Return the last line as a terminal would show it, with a progress bar at its latest."""
    line = data.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]
    return line[-200:].decode(errors="replace")


class WholeLog:
    """A `LogSink` that keeps a short log in memory, unmasked, for a program to read."""

    hold = False

    def __init__(self) -> None:
        self.data = bytearray()
        self.offset = 0

    def learn(self, outputs: Mapping[str, str]) -> None:
        """Take no notice of the outputs, since nothing is masked."""

    def write(self, at: int, data: bytes) -> None:
        """Take the bytes that start at a position."""
        self.data[at:] = data
        self.offset = len(self.data)


class Lines:
    """Holds the output of many units back until its lines are whole."""

    def __init__(self) -> None:
        self._rests: dict[Hashable, bytes] = {}

    def feed(self, unit: Hashable, data: bytes) -> str:
        """Take more of a unit's output, and return the lines that are whole by now."""
        data = self._rests.pop(unit, b"") + data
        end = len(data) if len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
        self._rests[unit] = data[end:]
        return data[:end].decode(errors="replace")

    def close(self, unit: Hashable) -> str:
        """Return what is left of a unit's output, which has no line end."""
        return self._rests.pop(unit, b"").decode(errors="replace")
