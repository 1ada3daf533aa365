"""One apply or destroy, from the first plan to the last result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from formup._engine.abandon import abandon
from formup._engine.attempts import Attempts
from formup._engine.decide import Intent
from formup._engine.drift import find_drift
from formup._engine.execution import Execution
from formup._engine.leaders import Leaders
from formup._engine.plan import Plan, make_plan
from formup._engine.results import StoredResults
from formup._engine.tally import Tally
from formup._model.errors import FormupError, InputError, NodeError, RebuiltError, SiteError
from formup._model.events import Notice
from formup._model.records import Attempt
from formup._model.values import NotYetKnown, Value
from formup._model.work import Node

# An expression stops at the first fact that it lacks. After this many rounds, ask every node.
_ROUNDS_OF_FACTS = 3
_MOST_LEADERS = 6
# Clearing, a builder, its image, the groups, and some for an autoscaler that acts meanwhile.
_MOST_PRELUDES = 8


class Run:
    def __init__(
        self,
        plan: Plan,
        replan: Callable[[Intent], Plan],
        approve: Callable[[Plan], bool],
        attempts: Attempts,
        tally: Tally,
        survey: Callable[[], None] = lambda: None,
    ) -> None:
        """`survey` brings what the snapshot has from providers up to date."""
        self.plan = plan
        self.is_approved = False  # at least one of its plans
        self._survey = survey
        self.execution: Execution | None = None  # the latest
        self._replan = replan
        self._approve = approve
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._tally = tally
        self._leaders = Leaders(attempts, self._node)
        self._refreshing = self._repairing = False

    async def apply(self, *, refresh: bool = False, repair: bool = False) -> bool:
        """Return whether the stack now is all that the blueprint says."""
        self._refreshing, self._repairing = refresh, repair
        await self._collect_earlier_attempts()
        if refresh:
            blueprint = self.plan.blueprint
            names = filter(self.plan.intent.covers, blueprint.nodes)
            await self.refresh(blueprint.nodes[n] for n in names if n not in blueprint.expected)
            self._plan_again()
        if repair:
            await self._find_repairs()
        results = await self._execute()
        if results is None or not self._tally.complete or self.plan.left_out:
            return False
        await self._meet_first_leaders()
        self._ledger.conclude(self.plan.blueprint, await self._outputs(results))
        return True

    async def refresh(self, nodes: Iterable[Node]) -> None:
        async def ask(node: Node) -> None:
            await self._reach(node, ())
            await self._attempts.gather_facts(node)

        await self._on_each(nodes, ask)

    def _plan_again(self, **changes: object) -> None:
        self.plan = self._replan(replace(self.plan.intent, **changes))

    async def _execute(self) -> StoredResults | None:
        leaders = preludes = 0
        while await self._prepare():
            if prelude := self.plan.blueprint.prelude:
                if (preludes := preludes + 1) > _MOST_PRELUDES:
                    raise FormupError("the machines keep changing", "apply again once they do not")
                await self._carry_out(make_plan(prelude, self._snapshot, self.plan.intent))
                if not self._tally.complete:
                    break
                self._attempts.commits.now()
                self._survey()
            else:
                execution = await self._carry_out(self.plan)
                self.plan.blueprint = execution.blueprint
                if not self._tally.outdated:
                    return execution.results
                if (leaders := leaders + 1) == _MOST_LEADERS:
                    remedy = "apply again once the cluster is stable"
                    raise FormupError("the leader keeps changing", remedy)
            self._tally.outdated, self._tally.unchanged = False, 0
            self._leaders.found.clear()
            self._plan_again(finished=self._tally.ended())
        self._tally.not_started = sum(
            not self._tally.has(key)
            for key in self.plan.units.keys() - self._snapshot.open_attempts.keys()
        )
        return None

    async def _carry_out(self, plan: Plan) -> Execution:
        self._ledger.adopt(plan.blueprint)
        self.execution = execution = Execution(plan, self._attempts, self._leaders, self._tally)
        await execution.run()
        return execution

    async def _collect_earlier_attempts(self) -> None:
        """They end before anything is decided, so the plan is exact and none is overtaken."""

        async def collect(attempt: Attempt) -> None:
            if result := await self._attempts.collect(attempt, self._node(attempt.host)):
                self._tally.record(result, attempt.host)
                if result.status == "detached":
                    self._tally.fail()

        if earlier := list(self._snapshot.open_attempts.values()):
            await _all(collect(attempt) for attempt in earlier)
            self._plan_again(collected=self._tally.ended())

    async def _find_repairs(self) -> None:
        graph, intent = self.plan.blueprint.graph, self.plan.intent
        claimed = {vertex.key for vertex in graph.vertices}
        found = await find_drift(
            self._snapshot,
            self._attempts.transport,
            self._attempts.masker,
            self._node,
            lambda key: key in claimed and intent.covers(key[1]),
        )
        for name, problem in found.unreachable.items():
            self._tally.lose(name, NodeError(problem))
            self._tally.fail()
        repairs = {(finding.task, finding.node): finding.problem for finding in found.drift}
        # A group's check stands for all of its members.
        for task, node in self._snapshot.units:
            group = task
            while group := group.rpartition(".")[0]:
                if problem := repairs.get((group, node), ""):
                    repairs.setdefault((task, node), problem)
        self._plan_again(repairs=repairs)

    async def _prepare(self) -> bool:
        """Get a plan approved, and reach every node that it needs, before the first change."""
        while self._tally.may_start():
            await self._gather_facts()
            if self._tally.may_start() and await self._probe():
                continue
            if not self._tally.may_start():
                break
            self._tally.declined = not self._approve(self.plan)
            self.is_approved |= not self._tally.declined
            if not self._tally.may_start():
                break
            if await self._reach_hosts():
                self._plan_again()
                continue
            for key, decision in self.plan.units.items():
                if decision.action == "held":
                    self._tally.hold(key, decision.reason)
                    self._tally.fail()
            return self._tally.may_start()
        return False

    async def _probe(self) -> bool:
        """Ask for the leaders that matter to the plan. Return whether that has changed it."""
        planned = {task for task, _ in self.plan.units}
        removing = {self._snapshot.tasks[t].scope for t in planned if t in self._snapshot.tasks}
        changed = False
        for scope, probe in self.plan.blueprint.probes.items():
            matters = self._refreshing or scope in removing or planned & probe.tasks
            is_whole = self.plan.blueprint.expected.isdisjoint(probe.nodes)
            if matters and is_whole and scope not in self._leaders.found:
                changed |= await self._leaders.settle(scope, probe, may_be_down=self._repairing)
        if changed:
            self._plan_again()
        return changed

    async def _meet_first_leaders(self) -> None:
        """From now on, a probe that finds none means that the cluster is down, not new."""
        for scope, leader in list(self._leaders.found.items()):
            if leader is None and scope not in self._snapshot.leaders:
                await self._leaders.settle(
                    scope, self.plan.blueprint.probes[scope], may_be_down=True
                )

    async def _gather_facts(self) -> None:
        rounds = 0
        while wanted := self._askable(self.plan.facts_wanted):
            rounds += 1
            if rounds > _ROUNDS_OF_FACTS:
                wanted = self._askable(self.plan.blueprint.nodes)
            await self.refresh(wanted)
            if not self._tally.may_start():
                return
            self._plan_again()

    def _askable(self, names: Iterable[str]) -> list[Node]:
        known = self._snapshot.facts.keys() | self._tally.unreachable | self.plan.blueprint.expected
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
            abandon(self._ledger, node.name)
            await self._attempts.reach(node, users)
            return True
        return False

    async def _on_each(self, nodes: Iterable[Node], act: Callable[[Node], Awaitable[None]]) -> None:
        async def guarded(node: Node) -> None:
            try:
                await act(node)
            except NodeError as error:
                listed = self.plan.blueprint.nodes
                if (
                    listed
                    and node.name not in listed
                    and node.is_machine
                    and not isinstance(error, SiteError)
                ):
                    error = NodeError(
                        str(error), f"if it is gone for good: formup forget {node.name}"
                    )
                self._tally.lose(node.name, error)
                self._tally.fail()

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
        return self.plan.node(name, self._snapshot)


async def _all(awaitables: Iterable[Awaitable[None]]) -> None:
    """Wait for all. If one raises, cancel the rest and raise that very exception."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
