"""Draws the live view: where a run stands, in the last lines of a terminal."""

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len

from formup._cli import terminal
from formup._cli.render.layout import cropped, fitted
from formup._cli.terminal import Line, Segment, duration

if TYPE_CHECKING:
    from formup import Progress, TaskProgress

_MOST_LINES = 22
_MOST_WAITING = 5
_MOST_UNITS = 8  # of one task


def draw(progress: "Progress") -> None:
    """Replace the live view in the terminal with one of this progress."""
    columns, rows = terminal.size()
    lines = cropped(frame(progress, columns, rows), columns - 1, sys.stderr)
    terminal.pin(lines if progress.tasks else ())


def frame(progress: "Progress", columns: int, rows: int) -> list[Line]:
    """Return the lines of the live view, fewer than `rows`, with a total as the last.

    Where room is short, tasks that run have the first claim to it, then their units, then the tasks
    that wait.
    """
    room = max(1, min(_MOST_LINES, rows - 1)) - 1
    running = [task for task in progress.tasks if task.running]
    waiting = [task for task in progress.tasks if task.waiting and not task.running]
    for_waiting = min(len(waiting), _MOST_WAITING, max(room // 4, room - 2 * len(running)))
    running, more_running = _cut(running, room - for_waiting)
    waiting, more_waiting = _cut(waiting, for_waiting)
    spare = room - for_waiting - len(running) - (1 if more_running else 0)
    widest = max((cell_len(task.task) for task in running + waiting), default=0)
    width = min(columns * 2 // 5, widest)
    lines: list[Line] = []
    for index, task in enumerate(running):
        share = min(_MOST_UNITS, math.ceil(spare / (len(running) - index)))
        below = list(_details(task, share, columns))
        lines += [_bar(task, width, columns), *below]
        spare -= len(below)
    if more_running:
        lines.append([(f"and {more_running:,} more tasks that run", "dim")])
    for task in waiting:
        lines.append([fitted(task.task, width), (f"  {_waits(task)}", "dim")])
    if more_waiting:
        lines.append([(f"and {more_waiting:,} more tasks that wait", "dim")])
    return [*lines[:room], _total(progress)]


def _cut(tasks: "list[TaskProgress]", room: int) -> "tuple[list[TaskProgress], int]":
    """Return the tasks that fit, and the number of the others, for which a line is left."""
    if room <= 0:
        return [], 0
    shown = tasks if len(tasks) <= room else tasks[: room - 1]
    return shown, len(tasks) - len(shown)


def _bar(task: "TaskProgress", width: int, columns: int) -> Line:
    """Return a running task's line: its name in `width` columns, its bar and its counts."""
    total = task.done + task.failed + len(task.running) + task.waiting
    cells = max(5, min(30, columns - width - 38))
    ended = cells * (task.done + task.failed) // total
    failed = min(ended, math.ceil(cells * task.failed / total))
    busy = min(cells - ended, math.ceil(cells * len(task.running) / total))
    full, active, empty = "█▒·" if terminal.has_unicode() else "#>."
    return [
        (fitted(task.task, width), "bold"),
        "  ",
        (full * (ended - failed), "green"),
        (full * failed, "red"),
        (active * busy, "cyan"),
        (empty * (cells - ended - busy), "dim"),
        f"  {task.done:,}/{total:,}",
        failures(task.failed),
        (f", {len(task.running):,} running", "dim"),
    ]


def _details(task: "TaskProgress", room: int, columns: int) -> Iterator[Line]:
    """Yield up to `room` lines on a task's units.

    Those that have run longest are shown, since one of them is what the run waits for.
    """
    has_footer = room > 1 and (task.waiting or len(task.running) > room)
    shown = task.running[: room - 1 if has_footer else room]
    width = min(columns // 3, max((cell_len(unit.node) for unit in shown), default=0))
    for unit in shown:
        yield [
            f"  {fitted(unit.node, width)} ",
            (f"{duration(unit.seconds):>6}  ", "cyan"),
            (unit.output, "dim"),
        ]
    if has_footer:
        more = len(task.running) - len(shown)
        words = [f"{more:,} more running" if more else "", _waits(task) if task.waiting else ""]
        yield [(f"  {'; '.join(filter(None, words))}", "dim")]


def _waits(task: "TaskProgress") -> str:
    return f"{task.waiting:,} {'waits' if task.waiting == 1 else 'wait'} for {task.waits_for}"


def _total(progress: "Progress") -> Line:
    done = sum(task.done for task in progress.tasks)
    failed = sum(task.failed for task in progress.tasks)
    total = done + failed + sum(len(task.running) + task.waiting for task in progress.tasks)
    left = progress.seconds_left
    estimate = f", about {_roughly(left)} left" if left else ""
    return [
        (f"{done:,} of {total:,} done", "bold"),
        failures(failed),
        f" in {duration(progress.seconds)}",
        estimate,
    ]


def failures(number: int) -> Segment:
    """Return what follows a count of done units if some have failed."""
    return (f", {number:,} failed", "red") if number else ""


def _roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))}s" if seconds < 55 else f"{round(seconds / 60)}m"
