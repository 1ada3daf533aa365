"""Reads what `--nodes` names as `roles`, `nodes` and `groups`, whichever format it has."""

from collections.abc import Collection
from pathlib import Path

from formup._inventory.nodes import Provenance
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Pairs, Scalar, Tree, is_null


def read_nodes(
    path: Path, keys: Collection[str], folder: Folder, diagnostics: Diagnostics
) -> tuple[Pairs, dict[str, Provenance]]:
    """Return a nodes file as a tree, and the provenance of its hosts if it is Ansible's.

    `keys` are those that one in formup's own format may have.
    """
    from formup._inventory.ansible import translation

    if translation.is_inventory(path, folder):
        return translation.read_inventory(path, folder, diagnostics)
    source = folder.read(path)
    tree = parse(source, diagnostics)
    if not isinstance(tree, Pairs):
        remedy = "write a map with 'roles', 'nodes' or 'groups', or an Ansible inventory"
        raise InputError(f"{source.name} lists no nodes", remedy, tree.place)
    known: dict[str, tuple[Scalar, Tree]] = {}
    for name, (key, value) in tree.pairs.items():
        if name not in keys:
            remedy = suggest(name, keys)
            diagnostics.error(f"unknown key '{name}' in a nodes file", key.place, remedy)
        elif not is_null(value):
            known[name] = (key, value)
    return Pairs(known, tree.place), {}
