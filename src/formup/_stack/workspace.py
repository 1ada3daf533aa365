"""A stack's name, state and key: all that a command needs if it does not read the stack's files."""

import functools
import os
import re
from collections.abc import Callable

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._model.diagnostics import Command, Diagnostic, Place, Source
from formup._model.errors import InputError
from formup._model.events import Listener
from formup._model.masking import Masker
from formup._model.names import name_after
from formup._model.secrecy import with_evident_secrets
from formup._model.values import Value
from formup._source.settings import may_show_secret
from formup._stack.main_file import MainFile
from formup._stack.options import Options
from formup._stack.param_commands import ParamCommands
from formup._state.database import Database, Store
from formup._state.host_keys import StoredHostKeys
from formup._state.lock import Lock
from formup._state.pool import SqlPool
from formup._state.stacks import applied_stacks, key_id
from formup._state.vault import Vault
from formup._state.views import Views

# A folder's name differs from one colleague to the next, and many projects share one.
NAME_REQUIRED = "a stack in a shared state needs a name"


class Workspace:
    """One stack in one state, for the length of one command. It opens nothing before it must."""

    def __init__(
        self,
        options: Options,
        on_warning: Callable[[Diagnostic], None],
        main_file: MainFile | None = None,
    ) -> None:
        self.options = options
        self.main_file = main_file or MainFile(options)
        self.masker = Masker()
        self.commands = ParamCommands(options)
        self.warnings: list[Diagnostic] = []
        self.may_lack_key = False  # A command that only plans does without a key that is not there.
        # A command that connects has a listener for probes, and so may ask the nodes who leads.
        self.probe_listener: Listener | None = None
        self.leaders: dict[str, str | None] = {}  # the answers, by scope
        self._on_warning = on_warning
        self._database: Database | None = None

    def derived(self, options: Options, main_file: MainFile | None = None) -> "Workspace":
        """Return a workspace with other options, which shares this one's secrets and listener."""
        other = Workspace(options, self._on_warning, main_file)
        other.masker, other.probe_listener = self.masker, self.probe_listener
        other.commands = self.commands
        return other

    @functools.cached_property
    def name(self) -> str:
        """The stack's name: as it is given, as the file states it, or as the state has it."""
        if (given := self.options.name) is not None:
            if not re.fullmatch(schema.NAME_PATTERN, given, re.ASCII):
                message = f"--name: '{given}' is not a stack name"
                raise InputError(message, f"write {schema.NAME.expected}")
            return given
        file, is_shared = self.main_file, bool(self.options.state_url)
        stacks = {} if is_shared else applied_stacks(self.database())
        applied = [name for name, origin in stacks.items() if origin == self.origin]
        if stated := file.stated_name:
            if applied and stated.text not in applied:
                self._warn_of_new_name(applied[0], stated.text, stated.place)
            return stated.text
        if len(applied) == 1:
            return applied[0]
        if file.mistakes.errors and not file.is_template and (is_shared or not file.document):
            raise InputError.of(file.mistakes.sorted())
        if is_shared:
            raise InputError(NAME_REQUIRED, "add a 'name' key, or --name")
        if stacks.get(name := name_after(self.options.file)):
            message = f"the state has a stack '{name}' from another file, {stacks[name]}"
            raise InputError(message, "say which one this is, with a 'name' key or --name")
        return name

    @property
    def origin(self) -> str:
        """The file's path from the state, which finds the stack if the file is broken."""
        if self.options.name or self.options.state_url:
            return ""
        return os.path.relpath(self.options.file.resolve(), self.options.state_path.parent)

    @functools.cached_property
    def store(self) -> Store:
        """The place of the state."""
        return self.options.store()

    @property
    def lock(self) -> Lock:
        """The lock that a command must hold to change this stack's state."""
        return self.store.lock(self.name)

    @functools.cached_property
    def pool(self) -> SqlPool:
        """The nodes that the servers of this state's stacks have, or may get."""
        return SqlPool(self.database, self.store, self.name)

    def database(self, *, create: bool = False) -> Database:
        """Return the open state. One that does not exist reads as empty, unless it is created."""
        if create:
            self.close()
        if self._database is None:
            self._database = self.store.open(create=create)
        return self._database

    def close(self) -> None:
        """Close the state. It is opened anew when it is next needed."""
        if self._database:
            self._database.close()
            self._database = None

    def views(self) -> Views:
        """Return the queries that need neither the lock nor the key."""
        return Views(self.database(), self.name, live=self.lock.holder() is not None)

    def host_keys(self) -> StoredHostKeys:
        """Return the pinned host keys of the stack's machines."""
        return StoredHostKeys(self.database(), self.name)

    def take_over_host_keys(self) -> None:
        """Move into the state the host keys that an earlier formup has pinned beside it."""
        self.host_keys().take_over(self.options.state_path.parent)

    def vault(self) -> Vault:
        """Return the vault that seals this stack's secrets."""
        return self.options.vault(key_id(self.database(), self.name), is_for_plan=self.may_lack_key)

    def warn(self, message: str, remedy: str = "", *commands: Command) -> None:
        """Warn of something that has no place in a file."""
        self.report(Diagnostic(message, None, remedy, severity="warning", commands=commands))

    def report(self, warning: Diagnostic) -> None:
        """Pass a warning on, masked, unless it has been passed on before."""
        if warning not in self.warnings:
            self.warnings.append(warning)
            self._on_warning(self.masked(warning))

    def masked(self, diagnostic: Diagnostic) -> Diagnostic:
        """Return a diagnostic without secrets. A source line that may hold one is not quoted."""

        def hide(text: str) -> str:
            return self.masker.text(with_evident_secrets(Value.public(text)).shown)

        place = diagnostic.place
        line = place and place.source.line(place.line)
        if place and line and (self.masker.may_be_in(line) or may_show_secret(place)):
            place = replace(place, source=Source(place.source.name, "", quotable=False))
        message, remedy = hide(diagnostic.message), hide(diagnostic.remedy)
        notes = tuple(map(hide, diagnostic.notes))
        return replace(diagnostic, message=message, place=place, remedy=remedy, notes=notes)

    def _warn_of_new_name(self, old: str, new: str, place: Place) -> None:
        message = f"this file was applied as stack '{old}', and '{new}' is a new one"
        destroy = Command("or, to remove the old one", ("--name", old), "destroy")
        self.report(Diagnostic(message, place, "put the name back", (), "warning", (destroy,)))
