"""Puts the tasks in one order that every node follows."""

import itertools
from collections.abc import Collection, Mapping

from formup._clusterfile.context import CompileContext
from formup._clusterfile.tasks import TaskSpec
from formup._model.diagnostics import Diagnostics
from formup._source.cycles import Edge, Edges, describe_cycles


def order_tasks(context: CompileContext) -> list[str] | None:
    """Return the tasks by step, then as in the file, moved only where a dependency demands.

    The tasks of a rollout stay together, and wait as one. Return None after reporting a cycle.
    """
    tasks, diagnostics = context.cluster.tasks, context.diagnostics
    nodes = {name: placement.members for name, placement in context.placements.items()}
    heads = {name: task.rollout[0] if task.rollout else task for name, task in tasks.items()}
    blocks: dict[str, dict[str, TaskSpec]] = {}
    outer: dict[str, dict[str, Edge]] = {head.name: {} for head in heads.values()}
    inner: dict[str, dict[str, Edge]] = {name: {} for name in tasks}
    # A loop that is needed by its name is part of its rollout, or else a block without tasks.
    for name in dict.fromkeys(name for wait in context.waits.values() for name in wait.loops):
        loop = context.finder.flat_loops[name]
        heads[name] = loop.rollout[0] if loop.rollout else loop
        if not loop.rollout:
            blocks[name] = {}
            outer[name] = {heads[t.name].name: Edge("has", loop.place) for t in loop.runnable()}
    for name in tasks:
        head = heads[name]
        blocks.setdefault(head.name, {})[name] = tasks[name]
        for other, edge in context.waits[name].edges.items():
            if heads[other] is head:
                inner[name][other] = edge
            else:
                outer[head.name].setdefault(heads[other].name, edge)
    spans = {head: {n for name in block for n in nodes[name]} for head, block in blocks.items()}
    ranks = {name: context.ranks.get(name, 0) for name in heads}
    ranks |= {
        n: max(ranks.get(t.name, 0) for t in heads[n].runnable())
        for n in heads.keys() - tasks.keys()
    }
    listed = (heads[name] for name in sorted(heads, key=ranks.__getitem__))
    order = _order({head.name: head for head in listed}, outer, spans, diagnostics)
    within = {
        head: _order(block, {name: inner[name] for name in block}, nodes, diagnostics)
        for head, block in blocks.items()
    }
    if order is None or None in within.values():
        return None
    return [name for head in order for name in within[head] or ()]


def _order(
    tasks: Mapping[str, TaskSpec],
    edges: Edges,
    nodes: Mapping[str, Collection[str]],
    diagnostics: Diagnostics,
) -> list[str] | None:
    names = sorted(tasks, key=lambda name: tasks[name].step)
    position = {name: index for index, name in enumerate(names)}
    if all(position[other] < position[name] for name in names for other in edges[name]):
        return names
    if _report_cycles(tasks, edges, diagnostics):
        return None
    runs = _runs(names, tasks, edges)
    spans = {first: {node for name in run for node in nodes[name]} for first, run in runs.items()}
    steps = itertools.groupby(runs, lambda name: tasks[name].step)
    firsts = (name for _, step in steps for name in _within_step(list(step), edges, spans))
    return [name for first in firsts for name in runs[first]]


def _runs(names: list[str], tasks: Mapping[str, TaskSpec], edges: Edges) -> dict[str, list[str]]:
    """Return the tasks in runs that move as one, each under the name of its first.

    The items of a loop that wait alike, and are waited for alike, are one run. So ordering, whose
    cost is quadratic, does not feel their number.
    """
    waiters: dict[str, list[str]] = {name: [] for name in names}
    for name in names:
        for other in edges[name]:
            waiters[other].append(name)

    def kind(name: str) -> object:
        task = tasks[name]
        return (task.item.loop, task.step, edges[name].keys(), waiters[name]) if task.item else name

    runs = (list(run) for _, run in itertools.groupby(names, kind))
    return {run[0]: run for run in runs}


def _within_step(names: list[str], edges: Edges, nodes: Mapping[str, Collection[str]]) -> list[str]:
    """Order the tasks of a step. Two that share a node keep their order, unless that is a loop."""
    index = {name: number for number, name in enumerate(names)}
    members = [frozenset(nodes[name]) for name in names]
    before = [0] * len(names)  # for each task, a bit for every task that precedes it

    def precedes(first: int, second: int) -> bool:
        return bool(before[second] & (1 << first))

    def link(first: int, second: int) -> None:
        """Put `first`, and all before it, before `second` and all after it."""
        gained = before[first] | (1 << first)
        for other, bits in enumerate(before):
            if other == second or bits & (1 << second):
                before[other] = bits | gained

    for name in names:
        for other in edges[name]:
            if other in index:
                link(index[other], index[name])
    for second in range(len(names)):
        for first in reversed(range(second)):
            is_ordered = precedes(first, second) or precedes(second, first)
            if not is_ordered and not members[first].isdisjoint(members[second]):
                link(first, second)
    return sorted(names, key=lambda name: before[index[name]].bit_count())


def _report_cycles(tasks: Mapping[str, TaskSpec], edges: Edges, diagnostics: Diagnostics) -> bool:
    graph = {name: dict(waits) for name, waits in edges.items()}
    # Only a task that is waited for against the steps can close a loop through them.
    late = {o for name in edges for o in edges[name] if tasks[o].step > tasks[name].step}
    for name in sorted(late):
        task = tasks[name]
        for other in tasks.values():
            if other.step < task.step:
                verb = f"is in step {task.step}, so it waits for step {other.step}, which has"
                graph[name].setdefault(other.name, Edge(verb, task.place))
    remedy = "remove one of these waits, or split a task in two"
    found = [each for _, each in describe_cycles(graph, "tasks wait for each other", remedy)]
    diagnostics.add(*found)
    return bool(found)
