"""Turns a task into the work of one node."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._clusterfile.per_node import PerNodeAnalysis
from formup._clusterfile.placement import Placement
from formup._clusterfile.scope import ClusterScope
from formup._clusterfile.tasks import TaskSpec
from formup._clusterfile.variables import TOO_LARGE_REMEDY, variable_mistakes
from formup._expressions.expression import AS_FORMAT_3, Expression
from formup._expressions.views import View
from formup._inventory.nodes import Member
from formup._model.diagnostics import Diagnostic, Place
from formup._model.errors import InputError
from formup._model.graph import Results, UnitKey
from formup._model.records import UnitRecord
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT, evident_secrets, with_evident_secrets
from formup._model.values import MAX_ENVIRONMENT_BYTES, NotYetKnown, Value, fits_a_process
from formup._model.work import Digest, FileBundle, Fingerprint, Job, Payload, Teardown, Work
from formup._source.bundles import listing


class ResolverContext(Struct, frozen=True):
    """What resolving needs beyond the task."""

    scope: ClusterScope
    members: Mapping[str, Member]
    tasks: Mapping[str, TaskSpec]
    placements: Mapping[str, Placement]
    units: Mapping[UnitKey, UnitRecord]
    digest: Digest
    holding: frozenset[str]  # the tasks that have containers somewhere
    allows_slips: bool
    plain_secret_parts: Callable[[], Collection[tuple[str, str]]]  # stored names and digests'


class _NothingYet:
    is_forecast = True

    def outputs(self, task: str, node: str) -> None:
        raise NotYetKnown(f"the outputs of {task}")


NOTHING_YET = _NothingYet()
# With more nodes, the memory for each one's work costs more than resolving it again.
_MOST_KEPT = 200


class Resolver:
    def __init__(
        self,
        task: TaskSpec,
        placement: Placement,
        watch: tuple[str, ...],
        find_task: Callable[[str], str | None],
        surroundings: ResolverContext,
        *,
        renders_formerly: bool = False,
    ) -> None:
        self._renders_formerly = renders_formerly
        self.task = task
        self.placement = placement
        self.watch = watch
        self.surroundings = surroundings
        self._find_task = find_task
        references = (*task.references(), *(task.per.references if task.per else ()))
        roots = {reference.root for reference in references}
        self._reads_outputs = "tasks" in roots or not roots.isdisjoint(surroundings.scope.providers)
        self._reads_outputs |= task.action.is_tool and bool(watch)  # whether those were skipped
        self.reads_inputs = "inputs" in roots
        self.differs = PerNodeAnalysis(task.inputs, find_task).differs
        self._stamp: tuple[Results | None, int] = (None, 0)
        self._variables: dict[str, Any] = {}
        # What is the same on all nodes is worked out once, be it a value or the want of one.
        self.shared: dict[Expression, Value | NotYetKnown | InputError] = {}
        self._alike: dict[str | None, Work] = {}  # by the node's `sudo`
        self._parts: dict[str, tuple[Value, Fingerprint, frozenset[str]]] = {}
        self._texts: dict[str, Value] = {}  # of the parts that come with their digests
        variables = (*task.inputs.items(), *task.env.items())
        self.literals = {given: name for name, given in variables if not given.references}
        scripts = [task.teardown, task.check and task.check.script]
        self.secrets = evident_secrets(scripts) - surroundings.scope.evaluator.waived
        self.listings: dict[str, Fingerprint] = {}  # by the parcel's digest
        # Work is resolved for the plan and again for the apply.
        self._works: dict[str, Work] = {}
        self._keeps_works = not self._reads_outputs and len(placement.nodes) <= _MOST_KEPT
        expressions = (*task.inputs.values(), *task.env.values(), *task.action.expressions)
        self._is_uniform = bool(placement.primary) and not (
            task.action.is_tool
            or task.once
            or task.name in surroundings.holding
            or any(map(self.differs, expressions))
        )

    def __call__(self, node: str, results: Results) -> Work | None:
        if node in self._works:
            return self._works[node]
        if node in self.placement.undecided:
            raise NotYetKnown.facts(node)
        if self.task.when and not self.unit(node, results).is_wanted():
            return self._closing(node, results)
        if self._is_uniform:
            self._follow(results)
            if (sudo := self.surroundings.members[node].sudo) not in self._alike:
                work = self.unit(node, results).work()
                if work.unknown and not results.is_forecast:
                    return work
                self._alike[sudo] = work
            return self._alike[sudo]
        work = self.unit(node, results).work()
        if self._keeps_works and not work.unknown:
            self._works[node] = work
        return work

    def is_never_wanted(self, node: str | None) -> bool:
        """Whether `when` is false whatever other tasks report. Mistakes are left to the plan."""
        for condition in self._conditions(node):
            with contextlib.suppress(NotYetKnown, InputError):
                if not self.unit(node, NOTHING_YET).holds(condition):
                    return True
        return False

    def audit(self, node: str, results: Results) -> Job | None:
        """What would check the node, whether or not the task is skipped there."""
        work = self.unit(node, results).work()
        return None if work.unknown else work.audit

    def _opener(self, node: str | None) -> TaskSpec | None:
        """An earlier `around` member that has run on the node since this one, as draining has."""
        if not (self.task.around and node):
            return None
        units = self.surroundings.units
        own = units.get((self.task.name, node))
        for task in itertools.takewhile(
            lambda t: t is not self.task, self.surroundings.tasks.values()
        ):
            record = units.get((task.name, node))
            is_since = record and record.attempt > (own.succeeded if own else 0)
            if task.around and task.within == self.task.within and is_since:
                return task
        return None

    def _conditions(self, node: str | None) -> list[Expression]:
        """A group that has come to be skipped still closes what it has opened on a node."""
        opener = self._opener(node) if self.task.when else None
        return [each for each in self.task.when if not (opener and each in opener.when)]

    def _closing(self, node: str, results: Results) -> Work | None:
        unit, opener = self.unit(node, results), self._opener(node)
        if opener and all(map(unit.holds, self._conditions(node))):
            return replace(unit.work(), due=f"it runs around {opener.name}")
        return None

    def part(self, name: str, value: Value) -> tuple[Fingerprint, frozenset[str]]:
        """Return it with its secrets. A value that all nodes share is fingerprinted once."""
        if name not in self._parts or self._parts[name][0] is not value:
            whole = with_evident_secrets(value, self.surroundings.scope.evaluator.waived)
            self._parts[name] = (
                value,
                Fingerprint.of(whole, self.surroundings.digest),
                whole.secrets,
            )
        return self._parts[name][1:]

    def judged(self, text: str) -> Value:
        if text not in self._texts:
            waived = self.surroundings.scope.evaluator.waived
            self._texts[text] = with_evident_secrets(Value.public(text), waived)
        return self._texts[text]

    def unit(self, node: str | None, results: Results) -> "UnitBuilder":
        self._follow(results)
        scope, variables = self.surroundings.scope, dict(self._variables)
        if self._reads_outputs:
            variables["tasks"] = scope.tasks(results, node, self._find_task)
        if node:
            variables["node"] = scope.node(node)
        return UnitBuilder(self, node or "", variables, results)

    def _follow(self, results: Results) -> None:
        """Other outputs, or more facts, may change what is shared."""
        scope = self.surroundings.scope
        if results is self._stamp[0] and len(scope.gathered) == self._stamp[1]:
            return
        is_lasting = results is self._stamp[0] or not self._reads_outputs
        self._stamp = (results, len(scope.gathered))
        self.shared = {e: v for e, v in self.shared.items() if is_lasting and isinstance(v, Value)}
        self._alike = {
            k: work for k, work in self._alike.items() if is_lasting and not work.unknown
        }
        self._variables = scope.shared(self.task.service) | scope.provided(results)
        if self._renders_formerly:
            self._variables[AS_FORMAT_3] = True
        if self.placement.primary:
            self._variables["primary"] = scope.node(self.placement.primary)


class UnitBuilder:
    def __init__(
        self, resolver: Resolver, node: str, variables: dict[str, Any], results: Results
    ) -> None:
        self._results = results
        self._resolver = resolver
        self._task = resolver.task
        self._scope = resolver.surroundings.scope
        self._node = node
        self._names = variables
        if resolver.reads_inputs:  # It makes a cycle, which costs a garbage collection.
            variables["inputs"] = View("input", self._task.inputs, self._input)
        self._values: dict[Expression, Value | None] = {}
        self._parts: dict[str, Fingerprint | NotYetKnown] = {}
        self._payloads: list[Payload] = []
        self._parcels: list[FileBundle] = []
        self._secrets = set(resolver.secrets)
        self._unknown: NotYetKnown | None = None
        self._errors: list[Diagnostic] = []
        self._has_guessed = False  # it has used a stand-in for an encrypted value

    def is_wanted(self) -> bool:
        return all(map(self.holds, self._task.when))

    def holds(self, condition: Expression) -> bool:
        value = self.evaluate(condition)
        if UNSEEN_TEXT in value.secrets:
            raise NotYetKnown(NO_KEY.reason)
        return bool(value.data)

    def is_as_applied(self, name: str) -> bool:
        """Whether a part that has been added is, for all that can be told, what the node has."""
        record = self._resolver.surroundings.units.get((self._task.name, self._node))
        part = self._parts[name]
        if record is None or not isinstance(part, Fingerprint):
            return False
        return record.spec.has(name, part) or UNSEEN_TEXT in record.spec.secrets

    @property
    def member(self) -> Member:
        return self.members[self._node]

    @property
    def members(self) -> Mapping[str, Member]:
        return self._resolver.surroundings.members

    @property
    def digest(self) -> Digest:
        return self._resolver.surroundings.digest

    @property
    def knows_all(self) -> bool:
        return not (self._unknown or self._errors)

    def watched(self) -> Iterator[TaskSpec]:
        around = self._resolver.surroundings
        for name, task in around.tasks.items():
            if name in self._resolver.watch and self._node in around.placements[name].members:
                with contextlib.suppress(NotYetKnown):
                    if self._results.outputs(name, self._node) is None:
                        continue
                yield task

    def user_of(self, task: TaskSpec | None = None) -> str | None:
        given = (task or self._task).user
        return (self.member.sudo if given is None else given) or None

    def inputs(self) -> dict[str, Value]:
        values = {n: self.value(given, f"input {n}") for n, given in self._task.inputs.items()}
        return {name: value for name, value in values.items() if value}

    def work(self) -> Work:
        task, action = self._task, self._task.action
        arguments = action.arguments(self)
        has_scripts = action.is_script or bool(task.check or task.teardown)
        env = self._variables("input", task.inputs, has_scripts)
        env |= self._variables("env", task.env, has_scripts or action.is_tool)
        if not self._errors and not fits_a_process(env):
            largest = max(env, key=lambda name: len(env[name]))
            self.refuse(
                f"the inputs and 'env' of '{task.name}' pass {MAX_ENVIRONMENT_BYTES >> 10:,} KiB,"
                " which is all that a process can be given",
                (task.inputs | task.env)[largest].place,
                f"the largest is '{largest}': {TOO_LARGE_REMEDY}",
            )
        user = self.user_of()
        if user:
            self.add_part("sudo", Value.public(user))
        self._keep_hold(user)
        if self._errors and self._has_guessed:
            raise NotYetKnown(NO_KEY.reason)  # The fault may be that of the stand-in.
        if self._errors:
            raise InputError.of(self._errors)
        env |= self._own_variables() if has_scripts or action.is_tool else {}
        bare = Job(
            "idle", {}, env, timeout=task.timeout, retries=task.retries, delay=task.delay, user=user
        )
        job = replace(
            bare,
            hook=action.hook,
            args=arguments,
            outputs=tuple(task.outputs),
            check=task.check,
            payloads=tuple(self._payloads),
            outlives_boot=action.hook == "reboot",
            parcels=tuple(self._parcels),
            owner=task.label if action.is_tool else "",
        )
        return Work(
            job=job,
            fingerprints=self._parts,
            unknown=self._unknown,
            teardown=self._teardown(bare, job.owner),
            secrets=frozenset(self._secrets),
            secret_outputs=frozenset(name for name, secret in task.outputs.items() if secret),
            watch=self._resolver.watch,
            audit=self._audit(job),
            always=task.always,
            once=task.once,
            idempotent=task.idempotent,
            always_changes=action.is_script,
        )

    def _keep_hold(self, user: str | None) -> None:
        """The stored teardown is all that knows of the containers, and is about to be replaced."""
        record = self._resolver.surroundings.units.get((self._task.name, self._node))
        job = record.spec.teardown.job if record and record.spec.teardown else None
        if (
            job
            and job.hook == "containers"
            and (job.hook, job.user) != (self._task.action.hook, user)
        ):
            self.refuse(
                "this task has containers, which another action or 'sudo' would leave behind",
                self._task.place,
                "give it a new name and no 'was', so that the old one is torn down",
            )

    def _teardown(self, bare: Job, owner: str) -> Teardown | None:
        task = self._task
        script = {"script": task.teardown} if task.teardown else {}
        if removal := task.action.removal():
            return Teardown(
                replace(bare, hook=task.action.hook, args=removal | script, owner=owner)
            )
        return (
            Teardown(replace(bare, hook="script", args=script), task.teardown_at)
            if script
            else None
        )

    def _audit(self, job: Job) -> Job | None:
        action = self._task.action
        env = job.env if job.check or action.is_tool else {}
        if comparison := action.comparison(job.args):
            timeout = job.timeout if action.is_tool else None
            return Job(job.hook, comparison, env, check=job.check, timeout=timeout, user=job.user)
        return Job("idle", {}, env, check=job.check, user=job.user) if job.check else None

    def value(self, expression: Expression, part: str) -> Value | None:
        try:
            value = self.evaluate(expression)
        except NotYetKnown as unknown:
            self._parts[part] = unknown.with_traceback(None)
            self._unknown = unknown.along_with(self._unknown)
        except InputError as error:
            self._errors += [d for d in error.diagnostics if d not in self._errors]
        else:
            self._has_guessed |= UNSEEN_TEXT in value.secrets
            return value
        return None

    def is_stored_plain(self, name: str, digest: str) -> bool:
        return (name, digest) in self._resolver.surroundings.plain_secret_parts()

    def add_part(self, name: str, value: Value) -> None:
        self._parts[name], secrets = self._resolver.part(name, value)
        self._secrets |= secrets

    def add_parts(self, parts: dict[str, Fingerprint]) -> None:
        for name, part in parts.items():
            value = self._resolver.judged(part.shown)
            self._secrets |= value.secrets
            hidden = value.secrets and replace(part, shown=value.shown, text=value.data)
            self._parts[name] = hidden or part

    def add_secrets(self, secrets: Collection[str]) -> None:
        self._secrets.update(secrets)

    def add_payloads(self, payloads: Sequence[Payload]) -> None:
        self._payloads += payloads

    def add_parcel(self, name: str, parcel: FileBundle) -> None:
        listings = self._resolver.listings
        if parcel.digest not in listings:
            listings[parcel.digest] = listing(parcel)
        self._parts[name] = listings[parcel.digest]
        self._parcels.append(parcel)

    def refuse(self, message: str, place: Place | None, remedy: str) -> None:
        self._errors.append(Diagnostic(message, place, remedy))

    def _input(self, name: str) -> Any:
        return self._scope.evaluator.read(lambda: self.evaluate(self._task.inputs[name]))

    def evaluate(self, expression: Expression) -> Value:
        value = self._resolver.shared.get(expression) or self._values.get(expression)
        if isinstance(value, Exception):
            raise value.with_traceback(None)
        if value:
            return value
        if expression in self._values:
            raise InputError("this input depends on itself", "break the loop", expression.place)
        self._values[expression] = None
        try:
            value = self._scope.evaluator.evaluate(expression, self._names)
        except (NotYetKnown, InputError) as want:
            # A want of facts is dropped when more are gathered.
            lasts = self._results.is_forecast or (isinstance(want, NotYetKnown) and want.facts_of)
            if lasts and not self._resolver.differs(expression):
                self._resolver.shared[expression] = want
            raise
        finally:
            del self._values[expression]
        if expression in self._resolver.literals:
            value = self._scope.named(self._resolver.literals[expression], value)
        if self._resolver.differs(expression):
            self._values[expression] = value
        else:
            self._resolver.shared[expression] = value
        return value

    def _variables(
        self, noun: str, expressions: Mapping[str, Expression], needed: bool
    ) -> dict[str, str]:
        env = {}
        for name, expression in expressions.items():
            if value := self.value(expression, f"{noun} {name}"):
                self.add_part(f"{noun} {name}", value)
                if needed:
                    # The part's text is shared by all nodes, and a list of members can be long.
                    part, _ = self._resolver.part(f"{noun} {name}", value)
                    env[name] = text = part.text or ""
                    allows = self._resolver.surroundings.allows_slips
                    self._errors += variable_mistakes(
                        name, text, expression.place, allows_slips=allows
                    )
        return env

    def _own_variables(self) -> dict[str, str]:
        """The engine adds those of the node, so that all nodes can share one job."""
        nodes = self.members
        primary = self._resolver.placement.primary or self._node
        own = {"FORMUP_PRIMARY": primary, "FORMUP_PRIMARY_ADDRESS": nodes[primary].address}
        # What has run once is torn down long after its node may have been forgotten.
        return own | nodes[self._node].node.variables if self._task.once else own
