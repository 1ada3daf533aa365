"""Finds live leaders by their probes."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from formup._engine.asking import ask
from formup._engine.attempts import Attempts
from formup._model.blueprint import Blueprint
from formup._model.errors import FormupError, NodeError
from formup._model.events import Notice
from formup._model.names import fold
from formup._model.rollout import Premise, Probe
from formup._model.work import Node

# An election may be under way, so a doubtful answer is asked for again.
_TRIES = 4
_PAUSE = 1.0


class Leaders:
    def __init__(
        self, attempts: Attempts, node: Callable[[str], Node], silent: Mapping[str, NodeError]
    ) -> None:
        """The `silent` nodes have been dialled in vain, and are not waited for again."""
        self._silent = silent
        self._attempts = attempts
        self._snapshot = attempts.ledger.snapshot
        self._node = node
        self._unreachable: set[str] = set()
        self._hung: set[str] = set()  # reached, but without an answer to the latest probe
        self.found: dict[str, str | None] = {}  # by scope, in this run

    async def settle(self, scope: str, probe: Probe, *, may_be_down: bool) -> bool:
        """Return whether the leader is another than the state knew. Raises if it is in doubt."""
        known = self._snapshot.leaders.get(scope)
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
            if (hung := self._hung.intersection(probe.nodes)) and not may_be_down:
                message = (
                    f"the probe of {scope} gives no answer on {fold(hung)}, which may lead too"
                )
                raise FormupError(message, "look at that node, or raise the probe's 'timeout'")
            if len(leaders) == 1 or (not leaders and (may_be_down or not known)):
                break
        else:
            raise _doubt(scope, leaders, known)
        self.found[scope] = leaders[0] if leaders else None
        if leaders:
            self._attempts.ledger.put("leaders", scope, leaders[0])
        return bool(leaders) and leaders[0] != known

    async def holds(self, premise: Premise, node: str, blueprint: Blueprint) -> bool:
        probe = blueprint.probes[premise.scope]
        leader = self.found.get(premise.scope)
        if leader is None and premise.leads:
            # There was none when the run began. Unless one has come up since, this node founds it.
            return await self._ask(probe, probe.nodes) in ([], [node])
        if leader is not None and leader not in probe.nodes and premise.leads:
            return True
        # Whoever is to act as the leader must be the only one.
        leaders = await self._ask(probe, probe.nodes if premise.leads else [node])
        return leaders == [node] * premise.leads and (leader is None or node not in self._hung)

    async def _ask(self, probe: Probe, nodes: Iterable[str]) -> list[str]:
        async def leads(name: str) -> bool:
            attempts = self._attempts
            try:
                if name in self._silent:
                    raise self._silent[name]
                outcome, _ = await ask(
                    attempts.transport, attempts.masker, self._node(name), probe.job
                )
            except NodeError as error:
                self._unreachable.add(name)
                attempts.listener(Notice(name, f"cannot be asked whether it leads: {error}"))
                return False
            (self._hung.add if outcome.exit_code is None else self._hung.discard)(name)
            return outcome.status == "done"

        asked = [name for name in nodes if name not in self._unreachable]
        answers = await asyncio.gather(*map(leads, asked))
        return [name for name, answer in zip(asked, answers, strict=True) if answer]


def _doubt(scope: str, leaders: list[str], known: str | None) -> FormupError:
    if leaders:
        return FormupError(
            f"the probe of {scope} finds {len(leaders)} leaders: {fold(leaders)}",
            "the cluster may be split, or the probe wrong; mend that first",
        )
    return FormupError(
        f"the probe of {scope} finds no leader, where {known} was one",
        "if the cluster is down, 'formup apply --repair' brings it up",
    )
