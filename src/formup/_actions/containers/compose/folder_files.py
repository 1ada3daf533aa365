"""The files of a Compose project in a folder of the controller."""

import os
from pathlib import Path

from formup._actions.containers.compose.loader import TAGS
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Tree


class FolderFiles:
    """Reads a project's files through the stack's folder, which notes them for a rollback."""

    def __init__(self, folder: Folder, home: Path, wanted_at: Place) -> None:
        self._folder, self._home, self._wanted_at = folder, home, wanted_at
        self._trees: dict[str, Tree] = {}

    def relative(self, path: str) -> str:
        """Return a path that may be absolute as one from the project's folder."""
        home = self._folder.original(self._home)
        return os.path.relpath(os.path.join(home, os.path.expanduser(path)), home)

    def exists(self, path: str) -> bool:
        """Return whether there is such a file."""
        return self._folder.locate(path, self._home).is_file()

    def settings(self, path: str, wanted_at: Place | None) -> Source:
        """Return the text of a file of variables, which may well hold secrets."""
        self._folder.has_secrets = True
        return self._read(path, wanted_at)

    def document(self, path: str, wanted_at: Place | None) -> Tree:
        """Return the tree of a Compose file."""
        if path not in self._trees:
            found = Diagnostics()
            tree = parse(self._read(path, wanted_at), found, TAGS)
            if found.errors:
                raise InputError.of(found.sorted())
            self._trees[path] = tree
        return self._trees[path]

    def _read(self, path: str, wanted_at: Place | None) -> Source:
        return self._folder.read(
            self._folder.locate(path, self._home), wanted_at or self._wanted_at
        )
