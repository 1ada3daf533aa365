"""Adds the teardown of whatever the state has and the graph does not."""

import itertools
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from formup._engine.removal.once import guards_once
from formup._engine.removal.replacements import REPLACED, successor
from formup._engine.removal.teardown import teardown_hosts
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
from formup._model.sequence import MOST_APART, Sequence
from formup._model.work import Node

_UNRANKED = TaskRecord(0, 0)


def with_removals(
    graph: Graph, blueprint: Blueprint, snapshot: Snapshot, owner: str = ""
) -> tuple[Vertex, ...]:
    """Return the graph's vertices and its removals. `owner` is the expansion that made it.

    They come in this order:

    1. Teardowns on the machines that stay, each before anything new runs there. Or else the
       teardown of a renamed task would undo its successor. Those that a departed machine is owed
       come before the nodes that take its place.
    2. The graph's own units.
    3. All other teardowns on nodes. A machine that leaves goes once its replacement is up.
    4. The units whose phase follows the teardowns.
    5. Resources, which nothing can be using by now.
    6. The records of `once` tasks.
    """
    orphans = _orphans(graph, blueprint, snapshot, owner)
    if not orphans:
        return graph.vertices
    resources = [key for key in orphans if HostKind.of(key[1]).holds_resources]
    on_nodes = [key for key in orphans if not HostKind.of(key[1]).holds_resources]
    once = {key for key in on_nodes if _only_guards_once(snapshot.units[key])}
    on_nodes = [key for key in on_nodes if key not in once]

    # A provider's machines serve until their successors are up, so none of theirs is early.
    draining = {key for key in on_nodes if is_drained(key[1], blueprint, snapshot)}
    others = [key for key in on_nodes if key not in draining]
    removals = _in_reverse(others, blueprint, snapshot, f"{owner} teardown")
    by_node = _blocked_nodes(removals.values(), graph, blueprint, snapshot)
    waits, joints = _joined(by_node, owner)
    removals |= joints
    blocked = {v.key: _blockers(v, waits, blueprint, snapshot) for v in graph.vertices}
    # Where teardowns do not follow updates, those of an idle node are early too.
    waited_for = blocked if blueprint.pruning.follows_updates else waits
    blocking = itertools.chain.from_iterable(waited_for.values())
    early = with_ancestors(blocking, lambda key: _needed_by(removals[key]))
    if draining:
        late = [key for key in on_nodes if key not in early]
        removals = {key: vertex for key, vertex in removals.items() if key in early}
        removals |= _in_reverse(late, blueprint, snapshot, f"{owner} drain")

    last = {v.key for v in graph.vertices if isinstance(v, Unit) and v.phase.follows_teardowns}
    staying = tuple(vertex.key for vertex in graph.vertices if vertex.key not in last)
    rest = Barrier(f"{owner} all that stays", staying)
    gone = Barrier(f"{owner} all that leaves", (rest.key, *removals))
    vertices: list[Vertex] = [rest, gone] if last or resources else [rest]
    for vertex in graph.vertices:
        vertices.append(_behind(vertex, [gone.key] if vertex.key in last else blocked[vertex.key]))
    vertices += (v if v.key in early else _behind(v, [rest.key]) for v in removals.values())
    vertices += _in_layers(resources, (gone.key, *last), blueprint, snapshot)
    if once:
        # A destroy that fails halfway leaves a cluster which must not be founded again.
        end = Barrier(f"{owner} all teardowns", (rest.key, *removals, *resources))
        vertices.append(end)
        vertices += (Removal(key, (end.key,), _reason(key, blueprint)) for key in sorted(once))
    return tuple(vertices)


def _behind(vertex: Vertex, waits: list[Key]) -> Vertex:
    return replace(vertex, after=(*vertex.after, *waits)) if waits else vertex


def _only_guards_once(record: UnitRecord) -> bool:
    """Return whether a record has no teardown, and only keeps a `once` task from running again."""
    return guards_once(record) and record.spec.teardown is None


def is_drained(name: str, blueprint: Blueprint, snapshot: Snapshot) -> bool:
    """Return whether a node is a provider's machine that still serves, and is to go."""
    known = snapshot.nodes.get(name)
    is_made = bool(known and known.node.origin)
    return is_made and name not in blueprint.nodes and not is_departed(name)


def _in_layers(
    resources: list[UnitKey], after: tuple[Key, ...], blueprint: Blueprint, snapshot: Snapshot
) -> Iterator[Vertex]:
    """Yield the removals of resources, highest step first. Those of one step go together."""

    def step(key: UnitKey) -> int:
        return snapshot.tasks.get(key[0], _UNRANKED).step

    for number, layer in itertools.groupby(sorted(resources, key=step, reverse=True), step):
        gate = Barrier(f"resources above {number}", after)
        yield gate
        keys = sorted(layer)
        yield from (Removal(key, (gate.key,), _reason(key, blueprint)) for key in keys)
        after = tuple(keys)


