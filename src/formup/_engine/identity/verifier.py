"""Logs in to nodes before a run changes anything, to see that its plan still holds."""

from collections.abc import Callable, Collection, Iterable, Mapping

from formup._engine.concurrency import together
from formup._engine.dispatch.attempts import Attempts
from formup._engine.identity.abandon import abandon
from formup._engine.identity.machines import Identity
from formup._engine.identity.moves import apply_move
from formup._engine.identity.recognition import Recognised, recognise, suspects
from formup._engine.identity.status import REFUSED, refusal
from formup._model.contact import Contact
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import NodeError, RefusedError
from formup._model.events import Notice
from formup._model.hosts import is_departed
from formup._model.moves import Move
from formup._model.names import fold
from formup._model.work import Node


class NodeVerifier:
    """Finds the machines that were rebuilt, renamed or put back, and corrects the state."""

    def __init__(
        self, attempts: Attempts, may_replace: Callable[[set[str], set[str]], bool]
    ) -> None:
        """`may_replace` is asked before the state lets go of machines that may well live on.

        It gets the nodes that have proved to be other machines, and those that may be.
        """
        self._ledger = attempts.ledger
        self._snapshot = attempts.ledger.snapshot
        self._identity = attempts.identity
        self._listener = attempts.listener
        self._may_replace = may_replace
        self.silent: dict[str, NodeError] = {}  # they are not dialled a second time
        self.accepted: set[str] = set()

    def leavers(self, listed: Collection[str]) -> set[str]:
        """Return the nodes that have left the file, and whose machines could be in it renamed."""
        return {
            name
            for name, known in self._snapshot.nodes.items()
            if name not in listed and known.machine and not is_departed(name)
            if known.node.transport in ("ssh", "pull") and not known.node.origin
        }

    async def verify(self, wanted: Mapping[str, Iterable[str]], listed: Mapping[str, Node]) -> bool:
        """Log in to the `wanted` nodes, as their sudo users too. Return whether to plan again.

        `listed` has the nodes of the file. Those that do not answer end up in `silent`, and those
        that are as the state now says in `accepted`. Raises RefusedError.
        """
        contacts = await self._greet(wanted, listed)
        self._refuse_any(contacts)
        strangers = self._strangers(contacts, listed)
        asked = [name for name in contacts if name in strangers or name not in listed]
        others = suspects(contacts, asked, self._snapshot)
        others |= self.leavers(listed) if strangers else set()
        met: dict[str, Contact] = {}
        # Where names have shifted, each one that is asked leads to the machine of the next.
        while True:
            unmet = others - contacts.keys() - met.keys()
            if not (more := await self._greet(dict.fromkeys(unmet, ()), listed)):
                break
            met |= more
            shifted = self._strangers(more, listed)
            strangers |= shifted
            others = suspects(more, shifted, self._snapshot)
        found = recognise(contacts | met, strangers, listed, self._snapshot)
        refuse_doubts(found, listed)

        heirs = set(found.moves.values())
        rebuilt = {
            name
            for name, contact in (contacts | {n: met[n] for n in heirs & met.keys()}).items()
            if self._identity.status_of(name, contact) == "rebuilt" and name not in found.moves
        }
        nodes = {name: self._node(name, listed) for name in {*contacts, *rebuilt}}
        replaced = {name for name in rebuilt if self._identity.is_rerouted(nodes[name])}
        doubted = unverified(self._identity, listed, contacts | met) if replaced else set()
        if not self._may_replace(replaced, doubted - found.moves.keys()):
            return False
        has_dropped = self._drop_aliases(found.aliases)
        self._settle(found, rebuilt)
        if found.moves:
            return True

        async def accept(name: str) -> bool:
            try:
                has_lost = await self._identity.accept(nodes[name], contacts[name])
            except NodeError as error:
                self.silent[name] = error
                return False
            self.accepted.add(name)
            return has_lost

        has_lost = await together(map(accept, contacts))
        return has_dropped or bool(rebuilt) or any(has_lost)

    async def elsewhere(self, names: Iterable[str], listed: Mapping[str, Node]) -> list[str]:
        """Return those whose new route leads to another machine, and store nothing."""
        rerouted = [n for n in names if self._identity.is_rerouted(self._node(n, listed))]
        silent = set(self.silent)
        contacts = await self._greet(dict.fromkeys(rerouted, ()), listed)
        for name in self.silent.keys() - silent:
            del self.silent[name]  # It may be restarting, which only its attempt can wait for.
        return [n for n in contacts if self._identity.status_of(n, contacts[n]) != "own"]

    def _drop_aliases(self, aliases: Mapping[str, str]) -> bool:
        """Drop the units of names that leave while their machine stays. Return whether any had.

        A teardown under the name that leaves would undo the work of the name that stays.
        """
        units = self._snapshot.units
        keys = [key for key in units if key[1] in aliases and not units[key].spec.once]
        for old in sorted({node for _, node in keys}):
            message = f"its machine stays, as {aliases[old]}, so nothing is torn down there"
            self._listener(Notice(old, message))
        for key in keys:
            self._ledger.drop_unit(key)
        return bool(keys)

    def _settle(self, found: Recognised, rebuilt: set[str]) -> None:
        """Make the state say what has been found."""
        for name in sorted(rebuilt):
            message = "this is not the machine that formup set up, so nothing counts as done on it"
            self._listener(Notice(name, message))
            abandon(self._ledger, name)
        for old, name in found.moves.items():
            self._listener(Notice(name, f"this is the machine that was {old}"))
            self.silent.pop(old, None)
        if found.moves:
            apply_move(self._ledger, Move(nodes=found.moves))
        if rebuilt or found.moves:
            self._identity.recount()

    async def _greet(
        self, wanted: Mapping[str, Iterable[str]], listed: Mapping[str, Node]
    ) -> dict[str, Contact]:
        """Log in to these nodes at once, and return the contacts of those that answer."""
        contacts = {}

        async def greet(node: Node) -> None:
            try:
                contacts[node.name] = await self._identity.greet(node, wanted[node.name])
            except NodeError as error:
                self.silent[node.name] = error

        nodes = (self._node(name, listed) for name in wanted if name not in self.silent)
        await together(greet(node) for node in nodes if node.kind.is_verified)
        return contacts

    def _refuse_any(self, contacts: Mapping[str, Contact]) -> None:
        """Raise RefusedError if nothing may run on some of these machines."""
        statuses = {name: self._identity.status_of(name, c) for name, c in contacts.items()}
        refusals = []
        for status in REFUSED:
            if refused := {n: contact for n, contact in contacts.items() if statuses[n] == status}:
                refusals.append(refusal(status, refused, self._snapshot))
        if refusals:
            raise RefusedError.of(refusals)

    def _strangers(self, contacts: Mapping[str, Contact], listed: Collection[str]) -> set[str]:
        """Return the nodes of the file on whose machine nothing is known under their name."""
        worked = self._snapshot.nodes_with_units() | {n for _, n in self._snapshot.open_attempts}
        return {
            name
            for name, contact in contacts.items()
            if name in listed
            if name not in worked or self._identity.status_of(name, contact) in ("new", "rebuilt")
        }

    def _node(self, name: str, listed: Mapping[str, Node]) -> Node:
        return listed.get(name) or self._snapshot.node(name)


def unverified(
    identity: Identity, listed: Mapping[str, Node], contacts: Mapping[str, Contact]
) -> set[str]:
    """Return the nodes that have a new route, and are not shown to be the same machine."""
    return {
        name
        for name, node in listed.items()
        if identity.is_rerouted(node)
        if name not in contacts or identity.status_of(name, contacts[name]) == "rebuilt"
    }


def refuse_doubts(found: Recognised, listed: Collection[str]) -> None:
    """Raise RefusedError if two nodes are one machine, or if one may be another renamed."""
    refusals = [
        Diagnostic(
            f"{first} and {fold(others)} are one machine and one login user",
            None,
            "keep one of these in the file, or correct where their names lead",
        )
        for first, others in found.twins.items()
    ]
    for old, name in found.unclear.items():
        if old in listed:
            remedy = f"if it is, take {old} out of the file"
        else:
            remedy = f"if it is, write 'nodes: {{{name}: {{was: {old}}}}}'"
        forget = Command(f"if it is not, and {old} is gone for good", (old,), "forget")
        message = f"{old} does not answer, and {name} has its files: it may be the same machine"
        refusals.append(Diagnostic(message, None, remedy, commands=(forget,)))
    if refusals:
        raise RefusedError.of(refusals)
