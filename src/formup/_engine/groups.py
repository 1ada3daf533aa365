"""Tells when a member of a group has to run because of the others, as draining and enabling do."""

from collections.abc import Callable, Iterable, Mapping

from formup._engine.decide import Decision, Intent
from formup._model.graph import Unit, UnitKey, Vertex
from formup._model.records import Snapshot


def called(
    unit: Unit, snapshot: Snapshot, intent: Intent, is_due: Callable[[UnitKey], bool]
) -> Decision | None:
    """Why a unit runs for a later member. One that follows a member is owed its run anyway."""
    if unit.around is None or _still_holds(unit, snapshot, intent):
        return None
    due = next(filter(is_due, unit.around.enclosed), None)
    return Decision("update", f"it runs around {due[0]}") if due else None


def forecast(
    vertices: Iterable[Vertex],
    planned: Mapping[UnitKey, Decision],
    snapshot: Snapshot,
    intent: Intent,
) -> dict[UnitKey, Decision]:
    """The units that the `planned` ones call for, on either side of them."""

    def is_sure(key: UnitKey) -> bool:
        return key in planned and planned[key].action in ("create", "update")

    found = {}
    for unit in vertices:
        if not (isinstance(unit, Unit) and unit.around):
            continue
        for is_due in (planned.__contains__, is_sure):
            earlier = next(filter(is_due, reversed(unit.around.earlier)), None)
            decision = called(unit, snapshot, intent, is_due)
            if decision or earlier:
                reason = decision.reason if decision else f"it runs around {earlier and earlier[0]}"
                sure = Decision("update", reason)
                found[unit.key] = (
                    sure if is_due is is_sure else Decision("maybe", f"may run: {reason}")
                )
    return found


def _still_holds(unit: Unit, snapshot: Snapshot, intent: Intent) -> bool:
    """Whether it has run for this very change, in a run that was then cut short."""
    assert unit.around
    units = snapshot.units
    record = units.get(unit.key)
    if record is None or any(units[k].status != "done" for k in unit.around.enclosed if k in units):
        return False
    if not unit.around.closing:
        return unit.key in intent.collected or unit.key in intent.finished
    return all(units[key].attempt < record.succeeded for key in unit.around.closing if key in units)