def _orphans(graph: Graph, blueprint: Blueprint, snapshot: Snapshot, owner: str) -> list[UnitKey]:
    """Return the stored units that this graph is to remove.

    Those within an expansion are left to that expansion's own graph.
    """
    if not snapshot.units:
        return []
    claimed = {vertex.key for vertex in graph.vertices}
    deeper = [vertex.key for vertex in graph.vertices if isinstance(vertex, Expansion)]
    return [
        key
        for key, record in snapshot.units.items()
        if key not in claimed and key not in graph.idle
        if not owner or is_within(key[0], owner)
        if not any(is_within(key[0], expansion) for expansion in deeper)
        if blueprint.pruning.covers(key[1]) and not _lives_on(record, blueprint)
    ]


def _lives_on(record: UnitRecord, blueprint: Blueprint) -> bool:
    """Return whether a record outlasts its task: it has run once, and no teardown undoes that."""
    undone = record.spec.teardown is not None and not blueprint.pruning.spares_once
    return record.spec.once and record.has_ever_worked and bool(blueprint.nodes) and not undone


def _in_reverse(
    orphans: list[UnitKey], blueprint: Blueprint, snapshot: Snapshot, name: str
) -> dict[Key, Vertex]:
    """Return the removals of these units and their barriers, in the reverse of the stored order.

    The tasks of one rollout form a block, which each node goes through as a whole. `name` sets the
    barriers apart from any others.
    """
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
    passed_on = _passed_on_by_loops(nodes, snapshot)
    for _, group in itertools.groupby(tasks, lambda task: order[task].rollout or task):
        block = list(group)
        names = dict.fromkeys([*block, *(order[task].loop for task in block)])
        waits = [key for name in names for key in sequence.wholes(waiting.get(name, []))]
        tasks_by_node: dict[str, tuple[str, ...]] = {}
        for task in block:
            for node in nodes[task]:
                tasks_by_node[node] = (*tasks_by_node.get(node, ()), task)
                hosts = teardown_hosts(snapshot.units[task, node], blueprint, snapshot)
                for host in hosts.keys() - {node}:
                    duties.setdefault(host, []).append((task, node))
        rollout = _rollout(block[0], tasks_by_node, blueprint, snapshot)
        last_first = sorted(tasks_by_node, key=natural, reverse=True)
        for node in sorted(last_first, key=duties.__contains__):
            entry = (*waits, *(key for key in duties.pop(node, ()) if key in vertices))
            for task in tasks_by_node[node]:
                after = sequence.place((task, node), node, order[task].step, entry)
                reason = _reason((task, node), blueprint)
                vertices[task, node] = Removal((task, node), after, reason, rollout)
                entry = ()
        for task in block:
            for earlier in _awaited(task, nodes, passed_on, snapshot):
                waiting.setdefault(earlier, []).append(task)
    vertices.update(sequence.barriers.items())
    return vertices


def _passed_on_by_loops(going: Collection[str], snapshot: Snapshot) -> dict[str, set[str]]:
    """Return, for each loop, what those of its items that stay came after."""
    found: dict[str, set[str]] = {}
    for name, task in snapshot.tasks.items():
        if task.loop and name not in going:
            found.setdefault(task.loop, set()).update(task.after)
    return found


def _awaited(
    task: str, going: Collection[str], by_loops: dict[str, set[str]], snapshot: Snapshot
) -> list[str]:
    """Return the tasks that one came after, also by way of tasks that are skipped or that stay."""

    def earlier(name: str) -> Iterable[str]:
        return (
            ()
            if name in going
            else (*snapshot.tasks.get(name, _UNRANKED).after, *by_loops.get(name, ()))
        )

    return list(with_ancestors(snapshot.tasks.get(task, _UNRANKED).after, earlier))


def _rollout(
    task: str, tasks_by_node: dict[str, tuple[str, ...]], blueprint: Blueprint, snapshot: Snapshot
) -> Rollout | None:
    """Return the rollout for a task's teardowns, if it had a window.

    Teardowns keep to that window. While members stay, they keep to their quorum too.
    """
    record = blueprint.tasks.get(task) or snapshot.tasks.get(task, _UNRANKED)
    if record.window is None:
        return None
    current = blueprint.rollouts.get(record.rollout)
    if current and current.quorum and current.pools.keys().isdisjoint(tasks_by_node):
        quorum, members = current.quorum, [*current.pools, *tasks_by_node]
    else:
        quorum, members = None, list(tasks_by_node)
    pools = {node: record.pools.get(original_name(node), "") for node in members}
    windows = dict.fromkeys(pools.values(), record.window)
    name = record.rollout + OF_A_TEARDOWN
    return Rollout(name, tasks_by_node, pools, windows, quorum, removing=True)


