"""A value that is not known yet stands in the data as its NotYetKnown, so the rest can be used."""

from collections.abc import Iterator
from typing import Any, TypeVar

from formup._model.values import NotYetKnown

_T = TypeVar("_T")


def leaves(data: Any) -> Iterator[Any]:
    """Keys too."""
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
    return next((leaf for leaf in leaves(data) if isinstance(leaf, NotYetKnown)), None)


def known(data: _T) -> _T:
    """Raises NotYetKnown if any part of it is."""
    if unknown := first_unknown(data):
        raise NotYetKnown(unknown.reason)
    return data


def shallow_known(data: _T) -> _T:
    """Raises NotYetKnown only if not even its kind is known."""
    if isinstance(data, NotYetKnown):
        raise NotYetKnown(data.reason)
    return data
