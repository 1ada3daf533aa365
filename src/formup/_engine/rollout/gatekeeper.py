"""Works the gates of a run: parks units, asks for health, and keeps the slots in the state."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from formup._engine.plan import Plan
from formup._engine.rollout.gate import Gate, NodePool
from formup._engine.rollout.quorum import Condition, Lenders
from formup._engine.walk import Walk
from formup._model.diagnostics import Command
from formup._model.events import Listener, Notice, Stopped
from formup._model.graph import Removal, Unit, UnitKey
from formup._model.names import fold
from formup._model.ports import Ledger
from formup._model.records import RolloutSlot
from formup._model.rollout import Rollout


class Gatekeeper:
    """Connects the pure `Gate` of each rollout to an execution, the nodes and the ledger."""

    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        listener: Listener,
        condition: Callable[[UnitKey], Awaitable[Condition]],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        """`condition` asks a quorum's member how it is. `spawn` starts a task of the execution."""
        self._plan = plan
        self._ledger = ledger
        self._listener = listener
        self._condition = condition
        self._spawn = spawn
        self._gates: dict[Rollout, Gate] = {}
        self._parked: dict[tuple[Rollout, str], tuple[UnitKey, Callable[[], None]]] = {}
        # The nodes that each has really changed, with the hosts that have done their work.
        self._changed: dict[tuple[Rollout, str], set[str]] = {}
        self._to_judge: dict[Gate, Lenders] = {}
        self._stalled: set[Gate] = set()  # nothing has run since they were last found stuck
        self._tangled: dict[Gate, Lenders] = {}  # as they were then
        # For each poll of a quorum under way, the nodes on which something has run since it began.
        self._polls: dict[Gate, set[str]] = {}
        self._busy: Counter[str] = Counter()  # how much is running on each node, or for it

    def holds_slot(self, rollout: Rollout, node: str) -> bool:
        """Return whether a node is in the middle of a rollout, and so need not ask again."""
        return node in self._gate(rollout).holders

    def park(self, vertex: Unit | Removal, go: Callable[[], None]) -> None:
        """Ask for a slot for the vertex's node. `go` is called once it has one."""
        assert vertex.rollout
        gate = self._gate(vertex.rollout)
        gate.ask(vertex.host)
        self._parked[vertex.rollout, vertex.host] = vertex.key, go
        self._judge_again(vertex.host, gate)

    def open_gates(self) -> None:
        """Let go whoever may, now that no more vertices are ready."""
        for gate in [gate for gate in self._to_judge if gate not in self._polls]:
            lenders = self._to_judge.pop(gate)
            pools = gate.take_touched() if gate.has_waiters else []
            if pools and gate.rollout.quorum:
                self._polls[gate] = set(+self._busy)
                self._spawn(self._poll(gate, pools, gate.rollout.quorum, lenders))
            elif pools:
                self._admit(gate, pools, {}, lenders)

    def untangle(self, walk: Walk) -> bool:
        """Find those who are kept out by a node that waits for them. Return whether there are any.

        Call it only when nothing is under way.
        """
        for rollout, gate in self._gates.items():
            if gate.has_waiters and gate not in self._stalled:
                self._stalled.add(gate)
                lenders: dict[str, set[str]] = {}
                for overdue in gate.overdue():
                    awaited = walk.awaited(self._plan.keys_in(rollout, overdue))
                    for node in gate.waiting:
                        if self._parked[rollout, node][0] in awaited:
                            lenders.setdefault(node, set()).add(overdue)
                self._tangled[gate] = lenders
                if lenders:
                    for node in lenders:
                        gate.touch(node)
                    self._to_judge[gate] = lenders
                    return True
        return False

    def starting(self, node: str, host: str) -> None:
        """Note that a node's work starts on a host, so that no quorum counts on either."""
        self._busy.update((node, host))
        for disturbed in self._polls.values():
            disturbed.update((node, host))

    def entering(self, rollout: Rollout, node: str, due: Callable[[UnitKey], bool]) -> None:
        """Store a node's slot and the tasks that are `due` in it, along with its first attempt."""
        owed = tuple(task for task in rollout.tasks_by_node[node] if due((task, node)))
        slot = RolloutSlot(node, self._ledger.snapshot.last_attempt, owed)
        self._ledger.put("slots", RolloutSlot.key(rollout.name, node), slot)

    def ended(self, rollout: Rollout | None, node: str, host: str, *, changed: bool) -> None:
        """Note that a node's work on a host has ended, well or not."""
        self._busy.subtract((node, host))
        self._stalled.clear()
        for name in {node, host}:
            self._judge_again(name)
        if rollout and changed:
            self._changed.setdefault((rollout, node), set()).add(host)

    def changed_hosts(self, rollout: Rollout, node: str) -> list[str]:
        """Return where a node's work in a rollout has changed anything, or else the node."""
        return sorted(self._changed.get((rollout, node), [node]))

    def needs_login(self, rollout: Rollout, task: str, node: str) -> bool:
        """Return whether the task is the node's last here, and passes only after a new login."""
        is_last, changed = task == rollout.tasks_by_node[node][-1], (rollout, node) in self._changed
        return is_last and self._gate(rollout).needs_login(node, changed=changed)

    def passed(self, rollout: Rollout, task: str, node: str) -> None:
        """Note that a unit is done or had nothing to do. A node's last one frees its slot."""
        gate = self._gate(rollout)
        if task == rollout.tasks_by_node[node][-1] and gate.is_coming(node):
            gate.leave(node, changed=(rollout, node) in self._changed)
            for name in rollout.names:
                self._ledger.put("slots", RolloutSlot.key(name, node), None)
            self._judge_again(node, gate)

    def bears_failure(self, rollout: Rollout, node: str, *, is_out_of_reach: bool) -> bool:
        """Count a node as failed in a rollout, and return whether the rollout goes on."""
        self._judge_again(node, self._gate(rollout))
        return self._gate(rollout).fail(node, is_out_of_reach=is_out_of_reach)

    def bears_loss(self, node: str) -> bool:
        """Count a lost node as failed in each of its rollouts. Return whether all of them go on."""
        answers = [
            self.bears_failure(rollout, node, is_out_of_reach=True)
            for rollout, nodes in self._plan.rollouts.items()
            if node in nodes and self._gate(rollout).is_coming(node)
        ]
        return all(answers)

    def obstacles(self) -> Iterator[Stopped]:
        """Yield, for each rollout that is stuck, who waits and why."""
        for rollout, gate in self._gates.items():
            if gate.has_waiters and (found := gate.obstacle(self._tangled.get(gate, {}))):
                stop = f"the rollout of {rollout.name} stops before {fold(gate.waiting)}"
                yield replace(found, message=f"{stop}: {found.message}")

    def _judge_again(self, node: str, own: Gate | None = None) -> None:
        """Have the node's gate look again, and every quorum that the node is a member of."""
        for gate in self._gates.values():
            if gate is own or (gate.rollout.quorum and node in gate.rollout.pools):
                gate.touch(node)
                self._to_judge[gate] = {}

    def _gate(self, rollout: Rollout) -> Gate:
        """Return a rollout's gate. It is made on first use, from the slots that are stored."""
        if rollout not in self._gates:
            stored, intent = self._ledger.snapshot.slots, self._plan.intent
            half_done = [
                node
                for node in rollout.tasks_by_node
                if any(RolloutSlot.key(name, node) in stored for name in rollout.names)
                if node not in intent.without
            ]
            absent = {
                node for node in rollout.tasks_by_node if self._plan.leaves_out(rollout, node)
            }
            through = {node for node in half_done if self._is_through(rollout, node)}
            self._gates[rollout] = Gate(rollout, half_done, through, absent)
        return self._gates[rollout]

    def _is_through(self, rollout: Rollout, node: str) -> bool:
        """Return whether the node's last unit here has succeeded since any other has run."""
        records = [self._ledger.snapshot.units.get(k) for k in self._plan.keys_in(rollout, node)]
        latest = max(record.attempt if record else 0 for record in records)
        return bool(records[-1] and records[-1].succeeded == latest) and not rollout.removing

    async def _poll(self, gate: Gate, pools: list[NodePool], task: str, lenders: Lenders) -> None:
        """Ask the members of these pools how they are, and then let in whoever may go.

        A member that is in the middle of anything, in any rollout, is not counted on.
        """
        members = (node for pool in pools if pool.quorum for node in pool.quorum.members)
        nodes = [n for n in members if n not in gate.holders and n not in self._polls[gate]]
        answers = await asyncio.gather(*(self._condition((task, node)) for node in nodes))
        unsure = self._polls.pop(gate)
        unsure.update(n for n in nodes if any(n in other.holders for other in self._gates.values()))
        found = zip(nodes, answers, strict=True)
        conditions = {node: condition for node, condition in found if node not in unsure}
        self._admit(gate, pools, conditions, lenders)

    def _admit(
        self,
        gate: Gate,
        pools: list[NodePool],
        conditions: Mapping[str, Condition],
        lenders: Lenders,
    ) -> None:
        """Start the parked units that the gate lets in, and explain any unusual order."""
        rollout, units = gate.rollout, self._ledger.snapshot.units
        admitted = gate.admit(pools, conditions, lenders)
        failing = [node for node in admitted if conditions.get(node) in ("down", "cold")]
        if any((rollout.quorum, node) in units for node in failing):
            message = f"{rollout.name}: taking {fold(failing)} first, since the check fails there"
            repair = Command("if members can come up only together", ("--repair",))
            down = [node for node, condition in conditions.items() if condition == "down"]
            self._listener(Notice(None, message, (repair,) if len(down) > 1 else ()))
        for node in admitted:
            if node in lenders:
                message = f"{rollout.name}: taking {node} before {fold(lenders[node])} is back,"
                self._listener(Notice(None, f"{message} since that waits for it"))
            self._parked.pop((rollout, node))[1]()
