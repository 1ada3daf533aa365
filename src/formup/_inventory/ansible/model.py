"""Hosts, groups and their variables, and which variable wins."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct

from formup._inventory.layout import Group, Layout
from formup._inventory.nodes import Provenance
from formup._model import names
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.graph import with_ancestors
from formup._source.cycles import Edge, dependency_order

# The YAML tags that Ansible adds.
TAGS = ("!unsafe", "!vault", "!vault-encrypted")
_PORT = re.compile(r"\[(.+:.*:.*[^\]])\]:([0-9]+)|((?:[^:\[]|\[[^\]]*\])+):([0-9]+)")


class Variable(Struct, frozen=True):
    """The value of one of Ansible's variables, and where it is set."""

    value: Any  # an encrypted one is {"__ansible_vault": TEXT}
    place: Place
    is_unsafe: bool = False  # Ansible's word: it is never to be templated
    exact: Any = None  # the value with marks, if it holds a date, a typed key or an unsafe part


Variables: TypeAlias = dict[str, Variable]


class Entity(Struct):
    """A host or a group, with the variables that are set on it directly."""

    place: Place | None
    parents: dict[str, Place | None] = {}  # its groups, each with where it is put into that
    inline: Variables = {}
    from_files: Variables = {}  # from host_vars or group_vars
    vaults: list[str] = []  # the texts of those files that are encrypted whole
    file: Path | None = None  # of a host: the first of the inventory's files that has it
    # Of a group: what is directly in it, in the order written.
    hosts: dict[str, None] = {}
    children: dict[str, None] = {}

    @property
    def priority(self) -> int:
        """A group's `ansible_group_priority`, which counts only in the inventory itself."""
        given = self.inline.get("ansible_group_priority")
        return int(given.value) if given and re.fullmatch(r"-?\d+", str(given.value)) else 1


class AnsibleInventory:
    """The hosts and groups of an Ansible inventory, which its readers fill in."""

    def __init__(self) -> None:
        self.hosts: dict[str, Entity] = {}
        self.groups = {"all": Entity(None), "ungrouped": Entity(None, {"all": None})}
        self.file: Path | None = None  # the one that is being read

    def group(self, name: str, place: Place, parent: str | None = None) -> Entity:
        """Return a group, adding it if it is new, and make it a child of `parent`."""
        group = self.groups.setdefault(name, Entity(place, {"all": None}))
        if parent:
            group.parents[parent] = place
            self.groups[parent].children[name] = None
        return group

    def add_hosts(self, pattern: str, group: str, variables: Variables, place: Place) -> None:
        """Put the hosts of a pattern, which may have a range and a port, into a group."""
        if port := _PORT.fullmatch(pattern):
            pattern = port[1] or port[3]
            variables = {"ansible_port": Variable(int(port[2] or port[4]), place)} | variables
        try:
            listed = names.expand(pattern.replace("[:", "[0:"))
        except InputError as error:
            raise InputError(str(error), error.remedy, place) from None
        for name in listed:
            host = self.hosts.setdefault(name, Entity(place, file=self.file))
            self.groups[group].hosts[name] = None
            if group not in ("all", "ungrouped"):
                host.parents[group] = place
            host.inline |= variables
        if len(self.hosts) > names.MAX_NODES:
            message = f"the inventory has more hosts than the limit of {names.MAX_NODES:,}"
            raise InputError(message, "split it", place)

    def flattened(self) -> dict[str, tuple[list[str], Variables]]:
        """Return for each host all of its groups, the weakest first, and the variables that win."""
        depths = self._depths()

        def rank(name: str) -> tuple[int, int, str]:
            return depths[name], self.groups[name].priority, name

        found = {}
        for name, host in self.hosts.items():
            own = host.parents or ["ungrouped"]
            groups = sorted(with_ancestors(own, lambda group: self.groups[group].parents), key=rank)
            layers = [self.groups[group].inline for group in groups]
            layers += [self.groups[group].from_files for group in groups]
            layers += [host.inline, host.from_files]
            variables = {key: variable for layer in layers for key, variable in layer.items()}
            variables.pop("ansible_group_priority", None)
            found[name] = (groups, variables)
        return found

    def layout(self) -> Layout:
        """Return the order and the nesting of the hosts and groups."""
        groups = {
            name: Group(tuple(group.hosts), tuple(group.children), group.priority)
            for name, group in self.groups.items()
        }
        return Layout.of(self.hosts, groups)

    def provenance(
        self, name: str, groups: list[str], variables: Variables, layout: Layout
    ) -> Provenance:
        """Return where a host's variables come from, given what `flattened` has for it."""
        homes: dict[str, tuple[str, bool]] = {}
        for group in groups:
            entity = self.groups[group]
            for layer in (entity.inline, entity.from_files):
                winners = (key for key, variable in layer.items() if variables.get(key) is variable)
                homes |= dict.fromkeys(winners, (group, layer is entity.from_files))
        entities = {f"group_vars/{group}": self.groups[group] for group in groups}
        entities[f"host_vars/{name}"] = self.hosts[name]
        vaults = {
            f"{path}/vault{number}.yml": text
            for path, entity in entities.items()
            for number, text in enumerate(entity.vaults)
        }
        unsafe = frozenset(key for key, variable in variables.items() if variable.is_unsafe)
        return Provenance(
            unsafe=unsafe,
            groups=homes,
            vaults=vaults,
            places={key: variable.place for key, variable in variables.items()},
            file=self.hosts[name].file,
            layout=layout,
            values={key: variable.value for key, variable in variables.items()},
            exact={key: each.exact for key, each in variables.items() if each.exact is not None},
            outranking=_outranking(entities.values(), variables),
        )

    def _depths(self) -> dict[str, int]:
        """Return the length of each group's longest way up to `all`."""
        edges = {
            name: {parent: Edge("is a child of", place) for parent, place in group.parents.items()}
            for name, group in self.groups.items()
        }
        depths: dict[str, int] = {}
        for name in dependency_order(edges, "groups contain each other", "remove one of these"):
            depths[name] = max((depths[parent] + 1 for parent in edges[name]), default=0)
        return depths


def marked_map(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Return a map for `Variable.exact`. JSON has only texts as keys, so others need a mark."""
    entries = dict(pairs)
    is_plain = all(isinstance(key, str) for key in entries)
    return entries if is_plain else {"__ansible_pairs": list(map(list, entries.items()))}


def _outranking(entities: Iterable[Entity], winners: Variables) -> dict[str, bool]:
    """Return `Provenance.outranking`, given a host with its groups, and the variables that win."""
    found: dict[str, bool] = {}
    for entity in entities:
        for layer in (entity.inline, entity.from_files):
            for name, each in layer.items():
                winner = winners.get(name, each)
                if winner is not each and {type(winner.value), type(each.value)} == {dict}:
                    found[name] = found.get(name, True) and layer is entity.from_files
    return found
