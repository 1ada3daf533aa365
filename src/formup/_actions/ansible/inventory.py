"""Writes the inventory that Ansible gets on a node."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from formup._actions.ansible.view import View
from formup._inventory.layout import ALL, UNGROUPED, Group, Layout
from formup._inventory.nodes import Member, Provenance
from formup._model.values import Value

# A task that is delegated to another host must not be led back to this one.
_NEVER_A_GROUPS = ("ansible_host", "ansible_connection")


def node_inventory(
    member: Member, members: Mapping[str, Member], layout: Layout, view: View
) -> Value:
    """Return the hook's inventory for a node, as a value that knows the secrets in the data."""
    told = {member.node.name: member} | (dict(members) if view.has_data else {})
    layout = layout if view.has_hosts else _own_part(layout, member)
    data = {name: each.judged_data() for name, each in told.items()}
    real = _inventory(told, members, layout)
    secrets = frozenset().union(*(value.secrets for value in data.values()))
    if not secrets:
        return Value.public(real)
    shown = {name: replace(each, data=data[name].shown) for name, each in told.items()}
    return Value(real, _inventory(shown, members, layout), secrets)


def _own_part(layout: Layout, member: Member) -> Layout:
    """Return the layout of one node alone. Its groups keep their depth and their priority."""
    name, roles, groups = member.node.name, dict.fromkeys(member.roles), {}
    for role in roles:
        group = layout.groups[role]
        children = tuple(child for child in group.children if child in roles)
        is_direct = not children or name in group.hosts
        groups[role] = Group((name,) if is_direct else (), children, group.priority)
    return Layout.of([name], groups)


def _inventory(
    told: Mapping[str, Member], members: Mapping[str, Member], layout: Layout
) -> dict[str, Any]:
    """Return the hosts, the groups and the variables of the `told` members.

    What Ansible would make of the rest by itself is left out.
    """
    hosts: dict[str, Any] = {
        name: _address(members[name]) if name in members else {} for name in layout.hosts
    }
    inline: dict[str, Any] = {}
    beside: dict[str, Any] = {}
    for name, member in told.items():
        hosts[name] = _spread(member, inline, beside)
    for name, group in layout.groups.items():
        if group.priority != 1:
            inline.setdefault(name, {})["ansible_group_priority"] = group.priority
    groups = {
        name: list(group.hosts)
        for name, group in layout.groups.items()
        if name not in (ALL, UNGROUPED) or (group.hosts and len(hosts) > 1)
    }
    children = {
        name: list(group.children) for name, group in layout.groups.items() if group.children
    }
    is_flat = children == {ALL: [name for name in layout.groups if name != ALL]}
    inventory = {"hosts": hosts, "groups": groups, "group_vars": inline, "beside": beside}
    return inventory if is_flat else inventory | {"children": children}


def _spread(member: Member, inline: dict[str, Any], beside: dict[str, Any]) -> dict[str, Any]:
    """Put each of a node's variables where it came from, so that a playbook's own can outrank it.

    Return those that are the host's own.
    """
    provenance = member.provenance or Provenance()
    own: dict[str, Any] = _address(member)
    beside |= provenance.vaults
    for name, value in marked_data(member).items():
        group, is_from_file = provenance.groups.get(name, ("", False))
        if group and name not in _NEVER_A_GROUPS:
            home = f"group_vars/{group}/formup.yml" if is_from_file else group
            layer = (beside if is_from_file else inline).setdefault(home, {})
            if layer.setdefault(name, value) == value:  # The cluster file may have changed it.
                continue
        own[name] = value
    return own


def marked_data(member: Member) -> dict[str, Any]:
    """Return a node's data, with marks on what its inventory has said and plain data cannot."""
    provenance, data = member.provenance or Provenance(), dict(member.data)
    for name in data.keys() & provenance.exact.keys():
        if data[name] == provenance.values[name]:  # The cluster file may have changed it.
            data[name] = provenance.exact[name]
        elif name in provenance.unsafe:
            data[name] = {"__ansible_unsafe": data[name]}
    return data


def _address(member: Member) -> dict[str, Any]:
    """Return `ansible_host`, unless the node is from an inventory and has only the default."""
    default = "127.0.0.1" if member.node.transport == "local" else member.node.name
    is_unset = member.provenance and member.address == default
    return {} if is_unset else {"ansible_host": member.address}
