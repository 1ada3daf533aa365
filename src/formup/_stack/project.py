"""What a stack's files say, together with the options that it has kept."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.params import Params
from formup._clusterfile.tasks import TaskSpec
from formup._inventory.nodes import Inventory
from formup._model.blueprint import Blueprint
from formup._model.definition import Definition
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.kept import Kept, Offer
from formup._model.records import Snapshot
from formup._model.values import as_text
from formup._source.folder import Folder
from formup._stack.front_ends.base import Asked, FrontEnd, FrontEndInputs, ProcedureView
from formup._stack.front_ends.cluster_file import ClusterFileFrontEnd
from formup._stack.kept_options import KeptOptions
from formup._stack.main_file import MainFile
from formup._stack.option_files import NODES, SSH_CONFIG
from formup._stack.workspace import Workspace
from formup._state.definitions import Definitions
from formup._state.vault import Vault

if TYPE_CHECKING:
    from formup._stack.providers import Providers


class StoredVersion(Struct, frozen=True):
    """An earlier definition that a project is read from, in place of today's files."""

    definition: Definition
    today: "Project"
    run: int | None  # the run that a rollback goes back to


class Project:
    """A stack's files, read no further than a command needs them.

    Mistakes gather in `diagnostics`, so that all are reported at once, and so that a broken file
    does not stop a command that can do without it.
    """

    def __init__(self, workspace: Workspace, stored: StoredVersion | None = None) -> None:
        self.workspace = workspace
        self.folder = workspace.main_file.folder
        self.stored = stored
        self.asked: Asked | None = None  # Whoever sets it has the files read anew.
        # What each provider has picked, such as the newest image. It holds for the whole run.
        self.choices = dict(stored.definition.choices) if stored else {}
        self.read_anew()

    def read_anew(self) -> None:
        """Forget what has been read, as is needed once the stack has kept other options."""
        stored = self.stored
        # A stored definition has all its options in it, and Heat's API has rules of its own.
        is_off = bool(stored) or self.workspace.options.is_submitted
        self.kept = KeptOptions(self.workspace, self._defaults_in, is_off=is_off)
        # What was accepted then cannot be edited now, so it keeps the meaning that it had.
        is_strict = stored is None or stored.definition.is_strict
        self.diagnostics = Diagnostics(allows_slips=not is_strict)
        for name in ("_opened", "front_end"):
            vars(self).pop(name, None)

    @contextlib.contextmanager
    def as_stored(
        self, definition: Definition, run: int | None = None, *, source: Definitions | None = None
    ) -> Iterator["Project"]:
        """Give the project as an earlier definition has it, read from a temporary copy.

        With a `run` to roll back to, files that were too large for the state are copied too.
        `source` has the files, if another state has stored them.
        """
        from formup._stack.mirror import mirrored_files, mirrored_options

        workspace = self.workspace
        source = source or Definitions(workspace.database(), workspace.name, workspace.vault())
        with mirrored_files(definition, source, is_whole=run is not None) as mirror:
            options = replace(workspace.options, name=workspace.name)
            options = mirrored_options(options, definition, mirror)
            earlier = workspace.derived(options, MainFile(options, Folder(mirror)))
            with contextlib.closing(earlier):
                yield Project(earlier, StoredVersion(definition, self, run))

    @property
    def today(self) -> "Project":
        """The project as it is on disk, also while a stored version of it is read."""
        return self.stored.today if self.stored else self

    @functools.cached_property
    def providers(self) -> "Providers":
        """The providers that the stack uses, each loaded when it is first called."""
        from formup._stack.providers import Providers

        return Providers()

    @functools.cached_property
    def front_end(self) -> FrontEnd | None:
        """The main file with all that it refers to. None if there is nothing to go on with."""
        if not (front_end := self._opened):
            return None
        name = self.workspace.name
        with self._collecting_mistakes():
            front_end.load(name, self._salt)
            self.kept.check_resets(front_end.params(), self.diagnostics)
            return front_end
        return None

    def has_mistakes(self) -> bool:
        """Return whether loading the files has shown an error."""
        return self.front_end is None or self.diagnostics.errors > 0

    def report_mistakes(self, diagnostics: Diagnostics) -> None:
        """Raise InputError with all diagnostics if one is an error, and else pass warnings on."""
        if diagnostics.errors:
            raise InputError.of(diagnostics.sorted())
        for warning in diagnostics.sorted():
            self.workspace.report(warning)

    def compile(self, snapshot: Snapshot, vault: Vault, procedure: str = "") -> Blueprint:
        """Return the stack as it should be, or a procedure. Raises InputError if there is none."""
        with self._collecting_mistakes():
            if self.front_end and procedure:
                return self.front_end.compile_procedure(procedure, snapshot, vault.digest)
            if self.front_end:
                return self.front_end.compile(self.workspace.name, snapshot, vault.digest)
        raise InputError.of(self.diagnostics.sorted())

    def inventory(self, metadata: Mapping[str, Any]) -> Inventory:
        """Return the nodes and roles. Raises InputError with every mistake that has been met."""
        views, inventory = self.workspace.views(), Inventory()
        labels = Snapshot(nodes=views.entries("nodes"), moves=views.entries("moves")).node_labels()
        with self._collecting_mistakes():
            if self._opened:
                inventory = self._opened.inventory(self._salt, metadata, labels)
        self.report_mistakes(self.diagnostics)
        return inventory

    def params(self) -> Params:
        """Return the parameters, as far as the files can be read."""
        return self.front_end.params() if self.front_end else Params()

    def procedures(self) -> list[ProcedureView]:
        """Return the procedures, as far as the files can be read."""
        with self._collecting_mistakes():
            return self._opened.procedures() if self._opened else []
        return []

    def former_procedures(self) -> dict[str, str]:
        """Return today's name for each that a procedure has had, as far as the files tell."""
        with self._collecting_mistakes():
            return self._opened.former_procedures() if self._opened else {}
        return {}

    def tasks(self) -> Collection[TaskSpec]:
        """Return the tasks, as far as the files can be read."""
        return self.front_end.tasks() if self.front_end else ()

    def public_params(self) -> frozenset[str]:
        """Return the names given with -P whose values are known to be no secret."""
        values, public = self.params().values, set()
        values = values | (self.front_end.call_params() if self.front_end else {})
        for given, data in self.workspace.options.params.items():
            named = [v for name, v in values.items() if given in (name, name.rpartition(".")[2])]
            is_secret = any(value.secrets for value in named)
            if named and not (is_secret or self.workspace.masker.found_in(as_text(data))):
                public.add(given)
        return frozenset(public)

    def mask_given_secrets(self) -> None:
        """Learn the secrets that can be had at once, for a command that needs no parameter."""
        self.kept.is_optional = True
        if self._opened:
            self.workspace.masker.add(self._opened.given_secrets())

    def ssh_config(self, *, may_be_gone: bool = False) -> Path | None:
        """Return the SSH config that is given, or else the one that is kept."""
        options, files = self.workspace.options, self.today.kept.files
        if may_be_gone and options.is_entry_ssh_config_missing:
            return files.kept_file(SSH_CONFIG)
        if options.stand_ins:  # Nobody logs in to them.
            return files.file(SSH_CONFIG, may_be_gone=True)
        options.require_ssh_config()
        return files.file(SSH_CONFIG, may_be_gone=may_be_gone)

    def definition(self) -> Definition:
        """Return all that the stack is applied from, to be stored for a rollback."""
        assert self.front_end
        nodes = self.kept.files.file(NODES)
        return Definition(
            self.folder.original(self.workspace.options.file),
            self.folder.original(nodes) if nodes else None,
            {name: value.data for name, value in self.params().values.items()},
            self.folder.manifest,
            choices={provider: chosen for provider, chosen in self.choices.items() if chosen},
            kept=self.options_to_keep(),
            is_strict=not self.diagnostics.allows_slips,
            **self.front_end.definition_fields(),
        )

    def options_to_keep(self) -> Kept:
        """Return what the stack is to keep of this command's options."""
        assert self.front_end
        if self.stored:
            return self.today.kept.after_rollback(self.stored.definition, self.params())
        return self.kept.to_keep(self.params(), self.front_end.kept_options)

    @staticmethod
    def _defaults_in(definition: Definition, workspace: Workspace) -> Mapping[str, Offer]:
        """Return the parameters' defaults as a definition in that workspace's state has them."""
        with Project(workspace).as_stored(definition) as earlier, contextlib.suppress(InputError):
            if earlier._opened:
                return earlier._opened.defaults(workspace.name)
        return {}

    @functools.cached_property
    def _opened(self) -> FrontEnd | None:
        """The front end for the main file, before it has loaded what that refers to."""
        workspace, file = self.workspace, self.workspace.main_file
        inputs = FrontEndInputs(
            options=workspace.options,
            folder=self.folder,
            diagnostics=self.diagnostics,
            files=self.kept.files,
            kept_values=self.kept.values,
            stored_params=self.stored.definition.params if self.stored else None,
            learn_secrets=workspace.masker.add,
            lacks_key=lambda: workspace.may_lack_key and workspace.vault().lacks_key,
            pool=lambda: workspace.pool,
            asked=self.asked,
            commands=workspace.commands,
            rotated=self._rotated_since,
        )
        if file.is_template:
            from formup._stack.front_ends.heat import HeatFrontEnd

            return HeatFrontEnd(inputs)
        self.diagnostics.add(*file.mistakes.sorted())
        with self._collecting_mistakes():
            return ClusterFileFrontEnd(file.document, inputs) if file.document else None
        return None

    def _rotated_since(self) -> list[str]:
        """Return the parameters that have been rotated since the run that a rollback goes to."""
        run = self.stored and self.stored.run
        rotations = self.workspace.views().entries("rotations") if run else {}
        return [name for name, rotation in rotations.items() if rotation.run > run]

    @property
    def _salt(self) -> str:
        """What gives this stack's local nodes addresses that no other stack's have."""
        return f"{self.workspace.options.state_path} {self.workspace.name}"

    @contextlib.contextmanager
    def _collecting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.diagnostics.add(*error.diagnostics)
