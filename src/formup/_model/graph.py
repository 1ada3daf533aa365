"""The graph that every front end compiles to. It knows no file format."""

import enum
import fnmatch
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from formup._model.errors import InputError
from formup._model.rollout import LeaderCheck, Rollout
from formup._model.values import NotYetKnown, Value
from formup._model.work import Work

UnitKey: TypeAlias = tuple[str, str]  # task, node
Key: TypeAlias = UnitKey | str
_T = TypeVar("_T", bound=Hashable)


class Results(Protocol):
    """The outputs that a vertex may read from the units that it waited for."""

    is_forecast: bool  # nothing runs, so what is not known now will stay unknown

    def outputs(self, task: str, node: str) -> Mapping[str, Value] | None:
        """Return a unit's outputs, or None if it was skipped.

        Raises NotYetKnown if the unit has yet to run.
        """


class Phase(enum.Enum):
    """The part of a run that a unit belongs to. They come in this order.

    Teardowns go through them in reverse, from the state alone. The state has one number for a
    task's place, `TaskRecord.step`, so each phase has a range of steps that starts at its value.
    """

    PROVISION = -(10**9)  # makes machines, and what they need
    CONFIGURE = 0  # the tasks on nodes
    PUBLISH = 10**9  # puts configured machines into service
    RETIRE = 2 * 10**9  # deletes the machines that those have replaced

    @property
    def follows_teardowns(self) -> bool:
        """Whether its units also wait for the teardowns on nodes. Nothing waits for such a unit."""
        return self is Phase.RETIRE

    def stored_step(self, step: int) -> int:
        """Return the `TaskRecord.step` for a step within this phase."""
        return self.value + step


class TaskRecord(Struct, frozen=True, omit_defaults=True):
    """A task's place in the order, kept so that teardown can reverse it without the file.

    Tasks are ordered by `step`, which includes their `Phase`, and then by `rank`. It is stored: add
    fields with defaults, and rename none.
    """

    step: int
    rank: int
    after: tuple[str, ...] = ()  # the tasks, or whole loops, that it waits for on other nodes
    scope: str = ""  # whose primary is its own
    rollout: str = ""  # the one that it is part of
    window: int | None = None  # that rollout's narrowest
    pools: dict[str, str] = {}  # by node, if it has several
    label: str = ""  # the name that nodes keep its things under, if not its own
    protect: bool = False
    loop: str = ""  # the innermost task with a `for_each` that it comes from
    keys: tuple[str, ...] = ()  # of its items, the outermost first

    @property
    def follows_teardowns(self) -> bool:
        """Whether its units wait for the teardowns on nodes, as those of `Phase.RETIRE` do."""
        return self.step >= Phase.RETIRE.value


class Barrier(Struct, frozen=True):
    """A vertex without work, which joins N vertices to M others with N + M edges."""

    key: str
    after: tuple[Key, ...]
    label: str = ""  # if users know it by a name


class Around(Struct, frozen=True):
    """The other members of a group on one node, as seen from a unit that runs around them.

    Such a unit, like one that drains its node, runs whenever an enclosed member does.
    """

    earlier: tuple[UnitKey, ...]
    enclosed: tuple[UnitKey, ...]  # the later ones that do the group's work
    closing: tuple[UnitKey, ...]  # the later ones that run around it too


class Unit(Struct, frozen=True):
    """One task on one node.

    `resolve` gets the host's name, so that all units of a task can share one function. It returns
    None to skip the unit, and raises NotYetKnown if even that cannot be told yet.
    """

    key: UnitKey
    after: tuple[Key, ...]
    resolve: Callable[[str, Results], Work | None]
    host: str  # where it runs: the key's node, unless it ran once on an earlier primary
    rollout: Rollout | None = None
    leader_check: LeaderCheck | None = None
    entry_leader_check: LeaderCheck | None = None  # only if the unit takes its node's slot
    is_sole: bool = False  # it does its work for all nodes, so no other unit can stand in for it
    phase: Phase = Phase.CONFIGURE
    may_be_replaced: bool = False  # though it is done, a change may have it created anew
    around: Around | None = None
    undone_by: tuple[UnitKey, ...] = ()  # the units of its groups that have a teardown
    nodes: tuple[str, ...] = ()  # of a joint unit, whose host is the controller: all it may be for

    def known_work(self, results: Results) -> Work | None:
        """Return its work as far as it can be told ahead of its turn, or else None.

        A mistake in it is passed over here, and reported when the unit itself is visited.
        """
        try:
            work = self.resolve(self.host, results)
        except (NotYetKnown, InputError):
            return None
        return None if work is None or work.unknown else work


class Removal(Struct, frozen=True):
    """A vertex that tears down a unit which the state has and the graph no longer claims."""

    key: UnitKey
    after: tuple[Key, ...]
    reason: str
    rollout: Rollout | None = None

    @property
    def host(self) -> str:
        """The node that it is about, even if a survivor runs it."""
        return self.key[1]


