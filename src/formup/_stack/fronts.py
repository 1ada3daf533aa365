"""The kinds of file that a stack may have, behind one interface."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec.structs import replace

from formup._clusterfile.cluster import Cluster, ClusterFile
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.inventory import Inventory, Provided
from formup._clusterfile.nodes_file import read_node_list
from formup._clusterfile.params import Given
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.providing import MACHINES_MARK, marked
from formup._model.records import Snapshot
from formup._model.values import Value
from formup._model.work import Node
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Pairs, Scalar
from formup._stack.options import Options
from formup._standins.addresses import made_up

if TYPE_CHECKING:
    from formup._clusterfile.providers.suppliers import Suppliers
    from formup._heat.bindings import Host
    from formup._heat.files.tree import JinjaTree

Digest = Callable[[bytes, bool], str]

_JINJA = ".j2.yaml"
# Keys that no cluster file has at its top.
_OF_HEAT = r"heat_template_version|resources|parameters|\b\w+FormatVersion"


class Front(Protocol):
    """Mistakes go to the diagnostics. InputError means that there is nothing to go on with."""

    @property
    def name(self) -> Scalar | None: ...

    def inventory(self, salt: str, marks: Mapping[str, Any]) -> Inventory: ...

    def load(self, stack: str, salt: str) -> None:
        """Read all that can be read without the state. The methods below come after it."""

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        """What each provider is to be asked, before `compile`."""

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint: ...

    def params(self) -> Mapping[str, Value]:
        """Those that are in none of the files that `Folder` has noted."""

    def teardown_scripts(self) -> dict[str, str]: ...

    def given_secrets(self) -> set[str]:
        """Those that can be had at once. It needs no `load`."""

    def files(self) -> dict[str, Any]:
        """The fields of a `Definition` that name further files."""


def open_front(
    options: Options, folder: Folder, settled: Mapping[str, Any] | None, diagnostics: Diagnostics
) -> Front:
    """`settled` has the parameters of an earlier run, in place of those of the options."""
    if options.is_submitted or _is_heat(options.file, folder):
        return _Heat(options, folder, settled, diagnostics)
    if options.roles or options.networks:
        raise InputError("--roles and --networks are for Heat templates", "leave them out")
    return _ClusterFile(options, folder, settled, diagnostics)


def jinja_tree(
    start: Path, roles: Path | None, networks: Path | None, folder: Folder, diagnostics: Diagnostics
) -> "JinjaTree | None":
    """The tree that has the roles at its root, or else the one that `start` is in."""
    from formup._heat.files.library import normal
    from formup._heat.files.tree import JinjaTree, find_roles

    roles = roles or find_roles(start)
    return JinjaTree(normal(roles).parent, roles, networks, folder, diagnostics) if roles else None


def refuse_local_nodes(inventory: Inventory) -> None:
    for name, member in inventory.members.items():
        if member.node.transport == "local":
            remedy = "a submitted template must run nothing on the server: list no such node"
            raise InputError(f"{name} is a local node", remedy)


def _is_heat(file: Path, folder: Folder) -> bool:
    if file.name.endswith(_JINJA) or (not file.exists() and file.with_suffix(_JINJA).exists()):
        return True
    source = folder.read(file)
    if re.match(r"(---)?\s*\{", source.text):
        # A cluster file is spared being parsed twice, unless an escape could hide such a key.
        if not re.search(rf"{_OF_HEAT}|\\[uUx\n]", source.text):
            return False
        with contextlib.suppress(InputError):
            top = parse(source, Diagnostics(), ())
            return isinstance(top, Pairs) and any(re.fullmatch(_OF_HEAT, key) for key in top.pairs)
        return "heat_template_version" in source.text
    if re.search(rf"""^["']?({_OF_HEAT})["']?\s*:""", source.text, re.MULTILINE):
        return True
    if file.stem == "formup" or re.search(r"tasks|roles|nodes|params|aws", source.text):
        return False
    # A template that has only outputs, and lacks its version, is to be told so.
    outputs = (
        tree.get("outputs") if isinstance(tree := parse(source, Diagnostics()), Pairs) else None
    )
    bodies = [body for _, body in outputs.pairs.values()] if isinstance(outputs, Pairs) else []
    return bool(bodies) and all(isinstance(b, Pairs) and "value" in b.pairs for b in bodies)


class _ClusterFile:
    _cluster: Cluster

    def __init__(
        self,
        options: Options,
        folder: Folder,
        settled: Mapping[str, Any] | None,
        diagnostics: Diagnostics,
    ) -> None:
        self._file = ClusterFile(options.file, options.nodes, folder, diagnostics)
        self._given = Given(options.params, options.param_files, options.env, settled)
        self._diagnostics = diagnostics
        self.name: Scalar | None = self._file.fields.get("name")
        self._stand_in = made_up if options.is_rehearsal else None
        self._suppliers: Suppliers | None = None

    def inventory(self, salt: str, marks: Mapping[str, Any]) -> Inventory:
        machines = msgspec.convert(marked(marks, MACHINES_MARK), dict[str, list[Provided]])
        return self._file.inventory(salt, machines)

    def load(self, stack: str, salt: str) -> None:
        self._cluster = self._file.cluster(self._given, salt)
        if self._file.has_providers:
            from formup._clusterfile.providers.suppliers import Suppliers

            self._suppliers = Suppliers(self._file, self._cluster, stack, salt, self._diagnostics)

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        return self._suppliers.questions(snapshot) if self._suppliers else {}

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        if self._suppliers:
            blueprint = self._suppliers.blueprint(snapshot, digest, self._stand_in)
        else:
            blueprint = compile_cluster(self._cluster, snapshot, digest, self._diagnostics)
        return replace(blueprint, keeps_once=self._given.settled is not None)

    def params(self) -> Mapping[str, Value]:
        return self._cluster.params.values

    def teardown_scripts(self) -> dict[str, str]:
        return {task.name: task.teardown for task in self._cluster.tasks.values() if task.teardown}

    def given_secrets(self) -> set[str]:
        params = self._file.params(self._given, Diagnostics())
        return {text for value in params.values.values() for text in value.secrets}

    def files(self) -> dict[str, Any]:
        return {}


def _stand_in(name: str, others: "Mapping[str, Host]") -> "Host":
    from formup._heat.bindings import Host

    return Host(
        Node(name, made_up(name, {host.node.address for host in others.values()})), (), None
    )


class _Heat:
    name = None

    def __init__(
        self,
        options: Options,
        folder: Folder,
        settled: Mapping[str, Any] | None,
        diagnostics: Diagnostics,
    ) -> None:
        self._options = options
        self._folder = folder
        self._assignments = options.params if settled is None else settled
        self._diagnostics = diagnostics
        self._listed = functools.cache(self._inventory)

    def inventory(self, salt: str, marks: Mapping[str, Any]) -> Inventory:
        return self._listed(salt)

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        return {}

    def _inventory(self, salt: str) -> Inventory:
        nodes = self._options.nodes
        return (
            read_node_list(nodes, self._folder, salt, self._diagnostics) if nodes else Inventory()
        )

    def load(self, stack: str, salt: str) -> None:
        from formup._heat.bindings import Host
        from formup._heat.front import HeatTemplate, Request

        options, folder = self._options, self._folder
        data = (options.roles, options.networks, folder, self._diagnostics)
        tree = None if options.is_submitted else jinja_tree(options.file.parent, *data)
        request = Request(
            options.file, options.param_files, self._assignments, tree, options.is_submitted
        )
        self._template = HeatTemplate(request, folder, self._diagnostics)
        if options.is_submitted:
            refuse_local_nodes(self._listed(salt))
        self._hosts = {}
        for name, member in self._listed(salt).members.items():
            # Heat's agent runs as root, and templates count on that.
            usual = None if member.node.transport == "local" else "root"
            user = usual if member.sudo is None else member.sudo or None
            self._hosts[name] = Host(member.node, member.roles, user)

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        maker = _stand_in if self._options.is_rehearsal else None
        return self._template.blueprint(stack, self._hosts, snapshot, digest, maker)

    def params(self) -> Mapping[str, Value]:
        return self._template.assigned()

    def teardown_scripts(self) -> dict[str, str]:
        return {}

    def given_secrets(self) -> set[str]:
        return set()

    def files(self) -> dict[str, Any]:
        options, original = self._options, self._folder.original
        return {
            "environments": [original(path) for path in options.param_files],
            "roles": options.roles and original(options.roles),
            "networks": options.networks and original(options.networks),
        }
