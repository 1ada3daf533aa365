"""Adds the teardown of whatever the state has and the graph does not."""

from collections.abc import Iterable

from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.graph import Barrier, Expansion, Graph, Key, Removal, Unit, UnitKey, Vertex
from formup._model.names import natural
from formup._model.records import Snapshot, TaskRecord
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
    orphans = _orphans(graph, snapshot, owner)
    if not orphans:
        return graph.vertices
    removals = _in_reverse(orphans, blueprint, snapshot, f"{owner} teardown")
    blocked = _blocked_nodes(removals.values(), blueprint, snapshot)
    early = _with_ancestors([key for keys in blocked.values() for key in keys], removals)
    rest = Barrier(f"{owner} all that stays", tuple(vertex.key for vertex in graph.vertices))
    vertices: list[Vertex] = [rest]
    for vertex in graph.vertices:
        waits = blocked.get(vertex.key[1]) if isinstance(vertex, Unit) else None
        vertices.append(replace(vertex, after=(*vertex.after, *waits)) if waits else vertex)
    for key, vertex in removals.items():
        vertices.append(
            vertex if key in early else replace(vertex, after=(*vertex.after, rest.key))
        )
    return tuple(vertices)


def _orphans(graph: Graph, snapshot: Snapshot, owner: str) -> list[UnitKey]:
    claimed = {vertex.key for vertex in graph.vertices}
    inside = f"{owner}/" if owner else ""
    deeper = tuple(f"{v.key}/" for v in graph.vertices if isinstance(v, Expansion))
    return [
        key
        for key in snapshot.units
        if key not in claimed
        and key not in graph.idle
        and key[0].startswith(inside)
        and not key[0].startswith(deeper)
    ]


def _in_reverse(
    orphans: list[UnitKey], blueprint: Blueprint, snapshot: Snapshot, name: str
) -> dict[Key, Vertex]:
    nodes: dict[str, list[str]] = {}
    for task, node in orphans:
        nodes.setdefault(task, []).append(node)
    order = {task: snapshot.tasks.get(task, _UNRANKED) for task in nodes}
    sequence = Sequence(name)
    vertices: dict[Key, Vertex] = {}
    placed: list[str] = []
    for task in sorted(nodes, key=lambda t: (order[t].step, order[t].rank, t), reverse=True):
        waits = [sequence.whole(later) for later in placed if task in order[later].after]
        for node in sorted(nodes[task], key=natural, reverse=True):
            key = (task, node)
            after = sequence.place(key, order[task].step, waits)
            vertices[key] = Removal(key, after, _reason(key, blueprint))
        placed.append(task)
    vertices.update(sequence.barriers.items())
    return vertices


def _reason(key: UnitKey, blueprint: Blueprint) -> str:
    if not blueprint.nodes and not blueprint.tasks:
        return "the stack is destroyed"
    if key[1] not in blueprint.nodes:
        return "the node has left"
    return "no longer selected" if key[0] in blueprint.tasks else "the task has left"


def _blocked_nodes(
    removals: Iterable[Vertex], blueprint: Blueprint, snapshot: Snapshot
) -> dict[str, list[Key]]:
    """Map each node that stays to the teardowns that concern it, or its address."""
    heirs: dict[object, list[str]] = {}
    for node in blueprint.nodes.values():
        heirs.setdefault(_endpoint(node), []).append(node.name)
    blocked: dict[str, list[Key]] = {}
    for vertex in removals:
        if isinstance(vertex, Removal) and snapshot.units[vertex.key].spec.teardown:
            name = vertex.key[1]
            stays = name in blueprint.nodes
            for heir in [name] if stays else heirs.get(_endpoint(snapshot.nodes[name].node), ()):
                blocked.setdefault(heir, []).append(vertex.key)
    return blocked


def _endpoint(node: Node) -> object:
    return (node.address, node.ssh.port)


def _with_ancestors(keys: list[Key], vertices: dict[Key, Vertex]) -> set[Key]:
    found = set(keys)
    for key in keys:
        unseen = [other for other in vertices[key].after if other not in found]
        found.update(unseen)
        keys += unseen
    return found
