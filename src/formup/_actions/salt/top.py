"""Reads the entries of Salt's top files."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from formup._actions.salt.minion import Answer, Minion, is_name
from formup._model.diagnostics import Place, Source


class TopEntry(Struct, frozen=True):
    """A target of a top file, with the SLS names that it is given."""

    environment: str
    target: str
    items: list[Any]  # names, and maps with options
    source: Source
    matcher: str

    @property
    def names(self) -> list[str]:
        """Its SLS names, which may be globs."""
        return [item for item in self.items if isinstance(item, str)]

    @property
    def place(self) -> Place:
        """The first line that has its target, or else the file's first."""
        lines = enumerate(self.source.text.split("\n"), 1)
        return self.source.place(next((n for n, line in lines if self.target in line), 1))

    def option(self, name: str, default: Any) -> Any:
        """Return the value of `order` or `ignore_missing`."""
        return _option(self.items, name, default)

    def matches(self, minion: Minion) -> Answer:
        """Return whether it is for a minion."""
        return minion.matches(self.target, self.matcher)


class Top:
    """A top file's entries. A large one names each node, so those entries are found by the name."""

    def __init__(self, entries: Iterable[TopEntry]) -> None:
        self._entries = list(entries)
        self._positions: dict[str | None, list[int]] = defaultdict(list)
        for position, entry in enumerate(self._entries):
            is_named = entry.matcher in ("compound", "glob", "list") and is_name(entry.target)
            self._positions[entry.target if is_named else None].append(position)

    def candidates(self, minion: Minion) -> list[TopEntry]:
        """Return, in their order, the entries that may be for a minion."""
        positions = [*self._positions.get(minion.id, ()), *self._positions[None]]
        return [self._entries[position] for position in sorted(positions)]


def merged_entries(tops: Iterable[tuple[Source, Any]]) -> list[TopEntry]:
    """Return the entries of top files, where a later one replaces one with the same target.

    Raises ValueError if a file has another shape than a top file's.
    """
    entries = {}
    for source, top in tops:
        if not isinstance(top, dict | None):
            raise ValueError(source.name)
        for environment, targets in (top or {}).items():
            if environment == "include":
                continue
            if not isinstance(targets, dict) or not all(type(v) is list for v in targets.values()):
                raise ValueError(source.name)
            for target, items in targets.items():
                if isinstance(target, str):  # Salt matches nothing with any other.
                    matcher = str(_option(items, "match", "compound"))
                    entry = TopEntry(environment, target, items, source, matcher)
                    entries[environment, target] = entry
    return list(entries.values())


def _option(items: list[Any], name: str, default: Any) -> Any:
    given = (item[name] for item in items[::-1] if isinstance(item, dict) and name in item)
    return next(given, default)
