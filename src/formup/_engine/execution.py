"""Runs a graph: every unit as soon as what it waits for is done, and no sooner."""

import asyncio
from collections.abc import Collection, Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from formup._engine.causes import Causes
from formup._engine.concurrency import together
from formup._engine.decide import Decision, changed_watched, decide, decide_removal
from formup._engine.dispatch.attempts import AttemptRequest, Attempts
from formup._engine.dispatch.facts import LateFacts
from formup._engine.elsewhere import routes
from formup._engine.elsewhere.visits import visits
from formup._engine.groups import runs_around
from formup._engine.joint import coverage
from formup._engine.lapses import Lapses
from formup._engine.lookahead import Lookahead
from formup._engine.plan import Plan
from formup._engine.removal.endings import Endings
from formup._engine.removal.order import with_removals
from formup._engine.removal.replacements import REPLACED, mended, retire
from formup._engine.removal.teardown import is_owed, store_ahead, teardown_host, teardown_job
from formup._engine.removal.withdrawals import Withdraw, Withdrawals
from formup._engine.results import StoredResults
from formup._engine.rollout.gatekeeper import Gatekeeper
from formup._engine.rollout.health import Health
from formup._engine.rollout.leaders import Leaders, assumed_leaders
from formup._engine.rollout.members import QuorumMembers
from formup._engine.run_state import RunState
from formup._engine.shared_specs import SharedSpecs
from formup._engine.turns import Turns
from formup._engine.walk import Walk
from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError, InputError, NodeError
from formup._model.events import Notice, Stopped, UnitFinished
from formup._model.graph import Expansion, Removal, Unit, UnitKey, plan_key
from formup._model.hosts import HostKind
from formup._model.records import Spec, UnitRecord, Waited
from formup._model.values import NotYetKnown, Value
from formup._model.work import Fingerprint, Job, Node, Work

# A check lets the next node of a rollout go, so a service that dies at once must not get past it.
_STABLE_SECONDS = 1.0


