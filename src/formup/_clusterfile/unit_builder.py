"""Builds the work of one unit: its job, its fingerprints, its teardown and its audit."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from formup._actions import registry
from formup._actions.base import WatchedTask, WorkBuilder
from formup._clusterfile.context import CompileContext
from formup._clusterfile.tasks import TaskSpec
from formup._clusterfile.variables import TOO_LARGE_REMEDY, variable_mistakes
from formup._expressions.expression import Expression
from formup._expressions.references import VariableUse, split_task
from formup._expressions.views import View
from formup._inventory.nodes import Member
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.records import Snapshot, UnitRecord
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT, evident_secrets, with_evident_secrets
from formup._model.values import MAX_ENVIRONMENT_BYTES, NotYetKnown, Value, fits_a_process
from formup._model.work import (
    IDLE,
    At,
    Fetch,
    FileBundle,
    Fingerprint,
    Job,
    Payload,
    Shipment,
    Teardown,
    Work,
)
from formup._runner.bundles import claim_name

_T = TypeVar("_T")


def _leftovers(record: UnitRecord) -> str:
    """Return what only a unit's stored teardown knows of, such as containers, or nothing."""
    hook = record.spec.teardown.job.hook if record.spec.teardown else None
    return registry.action_class(hook).leftovers if hook in registry.BUILT_IN else ""


def tasks_with_leftovers(snapshot: Snapshot) -> set[str]:
    """Return the tasks that have such things on any node."""
    return {record.task for record in snapshot.units.values() if _leftovers(record)}


class TaskCache:
    """Keeps what the units of one task have in common, so that it is worked out only once."""

    def __init__(self, task: TaskSpec, context: CompileContext) -> None:
        self.task = task
        # A group that has no units of its own waits for nothing.
        self.watch = tuple(context.waits[task.name].watch) if task.name in context.waits else ()
        self.find_task = context.finder.task_finder(task.within)
        self.context = context
        uses = (*task.references(), *(task.per.references if task.per else ()))
        self.roots = {use.root for use in uses}  # the variables that the task reads
        self._differs: dict[Expression, bool] = {}
        # For an expression that is the same on all nodes: its value, or why there is none.
        self.values: dict[Expression, Value | NotYetKnown | InputError] = {}
        variables = (*task.inputs.items(), *task.env.items())
        self.literals = {given: name for name, given in variables if not given.references}
        self._waived = waived = context.scope.evaluator.waived
        scripts = [task.teardown, task.unless, task.check and task.check.script]
        self.secrets = evident_secrets(scripts) - self._waived
        self.listings: dict[str, Fingerprint] = {}  # by the bundle's digest
        self._fingerprints: dict[str, tuple[Value, Fingerprint, frozenset[str]]] = {}
        # Returns a text as a value that knows the private keys and passwords in it.
        self.judged = functools.cache(lambda text: with_evident_secrets(Value.public(text), waived))

    @functools.cached_property
    def watched(self) -> list[tuple[str, TaskSpec]]:
        """The tasks that it watches with their names, in the files' order."""
        tasks, ranks = self.context.cluster.tasks, self.context.ranks
        return [(name, tasks[name]) for name in sorted(set(self.watch), key=ranks.__getitem__)]

    def differs(self, expression: Expression) -> bool:
        """Return whether an expression may give another value on each node. In doubt, it does."""
        if expression.per_node:
            return True
        if expression not in self._differs:
            self._differs[expression] = True  # as an input that reads itself does
            self._differs[expression] = any(map(self._depends_on_node, expression.references))
        return self._differs[expression]

    def _depends_on_node(self, use: VariableUse) -> bool:
        if use.root == "tasks":
            task, rest = split_task(use.path, self.context.finder.finder_for(use, self.task))
            return not (task and rest and rest[0] in ("primary", "nodes"))
        if use.root == "inputs":
            name = use.path[0] if use.path else None
            given = self.task.inputs.get(name) if isinstance(name, str) else None
            return given is None or self.differs(given)
        return use.root == "node"

    def fingerprint(self, name: str, value: Value) -> tuple[Fingerprint, frozenset[str]]:
        """Return a value's fingerprint and its secrets."""
        if name not in self._fingerprints or self._fingerprints[name][0] is not value:
            whole = with_evident_secrets(value, self._waived)
            fingerprint = Fingerprint.of(whole, self.context.digest)
            self._fingerprints[name] = (value, fingerprint, whole.secrets)
        return self._fingerprints[name][1:]


