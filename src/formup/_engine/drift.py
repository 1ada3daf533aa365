"""Compares nodes with what the state says of them."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.concurrency import together
from formup._engine.dispatch.attempts import Attempts
from formup._engine.dispatch.known_files import with_known_files, with_overruled_files
from formup._engine.dispatch.queries import ask, impatient
from formup._engine.elsewhere.hosts import hosts_today, on_behalf_of
from formup._engine.identity.machines import Identity
from formup._engine.identity.status import REFUSED
from formup._engine.joint.remote import NodeCommands
from formup._engine.plan import Plan
from formup._model.contact import Contact
from formup._model.errors import NodeError
from formup._model.graph import UnitKey
from formup._model.hosts import LOCALHOST, is_departed
from formup._model.names import fold, natural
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


class Inspection:
    """One look at the nodes, by the audits that the state has stored. It changes nothing."""

    def __init__(
        self, attempts: Attempts, node_of: Callable[[str], Node], covers: Callable[[str], bool]
    ) -> None:
        """It looks only at the units of the nodes that it `covers`."""
        self._snapshot = attempts.ledger.snapshot
        self._attempts = attempts
        self._identity = attempts.identity
        self._node_of = node_of
        self._covers = covers
        self._result = Drift()
        self._checked: set[UnitKey] = set()

    async def run(self, wanted: Callable[[UnitKey], bool], plan: Plan) -> Drift:
        """Run the audits of the `wanted` units, on all nodes at once.

        Every machine is asked who it is, also one that has nothing to compare. A unit with `at` is
        looked for on the hosts that the `plan` has for it.
        """
        snapshot, result, joint = self._snapshot, self._result, self._snapshot.joint_nodes()
        ranks = {name: (task.step, task.rank) for name, task in snapshot.tasks.items()}
        keys = sorted(filter(wanted, snapshot.units), key=lambda key: ranks.get(key[0], (0, 0)))
        by_node: dict[str, list[UnitRecord]] = {}
        guests: dict[str, list[tuple[UnitKey, Job]]] = {}  # the audits of units with `at`, by host
        joint_records = []
        for record in map(snapshot.units.__getitem__, keys):
            nodes = joint[record.task] if record.spec.joint else [record.node]
            if not any(map(self._covers, nodes)):
                continue
            if problem := _unfinished(record, plan):
                result.drift.append(Finding(*record.key, problem))
            elif record.spec.once or is_departed(record.node):
                continue
            elif record.spec.joint:
                joint_records.append(record)
            elif record.spec.at:
                for host, audit in _audits_elsewhere(record, self._node_of, plan, snapshot):
                    guests.setdefault(host, []).append((record.key, audit))
            else:
                by_node.setdefault(record.node, []).append(record)
        hosts = dict.fromkeys([*by_node, *guests])
        await together(self._inspect(n, by_node.get(n, []), guests.get(n, [])) for n in hosts)
        for record in joint_records:  # One after another, since they may share nodes.
            await self._inspect_joint(record)
        result.checked += len(self._checked)
        result.drift.sort(key=lambda found: (ranks.get(found.task, (0, 0)), natural(found.node)))
        result.disputed = sorted(set(result.disputed), key=natural)
        return result

    async def _inspect(
        self, name: str, records: list[UnitRecord], guests: list[tuple[UnitKey, Job]]
    ) -> None:
        """Look at a host's own units, and at the work that it has done for others."""
        result, missing = self._result, []
        try:
            if name in self._snapshot.nodes and records:
                contact = await self._greet(name)
                missing = await _missing(self._node_of(name), contact, records, self._identity)
            result.drift += missing
            result.checked += len(missing)
            lost = {finding.task for finding in missing}
            records = [r for r in records if r.spec.audit and r.task not in lost]
            audits = with_overruled_files([r.spec.audit for r in records if r.spec.audit])
            for record, audit in zip(records, audits, strict=True):
                job = with_known_files(audit, record.key, self._snapshot)
                await self._compare(record.key, name, job)
            for key, audit in guests:
                await self._compare(key, name, audit, f"at {name}: ")
        except NodeError as error:
            result.unreachable[name] = str(error)

    async def _inspect_joint(self, record: UnitRecord) -> None:
        """Run a joint unit's audit for the machines that are its own still, and report the rest."""
        assert record.spec.joint
        sound = set()

        async def look(name: str) -> None:
            try:
                status = self._identity.status_of(name, await self._greet(name))
            except NodeError as error:
                self._result.unreachable[name] = str(error)
                return
            if status in _PROBLEMS:
                self._result.drift.append(Finding(*record.key, f"{name}: {_PROBLEMS[status]}"))
            else:
                sound.add(name)

        await together(map(look, filter(self._covers, record.spec.joint.done)))
        if sound and (audit := record.spec.audit):
            nodes = {name: user for name, user in audit.nodes.items() if name in sound}
            await self._compare(record.key, LOCALHOST, replace(audit, nodes=nodes))

    async def _greet(self, name: str) -> Contact:
        """Ask a machine who it is, and note if an apply would refuse it. Raises NodeError."""
        contact = await self._identity.greet(self._node_of(name))
        if self._identity.status_of(name, contact) in REFUSED:
            self._result.disputed.append(name)
        return contact

    async def _compare(self, key: UnitKey, host: str, audit: Job, prefix: str = "") -> None:
        transport, masker = self._attempts.transport, self._attempts.masker
        remote = NodeCommands(transport, None, self._node_of, ()) if audit.nodes else None
        node = self._node_of(host)
        outcome, output = await ask(transport, masker, node, impatient(audit), remote=remote)
        self._checked.add(key)
        if outcome.status != "done":
            self._result.drift.append(Finding(*key, prefix + outcome.message, output))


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
    if record.spec.joint and not record.spec.once:
        owed = record.spec.joint.changed.keys() - record.spec.joint.done
        return f"it is still owed on {fold(owed)}" if owed else ""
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
