"""Compiles a cluster, given what the state remembers, to a blueprint."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from formup._clusterfile import lint
from formup._clusterfile.applied import refuse_pending_primaries
from formup._clusterfile.context import CompileContext
from formup._clusterfile.format3 import Format3Resolver
from formup._clusterfile.groups import tie_members
from formup._clusterfile.joint import JointResolver, joint_mistakes
from formup._clusterfile.loops import check_loops
from formup._clusterfile.order import order_tasks
from formup._clusterfile.resolver import Resolver
from formup._clusterfile.rollouts import RolloutBuilder
from formup._clusterfile.scope import NOTHING_YET
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.tasks import TaskSpec
from formup._clusterfile.waits import TaskWaits
from formup._expressions.expression import Expression
from formup._expressions.references import OutputRead, VariableUse, may_name_primary
from formup._model.blueprint import Blueprint, Conventions, FetchedPath, Pruning
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import Graph, Key, Results, TaskRecord, Unit, UnitKey
from formup._model.hosts import LOCALHOST
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.rollout import LeaderCheck, Probe, Rollout
from formup._model.rotation import Generated
from formup._model.sequence import Sequence
from formup._model.values import NotYetKnown, Value
from formup._model.work import Digest, Work


def compile_cluster(
    cluster: ClusterSpec,
    snapshot: Snapshot,
    digest: Digest,
    diagnostics: Diagnostics,
    *,
    name: str = "apply",
) -> Blueprint:
    """Return the blueprint of a cluster, and report its mistakes.

    Despite mistakes there is a blueprint, so that planning it can find the rest of them.
    """
    return _Compiler(CompileContext(cluster, snapshot, digest, diagnostics), name).blueprint()


class _Compiler:
    """Turns the placed tasks of a cluster into units, with the edges between them."""

    def __init__(self, context: CompileContext, name: str) -> None:
        self._context = context
        self._tasks = context.cluster.tasks
        self._placements = context.placements
        self._primaries = context.placer.primaries
        self._waits = context.waits
        self._snapshot = snapshot = context.snapshot
        self._action_classes = {type(task.action) for task in self._tasks.values()}
        self._needed = {other for wait in self._waits.values() for other in wait.edges}
        for name in self._needed & context.finder.flat_loops.keys():
            self._needed.update(task.name for task in context.finder.flat_loops[name].runnable())
        self._after_loop = functools.cache(self._loop_barriers)
        self._sequence = Sequence(name)
        self._units: dict[UnitKey, Unit] = {}
        self._is_sorted = True  # until a unit may depend on one that is added after it
        self._barriers: dict[str, list[Key]] = {}  # by task, those for what it needs
        self._common_waits: dict[str, list[Key]] = {}  # by task, if all its nodes have the same
        self._inside = functools.cache(lambda head: frozenset(t.name for t in head.runnable()))
        self._idle: set[UnitKey] = set()
        self._displaced: set[UnitKey] = set()
        self._skipped: dict[str, list[str]] = {}  # by task, the nodes on which `when` is false
        self._records: dict[str, TaskRecord] = {}
        self._of_format_3 = {r.task for r in snapshot.units.values() if not r.spec.is_exact}
        self._fetched: list[FetchedPath] = []
        self._rollouts: dict[str, Rollout] = {}
        self._audits: dict[str, Callable[[str, Results], Work | None]] = {}

    def blueprint(self) -> Blueprint:
        """Add the tasks in their order, and return the result. Call it only once."""
        context, cluster = self._context, self._context.cluster
        lint.check(context)
        check_loops(context)
        if self._snapshot.call:
            refuse_pending_primaries(cluster, context.placer, self._snapshot, context.diagnostics)
        if not cluster.is_lone:
            context.finder.check_derived()
        for task in cluster.all_tasks():
            mistake = context.placer.empty_targets.get(task.name)
            if mistake and not task.loop and not Resolver(task, context).is_never_wanted(None):
                context.diagnostics.add(mistake)
        order = order_tasks(context)
        if order is None:
            # Without any waits there is no cycle, and planning can look for further mistakes.
            order = list(self._tasks)
            self._waits.update({name: TaskWaits() for name in order})
        tasks = (self._tasks[name] for name in order if cluster.has_units_of(name))
        for head, block in itertools.groupby(tasks, lambda t: t.rollout[0] if t.rollout else t):
            self._add_block(head, list(block))
        ranks = {name: rank for rank, name in enumerate(order)}
        tie_members(cluster.all_tasks(), self._units, ranks)
        inventory = cluster.inventory
        nodes = {name: member.node for name, member in inventory.members.items()}
        to_store = Generated() if cluster.procedure else context.scope.param_values.to_store
        task_formers = {name: task.formers for name, task in self._tasks.items() if task.formers}
        return Blueprint(
            graph=Graph(
                (*self._units.values(), *self._sequence.barriers.values()),
                frozenset(key for key in self._idle if key not in self._units),
                is_sorted=self._is_sorted,
            ),
            nodes=nodes,
            tasks=self._records,
            primaries=self._primaries.chosen,
            probes=self._probes(),
            facts_wanted=frozenset(self._primaries.facts_wanted),
            generated=to_store.values,
            rotations=to_store.rotations,
            previous=to_store.previous,
            pruning=Pruning(only_on=frozenset() if cluster.procedure else None),
            outputs={name: self._output(value) for name, value in cluster.outputs.items()},
            secrets=inventory.secrets() | context.scope.param_values.secrets(),
            expected=frozenset(name for name, node in nodes.items() if not node.address),
            roles=inventory.roles,
            rollouts=self._rollouts,
            audits=self._audits,
            fetched=self._fetched,
            at={name: each.work.hosts for name, each in context.hosts.of.items() if each.work},
            locate=context.hosts.locate,
            once=tuple(name for name, task in self._tasks.items() if task.once),
            displaced=frozenset(self._displaced),
            formers=replace(inventory.formers, tasks=task_formers),
            conventions=Conventions(absence=self._explain_absence, unlabelled=self._unlabelled),
        )

    def _unlabelled(self, name: str) -> str:
        """Return a fingerprint's name without the label of whichever task it belongs to."""
        for action in self._action_classes:
            name = action.unlabelled(name)
        return name

    def _explain_absence(self, name: str, node: str) -> str:
        """Say why a task has no unit on a node."""
        if name not in self._tasks:
            return "it is a provider's, and has nothing to do there"
        task, placement = self._tasks[name], self._placements[name]
        if task.item and task.item.nodes is not None and node not in task.item.nodes:
            return f"its 'for_each' has the item '{task.item.key}' only on {fold(task.item.nodes)}"
        if node not in placement.members and not (node == LOCALHOST and placement.nodes):
            given = [f"role {', '.join(role.text for role in task.roles)}"] if task.roles else []
            given += [f"service {task.service}"] if task.service else []
            given += [f"target '{task.target.text}'"] if task.target else []
            selected = fold(placement.nodes) or "no node"
            return f"it is for {' and '.join(given) or 'all nodes'}, which selects {selected}"
        if task.only == ("others" if node == placement.primary else "primary"):
            whom = "the primary" if task.only == "primary" else "all but the primary"
            return f"it is only for {whom}, which is {placement.primary}"
        if task.action.is_joint and (name, LOCALHOST) in self._units:
            return f"it is one run for {fold(self._units[name, LOCALHOST].nodes)}"
        if task.once and placement.sole_host != node:
            return f"it runs once, and that was on {placement.sole_host}"
        return f"its 'when' is false, at {' or '.join(str(each.place) for each in task.when)}"

    def _add_block(self, head: TaskSpec, block: list[TaskSpec]) -> None:
        """Add the units of a task, or of all the tasks of a rollout.

        A node waits for others only before its first unit of the block.
        """
        resolvers: dict[str, Resolver] = {}
        for task in block:
            if task.action.is_joint:
                self._add_joint(JointResolver(task, self._context))
            else:
                kind = Format3Resolver if task.name in self._of_format_3 else Resolver
                resolvers[task.name] = kind(task, self._context)
        keys_by_host: dict[str, list[UnitKey]] = {}
        for resolver in resolvers.values():
            active = self._active(resolver)
            self._context.unit_hosts[resolver.task.name] = tuple(active)
            for host, key in active.items():
                keys_by_host.setdefault(host, []).append(key)
            if resolver.task.action.writes_on_controller:
                self._fetched += (path for host in active for path in resolver.fetched(host))
        rollout = self._rollout(head, keys_by_host)
        if rollout and rollout.quorum in resolvers:
            self._audits[rollout.quorum] = resolvers[rollout.quorum].audited
        self._place_units(head, resolvers, keys_by_host, rollout)
        for name, resolver in resolvers.items():
            followed = self._pass_on_waits(resolver)
            self._records[name] = self._record(resolver.task, rollout, followed)

    def _place_units(
        self,
        head: TaskSpec,
        resolvers: dict[str, Resolver],
        keys_by_host: dict[str, list[UnitKey]],
        rollout: Rollout | None,
    ) -> None:
        """Give each of a block's units its place in its node's order."""
        waiting = {name: each for name, each in resolvers.items() if self._waits[name].are_across}
        keys = {key for own in keys_by_host.values() for key in own} if waiting else set()
        checks = {name: self._leader_check(each) for name, each in resolvers.items()}
        place, units = self._sequence.place, self._units
        for host, own in keys_by_host.items():
            waits = self._entry_waits(waiting, host, own, keys) if waiting else ()
            entry_check = self._entry_leader_check(head, rollout, host) if rollout else None
            for key in own:
                resolver, check = resolvers[key[0]], checks[key[0]]
                after = place(key, host, resolver.task.step, waits)
                is_sole = resolver.task.only == "primary"
                units[key] = Unit(key, after, resolver, host, rollout, check, entry_check, is_sole)
                waits = ()

    def _entry_waits(
        self, waiting: dict[str, Resolver], host: str, own: list[UnitKey], block: set[UnitKey]
    ) -> tuple[Key, ...]:
        """Return what a node waits for before its `own` units of a block, which are in order."""
        waits: list[Key] = []
        here = set(own)
        for task, _ in own:
            for key in self._waits_across(waiting[task], host) if task in waiting else ():
                if self._exists(key):
                    waits.append(key)
                elif key in block and key not in here:
                    waits.append(key)
                    self._is_sorted = False
        return tuple(waits)

    def _add_joint(self, resolver: JointResolver) -> None:
        """Add a joint task's one unit, which takes the place of a unit on each of its nodes."""
        task, placement, key = resolver.task, resolver.placement, (resolver.task.name, LOCALHOST)
        for mistake in joint_mistakes(task, self._snapshot):
            self._context.diagnostics.add(mistake)
        for node in placement.nodes:
            if task.only in (None, "primary" if node == placement.primary else "others"):
                if resolver.is_never_wanted(node):
                    self._skipped.setdefault(task.name, []).append(node)
                else:
                    resolver.nodes += (node,)
        if nodes := resolver.nodes:
            waits = (wait for node in nodes for wait in self._waits_across(resolver, node))
            after = self._sequence.place_joint(key, nodes, task.step, filter(self._exists, waits))
            self._units[key] = Unit(key, after, resolver, LOCALHOST, nodes=nodes)
        if placement.nodes or task.once:
            self._idle.add(key)
        self._records[task.name] = self._record(task, None, self._pass_on_waits(resolver))

    def _exists(self, key: Key) -> bool:
        """Return whether a key is a barrier's, or that of a unit that has been added."""
        return isinstance(key, str) or key in self._units

    def _pass_on_waits(self, resolver: Resolver) -> set[str]:
        """Hand the waits of a task's skipped units on. Return the tasks that they would follow."""
        name = resolver.task.name
        if name not in self._needed:
            return set()
        if len(resolver.placement.nodes) <= (1 if resolver.task.only == "others" else 0):
            awaited = self._waits[name].needs
            self._sequence.skip(name, None, map(self._sequence.whole, awaited))
            for loop in self._waits[name].loops:
                self._sequence.skip(name, None, self._after_loop(loop))
        followed = set()
        for node in self._skipped.get(name, ()):
            waits = filter(self._exists, self._waits_across(resolver, node))
            if latest := self._sequence.skip(name, node, waits):
                followed.add(latest[0])
        return followed - {name}

    def _active(self, resolver: Resolver) -> dict[str, UnitKey]:
        """Return the key of each unit that may run, by its host, and note the rest as idle."""
        task, placement, name = resolver.task, resolver.placement, resolver.task.name
        if not (task.only or task.when or placement.sole_host):
            return {node: (name, node) for node in placement.nodes}
        active = {}
        for node in placement.nodes:
            is_primary = node == placement.primary
            key = (name, placement.sole_host if placement.sole_host and is_primary else node)
            if task.only not in (None, "primary" if is_primary else "others"):
                self._idle.add(key)
                if key in self._snapshot.units and not task.once:
                    self._displaced.add(key)
            elif task.when and resolver.is_never_wanted(node):
                self._idle.add(key)
                self._skipped.setdefault(name, []).append(node)
            else:
                active[node] = key
                # Its watchers on the node where it has run have no edge to its new host.
                self._is_sorted &= key[1] == node
        if task.once and placement.sole_host:
            # It stays done for as long as the task is in the file.
            self._idle.add((name, placement.sole_host))
        return active

    def _waits_across(self, resolver: Resolver, node: str) -> list[Key]:
        """Return the keys that a unit waits for by `needs` and by the outputs that it reads."""
        name = resolver.task.name
        if name in self._common_waits:
            return self._common_waits[name]
        keys = list(self._find_waits(resolver, node))
        if not any(r.selector == "here" or callable(r.node) for r in self._waits[name].reads):
            self._common_waits[name] = keys
        return keys

    def _find_waits(self, resolver: Resolver, node: str) -> Iterator[Key]:
        wait, task = self._waits[resolver.task.name], resolver.task
        inside = self._inside(task.rollout[0]) if task.rollout else frozenset()
        if task.name not in self._barriers:
            self._barriers[task.name] = self._sequence.wholes(
                [o for o in wait.needs if o not in inside]
            )
        yield from self._barriers[task.name]
        yield from (key for loop in wait.loops for key in self._after_loop(loop))
        for read in wait.reads:
            source = self._node_read(read, resolver, node)
            if read.task not in inside:
                yield self._sequence.whole(read.task) if source is None else (read.task, source)
            elif source is not None and self._may_wait_inside(read, task):
                yield (read.task, source)
            elif self._placements[read.task].sole_host:
                self._is_sorted = False  # It reads another node's unit, with no edge to that.

    def _may_wait_inside(self, read: OutputRead, task: TaskSpec) -> bool:
        """Return whether a member of a rollout waits for the primary's unit of another member.

        A `once` task is the primary's however it is read. It is awaited only if its node goes
        first, since that node would otherwise wait for the others in turn.
        """
        if read.selector == "primary":
            return True
        assert task.rollout
        (head, fields), theirs = task.rollout, self._placements[read.task]
        is_on_primary = theirs.sole_host and theirs.primary == self._placements[head.name].primary
        return bool(is_on_primary) and fields.get("primary") == "first"

    def _loop_barriers(self, name: str) -> list[Key]:
        """Return barriers after all items of a loop."""
        loop = self._context.finder.flat_loops[name]
        return self._sequence.wholes([task.name for task in loop.runnable()])

    def _node_read(self, read: OutputRead, resolver: Resolver, node: str) -> str | None:
        """Return the node whose outputs are read, if there is just one and it is known now."""
        theirs = self._placements[read.task]
        if theirs.sole_host or read.selector in ("here", "primary"):
            return theirs.sole_host or (node if read.selector == "here" else theirs.primary or "")
        if not callable(read.node):
            return read.node
        subscript = Expression(read.place, read.node, per_node=True)
        try:
            data = resolver.unit(node, NOTHING_YET).evaluate(subscript).data
            return str(data["name"] if isinstance(data, dict) else data)
        except (InputError, NotYetKnown, KeyError):
            return None

    def _rollout(self, head: TaskSpec, keys_by_host: dict[str, list[UnitKey]]) -> Rollout | None:
        if not head.rollout:
            return None
        task_of = operator.itemgetter(0)
        tasks_by_node = {host: tuple(map(task_of, keys)) for host, keys in keys_by_host.items()}
        rollout = RolloutBuilder(head, head.rollout[1], self._context).build(tasks_by_node)
        self._rollouts[rollout.name] = rollout
        return rollout

    def _leader_check(self, resolver: Resolver) -> LeaderCheck | None:
        """Return what a unit with `only` takes for granted, if a probe finds the primary."""
        scope, only = resolver.placement.scope, resolver.task.only
        if resolver.task.once and self._snapshot.call:
            return LeaderCheck(scope, leads=True, pins=True)
        if not (only and scope in self._primaries.probes):
            return None
        return LeaderCheck(scope, leads=only == "primary")

    def _entry_leader_check(
        self, head: TaskSpec, rollout: Rollout, host: str
    ) -> LeaderCheck | None:
        """Return what a node takes for granted as it enters a rollout that is ordered by the
        leader.

        Once the leader has had its turn another may lead, so the nodes after it check nothing.
        """
        scope = self._placements[head.name].scope
        if not (rollout.order and scope in self._primaries.probes):
            return None
        if rollout.order == "first":
            return LeaderCheck(scope, leads=True) if host == rollout.primary else None
        return LeaderCheck(scope, leads=False) if host != rollout.primary else None

    def _probes(self) -> dict[str, Probe]:
        probes = self._primaries.probes
        uses = (use for value in self._context.cluster.outputs.values() for use in value.references)
        is_shown = bool(probes) and any(map(self._follows_leader, uses))
        return {
            scope: Probe(nodes, job, tasks=self._tasks_concerned(scope), is_shown=is_shown)
            for scope, (nodes, job) in probes.items()
        }

    def _follows_leader(self, use: VariableUse, task: TaskSpec | None = None) -> bool:
        """Return whether what a task or an output of the stack reads may depend on who leads."""
        if not may_name_primary(use):
            return False
        reads = self._context.finder.reads([use], task) if use.root == "tasks" else []
        # What has run once has its outputs where it ran, whoever leads.
        return not (reads and all(self._tasks[read.task].once for read in reads))

    def _tasks_concerned(self, scope: str) -> frozenset[str]:
        """Return the tasks that may depend on who leads a scope."""

        def is_concerned(task: TaskSpec) -> bool:
            placement = self._placements[task.name]
            if task.target is not None and "role" in task.target.text:
                return True
            if placement.is_pinned:
                return any(self._follows_leader(use, task) for use in task.references())
            return placement.scope == scope or any(map(may_name_primary, task.references()))

        return frozenset(task.name for task in self._tasks.values() if is_concerned(task))

    def _record(self, task: TaskSpec, rollout: Rollout | None, followed: set[str]) -> TaskRecord:
        wait = self._waits[task.name]
        after = {
            *wait.needs,
            *wait.loops,
            *(read.task for read in wait.reads if read.selector != "here"),
        }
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
            step=task.step,
            rank=len(self._records),
            after=tuple(sorted(after | followed)),
            scope=self._placements[task.name].scope,
            rollout=rollout.name if rollout else "",
            window=window,
            pools={node: pool for node, pool in pools.items() if pool},
            label="" if task.label == task.name else task.label,
            protect=task.protect,
            loop=task.item.loop if task.item else "",
            keys=task.item.keys if task.item else (),
        )

    def _output(self, expression: Expression) -> Callable[[Results], Value]:
        scope, finder = self._context.scope, self._context.finder
        finder.reads(expression.references, None)
        service, within = finder.home_of_outputs

        def evaluate(results: Results) -> Value:
            tasks = scope.tasks(results, None, finder.task_finder(within))
            variables = scope.shared(service) | scope.varying(results) | {"tasks": tasks}
            return scope.evaluator.evaluate(expression, variables)

        return evaluate
