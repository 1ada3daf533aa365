"""Applying, destroying and forgetting. Each holds the stack's lock, and changes the state."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Collection, Mapping

from msgspec.structs import replace

from formup._engine.decide import Intent
from formup._engine.dispatch.attempts import Attempts
from formup._engine.identity.abandon import abandon
from formup._engine.plan import Plan
from formup._engine.removal.endings import Ending
from formup._engine.run import Approval, Run
from formup._engine.run_state import RunState
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic, suggest
from formup._model.errors import InputError
from formup._model.events import Listener, Notice, RunFinished
from formup._model.hosts import is_departed
from formup._model.kept import Kept
from formup._model.providing import questions_in
from formup._model.records import UnitRecord
from formup._model.work import Node
from formup._reports.plan import PlannedUnit, beyond
from formup._stack import refusals
from formup._stack.driving import Recording, RunOptions, drive, locked
from formup._stack.files import SSH_CONFIG
from formup._stack.options import PlanScope
from formup._stack.watching import Watcher
from formup._stack.workspace import Workspace
from formup._state.access import Access
from formup._state.definitions import Definitions
from formup._state.kept import kept_files
from formup._state.ledger import SqlLedger
from formup._state.submissions import Submissions


def change(stack: Workspace, command: str, scope: PlanScope, conduct: RunOptions) -> RunFinished:
    """Apply or destroy. `command` is what the history calls it."""
    if not scope.destroy and stack.has_mistakes():
        stack.check()
    ssh_config = stack.ssh_config(may_be_gone=scope.destroy)
    with locked(stack, command, conduct) as ledger:
        watcher = Watcher(stack, ledger, conduct.listener, conduct.on_output, conduct.on_progress)
        tally = RunState(watcher, keep_going=conduct.keep_going)
        approval = _Approval(stack, ledger, scope, conduct, watcher)
        recording = Recording(ledger, tally, lambda: approval.is_given)
        submissions = Submissions(stack.database(), ledger.vault)
        _see_to_its_origin(stack, scope, submissions)
        if scope.destroy:
            refusals.refuse_other_nodes(stack, ledger.snapshot)
        survey = functools.partial(stack.survey, ledger, scope)

        async def work(attempts: Attempts) -> None:
            replan = functools.partial(stack.make_plan, ledger, scope)
            run = Run(plan, replan, approval, attempts, tally, survey)
            is_kept = not (scope.destroy or scope.is_partial)
            definitions = Definitions(stack.database(), stack.name, ledger.vault)
            read = definitions.read_ahead(stack.folder.contents) if is_kept else {}
            with watcher.watching(run, attempts):
                async with _tidying(stack, ledger, approval, watcher):
                    is_whole = await run.apply(refresh=conduct.refresh, repair=conduct.repair)
            if is_whole and is_kept:
                ledger.keep_definition(
                    stack.definition(), stack.folder.contents | read, secret=secret
                )

        joined = [n for n, its in ledger.snapshot.nodes.items() if its.node.origin]
        ledger.open_run(command)
        ledger.open_draft()
        _take_mended_teardowns(stack, ledger)
        survey()
        plan = approval.latest = stack.make_plan(ledger, scope)
        secret = bool(plan.blueprint.secrets) or stack.folder.has_secrets
        if secret and not scope.destroy:
            ledger.vault.require_key()  # Its want must not show only once the work is done.
        if conduct.saved:
            conduct.saved.refuse_if_stale(stack, ledger.snapshot, ledger.vault)
        with recording.running():
            drive(stack, ssh_config, ledger, tally, replace(conduct, listener=watcher), work)
        result = recording.close()
        access = Access(stack.database(), ledger.vault)
        for name in (set(joined) - ledger.snapshot.nodes.keys()).intersection(access.enrolled()):
            access.revoke(name)
        if scope.destroy and result.status == "done" and not ledger.snapshot.units:
            submissions.remove(stack.name)
    conduct.listener(result)
    return result


class _Unasked(Approval):
    """For a command that has no plan to show, and takes no consent."""

    def of_machines(self, endings: list[Ending]) -> bool:
        if endings:
            raise refusals.of_other_machines(endings)
        return True


class _Approval(Approval):
    """Gets the operator's yes to each plan of a run, and consent to whatever that would end."""

    latest: Plan

    def __init__(
        self,
        stack: Workspace,
        ledger: SqlLedger,
        scope: PlanScope,
        conduct: RunOptions,
        watcher: Watcher,
    ) -> None:
        self._stack = stack
        self._ledger = ledger
        self._scope = scope
        self._conduct = conduct
        self._watcher = watcher
        self._forecast: list[PlannedUnit] = []  # approved while machines were to be made
        self.is_given = False

    def of_plan(self, plan: Plan) -> bool:
        """Raises RefusedError."""
        stack, snapshot, conduct = self._stack, self._ledger.snapshot, self._conduct
        report = stack.report(plan, snapshot)
        if conduct.saved:
            try:
                conduct.saved.refuse_if_beyond(plan)
            except InputError:
                # `plan` asks no node, so the next saved plan would lack the same work.
                self._ledger.keep_draft()
                raise
        refusals.refuse_unproven(plan, snapshot)
        self._refuse_unless_askable(plan.endings, tears_down=True)
        self._watcher.planned(plan)
        if not self._forecast or beyond(plan, self._forecast):
            self._forecast.extend(report.units if plan.blueprint.provision_stage else ())
            if not conduct.approve(report):
                return False
        return self._is_confirmed(plan.endings)

    def of_machines(self, endings: list[Ending]) -> bool:
        if self._stack.options.is_submitted:
            return True
        if self._scope.destroy:
            return _Unasked().of_machines(endings)
        self._refuse_unless_askable(endings, tears_down=False)
        return self._is_confirmed(endings)

    def begin(self, *, is_ssh_config_proven: bool) -> None:
        """From here on, the run's options are the stack's."""
        if not (self.is_given or self._scope.destroy):
            kept = self._stack.to_keep()
            if not is_ssh_config_proven:
                kept = _with_earlier_ssh_config(self._stack, kept)
            self._ledger.keep_options(kept)
        self.is_given = True

    def _refuse_unless_askable(self, endings: list[Ending], *, tears_down: bool) -> None:
        if any(ending.option is None or not self._conduct.confirm for ending in endings):
            snapshot, masker = self._ledger.snapshot, self._stack.masker
            raise refusals.of_endings(endings, snapshot, masker, tears_down=tears_down)

    def _is_confirmed(self, endings: list[Ending]) -> bool:
        for ending in endings:
            if not (self._conduct.confirm and self._conduct.confirm(ending)):
                return False
            self.latest.intent.consent.grant(ending)
        return True


