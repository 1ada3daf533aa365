"""Runs a stack's methods beside the caller, for streams of events and for asyncio."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, Generic, TypeVar

from formup._stack.arguments import checked_callback
from formup._stack.cancel import CancelToken
from formup._stack.results import Event

_T = TypeVar("_T")


class Operation(Generic[_T]):
    """A call that has begun on a thread of its own. Await it, or iterate over its events.

    Every iteration starts from the first event, and ends by raising what the call has raised.
    If a task is cancelled or Ctrl-C comes while it waits here, the run is detached.
    """

    def __init__(
        self,
        call: Callable[[Callable[[Event], None], CancelToken], _T],
        listener: Callable[[Event], object] | None,
    ) -> None:
        """Start `call`, which gets the function to send its events to, and a token to heed."""
        self._events: list[Event] = []
        self._lock = threading.Lock()
        self._news: concurrent.futures.Future[None] = _pending()
        self._outcome: concurrent.futures.Future[_T] = _pending()
        self._cancel = CancelToken()

        def note(event: Event) -> None:
            self._events.append(event)
            self._announce()
            if listener:
                checked_callback("on_event", listener)(event)

        def work() -> None:
            try:
                self._outcome.set_result(call(note, self._cancel))
            except BaseException as error:
                self._outcome.set_exception(error)
            self._announce()

        threading.Thread(target=work, name="formup").start()

    def result(self) -> _T:
        """Wait for the end. Return what the method returns, or raise what it raises."""
        self._wait(self._outcome)
        return self._outcome.result()

    def done(self) -> bool:
        """Return whether the call has ended."""
        return self._outcome.done()

    def stop(self) -> None:
        """Have a run start nothing new, and end once its running units have. It does not wait."""
        self._cancel.cancel(at_once=False)

    def detach(self) -> None:
        """Have a run end at once. Its units run on, and the next run collects them."""
        self._cancel.cancel(at_once=True)

    def __await__(self) -> Generator[Any, None, _T]:
        yield from self._until(self._outcome).__await__()
        return self._outcome.result()

    def __iter__(self) -> Iterator[Event]:
        for item in self._stream():
            if isinstance(item, concurrent.futures.Future):
                self._wait(item)
            else:
                yield item

    async def __aiter__(self) -> AsyncIterator[Event]:
        for item in self._stream():
            if isinstance(item, concurrent.futures.Future):
                await self._until(item)
            else:
                yield item

    def _stream(self) -> Iterator[Event | concurrent.futures.Future[None]]:
        """Yield the events, and where there is none yet, the future to wait for."""
        position = 0
        while True:
            # Read in this order, so that nothing can slip in between.
            news, is_over, known = self._news, self.done(), len(self._events)
            yield from self._events[position:known]
            position = known
            if is_over:
                self._outcome.result()
                return
            yield news

    def _announce(self) -> None:
        with self._lock:
            news, self._news = self._news, _pending()
        news.set_result(None)

    def _wait(self, future: concurrent.futures.Future[Any]) -> None:
        try:
            concurrent.futures.wait([future])
        except KeyboardInterrupt:
            self.detach()
            raise

    async def _until(self, future: concurrent.futures.Future[Any]) -> None:
        try:
            await _settled(future)
        except asyncio.CancelledError:
            self.detach()
            # The caller may count on the stack's lock being free.
            await _settled(self._outcome)
            raise


def _pending() -> concurrent.futures.Future[Any]:
    """Return a future that no waiter can cancel for the others."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


async def _settled(future: concurrent.futures.Future[Any]) -> None:
    loop, settled = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(settled.set)

    future.add_done_callback(wake)
    await settled.wait()
