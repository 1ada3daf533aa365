"""The stages by which a generated value gives way to a new one."""

from collections.abc import Mapping
from typing import Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

# `pending`: no apply has started with the new value. `begun`: one has, so nodes may have either.
# `reversed`: a rollback has swapped the two since. `dropping`: a whole apply has given the nodes
# both, and the next takes the other one away. `over`: that has happened.
Stage: TypeAlias = Literal["pending", "begun", "reversed", "dropping", "over"]


class Rotation(Struct, frozen=True):
    """The latest rotation of one parameter, without its values. It is stored."""

    stage: Stage
    count: int  # of all its rotations that were not taken back
    run: int  # that of `rotate`

    @property
    def is_open(self) -> bool:
        """Whether the value that goes is still needed."""
        return self.stage in ("pending", "begun", "reversed")

    def started(self) -> "Rotation":
        """Return it as it is once an apply may have touched a node."""
        return replace(self, stage="begun") if self.stage == "pending" else self

    def applied(self) -> "Rotation":
        """Return it as it is after a whole apply."""
        return replace(self, stage="dropping" if self.is_open else "over")


class Generated(Struct, frozen=True):
    """The values that formup has made up, with their rotations. All are by stored name."""

    values: Mapping[str, str] = {}
    rotations: Mapping[str, Rotation] = {}
    previous: Mapping[str, str] = {}  # the value that goes, or that went last

    def taken_back(self, *stages: Stage) -> Self:
        """Return these with the old value in force again, for the rotations at those stages.

        A new value that may have reached a node becomes the one that goes.
        """
        values, rotations, previous = dict(self.values), dict(self.rotations), dict(self.previous)
        for name, rotation in self.rotations.items():
            if rotation.stage in stages:
                values[name], previous[name] = previous[name], values[name]
                stage: Stage = "over" if rotation.stage == "pending" else "reversed"
                rotations[name] = Rotation(stage, rotation.count - 1, rotation.run)
        return type(self)(values, rotations, previous)
