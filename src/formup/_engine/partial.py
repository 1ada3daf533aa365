"""Works out what a partial run takes, and what it would have to wait for in vain.

A run is partial with `--limit`, `--without` or `--task`.
"""

from collections.abc import Collection, Iterable, Iterator

from formup._engine.walk import Walk
from formup._model.graph import Expansion, Key, Removal, Unit, UnitKey, Vertex, with_ancestors
from formup._model.rollout import Rollout


def chosen_by(
    tasks: Collection[str], vertices: Iterable[Vertex], covered: Collection[Key]
) -> set[Key]:
    """Return the `covered` vertices of these tasks, and all that must run along with them.

    That is what they wait for, the rest of their rollouts, and the members that run around them.
    """
    graph = {vertex.key: vertex for vertex in vertices}
    companions: dict[Key | Rollout, list[Key]] = {}
    for unit in (graph[key] for key in covered):
        if isinstance(unit, Unit) and unit.rollout:
            companions.setdefault(unit.rollout, []).append(unit.key)
        if isinstance(unit, Unit) and unit.around:
            for member in (*unit.around.earlier, *unit.around.enclosed):
                companions.setdefault(member, []).append(unit.key)

    def needed_by(key: Key) -> list[Key]:
        vertex = graph[key]
        keys = [*vertex.after, *companions.get(key, ())]
        if isinstance(vertex, Unit) and vertex.rollout:
            keys += companions.pop(vertex.rollout, ())
        return keys

    named = (key for key in covered if (key if isinstance(key, str) else key[0]) in tasks)
    return with_ancestors(named, needed_by)


class Reachability:
    """Tells how far a run gets if the `blocking` units never run."""

    def __init__(self, vertices: tuple[Vertex, ...], blocking: Collection[UnitKey]) -> None:
        self._vertices = vertices
        self._blocking = blocking
        self._walk = Walk(vertices)
        while vertex := self._walk.take():
            if vertex.key not in blocking:
                self._walk.done(vertex.key)

    def cut_off(self) -> set[Key]:
        """Return the blocking units, and all that waits for them."""
        return {vertex.key for vertex in self._vertices if not self._walk.is_done(vertex.key)}

    def unmet(
        self, planned: Collection[UnitKey], outside: Collection[UnitKey]
    ) -> Iterator[tuple[str, str, set[str]]]:
        """Yield a planned task, one that it waits for, and the nodes where that one is left out.

        Further waits for the same nodes are not told. The order of a rollout counts as a wait for
        the units that are `outside` a limit.
        """
        found: dict[tuple[str, str], set[str]] = {}
        units = [v for v in self._vertices if not isinstance(v, Expansion) and v.key in planned]
        waits = [
            (vertex.key[0], key)
            for vertex in units
            if isinstance(vertex, Unit | Removal)
            for key in _ahead_in_rollout(vertex, outside)
        ]
        if stuck := next((v for v in units if not self._walk.is_done(v.key)), None):
            awaited = self._walk.awaited([stuck.key])
            waits += [(stuck.key[0], key) for key in self._blocking if key in awaited]
        for waiter, (task, node) in waits:
            found.setdefault((waiter, task), set()).add(node)
        told: set[str] = set()
        for (waiter, task), nodes in found.items():
            if not nodes <= told:
                told |= nodes
                yield waiter, task, nodes


def _ahead_in_rollout(vertex: Unit | Removal, outside: Collection[UnitKey]) -> Iterator[UnitKey]:
    """Yield the units `outside` a limit that `primary: first` or `last` puts before a vertex."""
    rollout = vertex.rollout
    if rollout and rollout.primary and rollout.primary in rollout.tasks_by_node and rollout.order:
        ahead: Iterable[str] = ()
        if rollout.order == "first" and vertex.host != rollout.primary:
            ahead = [rollout.primary]
        elif rollout.order == "last" and vertex.host == rollout.primary:
            ahead = rollout.tasks_by_node
        keys = ((task, node) for node in ahead for task in rollout.tasks_by_node[node])
        yield from (key for key in keys if key in outside)
