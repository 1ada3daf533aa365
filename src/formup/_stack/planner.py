"""Makes a plan from a project and its state. Nothing here contacts a node or commits anything."""

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._engine import plan as engine
from formup._engine.decide import Intent
from formup._engine.identity.renames import move_back, with_moves
from formup._engine.plan import Plan
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import FormupError, InputError
from formup._model.names import fold
from formup._model.ports import Ledger
from formup._model.providing import queries_in
from formup._model.records import Snapshot
from formup._reports.plan import PlanReport, report
from formup._reports.rotations import sentences
from formup._stack.duplicates import refuse_duplicate, refuse_if_unlisted
from formup._stack.own_files import check_fetched, refuse_to_replace
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.selection import intent_of
from formup._stack.unfinished import follow_renamed_procedures
from formup._state.ledger import SqlLedger
from formup._state.vault import Vault
from formup._state.views import Views


def check(project: Project) -> Plan:
    """Plan against an empty state, and so raise InputError with every mistake in the files."""
    return plan_of(project, _compile_without_state(project), Snapshot(), RunRequest(), None)


def check_procedures(project: Project, names: Iterable[str]) -> None:
    """Collect the mistakes of these procedures that need no state, for `check` to raise."""
    project.kept.is_optional = True
    vault = Vault(project.workspace.options.key_path, "unused", None)
    for name in names if project.front_end else ():
        with contextlib.suppress(InputError):  # It has what the project has collected.
            blueprint = project.compile(Snapshot(), vault, name)
            plan_of(project, blueprint, Snapshot(), RunRequest(), Intent())


def refuse_mistakes(project: Project) -> None:
    """Raise InputError with every mistake, if loading the files has shown one."""
    if project.has_mistakes():
        check(project)


def task_names(project: Project) -> list[str]:
    """Return the names of the tasks, or none if the files cannot be compiled."""
    project.workspace.commands.are_off = True
    with contextlib.suppress(InputError):
        return list(_compile_without_state(project).tasks)
    return []


def generated_names(project: Project) -> list[str]:
    """Return the names of the parameters with `generate`, as far as the files can be read."""
    project.workspace.commands.are_off = project.kept.is_optional = True
    return list(project.params().generable)


def check_out_path(project: Project, path: Path) -> None:
    """Raise InputError if a path leads to one of the stack's inputs, its state or its key."""
    if os.path.isfile(path):
        with contextlib.suppress(
            FormupError
        ):  # A report needs no valid file, and a schema no state.
            task_names(project)  # Compiling notes each file that is referred to.
    refuse_to_replace(project, path)


def dry_run(project: Project, request: RunRequest) -> tuple[Plan, SqlLedger]:
    """Return the plan that a run would begin with, and its ledger, which must not be committed."""
    ledger = dry_ledger(project, request)
    return make_plan(project, ledger, request), ledger


def dry_ledger(project: Project, request: RunRequest) -> SqlLedger:
    """Return the state as a run would find it. It must never be committed."""
    workspace = project.workspace
    workspace.commands.are_off |= request.is_destroy
    ledger = SqlLedger(workspace.database(), workspace.name, "", workspace.vault())
    discover(project, ledger, request)
    return ledger


def discover(project: Project, ledger: Ledger, request: RunRequest) -> None:
    """Ask the providers what exists, and put that in the snapshot.

    Raises RefusedError if it belongs to another state, unless the request is to adopt it.
    """
    try:
        if queries := provider_queries(project, ledger.snapshot, request):
            project.providers.discover(ledger, queries, takes_over=request.command == "adopt")
    except FormupError:
        if not request.is_destroy:
            check(project)  # A mistake in the file is told first: it may be the cause.
        raise
    discoveries = ledger.snapshot.discoveries
    asked = set(request.options["newest"])
    _refuse_vain_newest(project, asked, [key for d in discoveries.values() for key in d.choices])
    for name, discovery in discoveries.items():
        taken = {key: newest for key, newest in discovery.newest.items() if key in asked}
        project.choices[name] = discovery.choices | taken | project.choices.get(name, {})
        discoveries[name] = replace(discovery, choices=project.choices[name])


def _refuse_vain_newest(project: Project, asked: set[str], known: list[str]) -> None:
    """Raise InputError for a `--newest` that would have no effect."""
    if asked and project.stored:
        raise InputError("a rollback has the images of its time", "leave out --newest")
    if (unknown := sorted(asked.difference(known))) and not project.workspace.options.stand_ins:
        check(project)  # A mistake in the file is told first: it may be the cause.
        remedy = suggest(unknown[0], known, "" if known else "leave out --newest")
        raise InputError(f"--newest: the file chooses no image '{unknown[0]}'", remedy)


