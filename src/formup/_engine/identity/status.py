"""How the machine that answers relates to the one that the state knows. It is pure."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from formup._model.contact import Claim, Contact
from formup._model.diagnostics import Command, Diagnostic
from formup._model.names import fold
from formup._model.records import Snapshot

MachineStatus: TypeAlias = Literal[
    "own",
    "new",  # the state knows no machine under this name
    "rebuilt",  # it knows another
    "foreign",  # another state has set the stack up there
    "ahead",  # it has run attempts that this copy of the state has never heard of
    "returned",  # the stack was set up there, and the state has since taken another for the node
    "doubtful",  # it has a new machine id, and may have been rebuilt around its home or not
]
REFUSED: tuple[MachineStatus, ...] = ("foreign", "ahead", "returned", "doubtful")
_ADOPT = Command("to take over what runs there", (), "adopt")


def machine_status(
    name: str, contact: Contact, snapshot: Snapshot, latest: int, known: int
) -> MachineStatus:
    """Return how the machine behind a contact relates to the node of that name.

    The node's journal should have got to the attempt `latest`, and not beyond `known`.
    """
    record = snapshot.nodes.get(name)
    reached = contact.reached.get(snapshot.id, 0)
    if rival(name, contact, snapshot):
        return "foreign"
    # Two copies of a state give out the same numbers, so each node's are compared by themselves.
    if reached > (known if _is_its_journal(name, contact, snapshot) else snapshot.last_attempt):
        return "ahead"
    if not (record and record.machine):
        return "new"
    if not contact.machine.replaces(record.machine):
        return "own"
    if contact.machine.token != record.machine.token:
        # After two nodes have swapped their names, each name leads to the other's folder.
        tokens = (each.machine.token for each in snapshot.nodes.values() if each.machine)
        return "returned" if reached and contact.machine.token not in tokens else "rebuilt"
    # Only its machine id differs, and formup has not seen an attempt change that.
    if record.is_claimed and reached < latest:
        return "own"  # A snapshot has brought the earlier id back.
    is_cut_short = any(r.status == "unknown" for r in snapshot.units.values() if r.node == name)
    return "rebuilt" if record.is_claimed and not is_cut_short else "doubtful"


def _is_its_journal(name: str, contact: Contact, snapshot: Snapshot) -> bool:
    """Return whether the attempts in the journal that has answered were made under this name."""
    record = snapshot.nodes.get(name)
    if record and record.machine:
        return not contact.machine.replaces(record.machine)
    return bool(contact.claim and contact.claim.state) and contact.folder == name


def rival(name: str, contact: Contact, snapshot: Snapshot) -> Claim | None:
    """Return another state's claim on a stack of this name, on the machine that has answered."""
    record, own = snapshot.nodes.get(name), contact.claim
    is_known = bool(record and record.machine and record.machine.token == contact.machine.token)
    if own and own.state:
        is_ours = own.state == snapshot.id or (is_known and not own.is_written)
        return None if is_ours else own
    claims = (each.claim for each in contact.neighbours.values() if each.claim and not is_known)
    return next((claim for claim in claims if claim.state not in ("", snapshot.id)), None)


def refusal(kind: MachineStatus, contacts: Mapping[str, Contact], snapshot: Snapshot) -> Diagnostic:
    """Return why nothing may run on these nodes, which all have that status."""
    nodes = fold(contacts)
    forget = tuple(Command(f"to set {name} up anew", (name,), "forget") for name in contacts)
    if kind == "foreign":
        claims = (rival(name, contact, snapshot) for name, contact in contacts.items())
        return claimed_elsewhere(
            nodes, sorted({claim.by for claim in claims if claim and claim.by})
        )
    if kind == "ahead":
        message = f"this is an old copy of the state: it lacks work that has run on {nodes}"
        remedy = "find the latest state, and name it with --state"
        return Diagnostic(message, None, remedy, commands=(_ADOPT,))
    if kind == "returned":
        message = f"{nodes}: the stack was set up on this machine before another took its place"
        remedy = "see that --nodes and --ssh-config are the right ones"
    else:
        message = f"{nodes}: the machine id has changed, and that may or may not be a rebuild"
        remedy = "look whether the machine still has what the stack put there"
    return Diagnostic(message, None, remedy, commands=(_ADOPT, *forget))


def claimed_elsewhere(where: str, makers: list[str]) -> Diagnostic:
    """Return the refusal to touch what another state has claimed. `makers` tell whose that is."""
    return Diagnostic(
        f"another state has set up a stack of this name on {where}",
        None,
        "if it is this stack, find its state and name it with --state; if it is another, give this"
        " one another 'name' or --name",
        tuple(f"claimed by {maker}" for maker in makers),
        commands=(
            Command("if you have an export of that state", ("FILE",), "state import"),
            Command("if that state is lost, to take over what runs there", (), "adopt"),
            Command("to start over there, and run every task anew", ("--fresh",), "adopt"),
        ),
    )
