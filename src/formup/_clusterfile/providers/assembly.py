"""Puts the resources of providers and the tasks of a cluster into one blueprint."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from formup._inventory.nodes import Provided
from formup._model.blueprint import Blueprint, Pruning
from formup._model.errors import InputError
from formup._model.graph import (
    Barrier,
    Graph,
    Key,
    Phase,
    Results,
    TaskRecord,
    Unit,
    Vertex,
)
from formup._model.hosts import departed
from formup._model.providing import MACHINES_MARK, PROVIDER_MARK, key_of
from formup._model.records import Snapshot
from formup._model.work import Work
from formup._providers.plan import ProviderPlan, Resource, stored

Machines = Mapping[str, list[Provided]]
# The tasks of the file, for these machines and variables.
Compile = Callable[[Machines, Mapping[str, Any]], Blueprint]

_MADE = "the providers' resources"
_CONFIGURED = "the nodes' tasks"


def assemble(
    supplies: Mapping[str, ProviderPlan], compile: Compile, snapshot: Snapshot
) -> Blueprint:
    machines = {role: its for each in supplies.values() for role, its in each.machines.items()}
    variables = {name: each.variables for name, each in supplies.items() if each.variables}
    tasks = compile(machines, variables)
    resources = [(name, r) for name, each in supplies.items() for r in each.resources]
    shrinks = {role: its for each in supplies.values() for role, its in each.shrinks.items()}
    whole = replace(_whole(tasks, resources), shrinks=shrinks)
    marks = {PROVIDER_MARK + name: each.question for name, each in supplies.items()}
    if clearings := {name: each.clearing for name, each in supplies.items() if each.clearing}:
        machines |= {r: its for each in clearings.values() for r, its in each.machines.items()}
        real = {role: [m for m in its if m.address] for role, its in machines.items()}
        leaving = {x for c in clearings.values() for n in c.nodes for x in (n, departed(n))}
        units = [_unit(name, r) for name, c in clearings.items() for r in c.resources]
        prelude = _partial(whole, units, leaving)
        # A teardown at the primary needs one that exists.
        meanwhile = compile(real, variables)
        prelude = replace(prelude, nodes=meanwhile.nodes, primaries=meanwhile.primaries)
        prelude = replace(prelude, metadata=marks | _marks(real))
        return replace(whole, metadata=prelude.metadata, provision_stage=prelude)
    if any(each.is_staged for each in supplies.values()):
        prelude = _partial(whole, _ready(resources), ())
        return replace(
            whole,
            metadata=marks | _marks(machines),
            provision_stage=replace(prelude, metadata=marks),
        )
    return replace(whole, metadata=marks | _marks(machines))


def rehearsed(
    supplies: Mapping[str, ProviderPlan],
    compile: Compile,
    address: Callable[[str, Collection[str]], str],
) -> Blueprint:
    """No resource is made. Each machine gets a stand-in, and each attribute is made up."""
    machines: dict[str, list[Provided]] = {}
    taken: set[str] = set()
    for role, coming in (pair for each in supplies.values() for pair in each.machines.items()):
        machines[role] = []
        for machine in coming:
            taken.add(given := address(machine.name, taken))
            machines[role].append(replace(machine, address=given))

    def made_up(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: made_up(item, (key, *path)) for key, item in value.items()}
        text = ".".join(path).replace("_", "-")
        return value if not callable(value) else [text] if path[0].endswith("s") else text

    variables = {name: made_up(each.variables, ("invalid",)) for name, each in supplies.items()}
    return replace(compile(machines, variables), metadata=_marks(machines))


def _marks(machines: Machines) -> dict[str, Any]:
    return {
        MACHINES_MARK + role: stored([machine for machine in its if machine.address])
        for role, its in machines.items()
    }


def _whole(tasks: Blueprint, resources: list[tuple[str, Resource]]) -> Blueprint:
    made = Barrier(
        _MADE, tuple(key_of(n, r.name) for n, r in resources if r.phase is Phase.PROVISION), _MADE
    )
    configured = Barrier(_CONFIGURED, (made.key, *(v.key for v in tasks.graph.vertices)))
    vertices: list[Vertex] = [made, configured, *_behind(tasks.graph.vertices, [made.key])]
    records, nodes, expected = dict(tasks.tasks), dict(tasks.nodes), set(tasks.expected)
    idle = set(tasks.graph.idle)
    for provider, resource in resources:
        names = [resource.name]
        if own := resource.preparation:
            names[:0] = own.tasks
            nodes |= own.nodes
            expected |= own.expected
            idle |= own.graph.idle
        for name in names:
            if name in records:
                raise InputError(f"'{name}' is both a task and a resource", "rename the task")
            records[name] = TaskRecord(resource.phase.stored_step(resource.layer), len(records))
        waits: list[Key] = [] if resource.phase is Phase.PROVISION else [configured.key]
        vertices += _vertices(provider, resource, waits)
    graph = Graph(tuple(vertices), frozenset(idle))
    return replace(tasks, graph=graph, nodes=nodes, tasks=records, expected=frozenset(expected))


def _ready(resources: list[tuple[str, Resource]]) -> Iterator[Vertex]:
    for provider, resource in resources:
        if resource.phase is Phase.PROVISION and not resource.waits:
            yield from _vertices(provider, resource, [])


def _partial(whole: Blueprint, vertices: Iterable[Vertex], leaving: Iterable[str]) -> Blueprint:
    """Return a blueprint that runs these, and tears down only what the `leaving` nodes have."""
    vertices = tuple(vertices)
    idle = whole.graph.idle - {vertex.key for vertex in vertices}
    return Blueprint(
        graph=Graph(vertices, idle),
        nodes={name: node for name, node in whole.nodes.items() if name not in whole.expected},
        tasks=whole.tasks,
        generated=whole.generated,
        secrets=whole.secrets,
        pruning=Pruning(only_on=frozenset(leaving)),
    )


def _vertices(provider: str, resource: Resource, waits: list[Key]) -> list[Vertex]:
    waits = [*waits, *(key_of(provider, name) for name in resource.after)]
    own = _behind(resource.preparation.graph.vertices, waits) if resource.preparation else []
    return [*own, _unit(provider, resource, [*waits, *(vertex.key for vertex in own)])]


def _unit(provider: str, resource: Resource, after: Iterable[Key] = ()) -> Unit:
    def resolve(host: str, results: Results) -> Work:
        return resource.work

    key = key_of(provider, resource.name)
    return Unit(key, tuple(after), resolve, key[1], phase=resource.phase)


def _behind(vertices: Iterable[Vertex], waits: list[Key]) -> list[Vertex]:
    """A unit that follows another is behind them already."""
    return [
        replace(vertex, after=(*vertex.after, *waits))
        if isinstance(vertex, Unit) and all(isinstance(key, str) for key in vertex.after)
        else vertex
        for vertex in vertices
    ]
