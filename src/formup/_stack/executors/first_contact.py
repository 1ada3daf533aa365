"""The first contact with a machine that a provider has made, and that may still be booting.

Its console is read through the provider, so what it has printed there proves who it is: its host
keys, or the digest of the secret with which it asks to join.
"""

import asyncio
import contextlib
import functools
import re
import time

from msgspec.structs import replace

from formup._model.diagnostics import Command
from formup._model.errors import FormupError, NodeError, RebuiltError
from formup._model.events import Listener, Notice
from formup._model.ports import Transport
from formup._model.work import Node
from formup._stack.executors.base import ServerRecords, not_enrolled
from formup._stack.project import Project
from formup._state.host_keys import StoredHostKeys
from formup._transport.pins import PinnedHostKeys
from formup._transport.ssh import ChangedHostKey, HostKeyError, NoPython, UnknownHostKey

# Of each, only the first counts: later, more than the boot can write there.
_KEYS = re.compile(r"BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS", re.DOTALL)
_KEY = re.compile(r"\b((?:ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/]+=*)")
_JOIN = re.compile(r"formup-join ([0-9a-f]{64})")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_CONSOLES_AT_ONCE = 8


class FirstContact:
    """Waits for new machines to boot, and pins their host keys or enrols them. Each is met once."""

    def __init__(
        self, project: Project, pins: PinnedHostKeys, server: ServerRecords, listener: Listener
    ) -> None:
        self._project = project
        self._pins = pins
        self._server = server
        self._listener = listener
        self._waits: dict[str, asyncio.Task[None]] = {}
        self._jump_hosts: dict[str, list[Node]] = {}  # by the name of their group's resource
        self._routes: dict[str, Node] = {}  # the jump host that each node is dialled through
        self._finding_jump_host = asyncio.Lock()
        self._consoles = asyncio.Semaphore(_CONSOLES_AT_ONCE)

    async def wait_for(self, node: Node, executor: Transport) -> None:
        """Return once the machine answers. Raises NodeError if it is not going to."""
        if node.name not in self._waits:
            self._waits[node.name] = asyncio.create_task(self._keep_trying(node, executor))
        await asyncio.shield(self._waits[node.name])

    def routed(self, node: Node) -> Node:
        """Return a node with the machine that has been found to be its jump host, if it has one."""
        if not (node.origin and (jump := node.origin.jump)):
            return node
        found = replace(jump, machine=self._routes.get(node.name))
        return replace(node, origin=replace(node.origin, jump=found))

    def expire_routes(self) -> None:
        """Have the jump hosts listed and chosen anew, since a provider may have changed them."""
        self._jump_hosts = {}
        for name in self._routes.keys() & self._waits.keys():
            wait = self._waits[name]
            if wait.done() and not wait.cancelled() and not wait.exception():
                del self._waits[name]

    async def close(self) -> None:
        """Stop waiting for any machine."""
        for task in self._waits.values():
            task.cancel()
        await asyncio.gather(*self._waits.values(), return_exceptions=True)

    @functools.cached_property
    def _met(self) -> set[str]:
        """The machines that have answered before, and so are not booting."""
        nodes = self._project.workspace.views().entries("nodes")
        return {name for name, known in nodes.items() if known.machine}

    @functools.cached_property
    def _stored(self) -> StoredHostKeys:
        self._project.workspace.take_over_host_keys()
        return self._project.workspace.host_keys()

    async def _keep_trying(self, node: Node, executor: Transport) -> None:
        assert node.origin
        pause = _FIRST_PAUSE
        while True:
            is_booting = node.name not in self._met and time.time() < node.origin.boots_until
            try:
                if node.transport == "pull":
                    await self._enroll(node)
                    await executor.greet(node)
                elif node.origin.jump:
                    await self._greet_through_jump_host(node, executor)
                else:
                    await self._pin(node)
                    await executor.greet(node)
            except NodeError as error:
                if isinstance(error, ChangedHostKey):
                    jump = self._routes.get(node.name)
                    changed = jump if jump and jump.name == error.host else node
                    if self._pins.keys(changed.name):
                        raise await self._not_as_pinned(changed, changed is jump) from None
                is_booting |= self._is_jump_host_booting(node)
                is_final = isinstance(error, HostKeyError | NoPython)
                if not is_booting or (is_final and not isinstance(error, UnknownHostKey)):
                    raise
                if pause == _FIRST_PAUSE:
                    self._listener(Notice(node.name, f"waiting for it to boot: {error}"))
            else:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _greet_through_jump_host(self, node: Node, executor: Transport) -> None:
        """Greet a node through the first of its jump hosts that leads there."""
        failures: dict[str, NodeError] = {}
        for machine in await self._jump_hosts_of(node):
            self._routes[node.name] = machine
            async with self._finding_jump_host:
                await self._pin(machine)
            await self._pin(node)
            try:
                await executor.greet(self.routed(node))
            except (HostKeyError, NoPython, RebuiltError):
                raise
            except NodeError as error:
                failures[machine.name] = error
            else:
                return
        raise _no_way_through(failures)

    async def _jump_hosts_of(self, node: Node) -> list[Node]:
        from formup._stack.providers import in_thread

        assert node.origin
        assert node.origin.jump
        resource = node.origin.jump.resource
        async with self._finding_jump_host:
            listed = self._jump_hosts  # A listing that expires while it is made is not kept.
            if resource not in listed:
                provider = self._project.providers[node.origin.provider]
                try:
                    listed[resource] = await in_thread(functools.partial(provider.jump_hosts, node))
                except FormupError as error:
                    raise NodeError(f"it has no jump host: {error}", error.remedy) from None
            return listed[resource]

    def _is_jump_host_booting(self, node: Node) -> bool:
        """Return whether one of the node's jump hosts is new, and has yet to show its keys."""
        if not (node.origin and node.origin.jump and (last := self._routes.get(node.name))):
            return False
        return any(
            each.origin and time.time() < each.origin.boots_until and not self._pins.keys(each.name)
            for each in self._jump_hosts.get(node.origin.jump.resource, [last])
        )

    async def _not_as_pinned(self, machine: Node, is_jump_host: bool) -> HostKeyError:
        """Return the error for a key that is not the pinned one, which is in no user's file."""
        name = machine.name
        who = f"its jump host {name}" if is_jump_host else name
        message = f"the host key has changed: {who} offers another than its console showed"
        remedy = f"find out why, terminate the instance {name}, and apply again"
        # While the console shows the pinned key, forgetting it would only have it pinned again.
        with contextlib.suppress(HostKeyError):
            if set(await self._console_keys(machine)).isdisjoint(self._pins.keys(name)):
                purpose = f"or, to drop the pin of {name} and set it up anew"
                return HostKeyError(message, remedy, commands=[Command(purpose, (name,), "forget")])
        return HostKeyError(message, remedy)

    async def _pin(self, node: Node) -> None:
        """Have ssh trust the keys in the state, after pinning the console's if there are none."""
        if self._pins.keys(node.name):
            return
        stored = self._stored
        if not stored.keys(node.name):
            stored.pin(node.name, await self._console_keys(node))
        self._pins.add(node.name, stored.keys(node.name))

    async def _enroll(self, node: Node) -> None:
        """Invite the agent whose digest is on the console. A revoked one is not invited again."""
        if self._server.access.kind(node.name):
            return
        if node.name in self._met:
            raise not_enrolled(node, "replace it, or enrol it by hand")
        if not (printed := _JOIN.search(await self._console(node))):
            raise NodeError("its user data has not run", "the image needs cloud-init and python3")
        self._server.access.invite(node.name, printed[1])

    async def _console_keys(self, node: Node) -> list[str]:
        block = _KEYS.search(await self._console(node))
        return _KEY.findall(block[1]) if block else []

    async def _console(self, node: Node) -> str:
        from formup._stack.providers import in_thread

        assert node.origin
        try:
            provider = self._project.providers[node.origin.provider]
            async with self._consoles:
                return await in_thread(lambda context: provider.console(node, context))
        except FormupError as error:
            # Going on without it would let in any key that ssh is set to accept.
            raise HostKeyError(f"its console cannot be read: {error}", error.remedy) from None


def _no_way_through(failures: dict[str, NodeError]) -> NodeError:
    """Return the error for a node that none of these jump hosts leads to. The first one tells."""
    (name, error), *others = failures.items()
    message = f"through its jump host {name}: {error}"
    if others:
        message += f" (also tried: {', '.join(other for other, _ in others)})"
    way_on = (
        f"if the jump host is at fault, terminate the instance {name} and apply again,"
        " or first apply a change to its role alone"
    )
    remedy = "; ".join(filter(None, [error.remedy, way_on]))
    return NodeError(message, remedy, commands=error.commands)
