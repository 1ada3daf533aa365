"""Compiles a cluster, given what the state remembers, to a blueprint."""

import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from formup._clusterfile import lint
from formup._clusterfile.cluster import ClusterSpec
from formup._clusterfile.format3 import Format3Resolver
from formup._clusterfile.groups import tie_members
from formup._clusterfile.order import order_tasks
from formup._clusterfile.placement import Placement, Placer
from formup._clusterfile.resolver import NOTHING_YET, Resolver
from formup._clusterfile.rollouts import RolloutBuilder
from formup._clusterfile.scope import ClusterScope
from formup._clusterfile.tasks import TaskSpec
from formup._clusterfile.unit_builder import ResolverContext
from formup._clusterfile.waits import TaskWaits, WaitFinder
from formup._expressions.expression import Expression
from formup._expressions.references import OutputRead, VariableUse
from formup._inventory.primaries import StoredState
from formup._model.blueprint import Blueprint, Conventions
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import Graph, Key, Results, TaskRecord, Unit, UnitKey
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.rollout import LeaderCheck, Probe, Rollout
from formup._model.sequence import Sequence
from formup._model.values import NotYetKnown, Value
from formup._model.work import Job, Work

MAX_UNITS = 2_000_000


def compile_cluster(
    cluster: ClusterSpec,
    snapshot: Snapshot,
    digest: Callable[[bytes, bool], str],
    diagnostics: Diagnostics,
    *,
    name: str = "apply",
) -> Blueprint:
    """Despite mistakes there is a blueprint, so that planning it can find the rest of them."""
    return _Compiler(cluster, snapshot, digest, diagnostics, name).blueprint()


