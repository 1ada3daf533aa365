"""A run against time: who ran when, which chain decided its length, and who stood idle."""

import time

from msgspec import Struct, structs

from formup._model.errors import InputError
from formup._model.graph import UnitKey
from formup._model.names import natural
from formup._model.records import Waited
from formup._state.views import AttemptView, RunView, Views


class Wait(Struct, frozen=True):
    """A time in which a node stood idle."""

    barrier: str
    start: float
    end: float
    released_by: int  # an attempt


class Span(AttemptView, frozen=True):
    """An attempt. `start` and `end` count from the run's beginning, and lie within the run."""

    host: str
    start: float
    end: float
    waits: list[Wait]  # between the host's last attempt and this one


class Stall(Struct, frozen=True):
    barrier: str
    nodes: int
    seconds: float  # of all these nodes together
    longest: float
    released_by: int  # the attempt that ended the longest wait


class Timeline(Struct, frozen=True):
    stack: str
    run: RunView
    seconds: float
    hosts: list[str]
    spans: list[Span]
    critical_path: list[int]  # attempts
    stalls: list[Stall]  # the costliest first
    planned: dict[str, int]
    problems: list[str]
    rehearsal: bool = False


def timeline(stack: str, views: Views, number: int | None, *, rehearsal: bool = False) -> Timeline:
    runs = {run.run: run for run in views.runs()}
    number = number or views.last_busy_run()
    if number is None and rehearsal:
        raise InputError(f"stack '{stack}' has not been rehearsed", "run 'formup apply --rehearse'")
    if number is None:
        remedy = "apply it first, or add --rehearse for the report of a rehearsal"
        raise InputError(f"stack '{stack}' has not been applied", remedy)
    if number not in runs:
        raise InputError(
            f"there is no run {number}", "'formup history' lists the runs that are kept"
        )
    run = runs[number]
    later = (other.started for other in runs.values() if other.run > number)
    until = run.ended or min(later, default=time.time())
    rows = views.during(number, run.started, until)
    if run.status == "killed":
        # An attempt may be given up long after, and outside any run.
        ends = [a.ended for a, _, _ in rows if a.status != "unknown"]
        moments = [*(a.started for a, _, _ in rows), *ends]
        until = max([run.started, *(moment for moment in moments if moment and moment <= until)])
    spans, causes = _spans(rows, run.started, until)
    notes = views.notes(number)
    return Timeline(
        stack,
        run,
        round(until - run.started, 3),
        sorted({span.host for span in spans}, key=natural),
        spans,
        _critical_path(spans, causes),
        _stalls(spans),
        notes.planned,
        notes.problems,
        rehearsal,
    )


def _spans(
    rows: list[tuple[AttemptView, str, list[Waited]]], since: float, until: float
) -> tuple[list[Span], dict[int, Span]]:
    """With the span that each attempt came after."""

    def within(moment: float | None) -> float:
        return round(min(max(moment or until, since), until) - since, 3)

    spans: list[Span] = []
    causes: dict[int, Span] = {}
    of_unit: dict[UnitKey, Span] = {}
    on_host: dict[str, Span] = {}
    for attempt, host, waited in rows:
        start, previous = within(attempt.started), on_host.get(host)
        free = previous.end if previous else spans[0].start if spans else start
        waits, cause = [], previous
        for each in waited:
            other = of_unit.get((each.task, each.node))
            if other and other.end >= free and other.host != host:
                waits.append(Wait(each.barrier, free, other.end, other.attempt))
                free, cause = other.end, other
        end = within(attempt.ended)
        span = Span(**structs.asdict(attempt), host=host, start=start, end=end, waits=waits)
        if cause:
            causes[span.attempt] = cause
        spans.append(span)
        of_unit[span.task, span.node] = on_host[host] = span
    return spans, causes


def _critical_path(spans: list[Span], causes: dict[int, Span]) -> list[int]:
    path = []
    span = max(spans, key=lambda span: (span.end, span.attempt), default=None)
    while span:
        path.append(span.attempt)
        span = causes.get(span.attempt)
    return path[::-1]


def _stalls(spans: list[Span]) -> list[Stall]:
    held: dict[str, list[tuple[float, int, str]]] = {}
    for span in spans:
        for wait in span.waits:
            idle = round(wait.end - wait.start, 3)
            held.setdefault(wait.barrier, []).append((idle, wait.released_by, span.host))
    stalls = [
        Stall(
            barrier,
            len({host for *_, host in its}),
            round(sum(w[0] for w in its), 3),
            *max(its)[:2],
        )
        for barrier, its in held.items()
    ]
    return sorted(stalls, key=lambda stall: -stall.seconds)
