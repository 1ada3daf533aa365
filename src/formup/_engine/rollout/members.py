"""Finds the check by which a quorum's member is judged during an execution, and has it asked."""

import contextlib

from formup._engine.concurrency import together
from formup._engine.elsewhere.hosts import hosts_today
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.rollout.health import Health, as_applied
from formup._engine.rollout.quorum import Condition
from formup._engine.run_state import RunState
from formup._model.errors import InputError
from formup._model.graph import UnitKey
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown


class QuorumMembers:
    """The members of all quorums in one plan."""

    def __init__(
        self,
        plan: Plan,
        snapshot: Snapshot,
        results: StoredResults,
        health: Health,
        state: RunState,
    ) -> None:
        self._plan = plan
        self._snapshot = snapshot
        self._results = results
        self._health = health
        self._state = state
        # An attempt that this run has not collected may have its node down at any moment.
        attempts = snapshot.open_attempts.values()
        running = {a.host for a in attempts} | {a.node for a in attempts if a.job.visit}
        self._out_of_sight = plan.intent.without | running

    async def ask_all(self) -> None:
        """Ask every quorum's members before anything changes, which may break their checks."""
        keys = {(r.quorum, node): None for r in self._plan.rollouts if r.quorum for node in r.pools}
        await together(self.condition(key) for key in keys if not self._health.has_asked(key))

    async def condition(self, key: UnitKey) -> Condition:
        """Ask a member how it is, by the check of what runs there now.

        The new check may well fail until the node's turn.
        """
        node, record, blueprint = key[1], self._snapshot.units.get(key), self._plan.blueprint
        if node in self._state.unreachable or node in self._out_of_sight:
            return "unknown"
        stored, current = record.spec.audit if record else None, None
        if node in blueprint.nodes and (work_of := blueprint.audits.get(key[0])):
            with contextlib.suppress(NotYetKnown, InputError):
                current = work_of(node, self._results)
        audit = as_applied(stored, current.audit if current else None)
        at = record.spec.at if record and stored and stored.check else current and current.at
        hosts = None
        if at:
            today = hosts_today(at, blueprint, self._snapshot).items()
            hosts = {name: user for name, user in today if name not in self._plan.intent.without}
        condition = await self._health.condition(key, audit, hosts)
        for name in hosts or [node]:
            if name in self._health.unreachable and name in self._plan.hosts:
                self._state.lose(name, self._health.unreachable[name])
        return condition
