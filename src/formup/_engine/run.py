"""One apply or destroy, from the first plan to the last result."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from formup._engine.concurrency import together
from formup._engine.decide import Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.drift import find_drift
from formup._engine.execution import Execution
from formup._engine.identity.verifier import NodeVerifier
from formup._engine.plan import Plan, make_plan
from formup._engine.removal.endings import Ending, Endings
from formup._engine.removal.once import takes_whole_stack
from formup._engine.results import StoredResults
from formup._engine.rollout.health import Health
from formup._engine.rollout.leaders import Leaders
from formup._engine.run_state import RunState
from formup._model.errors import FormupError, InputError, NodeError, SiteError
from formup._model.graph import Removal, Unit
from formup._model.names import natural
from formup._model.records import Attempt
from formup._model.rollout import Rollout
from formup._model.values import NotYetKnown, Value
from formup._model.work import Node

# An expression stops at the first fact that it lacks. After this many rounds, ask every node.
_ROUNDS_OF_FACTS = 3
_MOST_LEADERS = 6
# Clearing, a builder, its image, the groups, and some for an autoscaler that acts meanwhile.
_MOST_PRELUDES = 8


class Approval:
    """Whoever may stop a run before it changes anything. As it stands, it agrees to all."""

    def of_plan(self, plan: Plan) -> bool:
        return True

    def of_machines(self, endings: list[Ending]) -> bool:
        """Whether the state may let go of machines whose names lead elsewhere now."""
        return True

    def begin(self, *, is_ssh_config_proven: bool) -> None:
        """Nothing stands in the way of the latest plan any more."""


class Run:
    def __init__(
        self,
        plan: Plan,
        replan: Callable[[Intent], Plan],
        approval: Approval,
        attempts: Attempts,
        tally: RunState,
        survey: Callable[[], None] = lambda: None,
    ) -> None:
        """`survey` brings what the snapshot has from providers up to date."""
        self.plan = plan
        self._survey = survey
        self.execution: Execution | None = None  # the latest
        self._replan = replan
        self._approval = approval
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._tally = tally
        self._meeting = NodeVerifier(
            self._ledger, attempts.identity, attempts.listener, self._may_replace
        )
        self._leaders = Leaders(attempts, self._node, self._meeting.silent, plan.intent.without)
        self._health = Health(attempts, self._node, self._meeting.silent)
        self._is_applying = self._refreshing = self._repairing = False

    async def apply(self, *, refresh: bool = False, repair: bool = False) -> bool:
        """Return whether the stack now is all that the blueprint says."""
        self._refreshing, self._repairing = refresh, repair
        self._is_applying, self._health.is_repairing = True, repair
        await self._look_for_renamed_nodes()
        await self._collect_earlier_attempts()
        await self._verify_routes()
        if refresh:
            await self._refresh_facts(self._covered_nodes())
            self._plan_again()
        if repair:
            await self._find_repairs()
        results = await self._execute()
        if results is None or not self._tally.complete:
            return False
        await self._let_leavers_go()
        if self.plan.left_out or self._spares_doubts():
            return False
        has_moved = await self._look_for_leaders_again()
        blueprint, outputs = self.plan.blueprint, await self._outputs(results)
        self._ledger.conclude(blueprint, outputs | (self._outputs_anew() if has_moved else {}))
        return True

    async def refresh(self, names: Collection[str]) -> None:
        """Make sure of these machines, and gather their facts anew."""
        await self._meet(dict.fromkeys(names, ()))
        await self._refresh_facts(names)

    async def _refresh_facts(self, names: Iterable[str]) -> None:
        if not self._tally.declined:
            await self._on_each(map(self._node, names), self._attempts.gather_facts)

    def _covered_nodes(self) -> list[str]:
        blueprint = self.plan.blueprint
        return [
            n for n in blueprint.nodes if self.plan.intent.covers(n) and n not in blueprint.expected
        ]

    async def _verify_routes(self) -> None:
        """Make sure of the machines that are reached in a new way, before the plan is shown."""
        has_new_route, nodes = self._attempts.identity.has_new_route, self.plan.blueprint.nodes
        asks_all = self._refreshing or self._repairing
        names = [n for n in self._covered_nodes() if asks_all or has_new_route(nodes[n])]
        await self._meet(dict.fromkeys([*names, *self.plan.rerouted], ()))
        # One that leaves without a teardown need not answer, but must not be another machine.
        leavers = filter(self.plan.intent.covers, self._meeting.leavers(nodes))
        wanted = dict.fromkeys((n for n in leavers if has_new_route(self._node(n))), ())
        if wanted and not self._tally.declined and await self._meeting.meet(wanted, nodes):
            self._plan_again()

    async def _look_for_renamed_nodes(self) -> None:
        """One that arrives while another leaves may be the same machine, also outside a limit."""
        nodes = self.plan.blueprint.nodes
        if any(map(self.plan.intent.covers, self._meeting.leavers(nodes))):
            worked = {
                node for _, node in self._snapshot.units
            } | self._snapshot.established_nodes.keys()
            arrivals = [
                name
                for name, node in nodes.items()
                if name not in worked and node.address and not node.origin
                if node.transport != "local"
            ]
            await self._meet(dict.fromkeys(arrivals, ()))
            if self._meeting.accepted and self.plan.endings:
                self._plan_again()  # Its hints must not offer what the logins have ruled out.

    async def _meet(self, wanted: Mapping[str, Iterable[str]]) -> bool:
        """Make sure of these machines. Return whether that has changed the plan."""
        has_changed = False
        while (
            wanted
            and not self._tally.declined
            and await self._meeting.meet(wanted, self.plan.blueprint.nodes)
        ):
            self._plan_again()
            has_changed = True
            # A node that has moved is no longer there under its old name.
            known = self._snapshot.nodes.keys() | self.plan.blueprint.nodes.keys()
            wanted = {name: users for name, users in wanted.items() if name in known}
        silent, plan = self._meeting.silent, self.plan
        needed = (n for n in wanted if n in silent and (plan.intent.covers(n) or n in plan.hosts))
        self._lose({name: silent[name] for name in needed})
        return has_changed

    def _may_replace(self, names: set[str], doubted: set[str]) -> bool:
        intent = self.plan.intent
        endings = Endings(self.plan.blueprint, self._snapshot, intent.consent, intent.covers)
        self._tally.declined |= bool(names) and not self._approval.of_machines(
            endings.of_machines(names, doubted)
        )
        return not self._tally.declined

    async def _let_leavers_go(self) -> None:
        """A provider's machine is gone by now, or was let go as it was given back."""
        snapshot, plan = self._snapshot, self.plan
        owing = {node for _, node in plan.left_out}
        leavers = [
            known.node
            for name, known in snapshot.nodes.items()
            if name not in plan.blueprint.nodes and known.machine and plan.intent.covers(name)
            if known.node.kind.is_machine and not known.node.origin and name not in owing
        ]
        await together(map(self._attempts.identity.let_go, leavers))

    def _spares_doubts(self) -> bool:
        """Whether a part of the stack is destroyed, and a `once` task may have run in the rest."""
        is_at_stake = self.plan.blueprint.is_empty and bool(self._snapshot.unproven)
        return is_at_stake and not takes_whole_stack(self._snapshot, self.plan.intent.covers)

    def _plan_again(self, **changes: object) -> None:
        self.plan = self._replan(replace(self.plan.intent, **changes))

    async def _execute(self) -> StoredResults | None:
        leaders = preludes = 0
        while await self._prepare():
            self._approval.begin(
                is_ssh_config_proven=self._attempts.identity.is_ssh_config_proven()
            )
            if prelude := self.plan.blueprint.provision_stage:
                if (preludes := preludes + 1) > _MOST_PRELUDES:
                    raise FormupError("the machines keep changing", "apply again once they do not")
                await self._carry_out(make_plan(prelude, self._snapshot, self.plan.intent))
                if not self._tally.complete:
                    break
                self._attempts.commits.now()
                await self._survey_again()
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

    async def _survey_again(self) -> None:
        """Only the survey shows which machines a provider has taken back as it scaled down."""
        identity = self._attempts.identity
        lent = identity.lent()
        self._survey()
        gone = (node for node in lent if node.name not in self._snapshot.nodes)
        await together(map(identity.let_go_late, gone))

    async def _carry_out(self, plan: Plan) -> Execution:
        self._ledger.remember(plan.blueprint)
        self.execution = execution = Execution(
            plan, self._attempts, self._leaders, self._health, self._tally
        )
        await execution.run()
        return execution

    async def _collect_earlier_attempts(self) -> None:
        """They end before anything is decided, so the plan is exact and none is overtaken."""

        async def collect(attempt: Attempt) -> None:
            if result := await self._attempts.collect(attempt, self._node(attempt.host)):
                self._tally.record(result, attempt.host)

        def earlier() -> list[Attempt]:
            return list(filter(self.plan.intent.collects, self._snapshot.open_attempts.values()))

        # Another machine would know nothing of them, and their results would count as lost.
        hosts, nodes = {attempt.host for attempt in earlier()}, self.plan.blueprint.nodes
        await self._meet(dict.fromkeys(await self._meeting.elsewhere(hosts, nodes), ()))
        if self._tally.declined or not earlier():
            return
        # Their results are stored whatever becomes of the run, and so is all that came before.
        moved = self._snapshot.move.nodes.values()
        if self._meeting.accepted.difference(moved) and not self._approval.of_plan(self.plan):
            self._tally.declined = True
            return
        self._ledger.keep_draft()
        self._attempts.commits.now()
        await together(map(collect, earlier()))
        self._ledger.open_draft()
        self._plan_again(collected=self._tally.ended())
        self._judge_losses()

    async def _find_repairs(self) -> None:
        graph, intent = self.plan.blueprint.graph, self.plan.intent
        claimed = {vertex.key for vertex in graph.vertices}
        found = await find_drift(
            self._snapshot,
            self._attempts.transport,
            self._attempts.identity,
            self._attempts.masker,
            self._node,
            lambda key: key in claimed and intent.covers(key[1]),
        )
        self._lose({name: NodeError(problem) for name, problem in found.unreachable.items()})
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
            self._tally.declined = not self._approval.of_plan(self.plan)
            if not self._tally.may_start():
                break
            reachable = self.plan.hosts.keys() - self._tally.unreachable
            if await self._meet(
                {n: users for n, users in self.plan.hosts.items() if n in reachable}
            ):
                continue
            if self._tally.declined:
                break
            self._ledger.keep_draft()
            for key, decision in self.plan.units.items():
                if decision.action == "held":
                    self._tally.hold(key, decision.reason, self._snapshot.units.get(key))
                    self._tally.fail()
            if self._tally.may_start():
                await self._claim_machines()
            return self._tally.may_start()
        return False

    async def _claim_machines(self) -> None:
        """One that has moved may have no work, and still its new name must lead to its folder."""
        moved = self._meeting.accepted.intersection(self._snapshot.move.nodes.values())
        nodes = map(self._node, dict.fromkeys([*self.plan.hosts, *moved]))
        await self._on_each((n for n in nodes if n.kind.is_machine), self._attempts.identity.claim)

    async def _probe(self) -> bool:
        """Ask for the leaders that matter to the plan. Return whether that has changed it."""
        planned = {task for task, _ in self.plan.units}
        removing = {self._snapshot.tasks[t].scope for t in planned if t in self._snapshot.tasks}
        changed = False
        for scope, probe in self.plan.blueprint.probes.items():
            matters = self._refreshing or scope in removing or planned & probe.tasks
            is_whole = self.plan.blueprint.expected.isdisjoint(probe.nodes)
            if matters and is_whole and scope not in self._leaders.found:
                # A probe runs in the work directory, which must not be another state's.
                asked = (node for node in probe.nodes if node not in self.plan.intent.without)
                if await self._meeting.meet(dict.fromkeys(asked, ()), self.plan.blueprint.nodes):
                    changed = True
                    break
                changed |= await self._leaders.settle(scope, probe, may_be_down=self._repairing)
        if changed:
            self._plan_again()
        return changed

    async def _look_for_leaders_again(self) -> bool:
        """Return whether a leader that an output names is another than the plan has taken."""
        has_moved, snapshot = False, self._snapshot
        for scope, probe in self.plan.blueprint.probes.items():
            since = snapshot.probed.get(scope, snapshot.last_earlier_attempt)
            is_stale = probe.is_shown and since < snapshot.last_attempt
            # From the first leader on, finding none means that the cluster is down, and not new.
            is_first = scope not in snapshot.leaders
            if is_stale or (is_first and scope in self._leaders.found):
                may_be_down = is_first or self._repairing
                is_other = await self._leaders.settle(scope, probe, may_be_down=may_be_down)
                has_moved |= is_other and probe.is_shown
        return has_moved

    def _outputs_anew(self) -> dict[str, Value]:
        snapshot = self._snapshot
        plan, outputs = self._replan(self.plan.intent), {}
        results = StoredResults(snapshot, plan.skipped, is_forecast=False)
        for name, output in plan.blueprint.outputs.items():
            # What the new leader has yet to report stays as the old one has reported it.
            with contextlib.suppress(NotYetKnown, InputError):
                outputs[name] = output(results)
        return outputs

    async def _gather_facts(self) -> None:
        rounds = 0
        while wanted := self._askable(self.plan.facts_wanted):
            rounds += 1
            if rounds > _ROUNDS_OF_FACTS:
                wanted += self._askable(set(self._covered_nodes()) - self.plan.facts_wanted)
            await self.refresh([node.name for node in wanted])
            if not self._tally.may_start():
                return
            self._plan_again()

    def _askable(self, names: Iterable[str]) -> list[Node]:
        known = self._snapshot.facts.keys() | self._tally.unreachable | self.plan.blueprint.expected
        return [
            self._node(n) for n in names if n not in known and n not in self.plan.intent.without
        ]

    async def _on_each(self, nodes: Iterable[Node], act: Callable[[Node], Awaitable[None]]) -> None:
        errors: dict[str, NodeError] = {}

        async def guarded(node: Node) -> None:
            try:
                await act(node)
            except NodeError as error:
                errors[node.name] = error

        await together(guarded(node) for node in nodes if node.name not in self._tally.unreachable)
        self._lose(errors)

    def _lose(self, errors: Mapping[str, NodeError]) -> None:
        listed = self.plan.blueprint.nodes
        for name in sorted(errors, key=natural):
            error, remedies = errors[name], [errors[name].remedy]
            if self._node(name).kind.is_machine and not isinstance(error, SiteError):
                if listed and name not in listed:
                    remedies = [f"if it is gone for good: formup forget {name}"]
                elif self._is_applying:
                    remedies.append(f"to go on without it, add --without {name}")
            self._tally.lose(name, NodeError(str(error), "; ".join(filter(None, remedies))))
        if errors:
            self._judge_losses()

    def _judge_losses(self) -> None:
        """Stop for the nodes that are out of reach, unless rollouts may lose that many."""
        if not (lost := self._tally.unreachable):
            return
        plan, first = self.plan, dict[str, Rollout | None]()
        for vertex in plan.vertices:
            if isinstance(vertex, Unit | Removal) and vertex.key in plan.units:
                first.setdefault(vertex.host, vertex.rollout)
        is_few = all(len(lost & nodes) <= r.max_failures for r, nodes in plan.rollouts.items())
        self._tally.fail(borne=is_few and all(map(first.get, lost)))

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
