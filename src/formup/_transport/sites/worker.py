"""`formup worker`: takes the calls of one site from Temporal."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from formup._model.errors import FormupError
from formup._process.loans import Loan
from formup._transport.sites.calls import ACTIVITY, Seal, SiteCall, SiteReply, connect, queue_of
from formup._transport.sites.client import has_pollers
from formup._transport.sites.scratch import sweep
from formup._transport.sites.session import LineSession
from formup._transport.sites.workflow import CallWorkflow

# A call that Temporal has stored cannot be played again later than this.
_FRESH = 600
# A run that has gone silent for so long is dead, or waits at a prompt and will open another line.
_IDLE = 60.0


def _quieten_logger() -> Callable[[], object]:
    """Keep Temporal from warning of each call that has timed out, which the run has seen to."""
    logger = logging.getLogger("temporalio")
    usual = logger.level
    logger.setLevel(usual or logging.ERROR)  # A level that the program has chosen stands.
    return lambda: logger.setLevel(usual)


_QUIET_LOGGER = Loan(_quieten_logger)


class SiteWorker:
    """Polls its site's task queue and one of its own, and keeps a session for each line."""

    def __init__(
        self,
        site: str,
        seal: Seal,
        version: str,
        new_session: Callable[[], LineSession],
        tell: Callable[[str], object],
    ) -> None:
        self._site = site
        self._seal = seal
        self._version = version
        self._new_session = new_session
        self._tell = tell
        self._queue = f"{queue_of(site)}-{os.urandom(8).hex()}"
        self._sessions: dict[str, LineSession] = {}
        self._is_stopping = False

    async def serve(self, stop: asyncio.Event, on_ready: Callable[[], object]) -> None:
        """Take calls until `stop` is set."""
        sweep()
        client = await connect()
        await has_pollers(client, self._site)  # It tells of a wrong namespace in plain words.
        with _QUIET_LOGGER:
            await self._take_calls(client, stop, on_ready)

    async def _take_calls(
        self, client: Client, stop: asyncio.Event, on_ready: Callable[[], object]
    ) -> None:
        loop = asyncio.get_running_loop()
        try:
            # Without a cache, no workflow sticks to a worker that may die.
            shared = Worker(
                client,
                task_queue=queue_of(self._site),
                workflows=[CallWorkflow],
                activities=[self._answer],
                max_cached_workflows=0,
            )
            async with Worker(client, task_queue=self._queue, activities=[self._answer]), shared:
                on_ready()
                stopping = [asyncio.ensure_future(stop.wait())]
                while not (await asyncio.wait(stopping, timeout=_IDLE / 4))[0]:
                    since = loop.time() - _IDLE
                    await self._end(n for n, s in self._sessions.items() if s.heard < since)
                self._is_stopping = True
                await self._end(self._sessions)
        except RuntimeError as error:
            raise FormupError(f"Temporal has failed: {error}", "check TEMPORAL_NAMESPACE") from None
        finally:
            await self._end(self._sessions)

    async def _end(self, lines: Iterable[str]) -> None:
        ending = [self._sessions.pop(line) for line in list(lines) if line in self._sessions]
        await asyncio.gather(*(session.close() for session in ending))

    @activity.defn(name=ACTIVITY)
    async def _answer(self, sealed: bytes) -> bytes:
        if (call := self._seal.open(sealed, SiteCall)) is None:
            self._tell("a call was sealed with another key")
            return b""
        return self._seal.close(await self._reply(call), sealed)

    async def _reply(self, call: SiteCall) -> SiteReply:
        if call.version != self._version:
            return SiteReply(refusal=f"it is formup {self._version}, and this is {call.version}")
        if abs(time.time() - call.time) > _FRESH:
            return SiteReply(refusal="its clock differs from this one by more than 10 minutes")
        if call.kind == "hello":
            return SiteReply(self._queue)
        is_first = (call.kind, call.position) == ("push", 0)
        if is_first and call.line not in self._sessions and not self._is_stopping:
            self._sessions[call.line] = self._new_session()
        session = self._sessions.get(call.line)
        if session:
            session.heard = asyncio.get_running_loop().time()
            try:
                if call.kind == "push" and session.push(call.position, call.data):
                    return SiteReply()
            except OSError as error:
                await self._end([call.line])
                return SiteReply(refusal=f"it cannot keep a file: {error.strerror}")
            data = await session.pull(call.position) if call.kind == "pull" else None
            if data is not None:
                return SiteReply(data=data)
        await self._end([call.line])
        return SiteReply(is_ended=True)
