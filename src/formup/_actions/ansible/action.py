"""The `ansible` action."""

import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._actions.ansible.files import find_files
from formup._actions.ansible.schema import ANSIBLE
from formup._actions.ansible.together import TogetherAction
from formup._actions.base import ActionContext, TaskAction, WorkBuilder
from formup._actions.tool import TOOL_MEANING, ToolAction, plain_inputs, tag_options
from formup._inventory.nodes import Member, Provenance
from formup._model.secrecy import secret
from formup._model.values import Value, as_text
from formup._model.work import FileBundle, FileEntry
from formup._source.bundles import bundle_of
from formup._source.common_shapes import PATH
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Either, Fields, Key, List
from formup._source.tree import Items, Scalar

_HOSTVARS = re.compile(rb"\bhostvars\b")
_GROUPS = re.compile(rb"\bgroups *[\[.|}]|\bin groups\b|inventory_hostnames")
_OWN_VARS = re.compile(r"/(group|host)_vars/([^/]+?)(?:\.ya?ml|\.json)?(?:/|$)")


class AnsibleAction(ToolAction):
    """Runs a playbook, a role or a task list on the node itself, from shipped files."""

    key = Key(Either(PATH, List(), ANSIBLE), TOOL_MEANING)
    hook = "ansible"

    @classmethod
    def read(cls, given: Any, context: ActionContext) -> TaskAction:
        """Make this action, or the one that runs Ansible once for all nodes."""
        if isinstance(given, Fields) and given.get("together") and not given.flawed:
            return TogetherAction(given, context)
        return super().read(given, context)

    def __init__(self, given: Scalar | Items | Fields, context: ActionContext) -> None:
        fields = context.long_form(given, "tasks")
        expressions = context.expressions
        self.has_dry_run = fields.get("drift", True)
        password = fields.get("vault_password")
        self.expressions = [expressions.text(password)] if password else []
        files = find_files(fields, context, together=False)
        self._settings = files.shipped_paths | {"options": tag_options(fields, "--skip-tags")}
        self._bundle = files.bundle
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
