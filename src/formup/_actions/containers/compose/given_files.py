"""The files of a Compose project that comes as values, as it does in a Heat template."""

import posixpath
from collections.abc import Mapping

from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._source.tree import Tree


class GivenFiles:
    """One Compose file, and the texts of the files that its services name under `env_file`."""

    MAIN = "the config"

    def __init__(self, tree: Tree, texts: Mapping[str, str]) -> None:
        self._tree, self._texts = tree, texts

    def relative(self, path: str) -> str:
        """Return a path in the form that the texts go by."""
        return posixpath.normpath(path)

    def exists(self, path: str) -> bool:
        """Return whether there is such a text."""
        return self.relative(path) in self._texts

    def settings(self, path: str, wanted_at: Place | None) -> Source:
        """Return the text of a file of variables."""
        if not self.exists(path):
            remedy = "give it in the input env_files"
            raise InputError(f"there is no env_file '{path}'", remedy, wanted_at)
        return Source(path, self._texts[self.relative(path)].replace("\r\n", "\n"))

    def document(self, path: str, wanted_at: Place | None) -> Tree:
        """Return the one Compose file."""
        if path != self.MAIN:
            raise InputError(
                f"there is no file '{path}'", "put its services in the config", wanted_at
            )
        return self._tree
