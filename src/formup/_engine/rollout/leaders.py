"""Finds live leaders by their probes."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from formup._engine import remedies
from formup._engine.dispatch.attempts import AttemptRequest, Attempts
from formup._engine.dispatch.queries import verdict
from formup._engine.plan import Plan
from formup._engine.removal.teardown import scope_of_teardown
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command
from formup._model.errors import FormupError, NodeError, NoSuchUser
from formup._model.events import Notice
from formup._model.graph import Removal, Unit
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.rollout import LeaderCheck, Probe
from formup._model.work import Node

# An election may be under way, so a doubtful answer is asked for again.
_TRIES = 4
_PAUSE = 1.0


class Leaders:
    """Runs the probes of a run, and remembers what they have found."""

    def __init__(
        self,
        attempts: Attempts,
        node: Callable[[str], Node],
        silent: Mapping[str, NodeError],
        without: Collection[str] = (),
    ) -> None:
        """The `silent` nodes have been dialled in vain, and those to go `without` are not asked."""
        self._silent = silent
        self._without = without
        self._attempts = attempts
        self._snapshot = attempts.ledger.snapshot
        self._node = node
        self._unreachable: dict[str, NodeError] = {}
        self._hung: dict[str, str] = {}  # reached, but with neither a yes nor a no, and why
        self.found: dict[str, str | None] = {}  # by scope, for the plan that is in force
        self.asked: set[str] = set()  # the scopes that have been settled, for any plan

    async def settle(self, scope: str, probe: Probe, *, may_be_down: bool) -> bool:
        """Find a scope's leader and store it. Return whether it is another than the plan has.

        Raises FormupError if that is in doubt. With `may_be_down`, a cluster that has had a leader
        may have none, and then the one that was last seen stands in.
        """
        self.asked.add(scope)
        planned, known = self._snapshot.leaders.get(scope), self._snapshot.last_leader(scope)
        # The leader may be a node that is on its way out.
        leaving = {
            node
            for task, node in self._snapshot.units
            if node in self._snapshot.nodes and self._snapshot.nodes[node].machine
            if task in self._snapshot.tasks and self._snapshot.tasks[task].scope == scope
        }
        for attempt in range(_TRIES):
            await asyncio.sleep(_PAUSE if attempt else 0)
            leaders = await self._ask(probe, probe.nodes)
            leaders = leaders or await self._ask(probe, leaving - set(probe.nodes))
            if hung := self._hung.keys() & probe.nodes:
                raise FormupError(
                    f"the probe of {scope} gives no answer on {fold(hung)}, which may lead too:"
                    f" {self._hung[min(hung)]}",
                    "look at that node, or raise the probe's 'timeout'. If it hangs where the"
                    " service is down, have it give up, as in: timeout 5 COMMAND",
                )
            if not leaders and known in self._without:
                leaders = [str(known)]
            if len(leaders) == 1 or (not leaders and (may_be_down or not known)):
                break
        else:
            spared = set(self._without).intersection(probe.nodes)
            raise _doubt(scope, leaders, known, self._unasked(probe), spared)
        if not leaders and (unasked := self._unasked(probe)):
            raise _doubt(scope, leaders, known, unasked)
        self.found[scope] = leaders[0] if leaders else None
        if leaders:
            self._attempts.ledger.put("last_seen", scope, leaders[0])
            self._attempts.ledger.put("probed", scope, self._snapshot.last_attempt)
        self._attempts.ledger.put("leaders", scope, self._snapshot.last_leader(scope))
        return self._snapshot.leaders.get(scope) != planned

    async def look(self, scope: str, probe: Probe) -> None:
        """Ask once, and note the leader as seen if there is just one. No answer is an error."""
        leaders = await self._ask(probe, filter(self._snapshot.nodes.__contains__, probe.nodes))
        self.found[scope] = leaders[0] if len(leaders) == 1 else None
        if len(leaders) == 1:
            self._attempts.ledger.put("last_seen", scope, leaders[0])

    async def holds(self, check: LeaderCheck, node: str, blueprint: Blueprint) -> bool:
        """Ask again, just before a unit starts, and return whether its assumption holds.

        The first `once` unit of a call pins its node for the later ones of its scope.
        Raises NodeError if its own node cannot say, and FormupError if nobody can.
        """
        if check.pins and self._snapshot.call and check.scope in self._snapshot.call.pinned:
            return True
        if check.scope in blueprint.probes and not await self._confirms(check, node, blueprint):
            return False
        if check.pins and (call := self._snapshot.call):
            self._snapshot.call = replace(call, pinned={check.scope: node} | call.pinned)
            self._attempts.ledger.put("calls", call.procedure, self._snapshot.call)
        return True

    async def _confirms(self, check: LeaderCheck, node: str, blueprint: Blueprint) -> bool:
        probe = blueprint.probes[check.scope]
        leader = self.found.get(check.scope)
        if leader is not None and leader not in probe.nodes and check.leads:
            return True
        # Whoever is to act as the leader must be the only one.
        leaders = await self._ask(probe, probe.nodes if check.leads else [node])
        if node in self._unreachable:
            raise self._unreachable[node]
        if check.leads and not self._hung.keys().isdisjoint(probe.nodes):
            return False
        if leader is None and check.leads:
            spared = set(self._without).intersection(probe.nodes)
            has_led = bool(self._snapshot.last_leader(check.scope))
            unasked = set() if leaders else self._unasked(probe)
            if unasked or (spared and has_led and not leaders):
                raise _doubt(check.scope, [], None, unasked, spared)
            # There was none when the run began. Unless one has come up since, this node founds it.
            return leaders in ([], [node])
        expected = [node] if check.leads else []
        return leaders == expected and (leader is None or node not in self._hung)

    def _unasked(self, probe: Probe) -> set[str]:
        """Return the members that have been set up and are out of reach. Any of them may lead."""
        unreachable = self._unreachable.keys() & probe.nodes
        return {node for _, node in self._snapshot.units if node in unreachable}

    async def _ask(self, probe: Probe, nodes: Iterable[str]) -> list[str]:
        """Run the probe on these nodes at once, and return those that say that they lead."""

        async def leads(name: str) -> bool:
            attempts = self._attempts
            self._hung.pop(name, None)
            try:
                if name in self._silent:
                    raise self._silent[name]
                outcome = await attempts.ask(self._node(name), probe.job)
            except NoSuchUser:
                return False  # The service that it would ask has yet to be installed.
            except NodeError as error:
                self._unreachable[name] = error
                attempts.listener(Notice(name, f"cannot be asked whether it leads: {error}"))
                return False
            if (answer := verdict(outcome)) is None:
                self._hung[name] = outcome.message
            return bool(answer)

        asked = [n for n in nodes if n not in self._unreachable and n not in self._without]
        answers = await asyncio.gather(*map(leads, asked))
        return [name for name, answer in zip(asked, answers, strict=True) if answer]


def probes_for(
    plan: Plan, snapshot: Snapshot, also: Collection[str]
) -> Iterator[tuple[str, Probe]]:
    """Yield the probes whose answers matter to a plan, and `also` the file's for those scopes.

    A stored one stands in where a teardown runs at the primary of a scope that the file lacks.
    """
    blueprint, stored = plan.blueprint, snapshot.tasks
    planned = {task for task, _ in plan.units}
    scopes = {stored[t].scope for t in planned if t in stored and not snapshot.is_called(t)}
    scopes |= plan.scopes.union(also)
    for scope, probe in blueprint.probes.items():
        has_machines = blueprint.expected.isdisjoint(probe.nodes)
        if has_machines and (scope in scopes or planned & probe.tasks):
            yield scope, probe
    if gone := snapshot.probes.keys() - blueprint.primaries.keys():
        removed = (snapshot.units.get(k) for k, d in plan.units.items() if d.action == "delete")
        for scope in sorted(gone & {scope_of_teardown(r, snapshot) for r in removed if r}):
            probe = snapshot.probes[scope]
            machines = {name for name, known in snapshot.nodes.items() if known.machine}
            yield scope, replace(probe, nodes=tuple(n for n in probe.nodes if n in machines))


def assumed_leaders(
    vertex: Unit | Removal, request: AttemptRequest, blueprint: Blueprint, *, entering: bool
) -> Iterator[tuple[LeaderCheck, str]]:
    """Yield what an attempt takes for granted about who leads, each with the node that it is of."""
    if isinstance(vertex, Unit):
        checks = [vertex.leader_check, vertex.entry_leader_check if entering else None]
        yield from ((check, vertex.host) for check in checks if check)
    if request.scope in blueprint.probes:
        yield LeaderCheck(request.scope, leads=True), request.host.name


def _doubt(
    scope: str,
    leaders: list[str],
    known: str | None,
    unasked: set[str],
    spared: Collection[str] = (),
) -> FormupError:
    """Return the error for a probe that has found several leaders, or none where one may be."""
    if leaders:
        return FormupError(
            f"the probe of {scope} finds {len(leaders)} leaders: {fold(leaders)}",
            "the cluster may be split, or the probe wrong; mend that first",
        )
    message = f"the probe of {scope} finds no leader"
    if unasked:
        message += f", and cannot ask {fold(unasked)}"
        remedy = "run it again once that is back"
        return FormupError(message, remedy, commands=[remedies.go_without(unasked)])
    if spared:
        message += f", and {fold(spared)}, left out, may be the one"
        remedy = "run it again without --without"
        return FormupError(message, remedy, commands=remedies.forget(spared))
    repair = Command("if the cluster is down, to bring it up", ("--repair",))
    return FormupError(f"{message}, where {known} was one", commands=[repair])
