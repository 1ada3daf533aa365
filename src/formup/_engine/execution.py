"""Runs a graph: every unit as soon as what it waits for is done, and no sooner."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from typing import Any

from msgspec.structs import replace

from formup._engine.attempts import Attempts
from formup._engine.decide import Decision, decide, decide_removal
from formup._engine.plan import Plan
from formup._engine.removals import with_removals
from formup._engine.results import StoredResults
from formup._engine.tally import Tally
from formup._engine.teardown import teardown_host, teardown_job
from formup._engine.walk import Walk
from formup._model.errors import InputError, NodeError
from formup._model.events import UnitFinished
from formup._model.graph import Expansion, Removal, Unit, UnitKey
from formup._model.records import Spec
from formup._model.values import NotYetKnown
from formup._model.work import Action, Job, Node, Part, Work


class Execution:
    def __init__(self, plan: Plan, attempts: Attempts, tally: Tally) -> None:
        self._plan = plan
        self._blueprint = plan.blueprint
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._tally = tally
        self.results = StoredResults(self._snapshot, plan.blueprint.graph.idle)
        self._walk = Walk(with_removals(plan.blueprint.graph, plan.blueprint, self._snapshot))
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()

    async def run(self) -> None:
        try:
            while True:
                while self._tally.may_start() and (vertex := self._walk.take()):
                    self._visit(vertex)
                if not self._running:
                    return
                task = await self._ended.get()
                self._running.remove(task)
                task.result()
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
            left = (key for key in self._plan.units if not self._walk.is_done(key))
            self._tally.not_started = sum(not self._tally.has(key) for key in left)

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._ended.put_nowait)
        self._running.add(task)

    def _visit(self, vertex: Unit | Removal | Expansion) -> None:
        key = (vertex.key, "") if isinstance(vertex, Expansion) else vertex.key
        try:
            if isinstance(vertex, Expansion):
                graph = vertex.expand(self.results)
                subgraph = with_removals(graph, self._blueprint, self._snapshot, vertex.key)
                self.results.skipped |= graph.idle
                self._walk.expand(vertex, subgraph)
                self._walk.done(key)
            elif key in self._snapshot.open_attempts:
                pass  # Its node is out of reach, which has been reported.
            elif isinstance(vertex, Removal):
                self._remove(vertex)
            else:
                self._apply(key, vertex.resolve(key[1], self.results))
        except NotYetKnown as unknown:
            self._spawn(self._gather_for(vertex, key, unknown))
        except InputError as error:
            first = error.diagnostics[0]
            message = f"{first.place}: {first.message}" if first.place else first.message
            self._fail(key, message, first.remedy)

    async def _gather_for(
        self, vertex: Unit | Removal | Expansion, key: UnitKey, unknown: NotYetKnown
    ) -> None:
        """The plan could not see these facts being read, since an output stood in the way."""
        if not unknown.facts_of or unknown.facts_of & self._tally.unreachable:
            self._fail(key, f"it depends on {unknown.reason}")
            return
        for name in unknown.facts_of - self._snapshot.facts.keys():
            try:
                await self._attempts.gather_facts(self._node(name))
            except NodeError as error:
                self._tally.lose(name, error)
                return
        self._visit(vertex)

    def _apply(self, key: UnitKey, work: Work | None) -> None:
        if work is None:
            self.results.skipped.add(key)
            self._walk.done(key)
            return
        if work.unknown:
            raise work.unknown
        decision = decide(key, work, self._snapshot.units, self._plan.intent)
        spec = Spec.of(work)
        if decision is None:
            self._refresh(key, spec)
            self._tally.unchanged += not self._tally.has(key)
            self._walk.done(key)
        else:
            parts = [part for part in work.parts.values() if isinstance(part, Part)]
            self._launch(key, key[1], decision, work.job, spec, parts)

    def _refresh(self, key: UnitKey, spec: Spec) -> None:
        """A new teardown, or an output that became secret, is stored without a run."""
        record = self._snapshot.units[key]
        if record.spec != spec:
            texts = {name: value.data for name, value in record.outputs.items()}
            outputs = self._attempts.classify(texts, spec)
            self._attempts.masker.add(s for value in outputs.values() for s in value.secrets)
            self._ledger.put_unit(replace(record, spec=spec, outputs=outputs))

    def _remove(self, vertex: Removal) -> None:
        record = self._snapshot.units[vertex.key]
        if record.spec.teardown is None:
            self._ledger.drop_unit(vertex.key)
            self._tally.forgotten += 1
            self._walk.done(vertex.key)
            return
        decision = decide_removal(record, vertex.reason, self._plan.intent)
        host = teardown_host(record, self._blueprint, self._snapshot)
        job = teardown_job(record, self._blueprint, self._snapshot)
        self._launch(vertex.key, host, decision, job, record.spec, ())

    def _launch(
        self,
        key: UnitKey,
        host: str,
        decision: Decision,
        job: Job,
        spec: Spec,
        parts: Iterable[Part],
    ) -> None:
        if decision.action == "held" or decision.action == "maybe":
            self._tally.hold(key, decision.reason)
        else:
            self._spawn(self._run(key, host, decision.action, decision.reason, job, spec, parts))

    async def _run(
        self,
        key: UnitKey,
        host: str,
        action: Action,
        reason: str,
        job: Job,
        spec: Spec,
        parts: Iterable[Part],
    ) -> None:
        async with self._turns[host]:
            for last_try in (not spec.idempotent, True):
                if host in self._tally.unreachable or not self._tally.may_start():
                    return
                try:
                    result = await self._attempts.start(
                        key,
                        self._node(host),
                        action,
                        reason,
                        job,
                        spec,
                        parts,
                        self._tally.may_start,
                    )
                except NodeError as error:
                    self._tally.lose(host, error)
                    return
                if result is None:
                    return
                again = result.status == "unknown" and not last_try
                self._tally.record(result, host, final=not again)
                if not again:
                    break
                reason = "its result is unknown, and it is idempotent"
        if result and result.status == "done":
            self._walk.done(key)

    def _node(self, name: str) -> Node:
        return self._blueprint.nodes.get(name) or self._snapshot.nodes[name].node

    def _fail(self, key: UnitKey, message: str, remedy: str = "") -> None:
        masked = self._attempts.masker.text
        result = UnitFinished(*key, "failed", message=masked(message), remedy=masked(remedy))
        self._tally.record(result, key[1])
