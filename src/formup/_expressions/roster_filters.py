"""Shortcuts for the filters that a peer list is made with, where they are given a roster."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from formup._expressions import limits, rosters
from formup._expressions.rosters import Selection
from formup._model.errors import InputError

_Filter = Callable[..., Any]

_EQUAL, _UNEQUAL = ("eq", "equalto", "=="), ("ne", "!=")
# These give text for text, and depend on nothing but their arguments.
_OF_TEXT = ("regex_replace", "lower", "upper", "quote")


def with_shortcuts(filters: Mapping[str, _Filter]) -> dict[str, _Filter]:
    """Return a replacement for each of the filters that has a shortcut."""

    def convert(selection: Selection, *args: Any, attribute: Any = None) -> Selection | None:
        if not args:
            return None if attribute is None else rosters.column(selection, attribute)
        is_plain = attribute is None and all(type(each) is str for each in args)
        if not is_plain or args[0] not in _OF_TEXT or rosters.has_nodes(selection):
            return None
        try:
            return rosters.mapped(selection, args, lambda text: filters[args[0]](text, *args[1:]))
        except (InputError, ValueError):
            return None  # Jinja's way reports it, unless it is the fault of an item left out.

    shortcuts: dict[str, _Filter] = {
        "reject": functools.partial(_leave_out, _EQUAL, field=None),
        "select": functools.partial(_leave_out, _UNEQUAL, field=None),
        "rejectattr": functools.partial(_leave_out_by_field, _EQUAL),
        "selectattr": functools.partial(_leave_out_by_field, _UNEQUAL),
        "map": convert,
        "join": _join,
    }
    return {name: _trying(shortcut, filters[name]) for name, shortcut in shortcuts.items()}


def _leave_out(
    tests: tuple[str, ...], selection: Selection, test: Any, value: Any, /, *, field: Any
) -> Selection | None:
    return rosters.without(selection, field, value) if test in tests else None


def _leave_out_by_field(
    tests: tuple[str, ...], selection: Selection, field: Any, test: Any, value: Any, /
) -> Selection | None:
    return None if field is None else _leave_out(tests, selection, test, value, field=field)


def _join(selection: Selection, d: Any = "", attribute: Any = None) -> str | None:
    texts = rosters.column(selection, attribute)
    return limits.joined_list(rosters.items(texts), d) if texts and isinstance(d, str) else None


def _trying(shortcut: _Filter, usual: _Filter) -> _Filter:
    """Return a filter that takes a shortcut, unless that gives None."""
    skipped = 1 if hasattr(usual, "jinja_pass_arg") else 0

    @functools.wraps(usual)
    def filtered(*args: Any, **kwargs: Any) -> Any:
        if selection := rosters.selection_of(args[skipped]):
            try:
                result = shortcut(selection, *args[skipped + 1 :], **kwargs)
            except TypeError:  # The shortcut takes no such arguments.
                result = None
            if result is not None:
                rosters.use_up(selection)
                return result
        return usual(*args, **kwargs)

    return filtered
