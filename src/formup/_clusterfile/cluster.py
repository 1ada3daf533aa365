"""Reads a cluster file, with all that it refers to. The state plays no part yet."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._clusterfile import schema
from formup._clusterfile.expressions import Expression, Expressions
from formup._clusterfile.inventory import Inventory, Provided, provided_roles, read_inventory
from formup._clusterfile.nodes_file import read_nodes
from formup._clusterfile.params import Given, Params, read_params
from formup._clusterfile.services import Service, read_services
from formup._clusterfile.tasks import Task, TaskReader
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.shapes import Fields
from formup._source.tree import Pairs, is_null, overlaid


class Cluster(Struct, frozen=True):
    params: Params
    inventory: Inventory
    services: dict[str, Service]
    roots: list[Task]  # services' first, as they stand in the files
    tasks: dict[str, Task]  # all that have units
    outputs: dict[str, Expression]
    # The variables that providers add: nested maps, whose leaves may be functions of the results.
    provided: Mapping[str, Any] = {}

    def all_tasks(self) -> Iterator[Task]:
        return (task for root in self.roots for task in root.with_members())


class ClusterFile:
    """A document that has been parsed. Raises InputError if there is nothing to go on with."""

    def __init__(
        self, file: Path, nodes: Path | None, folder: Folder, diagnostics: Diagnostics
    ) -> None:
        self._base = file.parent
        self._folder = folder
        self._diagnostics = diagnostics
        source = folder.read(file)
        tree = parse(source, diagnostics)
        if is_null(tree):
            remedy = "write 'roles' and 'tasks'; to remove everything, use 'formup destroy'"
            raise InputError(f"{source.name} is empty", remedy, tree.place)
        if not isinstance(tree, Pairs):
            remedy = "write a map with 'roles' and 'tasks'; 'formup init' makes an example"
            raise InputError(f"{source.name} is not a cluster file", remedy, tree.place)
        listed, self._provenance = read_nodes(nodes, folder, diagnostics) if nodes else (None, {})
        tree = overlaid(tree, listed) if listed else tree
        self.fields: Fields = schema.CLUSTER.read(tree, "the cluster file", diagnostics)
        self._services = read_services(self.fields, self._base, folder, diagnostics)

    @property
    def has_providers(self) -> bool:
        return "aws" in self.fields or any(provided_roles(self.fields))

    @functools.cached_property
    def expressions(self) -> Expressions:
        return Expressions(self._folder, (self._base,), self._diagnostics)

    def inventory(
        self, salt: str, machines: Mapping[str, Sequence[Provided]] | None = None
    ) -> Inventory:
        return read_inventory(
            self.fields, self._services, self._provenance, salt, self._diagnostics, machines
        )

    def params(self, given: Given, diagnostics: Diagnostics) -> Params:
        sections = {
            name: s.fields.get("params", []) for name, s in self._services.items() if s.fields
        }
        return read_params(self.fields.get("params", []), sections, given, self._base, diagnostics)

    def cluster(self, given: Given, salt: str) -> Cluster:
        diagnostics = self._diagnostics
        roots: list[Task] = []
        for name, service in self._services.items():
            if service.fields:
                expressions = Expressions(self._folder, service.bases, diagnostics)
                roots += TaskReader(name, expressions, diagnostics).read(
                    service.fields.get("tasks", [])
                )
        expressions = self.expressions
        roots += TaskReader(None, expressions, diagnostics).read(self.fields.get("tasks", []))
        seen: dict[str, Task] = {}
        for task in (task for root in roots for task in root.with_members()):
            if seen.setdefault(task.name, task) is not task:
                message = f"the task at {seen[task.name].place} is named '{task.name}' too"
                raise InputError(message, "rename one of the two", task.place)
        return Cluster(
            self.params(given, diagnostics),
            self.inventory(salt),
            self._services,
            roots,
            {task.name: task for root in roots for task in root.runnable()},
            {key.text: expressions.value(tree) for key, tree in self.fields.get("outputs", ())},
        )
