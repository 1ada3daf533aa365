"""The nodes, roles and groups of a cluster."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._inventory.layout import Layout
from formup._inventory.secret_data import declared_secrecy
from formup._inventory.service_uses import listed_services
from formup._inventory.targets import syntax
from formup._inventory.targets.syntax import Target
from formup._model import names
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.moves import Formers, Labels
from formup._model.providing import MACHINES_PREFIX, marked
from formup._model.secrecy import judged_map
from formup._model.values import Value, merged
from formup._model.work import Node, Origin, Ssh
from formup._source.collecting import collecting
from formup._source.cycles import Edge, describe_cycles
from formup._source.former_names import check_former_names, former_node_names
from formup._source.shapes import Fields
from formup._source.tree import Scalar, plain, texts

PrimaryRule: TypeAlias = Scalar | Fields  # the value of `primary`: a target, or a probe

_MAX_LISTED = 5 * names.MAX_NODES
_NOBODY = syntax.NamesTerm(())


class Provenance(Struct, frozen=True):
    """What Ansible needs to treat a host's variables as it would have in their inventory."""

    unsafe: frozenset[str] = frozenset()
    # For each variable that is a group's, that group, and whether it came from group_vars.
    groups: dict[str, tuple[str, bool]] = {}
    vaults: dict[str, str] = {}  # by their paths beside an inventory
    places: dict[str, Place] = {}  # where each variable is set
    file: Path | None = None  # the first of the inventory's files that has the host
    layout: Layout = Layout.of((), {})  # of the whole inventory
    source: Path | None = None  # the inventory's file or directory
    values: dict[str, Any] = {}  # of the variables, before the cluster file adds to them
    # Those that plain data cannot hold, marked as `_runner/hooks/ansible_yaml.py` takes them.
    exact: dict[str, Any] = {}
    # Those that are maps and outrank another map, each with whether all such are in `*_vars` files.
    outranking: dict[str, bool] = {}
    becomes: bool = False  # the node's `sudo` stands for the inventory's `ansible_become`


class Member(Struct, frozen=True):
    """A node of the cluster, with the roles, data and facts that the files give it."""

    node: Node
    roles: tuple[str, ...]
    data: dict[str, Any]
    facts: dict[str, Any]  # declared, not gathered
    sudo: str | None = None  # whom its tasks become, unless they say otherwise
    provenance: Provenance | None = None  # if it comes from an Ansible inventory
    secrecy: Mapping[str, bool] = {}  # what `secret_data` declares

    @property
    def sudo_beside_ansible(self) -> str:
        """Whom formup is to become for an Ansible that sees to its inventory's `become` itself."""
        return "" if self.provenance and self.provenance.becomes else self.sudo or ""

    def judged_data(self) -> Value:
        """Return its data as a value that knows the secrets in them."""
        return judged_map(self.data, self.secrecy)

    @property
    def address(self) -> str:
        """Where other nodes reach it. It is empty for a machine that has yet to be made."""
        return self.node.address


class Provided(Struct, frozen=True):
    """A provider's machine, or without an address one that it has yet to make. It is stored."""

    name: str
    address: str = ""
    origin: Origin | None = None
    data: dict[str, Any] = {}


class Inventory(Struct):
    """All nodes of a cluster, and the roles, services and groups that they form.

    Nodes are in natural order, so the order of a list in the file changes nothing. Only Ansible
    goes by that order, which is kept in `layout`.
    """

    members: dict[str, Member] = {}
    roles: dict[str, tuple[str, ...]] = {}
    services: dict[str, tuple[str, ...]] = {}
    role_primaries: dict[str, PrimaryRule | None] = {}
    service_primaries: dict[str, PrimaryRule | None] = {}
    groups: dict[str, Target] = {}  # roles and services are among them
    group_places: dict[str, Place] = {}
    layout: Layout = Layout.of((), {})
    formers: Formers = Formers()
    secrecy: dict[str, bool] = {}  # what `secret_data` declares
    images: dict[str | None, Scalar] = {}  # for stand-ins, by role, and under None for all others
    flawed: bool = False  # nodes may be missing, which must not be reported a second time

    def judged_data(self) -> Iterator[Value]:
        """Yield the nodes' data. What the nodes of a role share comes only once."""
        distinct = {id(member.data): member for member in self.members.values() if member.data}
        return (member.judged_data() for member in distinct.values())

    def secrets(self) -> frozenset[str]:
        """Return the secrets in the data of all nodes."""
        return frozenset().union(*(value.secrets for value in self.judged_data()))