class _Compiler:
    def __init__(
        self,
        cluster: ClusterSpec,
        snapshot: Snapshot,
        digest: Callable[[bytes, bool], str],
        diagnostics: Diagnostics,
        name: str,
    ) -> None:
        self._cluster = cluster
        self._tasks = cluster.tasks
        self._action_classes = {type(task.action) for task in cluster.tasks.values()}
        self._diagnostics = diagnostics
        self._params, self._generated = cluster.params.with_generated(snapshot.generated)
        self._snapshot = snapshot
        memory = StoredState(
            snapshot.primaries, snapshot.leaders, snapshot.established_nodes, snapshot.facts
        )
        self._placer = Placer(cluster.inventory, memory, diagnostics)
        self._primaries = self._placer.primaries
        self._placements = self._place(snapshot)
        self._scope = ClusterScope(
            cluster, self._params, self._placer, self._placements, snapshot.facts
        )
        self._nodes = {name: member.node for name, member in cluster.inventory.members.items()}
        self._context = ResolverContext(
            scope=self._scope,
            members=self._primaries.members,
            tasks=self._tasks,
            placements=self._placements,
            snapshot=snapshot,
            digest=digest,
            allows_slips=diagnostics.allows_slips,
        )
        self._finder = WaitFinder(cluster, self._placements, diagnostics)
        self._waits = {task.name: self._finder.of(task) for task in self._tasks.values()}
        self._needed = {other for wait in self._waits.values() for other in wait.edges}
        self._sequence = Sequence(name)
        self._units: dict[UnitKey, Unit] = {}
        self._idle: set[UnitKey] = set()
        self._displaced: set[UnitKey] = set()
        self._skipped: dict[str, list[str]] = {}  # by task, the nodes on which `when` is false
        self._records: dict[str, TaskRecord] = {}
        self._of_format_3 = {r.task for r in snapshot.units.values() if not r.spec.is_exact}
        self._rollouts: dict[str, Rollout] = {}
        self._audits: dict[str, Callable[[str, Results], Job | None]] = {}

    def blueprint(self) -> Blueprint:
        lint.check(self._cluster, self._placements, self._waits, self._diagnostics)
        for task in self._cluster.all_tasks():
            if task.name in self._placer.empty and not self._resolver(task).is_never_wanted(None):
                self._diagnostics.add(self._placer.empty[task.name])
        members = {name: placement.members for name, placement in self._placements.items()}
        edges = {name: wait.edges for name, wait in self._waits.items()}
        order = order_tasks(self._tasks, edges, members, self._diagnostics)
        if order is None:
            order, self._waits = list(self._tasks), {name: TaskWaits() for name in self._tasks}
        tasks = (self._tasks[name] for name in order)
        for head, block in itertools.groupby(tasks, lambda t: t.rollout[0] if t.rollout else t):
            self._add_block(head, list(block))
        ranks = {name: rank for rank, name in enumerate(order)}
        tie_members(self._cluster.all_tasks(), self._units, ranks)
        inventory = self._cluster.inventory
        return Blueprint(
            graph=Graph(
                (*self._units.values(), *self._sequence.barriers.values()),
                frozenset(self._idle - self._units.keys()),
            ),
            nodes=self._nodes,
            tasks=self._records,
            primaries=self._primaries.chosen,
            probes=self._probes(),
            facts_wanted=frozenset(self._primaries.facts_wanted),
            generated=self._generated,
            outputs={name: self._output(value) for name, value in self._cluster.outputs.items()},
            secrets=inventory.secrets().union(*(value.secrets for value in self._params.values())),
            expected=frozenset(name for name, node in self._nodes.items() if not node.address),
            roles=inventory.roles,
            rollouts=self._rollouts,
            audits=self._audits,
            once=tuple(name for name, task in self._tasks.items() if task.once),
            displaced=frozenset(self._displaced),
            formers=replace(
                inventory.formers, tasks={n: t.formers for n, t in self._tasks.items() if t.formers}
            ),
            conventions=Conventions(absence=self._absence, unlabelled=self._unlabelled),
        )

    def _unlabelled(self, name: str) -> str:
        """Return a fingerprint's name without the label of whichever task it belongs to."""
        for action in self._action_classes:
            name = action.unlabelled(name)
        return name

    def _absence(self, name: str, node: str) -> str:
        if name not in self._tasks:
            return "it is a provider's, and has nothing to do there"
        task, placement = self._tasks[name], self._placements[name]
        if node not in placement.members:
            given = [f"role {', '.join(role.text for role in task.roles)}"] if task.roles else []
            given += [f"service {task.service}"] if task.service else []
            given += [f"target '{task.target.text}'"] if task.target else []
            return f"it is for {' and '.join(given) or 'all nodes'}, which selects " + (
                fold(placement.nodes) or "no node"
            )
        if task.only == ("others" if node == placement.primary else "primary"):
            whom = "the primary" if task.only == "primary" else "all but the primary"
            return f"it is only for {whom}, which is {placement.primary}"
        if task.once and placement.founder != node:
            return f"it runs once, and that was on {placement.founder}"
        return f"its 'when' is false, at {' or '.join(str(each.place) for each in task.when)}"

    def _place(self, snapshot: Snapshot) -> dict[str, Placement]:
        latest = sorted(
            snapshot.units.values(), key=lambda record: (record.spec.once, record.attempt)
        )
        founders = {record.task: record.node for record in latest}
        placements, units = {}, 0
        for task in self._cluster.all_tasks():
            placement = self._placer.place(task)
            if task.once:
                placement = replace(placement, founder=founders.get(task.name, placement.primary))
            placements[task.name] = placement
            if (units := units + len(placement.nodes)) > MAX_UNITS:
                message = f"the stack has more units than the limit of {MAX_UNITS:,}"
                raise InputError(message, "split it into several stacks", task.place)
        return placements

    def _resolver(self, task: TaskSpec, *, as_format_3: bool = False) -> Resolver:
        watch = tuple(self._waits[task.name].watch) if task.name in self._waits else ()
        return Resolver(
            task,
            watch,
            lambda name: self._finder.find_task(name, task.within),
            self._context,
            as_format_3=as_format_3,
        )

    def _resolving(self, resolver: Resolver) -> Callable[[str, Results], Work | None]:
        if resolver.task.name not in self._of_format_3:
            return resolver
        return Format3Resolver(resolver, lambda: self._resolver(resolver.task, as_format_3=True))

    def _add_block(self, head: TaskSpec, block: list[TaskSpec]) -> None:
        """A task, or all the tasks of a rollout. A node waits for others only before its first."""
        resolvers = {task.name: self._resolver(task) for task in block}
        resolving = {name: self._resolving(resolver) for name, resolver in resolvers.items()}
        passages: dict[str, list[UnitKey]] = {}
        for resolver in resolvers.values():
            for host, key in self._active(resolver):
                passages.setdefault(host, []).append(key)
        rollout = self._rollout(head, passages)
        if rollout and rollout.quorum in resolvers:
            self._audits[rollout.quorum] = resolvers[rollout.quorum].audit
        keys = {key for passage in passages.values() for key in passage}
        for host, passage in passages.items():
            waits = [
                wait
                for task, _ in passage
                for wait in self._across(resolvers[task], host)
                if isinstance(wait, str)
                or wait in self._units
                or (wait in keys and wait not in passage)
            ]
            for key in passage:
                resolver = resolvers[key[0]]
                after = self._sequence.place(key, host, resolver.task.step, waits)
                premises = self._premise(resolver), self._entry_premise(head, rollout, host)
                is_sole = resolver.task.only == "primary"
                self._units[key] = Unit(
                    key, after, resolving[key[0]], host, rollout, *premises, is_sole=is_sole
                )
                waits = []
        for task in block:
            self._records[task.name] = self._record(task, rollout, self._skip(resolvers[task.name]))

    def _skip(self, resolver: Resolver) -> set[str]:
        """Hand the waits of a task's skipped units on. Return the tasks that they would follow."""
        name, followed = resolver.task.name, set()
        if name not in self._needed:
            return set()
        if len(resolver.placement.nodes) <= (1 if resolver.task.only == "others" else 0):
            awaited = self._waits[name].needs
            self._sequence.skip(name, None, map(self._sequence.whole, awaited))
        for node in self._skipped.get(name, ()):
            waits = (
                w for w in self._across(resolver, node) if isinstance(w, str) or w in self._units
            )
            if latest := self._sequence.skip(name, node, waits):
                followed.add(latest[0])
        return followed - {name}

    def _active(self, resolver: Resolver) -> Iterator[tuple[str, UnitKey]]:
        """Yield the host and key of each unit that may run, and note the rest as idle."""
        task, placement = resolver.task, resolver.placement
        for node in placement.nodes:
            is_primary = node == placement.primary
            key = (task.name, placement.founder if placement.founder and is_primary else node)
            if task.only not in (None, "primary" if is_primary else "others"):
                self._idle.add(key)
                if key in self._snapshot.units and not task.once:
                    self._displaced.add(key)
            elif resolver.is_never_wanted(node):
                self._idle.add(key)
                self._skipped.setdefault(task.name, []).append(node)
            else:
                yield node, key
        if task.once and placement.founder:
            # It stays done for as long as the task is in the file.
            self._idle.add((task.name, placement.founder))

    def _across(self, resolver: Resolver, node: str) -> Iterator[Key]:
        wait, task = self._waits[resolver.task.name], resolver.task
        inside = {t.name for t in task.rollout[0].runnable()} if task.rollout and wait.edges else ()
        yield from (self._sequence.whole(other) for other in wait.needs if other not in inside)
        for read in wait.reads:
            source = self._source(read, resolver, node)
            if source is not None and (read.task not in inside or read.selector == "primary"):
                yield (read.task, source)
            elif read.task not in inside:
                yield self._sequence.whole(read.task)

    def _source(self, read: OutputRead, resolver: Resolver, node: str) -> str | None:
        """The one node whose unit is read, if there is just one."""
        theirs = self._placements[read.task]
        if theirs.founder or read.selector in ("here", "primary"):
            return theirs.founder or (node if read.selector == "here" else theirs.primary or "")
        if not callable(read.node):
            return read.node
        try:
            data = (
                resolver.unit(node, NOTHING_YET)
                .evaluate(Expression(read.place, read.node, per_node=True))
                .data
            )
            return str(data["name"] if isinstance(data, dict) else data)
        except (InputError, NotYetKnown, KeyError):
            return None

    def _rollout(self, head: TaskSpec, passages: dict[str, list[UnitKey]]) -> Rollout | None:
        if not head.rollout:
            return None
        builder = RolloutBuilder(head, head.rollout[1], self._diagnostics)
        builder.refuse_waits_inside(self._waits)
        builder.refuse_other_nodes(self._placements)
        tasks = {host: tuple(task for task, _ in keys) for host, keys in passages.items()}
        rollout = builder.build(tasks, self._placements[head.name], self._resolver(head))
        self._primaries.facts_wanted |= builder.facts_wanted
        self._rollouts[rollout.name] = rollout
        return rollout

    def _premise(self, resolver: Resolver) -> LeaderCheck | None:
        scope, only = resolver.placement.scope, resolver.task.only
        return (
            LeaderCheck(scope, only == "primary")
            if only and scope in self._primaries.probes
            else None
        )

    def _entry_premise(
        self, head: TaskSpec, rollout: Rollout | None, host: str
    ) -> LeaderCheck | None:
        """Once a leader has been restarted, another leads, and that is as it should be."""
        scope = self._placements[head.name].scope
        if not (rollout and rollout.order and scope in self._primaries.probes):
            return None
        first = rollout.order == "first"
        return LeaderCheck(scope, first) if (host == rollout.primary) == first else None

    def _probes(self) -> dict[str, Probe]:
        def is_for_good(reference: VariableUse) -> bool:
            """What has run once has its outputs where it ran, whoever leads."""
            reads = self._finder.reads([reference], None) if reference.root == "tasks" else []
            return bool(reads) and all(self._tasks[read.task].once for read in reads)

        probes = self._primaries.probes
        references = (r for value in self._cluster.outputs.values() for r in value.references)
        is_shown = bool(probes) and any(
            _may_name_primary(r) and not is_for_good(r) for r in references
        )
        return {
            scope: Probe(*its, self._concerned(scope), is_shown) for scope, its in probes.items()
        }

    def _concerned(self, scope: str) -> frozenset[str]:
        def mentions_primary(task: TaskSpec) -> bool:
            in_target = task.target is not None and "role" in task.target.text
            return in_target or any(map(_may_name_primary, task.references()))

        return frozenset(
            task.name
            for task in self._tasks.values()
            if self._placements[task.name].scope == scope or mentions_primary(task)
        )

    def _record(self, task: TaskSpec, rollout: Rollout | None, followed: set[str]) -> TaskRecord:
        wait = self._waits[task.name]
        after = {*wait.needs, *(read.task for read in wait.reads if read.selector != "here")}
        old = self._snapshot.tasks.get(task.name)
        window = min(rollout.windows.values(), default=None) if rollout else None
        if rollout and rollout.quorum:
            window = 1
        elif rollout and old and not rollout.tasks_by_node:
            window = old.window  # It is skipped everywhere, and may yet be torn down.
        # A node that has left is torn down within the pool that it had.
        pools = {n: p for n, p in (old.pools if old else {}).items() if n in self._snapshot.nodes}
        pools |= rollout.pools if rollout else {}
        return TaskRecord(
            task.step,
            len(self._records),
            tuple(sorted(after | followed)),
            self._placements[task.name].scope,
            rollout.name if rollout else "",
            window,
            {node: pool for node, pool in pools.items() if pool},
            "" if task.label == task.name else task.label,
            task.protect,
        )

    def _output(self, expression: Expression) -> Callable[[Results], Value]:
        self._finder.reads(list(expression.references), None)

        def evaluate(results: Results) -> Value:
            tasks = self._scope.tasks(results, None, lambda name: self._finder.find_task(name, ""))
            variables = self._scope.shared(None) | self._scope.provided(results)
            return self._scope.evaluator.evaluate(expression, variables | {"tasks": tasks})

        return evaluate


def _may_name_primary(reference: VariableUse) -> bool:
    return reference.root == "nodes" or not {"primary", "role"}.isdisjoint(reference.path)
