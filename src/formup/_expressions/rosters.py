"""Lists of nodes that make a peer list cost no more than its text.

Each of N nodes may want "all the others", which takes N times N steps of Jinja. A roster keeps what
it has once worked out for all of its nodes, so each needs only to leave itself out and join the
rest. That is a shortcut and nothing more: whatever it does not know goes Jinja's own way.

Expressions get these objects, and the sandbox hides only names that start with an underscore. So
their operations are functions.
"""

import bisect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from formup._expressions.views import NodeVariable

# For fewer nodes a shortcut saves nothing.
SHORTEST = 32
# These fields are never secret, and never change while a blueprint is in use.
FIELDS = ("name", "address")

_MOST_KEPT = 16
_T = TypeVar("_T")


class Roster(list[Any]):
    """The nodes of a role or a target, or a text for each of them. It is never changed."""

    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self._kept: dict[Hashable, Any] = {}


class Selection(Iterator[Any]):
    """A roster without some of its items. Like the results of Jinja's filters, it is read once."""

    def __init__(self, whole: Roster, left_out: frozenset[int] = frozenset()) -> None:
        self._whole = whole
        self._left_out = left_out
        self._unread: Iterator[Any] | None = None  # once its reading has begun

    def __next__(self) -> Any:
        self._unread = self._unread or iter(items(self))
        return next(self._unread)


def selection_of(value: Any) -> Selection | None:
    """Return a value as a selection, if it is a roster or a selection that nothing has read."""
    if isinstance(value, Roster):
        return Selection(value)
    return value if isinstance(value, Selection) and value._unread is None else None


def use_up(selection: Selection) -> None:
    """Leave a selection as reading it to its end would."""
    selection._unread = iter(())


def items(selection: Selection) -> list[Any]:
    """Return the selected items."""
    found = list(selection._whole)
    for position in sorted(selection._left_out, reverse=True):
        del found[position]
    return found


def has_nodes(selection: Selection) -> bool:
    """Return whether its items are nodes, and not texts."""
    return isinstance(selection._whole[0], NodeVariable)


def mapped(selection: Selection, key: Hashable, convert: Callable[[Any], str]) -> Selection:
    """Return a text for each item. Equal keys must stand for equal conversions."""
    whole = selection._whole
    texts = _kept(whole, ("mapped", key), lambda: Roster(list(map(convert, whole))))
    return Selection(texts, selection._left_out)


def column(selection: Selection, field: Any) -> Selection | None:
    """Return a field of each node, or for None each item's own text. Other fields give None."""
    if field is None:
        return mapped(selection, field, str)
    if isinstance(field, str) and field in FIELDS and has_nodes(selection):
        return mapped(selection, field, lambda node: node[field])
    return None


def without(selection: Selection, field: Any, value: Any) -> Selection | None:
    """Leave out the items that equal a text or a node, or whose field does."""
    texts = column(selection, field)
    if texts is None or not isinstance(value, str | NodeVariable):
        return None

    def index() -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, text in enumerate(texts._whole):
            positions.setdefault(text, []).append(position)
        return positions

    found = _kept(texts._whole, "index", index).get(str(value), ())
    return Selection(selection._whole, selection._left_out.union(found))


def left_out(selection: Selection, narrower: Selection) -> list[int]:
    """Return where a selection has the items that a narrower one lacks."""
    gone = sorted(selection._left_out)
    return [each - bisect.bisect(gone, each) for each in narrower._left_out.difference(gone)]


def _kept(whole: Roster, key: Hashable, make: Callable[[], _T]) -> _T:
    """Return what `make` gives, which is asked once unless many other keys come between."""
    if key not in whole._kept:
        if len(whole._kept) >= _MOST_KEPT:
            whole._kept.clear()
        whole._kept[key] = make()
    found: _T = whole._kept[key]
    return found
