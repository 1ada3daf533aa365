"""Writes a whole tree out, with its Jinja sources rendered."""

import os
import shutil
from pathlib import Path

from formup._heat.files.library import normal
from formup._heat.files.tree import SUFFIX, JinjaTree
from formup._model.diagnostics import Diagnostics
from formup._model.errors import FormupError, InputError


def render_tree(tree: JinjaTree, out: Path, diagnostics: Diagnostics) -> list[Path]:
    """Return the rendered files. Nothing is written unless all of them can be rendered."""
    folders: list[Path] = []
    copies: list[Path] = []
    texts: dict[Path, str] = {}
    for parent, directories, names in os.walk(tree.root):
        directory = Path(parent)
        directories[:] = [d for d in directories if d[0] != "." and directory / d != normal(out)]
        folders.append(directory)
        copies += [directory / n for n in names if n[0] != "." and not n.endswith(SUFFIX)]
        for name, recipe in tree.recipes(directory).items():
            try:
                texts[directory / name] = tree.text(recipe)
            except InputError as error:
                diagnostics.add(*error.diagnostics)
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
        raise FormupError(message, "name another folder with --out") from None
    return sorted(path.relative_to(tree.root) for path in texts)
