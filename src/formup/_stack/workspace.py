"""A stack: its file, its name and its state, and the plan that follows from them."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from formup._clusterfile.cluster import read_node_list
from formup._clusterfile.params import Params
from formup._clusterfile.tasks import TaskSpec
from formup._engine.decide import Intent
from formup._engine.identity.renames import move_back, with_moves
from formup._engine.plan import Plan, make_plan
from formup._inventory.nodes import Inventory
from formup._model.blueprint import Blueprint
from formup._model.definition import Definition
from formup._model.diagnostics import Diagnostic, Diagnostics, Source
from formup._model.errors import FormupError, InputError
from formup._model.kept import Kept, Offer
from formup._model.masking import Masker
from formup._model.moves import Labels
from formup._model.names import fold
from formup._model.ports import Ledger
from formup._model.providing import questions_in
from formup._model.records import Snapshot
from formup._model.secrecy import with_evident_secrets
from formup._model.values import Value, as_text
from formup._model.work import Node
from formup._reports.plan import PlanReport, report
from formup._source.folder import Folder
from formup._source.settings import may_show_secret
from formup._stack.duplicates import refuse_a_duplicate, refuse_if_unlisted
from formup._stack.files import NODES, SSH_CONFIG
from formup._stack.fronts import Front, Inputs, open_front
from formup._stack.keeping import Keeping
from formup._stack.naming import checked_name, name_of
from formup._stack.options import Options, PlanScope
from formup._stack.selecting import intent_of
from formup._state.database import Database, Store
from formup._state.ledger import SqlLedger
from formup._state.lock import Lock
from formup._state.stacks import applied_stacks, key_id
from formup._state.vault import Vault
from formup._state.views import Views

if TYPE_CHECKING:
    from formup._rehearsal.client import StandIns
    from formup._stack.providers import Providers


class Workspace:
    """Reads no more than a question needs, so a broken file does not stop `status` or `destroy`."""

    def __init__(self, options: Options, on_warning: Callable[[Diagnostic], None]) -> None:
        self.options = options
        self.masker = Masker()
        self.folder = Folder(documents=options.documents)
        self.warnings: list[Diagnostic] = []
        self._on_warning = on_warning
        self.keeping = Keeping(self)
        self.only_plans = False  # if so, it does without a key that is not there
        self.restored_run: int | None = None  # in a rollback: the run whose definition this is
        self._restored: tuple[Workspace, Definition] | None = None  # with the stack of today
        self._choices: dict[str, dict[str, str]] = {}
        self._diagnostics = Diagnostics()
        self._database: Database | None = None

    def with_options(self, options: Options) -> "Workspace":
        return Workspace(options, self._on_warning)

    def as_of(self, definition: Definition, mirror: Path) -> "Workspace":
        """This stack, read from a copy of an earlier definition's files."""

        def mirrored(name: str | None) -> Path | None:
            return mirror / name.lstrip("/") if name else None

        earlier = self.with_options(
            replace(
                self.options,
                file=mirrored(definition.file),
                nodes=mirrored(definition.nodes),
                name=self.name,
                entry=None,
                state=self.options.state_path,
                params={},
                reset=(),
                param_files=list(map(mirrored, definition.environments)),
                roles=mirrored(definition.roles),
                networks=mirrored(definition.networks),
            )
        )
        earlier.folder, earlier._restored = Folder(mirror), (self, definition)
        earlier.keeping.is_off = True
        # What was accepted then cannot be edited now, so it keeps the meaning that it had.
        earlier._diagnostics = Diagnostics(allows_slips=not definition.is_strict)
        earlier._choices = dict(definition.choices)
        return earlier

    def read_anew(self) -> None:
        """Forget what has been read of the files, since what the stack keeps has changed."""
        self.keeping = Keeping(self)
        self._diagnostics = Diagnostics(allows_slips=self._diagnostics.allows_slips)
        for name in ("_file", "_front"):
            vars(self).pop(name, None)

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def database(self, *, create: bool = False) -> Database:
        if create:
            self.close()
        if self._database is None:
            self._database = self.store.open(create=create)
        return self._database

    @functools.cached_property
    def name(self) -> str:
        if self.options.name is not None:
            return checked_name(self.options.name)
        stated = self._file.name if self._file else None
        stacks = {} if self.options.state_url else self.applied_stacks()
        applied = [name for name, origin in stacks.items() if origin == self.origin]
        if not stated and (self.options.state_url or not (self._file or len(applied) == 1)):
            self._raise_errors()
        return name_of(self.options, stated, stacks, applied, self._diagnostics)

    @property
    def stated_name(self) -> str | None:
        """The file's own `name`."""
        return self._file.name.text if self._file and self._file.name else None

    def applied_stacks(self) -> dict[str, str]:
        return applied_stacks(self.database())

    @property
    def origin(self) -> str:
        """What finds the stack in the state when its file cannot tell the name."""
        if self.options.name or self.options.state_url:
            return ""
        return os.path.relpath(self.options.file.resolve(), self.options.state_path.parent)

    @functools.cached_property
    def store(self) -> Store:
        return self.options.store()

    @property
    def lock(self) -> Lock:
        return self.store.lock(self.name)

    @functools.cached_property
    def stage(self) -> "StandIns | None":
        if not self.options.is_rehearsal:
            return None
        from formup._rehearsal.client import StandIns

        return StandIns(self.options.state_path.parent, self.options.inherited_env)

    def views(self) -> Views:
        return Views(self.database(), self.name, live=self.lock.holder() is not None)

    def vault(self) -> Vault:
        return self.options.vault(key_id(self.database(), self.name), is_for_plan=self.only_plans)

    def _lacks_key(self) -> bool:
        return self.only_plans and self.vault().lacks_key

    def ssh_config(self, *, may_be_gone: bool = False) -> Path | None:
        """The one that is given, or else the one that is kept."""
        if self._restored:
            return self._restored[0].ssh_config()
        if may_be_gone and self.options.lacks_its_entrys_ssh_config:
            return self.keeping.files.kept_one(SSH_CONFIG)
        self.options.require_ssh_config()
        may_be_gone |= self.options.is_rehearsal
        return self.keeping.files.one(SSH_CONFIG, may_be_gone=may_be_gone)

    @property
    def project(self) -> Path:
        """The folder of the cluster file, also while a stored copy of it is read."""
        return (self._restored[0] if self._restored else self).options.file.parent

    def inventory(self, marks: Mapping[str, Any]) -> Inventory:
        """Raises InputError with every mistake that has been met so far."""
        views, inventory = self.views(), Inventory()
        labels = Snapshot(nodes=views.entries("nodes"), moves=views.entries("moves")).node_labels()
        with self._collecting():
            inventory = self._file.inventory(self._salt, marks, labels) if self._file else inventory
        self._raise_errors()
        return inventory

    def listed_nodes(self) -> tuple[dict[str, Node], bool]:
        """Those that --nodes gives, and whether the cluster file's own are among them."""
        assert self.options.nodes
        if not self.has_mistakes():
            inventory = self.inventory({})
        else:
            inventory = read_node_list(self.options.nodes, self.folder, "", Labels(), Diagnostics())
        return {name: m.node for name, m in inventory.members.items()}, not self.has_mistakes()

    def check(self) -> Plan:
        """Find every mistake that shows without the state's records. What it has kept counts."""
        self.keeping.is_optional = True
        snapshot = Snapshot()
        return self._planned(
            self._compile(snapshot, self._unused_vault), snapshot, PlanScope(), None
        )

    def task_names(self) -> list[str]:
        self.keeping.is_optional = True
        with contextlib.suppress(InputError):
            return list(self._compile(Snapshot(), self._unused_vault).tasks)
        return []

    @property
    def _unused_vault(self) -> Vault:
        return Vault(self.options.key_path, "unused", None)

    def has_mistakes(self) -> bool:
        return self._front is None or self._diagnostics.errors > 0

    def plan(self, scope: PlanScope) -> PlanReport:
        self.only_plans = True
        ledger = self.dry_ledger(scope)
        return self.report(self.make_plan(ledger, scope), ledger.snapshot)

    def current_plan(self, scope: PlanScope) -> Plan:
        return self.make_plan(self.dry_ledger(scope), scope)

    def dry_ledger(self, scope: PlanScope) -> SqlLedger:
        """The state as a run would find it. It must never be committed."""
        ledger = SqlLedger(self.database(), self.name, "", self.vault())
        self.survey(ledger, scope)
        return ledger

    def survey(self, ledger: Ledger, scope: PlanScope, *, takes_over: bool = False) -> None:
        """Ask the providers what exists. Raises RefusedError if that is another state's."""
        try:
            if questions := self.questions(ledger.snapshot, scope):
                self.providers.survey(ledger, questions, takes_over=takes_over)
        except FormupError:
            if not scope.destroy:
                self.check()  # A mistake in the file is told first: it may be the cause.
            raise
        # What was chosen once holds for the whole run.
        for name, survey in (surveys := ledger.snapshot.discoveries).items():
            self._choices[name] = survey.choices | self._choices.get(name, {})
            surveys[name] = replace(survey, choices=self._choices[name])

    @functools.cached_property
    def providers(self) -> "Providers":
        from formup._stack.providers import Providers

        return Providers()

    def questions(self, snapshot: Snapshot, scope: PlanScope) -> dict[str, Any]:
        """A provider that has left the file is asked for as long as it has made something."""
        if self.options.is_rehearsal or (not scope.destroy and self.has_mistakes()):
            return {}
        given = self._front.questions(snapshot) if not scope.destroy and self._front else {}
        return questions_in(snapshot.metadata) | given

    def make_plan(self, ledger: SqlLedger, scope: PlanScope, intent: Intent | None = None) -> Plan:
        """Move what has been renamed, and plan the rest. Raises InputError with every mistake.

        `intent` is that of an earlier plan of this run.
        """
        snapshot = ledger.snapshot
        self.learn_secrets(snapshot)
        if snapshot.lacks_key:
            self._warn_of_the_key(scope)
        if scope.destroy:
            return self._planned(Blueprint(), snapshot, scope, intent)
        if self.restored_run is not None and intent is None:
            move_back(ledger, self.restored_run)
        blueprint = with_moves(
            ledger,
            lambda: self._compile(snapshot, ledger.vault),
            lambda: not self._diagnostics.errors,
        )
        if not (self._restored or self._diagnostics.errors):
            refuse_a_duplicate(self, blueprint, snapshot)
        return self._planned(blueprint, snapshot, scope, intent)

    def _warn_of_the_key(self, scope: PlanScope) -> None:
        message = "this plan has no key, so what is encrypted counts as 'maybe'"
        remedy = "for an exact plan, give the key in FORMUP_KEY"
        if not scope.destroy and self._front and self.keeping.is_unread:
            message += ", and it cannot tell which options the stack has kept"
            remedy = "give -P, -e and --nodes as the last apply had them, or the key in FORMUP_KEY"
        self.warn(Diagnostic(message, None, remedy, severity="warning"))

    def _planned(
        self, blueprint: Blueprint, snapshot: Snapshot, scope: PlanScope, intent: Intent | None
    ) -> Plan:
        diagnostics = Diagnostics() if scope.destroy else self._diagnostics
        self.masker.add(blueprint.secrets)
        intent = intent or intent_of(self, scope, blueprint, snapshot, diagnostics)
        plan = make_plan(blueprint, snapshot, intent)
        # A misspelling is found in the text, and again when it is evaluated.
        placed = {str(d.place) for d in diagnostics.sorted() if d.severity == "error"}
        diagnostics.add(*(error for error in plan.errors if str(error.place) not in placed))
        if rerouted := set(plan.rerouted) - set(snapshot.move.nodes.values()):
            message = f"{fold(rerouted)} will be reached in another way than before"
            remedy = "on another machine all runs anew, and the old one is not torn down"
            diagnostics.warn(message, None, remedy)
        self._raise_errors(diagnostics)
        return plan

    def report(self, plan: Plan, snapshot: Snapshot) -> PlanReport:
        views = Views(self.database(), self.name, live=False)
        is_applied = self._front and not plan.blueprint.is_empty
        with contextlib.suppress(InputError):
            self.ssh_config()  # It counts among what is kept, though a plan does not use it.
        held = self.keeping.held(self.params()) if is_applied else []
        return report(plan, snapshot, functools.cache(views.shown), self.masker, held)

    def definition(self) -> Definition:
        assert self._front
        nodes = self.keeping.files.one(NODES)
        return Definition(
            self.folder.original(self.options.file),
            self.folder.original(nodes) if nodes else None,
            {name: value.data for name, value in self.params().values.items()},
            self.folder.manifest,
            choices={name: its for name, its in self._choices.items() if its},
            kept=self.to_keep(),
            is_strict=not self._diagnostics.allows_slips,
            **self._front.files(),
        )

    def to_keep(self) -> Kept:
        """What the stack is to keep of this command's options."""
        assert self._front
        if not self._restored:
            return self.keeping.to_keep(self.params(), self._front.kept_options)
        today, definition = self._restored
        return today.keeping.after_rollback(definition, self.params())

    def params(self) -> Params:
        """Those of the file, as far as it can be read."""
        return self._front.params() if self._front else Params()

    def plain_params(self) -> frozenset[str]:
        """The names given with -P whose values are known to be no secret."""
        values = self.params().values
        return frozenset(
            given
            for given, data in self.options.params.items()
            if (its := [v for n, v in values.items() if given in (n, n.rpartition(".")[2])])
            if not (any(value.secrets for value in its) or self.masker.found_in(as_text(data)))
        )

    def tasks(self) -> Collection[TaskSpec]:
        """Those of the file, as far as it can be read."""
        return self._front.tasks() if self._front else ()

    def defaults(self) -> Mapping[str, Offer]:
        with contextlib.suppress(InputError):
            return self._file.defaults(self.name) if self._file else {}
        return {}

    def learn_secrets(self, snapshot: Snapshot) -> None:
        self.masker.add(snapshot.secrets())

    def learn_given_secrets(self) -> None:
        """Those that can be had now, for a command that does not need the parameters."""
        self.keeping.is_optional = True
        if self._file:
            self.masker.add(self._file.given_secrets())

    def warn(self, diagnostic: Diagnostic) -> None:
        if diagnostic not in self.warnings:
            self.warnings.append(diagnostic)
            self._on_warning(self.masked(diagnostic))

    def masked(self, diagnostic: Diagnostic) -> Diagnostic:
        """A source line that holds a secret, say as a default, is not quoted."""

        def hide(text: str) -> str:
            return self.masker.text(with_evident_secrets(Value.public(text)).shown)

        place = diagnostic.place
        line = place and place.source.line(place.line)
        if place and line and (self.masker.may_be_in(line) or may_show_secret(place)):
            place = replace(place, source=Source(place.source.name, "", quotable=False))
        message, remedy = hide(diagnostic.message), hide(diagnostic.remedy)
        notes = tuple(map(hide, diagnostic.notes))
        return replace(diagnostic, message=message, place=place, remedy=remedy, notes=notes)

    def _compile(self, snapshot: Snapshot, vault: Vault) -> Blueprint:
        refuse_if_unlisted(self.options)
        with self._collecting():
            if self._front:
                return self._front.compile(self.name, snapshot, vault.digest)
        raise InputError.of(self._diagnostics.sorted())

    @functools.cached_property
    def _file(self) -> Front | None:
        with self._collecting():
            settled = self._restored[1].params if self._restored else None
            inputs = Inputs(
                self.keeping.files, self.keeping.values, settled, self.masker.add, self._lacks_key
            )
            return open_front(self.options, self.folder, inputs, self._diagnostics)
        return None

    @functools.cached_property
    def _front(self) -> Front | None:
        """The file, with all that it refers to."""
        salt = self._salt if self._file else ""
        with self._collecting():
            if self._file:
                self._file.load(self.name, salt)
                self.keeping.check_resets(self._file.params(), self._diagnostics)
                return self._file
        return None

    @property
    def _salt(self) -> str:
        return f"{self.options.state_path} {self.name}"

    @contextlib.contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._diagnostics.add(*error.diagnostics)

    def _raise_errors(self, diagnostics: Diagnostics | None = None) -> None:
        diagnostics = diagnostics or self._diagnostics
        if diagnostics.errors:
            raise InputError.of(diagnostics.sorted())
        for warning in diagnostics.sorted():
            self.warn(warning)
