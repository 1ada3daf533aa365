"""The policy of `window: quorum`: which members the cluster can do without. It is pure."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, TypeAlias

from formup._model.names import fold, target_of
from formup._model.rollout import Rollout

Condition: TypeAlias = Literal[
    "healthy",
    "broken",  # it has passed its check in this run and fails it now, so it may well still serve
    "down",  # it has failed since before this run, and the check may be all that is wrong
    "cold",  # it fails, and has never passed or is to be repaired
    "unknown",  # it cannot be asked
]


class Quorum:
    def __init__(self, rollout: Rollout) -> None:
        # Of the latest survey. A member that is in the middle of anything has none.
        self.conditions: Mapping[str, Condition] = {}
        self._rollout = rollout
        self._members: dict[str, list[str]] = {}
        for node, pool in rollout.pools.items():
            self._members.setdefault(pool, []).append(node)
        self._taken: dict[str, Condition] = {}  # those that failed their check as they were let in
        self._lost: set[str] = set()  # they were let in, now or earlier, and have not passed

    def members(self, pool: str) -> list[str]:
        return self._members[pool]

    def remove(self, node: str) -> None:
        """The node has left the cluster."""
        self._members[self._rollout.pools[node]].remove(node)

    def lose(self, node: str) -> None:
        self._lost.add(node)

    def urgent(self, coming: Collection[str]) -> set[str]:
        """Those that fail their check, and go before any member that may still serve."""
        failing = (node for node, found in self.conditions.items() if found in ("down", "cold"))
        return {node for node in (*failing, *self._taken) if node in coming}

    def failing(
        self,
        pool: str,
        waiting: Collection[str],
        holders: Collection[str],
        half_done: Collection[str],
    ) -> Iterator[str]:
        """Those that may go whatever the majority. Each joins `holders` before the next is judged.

        Cold members go together, since they may need each other to come up.
        """
        for node in waiting:
            if self.conditions.get(node) == "cold" and not (self._rollout.removing and holders):
                self._taken[node] = "cold"
                yield node
        members, primary = self._members[pool], self._rollout.primary
        starting = {node for node in holders if self._taken.get(node) == "cold"}
        is_quiet = all(node in self.conditions or node in starting for node in members)
        if not is_quiet or (self._rollout.removing and holders) or self._lost.intersection(members):
            return
        unfinished = [n for n in members if n in half_done and self.conditions[n] != "healthy"]
        down = [n for n in unfinished or waiting if n in waiting and self.conditions[n] == "down"]
        if self._rollout.order:
            down.sort(key=lambda node: node == primary, reverse=self._rollout.order == "first")
        for node in down[:1]:
            self._taken[node] = "down"
            yield node

    def can_spare(self, node: str, holders: Collection[str], coming: Collection[str]) -> bool:
        """Whether a member that may be serving can be taken now."""
        members = self._members[self._rollout.pools[node]]
        if self.conditions.get(node) not in ("healthy", "broken"):
            return False
        if not self.urgent(coming).isdisjoint(members):
            return False
        return self._has_majority(members, {node, *holders})

    def obstacle(
        self, pool: str, waiting: Collection[str], lenders: Mapping[str, Collection[str]]
    ) -> tuple[str, str] | None:
        """Why nobody can be taken, and the remedy. It is None if the quorum would let one go.

        `lenders` maps a waiting node to the failing ones that cannot come until it has passed.
        """
        members = self._members[pool]
        unknown, broken = self._having(members, "unknown"), self._having(members, "broken")
        failing = self._having(members, "down", "cold", "broken")
        serving = self._having(waiting, "healthy", "broken")
        is_urgent = bool(self._having(members, "down", "cold"))
        if serving and not is_urgent and all(self._has_majority(members, {n}) for n in serving):
            return None
        if self._having(waiting, "broken"):
            return (
                f"the check fails on {fold(broken)}, where it has passed earlier in this run",
                "if those still serve, and the run has only changed what the check reads, run it"
                " again: they then go one at a time",
            )
        if unknown:
            other_way = f", or add --without {target_of(unknown)}"
            return (
                f"{fold(unknown)} cannot be asked, and so is neither taken nor counted as healthy",
                "run it again once that is mended"
                + (other_way if set(unknown) & set(waiting) else ""),
            )
        healthy = f"{len(members) - len(failing)} of {len(members)} members are healthy"
        if behind := {node for nodes in lenders.values() for node in nodes}.intersection(failing):
            return (
                f"{healthy}, and {fold(behind)} can only be brought up after {fold(lenders)}",
                f"bring {fold(behind)} up by hand, or apply the change without that member in the"
                " file; 'window: 1' would go on at the cost of the quorum",
            )
        if failing:
            return (
                f"{healthy} (down: {fold(failing)}), so no other can be taken",
                f"bring {fold(failing)} back first, by hand or with --repair",
            )
        return (
            f"{healthy}, so a majority would not stay up without one of them",
            "a cluster of one or two cannot keep its quorum: write 'window: 1'",
        )

    def _having(self, nodes: Collection[str], *conditions: Condition) -> list[str]:
        return [node for node in nodes if self.conditions.get(node, "unknown") in conditions]

    def _has_majority(self, members: list[str], away: Collection[str]) -> bool:
        healthy = sum(node not in away for node in self._having(members, "healthy"))
        return healthy > (len(members) - self._rollout.removing) // 2
