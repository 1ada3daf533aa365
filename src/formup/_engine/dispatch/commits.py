"""Decides when the ledger commits, so that many changes share one transaction."""

import asyncio
from collections.abc import Callable

from formup._model.ports import Ledger

# A result or a log may wait this long for company. Until it is stored, its node keeps it.
_LAZY_SECONDS = 0.1


class Commits:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiters: list[asyncio.Future[None]] = []
        self._sequels: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self.error: Exception | None = None  # of the latest commit

    def soon(self) -> asyncio.Future[None]:
        """Resolves once all changes so far are durable."""
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_soon(self._try)
        self._waiters.append(loop.create_future())
        return self._waiters[-1]

    def lazily(self, sequel: Callable[[], None] | None = None) -> None:
        """Make all changes so far durable before long, and only then call `sequel`."""
        if sequel:
            self._sequels.append(sequel)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LAZY_SECONDS, self._try)

    def now(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._ledger.commit()
        sequels, self._sequels = self._sequels, []
        for sequel in sequels:
            sequel()

    def _try(self) -> None:
        """A failure reaches those who wait. The changes stay pending, for the next commit."""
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
