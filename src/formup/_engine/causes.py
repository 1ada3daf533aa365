"""Tells what each unit has waited for, which is what a timeline is drawn from."""

from collections.abc import Callable

from formup._engine.walk import Walk
from formup._model.graph import Removal, Unit, UnitKey
from formup._model.records import Waited
from formup._model.rollout import Rollout


class Causes:
    def __init__(self, walk: Walk, family: Callable[[str], str]) -> None:
        self._walk = walk
        self._family = family
        self._ends = 0
        self._ready_at: dict[UnitKey, int] = {}
        self._latest: dict[Rollout, tuple[int, UnitKey]] = {}

    def ready(self, key: UnitKey) -> None:
        """The graph lets it go. It may still wait for a place in a rollout."""
        self._ready_at[key] = self._ends

    def ended(self, vertex: Unit | Removal) -> None:
        self._ends += 1
        if vertex.rollout:
            self._latest[vertex.rollout] = (self._ends, vertex.key)

    def of(self, vertex: Unit | Removal, *, entering: bool) -> list[Waited]:
        """In the order in which these ended. Its own node goes without saying."""
        found = [
            Waited(w.task, w.node, w.barrier or self._family(w.task))
            for w in self._walk.waited(vertex.key)
            if w.node != vertex.key[1]
        ]
        since = self._ready_at.pop(vertex.key)
        if vertex.rollout and entering:
            moment, key = self._latest.get(vertex.rollout, (0, vertex.key))
            if moment > since:
                found.append(Waited(*key, f"the rollout of {vertex.rollout.name}"))
        return found
