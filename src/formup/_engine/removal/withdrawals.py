"""Has a provider's machine that leaves taken out of service before anything is torn down on it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

from formup._engine.removal.order import is_drained
from formup._model.blueprint import Blueprint
from formup._model.records import Snapshot
from formup._model.work import Node

# Stops all traffic to a machine, and waits until it has none. Raises FormupError.
Withdraw: TypeAlias = Callable[[Node], Awaitable[None]]

REPLACE_THE_HEIR = "end that machine, so that another is launched, or put the old settings back"


def unready_heirs(names: Iterable[str], blueprint: Blueprint, snapshot: Snapshot) -> set[str]:
    """Return those of the nodes that a provider has newly made, if others are to go for them.

    No run may go on without such a node, or the machines that serve would be ended for nothing.
    """
    made = {name for name in names if name in blueprint.nodes and blueprint.nodes[name].origin}
    new = made - snapshot.established_nodes.keys()
    leaving = (name for name in snapshot.established_nodes if is_drained(name, blueprint, snapshot))
    return new if new and any(leaving) else set()


class Withdrawals:
    """Withdraws each machine once in an execution. That is safe to repeat, so it is not stored."""

    def __init__(self, withdraw: Withdraw | None, blueprint: Blueprint, snapshot: Snapshot) -> None:
        self._withdraw = withdraw
        self._blueprint = blueprint
        self._snapshot = snapshot
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._done: set[str] = set()

    async def before_teardown(self, name: str) -> None:
        """Return once a node may be torn down. Raises FormupError if it may still serve."""
        if self._withdraw and is_drained(name, self._blueprint, self._snapshot):
            async with self._turns[name]:
                if name not in self._done:
                    await self._withdraw(self._snapshot.node(name))
                    self._done.add(name)
