"""Adds the teardown of whatever the state has and the graph does not."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from formup._engine.removal.once import is_mark
from formup._engine.removal.replacements import as_if_replaced, successor
from formup._engine.removal.teardown import teardown_host
from formup._model.blueprint import Blueprint
from formup._model.graph import (
    Barrier,
    Expansion,
    Graph,
    Key,
    Removal,
    TaskRecord,
    Unit,
    UnitKey,
    Vertex,
    is_within,
    with_ancestors,
)
from formup._model.hosts import HostKind, is_departed, original_name
from formup._model.names import natural
from formup._model.records import Snapshot, UnitRecord
from formup._model.rollout import OF_A_TEARDOWN, Rollout
from formup._model.sequence import Sequence
from formup._model.work import Node

_UNRANKED = TaskRecord(0, 0)


def with_removals(
    graph: Graph, blueprint: Blueprint, snapshot: Snapshot, owner: str = ""
) -> tuple[Vertex, ...]:
    """Return the graph's vertices and its removals. `owner` is the expansion that made it.

    A machine that stays is cleaned up before anything new runs on it, or the teardown of a renamed
    task would undo its successor. A machine that leaves goes last, once its replacement is up.
    """
    snapshot = as_if_replaced(graph, snapshot)
    orphans = [
        key
        for key in _orphans(graph, snapshot, owner)
        if blueprint.pruning.covers(key[1]) and not _lives_on(snapshot.units[key], blueprint)
    ]
    if not orphans:
        return graph.vertices
    resources = [key for key in orphans if HostKind.of(key[1]).holds_resources]
    marks = {key for key in orphans if _is_bare_mark(snapshot.units[key])}
    orphans = [key for key in orphans if not (HostKind.of(key[1]).holds_resources or key in marks)]
    draining = {key for key in orphans if _is_drained(key[1], blueprint, snapshot)}
    others = [key for key in orphans if key not in draining]
    removals = _in_reverse(others, blueprint, snapshot, f"{owner} teardown")
    blocked = (
        {}
        if blueprint.pruning.comes_last
        else _blocked_nodes(removals.values(), blueprint, snapshot)
    )
    blocking = itertools.chain.from_iterable(blocked.values())
    early = with_ancestors(blocking, lambda key: _needed_by(removals[key]))
    if draining:
        # The reverse order must not pull them in front of the machines that take their place.
        late = [key for key in orphans if key not in early]
        removals = {key: vertex for key, vertex in removals.items() if key in early}
        removals |= _in_reverse(late, blueprint, snapshot, f"{owner} drain")
    last = {
        vertex.key
        for vertex in graph.vertices
        if isinstance(vertex, Unit) and vertex.phase.follows_teardowns
    }
    staying = tuple(vertex.key for vertex in graph.vertices if vertex.key not in last)
    rest = Barrier(f"{owner} all that stays", staying)
    gone = Barrier(f"{owner} all that leaves", (rest.key, *removals))
    vertices: list[Vertex] = [rest, gone] if last or resources else [rest]
    for vertex in graph.vertices:
        waits = blocked.get(vertex.host) if isinstance(vertex, Unit) else None
        waits = [gone.key] if vertex.key in last else waits
        vertices.append(replace(vertex, after=(*vertex.after, *waits)) if waits else vertex)
    for key, vertex in removals.items():
        vertices.append(
            vertex if key in early else replace(vertex, after=(*vertex.after, rest.key))
        )
    vertices += _in_layers(resources, (gone.key, *last), blueprint, snapshot)
    if marks:
        # A destroy that fails halfway leaves a cluster which must not be founded again.
        end = Barrier(f"{owner} all teardowns", (rest.key, *removals, *resources))
        vertices += [
            end,
            *(Removal(key, (end.key,), _reason(key, blueprint)) for key in sorted(marks)),
        ]
    return tuple(vertices)


def _is_bare_mark(record: UnitRecord) -> bool:
    return (
        is_mark(record)
        and record.spec.teardown is None
        and not HostKind.of(record.node).holds_resources
    )


def _is_drained(name: str, blueprint: Blueprint, snapshot: Snapshot) -> bool:
    """Whether it is a provider's machine that still serves, and is to go."""
    known = snapshot.nodes.get(name)
    return (
        bool(known and known.node.origin) and name not in blueprint.nodes and not is_departed(name)
    )


def _in_layers(
    resources: list[UnitKey], after: tuple[Key, ...], blueprint: Blueprint, snapshot: Snapshot
) -> Iterator[Vertex]:
    """A resource goes once nothing can be using it, together with the others of its step."""

    def step(key: UnitKey) -> int:
        return snapshot.tasks.get(key[0], _UNRANKED).step

    for number, layer in itertools.groupby(sorted(resources, key=step, reverse=True), step):
        yield (gate := Barrier(f"resources above {number}", after))
        keys = sorted(layer)
        yield from (Removal(key, (gate.key,), _reason(key, blueprint)) for key in keys)
        after = tuple(keys)


def _orphans(graph: Graph, snapshot: Snapshot, owner: str) -> list[UnitKey]:
    claimed = {vertex.key for vertex in graph.vertices}
    deeper = [vertex.key for vertex in graph.vertices if isinstance(vertex, Expansion)]
    return [
        key
        for key in snapshot.units
        if key not in claimed
        and key not in graph.idle
        and (not owner or is_within(key[0], owner))
        and not any(is_within(key[0], expansion) for expansion in deeper)
    ]


