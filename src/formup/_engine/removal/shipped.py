"""Takes shipped files off the nodes once no task needs them there.

That is no teardown: it needs no consent, no plan lists it, and it fails no run. A node's record
lists what each user may have there, from before it is sent. Whatever on that list no unit's record
accounts for is due, and stays due until a run has removed it.
"""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from hashlib import sha256
from itertools import chain

from msgspec.structs import replace

from formup._engine.concurrency import together
from formup._engine.dispatch.queries import ask
from formup._model.blueprint import Blueprint
from formup._model.errors import NodeError, NoSuchUser
from formup._model.events import Listener, Notice
from formup._model.graph import Unit
from formup._model.masking import Masker
from formup._model.ports import Ledger, Transport
from formup._model.records import Snapshot, UnitRecord
from formup._model.work import Job, Node, Shipment, Work
from formup._runner.bundles import claim_name

# By these fingerprints a tool's unit is known in a record that has no `shipment` yet.
_TOOL_FINGERPRINTS = frozenset({"ansible", "puppet", "salt"})

Needs = Mapping[str, Collection[str | None]]  # for each name, the users who need it; None for any


class ShippedFiles:
    """Keeps the lists of what has been shipped to the nodes, and removes what is due."""

    def __init__(self, ledger: Ledger, transport: Transport, listener: Listener) -> None:
        self._ledger = ledger
        self._snapshot = ledger.snapshot
        self._transport = transport
        self._listener = listener

    def note(self, node: str, shipment: Shipment) -> None:
        """Add to the list of what a node may have."""
        known = self._snapshot.nodes.get(node)
        if known and known.machine and known.node.kind.is_machine:
            listed = known.shipped.get(shipment.user, ())
            if new := set(shipment.names).difference(listed):
                shipped = known.shipped | {shipment.user: (*listed, *sorted(new))}
                self._ledger.put("nodes", node, replace(known, shipped=shipped))

    def note_earlier(self, record: UnitRecord | None, work: Work) -> None:
        """Note what an earlier formup has shipped for a unit, and what of it is other nodes'.

        The latter is no reason to contact the node, and goes when there is another.
        """
        if not (record and work.shipment and (known := self._snapshot.nodes.get(record.node))):
            return
        user, folders = work.shipment.user, tuple(name + "/" for name in work.shipment.names)
        listed = set(known.withheld.get(user, ()))
        # A file may have become the node's own since it was noted.
        names = {name for name in listed if name in work.withheld or not name.startswith(folders)}
        names.update(() if record.spec.shipment else work.withheld)
        if names != listed:
            withheld = known.withheld | {user: tuple(sorted(names))}
            self._ledger.put("nodes", record.node, replace(known, withheld=withheld))
        if not record.spec.shipment:
            self.note(record.node, work.shipment)

    def note_unlisted(self) -> None:
        """List what an earlier formup has shipped, as far as the units' records tell of it."""
        for record in list(self._snapshot.units.values()):
            names = _unlisted_names(record, self._snapshot)
            if names and (user := _user_of(record, self._snapshot)) is not None:
                self.note(record.node, Shipment(user, names))

    async def remove_due(
        self,
        blueprint: Blueprint,
        is_wanted: Callable[[str], bool],
        contacted: Collection[str],
        is_own: Callable[[Node], Awaitable[bool]],
    ) -> None:
        """Remove what is due on the wanted nodes. `is_own` tells if the machine is the same."""
        nodes = self._snapshot.nodes
        names = [n for n, known in nodes.items() if known.shipped or known.withheld]
        busy = {attempt.host for attempt in self._snapshot.open_attempts.values()}
        names = [n for n in names if n in blueprint.nodes and n not in busy and is_wanted(n)]
        needs = _needs(self._snapshot, blueprint) if names else {}

        async def on(name: str) -> None:
            node, needed = blueprint.nodes[name], needs.get(name, {})
            if self._due(name, needed) or (name in contacted and nodes[name].withheld):
                try:
                    if await is_own(node):
                        await self.remove(node, needed)
                except NodeError as error:
                    self._tell_of_failure(name, str(error))

        await together(map(on, names))

    async def remove(self, node: Node, needs: Needs) -> None:
        """Remove all that a node does not need. What fails is told of, and stays listed."""
        due, withheld = self._due(node.name, needs), self._snapshot.nodes[node.name].withheld
        for user in sorted(due.keys() | withheld.keys()):
            names = [*due.get(user, ()), *withheld.get(user, ())]
            try:
                problem = await self._remove_as(user, node, names, needs)
            except NodeError as error:
                problem = "" if isinstance(error, NoSuchUser) else str(error)
            if problem:
                self._tell_of_failure(node.name, problem)
                continue
            known = self._snapshot.nodes[node.name]
            left = tuple(name for name in known.shipped.get(user, ()) if name not in names)
            shipped = {u: each for u, each in (known.shipped | {user: left}).items() if each}
            others = {u: each for u, each in known.withheld.items() if u != user}
            self._ledger.put("nodes", node.name, replace(known, shipped=shipped, withheld=others))

    async def _remove_as(self, user: str, node: Node, names: list[str], needs: Needs) -> str:
        """Remove what no other user needs in the same place. Return the problem, if any."""
        own = (await self._transport.greet(node, user or None)).machine.token
        unneeded = []
        for name in names:
            # All users have one work directory, and sudo to the login user leads to its bundles.
            others = [other for other in needs.get(name, ()) if other != user]
            if not (others and ("/" in name or own in await self._journals(node, others))):
                unneeded.append(name)
        if not unneeded:
            return ""
        job = Job("unship", {"names": unneeded}, user=user or None)
        outcome, _ = await ask(self._transport, Masker(), node, job)
        return "" if outcome.status == "done" else outcome.message or outcome.status

    async def _journals(self, node: Node, users: Iterable[str | None]) -> set[str]:
        tokens = set()
        for user in users:
            with contextlib.suppress(NoSuchUser):
                tokens.add((await self._transport.greet(node, user or None)).machine.token)
        return tokens

    def _due(self, node: str, needs: Needs) -> dict[str, list[str]]:
        """Return the listed names that are not needed, by user."""
        due = {
            user: [name for name in names if {user, None}.isdisjoint(needs.get(name, ()))]
            for user, names in self._snapshot.nodes[node].shipped.items()
        }
        return {user: names for user, names in due.items() if names}

    def _tell_of_failure(self, node: str, problem: str) -> None:
        self._listener(Notice(node, f"it still has files that no task needs: {problem}"))


