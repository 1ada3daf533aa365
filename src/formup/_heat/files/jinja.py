"""Renders one file of a tree as TripleO does: with Jinja's stock settings, but in its sandbox."""

import copy
import os
import traceback
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from formup._heat.files import origins
from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._source.folder import Folder
from formup._source.text import MAX_FILE_BYTES


class JinjaRenderer:
    def __init__(self, root: Path, folder: Folder) -> None:
        self._root = root
        self._folder = folder
        self._sources: dict[str, Source] = {}
        self._code: dict[tuple[str, bool], Any] = {}

    def text(self, path: Path, variables: dict[str, Any]) -> str:
        return self._render(path, variables, marked=False)

    def traced(self, path: Path, variables: dict[str, Any], name: str) -> Source:
        text = self.text(path, variables)
        try:
            marked = self._render(path, variables, marked=True)
        except InputError:
            marked = ""
        return origins.RenderedSource(name, text, marked, list(self._sources.values()))

    def _render(self, path: Path, variables: dict[str, Any], *, marked: bool) -> str:
        def find(environment: jinja2.Environment, name: str) -> jinja2.Template:
            paths = (path.parent / name.lstrip("/"), self._root / name.lstrip("/"))
            found = next(filter(os.path.isfile, paths), None)
            if found is None:
                raise jinja2.TemplateNotFound(name, f"there is no file '{name}' to include")
            return self._load(environment, found, marked)

        environment = SandboxedEnvironment(loader=_Loader(find))
        pieces, size = [], 0
        try:
            # Templates do change their variables.
            for piece in self._load(environment, path, marked).generate(copy.deepcopy(variables)):
                pieces.append(piece)
                if (size := size + len(piece)) > 4 * MAX_FILE_BYTES:
                    raise OverflowError("the result is too large")
        except InputError:
            raise
        except Exception as error:
            message = f"cannot render this: {getattr(error, 'message', None) or error}"
            remedy = "correct it, or the roles and networks that it is given"
            raise InputError(message, remedy, self._place(error, path)) from None
        return "".join(pieces)

    def _load(self, environment: jinja2.Environment, path: Path, marked: bool) -> jinja2.Template:
        name = str(path)
        if (name, marked) not in self._code:
            source = self._sources.setdefault(name, self._folder.read(path))
            tree = environment.parse(source.text, name, name)
            tree = origins.mark(tree, list(self._sources).index(name)) if marked else tree
            self._code[name, marked] = environment.compile(tree, name, name)
        code = self._code[name, marked]
        return jinja2.Template.from_code(environment, code, dict(environment.globals))

    def _place(self, error: Exception, path: Path) -> Place:
        if isinstance(error, jinja2.TemplateSyntaxError) and error.filename in self._sources:
            return Place(self._sources[error.filename], error.lineno)
        place = Place(self._sources[str(path)], 1)
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in self._sources:
                place = Place(self._sources[frame.f_code.co_filename], line)
        return place


class _Loader(jinja2.BaseLoader):
    def __init__(self, find: Callable[[jinja2.Environment, str], jinja2.Template]) -> None:
        self._find = find

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        return self._find(environment, name)
