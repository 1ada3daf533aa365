"""`formup why` and `formup graph`: the order of the tasks, and why a unit runs or does not."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from formup._engine.plan import Plan
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.graph import Key, Removal, Unit, UnitKey, tasks_named, vertex_key, with_ancestors
from formup._model.names import natural
from formup._model.rollout import Rollout
from formup._reports.folding import GraphTask, folded, unit_key
from formup._reports.plan import PlannedUnit
from formup._stack import planner, previews
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._state.views import AttemptView


class Unplanned(Struct, frozen=True):
    """A unit that will not run, and why."""

    task: str
    node: str
    reason: str


class Explanation(Struct, frozen=True):
    """Why the units of a task will run or will not, and what they wait for."""

    planned: list[PlannedUnit]
    unplanned: list[Unplanned]
    chain: list[GraphTask]  # the planned ones and all that they wait for, the last to run first


def graph(project: Project, request: RunRequest) -> list[GraphTask]:
    """Return the plan's graph, folded by task."""
    project.workspace.may_lack_key = True
    plan, _ = previews.dry_run(project, request)
    return _tasks(plan, None, project.workspace.views().units())


def why(project: Project, task: str, node: str | None, request: RunRequest) -> Explanation:
    """Explain a task, or a group's tasks, on all nodes or on one."""
    project.workspace.may_lack_key = True
    attempts = project.workspace.views().units()
    plan, ledger = previews.dry_run(project, previews.about(project, request, task))
    move = ledger.snapshot.move
    latest = {(move.task(a.task), move.node(a.node)): a for a in attempts}
    keys = units_named(plan, task, node)
    running = {key for key, attempt in latest.items() if attempt.status == "running"}
    planned = [
        PlannedUnit(unit.task, unit.node, unit.action, "it is running now")
        if (unit.task, unit.node) in running
        else unit
        for unit in planner.describe(project, plan, ledger.snapshot).units
        if (unit.task, unit.node) in keys
    ]
    claimed = {unit_key(vertex) for vertex in plan.vertices} - plan.skipped - plan.left_out
    unplanned = [
        Unplanned(*key, _unchanged(latest.get(key)) if key in claimed else absence(plan, key))
        for key in keys
        if key not in plan.units
    ]
    awaited = plan.units.keys() & _ancestors(plan, keys.keys() & plan.units.keys())
    return Explanation(planned, unplanned, _tasks(plan, awaited, attempts)[::-1])


def units_named(plan: Plan, name: str, node: str | None) -> dict[UnitKey, None]:
    """Return the units that a question is about, in order. Raises InputError for a wrong name."""
    units = [key for key in map(unit_key, plan.vertices) if isinstance(key, tuple)]
    units += plan.skipped - set(units)
    known = dict.fromkeys([*plan.blueprint.tasks, *(task for task, _ in units)])
    tasks = tasks_named(name, known, plan.blueprint.tasks)
    if not tasks:
        raise InputError(f"there is no task '{name}'", suggest(name, known))
    nodes = {*plan.blueprint.nodes, *(host for _, host in units)}
    if node is not None and node not in nodes:
        raise InputError(f"there is no node '{node}'", suggest(node, nodes))
    found: dict[str, list[str]] = {task: [] for task in tasks}
    joint = {v.key[0] for v in plan.vertices if isinstance(v, Unit) and node in v.nodes}
    for task, host in units:
        if task in found and (node in (None, host) or not host or task in joint):
            found[task].append(host)
    # Of a group, the members that have nothing to do with the node are of no interest.
    shown = {task: hosts for task, hosts in found.items() if hosts}
    shown = shown or {task: [node or ""] for task in tasks}
    return {(t, host): None for t, hosts in shown.items() for host in sorted(hosts, key=natural)}


def _unchanged(attempt: AttemptView | None) -> str:
    if attempt:
        return f"it is done since run {attempt.run}, and has no reason to run again"
    return "it has nothing to do"


def absence(plan: Plan, key: UnitKey) -> str:
    """Return why a plan has no such unit."""
    if key in plan.left_out:
        return "it has work, which this partial run leaves out"
    is_known = key[0] in plan.blueprint.tasks or key[0] in plan.tasks
    return plan.blueprint.conventions.absence(*key) if is_known else "the task has left the file"


def _ancestors(plan: Plan, keys: Iterable[UnitKey]) -> set[Key]:
    vertices = {vertex.key: vertex for vertex in plan.vertices}
    found = with_ancestors(vertices.keys() & map(vertex_key, keys), lambda key: vertices[key].after)
    return {unit_key(vertices[key]) for key in found}


def _tasks(plan: Plan, wanted: set[UnitKey] | None, attempts: list[AttemptView]) -> list[GraphTask]:
    """Fold the `wanted` units, or all, into the tasks that a person is shown."""
    running = {(a.task, a.node) for a in attempts if a.status == "running"}
    rollouts = {
        vertex.rollout.name: vertex.rollout
        for vertex in plan.vertices
        if isinstance(vertex, Unit | Removal) and vertex.rollout
    }
    joint = {v.key: v.nodes for v in plan.vertices if isinstance(v, Unit) and v.nodes}
    boxes = folded(plan, wanted)
    if wanted is not None:
        # The end of a step matters only if something comes after it.
        needed: set[str] = set()
        for name, box in reversed(boxes.items()):
            if box.units or name in needed:
                needed.update([name, *box.after])
        boxes = {name: box for name, box in boxes.items() if name in needed}

    def after(name: str, kind: Literal["node", "all"]) -> list[str]:
        return [other for other, wait in boxes[name].after.items() if wait == kind]

    return [
        GraphTask(
            name,
            sorted(
                {node for key in box.units for node in joint.get(key, key[1:]) if node}, key=natural
            ),
            after(name, "all"),
            after(name, "node"),
            _terms(rollouts[box.rollout]) if box.rollout else "",
            sum(key in plan.units for key in box.units),
            sorted((key[1] for key in box.units if key in running), key=natural),
            list(plan.blueprint.at.get(name, ())),
        )
        for name, box in boxes.items()
    ]


def _terms(rollout: Rollout) -> str:
    """Return a rollout's terms, in words."""
    widths = " or ".join(map(str, sorted(set(rollout.windows.values()))))
    terms = [
        f"canary {rollout.canary}" if rollout.canary else "",
        "quorum" if rollout.quorum else widths and f"window {widths}",
        f"primary {rollout.order}" if rollout.order else "",
    ]
    return ", ".join(filter(None, terms))
