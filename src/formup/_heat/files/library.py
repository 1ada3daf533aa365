"""Gives a stack's files by their paths, whether they are on the disk or have to be rendered."""

import base64
import copy
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from formup._heat.files.tree import ROLES, SUFFIX, JinjaTree, Recipe
from formup._heat.language.template import ParsedTemplate
from formup._heat.mistakes import reporting
from formup._model.definition import StoredFile
from formup._model.diagnostics import Command, Diagnostic, Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.text import read_bytes, shown_path, unreadable
from formup._source.tree import Items, Pairs, Scalar, Tree

TEMPLATE_SUFFIXES = (".yaml", ".template")


class FileLibrary:
    """The templates, environments and other files of one stack.

    Paths are absolute and normal here, so that each file is read once. `content` gives what
    `get_file` does.
    """

    def __init__(
        self, folder: Folder, tree: JinjaTree | None, diagnostics: Diagnostics, is_submitted: bool
    ) -> None:
        """For a submitted template, every path is that of a document, so the disk is never read."""
        self.is_submitted = is_submitted
        self._folder = folder
        self._tree = tree
        self._diagnostics = diagnostics
        self._templates: dict[Path, ParsedTemplate | InputError] = {}
        self._unreported: dict[Path, list[Diagnostic]] = {}
        self.content = functools.cache(self._content)

    def locate(self, reference: str, beside: Path, place: Place | None) -> Path:
        """Return the path that a reference in the file `beside` names. Raises InputError."""
        if self.is_submitted:
            if not self._folder.has_document(submitted(reference)):
                remedy = "send it along: the server reads nothing else"
                raise InputError(f"'{reference}' is not among the files", remedy, place)
            return submitted(reference)
        if "://" in reference.removeprefix("file://"):
            raise InputError(f"formup fetches no URL: {reference}", "save it as a file", place)
        if reference.startswith("file://"):
            reference = unquote(reference.removeprefix("file://"))
        return normal(self._folder.locate(reference, beside.parent))

    def environment(self, path: Path) -> Tree:
        """Return an environment file, parsed. No message will quote its lines."""
        source = self._source(path, None)
        # Whether a value is for a hidden parameter may show only later, or never.
        source.quotable, self._folder.has_secrets = False, True
        return parse(source, self._diagnostics, ())

    def template(self, path: Path, wanted_at: Place | None) -> ParsedTemplate:
        """Return a template that a stack uses, and report its mistakes, which count only now.

        Raises InputError if it cannot be read at all.
        """
        found = self._read(path, wanted_at)
        self._diagnostics.add(*self._unreported.pop(path, ()))
        if isinstance(found, InputError):
            raise InputError.of(found.diagnostics)
        return found

    def require(self, path: Path, wanted_at: Place) -> None:
        """Raise InputError if a file that the registry names is missing.

        A rollback has only the files that were read, and needs no others.
        """
        if self.is_submitted or self._folder.is_mirrored:
            return
        if not (path.is_file() or self._recipe(path, wanted_at)):
            raise unreadable(path, FileNotFoundError(2, os.strerror(2)), wanted_at)

    def _read(self, path: Path, wanted_at: Place | None) -> ParsedTemplate | InputError:
        """Return a template, or why it cannot be parsed. Raises InputError if it cannot be had."""
        if path not in self._templates:
            source, found = copy.copy(self._source(path, wanted_at)), Diagnostics()
            # Heat's client does so, and a block of text at the very end loses its last newline.
            source.text = source.text.rstrip()
            try:
                tree = parse(source, found, ())
                self._templates[path] = template = ParsedTemplate(path, tree, found)
                self._folder.has_secrets |= any(p.hidden for p in template.parameters.values())
                self._follow(tree, path)
            except InputError as error:
                self._templates[path] = error
            self._unreported[path] = found.sorted()
        return self._templates[path]

    def _follow(self, tree: Tree, path: Path) -> None:
        """Read all the files that a template names outright, used or not, as Heat's client does."""
        for key, name in _references(tree):
            take = self.content if key == "get_file" else self._read
            with reporting(self._diagnostics):
                take(self.locate(name.text, path, name.place), name.place)

    def _content(self, path: Path, wanted_at: Place) -> str:
        """Return a file's text byte for byte, or as base64 if it is not UTF-8."""
        if self.is_submitted or self._recipe(path, wanted_at):
            return self._source(path, wanted_at).text
        raw = read_bytes(path, wanted_at)
        self._folder.note(path, StoredFile("file", hashlib.sha256(raw).hexdigest()), raw)
        try:
            return raw.decode()
        except UnicodeDecodeError:
            return base64.encodebytes(raw).decode()

    def _source(self, path: Path, wanted_at: Place | None) -> Source:
        if self._tree and (recipe := self._recipe(path, wanted_at)):
            return self._tree.traced(recipe, path)
        return self._folder.read(path, wanted_at)

    def _recipe(self, path: Path, wanted_at: Place | None) -> Recipe | None:
        """Return how a file is rendered, or None if it is a plain file."""
        if self.is_submitted:
            return None
        name = path.name.replace(SUFFIX, ".yaml")
        if self._tree:
            return self._tree.recipes(path.parent).get(name)
        source = path.with_name(name.removesuffix(".yaml") + SUFFIX)
        if source.is_file() and (path == source or not path.exists()):
            message = f"{shown_path(source)} is a Jinja template, and there is no {ROLES} above it"
            roles = Command("to name the list of roles", ("--roles", "FILE"))
            raise InputError(message, "", wanted_at, commands=[roles])
        return None


def submitted(key: str) -> Path:
    """Return the path that stands for an entry of a request's `files`."""
    return Path("/submitted", hashlib.sha256(key.encode(errors="replace")).hexdigest())


def normal(path: Path) -> Path:
    """Return a path as an absolute one without `..`, and without following links."""
    return Path(os.path.abspath(path))


def _references(tree: Tree) -> Iterator[tuple[str, Scalar]]:
    if isinstance(tree, Items):
        for item in tree.items:
            yield from _references(item)
    elif isinstance(tree, Pairs):
        for key, (_, value) in tree.pairs.items():
            if not isinstance(value, Scalar):
                yield from _references(value)
            elif key == "get_file" or (key == "type" and value.text.endswith(TEMPLATE_SUFFIXES)):
                yield key, value
