"""Makes joint units owed again on a node that has lost their work."""

from collections.abc import Callable

from msgspec.structs import replace

from formup._model.hosts import LOCALHOST
from formup._model.ports import Ledger
from formup._model.records import UnitRecord


def owe_again(
    ledger: Ledger, node: str, is_lost: Callable[[UnitRecord], bool] = lambda record: True
) -> list[str]:
    """Take a node out of the joint units that it has lost, by default all. Return their tasks."""
    lost = []
    for task in ledger.snapshot.joint_nodes():
        record = ledger.snapshot.units[task, LOCALHOST]
        if (joint := record.spec.joint) and node in joint.done and is_lost(record):
            joint = replace(joint, done=tuple(name for name in joint.done if name != node))
            ledger.put_unit(replace(record, spec=replace(record.spec, joint=joint)))
            lost.append(task)
    return lost
