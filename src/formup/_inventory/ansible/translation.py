"""Writes an Ansible inventory in the cluster file's terms."""

import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from formup._inventory.ansible.model import Variables
from formup._inventory.ansible.reader import (
    GROUP_KEYS,
    VAULT,
    YAML_SUFFIXES,
    AnsibleReader,
    as_tree,
)
from formup._inventory.ansible.ssh_arguments import SshArguments
from formup._inventory.nodes import Provenance
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import as_boolean, as_text
from formup._source.collecting import collecting
from formup._source.folder import Folder
from formup._source.text import shown_path
from formup._source.tree import Items, Pairs, Scalar, Tree, map_of, tree_of

# Of two spellings, the later one wins.
_SSH = {
    "host": ("ansible_host", "ansible_ssh_host"),
    "key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
}
_SSH_OPTIONS = {
    "User": ("ansible_user", "ansible_ssh_user"),
    "Port": ("ansible_port", "ansible_ssh_port"),
    "ProxyCommand": ("ansible_paramiko_proxy_command",),
}
_PASSWORD = re.compile(r"ansible_(\w+_)?pass(word)?")
_NAMED = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_LONGEST = 1 << 15  # bounds a variable that names itself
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
    provenance, layout = {}, inventory.layout()
    for name, (groups, variables) in inventory.flattened().items():
        place = inventory.hosts[name].place
        assert place
        key = Scalar(name, place)
        if details := _HostTranslator(key, variables, base, diagnostics).details():
            nodes[name] = (key, details)
            found = inventory.provenance(name, groups, variables, layout)
            provenance[name] = replace(found, source=path, becomes="sudo" in details.pairs)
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
        arguments = self._ssh_arguments()
        found = {key: given for key in ("host", "key") if (given := self._setting(*_SSH[key]))}
        found |= arguments.settings
        for key in found.keys() & {"key", "config"}:
            found[key] = self._located(found[key])
        python = self._setting("ansible_python_interpreter", needed=False)
        if python and re.fullmatch(r"/\S*(python3|platform-python)\S*", python.text):
            found["python"] = python
        if (program := self._setting("ansible_ssh_executable")) and Path(
            program.text
        ).name != "ssh":
            message = f"formup connects with ssh, and '{program.text}' may reach another machine"
            remedy = "remove this, and give ssh a ProxyCommand in 'ansible_ssh_common_args'"
            self.diagnostics.error(message, program.place, remedy)
        options = {"options": Items([*arguments.options], self.name.place)}
        return {**found, **(options if arguments.options else {})}

    def _ssh_arguments(self) -> SshArguments:
        """Return the host's options for ssh, taken in the order in which Ansible gives them."""
        arguments = SshArguments()
        self._read_words("ansible_ssh_args", arguments)
        for option, names in _SSH_OPTIONS.items():
            if given := self._setting(*names):
                arguments.add(option, given)
        self._read_words("ansible_ssh_common_args", arguments)
        self._read_words("ansible_ssh_extra_args", arguments)
        return arguments

    def _read_words(self, name: str, arguments: SshArguments) -> None:
        with collecting(self.diagnostics):
            if (words := self._setting(name)) and (unused := arguments.read(words)):
                message = f"of '{name}', formup does not use {', '.join(unused)}"
                self.diagnostics.warn(message, words.place, "put that in your SSH config")

    def _located(self, given: Scalar) -> Scalar:
        """Return a file's absolute path.

        Ansible looks from where it is started, which is mostly the inventory's folder.
        """
        if given.text.startswith("~") or given.text == "none":
            return given
        path = self.base / given.text
        path = Path(given.text) if os.path.exists(given.text) and not path.exists() else path
        return Scalar(os.path.abspath(path), given.place)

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
            text = _NAMED.sub(self._filled, text)[:_LONGEST]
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
        own["inventory_dir"] = str(self.base)
        return own.get(match[1], match[0])
