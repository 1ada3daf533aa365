"""Writes a whole TripleO tree out, with its Jinja sources rendered."""

import os
import shutil
from pathlib import Path

from formup._heat.files.library import normal
from formup._heat.files.tree import ROLES, SUFFIX, JinjaTree
from formup._heat.mistakes import reporting
from formup._model.diagnostics import Diagnostics
from formup._model.errors import FormupError, InputError
from formup._source.folder import Folder


def render(
    tree: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    roles: str | os.PathLike[str] | None = None,
    networks: str | os.PathLike[str] | None = None,
) -> list[Path]:
    """Copy a TripleO tree to `out`, rendered. Return the rendered files, relative to `out`."""
    root = Path(tree)
    if not root.is_dir():
        raise InputError(f"{root} is not a directory", "name the root of the tree")
    diagnostics = Diagnostics()
    roles_file, networks_file = Path(roles or root / ROLES), Path(networks) if networks else None
    sources = JinjaTree(normal(root), roles_file, networks_file, Folder(), diagnostics)
    return _write(sources, Path(out), diagnostics)


def _write(tree: JinjaTree, out: Path, diagnostics: Diagnostics) -> list[Path]:
    """Write the tree out, and return the rendered files. It writes nothing unless all render."""
    folders: list[Path] = []
    copies: list[Path] = []
    texts: dict[Path, str] = {}
    for parent, directories, names in os.walk(tree.root):
        directory = Path(parent)
        directories[:] = [d for d in directories if d[0] != "." and directory / d != normal(out)]
        folders.append(directory)
        copies += [directory / n for n in names if n[0] != "." and not n.endswith(SUFFIX)]
        for name, recipe in tree.recipes(directory).items():
            with reporting(diagnostics):
                texts[directory / name] = tree.text(recipe)
    if diagnostics.errors:
        raise InputError.of(diagnostics.sorted())

    def target(path: Path) -> Path:
        return out / path.relative_to(tree.root)

    try:
        for path in folders:
            target(path).mkdir(parents=True, exist_ok=True)
        for path in copies if out.resolve() != tree.root.resolve() else ():
            if path.exists():
                shutil.copy(path, target(path))
        for path, text in texts.items():
            target(path).write_text(text, "utf-8")
    except OSError as error:
        message = f"cannot write {error.filename}: {error.strerror}"
        raise FormupError(message, "write to another folder") from None
    return sorted(path.relative_to(tree.root) for path in texts)
