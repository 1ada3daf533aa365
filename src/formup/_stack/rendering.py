"""Writes a Jinja tree out."""

from pathlib import Path

from formup._heat.files.library import normal
from formup._heat.files.rendering import render_tree
from formup._heat.files.tree import ROLES, JinjaTree
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._source.folder import Folder


def render(root: Path, out: Path, roles: Path | None, networks: Path | None) -> list[Path]:
    """Return the files that were rendered, relative to `out`."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory", "name the root of the tree")
    diagnostics = Diagnostics()
    tree = JinjaTree(normal(root), roles or root / ROLES, networks, Folder(), diagnostics)
    return render_tree(tree, out, diagnostics)
