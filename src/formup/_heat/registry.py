"""The resource registry: which template or built-in type a type's name stands for."""

import fnmatch
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

_MAX_ALIASES = 50  # in one chain

# A type's name or a template's path, by type. Under `resources`, such a map by resource.
Entries: TypeAlias = "dict[str, str | Path | Entries]"
EntryPath: TypeAlias = tuple[str, ...]  # a type's name, or a resource's and then a type's


class RegistryMatch(Struct, frozen=True):
    """What a type's name stands for: a built-in type's name, or the path of a template."""

    target: str | Path
    entry: EntryPath = ()  # where the registry names that template


class ResourceRegistry(Struct, frozen=True):
    """The mappings of types that hold in one stack: for all resources, and for those of a name."""

    types: Entries = {}
    resources: Entries = {}

    def find(self, name: str, resource: str, built_in: Collection[str]) -> RegistryMatch | None:
        """Return what a resource's type stands for, or None if it leads to nothing.

        An entry that leads nowhere is passed over, and so is one that leads back.
        """

        def follow(name: str, seen: tuple[str, ...]) -> RegistryMatch | None:
            for entry, target in (
                self._candidates(name, resource) if len(seen) < _MAX_ALIASES else ()
            ):
                if isinstance(target, Path):
                    return RegistryMatch(target, entry)
                if target not in (name, *seen) and (match := follow(target, (*seen, name))):
                    return match
            return RegistryMatch(name) if name in built_in else None

        return follow(name, ())

    def inside(self, resource: str, entry: EntryPath) -> "ResourceRegistry":
        """Return the registry for the stack that is nested in a resource.

        It lacks the `entry` that has led there, so a template may use the type it stands in for.
        """
        types = self.types
        nested: Entries = {}
        if len(entry) == 1:
            types = {name: target for name, target in types.items() if name != entry[0]}
        # The resource's own name comes last, so that it wins over the patterns that match it.
        for pattern in sorted(self.resources, key=lambda pattern: pattern == resource):
            inner = self.resources[pattern]
            if isinstance(inner, dict) and fnmatch.fnmatchcase(resource, pattern):
                nested |= inner
        return ResourceRegistry(types, nested)

    def _candidates(self, name: str, resource: str) -> Iterator[tuple[EntryPath, str | Path]]:
        own = self.resources.get(resource)
        if isinstance(own, dict) and isinstance(target := own.get(name), str | Path):
            yield (resource, name), target
        # Heat takes them in alphabetical order, so a wildcard goes before the name that it covers.
        globs = [key for key in self.types if key[-1:] == "*" and name.startswith(key[:-1])]
        for key in sorted([*globs, name]):
            target = self.types.get(key)
            if key == name and isinstance(target, str | Path):
                yield (key,), target
            elif isinstance(target, str):
                yield (key,), target.replace("*", name[len(key) - 1 :])
