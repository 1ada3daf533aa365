"""The executor of nodes that pull their work from the server."""

from typing import Any

from formup._model.contact import ClaimRequest, Contact
from formup._model.diagnostics import Command
from formup._model.errors import NodeError
from formup._model.ports import Dispatch, Transport
from formup._model.work import Job, Node, Outcome
from formup._stack.executors.base import NO_RUNNER, RunnerlessExecutor, ServerRecords, not_enrolled
from formup._transport.channel import LinkLost


class PullExecutor(RunnerlessExecutor):
    """Reaches the runner behind formup's agent, or leaves a config for os-collect-config."""

    def __init__(self, stack: str, server: ServerRecords, runners: Transport) -> None:
        self._stack = stack
        self._server = server
        self._runners = runners

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Connect through the node's agent. A collector is only checked to be enrolled."""
        if self._has_agent(node):
            try:
                return await self._runners.greet(node, user)
            except NodeError as error:
                raise self._with_clash(node, error) from None
        return await super().greet(node)

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        """Have the agent's runner remember a claim, or drop it."""
        return await self._runners.claim(node, request)

    async def facts(self, node: Node) -> dict[str, Any]:
        """Gather the facts of a node that has an agent. A collector has none."""
        return await self._runners.facts(node) if self._has_agent(node) else {}

    async def run(self, node: Node, dispatch: Dispatch) -> Outcome:
        """Carry an attempt through by the way that it was stored for: the agent or a collector."""
        if dispatch.journal == NO_RUNNER.token:
            from formup._stack.executors.collector import deploy

            return await deploy(self._server.signals, self._stack, dispatch)
        if self._has_agent(node):
            return await self._runners.run(node, dispatch)
        return Outcome("unknown", message="the node's agent has changed", changed=True)

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        """Let the agent's runner drop an attempt, if there is a link to it."""
        self._runners.release(node, token, job, secret=secret)

    def _with_clash(self, node: Node, error: NodeError) -> NodeError:
        """Add to an error that another machine polls in the node's name, as a rebuilt one would."""
        agent = self._server.agents.views(node.name).get(node.name)
        if not (agent and agent.clashes and isinstance(error, LinkLost)):
            return error
        other = agent.clashes[-1].machine
        message = f"{error}; its credential belongs to {agent.machine}, and {other} was refused"
        enroll = Command("if that is the node now, as after a rebuild", (node.name,), "enroll")
        return type(error)(message, error.remedy, commands=[*error.commands, enroll])

    def _has_agent(self, node: Node) -> bool:
        """Return whether it runs formup's agent. Raises NodeError if it is not enrolled at all."""
        self._server.require()
        if not (kind := self._server.access.kind(node.name)):
            raise not_enrolled(node)
        return kind == "agent"
