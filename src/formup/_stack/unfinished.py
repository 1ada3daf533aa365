"""Keeps what an apply or a call has left unfinished in the sight of all other runs."""

import contextlib
from collections.abc import Iterator

from formup._engine.identity.moves import follow_renamed_procedure
from formup._engine.plan import Plan
from formup._engine.remedies import go_without
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import InputError, RefusedError
from formup._model.names import fold, target_of
from formup._model.ports import Ledger
from formup._model.procedures import procedure_of
from formup._model.records import RolloutSlot, Snapshot
from formup._stack.project import Project


def follow_renamed_procedures(project: Project, ledger: Ledger) -> None:
    """Let each unfinished call follow its procedure to the name that its service has now."""
    calls = ledger.snapshot.calls
    for old, new in project.former_procedures().items():
        if old in calls and not calls[old].is_done and (new not in calls or calls[new].is_done):
            follow_renamed_procedure(ledger, old, new)


def can_be_called(project: Project, procedure: str) -> bool:
    """Return whether today's file has a procedure. One that cannot be read may have any."""
    with contextlib.suppress(InputError):
        today = project.today
        known = {*(each.name for each in today.procedures()), *today.former_procedures()}
        return procedure in known or today.diagnostics.errors > 0
    return True


def refuse_half_done_nodes(project: Project, plan: Plan, snapshot: Snapshot) -> None:
    """Refuse a rollout among nodes that another kind of run has left half done.

    Its window does not count them, and its last task might put them back in service. A rollout's
    own half-done nodes are for its gate.
    """
    if found := list(_half_done_nodes(project, plan, snapshot)):
        raise RefusedError.of(found)


def _half_done_nodes(project: Project, plan: Plan, snapshot: Snapshot) -> Iterator[Diagnostic]:
    held: dict[str, set[str]] = {}  # by procedure, and for the stack under ""
    for key, slot in snapshot.slots.items():
        rollout = RolloutSlot.rollout_in(key)
        if slot.node in plan.blueprint.nodes and slot.node not in plan.intent.without:
            owner = procedure_of(rollout) if snapshot.is_called(rollout) else ""
            held.setdefault(owner, set()).add(slot.node)
    own = held.pop(snapshot.call.procedure if snapshot.call else "", set())
    limit = plan.intent.limit
    for owner, nodes in held.items():
        # To work only on nodes that are out as it is takes nothing more out of service.
        allowed = own if limit is None else own | nodes
        at_stake = {
            node
            for rollout, working in plan.rollouts.items()
            if working - allowed
            for node in nodes
            if node in rollout.pools or node in _skipping(plan, rollout.name)
        }
        if at_stake and (not owner or can_be_called(project, owner)):
            yield _refusal(owner, at_stake)


def _skipping(plan: Plan, rollout: str) -> set[str]:
    """Return the nodes on which a task of a rollout is skipped."""
    tasks = {name for name, task in plan.blueprint.tasks.items() if task.rollout == rollout}
    return {node for task, node in plan.blueprint.graph.idle if task in tasks}


def _refusal(procedure: str, nodes: set[str]) -> Diagnostic:
    if procedure:
        run = f"a call of '{procedure}'"
        finish = Command("to finish that first", (procedure, "--resume"), "do")
    else:
        run, finish = "an apply", Command("to finish that first", verb="apply")
    purpose = f"to work only on {fold(nodes)}, which may put it back in service"
    commands = (finish, Command(purpose, ("--limit", target_of(nodes))), go_without(nodes))
    message = f"{run} has left {fold(nodes)} half done, so it may be out of service"
    return Diagnostic(message, commands=commands)
