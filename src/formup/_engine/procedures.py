"""One run of a procedure's call. It has the gates of an apply, and leaves the stack as it is."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.elsewhere.progress import assumed
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.run import Run
from formup._model.diagnostics import Command, Diagnostic
from formup._model.events import Notice
from formup._model.graph import Unit, UnitKey
from formup._model.names import fold
from formup._model.ports import Ledger
from formup._model.records import Snapshot
from formup._model.values import Value


class ProcedureRun(Run):
    """Carries the blueprint of a procedure out."""

    _results: dict[str, Value] | None = None

    async def call(self, *, repair: bool) -> dict[str, Value]:
        """Carry the run through, and return the outputs. An unfinished call has none."""
        await self.apply(repair=repair)
        if self.execution and not self._state.interrupted:
            await self._look_at_leaders()
        if not self._state.complete:
            return {}
        self._widen_limit_if_leaderless()
        plan, call = self.plan, self._snapshot.call
        assert call
        wanted = plan.blueprint.nodes if call.limit is None else frozenset(call.limit)
        if owed := plan.owing | {key for key in plan.left_out if key[1] in wanted}:
            self._state.not_started = len(owed)
            tasks = ", ".join(sorted({task for task, _ in owed}))
            message = f"the call is unfinished: it still owes {tasks}"
            if without := plan.intent.without & plan.blueprint.nodes.keys():
                message += f", having gone without {fold(without)}"
            finish = Command("to finish it", (call.procedure, "--resume"), "do")
            self._attempts.listener(Notice(None, message, (finish,)))
            return {}
        outputs = self._outputs_under_new_leader() if self._results is None else self._results
        self._ledger.conclude(plan.blueprint, outputs)
        return outputs

    def _widen_limit_if_leaderless(self) -> None:
        """Keep whole tasks owed that a limit has cut off, if the call has left no leader behind.

        One of them may be the promotion, which no new call could make up for.
        """
        snapshot, leaders = self._snapshot, self._leaders
        call = snapshot.call
        has_led = filter(snapshot.last_leader, leaders.asked)
        if not call or call.limit is None or all(map(leaders.found.get, has_led)):
            return
        begun = {task for task, _ in snapshot.units}
        nodes = {node for task, node in self.plan.left_out if task not in begun}
        snapshot.call = replace(call, limit=tuple(sorted(nodes.union(call.limit))))
        self._ledger.put("calls", call.procedure, snapshot.call)

    async def _look_at_leaders(self) -> None:
        """Note who leads the scopes that the call has asked about. It may have moved."""
        snapshot = self._snapshot
        for scope, probe in self.plan.blueprint.probes.items():
            is_fresh = snapshot.probed.get(scope) == snapshot.last_attempt
            if scope in self._leaders.asked and not is_fresh:
                await self._leaders.look(scope, probe)

    async def _find_repairs(self) -> None:
        """Look for no drift. A repair only opens the gates for a cluster that is down."""

    async def _let_leavers_go(self) -> None:
        """End no claim: that a node has left the file is a change for an apply."""

    async def _conclude(self, results: StoredResults) -> None:
        has_new_leader = await self._find_leaders_again()
        self._results = await self._outputs(results)
        if has_new_leader:
            self._results |= self._outputs_under_new_leader()


def assume(ledger: Ledger, named: Collection[str | UnitKey]) -> None:
    """Mark as done those of a call's units with an unknown or failed result that are named."""
    for key, record in list(ledger.snapshot.units.items()):
        if (key in named or key[0] in named) and record.status in ("unknown", "failed"):
            ledger.put_unit(assumed(record))


def repeated_for_new_leader(plan: Plan, snapshot: Snapshot) -> Iterator[Diagnostic]:
    """Yield a refusal for each task for the primary that would run a second time in one call.

    That is right for a dump, and wrong for a switchover, which has itself moved the leader.
    """
    ran = {r.task: r.node for r in snapshot.units.values() if r.status != "failed"}
    for unit in plan.vertices:
        if not (isinstance(unit, Unit) and unit.is_sole and unit.key in plan.units):
            continue
        task, node = unit.key
        if unit.key not in snapshot.units and task in ran and not plan.intent.forces(unit.key):
            yield Diagnostic(
                f"{task} has run on {ran[task]}, and {node} has become the primary since",
                None,
                "if one run in a call is enough, as for a switchover, give it 'once: true' and"
                " resume",
                commands=(remedies.resume(task, f"to run it on {node} too", "--force", task),),
            )
