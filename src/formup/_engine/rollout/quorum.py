"""The policy of `window: quorum`: which members the cluster can do without. It is pure."""

from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias

from formup._engine import remedies
from formup._model.diagnostics import Command
from formup._model.events import Stopped
from formup._model.names import fold
from formup._model.rollout import Rollout

Condition: TypeAlias = Literal[
    "healthy",
    "broken",  # it has passed its check in this run and fails it now, so it may well still serve
    "down",  # it has failed since before this run, and the check may be all that is wrong
    "cold",  # it fails, and has never passed or is to be repaired
    "unknown",  # it cannot be asked
]


# For a waiting node, the overdue ones that cannot come until it has passed.
Lenders: TypeAlias = Mapping[str, Collection[str]]


class Quorum:
    """The members of one pool, of which a majority is to stay healthy."""

    def __init__(self, rollout: Rollout, members: list[str]) -> None:
        self.members = members
        # As the members have last answered. A member that is in the middle of anything has none.
        self.conditions: Mapping[str, Condition] = {}
        self._rollout = rollout
        self._taken: dict[str, Condition] = {}  # those that failed their check as they were let in
        self._has_lost = False  # one was let in, now or earlier, and has not passed

    def learn(self, conditions: Mapping[str, Condition]) -> None:
        """Take the members' latest answers, in place of all earlier ones."""
        self.conditions = {node: conditions[node] for node in self.members if node in conditions}

    def remove(self, node: str) -> None:
        """Note that a node has left the cluster."""
        self.members.remove(node)

    def lose_one(self) -> None:
        """Note that a member has failed after it was let in, so no other that is down may go."""
        self._has_lost = True

    def urgent(self, coming: Collection[str]) -> set[str]:
        """Return those still to come that fail their check, and so go before any that may serve."""
        failing = self._having(self.conditions, "down", "cold")
        return {node for node in (*failing, *self._taken) if node in coming}

    def take_failing(
        self, waiting: Collection[str], holders: Collection[str], half_done: Collection[str]
    ) -> list[str]:
        """Choose those that may go whatever the majority.

        Cold members go together, since they may need each other to come up. One that is down may
        still serve, so it goes only while nothing else is under way but those.
        """
        is_removing = self._rollout.removing
        if is_removing and holders:
            return []
        cold = self._having(waiting, "cold")
        if is_removing:
            cold = cold[:1]
        self._taken.update(dict.fromkeys(cold, "cold"))
        starting = {node for node in holders if self._taken.get(node) == "cold"}
        is_quiet = all(node in self.conditions or node in starting for node in self.members)
        if not is_quiet or self._has_lost or (is_removing and cold):
            return cold
        unfinished = [n for n in half_done if n not in cold and self.conditions[n] != "healthy"]
        down = [n for n in self._having(waiting, "down") if n in unfinished or not unfinished]
        if order := self._rollout.order:
            down.sort(key=lambda node: node == self._rollout.primary, reverse=order == "first")
        self._taken.update(dict.fromkeys(down[:1], "down"))
        return cold + down[:1]

    def can_spare(self, node: str, holders: Collection[str]) -> bool:
        """Return whether a member that may be serving can be taken now."""
        is_known = self.conditions.get(node) in ("healthy", "broken")
        return is_known and self._has_majority({node, *holders})

    def obstacle(
        self, waiting: Collection[str], lenders: Lenders, absent: Collection[str]
    ) -> Stopped | None:
        """Return why nobody can be taken, or None if the quorum would let one go."""
        members = self.members
        unknown, broken = self._having(members, "unknown"), self._having(members, "broken")
        failing = self._having(members, "down", "cold", "broken")
        serving = self._having(waiting, "healthy", "broken")
        is_urgent = bool(self._having(members, "down", "cold"))
        if serving and not is_urgent and all(self._has_majority({n}) for n in serving):
            return None
        if self._having(waiting, "broken"):
            return Stopped(
                f"the check fails on {fold(broken)}, where it has passed earlier in this run",
                "if those still serve, and the run has only changed what the check reads, run it"
                " again: they then go one at a time",
            )
        if left_out := [node for node in unknown if node in absent]:
            message = f"this run leaves {fold(left_out)} out, and cannot count on it as healthy"
            remedy = f"take {fold(left_out)} into the run"
            return Stopped(message, remedy, remedies.forget(left_out))
        if unknown:
            return Stopped(
                f"{fold(unknown)} cannot be asked, and so is neither taken nor counted as healthy",
                "run it again once that is mended",
                (remedies.go_without(unknown),) if set(unknown) & set(waiting) else (),
            )
        healthy = f"{len(members) - len(failing)} of {len(members)} members are healthy"
        if behind := {node for nodes in lenders.values() for node in nodes}.intersection(failing):
            return Stopped(
                f"{healthy}, and {fold(behind)} can only be brought up after {fold(lenders)}",
                f"bring {fold(behind)} up by hand, or apply the change without that member in the"
                " file; 'window: 1' would go on at the cost of the quorum",
            )
        if failing:
            return self._until_mended(failing, healthy)
        return Stopped(
            f"{healthy}, so a majority would not stay up without one of them",
            "a cluster of one or two cannot keep its quorum: write 'window: 1'",
        )

    def _until_mended(self, failing: list[str], healthy: str) -> Stopped:
        """Return the stop for members that fail their check, and have no work in this run."""
        message = f"{healthy} (down: {fold(failing)}), so no other can be taken"
        remedy, repair = f"bring {fold(failing)} back first, by hand or with a repair", ["--repair"]
        if self._rollout.removing:
            # A teardown may come before all else, so the repair has to do without it.
            repair += ["--task", self._rollout.names[0]]
        elif any(node not in self._rollout.tasks_by_node for node in failing):
            remedy += "; a skipped node is a member too, unless 'target' leaves it out"
        return Stopped(message, remedy, (Command("to repair it", tuple(repair)),))

    def _having(self, nodes: Collection[str], *conditions: Condition) -> list[str]:
        """Return those of the nodes that are in one of these conditions."""
        return [node for node in nodes if self.conditions.get(node, "unknown") in conditions]

    def _has_majority(self, away: Collection[str]) -> bool:
        """Return whether most members are healthy, not counting those that are `away`."""
        healthy = sum(node not in away for node in self._having(self.members, "healthy"))
        # After a teardown, the majority is that of a cluster with one member less.
        size = len(self.members) - 1 if self._rollout.removing else len(self.members)
        return healthy > size // 2
