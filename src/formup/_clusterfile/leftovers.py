"""Guards what only a unit's stored teardown knows of on its node, such as containers."""

from formup._actions import registry
from formup._clusterfile.tasks import TaskSpec
from formup._model.diagnostics import Diagnostic
from formup._model.records import Snapshot, UnitRecord


def tasks_with_any(snapshot: Snapshot) -> set[str]:
    """Return the tasks that have such things on any node."""
    hooks = {(r.task, r.spec.teardown.job.hook) for r in snapshot.units.values() if r.spec.teardown}
    return {task for task, hook in hooks if _noun(hook)}


def mistakes(task: TaskSpec, user: str | None, record: UnitRecord | None) -> list[Diagnostic]:
    """Return the refusal to replace such a teardown with that of another action or user."""
    job = record.spec.teardown.job if record and record.spec.teardown else None
    if not (job and _noun(job.hook)) or (job.hook, job.user) == (task.action.hook, user):
        return []
    message = f"this task has {_noun(job.hook)}, which another action or 'sudo' would leave behind"
    remedy = "give it a new name and no 'was', so that the old one is torn down"
    return [Diagnostic(message, task.place, remedy)]


def _noun(hook: str) -> str:
    """Return the word for what only this hook's stored teardown knows of, or nothing."""
    return registry.action_class(hook).leftovers if hook in registry.BUILT_IN else ""
