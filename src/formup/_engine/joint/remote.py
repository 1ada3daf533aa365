"""Runs the commands that a joint unit's program asks for on the nodes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from formup._engine.identity.machines import Identity
from formup._model.errors import NodeError
from formup._model.logs import WholeLog
from formup._model.ports import Dispatch, Transport
from formup._model.work import REMOTE_COMMAND, Job, Node, Outcome


class NodeCommands:
    """The `RemoteCommands` of one attempt or query.

    A command is an attempt in its node's journal, under a token that the program has chosen. So
    the program may ask again whenever it has had no answer, even of a later run of formup. The
    state has no record of it.
    """

    def __init__(
        self,
        transport: Transport,
        identity: Identity | None,
        node_of: Callable[[str], Node],
        without: Collection[str],
    ) -> None:
        """Without an `identity` the program only looks, so the state learns of no machine."""
        self._transport = transport
        self._identity = identity
        self._node_of = node_of
        self._without = without
        self._journals: dict[tuple[str, str | None], str] = {}  # by node and user
        self._admitting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(
        self, name: str, user: str | None, token: str, arguments: dict[str, Any]
    ) -> tuple[Outcome, bytes]:
        """Start or collect a command, and return its outcome and its reply.

        Raises NodeError only if nothing has been sent. A node that is lost later leaves it unknown.
        """
        node, reply = self._node(name), WholeLog()
        job = Job(REMOTE_COMMAND, arguments, env=node.variables | node.host_variables, user=user)
        journal, is_sent = await self._journal(node, user), False

        def may_start() -> bool:
            nonlocal is_sent
            is_sent = True
            return True

        try:
            outcome = await self._transport.run(
                node, Dispatch(journal, token, job, reply, may_start)
            )
        except NodeError as error:
            if not is_sent:
                raise
            return Outcome("unknown", message=str(error)), b""
        if self._identity and outcome.machine_id is not None:
            self._identity.renewed(name, outcome.machine_id)
        return outcome, bytes(reply.data)

    def release(self, name: str, user: str | None, token: str) -> None:
        """Let the node drop a reply that the program has. Any reply may hold a secret."""
        job = Job(REMOTE_COMMAND, {}, user=user)
        self._transport.release(self._node(name), token, job, secret=True)

    def _node(self, name: str) -> Node:
        if name in self._without:
            raise NodeError("this run goes --without it")
        try:
            return self._node_of(name)
        except KeyError:
            raise NodeError("it has left the stack") from None

    async def _journal(self, node: Node, user: str | None) -> str:
        """Return the token of the user's journal there, as it was at the first command.

        A task may be delegated to any node of the stack, which is then verified like the others.
        """
        async with self._admitting[node.name]:
            if (node.name, user) not in self._journals:
                if self._identity:
                    journal = await self._identity.admit(node, user)
                else:
                    journal = (await self._transport.greet(node, user)).machine.token
                self._journals[node.name, user] = journal
        return self._journals[node.name, user]
