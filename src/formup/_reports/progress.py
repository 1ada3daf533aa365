"""Where a run stands just now. Asking costs by its tasks and running units, not by all units."""

import asyncio
import functools
from collections.abc import Callable, Mapping

from msgspec import Struct

from formup._engine.plan import Plan
from formup._engine.run import Run
from formup._engine.walk import Walk
from formup._model.events import Event, UnitFinished, UnitStarted
from formup._model.graph import Barrier, Expansion, Key, TaskRecord, UnitKey, vertex_key
from formup._model.logs import last_line
from formup._model.records import Snapshot
from formup._reports.estimate import Left, seconds_left
from formup._reports.folding import Box, folded

_KEPT_BYTES = 1024


class RunningUnit(Struct, frozen=True):
    node: str
    seconds: float
    output: str  # its last line


class TaskProgress(Struct, frozen=True):
    task: str
    done: int
    failed: int
    running: list[RunningUnit]  # the oldest first
    waiting: int
    waits_for: str  # in the case of the last that waits


class Progress(Struct, frozen=True):
    tasks: list[TaskProgress]
    seconds: float
    seconds_left: float | None


class _Row(Struct):
    task: str  # one of those that it stands for
    done: int = 0
    failed: int = 0
    waiting: dict[UnitKey, None] = {}
    running: dict[UnitKey, float] = {}
    took: float = 0.0  # those that are done, together


class ProgressTracker:
    def __init__(
        self,
        run: Run,
        snapshot: Snapshot,
        durations: Callable[[], Mapping[tuple[str, bool], float]],
    ) -> None:
        """`durations` gives the usual seconds by task, and by whether it is its teardown."""
        self._run = run
        self._snapshot = snapshot
        self._durations = functools.cache(durations)
        self._now = asyncio.get_running_loop().time
        self._began = self._now()
        self._rows: dict[str, _Row] = {}
        self._row_of: dict[Key, _Row] = {}
        self._tails: dict[UnitKey, bytes] = {}
        self._started: set[UnitKey] = set()
        self._plan: Plan | None = None
        self._boxes: dict[str, Box] | None = None
        self._passed: tuple[Walk | None, int] = (None, 0)

    def see(self, event: Event) -> None:
        if not isinstance(event, UnitStarted | UnitFinished):
            return
        self._follow_plan()
        key = (event.task, event.node)
        row = self._row_of.get(key) or self._row(key, getattr(event, "action", ""))
        row.waiting.pop(key, None)
        self._started.add(key)
        if isinstance(event, UnitStarted):
            row.running[key] = self._now()
            return
        row.running.pop(key, None)
        self._tails.pop(key, None)
        if event.status == "done":
            row.done += 1
            row.took += event.seconds
        else:
            row.failed += 1

    def hear(self, key: UnitKey, data: bytes) -> None:
        self._tails[key] = (self._tails.get(key, b"") + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def progress(self) -> Progress:
        self._follow_plan()
        walk, now = self._follow_walk(), self._now()
        self._drop_void(walk)
        tasks = [
            TaskProgress(
                name,
                row.done,
                row.failed,
                [
                    RunningUnit(key[1], now - since, last_line(self._tails.get(key, b"")))
                    for key, since in row.running.items()
                ],
                len(row.waiting),
                self._obstacle(walk, next(reversed(row.waiting))) if row.waiting else "",
            )
            for name, row in self._rows.items()
        ]
        return Progress(tasks, now - self._began, self._estimate(now))

    def _row(self, key: UnitKey, action: str) -> _Row:
        name = self._run.plan.shown_as(key[0], action)
        self._row_of[key] = row = self._rows.get(name) or self._rows.setdefault(name, _Row(key[0]))
        return row

    def _follow_plan(self) -> None:
        if self._plan is not self._run.plan:
            self._plan, self._boxes = self._run.plan, None
            for row in self._rows.values():
                row.waiting.clear()
            for key, decision in self._plan.units.items():
                if key not in self._started:
                    self._row(key, decision.action).waiting[key] = None

    def _follow_walk(self) -> Walk | None:
        """A unit that turns out to have nothing to do gives no event."""
        walk = self._run.execution.walk if self._run.execution else None
        if walk:
            for key in walk.passed[self._passed[1] if self._passed[0] is walk else 0 :]:
                if isinstance(key, tuple) and key in self._row_of:
                    self._row_of[key].waiting.pop(key, None)
            self._passed = (walk, len(walk.passed))
        return walk

    def _drop_void(self, walk: Walk | None) -> None:
        """An attempt that turns out never to have started gives no event for its end."""
        for row in self._rows.values():
            for key in [key for key in row.running if key not in self._snapshot.open_attempts]:
                del row.running[key]
                self._tails.pop(key, None)
                self._started.discard(key)
                if key in self._run.plan.units and not (walk and walk.is_done(key)):
                    self._row(key, self._run.plan.units[key].action).waiting[key] = None

    def _obstacle(self, walk: Walk | None, key: UnitKey) -> str:
        if walk is None:
            return "the nodes to answer"
        vertex = walk.vertex(vertex_key(key))
        if vertex is None:
            return "its machines to be made"
        blocker, is_own = walk.blocker(vertex.key), True
        if blocker is None:
            rollout = getattr(vertex, "rollout", None)
            return "a turn in the rollout" if rollout else "the node to be free"
        while blocker:
            if isinstance(blocker, Barrier) and blocker.label:
                return blocker.label
            its = blocker.placeholder if isinstance(blocker, Expansion) else blocker.key
            is_own &= isinstance(its, tuple) and its[1] == key[1]
            if its in self._row_of:
                return (
                    self._run.plan.blueprint.conventions.family(its[0])
                    + " on the same node" * is_own
                )
            blocker = walk.blocker(blocker.key)
        return "the node to be free"

    def _estimate(self, now: float) -> float | None:
        plan, left = self._run.plan, {}
        for name, row in self._rows.items():
            if not (row.waiting or row.running):
                continue
            is_teardown = name == plan.shown_as(row.task, "delete")
            usual = self._durations().get((row.task, is_teardown), row.done and row.took / row.done)
            if not usual:
                return None
            record = plan.blueprint.tasks.get(row.task) or TaskRecord(0, 0)
            width = record.window and record.window * (len(set(record.pools.values())) or 1)
            ages = [now - since for since in row.running.values()]
            left[name] = Left(usual, len(row.waiting), ages, width)
        if self._boxes is None:
            self._boxes = folded(plan, plan.units)
        return seconds_left(self._boxes, left)
