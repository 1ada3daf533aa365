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
    """With a `mirror`, all files are read from a copy of the file system under that path.

    `documents` stand in for the files at their paths.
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
        self.scans: dict[tuple[Path, bool], list[FileEntry]] = {}  # many tasks may ship one tree

    @property
    def is_mirrored(self) -> bool:
        return self._mirror is not None

    def has_document(self, path: Path) -> bool:
        return path in self._documents

    def locate(self, text: str, *bases: Path) -> Path:
        """The path under the first of `bases` that has it, or else under the last."""
        given = Path(os.path.expanduser(text))
        if self._mirror:
            paths = [self._mirror / self.original(base / given).lstrip("/") for base in bases]
        else:
            paths = [base / given for base in bases]
        return next((path for path in paths if os.path.lexists(path)), paths[-1])

    def original(self, path: Path) -> str:
        return os.path.abspath(path).removeprefix(str(self._mirror or ""))

    def read(self, path: Path, wanted_at: Place | None = None) -> Source:
        if path not in self._sources:
            self._sources[path] = self._read(path, wanted_at)
        return self._sources[path]

    def _read(self, path: Path, wanted_at: Place | None) -> Source:
        document = self._documents.get(path)
        raw = document.text.encode() if document else read_bytes(path, wanted_at)
        if self.original(path) not in self.manifest:
            self.note(path, StoredFile("file", hashlib.sha256(raw).hexdigest()), raw)
        return document or decode(raw, Path(self.original(path)) if self._mirror else path)

    def note(self, path: Path, entry: StoredFile, data: bytes | None = None) -> None:
        self.manifest[self.original(path)] = entry
        if entry.kind == "file":
            self.contents[entry.content] = path if data is None else data
            self.has_secrets |= holds_private_key(data)
