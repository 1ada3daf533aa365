"""Turns the resources of a stack into the vertices of a graph."""

import contextlib
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from formup._heat.bindings import Host
from formup._heat.deployment_work import DeploymentWorkBuilder, may_be_replaced
from formup._heat.description import ListedResource
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.recursion import deep_recursion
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
_EXPANSION_DEPTH = 10_000


class Prerequisites(Struct, frozen=True):
    """What has to be done before a resource begins, or for it to be complete."""

    key: Key | None = None
    depth: int = 0  # the longest run of deployments that leads here
    silent: frozenset[UnitKey] = frozenset()  # not waited for, but on their own nodes
    pause: float = 0.0  # for the first deployments of a batch

    @property
    def after(self) -> tuple[Key, ...]:
        """The keys that a vertex has to come after: one, or none."""
        return (self.key,) if self.key else ()


class GraphBuilder:
    """Walks a stack's resources, and collects a vertex for each that has work to do.

    A deployment or a wait condition becomes a unit. A resource whose shape depends on a
    deployment's output becomes an expansion. Mistakes go to the context's diagnostics.
    """

    def __init__(self, context: CompileContext, evaluation: Evaluation) -> None:
        self._context = context
        self._evaluation = evaluation
        self._vertices: list[tuple[str, Vertex]] = []
        self._depths: dict[str, int] = {}

    def graph(self) -> Graph:
        """Return the graph so far, sorted so that a node takes ready deployments by name."""
        ranked = sorted(self._depths, key=self._depths.__getitem__)
        return Graph(
            tuple(vertex for _, vertex in sorted(self._vertices, key=lambda pair: pair[0])),
            tasks={path: self._record(path, rank) for rank, path in enumerate(ranked)},
            metadata=self._context.all_metadata(),
        )

    def _record(self, path: str, rank: int) -> TaskRecord:
        label = self._context.labels.of(path)
        return TaskRecord(self._depths[path], rank, label="" if label == path else label)

    def add_children(self, children: Children, path: str, start: Prerequisites) -> Prerequisites:
        """Add the resources of a stack or a group, and return what completes them all."""
        members = list(children.members.items())
        size = children.batch or len(members) or 1
        for first in range(0, len(members), size):
            begin = replace(start, pause=children.pause) if first else start
            done: dict[str, Prerequisites] = {}
            for name, resource in members[first : first + size]:
                needs = tuple(children.needs.get(name, ()))
                listed = ListedResource(resource.definition.type, resource.id, needs)
                self._context.listed[resource.path] = listed
                if resource.definition.group:
                    self._context.groups.add(path)
                needed = [done[other] for other in needs] or [begin]
                done[name] = self._add(resource, self._join(f"{resource.path} is due", needed))
            start = self._join(f"{path} has done {first}", done.values())
        return start

    def _add(self, resource: HeatResource, start: Prerequisites) -> Prerequisites:
        """Check and add one resource, and return what its dependents have to wait for."""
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
        """Add a resource that is checked. Raises NotYetKnown if it has to be deferred."""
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
        @deep_recursion()
        def resolve(node: str, results: Results) -> Work:
            evaluation = self._context.evaluation(results)
            return DeploymentWorkBuilder(deployment, host, start.pause, evaluation).work()

        key = (deployment.path, host.node.name)
        after = (*start.after, *sorted(unit for unit in start.silent if unit[1] == host.node.name))
        name = deployment.properties(self._evaluation)["name"]
        if not (name and isinstance(name, str)):
            name = deployment.path
            with contextlib.suppress(NotYetKnown, InputError):
                name = deployment.config(self._evaluation).name
        is_fragile = may_be_replaced(deployment, host, self._evaluation)
        unit = Unit(key, after, resolve, host.node.name, may_be_replaced=is_fragile)
        self._vertices.append((name, unit))
        self._depths[deployment.path] = start.depth
        if deployment.is_silent(self._evaluation):
            return Prerequisites(start.key, start.depth + 1, start.silent | {key})
        return Prerequisites(key, start.depth + 1, start.silent - set(after))

    def _add_wait(self, condition: WaitCondition, start: Prerequisites) -> Prerequisites:
        @deep_recursion()
        def resolve(node: str, results: Results) -> Work:
            return condition.work(self._context.evaluation(results))

        key = (condition.path, SIGNALS_HOST)
        self._vertices.append((condition.path, Unit(key, start.after, resolve, SIGNALS_HOST)))
        self._depths[condition.path] = start.depth
        return Prerequisites(key, start.depth + 1, start.silent)

    def _defer(self, resource: HeatResource, start: Prerequisites) -> Prerequisites:
        """Add an expansion for a resource whose members or server depend on a deployment."""
        context = self._context

        @deep_recursion()
        def expand(results: Results) -> Graph:
            builder = GraphBuilder(context, Evaluation(context, results, resource.path))
            found, errors_before = context.diagnostics, context.diagnostics.errors
            with contextlib.suppress(NotYetKnown):
                resource.validate(builder._evaluation)
            builder._add_known(resource, replace(start, key=None))
            # Once the first graph is out, nobody looks at the diagnostics any more.
            if found.errors > errors_before:
                raise InputError.of([each for each in found.sorted() if each.severity == "error"])
            return builder.graph()

        context.bindings.keep_within(resource.path)
        context.randoms.declare(f"{resource.path}/*")  # for any RandomString that it will hold
        self._vertices.append((resource.path, Expansion(resource.path, start.after, expand)))
        self._depths[resource.path] = start.depth
        return Prerequisites(resource.path, start.depth + _EXPANSION_DEPTH, start.silent)

    def _join(self, name: str, all_waits: Iterable[Prerequisites]) -> Prerequisites:
        """Return several prerequisites as one, and add a barrier if that takes one."""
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
