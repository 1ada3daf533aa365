"""What can be asked of a stack without its lock, also while it is being applied."""

import fnmatch
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from formup._heat.handles import handle_attributes
from formup._inventory.nodes import Member
from formup._inventory.targets.selector import Selection
from formup._model.diagnostics import Diagnostic, suggest
from formup._model.errors import InputError
from formup._model.events import UnitOutput
from formup._model.graph import tasks_named
from formup._model.logs import Lines, join_pieces
from formup._model.names import fold, is_host
from formup._model.work import Node
from formup._stack import selecting
from formup._stack.workspace import Workspace
from formup._state.access import Access
from formup._state.views import AttemptView, RunView

_POLL = 0.1


class UnitView(AttemptView, frozen=True):
    output: str = ""

    @classmethod
    def of(cls, attempt: AttemptView, output: str) -> "UnitView":
        return cls(**structs.asdict(attempt), output=output)


class Status(Struct, frozen=True):
    stack: str
    locked_by: str | None
    last_run: RunView | None
    units: list[UnitView]  # `output` is the last line of those that are not done


class NodeView(Struct, frozen=True):
    name: str
    address: str
    transport: str
    roles: tuple[str, ...]
    data: dict[str, Any]
    facts: dict[str, Any]


def status(stack: Workspace) -> Status:
    views = stack.views()
    latest = next(iter(views.runs()), None)
    if latest is None and (others := stack.applied_stacks().keys() - {stack.name}):
        message = f"the state has no stack '{stack.name}'"
        stack.warn(Diagnostic(message, None, suggest(stack.name, others), severity="warning"))
    units = [
        UnitView.of(unit, "" if unit.status == "done" else views.last_line(unit.attempt))
        for unit in views.units()
    ]
    return Status(stack.name, stack.lock.holder(), latest, units)


def history(stack: Workspace) -> list[RunView]:
    return stack.views().runs()


def attempts(stack: Workspace, run: int | None) -> list[AttemptView]:
    views = stack.views()
    if run is not None and run not in (known.run for known in views.runs()):
        raise InputError(f"there is no run {run}", "'formup history' lists the runs that are kept")
    return views.latest(run)


def logs(
    stack: Workspace, task: str | None, node: str | None, run: int | None
) -> Iterator[UnitView]:
    """`task` and `node` may be globs, and a group stands for its members."""
    found = attempts(stack, run)
    for noun, pattern in (("task", task), ("node", node)):
        if pattern is not None:
            names = {getattr(attempt, noun) for attempt in found}
            kept = tasks_named(pattern, names) if noun == "task" else fnmatch.filter(names, pattern)
            if not kept:
                remedy = suggest(pattern, names, "'formup status' shows what has run")
                if noun == "task" and any(attempt.node == pattern for attempt in found):
                    remedy = f"that is a node: formup logs '*' {pattern}"
                raise InputError(f"there is no log for {noun} '{pattern}'", remedy)
            names = set(kept)
            found = [attempt for attempt in found if getattr(attempt, noun) in names]
    views = stack.views()
    return (UnitView.of(unit, views.log(unit.attempt)) for unit in found)


def follow(stack: Workspace, task: str | None, node: str | None) -> Iterator[UnitOutput]:
    """What the run that is under way prints, from its start to its end. With none, the latest."""
    if not stack.lock.holder():
        units = logs(stack, task, node, None)
        yield from (UnitOutput(unit.task, unit.node, unit.output) for unit in units if unit.output)
        return
    while stack.lock.holder() and not stack.store.exists():
        time.sleep(_POLL)
    stack.close()
    views, lines = stack.views(), Lines()
    current = next((run.run for run in views.runs() if run.status == "running"), None)
    earlier = [each for each in views.latest() if each.run != current]
    seen = max((each.attempt for each in earlier), default=0)
    offsets = {each.attempt: 0 for each in earlier if each.ended is None}

    @functools.cache
    def is_asked(run: int, name: str) -> bool:
        known = {name, *views.notes(run).planned, *(each.task for each in earlier)}
        return task is None or name in tasks_named(task, known)

    while True:
        is_live = stack.lock.holder() is not None
        for each in views.since(seen, offsets):
            seen, offset = max(seen, each.attempt), offsets.pop(each.attempt, 0)
            if is_asked(each.run, each.task) and fnmatch.fnmatchcase(each.node, node or "*"):
                pieces = views.pieces(each.attempt, offset)
                text = lines.feed(each.attempt, b"".join(join_pieces(pieces, offset)))
                if each.ended is None and is_live:
                    offsets[each.attempt] = pieces[-1][1] if pieces else offset
                else:
                    text += lines.close(each.attempt)
                if text:
                    yield UnitOutput(each.task, each.node, text)
        if not is_live:
            return
        time.sleep(_POLL)


def outputs(stack: Workspace, names: Sequence[str], *, show_secrets: bool) -> dict[str, Any]:
    """As of the last apply that ended well. No name means all."""
    views = stack.views()
    values = (
        views.entries("outputs", stack.vault()) if show_secrets else views.entries("shown outputs")
    )
    for name in names:
        if name not in values:
            remedy = suggest(
                name, values, "" if values else "outputs are stored when an apply ends well"
            )
            raise InputError(f"there is no output '{name}'", remedy)
    return {name: values[name] for name in names or values}


def handle(stack: Workspace, resource: str) -> dict[str, str]:
    database = stack.database()
    access = Access(database, stack.options.server_vault(database))
    handles = access.handles(stack.views().entries("metadata"))
    if resource not in handles:
        remedy = suggest(resource, handles, "a handle is there once an apply has begun")
        raise InputError(f"the stack has no handle '{resource}'", remedy)
    return handle_attributes(*handles[resource])


def select(stack: Workspace, target: str) -> tuple[dict[str, Member], Selection]:
    """A node that has left, and has yet to be torn down, is still known by its very name."""
    views = stack.views()
    stored = views.entries("nodes").get(target) if is_host(target) else None
    also = stand_ins(stack) | ({target: Member(stored.node, (), {}, {})} if stored else {})
    return selecting.select(stack, target, views.entries("facts"), also)


def stand_ins(stack: Workspace) -> dict[str, Member]:
    """Those that are up. No file lists the ones that were made for a template's servers."""
    nodes = stack.stage.nodes() if stack.stage and stack.stage.is_up() else {}
    return {name: Member(Node(name, address), (), {}, {}) for name, address in nodes.items()}


def nodes(stack: Workspace, target: str) -> list[NodeView]:
    members, selection = select(stack, target)
    if selection.undecided:
        message = f"left out for want of facts: {fold(selection.undecided)}"
        stack.warn(Diagnostic(message, None, "gather them with --refresh", severity="warning"))
    gathered = stack.views().entries("facts")
    return [
        NodeView(
            name,
            m.address,
            m.node.transport,
            m.roles,
            m.judged_data().shown,
            gathered.get(name, {}) | m.facts,
        )
        for name, m in members.items()
        if name in selection.certain
    ]
