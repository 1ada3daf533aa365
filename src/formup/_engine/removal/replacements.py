"""Keeps what a unit was before it was created anew, until that has been torn down.

It becomes a unit of its own that no graph claims, so it goes the way of any other removal.
"""

from msgspec.structs import replace

from formup._model.graph import Graph, UnitKey
from formup._model.ports import Ledger
from formup._model.records import Attempt, Snapshot, Spec, UnitRecord

_MARK = "/replaced-"


def successor(key: UnitKey) -> UnitKey | None:
    """Return the unit that takes a replaced one's place, or None if the key is no such unit's."""
    task, mark, number = key[0].rpartition(_MARK)
    return (task, key[1]) if mark and number.isdecimal() else None


def _retired(record: UnitRecord | None) -> UnitRecord | None:
    """Return the record to keep if this unit is created anew, or None if it needs no teardown."""
    if not (record and record.spec.when_replaced) or record.action == "delete":
        return None
    spec = Spec(record.spec.parts, record.spec.when_replaced, record.spec.secrets)
    return replace(record, task=f"{record.task}{_MARK}{record.attempt}", spec=spec, outputs={})


def as_if_replaced(graph: Graph, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot as it would be if every unit of the graph had been created anew.

    Which ones are shows only as they run, so each needs its removal at hand.
    """
    stored = (snapshot.units.get(v.key) for v in graph.vertices if isinstance(v.key, tuple))
    retired = {r.key: r for r in map(_retired, stored) if r}
    if not retired:
        return snapshot
    ranks = {
        key[0]: snapshot.tasks[live[0]]
        for key in retired
        if (live := successor(key)) and live[0] in snapshot.tasks
    }
    return replace(snapshot, units=snapshot.units | retired, tasks=snapshot.tasks | ranks)


def retire(ledger: Ledger, attempt: Attempt) -> None:
    """Keep the record that an attempt has replaced, if that is to be torn down.

    Call it in the transaction that stores the attempt's result, and before that.
    """
    units = ledger.snapshot.units
    old = _retired(units.get(attempt.key)) if attempt.action == "create" else None
    if old is None:
        return
    # Going back to an earlier one must not end in the teardown of that very one.
    for key, other in list(units.items()):
        is_same = other.status == "done" and other.spec.parts == attempt.spec.parts
        if is_same and successor(key) == attempt.key:
            ledger.drop_unit(key)
    ledger.put_unit(old)
