"""Shows a run as it goes."""

import time

import msgspec

from formup import (
    Event,
    NodeFailed,
    Notice,
    PlanReport,
    RunFinished,
    Stopped,
    UnitFinished,
    UnitStarted,
)
from formup._cli import terminal
from formup._cli.terminal import Segment, count, duration, err
from formup._model.names import fold

_NOTICEABLE_SECONDS = 0.5


class Progress:
    """A failure is shown in full when it happens. Equal ones on other nodes get a line each."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._seen: dict[tuple[str, ...], str] = {}
        self._unreached: list[str] = []
        self._running: dict[tuple[str, str], UnitStarted] = {}

    def __call__(self, event: Event) -> None:
        if self._as_json:
            kind = {"event": "plan"} if isinstance(event, PlanReport) else {}
            now = {"time": round(time.time(), 3)}
            terminal.out_json(kind | msgspec.to_builtins(event) | now, indent=None)
        started = None
        if isinstance(event, UnitFinished):
            started = self._running.pop((event.task, event.node), None)
        match event:
            case UnitStarted() if not self._as_json:
                self._started(event)
            case UnitFinished(status="done") if not self._as_json:
                result = "done" if event.changed else "done, nothing to change"
                result = "torn down" if started and started.action == "delete" else result
                seconds: Segment = (f" ({duration(event.seconds)})", "dim")
                remark: Segment = (f"; {event.message}", "yellow") if event.message else ""
                _line(f"{event.task} on {event.node}: ", (result, "green"), seconds, remark)
            case UnitFinished() if event.status != "done":
                self._unit_failed(event)
            case NodeFailed():
                self._node_failed(event)
            case Stopped():
                _line((event.message, "red"))
            case Notice():
                _line((f"{event.node}: {event.message}" if event.node else event.message, "yellow"))
            case RunFinished():
                self._finished(event)

    def _started(self, event: UnitStarted) -> None:
        """Only a unit that takes a while gets a line for its start."""
        import asyncio

        def announce() -> None:
            if self._running.get((event.task, event.node)) is event:
                verb = "tearing down" if event.action == "delete" else "running"
                _line((f"{event.task} on {event.node}: {verb} ({event.reason})", "dim"))

        self._running[event.task, event.node] = event
        asyncio.get_running_loop().call_later(_NOTICEABLE_SECONDS, announce)

    def _unit_failed(self, event: UnitFinished) -> None:
        words = {"failed": "FAILED", "unknown": "result UNKNOWN", "detached": "LOST from sight"}
        _line((f"{event.task} on {event.node}: {words[event.status]}: {event.message}", "red"))
        first = self._seen.setdefault((event.task, event.message, event.output), event.node)
        if first != event.node:
            if event.output:
                err((f"    (the same output as on {first})", "dim"))
            return
        for line in event.output.split("\n") if event.output else ():
            # What a progress bar left on the line is what a terminal would show.
            err(("    | ", "dim"), line.rstrip("\r").rpartition("\r")[2][-1000:])
        if event.remedy:
            err(("    remedy: ", "cyan"), event.remedy)

    def _node_failed(self, event: NodeFailed) -> None:
        self._unreached.append(event.node)
        _line((f"{event.node}: cannot be used: {event.message}", "red"))
        kind = (event.remedy.replace(event.node, ""),)
        if event.remedy and self._seen.setdefault(kind, event.node) == event.node:
            err(("    remedy: ", "cyan"), event.remedy)

    def _finished(self, event: RunFinished) -> None:
        if event.status == "declined":
            err("No task was run.")
            return
        heading = {"done": "Done", "failed": "Failed", "interrupted": "Interrupted"}[event.status]
        text = f"{heading} in {duration(event.seconds)}: {tallied(event)}."
        err((text, "green" if event.status == "done" else "red"))
        if self._unreached:
            err(f"Out of reach: {fold(self._unreached)}.")
        if event.detached:
            err(f"{count(event.detached, 'unit')} may still be running, and will not start twice.")


def tallied(summary: RunFinished) -> str:
    counts = {
        "done": summary.done,
        "failed": summary.failed,
        "detached": summary.detached,
        "not started": summary.not_started,
        "unchanged": summary.unchanged,
    }
    return ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or "nothing ran"


def _line(*segments: Segment) -> None:
    err((time.strftime("%H:%M:%S "), "dim"), *segments)
