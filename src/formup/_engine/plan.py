"""Works out what an apply would do, from the blueprint and the state alone."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.decide import Decision, Intent, decide, decide_removal
from formup._engine.endings import Ending, Endings
from formup._engine.limit import unmet
from formup._engine.removals import with_removals
from formup._engine.replacements import successor
from formup._engine.results import StoredResults
from formup._engine.teardown import is_owed, teardown_host
from formup._engine.walk import Walk
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError
from formup._model.graph import Barrier, Expansion, Removal, Unit, UnitKey, Vertex, is_within
from formup._model.names import fold
from formup._model.providing import provider_at
from formup._model.records import Snapshot, TaskRecord
from formup._model.values import NotYetKnown
from formup._model.work import Node, Work


class Plan(Struct):
    blueprint: Blueprint
    intent: Intent
    units: dict[UnitKey, Decision] = {}  # an expansion that has to wait has the node ""
    unchanged: int = 0
    tasks: dict[str, TaskRecord] = {}  # of the expansions that could be looked into
    hosts: dict[str, set[str]] = {}  # the nodes to reach, and whom to become there
    facts_wanted: set[str] = set()
    left_out: set[UnitKey] = set()  # they have work, but are outside the limit
    rerouted: list[str] = []  # their entry has changed, and may lead to another machine or user
    endings: list[Ending] = []  # those without consent
    errors: list[Diagnostic] = []
    vertices: tuple[Vertex, ...] = ()  # with removals, and with what expansions are known to hold
    skipped: set[UnitKey] = set()

    def shown_as(self, task: str, action: str) -> str:
        return self.blueprint.family(task) + " (teardown)" * (action == "delete")

    def node(self, name: str, snapshot: Snapshot) -> Node:
        """As the file has it or, once it has left, as the state remembers it."""
        return self.blueprint.nodes.get(name) or snapshot.node(name)


def make_plan(blueprint: Blueprint, snapshot: Snapshot, intent: Intent) -> Plan:
    return _Planner(blueprint, snapshot, intent).plan()


class _Planner:
    def __init__(self, blueprint: Blueprint, snapshot: Snapshot, intent: Intent) -> None:
        self._blueprint = blueprint
        self._snapshot = snapshot
        self._plan = Plan(blueprint, intent, facts_wanted=set(blueprint.facts_wanted))
        self._results = StoredResults(snapshot, blueprint.graph.idle)
        self._vertices = with_removals(blueprint.graph, blueprint, snapshot)
        self._walk = Walk(self._vertices)
        self._sure_to_change: set[UnitKey] = set()
        self._removed: list[UnitKey] = []
        self._wanted: set[frozenset[str]] = set()
        self._errors: dict[Diagnostic, list[str]] = {}

    def plan(self) -> Plan:
        while vertex := self._walk.take():
            if isinstance(vertex, Expansion):
                self._expand(vertex)
                continue
            if isinstance(vertex, Removal):
                self._remove(vertex)
            else:
                self._visit(vertex)
            self._walk.done(vertex.key)
        self._plan.vertices, self._plan.skipped = self._vertices, self._results.skipped
        self._find_rerouted()
        intent = self._plan.intent
        endings = Endings(self._blueprint, self._snapshot, intent.consent, intent.limit)
        self._plan.endings = endings.of_removals(self._removed)
        if self._plan.intent.limit is not None:
            self._apply_limit()
        for key, attempt in self._snapshot.open_attempts.items():
            reason = "started by an earlier run; its result is collected first"
            if provider_at(attempt.host):
                reason = "an earlier run was cut short in it"
            self._plan.units[key] = Decision(attempt.action, reason)
        for output in self._blueprint.outputs.values():
            try:
                output(self._results)
            except NotYetKnown as unknown:
                self._plan.facts_wanted |= unknown.facts_of
            except InputError as error:
                self._refuse(error.diagnostics)
        self._plan.facts_wanted -= self._blueprint.expected
        self._plan.errors = [
            replace(error, message=f"{error.message} (on {fold(set(nodes))})") if nodes else error
            for error, nodes in self._errors.items()
        ]
        return self._plan

    def _find_rerouted(self) -> None:
        renamed = set(self._snapshot.move.nodes.values())
        for name, node in self._blueprint.nodes.items():
            known = self._snapshot.nodes.get(name)
            is_known = known and known.machine and self._plan.intent.covers(name)
            if known and is_known and (known.node.login != node.login or name in renamed):
                self._plan.rerouted.append(name)
                self._need(name, None)

    def _apply_limit(self) -> None:
        plan = self._plan
        if self._blueprint.prelude:
            message = "--limit: which nodes there are depends on machines that have yet to be made"
            self._refuse([Diagnostic(message, None, "apply without a limit")])
            return
        for vertex in self._vertices:
            if isinstance(vertex, Expansion):
                message = f"--limit: where {vertex.key} runs depends on what has yet to run"
                self._refuse([Diagnostic(message, None, "apply without a limit")])
        hosts = {v.key: v.host for v in self._vertices if isinstance(v, Unit | Removal)}
        plan.left_out = {k for k in plan.units if k in hosts and not plan.intent.covers(hosts[k])}
        plan.units = {key: value for key, value in plan.units.items() if key not in plan.left_out}
        for (task, other), nodes in unmet(self._vertices, plan.units, plan.left_out).items():
            message = f"--limit: {task} waits for {other} on {fold(nodes)}, which has yet to run"
            self._refuse([Diagnostic(message, None, "widen the limit, or apply that part first")])

    def _expand(self, vertex: Expansion) -> None:
        try:
            graph = vertex.expand(self._results)
        except NotYetKnown as unknown:
            self._undecided((vertex.key, ""), unknown)
        except InputError as error:
            self._refuse(error.diagnostics)
        else:
            subgraph = with_removals(graph, self._blueprint, self._snapshot, vertex.key)
            self._results.skipped |= graph.idle
            self._walk.expand(vertex, subgraph)
            self._plan.tasks |= graph.tasks
            self._flatten(vertex, subgraph)
            return
        self._results.pending.update(
            key for key in self._snapshot.units if is_within(key[0], vertex.key)
        )
        self._walk.done(vertex.key)

    def _flatten(self, expansion: Expansion, subgraph: tuple[Vertex, ...]) -> None:
        inner = [replace(vertex, after=(*vertex.after, *expansion.after)) for vertex in subgraph]
        end = Barrier(expansion.key, (*expansion.after, *(vertex.key for vertex in inner)))
        self._vertices = (*(v for v in self._vertices if v.key != expansion.key), *inner, end)

    def _remove(self, vertex: Removal) -> None:
        record = self._snapshot.units.get(vertex.key)
        if record is None:
            live = successor(vertex.key)
            if live in self._plan.units and self._plan.units[live].action == "create":
                self._plan.units[vertex.key] = Decision("delete", vertex.reason)
            return
        if provider_at(record.node) and not record.spec.teardown:
            return  # Nothing is deleted, so the plan must not say so.
        decision = decide_removal(record, vertex.reason, self._plan.intent)
        self._plan.units[vertex.key] = decision
        self._removed.append(vertex.key)
        if (
            record.spec.teardown
            and is_owed(record, self._blueprint, self._snapshot)
            and decision.action == "delete"
            and self._plan.intent.covers(vertex.host)
        ):
            host = teardown_host(record, self._blueprint, self._snapshot)
            self._need(host, record.spec.teardown.job.user)

    def _visit(self, vertex: Unit) -> None:
        key, node = vertex.key, vertex.host
        covered = self._plan.intent.covers(node)
        try:
            work = vertex.resolve(node, self._results)
        except NotYetKnown as unknown:
            self._undecided(key, unknown, covered=covered)
            if covered:
                self._need(node, None)
            return
        except InputError as error:
            self._refuse(error.diagnostics, node)
            self._results.pending.add(key)
            return
        if work is None:
            self._results.skipped.add(key)
            return
        if work.unknown and covered:
            self._want(work.unknown.facts_of)
        decision = self._decide(vertex, work)
        if decision is None and key not in self._snapshot.open_attempts:
            self._plan.unchanged += covered and not work.is_errand
            if key not in self._snapshot.units:
                self._results.skipped.add(key)
            return
        self._results.pending.add(key)
        if decision:
            self._plan.units[key] = decision
            if covered:
                self._need(node, work.job.user)
            if decision.action in ("create", "update") and work.always_changes:
                self._sure_to_change.add(key)

    def _decide(self, unit: Unit, work: Work) -> Decision | None:
        """Add what only the plan can know: that a watched unit is about to run."""
        key = unit.key
        decision = decide(unit, work, self._snapshot, self._plan.intent)
        if not work.once and (decision is None or decision.action == "maybe"):
            for task in work.watch:
                if (task, key[1]) in self._sure_to_change:
                    return Decision("update", f"it watches {task}, which runs")
                if (task, key[1]) in self._results.pending:
                    decision = Decision("maybe", f"may run: if {task} changes something")
        return decision

    def _undecided(self, key: UnitKey, unknown: NotYetKnown, *, covered: bool = True) -> None:
        self._plan.units[key] = Decision("maybe", f"may run: it depends on {unknown.reason}")
        self._want(unknown.facts_of if covered else frozenset())
        self._results.pending.add(key)

    def _want(self, facts_of: frozenset[str]) -> None:
        """Many units may want the facts of all nodes."""
        if facts_of not in self._wanted:
            self._wanted.add(facts_of)
            self._plan.facts_wanted |= facts_of

    def _need(self, node: str, user: str | None) -> None:
        if node in self._blueprint.expected:
            return
        users = self._plan.hosts.setdefault(node, set())
        if user:
            users.add(user)

    def _refuse(self, diagnostics: Iterable[Diagnostic], node: str = "") -> None:
        for diagnostic in diagnostics:
            self._errors.setdefault(diagnostic, []).extend([node] if node else [])
