"""One writer for each stack. A lock ends with its holder, so nobody ever has to remove one."""

import contextlib
import os
import pwd
import time
from collections.abc import Callable, Iterator

from formup._model.errors import LockedError

_POLL = 0.05
# A reader may take the lock for an instant to see if it is free. That must not turn a writer away.
_PATIENCE = 0.2


def who() -> str:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"


class Lock:
    can_be_lost = False  # while its holder lives

    def __init__(self, stack: str) -> None:
        self.stack = stack

    def holder(self) -> str | None:
        raise NotImplementedError

    def confirm(self) -> None:
        """Raises StateError if it is no longer held."""

    @contextlib.contextmanager
    def held(self, command: str, keep_waiting: Callable[[str], bool]) -> Iterator[None]:
        """Raises LockedError once `keep_waiting`, which is told who holds the lock, says no."""
        with self._at_hand() as take:
            deadline = time.monotonic() + _PATIENCE
            while not take(f"{command} by {who()}, pid {os.getpid()}, since {_now()}"):
                if time.monotonic() > deadline and (holder := self.holder()):
                    message = f"stack '{self.stack}' is locked: {holder}"
                    if not keep_waiting(message):
                        remedy = "wait for it with --wait; the lock ends with its holder"
                        raise LockedError(message, remedy)
                time.sleep(_POLL)
            yield

    def _at_hand(self) -> contextlib.AbstractContextManager[Callable[[str], bool]]:
        """Give what tries to take it for the holder so described. Leaving lets it go."""
        raise NotImplementedError


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z")
