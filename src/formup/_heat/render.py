"""Writes a Jinja tree out."""

from os import PathLike
from pathlib import Path

from formup._heat.files.library import normal
from formup._heat.files.rendering import render_tree
from formup._heat.files.tree import ROLES, JinjaTree
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._source.folder import Folder


def render(
    tree: str | PathLike[str],
    out: str | PathLike[str],
    *,
    roles: str | PathLike[str] | None = None,
    networks: str | PathLike[str] | None = None,
) -> list[Path]:
    """Copy a TripleO tree, rendered. Return the files that were, relative to `out`."""
    root = Path(tree)
    if not root.is_dir():
        raise InputError(f"{root} is not a directory", "name the root of the tree")
    diagnostics = Diagnostics()
    data = Path(roles or root / ROLES), Path(networks) if networks else None
    return render_tree(
        JinjaTree(normal(root), *data, Folder(), diagnostics), Path(out), diagnostics
    )
