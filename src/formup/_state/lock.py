"""One writer for each stack. A lock ends with its holder, so nobody ever has to remove one."""

import contextlib
import os
import pwd
import time
from collections.abc import Callable, Iterator

from formup._model.diagnostics import Command
from formup._model.errors import LockedError

_POLL = 0.05
# A reader may take the lock for an instant to see if it is free. That must not turn a writer away.
_PATIENCE = 0.2


def who() -> str:
    """Return USER@HOST for this process, as runs, locks and claims name it."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"


class Lock:
    """The lock of one stack. Each store has its own subclass."""

    can_be_lost = False  # whether it can end while its holder lives

    def __init__(self, stack: str) -> None:
        self.stack = stack

    def holder(self) -> str | None:
        """Return a description of whoever holds the lock, or None if it is free."""
        raise NotImplementedError

    def confirm(self) -> None:
        """Raise StateError if the lock, which was taken, has been lost."""

    @contextlib.contextmanager
    def held(self, command: str, keep_waiting: Callable[[str], bool]) -> Iterator[None]:
        """Hold the lock for this command.

        While another has it, `keep_waiting` is told who, again and again. Once that returns False,
        this raises LockedError.
        """
        with self._taker() as take:
            deadline = time.monotonic() + _PATIENCE
            while not take(f"{command} by {who()}, pid {os.getpid()}, since {_now()}"):
                holder = self.holder() if time.monotonic() > deadline else None
                if holder:
                    message = f"stack '{self.stack}' is locked: {holder}"
                    if not keep_waiting(message):
                        wait = Command("to wait for it", ("--wait",))
                        raise LockedError(message, "the lock ends with its holder", commands=[wait])
                time.sleep(_POLL)
            yield

    def _taker(self) -> contextlib.AbstractContextManager[Callable[[str], bool]]:
        """Give a function that tries once to take the lock for a holder. Leaving lets it go."""
        raise NotImplementedError


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z")
