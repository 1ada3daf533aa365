"""Builds the edges for ordered tasks. Applying and tearing down both use it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from formup._model.graph import Barrier, Key, TaskRecord, UnitKey

MOST_APART = 8  # more waits than this share a barrier


class Sequence:
    """Works out what each unit comes after, from its step and its node's earlier units.

    It takes units in one order that holds for all nodes, so its edges cannot form a cycle. The
    `barriers` that it makes have to be added to the graph.
    """

    def __init__(self, name: str) -> None:
        self.barriers: dict[str, Barrier] = {}
        self._name = name
        self._latest: dict[str, UnitKey] = {}
        self._in_step: dict[str, UnitKey] = {}
        self._units: defaultdict[str, list[UnitKey]] = defaultdict(list)
        self._passed_over: dict[str, dict[Key, None]] = {}  # what a task's skipped units follow
        self._joint: dict[tuple[str, ...], Key] = {}
        self._step: int | None = None
        self._gate: tuple[Key, ...] = ()

    def place(
        self, key: UnitKey, node: str, step: int, waits: tuple[Key, ...] = ()
    ) -> tuple[Key, ...]:
        """Return what the unit comes after: `waits`, earlier steps, and its node's last unit."""
        if step != self._step:
            self._begin(step)
        self._units[key[0]].append(key)
        after = waits if node in self._in_step else waits + self._gate
        latest = self._latest.get(node)
        self._latest[node] = self._in_step[node] = key
        return (*after, latest) if latest else after

    def place_joint(
        self, key: UnitKey, nodes: Iterable[str], step: int, waits: Iterable[Key]
    ) -> tuple[Key, ...]:
        """Return what a unit comes after that has a place in the order of each of these nodes."""
        earlier = [each for node in nodes for each in self.place(key, node, step)]
        return tuple(dict.fromkeys([*waits, *earlier]))

    def _begin(self, step: int) -> None:
        """End the step so far with a barrier, which each node's next unit waits for."""
        if self._in_step:
            earlier = (*self._gate, *self._in_step.values())
            end = self._barrier(f"step {self._step}", earlier, f"the end of step {self._step}")
            self._gate = (end,)
            self._in_step = {}
        self._step = step

    def skip(self, task: str, node: str | None, waits: Iterable[Key]) -> UnitKey | None:
        """Note what a unit would have come after. Return the last unit of its node.

        Whoever needs the task still waits for all that. The node's own later units do not.
        """
        latest = self._latest.get(node) if node else None
        earlier = [*waits, latest] if latest else waits
        self._passed_over.setdefault(task, {}).update(dict.fromkeys(earlier))
        return latest

    def whole(self, task: str) -> Key:
        """Return a barrier after every unit of a task that has been placed or skipped."""
        units = itertools.chain(self._units.get(task, ()), self._passed_over.get(task, ()))
        return self._barrier(f"task {task}", units)

    def wholes(self, tasks: list[str]) -> list[Key]:
        """Return barriers after all these tasks. Many, such as a loop's items, share one."""
        if len(tasks) <= MOST_APART:
            return [self.whole(task) for task in tasks]
        if (listed := tuple(tasks)) not in self._joint:
            name = f"tasks {len(self._joint)}"
            self._joint[listed] = self._barrier(name, [self.whole(task) for task in tasks])
        return [self._joint[listed]]

    def _barrier(self, name: str, after: Iterable[Key], label: str = "") -> str:
        key = f"{self._name} {name}"
        if key not in self.barriers:
            self.barriers[key] = Barrier(key, tuple(dict.fromkeys(after)), label)
        return key


def in_one_order(
    stored: Mapping[str, TaskRecord], current: Mapping[str, TaskRecord]
) -> Mapping[str, TaskRecord]:
    """Rank the current tasks along with those that have left, and may yet be torn down.

    One that has left keeps its place behind the nearest task that stays.
    """
    followers: dict[str | None, list[str]] = {}
    ahead = None
    for name in sorted(stored, key=lambda name: stored[name].rank):
        if name in current:
            ahead = name
        else:
            followers.setdefault(ahead, []).append(name)
    if not (followers and current):
        return current
    order = followers.get(None, [])
    for name in sorted(current, key=lambda name: current[name].rank):
        order += [name, *followers.get(name, ())]
    records = {**stored, **current}
    return {name: replace(records[name], rank=rank) for rank, name in enumerate(order)}
