"""A log on the controller: pieces with their positions in what the node's script wrote."""

from collections.abc import Iterable, Iterator

# As on the node, a long log keeps only its head and its tail.
HEAD = 4 << 20
TAIL = 1 << 20


def join_pieces(pieces: Iterable[tuple[int, int, bytes]]) -> Iterator[bytes]:
    """Yield the data of (start, end, data), and say where something is missing."""
    position = 0
    for start, end, data in pieces:
        if start > position:
            yield f"\n[formup: {start - position:,} bytes of output left out]\n".encode()
        yield data
        position = end
