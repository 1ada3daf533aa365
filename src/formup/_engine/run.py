"""One apply or destroy, from the first plan to the last result."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.concurrency import together
from formup._engine.decide import Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.drift import Inspection, audited_scopes
from formup._engine.execution import Execution
from formup._engine.identity.verifier import NodeVerifier
from formup._engine.plan import Plan, make_plan
from formup._engine.removal.endings import Ending, Endings
from formup._engine.removal.once import takes_whole_stack
from formup._engine.removal.withdrawals import REPLACE_THE_HEIR, Withdraw, unready_heirs
from formup._engine.results import StoredResults
from formup._engine.rollout.health import Health
from formup._engine.rollout.leaders import Leaders, probes_for
from formup._engine.run_state import RunState
from formup._model.errors import FormupError, InputError, NodeError, SiteError
from formup._model.facts import are_whole
from formup._model.graph import Removal, Unit
from formup._model.hosts import HostKind
from formup._model.names import natural
from formup._model.records import Attempt
from formup._model.rollout import Rollout
from formup._model.values import NotYetKnown, Value
from formup._model.work import Node

# An expression stops at the first fact that it lacks. After this many rounds, ask every node.
_ROUNDS_OF_FACTS = 3
_MOST_LEADER_CHANGES = 6
# Provisioning takes at most four stages. The rest allow for an autoscaler that acts meanwhile.
_MOST_PROVISION_STAGES = 8


class Approval:
    """Whoever may stop a run before it changes anything. This base class agrees to all."""

    def of_plan(self, plan: Plan) -> bool:
        """Return whether the plan may be carried out. It is asked again for each new plan."""
        return True

    def of_machines(self, endings: list[Ending]) -> bool:
        """Return whether the state may let go of machines whose names lead elsewhere now."""
        return True

    def begin(self, *, is_ssh_config_proven: bool) -> None:
        """Take note that nothing stands in the way of the latest plan any more."""


class Run:
    """Brings a stack to what its blueprint says.

    Whenever it learns something that the plan could not know, such as facts, a leader or a rebuilt
    machine, it stores that and plans again. A graph never changes under an `Execution`, except by
    its expansions.
    """

    def __init__(
        self,
        plan: Plan,
        replan: Callable[[Intent], Plan],
        approval: Approval,
        attempts: Attempts,
        state: RunState,
        discover: Callable[[], None] = lambda: None,
        withdraw: Withdraw | None = None,
    ) -> None:
        """`replan` compiles and plans anew. `discover` renews the snapshot's `discoveries`."""
        self.plan = plan
        self.execution: Execution | None = None  # the latest
        self._discover = discover
        self._withdraw = withdraw
        self._replan = replan
        self._approval = approval
        self._attempts = attempts
        self._identity = attempts.identity
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._state = state
        self._verifier = NodeVerifier(attempts, self._may_replace)
        self._leaders = Leaders(attempts, self._node, self._verifier.silent, plan.intent.without)
        self._health = Health(attempts, self._node, self._verifier.silent)
        self._is_applying = self._refreshing = self._repairing = False

    async def apply(self, *, refresh: bool = False, repair: bool = False) -> bool:
        """Carry the run through. Return whether the stack now is all that the blueprint says.

        First it learns what has happened since the last run, so that the plan is exact. Then it
        has the plan approved and carries it out. Only a run that has left nothing undone stores
        the stack's outputs.
        """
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

        results = await self._approve_and_execute()
        if self.execution and not self._state.declined:
            await self._remove_shipped_files()
        if results is None or not self._state.complete:
            return False

        await self._let_leavers_go()
        if self.plan.left_out or self.plan.owing or self._must_keep_unproven_tasks():
            return False
        await self._conclude(results)
        return True

    async def refresh(self, names: Collection[str]) -> None:
        """Make sure of these machines, and gather their facts anew."""
        await self._verify(dict.fromkeys(names, ()))
        await self._refresh_facts(names)

    async def _look_for_renamed_nodes(self) -> None:
        """Log in to the nodes that arrive while others leave: they may be the same machines.

        That holds outside a limit too.
        """
        nodes = self.plan.blueprint.nodes
        if any(map(self.plan.intent.covers, self._verifier.leavers(nodes))):
            known = self._snapshot.nodes_with_units() | self._snapshot.established_nodes.keys()
            arrivals = [
                name
                for name, node in nodes.items()
                if name not in known and node.address and not node.origin
                if node.transport != "local"
            ]
            await self._verify(dict.fromkeys(arrivals, ()))
            if self._verifier.accepted and self.plan.endings:
                self._plan_again()  # Its hints must not offer what the logins have ruled out.

    async def _collect_earlier_attempts(self) -> None:
        """Wait for the attempts that earlier runs have left open, and store their results.

        They end before anything is decided, so the plan is exact and none is overtaken.
        """

        async def collect(attempt: Attempt) -> None:
            without = self.plan.intent.without
            remote = self._attempts.remote(self._node, without) if attempt.job.nodes else None
            if result := await self._attempts.collect(attempt, self._node(attempt.host), remote):
                self._state.record(result, attempt.host)

        def earlier() -> list[Attempt]:
            return list(filter(self.plan.intent.collects, self._snapshot.open_attempts.values()))

        # Another machine would know nothing of them, and their results would count as lost.
        hosts, nodes = {attempt.host for attempt in earlier()}, self.plan.blueprint.nodes
        await self._verify(dict.fromkeys(await self._verifier.elsewhere(hosts, nodes), ()))
        if self._state.declined or not earlier():
            return
        # Their results are stored whatever becomes of the run, and so is all that came before.
        moved = self._snapshot.move.nodes.values()
        if self._verifier.accepted.difference(moved) and not self._approval.of_plan(self.plan):
            self._state.declined = True
            return
        self._ledger.keep_draft()
        self._attempts.commits.now()
        await together(map(collect, earlier()))
        self._ledger.open_draft()
        self._plan_again(collected=self._state.ended())
        self._judge_losses()

    async def _verify_routes(self) -> None:
        """Make sure of the machines that are reached in a new way, before the plan is shown."""
        has_new_route, nodes = self._identity.has_new_route, self.plan.blueprint.nodes
        asks_all = self._refreshing or self._repairing
        names = [n for n in self._covered_nodes() if asks_all or has_new_route(nodes[n])]
        await self._verify(dict.fromkeys([*names, *self.plan.rerouted], ()))
        # One that leaves without a teardown need not answer, but must not be another machine.
        leavers = filter(self.plan.intent.covers, self._verifier.leavers(nodes))
        wanted = dict.fromkeys((n for n in leavers if has_new_route(self._node(n))), ())
        if wanted and not self._state.declined and await self._verifier.verify(wanted, nodes):
            self._plan_again()

    async def _find_repairs(self) -> None:
        """Look for drift, and plan again with every unit that has drifted."""
        scopes = audited_scopes(self._snapshot, lambda key: self.plan.intent.covers(key[1]))
        while scopes and self._state.may_start() and await self._find_leaders(scopes):
            pass
        claimed = {vertex.key for vertex in self.plan.blueprint.graph.vertices}
        inspection = Inspection(self._attempts, self._node, self.plan.intent.covers)
        found = await inspection.run(claimed.__contains__, self.plan)
        self._lose({name: NodeError(problem) for name, problem in found.unreachable.items()})
        repairs = {(finding.task, finding.node): finding.problem for finding in found.drift}
        # A group's check stands for all of its members.
        for task, node in self._snapshot.units:
            group = task
            while group := group.rpartition(".")[0]:
                if problem := repairs.get((group, node), ""):
                    repairs.setdefault((task, node), problem)
        self._plan_again(repairs=repairs)

    async def _approve_and_execute(self) -> StoredResults | None:
        """Carry plans out until one has run to its end. Return None if the run stops before that.

        It takes a new plan after each provision stage, and when a leader has changed under one.
        """
        leader_changes = stages = 0
        while await self._prepare():
            self._approval.begin(is_ssh_config_proven=self._identity.is_ssh_config_proven())
            if stage := self.plan.blueprint.provision_stage:
                stages += 1
                if stages > _MOST_PROVISION_STAGES:
                    raise FormupError("the machines keep changing", "apply again once they do not")
                await self._execute(make_plan(stage, self._snapshot, self.plan.intent))
                if not self._state.complete:
                    break
                await self._discover_again()
            else:
                execution = await self._execute(self.plan)
                self.plan.blueprint = execution.blueprint
                if not self._state.outdated:
                    return execution.results
                leader_changes += 1
                if leader_changes == _MOST_LEADER_CHANGES:
                    remedy = "apply again once the cluster is stable"
                    raise FormupError("the leader keeps changing", remedy)
            self._state.outdated, self._state.unchanged = False, 0
            self._leaders.found.clear()
            self._plan_again(finished=self._state.ended())
        self._state.leave_unstarted(self.plan.units.keys() - self._snapshot.open_attempts.keys())
        return None

    async def _prepare(self) -> bool:
        """Get a plan approved, and reach every node that it needs. Return whether it may run.

        A step that changes the plan starts over from the first. Until the draft is kept, nothing
        that the steps have learnt is stored.
        """
        while self._state.may_start():
            await self._gather_facts()
            if self._state.may_start() and await self._find_leaders():
                continue
            if not self._state.may_start():
                break
            self._state.declined = not self._approval.of_plan(self.plan)
            if not self._state.may_start():
                break
            lost = self._state.unreachable
            if await self._verify({n: u for n, u in self.plan.hosts.items() if n not in lost}):
                continue
            if self._state.declined:
                break
            self._ledger.keep_draft()
            for key, decision in self.plan.units.items():
                if decision.action == "held":
                    self._state.hold(key, decision.reason, self._snapshot.units.get(key))
                    self._state.fail()
            if self._state.may_start():
                await self._claim_machines()
            return self._state.may_start()
        return False

    async def _gather_facts(self) -> None:
        """Gather the facts that the plan wants, and plan again, until it wants no more."""
        rounds = 0
        while wanted := self._lacking_facts(self.plan.facts_wanted):
            rounds += 1
            if rounds > _ROUNDS_OF_FACTS:
                wanted += self._lacking_facts(set(self._covered_nodes()) - self.plan.facts_wanted)
            await self._verify(dict.fromkeys(wanted, ()))
            if not self._state.declined:
                await self._on_each(wanted, self._attempts.add_facts)
            if not self._state.may_start():
                return
            self._plan_again()

    async def _find_leaders(self, also: Collection[str] = ()) -> bool:
        """Ask for the leaders that matter to the plan. Return whether that has changed it."""
        blueprint, changed = self.plan.blueprint, False
        also = blueprint.probes if self._refreshing else also
        for scope, probe in probes_for(self.plan, self._snapshot, also):
            if scope in self._leaders.found:
                continue
            # A probe runs in the work directory, which must not be another state's.
            asked = (node for node in probe.nodes if node not in self.plan.intent.without)
            if await self._verifier.verify(dict.fromkeys(asked, ()), blueprint.nodes):
                changed = True
                break
            if scope in blueprint.probes:
                changed |= await self._leaders.settle(scope, probe, may_be_down=self._repairing)
            else:  # What is on its way out may well be down.
                await self._leaders.look(scope, probe)
                changed = True
        if changed:
            self._plan_again()
        return changed

    async def _claim_machines(self) -> None:
        """Have every machine of the plan remember this state.

        One that was renamed may have no work, and still its new name must lead to its folder.
        """
        moved = self._verifier.accepted.intersection(self._snapshot.move.nodes.values())
        names = dict.fromkeys([*self.plan.hosts, *moved])
        await self._on_each((n for n in names if HostKind.of(n).is_machine), self._identity.claim)

    async def _execute(self, plan: Plan) -> Execution:
        """Store what must outlast a failure, and run the plan's graph."""
        self._identity.shipped.note_unlisted()
        self._ledger.remember(plan.blueprint)
        self.execution = Execution(
            plan, self._attempts, self._leaders, self._health, self._state, self._withdraw
        )
        await self.execution.run()
        return self.execution

    async def _discover_again(self) -> None:
        """Ask the providers what exists now, and end the claims on what they have taken back."""
        self._attempts.commits.now()
        lent = self._identity.lent()
        self._discover()
        gone = (node for node in lent if node.name not in self._snapshot.nodes)
        await together(map(self._identity.let_go_late, gone))

    async def _remove_shipped_files(self) -> None:
        """Remove from the nodes that stay what was shipped for units that they no longer have."""
        plan, identity = self.plan, self._identity
        away = self._state.unreachable | self._verifier.silent.keys() | plan.intent.without

        def is_wanted(name: str) -> bool:
            return plan.intent.covers(name) and name not in away

        if not self._state.interrupted:
            blueprint = plan.blueprint
            await identity.shipped.remove_due(
                blueprint, is_wanted, identity.claimed, identity.is_own
            )

    async def _let_leavers_go(self) -> None:
        """End the claims on the machines that have left the file, and are owed no teardown.

        A provider's machine is gone by now, or was let go as it was given back.
        """
        plan = self.plan
        owing = {node for _, node in plan.left_out}
        leavers = [
            known.node
            for name, known in self._snapshot.nodes.items()
            if name not in plan.blueprint.nodes and known.machine and plan.intent.covers(name)
            if known.node.kind.is_machine and not known.node.origin and name not in owing
        ]
        await together(map(self._identity.let_go, leavers))

    def _must_keep_unproven_tasks(self) -> bool:
        """Return whether only a part is destroyed, and a `once` task may have run in the rest."""
        is_at_stake = self.plan.blueprint.is_empty and bool(self._snapshot.unproven)
        return is_at_stake and not takes_whole_stack(self._snapshot, self.plan.intent.covers)

    async def _conclude(self, results: StoredResults) -> None:
        """Work the stack's outputs out, and store that the stack is as the blueprint says."""
        has_new_leader = await self._find_leaders_again()
        outputs = await self._outputs(results)
        if has_new_leader:
            outputs |= self._outputs_under_new_leader()
        self._ledger.conclude(self.plan.blueprint, outputs)

    async def _find_leaders_again(self) -> bool:
        """Return whether a leader that an output names is another than the plan has taken."""
        has_moved, snapshot = False, self._snapshot
        for scope, probe in self.plan.blueprint.probes.items():
            since = snapshot.probed.get(scope, snapshot.last_earlier_attempt)
            is_stale = probe.is_shown and since < snapshot.last_attempt
            # From the first leader on, finding none means that the cluster is down, and not new.
            is_first = not snapshot.last_leader(scope)
            if is_stale or (is_first and scope in self._leaders.found):
                may_be_down = is_first or self._repairing
                is_other = await self._leaders.settle(scope, probe, may_be_down=may_be_down)
                has_moved |= is_other and probe.is_shown
        return has_moved

    async def _outputs(self, results: StoredResults) -> dict[str, Value]:
        """Return the stack's outputs, after gathering any facts that only they read."""
        outputs = {}
        for name, output in self.plan.blueprint.outputs.items():
            while name not in outputs:
                try:
                    outputs[name] = output(results)
                except NotYetKnown as unknown:
                    if not (wanted := self._lacking_facts(unknown.facts_of)):
                        raise FormupError(f"output '{name}' lacks {unknown.reason}") from None
                    await self._on_each(wanted, self._attempts.add_facts)
                except InputError as error:
                    raise FormupError.of(error.diagnostics) from None
        return outputs

    def _outputs_under_new_leader(self) -> dict[str, Value]:
        plan, outputs = self._replan(self.plan.intent), {}
        results = StoredResults(self._snapshot, plan.skipped, is_forecast=False)
        for name, output in plan.blueprint.outputs.items():
            # What the new leader has yet to report stays as the old one has reported it.
            with contextlib.suppress(NotYetKnown, InputError):
                outputs[name] = output(results)
        return outputs

    async def _verify(self, wanted: Mapping[str, Iterable[str]]) -> bool:
        """Make sure of these machines and their sudo users. Return whether the plan has changed."""
        has_changed = False
        while wanted and not self._state.declined:
            if not await self._verifier.verify(wanted, self.plan.blueprint.nodes):
                break
            self._plan_again()
            has_changed = True
            # A node that was renamed is no longer there under its old name.
            known = self._snapshot.nodes.keys() | self.plan.blueprint.nodes.keys()
            wanted = {name: users for name, users in wanted.items() if name in known}
        silent, plan = self._verifier.silent, self.plan
        needed = (n for n in wanted if n in silent and (plan.intent.covers(n) or n in plan.hosts))
        self._lose({name: silent[name] for name in needed})
        return has_changed

    def _may_replace(self, replaced: set[str], doubted: set[str]) -> bool:
        """Ask whether the state may let go of these nodes' machines. A no ends the run."""
        if replaced:
            intent = self.plan.intent
            endings = Endings(self.plan.blueprint, self._snapshot, intent.consent, intent.covers)
            if not self._approval.of_machines(endings.of_machines(replaced, doubted)):
                self._state.declined = True
        return not self._state.declined

    async def _refresh_facts(self, names: Iterable[str]) -> None:
        if not self._state.declined:
            await self._on_each(names, self._attempts.gather_facts)

    def _lacking_facts(self, names: Iterable[str]) -> list[str]:
        """Return those of the nodes whose facts are not known, and can be asked for."""
        away = self._state.unreachable | self.plan.blueprint.expected | self.plan.intent.without
        return [n for n in names if n not in away and not are_whole(self._snapshot.facts.get(n))]

    async def _on_each(self, names: Iterable[str], act: Callable[[Node], Awaitable[None]]) -> None:
        """Act on all these nodes at once. One on which that raises NodeError counts as lost."""
        errors: dict[str, NodeError] = {}

        async def guarded(name: str) -> None:
            try:
                await act(self._node(name))
            except NodeError as error:
                errors[name] = error

        await together(guarded(name) for name in names if name not in self._state.unreachable)
        self._lose(errors)

    def _lose(self, errors: Mapping[str, NodeError]) -> None:
        """Report these nodes as out of reach, each with the ways on that suit it."""
        listed = self.plan.blueprint.nodes
        for name in sorted(errors, key=natural):
            error = errors[name]
            if HostKind.of(name).is_machine and not isinstance(error, SiteError):
                if listed and name not in listed:
                    error = NodeError(str(error), commands=remedies.forget([name]))
                elif unready_heirs([name], self.plan.blueprint, self._snapshot):
                    remedy = "; or ".join(filter(None, [error.remedy, REPLACE_THE_HEIR]))
                    error = NodeError(str(error), remedy, commands=error.commands)
                elif self._is_applying and not self.plan.blueprint.provision_stage:
                    commands = (*error.commands, remedies.go_without([name]))
                    error = NodeError(str(error), error.remedy, commands=commands)
            self._state.lose(name, error)
        if errors:
            self._judge_losses()

    def _judge_losses(self) -> None:
        """Stop for the nodes that are out of reach, unless rollouts may lose that many.

        That spares the run only if each one's first planned unit is in a rollout.
        """
        if not (lost := self._state.unreachable):
            return
        plan, first_rollout = self.plan, dict[str, Rollout | None]()
        for vertex in plan.vertices:
            if isinstance(vertex, Unit | Removal) and vertex.key in plan.units:
                first_rollout.setdefault(vertex.host, vertex.rollout)
        is_few = all(len(lost & nodes) <= r.max_failures for r, nodes in plan.rollouts.items())
        self._state.fail(borne=is_few and all(map(first_rollout.get, lost)))

    def _covered_nodes(self) -> list[str]:
        """Return the nodes that the run acts on, and whose machines exist."""
        blueprint, covers = self.plan.blueprint, self.plan.intent.covers
        return [n for n in blueprint.nodes if covers(n) and n not in blueprint.expected]

    def _plan_again(self, **changes: object) -> None:
        """Compile and plan anew, with these changes to the intent."""
        self.plan = self._replan(replace(self.plan.intent, **changes))

    def _node(self, name: str) -> Node:
        return self.plan.node(name, self._snapshot)
