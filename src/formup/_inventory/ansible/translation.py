"""Writes an Ansible inventory in the cluster file's terms."""

import os
import re
from pathlib import Path

from msgspec import Struct

from formup._inventory.ansible.model import Variables
from formup._inventory.ansible.reader import (
    GROUP_KEYS,
    VAULT,
    YAML_SUFFIXES,
    AnsibleReader,
    as_tree,
)
from formup._inventory.nodes import Provenance
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import as_boolean, as_text
from formup._source.folder import Folder
from formup._source.text import shown_path
from formup._source.tree import Items, Pairs, Scalar, Tree, map_of, tree_of

# Of two spellings, the later one wins.
_SSH = {
    "host": ("ansible_host", "ansible_ssh_host"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
}
_PASSWORD = re.compile(r"ansible_(\w+_)?pass(word)?")
_FORWARDING = r"(?: -q| -W %h:%p)"
_JUMP = re.compile(
    rf"""(?:-J\s*|ProxyJump[= ]+|ProxyCommand=['"]?ssh{_FORWARDING}+ )(\w[^\s'"]*){_FORWARDING}*"""
)
_NAMED = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_OVER_SSH = ("ssh", "smart", "paramiko", "paramiko_ssh")


def is_inventory(path: Path, folder: Folder) -> bool:
    """Return whether a nodes file is in one of Ansible's formats.

    A group may well be called `nodes`, so the keys at the top alone do not tell.
    """
    if path.is_dir():
        return True
    tree = as_tree(path, folder.read(path))
    if tree is None:
        return path.suffix not in YAML_SUFFIXES
    return bool(tree.pairs.keys() & {"all", "_meta", "plugin"}) or any(
        isinstance(body, Pairs)
        and body.pairs.keys() & GROUP_KEYS
        and name not in ("roles", "groups")
        for name, (_, body) in tree.pairs.items()
    )


def read_inventory(
    path: Path, folder: Folder, diagnostics: Diagnostics
) -> tuple[Pairs, dict[str, Provenance]]:
    """Return an Ansible inventory as `roles` and `nodes`, and the provenance of each host."""
    inventory = AnsibleReader(folder, diagnostics).read(path)
    base = Path(folder.original(path if path.is_dir() else path.parent))
    members: dict[str, list[Tree]] = {name: [] for name in inventory.groups}
    nodes: dict[str, tuple[Scalar, Tree]] = {}
    provenance = {}
    for name, (groups, variables) in inventory.flattened().items():
        place = inventory.hosts[name].place
        assert place
        key = Scalar(name, place)
        if details := _HostTranslator(key, variables, base, diagnostics).details():
            nodes[name] = (key, details)
            provenance[name] = inventory.provenance(name, groups, variables)
            for group in groups:
                members[group].append(key)
    roles: dict[str, tuple[Scalar, Tree]] = {}
    for name, entity in inventory.groups.items():
        if place := entity.place:  # `all` and `ungrouped` have none, and become no role.
            roles[name] = (Scalar(name, place), map_of(place, nodes=Items(members[name], place)))
    if not nodes:
        if not diagnostics.errors:
            diagnostics.error(f"{shown_path(path)} lists no nodes", None, "add hosts to it")
        raise InputError.of(diagnostics.sorted())
    top = Place(next(iter(nodes.values()))[0].place.source, 1)
    return map_of(top, roles=Pairs(roles, top), nodes=Pairs(nodes, top)), provenance


class _HostTranslator(Struct):
    """Turns one host's `ansible_*` variables into the settings of a node."""

    name: Scalar
    variables: Variables
    base: Path  # the inventory's folder
    diagnostics: Diagnostics

    def details(self) -> Pairs | None:
        """Return the host's entry under `nodes`, or None if formup cannot connect to it."""
        place = self.name.place
        connection = self._setting("ansible_connection")
        kind = connection.text.rpartition(".")[2] if connection else "ssh"
        if connection and kind not in (*_OVER_SSH, "local"):
            message = f"hosts with the connection '{kind}' are left out"
            self.diagnostics.warn(message, connection.place, "formup reaches nodes over SSH")
            return None
        details: dict[str, Tree] = {"data": self._data()}
        if kind == "local":
            address = self._setting(*_SSH["host"]) or Scalar("127.0.0.1", place)
            details.update(transport=Scalar("local", place), address=address)
        else:
            details["ssh"] = map_of(place, **self._ssh())
        become = self._setting("ansible_sudo", "ansible_become")
        if become and (become.text == "1" or as_boolean(become.text)):
            details["sudo"] = self._setting("ansible_become_user") or Scalar("root", place)
            if (method := self._setting("ansible_become_method")) and method.text != "sudo":
                message = f"formup becomes another user through sudo, not '{method.text}'"
                self.diagnostics.warn(message, method.place, "allow sudo on those hosts")
        return map_of(place, **details)

    def _data(self) -> Pairs:
        pairs = {}
        for name, variable in self.variables.items():
            if _PASSWORD.fullmatch(name):
                remedy = "formup asks for passwords, and takes sudo's from FORMUP_SUDO_PASSWORD"
                self.diagnostics.warn(f"'{name}' is not used", variable.place, remedy)
            else:
                place = variable.place
                pairs[name] = (Scalar(name, place), tree_of(variable.value, place))
        return Pairs(pairs, self.name.place)

    def _ssh(self) -> dict[str, Tree]:
        found = {key: given for key, names in _SSH.items() if (given := self._setting(*names))}
        if (key := found.get("key")) and not key.text.startswith("~"):
            # Ansible looks from where it is started, which is mostly the inventory's folder.
            path = self.base / key.text
            path = Path(key.text) if os.path.exists(key.text) and not path.exists() else path
            found["key"] = Scalar(os.path.abspath(path), key.place)
        python = self._setting("ansible_python_interpreter", needed=False)
        if python and re.fullmatch(r"/\S*(python3|platform-python)\S*", python.text):
            found["python"] = python
        for name in ("ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_ssh_args"):
            if not (words := self._setting(name)):
                continue
            if jump := _JUMP.search(words.text):
                found["jump"] = Scalar(jump[1], words.place)
            if re.search(r"\w\w", _JUMP.sub("", words.text)):
                message = f"of '{name}', only a jump host is used"
                self.diagnostics.warn(message, words.place, "put the rest in your SSH config")
        return dict(found)

    def _setting(self, *names: str, needed: bool = True) -> Scalar | None:
        """Return the last of these variables that is set, with plain references filled in.

        One that only Ansible could work out gives None, and is reported if it is `needed`.
        """
        name = next((name for name in reversed(names) if name in self.variables), None)
        if name is None or self.variables[name].value in (None, ""):
            return None
        variable = self.variables[name]
        text = as_text(variable.value)
        for _ in range(4):
            text = _NAMED.sub(self._filled, text)[:4096]
        if VAULT not in text and "{{" not in text:
            return Scalar(text, variable.place)
        if needed:
            problem = "vault-encrypted" if VAULT in text else "an expression"
            message = f"'{name}' is {problem}, and formup needs it to connect"
            self.diagnostics.error(message, variable.place, "write the value itself")
        return None

    def _filled(self, match: re.Match[str]) -> str:
        if match[1] in self.variables:
            return as_text(self.variables[match[1]].value)
        host = self.name.text
        own = {"inventory_hostname": host, "inventory_hostname_short": host.partition(".")[0]}
        return own.get(match[1], match[0])
