"""Gathers files into the directory that a tool works from on a node."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.work import FileBundle, FileEntry
from formup._source.folder import Folder
from formup._source.scan import scan_tree
from formup._source.text import shown_path, unreadable

_MOST_LINKS_IN_A_PATH = 4


class BundlePacker:
    """Collects files from several places of a project into one bundle.

    They keep their places relative to each other, under the nearest directory of them all.
    """

    def __init__(self, folder: Folder, wanted_at: Place, base: Path) -> None:
        self._folder = folder
        self._wanted_at = wanted_at
        self._root = os.path.abspath(base)
        self._entries: dict[str, FileEntry] = {}

    @property
    def root(self) -> Path:
        """The nearest directory of all that has been added."""
        return Path(self._root)

    def add(self, path: Path) -> None:
        """Add a file, or a directory with all that is in it."""
        name = os.path.abspath(path)
        if name not in self._entries:
            for entry in scan_tree(path, self._wanted_at, self._folder, self_contained=True):
                self._entries.setdefault(name + entry.relative, entry)
            self._widen(name if path.is_dir() else os.path.dirname(name))

    def put(self, path: Path, text: str) -> None:
        """Add a file with this text, in place of whatever the project has at that path."""
        name, data = os.path.abspath(path), text.encode()
        sha256 = hashlib.sha256(data).hexdigest()
        self._entries[name] = FileEntry("", "file", sha256=sha256, size=len(data), data=data)
        self._widen(os.path.dirname(name))

    def link(self, path: Path, target: Path) -> None:
        """Add a symbolic link to something else in the bundle."""
        name, data = os.path.abspath(path), os.path.relpath(target, path.parent).encode()
        self._entries[name] = FileEntry("", "link", data=data)
        self._widen(os.path.dirname(name))

    def make_directory(self, path: Path) -> None:
        """Add a directory without what is in it."""
        self._entries.setdefault(os.path.abspath(path), FileEntry("", "directory"))
        self._widen(os.path.abspath(path))

    def keep(self, is_wanted: Callable[[str], bool]) -> None:
        """Drop each file that is not wanted, by its absolute name, and all empty directories."""
        files = ((n, entry) for n, entry in self._entries.items() if entry.kind != "directory")
        self._entries = {name: entry for name, entry in files if is_wanted(name)}

    def relative(self, path: Path) -> str:
        """Return where a file is in the bundle. That holds only once everything has been added."""
        return os.path.relpath(path, self._root)

    def pack(self) -> FileBundle:
        """Return the bundle, with an entry for every directory that leads to a file."""
        entries = {"": FileEntry("", "directory")}
        for name, entry in self._entries.items():
            relative = name.removeprefix(self._root.rstrip("/"))
            entries[relative] = replace(entry, relative=relative)
            while (relative := relative.rpartition("/")[0]) not in entries:
                entries[relative] = FileEntry(relative, "directory")
        return bundle_of(entries[name] for name in sorted(entries))

    def _widen(self, directory: str) -> None:
        self._root = os.path.commonpath([self._root, directory])


def pack_directory(path: Path, wanted_at: Place, folder: Folder) -> FileBundle:
    """Return a bundle of a directory's content. Raise InputError if the path is a file's."""
    if path.is_file():
        raise InputError(f"{shown_path(path)} is a file", "name a directory", wanted_at)
    return bundle_of(scan_tree(path, wanted_at, folder, self_contained=True))


def pack_path(path: Path, wanted_at: Place, folder: Folder) -> tuple[FileBundle, str]:
    """Return a bundle of a file or a directory, and where that is in the bundle."""
    packer = BundlePacker(folder, wanted_at, path if path.is_dir() else path.parent)
    packer.add(path)
    return packer.pack(), packer.relative(path)


def content_of(entry: FileEntry) -> bytes:
    """Return a file's content, which only a small one's entry holds. Raises InputError."""
    try:
        return Path(entry.path).read_bytes() if entry.data is None else entry.data
    except OSError as error:
        raise unreadable(Path(entry.path), error, None) from None


def reachable_files(bundle: FileBundle) -> dict[str, FileEntry]:
    """Return a bundle's files by every relative path that leads to them, also through links."""
    files = {entry.relative[1:]: entry for entry in bundle.entries if entry.kind == "file"}
    links = {
        entry.relative[1:]: posixpath.normpath(f"{entry.relative[1:]}/../{entry.content}")
        for entry in bundle.entries
        if entry.kind == "link"
    }
    for _ in range(_MOST_LINKS_IN_A_PATH if links else 0):
        files |= {
            link + path.removeprefix(target): entry
            for link, target in links.items()
            for path, entry in files.items()
            if path == target or path.startswith(target + "/")
        }
    return files


def bundle_of(entries: Iterable[FileEntry]) -> FileBundle:
    """Return a bundle of these entries, whose digest covers their names, kinds and contents."""
    listed = tuple(entries)
    summary = repr([(e.relative, e.kind, e.content, e.executable) for e in listed])
    return FileBundle(hashlib.sha256(summary.encode()).hexdigest()[:32], listed)
