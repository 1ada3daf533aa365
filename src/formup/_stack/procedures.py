"""`formup do`: one call of a procedure, or the rest of the last one."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from formup._engine.decide import NEW, Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.plan import Plan
from formup._engine.procedures import ProcedureRun, assume, repeated_for_new_leader
from formup._engine.remedies import go_without
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import FormupError, InputError, RefusedError
from formup._model.events import NodeFailed, Notice, RunFinished, Stopped, UnitFinished
from formup._model.graph import UnitKey, stands_for
from formup._model.names import fold
from formup._model.procedures import COMMAND, Call, group_of
from formup._model.records import NodeRecord, Snapshot
from formup._model.values import Value
from formup._stack import planner, refusals
from formup._stack.approval import NoConsent
from formup._stack.callbacks import Callbacks
from formup._stack.front_ends.base import Asked
from formup._stack.front_ends.procedures import unknown_procedure
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.selection import forced_by, intent_of
from formup._stack.session import Session, locked
from formup._stack.watcher import Watcher
from formup._state.calls import CallLedger, last_call
from formup._state.ledger import SqlLedger

_T = TypeVar("_T")
_APPLY_FIRST = Command("to apply that first", verb="apply")


def prepare(project: Project, request: RunRequest) -> None:
    """Have the project read for a procedure, and raise InputError for all that needs no plan."""
    name, workspace = request.procedure, project.workspace
    if not request.resumes and (request.assumed or request.options["force"]):
        resume = Command("to continue the last call", ("--resume",))
        message = "--assume and --force are about a call that is resumed: a new one runs everything"
        raise InputError(message, commands=[resume])
    if name not in (known := [each.name for each in project.procedures()]):
        project.report_mistakes(project.diagnostics)
        raise unknown_procedure(name, known)
    project.asked = Asked(name)
    if request.resumes:
        last = last_call(workspace.database(), workspace.name, workspace.vault(), name)
        if last is None or last.is_done:
            state = (
                f"its last call, of run {last.run}, has ended well" if last else "it has not run"
            )
            anew = Command("to call it anew", (name,), "do")
            raise InputError(f"there is nothing of '{name}' to resume: {state}", commands=[anew])
        project.asked = Asked(name, last)
    project.read_anew()
    if project.has_mistakes():
        planner.check_procedures(project, [name])
        project.report_mistakes(project.diagnostics)


def dry_run(project: Project, request: RunRequest) -> tuple[Plan, SqlLedger]:
    """Return the plan of a new call, and its ledger, which must not be committed."""
    if request.is_destroy or request.options["task"]:
        remedy = "leave out --destroy and --task"
        raise InputError("a procedure is called whole, and destroys nothing", remedy)
    prepare(project, request)
    workspace = project.workspace
    ledger = CallLedger(workspace.database(), workspace.name, "", workspace.vault())
    return Planner(project, ledger, request).first_plan(), ledger


def do(
    project: Project, request: RunRequest, callbacks: Callbacks, outputs: dict[str, Value]
) -> RunFinished:
    """Run a procedure for which the project is prepared, and put its outputs in `outputs`."""
    options, command = request.options, COMMAND + request.procedure
    ssh_config = project.ssh_config()
    with locked(project, command, callbacks, wait=options["wait"], kind=CallLedger) as ledger:
        refusals.refuse_wrong_stack(project, request, ledger)
        if not ledger.snapshot.nodes:
            message = f"stack '{project.workspace.name}' has not been applied"
            remedy = "if it has, give its --name and --state"
            raise RefusedError(message, remedy, commands=[_APPLY_FIRST])
        watcher = Watcher(project.workspace, ledger, callbacks)
        watched = replace(callbacks, listener=lambda event: watcher(advised(event)))
        session = Session(project, ledger, watched, ssh_config, keep_going=options["keep_going"])
        advised: Callable[[Any], Any] = functools.partial(_resuming, session, request)

        ledger.open_run(command)
        ledger.open_draft()
        planning = Planner(project, ledger, request)
        plan = planning.first_plan()
        _mention_unfinished_call(ledger.snapshot, request, callbacks)
        if plan.blueprint.secrets or project.folder.has_secrets:
            ledger.vault.require_key()

        async def run(attempts: Attempts) -> None:
            approval = _Approval(session, watcher)
            run = ProcedureRun(plan, planning.plan, approval, attempts, session.run_state)
            with watcher.watching(run, attempts):
                outputs.update(await run.call(repair=options["repair"]))

        try:
            result = session.record(run)
        except FormupError as error:
            error.diagnostics = list(map(advised, error.diagnostics))
            raise
    callbacks.listener(result)
    return result


class Planner:
    """Makes the plans of one run of a procedure."""

    def __init__(self, project: Project, ledger: SqlLedger, request: RunRequest) -> None:
        self._project = project
        self._ledger = ledger
        self._snapshot = snapshot = ledger.snapshot
        self._request = request
        self._assumed: frozenset[str | UnitKey] = frozenset()
        self._machines = {name: snapshot.nodes.get(name) for name in snapshot.nodes_with_units()}

    def first_plan(self) -> Plan:
        """Begin a call in the snapshot, or take the last one up again, and return its plan."""
        project, snapshot, name = self._project, self._snapshot, self._request.procedure
        assert project.asked
        assert project.front_end
        if any(stands_for(group_of(name), task) for task in snapshot.tasks):
            message = f"the stack has a task named '{group_of(name)}', as this procedure's would be"
            raise InputError(message, "rename that task or the procedure")
        resumed = project.asked.resumed
        if resumed and resumed != snapshot.calls.get(name):
            raise InputError(f"another run of '{name}' has come in between", "look at the history")
        given = project.front_end.call_params()
        call = resumed or Call(
            name,
            snapshot.last_attempt,
            snapshot.run,
            {key: value.data for key, value in given.items()},
            any(value.secrets for value in given.values()),
        )
        snapshot.take_up(call)
        plan = self.plan(None)
        if not resumed and plan.intent.limit is not None:
            snapshot.call = replace(call, limit=tuple(sorted(plan.intent.limit)))
        return plan

    def plan(self, intent: Intent | None) -> Plan:
        """Return a plan, with the `intent` of an earlier one. Raises InputError, RefusedError."""
        project, snapshot = self._project, self._snapshot
        diagnostics, call = project.diagnostics, snapshot.call
        assert call
        project.workspace.masker.add(snapshot.secrets())
        blueprint = project.compile(snapshot, self._ledger.vault, call.procedure)
        self._refuse_other_machines(blueprint.formers.nodes.items())
        if intent is None:
            request = self._request.with_options({"force": ()})
            intent = intent_of(project, request, blueprint, snapshot, diagnostics)
            forced = self._named("--force", self._request.options["force"], blueprint)
            intent = replace(intent, forced=forced)
            self._assumed = self._named("--assume", self._request.assumed, blueprint)
            if call.limit is not None:
                limit = frozenset(call.limit)
                intent = replace(intent, limit=limit & (intent.limit or limit))
        assume(self._ledger, self._assumed)
        plan = planner.plan_of(project, blueprint, snapshot, self._request, intent)
        plan.endings = []
        if self._request.command == "do":
            self._refuse_newcomers(plan)
        for key, decision in plan.units.items():
            if decision.reason == NEW.reason:
                plan.units[key] = replace(decision, reason="asked for")
        return plan

    def _named(
        self, option: str, words: Iterable[str], blueprint: Blueprint
    ) -> frozenset[str | UnitKey]:
        """Return the procedure's tasks and units that an option names, briefly or in full."""
        group, tasks = group_of(self._request.procedure), blueprint.tasks
        full = [word if stands_for(group, word) else f"{group}.{word}" for word in words]
        return forced_by(option, full, tasks, tasks, blueprint.nodes, self._project.diagnostics)

    def _refuse_newcomers(self, plan: Plan) -> None:
        """Refuse work on a node that only the file has, or has in that role."""
        snapshot, roles = self._snapshot, self._snapshot.roles
        known = set(self._machines).union(snapshot.established_nodes, *roles.values())
        for role in plan.blueprint.roles.keys() & roles.keys():
            known -= set(plan.blueprint.roles[role]).difference(roles[role])
        if new := {node for _, node in plan.units if node in plan.blueprint.nodes} - known:
            message = f"no apply has set {fold(new)} up as the file has it now"
            raise RefusedError(message, commands=[_APPLY_FIRST, go_without(new)])

    def _refuse_other_machines(self, formers: Iterable[tuple[str, Iterable[str]]]) -> None:
        """Refuse nodes that are renamed, rebuilt or put back, which is for an apply to store."""
        nodes, moved = self._snapshot.nodes, dict(self._snapshot.move.nodes)
        moved |= {
            old: name
            for name, olds in formers
            for old in olds
            if old in nodes and name not in nodes
        }
        for old, name in moved.items():
            message = f"{name} was {old}, and no apply has stored that yet"
            raise RefusedError(message, commands=[_APPLY_FIRST])
        if lost := [n for n, then in self._machines.items() if _has_lost(then, nodes.get(n))]:
            message = f"{fold(lost)} no longer has all that the stack has set up there"
            commands = [Command("to set it up again", ("--refresh",), "apply"), go_without(lost)]
            raise RefusedError(message, commands=commands)


