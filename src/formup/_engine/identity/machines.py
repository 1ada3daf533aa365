"""Keeps the state's idea of each machine true, and the machines' claims in step with the state."""

import contextlib
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from formup._engine.identity.losses import forget_since, forget_work_files, latest_attempts
from formup._engine.identity.status import MachineStatus, machine_status, refusal
from formup._engine.joint.losses import owe_again
from formup._engine.removal.shipped import ShippedFiles
from formup._model.contact import ClaimRequest, Contact
from formup._model.errors import NodeError, NoSuchUser, RebuiltError, RefusedError
from formup._model.events import Listener, Notice
from formup._model.ports import Ledger, Transport
from formup._model.records import NodeRecord
from formup._model.work import Node, Shipment


class Operator(Struct, frozen=True):
    """Who is running, as far as the nodes and their records are concerned."""

    by: str = ""  # who they are, and where their state is: it goes into the claims
    ssh_config: str = ""


class Identity:
    """Makes sure that a name leads to the machine that the state knows, and claims that machine.

    Before anything runs on a node, it goes through `greet`, `status_of`, `accept` and `claim`, in
    that order.
    """

    def __init__(
        self, ledger: Ledger, transport: Transport, listener: Listener, operator: Operator
    ) -> None:
        self._ledger = ledger
        self._snapshot = ledger.snapshot
        self._transport = transport
        self._listener = listener
        self._operator = operator
        self.shipped = ShippedFiles(ledger, transport, listener)
        self._latest: dict[str, int] | None = None
        self._audited: set[str] = set()  # their journals have been held against the state
        self._claimed: set[str] = set()
        self._admitted: dict[str, Contact] = {}  # a link gives the same one for as long as it lasts
        # A link's greeting still has the machine id from before an attempt renewed it.
        self._outdated_ids: dict[str, set[str]] = {}

    async def greet(self, node: Node, users: Iterable[str] = ()) -> Contact:
        """Connect, and prove that sudo to each of `users` that exists works. Raises NodeError."""
        others = []
        for user in users:
            with contextlib.suppress(NoSuchUser):
                others.append(await self._transport.greet(node, user))
        contact = await self._transport.greet(node)
        if contact.claim is None:
            # A node that had no claims yet may have run all of its tasks through sudo.
            contact = replace(contact, claim=next((o.claim for o in others if o.claim), None))
        if node.origin and not self._snapshot.is_lent(node):
            # It was made for this node, so any other node's folder has come with its image.
            contact = replace(contact, neighbours={})
        if contact.machine.id in self._outdated_ids.get(node.name, ()):
            known = self._snapshot.nodes[node.name].machine or contact.machine
            contact = replace(contact, machine=replace(contact.machine, id=known.id))
        return contact

    def status_of(self, name: str, contact: Contact) -> MachineStatus:
        """Return how the machine that has answered relates to the one that the state knows."""
        latest = self._expected(name)
        furthest = max(latest, self._furthest(name))
        return machine_status(name, contact, self._snapshot, latest, furthest)

    def is_rerouted(self, node: Node) -> bool:
        """Return whether a node may be sought elsewhere than where its machine was last seen."""
        known = self._snapshot.nodes.get(node.name)
        if not (known and known.machine):
            return False
        is_by_config = known.goes_by_ssh_config and known.ssh_config != self._operator.ssh_config
        return known.node.route != node.route or is_by_config

    def has_new_route(self, node: Node) -> bool:
        """Return whether a node is rerouted for certain.

        An older state does not tell which SSH config it used.
        """
        if not self.is_rerouted(node):
            return False
        known = self._snapshot.nodes[node.name]
        tells_config = known.is_claimed or known.reached is not None
        return tells_config or known.node.route != node.route

    def is_ssh_config_proven(self) -> bool:
        """Return whether this SSH config has led to a machine of the stack, if any needs one."""
        used = {k.ssh_config for k in self._snapshot.nodes.values() if k.goes_by_ssh_config}
        return not used or self._operator.ssh_config in used

    async def reached(self, node: Node, contact: Contact) -> int | None:
        """Return the last attempt that a node knows if it has lost later ones, or else None.

        Raises NodeError.
        """
        known, state = self._snapshot.nodes.get(node.name), self._snapshot.id
        if not (known and known.machine and known.is_claimed) or node.name in self._audited:
            return None
        reached = contact.reached.get(state, 0)
        if known.machine.home != contact.machine.home or reached >= self._expected(node.name):
            return None
        # The login user's journal hears of the others' attempts only afterwards.
        for user in known.users:
            with contextlib.suppress(NoSuchUser):
                other = await self._transport.greet(node, user)
                reached = max(reached, other.reached.get(state, 0))
        return reached if reached < self._expected(node.name) else None

    async def record_losses(self, node: Node, contact: Contact) -> bool:
        """Correct the records for what a known machine has lost. Return whether it has lost any.

        Raises NodeError.
        """
        known = self._snapshot.nodes.get(node.name)
        news = ""
        if (reached := await self.reached(node, contact)) is not None:
            lost = forget_since(self._ledger, node.name, reached)
            news = f"this machine was put back to an earlier time, and has lost {', '.join(lost)}"
        elif known and known.machine and known.machine.home != contact.machine.home:
            lost = forget_work_files(self._ledger, node.name)
            news = "another user logs in now, with another work directory"
            if lost:
                news += f", which lacks the files of {', '.join(lost)}"
        self._audited.add(node.name)
        if known and news:
            self._listener(Notice(node.name, news))
            self._ledger.put("nodes", node.name, replace(known, is_claimed=False))
        return bool(news)

    async def accept(self, node: Node, contact: Contact) -> bool:
        """Store the machine as the node's. Return whether that has cost units their records."""
        has_lost = await self.record_losses(node, contact)
        known = self._snapshot.nodes.get(node.name) or NodeRecord(node)
        reached = contact.reached.get(self._snapshot.id, 0)
        is_told = known.reached is not None and reached <= self._furthest(node.name)
        record = replace(
            known,
            reached=known.reached if is_told else reached,
            node=node.labelled(contact.folder or node.label),
            machine=contact.machine,
            ssh_config=self._operator.ssh_config,
        )
        self._ledger.put("nodes", node.name, record)
        self.shipped.note(node.name, Shipment("", contact.bundle_claims))
        return has_lost

    async def claim(self, node: Node, *, takes_over: bool = False) -> None:
        """Have an accepted node remember this state. Raises NodeError and RefusedError."""
        contact, known = await self._transport.greet(node), self._snapshot.nodes[node.name]
        own = contact.claim
        is_settled = known.is_claimed and own and own.is_written and own.state == self._snapshot.id
        if contact.folder and (takes_over or not (is_settled and contact.is_tidy)):
            # A machine that is there only for this run becomes an image, which nobody may claim.
            ends = any(node.name in each.temporary for each in self._snapshot.discoveries.values())
            attempt = 0 if is_settled and not takes_over else self._expected(node.name)
            request = ClaimRequest(self._snapshot.id, self._operator.by, attempt, takes_over, ends)
            contact = await self._transport.claim(node, request)
            if contact.claim and contact.claim.state not in ("", self._snapshot.id):
                raise RefusedError.of([refusal("foreign", {node.name: contact}, self._snapshot)])
            reached = max(known.reached or 0, attempt)
            self._ledger.put("nodes", node.name, replace(known, is_claimed=True, reached=reached))
        self._claimed.add(node.name)

    async def let_go(self, node: Node) -> None:
        """Remove the shipped files from a node that has left, and end this state's claim on it.

        One that cannot be reached keeps both.
        """
        try:
            contact = await self.greet(node)
            if contact.folder and self.status_of(node.name, contact) == "own":
                self.shipped.note(node.name, Shipment("", contact.bundle_claims))
                await self.shipped.remove(node, needs={})
                request = ClaimRequest(self._snapshot.id, self._operator.by, ends=True)
                await self._transport.claim(node, request)
        except NodeError as error:
            self._listener(Notice(node.name, f"it still counts itself as this stack's: {error}"))
        known = self._snapshot.nodes[node.name]
        self._ledger.put("nodes", node.name, NodeRecord(known.node))
        owe_again(self._ledger, node.name)

    def lent(self) -> list[Node]:
        """Return the machines that providers have lent, and that this state has logged in to."""
        known = self._snapshot.nodes.values()
        return [k.node for k in known if k.machine and self._snapshot.is_lent(k.node)]

    async def let_go_late(self, node: Node) -> None:
        """End this state's claim on a machine that it has given up, and that may be no more."""
        with contextlib.suppress(NodeError):
            claim = (await self._transport.greet(node)).claim
            if claim and claim.state == self._snapshot.id:
                request = ClaimRequest(self._snapshot.id, self._operator.by, ends=True)
                await self._transport.claim(node, request)

    async def admit(self, node: Node, user: str | None) -> str:
        """Make sure of the machine just before an attempt, and return the token of its journal.

        Raises NodeError, since the plan is being carried out and can no longer change.
        """
        if node.kind.is_verified:
            contact = await self.greet(node)
            if contact != self._admitted.get(node.name):
                await self._admit_machine(node, contact)
                self._admitted[node.name] = contact
            if user and user not in self._snapshot.nodes[node.name].users:
                known = self._snapshot.nodes[node.name]
                self._ledger.put("nodes", node.name, replace(known, users=(*known.users, user)))
        contact = await self._transport.greet(node, user)
        self.shipped.note(node.name, Shipment(user or "", contact.bundle_claims))
        return contact.machine.token

    async def _admit_machine(self, node: Node, contact: Contact) -> None:
        """Raise NodeError unless the contact is the node's, and claim it if that is yet to be."""
        found = self.status_of(node.name, contact)
        if found == "foreign":
            raise NodeError("another state has claimed it", "apply again to see the ways on")
        is_new = node.name not in self._claimed
        if found not in ("own", "new") or (is_new and await self.accept(node, contact)):
            remedy = "apply again to set it up as it is now"
            raise RebuiltError("this is not the machine as formup knew it", remedy)
        if is_new:
            await self.claim(node)

    async def is_own(self, node: Node) -> bool:
        """Return whether a name leads to the machine that the state knows. Raises NodeError."""
        return self.status_of(node.name, await self.greet(node)) == "own"

    @property
    def claimed(self) -> frozenset[str]:
        """The nodes that this run has reached in order to work on them."""
        return frozenset(self._claimed)

    def renewed(self, name: str, machine_id: str) -> None:
        """Note that an attempt has given a node a new machine id, and it is the same machine."""
        known = self._snapshot.nodes.get(name)
        if known and known.machine and known.machine.id != machine_id:
            self._outdated_ids.setdefault(name, set()).add(known.machine.id)
            machine = replace(known.machine, id=machine_id)
            self._ledger.put("nodes", name, replace(known, machine=machine))

    def recount(self) -> None:
        """Forget each node's cached attempts. Call it when units have moved or were adopted."""
        self._latest = None

    def _furthest(self, name: str) -> int:
        """Return the last attempt that this state may have written in the node's journal."""
        known = self._snapshot.nodes.get(name)
        seen = known.reached if known else None
        untold = self._ledger.last_pruned_attempt if seen is None else seen
        return max(untold, self._ledger.last_attempt_on(name))

    def _expected(self, name: str) -> int:
        """Return the last attempt that the node's journal must have, if it has lost nothing."""
        if self._latest is None:
            self._latest = latest_attempts(self._snapshot)
        return self._latest.get(name, 0)
