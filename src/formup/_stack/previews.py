"""Looks ahead at the stack or at a procedure, and loads what runs one only if it must."""

from msgspec.structs import replace

from formup._engine.plan import Plan
from formup._model.procedures import procedure_of
from formup._stack import planner
from formup._stack.front_ends.base import ProcedureView
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._state.ledger import SqlLedger


def about(project: Project, request: RunRequest, task: str) -> RunRequest:
    """Return the request for a question about a task, which may be one of a procedure's."""
    name = procedure_of(f"{task}.")
    is_called = name and any(each.name == name for each in project.procedures())
    return replace(request, procedure=name) if is_called else request


def listed(project: Project) -> list[ProcedureView]:
    """Return the procedures. Raises InputError with the mistakes that reading them has shown."""
    found = project.procedures()
    project.report_mistakes(project.diagnostics)
    return found


def dry_run(project: Project, request: RunRequest) -> tuple[Plan, SqlLedger]:
    """Return the plan for a request, with or without a procedure, and a ledger never to commit."""
    if not request.procedure:
        return planner.dry_run(project, request)
    from formup._stack import procedures

    return procedures.dry_run(project, request)