class _NodeDraft(Struct):
    """A node's settings so far, while its roles and then its own entry are laid over them."""

    roles: list[str] = []
    services: set[str] = set()
    data: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    ssh: dict[str, Any] = {}
    address: str | None = None
    bootstrap: str | None = None
    transport: Literal["ssh", "local", "pull"] = "ssh"
    sudo: str | None = None
    site: Scalar | None = None
    provided: Provided | None = None
    was: list[Scalar] = []

    def overlay(self, fields: Fields, data: dict[str, Any], ssh: dict[str, Any]) -> None:
        """Take on the settings that a role and a node's own entry can both give."""
        self.data = merged(self.data, data)
        self.ssh = merged(self.ssh, ssh)
        self.transport = fields.get("transport", self.transport)
        self.sudo = fields.get("sudo", self.sudo)
        self.site = fields.get("site", self.site)


def lone_member(machine: Provided, service: str, fields: Fields, user: str | None) -> Inventory:
    """Return an inventory of one machine, which has one service and the file's own `ssh`."""
    draft = _NodeDraft(ssh=_ssh(fields) | ({"user": user} if user else {}), provided=machine)
    members = {machine.name: _member(machine.name, machine.name, draft, "", set())}
    return Inventory(members, services={service: (machine.name,)})


class InventoryReader:
    """Builds the inventory from the keys `roles`, `nodes`, `groups`, `ssh` and `secret_data`.

    `services` has the fields of each service's file, and `machines` those of each provided role.
    """

    def __init__(
        self,
        fields: Fields,
        services: Mapping[str, Fields | None],
        machines: Mapping[str, Sequence[Provided]],
        diagnostics: Diagnostics,
    ) -> None:
        self._services = services
        self._machines = machines
        self._fields = fields
        self._diagnostics = diagnostics
        self._ssh = _ssh(fields)
        self._drafts: dict[str, _NodeDraft] = {}
        self._listed = 0
        self._role_formers: dict[str, list[Scalar]] = {}
        self._as_written: dict[str, list[str]] = {}  # the nodes of each role
        self._inventory = Inventory()

    def read(self, salt: str, labels: Labels, provenance: Mapping[str, Provenance]) -> Inventory:
        """Return the inventory, and report its mistakes.

        `salt` keeps the addresses of local nodes apart from those of other stacks.
        """
        inventory = self._inventory
        errors = self._diagnostics.errors
        for key, role in self._fields.get("roles", ()):
            inventory.flawed |= role is None or role.flawed
            inventory.roles[key.text] = self._role(key, role) if role is not None else ()
        for key, details in self._fields.get("nodes", ()):
            inventory.flawed |= details is None or details.flawed
            self._details(key, details)
        inventory.flawed |= self._diagnostics.errors > errors
        self._add_services()
        self._add_images()
        diagnostics, drafts = self._diagnostics, self._drafts
        was = {name: draft.was for name, draft in drafts.items() if draft.was}
        inventory.formers = Formers(
            nodes=check_former_names("node", was, drafts, diagnostics),
            roles=check_former_names("role", self._role_formers, inventory.roles, diagnostics),
        )
        data = (draft.data for draft in drafts.values())
        inventory.secrecy = declared_secrecy(self._fields, data, diagnostics)
        taken: set[str] = set()
        for name in sorted(drafts, key=names.natural):
            draft, label = drafts[name], labels.of(name, inventory.formers.nodes.get(name, ()))
            member = _member(name, label, draft, salt, taken)
            inventory.members[name] = replace(
                member, secrecy=inventory.secrecy, provenance=provenance.get(name)
            )
            if draft.site and draft.transport != "ssh":
                message = f"a site's workers reach nodes over SSH, and not '{draft.transport}' ones"
                self._diagnostics.error(message, draft.site.place, "remove 'site'")
            elif draft.site and draft.ssh.keys() & {"config", "options"}:
                message = f"{name} has an SSH config or options, and a site's workers use their own"
                remedy = "move those to the workers' SSH config"
                self._diagnostics.error(message, draft.site.place, remedy)
        layout = next(iter(provenance.values()), Provenance()).layout
        inventory.layout = layout.with_roles(self._as_written, drafts)
        named = inventory.services | inventory.roles
        inventory.groups = {name: syntax.NamesTerm(nodes) for name, nodes in named.items()}
        self._refuse_twins()
        self._add_groups()
        return inventory

    def _add_services(self) -> None:
        """Note each service's nodes, and lay its data under those of roles and nodes."""
        ordered = sorted(self._drafts, key=names.natural) if self._services else []
        for name, service in reversed(list(self._services.items())):
            nodes = tuple(node for node in ordered if name in self._drafts[node].services)
            self._inventory.services[name] = nodes
            if service:
                self._inventory.service_primaries[name] = service.get("primary")
                data = _data(service, "data")
                for node in nodes:
                    self._drafts[node].data = merged(data, self._drafts[node].data)

    def _add_images(self) -> None:
        """Note the images for rehearsals, and report a node whose roles name different ones."""
        inventory, chosen = self._inventory, dict[str, Scalar]()
        roles = [(key.text, role) for key, role in self._fields.get("roles", ()) if role]
        for name, fields in [(None, self._fields), *roles]:
            if not (image := (fields.get("rehearsal") or {}).get("image")):
                continue
            inventory.images[name] = image
            for node in inventory.roles[name] if name else ():
                if (other := chosen.setdefault(node, image)).text != image.text:
                    message = f"another role of {node} has the image '{other.text}'"
                    self._diagnostics.error(message, image.place, "a node has one image")
                    break

    def _refuse_twins(self) -> None:
        """Report two names for one machine, if the file alone shows it. A login finds the rest."""
        seen: dict[tuple[Ssh, str | None], str] = {}
        for name, member in self._inventory.members.items():
            way = (member.node.ssh, member.node.site)
            is_dialled = member.node.ssh.host and member.node.transport == "ssh"
            if is_dialled and seen.setdefault(way, name) != name:
                message = f"{seen[way]} and {name} are the same machine to ssh"
                self._diagnostics.error(message, None, "give each node its own 'ssh: {host: ...}'")
                return

    def _role(self, key: Scalar, role: Fields) -> tuple[str, ...]:
        nodes = role.get("nodes", [])
        local = isinstance(nodes, Fields) and "local" in nodes
        if local:
            listed = [f"{key.text}{number}" for number in range(1, nodes["local"] + 1)]
        elif isinstance(nodes, Fields):
            listed = self._provided(key, role)
        else:
            listed = [name for pattern in nodes for name in self._names(pattern)]
        if isinstance(nodes, Fields) and len(nodes) > 1:
            message = f"the nodes of '{key.text}' come from both {' and '.join(list(nodes)[:2])}"
            self._diagnostics.error(message, role.place("nodes"), "make two roles of it")
        self._note_formers(key, role, listed if local else [])
        data, ssh = _data(role, "data"), _ssh(role)
        if isinstance(nodes, Fields):
            listed.sort(key=names.natural)
        self._as_written[key.text] = listed = list(dict.fromkeys(listed))
        self._inventory.role_primaries[key.text] = role.get("primary")
        for name in listed:
            draft = self._draft(name)
            draft.roles.append(key.text)
            draft.services.update(use.name.text for use in listed_services(role))
            draft.bootstrap = role.text("bootstrap") or draft.bootstrap
            if local:
                draft.transport = "local"
            if "site" in role and draft.site and draft.site.text != role.text("site"):
                message = f"another role has put this one's nodes in site '{draft.site.text}'"
                self._diagnostics.error(message, role.place("site"), "a node has one site")
            draft.overlay(role, data, ssh)
        return tuple(sorted(listed, key=names.natural))

    def _note_formers(self, key: Scalar, role: Fields, local: list[str]) -> None:
        """Note a role's earlier names, and those of the local nodes that are named after it."""
        self._role_formers[key.text] = was = role.get("was", [])
        nodes = role.get("nodes")
        if was and isinstance(nodes, Fields) and "local" not in nodes:
            message = f"a provider knows the machines of '{key.text}' by their role's name"
            remedy = "put the name back, or remove 'was' to replace them"
            self._diagnostics.error(message, role.place("was"), remedy)
        for number, name in enumerate(local, 1):
            self._draft(name).was += [Scalar(f"{old.text}{number}", old.place) for old in was]

    def _provided(self, key: Scalar, role: Fields) -> list[str]:
        if role["nodes"] and (role.get("transport") == "local" or "host" in self._ssh | _ssh(role)):
            message = f"the nodes of '{key.text}' are made for it, and each has its own address"
            self._diagnostics.error(message, key.place, "remove 'ssh.host' or 'transport: local'")
        machines = self._machines.get(key.text, ())
        for machine in machines:
            self._draft(machine.name).provided = machine
        return [machine.name for machine in machines]

    def _details(self, key: Scalar, details: Fields | None) -> None:
        listed = self._names(key)
        drafts = [self._draft(name) for name in listed]
        if details is None:
            return
        was = details.get("was", ()) if listed else ()
        for name, olds in former_node_names(key, listed, was, self._diagnostics).items():
            self._drafts[name].was += olds
        if len(listed) > 1 and "address" in details:
            message = f"{len(listed)} nodes cannot share one address"
            self._diagnostics.error(message, details.place("address"), "give each its own entry")
        data, facts, ssh = _data(details, "data"), _data(details, "facts"), _ssh(details)
        for draft in drafts:
            draft.overlay(details, data, ssh)
            draft.address = details.text("address") or draft.address
            draft.facts = merged(draft.facts, facts)
        if "host" in ssh and any(draft.transport == "local" for draft in drafts):
            message = f"'{key.text}' is a local node, so it would run on this machine"
            self._diagnostics.error(message, details.place("ssh"), "list it by name in its role")

    def _draft(self, name: str) -> _NodeDraft:
        if name not in self._drafts:
            self._drafts[name] = _NodeDraft(ssh=self._ssh)
        return self._drafts[name]

    def _names(self, pattern: Scalar) -> list[str]:
        # Counting repeats too keeps many large ranges from being expanded one after another.
        if len(self._drafts) > names.MAX_NODES or self._listed > _MAX_LISTED:
            return []
        with collecting(self._diagnostics, pattern.place):
            listed = names.expand(pattern.text)
            if not names.is_host(listed[-1]):
                message = f"'{pattern.text}' is not a valid node name"
                raise InputError(message, _name_remedy(pattern.text))
            self._listed += len(listed)
            total = len(self._drafts) + sum(name not in self._drafts for name in listed)
            if total > names.MAX_NODES or self._listed > _MAX_LISTED:
                self._listed = _MAX_LISTED + 1
                message = f"the cluster has more nodes than the limit of {names.MAX_NODES:,}"
                raise InputError(message, "split it into several stacks")
            return listed
        return []

    def _add_groups(self) -> None:
        """Parse the named targets. A faulty one is reported, and then selects nobody."""
        inventory, diagnostics = self._inventory, self._diagnostics
        edges: dict[str, dict[str, Edge]] = {}
        for key, items in self._fields.get("groups", ()):
            name = key.text
            if name in inventory.roles or inventory.services.get(name):
                message = f"'{name}' is the name of both a group and a role or service"
                diagnostics.error(message, key.place, "rename one: N@ stands for either")
                continue
            inventory.groups[name] = _NOBODY
            if items is not None:
                words = [word for item in items for word in item.text.split()]
                with collecting(diagnostics, key.place, f"group '{name}': "):
                    inventory.groups[name] = syntax.parse_group(words)
                    inventory.group_places[name] = key.place
                others = (word.removeprefix("N@") for word in words if word.startswith("N@"))
                edges[name] = dict.fromkeys(others, Edge("refers to", key.place))
            inventory.flawed |= name not in inventory.group_places
        for cycle, found in describe_cycles(edges, "groups refer to each other", "break the loop"):
            diagnostics.add(found)
            inventory.groups.update(dict.fromkeys(cycle, _NOBODY))
            inventory.flawed = True


