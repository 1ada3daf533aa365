"""Decides when a database that gives no answer is no longer waited for.

Calls to the state block their thread, and so the event loop that would act on a signal. Whoever can
be asked to stop says here how to tell that, and a wait that hears nothing looks at it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# Once formup is to stop, a server may be silent for this long. One that is only busy gets the
# results that are still to be stored.
GRACE = 2.0

_conditions: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("conditions", default=())


@contextlib.contextmanager
def given_up_when(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """Have a silent database given up once this is true, in the code inside and in its tasks."""
    token = _conditions.set((*_conditions.get(), is_stopping))
    try:
        yield
    finally:
        _conditions.reset(token)


def is_stopping() -> bool:
    """Return whether formup has been asked to stop, or is clearing up after a Ctrl-C."""
    is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
    return is_interrupted or any(condition() for condition in _conditions.get())
