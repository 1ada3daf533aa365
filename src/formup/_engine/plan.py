"""Works out what an apply would do, from the blueprint and the state alone."""

import functools
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.decide import Decision, Intent, decide, decide_removal
from formup._engine.elsewhere import routes
from formup._engine.groups import forecast_around
from formup._engine.idle import Idleness
from formup._engine.joint import coverage
from formup._engine.partial import Reachability, chosen_by
from formup._engine.removal.endings import Ending, Endings
from formup._engine.removal.once import guards_once, takes_whole_stack
from formup._engine.removal.order import with_removals
from formup._engine.removal.replacements import REPLACED, mended, retired
from formup._engine.removal.teardown import is_owed, teardown_host
from formup._engine.removal.withdrawals import REPLACE_THE_HEIR, unready_heirs
from formup._engine.results import StoredResults
from formup._engine.walk import Walk
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic, suggest
from formup._model.errors import InputError
from formup._model.facts import are_whole
from formup._model.graph import (
    Barrier,
    Expansion,
    Key,
    Removal,
    TaskRecord,
    Unit,
    UnitKey,
    Vertex,
    is_within,
    tasks_named,
)
from formup._model.hosts import LOCALHOST, HostKind, is_departed, original_name
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.rollout import OF_A_TEARDOWN, Rollout
from formup._model.values import NotYetKnown
from formup._model.work import Job, Node, Work


class Plan(Struct):
    """What a run would do. `units` has a decision for each unit that would or might run."""

    blueprint: Blueprint
    intent: Intent
    units: dict[UnitKey, Decision] = {}  # an expansion that has to wait is under its placeholder
    unchanged: int = 0
    tasks: dict[str, TaskRecord] = {}  # of the expansions that could be looked into
    hosts: dict[str, set[str]] = {}  # the nodes to reach, and whom to become there
    facts_wanted: set[str] = set()  # the nodes whose facts it reads
    rollouts: dict[Rollout, set[str]] = {}  # the nodes that have work in each
    left_out: set[UnitKey] = set()  # they have work, which a partial run does not do
    waived: set[UnitKey] = set()  # those of them that nobody waits for
    cut_off: set[Key] = set()  # the others, and all that waits for those
    overtaking: set[UnitKey] = set()  # they do not wait for a teardown on their node, as they would
    at: dict[UnitKey, tuple[str, ...]] = {}  # the hosts that do the work of the units with `at`
    joint: dict[UnitKey, tuple[str, ...]] = {}  # the nodes that each joint unit runs for
    joint_jobs: dict[UnitKey, Job] = {}  # of those that are to start, as far as they are known
    owing: set[UnitKey] = set()  # they have such a host or node, which the run goes without
    scopes: set[str] = set()  # those whose primary is such a host
    rerouted: list[str] = []  # their entry has changed, and may lead to another machine or user
    endings: list[Ending] = []  # those without consent
    errors: list[Diagnostic] = []
    vertices: tuple[Vertex, ...] = ()  # with removals, and with what expansions are known to hold
    skipped: set[UnitKey] = set()
    # No unit runs, and no record needs bringing up to date. So a run need not walk the graph again.
    is_idle: bool = False

    def shown_as(self, task: str, action: str) -> str:
        """Return the name under which a task's units, or their teardowns, are shown together."""
        family = self.blueprint.conventions.family(task)
        return family + OF_A_TEARDOWN if action == "delete" else family

    def node(self, name: str, snapshot: Snapshot) -> Node:
        """Return a host as the file has it or, once it has left, as the state remembers it."""
        return self.blueprint.nodes.get(name) or snapshot.node(name)

    def keys_in(self, rollout: Rollout, node: str) -> list[UnitKey]:
        """Return a node's units in a rollout, in order."""
        return [(task, node) for task in rollout.tasks_by_node[node]]

    def leaves_out(self, rollout: Rollout, node: str) -> bool:
        """Return whether the node does not get through the rollout in this run, come what may."""
        keys = self.keys_in(rollout, node)
        is_waived = not self.waived.isdisjoint(keys)
        return is_waived or not (self.intent.covers(node) and self.cut_off.isdisjoint(keys))


