"""Narrates a run's events as they come."""

import re
import time
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from formup import (
    Command,
    Event,
    FilesChanged,
    NodeFailed,
    Notice,
    PlanReport,
    RunFinished,
    Stopped,
    UnitFinished,
    UnitOutput,
    UnitStarted,
)
from formup._cli import terminal
from formup._cli.render.diagnostics import remedy_of
from formup._cli.render.files import show_files
from formup._cli.terminal import Printer, Segment, count, duration, err
from formup._model.events import unit_name
from formup._model.names import fold

if TYPE_CHECKING:
    from formup import Progress

_NOTICEABLE_SECONDS = 0.5
_MOST_TOLD = 60  # With more units, a terminal gets a line for each task.


class Narrator:
    """Prints a run's events: as lines for people, and with `as_json` as JSON too.

    A failure is shown in full when it happens. Equal ones on other nodes get a line each, without
    the output and the advice. `is_live` tells whether the terminal has a live view, for which
    `progress` is to be called.
    """

    def __init__(
        self,
        *,
        as_json: bool = False,
        quiet: bool = False,
        verbose: bool = False,
        nodes_end: bool = False,
    ) -> None:
        """`nodes_end` says that the nodes are stand-ins, which end with the run."""
        self._nodes_end = nodes_end
        self._as_json = as_json
        self._quiet = quiet
        self._verbose = verbose
        self.is_live = terminal.can_pin() and not (as_json or quiet)
        self._tells_units = not (as_json or quiet)
        self._told_tasks: set[str] = set()
        self._first_node: dict[tuple[str, str, str], str] = {}  # of each way a task has failed
        self._advised: set[str] = set()  # remedies and commands, without their node's name
        self._unreached: list[str] = []
        self._running: dict[tuple[str, str], UnitStarted] = {}
        self._unannounced: deque[tuple[float, UnitStarted]] = deque()
        self._files: list[FilesChanged] = []
        self._not_rehearsed: dict[tuple[str, str], list[str]] = {}  # nodes, by task and what

    def __call__(self, event: Event) -> None:
        if self._as_json:
            _print_json(event)
        match event:
            case PlanReport() if self.is_live and not self._verbose:
                self._tells_units = len(event.units) <= _MOST_TOLD
            case UnitStarted() if self._tells_units:
                self._started(event)
            case UnitFinished():
                self._unit_ended(event)
            case NodeFailed():
                self._node_failed(event)
            case Stopped():
                _line((event.message, "red"))
                _show_remedy(remedy_of(event.remedy, event.commands))
            case Notice():
                _line((f"{event.node}: {event.message}" if event.node else event.message, "yellow"))
                _show_remedy(remedy_of("", event.commands))
            case FilesChanged() if not (self._as_json or self._quiet):
                self._files.append(event)
            case RunFinished():
                self._finished(event)

    def output(self, event: UnitOutput) -> None:
        """Print a piece of a unit's output."""
        if self._as_json:
            _print_json(event)
        else:
            show_output(event, _line)

    def progress(self, progress: "Progress") -> None:
        """Draw the live view. Where units get no lines, each task that has ended gets one."""
        from formup._cli.render import live

        if not self._tells_units:
            for task in progress.tasks:
                has_ended = task.done and not (task.running or task.waiting)
                if has_ended and task.task not in self._told_tasks:
                    self._told_tasks.add(task.task)
                    done: Segment = (f"{task.done:,} done", "green")
                    _line(f"{task.task}: ", done, live.failures(task.failed))
        live.draw(progress)

    def _unit_ended(self, event: UnitFinished) -> None:
        started = self._running.pop((event.task, event.node), None)
        if event.not_rehearsed:
            self._not_rehearsed.setdefault((event.task, event.not_rehearsed), []).append(event.node)
        if event.status != "done":
            self._unit_failed(event)
        elif self._tells_units or (event.message and self.is_live):
            result = "done" if event.changed else "done, nothing to change"
            result = "torn down" if started and started.action == "delete" else result
            seconds: Segment = (f" ({duration(event.seconds)})", "dim")
            remark: Segment = (f"; {event.message}", "yellow") if event.message else ""
            _line(f"{_name(event)}: ", (result, "green"), seconds, remark)

    def _started(self, event: UnitStarted) -> None:
        """Note that a unit runs. Without a live view, it is announced if it takes a while."""
        self._running[event.task, event.node] = event
        if not self.is_live:
            self._unannounced.append((time.monotonic() + _NOTICEABLE_SECONDS, event))
            if len(self._unannounced) == 1:
                self._announce()

    def _announce(self) -> None:
        """Print a line for each unit that is due and still runs. One timer serves all units."""
        import asyncio

        now = time.monotonic()
        while self._unannounced and self._unannounced[0][0] <= now:
            event = self._unannounced.popleft()[1]
            if self._running.get((event.task, event.node)) is event:
                verb = "tearing down" if event.action == "delete" else "running"
                _line((f"{_name(event)}: {verb} ({event.reason})", "dim"))
        if self._unannounced:
            asyncio.get_running_loop().call_later(self._unannounced[0][0] - now, self._announce)

    def _unit_failed(self, event: UnitFinished) -> None:
        words = {"failed": "FAILED", "unknown": "result UNKNOWN", "detached": "LOST from sight"}
        _line((f"{_name(event)}: {words[event.status]}: {event.message}", "red"))
        first = self._first_node.setdefault((event.task, event.message, event.output), event.node)
        if first == event.node:
            for line in _visible_lines(event.output):
                err(("    | ", "dim"), line[-1000:])
            _show_remedy(remedy_of(event.remedy, self._new_commands(event)))
        elif event.output:
            err((f"    (the same output as on {first})", "dim"))

    def _node_failed(self, event: NodeFailed) -> None:
        self._unreached.append(event.node)
        _line((f"{event.node}: cannot be used: {event.message}", "red"))
        remedy = event.remedy if self._is_new(event.remedy, event.node) else ""
        _show_remedy(remedy_of(remedy, self._new_commands(event)))

    def _new_commands(self, event: NodeFailed | UnitFinished) -> list[Command]:
        return [command for command in event.commands if self._is_new(str(command), event.node)]

    def _is_new(self, advice: str, node: str) -> bool:
        """Note a piece of advice, and return whether no other node has been given its like."""
        general = re.sub(rf"(?<![\w-]){re.escape(node)}(?![\w-])", "", advice)
        is_new = general not in self._advised
        self._advised.add(general)
        return is_new

    def _finished(self, event: RunFinished) -> None:
        terminal.pin(())
        if event.status == "declined":
            err("No task was run.")
            return
        show_files(self._files, verbose=self._verbose)
        if self._not_rehearsed:
            err(("Not rehearsed:", "yellow"))
        for (task, what), nodes in self._not_rehearsed.items():
            err(f"  {task} on {fold(nodes)}: {what}")
        heading = {"done": "Done", "failed": "Failed", "interrupted": "Interrupted"}[event.status]
        if event.status == "done" and event.not_started:
            heading = "Unfinished"
        text = f"{heading} in {duration(event.seconds)}: {unit_counts(event)}."
        err((text, "green" if heading == "Done" else "red"))
        if self._unreached:
            err(f"Out of reach: {fold(self._unreached)}.")
        if event.detached and not self._nodes_end:
            err(f"{count(event.detached, 'unit')} may still be running, and will not start twice.")


