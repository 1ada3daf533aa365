"""Asks the nodes who leads, for a command whose target names a primary that has a probe."""

from collections.abc import Mapping

from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.queries import is_abandoned
from formup._engine.rollout.leaders import Leaders
from formup._model.errors import FormupError
from formup._model.events import Listener
from formup._model.rollout import Probe
from formup._model.work import Job, Node
from formup._process import loops
from formup._stack.executors.table import connected
from formup._stack.project import Project
from formup._state.ledger import SqlLedger


def find_leader(
    project: Project, listener: Listener, scope: str, nodes: Mapping[str, Node], job: Job
) -> str | None:
    """Return the one node on which a probe passes, or None if none of them has been set up.

    Nothing is stored. Raises FormupError unless there is exactly one leader.
    """
    workspace = project.workspace
    ledger = SqlLedger(workspace.database(), workspace.name, "", workspace.vault())
    snapshot = ledger.snapshot
    set_up = tuple(name for name in nodes if name in snapshot.nodes)
    if not set_up:
        return None
    workspace.masker.add(snapshot.secrets())

    def node(name: str) -> Node:
        return (
            nodes[name].labelled(snapshot.node(name).label)
            if name in nodes
            else snapshot.node(name)
        )

    async def ask() -> str | None:
        async with connected(project, project.ssh_config(), listener, is_abandoned) as transport:
            leaders = Leaders(Attempts(ledger, transport, workspace.masker, listener), node, {})
            await leaders.settle(scope, Probe(set_up, job), may_be_down=False)
            return leaders.found[scope]

    remedy = "wait until the cluster has one leader, or name the nodes in the target"
    try:
        leader = loops.run(ask())
    except FormupError as error:
        raise FormupError(error.diagnostics[0].message, remedy) from None
    if leader is None:
        raise FormupError(f"the probe of {scope} finds no leader", remedy)
    return leader
