"""Turns what a Stack was given into an open project, anew for each of its calls."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from formup._model.diagnostics import Diagnostic
from formup._model.errors import FormupError, InputError
from formup._stack.arguments import PathName, as_path
from formup._stack.builders.documents import BuiltDocument, plain
from formup._stack.entries import with_entry
from formup._stack.main_file import MainFile
from formup._stack.options import Options, anchored, state_fields, with_variables
from formup._stack.project import Project
from formup._stack.results import RunError
from formup._stack.venue import Venue
from formup._stack.workspace import Workspace

if TYPE_CHECKING:
    from formup._stack.saved_plan import SavedPlan

Given: TypeAlias = PathName | BuiltDocument


class Opener:
    """Opens the project of a Stack, by its arguments, its saved plan and its entry of `stacks`."""

    def __init__(
        self,
        source: Given,
        nodes: Given | None,
        state: PathName | None,
        options: Options,
        saved_plan: PathName | None,
        *,
        rehearse: bool,
    ) -> None:
        """`options` has the Stack's other arguments, which need no reading."""
        self._source, self._nodes, self._state, self._given = source, nodes, state, options
        # A program that has taken a task out of its document has named it, which is consent.
        self.removed_tasks = source._removed if isinstance(source, BuiltDocument) else []
        self.venue = Venue()
        self.saved_plan: SavedPlan | None = None
        if rehearse and saved_plan is not None:
            raise InputError("a saved plan is for the real nodes", "rehearse without it")
        if rehearse:
            from formup._stack.rehearsal import Rehearsal

            self.venue = Rehearsal()
        if saved_plan is not None:
            from formup._stack.saved_plan import load

            self.saved_plan = load(Path(saved_plan))
            self._saved_folder = Path(saved_plan).resolve().parent

    @contextlib.contextmanager
    def opened(
        self, on_warning: Callable[[Diagnostic], None], *, needs_entry: bool = True
    ) -> Iterator[Project]:
        """Give the project for one call. No error leaves it with a secret."""
        params = {key: plain(data, None) for key, data in self._given.params.items()}
        state = state_fields(os.fspath(self._state or ""))
        options = replace(self._given, params=params, env=dict(os.environ), **state)
        options = anchored(_with_documents(options, self._source, self._nodes))
        if self.saved_plan:
            options = self.saved_plan.options(options, self._saved_folder)
        file = MainFile(options)
        options = with_variables(with_entry(options, file, needs_entry=needs_entry))
        project = Project(Workspace(options, on_warning, file))
        try:
            project = self.venue.project_for(project)
            yield project
        except FormupError as error:
            masked = map(project.workspace.masked, error.diagnostics)
            error.diagnostics = list(map(self.venue.advising, masked))
            error.args = ("\n".join(map(str, error.diagnostics)),)
            # A run that has failed is resumed by the same command again.
            leads_on = isinstance(error, RunError) or any(d.commands for d in error.diagnostics)
            if leads_on and options.params:
                with contextlib.suppress(FormupError):  # It may be the state that cannot be read.
                    error.repeatable = project.public_params()
            raise error from None
        finally:
            project.workspace.close()


def _with_documents(options: Options, source: Given, nodes: Given | None) -> Options:
    """Fill in the files and the name. What is built in code stands for a file, as it is now."""
    name, documents, is_name_stated = options.name, {}, False
    if isinstance(source, BuiltDocument):
        documents[source._path] = source._map.source()
        has_stacks = "stacks" in source._map.entries
        is_name_stated = not (name or has_stacks) and "name" in source._map.entries
        name = name or (options.env.get("FORMUP_STACK") if has_stacks else source.name)
        nodes = nodes or source._default_nodes()
        source = source._path
    elif name is None:
        name = options.env.get("FORMUP_STACK") or None
    if isinstance(nodes, BuiltDocument):
        path = nodes._path.with_suffix(".nodes")
        documents[path], nodes = nodes._map.source(), path
    return replace(
        options,
        file=Path(source),
        name=name,
        is_name_stated=is_name_stated,
        nodes=as_path(nodes),
        documents=documents,
    )
