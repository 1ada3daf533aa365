"""How many nodes may be in the middle of a task, or of a group of tasks, and which go first."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from formup._model.work import Job

OF_A_TEARDOWN = " (teardown)"  # ends the name of a rollout that removes


class Rollout(Struct, frozen=True, eq=False):
    """The terms on which nodes may go through some tasks: how many at once, and in what order.

    A node holds a slot from its first unit here that really runs, through its last. The front end
    sees to it that a holder waits for no other node, and that no unit is in two rollouts. So within
    a run, nothing is held while another slot is awaited. A node that an earlier run has left half
    done may wait for others, and then lends them its slot.
    """

    name: str
    tasks_by_node: Mapping[str, tuple[str, ...]]  # in the order in which they run
    pools: Mapping[str, str]  # of every member, also of those that have no task here
    windows: Mapping[str, int] = {}  # by pool; one that is missing is unbounded
    quorum: str | None = None  # the task whose check tells whether a member is healthy
    canary: int = 0
    max_failures: int = 0
    order: Literal["first", "last"] | None = None
    primary: str | None = None
    removing: bool = False  # a node that has passed is no longer a member

    @property
    def names(self) -> tuple[str, str]:
        """Its own name and its teardown's. A node that is half done in one is out in both."""
        own = self.name.removesuffix(OF_A_TEARDOWN)
        return own, own + OF_A_TEARDOWN


class Probe(Struct, frozen=True):
    """A job that finds the live leader of a scope: the one node on which it exits with 0.

    Its nodes and its job are stored, for the commands that work without the file.
    """

    nodes: tuple[str, ...]
    job: Job
    tasks: frozenset[str] = frozenset()  # those that may depend on the answer
    is_shown: bool = False  # an output of the stack may depend on it too


class LeaderCheck(Struct, frozen=True):
    """A unit's assumption that its node leads, or does not. It is checked as the unit starts."""

    scope: str
    leads: bool
    pins: bool = False  # it runs once in a call, so only the first such unit of a scope asks
