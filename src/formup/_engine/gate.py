"""The policy of a rollout: who may go next. It keeps count, and does nothing itself."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from formup._engine.quorum import Condition, Quorum
from formup._model.names import fold, target_of
from formup._model.rollout import Rollout


class Gate:
    def __init__(self, rollout: Rollout, half_done: Iterable[str], absent: Collection[str]) -> None:
        """`absent` nodes will not come in this run, and nobody waits for them to pass.

        A `half_done` node, left so by an earlier run, keeps others out of its place. It has to be
        let in again all the same, since the cluster may have changed around it.
        """
        self.rollout = rollout
        self.holders: set[str] = set()
        self.closed = False
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, dict[str, None]] = {}
        self._coming = {node for node in rollout.passages if node not in absent}
        self._failed: set[str] = set()
        self._proven = 0
        self._half_done = set(half_done)
        self._resumed: set[str] = set()
        self._quorum = Quorum(rollout) if rollout.quorum else None

    @property
    def waiting(self) -> list[str]:
        return [node for pool in self._waiting.values() for node in pool]

    @property
    def has_waiters(self) -> bool:
        return not self.closed and any(self._waiting.values())

    def is_coming(self, node: str) -> bool:
        """Whether it has yet to pass or to fail in this run."""
        return node in self._coming

    def needs_login(self, node: str, *, changed: bool) -> bool:
        """Whether the node has yet to show that this change does not lock the operator out."""
        is_touched = changed or node in self._half_done or node in self._resumed
        is_early = self._proven < max(1, self.rollout.canary)
        return is_touched and is_early and node in self._coming and not self.rollout.removing

    def to_survey(self) -> list[str]:
        """The members whose health matters now."""
        pools = (pool for pool, waiting in self._waiting.items() if waiting)
        members = (n for pool in pools for n in self._quorum.members(pool)) if self._quorum else ()
        return [node for node in members if node not in self.holders]

    def overdue(self) -> set[str]:
        """Those that are to go before the waiting ones, and that the graph has not let come."""
        urgent = self._quorum.urgent(self._coming) if self._quorum else set()
        return (self._half_done | urgent) - set(self.waiting) - self.holders

    def ask(self, node: str) -> None:
        self._waiting.setdefault(self.rollout.pools[node], {})[node] = None

    def admit(
        self, conditions: Mapping[str, Condition], lenders: Mapping[str, Collection[str]]
    ) -> list[str]:
        """Let in whoever may go now. A member that is not in `conditions` is not counted on.

        `lenders` maps a waiting node to the overdue ones that cannot come until it has passed.
        """
        if self._quorum:
            self._quorum.conditions = conditions
        admitted = []
        for pool, waiting in self._waiting.items() if not self.closed else ():
            nodes = []
            for node in self._candidates(pool, waiting, lenders):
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
        if self._quorum and self.rollout.removing:
            self._quorum.remove(node)

    def fail(self, node: str, *, is_out_of_reach: bool = False) -> bool:
        """Return whether the rollout bears this failure. A canary's it never does."""
        if node not in self._failed:
            self._failed.add(node)
            is_canary = self._canaries > 0 and (node in self.holders or not is_out_of_reach)
            self.closed |= is_canary or len(self._failed) > self.rollout.max_failures
            if self._quorum and (node in self.holders or node in self._half_done):
                self._quorum.lose(node)
            self._waiting.get(self.rollout.pools[node], {}).pop(node, None)
            self._free(node)
        return not self.closed

    def obstacle(self, lenders: Mapping[str, Collection[str]]) -> tuple[str, str] | None:
        """Why those who wait cannot go, given that nothing is under way, and the remedy.

        It is None if they wait for a node that has failed, which has been told.
        """
        pool = self.rollout.pools[self.waiting[0]]
        if self._quorum and (found := self._quorum.obstacle(pool, self._waiting[pool], lenders)):
            return found
        if not self._half_done:
            return None
        nodes = fold(self._half_done)
        return (
            f"its window is taken by {nodes}, left half done by an earlier run",
            f"let this run finish {nodes} first, or add --without {target_of(self._half_done)}",
        )

    def _candidates(
        self, pool: str, waiting: Collection[str], lenders: Mapping[str, Collection[str]]
    ) -> Iterator[str]:
        """Each is given its place before the next one is judged."""
        if self._quorum:
            yield from self._quorum.failing(pool, waiting, self.holders, self._half_done)
        # Half done nodes go first, whatever the order: they are out of service as it is.
        for node in filter(self._half_done.__contains__, waiting if self._half_done else ()):
            alone = node != self._special or not self.holders
            if alone and self._has_room(pool, reserved=0) and self._is_fit(node):
                yield node
        others_first = not self._half_done.isdisjoint(self._coming)
        reserved = {node for node in self._half_done if self.rollout.pools[node] == pool}
        for node in waiting:
            # A resumed node may have been the last canary, with the others passed already.
            if not self._has_room(pool, len(reserved)) or (self._resumed and self._canaries > 0):
                break
            is_due = node not in self._half_done and self._is_due(node, others_first)
            if is_due and self._is_fit(node):
                yield node
        # The only way to bring an overdue node back leads through this one, so it lends its place.
        for node in filter(lenders.__contains__, waiting if lenders else ()):
            has_room = self._has_room(pool, len(reserved - {node, *lenders[node]}))
            if has_room and not self.holders and self._is_fit(node, lenders[node]):
                yield node

    @property
    def _canaries(self) -> int:
        return self.rollout.canary - self._proven

    @property
    def _special(self) -> str | None:
        """The node that goes alone."""
        return self.rollout.primary if self.rollout.order else None

    def _is_fit(self, node: str, lenders: Collection[str] = ()) -> bool:
        if node in self.holders:
            return False
        if self._quorum is None:
            return True
        return self._quorum.can_spare(node, self.holders, self._coming.difference(lenders))

    def _has_room(self, pool: str, reserved: int) -> bool:
        if 0 < self._canaries <= len(self.holders) or self._special in self.holders:
            return False
        window = self.rollout.windows.get(pool)
        return window is None or self._held[pool] + reserved < window

    def _is_due(self, node: str, others_first: bool) -> bool:
        primary = self.rollout.primary
        if self.rollout.order == "first" and (primary in self._coming or primary in self._failed):
            return node == primary and not (self.holders or others_first)
        if others_first:
            return False
        if self.rollout.order == "last" and node == primary:
            return self._coming == {node}
        return True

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
        for marks in (self._coming, self._half_done, self._resumed):
            marks.discard(node)