class Execution:
    """One walk through a plan's graph, which carries its units and teardowns out.

    Each vertex that is ready goes through `_visit`, which decides anew, now that the outputs are
    real. One that has to run goes on to `_launch`, waits for its slot if it is in a rollout, and is
    attempted in `_run`. It ends in `_done`, which lets its dependants go, or in `_failed`.
    """

    def __init__(
        self,
        plan: Plan,
        attempts: Attempts,
        leaders: Leaders,
        health: Health,
        state: RunState,
        withdraw: Withdraw | None = None,
    ) -> None:
        self._plan = plan
        self.blueprint = plan.blueprint  # it grows by what expansions add
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._leaders = leaders
        self._health = health
        self._state = state
        self.results = StoredResults(
            self._snapshot, plan.blueprint.graph.idle, plan.intent.without, is_forecast=False
        )
        # A rollout looks ahead, and must not take an output that is about to change for final.
        self.results.pending.update(plan.units)
        graph = plan.blueprint.graph
        self.walk = Walk(
            () if plan.is_idle else with_removals(graph, plan.blueprint, self._snapshot)
        )
        if plan.is_idle:
            self.results.skipped |= plan.skipped
        # Those that the plan leaves alone count as unchanged, even if the walk never gets to them.
        self._unchanged_ahead = plan.unchanged
        self._causes = Causes(self.walk, plan.blueprint.conventions.family)
        listener = attempts.listener
        self._members = QuorumMembers(plan, self._snapshot, self.results, health, state)
        self._gates = Gatekeeper(plan, self._ledger, listener, self._members.condition, self._spawn)
        self._facts = LateFacts(attempts, state, self._node)
        self._turns = Turns()
        self._specs = SharedSpecs()
        self._running: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        self._lookahead = Lookahead(plan, self.walk, self.results, self._snapshot)
        self._lapses = Lapses(self._ledger, plan.blueprint)
        self._withdrawals = Withdrawals(withdraw, plan.blueprint, self._snapshot)
        self._counted: set[str] = set()  # the unreachable nodes that the gates have been told of

    async def run(self) -> None:
        """Go on until nothing is under way and nothing more may start."""
        try:
            self._lapses.of_primaries()
            await self._members.ask_all()
            while True:
                self._count_losses()
                while self._state.may_start() and (vertex := self.walk.take()):
                    self._visit(vertex)
                if self._state.may_start():
                    self._gates.open_gates()
                if self._running:
                    task = await self._ended.get()
                    self._running.remove(task)
                    task.result()
                elif not (self._state.complete and self._gates.untangle(self.walk)):
                    break
            if self._state.may_start():
                for obstacle in list(self._gates.obstacles()):
                    self._state.stop(obstacle)
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, *self._facts.cancel(), return_exceptions=True)
            if self._plan.is_idle or not self._state.complete:
                self._state.unchanged += max(0, self._unchanged_ahead)
            planned = self._plan.units.keys() - self._snapshot.open_attempts.keys()
            self._state.leave_unstarted(key for key in planned if not self.walk.is_done(key))
        if self._state.complete and self._state.not_started:
            # Whatever left them waiting, the run must not pass for done.
            message = f"{self._state.not_started} units wait for something that never comes"
            self._state.stop(Stopped(message))

    def _count_losses(self) -> None:
        """Tell the gates of the nodes that are out of reach, which fail even before their turn."""
        for node in sorted(self._state.unreachable - self._counted):
            self._counted.add(node)
            self._state.fail(borne=self._gates.bears_loss(node))

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine beside the others. `run` looks for more to do when it has ended."""
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._ended.put_nowait)
        self._running.add(task)

    def _visit(self, vertex: Unit | Removal | Expansion) -> None:
        """Deal with a vertex whose dependencies are done."""
        key = plan_key(vertex)
        try:
            if isinstance(vertex, Expansion):
                if key not in self._plan.left_out:
                    self._expand(vertex)
            elif key in self._plan.left_out:
                if key in self._plan.waived:
                    self.walk.done(key)
            elif not self._is_acted_on(vertex):
                self._pass_over(vertex)
            elif key in self._snapshot.open_attempts:
                self._failed(vertex)  # Its node is out of reach, which has been reported.
            elif isinstance(vertex, Removal):
                self._remove(vertex)
            else:
                self._apply(vertex)
        except NotYetKnown as unknown:
            self._spawn(self._gather_for(vertex, unknown))
        except InputError as error:
            self._refuse(vertex, error.diagnostics[0])

    def _is_acted_on(self, vertex: Unit | Removal) -> bool:
        intent = self._plan.intent
        return intent.reaches(vertex) if isinstance(vertex, Unit) else intent.covers(vertex.host)

    def _pass_over(self, vertex: Unit | Removal) -> None:
        """Count as done a vertex without work, on a node that the run does not act on."""
        if vertex.key in self._plan.skipped:
            self.results.skipped.add(vertex.key)
        self.walk.done(vertex.key)

    def _expand(self, vertex: Expansion) -> None:
        """Add an expansion's subgraph to the walk, with the removals that belong to it."""
        graph = vertex.expand(self.results)
        self.results.skipped |= graph.idle
        tasks = {**self.blueprint.tasks, **graph.tasks}
        metadata = {**self.blueprint.metadata, **graph.metadata}
        self.blueprint = replace(self.blueprint, tasks=tasks, metadata=metadata)
        vertices = with_removals(graph, self.blueprint, self._snapshot, vertex.key)
        removals = [vertex.key for vertex in vertices if isinstance(vertex, Removal)]
        intent = self._plan.intent
        # The plan could not look in here, so nobody has been asked about what ends.
        endings = Endings(self.blueprint, self._snapshot, intent.consent, intent.covers)
        if not intent.prunes:
            self._plan.left_out.update(removals)
            self._plan.waived.update(removals)
        elif found := endings.of_removals(removals):
            raise InputError(found[0].message, "apply again, and the plan will tell how to agree")
        self._ledger.remember(self.blueprint)
        self.walk.expand(vertex, vertices)
        self.walk.done(vertex.placeholder)

    async def _gather_for(self, vertex: Unit | Removal | Expansion, unknown: NotYetKnown) -> None:
        """Gather the facts that a vertex lacks, and visit it again.

        The plan could not see these facts being read, since an output stood in the way.
        """
        if unknown.facts_of and await self._facts.gathered(unknown.facts_of):
            self._visit(vertex)
        else:
            self._refuse(vertex, Diagnostic(f"it depends on {unknown.reason}"))

    def _apply(self, vertex: Unit) -> None:
        """Resolve a unit's work, and launch it if it has to run."""
        work = vertex.resolve(vertex.host, self.results)
        if work is None:
            self.results.skipped.add(vertex.key)
            self._done(vertex)
            return
        if work.unknown:
            raise work.unknown
        intent, record = self._plan.intent, self._snapshot.units.get(vertex.key)
        decision = decide(vertex, work, self._snapshot, intent)
        if decision is None:
            decision = runs_around(vertex, self._snapshot, intent, self._lookahead.within(vertex))
        decision = decision or routes.catching_up(vertex, work, self._snapshot, intent)
        spec = self._specs.of(vertex.key[0], work)
        self._attempts.identity.shipped.note_earlier(record, work)
        is_overtaking = vertex.key in self._plan.overtaking and not (record and record.succeeded)
        if is_overtaking or (not intent.prunes and record and record.spec.lapsed == "teardown"):
            spec = replace(spec, lapsed="teardown")
        if decision is None:
            self._rest(vertex, work, spec)
            self._done(vertex)
            return
        job = work.job
        if watched := changed_watched(vertex.key, work, self._snapshot):
            job = replace(job, watched_change=max(watched.values()))
        if vertex.rollout and job.check and job.check.stable is None:
            job = replace(job, check=replace(job.check, stable=_STABLE_SECONDS))
        route = routes.route_of_unit(vertex, work, decision, self._snapshot, intent)
        if refusals := route and routes.indispensable(route, vertex, work):
            raise InputError.of(refusals)
        if vertex.nodes:
            if refusals := coverage.refusals(vertex, work, intent):
                raise InputError.of(refusals)
            job = coverage.narrowed(job, intent)
            spec = coverage.started(spec, job)
        parts = work.known_fingerprints.values()
        self._launch(vertex, vertex.host, route, decision, job, spec, parts)

    def _rest(self, vertex: Unit, work: Work, spec: Spec) -> None:
        """Bring the record of a unit that does not run up to date, but for how far it has got."""
        record = self._snapshot.units.get(vertex.key)
        if work.passive:
            self._record_as_done(vertex.key, spec, work.job.outputs)
        is_owed_somewhere = bool(routes.owed_hosts(vertex, work, self._snapshot))
        if record and is_owed_somewhere:
            spec = replace(spec, progress=record.spec.progress)
        if record and record.spec.joint:
            spec = replace(spec, joint=record.spec.joint)
        self._update_record(vertex.key, spec, work)
        if not (self._state.has(vertex.key) or work.is_transient or is_owed_somewhere):
            self._state.unchanged += 1
            self._unchanged_ahead -= vertex.key not in self._plan.units

    def _update_record(self, key: UnitKey, spec: Spec, work: Work) -> None:
        """Store what has changed without a run: a teardown, a check, or that a value is secret."""
        record = self._snapshot.units[key]
        if not record.spec.is_stored_like(spec):
            self._attempts.masker.add(spec.secrets)
            self._ledger.put_fingerprints(self._attempts.unstored(work.known_fingerprints.values()))
            texts = {name: value.data for name, value in record.outputs.items()}
            outputs = self._attempts.classify(texts, spec)
            self._attempts.masker.add(s for value in outputs.values() for s in value.secrets)
            self._ledger.put_unit(replace(record, spec=spec, outputs=outputs))

    def _record_as_done(self, key: UnitKey, spec: Spec, outputs: tuple[str, ...]) -> None:
        """Store a passive unit as done without an attempt, and with empty outputs."""
        old = self._snapshot.units.get(key)
        if not old or old.status != "done":
            empty = dict.fromkeys(outputs, Value.public(""))
            self._ledger.put_unit(UnitRecord(*key, "done", "create", spec, empty, 0, 1))

    def _remove(self, vertex: Removal) -> None:
        """Launch a unit's teardown, or just drop its record if none is owed."""
        record = mended(self._snapshot.units[vertex.key], self.walk, self.results)
        if not is_owed(record, self.blueprint, self._snapshot):
            self._ledger.drop_unit(vertex.key)
            if not HostKind.of(record.node).holds_resources:
                self._state.forgotten += 1
            self._done(vertex)
            return
        decision = decide_removal(record, vertex.reason, self._plan.intent)
        host = teardown_host(record, self.blueprint, self._snapshot)
        job = teardown_job(record, self.blueprint, self._snapshot)
        if self.blueprint.is_empty and not self._plan.intent.is_partial:
            job = replace(job, env=job.env | {"FORMUP_DESTROY": "1"})
        route = routes.route_of_teardown(record, self.blueprint, self._snapshot, self._plan.intent)
        self._launch(vertex, host, route, decision, job, record.spec, ())

    def _launch(
        self,
        vertex: Unit | Removal,
        host: str,
        route: routes.Route | None,
        decision: Decision,
        job: Job,
        spec: Spec,
        fingerprints: Collection[Fingerprint],
    ) -> None:
        """Start the work on `host` or along its route, or park it until its node gets a slot."""
        record = self._snapshot.units.get(vertex.key)
        if decision.action == "held" or decision.action == "maybe":
            self._state.hold(vertex.key, decision.reason, record)
            self._failed(vertex)
            return
        if not self._state.unreachable.isdisjoint(route.hosts if route else [host, *job.nodes]):
            self._failed(vertex)
            return
        self._state.on_decision(vertex.key, decision)
        node, action, reason = self._node(host), decision.action, decision.reason
        if decision.only_restores:
            job = replace(job, args=job.args | {"only_missing": True})
            spec = replace(spec, only_restores=True)
        request = AttemptRequest(vertex.key, node, action, reason, job, spec, fingerprints)
        if job.nodes:
            without = self._plan.intent.without
            request = replace(request, remote=self._attempts.remote(self._node, without))
        requests = visits(request, route, record if decision.only_checks else None, self._node)
        self._causes.ready(vertex.key)
        if vertex.rollout and not self._gates.holds_slot(vertex.rollout, vertex.host):
            self._gates.park(vertex, lambda: self._spawn(self._run(vertex, requests, enters=True)))
        else:
            self._spawn(self._run(vertex, requests, enters=False))

    async def _run(
        self, vertex: Unit | Removal, requests: list[AttemptRequest], *, enters: bool
    ) -> None:
        """Make an attempt on each host in its turn. The first `enters` the node's slot."""
        if isinstance(vertex, Removal) and not await self._is_withdrawn(vertex):
            return
        for request in requests:
            is_first = request is requests[0]
            async with self._turns.of(request):
                if not await self._take_turn(vertex, request, entering=enters and is_first):
                    return
        if vertex.rollout and vertex.rollout.quorum == vertex.key[0]:
            self._health.has_passed(vertex.key)
        self._done(vertex, [Waited(*vertex.key)])

    async def _take_turn(
        self, vertex: Unit | Removal, request: AttemptRequest, *, entering: bool
    ) -> bool:
        """Make one host's attempt, and return whether it is done. A failure is counted here."""
        host = request.host
        if not self._state.may_start():
            return False
        if host.name in self._state.unreachable:
            self._failed(vertex)
            return False
        if not await self._leader_checks_hold(vertex, request, entering=entering):
            return False
        if isinstance(vertex, Unit):
            if request.action == "create" and not await self._tear_down_replaced(vertex, host):
                return False
            self._store_teardowns_of_groups(vertex)
            if request.action == "create":
                self._lapses.of_predecessors(vertex.host)
            request = replace(request, job=self._lookahead.informed(request))
        if vertex.rollout and entering:
            self._gates.entering(vertex.rollout, vertex.host, self._lookahead.is_due)
        self._gates.starting(vertex.host, host.name)
        result = await self._attempt(vertex, request, self._causes.of(vertex, entering=entering))
        self._causes.ended(vertex)
        # Draining and enabling say nothing of the change that a canary is to try out.
        is_around = isinstance(vertex, Unit) and vertex.around is not None
        has_changed = bool(result and result.changed) and not is_around
        self._gates.ended(vertex.rollout, vertex.host, host.name, changed=has_changed)
        if result.status != "done" if result else host.name in self._state.unreachable:
            self._failed(vertex)
        return bool(result and result.status == "done")

    async def _is_withdrawn(self, vertex: Removal) -> bool:
        """Take a provider's machine out of service. Return whether its teardown may go on."""
        try:
            if self._state.may_start():
                await self._withdrawals.before_teardown(vertex.host)
        except FormupError as error:
            self._refuse(vertex, error.diagnostics[0])
            return False
        return True

    async def _tear_down_replaced(self, vertex: Unit, host: Node) -> bool:
        """Tear down what a unit was before it is created anew. Return whether it may go on."""
        if not (old := retire(self._ledger, vertex.key)):
            return True
        job = teardown_job(old, self.blueprint, self._snapshot)
        request = AttemptRequest(old.key, host, "delete", REPLACED, job, old.spec, ())
        result = await self._attempt(vertex, request, [])
        if result and result.status == "done":
            return True
        if result or host.name in self._state.unreachable:
            self._failed(vertex)
        return False

    def _store_teardowns_of_groups(self, vertex: Unit) -> None:
        """Put the teardowns of a member's groups into the commit that stores its attempt."""
        for group in map(self.walk.vertex, vertex.undone_by):
            assert isinstance(group, Unit)
            if work := group.known_work(self.results):
                self._attempts.masker.add(work.secrets)
                store_ahead(self._ledger, group.key, Spec.of(work))

    async def _attempt(
        self, vertex: Unit | Removal, request: AttemptRequest, waited: list[Waited]
    ) -> UnitFinished | None:
        """Make an attempt, and a second one if an idempotent unit's result is unknown.

        Return None if nothing has started, or if the second may not.
        """
        if request.action == "delete" and request.host.kind.holds_resources:
            # Once lent machines are given back, they may be gone or somebody else's.
            identity = self._attempts.identity
            leavers = (node for node in identity.lent() if node.name not in self.blueprint.nodes)
            await together(map(identity.let_go, leavers))
        tries = 2 if request.spec.idempotent else 1
        for number in range(1, tries + 1):
            try:
                result = await self._attempts.start(request, waited, self._state.may_start)
            except NodeError as error:
                self._state.lose(request.host.name, error)
                return None
            if result:
                self._state.record(result, request.host.name)
            if number == tries or not result or result.status != "unknown":
                break
            if not await self._leader_checks_hold(vertex, request):
                return None
            request = replace(request, reason="its result is unknown, and it is idempotent")
        return result

    async def _leader_checks_hold(
        self, vertex: Unit | Removal, request: AttemptRequest, *, entering: bool = False
    ) -> bool:
        """Return whether the node and the host still lead, or do not, as the unit assumes.

        If the leader has moved, the plan is out of date. If that cannot be told, the unit fails.
        """
        for check, node in assumed_leaders(vertex, request, self.blueprint, entering=entering):
            try:
                if await self._leaders.holds(check, node, self.blueprint):
                    continue
            except NodeError as error:
                self._state.lose(node, error)
                self._failed(vertex)
                return False
            except FormupError as error:
                self._refuse(vertex, error.diagnostics[0])
                return False
            message = f"the leader of {check.scope} has changed, so the rest is planned anew"
            self._attempts.listener(Notice(None, message))
            self._state.outdated = True
            return False
        return True

    def _done(self, vertex: Unit | Removal, causes: Sequence[Waited] = ()) -> None:
        """Let a vertex pass, after a new login if its rollout wants one."""
        if vertex.rollout and self._gates.needs_login(vertex.rollout, vertex.key[0], vertex.host):
            self._spawn(self._pass_after_login(vertex, causes))
        else:
            self._pass(vertex, causes)

    async def _pass_after_login(self, vertex: Unit | Removal, causes: Sequence[Waited]) -> None:
        """Let a vertex pass only if a new login works.

        The open link would outlive a change that locks everybody out.
        """
        assert vertex.rollout
        try:
            for host in self._gates.changed_hosts(vertex.rollout, vertex.host):
                await self._attempts.transport.log_in(self._node(host))
        except NodeError as error:
            problem = f"a new login fails, now that {vertex.key[0]} has run: {error}"
            remedy = "mend that on the node, and in the task before it reaches the others"
            self._state.lose(host, NodeError(problem, remedy))
            self._failed(vertex)
        else:
            self._pass(vertex, causes)

    def _pass(self, vertex: Unit | Removal, causes: Sequence[Waited]) -> None:
        """Let the vertex's dependants go, and free its slot after its node's last unit."""
        self.results.pending.discard(vertex.key)
        self.walk.done(vertex.key, causes)
        if vertex.rollout:
            self._gates.passed(vertex.rollout, vertex.key[0], vertex.host)

    def _failed(self, vertex: Unit | Removal | Expansion) -> None:
        """Count a failure, which stops the run unless the vertex's rollout bears it."""
        borne = False
        if not isinstance(vertex, Expansion) and vertex.rollout:
            is_lost = vertex.host in self._state.unreachable
            borne = self._gates.bears_failure(vertex.rollout, vertex.host, is_out_of_reach=is_lost)
        self._state.fail(borne=borne)

    def _refuse(self, vertex: Unit | Removal | Expansion, problem: Diagnostic) -> None:
        """Report a vertex as failed without an attempt."""
        key, masked = plan_key(vertex), self._attempts.masker.text
        message = f"{problem.place}: {problem.message}" if problem.place else problem.message
        message, remedy, commands = masked(message), masked(problem.remedy), problem.commands
        result = UnitFinished(*key, "failed", message=message, remedy=remedy, commands=commands)
        self._state.record(result, key[1])
        self._failed(vertex)

    def _node(self, name: str) -> Node:
        return self._plan.node(name, self._snapshot)
