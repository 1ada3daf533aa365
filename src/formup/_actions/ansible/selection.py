"""Chooses among the files that a search has found: those to ship, or those to keep track of."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from formup._actions.ansible.locations import Locations
from formup._actions.ansible.outline import ANY, HERE
from formup._actions.ansible.playbooks import PlaybookSearch
from formup._actions.ansible.references import Reference

# What Ansible and Python leave behind.
_LITTER = re.compile(r".*\.(retry|pyc|ansible_lockfile)")
_OWN_OUTPUT = ("log_path", "fact_caching_connection", "retry_files_save_path", "local_tmp")


class Selection:
    """The files of a finished search."""

    def __init__(
        self, search: PlaybookSearch, locations: Locations, hosts: Collection[str]
    ) -> None:
        self._search = search
        self._locations = locations
        self._found = search.references.found
        self._hosts = hosts
        outline = search.outline
        names = {*outline.written, *(name for _, name in search.references.passwords())}
        self._written = {name for name in names if ANY not in name}
        self._maybe_written = _either(names - self._written)
        self._fetched = re.compile(f"(?:{_either(outline.fetched_into).pattern})/([^/]+)(/.*)?")
        own = (path for key in _OWN_OUTPUT for path in locations.config.paths(key))
        self._own_output = tuple(os.path.abspath(path) + "/" for path in own)

    def needed(self) -> list[Path]:
        """Return the files and directories that the playbook is known to name."""
        named = (path for paths in self._found.values() for path in paths)
        return list(dict.fromkeys((*self._search.paths, *named)))

    def possible(self) -> Iterator[tuple[Reference, list[Path]]]:
        """Yield each name that only a run can complete, with the files that it may stand for."""
        seen = set()
        for each in self._found:
            key = (each.name, each.kind, each.reader, each.scope.roles[:1], each.scope.top)
            if ANY in each.name and key not in seen:
                seen.add(key)
                find = self._locations.possible
                yield each, find(each.name, each.scope, each.kind, is_glob=each.is_glob)

    def likely(self) -> Iterator[Path]:
        """Yield the `possible` files of those names that say more than that it is some file."""
        for each, paths in self.possible():
            name = each.name.split(HERE)[-1].lstrip("/")
            if not name.strip(f"{ANY}*/"):
                continue
            # A name such as "{{ system }}.yml" is hardly that of a file in some other directory.
            homes = {each.scope.top, *each.scope.here}
            yield from (path for path in paths if "/" in name or path.parent in homes)

    def holders(self) -> dict[Path, frozenset[str]]:
        """Return the files that only some hosts' own variables name, each with those hosts."""
        hosts: dict[Path, frozenset[str]] = {}
        shared = set(self._search.paths)
        for each, paths in self._found.items():
            for path in paths:
                if each.scope.hosts is None:
                    shared.add(path)
                else:
                    hosts[path] = hosts.get(path, frozenset()) | each.scope.hosts
        return {p: names for p, names in hosts.items() if shared.isdisjoint((p, *p.parents))}

    def is_written(self, name: str) -> bool:
        """Return whether a file, by its absolute name, is one that a run of the playbook writes."""
        if (
            name in self._written
            or _LITTER.fullmatch(name)
            or f"{name}/".startswith(self._own_output)
        ):
            return True
        if (fetched := self._fetched.fullmatch(name)) and fetched[1] in self._hosts:
            return True
        return bool(self._maybe_written.fullmatch(name)) and not self._search.has_read(Path(name))


def _either(names: Collection[str]) -> re.Pattern[str]:
    """Return a pattern for any of these names, in which an unknown part holds no slash."""
    choices = ("[^/]*".join(map(re.escape, re.split(f"{ANY}+", name))) for name in sorted(names))
    return re.compile("|".join(choices) or "(?!)")