class _Approval(NoConsent):
    """The approval of a procedure's run. It ends nothing, so it takes no consent."""

    def __init__(self, session: Session, watcher: Watcher) -> None:
        self._session = session
        self._watcher = watcher

    def of_plan(self, plan: Plan) -> bool:
        """Show the plan and ask for a yes."""
        project, snapshot = self._session.project, self._session.ledger.snapshot
        if repeated := list(repeated_for_new_leader(plan, snapshot)):
            raise (
                RefusedError.of(repeated)
                if not self._session.is_approved
                else FormupError.of(repeated)
            )
        self._watcher.note_plan(plan)
        return self._session.callbacks.approve(planner.describe(project, plan, snapshot))

    def begin(self, *, is_ssh_config_proven: bool) -> None:
        """Take note of the yes. No option is kept."""
        self._session.is_approved = True


def _has_lost(then: NodeRecord | None, now: NodeRecord | None) -> bool:
    """Return whether a run has found a node to be another machine, or to have lost its work."""
    if not (then and then.machine):
        return False
    if not (now and now.machine):
        return True
    return now.machine.token != then.machine.token or (then.is_claimed and not now.is_claimed)


def _mention_unfinished_call(snapshot: Snapshot, request: RunRequest, callbacks: Callbacks) -> None:
    last = snapshot.calls.get(request.procedure)
    if last and not (last.is_done or request.resumes):
        message = f"the call of run {last.run} has not finished, and this one starts over"
        resume = Command("to continue that one instead", (last.procedure, "--resume"), "do")
        callbacks.listener(Notice(None, message, (resume,)))


def _resuming(session: Session, request: RunRequest, news: _T) -> _T:
    """Return an event or a diagnostic whose advice continues the call, once that has begun."""
    if request.resumes or not session.is_approved:
        return news
    if not isinstance(news, Diagnostic | NodeFailed | Notice | Stopped | UnitFinished):
        return news
    commands = (c if c.verb else replace(c, words=("--resume", *c.words)) for c in news.commands)
    return replace(news, commands=tuple(commands))
