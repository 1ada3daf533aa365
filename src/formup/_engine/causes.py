"""Tells what each unit has waited for last, which is what a timeline is drawn from."""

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
        self._latest: dict[Rollout | str, tuple[int, UnitKey]] = {}  # in a rollout, or on a host

    def ready(self, key: UnitKey) -> None:
        """The graph lets it go. It may still wait for a place in a rollout, or for its node."""
        self._ready_at[key] = self._ends

    def ended(self, vertex: Unit | Removal, host: str) -> None:
        self._ends += 1
        self._latest[vertex.rollout or host] = self._latest[host] = (self._ends, vertex.key)

    def of(self, vertex: Unit | Removal, host: str, *, entering: bool) -> Waited | None:
        since, key = self._latest.get(host, (0, vertex.key))
        barrier = ""
        if (
            vertex.rollout
            and entering
            and (its := self._latest.get(vertex.rollout, (0, key)))[0] > since
        ):
            (since, key), barrier = its, f"the rollout of {vertex.rollout.name}"
        if since > self._ready_at.pop(vertex.key):
            return Waited(*key, barrier)
        waited = self._walk.waited(vertex.key)
        if waited and not waited.barrier and waited.node != vertex.key[1]:
            return Waited(waited.task, waited.node, self._family(waited.task))
        return waited
