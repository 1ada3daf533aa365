"""Tears down what a unit was, just before it is created anew on the same node.

The other order would have the teardown undo its successor's work. The old record becomes a unit of
its own that no graph claims. So if its teardown fails, it goes the way of any other removal.
"""

from msgspec.structs import replace

from formup._engine.walk import Walk
from formup._model.graph import Results, Unit, UnitKey
from formup._model.ports import Ledger
from formup._model.records import Snapshot, Spec, UnitRecord

REPLACED = "it is replaced"
_MARK = "/replaced-"


def successor(key: UnitKey) -> UnitKey | None:
    """Return the unit that takes a replaced one's place, or None if the key is no such unit's."""
    task, mark, number = key[0].rpartition(_MARK)
    return (task, key[1]) if mark and number.isdecimal() else None


def retired(snapshot: Snapshot, key: UnitKey) -> UnitRecord | None:
    """Return the record to tear down if this unit is created anew, or None if it needs none."""
    record = snapshot.units.get(key)
    if not (record and record.spec.when_replaced) or record.action == "delete":
        return None
    spec = Spec(record.spec.parts, record.spec.when_replaced, record.spec.secrets)
    return replace(record, task=f"{record.task}{_MARK}{record.attempt}", spec=spec, outputs={})


def retire(ledger: Ledger, key: UnitKey) -> UnitRecord | None:
    """Put a unit's `retired` record in its place, and return that."""
    if old := retired(ledger.snapshot, key):
        ledger.drop_unit(key)
        ledger.put_unit(old)
        ledger.put("tasks", old.task, ledger.snapshot.tasks.get(key[0]))
    return old


def is_given_up(record: UnitRecord, walk: Walk, results: Results) -> bool:
    """Return whether a replaced unit's teardown has failed, and its successor has none any more.

    A stored teardown cannot be edited, so this is the way past one that can never succeed.
    """
    live = successor(record.key)
    if not (live and record.action == "delete" and record.status == "failed"):
        return False
    vertex = walk.vertex(live)
    work = vertex.known_work(results) if isinstance(vertex, Unit) else None
    return work is not None and work.when_replaced is None
