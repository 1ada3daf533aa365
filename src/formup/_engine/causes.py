"""Tells what each unit has waited for, which is what a timeline is drawn from."""

from collections.abc import Callable

from formup._engine.walk import Walk
from formup._model.graph import Removal, Unit, UnitKey
from formup._model.records import Waited
from formup._model.rollout import Rollout


class Causes:
    """Adds waits for a slot to the waits that the graph shows.

    Time is counted in units that have ended.
    """

    def __init__(self, walk: Walk, family: Callable[[str], str]) -> None:
        self._walk = walk
        self._family = family
        self._ends = 0
        self._ready_at: dict[UnitKey, int] = {}
        self._latest: dict[Rollout, tuple[int, UnitKey]] = {}

    def ready(self, key: UnitKey) -> None:
        """Note that the graph lets a unit go. It may still wait for a slot in a rollout."""
        self._ready_at[key] = self._ends

    def ended(self, vertex: Unit | Removal) -> None:
        """Note that a unit has ended, which may have freed a slot for another."""
        self._ends += 1
        if vertex.rollout:
            self._latest[vertex.rollout] = (self._ends, vertex.key)

    def of(self, vertex: Unit | Removal, *, entering: bool) -> list[Waited]:
        """Return what a starting unit has waited for, in the order in which those ended.

        The earlier units of its own node go without saying.
        """
        found = [
            Waited(w.task, w.node, w.barrier or self._family(w.task))
            for w in self._walk.waited(vertex.key)
            if w.node != vertex.key[1]
        ]
        since = self._ready_at.pop(vertex.key, self._ends)
        if vertex.rollout and entering:
            moment, key = self._latest.get(vertex.rollout, (0, vertex.key))
            if moment > since:
                found.append(Waited(*key, f"the rollout of {vertex.rollout.name}"))
        return found
