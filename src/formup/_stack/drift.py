"""`formup drift`: compares the nodes with the state, without the lock and without a trace."""

import contextlib

from formup._engine.decide import Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.queries import is_abandoned
from formup._engine.drift import Drift, Inspection, audited_scopes
from formup._engine.plan import Plan
from formup._engine.rollout.leaders import Leaders
from formup._model.blueprint import Blueprint
from formup._model.errors import InputError, LockedError
from formup._model.events import Listener
from formup._model.graph import UnitKey
from formup._model.work import Node
from formup._process import loops
from formup._stack import planner
from formup._stack.executors.table import connected
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.selection import nodes_of_target
from formup._state.ledger import SqlLedger


def drift(project: Project, limit: str | None, listener: Listener) -> Drift:
    """Return how the nodes differ from what the state counts as done."""
    workspace = project.workspace
    if holder := workspace.lock.holder():
        message = f"stack '{workspace.name}' is being changed: {holder}"
        raise LockedError(message, "ask again afterwards")
    ssh_config = project.ssh_config()
    # The nodes are compared with what is stored, so only a provider needs a command's value.
    workspace.commands.are_off = True
    if project.params().missed:
        workspace.commands.are_off = False
        project.read_anew()
    # A destroy is planned from the state alone, as this must be if the files are faulty.
    request = RunRequest("destroy" if project.has_mistakes() else "apply")
    ledger = planner.dry_ledger(project, request)
    snapshot = ledger.snapshot
    if not snapshot.units:
        raise InputError(f"stack '{workspace.name}' has nothing applied", "apply it first")
    workspace.masker.add(snapshot.secrets())
    # What the file skips today is no longer kept as it was. A faulty file skips nothing.
    idle: frozenset[UnitKey] = frozenset()
    renamed: dict[str, Node] = {}
    plan = Plan(Blueprint(), Intent())
    with contextlib.suppress(InputError):
        plan = planner.make_plan(project, ledger, RunRequest())
        blueprint = plan.blueprint
        idle = blueprint.graph.idle
        renamed = {name: blueprint.nodes[name] for name in snapshot.move.nodes.values()}
    covered = None if limit is None else nodes_of_target(project, limit, snapshot)

    def node_of(name: str) -> Node:
        """Return a node as it is reached today, since its old name may lead nowhere by now."""
        is_known = name in snapshot.nodes
        return renamed.get(name) or (snapshot.node(name) if is_known else plan.node(name, snapshot))

    def is_kept(key: UnitKey) -> bool:
        return key not in idle

    def covers(node: str) -> bool:
        return covered is None or node in covered

    async def compare() -> Drift:
        async with connected(project, ssh_config, listener, is_abandoned) as transport:
            attempts = Attempts(ledger, transport, workspace.masker, listener)
            leaders = Leaders(attempts, node_of, {})
            probes = {**snapshot.probes, **plan.blueprint.probes}
            scopes = audited_scopes(snapshot, lambda key: is_kept(key) and covers(key[1]))
            for scope in sorted(scopes & probes.keys()):
                await leaders.look(scope, probes[scope])
            today = _under_last_leaders(project, ledger, plan)
            return await Inspection(attempts, node_of, covers).run(is_kept, today)

    return loops.run(compare())


def _under_last_leaders(project: Project, ledger: SqlLedger, plan: Plan) -> Plan:
    """Return a plan in which the leaders that were last seen are the primaries."""
    snapshot = ledger.snapshot
    if plan.blueprint.probes and snapshot.last_seen.items() - snapshot.leaders.items():
        snapshot.leaders.update(snapshot.last_seen)
        with contextlib.suppress(InputError):
            return planner.make_plan(project, ledger, RunRequest())
    return plan
