"""Estimates how long the rest of a run will take, going by earlier runs."""

import math
from collections.abc import Mapping

from msgspec import Struct

from formup._reports.folding import FoldedTask


class RemainingWork(Struct, frozen=True):
    """What there is still to do of a task."""

    usual: float  # the seconds of one unit
    waiting: int
    ages: list[float]  # the seconds that each running unit has taken so far
    width: int | None  # how many units may run at once


def seconds_left(tasks: Mapping[str, FoldedTask], left: Mapping[str, RemainingWork]) -> float:
    """Return the length of the longest path through the work that is left. `tasks` must be in
    order, each after those that it waits for.
    """
    ends: dict[str, float] = {}
    for name, task in tasks.items():
        ends[name] = max((ends[other] for other in task.after), default=0)
        if not (work := left.get(name)):
            continue
        running = [max(0, work.usual - age) for age in work.ages]
        if work.width is None or work.width >= work.waiting + len(running):
            ends[name] = max([ends[name] + (work.usual if work.waiting else 0), *running])
        else:
            ends[name] += math.ceil(work.waiting / work.width) * work.usual + max(
                running, default=0
            )
    return max(ends.values(), default=0)
