"""The fingerprints that earlier releases stored for an `ansible` unit, so that it stays done.

Those shipped fewer files, and gave a node flat groups with their hosts sorted by name.
"""

import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.entry import entry_of
from formup._actions.ansible.former_search import former_bundle
from formup._actions.ansible.own_files import searchable, without_others
from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.tool import tag_options
from formup._inventory.nodes import Member, Provenance
from formup._model.values import Value, as_text
from formup._source.shapes import Fields

_HOSTVARS = re.compile(rb"\bhostvars\b")
_GROUPS = re.compile(rb"\bgroups *[\[.|}]|\bin groups\b|inventory_hostnames")


class FormerWork:
    """A task as an earlier release has read it."""

    def __init__(self, fields: Fields, context: ActionContext, config: AnsibleConfig) -> None:
        listed = [context.expressions.locate(path) for path in fields.get("ship", ())]
        entry, bases = entry_of(fields, context), context.expressions.bases_at(context.place)
        self._bundle, paths = former_bundle(entry, config, listed, bases, context.place)
        self._settings = paths | {"options": tag_options(fields, "--skip-tags")}
        contents = [searchable(entry) for entry in self._bundle.entries]
        self._reads_hostvars = any(map(_HOSTVARS.search, contents))
        self._reads_groups = any(map(_GROUPS.search, contents))

    def add_fingerprints(self, builder: WorkBuilder) -> None:
        """Tell the builder what its unit's fingerprints were."""
        member = builder.member
        data = as_text(member.data).encode()
        reads_data = self._reads_hostvars or bool(_HOSTVARS.search(data))
        sees_all = reads_data or self._reads_groups or _GROUPS.search(data)
        members = builder.members.values() if sees_all else [member]
        bundle = self._bundle if reads_data else without_others(self._bundle, member, {})
        builder.add_former("files", bundle)
        builder.add_former("ansible", Value.public(self._settings))
        builder.add_former("inventory", _judged_inventory(member, members, reads_data))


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
