"""Finds files and SLS names in Salt's file roots or pillar roots."""

import fnmatch
import posixpath
from collections.abc import Iterable
from pathlib import Path

from formup._model.diagnostics import Source
from formup._model.errors import InputError
from formup._model.work import FileBundle
from formup._source.bundles import content_of, reachable_files
from formup._source.text import shown_path


class Roots:
    """Several directories as Salt sees them. Of two files with one path, the first counts."""

    def __init__(self, bundles: Iterable[FileBundle]) -> None:
        self.files = {p: e for b in reversed(list(bundles)) for p, e in reachable_files(b).items()}
        self._sources: dict[str, Source] = {}
        self.names = sorted(
            {
                path.removesuffix(".sls").removesuffix("/init").replace("/", ".")
                for path in self.files
                if path.endswith(".sls")
            }
        )

    def path_of(self, name: str) -> str | None:
        """Return the path of the file that an SLS name stands for."""
        stem = name.replace(".", "/")
        return next((p for p in (f"{stem}.sls", f"{stem}/init.sls") if p in self.files), None)

    def matching(self, pattern: str) -> list[str]:
        """Return the SLS names that a glob matches, or else the glob itself."""
        is_glob = not set(pattern).isdisjoint("*?[")
        return (is_glob and fnmatch.filter(self.names, pattern)) or [pattern]

    def source(self, path: str, *, quotable: bool = True) -> Source:
        """Return a file's text, with its byte order mark if it has one. Raises InputError."""
        if path not in self._sources:
            entry = self.files[path]
            name = shown_path(Path(entry.path))
            try:
                self._sources[path] = Source(name, content_of(entry).decode(), quotable=quotable)
            except UnicodeDecodeError:
                raise InputError(f"cannot read {name} as UTF-8", "save it as that") from None
        return self._sources[path]


def beside(path: str, name: str) -> str:
    """Return the path of a template that another names, which may start with ./ or ../ ."""
    is_relative = name.startswith(("./", "../"))
    return posixpath.normpath(
        posixpath.join(posixpath.dirname(path), name) if is_relative else name
    )
