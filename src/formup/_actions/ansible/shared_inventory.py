"""The inventory of a playbook that runs for many nodes together.

Where the nodes come from an Ansible inventory, Ansible reads those very files, so they mean what
they always do. A second inventory adds what only the cluster file has.
"""

from pathlib import Path
from typing import Any

from formup._actions.ansible.inventory import marked_data
from formup._actions.ansible.view import View
from formup._actions.base import ActionContext, WorkBuilder
from formup._inventory.ansible.patterns import LOCALHOST
from formup._inventory.layout import UNGROUPED, Group
from formup._inventory.nodes import Member
from formup._model.values import Value
from formup._model.work import FileBundle
from formup._source.bundles import BundlePacker


class SharedInventory:
    """What Ansible is told of all of a stack's nodes, for one task."""

    def __init__(self, context: ActionContext, view: View) -> None:
        """The `view` tells how much the playbook reads of nodes that the task does not have."""
        self._context = context
        self._view = view
        self._layout = context.inventory.layout
        members = context.inventory.members.values()
        source = next((each.provenance.source for each in members if each.provenance), None)
        # A pipe cannot be read again, so Ansible gets what formup has found in it.
        self.source = source if source and (source.is_file() or source.is_dir()) else None

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the inventory to add, the names of all hosts, and how to reach each node."""
        members = builder.members
        hosts = {name: self._added(members[name]) for name in self._layout.hosts if name in members}
        groups = {name: _as_yaml(group) for name, group in self._layout.groups.items()}
        del groups[UNGROUPED]
        return {
            # Under `all`, the hosts would change its order. This group they leave again.
            "added": {UNGROUPED: {"hosts": hosts}} | groups,
            "hosts": self._layout.hosts if self.source else list(hosts),
            "nodes": {n: _login(each) for n, each in members.items() if not _is_controller(each)},
        }

    def as_read(self, builder: WorkBuilder) -> Value:
        """Return as much of the inventory as can make a difference to the playbook."""
        members = builder.members
        view = self._view.widened_for(members[name] for name in builder.nodes)
        told = members if view.has_hosts else builder.nodes
        names = [name for name in self._layout.hosts if name in told]
        data = {n: members[n].judged_data() for n in names if view.has_data or n in builder.nodes}
        layout = self._layout
        hosts_of = {name: [h for h in layout.members(name) if h in told] for name in layout.groups}
        shown = {name for name, hosts in hosts_of.items() if hosts or view.has_hosts}
        groups = {
            name: [
                hosts_of[name],
                [each for each in group.children if each in shown],
                group.priority,
            ]
            for name, group in layout.groups.items()
            if name in shown
        }

        def whole(variables: dict[str, Any]) -> dict[str, Any]:
            hosts = {name: [members[name].address, variables.get(name)] for name in names}
            return {"hosts": hosts, "groups": groups}

        return Value(
            whole({name: value.data for name, value in data.items()}),
            whole({name: value.shown for name, value in data.items()}),
            frozenset().union(*(value.secrets for value in data.values())),
        )

    def vaults(self, builder: WorkBuilder) -> list[str]:
        """Return the encrypted files of variables that the task's nodes have."""
        found = (builder.members[name].provenance for name in builder.nodes)
        return sorted({text for each in found if each for text in each.vaults.values()})

    def packed(self) -> tuple[Path, FileBundle]:
        """Return the inventory's own files, and the directory that they are relative to."""
        assert self.source
        base = self.source if self.source.is_dir() else self.source.parent
        packer = BundlePacker(self._context.expressions.folder, self._context.place, base)
        for path in (self.source, base / "group_vars", base / "host_vars"):
            if path.exists():
                packer.add(path)
        return packer.root, packer.pack()

    def _added(self, member: Member) -> dict[str, Any]:
        """Return a host's variables, but for those that Ansible finds in the inventory's files."""
        provenance, ssh = member.provenance, member.node.ssh
        own = {"formup_node": member.node.name, "formup_address": member.address}
        if provenance and self.source:
            given = provenance.values
            return {k: v for k, v in member.data.items() if k not in given or given[k] != v} | own
        login = {"ansible_user": ssh.user, "ansible_port": ssh.port}
        login |= {"ansible_ssh_private_key_file": ssh.key, "ansible_host": member.address}
        if _is_controller(member):
            login["ansible_connection"] = "local"
        return {name: value for name, value in login.items() if value} | marked_data(member) | own


def _as_yaml(group: Group) -> dict[str, Any]:
    """Return a group as a YAML inventory has it."""
    priority = {"vars": {"ansible_group_priority": group.priority}} if group.priority != 1 else {}
    return {
        "hosts": dict.fromkeys(group.hosts),
        "children": dict.fromkeys(group.children),
    } | priority


def _is_controller(member: Member) -> bool:
    return member.node.transport == "local" and member.node.name in LOCALHOST


def _login(member: Member) -> dict[str, Any]:
    """Return what the connection plug-in needs to know of a node."""
    node = member.node
    addresses = [node.ssh.host, node.address, node.name, member.data.get("ansible_host")]
    return {
        "addresses": [each for each in addresses if isinstance(each, str) and each],
        "login": node.ssh.user,
        "user": member.sudo_beside_ansible,
        "is_local": "ansible_connection" in member.data and node.transport == "local",
    }
