"""Marks the units that other work may have undone, so that they run if they are wanted again."""

from collections.abc import Iterable

from msgspec.structs import replace

from formup._engine.joint.losses import owe_again
from formup._model.blueprint import Blueprint
from formup._model.graph import UnitKey
from formup._model.ports import Ledger
from formup._model.records import Lapse


class Lapses:
    """Marks the units that lapse while one blueprint is carried out. `Lapse` lists the causes."""

    def __init__(self, ledger: Ledger, blueprint: Blueprint) -> None:
        self._ledger = ledger
        self._blueprint = blueprint
        self._left: dict[str, list[UnitKey]] = {}  # by node, the units whose tasks have left
        if blueprint.conventions.has_derived_tasks or ledger.snapshot.call:
            return
        for task, node in ledger.snapshot.units:
            if task not in blueprint.tasks and node in blueprint.nodes:
                self._left.setdefault(node, []).append((task, node))

    def of_primaries(self) -> None:
        """Mark what nodes did as the primary, or as one of the others, and are no longer."""
        _mark(self._ledger, self._blueprint.displaced, "primary")

    def of_predecessors(self, node: str) -> None:
        """Mark the tasks that have left, since a new one that starts may be one of them, edited."""
        _mark(self._ledger, self._left.pop(node, ()), "successor")


def undo_members(ledger: Ledger, key: UnitKey) -> None:
    """Mark the members of a group whose teardown has run."""
    group, node = key
    members = ((task, node) for task in ledger.snapshot.tasks if task.startswith(f"{group}."))
    _mark(ledger, members, "group")
    owe_again(ledger, node, lambda record: record.task.startswith(f"{group}."))


def _mark(ledger: Ledger, keys: Iterable[UnitKey], lapse: Lapse) -> None:
    for record in filter(None, map(ledger.snapshot.units.get, keys)):
        if record.spec.lapsed != lapse:
            ledger.put_unit(replace(record, spec=replace(record.spec, lapsed=lapse)))
