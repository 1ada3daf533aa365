"""The commands that change what the state knows of nodes: `forget`, `release` and refreshing."""

from formup._engine.decide import Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.identity.abandon import abandon
from formup._engine.plan import Plan
from formup._engine.run import Run
from formup._engine.run_state import RunState
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, suggest
from formup._model.errors import InputError
from formup._model.hosts import is_departed
from formup._model.pool import holds_in
from formup._stack.approval import NoConsent
from formup._stack.callbacks import Callbacks
from formup._stack.project import Project
from formup._stack.selection import select, stand_in_members
from formup._stack.session import Session, locked


def forget(project: Project, node: str, callbacks: Callbacks, *, wait: bool) -> list[str]:
    """Give a dead node up. Return the tasks whose teardown is still owed, on a survivor."""
    with locked(project, "forget", callbacks, wait=wait) as ledger:
        known = ledger.snapshot.nodes
        if node not in known or is_departed(node):
            status = Command("to see what it has", verb="status")
            remedy = suggest(node, known, "check the name")
            raise InputError(f"the state has no node '{node}'", remedy, commands=[status])
        ledger.open_run(f"forget {node}")
        if any(holds_in(ledger.snapshot.metadata)):
            project.workspace.pool.forget(known[node].node)
        owed = abandon(ledger, node)
        project.workspace.host_keys().unpin(node)
        ledger.close_run(RunState(callbacks.listener, keep_going=False).summary(0, 0))
    return owed


def release(project: Project, node: str, callbacks: Callbacks, *, wait: bool) -> None:
    """Let servers have a node again that was removed, unhealthy or forgotten."""
    workspace = project.workspace
    with locked(project, "release", callbacks, wait=wait) as ledger:
        holds = dict(holds_in(ledger.snapshot.metadata))
        for hold in holds.values():
            if (hold.reason, hold.node) == ("named", node):
                message = f"the removal policy of {hold.path} lists {node}"
                raise InputError(message, "take that entry out, and apply that first")
        holds = {key: hold for key, hold in holds.items() if hold.can_be_released}
        barred = workspace.pool.forgotten() | {hold.node for hold in holds.values()}
        if node not in barred:
            message = f"stack '{workspace.name}' keeps no node '{node}' from the servers"
            raise InputError(
                message, suggest(node, barred, "check the node's name, and the stack's")
            )
        workspace.pool.take_back(node)
        if keys := [key for key, hold in holds.items() if hold.node == node]:
            ledger.open_run(f"release {node}")
            for key in keys:
                ledger.put("metadata", key, None)
            ledger.close_run(RunState(callbacks.listener, keep_going=False).summary(0, 0))


def refresh(project: Project, target: str, callbacks: Callbacks) -> bool:
    """Gather the facts of some nodes, and notice rebuilt machines. Return whether all answered."""
    members, selection = select(project, target, {}, stand_in_members(project))
    nodes = {name: member.node for name, member in members.items()}
    ssh_config = project.ssh_config()
    with locked(project, "nodes --refresh", callbacks, wait=False) as ledger:
        session = Session(project, ledger, callbacks, ssh_config, keep_going=True)
        plan = Plan(Blueprint(nodes=nodes, tasks=ledger.snapshot.tasks), Intent())

        async def work(attempts: Attempts) -> None:
            run = Run(plan, lambda _: plan, NoConsent(), attempts, session.run_state)
            await run.refresh([name for name in nodes if name in selection.possible])
            ledger.keep_draft()

        ledger.open_draft()
        session.connect(work)
    session.raise_if_interrupted()
    return session.run_state.complete
