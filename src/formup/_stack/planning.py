"""A plan as users see it."""

from collections.abc import Callable, Collection
from typing import Literal

from msgspec import Struct

from formup._engine.plan import Plan
from formup._model.graph import Unit, UnitKey
from formup._model.masking import Masker
from formup._model.names import natural
from formup._model.work import Action


class Difference(Struct, frozen=True):
    """Either side is None where the part does not exist. Secrets are masked on both."""

    name: str
    old: str | None
    new: str | None


class PlannedUnit(Struct, frozen=True, omit_defaults=True):
    task: str
    node: str
    action: Action | Literal["maybe"]
    reason: str
    changes: tuple[Difference, ...] = ()


class PlanReport(Struct, frozen=True):
    units: list[PlannedUnit]
    unchanged: int


def beyond(plan: Plan, approved: Collection[PlannedUnit]) -> UnitKey | None:
    """A unit that is not among the approved. A provider's node stands in for any of their nodes."""
    listed = {(unit.task, unit.node) for unit in approved}
    forecast = {unit.task for unit in approved if unit.action != "delete"}
    for key, decision in plan.units.items():
        node = plan.blueprint.nodes.get(key[1])
        is_made = node is not None and (node.origin is not None or not node.address)
        if key not in listed and not (
            is_made and decision.action != "delete" and key[0] in forecast
        ):
            return key
    return None


def report(plan: Plan, stored: Callable[[str], str], masker: Masker) -> PlanReport:
    """`stored` gives the text that the state keeps for a digest."""
    units = [
        PlannedUnit(
            task,
            node,
            "maybe" if decision.action == "held" else decision.action,
            decision.reason,
            tuple(
                Difference(
                    change.name,
                    None if change.old is None else masker.text(stored(change.old)),
                    None if change.new is None else masker.text(change.new.shown),
                )
                for change in decision.changes
            ),
        )
        for (task, node), decision in plan.units.items()
    ]
    # Tasks stand in the order of the run: the file's, with teardowns where they are met.
    tasks = {**plan.blueprint.tasks, **plan.tasks}
    ranks = {
        name: rank
        for rank, name in enumerate(
            sorted(tasks, key=lambda name: (tasks[name].step, tasks[name].rank))
        )
    }
    met = {task: index for index, task in enumerate(dict.fromkeys(unit.task for unit in units))}
    places = {node: natural(node) for node in {unit.node for unit in units}}
    last = {vertex.key for vertex in plan.vertices if isinstance(vertex, Unit) and vertex.last}

    def position(unit: PlannedUnit) -> tuple[object, ...]:
        if unit.action == "delete" or (unit.task, unit.node) in last:
            return (
                0 if unit.node in plan.blueprint.nodes and not plan.blueprint.removes_last else 2,
                met[unit.task],
                places[unit.node],
            )
        return (1, ranks.get(unit.task, len(ranks) + met[unit.task]), places[unit.node])

    return PlanReport(sorted(units, key=position), plan.unchanged)
