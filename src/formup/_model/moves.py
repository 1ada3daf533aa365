"""Renamings of tasks, nodes and roles, and the labels that stay the same through them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

Kind: TypeAlias = Literal["tasks", "nodes", "roles"]
KINDS: tuple[Kind, ...] = ("tasks", "nodes", "roles")


class Move(Struct, frozen=True, omit_defaults=True):
    """A renaming: old names with their new ones. All change at once, so two may swap.

    It is stored.
    """

    tasks: dict[str, str] = {}
    nodes: dict[str, str] = {}
    roles: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.tasks or self.nodes or self.roles)

    def of(self, kind: Kind) -> dict[str, str]:
        """Return the new name for each old one, of the tasks, the nodes or the roles."""
        names: dict[str, str] = getattr(self, kind)
        return names

    def task(self, name: str) -> str:
        """Return a task's name after this move."""
        return self.tasks.get(name, name)

    def node(self, name: str) -> str:
        """Return a node's name after this move."""
        return self.nodes.get(name, name)

    def reversed(self) -> "Move":
        """Return the move that undoes this one."""
        return Move(*({new: old for old, new in self.of(kind).items()} for kind in KINDS))

    def then(self, later: "Move") -> "Move":
        """Return the one move that does this one and then the `later`."""

        def joined(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
            passed = set(first.values())
            names = {old: new for old, new in second.items() if old not in passed}
            names |= {old: second.get(new, new) for old, new in first.items()}
            return {old: new for old, new in names.items() if old != new}

        return Move(*(joined(self.of(kind), later.of(kind)) for kind in KINDS))


def moved_since(history: Mapping[str, Move], run: int) -> Move:
    """Return all that was renamed after a run. `history` has each run's move under its number."""
    total = Move()
    for number in sorted(history, key=int):
        if int(number) > run:
            total = total.then(history[number])
    return total


def past_names(history: Mapping[str, Move], kind: Kind) -> Iterator[tuple[str, str]]:
    """Yield each name that something has had, with today's. The latest come first."""
    later = Move()
    for number in sorted(history, key=int, reverse=True):
        later = history[number].then(later)
        for old in history[number].of(kind):
            if old in later.of(kind):
                yield old, later.of(kind)[old]


class Formers(Struct, frozen=True):
    """What the file says under `was`: for each name, the earlier ones in order of preference."""

    tasks: Mapping[str, Sequence[str]] = {}
    nodes: Mapping[str, Sequence[str]] = {}
    roles: Mapping[str, Sequence[str]] = {}


class Labels(Struct, frozen=True):
    """The names under which nodes keep the things of tasks, or the nodes' own folders.

    A label is the first name, and no renaming changes it. So nothing on a node has to move: not a
    work directory, and not a running container.
    """

    stored: Mapping[str, str] = {}  # by today's name
    taken: frozenset[str] = frozenset()  # by something that has another name now

    @classmethod
    def known(cls, stored: Mapping[str, str], also_taken: Iterable[str] = ()) -> "Labels":
        """Return the labels that a state has. `also_taken` are others that no newcomer may get."""
        foreign = (label for name, label in stored.items() if label != name)
        return cls(stored, frozenset([*foreign, *also_taken]))

    def of(self, name: str, formers: Sequence[str] = ()) -> str:
        """Return the label for a name: its stored one, that of a former name, or a free one."""
        for known in (name, *formers):
            if known in self.stored:
                return self.stored[known]
        # Without a state, `was` is all that can lead `adopt` to what the nodes have.
        label = next((former for former in formers if former not in self.taken), name)
        number = 1
        while label in self.taken:
            number += 1
            label = f"{name}~{number}"
        return label


def role_scope(role: str) -> str:
    """Return the name under which the state keeps a role's primary."""
    return f"role {role}"


def service_scope(service: str) -> str:
    """Return the name under which the state keeps a service's primary."""
    return f"service {service}"
