"""Finds providers, asks them what exists, and runs their blocking calls beside the event loop."""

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
from formup._model.errors import FormupError, InputError, RefusedError
from formup._model.events import Listener, Notice
from formup._model.hosts import is_departed, provider_host
from formup._model.ports import Ledger, LogSink
from formup._model.providing import ATTRIBUTES, Dismissed, Provider, ProviderContext
from formup._model.work import Job, Outcome

_T = TypeVar("_T")
_QUIET = ProviderContext(lambda _: None, lambda _: None, time.sleep)


class Providers:
    def __init__(self) -> None:
        self._state = ""  # the id that the latest survey was taken for
        self._made: dict[str, Provider] = {}

    def __getitem__(self, name: str) -> Provider:
        if name not in self._made:
            self._made[name] = _load(name)
        return self._made[name]

    def survey(self, ledger: Ledger, questions: Mapping[str, Any], *, takes_over: bool) -> None:
        """Put what exists in the snapshot, and give up the machines that are gone.

        Raises RefusedError if it is another state's, unless this one `takes_over`.
        """
        snapshot = ledger.snapshot
        self._state = snapshot.id
        for name, question in questions.items():
            survey = self[name].survey(question, replace(_QUIET, state=snapshot.id))
            keys = (*snapshot.units, *snapshot.open_attempts)
            # What has no tag is this state's only if it remembers making something there.
            own = (
                {snapshot.id, ""} if provider_host(name) in {n for _, n in keys} else {snapshot.id}
            )
            if not (takes_over or survey.claims <= own):
                raise RefusedError.of([claimed_elsewhere(provider_host(name), [])])
            snapshot.discoveries[name] = survey
        gone = [
            name
            for name, record in snapshot.nodes.items()
            if (origin := record.node.origin)
            and origin.provider in questions
            and name not in snapshot.discoveries[origin.provider].alive
            and not is_departed(name)
        ]
        for name in gone:
            abandon(ledger, name)
            ledger.put("nodes", name, None)

    def claim(self, questions: Mapping[str, Any]) -> None:
        for name, question in questions.items():
            self[name].claim(question, replace(_QUIET, state=self._state))

    async def tidy(self, questions: Mapping[str, Any], listener: Listener) -> None:
        def tell(message: str) -> None:
            listener(Notice(None, message))

        for name, question in questions.items():
            try:
                await aside(functools.partial(self[name].tidy, question), tell=tell)
            except FormupError as error:
                tell(f"a builder may be left running: {error}")

    async def act(self, name: str, job: Job, log: LogSink, listener: Listener) -> Outcome:
        def write(line: str) -> None:
            log.write(log.offset, f"{line}\n".encode(errors="replace"))

        def tell(message: str) -> None:
            write(message)
            listener(Notice(None, message))

        try:
            provider = self[name]
            changed, found = await aside(
                lambda errand: provider.act(job, replace(errand, state=self._state)), write, tell
            )
        except FormupError as error:
            message = "; ".join(filter(None, [str(error), error.remedy]))
            return Outcome("failed", message=message, changed=True)
        outputs = {ATTRIBUTES: msgspec.json.encode(found).decode()}
        return Outcome("done", changed=changed, outputs=outputs)


async def aside(
    call: Callable[[ProviderContext], _T],
    log: Callable[[str], None] = lambda _: None,
    tell: Callable[[str], None] = lambda _: None,
) -> _T:
    """In a thread that nothing waits for: once this is cancelled, it ends at its next pause."""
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
        errand = ProviderContext(lambda t: hand_over(log, t), lambda t: hand_over(tell, t), pause)
        try:
            hand_over(result.set_result, call(errand))
        except Exception as error:
            hand_over(result.set_exception, error)
        except Dismissed:
            pass

    threading.Thread(target=work, daemon=True).start()
    try:
        return await result
    finally:
        dismissed.set()


def _load(name: str) -> Provider:
    if name != "aws":
        from formup._providers.plugin import Plugged

        return Plugged(name)
    try:
        from formup._providers.aws.provider import Aws
    except ModuleNotFoundError:
        raise InputError("this stack needs boto3", "pip install 'formup[aws]'") from None
    return Aws()
