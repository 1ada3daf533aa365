"""Compares nodes with what the state says of them."""

import asyncio
from collections.abc import Callable, Iterator

from msgspec import Struct

from formup._engine.dispatch.known_files import with_known_files, with_overruled_files
from formup._engine.dispatch.queries import ask, impatient
from formup._engine.elsewhere.hosts import hosts_today, on_behalf_of
from formup._engine.identity.machines import Identity
from formup._engine.identity.status import REFUSED
from formup._engine.plan import Plan
from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.graph import UnitKey
from formup._model.hosts import is_departed
from formup._model.masking import Masker
from formup._model.names import fold, natural
from formup._model.ports import Transport
from formup._model.records import Snapshot, UnitRecord
from formup._model.work import Job, Node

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
    plan: Plan,
) -> Drift:
    """Run the stored audits of the `wanted` units, all nodes at once. It changes nothing.

    Every machine is asked who it is, also one that has nothing to compare. A unit with `at` is
    looked for on the hosts that the `plan` has for it.
    """
    result = Drift()
    ranks = {name: (task.step, task.rank) for name, task in snapshot.tasks.items()}
    keys = sorted(filter(wanted, snapshot.units), key=lambda key: ranks.get(key[0], (0, 0)))
    problems = {key: _unfinished(snapshot.units[key], plan) for key in keys}
    result.drift += (Finding(*key, problem) for key, problem in problems.items() if problem)
    done = (snapshot.units[key] for key in keys if not problems[key])
    by_node: dict[str, list[UnitRecord]] = {}
    guests: dict[str, list[tuple[UnitKey, Job]]] = {}  # the audits of units with `at`, by host
    for record in (r for r in done if not (r.spec.once or is_departed(r.node))):
        for host, audit in _audits_elsewhere(record, node_of, plan, snapshot):
            guests.setdefault(host, []).append((record.key, audit))
        if not record.spec.at:
            by_node.setdefault(record.node, []).append(record)
    checked: set[UnitKey] = set()

    async def compare(key: UnitKey, host: str, audit: Job, prefix: str = "") -> None:
        outcome, output = await ask(transport, masker, node_of(host), impatient(audit))
        checked.add(key)
        if outcome.status != "done":
            result.drift.append(Finding(*key, prefix + outcome.message, output))

    async def inspect(name: str, records: list[UnitRecord]) -> None:
        try:
            missing = []
            if name in snapshot.nodes and records:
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
                await compare(record.key, name, with_known_files(audit, record.key, snapshot))
            for key, audit in guests.get(name, ()):
                await compare(key, name, audit, f"at {name}: ")
        except NodeError as error:
            result.unreachable[name] = str(error)

    await asyncio.gather(
        *(inspect(n, by_node.get(n, [])) for n in dict.fromkeys([*by_node, *guests]))
    )
    result.checked += len(checked)
    result.drift.sort(key=lambda found: (ranks.get(found.task, (0, 0)), natural(found.node)))
    result.disputed.sort(key=natural)
    return result


def audited_scopes(snapshot: Snapshot, wanted: Callable[[UnitKey], bool]) -> set[str]:
    """Return the scopes at whose primary the `wanted` units are looked for."""
    specs = (record.spec for key, record in snapshot.units.items() if wanted(key))
    return {spec.at.scope for spec in specs if spec.at and spec.audit and not spec.once}


def _unfinished(record: UnitRecord, plan: Plan) -> str:
    """Return what the state itself says that a unit lacks, or nothing."""
    if record.status == "unstarted":
        return "its members have not all run"
    if record.status != "done":
        return f"its last result is '{record.status}'"
    is_owed = record.spec.progress and plan.at.get(record.key)
    return f"it is still owed on {fold(plan.at[record.key])}" if is_owed else ""


def _audits_elsewhere(
    record: UnitRecord, node_of: Callable[[str], Node], plan: Plan, snapshot: Snapshot
) -> Iterator[tuple[str, Job]]:
    """Yield each host of a unit with `at`, and the audit to run there."""
    if record.spec.at and record.spec.audit:
        for host, user in hosts_today(record.spec.at, plan.blueprint, snapshot).items():
            if host not in plan.intent.without:
                audit = on_behalf_of(node_of(record.node), record.spec.audit, user)
                yield host, with_known_files(audit, record.key, snapshot, guest_of=host)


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
