"""Asks providers what exists, and runs their blocking calls beside the event loop."""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from formup._engine.identity.abandon import abandon
from formup._engine.identity.status import claimed_elsewhere
from formup._model.errors import FormupError, RefusedError
from formup._model.events import Listener, Notice
from formup._model.hosts import is_departed, provider_host
from formup._model.ports import Ledger, LogSink
from formup._model.providing import ATTRIBUTES, Dismissed, ProviderContext
from formup._model.work import Job, Node, Outcome
from formup._providers.base import Provider
from formup._providers.registry import provider_class

_T = TypeVar("_T")
_QUIET = ProviderContext(lambda _: None, lambda _: None, time.sleep)


class Providers:
    """The providers that one command uses, by name. Each is made once, to keep its clients."""

    def __init__(self) -> None:
        self._state = ""  # the id that the latest discovery was made for
        self._made: dict[str, Provider] = {}

    def __getitem__(self, name: str) -> Provider:
        if name not in self._made:
            self._made[name] = provider_class(name)(name)
        return self._made[name]

    def discover(self, ledger: Ledger, queries: Mapping[str, Any], *, takes_over: bool) -> None:
        """Put what exists in the snapshot, and give up the machines that are gone.

        Raises RefusedError if it is another state's, unless this one `takes_over`.
        """
        snapshot = ledger.snapshot
        self._state = snapshot.id
        for name, query in queries.items():
            discovery = self[name].discover(query, replace(_QUIET, state=snapshot.id))
            hosts = {host for _, host in (*snapshot.units, *snapshot.open_attempts)}
            # What has no tag is this state's only if it remembers making something there.
            own = {snapshot.id, ""} if provider_host(name) in hosts else {snapshot.id}
            if not (takes_over or discovery.claims <= own):
                raise RefusedError.of([claimed_elsewhere(provider_host(name), [])])
            snapshot.discoveries[name] = discovery
        gone = [
            name
            for name, record in snapshot.nodes.items()
            if (origin := record.node.origin)
            and origin.provider in queries
            and name not in snapshot.discoveries[origin.provider].alive
            and not is_departed(name)
        ]
        for name in gone:
            abandon(ledger, name)
            ledger.put("nodes", name, None)

    def claim(self, queries: Mapping[str, Any]) -> None:
        """Mark all that exists under the stack's name as this state's. `discover` comes first."""
        for name, query in queries.items():
            self[name].claim(query, replace(_QUIET, state=self._state))

    async def tidy(self, queries: Mapping[str, Any], listener: Listener) -> None:
        """Remove the machines that were only for this run. A failure is told, and not raised."""

        def tell(message: str) -> None:
            listener(Notice(None, message))

        for name, query in queries.items():
            try:
                await in_thread(functools.partial(self[name].tidy, query), tell=tell)
            except FormupError as error:
                tell(f"a builder may be left running: {error}")

    async def withdraw(self, queries: Mapping[str, Any], listener: Listener, node: Node) -> None:
        """Have a provider stop the traffic to one of its machines. Raises FormupError."""
        if node.origin and (name := node.origin.provider) in queries:
            call = functools.partial(self[name].withdraw, queries[name], node)
            await in_thread(call, tell=lambda text: listener(Notice(None, text)), state=self._state)

    async def act(
        self, name: str, job: Job, attributes: Mapping[str, Any], log: LogSink, listener: Listener
    ) -> Outcome:
        """Carry out the job of a provider's resource. An error becomes a failed outcome."""

        def write(line: str) -> None:
            log.write(log.offset, f"{line}\n".encode(errors="replace"))

        def tell(message: str) -> None:
            write(message)
            listener(Notice(None, message))

        def act(context: ProviderContext) -> tuple[bool, Any]:
            return provider.act(job, replace(context, attributes=attributes))

        try:
            provider = self[name]
            changed, found = await in_thread(act, write, tell, self._state)
        except FormupError as error:
            message = "; ".join(filter(None, [str(error), error.remedy, *map(str, error.commands)]))
            return Outcome("failed", message=message, changed=True)
        outputs = {ATTRIBUTES: msgspec.json.encode(found).decode()}
        return Outcome("done", changed=changed, outputs=outputs)


async def in_thread(
    call: Callable[[ProviderContext], _T],
    log: Callable[[str], None] = lambda _: None,
    tell: Callable[[str], None] = lambda _: None,
    state: str = "",
) -> _T:
    """Run a provider's blocking call in a thread, and return its result.

    Nothing waits for the thread: once this is cancelled, the call ends at its next pause.
    """
    loop = asyncio.get_running_loop()
    result: asyncio.Future[_T] = loop.create_future()
    dismissed = threading.Event()

    def pause(seconds: float) -> None:
        if dismissed.wait(seconds):
            raise Dismissed

    def hand_over(function: Callable[[Any], object], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(lambda: result.done() or function(value))

    def work() -> None:
        to_log, to_tell = functools.partial(hand_over, log), functools.partial(hand_over, tell)
        try:
            hand_over(result.set_result, call(ProviderContext(to_log, to_tell, pause, state)))
        except Exception as error:
            hand_over(result.set_exception, error)
        except Dismissed:
            pass

    threading.Thread(target=work, daemon=True).start()
    try:
        return await result
    finally:
        dismissed.set()
