"""The Transport for nodes that have a site."""

import asyncio
import contextlib
import functools
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from formup._model.contact import ClaimRequest, Contact
from formup._model.errors import InputError, NodeError
from formup._model.events import Event, Listener, Notice
from formup._model.ports import Dispatch
from formup._model.work import FileBundle, Job, Node, Outcome
from formup._transport.channel import RunnerRefused
from formup._transport.downloads import FileDigest, FileSink, NodeFile, receive
from formup._transport.pins import PinnedHostKeys
from formup._transport.runners import Facts
from formup._transport.sites import frames
from formup._transport.sites.calls import PIECE, Seal, connect
from formup._transport.sites.client import SiteClient
from formup._transport.sites.line import Line
from formup._transport.uploads import pieces_of

_T = TypeVar("_T")
# Arguments that are larger go as a file, once for all nodes that have the same.
_INLINE = 16 << 10
_PIECES_IN_FLIGHT = 6
_FILES_AT_ONCE = 8  # in each site
_SMALL_FILE = 64 << 10  # Such files do not count among those.


class SiteTransport:
    """Passes each call for a node to a worker in its site, and repeats it if a line ends."""

    def __init__(
        self,
        opening: frames.Open,
        version: str,
        env: dict[str, str],
        pins: PinnedHostKeys,
        listener: Listener,
        is_stale: Callable[[str], bool],
    ) -> None:
        self._opening = opening
        self._version = version
        self._env = env
        self._pins = pins
        self._listener = listener
        self._is_stale = is_stale
        self._connecting: asyncio.Task[Any] | None = None
        self._sites: dict[str, SiteClient] = {}
        self._contacts: dict[str, dict[tuple[Node, str | None], Contact]] = {}  # by node and user
        self._released: set[str] = set()
        self._reading: defaultdict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_FILES_AT_ONCE)
        )
        # By node. A worker knows them too, but its successor would not.
        self._sudo_users: defaultdict[str, set[str]] = defaultdict(set)

    async def close(self) -> None:
        """Close the lines into all sites."""
        await asyncio.gather(*(site.close() for site in self._sites.values()))

    async def log_in(self, node: Node) -> None:
        """Have a worker prove a new login, with sudo to each user that the run has become."""
        users = sorted(self._sudo_users[node.name])
        await self._ask(node, lambda number: frames.LogIn(number, node, users), type(None))

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        """Have a worker write a claim, and keep the answer for later greetings."""
        contact = await self._ask(node, lambda n: frames.WriteClaim(n, node, request), Contact)
        self._contacts.setdefault(node.name, {})[node, None] = contact
        return contact

    async def facts(self, node: Node) -> dict[str, Any]:
        """Have a worker gather a node's facts."""
        return await self._ask(node, lambda number: frames.GatherFacts(number, node), Facts)

    async def run(self, node: Node, dispatch: Dispatch) -> Outcome:
        """Send the worker what is large, and then have it carry the attempt through."""
        job, log, may_start = dispatch.job, dispatch.log, dispatch.may_start

        async def send(line: Line) -> Outcome:
            # For a collect-only request, a node takes nothing from the job but what to wait for.
            rest, args, problem = replace(job, args={}, payloads=(), parcels=()), "", ""
            digests: list[str] = []
            if starts := may_start():
                try:
                    rest, args, digests = await _ship(line, job)
                except RunnerRefused as error:
                    problem = f"cannot send a file: {error}"
                starts = not problem and may_start()
            where, how = (node, dispatch.journal, dispatch.token), (log.offset, log.hold, starts)
            outcome = await self._with_pins(line, node).ask(
                lambda number: frames.RunAttempt(number, *where, rest, args, digests, *how),
                Outcome,
                log,
                may_start if starts else None,
            )
            if problem and outcome.status == "void":
                return replace(outcome, message=problem)
            return outcome

        return await (await self._site(node)).retry_across_lines(node.name, send)

    async def describe_file(self, file: NodeFile) -> FileDigest:
        """Have a worker ask a node for the size and the digest of a file."""
        return await self._ask(file.node, lambda n: frames.DescribeFile(n, file), FileDigest)

    async def read_file(self, file: NodeFile, size: int, sink: FileSink) -> None:
        """Stream a file into a sink. A new line goes on where the last one ended."""

        def stream(line: Line) -> Awaitable[None]:
            def ask(offset: int, length: int) -> Awaitable[bytes]:
                return line.ask(lambda n: frames.ReadPiece(n, file, offset, length), bytes)

            self._with_pins(line, file.node)
            return receive(ask, size, sink, in_flight=_PIECES_IN_FLIGHT)

        # A line is no faster for more files, and its worker would have to hold all their pieces.
        turn = self._reading[file.node.site] if size > _SMALL_FILE else contextlib.nullcontext()
        async with turn:
            await (await self._site(file.node)).retry_across_lines(file.node.name, stream)

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        """Let the node drop an attempt: now if a line is open, or else at its next greeting."""
        self._released.add(token)
        site = self._sites.get(node.site or "")
        line = site.peek(node.name) if site else None
        if line:
            line.tell(frames.Release(node, token, job.user, secret or bool(job.payloads)))

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Connect to a node as this user, and return what is there.

        Every unit asks, so the answer is kept until there is a notice about the node's link.
        """

        async def greet(line: Line) -> Contact:
            greeted = await self._with_pins(line, node).ask(
                lambda number: frames.Greet(number, node, user), frames.GreetResult
            )
            for token in greeted.attempts:
                if token in self._released or self._is_stale(token):
                    line.tell(frames.Release(node, token, user, True))
            return greeted.contact

        site, known = await self._site(node), self._contacts.setdefault(node.name, {})
        if not site.peek(node.name):
            known.clear()
        # Any other user may be removed and made again by a task.
        if (node, user) not in known or user not in (None, "root"):
            known[node, user] = await site.retry_across_lines(node.name, greet)
        if user:
            self._sudo_users[node.name].add(user)
        return known[node, user]

    async def _ask(self, node: Node, frame: Callable[[int], frames.ToWorker], kind: type[_T]) -> _T:
        """Send a request about a node, on as many lines as it takes, and return its result."""
        site = await self._site(node)
        return await site.retry_across_lines(
            node.name, lambda line: self._with_pins(line, node).ask(frame, kind)
        )

    def _with_pins(self, line: Line, node: Node) -> Line:
        """Send the worker any pinned host keys of the node, and return the line."""
        keys = self._pins.keys(node.name) if node.origin else []
        if keys:
            line.tell(frames.PinKeys(node.name, keys))
        return line

    def _forward(self, event: Event) -> None:
        """Pass a worker's event on. A notice may mean a new link, so the node is greeted anew."""
        if isinstance(event, Notice) and event.node:
            self._contacts.pop(event.node, None)
        self._listener(event)

    async def _site(self, node: Node) -> SiteClient:
        name = node.site or ""
        if name not in self._sites:
            try:
                seal = Seal(name, self._env)
            except InputError as error:
                raise NodeError.of(error.diagnostics) from None
            self._connecting = self._connecting or asyncio.create_task(connect())
            client = await asyncio.shield(self._connecting)
            made = SiteClient(name, client, seal, self._version, self._opening, self._forward)
            self._sites.setdefault(name, made)
        return self._sites[name]


async def _ship(line: Line, job: Job) -> tuple[Job, str, list[str]]:
    """Send what is large. Return the rest of the job, and the names of what was sent."""
    for payload in job.payloads:
        await line.ship(payload.sha256, functools.partial(pieces_of, payload.source))
    for bundle in job.parcels:
        if not line.has(bundle.digest):
            for entry in bundle.entries:
                if entry.kind == "file" and entry.data is None:
                    await line.ship(entry.sha256, functools.partial(pieces_of, entry.path))
            await line.ship(bundle.digest, functools.partial(_encoded, bundle))
    args, name = msgspec.msgpack.encode(job.args), ""
    if len(args) > _INLINE:
        name = hashlib.sha256(args).hexdigest()
        await line.ship(name, lambda: _cut(args))
    rest = replace(job, args={} if name else job.args, parcels=())
    return rest, name, [bundle.digest for bundle in job.parcels]


def _encoded(bundle: FileBundle) -> Iterator[bytes]:
    return _cut(msgspec.msgpack.encode(bundle))


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + PIECE] for start in range(0, len(data), PIECE))
