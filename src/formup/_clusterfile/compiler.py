"""Compiles a cluster, given what the state remembers, to a blueprint."""

from collections.abc import Callable, Iterator

from formup._clusterfile import references
from formup._clusterfile.actions import REBOOT
from formup._clusterfile.cluster import Cluster
from formup._clusterfile.expressions import Expression
from formup._clusterfile.order import Edge, order_tasks
from formup._clusterfile.placement import Placer
from formup._clusterfile.references import Names, Read, Reference
from formup._clusterfile.resolver import NOTHING_YET, Resolver, Surroundings
from formup._clusterfile.scope import Scope
from formup._clusterfile.tasks import Task
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.graph import Graph, Key, Results, Unit, UnitKey
from formup._model.records import Snapshot, TaskRecord
from formup._model.sequence import Sequence
from formup._model.values import NotYetKnown, Value
from formup._source.tree import Scalar

MAX_UNITS = 2_000_000


def compile_cluster(
    cluster: Cluster,
    snapshot: Snapshot,
    digest: Callable[[bytes, bool], str],
    diagnostics: Diagnostics,
) -> Blueprint:
    """Despite mistakes there is a blueprint, so that planning it can find the rest of them."""
    return _Compiler(cluster, snapshot, digest, diagnostics).blueprint()


