"""Streams files to a node, so that the link stays full and memory stays flat.

Small files share a request, and requests go out ahead of their answers. So the number of round
trips does not grow with the number of files.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeAlias

from formup._model.work import FileBundle, Payload
from formup._transport.channel import Channel, RunnerRefused

_PIECE = 1 << 18
# This is 8 MiB, which is more than ssh has under way. It is also what may pile up on a node, on
# the way to a slow runner under sudo.
_IN_FLIGHT = 32

_Piece: TypeAlias = tuple[str, int, bytes]  # a file's name, an offset in it, and data


class Uploader:
    """Sends one runner the files that it lacks for an attempt.

    Both of its calls raise RunnerRefused if a file cannot be read here or stored there.
    """

    def __init__(
        self, channel: Channel, token: str, drained: Callable[[], Awaitable[None]]
    ) -> None:
        """`drained` waits until the link has passed on all that was written to it."""
        self._channel = channel
        self._token = token
        self._drained = drained

    async def send_payloads(self, payloads: tuple[Payload, ...]) -> None:
        """Upload the files that are not in the job itself, nor at their destinations already."""
        if not payloads:
            return
        listing = [(payload.destination, payload.size, payload.sha256) for payload in payloads]
        lacking = await self._channel.ask("lacks", list[str], attempt=self._token, payloads=listing)
        sources = {payload.sha256: payload.source for payload in payloads}
        # An empty piece ends a file.
        files = (
            (sha256, itertools.chain(pieces_of(sources[sha256]), [b""]))
            for sha256 in dict.fromkeys(lacking)
            if sha256 in sources
        )
        for sha256 in await self._stream("upload", files, attempt=self._token):
            raise RunnerRefused(f"{sources.get(sha256)} has changed since the plan was made")

    async def send_bundles(self, bundles: tuple[FileBundle, ...]) -> None:
        """Complete the file bundles on the node, sending only the files that it has in none."""
        lacking = await self._incomplete([bundle.digest for bundle in bundles])
        for bundle in {each.digest: each for each in bundles if each.digest in lacking}.values():
            listing = [
                (each.relative, each.kind, each.content, each.size, each.executable)
                for each in bundle.entries
            ]
            wanted = set(
                await self._channel.ask("lay", list[int], digest=bundle.digest, entries=listing)
            )
            files = (
                (entry.relative, pieces_of(entry.path) if entry.data is None else [entry.data])
                for position, entry in enumerate(bundle.entries)
                if position in wanted
            )
            await self._stream("fill", files, digest=bundle.digest)
        if await self._incomplete(lacking):
            raise RunnerRefused("one of the task's files has changed since the plan was made")

    async def _incomplete(self, digests: list[str]) -> list[str]:
        if not digests:
            return []
        return await self._channel.ask("parcels", list[str], attempt=self._token, digests=digests)

    async def _stream(
        self, op: str, files: Iterable[tuple[str, Iterable[bytes]]], **fields: object
    ) -> list[str]:
        """Send files in batches, and return the names of those that the node has found wrong."""
        unanswered: deque[asyncio.Future[list[str]]] = deque()
        wrong = []
        for pieces in _batches(files):
            unanswered.append(self._channel.ask(op, list[str], pieces=pieces, **fields))
            await self._drained()
            while unanswered and (unanswered[0].done() or len(unanswered) >= _IN_FLIGHT):
                wrong += await unanswered.popleft()
        for answer in unanswered:
            wrong += await answer
        return wrong


def _batches(files: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    size = 0
    for name, pieces in files:
        offset = 0
        for data in pieces:
            batch.append((name, offset, data))
            offset += len(data)
            size += len(data) + len(name)
            if size >= _PIECE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def pieces_of(path: str) -> Iterator[bytes]:
    """Yield a local file's content in pieces. Raises RunnerRefused if it cannot be read."""
    try:
        with open(path, "rb") as file:
            yield from iter(lambda: file.read(_PIECE), b"")
    except OSError as error:
        raise RunnerRefused(f"cannot read {path}: {error.strerror}") from None
