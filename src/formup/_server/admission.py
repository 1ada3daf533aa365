"""Keeps a credential with the first machine that uses it.

formup's agent names each boot of its machine, and sends those names with each poll. A machine that
lacks the holder's is another. One that has it and a later one is the holder after a reboot, or else
a clone of its disk. The two differ only in that the holder of a clone's credential polls on, so the
claimant waits until the holder has either polled again or been silent for long enough.

A machine that names no boot is known by its source address, and a new one waits likewise.
"""

import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.requests import Request

from formup._model.diagnostics import Command
from formup._server.http import HttpError, unauthorized
from formup._server.state import ServerState
from formup._state.access import Kind
from formup._state.agents import Agents, Binding, Clash, Holder

STORE_SECONDS = 30.0
# An agent polls again within 4 s, whatever has gone wrong, and os-collect-config within 30 s.
SILENCE: dict[Kind, float] = {"agent": 8.0, "collector": 120.0}
_CLASHES_KEPT = 20
_CLASH_RENEWED_SECONDS = 600.0

_Word = Annotated[str, Meta(pattern=r"\A[ -~]{0,255}\Z")]


class Claimant(Struct, frozen=True):
    """The machine that a request comes from, as far as the request tells."""

    address: str = ""
    port: int = 0
    hostname: _Word = ""
    # Oldest first. An empty name stands for the time before its agent named any.
    boots: Annotated[tuple[_Word, ...], Meta(min_length=1)] = ("",)
    ids: Annotated[dict[_Word, _Word], Meta(max_length=8)] = {}

    @classmethod
    def of(cls, request: Request) -> "Claimant":
        """Read a request's source, and what formup's agent says of its machine."""
        try:
            told = msgspec.json.decode(request.headers.get("x-formup-machine", "{}"), type=cls)
        except msgspec.DecodeError:
            raise HttpError(400, "the header X-Formup-Machine is not what an agent sends") from None
        address, port = request.client or ("", 0)
        return replace(told, address=address, port=port)

    @property
    def as_holder(self) -> Holder:
        """What is stored of it once the credential is its."""
        return Holder(self.address, self.hostname, self.boots[-1], self.ids)


class Undecided(HttpError):
    """It is not yet known whether a claimant is the credential's machine. It is to ask again."""

    def __init__(self, node: str) -> None:
        super().__init__(503, f"waiting to see whether another machine still polls as {node}")
        self.node = node


class _Use(Struct):
    """What this server has seen of one credential."""

    nonce: str
    heard: float  # when the holder was last known to be there
    polled: float = 0.0  # when it last began a poll
    source: tuple[str, int] | None = None  # of that poll
    waiting: dict[object, float] = {}  # when each undecided claimant last asked


