"""Turns the targets and the names of tasks that a command is given into nodes and tasks."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from formup._engine.decide import Intent
from formup._engine.removal.endings import Consent
from formup._inventory.nodes import Member
from formup._inventory.primaries import Primaries, StoredState
from formup._inventory.targets import syntax
from formup._inventory.targets.selector import Selection, Selector
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic, Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.graph import UnitKey, stands_for
from formup._model.hosts import departed, is_departed, original_name
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._stack.options import PlanScope

if TYPE_CHECKING:
    from formup._stack.workspace import Workspace


def intent_of(
    stack: "Workspace",
    scope: PlanScope,
    blueprint: Blueprint,
    snapshot: Snapshot,
    diagnostics: Diagnostics,
) -> Intent:
    """What a command's options mean for this blueprint."""
    known = {*blueprint.tasks, *(task for task, _ in snapshot.units)}
    marks = {**snapshot.metadata, **blueprint.metadata}
    limit = None
    if scope.limit is not None and not diagnostics.errors:
        limit = limited(stack, scope.limit, snapshot, marks)
    targets = () if diagnostics.errors else scope.without
    without = frozenset().union(*(limited(stack, t, snapshot, marks, "--without") for t in targets))
    if scope.destroy and (strangers := without - snapshot.nodes.keys()):
        _refuse_other_names(strangers, stack.inventory(marks).members, snapshot)
    # A protection in the file holds against `destroy` before any apply has stored it.
    protected = frozenset(task.name for task in stack.tasks() if task.protect)
    is_total = scope.destroy or stack.options.is_submitted
    consent = Consent(list(scope.remove), list(scope.remove_node), is_total, protected)
    nodes = blueprint.nodes.keys() | {original_name(node) for _, node in snapshot.units}
    return Intent(
        frozenset(_forced(scope.forced, known, nodes, diagnostics)),
        limit=limit,
        without=without,
        tasks=scope.tasks,
        consent=consent,
        is_adoption=scope.is_adoption,
    )


def _refuse_other_names(
    names: Collection[str], listed: Collection[str], snapshot: Snapshot
) -> None:
    """`destroy` goes by the state's names, so a node that the file has renamed is not spared."""
    new = [name for name in names if not is_departed(name)]
    old = [name for name in snapshot.nodes if name not in listed and not is_departed(name)]
    if new and old:
        message = f"--without: the state has no {fold(new)}, and the file has no {fold(old)}"
        raise InputError(message, "give the names that 'formup status' shows")


def _forced(
    words: Iterable[str], tasks: Collection[str], nodes: Collection[str], diagnostics: Diagnostics
) -> Iterator[str | UnitKey]:
    """Each word of `--force` is a task, or `TASK@NODE` for one unit of it."""
    for word in sorted(words):
        name, _, node = word.rpartition("@")
        if not name or any(stands_for(word, task) for task in tasks):
            yield from tasks_of("--force", [word], tasks, diagnostics)
        elif node in nodes:
            yield from ((task, node) for task in tasks_of("--force", [name], tasks, diagnostics))
        else:
            diagnostics.error(f"--force: there is no node '{node}'", None, suggest(node, nodes))


def select(
    stack: "Workspace",
    target: str,
    facts: Mapping[str, Any],
    also: Mapping[str, Member] | None = None,
    marks: Mapping[str, Any] | None = None,
    *,
    is_exact: bool = False,
) -> tuple[dict[str, Member], Selection]:
    """All nodes, and those of a target. It needs no parameter, template, key or provider.

    If it `is_exact`, a name that matches nothing is an error, and not only doubted.
    """
    views = stack.views()
    inventory = stack.inventory(views.entries("metadata") if marks is None else marks)
    memory = StoredState(
        views.entries("primaries"),
        views.entries("leaders"),
        views.entries("established_nodes"),
        facts,
    )
    members = {**(also or {}), **Primaries(inventory, memory, Diagnostics()).members}
    selector = Selector(members, inventory.groups, facts)
    try:
        parsed = syntax.parse(target)
        selection = selector.select(parsed)
    except InputError as error:
        raise InputError(f"bad target '{target}': {error}", error.remedy) from None
    for message, remedy in selector.doubts(parsed):
        if is_exact:
            raise InputError(f"bad target '{target}': {message}", remedy)
        stack.warn(Diagnostic(message, None, remedy, severity="warning"))
    return members, selection


def limited(
    stack: "Workspace",
    target: str,
    snapshot: Snapshot,
    marks: Mapping[str, Any] | None = None,
    option: str = "--limit",
) -> frozenset[str]:
    """The nodes of an option's target. One that has left the file is still known by its name."""
    known = {name: Member(record.node, (), {}, {}) for name, record in snapshot.nodes.items()}
    # A misspelt name would spare nothing.
    is_exact = option == "--without"
    selection = select(stack, target, snapshot.facts, known, marks, is_exact=is_exact)[1]
    if selection.undecided:
        message = f"{option} needs facts of {fold(selection.undecided)}"
        raise InputError(message, "gather them with 'formup nodes --refresh'")
    if not selection.certain:
        raise InputError(f"{option} '{target}' selects no node", "'formup nodes' lists them all")
    return selection.certain | {departed(name) for name in selection.certain}


def tasks_of(
    option: str, names: Iterable[str], known: Collection[str], diagnostics: Diagnostics
) -> frozenset[str]:
    """The tasks that an option names. A group or a service stands for its members."""
    found = set()
    for name in sorted(names):
        members = {task for task in known if stands_for(name, task)}
        found |= members
        if not members:
            diagnostics.error(f"{option}: there is no task '{name}'", None, suggest(name, known))
    return frozenset(found)
