"""Puts the resources of providers and the tasks of a cluster into one blueprint."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from formup._inventory.nodes import Provided
from formup._model.blueprint import Blueprint, Pruning
from formup._model.errors import InputError
from formup._model.graph import Barrier, Graph, Key, Phase, TaskRecord, Unit, Vertex
from formup._model.hosts import departed
from formup._model.providing import MACHINES_PREFIX, QUERY_PREFIX, key_of
from formup._providers.base import ProviderPlan, ResourceUnit, stored

_T = TypeVar("_T")
Machines = Mapping[str, list[Provided]]
# Compiles the tasks of the file, for these machines and variables.
Compile = Callable[[Machines, Mapping[str, Any]], Blueprint]

_MADE = "the providers' resources"
_CONFIGURED = "the nodes' tasks"


def assemble(plans: Mapping[str, ProviderPlan], compile: Compile) -> Blueprint:
    """Return the blueprint of a real run.

    If nodes have to go first, or machines have yet to be made, it has a provision stage. The run
    then carries only that out, discovers what exists, and plans again.
    """
    machines = _merged(plan.machines for plan in plans.values())
    variables = {name: plan.variables for name, plan in plans.items() if plan.variables}
    resources = [(name, each) for name, plan in plans.items() for each in plan.resources]
    whole = _whole(compile(machines, variables), resources)
    queries = {QUERY_PREFIX + name: plan.query for name, plan in plans.items()}
    cleanups = {name: plan.cleanup_stage for name, plan in plans.items()}
    stage = None
    if units := [_unit(name, each) for name in plans for each in cleanups[name].resources]:
        machines = _existing(machines | _merged(each.machines for each in cleanups.values()))
        leaving = {node for each in cleanups.values() for node in each.nodes}
        stage = _stage(whole, units, {*leaving, *map(departed, leaving)})
        # A teardown at the primary needs one that exists.
        meanwhile = compile(machines, variables)
        stage = replace(stage, nodes=meanwhile.nodes, primaries=meanwhile.primaries)
        stage = replace(stage, metadata=queries | _metadata(machines))
    elif any(plan.is_staged for plan in plans.values()):
        stage = replace(_stage(whole, _ready(resources), ()), metadata=queries)
    shrinks = _merged(plan.shrinks for plan in plans.values())
    metadata = queries | _metadata(machines)
    return replace(whole, shrinks=shrinks, metadata=metadata, provision_stage=stage)


def rehearsed(
    plans: Mapping[str, ProviderPlan],
    compile: Compile,
    address: Callable[[str, Collection[str]], str],
) -> Blueprint:
    """Return the blueprint of a rehearsal, which makes no resource.

    Each machine gets a stand-in at an `address`, and each attribute of a resource is made up.
    """
    machines: dict[str, list[Provided]] = {}
    taken: set[str] = set()
    for role, coming in _merged(plan.machines for plan in plans.values()).items():
        machines[role] = []
        for machine in coming:
            taken.add(given := address(machine.name, taken))
            machines[role].append(replace(machine, address=given))
    variables = made_up({name: each.variables for name, each in plans.items()})
    return replace(compile(machines, variables), metadata=_metadata(machines))


def made_up(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the providers' variables with a made-up value for each attribute of a resource."""

    def fake(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: fake(item, (key, *path)) for key, item in value.items()}
        if not callable(value):
            return value
        text = ".".join(path).replace("_", "-")
        # An attribute whose name is a plural, such as `subnets`, is a list.
        return [text] if path[0].endswith("s") else text

    return {name: fake(own, ("invalid",)) for name, own in variables.items()}


def _merged(maps: Iterable[Mapping[str, _T]]) -> dict[str, _T]:
    return {key: value for each in maps for key, value in each.items()}


def _existing(machines: Machines) -> dict[str, list[Provided]]:
    """Return the machines without the placeholders for those that have yet to be made."""
    return {role: [each for each in listed if each.address] for role, listed in machines.items()}


def _metadata(machines: Machines) -> dict[str, Any]:
    """Return the entries by which commands that ask no provider know each role's machines."""
    return {MACHINES_PREFIX + role: stored(listed) for role, listed in _existing(machines).items()}


def _whole(tasks: Blueprint, resources: list[tuple[str, ResourceUnit]]) -> Blueprint:
    """Return the tasks with the resources around them: those that provision come before all tasks,
    and the rest after.
    """
    early = (key_of(name, each.name) for name, each in resources if each.phase is Phase.PROVISION)
    made = Barrier(_MADE, tuple(early), _MADE)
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


def _ready(resources: list[tuple[str, ResourceUnit]]) -> Iterator[Vertex]:
    """Yield the vertices of the resources that can be provisioned without another discovery."""
    for provider, resource in resources:
        if resource.phase is Phase.PROVISION and not resource.waits:
            yield from _vertices(provider, resource, [])


def _stage(whole: Blueprint, vertices: Iterable[Vertex], leaving: Iterable[str]) -> Blueprint:
    """Return a blueprint that runs these, and tears down only what the `leaving` nodes have."""
    vertices = tuple(vertices)
    idle = whole.graph.idle - {vertex.key for vertex in vertices}
    return Blueprint(
        graph=Graph(vertices, idle),
        nodes={name: node for name, node in whole.nodes.items() if name not in whole.expected},
        tasks=whole.tasks,
        generated=whole.generated,
        rotations=whole.rotations,
        previous=whole.previous,
        secrets=whole.secrets,
        pruning=Pruning(only_on=frozenset(leaving)),
    )


def _vertices(provider: str, resource: ResourceUnit, waits: list[Key]) -> list[Vertex]:
    """Return a resource's unit, behind the tasks that prepare it. All of them wait for `waits`."""
    waits = [*waits, *(key_of(provider, name) for name in resource.after)]
    own = _behind(resource.preparation.graph.vertices, waits) if resource.preparation else []
    return [*own, _unit(provider, resource, [*waits, *(vertex.key for vertex in own)])]


def _unit(provider: str, resource: ResourceUnit, after: Iterable[Key] = ()) -> Unit:
    key = key_of(provider, resource.name)
    return Unit(key, tuple(after), lambda *_: resource.work, key[1], phase=resource.phase)


def _behind(vertices: Iterable[Vertex], waits: list[Key]) -> list[Vertex]:
    """Make units wait for these too. A unit that follows another is behind them already."""
    return [
        replace(vertex, after=(*vertex.after, *waits))
        if isinstance(vertex, Unit) and all(isinstance(key, str) for key in vertex.after)
        else vertex
        for vertex in vertices
    ]