def _data(fields: Fields, key: str) -> dict[str, Any]:
    return plain(fields[key]) if key in fields else {}


def ssh_of(file: Fields, role: Fields | None) -> Ssh:
    """Return what a file says of the logins of a role's nodes, or of any node."""
    return Ssh(**_ssh(file) | (_ssh(role) if role is not None else {}))


def _ssh(fields: Fields) -> dict[str, Any]:
    given = fields.get("ssh", {}).items()
    ssh = {key: value.text if isinstance(value, Scalar) else value for key, value in given}
    for key in ssh.keys() & {"key", "config"}:
        # Relative to the file that names it, as every other path is.
        folder = Path(fields["ssh"][key].place.source.name).parent
        if not ssh[key].startswith("~") and (key, ssh[key]) != ("config", "none"):
            ssh[key] = os.path.abspath(folder / ssh[key])
    if "options" in ssh:
        ssh["options"] = tuple(texts(fields["ssh"]["options"]))
    return ssh


def _member(name: str, label: str, draft: _NodeDraft, salt: str, taken: set[str]) -> Member:
    if made := draft.provided:
        ssh = replace(Ssh(**draft.ssh), host=None)
        node = Node(name, made.address, draft.transport, ssh, draft.bootstrap, origin=made.origin)
        draft.data = merged(made.data, draft.data)
    elif draft.transport == "local":
        node = Node(name, draft.address or _loopback(f"{salt} {label}", taken), "local")
    else:
        address = draft.address or draft.ssh.get("host") or name
        node = Node(name, address, draft.transport, Ssh(**draft.ssh), draft.bootstrap)
    if draft.site:
        node = replace(node, site=draft.site.text)
    roles = tuple(draft.roles)
    return Member(node.labelled(label), roles, data=draft.data, facts=draft.facts, sudo=draft.sudo)


def _loopback(seed: str, taken: set[str]) -> str:
    """Return a local node's address, which stays the same when other nodes come and go."""
    while True:
        digest = hashlib.sha256(seed.encode(errors="replace")).digest()
        address = str(ipaddress.IPv4Address(b"\x7f" + digest[:3]))
        if digest[0] not in (0, 255) and digest[2] not in (0, 255) and address not in taken:
            taken.add(address)
            return address
        seed += "+"


def _name_remedy(text: str) -> str:
    if "@" in text:
        return "give the user under 'ssh: {user: NAME}'"
    if "[" in text:
        return "write a range like db[1:3] or db[01:12]"
    if re.search(r"[\s,]", text):
        return "write several names as a list: [a, b]"
    return "use letters, digits, '_', '-', '.' and ':', and start with a letter or digit"


def remembered_machines(metadata: Mapping[str, Any]) -> dict[str, list[Provided]]:
    """Return the machines that providers have made for each role, as the state last saw them."""
    return msgspec.convert(marked(metadata, MACHINES_PREFIX), dict[str, list[Provided]])
