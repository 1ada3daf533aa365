"""What a stack has kept of its options, and what it is to keep of this command's."""

import contextlib
import functools
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from formup._clusterfile.params import Params
from formup._model.definition import Definition
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import FormupError, InputError
from formup._model.kept import ASSIGNED, UNKNOWN, Kept, KeptValue, Offer, kept_as_given
from formup._model.masking import MASK
from formup._model.values import as_text
from formup._stack.option_files import SSH_CONFIG, OptionFiles, files_of
from formup._stack.workspace import Workspace
from formup._state.definitions import Definitions
from formup._state.kept import generated_names, kept_files, kept_options


class KeptOptions:
    """The parameters and files that a stack goes on using when a command leaves them out.

    It reads the state only when it is asked, and needs the key only for the values.
    """

    def __init__(
        self,
        workspace: Workspace,
        defaults_in: Callable[[Definition, Workspace], Mapping[str, Offer]],
        *,
        is_off: bool,
    ) -> None:
        """`defaults_in` reads a stored definition's files. If it `is_off`, nothing is kept."""
        self._workspace = workspace
        self._defaults_in = defaults_in
        self._is_off = is_off
        self._read: Kept | None = None
        self.is_optional = False  # If so, a state that cannot be read has kept nothing.

    @functools.cached_property
    def files(self) -> OptionFiles:
        """The files that options name, whether they are given or kept."""
        return OptionFiles(self._workspace.options, lambda: self._earlier(with_values=False).files)

    def values(self) -> Kept:
        """Return what is kept, with the parameters' values."""
        self._read = self._earlier(with_values=True)
        return self._read

    @property
    def is_unread(self) -> bool:
        """Whether a plan without the key cannot even tell what is kept."""
        return self._read is not None and self._read.is_unread

    def is_outdated(self) -> bool:
        """Return whether another run has kept something else since this one has read it."""
        return self._read is not None and self._read != self._earlier(with_values=True)

    def to_keep(self, params: Params, options: tuple[str, ...]) -> Kept:
        """Return what to keep after this command: its values, and the files of these `options`."""
        if self._workspace.options.is_submitted:
            return Kept()
        retired = {*params.retired, *(self._generated() & set(self._workspace.options.reset))}
        return replace(
            params.kept,
            files=self.files.to_keep((*options, SSH_CONFIG)),
            retired=tuple(sorted(retired - params.declared)),
        )

    def after_rollback(self, definition: Definition, params: Params) -> Kept:
        """Return what to keep after a rollback: its definition's, with today's SSH config."""
        kept, known = self._kept_by(definition, self._workspace), params.values
        files = {option: paths for option, paths in kept.files.items() if option != SSH_CONFIG}
        values = {
            name: replace(value, is_secret=name not in known or bool(known[name].secrets))
            for name, value in kept.values.items()
            if name not in params.to_generate  # It has been rotated since.
        }
        return replace(kept, values=values, files=files | self.files.to_keep([SSH_CONFIG]))

    def in_force(self, params: Params) -> list[str]:
        """Return what holds only because it is kept, each in the way that it was given."""
        values = params.kept.values
        spelled = [self._spelled(name, values[name]) for name in values if name in params.held]
        for option, paths in self.files.in_force.items():
            spelled += (f"{option} {path}" for path in paths)
        return spelled

    def _spelled(self, name: str, kept: KeptValue) -> str:
        text = f"{name}={MASK if kept.is_secret else _brief(as_text(kept.data))}"
        if kept.source == ASSIGNED:
            return f"{ASSIGNED} {text}"
        if kept.source == UNKNOWN:
            return text
        return f"{text} from {self.files.shown_source(kept.source)}"

    def check_resets(self, params: Params, diagnostics: Diagnostics) -> None:
        """Report each `--reset` that names neither a parameter nor a kept file."""
        known = {*params.declared, *(self._read.values if self._read else ()), *self._generated()}
        for word in self._workspace.options.reset:
            if word not in known and not self.files.is_known(word):
                message = f"--reset: '{word}' is neither a parameter nor a kept file"
                diagnostics.error(message, None, suggest(word, known, "'plan' shows what is kept"))

    def _kept_by(
        self, definition: Definition, workspace: Workspace, *, with_values: bool = True
    ) -> Kept:
        """Return what was kept with a definition. If it does not say, its parameters tell."""
        if definition.kept is not None:
            return definition.kept
        if not (with_values and definition.params):
            return Kept(files=files_of(definition))
        defaults = self._defaults_in(definition, workspace)
        values = kept_as_given(definition.params, defaults)
        # The definition does not say which are secret, and the file will.
        values = {name: replace(value, is_secret=True) for name, value in values.items()}
        return Kept(values, files_of(definition), tuple(sorted(defaults)))

    def _generated(self) -> set[str]:
        """Return the names of the stored generated values. Only `--reset` has a use for them."""
        options = self._workspace.options
        if not options.reset:
            return set()
        try:
            with contextlib.closing(self._real_workspace()) as real:
                return set(generated_names(real.database(), self._workspace.name))
        except FormupError:
            if self.is_optional or options.stand_ins:
                return set()
            raise

    def _real_workspace(self) -> Workspace:
        """Open the stack's state anew. In a rehearsal, it is that of the real nodes."""
        options = self._workspace.options
        return self._workspace.derived(options.stand_ins.real if options.stand_ins else options)

    def _earlier(self, *, with_values: bool) -> Kept:
        """Return what the stack has kept. A first rehearsal goes by what the real stack has."""
        if self._is_off:
            return Kept()
        kept = None
        try:
            kept = self._stored(self._workspace, with_values=with_values)
        except FormupError:
            if not self.is_optional:
                raise
        if kept is None and self._workspace.options.stand_ins:
            with (
                contextlib.suppress(FormupError),
                contextlib.closing(self._real_workspace()) as real,
            ):
                kept = self._stored(real, with_values=with_values) or Kept()
                # The real nodes' secrets have no business on stand-ins.
                public = {name: each for name, each in kept.values.items() if not each.is_secret}
                kept = replace(kept, values=public)
        return kept or Kept()

    def _stored(self, workspace: Workspace, *, with_values: bool) -> Kept | None:
        """Return what a state has kept. One of format 3 tells that only by its last definition."""
        database, name, vault = workspace.database(), workspace.name, workspace.vault()
        kept = kept_options(database, name, vault) if with_values else kept_files(database, name)
        definitions = Definitions(database, name, vault)
        if kept is not None or not (runs := definitions.runs()):
            return kept
        try:
            return self._kept_by(definitions.get(runs[0]), workspace, with_values=with_values)
        except FormupError as error:
            if vault.lacks_key and isinstance(error, InputError):
                return Kept(is_unread=True)
            # The files serve commands that do without the key, so they must not ask for it.
            if with_values or vault.lacks_key:
                raise
            return None


def _brief(text: str) -> str:
    return text if len(text) <= 40 and text.isprintable() else f"({len(text):,} characters)"
