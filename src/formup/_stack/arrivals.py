"""The first contact with a machine that a provider has made, and that may still be booting.

Its console is read through the provider, so what it has printed there proves who it is: its host
keys, or the digest of the secret with which it asks to join.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from formup._model.errors import FormupError, NodeError
from formup._model.events import Listener, Notice
from formup._model.work import Node
from formup._stack.providers import aside
from formup._stack.workspace import Workspace
from formup._state.access import Access
from formup._transport.pins import PinnedHostKeys
from formup._transport.ssh import HostKeyError, NoPython, UnknownHostKey

# Of each, only the first counts: later, more than the boot can write there.
_KEYS = re.compile(r"BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS", re.DOTALL)
_KEY = re.compile(r"\b((?:ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/]+=*)")
_JOIN = re.compile(r"formup-join ([0-9a-f]{64})")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_CONSOLES_AT_ONCE = 8


class Arrivals:
    def __init__(
        self,
        stack: Workspace,
        pins: PinnedHostKeys,
        access: Callable[[], Access],
        reach: Callable[[Node], Awaitable[object]],
        listener: Listener,
    ) -> None:
        self._stack = stack
        self._pins = pins
        self._access = access
        self._reach = reach
        self._listener = listener
        self._meetings: dict[str, asyncio.Task[None]] = {}
        self._consoles = asyncio.Semaphore(_CONSOLES_AT_ONCE)
        self._met = {name for name, its in stack.views().entries("nodes").items() if its.machine}

    async def meet(self, node: Node) -> None:
        """Raises NodeError."""
        if node.name not in self._meetings:
            self._meetings[node.name] = asyncio.create_task(self._wait_for(node))
        await asyncio.shield(self._meetings[node.name])

    async def close(self) -> None:
        for meeting in self._meetings.values():
            meeting.cancel()
        await asyncio.gather(*self._meetings.values(), return_exceptions=True)

    async def _wait_for(self, node: Node) -> None:
        assert node.origin
        pause = _FIRST_PAUSE
        while True:
            is_booting = node.name not in self._met and time.time() < node.origin.boots_until
            try:
                await (self._enroll if node.transport == "pull" else self._pin)(node)
                await self._reach(node)
            except NodeError as error:
                is_final = isinstance(error, HostKeyError | NoPython)
                if not is_booting or (is_final and not isinstance(error, UnknownHostKey)):
                    raise
                if pause == _FIRST_PAUSE:
                    self._listener(Notice(node.name, f"waiting for it to boot: {error}"))
            else:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _pin(self, node: Node) -> None:
        if not self._pins.keys(node.name) and (block := _KEYS.search(await self._console(node))):
            self._pins.add(node.name, _KEY.findall(block[1]))

    async def _enroll(self, node: Node) -> None:
        """One whose credential has been revoked does not get another by itself."""
        if self._access().kind(node.name):
            return
        if node.name in self._met:
            raise NodeError("it is not enrolled", f"replace it, or see 'formup enroll {node.name}'")
        if not (printed := _JOIN.search(await self._console(node))):
            raise NodeError("its user data has not run", "the image needs cloud-init and python3")
        self._access().invite(node.name, printed[1])

    async def _console(self, node: Node) -> str:
        assert node.origin
        try:
            provider = self._stack.providers[node.origin.provider]
            async with self._consoles:
                return await aside(lambda errand: provider.console(node, errand))
        except FormupError as error:
            # Going on without it would let in any key that ssh is set to accept.
            raise HostKeyError(f"its console cannot be read: {error}", error.remedy) from None
