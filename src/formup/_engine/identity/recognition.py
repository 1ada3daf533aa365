"""Finds the nodes that are one machine under two names. It is pure.

Two logins that are open at once prove it either way. If the old name no longer answers, the token
in its folder has to do, with the machine's id and host name, since clones and hosts that share a
home have that token too.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct

from formup._model.contact import Contact
from formup._model.names import natural
from formup._model.records import Snapshot
from formup._model.work import Machine, Node


class Recognised(Struct):
    """The pairs of names that lead, or may lead, to one machine."""

    moves: dict[str, str] = {}  # the old name of a known machine, with its new one
    twins: dict[str, list[str]] = {}  # a node of the file, with the others on its machine and user
    aliases: dict[str, str] = {}  # has left the file, and its machine stays under that other name
    unclear: dict[str, str] = {}  # does not answer, and may be the machine of that other name


def suspects(
    contacts: Mapping[str, Contact], asked: Collection[str], snapshot: Snapshot
) -> set[str]:
    """Return the known nodes that may be the same machine as one of the `asked`."""
    owners = {known.node.label: name for name, known in snapshot.nodes.items()}
    found = set()
    for name in asked:
        contact = contacts[name]
        for other in filter(None, map(owners.get, (contact.folder, *contact.neighbours))):
            machine = snapshot.nodes[other].machine
            if contact.system and machine and _is_same(machine, contact.machine) is not False:
                found.add(other)
    return found


def recognise(
    contacts: Mapping[str, Contact],
    strangers: Collection[str],
    listed: Collection[str],
    snapshot: Snapshot,
) -> Recognised:
    """Compare contacts with each other and with the state, to find machines under other names.

    `listed` are the nodes of the file, and `strangers` those of them on whose machine nothing is
    known under their name.
    """
    found = Recognised()
    machines = {
        name: known.machine
        for name, known in snapshot.nodes.items()
        if known.machine and not _is_named_for_life(known.node, snapshot)
    }
    present = {n for n in contacts.keys() & machines if _is_at(contacts[n], machines[n])}
    staying: dict[tuple[str, int, str], str] = {}
    leaving: dict[str, list[str]] = {}
    for name in sorted((name for name in contacts if contacts[name].system), key=natural):
        contact = contacts[name]
        if name not in listed:
            leaving.setdefault(contact.system, []).extend([name] if name in present else [])
        elif (first := staying.setdefault(_login(contact), name)) != name:
            found.twins.setdefault(first, []).append(name)

    absent = {machine.token: name for name, machine in machines.items() if name not in present}
    for name in sorted(filter(lambda n: contacts[n].system, strangers), key=natural):
        contact = contacts[name]
        beside = (old for old in leaving.get(contact.system, ()) if old not in found.moves)
        if alive := [old for old in beside if not _are_kept_apart(contacts[old], contact)]:
            found.moves[min(alive, key=lambda old: contacts[old].uid != contact.uid)] = name
        elif old := _absent_owner(name, contact, absent, machines):
            is_free = old not in found.moves and (old not in listed or old in contacts)
            if is_free and _is_same(machines[old], contact.machine):
                found.moves[old] = name
            else:
                found.unclear[old] = name

    for old in (old for names in leaving.values() for old in names if old not in found.moves):
        if other := staying.get(_login(contacts[old])):
            found.aliases[old] = other
    return found


def _is_named_for_life(node: Node, snapshot: Snapshot) -> bool:
    """Return whether a provider has made the machine, and so it never comes under another name."""
    discovery = snapshot.discoveries.get(node.origin.provider) if node.origin else None
    return discovery is not None and not discovery.lends


def _absent_owner(
    name: str, contact: Contact, absent: Mapping[str, str], machines: Mapping[str, Machine]
) -> str | None:
    """Return the node whose token is here, and which does not answer as itself anywhere else."""
    tokens = (contact.machine.token, *(each.token for each in contact.neighbours.values()))
    for old in filter(None, map(absent.get, tokens)):
        if old != name and _is_same(machines[old], contact.machine) is not False:
            return old
    return None


def _login(contact: Contact) -> tuple[str, int, str]:
    return contact.system, contact.uid, contact.machine.home


def _are_kept_apart(first: Contact, second: Contact) -> bool:
    """Return whether one user has two homes, which is by design: say, for two agents."""
    return first.uid == second.uid and first.machine.home != second.machine.home


def _is_at(contact: Contact, known: Machine) -> bool:
    return not contact.machine.replaces(known)


def _is_same(known: Machine, seen: Machine) -> bool | None:
    """Return whether two are one machine, or None if their ids and host names do not tell."""
    if known.id and seen.id and known.id != seen.id:
        return False
    if known.hostname:
        return known.hostname == seen.hostname or None
    return bool(known.id and seen.id) or None