def make_plan(blueprint: Blueprint, snapshot: Snapshot, intent: Intent) -> Plan:
    """Return what applying a blueprint to a snapshot would do. It changes nothing.

    Which units run around others, and which ones `--task` takes, shows only at the end of a walk
    through the graph. So it may take several.
    """
    around: dict[UnitKey, Decision] = {}
    chosen: set[Key] | None = None
    while True:
        planner = _Planner(blueprint, snapshot, intent, around, chosen)
        plan = planner.plan()
        due = ChainMap(plan.units, planner.left_out)
        more = {
            key: decision
            for key, decision in forecast_around(plan.vertices, due, snapshot, intent).items()
            if key not in around or (around[key].action, decision.action) == ("maybe", "update")
        }
        if more:
            around |= more
        elif intent.tasks and chosen is None:
            chosen, unknown = _choose(plan)
            if unknown:
                return replace(plan, errors=[*plan.errors, *unknown])
        else:
            return plan


def _choose(plan: Plan) -> tuple[set[Key], list[Diagnostic]]:
    """Return the vertices that `--task` takes, and an error for each name that matches nothing."""
    known = dict.fromkeys([*plan.blueprint.tasks, *plan.tasks])
    known |= dict.fromkeys(v.key for v in plan.vertices if isinstance(v, Expansion))
    named = {each: tasks_named(each, known, plan.blueprint.tasks) for each in plan.intent.tasks}
    unknown = [
        Diagnostic(f"--task: there is no task '{pattern}'", None, suggest(pattern, known))
        for pattern, tasks in named.items()
        if not tasks
    ]
    covered = [
        vertex.key
        for vertex in plan.vertices
        if isinstance(vertex, Expansion)
        or (isinstance(vertex, Unit) and plan.intent.reaches(vertex))
    ]
    tasks = {task for found in named.values() for task in found}
    return chosen_by(tasks, plan.vertices, covered), unknown


