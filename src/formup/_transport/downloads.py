"""Streams a file from a node. Many pieces are asked for at once, so the link is never idle."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from formup._model.work import Node
from formup._transport.channel import RunnerRefused

PIECE = 1 << 18


class FileChanged(RunnerRefused):
    """A file on a node is no longer what the node has described."""


class NodeFile(Struct, frozen=True):
    """A file on a node, as one user reads it for one attempt."""

    node: Node
    user: str | None
    attempt: str  # its token. The node keeps the file open until that is released.
    path: str


class FileDigest(Struct, frozen=True, array_like=True):
    """The size and the SHA-256 of a file."""

    size: Annotated[int, Meta(ge=0)]
    sha256: str


class FileSink(Protocol):
    """Takes a file's content in order."""

    offset: int  # how much it has, and so where another link goes on

    def write(self, data: bytes) -> None:
        """Take the next bytes."""


class FileReader(Protocol):
    """Reads files on nodes, through any number of lost links.

    Both calls raise RunnerRefused if the node cannot, and any other NodeError if it is given up on.
    """

    async def describe_file(self, file: NodeFile) -> FileDigest:
        """Have the node open a file, and tell what it holds."""

    async def read_file(self, file: NodeFile, size: int, sink: FileSink) -> None:
        """Bring the sink to so many bytes of the file. Raises FileChanged if it has fewer."""


async def receive(
    ask: Callable[[int, int], Awaitable[bytes]], size: int, sink: FileSink, *, in_flight: int
) -> None:
    """Fill a sink up to `size`, with the pieces that `ask` gives for an offset and a length.

    Requests go out ahead of their answers. `in_flight` bounds them, and so the memory on the way.
    """
    unanswered: deque[asyncio.Future[bytes]] = deque()
    asked = sink.offset
    try:
        while sink.offset < size:
            while asked < size and len(unanswered) < in_flight:
                unanswered.append(asyncio.ensure_future(ask(asked, min(PIECE, size - asked))))
                asked += PIECE
            data = await unanswered.popleft()
            if len(data) != min(PIECE, size - sink.offset):
                raise FileChanged("it has shrunk")
            sink.write(data)
    finally:
        for answer in unanswered:
            if not (answer.cancel() or answer.cancelled()):
                answer.exception()  # It is the same lost link, which need not be logged.
