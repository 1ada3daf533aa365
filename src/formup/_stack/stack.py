"""A stack: its file, its name and its state, and the plan that follows from them."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._clusterfile.cluster import Cluster, read_cluster, read_document
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.inventory import Inventory, read_inventory
from formup._clusterfile.params import Given, read_params
from formup._engine.decide import Intent
from formup._engine.plan import Plan, make_plan
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostic, Diagnostics, Source, suggest
from formup._model.errors import InputError
from formup._model.masking import Masker
from formup._model.records import Snapshot
from formup._source.shapes import Fields
from formup._stack.options import Options
from formup._stack.planning import PlanReport, report
from formup._state.database import Database
from formup._state.lock import StackLock
from formup._state.reading import load_snapshot
from formup._state.vault import Vault
from formup._state.views import Views


class Stack:
    """Reads no more than a question needs, so a broken file does not stop `status` or `destroy`."""

    def __init__(self, options: Options, on_warning: Callable[[Diagnostic], None]) -> None:
        self.options = options
        self.masker = Masker()
        self._on_warning = on_warning
        self.warnings: list[Diagnostic] = []
        self._diagnostics = Diagnostics()
        self._database: Database | None = None

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def database(self, *, create: bool = False) -> Database:
        if create:
            self.close()
        if self._database is None:
            self._database = Database(self.options.state_path, create=create)
        return self._database

    @functools.cached_property
    def name(self) -> str:
        if self.options.name is not None:
            if not re.fullmatch(schema.NAME_PATTERN, self.options.name, re.ASCII):
                message = f"--name: '{self.options.name}' is not a stack name"
                raise InputError(message, f"write {schema.NAME.expected}")
            return self.options.name
        file = self.options.file.absolute()
        query = "SELECT stack FROM stacks WHERE file = ? AND stack IN (SELECT stack FROM entries)"
        applied = [name for (name,) in self.database().rows(query, file.name)]
        if self._document is None and len(applied) != 1:
            self._raise_errors()
        if name := self._document and self._document.text("name"):
            if applied and name not in applied:
                self._diagnostics.warn(
                    f"this file was applied as stack '{applied[0]}', and '{name}' is a new one",
                    self._document.place("name") if self._document else None,
                    f"put the name back, or remove the old one with 'destroy --name {applied[0]}'",
                )
            return name
        if len(applied) == 1:
            return str(applied[0])
        word = file.parent.name if file.stem == "formup" else file.stem
        return re.sub(r"[^\w.-]+", "-", word, flags=re.ASCII).strip("-.")[:100] or "stack"

    @property
    def origin(self) -> str:
        """What finds the stack in the state when its file cannot tell the name."""
        return "" if self.options.name else self.options.file.name

    @property
    def lock(self) -> StackLock:
        return StackLock(self.options.state_path, self.name)

    def views(self) -> Views:
        return Views(self.database(), self.name, live=self.lock.holder() is not None)

    def vault(self) -> Vault:
        rows = self.database().rows("SELECT key_id FROM stacks WHERE stack = ?", self.name)
        key = self.options.env.get("FORMUP_KEY")
        return Vault(self.options.key_path, key, rows[0][0] if rows else None)

    def inventory(self) -> Inventory:
        """The nodes alone: parameters are not needed, and templates are not read."""
        document = self._document
        inventory = document is not None and read_inventory(document, self._salt, self._diagnostics)
        self._raise_errors()
        assert inventory
        return inventory

    def check(self) -> Plan:
        """Find every mistake that shows without the state."""
        return self.make_plan(Snapshot(), Vault(self.options.key_path, "unused", None), Intent())

    def has_mistakes(self) -> bool:
        return self._cluster is None or self._diagnostics.errors > 0

    def plan(self, intent: Intent, *, destroy: bool = False) -> PlanReport:
        vault = self.vault()
        snapshot = load_snapshot(self.database(), self.name, vault)
        return self.report(self.make_plan(snapshot, vault, intent, destroy=destroy))

    def make_plan(
        self, snapshot: Snapshot, vault: Vault, intent: Intent, *, destroy: bool = False
    ) -> Plan:
        """Raises InputError with every mistake."""
        self.learn_secrets(snapshot)
        if destroy:
            blueprint, diagnostics = Blueprint(), Diagnostics()
        else:
            blueprint, diagnostics = self._compile(snapshot, vault), self._diagnostics
        self.masker.add(blueprint.secrets)
        known = {*blueprint.tasks, *(task for task, _ in snapshot.units)}
        forced = set()
        for name in sorted(intent.forced):
            members = {task for task in known if task == name or task.startswith(f"{name}.")}
            forced |= members
            if not members:
                diagnostics.error(f"--force: there is no task '{name}'", None, suggest(name, known))
        plan = make_plan(blueprint, snapshot, Intent(frozenset(forced), intent.collected))
        # A misspelling is found in the text, and again when it is evaluated.
        placed = {str(d.place) for d in diagnostics.sorted() if d.severity == "error"}
        diagnostics.add(*(error for error in plan.errors if str(error.place) not in placed))
        self._raise_errors(diagnostics)
        return plan

    def report(self, plan: Plan) -> PlanReport:
        views = Views(self.database(), self.name, live=False)
        return report(plan, functools.cache(views.shown), self.masker)

    def learn_secrets(self, snapshot: Snapshot) -> None:
        for record in snapshot.units.values():
            self.masker.add(record.spec.secrets)
            for value in record.outputs.values():
                self.masker.add(value.secrets)

    def learn_given_secrets(self) -> None:
        """Those that can be had now, for a command that does not need the parameters."""
        if self._document is not None:
            entries = self._document.get("params", [])
            params = read_params(entries, self._given, self.options.file.parent, Diagnostics())
            self.masker.add(text for value in params.values.values() for text in value.secrets)

    def warn(self, diagnostic: Diagnostic) -> None:
        if diagnostic not in self.warnings:
            self.warnings.append(diagnostic)
            self._on_warning(self.masked(diagnostic))

    def masked(self, diagnostic: Diagnostic) -> Diagnostic:
        """A source line that holds a secret, say as a default, is not quoted."""
        hide, place = self.masker.text, diagnostic.place
        if place and (line := place.source.line(place.line)) and hide(line) != line:
            place = replace(place, source=Source(place.source.name, "", quotable=False))
        return replace(
            diagnostic,
            message=hide(diagnostic.message),
            place=place,
            remedy=hide(diagnostic.remedy),
        )

    def _compile(self, snapshot: Snapshot, vault: Vault) -> Blueprint:
        with self._collecting():
            if self._cluster:
                return compile_cluster(self._cluster, snapshot, vault.digest, self._diagnostics)
        raise InputError.of(self._diagnostics.sorted())

    @functools.cached_property
    def _document(self) -> Fields | None:
        with self._collecting():
            return read_document(self.options.file, self.options.nodes, self._diagnostics)
        return None

    @functools.cached_property
    def _cluster(self) -> Cluster | None:
        if self._document is None:
            return None
        base = self.options.file.parent
        return read_cluster(self._document, base, self._given, self._salt, self._diagnostics)

    @property
    def _given(self) -> Given:
        return Given(self.options.params, self.options.param_files, self.options.env)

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
