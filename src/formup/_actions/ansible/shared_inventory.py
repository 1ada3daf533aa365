"""The inventory of a playbook that runs for many nodes together.

Where the nodes come from an Ansible inventory, Ansible reads those very files, so they mean what
they always do. A second inventory adds what only the cluster file has.
"""

import re
from pathlib import Path
from typing import Any

from formup._actions.base import ActionContext, WorkBuilder
from formup._inventory.layout import ALL, UNGROUPED, Group
from formup._inventory.nodes import Member
from formup._model.values import Value, as_text
from formup._model.work import FileBundle, FileEntry
from formup._source.bundles import BundlePacker

# Ansible takes a host of one of these names for the controller.
_CONTROLLER = ("localhost", "127.0.0.1", "::1")
_OTHER_HOSTS = re.compile(r"\b(groups|hostvars|inventory_hostnames)\b|\bhosts: *\S+\[")
_LARGEST_TEXT = 1 << 20


class SharedInventory:
    """What Ansible is told of all of a stack's nodes, for one task."""

    def __init__(self, context: ActionContext, files: FileBundle) -> None:
        """The playbook's `files` tell whether it may look at nodes that the task does not have."""
        self._context = context
        self._reads_others = any(_OTHER_HOSTS.search(_text(entry)) for entry in files.entries)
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
        groups[ALL]["children"].pop(UNGROUPED)
        groups[ALL]["hosts"] = hosts
        return {
            "added": groups,
            "hosts": self._layout.hosts if self.source else list(hosts),
            "nodes": {n: _login(each) for n, each in members.items() if not _is_controller(each)},
        }

    def as_read(self, builder: WorkBuilder) -> Value:
        """Return as much of the inventory as can make a difference to the playbook."""
        members = builder.members
        own = (as_text(members[name].data) for name in builder.nodes)
        has_all = self._reads_others or any(map(_OTHER_HOSTS.search, own))
        names = [n for n in self._layout.hosts if n in (members if has_all else builder.nodes)]
        data = {name: members[name].judged_data() for name in names}
        layout = self._layout
        hosts_of = {name: [h for h in layout.members(name) if h in data] for name in layout.groups}
        shown = {name for name, hosts in hosts_of.items() if hosts or has_all}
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
            hosts = {name: [members[name].address, variables[name]] for name in names}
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
        unsafe = provenance.unsafe if provenance else ()
        data = {k: {"__ansible_unsafe": v} if k in unsafe else v for k, v in member.data.items()}
        return {name: value for name, value in login.items() if value} | data | own


def _text(entry: FileEntry) -> str:
    if entry.kind != "file" or entry.size > _LARGEST_TEXT:
        return ""
    data = Path(entry.path).read_bytes() if entry.data is None else entry.data
    return data.decode(errors="replace")


def _as_yaml(group: Group) -> dict[str, Any]:
    """Return a group as a YAML inventory has it."""
    priority = {"vars": {"ansible_group_priority": group.priority}} if group.priority != 1 else {}
    return {
        "hosts": dict.fromkeys(group.hosts),
        "children": dict.fromkeys(group.children),
    } | priority


def _is_controller(member: Member) -> bool:
    return member.node.transport == "local" and member.node.name in _CONTROLLER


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
