"""One apply or destroy, from the first plan to the last result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from formup._engine.attempts import Attempts
from formup._engine.decide import Intent
from formup._engine.execution import Execution
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.tally import Tally
from formup._model.errors import FormupError, InputError, NodeError, RebuiltError
from formup._model.events import Notice
from formup._model.records import Attempt, NodeRecord
from formup._model.values import NotYetKnown, Value
from formup._model.work import Node

# An expression stops at the first fact that it lacks. After this many rounds, ask every node.
_ROUNDS_OF_FACTS = 3


class Run:
    def __init__(
        self,
        plan: Plan,
        replan: Callable[[Intent], Plan],
        approve: Callable[[Plan], bool],
        attempts: Attempts,
        tally: Tally,
    ) -> None:
        self.plan = plan
        self._replan = replan
        self._approve = approve
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._tally = tally

    async def apply(self, *, refresh: bool = False) -> None:
        await self._collect_earlier_attempts()
        if refresh:
            await self.refresh(self.plan.blueprint.nodes.values())
            self.plan = self._replan(self.plan.intent)
        if not await self._prepare():
            self._tally.not_started = sum(not self._tally.has(key) for key in self.plan.units)
            return
        self._ledger.adopt(self.plan.blueprint)
        execution = Execution(self.plan, self._attempts, self._tally)
        await execution.run()
        if self._tally.complete:
            self._ledger.conclude(self.plan.blueprint, await self._outputs(execution.results))

    async def refresh(self, nodes: Iterable[Node]) -> None:
        async def ask(node: Node) -> None:
            await self._reach(node, ())
            await self._attempts.gather_facts(node)

        await self._on_each(nodes, ask)

    async def _collect_earlier_attempts(self) -> None:
        """They end before anything is decided, so the plan is exact and none is overtaken."""
        collected = set()

        async def collect(attempt: Attempt) -> None:
            if result := await self._attempts.collect(attempt, self._node(attempt.host)):
                collected.add(attempt.key)
                self._tally.record(result, attempt.host, final=False)

        if earlier := list(self._snapshot.open_attempts.values()):
            await _all(collect(attempt) for attempt in earlier)
            self.plan = self._replan(replace(self.plan.intent, collected=frozenset(collected)))

    async def _prepare(self) -> bool:
        """Get a plan approved, and reach every node that it needs, before the first change."""
        while self._tally.may_start():
            await self._gather_facts()
            if not self._tally.may_start():
                break
            self._tally.declined = not self._approve(self.plan)
            for key, decision in self.plan.units.items():
                if decision.action == "held" and not self._tally.declined:
                    self._tally.hold(key, decision.reason)
            if not self._tally.may_start():
                break
            if not await self._reach_hosts():
                return self._tally.may_start()
            self.plan = self._replan(self.plan.intent)
        return False

    async def _gather_facts(self) -> None:
        rounds = 0
        while wanted := self._askable(self.plan.facts_wanted):
            rounds += 1
            if rounds > _ROUNDS_OF_FACTS:
                wanted = self._askable(self.plan.blueprint.nodes)
            await self.refresh(wanted)
            if not self._tally.may_start():
                return
            self.plan = self._replan(self.plan.intent)

    def _askable(self, names: Iterable[str]) -> list[Node]:
        known = self._snapshot.facts.keys() | self._tally.unreachable
        return [self._node(name) for name in names if name not in known]

    async def _reach_hosts(self) -> bool:
        """Return whether one of them was rebuilt, which makes the plan wrong."""
        rebuilt = []

        async def reach(node: Node) -> None:
            rebuilt.append(await self._reach(node, self.plan.hosts[node.name]))

        await self._on_each(map(self._node, self.plan.hosts), reach)
        return any(rebuilt)

    async def _reach(self, node: Node, users: Iterable[str]) -> bool:
        try:
            await self._attempts.reach(node, users)
        except RebuiltError:
            message = "this is not the machine that formup set up, so nothing counts as done on it"
            self._attempts.listener(Notice(node.name, message))
            for key in [key for key in self._snapshot.units if key[1] == node.name]:
                self._ledger.drop_unit(key)
            self._ledger.put_facts(node.name, None)
            self._ledger.put_node(NodeRecord(node))
            await self._attempts.reach(node, users)
            return True
        return False

    async def _on_each(self, nodes: Iterable[Node], act: Callable[[Node], Awaitable[None]]) -> None:
        async def guarded(node: Node) -> None:
            try:
                await act(node)
            except NodeError as error:
                self._tally.lose(node.name, error)

        await _all(guarded(node) for node in nodes if node.name not in self._tally.unreachable)

    async def _outputs(self, results: StoredResults) -> dict[str, Value]:
        outputs = {}
        for name, output in self.plan.blueprint.outputs.items():
            while name not in outputs:
                try:
                    outputs[name] = output(results)
                except NotYetKnown as unknown:
                    if not (wanted := self._askable(unknown.facts_of)):
                        raise FormupError(f"output '{name}' lacks {unknown.reason}") from None
                    await self._on_each(wanted, self._attempts.gather_facts)
                except InputError as error:
                    raise FormupError.of(error.diagnostics) from None
        return outputs

    def _node(self, name: str) -> Node:
        return self.plan.blueprint.nodes.get(name) or self._snapshot.nodes[name].node


async def _all(awaitables: Iterable[Awaitable[None]]) -> None:
    """Wait for all. If one raises, cancel the rest and raise that very exception."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
