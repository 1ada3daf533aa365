"""Tears down what a unit was, just before it is created anew on the same node.

The other order would have the teardown undo its successor's work. The old record becomes a unit of
its own that no graph claims. So if its teardown fails, it goes the way of any other removal.
"""

from msgspec.structs import replace

from formup._engine.walk import Walk
from formup._model.graph import Results, Unit, UnitKey
from formup._model.ports import Ledger
from formup._model.records import Spec, UnitRecord

REPLACED = "it is replaced"
_MARK = "/replaced-"


def successor(key: UnitKey) -> UnitKey | None:
    """Return the unit that takes a replaced one's place, or None if the key is no such unit's."""
    task, mark, number = key[0].rpartition(_MARK)
    return (task, key[1]) if mark and number.isdecimal() else None


def retired(record: UnitRecord | None) -> UnitRecord | None:
    """Return the record to tear down if this unit is created anew, or None if it needs none."""
    if not (record and record.spec.when_replaced) or record.action == "delete":
        return None
    spec = Spec(record.spec.parts, record.spec.when_replaced, record.spec.secrets)
    return replace(record, task=f"{record.task}{_MARK}{record.attempt}", spec=spec, outputs={})


def retire(ledger: Ledger, key: UnitKey) -> UnitRecord | None:
    """Put a unit's `retired` record in its place, and return that."""
    if old := retired(ledger.snapshot.units.get(key)):
        ledger.drop_unit(key)
        ledger.put_unit(old)
        ledger.put("tasks", old.task, ledger.snapshot.tasks.get(key[0]))
    return old


def mended(record: UnitRecord, walk: Walk, results: Results) -> UnitRecord:
    """Return a record to remove, with another teardown if it is a replaced one's that has failed.

    A stored teardown cannot be edited. So it is given up once its successor has none. If the unit
    itself had failed too, its script is suspect, and the successor's teardown takes its place.
    """
    live = successor(record.key)
    has_failed = record.action == "delete" and record.status == "failed"
    vertex = walk.vertex(live) if live and has_failed else None
    if not (work := vertex.known_work(results) if isinstance(vertex, Unit) else None):
        return record
    had_worked = record.succeeded and record.task.endswith(f"{_MARK}{record.succeeded}")
    if had_worked and work.when_replaced:
        return record
    secrets = tuple(sorted(work.secrets.union(record.spec.secrets)))
    return replace(record, spec=replace(record.spec, teardown=work.when_replaced, secrets=secrets))