class Admission:
    """Decides which polls count as a node's, and stores when they came."""

    def __init__(self, state: ServerState, clock: Callable[[], float] = time.monotonic) -> None:
        self._access = state.access
        self._signals = state.signals
        self._agents = Agents(state.database)
        self._clock = clock
        self._started = clock()
        self._uses: dict[str, _Use] = {}
        self._unstored: dict[tuple[str, str], float] = {}

    def admit(
        self, credential: str, kind: Kind, claimant: Claimant, *, is_polling: bool = False
    ) -> str:
        """Return the node that polls. Raises HttpError, or Undecided if it is to ask again.

        `is_polling` tells that an earlier poll is still open, as far as its connection shows.
        """
        # Read first: if the credential is valid after that, then this binding is its own.
        nonce, binding = self._agents.binding(credential.rpartition("~")[0])
        if not (node := self._access.node_of(credential, kind)):
            raise unauthorized()
        if node not in self._uses or self._uses[node].nonce != nonce:
            self._uses[node] = _Use(nonce, self._started)
        use = self._uses[node]
        if binding.holder and not _is_holder(claimant, binding, use, is_polling):
            # os-collect-config does not poll while it runs a config.
            if is_polling or (kind == "collector" and self._signals.is_at_work(node)):
                use.heard = self._clock()
            if _is_stranger(claimant, binding) or not self._outlasts(node, claimant, kind):
                raise self._refusal(node, kind, binding, claimant)
            use.waiting.clear()
        if binding.holder != claimant.as_holder:
            self._agents.bind(node, nonce, replace(binding, holder=claimant.as_holder))
        if binding.holder is None:
            self._agents.note_polls({(node, nonce): time.time()})
        use.heard = use.polled = self._clock()
        use.source = claimant.address, claimant.port
        self._unstored[node, nonce] = time.time()
        return node

    def note_answer(self, node: str) -> None:
        """Note that a long poll of the holder ends, with the holder still listening."""
        self._uses[node].heard = self._clock()

    def store_polls(self) -> None:
        """Store the times of all polls since the last call. Raises StateError."""
        if self._unstored:
            self._agents.note_polls(self._unstored)
            self._unstored.clear()

    def _outlasts(self, node: str, claimant: Claimant, kind: Kind) -> bool:
        """Return whether the holder has gone, or polls on beside the claimant. Raises Undecided."""
        use, now, silence = self._uses[node], self._clock(), SILENCE[kind]
        use.waiting = {key: asked for key, asked in use.waiting.items() if now - asked < silence}
        # Behind one address, only their connections tell two agents apart that name no boot.
        shares_address = use.source is not None and use.source[0] == claimant.address
        key = claimant.boots[-1] or (claimant.address, claimant.port if shares_address else 0)
        if key in use.waiting and use.polled > use.waiting[key]:
            return False
        if now - use.heard >= silence:
            return True
        use.waiting[key] = now
        raise Undecided(node)

    def _refusal(self, node: str, kind: Kind, binding: Binding, claimant: Claimant) -> HttpError:
        """Store a clash, unless it is known, and return the error for it."""
        assert binding.holder
        clash = Clash(claimant.address, claimant.hostname, time.time())
        others = [each for each in binding.clashes if each.machine != clash.machine]
        # However many machines keep trying, they cost few writes.
        is_crowded = len(others) >= _CLASHES_KEPT
        due = binding.clashes[:1] if is_crowded else set(binding.clashes).difference(others)
        if all(clash.last_poll - each.last_poll > _CLASH_RENEWED_SECONDS for each in due):
            clashes = (*others, clash)[-_CLASHES_KEPT:]
            self._agents.bind(node, self._uses[node].nonce, replace(binding, clashes=clashes))
        option = ("--collector",) if kind == "collector" else ()
        ways = (
            Command("for this machine as a node of its own", (*option, "NAME"), "enroll"),
            Command(f"if it is {node} now, as after a rebuild", (*option, node), "enroll"),
        )
        message = (
            f"this credential of {node} belongs to the machine and the user that used it first,"
            f" {binding.holder.machine}. Have the operator make a new one"
        )
        return HttpError(409, "\n  ".join([message, *map(str, ways)]))


def _is_holder(claimant: Claimant, binding: Binding, use: _Use, is_polling: bool) -> bool:
    """Return whether there is no doubt that a claimant is the holder."""
    holder = binding.holder
    assert holder
    if claimant.boots[-1] or holder.boot:
        return claimant.boots[-1] == holder.boot
    if claimant.address != holder.address:
        return False
    is_contested = is_polling or any(
        each.address == holder.address and not each.hostname for each in binding.clashes
    )
    return not is_contested or use.source in (None, (claimant.address, claimant.port))


def _is_stranger(claimant: Claimant, binding: Binding) -> bool:
    """Return whether there is no doubt that a claimant is another machine than the holder."""
    holder = binding.holder
    assert holder
    if holder.boot not in claimant.boots:
        return True
    if holder.boot:
        return any(holder.ids.get(kind, own) != own for kind, own in claimant.ids.items())
    refused = {each.address for each in binding.clashes if not each.hostname}
    return claimant.address in refused - {holder.address}
