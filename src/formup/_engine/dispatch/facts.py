"""Gathers facts in the middle of a run, once however many units want them."""

import asyncio
from collections.abc import Callable

from formup._engine.dispatch.attempts import Attempts
from formup._engine.run_state import RunState
from formup._model.errors import NodeError
from formup._model.facts import are_whole
from formup._model.work import Node


class LateFacts:
    """Gathers the facts that the plan could not foresee."""

    def __init__(self, attempts: Attempts, state: RunState, node: Callable[[str], Node]) -> None:
        self._attempts = attempts
        self._known = attempts.ledger.snapshot.facts
        self._state = state
        self._node = node
        self._sets: dict[frozenset[str], asyncio.Task[bool]] = {}
        self._nodes: dict[str, asyncio.Task[None]] = {}

    async def gathered(self, names: frozenset[str]) -> bool:
        """Gather the facts of these nodes, and return whether all of them are known now."""
        if names not in self._sets:
            self._sets[names] = asyncio.create_task(self._all(names))
        return await asyncio.shield(self._sets[names])

    def cancel(self) -> list[asyncio.Task[object]]:
        """Stop gathering, and return the tasks that have yet to be awaited."""
        tasks: list[asyncio.Task[object]] = [*self._sets.values(), *self._nodes.values()]
        return [task for task in tasks if task.cancel()]

    async def _all(self, names: frozenset[str]) -> bool:
        missing = [n for n in names - self._state.unreachable if not are_whole(self._known.get(n))]
        for name in missing:
            if name not in self._nodes:
                self._nodes[name] = asyncio.create_task(self._one(name))
        await asyncio.gather(*(self._nodes[name] for name in missing))
        return all(are_whole(self._known.get(name)) for name in names)

    async def _one(self, name: str) -> None:
        try:
            await self._attempts.add_facts(self._node(name))
        except NodeError as error:
            self._state.lose(name, error)
