"""Joins a cluster file or a service, and the files that it includes, into one document."""

import glob
import os
from pathlib import Path

from formup._clusterfile import schema
from formup._model.diagnostics import Diagnostic, Diagnostics
from formup._model.names import natural
from formup._source.collecting import collecting
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.shapes import MapOf, Record
from formup._source.text import shown_path
from formup._source.tree import Pairs, Scalar, Tree, is_null

_MAX_DEPTH = 64


def with_included(
    document: Pairs,
    file: Path,
    folder: Folder,
    diagnostics: Diagnostics,
    kind: Record = schema.CLUSTER,
) -> Pairs:
    """Return the document of a `file` of this `kind`, with the entries of all that it includes.

    Those come before a file's own. Every element keeps its place, and `folder.homes` tells where
    its relative paths start.
    """
    if "include" not in document.pairs:
        return document
    joiner = _Joiner(kind, folder, diagnostics)
    joiner.add(document, file, {os.path.realpath(file): None})
    return Pairs(joiner.pairs, document.place)


class _Joiner:
    """Collects the top-level keys of several files, and reports what two of them define."""

    def __init__(self, kind: Record, folder: Folder, diagnostics: Diagnostics) -> None:
        self.pairs: dict[str, tuple[Scalar, Tree]] = {}
        self._kind = kind
        self._folder = folder
        self._diagnostics = diagnostics
        self._seen: set[str] = set()

    def add(self, document: Pairs, file: Path, chain: dict[str, Scalar | None]) -> None:
        """Add a file. `chain` has the real paths that lead to it, each with what included it."""
        listed, shape = document.get("include"), self._kind.keys["include"].shape
        for pattern in (listed and shape.read(listed, "'include'", self._diagnostics)) or ():
            for path in self._matches(pattern, file):
                with collecting(self._diagnostics):
                    self._include(path, pattern, chain)
        for name, (key, value) in document.pairs.items():
            is_included = len(chain) > 1
            if is_included and self._kind is schema.CLUSTER and name in schema.NOT_INCLUDED:
                message = f"'{name}' cannot stand in an included file"
                self._diagnostics.error(message, key.place, "move it to the cluster file")
            elif name != "include" and not (is_included and name == "description"):
                self._put(key, value)

    def _matches(self, pattern: Scalar, file: Path) -> list[Path]:
        """Return the files that an entry names. A glob leaves out the file that has it."""
        path = self._folder.locate(pattern.text, file.parent)
        if os.path.lexists(path) or glob.escape(pattern.text) == pattern.text:
            return [path]
        wanted = self._folder.locate(pattern.text, Path(glob.escape(str(file.parent))))
        names = sorted(glob.glob(str(wanted), recursive=True), key=natural)
        own = os.path.realpath(file)
        found = [Path(n) for n in names if not os.path.isdir(n) and os.path.realpath(n) != own]
        if not found:
            remedy = "correct it; if what it included is to leave the stack, remove it"
            self._diagnostics.error(f"'{pattern.text}' matches no file", pattern.place, remedy)
        return found

    def _include(self, path: Path, pattern: Scalar, chain: dict[str, Scalar | None]) -> None:
        real, diagnostics = os.path.realpath(path), self._diagnostics
        if real in chain:
            steps = [*filter(None, list(chain.values())[list(chain).index(real) + 1 :]), pattern]
            notes = tuple(f"{step.place}: includes {step.text}" for step in steps)
            message = f"files include each other in a cycle, back to {shown_path(path)}"
            diagnostics.add(Diagnostic(message, pattern.place, "remove one of these", notes))
        elif len(chain) > _MAX_DEPTH:
            message = f"includes are nested deeper than the limit of {_MAX_DEPTH}"
            diagnostics.error(message, pattern.place, "list the files in one 'include'")
        elif self._folder.original(path) not in self._seen:
            self._seen.add(self._folder.original(path))
            source = self._folder.read(path, pattern.place)
            self._folder.homes[source] = path.parent
            tree = parse(source, diagnostics)
            if isinstance(tree, Pairs):
                self.add(tree, path, chain | {real: pattern})
            elif is_null(tree):
                remedy = "put its content back; if it is meant to hold nothing, write 'tasks: {}'"
                diagnostics.error(f"{source.name} is empty", tree.place, remedy)
            else:
                remedy = "write it as the file that includes it, with keys such as 'tasks'"
                diagnostics.error(f"{source.name} is not a map", tree.place, remedy)

    def _put(self, key: Scalar, value: Tree) -> None:
        """Add one top-level key. A map of named entries is joined with those of other files."""
        known = self._kind.keys.get(key.text)
        shape = known.shape if known else None
        if not isinstance(shape, MapOf):
            self._define(self.pairs, key, value)
        elif isinstance(value, Pairs):
            _, joined = self.pairs.setdefault(key.text, (key, Pairs({}, value.place)))
            assert isinstance(joined, Pairs)
            for name, entry in value.pairs.values():
                self._define(joined.pairs, name, entry, f" under '{key.text}'")
        elif not is_null(value):
            shape.refuse(value, f"'{key.text}'", self._diagnostics)

    def _define(
        self, pairs: dict[str, tuple[Scalar, Tree]], key: Scalar, value: Tree, where: str = ""
    ) -> None:
        first, _ = pairs.setdefault(key.text, (key, value))
        if first is not key:
            message = f"'{key.text}' is defined twice{where}, first at {first.place}"
            self._diagnostics.error(message, key.place, "remove or rename one of the two")