def _lives_on(record: UnitRecord, blueprint: Blueprint) -> bool:
    """What has run once is remembered without its task, unless a teardown undoes it."""
    undone = record.spec.teardown is not None and not blueprint.pruning.spares_once
    return record.spec.once and bool(record.succeeded and blueprint.nodes) and not undone


def _in_reverse(
    orphans: list[UnitKey], blueprint: Blueprint, snapshot: Snapshot, name: str
) -> dict[Key, Vertex]:
    nodes: dict[str, list[str]] = {}
    for task, node in orphans:
        nodes.setdefault(task, []).append(node)
    order = {task: snapshot.tasks.get(task, _UNRANKED) for task in nodes}
    tasks = sorted(nodes, key=lambda t: (order[t].step, order[t].rank, t), reverse=True)
    sequence = Sequence(name)
    vertices: dict[Key, Vertex] = {}
    waiting: dict[str, list[str]] = {}  # for each task, those placed so far that came after it
    # A node that runs teardowns for others is itself torn down only after those.
    duties: dict[str, list[Key]] = {}
    for _, group in itertools.groupby(tasks, lambda task: order[task].rollout or task):
        block = list(group)
        waits = [sequence.whole(later) for task in block for later in waiting.get(task, ())]
        passages: dict[str, tuple[str, ...]] = {}
        for task in block:
            for node in nodes[task]:
                passages[node] = (*passages.get(node, ()), task)
                host = teardown_host(snapshot.units[task, node], blueprint, snapshot)
                if host != node:
                    duties.setdefault(host, []).append((task, node))
        rollout = _rollout(block[0], passages, blueprint, snapshot)
        for node in sorted(sorted(passages, key=natural, reverse=True), key=duties.__contains__):
            entry = [*waits, *(key for key in duties.pop(node, ()) if key in vertices)]
            for task in passages[node]:
                after = sequence.place((task, node), node, order[task].step, entry)
                vertices[task, node] = Removal(
                    (task, node), after, _reason((task, node), blueprint), rollout
                )
                entry = []
        for task in block:
            for earlier in _awaited(task, nodes, snapshot):
                waiting.setdefault(earlier, []).append(task)
    vertices.update(sequence.barriers.items())
    return vertices


def _awaited(task: str, going: Collection[str], snapshot: Snapshot) -> list[str]:
    """The tasks that it came after, also by way of tasks that are skipped or that stay."""
    found = list(snapshot.tasks.get(task, _UNRANKED).after)
    for other in found:
        if other not in going:
            found += [t for t in snapshot.tasks.get(other, _UNRANKED).after if t not in found]
    return found


def _rollout(
    task: str, passages: dict[str, tuple[str, ...]], blueprint: Blueprint, snapshot: Snapshot
) -> Rollout | None:
    """Teardowns keep to the task's window. While members stay, so does their quorum."""
    record = blueprint.tasks.get(task) or snapshot.tasks.get(task, _UNRANKED)
    if record.window is None:
        return None
    current = blueprint.rollouts.get(record.rollout)
    quorum = current.quorum if current and not passages.keys() & current.pools.keys() else None
    members = [*(current.pools if current and quorum else ()), *passages]
    pools = {node: record.pools.get(original_name(node), "") for node in members}
    windows = dict.fromkeys(pools.values(), record.window)
    return Rollout(record.rollout + OF_A_TEARDOWN, passages, pools, windows, quorum, removing=True)


def _reason(key: UnitKey, blueprint: Blueprint) -> str:
    if not blueprint.nodes and not blueprint.tasks:
        return "the stack is destroyed"
    if successor(key):
        return "it is replaced"
    if HostKind.of(key[1]).holds_resources:
        return "it has left the file"
    if key[1] not in blueprint.nodes and HostKind.of(key[1]).is_machine:
        return "the node has left"
    return "no longer selected" if key[0] in blueprint.tasks else "the task has left"


def _blocked_nodes(
    removals: Iterable[Vertex], blueprint: Blueprint, snapshot: Snapshot
) -> dict[str, list[Key]]:
    """Map each node that stays to the teardowns that concern it, or its address."""
    heirs: dict[object, list[str]] = {}
    for node in (node for node in blueprint.nodes.values() if node.address):
        heirs.setdefault(_endpoint(node), []).append(node.name)
    blocked: dict[str, list[Key]] = {}
    for vertex in removals:
        if isinstance(vertex, Removal) and snapshot.units[vertex.key].spec.teardown:
            name = vertex.key[1]
            known = snapshot.nodes.get(name)
            successors = heirs.get(_endpoint(known.node), []) if known else []
            for heir in [name] if name in blueprint.nodes else successors:
                blocked.setdefault(heir, []).append(vertex.key)
    return blocked


def _endpoint(node: Node) -> object:
    return (node.address, node.ssh.port, node.site)


def _needed_by(vertex: Vertex) -> Iterator[Key]:
    """Yield what has to run early if this vertex does.

    A node that holds a slot must not wait for anything, so all its units in the rollout go along.
    """
    yield from vertex.after
    if isinstance(vertex, Removal) and vertex.rollout:
        yield from ((task, vertex.host) for task in vertex.rollout.tasks_by_node[vertex.host])
