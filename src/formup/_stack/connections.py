"""Sets up the transport for a stack: runners for most nodes, and signals and providers."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from formup._model.contact import ClaimRequest, Contact
from formup._model.errors import NodeError
from formup._model.events import Listener
from formup._model.hosts import HostKind, provider_at
from formup._model.ports import LogSink, Transport
from formup._model.values import with_replaced
from formup._model.work import Job, Machine, Node, Outcome
from formup._stack.workspace import Workspace
from formup._state.access import Access, setting
from formup._state.stalls import given_up_when
from formup._state.vault import Vault
from formup._transport.pins import PinnedHostKeys
from formup._transport.runners import RunnerTransport
from formup._transport.settings import Settings

if TYPE_CHECKING:
    from formup._stack.arrivals import Arrivals
    from formup._state.signals import SignalStore
    from formup._transport.sites.transport import SiteTransport

# Nothing tells one such machine from the next.
_UNSEEN = Machine("", "", "signals")


@contextlib.asynccontextmanager
async def connected(
    stack: Workspace, ssh_config: Path | None, listener: Listener, is_stale: Callable[[str], bool]
) -> AsyncIterator[Transport]:
    options = stack.options
    settings = Settings(
        stack.name,
        options.state_path.parent / "local",
        options.inherited_env,
        ssh_config,
        options.link_timeout,
        options.reconnect_timeout,
        options.env.get("FORMUP_SUDO_PASSWORD"),
        options.ask,
        lambda: setting(stack.database(), "relay"),
        PinnedHostKeys(options.state_path.parent / "known_hosts"),
        stack.stage.python if stack.stage else None,
    )
    runners = RunnerTransport(settings, stack.masker, listener, is_stale)
    task = asyncio.current_task()
    assert task
    # All that Ctrl-C does under `asyncio.run` is to cancel this task.
    with given_up_when(lambda: task.cancelling() > 0):
        router = _Router(stack, runners, settings, listener, is_stale)
        try:
            yield router
        finally:
            await router.close()
            await runners.close()


class _Router:
    def __init__(
        self,
        stack: Workspace,
        runners: RunnerTransport,
        settings: Settings,
        listener: Listener,
        is_stale: Callable[[str], bool],
    ) -> None:
        self._stack = stack
        self._runners = runners
        self._settings = settings
        self._is_stale = is_stale
        self._sites: SiteTransport | None = None
        self._listener = listener
        self._arrivals: Arrivals | None = None
        self._url = setting(stack.database(), "url")

    async def close(self) -> None:
        if self._arrivals:
            await self._arrivals.close()
        if self._sites:
            await self._sites.close()

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        if not await self._has_runner(node):
            return Contact(_UNSEEN)
        return await self._way(node).greet(node, user)

    async def log_in(self, node: Node) -> None:
        if node.transport == "ssh" and await self._has_runner(node):
            await self._way(node).log_in(node)

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        return await self._way(node).claim(node, request)

    async def facts(self, node: Node) -> dict[str, Any]:
        return await self._way(node).facts(node) if await self._has_runner(node) else {}

    async def run(
        self,
        node: Node,
        journal: str,
        token: str,
        job: Job,
        log: LogSink,
        may_start: Callable[[], bool],
    ) -> Outcome:
        url = self._access.signal_url(node.name, token) if job.signal and self._url else ""
        if job.signal:
            job = replace(job, args=with_replaced(job.args, job.signal, url))
        credential = url.rpartition("~")[2]
        self._stack.masker.add([credential])
        try:
            return await self._carry(node, journal, token, job, log, may_start)
        finally:
            self._stack.masker.drop(credential)

    async def _carry(
        self,
        node: Node,
        journal: str,
        token: str,
        job: Job,
        log: LogSink,
        may_start: Callable[[], bool],
    ) -> Outcome:
        if provider := provider_at(node.name):
            if not may_start():
                return Outcome("void")
            return await self._stack.providers.act(provider, job, log, self._listener)
        is_posted = journal == _UNSEEN.token
        if not is_posted and await self._has_runner(node):
            return await self._way(node).run(node, journal, token, job, log, may_start)
        from formup._stack import signalled

        if node.kind is HostKind.SIGNALS:
            return await signalled.wait(self._post, job, may_start)
        if not is_posted:
            return Outcome("unknown", message="the node's agent has changed", changed=True)
        return await signalled.collected(self._post, self._stack.name, token, job, log, may_start)

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        self._way(node).release(node, token, job, secret=secret)

    def _way(self, node: Node) -> Transport:
        """To the node's runner."""
        if not node.site or self._stack.stage:
            return self._runners
        if self._sites is None:
            from formup._stack.sites import transport

            options = self._stack.options
            self._sites = transport(options, self._settings, self._listener, self._is_stale)
        return self._sites

    async def _has_runner(self, node: Node) -> bool:
        if node.kind is HostKind.PROVIDER:
            return False
        if node.origin:
            await self._meet(node)
        if self._stack.stage and node.kind is HostKind.SIGNALS:
            raise NodeError(
                "a rehearsal has no server to take signals", "rehearse without the wait"
            )
        if self._stack.stage or node.transport in ("ssh", "local"):
            return True
        if not self._url:
            raise NodeError("no server has run on this state", "start one with 'formup serve'")
        self._access.require_key()
        if node.kind is HostKind.SIGNALS:
            return False
        if not (kind := self._access.kind(node.name)):
            raise NodeError("it is not enrolled", f"see 'formup enroll {node.name}'")
        return kind == "agent"

    async def _meet(self, node: Node) -> None:
        if self._arrivals is None:
            from formup._stack.arrivals import Arrivals

            self._arrivals = Arrivals(
                self._stack,
                self._settings.pins,
                lambda: self._access,
                lambda its: self._way(its).greet(its),
                self._listener,
            )
        await self._arrivals.meet(node)

    @functools.cached_property
    def _vault(self) -> Vault:
        return self._stack.options.server_vault(self._stack.database())

    @functools.cached_property
    def _access(self) -> Access:
        return Access(self._stack.database(), self._vault)

    @functools.cached_property
    def _post(self) -> "SignalStore":
        from formup._state.signals import SignalStore

        return SignalStore(self._stack.database(), self._vault)
