"""Hosts, groups and their variables, and which variable wins."""

import graphlib
import re
from typing import Any, TypeAlias

from msgspec import Struct

from formup._inventory.nodes import Provenance
from formup._model import names
from formup._model.diagnostics import Place
from formup._model.errors import InputError

# The YAML tags that Ansible adds.
TAGS = ("!unsafe", "!vault", "!vault-encrypted")
_PORT = re.compile(r"\[(.+:.*:.*[^\]])\]:([0-9]+)|((?:[^:\[]|\[[^\]]*\])+):([0-9]+)")


class Variable(Struct, frozen=True):
    value: Any  # an encrypted one is {"__ansible_vault": TEXT}
    place: Place
    is_unsafe: bool = False  # Ansible's word: it is never to be templated


Variables: TypeAlias = dict[str, Variable]


class Entity(Struct):
    """A host or a group."""

    place: Place | None
    parents: set[str] = set()
    inline: Variables = {}
    filed: Variables = {}  # from host_vars or group_vars
    vaults: list[str] = []  # the texts of those files that are encrypted whole


class AnsibleInventory:
    def __init__(self) -> None:
        self.hosts: dict[str, Entity] = {}
        self.groups = {"all": Entity(None), "ungrouped": Entity(None, {"all"})}

    def group(self, name: str, place: Place, parent: str | None = None) -> Entity:
        group = self.groups.setdefault(name, Entity(place, {"all"}))
        group.parents.update(filter(None, [parent]))
        return group

    def add_hosts(self, pattern: str, group: str, variables: Variables, place: Place) -> None:
        if port := _PORT.fullmatch(pattern):
            pattern = port[1] or port[3]
            variables = {"ansible_port": Variable(int(port[2] or port[4]), place)} | variables
        try:
            listed = names.expand(pattern.replace("[:", "[0:"))
        except InputError as error:
            raise InputError(str(error), error.remedy, place) from None
        for name in listed:
            host = self.hosts.setdefault(name, Entity(place))
            host.parents.update({group} - {"all", "ungrouped"})
            host.inline |= variables
        if len(self.hosts) > names.MAX_NODES:
            message = f"the inventory has more hosts than the limit of {names.MAX_NODES:,}"
            raise InputError(message, "split it", place)

    def flattened(self) -> dict[str, tuple[list[str], Variables]]:
        """For each host, all the groups that it is in, and its variables."""
        depths, ancestors = self._lineage()

        def rank(name: str) -> tuple[int, int, str]:
            given = self.groups[name].inline.get("ansible_group_priority")
            priority = str(given.value) if given else ""
            return depths[name], int(priority) if re.fullmatch(r"-?\d+", priority) else 1, name

        found = {}
        for name, host in self.hosts.items():
            parents = host.parents or {"ungrouped"}
            groups = sorted(parents.union(*(ancestors[p] for p in parents)), key=rank)
            layers = [self.groups[group].inline for group in groups]
            layers += [self.groups[group].filed for group in groups]
            variables = {
                k: v for layer in (*layers, host.inline, host.filed) for k, v in layer.items()
            }
            variables.pop("ansible_group_priority", None)
            found[name] = (groups, variables)
        return found

    def provenance(self, name: str, groups: list[str], variables: Variables) -> Provenance:
        homes = {
            key: (group, is_filed)
            for group in groups
            for is_filed, layer in enumerate((self.groups[group].inline, self.groups[group].filed))
            for key, variable in layer.items()
            if variables.get(key) is variable
        }
        entities = {f"group_vars/{group}": self.groups[group] for group in groups}
        return Provenance(
            frozenset(key for key, variable in variables.items() if variable.is_unsafe),
            {key: (group, bool(is_filed)) for key, (group, is_filed) in homes.items()},
            {
                f"{path}/vault{number}.yml": text
                for path, entity in (entities | {f"host_vars/{name}": self.hosts[name]}).items()
                for number, text in enumerate(entity.vaults)
            },
        )

    def _lineage(self) -> tuple[dict[str, int], dict[str, set[str]]]:
        depths: dict[str, int] = {}
        ancestors: dict[str, set[str]] = {}
        graph = {name: group.parents for name, group in self.groups.items()}
        try:
            for name in graphlib.TopologicalSorter(graph).static_order():
                depths[name] = max((depths[parent] + 1 for parent in graph[name]), default=0)
                ancestors[name] = graph[name].union(*(ancestors[parent] for parent in graph[name]))
        except graphlib.CycleError as error:
            loop = error.args[1]
            place = next(filter(None, (self.groups[name].place for name in loop)), None)
            message = f"groups contain each other: {' -> '.join(loop)}"
            raise InputError(message, "remove one of these children", place) from None
        return depths, ancestors
