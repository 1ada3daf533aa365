"""Folds a plan's units by task, into a graph that a person can take in."""

import heapq
from collections.abc import Container
from typing import Literal

from msgspec import Struct

from formup._engine.plan import Plan
from formup._engine.walk import Walk
from formup._model.graph import Barrier, Expansion, Key, Removal, UnitKey, Vertex

_ALL = "\n"  # in place of one node


class GraphTask(Struct, frozen=True):
    """A task in the graph that `graph` and `why` show.

    One without nodes is the end of a step, or has yet to learn its nodes.
    """

    name: str
    nodes: list[str]
    needs: list[str]  # on other nodes
    follows: list[str]  # on each node by itself
    rollout: str  # its terms, in words
    planned: int  # how many of its units would run
    running: list[str]  # on these nodes
    at: list[str] = []  # the hosts that do its work, if it has `at`


class FoldedTask(Struct):
    """All units of one task with all that they wait for, or with no units the end of a step."""

    units: list[UnitKey] = []
    # The tasks that it waits for. With `node`, each node waits only for its own unit of that task.
    after: dict[str, Literal["node", "all"]] = {}
    rollout: str = ""


def unit_key(vertex: Vertex) -> Key:
    """Return the key under which a plan lists a vertex. An expansion has its placeholder's."""
    return vertex.placeholder if isinstance(vertex, Expansion) else vertex.key


def folded(plan: Plan, wanted: Container[Key] | None = None) -> dict[str, FoldedTask]:
    """Return a plan's tasks by name, each after those that it waits for.

    A unit that is not `wanted` is left out, and whoever waits for it takes over its waits.
    """
    walk = Walk(plan.vertices)
    while taken := walk.take():
        walk.done(taken.key)
    tasks: dict[str, FoldedTask] = {}
    names: dict[Key, str] = {}
    sources: dict[Key, dict[str, str]] = {}  # the nearest tasks behind each, and on which node
    for vertex in filter(None, map(walk.vertex, walk.passed)):
        behind: dict[str, str] = {}
        for key in vertex.after:
            for name, node in sources[key].items():
                behind[name] = node if behind.get(name, node) == node else _ALL
        key = unit_key(vertex)
        is_wanted = wanted is None or key in wanted
        if isinstance(vertex, Barrier):
            name, host = (vertex.label if behind else ""), ""
        else:
            action = "delete" if isinstance(vertex, Removal) else ""
            name, host = (plan.shown_as(key[0], action) if is_wanted else ""), key[1]
        sources[vertex.key] = {name: host or _ALL} if name else behind
        if name:
            names[vertex.key] = name
            task = tasks.get(name) or tasks.setdefault(name, FoldedTask())
            _add(task, vertex, host, behind)
    return _reduced(_in_order(tasks, [names[v.key] for v in plan.vertices if v.key in names]))


def _add(task: FoldedTask, vertex: Vertex, host: str, behind: dict[str, str]) -> None:
    """Fold one vertex into its task. `behind` maps the tasks that it waits for to their nodes."""
    if isinstance(key := unit_key(vertex), tuple):
        task.units.append(key)
    if not isinstance(vertex, Barrier | Expansion) and vertex.rollout:
        task.rollout = vertex.rollout.name
    for name, node in behind.items():
        task.after[name] = "all" if node != host else task.after.get(name, "node")


def _in_order(tasks: dict[str, FoldedTask], preferred: list[str]) -> dict[str, FoldedTask]:
    """Sort the tasks so that each comes after those that it waits for.

    Units have no cycle, but tasks may, as in a rollout. The `preferred` order then decides, and the
    waits against it are dropped.
    """
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(preferred))}
    missing = {name: set(task.after) - {name} for name, task in tasks.items()}
    followers: dict[str, list[str]] = {name: [] for name in tasks}
    for name, earlier in missing.items():
        for other in earlier:
            followers[other].append(name)
    queue = [(bool(missing[name]), rank, name) for name, rank in ranks.items()]
    heapq.heapify(queue)
    ordered: dict[str, FoldedTask] = {}
    while queue:
        if (name := heapq.heappop(queue)[2]) not in ordered:
            task = tasks[name]
            task.after = {other: kind for other, kind in task.after.items() if other in ordered}
            ordered[name] = task
            for follower in followers[name]:
                missing[follower].discard(name)
                if not missing[follower]:
                    heapq.heappush(queue, (False, ranks[follower], follower))
    return ordered


def _reduced(tasks: dict[str, FoldedTask]) -> dict[str, FoldedTask]:
    """Leave out each wait that others imply. A wait for all nodes is implied only by its like."""
    bits = {name: 1 << index for index, name in enumerate(tasks)}
    reach: dict[str, dict[str, int]] = {}
    for name, task in tasks.items():
        implied = {"node": 0, "all": 0}
        for other, kind in task.after.items():
            implied["node"] |= reach[other]["node"]
            implied["all"] |= reach[other]["node" if kind == "all" else "all"]
        task.after = {o: kind for o, kind in task.after.items() if not implied[kind] & bits[o]}
        for other, kind in task.after.items():
            implied["node"] |= bits[other]
            implied["all"] |= bits[other] if kind == "all" else 0
        reach[name] = implied
    return tasks
