"""Bounds the processor time of each yaql expression, for strangers' templates."""

import contextlib
import signal
from collections.abc import Iterator

_seconds = 0.0


def limit(seconds: float) -> None:
    """Set the limit for the rest of the process. Expressions must then run in the main thread."""
    global _seconds
    _seconds = seconds

    def spent(*_: object) -> None:
        raise TimeoutError(f"it has taken more than the limit of {seconds:g}s")

    signal.signal(signal.SIGVTALRM, spent)


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """Raise TimeoutError in the block once it has used up the limit, if one is set."""
    if not _seconds:
        yield
        return
    # It repeats, since the library may swallow one.
    signal.setitimer(signal.ITIMER_VIRTUAL, _seconds, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
