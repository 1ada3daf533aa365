"""Describes a plan for users: its units in order, each with its reason and its masked changes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.decide import NEW, Decision
from formup._engine.plan import Plan
from formup._engine.removal.endings import Ending
from formup._engine.removal.replacements import retired, successor
from formup._model.graph import UnitKey
from formup._model.hosts import provider_at
from formup._model.masking import Masker
from formup._model.names import natural
from formup._model.records import Snapshot, UnitRecord
from formup._model.secrecy import with_evident_secrets
from formup._model.values import Value
from formup._model.work import Action
from formup._reports.differences import Difference, difference


class PlannedUnit(Struct, frozen=True, omit_defaults=True):
    """One task on one node that a plan would act on, and why.

    A unit that is renamed and also has work is listed twice: as a `move`, and with that work.
    """

    task: str
    node: str
    action: Action | Literal["maybe", "move"]
    reason: str
    changes: tuple[Difference, ...] = ()
    teardown: str = ""  # the script that a `delete` runs
    at: tuple[str, ...] = ()  # the hosts that are to do its work, if it has `at`
    nodes: tuple[str, ...] = ()  # those that it runs for together, if its node is `(localhost)`


class PlanReport(Struct, frozen=True, omit_defaults=True):
    """A plan as users see it: the units that would run, in order, and a count of the others."""

    units: list[PlannedUnit]
    unchanged: int
    kept: list[str] = []  # the options that were left out, and hold all the same
    endings: list[Ending] = []  # those that have no consent
    rotations: list[str] = []  # what it does about the rotations of parameters, in sentences


def unapproved_unit(plan: Plan, approved: Collection[PlannedUnit]) -> UnitKey | None:
    """Return a unit of the plan that is not among the approved, or None.

    A node that a provider makes could not be named beforehand, so any approved unit of the same
    task covers it.
    """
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


def teardown_text(record: UnitRecord | None, masker: Masker) -> str:
    """Return what a unit's teardown runs, or words for what its action undoes by itself."""
    if not (record and record.spec.teardown) or provider_at(record.node):
        return ""
    job = record.spec.teardown.job
    calls = [call for step in job.args.get("steps", ()) for call in step["calls"]]
    lines = []
    for hook, args in [(call["hook"], call["args"]) for call in calls] or [(job.hook, job.args)]:
        text = args.get("script") or args.get("text")
        lines += [text.rstrip("\n")] if text else []
        if hook != "script" and not args.get("text"):
            lines.append(f"(the action '{hook}' undoes its work)")
    return masker.text(with_evident_secrets(Value.public("\n".join(lines))).shown)


def _moves(snapshot: Snapshot) -> list[PlannedUnit]:
    """Return a `move` for each unit whose task or node has been renamed."""
    back = snapshot.move.reversed()
    keys = (*snapshot.units, *(snapshot.open_attempts.keys() - snapshot.units.keys()))

    def reason(task: str, node: str) -> str:
        """Tell the old names."""
        words = [f"was {back.task(task)}"] if task in back.tasks else []
        words += [f"its node was {back.node(node)}"] if node in back.nodes else []
        return ", and ".join(words)

    moved = (key for key in keys if key[0] in back.tasks or key[1] in back.nodes) if back else ()
    return [PlannedUnit(*key, "move", reason(*key)) for key in moved]


def planned_unit(
    key: UnitKey,
    decision: Decision,
    snapshot: Snapshot,
    stored: Callable[[str], str],
    masker: Masker,
) -> PlannedUnit:
    """Return a decision as users see it. `stored` gives the stored text of a digest."""
    if decision is NEW:
        return PlannedUnit(*key, "create", NEW.reason)
    changes = []
    for change in decision.changes:
        old = None if change.old is None else stored(change.old)
        found = difference(change, old, snapshot.units[key].spec, masker)
        # Without the key, two sides that look alike may well be alike.
        if not (snapshot.lacks_key and found.old == found.new):
            changes.append(found)
    teardown, reason = "", decision.reason
    if decision.action == "delete":  # It may be that of a unit which is about to be replaced.
        record = snapshot.units.get(key) or retired(snapshot.units.get(successor(key) or key))
        teardown = teardown_text(record, masker)
    if decision.caution:
        reason = f"{reason}; {masker.text(decision.caution)}"
    action = "maybe" if decision.action == "held" else decision.action
    return PlannedUnit(*key, action, reason, tuple(changes), teardown)


def report(
    plan: Plan, snapshot: Snapshot, stored: Callable[[str], str], masker: Masker, kept: list[str]
) -> PlanReport:
    """Return a plan as users see it. `stored` gives the text that the state keeps for a digest."""
    units = [planned_unit(key, each, snapshot, stored, masker) for key, each in plan.units.items()]
    if plan.at or plan.joint:
        units = [
            replace(unit, at=plan.at.get(key, ()), nodes=plan.joint.get(key, ()))
            for key, unit in zip(plan.units, units, strict=True)
        ]
    moves = _moves(snapshot)
    only_moved = sum((unit.task, unit.node) not in plan.units for unit in moves)
    unchanged = max(0, plan.unchanged - only_moved)
    return PlanReport(_in_order(plan, moves + units), unchanged, kept, plan.endings)


def _in_order(plan: Plan, units: list[PlannedUnit]) -> list[PlannedUnit]:
    """Return units in the order of the run: moves, early teardowns, the tasks, and late teardowns.

    The tasks are in the file's order, and the teardowns as the plan has met them.
    """
    tasks = {**plan.blueprint.tasks, **plan.tasks}
    ranks = _numbered(sorted(tasks, key=lambda name: (tasks[name].step, tasks[name].rank)))
    met = _numbered(dict.fromkeys(map(attrgetter("task"), units)))
    places = _numbered(sorted(set(map(attrgetter("node"), units)), key=natural))
    last = {name for name, task in tasks.items() if task.follows_teardowns}
    cleared_first: Container[str] = plan.blueprint.nodes
    if plan.blueprint.pruning.follows_updates:
        cleared_first = {unit.node for unit in units if unit.action == "create"}

    sections: defaultdict[tuple[int, int], list[PlannedUnit]] = defaultdict(list)
    for (task, action), alike in itertools.groupby(units, attrgetter("task", "action")):
        if action == "move":
            sections[-1, ranks.get(task, len(ranks))] += alike
        elif action == "delete" or task in last:
            for unit in alike:
                sections[0 if unit.node in cleared_first else 2, met[task]].append(unit)
        else:
            sections[1, ranks.get(task, len(ranks) + met[task])] += alike
    in_order: list[PlannedUnit] = []
    for section in sorted(sections):
        in_order += sorted(sections[section], key=lambda unit: places[unit.node])
    return in_order


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}
