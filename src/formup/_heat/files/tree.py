"""A TripleO tree: which files its Jinja sources stand for, and what each is rendered with."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Source
from formup._model.errors import InputError
from formup._source import yaml11
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.text import shown_path

if TYPE_CHECKING:
    from formup._heat.files.jinja import JinjaRenderer

SUFFIX = ".j2.yaml"
ROLES = "roles_data.yaml"
_NETWORKS = ("network_data.yaml", "network-data-samples/default-network-isolation.yaml")
_TAGS = {
    "compute": ("Compute", "HciCeph", "DistributedCompute"),
    "ceph": ("Ceph",),
    "ovsdpdk": ("ComputeOvsDpdk",),
    "storage": ("ObjectStorage", "BlockStorage", "Ceph"),
}


class Recipe(Struct, frozen=True):
    """How one file is rendered: from which source, and with which variables."""

    source: Path
    variables: dict[str, Any]


def find_roles(start: Path) -> Path | None:
    """Return the file of roles in a directory or the nearest above it, or None."""
    directory = Path(os.path.abspath(start))
    return next((d / ROLES for d in (directory, *directory.parents) if (d / ROLES).is_file()), None)


class JinjaTree:
    """A folder of Jinja sources with its roles and networks. `recipes` lists what they give."""

    def __init__(
        self, root: Path, roles: Path, networks: Path | None, folder: Folder, found: Diagnostics
    ) -> None:
        self.root = root
        self._folder = folder
        self._diagnostics = found
        self._roles_path = roles
        usual = (root / name for name in _NETWORKS if (root / name).is_file())
        self._networks_path = networks or next(usual, None)
        self.recipes = functools.cache(self._recipes)

    def text(self, recipe: Recipe) -> str:
        """Return the file that a recipe gives. Raises InputError."""
        return self._renderer.text(recipe.source, recipe.variables)

    def traced(self, recipe: Recipe, path: Path) -> Source:
        """Return the file that a recipe gives at this path, with places in its sources."""
        name = f"{shown_path(Path(self._folder.original(path)))} (rendered)"
        return self._renderer.traced(recipe.source, recipe.variables, name)

    def _recipes(self, directory: Path) -> dict[str, Recipe]:
        """Return the recipes of a directory's sources, by the name of the file that each gives."""
        found: dict[str, Recipe] = {}
        for source in sorted(directory.glob(f"[!.]*{SUFFIX}")):
            if source.name.endswith(f".role{SUFFIX}"):
                results = self._for_roles(source)
            elif source.name.endswith(f".network{SUFFIX}"):
                results = self._for_networks(source)
            else:
                variables = {"roles": self._roles, "networks": self._networks}
                found[source.name.replace(SUFFIX, ".yaml")] = Recipe(source, variables)
                continue
            for name, variables in results:
                if os.path.relpath(directory / name, self.root) not in self._excluded:
                    found[name] = Recipe(source, variables)
        return found

    def _for_roles(self, source: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        takes_map = "{{role.name}}" in self._folder.read(source).text
        stem = source.name.replace(f".role{SUFFIX}", ".yaml")
        for role in self._roles:
            name = f"{role['name'].lower()}-{stem}"
            if "network/config" in str(source) and self._has("network/config"):
                older = self._has("deprecated_nic") and role.get("deprecated_nic_config_name")
                name = os.path.basename(older or f"{role['name'].lower()}.yaml")
            variables = {"role": role if takes_map else role["name"], "networks": self._networks}
            is_unconstrained = not takes_map and role.get("disable_constraints")
            if is_unconstrained and self._has("disable_constraints"):
                variables["disable_constraints"] = True
            yield name, variables

    def _for_networks(self, source: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        stem = source.name.replace(f".network{SUFFIX}", ".yaml")
        word = "port" if source.parent.name.endswith("ports") else "network"
        for network in self._networks:
            if network.get("enabled") is not False:
                yield stem.replace(word, network["name_lower"]), {"network": network}

    def _has(self, rule: str) -> bool:
        """Return whether the tree's own tool has a rule, in which TripleO's releases differ."""
        return self._tool is None or rule in self._tool

    @functools.cached_property
    def _tool(self) -> str | None:
        path = self.root / "tools/process-templates.py"
        return self._folder.read(path).text if path.is_file() else None

    @functools.cached_property
    def _renderer(self) -> "JinjaRenderer":
        from formup._heat.files.jinja import JinjaRenderer

        return JinjaRenderer(self.root, self._folder)

    @functools.cached_property
    def _roles(self) -> list[dict[str, Any]]:
        roles = self._named(self._roles_path, "role")
        for role in roles if self._has("_set_tags") else ():
            tags = role.get("tags") or []
            implied = [tag for tag, starts in _TAGS.items() if role["name"].startswith(starts)]
            role["tags"] = [*tags, *(tag for tag in implied if tag not in tags)]
        return roles

    @functools.cached_property
    def _networks(self) -> list[dict[str, Any]]:
        networks = self._named(self._networks_path, "network") if self._networks_path else []
        for index, network in enumerate(networks):
            if self._has("idx"):
                network["idx"] = index
            if network.get("enabled") is not False and not network.get("name_lower"):
                network["name_lower"] = network["name"].lower()
        return networks

    @functools.cached_property
    def _excluded(self) -> list[str]:
        path = self.root / "j2_excludes.yaml"
        if not path.is_file():
            return []
        data = yaml11.value(parse(self._folder.read(path), Diagnostics(), ()))
        return list(data.get("name") or ()) if isinstance(data, dict) else []

    def _named(self, path: Path, noun: str) -> list[dict[str, Any]]:
        """Return the roles or networks that a file lists. Raises InputError."""
        tree = parse(self._folder.read(path), self._diagnostics, ())
        data = yaml11.value(tree) or []
        if not (isinstance(data, list) and all(map(_is_named, data))):
            remedy = "write a list of maps, each with a 'name' that has no slash"
            raise InputError(f"this is not a list of {noun}s", remedy, tree.place)
        return data


def _is_named(item: Any) -> bool:
    """Return whether a role or a network has a name, and its names can be part of a file's."""
    if not (isinstance(item, dict) and item.get("name")):
        return False
    names = [item[key] for key in ("name", "name_lower") if item.get(key) is not None]
    return all(isinstance(name, str) and "/" not in name for name in names)
