"""The `ansible` action."""

import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._actions.ansible.playbooks import PlaybookScanner, is_playbook
from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.tool import (
    DRIFT,
    TAG_LIST,
    TOOL_MEANING,
    ToolAction,
    plain_inputs,
    tag_options,
)
from formup._inventory.nodes import Member, Provenance
from formup._model.errors import InputError
from formup._model.secrecy import secret
from formup._model.values import Value, as_text
from formup._model.work import FileBundle, FileEntry
from formup._source.bundles import bundle_of
from formup._source.common_shapes import EXPRESSION, PATH
from formup._source.settings import ShippedSecrets
from formup._source.shapes import FLAG, Either, Fields, Key, List, ListOf, Record, Text
from formup._source.tree import Items, Pairs, Scalar, Tree
from formup._source.yaml11 import as_yaml

_PLAY = "formup-play.yml"
_HOSTVARS = re.compile(rb"\bhostvars\b")
_GROUPS = re.compile(rb"\bgroups *[\[.|}]|\bin groups\b|inventory_hostnames")
_OWN_VARS = re.compile(r"/(group|host)_vars/([^/]+?)(?:\.ya?ml|\.json)?(?:/|$)")

ANSIBLE = Record(
    {
        "tasks": Key(Either(PATH, List()), "A task list, inline or in a file"),
        "playbook": Key(PATH, "A playbook, in place of `tasks`"),
        "role": Key(
            Text("a role's name or path"),
            "A role's name or path, in place of `tasks` or `playbook`",
        ),
        **dict.fromkeys(("tags", "skip_tags"), Key(TAG_LIST, "As in Ansible")),
        "gather_facts": Key(
            FLAG, "For `tasks` and `role`. True by default; false saves a second or two."
        ),
        "vault_password": Key(
            EXPRESSION, "For encrypted files and values. Give it from a secret parameter."
        ),
        "ship": Key(ListOf(PATH), "More files and directories, for what formup's search misses"),
        "drift": DRIFT,
    },
    dict.fromkeys(("vars", "extra_vars"), "write 'inputs', beside 'ansible'"),
)


