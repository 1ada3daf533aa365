"""Lends evaluation a higher recursion limit than Python's usual one.

A value is worked out by recursion through all the resources that it depends on. The limit belongs
to the whole process, so it is put back as soon as no thread is evaluating.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator

_FRAMES = 50_000
_lock = threading.Lock()
_earlier_limits: list[int] = []  # one for each block that is open; the first is the caller's own


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the limit for a block or, as a decorator, for each call of a function."""
    with _lock:
        _earlier_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_FRAMES, _earlier_limits[0]))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_earlier_limits.pop())
