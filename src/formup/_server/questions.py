"""What the server may ask a worker about a submitted stack. None of it changes the state."""

import contextlib
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.results import StoredResults
from formup._heat.description import Outline, ResourceDetails
from formup._heat.environment import Environment
from formup._heat.files.library import TEMPLATE_SUFFIXES, FileLibrary
from formup._heat.outline import CompiledStack, declared, given_values
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import Expansion, is_within
from formup._server.paths import with_parents
from formup._server.state import ServerState
from formup._source import yaml11
from formup._source.document import parse
from formup._stack import planner
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.workspace import Workspace


class Checked(Struct, frozen=True):
    """A stack without mistakes: its outline, and what a run would do."""

    outline: Outline
    planned: list[tuple[str, str]]  # the path and the action of each unit that would or might run
    left_over: list[str]  # the resources that are in the outline only until they are torn down


def validate(workspace: Workspace, state: ServerState) -> Outline:
    """Return what a template declares. Its parameters need no value for that."""
    found = Diagnostics()
    template = _library(workspace, found).template(workspace.options.file, None)
    if found.errors:
        raise InputError.of(found.sorted())
    return declared(template)


def check(workspace: Workspace, state: ServerState) -> Checked:
    """Plan the stack as an update would. Raises InputError with every mistake."""
    request = RunRequest().with_options({"force": forced(workspace, state)})
    plan, ledger = planner.dry_run(Project(workspace), request)
    results = StoredResults(ledger.snapshot, plan.skipped)
    results.pending = set(plan.units)
    stack: CompiledStack = plan.blueprint.conventions.describe()
    outline = stack.outline(results, [*plan.blueprint.tasks, *plan.tasks])
    planned = [(task, str(decision.action)) for (task, _), decision in plan.units.items()]
    if not state.submissions.has(workspace.name):
        return Checked(outline, planned, [])

    # The earlier outline still has what is yet to be torn down, or to be expanded again.
    earlier = state.submissions.outline(workspace.name, Outline)
    gone = earlier.resources.keys() - outline.resources.keys()
    waiting = [vertex.key for vertex in plan.vertices if isinstance(vertex, Expansion)]
    undecided = {path for path in gone if any(is_within(path, key) for key in waiting)}
    stored = (task for task, _ in (*ledger.snapshot.units, *ledger.snapshot.open_attempts))
    left_over = gone.intersection(path for task in stored for path in with_parents(task))
    kept = {p: each for p, each in earlier.resources.items() if p in undecided or p in left_over}
    inputs = {each.inputs: earlier.inputs[each.inputs] for each in kept.values() if each.inputs}
    outline = replace(outline, resources=outline.resources | kept, inputs=outline.inputs | inputs)
    planned += [(path, "maybe") for path in undecided]
    return Checked(outline, planned, sorted(left_over - undecided))


def forced(workspace: Workspace, state: ServerState) -> set[str]:
    """Return the stored tasks that are to run again, since they are marked unhealthy."""
    return state.submissions.forced(workspace.name, (u.task for u in workspace.views().units()))


def details(
    path: str, attributes: Sequence[str], action: str, workspace: Workspace, state: ServerState
) -> ResourceDetails:
    """Return the values of one resource, by the stored outputs. Raises InputError."""
    plan, ledger = planner.dry_run(Project(workspace), RunRequest())
    stack: CompiledStack = plan.blueprint.conventions.describe()
    return stack.details(StoredResults(ledger.snapshot, plan.skipped), path, attributes, action)


def template(workspace: Workspace, state: ServerState) -> dict[str, Any]:
    """Return the top template as data."""
    source = workspace.options.documents[workspace.options.file]
    return dict(yaml11.value(parse(source, Diagnostics(), ())))


def environment(workspace: Workspace, state: ServerState) -> dict[str, Any]:
    """Return the environments merged into one, with the parameters that were given outright."""
    options, found = workspace.options, Diagnostics()
    library = _library(workspace, found)
    merged = Environment(options.param_files, library, found)
    merged.assign(options.params)
    templates = [library.template(options.file, None)]
    for path, source in options.documents.items():
        if source.name.endswith(TEMPLATE_SUFFIXES) and path not in options.param_files:
            with contextlib.suppress(InputError):
                templates.append(library.template(path, None))
    registry: dict[str, Any] = {"resources": {}}
    for path in options.param_files:
        registry |= (yaml11.value(library.environment(path)) or {}).get("resource_registry") or {}
    registry = {name: target for name, target in registry.items() if target is not None}
    return given_values(merged, templates) | {"resource_registry": registry}


def _library(workspace: Workspace, diagnostics: Diagnostics) -> FileLibrary:
    return FileLibrary(workspace.main_file.folder, None, diagnostics, is_submitted=True)
