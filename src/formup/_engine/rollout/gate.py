"""The policy of a rollout: who may go next. It keeps count, and does nothing itself."""

from collections.abc import Collection, Iterable, Mapping

from formup._engine import remedies
from formup._engine.rollout.quorum import Condition, Lenders, Quorum
from formup._model.events import Stopped
from formup._model.names import fold
from formup._model.rollout import Rollout


class NodePool:
    """The nodes that share one window, and under `window: quorum` one majority.

    A rollout has one pool for each value of its `per`.
    """

    def __init__(self, window: int | None, quorum: Quorum | None) -> None:
        self.window = window
        self.quorum = quorum
        self.waiting: dict[str, None] = {}
        self.holders: set[str] = set()
        self.half_done: set[str] = set()


class Gate:
    """Gives the nodes of one rollout their slots, and takes them back.

    A node that has to run something calls `ask`, and waits until `admit` returns it. It holds its
    slot until `leave` or `fail`. A node that has nothing to run only calls `leave`. A gate is
    `closed` once it has had more failures than it bears.
    """

    def __init__(
        self,
        rollout: Rollout,
        half_done: Iterable[str],
        through: Collection[str],
        absent: Collection[str],
    ) -> None:
        """`absent` nodes will not come in this run, and nobody waits for them to pass.

        A `half_done` node, left so by an earlier run, keeps others out of its slot. It has to be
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
        self._pools: dict[str, NodePool] = {}
        for name, nodes in members.items():
            quorum = Quorum(rollout, nodes) if rollout.quorum else None
            self._pools[name] = NodePool(rollout.windows.get(name), quorum)
        for node in self._half_done:
            self._pool(node).half_done.add(node)

    @property
    def waiting(self) -> list[str]:
        """The nodes that have asked for a slot, and have none yet."""
        return [node for pool in self._pools.values() for node in pool.waiting]

    @property
    def has_waiters(self) -> bool:
        """Whether any node waits that might still be let in."""
        return not self.closed and bool(self._waiting)

    def is_coming(self, node: str) -> bool:
        """Return whether a node has yet to pass or to fail in this run."""
        return node in self._coming

    def needs_login(self, node: str, *, changed: bool) -> bool:
        """Return whether the node has yet to show that this change locks nobody out."""
        is_touched = changed or node in self._half_done or node in self._resumed
        return is_touched and self._is_unproven and node in self._coming

    def overdue(self) -> set[str]:
        """Return the nodes that are to go before the waiting ones, but have yet to ask."""
        quorums = filter(None, (pool.quorum for pool in self._pools.values()))
        urgent = {node for quorum in quorums for node in quorum.urgent(self._coming)}
        return (self._half_done | urgent) - self._waiting - self.holders

    def ask(self, node: str) -> None:
        """Put a node in the queue for a slot."""
        self._waiting.add(node)
        self._pool(node).waiting[node] = None
        self.touch(node)

    def touch(self, node: str) -> None:
        """Note that something has happened to a node, so that its pool is judged again."""
        if node in self.rollout.pools:
            self._touched[self._pool(node)] = None

    def take_touched(self) -> list[NodePool]:
        """Return the pools that may let somebody in by now, and forget that they were touched."""
        touched, self._touched = self._touched, {}
        return [pool for pool in touched if pool.waiting]

    def admit(
        self, pools: Iterable[NodePool], conditions: Mapping[str, Condition], lenders: Lenders
    ) -> list[str]:
        """Give a slot to whoever may go now, and return those nodes.

        A quorum does not count on a member that is not in `conditions`.
        """
        if self.closed:
            return []
        admitted: list[str] = []
        for pool in pools:
            admitted += self._admit_failing(pool, conditions)
            admitted += self._admit_half_done(pool)
            admitted += self._admit_in_turn(pool)
            admitted += self._admit_lender(pool, lenders)
        return admitted

    def leave(self, node: str, *, changed: bool) -> None:
        """Note that a node has passed, whether or not it needed a slot."""
        is_proof = changed and node in self.holders
        self._free(node)
        if is_proof:
            self._proven += 1
        quorum = self._pool(node).quorum
        if quorum and self.rollout.removing:
            quorum.remove(node)

    def fail(self, node: str, *, is_out_of_reach: bool = False) -> bool:
        """Note that a node has failed, and return whether the rollout bears that.

        It never bears a canary's failure, nor that of a first node which the change may have
        locked.
        """
        if node not in self._failed:
            self._failed.add(node)
            is_touched = node in self.holders or node in self._half_done
            is_early = self._canaries_left > 0
            if is_out_of_reach:
                is_early = self._is_unproven and is_touched
            self.closed |= is_early or len(self._failed) > self.rollout.max_failures
            quorum = self._pool(node).quorum
            if quorum and is_touched:
                quorum.lose_one()
            self._free(node)
        return not self.closed

    def obstacle(self, lenders: Lenders) -> Stopped | None:
        """Return why those who wait cannot go, given that nothing is under way.

        It is None if they wait for a node that has failed, which has been reported.
        """
        pool = self._pool(self.waiting[0])
        if pool.quorum and (found := pool.quorum.obstacle(pool.waiting, lenders, self._absent)):
            return found
        if not self._half_done:
            return None
        nodes = fold(self._half_done)
        message = f"its window is taken by {nodes}, left half done by an earlier run"
        remedy = f"let this run finish {nodes} first"
        return Stopped(message, remedy, (remedies.go_without(self._half_done),))

    def _admit_failing(self, pool: NodePool, conditions: Mapping[str, Condition]) -> list[str]:
        """Let in the members that fail their check. They go first, as they hold no majority up."""
        if pool.quorum is None:
            return []
        pool.quorum.learn(conditions)
        nodes = pool.quorum.take_failing(pool.waiting, pool.holders, pool.half_done)
        return [self._hold(node) for node in nodes]

    def _admit_half_done(self, pool: NodePool) -> list[str]:
        """Let in half-done nodes, whatever the order: they are out of service as it is."""
        if not pool.half_done:
            return []
        admitted = []
        for node in [n for n in pool.waiting if n in pool.half_done]:
            is_alone = node != self._lone_primary or not self.holders
            down = len(pool.half_done.difference(self._through)) if node in self._through else 0
            if is_alone and self._has_room(pool, reserved=down) and self._is_spare(pool, node):
                admitted.append(self._hold(node))
        return admitted

    def _admit_in_turn(self, pool: NodePool) -> list[str]:
        """Let in the others as they have come, once no half-done node is expected."""
        admitted: list[str] = []
        # A resumed node may have been the last canary, with the others passed already.
        is_held_up = self._resumed and self._canaries_left > 0
        if is_held_up or not self._half_done.isdisjoint(self._coming):
            return admitted
        while self._has_room(pool, reserved=len(pool.half_done)):
            fit = (node for node in self._next_in_order(pool) if self._is_spare(pool, node))
            if (node := next(fit, None)) is None:
                break
            admitted.append(self._hold(node))
        return admitted

    def _admit_lender(self, pool: NodePool, lenders: Lenders) -> list[str]:
        """Let in one node on the slot of an overdue one, which cannot come back without it."""
        if not lenders:
            return []
        for node in [n for n in pool.waiting if n in lenders]:
            has_room = self._has_room(pool, len(pool.half_done - {node, *lenders[node]}))
            if has_room and not self.holders and self._is_spare(pool, node, lenders[node]):
                return [self._hold(node)]
        return []

    def _next_in_order(self, pool: NodePool) -> Iterable[str]:
        """Return the waiting nodes that `primary: first` or `last` does not hold back."""
        primary = self._lone_primary
        if self.rollout.order == "first" and (primary in self._coming or primary in self._failed):
            return [primary] if primary in pool.waiting and not self.holders else []
        is_last = self.rollout.order == "last" and len(self._coming) > 1
        return (
            n for n in pool.waiting if n not in pool.half_done and not (is_last and n == primary)
        )

    @property
    def _canaries_left(self) -> int:
        return self.rollout.canary - self._proven

    @property
    def _is_unproven(self) -> bool:
        """Whether the first node, or a canary, has yet to pass."""
        return self._proven < max(1, self.rollout.canary) and not self.rollout.removing

    @property
    def _lone_primary(self) -> str | None:
        """The primary, if the rollout has it go alone: first or last."""
        return self.rollout.primary if self.rollout.order else None

    def _pool(self, node: str) -> NodePool:
        return self._pools[self.rollout.pools[node]]

    def _is_spare(self, pool: NodePool, node: str, excused: Collection[str] = ()) -> bool:
        """Return whether the quorum can do without a node. The `excused` need not go before it."""
        if pool.quorum is None:
            return True
        is_due = not pool.quorum.urgent(self._coming).difference(excused)
        return is_due and pool.quorum.can_spare(node, pool.holders)

    def _has_room(self, pool: NodePool, reserved: int) -> bool:
        """Return whether another node fits, with `reserved` slots kept for half-done ones."""
        if 0 < self._canaries_left <= len(self.holders) or self._lone_primary in self.holders:
            return False
        return pool.window is None or len(pool.holders) + reserved < pool.window

    def _hold(self, node: str) -> str:
        """Give a waiting node its slot, and return the node."""
        pool = self._pool(node)
        if node in self._half_done:
            self._resumed.add(node)
            self._touch_all()
        del pool.waiting[node]
        for nodes in (self._waiting, self._half_done, pool.half_done):
            nodes.discard(node)
        self.holders.add(node)
        pool.holders.add(node)
        return node

    def _free(self, node: str) -> None:
        """Forget a node that has passed or failed, and touch the pools that it has held up."""
        pool = self._pool(node)
        # These are the nodes that keep those of other pools waiting too.
        is_early = self._canaries_left > 0 and node in self.holders
        was_half_done = node in self._half_done or node in self._resumed
        if is_early or was_half_done or node == self._lone_primary:
            self._touch_all()
        pool.waiting.pop(node, None)
        for nodes in (self._coming, self._waiting, self._half_done, self._resumed, self.holders):
            nodes.discard(node)
        pool.holders.discard(node)
        pool.half_done.discard(node)
        self.touch(node)
        if self._lone_primary and (len(self._coming) == 1 or not self.holders):
            self.touch(self._lone_primary)

    def _touch_all(self) -> None:
        self._touched = dict.fromkeys(self._pools.values())
