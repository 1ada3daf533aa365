"""Finds the playbook of an `ansible` task, and all the files that it may read."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.entry import Entry, entry_of
from formup._actions.ansible.locations import Locations, absolute
from formup._actions.ansible.outline import ANY, HERE, Outline, Scope
from formup._actions.ansible.playbooks import PlaybookSearch
from formup._actions.ansible.selection import Selection
from formup._actions.base import ActionContext
from formup._model.diagnostics import suggest
from formup._model.work import FileBundle
from formup._runner.hooks.ansible_rules import explained
from formup._source.bundles import BundlePacker
from formup._source.shapes import Fields

_MOST_LEFT_OUT = 2000
_LINKS = "formup-collections"  # where a node finds a project that is itself a collection
# Where these lookups miss a file, they go on without it.
_SILENT = ("fileglob", "filetree", "first_found", "password")


class PlaybookFiles(Struct, frozen=True, kw_only=True):
    """A task's playbook and its files. Every `Path` is absolute."""

    bundle: FileBundle  # all that the playbook may read
    root: Path  # the directory that the bundle's entries are relative to
    playbook: Path
    text: str | None  # the playbook, if formup has made it and there is no file at its path
    config: Path | None  # the user's ansible.cfg
    role_homes: tuple[Path, ...]  # directories of roles that Ansible would not find by itself
    collection_homes: tuple[Path, ...]  # likewise, each with an `ansible_collections` in it
    own_collection: tuple[str, Path] | None  # the project, if the playbook names it as a collection
    inventory_files: dict[str, Path]  # for each node, what `inventory_file` stands for
    outline: Outline
    settings: AnsibleConfig
    # The rest is for nodes that run it themselves, with paths that are relative to the bundle.
    shipped_paths: dict[str, Any] = {}  # of the playbook and its settings
    left_out: list[str] = []  # the files that it may turn out to need, and that are not shipped
    holders: dict[str, frozenset[str]] = {}  # the files that only these hosts' variables name


def find_files(fields: Fields, context: ActionContext, *, together: bool) -> PlaybookFiles:
    """Follow a task's playbook, task list or role to all that it may read.

    If the nodes run it `together`, Ansible works in the project's own folder. The bundle then
    only tells when to run it again, and is stored for a rollback.
    """
    return _Finder(fields, context, together).files()


