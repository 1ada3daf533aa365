"""How a run is going, and whether it may start more."""

from formup._engine.decide import settling
from formup._model.errors import NodeError
from formup._model.events import (
    Listener,
    NodeFailed,
    RunFinished,
    RunStatus,
    Stopped,
    UnitFinished,
    UnitStatus,
)
from formup._model.graph import UnitKey
from formup._model.records import UnitRecord


class RunState:
    def __init__(self, listener: Listener, *, keep_going: bool) -> None:
        self._listener = listener
        self._keep_going = keep_going
        self._units: dict[UnitKey, UnitStatus] = {}
        self.unreachable: set[str] = set()
        self.unchanged = self.not_started = 0
        self.forgotten = 0  # removed without a teardown, or adopted
        self.failing = self.interrupted = self.declined = False
        self.outdated = False  # the plan rests on something that is no longer so
        self._stopped = False

    def may_start(self) -> bool:
        return not (self.interrupted or self.declined or self.outdated or self._stopped)

    @property
    def complete(self) -> bool:
        return not (self.failing or self.interrupted or self.declined or self.outdated)

    def has(self, key: UnitKey) -> bool:
        return key in self._units

    def ended(self) -> frozenset[UnitKey]:
        return frozenset(key for key, status in self._units.items() if status != "detached")

    def fail(self, *, borne: bool = False) -> None:
        """The run will end as failed. A failure that a rollout bears does not stop it."""
        self.failing = True
        self._stopped |= not (borne or self._keep_going)

    def stop(self, why: Stopped) -> None:
        self.fail()
        self._listener(why)

    def record(self, result: UnitFinished, host: str) -> None:
        self._units[result.task, result.node] = result.status
        if result.status == "detached":
            self.unreachable.add(host)
        self._listener(result)

    def hold(self, key: UnitKey, reason: str, record: UnitRecord | None) -> None:
        """Count a unit that may not run as failed, without showing a failure twice."""
        if key not in self._units:
            remedy = settling(key, record.spec if record else None)
            status: UnitStatus = "failed" if record and record.status == "failed" else "unknown"
            self.record(UnitFinished(*key, status, message=reason, remedy=remedy), key[1])

    def lose(self, node: str, error: NodeError) -> None:
        if node not in self.unreachable:
            self.unreachable.add(node)
            self._listener(NodeFailed(node, str(error), error.remedy))

    def summary(self, detached: int, seconds: float) -> RunFinished:
        statuses = list(self._units.values())
        status: RunStatus = "done"
        if not self.complete:
            status = "interrupted" if self.interrupted else "failed" if self.failing else "declined"
        return RunFinished(
            status,
            done=statuses.count("done") + self.forgotten,
            failed=statuses.count("failed") + statuses.count("unknown"),
            unchanged=self.unchanged,
            not_started=self.not_started,
            detached=detached,
            seconds=round(seconds, 3),
        )
