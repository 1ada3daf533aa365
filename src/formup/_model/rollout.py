"""How many nodes may be in the middle of a task, or of a group of tasks, and which go first."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from formup._model.work import Job


class Rollout(Struct, frozen=True, eq=False):
    """A node holds a place from its first unit here that really runs, through its last.

    The front end sees to it that a holder waits for no other node, and that no unit is in two
    rollouts. So nothing is ever held while another place is awaited, and none can deadlock.
    """

    name: str
    passages: Mapping[str, tuple[str, ...]]  # the tasks of each node, in order
    pools: Mapping[str, str]  # of every member, also of those that have no passage
    windows: Mapping[str, int] = {}  # by pool; one that is missing is unbounded
    quorum: str | None = None  # the task whose check tells whether a member is healthy
    canary: int = 0
    max_failures: int = 0
    order: Literal["first", "last"] | None = None
    primary: str | None = None
    removing: bool = False  # a node that has passed is no longer a member


class Probe(Struct, frozen=True):
    """Finds the live leader of a scope: the one node on which `job` exits with 0."""

    nodes: tuple[str, ...]
    job: Job
    tasks: frozenset[str]  # those that may depend on the answer


class Premise(Struct, frozen=True):
    """What a unit takes for granted about its node, and has checked just before it starts."""

    scope: str
    leads: bool
