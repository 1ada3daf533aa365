"""Reads a cluster file, with all that it refers to. The state plays no part yet."""

from pathlib import Path

from msgspec import Struct

from formup._clusterfile import schema
from formup._clusterfile.expressions import Expression, Expressions
from formup._clusterfile.inventory import Inventory, read_inventory
from formup._clusterfile.params import Given, Params, read_params
from formup._clusterfile.tasks import Task, TaskReader
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.text import read_source
from formup._source.tree import Pairs, Scalar, Tree, is_null, overlaid


class Cluster(Struct, frozen=True):
    params: Params
    inventory: Inventory
    tasks: dict[str, Task]
    outputs: dict[str, Expression]


def read_document(file: Path, nodes: Path | None, diagnostics: Diagnostics) -> Fields:
    """Raises InputError if there is nothing to go on with."""
    source = read_source(file)
    tree = parse(source, diagnostics)
    if is_null(tree):
        remedy = "write 'roles' and 'tasks'; to remove everything, use 'formup destroy'"
        raise InputError(f"{source.name} is empty", remedy, tree.place)
    if not isinstance(tree, Pairs):
        remedy = "write a map with 'roles' and 'tasks'; 'formup init' makes an example"
        raise InputError(f"{source.name} is not a cluster file", remedy, tree.place)
    if nodes:
        tree = overlaid(tree, _read_nodes(nodes, diagnostics))
    fields: Fields = schema.CLUSTER.read(tree, "the cluster file", diagnostics)
    return fields


def _read_nodes(path: Path, diagnostics: Diagnostics) -> Tree:
    source = read_source(path)
    tree = parse(source, diagnostics)
    if not isinstance(tree, Pairs):
        remedy = "write a map with 'roles', 'nodes' or 'groups'"
        raise InputError(f"{source.name} lists no nodes", remedy, tree.place)
    known: dict[str, tuple[Scalar, Tree]] = {}
    for name, (key, value) in tree.pairs.items():
        if name not in schema.INVENTORY_KEYS:
            remedy = suggest(name, schema.INVENTORY_KEYS)
            diagnostics.error(f"unknown key '{name}' in a nodes file", key.place, remedy)
        elif not is_null(value):
            known[name] = (key, value)
    return Pairs(known, tree.place)


def read_cluster(
    fields: Fields, base: Path, given: Given, salt: str, diagnostics: Diagnostics
) -> Cluster:
    expressions = Expressions(base, diagnostics)
    return Cluster(
        read_params(fields.get("params", []), given, base, diagnostics),
        read_inventory(fields, salt, diagnostics),
        TaskReader(base, expressions, diagnostics).read(fields.get("tasks", [])),
        {key.text: expressions.value(tree) for key, tree in fields.get("outputs", ())},
    )
