"""Passes a run's events on, and gives the state and the caller what else they want to know."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from formup._engine.dispatch.attempts import Attempts
from formup._engine.plan import Plan
from formup._engine.run import Run
from formup._model.events import (
    Event,
    Listener,
    NodeFailed,
    Stopped,
    UnitFinished,
    UnitOutput,
    failure_in,
)
from formup._model.graph import UnitKey
from formup._model.logs import Lines
from formup._model.records import RunNotes
from formup._stack.workspace import Workspace
from formup._state.ledger import SqlLedger

if TYPE_CHECKING:
    from formup._reports.progress import Progress, ProgressTracker

_PAUSE = 0.2
_SHARE = 0.02  # of a run's time that telling its progress may take
_MOST_PROBLEMS = 100


class Watcher:
    def __init__(
        self,
        stack: Workspace,
        ledger: SqlLedger,
        listener: Listener,
        on_output: Callable[[UnitOutput], object] | None,
        on_progress: "Callable[[Progress], object] | None",
    ) -> None:
        self._stack = stack
        self._ledger = ledger
        self._listener = listener
        self._on_output = on_output
        self._on_progress = on_progress
        self._outlook: ProgressTracker | None = None
        self._lines = Lines()
        self._notes = RunNotes()
        self._error: Exception | None = None

    def __call__(self, event: Event) -> None:
        if self._outlook:
            self._outlook.see(event)
        if self._on_output and isinstance(event, UnitFinished):
            key = (event.task, event.node)
            self._tell(key, self._lines.close(key))
        elif isinstance(event, NodeFailed | Stopped) and len(self._notes.problems) < _MOST_PROBLEMS:
            failure = failure_in(event)
            self._notes.problems.append(self._stack.masker.text(failure.message if failure else ""))
            self._ledger.note_run(self._notes)
        self._listener(event)

    def planned(self, plan: Plan) -> None:
        self._notes.planned.update(Counter(task for task, _ in plan.units))
        self._notes = replace(self._notes, is_partial=plan.intent.is_partial)
        self._ledger.note_run(self._notes)

    @contextlib.contextmanager
    def watching(self, run: Run, attempts: Attempts) -> Iterator[None]:
        """If a callback raises, the run ends with that."""
        self._task = asyncio.current_task()
        if self._on_output:
            attempts.taps.append(lambda key, data: self._tell(key, self._lines.feed(key, data)))
        if self._on_progress:
            from formup._reports.progress import ProgressTracker

            self._outlook = ProgressTracker(
                run, self._ledger.snapshot, lambda: self._stack.views().durations()
            )
            attempts.taps.append(self._outlook.hear)
        ticker = asyncio.ensure_future(self._tick())
        try:
            yield
            self._report()
        finally:
            ticker.cancel()
            if self._error:
                raise self._error

    async def _tick(self) -> None:
        cost = 0.0
        while self._outlook:
            await asyncio.sleep(max(_PAUSE, min(cost / _SHARE, 2)))
            began = time.thread_time()
            self._report()
            cost = time.thread_time() - began

    def _report(self) -> None:
        if self._outlook and self._on_progress:
            with self._guarded():
                self._on_progress(self._outlook.progress())

    def _tell(self, key: UnitKey, text: str) -> None:
        if text and self._on_output:
            with self._guarded():
                self._on_output(UnitOutput(*key, text))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """These calls come from the event loop, which would only log an error."""
        try:
            yield
        except Exception as error:
            if self._task and not self._error:
                self._error = error
                self._task.cancel()
