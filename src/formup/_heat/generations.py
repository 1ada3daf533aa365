"""Tells a resource from an earlier one at the same path.

Where Heat would have made a new resource, its id and its random values have to be new too. They are
derived from its path, and from the generation of each resource on that path.
"""

from collections.abc import Mapping
from typing import Any

from formup._model.blueprint import Tentative
from formup._model.providing import marked

_PREFIX = "generation "  # in the stack's metadata, before a path


class Generations:
    """For each resource that has been renewed: its last mark as unhealthy, and its departures."""

    def __init__(self, metadata: Mapping[str, Any], unhealthy: Mapping[str, int]) -> None:
        """`unhealthy` has the number of each mark. One that is stored has had its effect."""
        self._stored: dict[str, list[int]] = marked(metadata, _PREFIX)
        self.renewed = [p for p, mark in unhealthy.items() if self._stored.get(p, [0])[0] != mark]
        self._known = self._stored | {path: [unhealthy[path], 0] for path in self.renewed}
        self.metadata: dict[str, Any] = {_PREFIX + p: each for p, each in self._known.items()}

    def of(self, path: str, *, as_stored: bool = False) -> list[str]:
        """Return the words that set a resource apart from its forerunners. The first has none.

        `as_stored` leaves out the marks that have yet to have their effect.
        """
        words, known = [], self._stored if as_stored else self._known
        while path and known:
            if path in known:
                words.append(f"{path} {known[path]}")
            path = path.rpartition("/")[0]
        return words

    def leave(self, path: str) -> None:
        """Note that a resource goes. Until an apply has ended well, it may still be wanted back."""
        mark, departures = self._known.get(path, [0, 0])
        self.metadata[_PREFIX + path] = Tentative(self._known.get(path), [mark, departures + 1])
