"""Checks what a program passes to the Python API, and turns it into the values used inside."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.options import Repeatable, Seconds, declared, defaults
from formup._model.values import as_seconds
from formup._stack.builders.documents import plain

PathName: TypeAlias = str | os.PathLike[str]
_T = TypeVar("_T")


def listed(given: Iterable[_T]) -> list[_T]:
    """Return an argument as a list. A lone name is one item, and not a list of letters."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)  # type: ignore[list-item]


def as_path(given: PathName | None) -> Path | None:
    """Return an optional argument as a path. Empty text is none."""
    return Path(given) if given else None


def checked_callback(name: str, callback: Callable[..., _T]) -> Callable[..., _T]:
    """Wrap a callback to raise InputError if it returns an awaitable, which would pass for yes."""

    def call(*args: object) -> _T:
        answer = callback(*args)
        if hasattr(answer, "__await__"):
            getattr(answer, "close", lambda: None)()
            remedy = "give a plain function; 'stack.background' streams events to asyncio"
            raise InputError(f"{name} is async, and formup awaits no callback", remedy)
        return answer

    return call


def chosen(name: str, given: str, choices: Mapping[str, _T]) -> _T:
    """Return the choice that an argument names, or raise InputError."""
    if given not in choices:
        raise InputError(f"{name} cannot be {given!r}", suggest(str(given), choices))
    return choices[given]


def seconds(name: str, given: object) -> float:
    """Return a duration that is given as a number, a timedelta, or text such as 90s."""
    data = plain(given, None)
    found = as_seconds(data) if isinstance(data, str) else data
    if not isinstance(found, int | float) or isinstance(found, bool) or found <= 0:
        raise InputError(f"{name} cannot be {given!r}", "give a number of seconds above 0")
    return float(found)


def checked_options(taken: type, given: Mapping[str, Any]) -> Any:
    """Return all options of the class `taken`, as they are given or else by default.

    Raises TypeError for one that the class lacks, as Python does for any unknown keyword.
    """
    known, options = declared(taken), defaults(taken)
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"unexpected keyword argument '{name}'; {suggest(name, known)}")
        if known[name][0] == Repeatable:
            value = tuple(listed(value))
        elif known[name][0] == Seconds:
            value = seconds(name, value)
        elif known[name][0] == str | None and not isinstance(value, str | None):
            raise TypeError(f"'{name}' takes text, and not {type(value).__name__}")
        options[name] = value
    return options