class UnitBuilder(WorkBuilder):
    """Evaluates a task's expressions for one node, and collects the results as its work."""

    nodes: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self, cache: TaskCache, node: str, variables: dict[str, Any], results: Results
    ) -> None:
        self._results = results
        self._cache = cache
        self._task = cache.task
        self._context = cache.context
        self._scope = cache.context.scope
        self._node = node
        self.members = cache.context.placer.primaries.members
        self.digest = cache.context.digest
        self._variables = variables
        if "inputs" in cache.roots:  # The view makes a cycle, which costs a garbage collection.
            variables["inputs"] = View("input", self._task.inputs, self._input)
        self._values: dict[Expression, Value | None] = {}
        self._fingerprints: dict[str, Fingerprint | NotYetKnown] = {}
        self._payloads: list[Payload] = []
        self._paths: list[str] = []
        self._fetches: list[Fetch] = []
        self._bundles: list[FileBundle] = []
        self._withheld: list[str] = []
        self._former: dict[str, Fingerprint | NotYetKnown] = {}  # as an earlier formup had them
        self._secrets = set(cache.secrets)
        self._unknown: NotYetKnown | None = None
        self._errors: list[Diagnostic] = []
        self._has_guessed = False  # it has used a stand-in for an encrypted value
        self._is_unedited = False

    def is_wanted(self) -> bool:
        """Return whether the task's `when` and those of its groups hold."""
        return all(map(self.holds, self._task.when))

    def holds(self, condition: Expression) -> bool:
        """Return whether a condition is true. Raise NotYetKnown if that takes the state's key."""
        value = self.evaluate(condition)
        if UNSEEN_TEXT in value.secrets:
            raise NotYetKnown(NO_KEY.reason)
        return bool(value.data)

    def is_as_applied(self, name: str) -> bool:
        """Compare with the unit's record. One that is unreadable without the key is equal."""
        record, fingerprint = self._record(), self._fingerprints[name]
        if record is None or not isinstance(fingerprint, Fingerprint):
            return False
        is_stored = self._is_unedited or record.spec.has(name, fingerprint)
        return is_stored or UNSEEN_TEXT in record.spec.secrets

    def compare_with_former(self, parts: Mapping[str, Value | FileBundle]) -> bool:
        """Compare with the unit's record, and keep the answer for `work`."""
        former: dict[str, Value | FileBundle | None] = dict(parts)
        for noun, expressions in (("input", self._task.inputs), ("env", self._task.env)):
            former |= {f"{noun} {n}": self.value(e, f"{noun} {n}") for n, e in expressions.items()}
        former |= {"sudo": Value.public(self.user)} if self.user else {}
        known = {
            name: self._cache.fingerprint(name, part)[0]
            if isinstance(part, Value)
            else _listing(part)
            for name, part in former.items()
            if part
        }
        record = self._record()
        self._is_unedited = bool(
            record
            and known.keys() == former.keys() == record.spec.parts.keys()
            and all(map(record.spec.has, known, known.values()))
        )
        return self._is_unedited

    def last_audit(self) -> tuple[dict[str, Any], bool]:
        """Read the unit's record. A new unit has no arguments, and nor has another action's."""
        record = self._record()
        if not (record and record.spec.audit and record.spec.audit.hook == self._task.action.hook):
            return {}, False
        return record.spec.audit.args, record.status == "done"

    @property
    def member(self) -> Member:
        """The unit's node, whose data include its role in each of its services."""
        return self.members[self._node]

    @property
    def task_nodes(self) -> tuple[str, ...]:
        """The nodes that have a unit of the task, or before that is known, all that it is for."""
        name = self._task.name
        return self._context.unit_hosts.get(name) or self._context.placements[name].nodes

    @property
    def is_from_earlier_release(self) -> bool:
        """Read the unit's record, in which every later formup notes what it has shipped."""
        record = self._record()
        return bool(record and not record.spec.shipment)

    @property
    def knows_all(self) -> bool:
        """Whether no value so far has been unknown or faulty."""
        return not (self._unknown or self._errors)

    @property
    def user(self) -> str | None:
        """The user of the task's `sudo`, or else of the node's unless the task has `at`."""
        return self._user_of(self._task)

    def watched(self) -> Iterator[WatchedTask]:
        """Yield the watched tasks on this node. One that may yet turn out skipped is among them."""
        for name, task in self._cache.watched:
            if self._node in self._context.placements[name].members:
                with contextlib.suppress(NotYetKnown):
                    if self._results.outputs(name, self._node) is None:
                        continue
                yield WatchedTask(name, task.label, task.action, self._user_of(task))

    def _user_of(self, task: TaskSpec) -> str | None:
        return (self.member.sudo if task.user is None and not task.at else task.user) or None

    def _record(self) -> UnitRecord | None:
        return self._context.snapshot.units.get((self._task.name, self._node))

    def inputs(self) -> dict[str, Value]:
        """Return the inputs that are known. `work` adds their fingerprints."""
        values = {n: self.value(given, f"input {n}") for n, given in self._task.inputs.items()}
        return {name: value for name, value in values.items() if value}

    def inputs_by_node(self) -> list[str]:
        """Return no names, since the unit has one node."""
        return []

    def work(self) -> Work:
        """Return the unit's work. Raise InputError with all of its mistakes, if it has any."""
        task, action, user = self._task, self._task.action, self.user
        arguments = action.arguments(self)
        env = self._environment()
        if user:
            self.add_fingerprint("sudo", Value.public(user))
        self._refuse_leftovers()
        hosts = self._context.hosts.of[task.name]
        self.refuse(*hosts.mistakes)
        if self._errors and self._has_guessed:
            raise NotYetKnown(NO_KEY.reason)  # The fault may be that of the stand-in.
        if self._errors:
            raise InputError.of(self._errors)
        bare = Job(
            hook=IDLE,
            args={},
            env=env,
            timeout=task.timeout,
            retries=task.retries,
            delay=task.delay,
            user=user,
        )
        job = replace(
            bare,
            hook=action.hook,
            args=arguments,
            outputs=tuple(task.outputs),
            unless=task.unless,
            check=task.check,
            payloads=tuple(self._payloads),
            paths=tuple(self._paths),
            fetches=tuple(self._fetches),
            outlives_boot=action.outlives_boot,
            parcels=tuple(self._bundles),
            owner=task.label if action.ships_bundles else "",
        )
        shipped = claim_name(job.owner) if job.owner else action.shipped_path
        work = Work(
            job=job,
            fingerprints=self._fingerprints,
            unknown=self._unknown,
            at=hosts.work,
            teardown=self._teardown(bare, job.owner, hosts.teardown),
            shipment=Shipment(user or "", (shipped,)) if shipped else None,
            withheld=tuple(self._withheld),
            secrets=frozenset(self._secrets),
            secret_outputs=frozenset(name for name, secret in task.outputs.items() if secret),
            watch=self._cache.watch,
            audit=self._audit(job),
            always=task.always,
            once=task.once,
            idempotent=task.idempotent,
            always_changes=action.always_changes and not task.unless,
            is_unedited=self._is_unedited,
        )
        return replace(work, is_unedited=True) if self._differs_by_upgrade(work) else work

    def _differs_by_upgrade(self, work: Work) -> bool:
        """Return whether the unit is as an earlier formup has run it, with other fingerprints."""
        record = self._record() if self._former else None
        if record is None or record.spec.shipment:
            return False
        return record.spec.has_parts_of(
            replace(work, fingerprints=work.fingerprints | self._former)
        )

    def _environment(self) -> dict[str, str]:
        """Fingerprint the inputs and `env`, and return those that the unit's programs get."""
        task, action = self._task, self._task.action
        has_scripts = action.inputs_are_variables or any((task.unless, task.check, task.teardown))
        has_programs = has_scripts or action.runs_programs
        env = self._exported("input", task.inputs, is_exported=has_scripts)
        env |= self._exported("env", task.env, is_exported=has_programs)
        if not self._errors and not fits_a_process(env):
            largest = max(env, key=lambda name: len(env[name]))
            message = (
                f"the inputs and 'env' of '{task.name}' pass {MAX_ENVIRONMENT_BYTES >> 10:,} KiB,"
                " which is all that a process can be given"
            )
            place = (task.inputs | task.env)[largest].place
            remedy = f"the largest is '{largest}': {TOO_LARGE_REMEDY}"
            self.refuse(Diagnostic(message, place, remedy))
        return env | self._own_variables() if has_programs else env

    def _refuse_leftovers(self) -> None:
        """Refuse to replace a stored teardown that alone knows of something on the node."""
        record = self._record()
        if not (record and record.spec.teardown and _leftovers(record)):
            return
        job = record.spec.teardown.job
        if (job.hook, job.user) != (self._task.action.hook, self.user):
            what = _leftovers(record)
            message = f"this task has {what}, which another action or 'sudo' would leave behind"
            remedy = "give it a new name and no 'was', so that the old one is torn down"
            self.refuse(Diagnostic(message, self._task.place, remedy))

    def _teardown(self, bare: Job, owner: str, elsewhere: At | None) -> Teardown | None:
        """Return the action's built-in teardown, the task's script, or one job for both."""
        task, action = self._task, self._task.action
        script = {"script": task.teardown} if task.teardown else {}
        if removal := action.removal():
            return Teardown(replace(bare, hook=action.hook, args=removal | script, owner=owner))
        if not script:
            return None
        job = replace(bare, hook="script", args=script)
        if elsewhere:
            return Teardown(job, elsewhere=elsewhere)
        if task.at and task.user is None:
            job = replace(job, user=self.member.sudo or None)
        return Teardown(job, "primary" if task.teardown_at else "node")

    def _audit(self, job: Job) -> Job | None:
        """Return the job that looks for drift, with the task's `unless`, dry run and check."""
        action = self._task.action
        comparison = action.comparison(job.args)
        if not (comparison or job.unless or job.check):
            return None
        runs_programs = bool(job.unless or (comparison and action.runs_programs))
        return Job(
            hook=job.hook if comparison else IDLE,
            args=comparison or {},
            env=job.env if job.check or runs_programs else {},
            unless=job.unless,
            check=job.check,
            timeout=job.timeout if runs_programs else None,
            user=job.user,
            paths=job.paths,
            fetches=job.fetches,
        )

    def value(self, expression: Expression, name: str) -> Value | None:
        """Evaluate an expression, and keep the reason for `work` if it is unknown or faulty."""
        try:
            value = self.evaluate(expression)
        except NotYetKnown as unknown:
            self._fingerprints[name] = unknown.with_traceback(None)
            self._unknown = unknown.along_with(self._unknown)
        except InputError as error:
            self._errors += [d for d in error.diagnostics if d not in self._errors]
        else:
            self._has_guessed |= UNSEEN_TEXT in value.secrets
            return value
        return None

    def tracked_value(self, expression: Expression, name: str) -> Value | None:
        """Evaluate an expression, and add its fingerprint if it is known."""
        if value := self.value(expression, name):
            self.add_fingerprint(name, value)
        return value

    def from_state(self, query: Callable[[Snapshot], _T]) -> _T:
        """Return a query's answer, which all tasks of the cluster share."""
        return cast(_T, self._context.from_state(query))

    def add_fingerprint(self, name: str, value: Value) -> None:
        """Add a value's fingerprint, and have its secrets masked in the log."""
        self._fingerprints[name], secrets = self._cache.fingerprint(name, value)
        self._secrets |= secrets

    def add_fingerprints(self, fingerprints: Mapping[str, Fingerprint]) -> None:
        """Add ready fingerprints, and mask the keys and passwords in the text that they show."""
        for name, fingerprint in fingerprints.items():
            value = self._cache.judged(fingerprint.shown)
            self._secrets |= value.secrets
            if value.secrets:
                fingerprint = replace(fingerprint, shown=value.shown, text=value.data)
            self._fingerprints[name] = fingerprint

    def add_secrets(self, secrets: Collection[str]) -> None:
        """Add to the secrets of the work."""
        self._secrets.update(secrets)

    def add_payload(self, payload: Payload) -> None:
        """Add a file to those that are streamed before the job."""
        self._payloads.append(payload)

    def add_fetch(self, fetch: Fetch) -> None:
        """Add a file to those that are fetched after the job."""
        self._fetches.append(fetch)

    def add_path(self, path: str) -> None:
        """Add a path to those that the job manages."""
        self._paths.append(path)

    def add_bundle(self, name: str, bundle: FileBundle) -> None:
        """Add a bundle to the job, with a listing of its files that all nodes share."""
        self.add_listing(name, bundle)
        self.ship(bundle)

    def ship(self, bundle: FileBundle) -> None:
        """Add a bundle to the job."""
        self._bundles.append(bundle)

    def add_listing(self, name: str, bundle: FileBundle) -> None:
        """Add a bundle's listing as a fingerprint."""
        listings = self._cache.listings
        if bundle.digest not in listings:
            listings[bundle.digest] = _listing(bundle)
        self._fingerprints[name] = listings[bundle.digest]

    def add_former(self, name: str, value: Value | FileBundle) -> None:
        """Set a fingerprint aside, to compare the unit's record with."""
        if isinstance(value, FileBundle):
            self._former[name] = Fingerprint(value.digest, "")
        else:
            self._former[name] = self._cache.fingerprint(f"former {name}", value)[0]

    def withhold(self, names: Collection[str], fingerprints: Iterable[str] = ()) -> None:
        """Keep the names for the work, and set their fingerprints and any large files aside."""
        self._withheld += names
        self._payloads = [each for each in self._payloads if each.destination not in names]
        for fingerprint in filter(self._fingerprints.__contains__, fingerprints):
            self._former[fingerprint] = self._fingerprints.pop(fingerprint)

    def refuse(self, *mistakes: Diagnostic) -> None:
        """Keep mistakes for `work` to raise, so that all of them are found in one go."""
        self._errors += mistakes

    def _input(self, name: str) -> Any:
        return self._scope.evaluator.read(lambda: self.evaluate(self._task.inputs[name]))

    def evaluate(self, expression: Expression) -> Value:
        """Return an expression's value, from a cache if it can. Raise NotYetKnown or InputError."""
        value = self._cache.values.get(expression) or self._values.get(expression)
        if isinstance(value, Exception):
            raise value.with_traceback(None)
        if value:
            return value
        if expression in self._values:
            raise InputError("this input depends on itself", "break the loop", expression.place)
        self._values[expression] = None
        try:
            value = self._scope.evaluator.evaluate(expression, self._variables)
        except (NotYetKnown, InputError) as failure:
            # A lack of facts may be cached, since that is dropped when another node has some.
            lacking = failure.facts_of if isinstance(failure, NotYetKnown) else ()
            lacks_facts = any(node not in self._scope.gathered for node in lacking)
            if (self._results.is_forecast or lacks_facts) and not self._cache.differs(expression):
                self._cache.values[expression] = failure
            raise
        finally:
            del self._values[expression]
        if expression in self._cache.literals:
            value = self._scope.named(self._cache.literals[expression], value)
        if self._cache.differs(expression):
            self._values[expression] = value
        else:
            self._cache.values[expression] = value
        return value

    def _exported(
        self, noun: str, expressions: Mapping[str, Expression], *, is_exported: bool
    ) -> dict[str, str]:
        """Fingerprint some values, and return them as environment variables if they are such."""
        env, allows_slips = {}, self._context.diagnostics.allows_slips
        for name, expression in expressions.items():
            value = self.tracked_value(expression, f"{noun} {name}")
            if value and is_exported:
                # The fingerprint's text is shared by all nodes, and a list of members can be long.
                fingerprint, _ = self._cache.fingerprint(f"{noun} {name}", value)
                env[name] = text = fingerprint.text or ""
                place = expression.place
                self._errors += variable_mistakes(name, text, place, allows_slips=allows_slips)
        return env

    def _own_variables(self) -> dict[str, str]:
        """Return the variables that formup sets.

        The engine adds those of the node, so that all nodes can share one job.
        """
        nodes = self.members
        primary = self._context.placements[self._task.name].primary or self._node
        own = {"FORMUP_PRIMARY": primary, "FORMUP_PRIMARY_ADDRESS": nodes[primary].address}
        # What has run once is torn down long after its node may have been forgotten.
        return own | nodes[self._node].node.variables if self._task.once else own


def _listing(bundle: FileBundle) -> Fingerprint:
    """Return a line for each file, so that a plan shows which have changed, and not their text."""
    lines = (
        f"{entry.relative[1:]}{'*' if entry.executable else ''} {entry.content[:12]}\n"
        for entry in bundle.entries
        if entry.kind != "directory"
    )
    return Fingerprint(bundle.digest, "".join(lines))
