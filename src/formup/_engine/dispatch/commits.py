"""Decides when the ledger commits, so that many changes share one transaction."""

import asyncio
from collections.abc import Callable

from formup._model.ports import Ledger

# A result or a log may wait this long to share a commit. Until it is stored, its node keeps it.
_LAZY_SECONDS = 0.1


class Commits:
    """Commits a ledger `now`, `soon` or `lazily`, as urgently as each caller needs it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiters: list[asyncio.Future[None]] = []
        self._callbacks: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self.error: Exception | None = None  # of the latest commit

    def soon(self) -> asyncio.Future[None]:
        """Commit in the loop's next turn. The future resolves once all changes are durable."""
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_soon(self._try)
        self._waiters.append(loop.create_future())
        return self._waiters[-1]

    def lazily(self, callback: Callable[[], None] | None = None) -> None:
        """Make all changes so far durable before long, and only then call `callback`."""
        if callback:
            self._callbacks.append(callback)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LAZY_SECONDS, self._try)

    def now(self) -> None:
        """Commit at once, and call whatever has waited lazily for that."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._ledger.commit()
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def _try(self) -> None:
        """Commit, and hand a failure to those who wait. The changes then stay pending."""
        waiters, self._waiters = self._waiters, []
        try:
            self.now()
            self.error = None
        except Exception as error:
            self.error = error
        for waiter in waiters:
            if waiter.cancelled():
                continue
            if self.error:
                waiter.set_exception(self.error)
            else:
                waiter.set_result(None)
