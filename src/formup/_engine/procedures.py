"""One run of a procedure's call. It has the gates of an apply, and leaves the stack as it is."""

from collections.abc import Collection, Iterator

from formup._engine import remedies
from formup._engine.elsewhere.progress import assumed
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.run import Run
from formup._model.diagnostics import Diagnostic
from formup._model.graph import Unit, UnitKey
from formup._model.ports import Ledger
from formup._model.records import Snapshot
from formup._model.values import Value


class ProcedureRun(Run):
    """Carries the blueprint of a procedure out."""

    _results: dict[str, Value] | None = None

    async def call(self, *, repair: bool) -> dict[str, Value]:
        """Carry the run through, and return the outputs. A partial run gives those that it can."""
        await self.apply(repair=repair)
        if not self._state.complete:
            return {}
        outputs = self._outputs_under_new_leader() if self._results is None else self._results
        plan, call = self.plan, self._snapshot.call
        assert call
        wanted = plan.blueprint.nodes if call.limit is None else frozenset(call.limit)
        if not (plan.owing or any(node in wanted for _, node in plan.left_out)):
            self._ledger.conclude(plan.blueprint, outputs)
        return outputs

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
