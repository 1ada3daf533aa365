"""Turns the targets and the names of tasks that a command is given into nodes and tasks."""

import fnmatch
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from formup._engine.decide import Intent
from formup._engine.removal.endings import Consent
from formup._inventory.nodes import Inventory, Member
from formup._inventory.primaries import Primaries
from formup._inventory.targets import syntax
from formup._inventory.targets.selector import Selection, Selector
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.graph import TaskRecord, Unit, UnitKey, stands_for
from formup._model.hosts import LOCALHOST, departed, is_departed, original_name
from formup._model.moves import role_scope
from formup._model.names import fold, is_host, natural
from formup._model.pool import holds_in, sharer
from formup._model.records import Snapshot
from formup._model.work import Node
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._state.stacks import submitted_stacks

GATHER_FACTS = Command("to gather them", ("--refresh",), "nodes")


def intent_of(
    project: Project,
    request: RunRequest,
    blueprint: Blueprint,
    snapshot: Snapshot,
    diagnostics: Diagnostics,
) -> Intent:
    """Return what a command's options mean for this blueprint, as nodes and tasks."""
    options, metadata = request.options, {**snapshot.metadata, **blueprint.metadata}
    limit, without = None, frozenset[str]()
    if not diagnostics.errors:
        if options["limit"] is not None:
            limit = nodes_of_target(project, options["limit"], snapshot, metadata)
        for target in options["without"]:
            without |= nodes_of_target(project, target, snapshot, metadata, "--without")
    if request.is_destroy and (strangers := without - snapshot.nodes.keys()):
        _refuse_other_names(strangers, project.inventory(metadata).members, snapshot)
    # A protection in the file holds against `destroy` before any apply has stored it.
    protected = frozenset(task.name for task in project.tasks() if task.protect)
    is_total = request.is_destroy or project.workspace.options.is_submitted
    tasks = blueprint.tasks.keys() | {task for task, _ in snapshot.units}
    nodes = blueprint.nodes.keys() | map(original_name, {node for _, node in snapshot.units})
    records = {**snapshot.tasks, **blueprint.tasks}
    removals = list(options["remove"]), list(options["remove_node"])
    repeatable = [task for task in blueprint.tasks if task not in blueprint.once]
    # A `once` task runs again only by its very name.
    words = [each for word in options["force"] for each in _expanded(word, repeatable)]
    forced = forced_by("--force", words, tasks, records, nodes, diagnostics)
    _refuse_parts_of_joint_units(forced, blueprint, diagnostics)
    return Intent(
        forced,
        limit=limit,
        without=without,
        tasks=tuple(options["task"]),
        consent=Consent(*removals, is_total, protected, _sharers(project, snapshot), records),
        is_adoption=request.command == "adopt",
    )


def _refuse_parts_of_joint_units(
    forced: Collection[str | UnitKey], blueprint: Blueprint, diagnostics: Diagnostics
) -> None:
    """Report each `--force TASK@NODE` whose task has no unit of its own on a node."""
    named = {key[0] for key in forced if isinstance(key, tuple) and key[1] != LOCALHOST}
    for unit in blueprint.graph.vertices if named else ():
        if isinstance(unit, Unit) and unit.nodes and unit.key[0] in named:
            message = f"--force: {unit.key[0]} runs for {fold(unit.nodes)} together"
            diagnostics.error(message, None, "name it without a node")


def _sharers(project: Project, snapshot: Snapshot) -> dict[str, str]:
    """Return, by node, the other stack that has a server on a machine of this one's servers."""
    holds = (hold for _, hold in holds_in(snapshot.metadata))
    held = {h.node for h in holds if h.reason in ("server", "leaving") and h.node in snapshot.nodes}
    found = {name: sharer(project.workspace.pool, snapshot.nodes[name].node) for name in held}
    return {name: found[name] for name in sorted(found, key=natural) if found[name]}


def _refuse_other_names(
    names: Collection[str], listed: Collection[str], snapshot: Snapshot
) -> None:
    """Refuse a `--without` by a node's new name, since `destroy` goes by the state's names."""
    new = [name for name in names if not is_departed(name)]
    old = [name for name in snapshot.nodes if name not in listed and not is_departed(name)]
    if new and old:
        message = f"--without: the state has no {fold(new)}, and the file has no {fold(old)}"
        status = Command("to see them", verb="status")
        raise InputError(message, "give the names that the state has", commands=[status])


def _expanded(word: str, tasks: Collection[str]) -> list[str]:
    """Return the names of those tasks that a glob matches, or else the word itself."""
    is_name = any(stands_for(word, task) for task in tasks)
    return [word] if is_name else fnmatch.filter(tasks, word) or [word]


def forced_by(
    option: str,
    words: Iterable[str],
    tasks: Collection[str],
    records: Mapping[str, TaskRecord],
    nodes: Collection[str],
    diagnostics: Diagnostics,
) -> frozenset[str | UnitKey]:
    """Return what the words of an option name. Each is a task, or `TASK@NODE` for one unit."""
    found: set[str | UnitKey] = set()
    for word in sorted(words):
        name, _, node = word.rpartition("@")
        if not name or any(stands_for(word, task) for task in tasks):
            found |= tasks_of(option, [word], tasks, records, diagnostics)
        elif node in nodes:
            found |= {
                (task, node) for task in tasks_of(option, [name], tasks, records, diagnostics)
            }
        else:
            diagnostics.error(f"{option}: there is no node '{node}'", None, suggest(node, nodes))
    return frozenset(found)


