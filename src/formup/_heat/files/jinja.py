"""Renders one file of a tree as TripleO does: with Jinja's stock settings, but in its sandbox."""

import copy
import functools
import os
import traceback
from collections.abc import Callable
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
    """Renders the Jinja sources under one root, and compiles each of them only once."""

    def __init__(self, root: Path, folder: Folder) -> None:
        self._root = root
        self._folder = folder
        self._sources: dict[str, Source] = {}
        self._code: dict[tuple[str, bool], Any] = {}

    def text(self, path: Path, variables: dict[str, Any]) -> str:
        """Return a source, rendered. Raises InputError, at the line of the source that failed."""
        return self._render(path, variables, marked=False)

    def traced(self, path: Path, variables: dict[str, Any], name: str) -> Source:
        """Return a rendered source whose places lead back to the lines that they came from."""
        text = self.text(path, variables)
        try:
            marked = self._render(path, variables, marked=True)
        except InputError:
            marked = ""
        return origins.RenderedSource(name, text, marked, list(self._sources.values()))

    def _render(self, path: Path, variables: dict[str, Any], *, marked: bool) -> str:
        load = functools.partial(self._load, marked=marked)
        environment = SandboxedEnvironment(loader=_Includes([path.parent, self._root], load))
        pieces, size = [], 0
        try:
            # Templates do change their variables.
            for piece in load(environment, path).generate(copy.deepcopy(variables)):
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


class _Includes(jinja2.BaseLoader):
    """Finds an included file in the first of some folders that has it."""

    def __init__(self, folders: list[Path], load: Callable[..., jinja2.Template]) -> None:
        self._folders = folders
        self._load = load

    def load(self, environment: jinja2.Environment, name: str, *_: Any, **__: Any) -> Any:
        """Return the template that an `include` or an `import` names."""
        for path in (folder / name.lstrip("/") for folder in self._folders):
            if os.path.isfile(path):
                return self._load(environment, path)
        raise jinja2.TemplateNotFound(name, f"there is no file '{name}' to include")
