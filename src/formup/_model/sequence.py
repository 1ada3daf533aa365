"""Builds the edges for ordered tasks. Applying and tearing down both use it."""

from collections.abc import Iterable

from formup._model.graph import Barrier, Key, UnitKey


class Sequence:
    """Takes units in one order that holds for all nodes, so its edges cannot form a cycle."""

    def __init__(self, name: str) -> None:
        self.barriers: dict[str, Barrier] = {}
        self._name = name
        self._latest: dict[str, UnitKey] = {}
        self._in_step: dict[str, UnitKey] = {}
        self._units: dict[str, list[UnitKey]] = {}
        self._step: int | None = None
        self._gate: tuple[Key, ...] = ()

    def place(
        self, key: UnitKey, node: str, step: int, waits: Iterable[Key] = ()
    ) -> tuple[Key, ...]:
        """Return what the unit comes after: `waits`, earlier steps, and its node's last unit."""
        if step != self._step and self._in_step:
            earlier = (*self._gate, *self._in_step.values())
            self._gate = (
                self._barrier(f"step {self._step}", earlier, f"the end of step {self._step}"),
            )
            self._in_step = {}
        self._step = step
        after = list(waits)
        if node not in self._in_step:
            after += self._gate
        if node in self._latest:
            after.append(self._latest[node])
        self._latest[node] = self._in_step[node] = key
        self._units.setdefault(key[0], []).append(key)
        return tuple(after)

    def whole(self, task: str) -> Key:
        """A barrier after every unit of a task that has been placed."""
        return self._barrier(f"task {task}", self._units.get(task, ()))

    def _barrier(self, name: str, after: Iterable[Key], label: str = "") -> str:
        key = f"{self._name} {name}"
        if key not in self.barriers:
            self.barriers[key] = Barrier(key, tuple(after), label)
        return key