class _Compiler:
    def __init__(
        self,
        cluster: Cluster,
        snapshot: Snapshot,
        digest: Callable[[bytes, bool], str],
        diagnostics: Diagnostics,
    ) -> None:
        self._cluster = cluster
        self._tasks = cluster.tasks
        self._diagnostics = diagnostics
        self._params, self._generated = cluster.params.with_generated(snapshot.generated)
        self._placer = Placer(cluster.inventory, snapshot, diagnostics)
        self._placements = {}
        units = 0
        for task in self._tasks.values():
            self._placements[task.name] = self._placer.place(task)
            if (units := units + len(self._placements[task.name].nodes)) > MAX_UNITS:
                message = f"the stack has more units than the limit of {MAX_UNITS:,}"
                raise InputError(message, "split it into several stacks", task.place)
        self._scope = Scope(cluster, self._params, self._placer, self._placements, snapshot.facts)
        self._nodes = {name: member.node for name, member in cluster.inventory.members.items()}
        self._surroundings = Surroundings(self._scope, self._nodes, digest)
        self._declared = {t.name: None if t.flawed else t.outputs for t in self._tasks.values()}

    def blueprint(self) -> Blueprint:
        waits = {task.name: self._waits(task) for task in self._tasks.values()}
        members = {name: placement.members for name, placement in self._placements.items()}
        edges = {name: wait.edges for name, wait in waits.items()}
        order = order_tasks(self._tasks, edges, members, self._diagnostics)
        if order is None:
            order, waits = list(self._tasks), {name: _Waits() for name in self._tasks}
        return Blueprint(
            self._graph(order, waits),
            self._nodes,
            {name: self._record(name, rank, waits[name]) for rank, name in enumerate(order)},
            self._placer.primaries,
            self._generated,
            {name: self._output(value) for name, value in self._cluster.outputs.items()},
            frozenset().union(*(value.secrets for value in self._params.values())),
        )

    def _find_task(self, name: str) -> str | None:
        return name if name in self._tasks else None

    def _named(self, names: list[Scalar], verb: str, waits: "_Waits") -> list[str]:
        found = []
        for name in names:
            if task := self._find_task(name.text):
                found.append(task)
                waits.edges.setdefault(task, Edge(verb, name.place))
            else:
                message = f"there is no task '{name.text}'"
                self._diagnostics.error(message, name.place, suggest(name.text, self._tasks))
        return found

    def _waits(self, task: Task) -> "_Waits":
        waits = _Waits()
        waits.needs = self._named(task.needs, "needs", waits)
        waits.watch = self._named(task.watch, "watches", waits)
        waits.reads = self._reads(list(task.references()), task)
        for read in waits.reads:
            waits.edges.setdefault(read.task, Edge("reads the outputs of", read.place))
        mine = self._placements[task.name]
        for name in waits.watch:
            theirs = self._placements[name]
            if mine.nodes and theirs.nodes and mine.members.isdisjoint(theirs.members):
                self._diagnostics.warn(
                    f"task '{task.name}' shares no node with '{name}', so watching it does nothing",
                    waits.edges[name].place,
                    "to follow a change on other nodes, read an output of that task",
                )
        self._refuse_local_reboot(task)
        return waits

    def _refuse_local_reboot(self, task: Task) -> None:
        if task.action is REBOOT and any(
            self._nodes[node].transport == "local" for node in self._placements[task.name].nodes
        ):
            message = "rebooting a local node would reboot this machine"
            self._diagnostics.error(message, task.place, "keep the task off local nodes")

    def _reads(self, found: list[Reference], task: Task | None) -> list[Read]:
        roles = Names("role", dict.fromkeys(self._cluster.inventory.roles, references.GROUP))
        variables: dict[str, Names | None] = {
            "params": references.flat("parameter", self._cluster.params.declared),
            # `when` may be there to skip the task where a role does not exist.
            "roles": None if task and task.when else roles,
            "nodes": None,
            "tasks": None,
        }
        if task:
            inputs = None if task.flawed else references.flat("input", task.inputs)
            variables |= {"node": references.NODE, "primary": references.NODE, "inputs": inputs}
        references.check_names(found, Names("variable", variables), self._diagnostics)
        return list(
            references.find_reads(found, self._find_task, self._declared, self._diagnostics)
        )

    def _graph(self, order: list[str], waits: dict[str, "_Waits"]) -> Graph:
        sequence = Sequence("apply")
        units: dict[UnitKey, Unit] = {}
        idle = set()
        for name in order:
            task, wait = self._tasks[name], waits[name]
            resolver = Resolver(
                task, self._placements[name], tuple(wait.watch), self._find_task, self._surroundings
            )
            needed = [sequence.whole(other) for other in wait.needs]
            for node in resolver.placement.nodes:
                if resolver.is_never_wanted(node):
                    idle.add((name, node))
                    continue
                read = self._units_read(wait.reads, resolver, node, sequence)
                after = [*needed, *(key for key in read if isinstance(key, str) or key in units)]
                key = (name, node)
                units[key] = Unit(key, sequence.place(key, task.step, after), resolver)
        return Graph((*units.values(), *sequence.barriers.values()), frozenset(idle))

    def _units_read(
        self, reads: list[Read], resolver: Resolver, node: str, sequence: Sequence
    ) -> Iterator[Key]:
        for read in reads:
            source = {"here": node, "primary": self._placements[read.task].primary or ""}.get(
                read.selector or "", read.node
            )
            if callable(source):
                try:
                    subscript = Expression(read.place, source)
                    value = self._scope.evaluate(
                        subscript, resolver.unit(node, NOTHING_YET).variables
                    )
                    source = value.data["name"] if isinstance(value.data, dict) else str(value.data)
                except (InputError, NotYetKnown, KeyError):
                    source = None
            yield (read.task, source) if isinstance(source, str) else sequence.whole(read.task)

    def _record(self, name: str, rank: int, waits: "_Waits") -> TaskRecord:
        after = {*waits.needs, *(read.task for read in waits.reads if read.selector != "here")}
        step, scope = self._tasks[name].step, self._placements[name].scope
        return TaskRecord(step, rank, tuple(sorted(after)), scope)

    def _output(self, expression: Expression) -> Callable[[Results], Value]:
        self._reads(list(expression.references), None)

        def evaluate(results: Results) -> Value:
            tasks = self._scope.tasks(results, None, self._find_task)
            return self._scope.evaluate(expression, self._scope.shared | {"tasks": tasks})

        return evaluate


class _Waits:
    """What one task waits for."""

    def __init__(self) -> None:
        self.needs: list[str] = []
        self.watch: list[str] = []
        self.reads: list[Read] = []
        self.edges: dict[str, Edge] = {}
