"""The policy of a rollout: who may go next. It keeps count, and does nothing itself."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from formup._model.names import fold
from formup._model.rollout import Rollout


class Gate:
    def __init__(self, rollout: Rollout, half_done: Iterable[str], absent: Collection[str]) -> None:
        """`absent` nodes will not come in this run.

        A `half_done` node, left so by an earlier run, keeps others out of its place. It has to be
        let in again all the same, since the cluster may have changed around it.
        """
        self.rollout = rollout
        self.holders: set[str] = set()
        self.closed = False
        self._absent = absent
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, dict[str, None]] = {}
        self._unfinished = set(rollout.passages)
        self._members = dict(rollout.pools)
        self._sick: set[str] = set()  # holders that were down when they were let in
        self._failed: set[str] = set()
        self._proven = 0
        self._health: Mapping[str, bool] = {}
        self._half_done = set(half_done)
        self._resumed: set[str] = set()

    @property
    def waiting(self) -> list[str]:
        return [node for pool in self._waiting.values() for node in pool]

    @property
    def has_waiters(self) -> bool:
        return not self.closed and any(self._waiting.values())

    def came_sick(self, node: str) -> bool:
        return node in self._sick

    def to_survey(self) -> list[str]:
        """The members whose health matters now."""
        return [
            n
            for n, pool in self._members.items()
            if self._waiting.get(pool) and n not in self.holders
        ]

    def ask(self, node: str) -> None:
        self._waiting.setdefault(self.rollout.pools[node], {})[node] = None

    def admit(self, health: Mapping[str, bool]) -> list[str]:
        """Let in whoever may go now. A member that is not in `health` is not counted on."""
        self._health = health
        admitted = []
        for pool, waiting in self._waiting.items() if not self.closed else ():
            nodes = []
            for node in self._candidates(pool, waiting):
                self._hold(node)
                nodes.append(node)
            for node in nodes:
                del waiting[node]
            admitted += nodes
        return admitted

    def leave(self, node: str, *, changed: bool) -> None:
        """The node has passed, whether or not it needed a place."""
        self._proven += changed and node in self.holders
        self._free(node)
        self._unfinished.discard(node)
        self._half_done.discard(node)
        if self.rollout.removing:
            del self._members[node]

    def fail(self, node: str) -> bool:
        """Return whether the rollout bears this failure. A canary's it never does."""
        self._failed.add(node)
        self.closed |= len(self._failed) > self.rollout.max_failures
        self.closed |= self._proven < self.rollout.canary
        self._free(node)
        return not self.closed

    def obstacle(self) -> str:
        """Why those who wait cannot go, given that nothing is under way."""
        pool = self.rollout.pools[self.waiting[0]]
        members = self._pool(pool)
        down = [node for node in members if not self._health.get(node)]
        if self.rollout.quorum and (down or not self._half_done):
            healthy = f"{len(members) - len(down)} of {len(members)} members are healthy"
            detail = f" (down: {fold(down)})" if down else ""
            return f"{healthy}{detail}, so a majority would not stay up without another one"
        return (
            f"its window is taken by {fold(self._half_done)}, left half done by an earlier run;"
            " include that in any --limit, or widen the window"
        )

    def _candidates(self, pool: str, waiting: Iterable[str]) -> Iterator[str]:
        """Each is given its place before the next one is judged."""
        if self.rollout.quorum:
            for node in waiting:
                # Taking a member that is down costs nothing, and it may need the others to recover.
                if self._health.get(node) is False and not (self.rollout.removing and self.holders):
                    self._sick.add(node)
                    yield node
        # Half done nodes go first, whatever the order: they are out of service as it is.
        for node in filter(self._half_done.__contains__, waiting if self._half_done else ()):
            alone = node != self._special or not self.holders
            if alone and self._is_fit(node) and self._has_room(pool, reserved=0):
                yield node
        coming = any(n not in self._absent and n not in self._failed for n in self._half_done)
        reserved = sum(self.rollout.pools[node] == pool for node in self._half_done)
        for node in waiting:
            # A resumed node may have been the last canary, with the others passed already.
            if not self._has_room(pool, reserved) or (self._resumed and self._canaries > 0):
                return
            if node not in self._half_done and self._is_fit(node) and self._is_due(node, coming):
                yield node

    @property
    def _canaries(self) -> int:
        return self.rollout.canary - self._proven

    @property
    def _special(self) -> str | None:
        """The node that goes alone."""
        return self.rollout.primary if self.rollout.order else None

    def _is_fit(self, node: str) -> bool:
        return node not in self.holders and (
            not self.rollout.quorum or bool(self._health.get(node))
        )

    def _has_room(self, pool: str, reserved: int) -> bool:
        if 0 < self._canaries <= len(self.holders) or self._special in self.holders:
            return False
        if self._held[pool] + reserved >= self.rollout.windows.get(pool, len(self._members) + 1):
            return False
        if not self.rollout.quorum:
            return True
        members = self._pool(pool)
        healthy = [node for node in members if self._health.get(node) and node not in self.holders]
        if any(self._is_owed_first(node) for node in members):
            return False
        size = len(members) - self.rollout.removing
        return len(healthy) - 1 > size // 2

    def _is_owed_first(self, node: str) -> bool:
        coming = node in self._unfinished and node not in self._absent and node not in self._failed
        return coming and (node in self._sick or self._health.get(node) is False)

    def _is_due(self, node: str, others_first: bool) -> bool:
        primary = self.rollout.primary
        if self.rollout.order == "first" and primary in self._unfinished:
            # A half done node may be waiting for the primary's outputs.
            return node == primary and not self.holders
        if others_first:
            return False
        if self.rollout.order == "last" and node == primary:
            return self._unfinished <= self._failed | {node}
        return True

    def _pool(self, pool: str) -> list[str]:
        return [node for node, its in self._members.items() if its == pool]

    def _hold(self, node: str) -> None:
        self.holders.add(node)
        if node in self._half_done:
            self._half_done.remove(node)
            self._resumed.add(node)
        self._held[self.rollout.pools[node]] += 1

    def _free(self, node: str) -> None:
        if node in self.holders:
            self.holders.remove(node)
            self._held[self.rollout.pools[node]] -= 1
        for marks in (self._sick, self._resumed):
            marks.discard(node)
