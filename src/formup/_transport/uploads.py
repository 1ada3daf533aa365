"""Streams files to a node, a few pieces at a time, so that memory stays flat."""

import asyncio
import itertools
from collections import deque
from collections.abc import Iterable, Iterator

from formup._model.work import FileBundle, FileEntry, Payload
from formup._transport.channel import Channel, RunnerRefused

_PIECE = 1 << 18
_IN_FLIGHT = 4


async def send_payloads(channel: Channel, token: str, payloads: tuple[Payload, ...]) -> None:
    """Upload the large files that the node lacks for an attempt.

    Raises RunnerRefused if a file cannot be read here or stored there.
    """
    listing = [(payload.destination, payload.size, payload.sha256) for payload in payloads]
    lacking = set(await channel.ask("lacks", list[str], attempt=token, payloads=listing))
    unanswered: deque[asyncio.Future[bool]] = deque()
    endings = []
    for payload in {p.sha256: p for p in payloads if p.sha256 in lacking}.values():
        for data in itertools.chain(pieces_of(payload.source), [b""]):
            answer = channel.ask("upload", bool, attempt=token, sha256=payload.sha256, data=data)
            unanswered.append(answer)
            if len(unanswered) >= _IN_FLIGHT:
                await unanswered.popleft()
        endings.append((payload, answer))
    for answer in unanswered:
        await answer
    for payload, whole in endings:
        if not whole.result():
            raise RunnerRefused(f"{payload.source} has changed since the plan was made")


async def send_bundles(channel: Channel, token: str, bundles: tuple[FileBundle, ...]) -> None:
    """Complete an attempt's file bundles on the node, sending only files that it has in none.

    Raises RunnerRefused if a file cannot be read here or stored there.
    """
    digests = [bundle.digest for bundle in bundles]
    lacking = await channel.ask("parcels", list[str], attempt=token, digests=digests)
    for bundle in {p.digest: p for p in bundles if p.digest in lacking}.values():
        entries = [(e.relative, e.kind, e.content, e.size, e.executable) for e in bundle.entries]
        wanted = set(await channel.ask("lay", list[int], digest=bundle.digest, entries=entries))
        files = (entry for position, entry in enumerate(bundle.entries) if position in wanted)
        unanswered: deque[asyncio.Future[object]] = deque()
        for pieces in _batches(files):
            unanswered.append(channel.ask("fill", object, digest=bundle.digest, pieces=pieces))
            if len(unanswered) >= _IN_FLIGHT:
                await unanswered.popleft()
        for answer in unanswered:
            await answer
    if lacking and await channel.ask("parcels", list[str], attempt=token, digests=lacking):
        raise RunnerRefused("one of the task's files has changed since the plan was made")


def _batches(files: Iterable[FileEntry]) -> Iterator[list[tuple[str, int, bytes]]]:
    batch, size = [], 0
    for file in files:
        offset = 0
        for data in pieces_of(file.path) if file.data is None else [file.data]:
            batch.append((file.relative, offset, data))
            offset += len(data)
            size += len(data) + len(file.relative)
            if size >= _PIECE:
                yield batch
                batch, size = [], 0
    yield batch


def pieces_of(path: str) -> Iterator[bytes]:
    """Yield a local file's content in pieces. Raises RunnerRefused if it cannot be read."""
    try:
        with open(path, "rb") as file:
            yield from iter(lambda: file.read(_PIECE), b"")
    except OSError as error:
        raise RunnerRefused(f"cannot read {path}: {error.strerror}") from None