def select(
    project: Project,
    target: str,
    facts: Mapping[str, Any],
    also: Mapping[str, Member] | None = None,
    metadata: Mapping[str, Any] | None = None,
    *,
    is_exact: bool = False,
) -> tuple[dict[str, Member], Selection]:
    """Return all nodes, and those of a target. It needs no parameter, template, key or provider.

    `also` adds nodes that the files do not list. If it `is_exact`, a name that matches nothing is
    an error, and not only a warning.
    """
    views = project.workspace.views()
    inventory = _submitted_inventory(project) or project.inventory(
        views.entries("metadata") if metadata is None else metadata
    )
    stored = Snapshot(
        primaries=views.entries("primaries"),
        leaders=views.entries("leaders") | views.entries("last_seen"),
        established_nodes=views.entries("established_nodes"),
        facts=dict(facts),
    )
    primaries = Primaries(inventory, stored, Diagnostics())
    members = {**(also or {}), **primaries.members}
    primary_of = functools.partial(_primary, project, inventory, primaries)
    selector = Selector(members, inventory.groups, facts, primary_of=primary_of)
    try:
        parsed = syntax.parse(target)
        selection = selector.select(parsed)
    except InputError as error:
        raise InputError(f"bad target '{target}': {error}", error.remedy) from None
    for message, remedy in selector.likely_typos(parsed):
        if is_exact:
            raise InputError(f"bad target '{target}': {message}", remedy)
        project.workspace.warn(message, remedy)
    return members, selection


def _primary(project: Project, inventory: Inventory, primaries: Primaries, name: str) -> str | None:
    """Return the primary of a role or a service. A command that connects runs its probe."""
    scopes = primaries.service_scopes | {role: role_scope(role) for role in inventory.roles}
    if name not in scopes:
        raise InputError(f"there is no role or service '{name}'", suggest(name, scopes))
    scope, workspace = scopes[name], project.workspace
    if scope in primaries.probes and workspace.probe_listener and scope not in workspace.leaders:
        from formup._stack.live_leaders import find_leader

        names, job = primaries.probes[scope]
        nodes = {each: primaries.members[each].node for each in names}
        workspace.leaders[scope] = find_leader(project, workspace.probe_listener, scope, nodes, job)
    return workspace.leaders.get(scope) or primaries.chosen.get(scope)


def _submitted_inventory(project: Project) -> Inventory | None:
    """Return the nodes and roles that the state has, if the stack came through Heat's API.

    Such a stack has no file, so any that lies here is another's.
    """
    workspace = project.workspace
    if workspace.options.is_submitted or workspace.options.name not in submitted_stacks(
        workspace.database()
    ):
        return None
    views = workspace.views()
    nodes = {name: each.node for name, each in views.entries("nodes").items()}
    names = sorted((name for name in nodes if not is_departed(name)), key=natural)
    roles = {
        role: tuple(name for name in members if name in nodes)
        for role, members in views.entries("roles").items()
    }
    roles_of: dict[str, list[str]] = {name: [] for name in nodes}
    for role, members in roles.items():
        for name in members:
            roles_of[name].append(role)
    return Inventory(
        members={name: Member(nodes[name], tuple(roles_of[name]), {}, {}) for name in names},
        groups={role: syntax.NamesTerm(members) for role, members in roles.items()},
    )


def nodes_of_target(
    project: Project,
    target: str,
    snapshot: Snapshot,
    metadata: Mapping[str, Any] | None = None,
    option: str = "--limit",
) -> frozenset[str]:
    """Return the nodes of an option's target, also those that have left the file."""
    known = {name: Member(record.node, (), {}, {}) for name, record in snapshot.nodes.items()}
    # A misspelt name would spare nothing.
    is_exact = option == "--without"
    selection = select(project, target, snapshot.facts, known, metadata, is_exact=is_exact)[1]
    require_certain(selection, option, target)
    return selection.certain | {departed(name) for name in selection.certain}


def select_listed(project: Project, target: str) -> tuple[dict[str, Member], Selection]:
    """Select by the stored facts. A node that has left is still known by its very name."""
    views, also = project.workspace.views(), stand_in_members(project)
    if is_host(target) and (stored := views.entries("nodes").get(target)):
        also[target] = Member(stored.node, (), {}, {})
    return select(project, target, views.entries("facts"), also)


def stand_in_members(project: Project) -> dict[str, Member]:
    """Return the stand-ins that are up. No file lists those made for a template's servers."""
    stand_ins = project.workspace.options.stand_ins
    addresses = stand_ins.addresses() if stand_ins else {}
    return {name: Member(Node(name, address), (), {}, {}) for name, address in addresses.items()}


def require_certain(selection: Selection, subject: str, target: str) -> None:
    """Raise InputError if a target selects no node, or if that hangs on facts that are missing."""
    if selection.undecided:
        message = f"{subject} needs facts of {fold(selection.undecided)}"
        raise InputError(message, commands=[GATHER_FACTS])
    if not selection.certain:
        nodes = Command("to list them all", verb="nodes")
        raise InputError(f"{subject} '{target}' selects no node", commands=[nodes])


def tasks_of(
    option: str,
    names: Iterable[str],
    known: Collection[str],
    records: Mapping[str, TaskRecord],
    diagnostics: Diagnostics,
) -> frozenset[str]:
    """Return the tasks that an option names. A group or a service stands for its members."""
    found = set()
    for name in sorted(names):
        members = {task for task in known if stands_for(name, task, records)}
        found |= members
        if not members:
            diagnostics.error(f"{option}: there is no task '{name}'", None, suggest(name, known))
    return frozenset(found)
