"""The `fetch` action."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from formup._actions.base import ActionContext, TaskAction, WorkBuilder
from formup._actions.files import paths
from formup._expressions.expression import Expression
from formup._expressions.views import NodeVariable
from formup._model.diagnostics import Diagnostic, Place
from formup._model.errors import InputError
from formup._model.values import Value
from formup._model.work import Fetch
from formup._source.common_shapes import PATH
from formup._source.shapes import Key, MapOf
from formup._source.tree import Scalar

_NOT_THE_NODES_CHOICE = "a node could choose this path on the machine where formup runs"
_REMEDY = "build it from params, node.name and node.data"


class FetchAction(TaskAction):
    """Brings files from a node to the controller.

    Its hook only finds that they can be read. `_stack/executors/fetching.py` does the copying.
    """

    key = Key(MapOf("file", PATH, PATH), "[Files to bring](files.md#fetching) from the node")
    hook = "fetch"
    has_dry_run = writes_on_controller = works_elsewhere = True
    runs_programs = False

    def __init__(self, given: list[tuple[Scalar, Scalar | None]], context: ActionContext) -> None:
        self._files = [_FetchedFile(key, source, context) for key, source in given if source]
        self.expressions = [each for file in self._files for each in (file.here, file.there)]

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return the paths on the node, and have those files fetched after the hook."""
        fetches = [fetch for file in self._files if (fetch := file.resolve(builder))]
        for fetch in fetches:
            builder.add_fetch(fetch)
        return {"sources": [fetch.source for fetch in fetches]}

    def controller_paths(self, builder: WorkBuilder) -> Iterator[tuple[str, Place]]:
        """Yield where the unit's files go."""
        for file in self._files:
            if path := file.destination(builder):
                yield path.data, file.here.place


class _FetchedFile:
    """One key of the action: a path `here`, on the controller, and one `there`, on the node."""

    def __init__(self, key: Scalar, source: Scalar, context: ActionContext) -> None:
        self._name = f"fetch {key.text}"
        self._key = key
        self.here = _without_reports(context.expressions.text(key))
        self.there = context.expressions.text(source)
        marked = paths.marked(key, context.expressions)
        self._marked = marked and _without_reports(marked)

    def destination(self, builder: WorkBuilder) -> Value | None:
        """Return the path on the controller, or None if it is unknown or refused."""
        path, place = builder.value(self.here, self._name), self._key.place
        marked = path and self._marked and builder.value(self._marked, self._name)
        if not path:
            return None
        slip = (
            paths.stray_segment(marked.data, path.shown, place, is_absent=False) if marked else None
        )
        if not _names_a_file(path.data):
            remedy = "end the path with the name that the file is to have here"
            slip = Diagnostic(f"'{path.shown}' does not name a file", place, remedy)
        elif path.secrets:
            slip = Diagnostic("a secret cannot be part of a file's name", place, _REMEDY)
        elif "$HOME" in path.data or "${" in path.data:
            remedy = "start it with '~/', or write a parameter"
            slip = Diagnostic(f"no shell reads the path '{path.shown}'", place, remedy)
        if slip:
            builder.refuse(slip)
        return None if slip else path

    def resolve(self, builder: WorkBuilder) -> Fetch | None:
        """Add the fingerprint, and return both paths, or None if one is unknown or refused."""
        here, there = self.destination(builder), builder.value(self.there, self._name)
        if not (here and there):
            return None
        if not _names_a_file(there.data):
            remedy = "name one file; pack a directory with tar in an earlier task"
            builder.refuse(Diagnostic(f"'{there.shown}' names no file", self.there.place, remedy))
        texts = (f"from: {path}\nto: {here.data}" for path in (there.data, there.shown))
        builder.add_fingerprint(self._name, Value(next(texts), next(texts), there.secrets))
        return Fetch(there.data, here.data)


def _names_a_file(path: str) -> bool:
    return "\0" not in path and path != "~" and posixpath.basename(path) not in ("", ".", "..")


def _without_reports(path: Expression) -> Expression:
    """Return a path that cannot read what nodes report: outputs, facts, and who is the primary."""
    for use in path.references:
        if use.root not in ("params", "node") and use.checked:
            raise InputError(f"by '{use.root}', {_NOT_THE_NODES_CHOICE}", _REMEDY, use.place)

    def compute(variables: Mapping[str, Any]) -> Any:
        node = variables["node"]

        def field(name: str) -> Any:
            if name == "facts":
                raise InputError(f"by its facts, {_NOT_THE_NODES_CHOICE}", _REMEDY, path.place)
            return node[name]

        return path.compute({"params": variables["params"], "node": NodeVariable(str(node), field)})

    return Expression(path.place, compute, path.references)