def show_output(event: UnitOutput, say: Printer) -> None:
    """Print each line of a piece of output, behind the name of its unit."""
    for line in _visible_lines(event.text.removesuffix("\n")) or [""]:
        say((f"{event.task} on {event.node} | ", "dim"), line)


def _name(event: UnitStarted | UnitFinished) -> str:
    return unit_name(event.task, event.node, event.at)


def _visible_lines(output: str) -> list[str]:
    """Split output into lines. Of a progress bar's, only what a terminal would show is left."""
    lines = output.split("\n") if output else []
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


def _show_remedy(remedy: str) -> None:
    if remedy:
        err(("    remedy: ", "cyan"), remedy)


def _print_json(event: Event | UnitOutput) -> None:
    kind = {"event": "plan"} if isinstance(event, PlanReport) else {}
    now = {"time": round(time.time(), 3)}
    fields = msgspec.to_builtins(event)
    if isinstance(event, NodeFailed | Notice | Stopped | UnitFinished):
        fields["remedy"] = remedy_of(fields.get("remedy", ""), event.commands)
        del fields["commands"]
    terminal.out_json(kind | fields | now, indent=None)


def unit_counts(summary: RunFinished) -> str:
    """Return how a run's units have ended, as in `3 done, 1 failed`."""
    counts = {
        "done": summary.done,
        "failed": summary.failed,
        "detached": summary.detached,
        "not started": summary.not_started,
        "unchanged": summary.unchanged,
    }
    return ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or "nothing ran"


def _line(*segments: Segment) -> None:
    """Print a line behind the time of day."""
    err((time.strftime("%H:%M:%S "), "dim"), *segments)
