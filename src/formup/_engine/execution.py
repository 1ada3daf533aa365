"""Runs a graph: every unit as soon as what it waits for is done, and no sooner."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from formup._engine.causes import Causes
from formup._engine.concurrency import together
from formup._engine.decide import Decision, decide, decide_removal
from formup._engine.dispatch.attempts import AttemptRequest, Attempts
from formup._engine.dispatch.facts import LateFacts
from formup._engine.dispatch.known_files import with_known_files
from formup._engine.groups import called
from formup._engine.lapses import Lapses
from formup._engine.lookahead import Lookahead
from formup._engine.plan import Plan
from formup._engine.removal.endings import Endings
from formup._engine.removal.order import with_removals
from formup._engine.removal.teardown import is_owed, store_ahead, teardown_host, teardown_job
from formup._engine.results import StoredResults
from formup._engine.rollout.gatekeeper import Gatekeeper
from formup._engine.rollout.health import Health, as_applied
from formup._engine.rollout.leaders import Leaders
from formup._engine.rollout.quorum import Condition
from formup._engine.run_state import RunState
from formup._engine.walk import Walk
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
    def __init__(
        self, plan: Plan, attempts: Attempts, leaders: Leaders, health: Health, tally: RunState
    ) -> None:
        self._plan = plan
        self.blueprint = plan.blueprint  # it grows by what expansions add
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._leaders = leaders
        self._health = health
        self._tally = tally
        self.results = StoredResults(
            self._snapshot, plan.blueprint.graph.idle, plan.intent.without, is_forecast=False
        )
        # A rollout looks ahead, and must not take an output that is about to change for final.
        self.results.pending.update(plan.units)
        self.walk = Walk(with_removals(plan.blueprint.graph, plan.blueprint, self._snapshot))
        self._causes = Causes(self.walk, plan.blueprint.conventions.family)
        self._gates = Gatekeeper(
            plan, self._ledger, attempts.listener, self._condition, self._spawn
        )
        self._facts = LateFacts(attempts, tally, self._node)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        # An attempt that this run has not collected may have its node down at any moment.
        running = {attempt.host for attempt in self._snapshot.open_attempts.values()}
        self._out_of_sight = plan.intent.without | running
        self._foresight = Lookahead(plan, self.walk, self.results, self._snapshot)
        self._lapses = Lapses(self._ledger, plan.blueprint)
        self._counted: set[str] = set()  # the unreachable nodes that the gates have been told of

    async def run(self) -> None:
        try:
            self._lapses.of_primaries()
            await self._take_health()
            while True:
                self._count_losses()
                while self._tally.may_start() and (vertex := self.walk.take()):
                    self._visit(vertex)
                if self._tally.may_start():
                    self._gates.open_gates()
                if self._running:
                    task = await self._ended.get()
                    self._running.remove(task)
                    task.result()
                elif not (self._tally.complete and self._gates.untangle(self.walk)):
                    break
            for obstacle in list(self._gates.obstacles()) if self._tally.may_start() else ():
                self._tally.stop(obstacle)
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, *self._facts.cancel(), return_exceptions=True)
            planned = self._plan.units.keys() - self._snapshot.open_attempts.keys()
            left = (key for key in planned if not self.walk.is_done(key))
            self._tally.not_started = sum(not self._tally.has(key) for key in left)
        if self._tally.complete and self._tally.not_started:
            # Whatever left them waiting, the run must not pass for done.
            message = f"{self._tally.not_started} units wait for something that never comes"
            self._tally.stop(Stopped(message))

    async def _take_health(self) -> None:
        """Ask every quorum's members before anything changes, which may break their checks."""
        keys = {(r.quorum, node): None for r in self._plan.rollouts if r.quorum for node in r.pools}
        await together(self._condition(key) for key in keys if not self._health.has_asked(key))

    def _count_losses(self) -> None:
        """A node that is out of reach has failed in its rollouts, even before its turn."""
        for node in sorted(self._tally.unreachable - self._counted):
            self._counted.add(node)
            self._tally.fail(borne=self._gates.bears_loss(node))

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._ended.put_nowait)
        self._running.add(task)

    def _visit(self, vertex: Unit | Removal | Expansion) -> None:
        key = plan_key(vertex)
        try:
            if isinstance(vertex, Expansion):
                if key not in self._plan.left_out:
                    self._expand(vertex)
            elif key in self._plan.left_out:
                if key in self._plan.waived:
                    self.walk.done(key)
            elif not self._plan.intent.covers(vertex.host):
                self._pass_over(vertex)
            elif key in self._snapshot.open_attempts:
                self._failed(vertex)  # Its node is out of reach, which has been reported.
            elif isinstance(vertex, Removal):
                self._remove(vertex)
            else:
                self._apply(vertex)
        except NotYetKnown as unknown:
            self._spawn(self._gather_for(vertex, key, unknown))
        except InputError as error:
            first = error.diagnostics[0]
            message = f"{first.place}: {first.message}" if first.place else first.message
            self._refuse(vertex, key, message, first.remedy)

    def _pass_over(self, vertex: Unit | Removal) -> None:
        """It is on a node that the run does not act on, and the plan has found no work for it."""
        if vertex.key in self._plan.skipped:
            self.results.skipped.add(vertex.key)
        self.walk.done(vertex.key)

    def _expand(self, vertex: Expansion) -> None:
        graph = vertex.expand(self.results)
        self.results.skipped |= graph.idle
        tasks, marks = (
            {**self.blueprint.tasks, **graph.tasks},
            {**self.blueprint.metadata, **graph.metadata},
        )
        self.blueprint = replace(self.blueprint, tasks=tasks, metadata=marks)
        vertices = with_removals(graph, self.blueprint, self._snapshot, vertex.key)
        # The plan could not look in here, so nobody has been asked about what ends.
        intent = self._plan.intent
        endings = Endings(self.blueprint, self._snapshot, intent.consent, intent.covers)
        removals = [vertex.key for vertex in vertices if isinstance(vertex, Removal)]
        if not intent.prunes:
            self._plan.left_out.update(key for key in removals if key in self._snapshot.units)
            self._plan.waived.update(removals)
        for ending in endings.of_removals(removals) if intent.prunes else ():
            raise InputError(ending.message, "apply again, and the plan will tell how to agree")
        self._ledger.remember(self.blueprint)
        self.walk.expand(vertex, vertices)
        self.walk.done(vertex.placeholder)

    async def _gather_for(
        self, vertex: Unit | Removal | Expansion, key: UnitKey, unknown: NotYetKnown
    ) -> None:
        """The plan could not see these facts being read, since an output stood in the way."""
        if unknown.facts_of and await self._facts.gathered(unknown.facts_of):
            self._visit(vertex)
        else:
            self._refuse(vertex, key, f"it depends on {unknown.reason}", "")

    def _apply(self, vertex: Unit) -> None:
        work = vertex.resolve(vertex.host, self.results)
        if work is None:
            self.results.skipped.add(vertex.key)
            self._done(vertex)
            return
        if work.unknown:
            raise work.unknown
        intent, record = self._plan.intent, self._snapshot.units.get(vertex.key)
        decision = decide(vertex, work, self._snapshot, intent)
        decision = decision or called(
            vertex, self._snapshot, intent, self._foresight.within(vertex)
        )
        spec = Spec.of(work)
        is_overtaking = vertex.key in self._plan.overtaking and not (record and record.succeeded)
        if is_overtaking or (not intent.prunes and record and record.spec.lapsed == "teardown"):
            spec = replace(spec, lapsed="teardown")
        if decision is None:
            if work.passive:
                self._note(vertex.key, spec, work.job.outputs)
            self._refresh(vertex.key, spec, work)
            self._tally.unchanged += not (self._tally.has(vertex.key) or work.is_transient)
            self._done(vertex)
            return
        job = work.job
        if vertex.rollout and job.check and job.check.stable is None:
            job = replace(job, check=replace(job.check, stable=_STABLE_SECONDS))
        if decision.only_checks and record:
            lacking = tuple(name for name in job.outputs if name not in record.outputs)
            job = Job(
                "idle", {}, job.env, lacking, job.check, None, job.retries, job.delay, job.user
            )
        parts = [part for part in work.fingerprints.values() if isinstance(part, Fingerprint)]
        self._launch(vertex, vertex.host, decision, job, spec, parts)

    def _refresh(self, key: UnitKey, spec: Spec, work: Work) -> None:
        """A new teardown or check, or a value that became secret, is stored without a run."""
        record = self._snapshot.units[key]
        if record.spec != spec:
            self._attempts.masker.add(spec.secrets)
            parts = (part for part in work.fingerprints.values() if isinstance(part, Fingerprint))
            self._ledger.put_fingerprints(self._attempts.unstored(parts))
            texts = {name: value.data for name, value in record.outputs.items()}
            outputs = self._attempts.classify(texts, spec)
            self._attempts.masker.add(s for value in outputs.values() for s in value.secrets)
            self._ledger.put_unit(replace(record, spec=spec, outputs=outputs))

    def _note(self, key: UnitKey, spec: Spec, outputs: tuple[str, ...]) -> None:
        """It counts as done without an attempt, and its outputs are empty."""
        old = self._snapshot.units.get(key)
        if not old or old.status != "done":
            empty = dict.fromkeys(outputs, Value.public(""))
            self._ledger.put_unit(UnitRecord(*key, "done", "create", spec, empty, 0, 1))

    def _remove(self, vertex: Removal) -> None:
        record = self._snapshot.units.get(vertex.key)
        if record is None:
            self._done(vertex)  # Its unit has not been replaced.
            return
        if not is_owed(record, self.blueprint, self._snapshot):
            self._ledger.drop_unit(vertex.key)
            self._tally.forgotten += not HostKind.of(record.node).holds_resources
            self._done(vertex)
            return
        decision = decide_removal(record, vertex.reason, self._plan.intent)
        host = teardown_host(record, self.blueprint, self._snapshot)
        job = teardown_job(record, self.blueprint, self._snapshot)
        self._launch(vertex, host, decision, job, record.spec, [])

    def _launch(
        self,
        vertex: Unit | Removal,
        host: str,
        decision: Decision,
        job: Job,
        spec: Spec,
        parts: list[Fingerprint],
    ) -> None:
        if decision.action == "held" or decision.action == "maybe":
            self._tally.hold(vertex.key, decision.reason, self._snapshot.units.get(vertex.key))
            self._failed(vertex)
            return
        if host in self._tally.unreachable:
            self._failed(vertex)
            return
        order = AttemptRequest(
            vertex.key, self._node(host), decision.action, decision.reason, job, spec, parts
        )
        self._causes.ready(vertex.key)
        if vertex.rollout and not self._gates.holds_place(vertex.rollout, vertex.host):
            self._gates.park(
                vertex.rollout,
                vertex.host,
                vertex.key,
                lambda: self._spawn(self._run(vertex, order, True)),
            )
        else:
            self._spawn(self._run(vertex, order, False))

    async def _run(self, vertex: Unit | Removal, order: AttemptRequest, entering: bool) -> None:
        async with (
            asyncio.Lock() if order.host.kind.runs_side_by_side else self._turns[order.host.name]
        ):
            if not self._tally.may_start():
                return
            if order.host.name in self._tally.unreachable:
                self._failed(vertex)
                return
            if isinstance(vertex, Unit):
                if not await self._premises_hold(vertex, entering):
                    return
                self._store_teardowns_of_groups(vertex)
                if order.action == "create":
                    self._lapses.of_predecessors(vertex.host)
                wanted = functools.partial(self._foresight.job_to_come, vertex.host)
                order = replace(
                    order, job=with_known_files(order.job, vertex.key, self._snapshot, wanted)
                )
            if vertex.rollout and entering:
                self._gates.entering(vertex.rollout, vertex.host, self._foresight.is_due)
            self._gates.starting(vertex.host)
            waited = self._causes.of(vertex, entering=entering)
            result = await self._attempt(vertex, order, waited)
            self._causes.ended(vertex)
            # Draining and enabling say nothing of the change that a canary is to try out.
            is_around = isinstance(vertex, Unit) and vertex.around is not None
            has_changed = bool(result and result.changed) and not is_around
            self._gates.ended(vertex.rollout, vertex.host, changed=has_changed)
        if result and result.status == "done":
            if vertex.rollout and vertex.rollout.quorum == vertex.key[0]:
                self._health.has_passed(vertex.key)
            self._done(vertex, [Waited(*vertex.key)])
        elif result or order.host.name in self._tally.unreachable:
            self._failed(vertex)

    def _store_teardowns_of_groups(self, vertex: Unit) -> None:
        """They go into the commit that stores the member's attempt."""
        for group in map(self.walk.vertex, vertex.undone_by):
            assert isinstance(group, Unit)
            with contextlib.suppress(NotYetKnown, InputError):
                if (work := group.resolve(group.host, self.results)) and not work.unknown:
                    self._attempts.masker.add(work.secrets)
                    store_ahead(self._ledger, group.key, Spec.of(work))

    async def _attempt(
        self, vertex: Unit | Removal, order: AttemptRequest, waited: list[Waited]
    ) -> UnitFinished | None:
        if order.action == "delete" and order.host.kind.holds_resources:
            # Once the provider has them back, they may be gone or somebody else's.
            identity = self._attempts.identity
            leavers = (node for node in identity.lent() if node.name not in self.blueprint.nodes)
            await together(map(identity.let_go, leavers))
        for is_last in (not order.spec.idempotent, True):
            try:
                result = await self._attempts.start(order, waited, self._tally.may_start)
            except NodeError as error:
                self._tally.lose(order.host.name, error)
                return None
            if result:
                self._tally.record(result, order.host.name)
            if is_last or not result or result.status != "unknown":
                break
            if isinstance(vertex, Unit) and not await self._premises_hold(vertex, entering=False):
                return None
            order = replace(order, reason="its result is unknown, and it is idempotent")
        return result

    async def _premises_hold(self, vertex: Unit, entering: bool) -> bool:
        for premise in filter(
            None, (vertex.leader_check, vertex.entry_leader_check if entering else None)
        ):
            try:
                if await self._leaders.holds(premise, vertex.host, self.blueprint):
                    continue
            except NodeError as error:
                self._tally.lose(vertex.host, error)
                self._failed(vertex)
                return False
            except FormupError as error:
                self._refuse(vertex, vertex.key, str(error), error.remedy)
                return False
            message = f"the leader of {premise.scope} has changed, so the rest is planned anew"
            self._attempts.listener(Notice(None, message))
            self._tally.outdated = True
            return False
        return True

    async def _condition(self, key: UnitKey) -> Condition:
        """By the check of what runs there now. The new one may well fail until the node's turn."""
        node, record = key[1], self._snapshot.units.get(key)
        if node in self._tally.unreachable or node in self._out_of_sight:
            return "unknown"
        stored, current = record.spec.audit if record else None, None
        if node in self.blueprint.nodes and (audit_of := self.blueprint.audits.get(key[0])):
            with contextlib.suppress(NotYetKnown, InputError):
                current = audit_of(node, self.results)
        audit = as_applied(stored, current)
        condition = await self._health.condition(key, audit)
        if node in self._health.unreachable and node in self._plan.hosts:
            self._tally.lose(node, self._health.unreachable[node])
        return condition

    def _done(self, vertex: Unit | Removal, causes: Sequence[Waited] = ()) -> None:
        if vertex.rollout and self._gates.needs_login(vertex.rollout, (vertex.key[0], vertex.host)):
            self._spawn(self._pass_after_login(vertex, causes))
        else:
            self._pass(vertex, causes)

    async def _pass_after_login(self, vertex: Unit | Removal, causes: Sequence[Waited]) -> None:
        """The open link would outlive a change that locks everybody out."""
        try:
            await self._attempts.transport.log_in(self._node(vertex.host))
        except NodeError as error:
            problem = f"a new login fails, now that {vertex.key[0]} has run: {error}"
            remedy = "mend that on the node, and in the task before it reaches the others"
            self._tally.lose(vertex.host, NodeError(problem, remedy))
            self._failed(vertex)
        else:
            self._pass(vertex, causes)

    def _pass(self, vertex: Unit | Removal, causes: Sequence[Waited]) -> None:
        self.results.pending.discard(vertex.key)
        self.walk.done(vertex.key, causes)
        if vertex.rollout:
            self._gates.passed(vertex.rollout, (vertex.key[0], vertex.host))

    def _failed(self, vertex: Unit | Removal | Expansion) -> None:
        borne = False
        if not isinstance(vertex, Expansion) and vertex.rollout:
            is_lost = vertex.host in self._tally.unreachable
            borne = self._gates.bears_failure(vertex.rollout, vertex.host, is_out_of_reach=is_lost)
        self._tally.fail(borne=borne)

    def _refuse(
        self, vertex: Unit | Removal | Expansion, key: UnitKey, message: str, remedy: str
    ) -> None:
        masked = self._attempts.masker.text
        result = UnitFinished(*key, "failed", message=masked(message), remedy=masked(remedy))
        self._tally.record(result, key[1])
        self._failed(vertex)

    def _node(self, name: str) -> Node:
        return self._plan.node(name, self._snapshot)