class AnsibleAction(ToolAction):
    """Runs a playbook, a role or a task list on the node itself, from shipped files."""

    key = Key(Either(PATH, List(), ANSIBLE), TOOL_MEANING)
    hook = "ansible"

    def __init__(self, given: Scalar | Items | Fields, context: ActionContext) -> None:
        fields = context.long_form(given, "tasks")
        expressions = context.expressions
        self.has_dry_run = fields.get("drift", True)
        password = fields.get("vault_password")
        self.expressions = [expressions.text(password)] if password else []
        scanner = PlaybookScanner(context)
        playbook = _playbook(fields, scanner, context)
        for path in fields.get("ship", ()):
            scanner.packer.add(expressions.locate(path))
        self._settings = scanner.finish(playbook) | {"options": tag_options(fields, "--skip-tags")}
        self._bundle = scanner.packer.pack()
        self._narrowed = functools.cache(self._narrow)
        own_vars = [entry for entry in self._bundle.entries if _OWN_VARS.search(entry.relative)]
        self._has_own_vars, self._secrets = bool(own_vars), ShippedSecrets(own_vars)
        expressions.folder.has_secrets |= self._secrets.are_likely
        contents = [_text(entry) for entry in self._bundle.entries]
        self._reads_hostvars = any(map(_HOSTVARS.search, contents))
        self._reads_groups = any(map(_GROUPS.search, contents))

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the hook's arguments, with an inventory for this node.

        Other nodes are left out unless they are read, or each new one would be a change.
        """
        member = builder.member
        data = as_text(member.data).encode()
        reads_data = self._reads_hostvars or bool(_HOSTVARS.search(data))
        sees_all = reads_data or self._reads_groups or _GROUPS.search(data)
        members = builder.members.values() if sees_all else [member]
        inventory = _judged_inventory(member, members, reads_data)
        narrow = self._has_own_vars and not reads_data
        bundle = self._narrowed(member.node.name, member.roles) if narrow else self._bundle
        builder.add_bundle("files", bundle)
        builder.add_fingerprint("ansible", Value.public(self._settings))
        builder.add_fingerprint("inventory", inventory)
        builder.add_secrets(self._secrets.under(member.secrecy))
        arguments = {"parcel": bundle.digest, "variables": plain_inputs(builder)}
        for expression in self.expressions:
            if password := builder.value(expression, "vault_password"):
                builder.add_fingerprint("vault_password", secret(password.data))
                arguments["vault_password"] = password.data
        return arguments | self._settings | dict(inventory.data)

    def _narrow(self, node: str, roles: tuple[str, ...]) -> FileBundle:
        """Return the bundle without other nodes' and groups' variables, which may be secret."""
        own = {"host": (node, "localhost"), "group": ("all", *(roles or ["ungrouped"]))}

        def is_own(entry: FileEntry) -> bool:
            match = _OWN_VARS.search(entry.relative)
            return not match or match[2] in own[match[1]]

        return bundle_of(filter(is_own, self._bundle.entries))


def _playbook(fields: Fields, scanner: PlaybookScanner, context: ActionContext) -> Path:
    """Add the playbook to the scanner, and return its path. One is made for tasks or a role."""
    kind = context.one_of(fields, ("tasks", "playbook", "role"))
    given: Tree = fields[kind]
    base = context.expressions.bases_at(context.place)[0]
    path = context.expressions.locate(given) if isinstance(given, Scalar) else base / _PLAY
    tree = (
        scanner.read(path, given.place) if isinstance(given, Scalar) and kind != "role" else given
    )
    if kind != "role" and not isinstance(tree, Items):
        raise InputError("this is neither a playbook nor a task list", "write a list", tree.place)
    if kind == "playbook" or is_playbook(tree):
        if not is_playbook(tree):
            remedy = "give each play its 'hosts', or name this file under 'tasks'"
            raise InputError("this is not a playbook", remedy, tree.place)
        if "gather_facts" in fields:
            message = "a playbook says by itself whether it gathers facts"
            raise InputError(message, "move the key there", fields.place("gather_facts"))
        scanner.add_playbook(path, tree, as_yaml(tree) if tree is given else None)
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
    scanner.add_playbook(base / _PLAY, play, as_yaml(play))
    return base / _PLAY


def _text(entry: FileEntry) -> bytes:
    """Return a shipped file's content to search in, or nothing for one above 1 MiB."""
    if entry.data is not None or entry.kind != "file" or entry.size > 1 << 20:
        return entry.data or b""
    return Path(entry.path).read_bytes()


def _judged_inventory(member: Member, members: Collection[Member], reads_data: bool) -> Value:
    """Return the inventory for a node as a value that knows the secrets in the nodes' data."""
    real = _inventory(member, members, reads_data)
    data = {m.node.name: m.judged_data() for m in (members if reads_data else [member])}
    secrets = frozenset().union(*(value.secrets for value in data.values()))
    if not secrets:
        return Value.public(real)

    def shown(each: Member) -> Member:
        return replace(each, data=data[each.node.name].shown) if each.node.name in data else each

    return Value(real, _inventory(shown(member), list(map(shown, members)), reads_data), secrets)


def _inventory(member: Member, members: Collection[Member], reads_data: bool) -> dict[str, Any]:
    """Return the hosts, groups and variables that Ansible gets on a node."""
    hosts = {each.node.name: _variables(each, reads_data) for each in members}
    return {"hosts": hosts, "groups": _groups(members)} | _layered(member, hosts)


def _variables(member: Member, with_data: bool) -> dict[str, Any]:
    """Return a host's variables, with those that Ansible must not template marked so."""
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
        group, is_from_file = provenance.groups.get(name, ("", False))
        # A task that is delegated to another host must not be led back to this one.
        if not group or name in ("ansible_host", "ansible_connection"):
            own[name] = value
        else:
            home = f"group_vars/{group}/formup.yml" if is_from_file else group
            (beside if is_from_file else inline).setdefault(home, {})[name] = value
    return {"hosts": hosts | {member.node.name: own}, "group_vars": inline, "beside": beside}


def _groups(members: Collection[Member]) -> dict[str, list[str]]:
    """Return the nodes of each role."""
    groups: dict[str, list[str]] = {}
    for member in members:
        for role in member.roles:
            groups.setdefault(role, []).append(member.node.name)
    return {name: nodes for name, nodes in groups.items() if name != "all"}
