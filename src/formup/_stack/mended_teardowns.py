"""Lets an operator mend a teardown that has failed, by editing the file."""

from msgspec.structs import replace

from formup._model.records import UnitRecord
from formup._stack.project import Project
from formup._state.ledger import SqlLedger


def take_mended_teardowns(project: Project, ledger: SqlLedger) -> None:
    """Take a teardown script that has failed from the file anew, for all nodes that have it.

    The items of a loop share their script, so that also reaches those that have left.
    """

    def origin(name: str) -> tuple[str, str]:
        task = ledger.snapshot.tasks.get(name)
        return _in_loop(name, task.loop, task.keys[-1]) if task and task.keys else ("", name)

    def script(record: UnitRecord) -> tuple[object, object]:
        teardown = record.spec.teardown
        return origin(record.task), teardown and teardown.job.args.get("script")

    records = list(ledger.snapshot.units.values())
    failed = {script(r) for r in records if r.action == "delete" and r.status == "failed"}
    if not failed:
        return
    mended = {
        _in_loop(task.name, task.item.loop, task.item.key)
        if task.item
        else ("", task.name): task.teardown
        for task in project.tasks()
        if task.teardown
    }
    for record in records:
        teardown = record.spec.teardown
        if teardown and script(record) in failed and (text := mended.get(origin(record.task))):
            job = replace(teardown.job, args=teardown.job.args | {"script": text})
            spec = replace(record.spec, teardown=replace(teardown, job=job))
            ledger.put_unit(replace(record, spec=spec))


def _in_loop(task: str, loop: str, key: str) -> tuple[str, str]:
    """Return a task's loop and what follows its key, which all items have in common."""
    return loop, task.removeprefix(f"{loop}/{key}")