class _Finder:
    """Searches from one task's playbook, and packs what is found."""

    def __init__(self, fields: Fields, context: ActionContext, together: bool) -> None:
        self._context, self._together, self._fields = context, together, fields
        self._folder = folder = context.expressions.folder
        bases = context.expressions.bases_at(context.place)
        self._entry: Entry = entry_of(fields, context)
        top = absolute(self._entry.path).parent
        self._config = AnsibleConfig([top, *bases], folder, context.place)
        self._locations = Locations(self._config, bases)
        self._search = PlaybookSearch(context, self._locations, top)
        self._search.run(self._entry, is_certain=not together)
        self._selection = Selection(self._search, self._locations, context.inventory.layout.hosts)
        self._packer = BundlePacker(folder, context.place, bases[0])

    def files(self) -> PlaybookFiles:
        entry, packer, locations = self._entry, self._packer, self._locations
        if entry.text is None:
            packer.add(entry.path)
        else:
            packer.put(entry.path, entry.text)
        self._folder.has_secrets |= any(self._search.references.passwords())
        listed = [self._context.expressions.locate(path) for path in self._fields.get("ship", ())]
        if self._together:
            self._track(listed)
        for_nodes = {} if self._together else self._ship(listed)
        inventories = self._search.variables.inventory_files
        return PlaybookFiles(
            bundle=packer.pack(),
            root=packer.root,
            playbook=absolute(entry.path),
            text=entry.text,
            config=absolute(self._config.path) if self._config.path else None,
            role_homes=tuple(map(absolute, locations.role_homes)),
            collection_homes=tuple(locations.collection_homes),
            own_collection=locations.own_collection,
            inventory_files={name: absolute(path) for name, path in inventories.items()},
            outline=self._search.outline,
            settings=self._config,
            **for_nodes,
        )

    def _track(self, listed: list[Path]) -> None:
        """Pack all that may matter to a run in the project's folder, but not what that writes."""
        selection, config = self._selection, filter(None, [self._config.path])
        for path in (*selection.needed(), *config, *listed, *selection.likely()):
            if not selection.is_written(os.path.abspath(path)):
                self._packer.add(path)
        self._packer.keep(lambda name: not selection.is_written(name))

    def _ship(self, listed: list[Path]) -> dict[str, Any]:
        """Pack what the nodes need, and report what the project lacks. Return the rest for them."""
        packer, outline = self._packer, self._search.outline
        for path in (*self._selection.needed(), *listed):
            packer.add(path)
        if not outline.names.isdisjoint(("inventory_dir", "inventory_file")):
            for file in set(self._search.variables.inventory_files.values()):
                packer.make_directory(file.parent)
        shipped_paths = self._add_config() | {"playbook": packer.relative(self._entry.path)}
        holders = self._selection.holders().items()
        if not self._folder.is_mirrored:
            self._report_missing()
        return {
            "shipped_paths": shipped_paths,
            "left_out": self._left_out(),
            "holders": {packer.relative(path): hosts for path, hosts in holders},
        }

    def _add_config(self) -> dict[str, Any]:
        """Add an ansible.cfg if one is needed, and return the paths that come from it."""
        packer, config, locations = self._packer, self._config, self._locations
        path = config.path or self._entry.path.parent / "ansible.cfg"
        homes = list(locations.collection_homes)
        if own := locations.own_collection:
            homes.append(own[1] / _LINKS)
            packer.link(homes[-1].joinpath("ansible_collections", *own[0].split(".")), own[1])
        if not (config.path or locations.role_homes or homes):
            return {}
        packer.put(path, config.for_node(path.parent, locations.role_homes, homes))
        plugins = config.directories("callback_plugins")
        return {"config": packer.relative(path), "plugins": list(map(packer.relative, plugins))}

    def _left_out(self) -> list[str]:
        """Return the files that a name may stand for, though they are not shipped.

        The node refuses to go on without one. Where a lookup is all but sure to, that is reported.
        """
        shipped = {entry.relative[1:] for entry in self._packer.pack().entries}
        relative = functools.cache(self._packer.relative)
        silent: dict[str, None] = {}
        others: dict[str, None] = {}
        for each, paths in self._selection.possible():
            names = [name for name in map(relative, paths) if name not in shipped]
            (silent if each.reader in _SILENT else others).update(dict.fromkeys(names))
            is_vague = each.is_glob and bool(re.search(f"{ANY}.*/|^{ANY}+$", each.name))
            is_doomed = names and (is_vague or len(silent) > _MOST_LEFT_OUT)
            is_settled = "ship" in self._fields or self._folder.is_mirrored
            if is_doomed and each.scope.is_certain and each.reader in _SILENT and not is_settled:
                lookup = f"the {each.reader} '{_shown(each.name)}'"
                message = f"formup cannot tell which files {lookup} needs"
                remedy = "list them or their directory under 'ship', or write 'ship: []' for none"
                self._context.diagnostics.error(message, each.place, remedy)
        return list(silent | others)[:_MOST_LEFT_OUT]

    def _report_missing(self) -> None:
        diagnostics, references = self._context.diagnostics, self._search.references
        passwords = [each for each, _ in references.passwords()]
        found = {each.place for each in passwords if references.found[each] or ANY in each.name}
        for each in passwords:
            if each.scope.is_certain and each.place not in found:
                message, remedy = explained("password", _shown(each.name))
                diagnostics.error(message, each.place, remedy)
        for (noun, name), place in self._search.outline.missing.items():
            remedy = "create it, or correct the path"
            if noun == "collection":
                command = f"ansible-galaxy collection install -p collections {name}"
                remedy = f"install it on the nodes, or to ship it, run: {command}"
            elif noun == "role":
                known = self._locations.known_roles(Scope(absolute(self._entry.path).parent))
                remedy = suggest(name, known, "put it under roles/, or install it on the nodes")
            diagnostics.warn(f"the project has no {noun} '{name}'", place, remedy)


def _shown(name: str) -> str:
    """Return the name of a file for a message."""
    if name.startswith(HERE):
        name = os.path.relpath(name.replace(HERE, "").replace(ANY, "*"))
    return re.sub(f"{ANY}+", "*", name.replace(HERE, ""))
