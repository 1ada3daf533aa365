"""Keeps a link to each node in use: bounded in number, and made again when it is lost."""

import asyncio
import contextlib
import resource
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from formup._model.errors import NodeError, NoSuchUser
from formup._model.events import Listener, Notice
from formup._model.work import Node
from formup._transport.channel import Channel, LinkLost, OutdatedGroups
from formup._transport.dialer import MAX_HANDSHAKES, Dialer
from formup._transport.link import Link
from formup._transport.settings import Settings
from formup._transport.sudo import Sudo

_MAX_LINKS = 1000
_FEW_LINKS = 8
_MAX_TRIALS = 8
# The state, the event loop, trial logins, and the extra descriptors of logins under way.
_OTHER_FILES = 40 + 2 * MAX_HANDSHAKES
_GROUPS_LACKING = {
    "ssh": "even a new login lacks some of its user's groups",
    "local": "tasks lack their user's new groups until you log in anew on this machine",
    "pull": "tasks lack their user's new groups until the agent is started from a new login",
}


def _link_limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    room = _MAX_LINKS if soft == resource.RLIM_INFINITY else soft - _OTHER_FILES
    return max(4, min(_MAX_LINKS, room))


def _serves(link: Link, node: Node) -> bool:
    """Return whether a link is up, and still fits the node.

    A run may learn that a node's files are in another folder, or are another user's.
    """
    return not link.error and (link.node.label, link.node.login) == (node.label, node.login)


class LinkPool:
    """The links of a run, by node.

    At the limit of open files, idle ones are closed for new ones.
    """

    def __init__(
        self,
        settings: Settings,
        sudo: Sudo,
        on_greeting: Callable[[Channel], None],
        listener: Listener,
    ) -> None:
        self._dialer = Dialer(settings)
        self._sudo = sudo
        self._on_greeting = on_greeting
        self._listener = listener
        self._renewed: set[str] = set()  # the nodes whose ControlMaster has outdated groups
        self._limit = _link_limit()
        self._room = asyncio.Semaphore(self._limit)
        self._trials = asyncio.Semaphore(_MAX_TRIALS)
        self._links: dict[str, Link] = {}
        self._users: Counter[str] = Counter()
        self._dialling: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def use(self, node: Node, user: str | None) -> AsyncIterator[tuple[Link, Channel]]:
        """Give a live link to the node, and the channel to this user's runner on it.

        A link that has been lost is replaced here. Raises NodeError if the new one cannot be made.
        """
        async with self._room:
            self._users[node.name] += 1
            try:
                link, channel = self.peek(node, user) or await self._connect(node, user)
                try:
                    yield link, channel
                except OutdatedGroups:
                    await self._retire(link, channel)
                    raise
            finally:
                self._users[node.name] -= 1
                if not self._users[node.name]:
                    del self._users[node.name]

    async def try_login(self, node: Node, users: Iterable[str]) -> None:
        """Log in beside the node's link, which stays as it is, and become each of these users."""
        async with self._trials:
            link = await self._dialer.dial(node, unshared=True)
            try:
                for user in users:
                    # A task may have removed the user, which locks nobody out.
                    with contextlib.suppress(NoSuchUser):
                        if not self._channel(link, user):
                            link.sudo[user] = await self._sudo.become(link, user)
            finally:
                await link.close(wait=True)

    def peek(self, node: Node, user: str | None) -> tuple[Link, Channel] | None:
        """Return the link and the channel if they are up already, without dialling."""
        link = self._links.get(node.name)
        channel = link and _serves(link, node) and self._channel(link, user)
        return (link, channel) if link and channel else None

    async def close(self) -> None:
        """Close all links."""
        # Waiting for hundreds of sessions to end takes a tenth of a short run. A few take no time.
        wait = len(self._links) <= _FEW_LINKS or self._dialer.shares_logins

        def close(link: Link) -> Awaitable[None]:
            return link.close(wait=wait or link.node.transport == "local")

        try:
            await asyncio.gather(*map(close, self._links.values()))
        finally:
            self._dialer.close()

    async def _connect(self, node: Node, user: str | None) -> tuple[Link, Channel]:
        async with self._dialling[node.name]:
            link = await self._link(node)
            if channel := self._channel(link, user):
                return link, channel
            assert user
            try:
                link.sudo[user] = await self._sudo.become(link, user)
            except OutdatedGroups:
                await self._retire(link, link.channel)
                raise
            self._on_greeting(link.sudo[user])
            return link, link.sudo[user]

    async def _retire(self, link: Link, channel: Channel) -> None:
        """End a runner whose groups are outdated. One under sudo needs only a new sudo."""
        if link.error:
            return
        if channel is not link.channel and channel.is_idle:
            async with self._dialling[link.node.name]:
                await link.end_sudo(unless=[u for u, c in link.sudo.items() if c is not channel])
            return
        self._renewed.add(link.node.name)
        # Whoever else waits on the link gets this error, and asks again on the next.
        link.error = OutdatedGroups()
        await link.close(wait=True)

    def _channel(self, link: Link, user: str | None) -> Channel | None:
        """Return the link's channel to this user's runner, if there is one.

        Root needs no sudo to be root, and may well have none installed.
        """
        if user is None or (user == "root" and link.channel.greeting.contact.uid == 0):
            return link.channel
        return link.sudo.get(user)

    async def _link(self, node: Node) -> Link:
        """Return the node's link, and dial a new one if it has none that serves."""
        link = self._links.get(node.name)
        if link and _serves(link, node):
            return link
        self._links.pop(node.name, None)
        if link and not link.error:
            await link.close(wait=True)
        while len(self._links) + len(self._users) > self._limit:
            idle = next((name for name in self._links if name not in self._users), None)
            if idle is None or len(self._links.keys() | self._users.keys()) <= self._limit:
                break
            await self._links.pop(idle).close(wait=True)
        self._links[node.name] = link = await self._dial(node)
        self._on_greeting(link.channel)
        return link

    async def _dial(self, node: Node) -> Link:
        """Make a link, with a login of its own if a shared one may have outdated groups."""
        is_renewed = node.name in self._renewed
        link = await self._dialer.dial(node, unshared=is_renewed)
        greeting = link.channel.greeting
        if is_renewed and greeting.lacks_groups:
            self._listener(Notice(node.name, _GROUPS_LACKING[node.transport]))
        if is_renewed or not greeting.has_other_groups or not await self._dialer.may_share(node):
            return link
        # The user's ControlMaster may be older than a change of groups in an earlier run.
        try:
            own = await self._dialer.dial(node, unshared=True)
        except NodeError as error:
            # The master may have taken a second factor, and nothing shows that groups have changed.
            message = "the ControlMaster's groups may be outdated, and a new login fails"
            self._listener(Notice(node.name, f"{message}: {error}"))
            return link
        except BaseException:
            link.drop(LinkLost("the login was given up"))
            raise
        self._renewed.add(node.name)
        await link.close(wait=True)
        return own
