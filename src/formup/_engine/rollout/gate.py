"""The policy of a rollout: who may go next. It keeps count, and does nothing itself."""

from collections.abc import Collection, Iterable, Mapping

from formup._engine.rollout.quorum import Condition, Lenders, Quorum
from formup._model.names import fold, target_of
from formup._model.rollout import Rollout


class NodePool:
    """The nodes that share one window, and under `window: quorum` one majority."""

    def __init__(self, window: int | None, quorum: Quorum | None) -> None:
        self.window = window
        self.quorum = quorum
        self.waiting: dict[str, None] = {}
        self.holders: set[str] = set()
        self.half_done: set[str] = set()


class Gate:
    """Gives the nodes of one rollout their places, and takes them back."""

    def __init__(
        self,
        rollout: Rollout,
        half_done: Iterable[str],
        through: Collection[str],
        absent: Collection[str],
    ) -> None:
        """`absent` nodes will not come in this run, and nobody waits for them to pass.

        A `half_done` node, left so by an earlier run, keeps others out of its place. It has to be
        let in again all the same, since the cluster may have changed around it. Some of those are
        `through` with their work, and so serve, but were never seen to pass.
        """
        self.rollout = rollout
        self.holders: set[str] = set()
        self.closed = False
        self._absent = absent
        self._coming = {node for node in rollout.tasks_by_node if node not in absent}
        self._waiting: set[str] = set()
        self._failed: set[str] = set()
        self._proven = 0  # nodes that have really changed, and have passed
        self._half_done = set(half_done)
        self._through = through
        self._resumed: set[str] = set()
        self._touched: dict[NodePool, None] = {}  # those that may let somebody in by now
        members: dict[str, list[str]] = {}
        for node, name in rollout.pools.items():
            members.setdefault(name, []).append(node)
        self._pools = {
            name: NodePool(
                rollout.windows.get(name), Quorum(rollout, its) if rollout.quorum else None
            )
            for name, its in members.items()
        }
        for node in self._half_done:
            self._pool(node).half_done.add(node)

    @property
    def waiting(self) -> list[str]:
        return [node for pool in self._pools.values() for node in pool.waiting]

    @property
    def has_waiters(self) -> bool:
        return not self.closed and bool(self._waiting)

    def is_coming(self, node: str) -> bool:
        """Whether it has yet to pass or to fail in this run."""
        return node in self._coming

    def needs_login(self, node: str, *, changed: bool) -> bool:
        """Whether the node has yet to show that this change does not lock the operator out."""
        is_touched = changed or node in self._half_done or node in self._resumed
        return is_touched and self._is_unproven and node in self._coming

    def overdue(self) -> set[str]:
        """Those that are to go before the waiting ones, and that the graph has not let come."""
        quorums = filter(None, (pool.quorum for pool in self._pools.values()))
        urgent = {node for quorum in quorums for node in quorum.urgent(self._coming)}
        return (self._half_done | urgent) - self._waiting - self.holders

    def ask(self, node: str) -> None:
        self._waiting.add(node)
        self._pool(node).waiting[node] = None
        self.touch(node)

    def touch(self, node: str) -> None:
        """Something has happened to the node, so its pool is to be judged again."""
        if node in self.rollout.pools:
            self._touched[self._pool(node)] = None

    def take_touched(self) -> list[NodePool]:
        touched, self._touched = self._touched, {}
        return [pool for pool in touched if pool.waiting]

    def admit(
        self, pools: Iterable[NodePool], conditions: Mapping[str, Condition], lenders: Lenders
    ) -> list[str]:
        """Let in whoever may go now. A member that is not in `conditions` is not counted on."""
        admitted: list[str] = []
        for pool in () if self.closed else pools:
            admitted += self._admit_failing(pool, conditions)
            admitted += self._admit_half_done(pool)
            admitted += self._admit_in_turn(pool)
            admitted += self._admit_lender(pool, lenders)
        return admitted

    def leave(self, node: str, *, changed: bool) -> None:
        """The node has passed, whether or not it needed a place."""
        is_proof = changed and node in self.holders
        self._free(node)
        self._proven += is_proof
        if (quorum := self._pool(node).quorum) and self.rollout.removing:
            quorum.remove(node)

    def fail(self, node: str, *, is_out_of_reach: bool = False) -> bool:
        """Return whether the rollout bears this failure.

        It never bears a canary's, nor that of a first node which the change may have locked.
        """
        if node not in self._failed:
            self._failed.add(node)
            is_touched = node in self.holders or node in self._half_done
            is_early = self._is_unproven and is_touched if is_out_of_reach else self._canaries > 0
            self.closed |= is_early or len(self._failed) > self.rollout.max_failures
            if (quorum := self._pool(node).quorum) and is_touched:
                quorum.lose_one()
            self._free(node)
        return not self.closed

    def obstacle(self, lenders: Lenders) -> tuple[str, str] | None:
        """Why those who wait cannot go, given that nothing is under way, and the remedy.

        It is None if they wait for a node that has failed, which has been told.
        """
        pool = self._pool(self.waiting[0])
        if pool.quorum and (found := pool.quorum.obstacle(pool.waiting, lenders, self._absent)):
            return found
        if not self._half_done:
            return None
        nodes = fold(self._half_done)
        return (
            f"its window is taken by {nodes}, left half done by an earlier run",
            f"let this run finish {nodes} first, or add --without {target_of(self._half_done)}",
        )

    def _admit_failing(self, pool: NodePool, conditions: Mapping[str, Condition]) -> list[str]:
        """Members that fail their check go first, since they hold no majority up."""
        if pool.quorum is None:
            return []
        pool.quorum.learn(conditions)
        nodes = pool.quorum.take_failing(pool.waiting, pool.holders, pool.half_done)
        return [self._hold(node) for node in nodes]

    def _admit_half_done(self, pool: NodePool) -> list[str]:
        """Half-done nodes are next, whatever the order: they are out of service as it is."""
        admitted = []
        for node in [n for n in pool.waiting if n in pool.half_done] if pool.half_done else ():
            is_alone = node != self._special or not self.holders
            down = len(pool.half_done.difference(self._through)) if node in self._through else 0
            if is_alone and self._has_room(pool, reserved=down) and self._is_spare(pool, node):
                admitted.append(self._hold(node))
        return admitted

    def _admit_in_turn(self, pool: NodePool) -> list[str]:
        """The others go as they have come, once no half-done node is expected."""
        admitted: list[str] = []
        # A resumed node may have been the last canary, with the others passed already.
        is_held_up = self._resumed and self._canaries > 0
        if is_held_up or not self._half_done.isdisjoint(self._coming):
            return admitted
        while self._has_room(pool, reserved=len(pool.half_done)):
            fit = (node for node in self._next_in_order(pool) if self._is_spare(pool, node))
            if (node := next(fit, None)) is None:
                break
            admitted.append(self._hold(node))
        return admitted

    def _admit_lender(self, pool: NodePool, lenders: Lenders) -> list[str]:
        """An overdue node lends its place to one that it cannot come back without."""
        for node in [n for n in pool.waiting if n in lenders] if lenders else ():
            has_room = self._has_room(pool, len(pool.half_done - {node, *lenders[node]}))
            if has_room and not self.holders and self._is_spare(pool, node, lenders[node]):
                return [self._hold(node)]
        return []

    def _next_in_order(self, pool: NodePool) -> Iterable[str]:
        """The waiting nodes that `primary: first` or `last` does not hold back."""
        primary = self._special
        if self.rollout.order == "first" and (primary in self._coming or primary in self._failed):
            return [primary] if primary in pool.waiting and not self.holders else []
        is_last = self.rollout.order == "last" and len(self._coming) > 1
        return (
            n for n in pool.waiting if n not in pool.half_done and not (is_last and n == primary)
        )

    @property
    def _canaries(self) -> int:
        return self.rollout.canary - self._proven

    @property
    def _is_unproven(self) -> bool:
        """Whether the first node, or a canary, has yet to pass."""
        return self._proven < max(1, self.rollout.canary) and not self.rollout.removing

    @property
    def _special(self) -> str | None:
        """The node that goes alone."""
        return self.rollout.primary if self.rollout.order else None

    def _pool(self, node: str) -> NodePool:
        return self._pools[self.rollout.pools[node]]

    def _is_spare(self, pool: NodePool, node: str, excused: Collection[str] = ()) -> bool:
        """Whether the quorum can do without the node. The `excused` need not go before it."""
        if pool.quorum is None:
            return True
        is_due = not pool.quorum.urgent(self._coming).difference(excused)
        return is_due and pool.quorum.can_spare(node, pool.holders)

    def _has_room(self, pool: NodePool, reserved: int) -> bool:
        if 0 < self._canaries <= len(self.holders) or self._special in self.holders:
            return False
        return pool.window is None or len(pool.holders) + reserved < pool.window

    def _hold(self, node: str) -> str:
        pool = self._pool(node)
        if node in self._half_done:
            self._resumed.add(node)
            self._touch_all()
        del pool.waiting[node]
        for marks in (self._waiting, self._half_done, pool.half_done):
            marks.discard(node)
        self.holders.add(node)
        pool.holders.add(node)
        return node

    def _free(self, node: str) -> None:
        pool = self._pool(node)
        # These are the nodes that keep those of other pools waiting too.
        is_early = self._canaries > 0 and node in self.holders
        if is_early or node == self._special or node in self._half_done or node in self._resumed:
            self._touch_all()
        pool.waiting.pop(node, None)
        for marks in (self._coming, self._waiting, self._half_done, self._resumed, self.holders):
            marks.discard(node)
        pool.holders.discard(node)
        pool.half_done.discard(node)
        self.touch(node)
        if self._special and (len(self._coming) == 1 or not self.holders):
            self.touch(self._special)

    def _touch_all(self) -> None:
        self._touched = dict.fromkeys(self._pools.values())
