"""How long the rest of a run may take, going by earlier ones."""

import math
from collections.abc import Mapping

from msgspec import Struct

from formup._reports.folding import Box


class Left(Struct, frozen=True):
    """What there is still to do of a task."""

    usual: float  # the seconds of one unit
    waiting: int
    ages: list[float]  # of those that run
    width: int | None  # how many may run at once


def seconds_left(boxes: Mapping[str, Box], left: Mapping[str, Left]) -> float:
    """The longest path through the tasks."""
    ends: dict[str, float] = {}
    for name, box in boxes.items():
        ends[name] = max((ends[other] for other in box.after), default=0)
        if not (its := left.get(name)):
            continue
        rests = [max(0, its.usual - age) for age in its.ages]
        if its.width is None or its.width >= its.waiting + len(rests):
            ends[name] = max([ends[name] + its.usual * bool(its.waiting), *rests])
        else:
            ends[name] += math.ceil(its.waiting / its.width) * its.usual + max(rests, default=0)
    return max(ends.values(), default=0)
