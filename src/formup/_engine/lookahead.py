"""Tells, in the middle of a run, what the units that have yet to start will come to."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from formup._engine.decide import Decision, decide
from formup._engine.dispatch.attempts import AttemptRequest
from formup._engine.dispatch.known_files import with_known_files, with_labels
from formup._engine.plan import Plan
from formup._engine.results import StoredResults
from formup._engine.walk import Walk
from formup._model.errors import InputError
from formup._model.graph import Unit, UnitKey
from formup._model.hosts import provider_at
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown
from formup._model.work import PEERS, Job


class Lookahead:
    """Answers from the plan, corrected by what the run has learnt since."""

    def __init__(self, plan: Plan, walk: Walk, results: StoredResults, snapshot: Snapshot) -> None:
        self._plan = plan
        self._walk = walk
        self._results = results
        self._snapshot = snapshot

    def within(self, vertex: Unit) -> Callable[[UnitKey], bool]:
        """Return a test of whether an enclosed unit runs, even if this one does not."""
        resting = [vertex.key, *vertex.around.enclosed] if vertex.around else []

        def is_due(key: UnitKey) -> bool:
            planned = self._foresee(key, self._results.supposing(resting))
            return planned is not None and planned.action != "held"

        return is_due

    def is_due(self, key: UnitKey) -> bool:
        """Return whether a later unit of a node that is entering a rollout is sure to run again."""
        planned = self._foresee(key, self._results)
        return planned is not None and planned.action == "update"

    def informed(self, request: AttemptRequest) -> Job:
        """Return a request's job with what its hook needs to know of its host's other tasks."""
        host = request.host.name
        wanted = functools.partial(self._job_to_come, host)
        in_doubt = functools.partial(self._jobs_in_doubt, host)
        guest_of = host if request.job.visit else None
        job = request.job
        if not self._snapshot.call:  # A procedure's graph does not tell which tasks have left.
            job = with_labels(job, self._plan.blueprint.tasks, self._resources)
        job = with_known_files(job, request.key, self._snapshot, wanted, in_doubt, guest_of)
        if PEERS not in job.args:
            return job
        others = filter(None, map(wanted, self._snapshot.tasks.keys() - {request.key[0]}))
        peers = [other.args for other in others if other.hook == job.hook]
        return replace(job, args=job.args | {PEERS: peers})

    @functools.cached_property
    def _resources(self) -> list[str]:
        """The tasks that stand for the providers' resources."""
        units = (v for v in self._plan.blueprint.graph.vertices if isinstance(v, Unit))
        return [unit.key[0] for unit in units if provider_at(unit.key[1])]

    def _job_to_come(self, node: str, task: str) -> Job | None:
        """Return a task's job on a node, or its stored audit where that is yet to be known."""
        unit, record = self._walk.vertex((task, node)), self._snapshot.units.get((task, node))
        if not isinstance(unit, Unit):
            # A procedure's graph lacks the stack's units, which stay all the same.
            return record.spec.audit if record and self._snapshot.call else None
        if work := unit.known_work(self._results):
            return work.job
        return record.spec.audit if record else None

    def _jobs_in_doubt(self, node: str, task: str) -> Iterator[Job]:
        """Yield what a task manages on a node where it is skipped, or its work is known in part."""
        key, work = (task, node), None
        unit, record = self._walk.vertex(key), self._snapshot.units.get(key)
        if isinstance(unit, Unit):
            with contextlib.suppress(NotYetKnown, InputError):
                work = unit.resolve(unit.host, self._results)
        if work and work.unknown:
            yield work.job
        if key in self._results.skipped and record and record.spec.audit:
            yield record.spec.audit

    def _foresee(self, key: UnitKey, results: StoredResults) -> Decision | None:
        """Return what the plan says of a later unit, with a "maybe" settled where it can be."""
        planned, unit = self._plan.units.get(key), self._walk.vertex(key)
        if planned and planned.action == "maybe" and isinstance(unit, Unit):
            with contextlib.suppress(NotYetKnown, InputError):
                if (work := unit.resolve(unit.host, results)) is None:
                    return None
                is_open = any(map(results.is_pending, work.watched_keys(key[1])))
                decision = decide(unit, work, self._snapshot, self._plan.intent)
                return decision or (planned if is_open else None)
        return planned
