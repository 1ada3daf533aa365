"""What a stack has kept of its options, and what it is to keep of this command's."""

import contextlib
import functools
from typing import TYPE_CHECKING

from msgspec.structs import replace

from formup._clusterfile.params import Params
from formup._model.definition import Definition
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import FormupError, InputError
from formup._model.kept import ASSIGNED, UNKNOWN, Kept, KeptValue, kept_as_given
from formup._model.masking import MASK
from formup._model.values import as_text
from formup._stack.files import SSH_CONFIG, OptionFiles, files_of
from formup._state.definitions import Definitions
from formup._state.kept import generated_names, kept_files, kept_options

if TYPE_CHECKING:
    from formup._stack.workspace import Workspace


class Keeping:
    """It reads the state only when it is asked, and needs the key only for the values."""

    def __init__(self, stack: "Workspace") -> None:
        self._stack = stack
        self._read: Kept | None = None
        # A rollback has all in its definition, and Heat's API has its own rules.
        self.is_off = stack.options.is_submitted
        self.is_optional = False  # if so, a state that cannot be read has kept nothing

    @functools.cached_property
    def files(self) -> OptionFiles:
        return OptionFiles(self._stack.options, lambda: self._earlier(with_values=False).files)

    def values(self) -> Kept:
        self._read = self._earlier(with_values=True)
        return self._read

    @property
    def is_unread(self) -> bool:
        """Whether a plan without the key cannot even tell what is kept."""
        return self._read is not None and self._read.is_unread

    def is_outdated(self) -> bool:
        """Whether another run has kept something else since this one has read it."""
        return self._read is not None and self._read != self._earlier(with_values=True)

    def to_keep(self, params: Params, options: tuple[str, ...]) -> Kept:
        if self._stack.options.is_submitted:
            return Kept()
        retired = {*params.retired, *(self._generated() & set(self._stack.options.reset))}
        return replace(
            params.kept,
            files=self.files.to_keep((*options, SSH_CONFIG)),
            retired=tuple(sorted(retired - params.declared)),
        )

    def after_rollback(self, definition: Definition, params: Params) -> Kept:
        """A rollback keeps what its definition did, but for the way to the nodes."""
        kept, known = self.of_definition(definition), params.values
        files = {option: paths for option, paths in kept.files.items() if option != SSH_CONFIG}
        values = {
            name: replace(value, is_secret=name not in known or bool(known[name].secrets))
            for name, value in kept.values.items()
        }
        return replace(kept, values=values, files=files | self.files.to_keep([SSH_CONFIG]))

    def held(self, params: Params) -> list[str]:
        """What is in force only because it is kept, each with the way that it was given."""
        values = (
            self._spelled(name, kept)
            for name, kept in params.kept.values.items()
            if name in params.held
        )
        files = (f"{option} {path}" for option, paths in self.files.held.items() for path in paths)
        return [*values, *files]

    def _spelled(self, name: str, kept: KeptValue) -> str:
        text = f"{name}={MASK if kept.is_secret else _brief(as_text(kept.data))}"
        if kept.source == ASSIGNED:
            return f"{ASSIGNED} {text}"
        return text if kept.source == UNKNOWN else f"{text} from {self.files.shown(kept.source)}"

    def check_resets(self, params: Params, diagnostics: Diagnostics) -> None:
        known = {*params.declared, *(self._read.values if self._read else ()), *self._generated()}
        for word in self._stack.options.reset:
            if word not in known and not self.files.knows(word):
                message = f"--reset: '{word}' is neither a parameter nor a kept file"
                diagnostics.error(message, None, suggest(word, known, "'plan' shows what is kept"))

    def of_definition(self, definition: Definition, *, with_values: bool = True) -> Kept:
        """What was kept when it was applied. If it does not say, its parameters tell."""
        if definition.kept is not None:
            return definition.kept
        if not (with_values and definition.params):
            return Kept(files=files_of(definition))
        from formup._stack.rollback import mirrored

        with mirrored(self._stack, definition, is_whole=False) as earlier:
            defaults = earlier.defaults()
        values = kept_as_given(definition.params, defaults)
        # The definition does not say which are secret, and the file will.
        values = {name: replace(value, is_secret=True) for name, value in values.items()}
        return Kept(values, files_of(definition), tuple(sorted(defaults)))

    def _generated(self) -> set[str]:
        """The names of the stored generated values. Only `--reset` has a use for them."""
        options = self._stack.options
        if not options.reset:
            return set()
        with (
            contextlib.suppress(*((FormupError,) if self.is_optional or options.real else ())),
            contextlib.closing(self._stack.with_options(options.real or options)) as real,
        ):
            return set(generated_names(real.database(), self._stack.name))
        return set()

    def _earlier(self, *, with_values: bool) -> Kept:
        stack = self._stack
        if self.is_off:
            return Kept()
        try:
            kept = self._stored(with_values=with_values)
        except FormupError:
            if not self.is_optional:
                raise
            kept = None
        if kept is None and stack.options.real:
            with contextlib.closing(stack.with_options(stack.options.real)) as real:
                real.keeping.is_optional = True
                kept = real.keeping._earlier(with_values=with_values)
            # The real nodes' secrets have no business on stand-ins.
            return replace(kept, values={n: v for n, v in kept.values.items() if not v.is_secret})
        return kept or Kept()

    def _stored(self, *, with_values: bool) -> Kept | None:
        stack = self._stack
        database, name, vault = stack.database(), stack.name, stack.vault()
        kept = kept_options(database, name, vault) if with_values else kept_files(database, name)
        definitions = Definitions(database, name, vault)
        if kept is None and (runs := definitions.runs()):
            if vault.lacks_key:
                with contextlib.suppress(InputError):
                    return self.of_definition(definitions.get(runs[0]), with_values=with_values)
                return Kept(is_unread=True)
            # The files serve commands that do without the key, so they must not ask for it.
            with contextlib.suppress(*(() if with_values else (FormupError,))):
                return self.of_definition(definitions.get(runs[0]), with_values=with_values)
        return kept


def _brief(text: str) -> str:
    return text if len(text) <= 40 and text.isprintable() else f"({len(text):,} characters)"
