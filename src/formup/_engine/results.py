"""The outputs that a vertex may read."""

import copy
from collections.abc import Collection, Iterable, Mapping

from formup._model.errors import InputError
from formup._model.graph import UnitKey
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown, Value


class StoredResults:
    """Outputs from the state, but for the units that are marked as `pending` or `skipped`."""

    def __init__(
        self,
        snapshot: Snapshot,
        idle: Iterable[UnitKey],
        without: Collection[str] = (),
        *,
        is_forecast: bool = True,
    ) -> None:
        """Nobody waits for the nodes that a run goes `without`, so their last outputs count."""
        self.is_forecast = is_forecast
        self._units = snapshot.units
        self._without = without
        self.pending: set[UnitKey] = set()
        self.skipped = set(idle)
        self._resting: Collection[UnitKey] = ()

    def supposing(self, resting: Collection[UnitKey]) -> "StoredResults":
        """Return the outputs as they would be if these pending units did not run."""
        supposed = copy.copy(self)
        supposed._resting = resting
        return supposed

    def is_pending(self, key: UnitKey) -> bool:
        """Return whether a unit is yet to run, so that its stored outputs may change."""
        return key in self.pending and key not in self._resting

    def outputs(self, task: str, node: str) -> Mapping[str, Value] | None:
        """Return a unit's stored outputs, or None if it is skipped. Raises NotYetKnown."""
        key = (task, node)
        if key in self.skipped and not (key in self._units and self._units[key].spec.once):
            return None
        if node in self._without and key not in self.pending:
            return _LastOutputs(key, self._units[key].outputs if key in self._units else {})
        if self.is_pending(key) or key not in self._units:
            raise NotYetKnown(f"the outputs of {task}")
        return self._units[key].outputs


class _LastOutputs(dict[str, Value]):
    """The stored outputs of a unit on a node in `--without`, where no more are to come."""

    def __init__(self, key: UnitKey, outputs: Mapping[str, Value]) -> None:
        super().__init__(outputs)
        self._key = key

    def __missing__(self, name: str) -> Value:
        task, node = self._key
        raise InputError(
            f"--without: this reads the output '{name}' of {task}, which {node} has never given",
            f"apply once {node} is back, or take it out of the file",
        )
