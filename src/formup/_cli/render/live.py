"""Draws where a run stands, in the last lines of a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from formup._cli import terminal
from formup._cli.terminal import Segment, duration

if TYPE_CHECKING:
    from formup import Progress, TaskProgress

Line = list[Segment]

_MOST_LINES = 22
_MOST_WAITING = 5
_MOST_UNITS = 8  # of one task


def frame(progress: "Progress", columns: int, rows: int) -> list[Line]:
    """Tasks that run come first, then their units, then those that wait."""
    room = max(1, min(_MOST_LINES, rows - 1)) - 1
    running = [task for task in progress.tasks if task.running]
    waiting = [task for task in progress.tasks if task.waiting and not task.running]
    for_waiting = min(len(waiting), _MOST_WAITING, max(room // 4, room - 2 * len(running)))
    running, more_running = _cut(running, room - for_waiting)
    waiting, more_waiting = _cut(waiting, for_waiting)
    spare = room - for_waiting - len(running) - bool(more_running)
    width = min(columns * 2 // 5, max((len(task.task) for task in running + waiting), default=0))
    lines: list[Line] = []
    for index, task in enumerate(running):
        share = min(_MOST_UNITS, -(-spare // (len(running) - index)))
        below = list(_details(task, share, columns))
        lines += [_bar(task, width, columns), *below]
        spare -= len(below)
    if more_running:
        lines.append([(f"and {more_running:,} more tasks that run", "dim")])
    for task in waiting:
        lines.append([_name(task.task, width), (f"  {_waits(task)}", "dim")])
    if more_waiting:
        lines.append([(f"and {more_waiting:,} more tasks that wait", "dim")])
    return [*lines[:room], _total(progress)]


def _cut(tasks: "list[TaskProgress]", room: int) -> "tuple[list[TaskProgress], int]":
    """Those that fit, with a line left to count the others."""
    shown = tasks if len(tasks) <= room else tasks[: max(0, room - 1)]
    return shown, (len(tasks) - len(shown)) * (room > 0)


def _name(name: str, width: int) -> str:
    """The end of a path says more than its start."""
    return name.ljust(width) if len(name) <= width else f"..{name[len(name) - width + 2 :]}"


def _bar(task: "TaskProgress", width: int, columns: int) -> Line:
    total = task.done + task.failed + len(task.running) + task.waiting
    cells = max(5, min(30, columns - width - 38))
    ended = cells * (task.done + task.failed) // total
    failed = min(ended, -(-cells * task.failed // total))
    busy = min(cells - ended, -(-cells * len(task.running) // total))
    full, active, empty = "█▒·" if terminal.has_unicode() else "#>."
    return [
        (_name(task.task, width), "bold"),
        "  ",
        (full * (ended - failed), "green"),
        (full * failed, "red"),
        (active * busy, "cyan"),
        (empty * (cells - ended - busy), "dim"),
        f"  {task.done:,}/{total:,}",
        (f", {task.failed:,} failed" * bool(task.failed), "red"),
        (f", {len(task.running):,} running", "dim"),
    ]


def _details(task: "TaskProgress", room: int, columns: int) -> Iterator[Line]:
    """The units that have run longest, since one of them is what the run waits for."""
    has_footer = room > 1 and (task.waiting or len(task.running) > room)
    shown = task.running[: room - bool(has_footer)]
    width = min(columns // 3, max((len(unit.node) for unit in shown), default=0))
    for unit in shown:
        yield [
            f"  {_name(unit.node, width)} ",
            (f"{duration(unit.seconds):>6}  ", "cyan"),
            (unit.output, "dim"),
        ]
    if has_footer:
        more = len(task.running) - len(shown)
        words = [f"{more:,} more running" * bool(more), _waits(task) * bool(task.waiting)]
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
        (f", {failed:,} failed" * bool(failed), "red"),
        f" in {duration(progress.seconds)}",
        estimate,
    ]


def _roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))}s" if seconds < 55 else f"{round(seconds / 60)}m"