def _needs(snapshot: Snapshot, blueprint: Blueprint) -> dict[str, dict[str, set[str | None]]]:
    """Return what each node needs."""
    needs: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for record in (*snapshot.units.values(), *snapshot.aside.values()):
        shipment = record.spec.shipment
        # The record of a `once` task outlasts the task.
        if record.spec.once and record.key in snapshot.units and record.task not in blueprint.tasks:
            continue
        for node in (record.node, *(record.spec.at.hosts if record.spec.at else ())):
            for name in shipment.names if shipment else _unlisted_names(record, snapshot):
                needs[node][name].add(shipment.user if shipment else None)
    for vertex in blueprint.graph.vertices:
        # A unit that a new state has yet to adopt may have containers that use its files.
        if isinstance(vertex, Unit) and vertex.key not in snapshot.units:
            task = blueprint.tasks.get(vertex.key[0])
            needs[vertex.host][claim_name((task and task.label) or vertex.key[0])].add(None)
    return needs


def _unlisted_names(record: UnitRecord, snapshot: Snapshot) -> tuple[str, ...]:
    """Return what was shipped for a unit whose record is from before such things were listed."""
    spec = record.spec
    if spec.shipment:
        return ()
    if spec.teardown and spec.teardown.job.owner:
        return (claim_name(spec.teardown.job.owner),)
    if spec.teardown and spec.teardown.job.hook == "hiera" and record.node in snapshot.nodes:
        return (spec.teardown.job.args["directory"],)
    if _TOOL_FINGERPRINTS.isdisjoint(spec.parts):
        return ()
    task = snapshot.tasks.get(record.task)
    return (claim_name((task and task.label) or record.task),)


def _user_of(record: UnitRecord, snapshot: Snapshot) -> str | None:
    """Return whom a unit has run as, or None if the state does not tell.

    A record without any job has only the digest of that user's name.
    """
    if job := _stored_job(record):
        return job.user or ""
    if "sudo" not in record.spec.parts:
        return ""
    known = snapshot.nodes.get(record.node)
    jobs = filter(None, map(_stored_job, snapshot.units.values()))
    for user in chain(known.users if known else (), ["root"], (job.user for job in jobs)):
        if user and sha256(user.encode()).hexdigest().startswith(record.spec.parts["sudo"]):
            return user
    return None


def _stored_job(record: UnitRecord) -> Job | None:
    return record.spec.audit or (record.spec.teardown.job if record.spec.teardown else None)
