"""What the executors of hosts without a runner have in common."""

import functools
from typing import TYPE_CHECKING, Any

from formup._model.contact import ClaimRequest, Contact
from formup._model.diagnostics import START_SERVER, Command
from formup._model.errors import NodeError
from formup._model.work import Job, Machine, Node
from formup._stack.workspace import Workspace
from formup._state.access import Access, setting
from formup._state.agents import Agents
from formup._state.vault import Vault

if TYPE_CHECKING:
    from formup._state.signals import SignalStore

# Nothing tells one such host from the next. The token is stored with their attempts.
NO_RUNNER = Machine("", "", "signals")


class RunnerlessExecutor:
    """The base of a Transport to hosts that nobody logs in to, and that have no runner."""

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Return the one contact that all such hosts have."""
        return Contact(NO_RUNNER)

    async def log_in(self, node: Node) -> None:
        """Pass at once, since there is no login to prove."""

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        """Claim nothing, since the host could not remember it."""
        return Contact(NO_RUNNER)

    async def facts(self, node: Node) -> dict[str, Any]:
        """Return no facts."""
        return {}

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        """Do nothing, since the host keeps no files."""


class ServerRecords:
    """What a run shares with `formup serve` through the state. It is opened only when needed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.url = setting(workspace.database(), "url")
        self.agents = Agents(workspace.database())

    @functools.cached_property
    def access(self) -> Access:
        """The nodes' credentials."""
        return Access(self._workspace.database(), self._vault)

    @functools.cached_property
    def signals(self) -> "SignalStore":
        """The configs that wait for collectors, and the signals that have come."""
        from formup._state.signals import SignalStore

        return SignalStore(self._workspace.database(), self._vault)

    def require(self) -> None:
        """Raise NodeError unless a server has run on this state, and its key is at hand."""
        if not self.url:
            raise NodeError("no server has run on this state", commands=[START_SERVER])
        self.access.require_key()

    @functools.cached_property
    def _vault(self) -> Vault:
        return self._workspace.options.server_vault(self._workspace.database())


def not_enrolled(node: Node, remedy: str = "") -> NodeError:
    """Return the error for a node that is to pull, and has no credential."""
    enroll = Command("to give it a credential", (node.name,), "enroll")
    return NodeError("it is not enrolled", remedy, commands=[enroll])
