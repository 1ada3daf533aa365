"""Takes back what the state counts as done on a node that no longer has it."""

from msgspec.structs import replace

from formup._engine.dispatch.known_files import has_work_files
from formup._engine.identity.abandon import give_up
from formup._engine.joint.losses import owe_again
from formup._model.ports import Ledger
from formup._model.records import Snapshot, UnitRecord


def latest_attempts(snapshot: Snapshot) -> dict[str, int]:
    """Return, for each node, the last of its attempts that a unit's record rests on."""
    latest: dict[str, int] = {}
    for record in filter(_has_run_on_its_node, snapshot.units.values()):
        latest[record.node] = max(latest.get(record.node, 0), record.attempt)
    return latest


def forget_since(ledger: Ledger, node: str, attempt: int) -> list[str]:
    """Take back what ran on a node after that attempt. Return the tasks that it has lost."""
    later = (r for r in ledger.snapshot.units.values() if r.node == node and r.attempt > attempt)
    lost = sorted(filter(_has_run_on_its_node, later), key=lambda record: record.attempt)
    created = ledger.created_after(node, attempt)
    for record in lost:
        if record.spec.once:
            # What it has founded may live on in the other nodes.
            ledger.put("unproven", record.task, f"{node} was put back to a time before it ran")
        elif record.task not in created:
            ledger.put_unit(replace(record, status="lost"))
    give_up(ledger, node, [r for r in lost if r.task in created and not r.spec.once])
    joint = owe_again(ledger, node, lambda record: record.attempt > attempt)
    return [*(record.task for record in lost), *joint]


def forget_work_files(ledger: Ledger, node: str) -> list[str]:
    """Mark as lost what had files in a node's old work directory. Return those tasks."""
    lost = [r for r in ledger.snapshot.units.values() if r.node == node and has_work_files(r)]
    for record in lost:
        ledger.put_unit(replace(record, status="lost"))
    return [record.task for record in lost]


def _has_run_on_its_node(record: UnitRecord) -> bool:
    return record.status in ("done", "failed") and record.action != "delete" and not record.spec.at
