"""Turns the resources of a stack into the vertices of a graph."""

import contextlib
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from formup._heat.bindings import Host
from formup._heat.deployment_work import DeploymentWorkBuilder
from formup._heat.description import ListedResource
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.resources.base import Children, HeatResource
from formup._heat.resources.deployments import SoftwareDeployment
from formup._heat.resources.groups import ResourceGroup
from formup._heat.resources.wait_conditions import WaitCondition
from formup._model.errors import InputError
from formup._model.graph import (
    Barrier,
    Expansion,
    Graph,
    Key,
    Results,
    TaskRecord,
    Unit,
    UnitKey,
    Vertex,
)
from formup._model.hosts import SIGNALS_HOST
from formup._model.values import NotYetKnown
from formup._model.work import Work

# What follows an expansion must rank behind whatever that turns out to hold.
_ROOM = 10_000


class Prerequisites(Struct, frozen=True):
    """What has to be done before a resource begins, or for it to be complete."""

    key: Key | None = None
    depth: int = 0  # the longest run of deployments that leads here
    silent: frozenset[UnitKey] = frozenset()  # not waited for, but on their own nodes
    pause: float = 0.0  # for the first deployments of a batch


class GraphBuilder:
    def __init__(self, context: CompileContext, evaluation: Evaluation) -> None:
        self._context = context
        self._evaluation = evaluation
        self._vertices: list[tuple[str, Vertex]] = []
        self._depths: dict[str, int] = {}

    def graph(self) -> Graph:
        """Of the deployments that are ready together, a node takes the first by name."""
        ranked = sorted(self._depths, key=self._depths.__getitem__)
        return Graph(
            tuple(vertex for _, vertex in sorted(self._vertices, key=lambda pair: pair[0])),
            tasks={path: self._record(path, rank) for rank, path in enumerate(ranked)},
            metadata=dict(self._context.metadata),
        )

    def _record(self, path: str, rank: int) -> TaskRecord:
        label = self._context.labels.of(path)
        return TaskRecord(self._depths[path], rank, label="" if label == path else label)

    def add_children(self, children: Children, path: str, start: Prerequisites) -> Prerequisites:
        members = list(children.members.items())
        size = children.batch or len(members) or 1
        for first in range(0, len(members), size):
            begin = replace(start, pause=children.pause) if first else start
            done: dict[str, Prerequisites] = {}
            for name, resource in members[first : first + size]:
                self._context.listed[resource.path] = ListedResource(
                    resource.definition.type,
                    self._context.identifier(resource.path),
                    tuple(children.needs.get(name, ())),
                )
                if resource.definition.group:
                    self._context.groups.add(path)
                needed = [done[other] for other in children.needs.get(name, ())] or [begin]
                done[name] = self._add(resource, self._join(f"{resource.path} is due", needed))
            start = self._join(f"{path} has done {first}", done.values())
        return start

    def _add(self, resource: HeatResource, start: Prerequisites) -> Prerequisites:
        try:
            with contextlib.suppress(NotYetKnown):
                resource.validate(self._evaluation)
            with contextlib.suppress(NotYetKnown):
                resource.validate_sections(self._evaluation)
            return self._add_known(resource, start)
        except NotYetKnown as unknown:
            if unknown.reason == NotYetKnown.mistake().reason:
                return start
            return self._defer(resource, start)
        except InputError as error:
            self._context.diagnostics.add(*error.diagnostics)
            return start

    def _add_known(self, resource: HeatResource, start: Prerequisites) -> Prerequisites:
        if isinstance(resource, SoftwareDeployment):
            host = resource.host(self._evaluation)
            if host:
                return self._add_unit(resource, host, start)
            with contextlib.suppress(NotYetKnown):
                resource.check_held(self._evaluation)
            return start
        if isinstance(resource, WaitCondition):
            return self._add_wait(resource, start)
        children = resource.children(self._evaluation)
        done = self.add_children(children, resource.path, start) if children else start
        if isinstance(resource, ResourceGroup):
            with contextlib.suppress(InputError):
                resource.remember(self._evaluation)
        return done

    def _add_unit(
        self, deployment: SoftwareDeployment, host: Host, start: Prerequisites
    ) -> Prerequisites:
        def resolve(node: str, results: Results) -> Work:
            return DeploymentWorkBuilder(
                deployment, host, start.pause, self._context.evaluation(results)
            ).work()

        key = (deployment.path, host.node.name)
        after = (*filter(None, [start.key]), *sorted(k for k in start.silent if k[1] == key[1]))
        name = deployment.properties(self._evaluation)["name"]
        if not (name and isinstance(name, str)):
            name = deployment.path
            with contextlib.suppress(NotYetKnown, InputError):
                name = deployment.config(self._evaluation).name
        self._vertices.append((name, Unit(key, after, resolve, key[1])))
        self._depths[deployment.path] = start.depth
        if deployment.is_silent(self._evaluation):
            return Prerequisites(start.key, start.depth + 1, start.silent | {key})
        return Prerequisites(key, start.depth + 1, start.silent - set(after))

    def _add_wait(self, condition: WaitCondition, start: Prerequisites) -> Prerequisites:
        def resolve(node: str, results: Results) -> Work:
            return condition.work(self._context.evaluation(results))

        key = (condition.path, SIGNALS_HOST)
        unit = Unit(key, tuple(filter(None, [start.key])), resolve, SIGNALS_HOST)
        self._vertices.append((condition.path, unit))
        self._depths[condition.path] = start.depth
        return Prerequisites(key, start.depth + 1, start.silent)

    def _defer(self, resource: HeatResource, start: Prerequisites) -> Prerequisites:
        """What it holds, or where it runs, depends on a deployment."""
        context = self._context

        def expand(results: Results) -> Graph:
            compiler = GraphBuilder(context, Evaluation(context, results, resource.path))
            with _raising(context):
                with contextlib.suppress(NotYetKnown):
                    resource.validate(compiler._evaluation)
                compiler._add_known(resource, replace(start, key=None))
            return compiler.graph()

        context.randoms.declare(f"{resource.path}/*")  # for any RandomString that it will hold
        expansion = Expansion(resource.path, tuple(filter(None, [start.key])), expand)
        self._vertices.append((resource.path, expansion))
        self._depths[resource.path] = start.depth
        return Prerequisites(resource.path, start.depth + _ROOM, start.silent)

    def _join(self, name: str, all_waits: Iterable[Prerequisites]) -> Prerequisites:
        listed = list(all_waits)
        keys = tuple(dict.fromkeys(waits.key for waits in listed if waits.key))
        if len(keys) > 1:
            # No resource's name has a line break, so this is no expansion's key.
            self._vertices.append(("", Barrier(f"\n{name}", keys)))
        return Prerequisites(
            f"\n{name}" if len(keys) > 1 else next(iter(keys), None),
            max(waits.depth for waits in listed),
            frozenset().union(*(waits.silent for waits in listed)),
            min(waits.pause for waits in listed),
        )


@contextlib.contextmanager
def _raising(context: CompileContext) -> Iterator[None]:
    """Once the graph is out, nobody looks at the diagnostics any more."""
    errors = context.diagnostics.errors
    yield
    if context.diagnostics.errors > errors:
        raise InputError.of([d for d in context.diagnostics.sorted() if d.severity == "error"])
