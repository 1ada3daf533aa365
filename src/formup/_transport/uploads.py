"""Streams large files to a node, a few pieces at a time, so that memory stays flat."""

import asyncio
from collections import deque

from formup._model.work import Payload
from formup._transport.channel import Channel, Refused

_PIECE = 1 << 18
_IN_FLIGHT = 4


async def send_payloads(channel: Channel, token: str, payloads: tuple[Payload, ...]) -> None:
    """Raises Refused if a file cannot be read here or stored there."""
    listing = [(payload.destination, payload.size, payload.sha256) for payload in payloads]
    lacking = set(await channel.ask("lacks", list[str], attempt=token, payloads=listing))
    unanswered: deque[asyncio.Future[bool]] = deque()
    endings = []
    for payload in {p.sha256: p for p in payloads if p.sha256 in lacking}.values():
        try:
            with open(payload.source, "rb") as file:
                while True:
                    data = file.read(_PIECE)
                    answer = channel.ask(
                        "upload", bool, attempt=token, sha256=payload.sha256, data=data
                    )
                    unanswered.append(answer)
                    if len(unanswered) >= _IN_FLIGHT:
                        await unanswered.popleft()
                    if not data:
                        endings.append((payload, answer))
                        break
        except OSError as error:
            raise Refused(f"cannot read {payload.source}: {error.strerror}") from None
    for answer in unanswered:
        await answer
    for payload, whole in endings:
        if not whole.result():
            raise Refused(f"{payload.source} has changed since the plan was made")
