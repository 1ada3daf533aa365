"""The order and the nesting of hosts and groups, which matter to Ansible and not to formup."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

ALL, UNGROUPED = "all", "ungrouped"


class Group(Struct, frozen=True):
    """What a group has directly in it, in the order written."""

    hosts: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    priority: int = 1  # among groups of one depth, the variables of the highest win


class Layout(Struct, frozen=True):
    """An inventory's hosts and groups as Ansible would have them, each in the order written.

    `groups` starts with `all` and `ungrouped`. `hosts` also has those that formup cannot reach.
    """

    hosts: tuple[str, ...] = ()
    groups: dict[str, Group] = {}

    @classmethod
    def of(cls, hosts: Iterable[str], groups: Mapping[str, Group]) -> "Layout":
        """Return a layout in which `all` has each parentless group, and `ungrouped` its hosts."""
        hosts = tuple(dict.fromkeys(hosts))
        top = groups.get(ALL, Group())
        named = {name: group for name, group in groups.items() if name not in (ALL, UNGROUPED)}
        nested = {child for group in named.values() for child in group.children}
        grouped = {host for group in named.values() for host in group.hosts}
        children = (UNGROUPED, *top.children, *(name for name in named if name not in nested))
        implicit = {
            ALL: replace(top, children=tuple(dict.fromkeys(children))),
            UNGROUPED: Group(tuple(host for host in hosts if host not in grouped)),
        }
        return cls(hosts, implicit | named)

    def with_roles(self, roles: Mapping[str, Sequence[str]], nodes: Iterable[str]) -> "Layout":
        """Return this layout with the roles and nodes that it lacks added at its end."""
        groups = {name: Group(tuple(dict.fromkeys(hosts))) for name, hosts in roles.items()}
        return Layout.of((*self.hosts, *nodes), self.groups | groups | self.groups)

    def members(self, name: str) -> list[str]:
        """Return a group's own hosts, and then those of its descendants, level by level."""
        names, seen = [name], {name}
        for each in names:  # The list grows as children are found.
            names += (child for child in self.groups[each].children if child not in seen)
            seen.update(self.groups[each].children)
        return list(dict.fromkeys(host for each in names for host in self.groups[each].hosts))
