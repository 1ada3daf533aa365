"""Keeps the records of `once` tasks for as long as any part of the stack lives."""

from collections.abc import Callable

from formup._model.hosts import is_departed
from formup._model.records import Snapshot, UnitRecord


def takes_whole_stack(snapshot: Snapshot, covers: Callable[[str], bool]) -> bool:
    """Return whether a command acts on every node that the stack is still set up on."""
    machines = (name for name, known in snapshot.nodes.items() if known.machine)
    worked = (node for _, node in (*snapshot.units, *snapshot.open_attempts))
    return all(covers(name) for name in (*machines, *worked) if not is_departed(name))


def guards_once(record: UnitRecord) -> bool:
    """Return whether the record is all that keeps a `once` task from running again."""
    may_have_run = record.has_ever_worked or record.status == "unknown"
    return record.spec.once and may_have_run and record.action != "delete"
