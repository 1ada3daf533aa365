"""The commands that hold the stack's lock: they change the state."""

import asyncio
import contextlib
import functools
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from formup._engine.abandon import abandon
from formup._engine.asking import is_abandoned
from formup._engine.attempts import Attempts
from formup._engine.decide import Intent
from formup._engine.plan import Plan
from formup._engine.run import Run
from formup._engine.tally import Tally
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic, suggest
from formup._model.errors import InputError, StateError
from formup._model.events import Listener, Notice, RunFinished, UnitOutput
from formup._model.providing import questions_in
from formup._model.records import GONE, UnitRecord
from formup._model.work import Node
from formup._stack.brake import Brake, borrowed_signals
from formup._stack.connections import connected
from formup._stack.options import Scope
from formup._stack.planning import PlannedUnit, PlanReport, beyond
from formup._stack.stack import Stack
from formup._stack.watching import Watcher
from formup._state.access import Access
from formup._state.ledger import SqlLedger
from formup._state.lock import Lock
from formup._state.submissions import Submissions
from formup._state.vault import Vault

if TYPE_CHECKING:
    from formup._engine.outlook import Progress
    from formup._stack.saved import SavedPlan

_CONFIRM = 1.0


class Conduct(Struct, frozen=True, kw_only=True):
    """How a run is to go."""

    listener: Listener
    approve: Callable[[PlanReport], bool] = lambda _: True
    on_output: Callable[[UnitOutput], object] | None = None
    on_progress: "Callable[[Progress], object] | None" = None
    brake: Brake = field(default_factory=Brake)
    saved: "SavedPlan | None" = None
    keep_going: bool = False
    refresh: bool = False
    repair: bool = False
    wait: bool = False


def change(stack: Stack, command: str, scope: Scope, conduct: Conduct) -> RunFinished:
    """Apply or destroy. `command` is what the history calls it."""
    began = time.monotonic()
    if not scope.destroy and stack.has_mistakes():
        stack.check()
    stack.options.require_ssh_config()
    with _ledger(stack, command, conduct) as (ledger, vault):
        watcher = Watcher(stack, ledger, conduct.listener, conduct.on_output, conduct.on_progress)
        tally = Tally(watcher, keep_going=conduct.keep_going)
        submissions = Submissions(stack.database(), vault)
        _see_to_its_origin(stack, scope, submissions)

        approve = _approver(stack, conduct, watcher)
        survey = functools.partial(stack.survey, ledger, scope)

        async def work(attempts: Attempts) -> None:
            replan = functools.partial(stack.make_plan, ledger.snapshot, vault, scope)
            run = Run(plan, replan, approve, attempts, tally, survey)
            with watcher.watching(run, attempts):
                async with _tidying(stack, ledger, run, watcher):
                    is_whole = await run.apply(refresh=conduct.refresh, repair=conduct.repair)
            if is_whole and not scope.destroy:
                secret = bool(plan.blueprint.secrets) or stack.folder.has_secrets
                ledger.keep_definition(stack.definition(), stack.folder.contents, secret=secret)

        def summary() -> RunFinished:
            return tally.summary(len(ledger.snapshot.open_attempts), time.monotonic() - began)

        _take_mended_teardowns(stack, ledger)
        joined = [n for n, its in ledger.snapshot.nodes.items() if its.node.origin]
        survey()
        plan = stack.make_plan(ledger.snapshot, vault, scope)
        if conduct.saved:
            conduct.saved.refuse_if_stale(stack, ledger.snapshot, vault)
        ledger.open_run(command)
        ledger.commit()
        try:
            _drive(stack, ledger, tally, replace(conduct, listener=watcher), work)
        except Exception:
            tally.fail()
            with contextlib.suppress(StateError):
                ledger.close_run(summary())
            raise
        ledger.close_run(result := summary())
        access = Access(stack.database(), vault)
        for name in (set(joined) - ledger.snapshot.nodes.keys()).intersection(access.enrolled()):
            access.revoke(name)
        if scope.destroy and result.status == "done" and not ledger.snapshot.units:
            submissions.remove(stack.name)
    conduct.listener(result)
    return result


def _approver(stack: Stack, conduct: Conduct, watcher: Watcher) -> Callable[[Plan], bool]:
    forecast: list[PlannedUnit] = []  # what has been approved while machines were to be made

    def approve(plan: Plan) -> bool:
        report = stack.report(plan)
        if conduct.saved:
            conduct.saved.refuse_if_beyond(plan)
        watcher.planned(plan)
        if forecast and not beyond(plan, forecast):
            return True
        forecast.extend(report.units if plan.blueprint.prelude else ())
        return conduct.approve(report)

    return approve


def forget(stack: Stack, node: str, conduct: Conduct) -> list[str]:
    """Return the tasks whose teardown is still owed, on a survivor."""
    with _ledger(stack, "forget", conduct) as (ledger, _):
        if node not in ledger.snapshot.nodes or node.endswith(GONE):
            remedy = suggest(node, ledger.snapshot.nodes, "'formup status' shows what it has")
            raise InputError(f"the state has no node '{node}'", remedy)
        ledger.open_run(f"forget {node}")
        owed = abandon(ledger, node)
        ledger.close_run(Tally(conduct.listener, keep_going=False).summary(0, 0))
    return owed


