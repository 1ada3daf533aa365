"""The `ansible` action."""

import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._actions import one_of, spelled_out
from formup._actions.ansible.playbooks import PlaybookScanner, is_playbook
from formup._actions.base import ActionContext, ToolAction, WorkBuilder, plain_inputs, tag_options
from formup._inventory.nodes import Member, Provenance
from formup._model.errors import InputError
from formup._model.secrecy import secret
from formup._model.values import Value, as_text
from formup._model.work import FileBundle, FileEntry
from formup._source.bundles import bundle_of
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Fields
from formup._source.tree import Items, Pairs, Scalar, Tree
from formup._source.yaml11 import as_yaml

_PLAY = "formup-play.yml"
_HOSTVARS = re.compile(rb"\bhostvars\b")
_GROUPS = re.compile(rb"\bgroups *[\[.|}]|\bin groups\b|inventory_hostnames")
_OWN_VARS = re.compile(r"/(group|host)_vars/([^/]+?)(?:\.ya?ml|\.json)?(?:/|$)")


def read(given: Scalar | Items | Fields, reading: ActionContext) -> "AnsibleAction":
    return AnsibleAction(spelled_out(given, "tasks", reading), reading)


class AnsibleAction(ToolAction):
    hook = "ansible"

    def __init__(self, fields: Fields, reading: ActionContext) -> None:
        expressions = reading.expressions
        self.has_dry_run = fields.get("drift", True)
        password = fields.get("vault_password")
        self.expressions = [expressions.text(password)] if password else []
        survey = PlaybookScanner(
            expressions.folder, expressions.bases, reading.place, reading.diagnostics
        )
        playbook = _playbook(fields, survey, reading)
        for path in fields.get("ship", ()):
            survey.packer.add(expressions.locate(path))
        self._settings = survey.finish(playbook) | {"options": tag_options(fields, "--skip-tags")}
        self._parcel = survey.packer.pack()
        self._narrowed = functools.cache(self._narrow)
        own_vars = [entry for entry in self._parcel.entries if _OWN_VARS.search(entry.relative)]
        self._has_own_vars, self._secrets = bool(own_vars), ShippedSecrets(own_vars)
        expressions.folder.has_secrets |= self._secrets.are_likely
        texts = [_text(entry) for entry in self._parcel.entries]
        self._reads_hostvars = any(map(_HOSTVARS.search, texts))
        self._reads_groups = any(map(_GROUPS.search, texts))

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Other nodes are left out unless they are read, or each new one would be a change."""
        member = builder.member
        data = as_text(member.data).encode()
        reads_data = self._reads_hostvars or bool(_HOSTVARS.search(data))
        sees_all = reads_data or self._reads_groups or _GROUPS.search(data)
        members = builder.members.values() if sees_all else [member]
        inventory = _judged_inventory(member, members, reads_data)
        narrow = self._has_own_vars and not reads_data
        parcel = self._narrowed(member.node.name, member.roles) if narrow else self._parcel
        builder.add_parcel("files", parcel)
        builder.add_part("ansible", Value.public(self._settings))
        builder.add_part("inventory", inventory)
        builder.add_secrets(self._secrets.under(member.secrecy))
        arguments = {"parcel": parcel.digest, "variables": plain_inputs(builder)}
        for expression in self.expressions:
            if password := builder.value(expression, "vault_password"):
                builder.add_part("vault_password", secret(password.data))
                arguments["vault_password"] = password.data
        return arguments | self._settings | dict(inventory.data)

    def _narrow(self, node: str, roles: tuple[str, ...]) -> FileBundle:
        """A node does not get the variables of other nodes and groups, which may be secret."""
        own = {"host": (node, "localhost"), "group": ("all", *(roles or ["ungrouped"]))}

        def is_own(entry: FileEntry) -> bool:
            match = _OWN_VARS.search(entry.relative)
            return not match or match[2] in own[match[1]]

        return bundle_of(filter(is_own, self._parcel.entries))


def _playbook(fields: Fields, survey: PlaybookScanner, reading: ActionContext) -> Path:
    kind = one_of(fields, ("tasks", "playbook", "role"), reading)
    given: Tree = fields[kind]
    base = reading.expressions.bases[0]
    path = reading.expressions.locate(given) if isinstance(given, Scalar) else base / _PLAY
    tree = survey.read(path, given.place) if isinstance(given, Scalar) and kind != "role" else given
    if kind != "role" and not isinstance(tree, Items):
        raise InputError("this is neither a playbook nor a task list", "write a list", tree.place)
    if kind == "playbook" or is_playbook(tree):
        if not is_playbook(tree):
            remedy = "give each play its 'hosts', or name this file under 'tasks'"
            raise InputError("this is not a playbook", remedy, tree.place)
        if "gather_facts" in fields:
            message = "a playbook says by itself whether it gathers facts"
            raise InputError(message, "move the key there", fields.place("gather_facts"))
        survey.add_playbook(path, tree, None if tree is not given else as_yaml(tree))
        return path

    def word(text: str) -> Scalar:
        return Scalar(text, given.place, plain=text in ("true", "false"))

    def pairs(**values: Tree) -> Pairs:
        return Pairs({key: (word(key), value) for key, value in values.items()}, given.place)

    body = {"tasks": tree}
    if isinstance(given, Scalar):
        base = path.parent if kind == "tasks" or path.is_dir() else base
        name = word(path.name if kind == "tasks" or path.is_dir() else given.text)
        item = name if kind == "role" else pairs(import_tasks=name)
        body = {"roles" if kind == "role" else "tasks": Items([item], given.place)}
    facts = word(as_text(fields.get("gather_facts", True)))
    play = Items([pairs(hosts=word("all"), gather_facts=facts, **body)], given.place)
    survey.add_playbook(base / _PLAY, play, as_yaml(play))
    return base / _PLAY


def _text(entry: FileEntry) -> bytes:
    if entry.data is not None or entry.kind != "file" or entry.size > 1 << 20:
        return entry.data or b""
    return Path(entry.path).read_bytes()


def _judged_inventory(member: Member, members: Collection[Member], reads_data: bool) -> Value:
    real = _inventory(member, members, reads_data)
    data = {m.node.name: m.judged_data() for m in (members if reads_data else [member])}
    secrets = frozenset().union(*(value.secrets for value in data.values()))
    if not secrets:
        return Value.public(real)

    def shown(each: Member) -> Member:
        return replace(each, data=data[each.node.name].shown) if each.node.name in data else each

    return Value(real, _inventory(shown(member), list(map(shown, members)), reads_data), secrets)


def _inventory(member: Member, members: Collection[Member], reads_data: bool) -> dict[str, Any]:
    hosts = {each.node.name: _variables(each, reads_data) for each in members}
    return {"hosts": hosts, "groups": _groups(members)} | _layered(member, hosts)


def _variables(member: Member, with_data: bool) -> dict[str, Any]:
    unsafe = member.provenance.unsafe if member.provenance else ()
    data = {k: {"__ansible_unsafe": v} if k in unsafe else v for k, v in member.data.items()}
    return {"ansible_host": member.address} | (data if with_data else {})


def _layered(member: Member, hosts: dict[str, Any]) -> dict[str, Any]:
    """Put each of a node's variables where it came from, so a playbook's own can outrank it."""
    provenance = member.provenance or Provenance()
    own: dict[str, Any] = {}
    inline: dict[str, Any] = {}
    beside: dict[str, Any] = dict(provenance.vaults)
    for name, value in _variables(member, with_data=True).items():
        group, is_filed = provenance.groups.get(name, ("", False))
        # A task that is delegated to another host must not be led back to this one.
        if not group or name in ("ansible_host", "ansible_connection"):
            own[name] = value
        else:
            home = f"group_vars/{group}/formup.yml" if is_filed else group
            (beside if is_filed else inline).setdefault(home, {})[name] = value
    return {"hosts": hosts | {member.node.name: own}, "group_vars": inline, "beside": beside}


def _groups(members: Collection[Member]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for member in members:
        for role in member.roles:
            groups.setdefault(role, []).append(member.node.name)
    return {name: nodes for name, nodes in groups.items() if name != "all"}
