"""Turns a task into the work of each of its nodes, sharing what is the same between them."""

import contextlib
from typing import Any, ClassVar

from msgspec.structs import replace

from formup._clusterfile.context import CompileContext
from formup._clusterfile.scope import NOTHING_YET
from formup._clusterfile.shared_works import SharedWorks
from formup._clusterfile.task_cache import TaskCache
from formup._clusterfile.tasks import TaskSpec
from formup._clusterfile.unit_builder import UnitBuilder
from formup._expressions.expression import Expression
from formup._model.blueprint import FetchedPath
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.values import NotYetKnown, Value
from formup._model.work import Work

# With more nodes, the memory for each one's work costs more than resolving it again.
_MOST_KEPT = 200


class Resolver:
    """Resolves the units of one task: called with a node, it returns that node's work.

    It returns None where the task is skipped. Work that is the same on many nodes is made once.
    """

    _flags: ClassVar[dict[str, bool]] = {}  # go among the variables, and tell how to render

    def __init__(self, task: TaskSpec, context: CompileContext) -> None:
        self.task = task
        self.placement = context.placements[task.name]
        self.context = context
        self._cache = TaskCache(task, context)
        roots = self._cache.roots
        self._reads_outputs = "tasks" in roots or not roots.isdisjoint(context.scope.providers)
        # Only their outputs tell whether the watched tasks were skipped.
        self._reads_outputs |= task.action.varies_by_node and bool(self._cache.watch)
        self._members = context.cluster.inventory.members
        self._facts = context.scope.gathered
        # What the caches were filled from: the results, and the number of nodes with facts.
        self._results: Results | None = None
        self._facts_count = 0
        self._variables: dict[str, Any] = {}
        self._uniform_works: dict[str | None, Work] = {}  # by the node's `sudo`
        self._shared = SharedWorks()
        # Work is resolved for the plan and again for the apply.
        self._works: dict[str, Work] = {}
        self._keeps_works = not self._reads_outputs and len(self.placement.nodes) <= _MOST_KEPT
        self._may_share = bool(self.placement.primary) and not (
            task.action.varies_by_node or task.once or self._cache.has_leftovers
        )
        self._is_uniform = self._may_share and not any(map(self._cache.differs, task.expressions()))

    def __call__(self, node: str, results: Results) -> Work | None:
        if node in self._works:
            return self._works[node]
        if node in self.placement.undecided:
            raise NotYetKnown.facts(node)
        if self.task.when and not self.unit(node, results).is_wanted():
            return self._closing(node, results)
        if self._is_uniform:
            self._refresh(results)
            sudo = self._members[node].sudo
            if sudo not in self._uniform_works:
                work = self.unit(node, results).work()
                if work.unknown and not results.is_forecast:
                    return work
                self._uniform_works[sudo] = work
            return self._uniform_works[sudo]
        builder = self.unit(node, results)
        work = self._shared.work(builder) if self._may_share else builder.work()
        if self._keeps_works and not work.unknown:
            self._works[node] = work
        return work

    def is_never_wanted(self, node: str | None) -> bool:
        """Return whether `when` is false whatever other tasks report.

        Mistakes are left to the plan.
        """
        for condition in self._conditions(node):
            with contextlib.suppress(NotYetKnown, InputError):
                if not self.unit(node, NOTHING_YET).holds(condition):
                    return True
        return False

    def fetched(self, node: str) -> list[FetchedPath]:
        """Return the paths on the controller that a node's unit may write.

        While facts have yet to tell whether it runs there are none: the run then plans again.
        """
        builder = self.unit(node, NOTHING_YET)
        try:
            if node in self.placement.undecided or not builder.is_wanted():
                return []
        except NotYetKnown as unknown:
            if unknown.facts_of:
                return []
        except InputError:
            return []  # The plan reports it.
        found = self.task.action.controller_paths(builder)
        return [FetchedPath(path, self.task.name, node, place) for path, place in found]

    def audited(self, node: str, results: Results) -> Work | None:
        """Return the work whose audit would check a node, whether or not it is skipped there."""
        work = self.unit(node, results).work()
        return None if work.unknown else work

    def _opener(self, node: str | None) -> TaskSpec | None:
        """Return an earlier `around` member that has run on the node since this one has.

        Draining is such a member, if this one enables the node again.
        """
        if not (self.task.around and node):
            return None
        units = self.context.snapshot.units
        own = units.get((self.task.name, node))
        for task in self.context.cluster.tasks.values():
            if task is self.task:
                break
            record = units.get((task.name, node))
            is_since = record and record.attempt > (own.succeeded if own else 0)
            if task.around and task.within == self.task.within and is_since:
                return task
        return None

    def _conditions(self, node: str | None) -> list[Expression]:
        """Return the conditions that count on a node.

        A group that has come to be skipped still closes what it has opened on a node.
        """
        opener = self._opener(node) if self.task.when else None
        return [each for each in self.task.when if not (opener and each in opener.when)]

    def _closing(self, node: str, results: Results) -> Work | None:
        """Return the work of a skipped `around` member that must still close what was opened."""
        unit, opener = self.unit(node, results), self._opener(node)
        if opener and all(map(unit.holds, self._conditions(node))):
            return replace(unit.work(), due=f"it runs around {opener.name}")
        return None

    def unit(self, node: str | None, results: Results) -> UnitBuilder:
        """Return a builder for one node's unit, or without a node for what all have in common."""
        return UnitBuilder(self._cache, node or "", self.variables(node, results), results)

    def variables(self, node: str | None, results: Results) -> dict[str, Any]:
        """Return what the task's expressions see on a node."""
        self._refresh(results)
        scope, variables = self.context.scope, dict(self._variables)
        if self._reads_outputs:
            variables["tasks"] = scope.tasks(results, node, self._cache.find_task)
        if node:
            variables["node"] = scope.node(node)
        return variables

    def _refresh(self, results: Results) -> None:
        """Drop what is cached, where other outputs or more facts may have changed it."""
        if results is self._results and len(self._facts) == self._facts_count:
            return
        scope, is_lasting = self.context.scope, results is self._results or not self._reads_outputs
        self._results, self._facts_count = results, len(self._facts)
        self._cache.values = {
            e: v for e, v in self._cache.values.items() if is_lasting and isinstance(v, Value)
        }
        self._uniform_works = {
            k: work for k, work in self._uniform_works.items() if is_lasting and not work.unknown
        }
        self._shared = self._shared if is_lasting else SharedWorks()
        self._variables = scope.shared(self.task.service) | scope.varying(results) | self._flags
        if self.placement.primary:
            self._variables["primary"] = scope.node(self.placement.primary)
