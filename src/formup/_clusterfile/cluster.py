"""Reads a cluster file, with all that it refers to. The state plays no part yet."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._clusterfile.derived import Derivations
from formup._clusterfile.early import EarlyScope
from formup._clusterfile.includes import with_included
from formup._clusterfile.params import ParamInputs, Params, read_params
from formup._clusterfile.procedures import (
    Procedure,
    declared_procedures,
    with_own_params,
    with_procedure,
)
from formup._clusterfile.services import read_services
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.task_expressions import TaskExpressions
from formup._clusterfile.tasks import TaskReader, TaskSpec
from formup._expressions import verbatim
from formup._expressions.expression import Expressions
from formup._expressions.verbatim import Verbatim
from formup._inventory.nodes import Inventory, InventoryReader, Provenance, Provided
from formup._inventory.nodes_file import read_nodes
from formup._model.diagnostics import Command, Diagnostics, Place
from formup._model.errors import InputError
from formup._model.moves import Labels
from formup._providers.registry import BUILT_IN
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.former_names import check_former_names
from formup._source.plugins import PROVIDERS, name_clashes
from formup._source.shapes import Fields
from formup._source.tree import Pairs, Scalar, Tree, is_null, overlaid


def read_document(file: Path, folder: Folder, diagnostics: Diagnostics) -> Pairs:
    """Parse a cluster file. Raise InputError if there is nothing to go on with."""
    source = folder.read(file)
    tree = parse(source, diagnostics)
    if is_null(tree):
        destroy = Command("or, to remove everything", verb="destroy")
        message, remedy = f"{source.name} is empty", "write 'roles' and 'tasks'"
        raise InputError(message, remedy, tree.place, commands=[destroy])
    if not isinstance(tree, Pairs):
        example = Command("for an example", ("example",), "init")
        message, remedy = f"{source.name} is not a cluster file", "write 'roles' and 'tasks'"
        raise InputError(message, remedy, tree.place, commands=[example])
    return tree


def top_key(document: Pairs, key: str, diagnostics: Diagnostics) -> Any:
    """Return the value of one key at the top, which is needed before the rest can be read."""
    part = Pairs({k: pair for k, pair in document.pairs.items() if k == key}, document.place)
    return schema.CLUSTER.read(part, "the cluster file", diagnostics).get(key)


def read_node_list(
    path: Path, folder: Folder, salt: str, labels: Labels, diagnostics: Diagnostics
) -> Inventory:
    """Read a nodes file by itself, for a stack that has no cluster file."""
    tree, provenance = read_nodes(path, schema.INVENTORY.keys, folder, diagnostics)
    fields = schema.CLUSTER.read(tree, "a nodes file", diagnostics)
    return InventoryReader(fields, {}, {}, diagnostics).read(salt, labels, provenance)


class ClusterFile:
    """A cluster file with its nodes file and its services, checked against the schema.

    It is read in stages, since a command may need only the inventory or the parameters.
    """

    def __init__(
        self,
        document: Pairs,
        file: Path,
        nodes: Path | None,
        folder: Folder,
        diagnostics: Diagnostics,
    ) -> None:
        """Read the files, or raise InputError. `document` is that of `file`."""
        self._base = base = file.parent
        document = with_included(document, file, folder, diagnostics)
        self._folder = folder
        self._diagnostics = diagnostics
        tree: Tree = document
        self._provenance: dict[str, Provenance] = {}
        if nodes:
            listed, self._provenance = read_nodes(nodes, schema.INVENTORY.keys, folder, diagnostics)
            tree = overlaid(document, listed)
        # The braces in an Ansible inventory are Ansible's own.
        self._own = document if self._provenance else tree
        self.fields: Fields = schema.CLUSTER.read(tree, "the cluster file", diagnostics)
        self._services = read_services(self.fields, base, folder, diagnostics)
        self.expressions = Expressions(folder, (base,), diagnostics)
        self.procedures = declared_procedures(self.fields, self._services, diagnostics)

    def providers(self) -> dict[str, list[tuple[Scalar, Fields]]]:
        """Return the providers that the file uses, each with the roles whose nodes it makes.

        Plug-ins come first. A key that a plug-in has given a second meaning is reported.
        """
        places = {name: self.fields.place(name) for name in BUILT_IN if name in self.fields}
        roles: dict[str, list[tuple[Scalar, Fields]]] = {name: [] for name in places}
        for key, role in self.fields.get("roles", ()):
            if role is not None and isinstance(nodes := role.get("nodes"), Fields):
                for name in nodes:
                    places.setdefault(name, nodes.place(name))
                    roles.setdefault(name, []).append((key, role))
        for name, place in places.items():
            clashes = name_clashes(PROVIDERS, name, place, is_built_in=name in schema.MADE.keys)
            self._diagnostics.add_slips(*clashes)
        roles.pop("local", None)
        return {name: roles[name] for name in sorted(roles, key=lambda name: name in BUILT_IN)}

    def inventory(
        self, salt: str, labels: Labels, machines: Mapping[str, Sequence[Provided]] | None = None
    ) -> Inventory:
        """Return the nodes, roles and groups. `machines` has those of each provider's role."""
        services = {name: service.fields for name, service in self._services.items()}
        reader = InventoryReader(self.fields, services, machines or {}, self._diagnostics)
        return reader.read(salt, labels, self._provenance)

    def params(self, given: ParamInputs, diagnostics: Diagnostics) -> Params:
        """Return the parameters of the file and its services, with these values from outside."""
        entries = self.fields.get("params", [])
        return read_params(
            entries, self._services, given, self._param_file, self._home, diagnostics
        )

    def params_of(
        self, procedure: Procedure, given: ParamInputs, diagnostics: Diagnostics
    ) -> Params:
        """Return a procedure's own parameters, with these values from outside."""
        owner = procedure.service or ""
        return read_params(
            procedure.params,
            {},
            given,
            lambda path, _: self._param_file(path, owner),
            lambda place, _: self._home(place, owner),
            diagnostics,
        )

    def _home(self, place: Place, service: str) -> Path:
        """Return the folder of the file that has a place."""
        return (self._services[service].bases if service else self.expressions.bases_at(place))[0]

    def with_procedure(
        self, cluster: ClusterSpec, procedure: Procedure, own: Params
    ) -> ClusterSpec:
        """Return the cluster with one of its procedures, whose `own` parameters are these."""
        diagnostics, service = self._diagnostics, procedure.service
        params = with_own_params(procedure, cluster.params, own, diagnostics)
        cluster, plain = replace(cluster, params=params), self.expressions
        if service:
            plain = Expressions(self._folder, self._services[service].bases, diagnostics)
        early = EarlyScope(replace(cluster, roots=[], tasks={}))
        return with_procedure(
            procedure, cluster, TaskExpressions(plain, early, service), diagnostics
        )

    def _param_file(self, path: Scalar, service: str) -> Path:
        """Return the file that a parameter is read from. It is never stored, nor mirrored."""
        bases = self._services[service].bases if service else self.expressions.bases_at(path.place)
        if bases[0] == self._base / "services":
            bases = bases[::-1]  # A file beside the service must not replace a value in use.
        paths = [base / os.path.expanduser(path.text) for base in bases]
        return next(filter(os.path.lexists, paths), paths[0])

    def task_expressions(self, cluster: ClusterSpec) -> TaskExpressions:
        """Return the compiler of expressions for further tasks of the cluster file."""
        return TaskExpressions(self.expressions, EarlyScope(cluster), None)

    def cluster(self, params: Params, inventory: Inventory, labels: Labels) -> ClusterSpec:
        """Read the tasks and outputs, and return the whole cluster. `labels` are the tasks'."""
        diagnostics = self._diagnostics
        plain: dict[str | None, Expressions] = {None: self.expressions}
        for name, service in self._services.items():
            plain[name] = Expressions(self._folder, service.bases, diagnostics)
        derived = Derivations(params)
        derived.read(self.fields.get("vars", ()), self._services, plain)
        early = EarlyScope(
            ClusterSpec(params, inventory, self._services, [], {}, {}, derived=derived)
        )
        derived.link(early.name_of, diagnostics)
        roots: list[TaskSpec] = []
        for name, service in self._services.items():
            if service.fields:
                expressions = TaskExpressions(plain[name], early, name)
                formers = [old.text for old in service.was]
                reader = TaskReader(name, expressions, diagnostics, labels, formers)
                roots += reader.read(service.fields.get("tasks", []))
        expressions = TaskExpressions(self.expressions, early, None)
        reader = TaskReader(None, expressions, diagnostics, labels)
        roots += reader.read(self.fields.get("tasks", []))
        seen: dict[str, TaskSpec] = {}
        for task in (task for root in roots for task in root.with_members()):
            if seen.setdefault(task.name, task) is not task:
                message = f"the task at {seen[task.name].place} is named '{task.name}' too"
                raise InputError(message, "rename one of the two", task.place)
        was = {name: _spelled_out(task, seen) for name, task in seen.items()}
        check_former_names("task", was, seen, diagnostics)
        outputs = self.fields.get("outputs", ())
        return ClusterSpec(
            params=params,
            inventory=inventory,
            services=self._services,
            roots=roots,
            tasks={task.name: task for root in roots for task in root.runnable()},
            outputs={key.text: expressions.value(tree) for key, tree in outputs},
            verbatim=self._verbatim,
            derived=derived,
            depends_on_nodes=early.has_read_nodes,
        )

    @functools.cached_property
    def _verbatim(self) -> list[tuple[str | None, Verbatim]]:
        documents: dict[str | None, Tree] = {None: self._own}
        documents |= {n: each.fields.tree for n, each in self._services.items() if each.fields}
        return [(n, found) for n, tree in documents.items() for found in verbatim.of_document(tree)]


def _spelled_out(task: TaskSpec, tasks: Collection[str]) -> list[Scalar]:
    """Return a task's `was` as full names. A short one is a neighbour's, unless a task has it."""

    def full(old: str) -> str:
        near = f"{task.within}.{old}"
        is_near = task.within and near != task.name and not old.startswith(f"{task.within}.")
        return near if is_near and (near in tasks or old not in tasks) else old

    return [Scalar(full(old.text), old.place) for old in task.was]
