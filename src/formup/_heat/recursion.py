"""Lends evaluation a higher recursion limit than Python's usual one.

A value is worked out by recursion through all the resources that it depends on. The limit belongs
to the whole process, so it is put back as soon as no thread is evaluating.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._process.loans import Loan

_FRAMES = 50_000
_MAX_LEVELS = 200


def _raise_limit() -> Callable[[], None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(_FRAMES, limit))
    return lambda: sys.setrecursionlimit(limit)


_HIGHER_LIMIT = Loan(_raise_limit)


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the limit for a block or, as a decorator, for each call of a function."""
    with _HIGHER_LIMIT:
        yield


def refuse_if_too_deep(data: Any, subject: str, place: Place) -> None:
    """Raise InputError for a value that could not be stored or sent under the usual limit."""
    level: list[Any] = [[data]]
    for _ in range(_MAX_LEVELS + 1):
        parts = (item.values() if isinstance(item, dict) else item for item in level)
        inner = (each for part in parts for each in part)
        if not (level := [each for each in inner if isinstance(each, dict | list)]):
            return
    message = f"{subject} is nested deeper than the limit of {_MAX_LEVELS} levels"
    raise InputError(message, "make it flatter", place)