def forget(stack: Workspace, node: str, conduct: RunOptions) -> list[str]:
    """Return the tasks whose teardown is still owed, on a survivor."""
    with locked(stack, "forget", conduct) as ledger:
        if node not in ledger.snapshot.nodes or is_departed(node):
            remedy = suggest(node, ledger.snapshot.nodes, "'formup status' shows what it has")
            raise InputError(f"the state has no node '{node}'", remedy)
        ledger.open_run(f"forget {node}")
        owed = abandon(ledger, node)
        ledger.close_run(RunState(conduct.listener, keep_going=False).summary(0, 0))
    return owed


def refresh(
    stack: Workspace, listed: Mapping[str, Node], names: Collection[str], conduct: RunOptions
) -> bool:
    """Gather the facts of some nodes, and notice rebuilt machines. Return whether all answered."""
    tally, ssh_config = RunState(conduct.listener, keep_going=True), stack.ssh_config()
    with locked(stack, "nodes --refresh", conduct) as ledger:
        plan = Plan(Blueprint(nodes=listed, tasks=ledger.snapshot.tasks), Intent())

        async def work(attempts: Attempts) -> None:
            run = Run(plan, lambda _: plan, _Unasked(), attempts, tally)
            await run.refresh(names)
            ledger.keep_draft()

        ledger.open_draft()
        drive(stack, ssh_config, ledger, tally, conduct, work)
    if tally.interrupted and not conduct.brake.is_pulled:
        raise KeyboardInterrupt
    return tally.complete


@contextlib.asynccontextmanager
async def _tidying(
    stack: Workspace, ledger: SqlLedger, approval: _Approval, tell: Listener
) -> AsyncIterator[None]:
    """However a run ends, its builders go. Only one that is cut off leaves them for the next."""
    is_cut_off = False
    try:
        yield
    except asyncio.CancelledError:
        is_cut_off = True
        for name in (
            n for survey in ledger.snapshot.discoveries.values() for n in survey.temporary
        ):
            tell(Notice(name, "this builder runs on, until the next apply or destroy"))
        raise
    finally:
        if ledger.snapshot.discoveries and approval.is_given and not is_cut_off:
            await stack.providers.tidy(questions_in(ledger.snapshot.metadata), tell)


def _with_earlier_ssh_config(stack: Workspace, kept: Kept) -> Kept:
    earlier = (kept_files(stack.database(), stack.name) or Kept()).files
    files = {option: paths for option, paths in kept.files.items() if option != SSH_CONFIG}
    files |= {option: paths for option, paths in earlier.items() if option == SSH_CONFIG}
    return replace(kept, files=files)


def _see_to_its_origin(stack: Workspace, scope: PlanScope, submissions: Submissions) -> None:
    if scope.destroy and stack.name not in (stacks := stack.applied_stacks()):
        remedy = f"name one of {', '.join(stacks)} with --name" if stacks else ""
        stack.warn(
            Diagnostic(f"the state has no stack '{stack.name}'", None, remedy, severity="warning")
        )
    if submissions.has(stack.name) and not (scope.destroy or stack.options.is_submitted):
        message = f"stack '{stack.name}' came through Heat's API"
        raise InputError(message, "update it there, or give this one another --name")


def _take_mended_teardowns(stack: Workspace, ledger: SqlLedger) -> None:
    """A script that has failed is taken from the file anew, for all nodes that still have it."""

    def script(record: UnitRecord) -> tuple[str, object]:
        return record.task, record.spec.teardown and record.spec.teardown.job.args.get("script")

    units = ledger.snapshot.units.values()
    failed = {script(r) for r in units if r.action == "delete" and r.status == "failed"}
    scripts = {t.name: t.teardown for t in stack.tasks() if t.teardown} if failed else {}
    for record in [r for r in units if script(r) in failed] if failed else ():
        if (teardown := record.spec.teardown) and record.task in scripts:
            job = replace(teardown.job, args=teardown.job.args | {"script": scripts[record.task]})
            spec = replace(record.spec, teardown=replace(teardown, job=job))
            ledger.put_unit(replace(record, spec=spec))