def _reason(key: UnitKey, blueprint: Blueprint) -> str:
    """Return why a unit is removed, in the words of a plan."""
    if not blueprint.nodes and not blueprint.tasks:
        return "the stack is destroyed"
    if successor(key):
        return REPLACED
    if HostKind.of(key[1]).holds_resources:
        return "it has left the file"
    if key[1] not in blueprint.nodes and HostKind.of(key[1]).is_machine:
        return "the node has left"
    return "no longer selected" if key[0] in blueprint.tasks else "the task has left"


def _blocked_nodes(
    removals: Iterable[Vertex], graph: Graph, blueprint: Blueprint, snapshot: Snapshot
) -> dict[str, list[Key]]:
    """Return, for each node that stays, the teardowns that must come before its units.

    Those are its own, those of a node that had its address, and those of a departed node for a task
    that it is about to get. A cluster such as etcd takes no new member while it counts a dead one.
    """
    joining: dict[str, list[str]] = {}
    for unit in graph.vertices if any(map(is_departed, snapshot.nodes)) else ():
        if isinstance(unit, Unit):
            record = snapshot.units.get(unit.key)
            if not (record and record.succeeded):
                joining.setdefault(unit.key[0], []).append(unit.host)
    empty = blueprint.nodes.keys() - snapshot.nodes_with_units() if joining else set()
    heirs: dict[object, list[str]] = {}
    for node in (node for node in blueprint.nodes.values() if node.address):
        heirs.setdefault(_endpoint(node), []).append(node.name)
    blocked: dict[str, list[Key]] = {}
    for vertex in removals:
        if isinstance(vertex, Removal) and snapshot.units[vertex.key].spec.teardown:
            name = vertex.key[1]
            known = snapshot.nodes.get(name)
            successors = heirs.get(_endpoint(known.node), []) if known else []
            if is_departed(name):
                joiners = joining.get(vertex.key[0], [])
                hosts = teardown_hosts(snapshot.units[vertex.key], blueprint, snapshot)
                # A host that is new itself could run the teardown only once it is set up.
                if not any(host in joiners or host in empty for host in hosts):
                    successors = list(dict.fromkeys([*successors, *joiners]))
            for heir in [name] if name in blueprint.nodes else successors:
                blocked.setdefault(heir, []).append(vertex.key)
    return blocked


def _joined(
    by_node: dict[str, list[Key]], owner: str
) -> tuple[dict[str, list[Key]], dict[Key, Vertex]]:
    """Return the same waits with a barrier for each node that has many, and those barriers.

    A partial run looks at a unit's own waits for the teardowns that it overtakes. So one of them
    stays, and so do those for an earlier machine.
    """
    waits, barriers = dict(by_node), dict[Key, Vertex]()
    for node, keys in by_node.items():
        if len(keys) > MOST_APART:
            barrier = Barrier(f"{owner} teardowns on {node}", tuple(keys))
            barriers[barrier.key] = barrier
            waits[node] = [barrier.key, keys[0], *(key for key in keys[1:] if is_departed(key[1]))]
    return waits, barriers


def _blockers(
    vertex: Vertex, by_node: dict[str, list[Key]], blueprint: Blueprint, snapshot: Snapshot
) -> list[Key]:
    """Return the teardowns that a vertex of the graph has to wait for."""
    if isinstance(vertex, Expansion):
        return [key for node in blueprint.pruning.handed_over for key in by_node.get(node, ())]
    if not isinstance(vertex, Unit):
        return []
    record = snapshot.units.get(vertex.key)
    is_update = record is not None and record.status == "done" and not vertex.may_be_replaced
    return [] if is_update and blueprint.pruning.follows_updates else by_node.get(vertex.host, [])


def _endpoint(node: Node) -> object:
    return (node.address, node.ssh.port, node.site)


def _needed_by(vertex: Vertex) -> Iterator[Key]:
    """Yield what has to run early if this vertex does.

    A node that holds a slot must not wait for anything, so all its units in the rollout go along.
    """
    yield from vertex.after
    if isinstance(vertex, Removal) and vertex.rollout:
        # The last one comes after the others.
        yield vertex.rollout.tasks_by_node[vertex.host][-1], vertex.host
