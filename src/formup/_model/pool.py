"""The pool: the nodes that the servers of a state's stacks are bound to, or may be.

A stack's metadata says which nodes it holds. Each such entry has a node's name as its value, and so
follows a renaming. Its own name is one of these prefixes and a path, and is stored.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, get_args

from msgspec import Struct

from formup._model.work import Node

Reason: TypeAlias = Literal[
    "server",  # a server has the node
    "leaving",  # its server has moved on, in an apply that has yet to end well
    "named",  # a removal policy lists the node's very name
    "removed",  # it was that of a member which a removal policy has removed
    "unhealthy",  # its server was marked so
]


class Hold(Struct, frozen=True):
    """Why a stack keeps a node from the servers of all stacks. `path` is that of a resource."""

    reason: Reason
    path: str
    node: str

    @property
    def can_be_released(self) -> bool:
        """Whether it only remembers something, so that the operator may end it."""
        return self.reason in ("removed", "unhealthy")

    @property
    def key(self) -> str:
        """The name of its entry. A server has one node, but may have left several behind."""
        own = f"{self.reason} {self.path}"
        return own if self.reason == "server" else f"{own} {self.node}"


def holds_in(metadata: Mapping[str, Any]) -> Iterator[tuple[str, Hold]]:
    """Yield the holds in a stack's metadata, each with the name of its entry."""
    for key, node in metadata.items():
        word, _, rest = key.partition(" ")
        for reason in get_args(Reason):
            if word == reason and isinstance(node, str):
                path = rest if reason == "server" else rest.rpartition(" ")[0]
                yield key, Hold(reason, path, node)


class Standing(Struct, frozen=True):
    """What the state knows of a node, apart from the holds of the stack that asks."""

    is_used: bool = False  # some server has had it
    is_forgotten: bool = False
    stack: str = ""  # another one that holds it, or is about to
    hold: Hold | None = None


class Pool(Protocol):
    """The pool as one stack sees it."""

    def standing(self, node: Node) -> Standing:
        """Return how a node stands."""

    def take(self, node: Node) -> bool:
        """Keep a node from other stacks until this run ends, by when its hold is stored.

        Return False if another has come first. For a plan, which takes nothing, it is always True.
        """


def sharer(pool: Pool, node: Node) -> str:
    """Return another stack that has a server on a node's machine, or else empty text.

    No server gets such a machine, but the states of earlier releases may have two on one.
    """
    standing = pool.standing(node)
    return standing.stack if standing.hold and standing.hold.reason == "server" else ""


class EmptyPool:
    """The pool of no state, in which all nodes are free."""

    def standing(self, node: Node) -> Standing:
        """Return the standing of a node that was never used."""
        return Standing()

    def take(self, node: Node) -> bool:
        """Return True."""
        return True
