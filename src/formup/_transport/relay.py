"""Reaches a node that pulls: through the server's socket, and from there through its agent."""

import asyncio
import socket

from formup._model.diagnostics import Command
from formup._model.work import Node
from formup._process import forks
from formup._transport.channel import LinkLost
from formup._transport.settings import Settings


async def connect(node: Node, settings: Settings, size: int) -> socket.socket:
    """Return a socket to a new Python on the node, which waits for a program of this size.

    Raises LinkLost if the server or the node's agent is not there.
    """
    with forks.postponed:
        loop, stream = asyncio.get_running_loop(), forks.private(socket.socket(socket.AF_UNIX))
    stream.setblocking(False)
    try:
        async with asyncio.timeout(settings.links["link_timeout"]):
            await loop.sock_connect(stream, settings.relay())
            await loop.sock_sendall(stream, f"{size} {node.name}\n".encode())
            if not await loop.sock_recv(stream, 1):
                raise ConnectionResetError
    except BaseException as error:
        stream.close()
        if isinstance(error, TimeoutError):
            message = f"its agent has not polled for {settings.links['link_timeout']:g}s"
            raise LinkLost(message, "see that it runs; --link-timeout waits longer") from None
        if isinstance(error, OSError):
            serve = Command("to start it", verb="serve")
            raise LinkLost("the server is not running", commands=[serve]) from None
        raise
    return stream
