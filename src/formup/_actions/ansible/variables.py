"""The variables that a playbook can see, each with every value that it is given."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from formup._actions.ansible.locations import marked
from formup._actions.ansible.outline import ANY, Definition, Scope
from formup._actions.ansible.syntax import templates_in, words_in
from formup._actions.base import ActionContext
from formup._inventory.nodes import Member, Provenance
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._source.tree import Pairs, Tree, plain, tree_of

# Files are often named after these facts. Any other value is still allowed for.
_SYSTEMS = (
    "AlmaLinux Alpine Amazon Archlinux CentOS Debian Fedora FreeBSD Gentoo OracleLinux RedHat Rocky"
    " SLES Suse Ubuntu"
)
_MOST_CHANGES = 1000  # A loop that feeds on its own items must come to an end.
_FACTS = {name: [*_SYSTEMS.split(), ANY] for name in ("distribution", "os_family")}


class Variables:
    """Collects definitions, starting with those of the inventory and the task's inputs."""

    def __init__(self, context: ActionContext, top: Path, result_names: set[str]) -> None:
        self.definitions: dict[str, list[Definition]] = {}
        self.inputs = context.inputs
        self.count = 0
        self.has_unread = False  # a file of them is encrypted, so that any may have other values
        self._result_names = result_names
        self._items: dict[str, dict[Place, list[Any]]] = {}  # of the loops around includes
        self._seen: set[tuple[int, object]] = set()
        self._written: dict[int, Any] = {}
        self._versions: collections.Counter[str] = collections.Counter()
        self.asked: dict[str, int] = {}  # gets the version of each variable whose values are read
        # For each variable the words in its values, and for each word the variables that have it.
        self._words: dict[str, set[str]] = {}
        self._users: dict[str, set[str]] = {}
        self._leading = functools.cache(lambda words, _: _closure(words, self._users))
        members = context.inventory.members.values()
        self.inventory_files = {m.node.name: inventory_file(m, context) for m in members}
        holders: dict[int, list[Member]] = {}  # The nodes of a role often share their data.
        for member in members:
            holders.setdefault(id(member.data), []).append(member)
        self._define_data(holders, context, top)

    def _define_data(
        self, holders: dict[int, list[Member]], context: ActionContext, top: Path
    ) -> None:
        values: dict[tuple[str, object], tuple[Tree, set[str]]] = {}
        for sharers in holders.values():
            provenance = sharers[0].provenance or Provenance()
            self.has_unread |= bool(provenance.vaults)
            for name, value in sharers[0].data.items():
                place = provenance.places.get(name, context.place)
                if (key := (name, (place, repr(value)))) not in values:
                    is_final = name in provenance.unsafe and "{" in repr(value)
                    values[key] = (tree_of(ANY if is_final else value, place), set())
                values[key][1].update(member.node.name for member in sharers)
        for (name, _), (tree, hosts) in values.items():
            self.define(name, tree, Scope(top, is_certain=True, hosts=frozenset(hosts)))

    def define(self, name: str, value: Tree, scope: Scope, *, is_weak: bool = False) -> None:
        """Add one more value that a variable may have."""
        if (key := (id(value), (name, scope.play, scope.is_certain))) not in self._seen:
            self._seen.add(key)
            self.definitions.setdefault(name, []).append(Definition(value, scope, is_weak))
            self._count_change(name)
            for word in (word for each in templates_in(value) for word in words_in(each.text)):
                self._words.setdefault(name, set()).add(word)
                self._users.setdefault(word, set()).add(name)

    def _count_change(self, name: str) -> None:
        self.count += 1
        self._versions[name] += 1

    def version(self, name: str) -> int:
        """Return a number that grows whenever a variable may have got more values."""
        return self._versions[name] + self.has_unread + (name in self._result_names)

    def has_versions(self, versions: Mapping[str, int]) -> bool:
        """Return whether these variables are still as they were."""
        return all(self.version(name) == number for name, number in versions.items())

    def leading_to(self, *words: str) -> set[str]:
        """Return the variables whose values have one of these words, also by way of others."""
        return self._leading(words, self.count)

    def reached_from(self, names: set[str]) -> set[str]:
        """Return these names with all the words in their values, also by way of others."""
        return names | _closure(names, self._words)

    def define_all(self, tree: Tree | None, scope: Scope, *, is_weak: bool = False) -> None:
        """Add the variables of a map."""
        for name, (_, value) in tree.pairs.items() if isinstance(tree, Pairs) else ():
            self.define(name, value, scope, is_weak=is_weak)

    def pass_on(self, name: str, place: Place, items: list[Any]) -> None:
        """Give the variable of an include's loop its values, for the tasks inside."""
        loops = self._items.setdefault(name, {})
        if loops.get(place) != items and self._versions[name] < _MOST_CHANGES:
            self._count_change(name)
        loops[place] = items

    def seen_from(self, name: str, scope: Scope) -> list[Definition]:
        """Return a variable's definitions. Where a role has its own, other roles' do not count."""
        found = self.definitions.get(name, [])
        near = [d for d in found if d.scope.roles and d.scope.roles[0] in scope.roles]
        return [*near, *(d for d in found if not d.scope.roles)] if near else found

    def values(self, name: str, scope: Scope, own: Mapping[str, Any]) -> list[Any]:
        """Return a variable's values as they are written. `own` has those of the task itself."""
        if name in self.inputs:
            with contextlib.suppress(InputError):
                if not self.inputs[name].references:
                    return [self.inputs[name].compute({})]
            return [ANY]
        if name in own:
            return [own[name]]
        self.asked.setdefault(name, self.version(name))
        if special := list(self._special(name, scope)):
            return special
        trees = {id(each.value): each.value for each in self.seen_from(name, scope)}
        for key in trees.keys() - self._written.keys():
            self._written[key] = written(trees[key])
        found = [self._written[key] for key in trees]
        found += (
            item for place in scope.loops for item in self._items.get(name, {}).get(place, ())
        )
        is_open = self.has_unread or name in self._result_names or not found
        return [*found, ANY] if is_open else found

    def _special(self, name: str, scope: Scope) -> Iterator[Any]:
        """Yield the values of a variable that Ansible sets by itself."""
        if name == "playbook_dir":
            yield marked(scope.top)
        elif name == "role_path" and scope.roles:
            yield marked(scope.roles[0])
        elif name == "role_name" and scope.roles:
            yield scope.roles[0].name
        elif name == "inventory_dir":
            yield from {marked(file.parent): None for file in self.inventory_files.values()}
        elif name == "ansible_facts":
            yield from ({fact: value} for fact, values in _FACTS.items() for value in values)
        elif name.startswith("ansible_"):
            yield from _FACTS.get(name.removeprefix("ansible_"), ())


def _closure(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return all that one or more edges lead to."""
    found: set[str] = set()
    while starts := {each for start in starts for each in edges.get(start, ())} - found:
        found.update(starts)
    return found


def inventory_file(member: Member, context: ActionContext) -> Path:
    """Return the inventory that has a node. For any other node, the cluster file stands in."""
    file = member.provenance and member.provenance.file
    return file or context.expressions.bases[-1] / "formup.yaml"


def written(tree: Tree | None) -> Any:
    """Return a tree as lists, maps and texts, with its expressions as they stand."""
    if tree is None:
        return []
    return plain(tree, lambda each: ANY if each.tag.startswith("!vault") else each.text)
