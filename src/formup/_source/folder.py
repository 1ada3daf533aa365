"""Finds the files that a cluster refers to, and notes each one."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from formup._model.definition import StoredFile
from formup._model.diagnostics import Place, Source
from formup._model.secrecy import holds_private_key
from formup._model.work import FileEntry
from formup._source.text import decode, read_bytes


class Folder:
    """The gateway to a project's files, which notes each one that is read or shipped.

    Its `manifest` and `contents` become the stored definition. With a `mirror`, all files are read
    from a copy of the file system under that path, as for a rollback. `documents` stand in for the
    files at their paths.
    """

    def __init__(
        self, mirror: Path | None = None, documents: Mapping[Path, Source] | None = None
    ) -> None:
        self._documents = documents or {}
        self._mirror = mirror
        self._sources: dict[Path, Source] = {}  # a pipe can be read only once
        self.manifest: dict[str, StoredFile] = {}
        self.contents: dict[str, bytes | Path] = {}  # by SHA-256; a large file is not held
        self.has_secrets = False
        self.homes: dict[Source, Path] = {}  # of included files: where their relative paths start
        self.scans: dict[tuple[Path, bool], list[FileEntry]] = {}  # many tasks may ship one tree

    @property
    def is_mirrored(self) -> bool:
        """Whether the files are those of a stored definition, which the user cannot edit."""
        return self._mirror is not None

    def has_document(self, path: Path) -> bool:
        """Return whether a text that was handed over stands in for the file at a path."""
        return path in self._documents

    def locate(self, text: str, *bases: Path) -> Path:
        """Return the path under the first of `bases` that has it, or else under the last."""
        given = Path(os.path.expanduser(text))
        if self._mirror:
            paths = [self._mirror / self.original(base / given).lstrip("/") for base in bases]
        else:
            paths = [base / given for base in bases]
        return next((path for path in paths if os.path.lexists(path)), paths[-1])

    def original(self, path: Path) -> str:
        """Return the absolute path that a file has, or had before it was mirrored."""
        return os.path.abspath(path).removeprefix(str(self._mirror or ""))

    def read(self, path: Path, wanted_at: Place | None = None) -> Source:
        """Return a file's text, reading it only once. Raise InputError, at `wanted_at`, if it
        fails.
        """
        if path in self._sources:
            return self._sources[path]
        document, original = self._documents.get(path), self.original(path)
        raw = document.text.encode() if document else read_bytes(path, wanted_at)
        if original not in self.manifest:
            self.note(path, StoredFile("file", hashlib.sha256(raw).hexdigest()), raw)
        self._sources[path] = document or decode(raw, Path(original) if self._mirror else path)
        return self._sources[path]

    def note(self, path: Path, entry: StoredFile, data: bytes | None = None) -> None:
        """Add a file to the manifest. Without `data`, its content is read when it is stored."""
        self.manifest[self.original(path)] = entry
        if entry.kind == "file":
            self.contents[entry.content] = path if data is None else data
            self.has_secrets |= holds_private_key(data)
