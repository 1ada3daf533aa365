"""Takes back what the state counts as done on a node that no longer has it."""

from collections.abc import Iterator

from msgspec.structs import replace

from formup._engine.identity.abandon import give_up
from formup._model.ports import Ledger
from formup._model.records import Snapshot, UnitRecord


def latest_attempts(snapshot: Snapshot) -> dict[str, int]:
    """By node: the last of its attempts that a unit stands on."""
    latest: dict[str, int] = {}
    for record in filter(_has_run_on_its_node, snapshot.units.values()):
        latest[record.node] = max(latest.get(record.node, 0), record.attempt)
    return latest


def lost_since(snapshot: Snapshot, node: str, attempt: int) -> Iterator[UnitRecord]:
    for record in snapshot.units.values():
        if record.node == node and record.attempt > attempt and _has_run_on_its_node(record):
            yield record


def forget_since(ledger: Ledger, node: str, attempt: int) -> list[str]:
    """The node is as it was after that attempt. Return the tasks that it has lost."""
    lost = sorted(lost_since(ledger.snapshot, node, attempt), key=lambda record: record.attempt)
    created = ledger.created_after(node, attempt)
    for record in lost:
        if record.spec.once:
            # What it has founded may live on in the other nodes.
            ledger.put("unproven", record.task, f"{node} was put back to a time before it ran")
        elif record.task not in created:
            ledger.put_unit(replace(record, status="lost"))
    give_up(ledger, node, [r for r in lost if r.task in created and not r.spec.once])
    return [record.task for record in lost]


def forget_work_files(ledger: Ledger, node: str) -> list[str]:
    """The node has another work directory. Return the tasks that had files in the old one."""
    lost = [r for r in ledger.snapshot.units.values() if r.node == node and _has_work_files(r)]
    for record in lost:
        ledger.put_unit(replace(record, status="lost"))
    return [record.task for record in lost]


def _has_run_on_its_node(record: UnitRecord) -> bool:
    return record.status in ("done", "failed") and record.action != "delete"


def _has_work_files(record: UnitRecord) -> bool:
    """Its paths that start in the work directory or the home are the login user's."""
    audit = record.spec.audit
    entries = audit.args.get("files", ()) if audit and record.status == "done" else ()
    return any(not entry["path"].startswith("/") for entry in entries)
