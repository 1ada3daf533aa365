"""What a procedure sees of the stack: that which is applied, and none of the pending changes."""

from collections.abc import Mapping

from formup._clusterfile.placement import Placer
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.tasks import TaskSpec
from formup._expressions.references import may_name_primary
from formup._expressions.views import Absent
from formup._model.diagnostics import Command, Diagnostic, Diagnostics
from formup._model.graph import Results
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown, Value

_APPLY = "apply the stack first, or add '| default(...)'"


class AppliedResults:
    """The stored outputs of one of the stack's tasks, in place of those that a run brings."""

    def __init__(self, task: TaskSpec, snapshot: Snapshot, run: Results) -> None:
        self.is_forecast = run.is_forecast
        self._names = (task.name, *task.formers)
        self._snapshot = snapshot

    def outputs(self, task: str, node: str) -> Mapping[str, Value] | None:
        """Return what a unit has last reported, or None if it has never succeeded."""
        if self._snapshot.call is None:  # The procedure is only checked.
            raise NotYetKnown(f"the outputs of {task}")
        records = (self._snapshot.units.get((name, node)) for name in self._names)
        record = next((each for each in records if each and each.succeeded), None)
        return _Reported(task, node, record.outputs) if record else None


class _Reported(dict[str, Value]):
    """A unit's stored outputs, which may lack one that the file has declared since."""

    def __init__(self, task: str, node: str, outputs: Mapping[str, Value]) -> None:
        super().__init__(outputs)
        self._unit = (task, node)

    def __missing__(self, name: str) -> Value:
        raise Absent(f"task '{self._unit[0]}' has not reported '{name}' on {self._unit[1]}", _APPLY)


def never_reported(task: str, node: str) -> Absent:
    """Return the error for reading the outputs of a unit that the state lacks."""
    return Absent(f"task '{task}' has not run on {node}", _APPLY)


def refuse_pending_primaries(
    cluster: ClusterSpec, placer: Placer, snapshot: Snapshot, diagnostics: Diagnostics
) -> None:
    """Report each primary that a procedure counts on, and that the file has changed."""
    assert cluster.procedure
    primaries = placer.primaries
    tasks = [task for task in cluster.all_tasks() if task.name in cluster.procedure.tasks]
    members = {placer.placements[t.name].scope: placer.placements[t.name].members for t in tasks}
    uses = (use for task in tasks for use in task.references())
    if any(use.root != "primary" and may_name_primary(use) for use in uses):
        members = dict.fromkeys(primaries.chosen, frozenset[str]()) | members
    # A role or a service that is renamed has its primary under its old name.
    strays = {node for scope, node in snapshot.primaries.items() if scope not in primaries.chosen}
    for scope, nodes in members.items():
        chosen, known = primaries.chosen.get(scope), snapshot.primaries.get(scope)
        if known is None and not scope.startswith(("selection", "task ")) and chosen not in strays:
            known = min(strays & nodes, default=None)
        if chosen and known and chosen != known and scope not in primaries.probes:
            message = f"the primary of {scope} is {known}, and the file would make it {chosen}"
            apply = Command("to apply that first", verb="apply")
            diagnostics.add(Diagnostic(message, None, "put the file back", commands=(apply,)))
