"""The first contact with a machine that a provider has made, and that may still be booting.

Its console is read through the provider, so what it has printed there proves who it is: its host
keys, or the digest of the secret with which it asks to join.
"""

import asyncio
import functools
import re
import time

from msgspec.structs import replace

from formup._model.diagnostics import Command
from formup._model.errors import FormupError, NodeError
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
        self._jump_hosts: dict[str, Node] = {}  # by the name of their group's resource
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
        found = replace(jump, machine=self._jump_hosts.get(jump.resource))
        return replace(node, origin=replace(node.origin, jump=found))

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
                else:
                    is_booting |= await self._meet_jump_host(node)
                    await self._pin(node)
                await executor.greet(self.routed(node))
            except NodeError as error:
                if isinstance(error, ChangedHostKey) and self._pins.keys(node.name):
                    raise _not_as_pinned(self.routed(node)) from None
                is_final = isinstance(error, HostKeyError | NoPython)
                if not is_booting or (is_final and not isinstance(error, UnknownHostKey)):
                    raise
                if pause == _FIRST_PAUSE:
                    self._listener(Notice(node.name, f"waiting for it to boot: {error}"))
            else:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _meet_jump_host(self, node: Node) -> bool:
        """Find the node's jump host, if it has one, and pin it. Return whether that is booting."""
        from formup._stack.providers import in_thread

        if not (node.origin and (jump := node.origin.jump)):
            return False
        async with self._finding_jump_host:
            if jump.resource not in self._jump_hosts:
                provider = self._project.providers[node.origin.provider]
                find = functools.partial(provider.jump_host, node)
                try:
                    self._jump_hosts[jump.resource] = await in_thread(find)
                except FormupError as error:
                    raise NodeError(f"it has no jump host: {error}", error.remedy) from None
            machine = self._jump_hosts[jump.resource]
            await self._pin(machine)
        assert machine.origin
        return not self._pins.keys(machine.name) and time.time() < machine.origin.boots_until

    async def _pin(self, node: Node) -> None:
        """Have ssh trust the keys in the state, after pinning the console's if there are none."""
        if self._pins.keys(node.name):
            return
        stored = self._stored
        if not stored.keys(node.name) and (block := _KEYS.search(await self._console(node))):
            stored.pin(node.name, _KEY.findall(block[1]))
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


def _not_as_pinned(node: Node) -> HostKeyError:
    """Return the error for a key that is not the pinned one, which is in no file of the user's."""
    jump = node.origin.jump if node.origin else None
    names = [node.name, *([jump.machine.name] if jump and jump.machine else [])]
    message = f"the host key has changed: {' or its jump host '.join(names)} offers another"
    forget = [
        Command(f"or, to drop the pin of {n} and set it up anew", (n,), "forget") for n in names
    ]
    remedy = "find out why, and end the machine"
    return HostKeyError(f"{message} than its console showed", remedy, commands=forget)
