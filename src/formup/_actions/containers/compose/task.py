"""A task's Compose project, as each of its units is to run it."""

import contextlib
import functools
import glob
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.containers import descriptions
from formup._actions.containers.compose import project_name
from formup._actions.containers.compose.env_files import Dialect
from formup._actions.containers.compose.folder_files import FolderFiles
from formup._actions.containers.compose.project_name import ProjectName
from formup._actions.containers.compose.reading import Project, Reading
from formup._actions.containers.compose.variables import GapError, has_gap
from formup._actions.containers.descriptions import ContainerSpec
from formup._model.errors import InputError
from formup._model.secrecy import judged_map
from formup._model.values import as_text
from formup._source.tree import Scalar

_Pairs = tuple[tuple[str, Any], ...]


class Composed(Struct, frozen=True):
    """A project's containers for one unit."""

    real: Reading
    shown: Reading  # the same, from variables whose secrets are masked
    secrets: frozenset[str]
    names: ProjectName | None = None  # to store. A project that is read as at first has none.


class ComposeTask:
    """Reads a task's Compose files, with the variables and under the name of each unit."""

    def __init__(self, given: Scalar | Sequence[Scalar], context: ActionContext) -> None:
        """Take one file, to which Compose's override file is added, or exactly a list of them."""
        scalars = [given] if isinstance(given, Scalar) else given
        folder, paths = context.expressions.folder, list(map(context.expressions.locate, scalars))
        self.home, self.place = paths[0].parent, scalars[0].place
        self._context = context
        self._folder_name = Path(folder.original(paths[0])).parent.name
        files = FolderFiles(folder, self.home, self.place)
        names = [files.relative(folder.original(path)) for path in paths]
        for name, scalar in zip(names, scalars, strict=True):
            files.document(name, scalar.place)
        self._project = Project(files, names, finds_more=isinstance(given, Scalar))
        self._read = functools.lru_cache(maxsize=8)(self._read_anew)
        self._mistakes = self._early_mistakes()
        for override in self.home.glob(f"{glob.escape(paths[0].stem)}.override.y*ml"):
            is_read = folder.original(override) in folder.manifest
            if isinstance(given, Scalar) and not (is_read or self._mistakes):
                message = f"{override.name} is not read, as Compose would not read it by itself"
                remedy = "list the files that you mean, in brackets"
                context.diagnostics.warn(message, self.place, remedy)

    def foreseen(self) -> list[ContainerSpec]:
        """Return the containers as far as they can be told without the task's inputs."""
        with contextlib.suppress(InputError):
            return self._project.outline(self._folder_name)
        return []

    def for_unit(
        self, builder: WorkBuilder, is_unedited: Callable[[Composed], bool]
    ) -> Composed | None:
        """Return the unit's containers, or None while an input is not known. Raise InputError.

        `is_unedited` tells whether the first release has run the unit with just those.
        """
        builder.inputs()
        if not builder.knows_all:
            if self._mistakes and not (self._is_stored or self._is_of_first_release(builder)):
                raise self._mistakes
            return None
        names = self._stored_names(builder)
        default, first, is_running = self._default_name(builder, names), None, False
        if self._is_stored or self._is_of_first_release(builder):
            with contextlib.suppress(InputError):
                first = self._composed(builder, default, as_at_first=True)
        if first and self._is_stored and self._context.diagnostics.allows_slips:
            return first  # That release has stored this definition, which keeps its meaning.
        if first and self._is_of_first_release(builder):
            is_running = is_unedited(first) and builder.last_audit()[1]
        try:
            now = self._composed(builder, default)
        except InputError as error:
            # What runs already is left as it is, and a stored definition cannot be edited.
            if not (first and (is_running or self._is_stored)):
                raise
            self._context.diagnostics.add(
                *(replace(d, severity="warning") for d in error.diagnostics)
            )
            return first
        if first and is_running and _meaning(first.real) != _meaning(now.real):
            self._context.diagnostics.warn(
                "an earlier formup has read these files otherwise than Compose does, and its"
                " containers stay as they are until this task runs again",
                self.place,
                "see the changelog, and then apply with --force for this task",
            )
        if not (now.real.is_named or names):
            self._refuse_taken_name(builder, now.real.name)
        unnamed = names.default if names else default
        stored = ProjectName(
            now.real.name, unnamed if now.real.is_named else now.real.name, self._folder_name
        )
        return replace(now, names=stored)

    @property
    def _is_stored(self) -> bool:
        return self._context.expressions.folder.is_mirrored

    @staticmethod
    def _is_of_first_release(builder: WorkBuilder) -> bool:
        arguments = builder.last_audit()[0]
        return "networks" in arguments and "project" not in arguments

    def _early_mistakes(self) -> InputError | None:
        """Return the mistakes that the files have, whatever the inputs turn out to be."""
        dialect = Dialect()
        inputs = {name: dialect.gap("", "", None) for name in self._context.inputs}
        try:
            self._project.load(dialect, inputs, self._folder_name)
        except GapError:
            return None
        except InputError as error:
            return error
        return None

    def _stored_names(self, builder: WorkBuilder) -> ProjectName | None:
        """Return the names that the project has run under on this node, or else on another."""
        own = project_name.names_in(builder.last_audit()[0])
        return own or builder.from_state(project_name.stored_names).get(self._context.label)

    def _default_name(self, builder: WorkBuilder, names: ProjectName | None) -> str:
        """Return the project's name in case its files give none."""
        if self._is_of_first_release(builder):
            with contextlib.suppress(InputError):
                now = self._composed(builder, self._folder_name, as_at_first=True).real
                specs = list(map(descriptions.for_hook, now.containers))
                if not now.is_named:
                    return project_name.former_name(builder.last_audit()[0], specs, now.name)
        if names:
            # A `name` that has been removed stays, but a rollback goes to before it was given.
            return names.default if self._is_stored else names.name
        # The task may have been renamed since its folder was.
        others = builder.from_state(project_name.stored_names).values()
        return next((n.default for n in others if n.folder == self._folder_name), self._folder_name)

    def _refuse_taken_name(self, builder: WorkBuilder, name: str) -> None:
        for task, other in builder.from_state(project_name.stored_names).items():
            if other.name == other.default == name and other.folder != self._folder_name:
                message = f"this project would be '{name}', as that of '{task}' has remained"
                raise InputError(message, "give it a 'name' at the top of its file", self.place)

    def _composed(self, builder: WorkBuilder, name: str, *, as_at_first: bool = False) -> Composed:
        inputs = {n: value for n, value in builder.inputs().items() if value.data is not None}
        real = tuple((n, as_text(value.data)) for n, value in inputs.items())
        shown = tuple((n, as_text(value.shown)) for n, value in inputs.items())
        found = self._read(real, shown, tuple(builder.member.secrecy.items()), name, as_at_first)
        return replace(found, secrets=found.secrets.union(*(v.secrets for v in inputs.values())))

    def _read_anew(
        self, inputs: _Pairs, masked: _Pairs, declared: _Pairs, name: str, as_at_first: bool
    ) -> Composed:
        secrets: set[str] = set()

        def noted(variable: str, text: str) -> str:
            if not has_gap(text):
                secrets.update(judged_map({variable: text}, dict(declared)).secrets)
            return text

        def hidden(variable: str, text: str) -> str:
            return as_text(judged_map({variable: text}, dict(declared)).shown[variable])

        real = shown = self._project.read(dict(inputs), name, noted, as_at_first=as_at_first)
        if secrets or inputs != masked:
            shown = self._project.read(dict(masked), name, hidden, as_at_first=as_at_first)
        is_alike = all(
            (one.spec, one.extras) == (other.spec, other.extras)
            for one, other in zip(real.containers, shown.containers, strict=False)
        )
        if [each.name for each in real.containers] != [each.name for each in shown.containers]:
            message = "a secret decides which containers this project has, and so would show"
            raise InputError(message, "say by 'secret: false' that it is none", self.place)
        return Composed(real, shown, frozenset(() if is_alike else secrets))


def stored_arguments(composed: Composed) -> dict[str, Any]:
    """Return the hook's arguments besides the containers."""
    names = {"project": asdict(composed.names)} if composed.names else {}
    return {"networks": composed.real.networks, **names}


def _meaning(reading: Reading) -> Mapping[str, Any]:
    return {each.name: each.spec for each in reading.containers}
