"""Works the gates of a run: parks units, surveys health, and keeps the places in the state."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any

from formup._engine.gate import Gate
from formup._engine.plan import Plan
from formup._model.events import Listener, Notice
from formup._model.graph import UnitKey
from formup._model.names import fold
from formup._model.ports import Ledger
from formup._model.records import Passage
from formup._model.rollout import Rollout


class Gatekeeper:
    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        listener: Listener,
        is_healthy: Callable[[str, str], Awaitable[bool]],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._plan = plan
        self._ledger = ledger
        self._listener = listener
        self._is_healthy = is_healthy
        self._spawn = spawn
        self._gates: dict[Rollout, Gate] = {}
        self._parked: dict[tuple[Rollout, str], Callable[[], None]] = {}
        self._changed: set[tuple[Rollout, str]] = set()
        self._stirred: set[Gate] = set()
        # For each survey under way, the nodes on which something has run since it began.
        self._surveys: dict[Gate, set[str]] = {}
        self._busy: set[str] = set()

    def holds_place(self, rollout: Rollout, node: str) -> bool:
        return node in self._gate(rollout).holders

    def park(self, rollout: Rollout, node: str, go: Callable[[], None]) -> None:
        self._gate(rollout).ask(node)
        self._parked[rollout, node] = go
        self._stirred.add(self._gate(rollout))

    def open_gates(self) -> None:
        """Let go whoever may, now that no more vertices are ready."""
        for gate in [gate for gate in self._stirred if gate not in self._surveys]:
            self._stirred.remove(gate)
            if gate.has_waiters and gate.rollout.quorum:
                self._surveys[gate] = set(self._busy)
                self._spawn(self._survey(gate, gate.rollout.quorum))
            elif gate.has_waiters:
                self._admit(gate, {})

    def starting(self, node: str) -> None:
        self._busy.add(node)
        for disturbed in self._surveys.values():
            disturbed.add(node)

    def entering(self, rollout: Rollout, node: str, due: Callable[[UnitKey], bool]) -> None:
        """The place is stored along with the first attempt, and so is what the node has to do."""
        owed = tuple(task for task in rollout.passages[node] if due((task, node)))
        passage = Passage(node, self._ledger.snapshot.last_attempt, owed)
        self._ledger.put("passages", Passage.key(rollout.name, node), passage)

    def ended(self, rollout: Rollout | None, node: str, *, changed: bool) -> None:
        self._busy.discard(node)
        self._stirred.update(gate for gate in self._gates.values() if gate.rollout.quorum)
        if rollout and changed:
            self._changed.add((rollout, node))

    def passed(self, rollout: Rollout, key: UnitKey) -> None:
        """A unit is done, or had nothing to do."""
        task, node = key
        if task == rollout.passages[node][-1]:
            gate = self._gate(rollout)
            gate.leave(node, changed=(rollout, node) in self._changed)
            self._ledger.put("passages", Passage.key(rollout.name, node), None)
            self._stirred.add(gate)

    def bears_failure(self, rollout: Rollout, node: str) -> bool:
        self._stirred.add(self._gate(rollout))
        return self._gate(rollout).fail(node)

    def obstacles(self) -> Iterator[tuple[str, list[str], str]]:
        """The rollouts that are stuck: each one's name, who waits, and why."""
        for rollout, gate in self._gates.items():
            if gate.has_waiters:
                yield rollout.name, gate.waiting, gate.obstacle()

    def _gate(self, rollout: Rollout) -> Gate:
        if rollout not in self._gates:
            stored = self._ledger.snapshot.passages
            half_done = [n for n in rollout.passages if Passage.key(rollout.name, n) in stored]
            absent = {node for node in rollout.passages if not self._plan.intent.covers(node)}
            self._gates[rollout] = Gate(rollout, half_done, absent)
        return self._gates[rollout]

    async def _survey(self, gate: Gate, task: str) -> None:
        """A member that is in the middle of anything, in any rollout, is not counted on."""
        nodes = [node for node in gate.to_survey() if node not in self._surveys[gate]]
        answers = await asyncio.gather(*(self._is_healthy(task, node) for node in nodes))
        unsure = self._surveys.pop(gate)
        unsure.update(node for other in self._gates.values() for node in other.holders)
        health = dict(zip(nodes, answers, strict=True))
        self._admit(gate, {node: health[node] for node in nodes if node not in unsure})

    def _admit(self, gate: Gate, health: dict[str, bool]) -> None:
        admitted = gate.admit(health)
        sick = [node for node in admitted if gate.came_sick(node)]
        if any((gate.rollout.quorum, node) in self._ledger.snapshot.units for node in sick):
            message = f"{gate.rollout.name}: taking {fold(sick)} first, since the check fails there"
            self._listener(Notice(None, message))
        for node in admitted:
            self._parked.pop((gate.rollout, node))()
