"""Looks ahead at the stack or at a procedure, and loads what runs one only if it must."""

from pathlib import Path

from msgspec.structs import replace

from formup._engine.plan import Plan
from formup._model.errors import InputError
from formup._model.procedures import procedure_of
from formup._reports.plan import PlanReport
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


def planned(project: Project, request: RunRequest, path: Path | None) -> PlanReport:
    """Return a plan as users see it, and save it if there is a `path`."""
    if path and request.procedure:
        raise InputError("the plan of a procedure cannot be saved", "leave out --out")
    project.workspace.may_lack_key = True
    plan, ledger = dry_run(project, request)
    report = planner.describe(project, plan, ledger.snapshot)
    if path:
        from formup._stack.saved_plan import save

        save(project, request, report, ledger, path)
    return report
