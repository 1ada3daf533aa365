"""The kinds of file that a stack may have, behind one interface."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.cluster import (
    ClusterFile,
    ClusterSpec,
    read_document,
    read_node_list,
    top_key,
)
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.generated import possible_renamings
from formup._clusterfile.params import ParamInputs, Params
from formup._clusterfile.tasks import TaskSpec
from formup._inventory.nodes import Inventory, Provided
from formup._model.blueprint import Blueprint, Pruning
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.kept import Kept, KeptResolver, Offer
from formup._model.moves import Labels
from formup._model.providing import MACHINES_MARK, marked
from formup._model.records import Snapshot
from formup._model.work import Node
from formup._rehearsal.addresses import made_up
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Pairs, Scalar
from formup._stack.files import ENVIRONMENTS, NETWORKS, NODES, ROLES, OptionFiles
from formup._stack.options import Options

if TYPE_CHECKING:
    from formup._clusterfile.providers.compilers import Suppliers
    from formup._heat.bindings import Host
    from formup._heat.files.tree import JinjaTree

Digest = Callable[[bytes, bool], str]

_JINJA = ".j2.yaml"
# Keys that no cluster file has at its top.
_OF_HEAT = r"heat_template_version|resources|parameters|\b\w+FormatVersion"


class Inputs(Struct, frozen=True):
    """What a front reads beside its file."""

    files: OptionFiles
    kept: Callable[[], Kept]  # it may take the key
    settled: Mapping[str, Any] | None  # the parameters of an earlier run, in place of all others
    learn: Callable[[Iterable[str]], None]  # takes secrets as they are loaded, ahead of any error
    lacks_key: Callable[[], bool]


class Front(Protocol):
    """Mistakes go to the diagnostics. InputError means that there is nothing to go on with."""

    kept_options: tuple[str, ...]  # those of its own whose files are kept

    @property
    def name(self) -> Scalar | None: ...

    def inventory(self, salt: str, marks: Mapping[str, Any], labels: Labels) -> Inventory: ...

    def given_secrets(self) -> set[str]:
        """Those that can be had at once."""

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        """What each parameter would be if nothing were given."""

    def load(self, stack: str, salt: str) -> None:
        """Read all that can be read without the state. The methods below come after it."""

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        """What each provider is to be asked, before `compile`."""

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint: ...

    def params(self) -> Params:
        """Its `values` are those that are in none of the files that `Folder` has noted."""

    def tasks(self) -> Collection[TaskSpec]:
        """Those whose teardown and protection can be read without compiling."""

    def files(self) -> dict[str, Any]:
        """The fields of a `Definition` that name further files."""


def open_front(options: Options, folder: Folder, inputs: Inputs, diagnostics: Diagnostics) -> Front:
    if options.is_submitted or _is_heat(options.file, folder):
        return _Heat(options, folder, inputs, diagnostics)
    if options.roles or options.networks:
        raise InputError("--roles and --networks are for Heat templates", "leave them out")
    return _ClusterFile(options, folder, inputs, diagnostics)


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
    kept_options: tuple[str, ...] = (NODES,)
    _cluster: ClusterSpec

    def __init__(
        self, options: Options, folder: Folder, inputs: Inputs, diagnostics: Diagnostics
    ) -> None:
        self._options = options
        self._folder = folder
        self._inputs = inputs
        self._diagnostics = diagnostics
        self._document = read_document(options.file, folder, diagnostics)
        self.name: Scalar | None = top_key(self._document, "name", diagnostics)
        self._suppliers: Suppliers | None = None
        self._salt = ""

    @functools.cached_property
    def _file(self) -> ClusterFile:
        nodes, base = self._inputs.files.one(NODES), self._options.file.parent
        return ClusterFile(self._document, base, nodes, self._folder, self._diagnostics)

    def _given(self) -> ParamInputs:
        options, inputs = self._options, self._inputs
        files = [(inputs.files.source(path), path) for path in options.param_files]
        outside = (options.params, files, options.env, inputs.settled)
        return ParamInputs(*outside, inputs.kept(), options.reset, inputs.lacks_key())

    def inventory(self, salt: str, marks: Mapping[str, Any], labels: Labels) -> Inventory:
        machines = msgspec.convert(marked(marks, MACHINES_MARK), dict[str, list[Provided]])
        inventory = self._file.inventory(salt, labels, machines)
        self._inputs.learn(inventory.secrets())
        return inventory

    def given_secrets(self) -> set[str]:
        params = self._file.params(self._given(), Diagnostics())
        return {text for value in params.values.values() for text in value.secrets}

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        return self._file.params(ParamInputs(), Diagnostics()).defaults

    def load(self, stack: str, salt: str) -> None:
        file, self._salt = self._file, salt
        params = file.params(self._given(), self._diagnostics)
        self._inputs.learn(text for value in params.values.values() for text in value.secrets)
        self._cluster = file.cluster(params, self.inventory(salt, {}, Labels()), Labels())
        if file.has_providers:
            from formup._clusterfile.providers.compilers import Suppliers

            self._suppliers = Suppliers(file, self._cluster, stack, salt, self._diagnostics)

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        return self._suppliers.questions(snapshot) if self._suppliers else {}

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        self._relabel(snapshot.node_labels(), snapshot.task_labels())
        if self._inputs.settled is None:
            params, reset = self._cluster.params, self._options.reset
            self._diagnostics.add(*possible_renamings(params, snapshot.generated, reset))
        if self._suppliers:
            stand_in = made_up if self._options.is_rehearsal else None
            blueprint = self._suppliers.blueprint(self._cluster, snapshot, digest, stand_in)
        else:
            blueprint = compile_cluster(self._cluster, snapshot, digest, self._diagnostics)
        if self._inputs.settled is None:
            return blueprint
        # To roll back is not to decide that what has run once, or a protection, should go.
        return replace(blueprint, pruning=Pruning(spares_once=True, keeps_protection=True))

    def _relabel(self, nodes: Labels, tasks: Labels) -> None:
        """Nodes and tasks are read again only if the state has other labels for them."""
        cluster, formers = self._cluster, self._cluster.inventory.formers.nodes
        members = cluster.inventory.members.items()
        if any(m.node.label != nodes.of(name, formers.get(name, ())) for name, m in members):
            self._cluster = replace(cluster, inventory=self._file.inventory(self._salt, nodes))
        if any(task.label != tasks.of(task.name, task.formers) for task in cluster.tasks.values()):
            self._cluster = self._file.cluster(cluster.params, self._cluster.inventory, tasks)

    def params(self) -> Params:
        return self._cluster.params

    def tasks(self) -> Collection[TaskSpec]:
        return self._cluster.tasks.values()

    def files(self) -> dict[str, Any]:
        return {}


def _stand_in(name: str, others: "Mapping[str, Host]") -> "Host":
    from formup._heat.bindings import Host

    return Host(
        Node(name, made_up(name, {host.node.address for host in others.values()})), (), None
    )


class _Heat:
    kept_options: tuple[str, ...] = (NODES, ROLES, NETWORKS, ENVIRONMENTS)
    name = None

    def __init__(
        self, options: Options, folder: Folder, inputs: Inputs, diagnostics: Diagnostics
    ) -> None:
        self._options = options
        self._folder = folder
        self._inputs = inputs
        self._diagnostics = diagnostics
        self._salt = ""

    def inventory(self, salt: str, marks: Mapping[str, Any], labels: Labels) -> Inventory:
        if nodes := self._inputs.files.one(NODES):
            return read_node_list(nodes, self._folder, salt, labels, self._diagnostics)
        return Inventory()

    def given_secrets(self) -> set[str]:
        return set()

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        self.load(stack, "")
        return self._template.defaults

    def load(self, stack: str, salt: str) -> None:
        from formup._heat.frontend import HeatInputs, HeatTemplate

        options, folder, inputs = self._options, self._folder, self._inputs
        data = (inputs.files.one(ROLES), inputs.files.one(NETWORKS), folder, self._diagnostics)
        tree = None if options.is_submitted else jinja_tree(options.file.parent, *data)
        self._keeper = KeptResolver(inputs.kept(), options.reset)
        assignments = options.params if inputs.settled is None else inputs.settled
        environments = inputs.files.environments()
        request = HeatInputs(
            options.file, environments, assignments, tree, options.is_submitted, self._keeper
        )
        self._template = HeatTemplate(request, folder, self._diagnostics)
        self._salt, self._listed = salt, self.inventory(salt, {}, Labels())
        if options.is_submitted:
            refuse_local_nodes(self._listed)

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        return {}

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        from formup._heat.bindings import Host

        labels, listed = snapshot.node_labels(), self._listed
        if labels.taken or listed.formers.nodes:
            listed = self.inventory(self._salt, {}, labels)
        hosts = {}
        for name, member in listed.members.items():
            # Heat's agent runs as root, and templates count on that.
            usual = None if member.node.transport == "local" else "root"
            user = usual if member.sudo is None else member.sudo or None
            hosts[name] = Host(member.node, member.roles, user)
        maker = _stand_in if self._options.is_rehearsal else None
        blueprint = self._template.blueprint(stack, hosts, snapshot, digest, maker)
        return replace(blueprint, roles=listed.roles, formers=listed.formers)

    def params(self) -> Params:
        values = self._template.assigned()
        kept = self._keeper.result([name for name, value in values.items() if value.secrets])
        return Params(set(self._template.defaults), values, kept=kept, held=self._keeper.held)

    def tasks(self) -> Collection[TaskSpec]:
        return ()

    def files(self) -> dict[str, Any]:
        files, original = self._inputs.files, self._folder.original
        roles, networks = files.one(ROLES), files.one(NETWORKS)
        return {
            "environments": list(map(original, files.environments())),
            "roles": roles and original(roles),
            "networks": networks and original(networks),
        }
