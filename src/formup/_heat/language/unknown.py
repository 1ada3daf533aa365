"""A value that is not known yet stands in the data as its NotYetKnown, so the rest can be used."""

from collections.abc import Iterator
from typing import Any, TypeVar

from formup._model.values import NotYetKnown

_T = TypeVar("_T")


def leaves(data: Any) -> Iterator[Any]:
    """Yield all the scalars in the data, and the keys of its maps too."""
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield from item
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        else:
            yield item


def first_unknown(data: Any) -> NotYetKnown | None:
    """Return a part of the data that is not known yet, or None if all of it is known."""
    return next((leaf for leaf in leaves(data) if isinstance(leaf, NotYetKnown)), None)


def known(data: _T) -> _T:
    """Return the data if all of it is known, and otherwise raise NotYetKnown."""
    if unknown := first_unknown(data):
        raise NotYetKnown(unknown.reason)
    return data


def shallow_known(data: _T) -> _T:
    """Return the data, whose parts may be unknown. Raises NotYetKnown if it is so as a whole."""
    if isinstance(data, NotYetKnown):
        raise NotYetKnown(data.reason)
    return data
