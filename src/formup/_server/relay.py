"""Joins a run's connection to the agent of a node, and carries bytes between the two.

Nothing here is stored or sent twice. Whatever goes wrong ends the link, and the run makes another.
"""

import asyncio
import contextlib
import functools
import os
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from formup import _runner
from formup._server.admission import Admission, Claimant, Undecided
from formup._server.http import MIB, HttpError, body, json_response, token_of, unauthorized
from formup._state.access import Access

_POLL_SECONDS = 20.0
# An agent gets what has been read from its run since it last asked, and asyncio reads up to twice
# this far ahead. So it decides how much one round trip can carry.
READ_AHEAD = MIB


class _RelayedLink:
    """A run's connection for one node, and how far the agent has read and written it."""

    def __init__(
        self, node: str, size: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.id = os.urandom(16).hex()
        self.node = node
        self.size = size
        self.reader = reader
        self.writer = writer
        self.positions = {"GET": 0, "POST": 0}
        self.busy: set[str] = set()
        self.is_heard = False
        self.ended = asyncio.Event()


class _Poll:
    """An agent's long poll, which is answered once it is `woken`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.woken = asyncio.Event()


class Relay:
    """Offers each link that a run opens to the node's agent, and then carries its bytes.

    Runs connect on a Unix socket. An agent finds a link by a long poll, reads it with GET, and
    writes it with POST.
    """

    def __init__(self, access: Access, admission: Admission) -> None:
        self._access = access
        self._admission = admission
        self.links: dict[str, _RelayedLink] = {}
        self.polls: dict[str, _Poll] = {}  # by node
        self._offers: dict[str, list[_RelayedLink]] = {}
        self._is_closed = False

    def routes(self) -> list[Route]:
        """Return the routes for agents. Each checks the node's credential itself."""
        return [
            Route("/agent/program", self._program),
            Route("/agent/join", self._join),
            Route("/agent/claim", self._claim),
            Route("/agent/poll", self._poll),
            Route("/agent/links/{link}", self._carry, methods=["GET", "POST"]),
        ]

    def close(self) -> None:
        """End all polls and links, and refuse new polls."""
        self._is_closed = True
        for poll in self.polls.values():
            poll.woken.set()
        for link in self.links.values():
            link.ended.set()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a run's connection until its link ends.

        The run names a node, and gets one byte once that node's agent has taken the link.
        """
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            size, node = (await reader.readline()).decode().split()
            link = _RelayedLink(node, int(size), reader, writer)
            self.links[link.id] = link
            offers = self._offers.setdefault(node, [])
            offers.append(link)
            self._wake(node)
            try:
                await self._wait_for_end(link, offers)
            finally:
                del self.links[link.id]
                if link in offers:
                    offers.remove(link)

    async def _wait_for_end(self, link: _RelayedLink, offers: list[_RelayedLink]) -> None:
        """Wait until a link is ended, its agent falls silent, or its run gives up the offer."""
        while not self._is_closed:
            link.is_heard = False
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(link.ended.wait(), 2 * _POLL_SECONDS)
            is_waiting = link in offers and not link.reader.at_eof()
            if link.ended.is_set() or not (link.is_heard or is_waiting):
                return

    def _node(self, request: Request) -> str:
        if node := self._access.node_of(token_of(request), "agent"):
            return node
        raise unauthorized()

    async def _admitted(self, request: Request) -> str:
        """Return the node of a request, if that comes from the machine that has its credential."""
        credential = token_of(request)
        earlier = self.polls.get(credential.rpartition("~")[0])
        is_polling = earlier is not None and not await earlier.request.is_disconnected()
        try:
            return self._admission.admit(
                credential, "agent", Claimant.of(request), is_polling=is_polling
            )
        except Undecided as doubt:
            self._wake(doubt.node)  # If that machine is still there, it polls again at once.
            raise

    def _wake(self, node: str) -> None:
        if node in self.polls:
            self.polls[node].woken.set()

    async def _claim(self, request: Request) -> Response:
        await self._admitted(request)
        return Response(status_code=204)

    async def _program(self, request: Request) -> Response:
        self._node(request)
        return Response(_agent(), media_type="text/plain")

    async def _join(self, request: Request) -> Response:
        if not (credential := self._access.invited(token_of(request))):
            raise unauthorized()
        return json_response({"credential": credential, "program": _agent().decode()})

    async def _poll(self, request: Request) -> Response:
        node = await self._admitted(request)
        if self._is_closed:
            raise HttpError(503, "the server is stopping")
        # An agent that has been restarted has left a poll that nobody listens to.
        self._wake(node)
        self.polls[node] = poll = _Poll(request)
        try:
            if not self._offers.get(node):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(poll.woken.wait(), _POLL_SECONDS)
        finally:
            if is_latest := self.polls.get(node) is poll:
                del self.polls[node]
        self._node(request)  # It may have been revoked meanwhile.
        if not is_latest or await request.is_disconnected():
            return Response(status_code=204)
        self._admission.note_answer(node)
        offers = self._offers.get(node)
        while offers:
            link = offers.pop(0)
            if not link.reader.at_eof():
                link.is_heard = True
                link.writer.write(b"\n")
                return json_response({"link": link.id, "size": link.size})
            link.ended.set()
        return Response(status_code=204)

    async def _carry(self, request: Request) -> Response:
        node, method = self._node(request), request.method
        link = self.links.get(request.path_params["link"])
        if link is None or link.node != node:
            raise HttpError(410, "the link has ended")
        at = request.query_params.get("at")
        if method in link.busy or at != str(link.positions.get(method)):
            link.ended.set()
            raise HttpError(410, "a part of the stream was lost")
        link.is_heard = True
        link.busy.add(method)
        try:
            return await (self._down if method == "GET" else self._up)(request, link)
        except OSError:
            link.ended.set()
            raise HttpError(410, "the link has ended") from None
        finally:
            link.busy.remove(method)

    async def _down(self, request: Request, link: _RelayedLink) -> Response:
        """Answer an agent with the next bytes from the run, if any come in time."""
        watcher = asyncio.create_task(_end_on_hangup(request, link))
        try:
            data = await asyncio.wait_for(link.reader.read(2 * READ_AHEAD), _POLL_SECONDS)
        except TimeoutError:
            return Response(status_code=204)
        finally:
            watcher.cancel()
        if not data:
            raise HttpError(410, "the run has no more to say")
        self._node(request)
        link.positions["GET"] += len(data)
        return Response(data, 200, {"Cache-Control": "no-store"}, "application/octet-stream")

    async def _up(self, request: Request, link: _RelayedLink) -> Response:
        """Pass an agent's bytes on to the run. An empty body is the end of the stream."""
        if data := await body(request, MIB):
            link.positions["POST"] += len(data)
            link.writer.write(data)
            await link.writer.drain()
        else:
            link.ended.set()
        return Response(status_code=204)


async def _end_on_hangup(request: Request, link: _RelayedLink) -> None:
    """End a link as soon as its agent has gone, so that the run need not wait for a timeout."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    link.ended.set()


@functools.cache
def _agent() -> bytes:
    return (Path(_runner.__file__).parent / "pull/agent.py").read_bytes()
