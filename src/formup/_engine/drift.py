"""Compares nodes with what the state says of them."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from formup._engine.dispatch.known_files import with_known_files, with_overruled_files
from formup._engine.dispatch.queries import ask, impatient
from formup._engine.identity.machines import Identity
from formup._engine.identity.status import REFUSED
from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.graph import UnitKey
from formup._model.hosts import is_departed
from formup._model.masking import Masker
from formup._model.names import natural
from formup._model.ports import Transport
from formup._model.records import Snapshot, UnitRecord
from formup._model.work import Node

_PROBLEMS = {
    "rebuilt": "the machine was rebuilt",
    "returned": "another machine answers, which has had the stack before",
    "doubtful": "the machine has another id",
    "foreign": "another state has claimed the machine",
    "ahead": "the machine has run work that this copy of the state lacks",
}


class Finding(Struct, frozen=True):
    """A unit that is not as the state says, with what is wrong and what its check has printed."""

    task: str
    node: str
    problem: str
    output: str = ""


class Drift(Struct):
    """What a comparison has found, how many units it has checked, and which nodes it could not."""

    drift: list[Finding] = []
    checked: int = 0
    unreachable: dict[str, str] = {}
    disputed: list[str] = []  # nodes that an apply would refuse, so that it cannot repair them


async def find_drift(
    snapshot: Snapshot,
    transport: Transport,
    identity: Identity,
    masker: Masker,
    node_of: Callable[[str], Node],
    wanted: Callable[[UnitKey], bool],
) -> Drift:
    """Run the stored audits of the `wanted` units, all nodes at once. It changes nothing.

    Every machine is asked who it is, also one that has nothing to compare.
    """
    result = Drift()
    ranks = {name: (task.step, task.rank) for name, task in snapshot.tasks.items()}
    by_node: dict[str, list[UnitRecord]] = {}
    for key in sorted(filter(wanted, snapshot.units), key=lambda key: ranks.get(key[0], (0, 0))):
        record = snapshot.units[key]
        if record.status == "unstarted":
            result.drift.append(Finding(*key, "its members have not all run"))
        elif record.status != "done":
            result.drift.append(Finding(*key, f"its last result is '{record.status}'"))
        elif not (record.spec.once or is_departed(record.node)):
            by_node.setdefault(record.node, []).append(record)

    async def inspect(name: str, records: list[UnitRecord]) -> None:
        try:
            missing = []
            if name in snapshot.nodes:
                contact = await identity.greet(node_of(name))
                missing = await _missing(node_of(name), contact, records, identity)
                if identity.status_of(name, contact) in REFUSED:
                    result.disputed.append(name)
            result.drift += missing
            result.checked += len(missing)
            lost = {finding.task for finding in missing}
            records = [r for r in records if r.spec.audit and r.task not in lost]
            audits = with_overruled_files([r.spec.audit for r in records if r.spec.audit])
            for record, audit in zip(records, audits, strict=True):
                job = impatient(with_known_files(audit, (record.task, name), snapshot))
                outcome, output = await ask(transport, masker, node_of(name), job)
                result.checked += 1
                if outcome.status != "done":
                    result.drift.append(Finding(record.task, name, outcome.message, output))
        except NodeError as error:
            result.unreachable[name] = str(error)

    await asyncio.gather(*(inspect(name, records) for name, records in by_node.items()))
    result.drift.sort(key=lambda found: (ranks.get(found.task, (0, 0)), natural(found.node)))
    result.disputed.sort(key=natural)
    return result


async def _missing(
    node: Node, contact: Contact, records: list[UnitRecord], identity: Identity
) -> list[Finding]:
    """Return the units that the machine which answers cannot have, whatever an audit would say."""
    if problem := _PROBLEMS.get(identity.status_of(node.name, contact)):
        return [Finding(record.task, node.name, problem) for record in records]
    reached = await identity.reached(node, contact)
    problem = "the machine was put back to a time before it ran"
    lost = () if reached is None else (r for r in records if r.attempt > reached)
    return [Finding(record.task, node.name, problem) for record in lost]
