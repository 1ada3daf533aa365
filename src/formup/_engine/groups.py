"""Tells when a member of a group has to run because of the others, as draining and enabling do."""

from collections.abc import Callable, Iterable, Mapping

from formup._engine.decide import Decision, Intent
from formup._model.graph import Unit, UnitKey, Vertex
from formup._model.records import Snapshot


def runs_around(
    unit: Unit, snapshot: Snapshot, intent: Intent, is_due: Callable[[UnitKey], bool]
) -> Decision | None:
    """Return why a unit has to run for the sake of a later member, or None if it need not.

    For an earlier member that has run, `decide` finds the reason by itself.
    """
    if unit.around is None or _still_holds(unit, snapshot, intent):
        return None
    due = next(filter(is_due, unit.around.enclosed), None)
    return Decision("update", f"it runs around {due[0]}") if due else None


def forecast_around(
    vertices: Iterable[Vertex],
    planned: Mapping[UnitKey, Decision],
    snapshot: Snapshot,
    intent: Intent,
) -> dict[UnitKey, Decision]:
    """Return the units that will or may run around the `planned` ones, on either side of them."""

    def is_sure(key: UnitKey) -> bool:
        return key in planned and planned[key].action in ("create", "update")

    def reason_for(unit: Unit, is_due: Callable[[UnitKey], bool]) -> str | None:
        assert unit.around
        if decision := runs_around(unit, snapshot, intent, is_due):
            return decision.reason
        earlier = next(filter(is_due, reversed(unit.around.earlier)), None)
        return f"it runs around {earlier[0]}" if earlier else None

    found = {}
    for unit in vertices:
        if not (isinstance(unit, Unit) and unit.around):
            continue
        if reason := reason_for(unit, is_sure):
            found[unit.key] = Decision("update", reason)
        elif reason := reason_for(unit, planned.__contains__):
            found[unit.key] = Decision("maybe", f"may run: {reason}")
    return found


def _still_holds(unit: Unit, snapshot: Snapshot, intent: Intent) -> bool:
    """Return whether the unit has run for this very change, in a run that was then cut short."""
    assert unit.around
    units = snapshot.units
    record = units.get(unit.key)
    has_failed = any(units[k].status != "done" for k in unit.around.enclosed if k in units)
    if record is None or (has_failed and not snapshot.call):
        return False
    if not unit.around.closing:
        return bool(snapshot.call) or unit.key in intent.collected or unit.key in intent.finished
    return all(units[key].attempt < record.succeeded for key in unit.around.closing if key in units)
