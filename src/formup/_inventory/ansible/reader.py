"""Finds an inventory's files, and reads those that are YAML or JSON."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from formup._inventory.ansible.ini import read_ini
from formup._inventory.ansible.model import (
    TAGS,
    AnsibleInventory,
    Entity,
    Variable,
    Variables,
    marked_map,
)
from formup._model.diagnostics import Diagnostics, Place, Source, suggest
from formup._model.errors import InputError
from formup._model.secrecy import may_hold_secret
from formup._source import yaml11
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, listed, map_of

GROUP_KEYS = ("hosts", "children", "vars")
YAML_SUFFIXES = (".yml", ".yaml", ".json")
VAULT = "__ansible_vault"

_VAULT_HEADER = "$ANSIBLE_VAULT;"
_IGNORED = re.compile(r"\..*|.*(~|\.(orig|bak|swp|cfg|retry|md|txt|rst|pyc|rpm))|(host|group)_vars")
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([Tt ][ \d:.+Z-]+)?")
_SAVE = "save its hosts with 'ansible-inventory -i FILE --list > hosts.json', and give that"


def as_tree(path: Path, source: Source) -> Pairs | None:
    """Parse a file without reporting anything. Return None if it is no map, and so may be INI."""
    try:
        tree = parse(source, Diagnostics(), TAGS)
    except InputError:
        if path.suffix in YAML_SUFFIXES:
            raise
        return None
    return tree if isinstance(tree, Pairs) else None


class AnsibleReader:
    """Reads the files of one Ansible inventory."""

    def __init__(self, folder: Folder, diagnostics: Diagnostics) -> None:
        self._folder = folder
        self._diagnostics = diagnostics
        self._inventory = AnsibleInventory()

    def read(self, path: Path) -> AnsibleInventory:
        """Read an inventory's file or directory, and the `group_vars` and `host_vars` beside it."""
        inventory = self._inventory
        for file in _files(path):
            self._file(file)
        base = path if path.is_dir() else path.parent
        for kind, entities in (("group", inventory.groups), ("host", inventory.hosts)):
            directory = base / f"{kind}_vars"
            present = {entry.name for entry in directory.glob("*")}
            for name, entity in entities.items() if present else ():
                found = [name + end for end in ("", *YAML_SUFFIXES) if name + end in present]
                for file in _files(directory / found[0]) if found else ():
                    if file.name == found[0] or file.suffix in ("", *YAML_SUFFIXES):
                        self._variables_file(file, entity)
        return inventory

    def _source(self, path: Path) -> Source:
        source = self._folder.read(path)
        if may_hold_secret(source.text):
            self._folder.has_secrets, source.quotable = True, False
        return source

    def _file(self, path: Path) -> None:
        source, self._inventory.file = self._source(path), path
        if source.text.startswith(_VAULT_HEADER):
            raise InputError(f"{source.name} is vault-encrypted", _SAVE, Place(source, 1))
        tree = as_tree(path, source)
        if source.text.startswith("#!") or (tree and isinstance(tree.get("plugin"), Scalar)):
            raise InputError(f"{source.name} is a dynamic inventory", _SAVE, Place(source, 1))
        if tree is None:
            read_ini(source, self._inventory, self._diagnostics)
            return
        parse(source, self._diagnostics, TAGS)
        for key, body in tree.pairs.values():
            if key.text != "_meta":
                self._group(key, body, None)
        meta = tree.get("_meta")
        self._hosts(meta.get("hostvars") if isinstance(meta, Pairs) else None, "ungrouped")

    def _hosts(self, tree: Tree | None, group: str) -> None:
        for host, variables in self._entries(tree):
            self._inventory.add_hosts(host.text, group, self._variables(variables), host.place)

    def _group(self, name: Scalar, body: Tree | None, parent: str | None) -> None:
        group = self._inventory.group(name.text, name.place, parent)
        if isinstance(body, Items):
            body = map_of(body.place, hosts=body)
        for key, value in self._entries(body):
            if key.text == "vars":
                group.inline |= self._variables(value)
            elif key.text == "children":
                for child, contents in self._entries(value):
                    self._group(child, contents, name.text)
            elif key.text == "hosts":
                self._hosts(value, name.text)
            else:
                message = f"unknown key '{key.text}' in group '{name.text}'"
                self._diagnostics.error(message, key.place, suggest(key.text, GROUP_KEYS))

    def _entries(self, tree: Tree | None) -> list[tuple[Scalar, Tree | None]]:
        """Return the keys and values of a map. Names alone count as keys without values."""
        if isinstance(tree, Pairs):
            return list(tree.pairs.values())
        for item in listed(tree):
            if not isinstance(item, Scalar):
                self._diagnostics.error("this is not a name", item.place, "write a map of names")
        return [(item, None) for item in listed(tree) if isinstance(item, Scalar)]

    def _variables_file(self, path: Path, entity: Entity) -> None:
        source = self._source(path)
        if source.text.startswith(_VAULT_HEADER):
            entity.vaults.append(source.text)
            self._warn_of_vault(source.name, Place(source, 1))
        else:
            entity.from_files |= self._variables(parse(source, self._diagnostics, TAGS))

    def _warn_of_vault(self, subject: str, place: Place) -> None:
        self._diagnostics.warn(
            f"{subject} is vault-encrypted, so only Ansible itself can read it",
            place,
            "give an 'ansible' task a 'vault_password'; for others, use a secret parameter",
        )

    def _variables(self, tree: Tree | None) -> Variables:
        if not isinstance(tree, Pairs):
            if tree and not is_null(tree):
                self._diagnostics.error(
                    "these are not variables", tree.place, "write 'NAME: VALUE'"
                )
            return {}
        found = {}
        for name, (key, given) in tree.pairs.items():
            tags_met: set[str] = set()
            value, exact = _value(given, tags_met), _exact(given)
            is_unsafe = "unsafe" in tags_met
            found[name] = Variable(value, key.place, is_unsafe, None if exact == value else exact)
            if "vault" in tags_met:
                self._warn_of_vault(f"'{name}'", key.place)
        return found


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not _IGNORED.fullmatch(child.name):
            yield from _files(child)


def _value(tree: Tree, tags_met: set[str]) -> Any:
    if isinstance(tree, Items):
        return [_value(item, tags_met) for item in tree.items]
    tag = tree.tag if isinstance(tree, Scalar) else ""
    if isinstance(tree, Pairs):
        inner = tree.get(VAULT) or tree.get("__ansible_unsafe")
        if not isinstance(inner, Scalar):
            return {
                yaml11.key_text(key): _value(item, tags_met) for key, item in tree.pairs.values()
            }
        tag = "!vault" if VAULT in tree.pairs else "!unsafe"
        tree = inner
    if tag.startswith("!vault"):
        tags_met.add("vault")
        return {VAULT: tree.text}
    if tag == "!unsafe":
        tags_met.add("unsafe")
    return yaml11.scalar_value(tree)


def _exact(tree: Tree) -> Any:
    """Return a value with a mark on each part that Ansible would read otherwise as plain data."""
    if isinstance(tree, Items):
        return list(map(_exact, tree.items))
    if isinstance(tree, Pairs):
        return marked_map((yaml11.scalar_value(k), _exact(v)) for k, v in tree.pairs.values())
    if tree.tag == "!unsafe":
        return {"__ansible_unsafe": _value(tree, set())}
    if tree.plain and not tree.tag and _DATE.fullmatch(tree.text):
        return {"__ansible_plain": tree.text}
    return _value(tree, set())