class _Planner:
    """One walk through the graph, which decides for each unit and runs nothing."""

    def __init__(
        self,
        blueprint: Blueprint,
        snapshot: Snapshot,
        intent: Intent,
        around: Mapping[UnitKey, Decision],
        chosen: Collection[Key] | None,
    ) -> None:
        """`around` has the units that run around others, and `chosen` all that `--task` takes."""
        self.left_out: dict[UnitKey, Decision] = {}
        self._around = around
        self._chosen = chosen
        self._intent = intent
        self._blueprint = blueprint
        self._snapshot = snapshot
        self._plan = Plan(blueprint, intent, facts_wanted=set(blueprint.facts_wanted))
        self._results = StoredResults(snapshot, blueprint.graph.idle, intent.without)
        self._vertices = with_removals(blueprint.graph, blueprint, snapshot)
        self._sure_to_change: set[UnitKey] = set()
        self._removed: list[UnitKey] = []
        self._wanted: set[frozenset[str]] = set()
        self._errors: dict[Diagnostic, list[str]] = {}
        self._idleness = Idleness(snapshot, intent)
        self._is_partial = intent.is_partial

    def plan(self) -> Plan:
        """Walk the graph once, and return what would happen. Mistakes are in the plan's errors."""
        plan, intent = self._plan, self._intent
        self._visit_all()
        plan.vertices, plan.skipped = self._vertices, self._results.skipped
        plan.is_idle = self._idleness.holds and not (plan.units or self._errors)
        self._find_rerouted()
        covers = intent.covers if intent.prunes else lambda node: False
        endings = Endings(self._blueprint, self._snapshot, intent.consent, covers)
        plan.endings = endings.of_removals(self._removed)
        self._add_open_attempts()
        if intent.is_partial and not intent.is_adoption:
            self._refuse_vain_waits()
        if not self.left_out:  # A run that leaves something out stores no outputs.
            self._try_outputs()
        left_out, facts = intent.without & plan.facts_wanted, self._snapshot.facts
        if unasked := {node for node in left_out if not are_whole(facts.get(node))}:
            message = f"--without: this needs facts of {fold(unasked)}, which were never gathered"
            self._refuse([Diagnostic(message, None, "declare them under that node's 'facts'")])
        plan.facts_wanted -= self._blueprint.expected
        plan.errors = [
            replace(error, message=f"{error.message} (on {fold(set(nodes))})") if nodes else error
            for error, nodes in self._errors.items()
        ]
        return plan

    @functools.cached_property
    def _walk(self) -> Walk:
        return Walk(self._vertices)

    def _visit_all(self) -> None:
        """Deal with each vertex, after all that it waits for."""
        graph = self._blueprint.graph
        has_removals = self._vertices is not graph.vertices
        if graph.is_sorted and not has_removals:
            for unit in graph.vertices:
                if isinstance(unit, Unit):
                    self._visit(unit)
            return
        while vertex := self._walk.take():
            if isinstance(vertex, Unit):
                self._visit(vertex)
            else:
                self._idleness.rule_out()
                if isinstance(vertex, Expansion):
                    self._expand(vertex)
                    continue
                self._remove(vertex)
            self._walk.done(vertex.key)

    def _add_open_attempts(self) -> None:
        """Show what an earlier run has left open, in place of any decision for those units."""
        for key, attempt in self._snapshot.open_attempts.items():
            reason = "started by an earlier run; its result is collected first"
            if not HostKind.of(attempt.host).has_journal:
                reason = "an earlier run was cut short in it"
            self._plan.units.pop(key, None)
            units = self._plan.units if self._intent.collects(attempt) else self.left_out
            units[key] = Decision(attempt.action, reason)
            if attempt.job.visit:
                self._plan.at[key] = (attempt.host,)
                self._refuse(routes.out_of_sight(attempt, self._intent))
            if attempt.job.nodes:
                self._plan.joint[key] = tuple(attempt.job.nodes)
                self._plan.joint_jobs.pop(key, None)

    def _try_outputs(self) -> None:
        """Find the mistakes in the stack's outputs, and the facts that they read."""
        for output in self._blueprint.outputs.values():
            try:
                output(self._results)
            except NotYetKnown as unknown:
                self._plan.facts_wanted |= unknown.facts_of
            except InputError as error:
                self._refuse(error.diagnostics)

    def _find_rerouted(self) -> None:
        """Note the known machines that have a new login or a new name, and so must be reached."""
        renamed = set(self._snapshot.move.nodes.values())
        for name, node in self._blueprint.nodes.items():
            known = self._snapshot.nodes.get(name)
            is_known = known and known.machine and self._plan.intent.covers(name)
            if known and is_known and (known.node.login != node.login or name in renamed):
                self._plan.rerouted.append(name)
                self._need(name, None)

    def _refuse_vain_waits(self) -> None:
        """Refuse a partial run in which a unit would wait in vain."""
        plan, intent = self._plan, self._intent
        option = "--without" if intent.without else "--task"
        if intent.limit is not None:
            option = "--limit"
        if self._blueprint.provision_stage:
            message = "which nodes there are depends on machines that have yet to be made"
            self._refuse([Diagnostic(f"{option}: {message}", None, f"apply without {option}")])
            return
        for vertex in self._vertices:
            if isinstance(vertex, Expansion) and option != "--task":
                message = f"{option}: where {vertex.key} runs depends on what has yet to run"
                self._refuse([Diagnostic(message, None, f"apply without {option}")])
        plan.left_out = set(self.left_out)
        plan.waived &= plan.left_out
        if heirs := unready_heirs(
            (node for _, node in plan.waived), self._blueprint, self._snapshot
        ):
            message = f"--without: {fold(heirs)} is not set up, and is to take over from others"
            self._refuse([Diagnostic(message, None, REPLACE_THE_HEIR)])
        reach = Reachability(self._vertices, plan.left_out - plan.waived)
        plan.cut_off = reach.cut_off()
        outside = {k for k in plan.left_out if not (intent.covers(k[1]) or k[1] in intent.without)}
        for task, other, hosts in reach.unmet(plan.units, outside):
            joint = self._walk.vertex((other, LOCALHOST))
            nodes = set(joint.nodes) if isinstance(joint, Unit) else hosts
            message = f"{task} waits for {other} on {fold(nodes)}, which has yet to run"
            if any((other, host) in outside for host in hosts):
                listed = ",".join(sorted(original_name(node) for node in nodes))
                waive = Command("to go on without that", ("--without", f"L@{listed}"))
                remedy = "widen the limit, or apply that part first"
                self._refuse([Diagnostic(f"--limit: {message}", None, remedy, commands=(waive,))])
            else:
                message = f"--without: {message}, and no other node does that for it"
                remedy, forget = "apply once that node is back", remedies.forget(nodes)
                self._refuse([Diagnostic(message, None, remedy, commands=forget)])

    def _takes(self, vertex: Unit | Removal) -> bool:
        """Return whether the run does a vertex's work. If nobody waits for it, waive it."""
        intent = self._intent
        if not self._is_partial:
            return True
        is_sole, host = isinstance(vertex, Unit) and vertex.is_sole, vertex.host
        if isinstance(vertex, Removal):
            if not intent.prunes or host in intent.without or self._is_spared(vertex):
                self._plan.waived.add(vertex.key)
                return False
            record = self._snapshot.units[vertex.key]
            route = routes.route_of_teardown(record, self._blueprint, self._snapshot, intent)
            if route and route.owed and not route.hosts and not self._has_probe(route):
                self._plan.waived.add(vertex.key)
                return False
            survivor = teardown_host(record, self._blueprint, self._snapshot)
            return intent.covers(host) and survivor not in intent.without
        if intent.without.issuperset(vertex.nodes or [host]) and not is_sole:
            self._plan.waived.add(vertex.key)
        return intent.reaches(vertex) and (self._chosen is None or vertex.key in self._chosen)

    def _is_spared(self, vertex: Removal) -> bool:
        """Return whether it is the record of a `once` task, and only a part is destroyed."""
        is_at_stake = self._blueprint.is_empty and guards_once(self._snapshot.units[vertex.key])
        return is_at_stake and not takes_whole_stack(self._snapshot, self._intent.covers)

    def _expand(self, vertex: Expansion) -> None:
        """Walk into an expansion, or plan its placeholder if it cannot be expanded yet."""
        try:
            graph = vertex.expand(self._results)
        except NotYetKnown as unknown:
            is_taken = self._chosen is None or vertex.key in self._chosen
            units = self._plan.units if is_taken else self.left_out
            units[vertex.placeholder] = _undecided(unknown)
            self._want(unknown.facts_of if is_taken else frozenset())
            self._results.pending.add(vertex.placeholder)
        except InputError as error:
            self._refuse(error.diagnostics)
        else:
            subgraph = with_removals(graph, self._blueprint, self._snapshot, vertex.key)
            self._results.skipped |= graph.idle
            self._walk.expand(vertex, subgraph)
            self._plan.tasks |= graph.tasks
            self._flatten(vertex, subgraph)
            return
        inside = (key for key in self._snapshot.units if is_within(key[0], vertex.key))
        self._results.pending.update(inside)
        self._walk.done(vertex.key)

    def _flatten(self, expansion: Expansion, subgraph: tuple[Vertex, ...]) -> None:
        """Put an expansion's subgraph in its place among the plan's vertices."""
        inner = [replace(vertex, after=(*vertex.after, *expansion.after)) for vertex in subgraph]
        end = Barrier(expansion.key, (*expansion.after, *(vertex.key for vertex in inner)))
        self._vertices = (*(v for v in self._vertices if v.key != expansion.key), *inner, end)

    def _remove(self, vertex: Removal) -> None:
        """Plan a teardown."""
        stored, is_taken = self._snapshot.units[vertex.key], self._takes(vertex)
        record = mended(stored, self._walk, self._results)
        if record.spec.teardown != stored.spec.teardown:
            vertex = replace(vertex, reason=f"{vertex.reason}, and its failed teardown is dropped")
        if HostKind.of(record.node).holds_resources and not record.spec.teardown:
            return  # Nothing is deleted, so the plan must not say so.
        decision = decide_removal(record, vertex.reason, self._plan.intent)
        (self._plan.units if is_taken else self.left_out)[vertex.key] = decision
        if is_taken and vertex.rollout:
            self._plan.rollouts.setdefault(vertex.rollout, set()).add(vertex.host)
        if not self._is_spared(vertex):
            self._removed.append(vertex.key)
        runs = is_taken and decision.action == "delete"
        if runs and record.spec.teardown and is_owed(record, self._blueprint, self._snapshot):
            route = routes.route_of_teardown(record, self._blueprint, self._snapshot, self._intent)
            if route:
                self._need_hosts(vertex.key, route)
            else:
                host = teardown_host(record, self._blueprint, self._snapshot)
                self._need(host, record.spec.teardown.job.user)

    def _visit(self, vertex: Unit) -> None:
        """Resolve a unit's work as far as that is known, and decide whether it runs."""
        key, node, is_taken = vertex.key, vertex.host, not self._is_partial or self._takes(vertex)
        is_waived = self._is_partial and key in self._plan.waived
        try:
            work = vertex.resolve(node, self._results)
        except NotYetKnown as unknown:
            self._expect(vertex, _undecided(unknown), None, is_taken=is_taken)
            self._want(unknown.facts_of if is_taken else frozenset())
            return
        except InputError as error:
            if is_waived:  # It may lack no more than an output of its own node.
                self.left_out[key] = Decision("maybe", "may run")
            else:
                self._refuse(error.diagnostics, "" if vertex.nodes else node)
                self._results.pending.add(key)
            return
        if work is None:
            self._results.skipped.add(key)
            return
        if work.unknown and is_taken:
            self._want(work.unknown.facts_of)
        decision = decide(vertex, work, self._snapshot, self._intent)
        if decision is None or decision.action == "maybe":
            decision = self._follow_planned(vertex, work, decision)
        if decision:
            self._expect(vertex, decision, work, is_taken=is_taken)
            if work.always_changes and decision.action in ("create", "update") and not is_waived:
                self._sure_to_change.add(key)
        elif self._snapshot.open_attempts and key in self._snapshot.open_attempts:
            if not is_waived:
                self._results.pending.add(key)
        else:
            self._rest(vertex, work, is_taken=is_taken)

    def _rest(self, unit: Unit, work: Work, *, is_taken: bool) -> None:
        """Note that a unit does not run."""
        record = self._snapshot.units.get(unit.key)
        if (work.at or unit.nodes) and routes.owed_hosts(unit, work, self._snapshot):
            self._plan.owing.add(unit.key)
        elif is_taken and not work.is_transient:
            self._plan.unchanged += 1
        if record is None:
            self._results.skipped.add(unit.key)
        if not self._plan.units:
            self._idleness.note_resting(record, work)

    def _expect(self, unit: Unit, decision: Decision, work: Work | None, *, is_taken: bool) -> None:
        """Note that a unit will or may run: its outputs are pending, and its host is needed."""
        key, waived = unit.key, self._plan.waived
        if not (waived and key in waived):
            self._results.pending.add(key)
        if not is_taken:
            self.left_out[key] = decision
            return
        record = self._snapshot.units.get(key)
        if record and decision.action == "create" and (old := retired(record)):
            self._plan.units[old.key] = Decision("delete", REPLACED)
        self._plan.units[key] = decision
        if unit.rollout:
            self._plan.rollouts.setdefault(unit.rollout, set()).add(unit.host)
        if unit.nodes:
            self._need_nodes(unit, work)
        if not (work and work.at and self._need_route(unit, work, decision)):
            self._need(unit.host, work.job.user if work else None)
        if waived:
            for awaited in waived.intersection(unit.after):
                if isinstance(teardown := self._walk.vertex(awaited), Removal):
                    self._overtake(unit, teardown)

    def _need_route(self, unit: Unit, work: Work, decision: Decision) -> bool:
        """Note the hosts of a unit with `at`. Return whether it has a route to them."""
        route = routes.route_of_unit(unit, work, decision, self._snapshot, self._intent)
        if route:
            self._need_hosts(unit.key, route)
            if not self._has_probe(route):
                self._refuse(routes.indispensable(route, unit, work))
        return bool(route)

    def _overtake(self, unit: Unit, teardown: Removal) -> None:
        """Deal with a unit that would run ahead of a teardown which a partial run leaves out."""
        if is_departed(teardown.host):
            # It would take the new machine for the old, and remove a live member.
            message = f"{teardown.key[0]} has yet to be torn down for the old "
            old = original_name(teardown.host)
            message += f"{old}, which must come before anything runs on "
            message += "the new one" if old == unit.host else unit.host
            remedy = "apply without --task, and with that task's primary"
            self._refuse([Diagnostic(message, None, remedy)])
        elif not self._intent.prunes:
            self._plan.overtaking.add(unit.key)

    def _follow_planned(self, unit: Unit, work: Work, decision: Decision | None) -> Decision | None:
        """Decide anew for a unit that is not sure to run, from the other units that are planned."""
        key = unit.key
        if not work.once:
            for task, host in self._pending_watched(unit, work) if work.watch else ():
                if (task, host) in self._sure_to_change:
                    return Decision("update", f"it watches {task}, which runs")
                decision = Decision("maybe", f"may run: if {task} changes something")
            around = self._around.get(key) if unit.around else None
            if around and (decision is None or around.action == "update"):
                return around
        if decision is None and (work.at or unit.nodes):
            return routes.catching_up(unit, work, self._snapshot, self._intent)
        return decision

    def _pending_watched(self, unit: Unit, work: Work) -> Iterator[UnitKey]:
        """Yield the watched units that may run. A joint one counts only if it shares a node."""
        own = work.job.nodes or [unit.key[1]]
        for key in filter(self._results.pending.__contains__, work.watched_keys(unit.key[1])):
            joint = self._walk.vertex(key) if key[1] == LOCALHOST else None
            if not (isinstance(joint, Unit) and joint.nodes) or any(n in joint.nodes for n in own):
                yield key

    def _want(self, facts_of: frozenset[str]) -> None:
        """Note that the plan needs these nodes' facts. Many units may name the same large set."""
        if facts_of not in self._wanted:
            self._wanted.add(facts_of)
            self._plan.facts_wanted |= facts_of

    def _has_probe(self, route: routes.Route) -> bool:
        """Return whether a route leads to a live leader, which may prove to be another host."""
        return route.at.scope in self._blueprint.probes

    def _need_hosts(self, key: UnitKey, route: routes.Route) -> None:
        """Note the hosts that do the work of a unit with `at`."""
        self._plan.at[key] = tuple(route.hosts)
        self._plan.scopes.add(route.at.scope)
        if route.owed:
            self._plan.owing.add(key)
        for host, become in route.hosts.items():
            self._need(host, become)

    def _need_nodes(self, unit: Unit, work: Work | None) -> None:
        """Note the nodes that a joint unit runs for, or may."""
        nodes = work.job.nodes if work else dict.fromkeys(unit.nodes, "")
        self._plan.joint[unit.key] = tuple(filter(self._intent.covers, nodes))
        for node in self._plan.joint[unit.key]:
            self._need(node, nodes[node])
        if len(self._plan.joint[unit.key]) < len(nodes):
            self._plan.owing.add(unit.key)
        if work and not self._intent.is_adoption:
            self._plan.joint_jobs[unit.key] = work.job
            self._refuse(coverage.refusals(unit, work, self._intent))

    def _need(self, node: str, user: str | None) -> None:
        """Note that the run has to reach a node, and to become that user there."""
        if node in self._blueprint.expected:
            return
        if node not in self._plan.hosts:
            self._plan.hosts[node] = set()
        if user:
            self._plan.hosts[node].add(user)

    def _refuse(self, diagnostics: Iterable[Diagnostic], node: str = "") -> None:
        """Collect errors. One that many nodes share is reported once, with their names."""
        for diagnostic in diagnostics:
            nodes = self._errors.setdefault(diagnostic, [])
            if node:
                nodes.append(node)


def _undecided(unknown: NotYetKnown) -> Decision:
    return Decision("maybe", f"may run: it depends on {unknown.reason}")
