"""The transport that the engine uses: runners at the end of links, through any loss of them."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from formup._model.contact import ClaimRequest, Contact
from formup._model.errors import NodeError, SudoError
from formup._model.events import Listener, Notice
from formup._model.masking import Masker
from formup._model.ports import LogSink
from formup._model.work import Job, Node, Outcome
from formup._transport import runner_code
from formup._transport.channel import (
    Channel,
    GarbledMessage,
    Greeting,
    LinkLost,
    OutdatedGroups,
    RunnerRefused,
)
from formup._transport.link import Link, LinkSilent
from formup._transport.pool import LinkPool
from formup._transport.settings import Settings
from formup._transport.ssh import HostKeyError
from formup._transport.sudo import Sudo
from formup._transport.uploads import send_bundles, send_payloads

_T = TypeVar("_T")
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 4.0
# A node that finds its groups outdated more often than this for one request counts as losing links.
_RENEWALS = 3
Facts = dict[str, str | int | float | bool | list[str] | None]


class RunnerTransport:
    def __init__(
        self,
        settings: Settings,
        masker: Masker,
        listener: Listener,
        is_stale: Callable[[str], bool],
    ) -> None:
        """`is_stale` tells which attempts that are found on a node may be released."""
        self._settings = settings
        self._listener = listener
        self._is_stale = is_stale
        self._released: set[str] = set()
        self._reached: set[str] = set()
        self._sudo_users: defaultdict[str, set[str]] = defaultdict(set)  # by node
        # Attempts of an earlier machine. A line in its successor's journal would pass for work.
        self._elsewhere: set[str] = set()
        sudo = Sudo(settings, lambda text: masker.add([text]))
        self._pool = LinkPool(settings, sudo, self._sweep, listener)

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        return (await self.greeting(node, user)).contact

    async def log_in(self, node: Node, users: Iterable[str] = ()) -> None:
        """`users` are those that the run has become there by way of another worker."""
        if node.transport != "ssh":
            return
        wanted = sorted(self._sudo_users[node.name].union(users))
        loop = asyncio.get_running_loop()
        give_up_at, pause = loop.time() + self._settings.reconnect_timeout, _FIRST_PAUSE
        while True:
            try:
                await self._pool.try_login(node, wanted)
                return
            except NodeError as error:
                if not _may_pass(error, known=True) or loop.time() >= give_up_at:
                    raise
                if pause == _FIRST_PAUSE:
                    self._listener(Notice(node.name, f"a new login fails: {error}; trying again"))
            await asyncio.sleep(min(pause, give_up_at - loop.time()))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        async def stake(link: Link, channel: Channel) -> Contact:
            channel.greeting.contact = await channel.ask("claim", Contact, claim=request)
            return channel.greeting.contact

        return await self._persist(node, None, stake)

    async def greeting(self, node: Node, user: str | None) -> Greeting:
        async def identify(link: Link, channel: Channel) -> Greeting:
            return channel.greeting

        up = self._pool.peek(node, user)
        return up[1].greeting if up else await self._persist(node, user, identify)

    async def facts(self, node: Node) -> dict[str, Any]:
        return await self._persist(node, None, lambda _, channel: channel.ask("facts", Facts))

    async def run(
        self,
        node: Node,
        journal: str,
        token: str,
        job: Job,
        log: LogSink,
        may_start: Callable[[], bool],
    ) -> Outcome:
        async def settle(link: Link, channel: Channel) -> Outcome:
            if channel.greeting.contact.machine.token != journal:
                self._elsewhere.add(token)
                message = "the node's journal is gone: it was rebuilt, or ~/.formup was removed"
                return Outcome("unknown", message=message, changed=True)
            await link.end_sudo(unless=(job.user, "root"))
            problem = ""
            if (job.payloads or job.parcels) and may_start():
                try:
                    await send_payloads(channel, token, job.payloads)
                    await send_bundles(channel, token, job.parcels)
                except RunnerRefused as error:
                    problem = f"cannot send a file: {error}"
            fields: dict[str, object] = {
                "attempt": token,
                "job": _for_node(job),
                "hook": None if job.hook in channel.hooks else runner_code.hook(job.hook),
                "start": not problem and may_start(),
                "offset": log.offset,
                "hold_log": log.hold,
            }
            channel.hooks.add(job.hook)
            outcome = await channel.stream("run", Outcome, fields, log.write, log.learn)[1]
            return (
                Outcome("void", message=problem)
                if problem and outcome.status == "void"
                else outcome
            )

        return await self._persist(
            node, job.user, settle, job.timeout if job.outlives_boot else None
        )

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        self._released.add(token)
        if token not in self._elsewhere and (up := self._pool.peek(node, job.user)):
            link, channel = up
            channel.release(token, urgent=secret or bool(job.payloads))
            if channel is not link.channel:
                # So the login user's journal alone shows how far the node has come.
                link.channel.release(token, urgent=False)

    async def close(self) -> None:
        await self._pool.close()

    def _sweep(self, channel: Channel) -> None:
        for token in channel.greeting.attempts:
            if token in self._released or self._is_stale(token):
                channel.release(token, urgent=True)

    async def _persist(
        self,
        node: Node,
        user: str | None,
        act: Callable[[Link, Channel], Awaitable[_T]],
        downtime: float | None = None,
    ) -> _T:
        """Repeat `act`, which must be safe to repeat, until a link lasts for all of it."""
        loop = asyncio.get_running_loop()
        patience = max(downtime or 0, self._settings.reconnect_timeout)
        give_up_at, pause, renewals = None, _FIRST_PAUSE, 0
        while True:
            connected_at = None
            try:
                async with self._pool.use(node, user) as (link, channel):
                    connected_at = loop.time()
                    if give_up_at and node.name in self._reached:
                        self._listener(Notice(node.name, "connected again"))
                    self._reached.add(node.name)
                    if user:
                        self._sudo_users[node.name].add(user)
                    return await act(link, channel)
            except NodeError as error:
                if isinstance(error, OutdatedGroups) and renewals < _RENEWALS:
                    renewals += 1
                    continue
                known = node.name in self._reached or downtime is not None
                if not _may_pass(error, known):
                    raise
                # A link that ends as soon as it is made must not renew the patience for ever.
                if give_up_at is None or (
                    connected_at
                    and loop.time() - connected_at > pause
                    and not isinstance(error, GarbledMessage)
                ):
                    give_up_at = loop.time() + (patience if known else self._settings.link_timeout)
                    pause = _FIRST_PAUSE
                    if known:
                        self._listener(Notice(node.name, f"{error}; reconnecting"))
                if loop.time() >= give_up_at:
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)


def _for_node(job: Job) -> object:
    if not job.owner:
        return job
    fields = msgspec.to_builtins(replace(job, parcels=()), builtin_types=[bytes])
    return fields | {"parcels": [parcel.digest for parcel in job.parcels]}


def _may_pass(error: NodeError, known: bool) -> bool:
    """A node that was there may be restarting. One that never was gets no such benefit."""
    if isinstance(error, HostKeyError | SudoError | RunnerRefused):
        return False
    return known or (isinstance(error, LinkLost) and not isinstance(error, LinkSilent))
