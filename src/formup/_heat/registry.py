"""The resource registry: which template or built-in type a type's name stands for."""

import fnmatch
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

# A type's name or a template's path, by type. Under `resources`, such a map by resource.
Entries: TypeAlias = "dict[str, str | Path | Entries]"


class RegistryMatch(Struct, frozen=True):
    target: str | Path
    entry: tuple[str, ...] = ()  # where the registry names that template


class ResourceRegistry(Struct, frozen=True):
    types: Entries = {}
    resources: Entries = {}

    def find(self, name: str, resource: str, built_in: Collection[str]) -> RegistryMatch | None:
        """An entry that leads nowhere is passed over, and so is one that leads back."""

        def follow(name: str, seen: tuple[str, ...]) -> RegistryMatch | None:
            for entry, target in self._candidates(name, resource) if len(seen) < 50 else ():
                if isinstance(target, Path):
                    return RegistryMatch(target, entry)
                if target not in (name, *seen) and (match := follow(target, (*seen, name))):
                    return match
            return RegistryMatch(name) if name in built_in else None

        return follow(name, ())

    def inside(self, resource: str, entry: tuple[str, ...]) -> "ResourceRegistry":
        """For a resource's own stack. A template may use the type that it stands in for."""
        types, nested = self.types, dict[str, "str | Path | Entries"]()
        if len(entry) == 1:
            types = {name: target for name, target in types.items() if name != entry[0]}
        for pattern in sorted(self.resources, key=resource.__eq__):
            inner = self.resources[pattern]
            if isinstance(inner, dict) and fnmatch.fnmatchcase(resource, pattern):
                nested |= inner
        return replace(self, types=types, resources=nested)

    def _candidates(self, name: str, resource: str) -> Iterator[tuple[tuple[str, ...], str | Path]]:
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