def provider_queries(project: Project, snapshot: Snapshot, request: RunRequest) -> dict[str, Any]:
    """Return what to ask each provider, also one that has left the file and still has resources."""
    if project.workspace.options.stand_ins:
        return {}
    if request.is_destroy:
        return queries_in(snapshot.metadata)
    if not project.front_end or project.has_mistakes():
        return {}
    return queries_in(snapshot.metadata) | project.front_end.provider_queries(snapshot)


def make_plan(
    project: Project, ledger: SqlLedger, request: RunRequest, intent: Intent | None = None
) -> Plan:
    """Move what has been renamed, and plan the rest. Raises InputError with every mistake.

    A run that plans again passes the `intent` of its earlier plan.
    """
    workspace, snapshot, stored = project.workspace, ledger.snapshot, project.stored
    workspace.masker.add(snapshot.secrets())
    if snapshot.lacks_key:
        _warn_of_missing_key(project, request)
    if request.is_destroy:
        return plan_of(project, Blueprint(), snapshot, request, intent)
    refuse_if_unlisted(workspace.options)
    if stored and stored.run is not None and intent is None:
        move_back(ledger, stored.run)
    blueprint = with_moves(
        ledger,
        lambda: project.compile(snapshot, ledger.vault),
        lambda: not project.diagnostics.errors,
    )
    if not (stored or project.diagnostics.errors):
        refuse_duplicate(project, blueprint, snapshot)
        follow_renamed_procedures(project, ledger)
    return plan_of(project, blueprint, snapshot, request, intent)


def describe(project: Project, plan: Plan, snapshot: Snapshot) -> PlanReport:
    """Return a plan as users see it, with the options that hold only because they are kept."""
    workspace = project.workspace
    views = Views(workspace.database(), workspace.name, live=False)
    is_applied = project.front_end and not plan.blueprint.is_empty
    names = project.params().declared if is_applied else ()
    rotations = list(sentences(plan.blueprint.rotations, snapshot.rotations, names))
    with contextlib.suppress(InputError):
        project.ssh_config()  # It counts among what is kept, though a plan does not use it.
    kept = project.kept.in_force(project.params()) if is_applied else []
    shown = report(plan, snapshot, functools.cache(views.shown), workspace.masker, kept)
    return replace(shown, rotations=rotations)


def _compile_without_state(project: Project) -> Blueprint:
    """Compile against no records. The kept options still count, if the state can be read."""
    options = project.workspace.options
    refuse_if_unlisted(options)
    project.kept.is_optional = True
    return project.compile(Snapshot(), Vault(options.key_path, "unused", None))


def plan_of(
    project: Project,
    blueprint: Blueprint,
    snapshot: Snapshot,
    request: RunRequest,
    intent: Intent | None,
) -> Plan:
    """Plan a blueprint. Raises InputError with every mistake that has been met."""
    diagnostics = Diagnostics() if request.is_destroy else project.diagnostics
    project.workspace.masker.add(blueprint.secrets)
    intent = intent or intent_of(project, request, blueprint, snapshot, diagnostics)
    plan = engine.make_plan(blueprint, snapshot, intent)
    if blueprint.fetched:
        check_fetched(project, blueprint.fetched, diagnostics)
    # A misspelling is found in the text, and again when it is evaluated.
    placed = {str(found.place) for found in diagnostics.sorted() if found.severity == "error"}
    diagnostics.add(*(error for error in plan.errors if str(error.place) not in placed))
    if rerouted := set(plan.rerouted) - set(snapshot.move.nodes.values()):
        message = f"{fold(rerouted)} will be reached in another way than before"
        remedy = "on another machine all runs anew, and the old one is not torn down"
        diagnostics.warn(message, None, remedy)
    project.report_mistakes(diagnostics)
    return plan


def _warn_of_missing_key(project: Project, request: RunRequest) -> None:
    message = "this plan has no key, so what is encrypted counts as 'maybe'"
    remedy = "for an exact plan, give the key in FORMUP_KEY"
    if not request.is_destroy and project.front_end and project.kept.is_unread:
        message += ", and it cannot tell which options the stack has kept"
        remedy = "give -P, -e and --nodes as the last apply had them, or the key in FORMUP_KEY"
    project.workspace.warn(message, remedy)
