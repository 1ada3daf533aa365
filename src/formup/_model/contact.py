"""What a login finds on a node: which machine it is, and which state has set the stack up there."""

from msgspec import Struct

from formup._model.work import Machine


class Claim(Struct, frozen=True):
    """A node's memory of the state that it belongs to."""

    state: str  # the stack's id in that state, or empty once the claim has ended
    by: str = ""  # who made it and where their state is, for whoever is turned away
    is_written: bool = True  # if not, the journal implies it


class Neighbour(Struct, frozen=True):
    """The folder of another node of a stack with the same name, on this machine or in this home."""

    token: str = ""
    claim: Claim | None = None


class Contact(Struct, frozen=True):
    """A runner's account of where it runs. A node without a runner has only its `machine`.

    Two logins have the same `system` exactly when they are on one running machine. It is empty for
    local nodes and stand-ins, which are different machines by definition.
    """

    machine: Machine
    folder: str = ""  # the name under which the node keeps the stack's files
    system: str = ""
    uid: int = 0
    claim: Claim | None = None
    # By folder. Only a node that is not claimed tells more of them than their names.
    neighbours: dict[str, Neighbour] = {}
    reached: dict[str, int] = {}  # by state: the number of the latest attempt in the journal
    is_tidy: bool = True  # the claim is in all its places, and the node's name leads to its folder
    bundle_claims: tuple[str, ...] = ()  # one for each task that this user keeps file bundles for


class ClaimRequest(Struct, frozen=True):
    """A request that a node remember a claim, or with `ends` that it drop the claim."""

    state: str
    by: str
    attempt: int = 0  # the journal is to count as having reached this one
    takes_over: bool = False  # from another state, whose claim otherwise stands
    ends: bool = False
