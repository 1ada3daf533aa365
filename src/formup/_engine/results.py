"""The outputs that a vertex may read."""

from collections.abc import Iterable, Mapping

from formup._model.graph import UnitKey
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown, Value


class StoredResults:
    """Outputs from the state, but for the units that are marked as `pending` or `skipped`."""

    def __init__(
        self, snapshot: Snapshot, idle: Iterable[UnitKey], *, is_forecast: bool = True
    ) -> None:
        self.is_forecast = is_forecast
        self._units = snapshot.units
        self.pending: set[UnitKey] = set()
        self.skipped = set(idle)

    def outputs(self, task: str, node: str) -> Mapping[str, Value] | None:
        key = (task, node)
        if key in self.skipped and not (key in self._units and self._units[key].spec.once):
            return None
        if key in self.pending or key not in self._units:
            raise NotYetKnown(f"the outputs of {task}")
        return self._units[key].outputs
