"""What all commands that change the state have in common: the lock, the links and the signals."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.queries import is_abandoned
from formup._engine.identity.machines import Operator
from formup._engine.identity.moves import apply_move
from formup._engine.removal.endings import Ending
from formup._engine.run_state import RunState
from formup._model.errors import RefusedError, StateError
from formup._model.events import Listener, Notice, RunFinished, UnitOutput
from formup._reports.plan import PlanReport
from formup._stack.cancel import CancelToken, borrowed_signals
from formup._stack.connections import connected
from formup._stack.workspace import Workspace
from formup._state.ledger import SqlLedger
from formup._state.lock import Lock, who

if TYPE_CHECKING:
    from formup._reports.progress import Progress
    from formup._stack.saved_plan import SavedPlan

_CONFIRM = 1.0


class RunOptions(Struct, frozen=True, kw_only=True):
    """How a run is to go."""

    listener: Listener
    approve: Callable[[PlanReport], bool] = lambda _: True
    confirm: Callable[[Ending], bool] | None = None  # without it, an ending is refused
    on_output: Callable[[UnitOutput], object] | None = None
    on_progress: "Callable[[Progress], object] | None" = None
    brake: CancelToken = field(default_factory=CancelToken)
    saved: "SavedPlan | None" = None
    keep_going: bool = False
    refresh: bool = False
    repair: bool = False
    wait: bool = False


@contextlib.contextmanager
def locked(stack: Workspace, command: str, conduct: RunOptions) -> Iterator[SqlLedger]:
    with conduct.brake.heeded_by_state():
        stack.database()  # A state that cannot be used is refused before anything is put beside it.
        with stack.lock.held(command, conduct.brake.patience(conduct.wait, conduct.listener)):
            database = stack.database(create=True)
            if stack.keeping.is_outdated():
                stack.read_anew()
            yield SqlLedger(database, stack.name, stack.origin, stack.vault())


class Recording:
    """A run in the history. If it ends before it is approved, the ledger's draft is dropped."""

    def __init__(self, ledger: SqlLedger, tally: RunState, is_approved: Callable[[], bool]) -> None:
        self._ledger = ledger
        self._tally = tally
        self._is_approved = is_approved
        self._began = time.monotonic()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._ledger.commit()
        try:
            yield
        except Exception as error:
            if isinstance(error, RefusedError) and not self._is_approved():
                self._tally.declined = True
            else:
                self._tally.fail()
            with contextlib.suppress(StateError):
                self.close()
            raise

    def close(self) -> RunFinished:
        snapshot = self._ledger.snapshot
        self._ledger.drop_draft()
        # Collecting an earlier run's results stores the moves that came before it.
        if snapshot.move and not self._is_approved():
            apply_move(self._ledger, snapshot.move.reversed())
        summary = self._tally.summary(len(snapshot.open_attempts), time.monotonic() - self._began)
        self._ledger.close_run(summary)
        return summary


def drive(
    stack: Workspace,
    ssh_config: Path | None,
    ledger: SqlLedger,
    tally: RunState,
    conduct: RunOptions,
    work: Callable[[Attempts], Awaitable[None]],
) -> None:
    """Carry the work out in an event loop, with links to the nodes, until it ends or is stopped."""
    way = os.path.relpath(ssh_config, stack.project) if ssh_config else ""
    caller = Operator(f"{who()}, with the state {stack.store.name}", way)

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

    async def main(signals: list[signal.Signals]) -> None:
        loop = asyncio.get_running_loop()
        async with connected(stack, ssh_config, conduct.listener, is_stale) as transport:
            attempts = Attempts(ledger, transport, stack.masker, conduct.listener, caller)
            task = asyncio.ensure_future(work(attempts))
            for number in signals:
                loop.add_signal_handler(number, on_signal, task, number)
                # The loop hears of signals by a descriptor, so its own handler can be replaced.
                signal.signal(number, conduct.brake.note_signal)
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
        asyncio.run(main(signals))


async def _while_locked(lock: Lock, task: asyncio.Future[None]) -> None:
    """Wait for the task. A lost lock fails the next commit, but a long unit may make none."""
    try:
        while not (await asyncio.wait([task], timeout=_CONFIRM if lock.can_be_lost else None))[0]:
            lock.confirm()
    except StateError:
        task.cancel()
        await asyncio.wait([task])
        raise
