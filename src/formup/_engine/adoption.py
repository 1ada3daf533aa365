"""Takes over what already runs: finds out which units are done, and changes nothing but claims."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.concurrency import together
from formup._engine.decide import Intent, decide
from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.known_files import as_guest, for_adoption
from formup._engine.dispatch.queries import impatient
from formup._engine.elsewhere.hosts import on_behalf_of
from formup._engine.elsewhere.progress import assumed
from formup._engine.joint.remote import NodeCommands
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.walk import Walk
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.graph import Expansion, Unit, UnitKey
from formup._model.hosts import departed
from formup._model.records import Spec, UnitRecord
from formup._model.values import NotYetKnown
from formup._model.work import IDLE, Fingerprint, Job, Outcome, Work


class AdoptedUnit(Struct, frozen=True):
    """A unit that is `done` from now on, or is `left` for an apply, with the reason."""

    task: str
    node: str
    status: Literal["done", "left"]
    reason: str


class Assumptions(Struct, frozen=True):
    """What the operator vouches for, with `--assume` and `--output`."""

    assumed: frozenset[str] = frozenset()  # tasks
    outputs: Mapping[str, Mapping[str, str]] = {}  # by task


class Examination:
    """Finds out which units of a plan are done already. Nothing is stored before `store`.

    It goes through the graph in order, since a unit's work may hold an earlier one's outputs.
    """

    def __init__(
        self,
        plan: Plan,
        assumptions: Assumptions,
        attempts: Attempts,
        void: Collection[str],
        stale: Collection[str],
    ) -> None:
        """Neither the records of the `void` nodes count, nor those of the `stale` ones.

        The first tell of other machines, and the second lack what another state has done there.
        """
        self._plan = plan
        self._assumptions = assumptions
        self._attempts = attempts
        stored = attempts.ledger.snapshot
        units = {k: r for k, r in stored.units.items() if k[1] not in void or r.spec.once}
        self._stale = {
            key: units.pop(key)
            for key, record in list(units.items())
            if key[1] in stale and record.action != "delete" and not record.spec.once
        }
        # Nothing is stored until the operator has agreed.
        self._snapshot = replace(stored, units=units)
        self._results = StoredResults(self._snapshot, plan.blueprint.graph.idle)
        self._results.pending.update(k for k, r in units.items() if r.status == "unknown")
        self._found: list[tuple[Unit, Work, dict[str, str], str]] = []
        self._seen: set[UnitKey] = set()
        # What is vouched for is the attempt as it started, whatever the file has come to say.
        self._settled = {
            key: assumed(record)
            for key, record in units.items()
            if record.status == "unknown" and self._is_named(record)
            if record.action != "delete" or assumed(record).status == "partial"
        }
        self.units: list[AdoptedUnit] = []

    async def run(self) -> None:
        """Examine every unit, and list the verdicts in `units`.

        Raises NodeError, and InputError for what is assumed and cannot be recorded.
        """
        walk = Walk(self._plan.blueprint.graph.vertices)
        while ready := list(iter(walk.take, None)):
            await together(self._examine(v) for v in ready if isinstance(v, Unit))
            for vertex in ready:
                if not (isinstance(vertex, Expansion) and self._expand(vertex, walk)):
                    walk.done(vertex.key)
        for key, record in self._snapshot.units.items():
            if self._is_settled_teardown(record):
                self.units.append(AdoptedUnit(*key, "done", "its teardown is assumed to have run"))
            elif key in self._settled and self._settled[key].status == "partial":
                self._leave(key, "its last attempt is assumed done, and it has further hosts")
            elif key in self._settled:
                self.units.append(AdoptedUnit(*key, "done", "its last attempt is assumed done"))

    def store(self) -> None:
        """Record the verdicts in the ledger.

        Each adopted unit gets an attempt without a log, so that `status` and `history` show it.
        """
        ledger, masked = self._attempts.ledger, self._attempts.masker.text
        for key in ((unit.task, unit.node) for unit in self.units if unit.status == "left"):
            # It keeps its record, and so its teardown, until it has run again.
            if (stale := self._stale.get(key)) and stale.status == "done":
                ledger.put_unit(replace(stale, status="lost"))
        for record in self._settled.values():
            ledger.put_unit(record)
        for unit, work, outputs, reason in self._found:
            spec, old = Spec.of(work), ledger.snapshot.units.get(unit.key)
            shown = [
                Fingerprint(f.digest, masked(f.shown)) for f in work.known_fingerprints.values()
            ]
            attempt = ledger.begin(unit.key, unit.host, "", "create", work.job, spec, shown, [])
            ledger.finish(attempt, Outcome("done", message=f"adopted: {reason}"))
            record = attempt.record(old, "done", changed=False)
            ledger.put_unit(replace(record, outputs=self._attempts.classify(outputs, spec)))
            ledger.put("unproven", unit.key[0], None)
        for key in [k for k, r in ledger.snapshot.units.items() if self._is_settled_teardown(r)]:
            ledger.drop_unit(key)

    def _is_named(self, record: UnitRecord) -> bool:
        """Return whether `--assume` names a record's task, and the limit covers its node."""
        return record.task in self._assumptions.assumed and self._plan.intent.covers(record.node)

    def _is_settled_teardown(self, record: UnitRecord) -> bool:
        """Return whether a record is that of a teardown which is assumed to have run."""
        is_wanted = record.key in self._seen
        is_in_doubt = record.status == "unknown" and not record.spec.once
        is_open = record.action == "delete" and (is_in_doubt or not is_wanted)
        return is_open and self._is_named(record) and record.key not in self._settled

    def _expand(self, vertex: Expansion, walk: Walk) -> bool:
        """Add an expansion's subgraph to the walk, and return whether that was possible."""
        try:
            walk.expand(vertex, vertex.expand(self._results).vertices)
        except NotYetKnown as unknown:
            self._leave(vertex.placeholder, f"it depends on {unknown.reason}")
            return False
        return True

    async def _examine(self, unit: Unit) -> None:
        """Resolve a unit's work, and judge it unless it is skipped or left out of the command."""
        key, is_assumed = unit.key, unit.key[0] in self._assumptions.assumed
        record = self._snapshot.units.get(key)
        self._seen.add(key)
        # What is vouched for may be a teardown, also one for the machine that the node was before.
        records = filter(None, [record, self._snapshot.units.get((key[0], departed(key[1])))])
        if not self._plan.intent.reaches(unit) or any(map(self._is_settled_teardown, records)):
            return
        if not self._plan.blueprint.expected.isdisjoint(unit.nodes or [unit.host]):
            self._leave(key, "its machine has yet to be made")
            return
        if not all(map(self._plan.intent.covers, unit.nodes)):
            self._leave(key, "the limit has only some of its nodes", is_assumed=is_assumed)
            return
        try:
            work = unit.resolve(unit.host, self._results)
            if work and work.unknown:
                raise work.unknown
        except NotYetKnown as unknown:
            if (is_assumed or not record) and key not in self._settled:
                self._leave(key, f"it depends on {unknown.reason}", is_assumed=is_assumed)
            return
        if work is None:
            self._results.skipped.add(key)
            return
        if record and key in self._settled:
            if self._settled[key].status == "partial":
                return
            if not (work.once or (work.job.outputs and record.spec.has_parts_of(work))):
                return  # It has no outputs to give, so it keeps its place among the attempts.
            del self._settled[key]
        await self._judge(unit, work)

    async def _judge(self, unit: Unit, work: Work) -> None:
        """Take a unit as done if it is assumed, or try to prove it if it has no record."""
        key, is_assumed = unit.key, unit.key[0] in self._assumptions.assumed
        record, given = self._snapshot.units.get(key), self._assumptions.outputs.get(key[0], {})
        decision = decide(unit, work, self._snapshot, Intent())
        if decision is None and not (is_assumed and given):
            return
        if is_assumed:
            self._take(unit, work, {}, "it is assumed to be done")
        elif decision and record and not (given and record.status == "lost"):
            # A check that passes says nothing of a change that has yet to be applied.
            self._leave(key, decision.reason)
        else:
            await self._prove(unit, work)

    async def _prove(self, unit: Unit, work: Work) -> None:
        """Run a unit's audit, and take the unit as done if that passes."""
        if work.audit is None:
            self._leave(unit.key, "it has no check, so nothing shows whether it has run")
            return
        job, attempts = impatient(work.audit), self._attempts
        if work.job.parcels and job.hook == work.job.hook:
            job = replace(job, parcels=work.job.parcels, owner=work.job.owner)
        job = for_adoption(job, work.job, lambda: self._other_jobs(unit))
        node = self._plan.node(unit.host, self._snapshot)
        attempts.masker.add(work.secrets)
        audits = [(node, job)]
        if work.at:
            job = as_guest(job, node.label)
            audits = [
                (self._plan.node(name, self._snapshot), on_behalf_of(node, job, user))
                for name, user in work.at.hosts.items()
            ]
        for node, job in audits:
            outcome = await attempts.ask(node, job, self._remote() if job.nodes else None)
            if outcome.status != "done":
                self._leave(
                    unit.key, f"at {node.name}: {outcome.message}" if work.at else outcome.message
                )
                return
        reported, given = dict(outcome.outputs), self._assumptions.outputs.get(unit.key[0], {})
        unless = job.unless if outcome.is_skipped else ""
        # A missing output fails a whole job, so the scripts are asked for each by itself.
        for name in (n for n in work.job.outputs if (job.check or unless) and n not in given):
            query = replace(job, hook=IDLE, args={}, parcels=(), payloads=(), unless=unless)
            query = replace(query, outputs=(name,))
            answer = await attempts.ask(node, query)
            if answer.status == "done":
                reported |= answer.outputs
        proof = "its check passes" if job.hook == IDLE else "it is as the file says"
        self._take(unit, work, reported, "its 'unless' passes" if unless else proof)

    def _remote(self) -> NodeCommands:
        """Return the way to the nodes for the audit of a joint unit."""
        node_of = functools.partial(self._plan.node, snapshot=self._snapshot)
        return NodeCommands(self._attempts.transport, None, node_of, ())

    def _other_jobs(self, unit: Unit) -> Iterator[Job]:
        """Yield the jobs of the other units on a unit's node, as far as they can be told."""
        for other in self._plan.blueprint.graph.vertices:
            if not isinstance(other, Unit) or other.host != unit.host or other is unit:
                continue
            with contextlib.suppress(NotYetKnown, InputError):
                if work := other.resolve(other.host, self._results):
                    yield work.job

    def _take(self, unit: Unit, work: Work, reported: Mapping[str, str], reason: str) -> None:
        """Take a unit as done, provided that all of its outputs are reported, given or stored."""
        key, old = unit.key, self._snapshot.units.get(unit.key)
        # An attempt whose result was lost may have reported others than the one before it.
        stored = old.outputs if old and old.status != "unknown" else {}
        known = {name: value.data for name, value in stored.items()}
        given = dict(self._assumptions.outputs.get(key[0], {}))
        if given or not known:
            given = self._plan.blueprint.conventions.assumed_outputs(given)
        outputs = {**known, **given, **reported}
        if lacking := [name for name in work.job.outputs if name not in outputs]:
            problem = f"nothing tells its outputs: give --output {key[0]}.{lacking[0]}=VALUE"
            self._leave(key, problem, is_assumed=key[0] in self._assumptions.assumed)
            return
        if unknown := given.keys() - set(work.job.outputs):
            message = f"--output: {key[0]} has no output '{min(unknown)}'"
            raise InputError(message, suggest(min(unknown), work.job.outputs, "leave that out"))
        spec, outputs = Spec.of(work), {name: outputs[name] for name in work.job.outputs}
        self._attempts.masker.add([*work.secrets, *map(outputs.__getitem__, work.secret_outputs)])
        values = self._attempts.classify(outputs, spec)
        self._snapshot.units[key] = UnitRecord(*key, "done", "create", spec, values, 0, 1)
        self._results.pending.discard(key)
        self._found.append((unit, work, outputs, reason))
        self.units.append(AdoptedUnit(*key, "done", reason))

    def _leave(self, key: UnitKey, reason: str, *, is_assumed: bool = False) -> None:
        """Leave a unit for an apply. That is an error if the operator has assumed it."""
        if is_assumed:
            remedy = "a unit is recorded with its outputs, and with those that it reads"
            raise InputError(f"--assume: {key[0]} on {key[1]}: {reason}", remedy)
        self.units.append(AdoptedUnit(*key, "left", reason))