class Expansion(Struct, frozen=True):
    """A vertex that becomes a subgraph once its dependencies are done, and is done when that is.

    Every task of the subgraph is named `KEY` or `KEY/...`. That tells which stored units belong to
    it before it has expanded. `expand` raises NotYetKnown while it lacks a value.
    """

    key: str
    after: tuple[Key, ...]
    expand: Callable[[Results], "Graph"]

    @property
    def placeholder(self) -> UnitKey:
        """The key under which plans and events show it, while its nodes are not known."""
        return (self.key, "")


def vertex_key(key: UnitKey) -> Key:
    """Return the key in the graph for one in a plan, which may be an expansion's placeholder."""
    task, node = key
    return key if node else task


def is_within(task: str, expansion: str) -> bool:
    """Return whether a task belongs to the expansion with that key."""
    return task == expansion or task.startswith(f"{expansion}/")


def stands_for(name: str, task: str, records: Mapping[str, TaskRecord] | None = None) -> bool:
    """Return whether a name is the task's, or that of a group, service or expansion around it.

    `records` tell the keys of items, so that `sites/a.com` does not stand for `sites/a.com.au`.
    """
    if not (is_within(task, name) or task.startswith(f"{name}.")):
        return False
    keys, rest = records[task].keys if records and task in records else (), task[len(name) :]
    cuts = ((key[:cut], key[cut:]) for key in keys for cut in range(1, len(key)))
    return not any(name.endswith(f"/{start}") and rest.startswith(end) for start, end in cuts)


def tasks_named(
    pattern: str, known: Collection[str], records: Mapping[str, TaskRecord] | None = None
) -> list[str]:
    """Return the tasks that a name or a glob stands for.

    It is taken as a glob only if nothing has that name.
    """
    named = [task for task in known if stands_for(pattern, task, records)]
    return named or fnmatch.filter(known, pattern)


Vertex: TypeAlias = Barrier | Unit | Removal | Expansion


class Graph(Struct, frozen=True):
    """Vertices without a cycle.

    `idle` units are those that the file skips: they do not run, yet are not torn down. `tasks` and
    `metadata` are what an expansion's subgraph adds to the blueprint's own. If it `is_sorted`, it
    has no expansion, and each unit comes later in `vertices` than all units that it waits for or
    reads. Barriers may stand anywhere.
    """

    vertices: tuple[Vertex, ...] = ()
    idle: frozenset[UnitKey] = frozenset()
    tasks: Mapping[str, TaskRecord] = {}
    metadata: Mapping[str, Any] = {}
    is_sorted: bool = False


def plan_key(vertex: Unit | Removal | Expansion) -> UnitKey:
    """Return the key under which a plan has a vertex. `vertex_key` leads back."""
    return vertex.placeholder if isinstance(vertex, Expansion) else vertex.key


def with_ancestors(start: Iterable[_T], parents: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """Return these keys, and all that `parents` leads to from them. It is asked once for each."""
    queue = list(dict.fromkeys(start))
    found = set(queue)
    for key in queue:
        unseen = set(parents(key)) - found
        found |= unseen
        queue += unseen
    return found


def shortest_cycles(edges: Mapping[_T, Iterable[_T]]) -> list[list[_T]]:
    """Return loops that share no vertex, shortest first, until no loop is left."""
    left = dict(edges)
    cycles = []
    while left := _without_dead_ends(left):
        cycle: list[_T] = []
        for start in left:
            cycle = _loop_through(start, left, len(cycle) - 1 if cycle else len(left)) or cycle
        cycles.append(cycle)
        left = {vertex: targets for vertex, targets in left.items() if vertex not in cycle}
    return cycles


def _without_dead_ends(edges: Mapping[_T, Iterable[_T]]) -> dict[_T, Iterable[_T]]:
    """Return the graph without the vertices from which no loop can be reached."""
    sources: dict[_T, list[_T]] = {vertex: [] for vertex in edges}
    exits = dict.fromkeys(edges, 0)
    for vertex, targets in edges.items():
        for target in targets:
            if target in sources:
                sources[target].append(vertex)
                exits[vertex] += 1
    dead = [vertex for vertex, count in exits.items() if not count]
    for vertex in dead:
        for source in sources[vertex]:
            exits[source] -= 1
            if not exits[source]:
                dead.append(source)
    return {vertex: targets for vertex, targets in edges.items() if exits[vertex]}


def _loop_through(start: _T, edges: Mapping[_T, Iterable[_T]], longest: int) -> list[_T]:
    """Return the shortest loop through `start`, or nothing if none is at most `longest`."""
    came_from: dict[_T, _T] = {}
    queue = deque([(start, 1)])
    while queue and queue[0][1] <= longest:
        vertex, length = queue.popleft()
        for target in edges[vertex]:
            if target == start:
                path = [vertex]
                while path[-1] != start:
                    path.append(came_from[path[-1]])
                return path[::-1]
            if target in edges and target not in came_from:
                came_from[target] = vertex
                queue.append((target, length + 1))
    return []
