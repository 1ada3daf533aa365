"""Carries out a command that runs units, on the real nodes or on stand-ins."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from formup._engine.removal.endings import Ending
from formup._model.events import UnitOutput
from formup._model.values import Value
from formup._reports.plan import PlanReport
from formup._stack import procedures, queries
from formup._stack.apply import apply
from formup._stack.arguments import checked_callback
from formup._stack.callbacks import Callbacks
from formup._stack.project import Project
from formup._stack.request import RunRequest
from formup._stack.results import Event, Result, ResultCollector
from formup._stack.rollback import restored
from formup._stack.venue import Venue

if TYPE_CHECKING:
    from formup._reports.progress import Progress
    from formup._stack.saved_plan import SavedPlan


def with_hooks(
    callbacks: Callbacks,
    approve: Callable[[PlanReport], bool] | None,
    confirm: Callable[[Ending], bool] | None,
    on_output: Callable[[UnitOutput], object] | None,
    on_progress: "Callable[[Progress], object] | None",
) -> Callbacks:
    """Return callbacks with a program's own. Each plan goes to the listener before `approve`."""

    def show_and_approve(report: PlanReport) -> bool:
        cast(Callable[[Event], None], callbacks.listener)(report)
        return approve is None or checked_callback("approve", approve)(report)

    return replace(
        callbacks,
        approve=show_and_approve,
        confirm=confirm and checked_callback("confirm", confirm),
        on_output=on_output and checked_callback("on_output", on_output),
        on_progress=on_progress and checked_callback("on_progress", on_progress),
    )


def change(
    project: Project,
    venue: Venue,
    request: RunRequest,
    callbacks: Callbacks,
    to: int | None,
    saved: "SavedPlan | None",
) -> Result:
    """Apply, destroy, roll back to the run `to`, or call a procedure. Raises RunError."""
    command, listener = request.command, callbacks.listener
    with contextlib.ExitStack() as held:
        held.enter_context(venue.turn(project, command, callbacks, wait=request.options["wait"]))
        if command == "rollback":
            project = held.enter_context(restored(project, to, listener))
        elif command == "do":
            procedures.prepare(project, request)
        changed_files = held.enter_context(venue.nodes_up(project, request, callbacks))
        collector = ResultCollector(listener, changed_files)
        callbacks = replace(callbacks, listener=collector)
        if command != "do":
            finished = apply(project, request, callbacks, saved)
            is_done = finished.status == "done"
            shown = queries.outputs(project.workspace, (), show_secrets=False) if is_done else {}
            return collector.result(finished, command, shown)
        outputs: dict[str, Value] = {}
        finished = procedures.do(project, request, callbacks, outputs)
        shown = {
            n: each.data if request.shows_secrets else each.shown for n, each in outputs.items()
        }
        return collector.result(finished, command, shown)