def refresh(stack: Stack, nodes: list[Node], conduct: Conduct) -> bool:
    """Gather facts, and notice rebuilt machines. Return whether every node answered."""
    tally = Tally(conduct.listener, keep_going=True)
    with _ledger(stack, "nodes --refresh", conduct) as (ledger, _):
        plan = Plan(Blueprint(), Intent())

        async def work(attempts: Attempts) -> None:
            await Run(plan, lambda _: plan, lambda _: True, attempts, tally).refresh(nodes)

        _drive(stack, ledger, tally, conduct, work)
    if tally.interrupted and not conduct.brake.is_pulled:
        raise KeyboardInterrupt
    return tally.complete


@contextlib.contextmanager
def _ledger(stack: Stack, command: str, conduct: Conduct) -> Iterator[tuple[SqlLedger, Vault]]:
    stack.database()  # A state that cannot be used is refused before anything is put beside it.
    with stack.lock.held(command, conduct.brake.patience(conduct.wait, conduct.listener)):
        database, vault = stack.database(create=True), stack.vault()
        yield SqlLedger(database, stack.name, stack.origin, vault), vault


@contextlib.asynccontextmanager
async def _tidying(
    stack: Stack, ledger: SqlLedger, run: Run, tell: Listener
) -> AsyncIterator[None]:
    """However a run ends, its builders go. Only one that is cut off leaves them for the next."""
    is_cut_off = False
    try:
        yield
    except asyncio.CancelledError:
        is_cut_off = True
        for name in (n for survey in ledger.snapshot.surveys.values() for n in survey.temporary):
            tell(Notice(name, "this builder runs on, until the next apply or destroy"))
        raise
    finally:
        if ledger.snapshot.surveys and run.is_approved and not is_cut_off:
            await stack.providers.tidy(questions_in(ledger.snapshot.marks), tell)


def _see_to_its_origin(stack: Stack, scope: Scope, submissions: Submissions) -> None:
    if scope.destroy and stack.name not in (stacks := stack.applied_stacks()):
        remedy = f"name one of {', '.join(stacks)} with --name" if stacks else ""
        stack.warn(
            Diagnostic(f"the state has no stack '{stack.name}'", None, remedy, severity="warning")
        )
    if submissions.has(stack.name) and not (scope.destroy or stack.options.is_submitted):
        message = f"stack '{stack.name}' came through Heat's API"
        raise InputError(message, "update it there, or give this one another --name")


def _take_mended_teardowns(stack: Stack, ledger: SqlLedger) -> None:
    """A script that has failed is taken from the file anew, for all nodes that still have it."""

    def script(record: UnitRecord) -> tuple[str, object]:
        return record.task, record.spec.teardown and record.spec.teardown.job.args.get("script")

    units = ledger.snapshot.units.values()
    failed = {script(r) for r in units if r.action == "delete" and r.status == "failed"}
    scripts = stack.teardown_scripts() if failed else {}
    for record in [r for r in units if script(r) in failed] if failed else ():
        if (teardown := record.spec.teardown) and record.task in scripts:
            job = replace(teardown.job, args=teardown.job.args | {"script": scripts[record.task]})
            spec = replace(record.spec, teardown=replace(teardown, job=job))
            ledger.put_unit(replace(record, spec=spec))


def _drive(
    stack: Stack,
    ledger: SqlLedger,
    tally: Tally,
    conduct: Conduct,
    work: Callable[[Attempts], Awaitable[None]],
) -> None:
    def is_stale(token: str) -> bool:
        return ledger.was_collected(token) or is_abandoned(token)

    def interrupt(task: asyncio.Future[None], hard: bool, hint: str = "") -> None:
        if (running := len(ledger.snapshot.open_attempts)) and not hard:
            message = f"starting nothing new, and waiting for {running} running{hint}"
            conduct.listener(Notice(None, message))
        else:
            task.cancel()
        tally.interrupted = True

    def on_signal(task: asyncio.Future[None], number: int) -> None:
        interrupt(
            task, number != signal.SIGINT or tally.interrupted, "; Ctrl-C again does not wait"
        )

    async def drive(signals: list[signal.Signals]) -> None:
        loop = asyncio.get_running_loop()
        async with connected(stack, conduct.listener, is_stale) as transport:
            attempts = Attempts(ledger, transport, stack.masker, conduct.listener)
            task = asyncio.ensure_future(work(attempts))
            for number in signals:
                loop.add_signal_handler(number, on_signal, task, number)
            with conduct.brake.acting(
                lambda hard: loop.call_soon_threadsafe(interrupt, task, hard)
            ):
                await _while_locked(stack.lock, task)
            try:
                if not task.cancelled():
                    task.result()
            finally:
                attempts.commits.now()

    with borrowed_signals() as signals:
        asyncio.run(drive(signals))


async def _while_locked(lock: Lock, task: asyncio.Future[None]) -> None:
    """Wait for the task. A lost lock fails the next commit, but a long unit may make none."""
    try:
        while not (await asyncio.wait([task], timeout=_CONFIRM if lock.can_be_lost else None))[0]:
            lock.confirm()
    except StateError:
        task.cancel()
        await asyncio.wait([task])
        raise
