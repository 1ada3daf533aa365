"""What the state knows of the nodes' agents: whose a credential is, and when it was last used."""

import time
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from formup._state.database import Database

_CLASH_SHOWN_SECONDS = 24 * 3600


class Holder(Struct, frozen=True, omit_defaults=True):
    """The machine that a credential belongs to. It is stored.

    One that does not tell who it is, such as os-collect-config, has only its `address`.
    """

    address: str
    hostname: str = ""
    boot: str = ""  # the agent's name for the boot in which it last polled
    ids: dict[str, str] = {}  # those that outlast a reboot, by kind

    @property
    def machine(self) -> str:
        """What messages call the machine."""
        return _named(self.hostname, self.address)


class Clash(Struct, frozen=True):
    """A machine that was refused, since the credential that it has used belongs to another.

    It is stored.
    """

    address: str
    hostname: str  # empty if it does not tell
    last_poll: float

    @property
    def machine(self) -> str:
        """What messages call the machine."""
        return _named(self.hostname, self.address)


class Binding(Struct, frozen=True, omit_defaults=True):
    """The machines that have used a credential. It is stored."""

    holder: Holder | None = None
    clashes: tuple[Clash, ...] = ()


class AgentView(Struct, frozen=True):
    """How the agent of a node that pulls stands. A running server stores polls twice a minute."""

    status: Literal["enrolled", "revoked", "not enrolled"]
    kind: Literal["agent", "collector"] | None = None
    last_poll: float | None = None
    address: str = ""  # from which the credential's machine polls
    hostname: str = ""  # of that machine, if it tells
    clashes: tuple[Clash, ...] = ()  # those of the last day

    @property
    def machine(self) -> str:
        """What messages call the machine."""
        return _named(self.hostname, self.address)


class Agents:
    """The bindings and the last polls of a state's credentials. It needs no key.

    A write names the credential by its nonce, so that it never lands on a later enrolment.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def binding(self, node: str) -> tuple[str, Binding]:
        """Return the nonce of a node's credential, or "" if it has none, and its binding."""
        rows = self._database.rows("SELECT nonce, binding FROM enrolments WHERE node = ?", node)
        return (rows[0][0], _decoded(rows[0][1])) if rows else ("", Binding())

    def bind(self, node: str, nonce: str, binding: Binding) -> None:
        """Store the binding of a credential."""
        statement = "UPDATE enrolments SET binding = ? WHERE node = ? AND nonce = ?"
        self._database.write([(statement, (msgspec.json.encode(binding), node, nonce))])

    def note_polls(self, times: Mapping[tuple[str, str], float]) -> None:
        """Store the times of the last polls, by node and nonce, in one transaction."""
        statement = "UPDATE enrolments SET polled = ? WHERE node = ? AND nonce = ?"
        self._database.write((statement, (moment, *key)) for key, moment in times.items())

    def views(self, only: str | None = None) -> dict[str, AgentView]:
        """Return the agent of each node that is enrolled or revoked, or `only` that of one."""
        where, values = ("WHERE node = ?", [only]) if only else ("", [])
        revoked = self._database.rows(f"SELECT node, polled FROM revocations {where}", *values)
        found = {node: AgentView("revoked", last_poll=polled) for node, polled in revoked}
        since = time.time() - _CLASH_SHOWN_SECONDS
        query = f"SELECT node, kind, polled, binding FROM enrolments {where}"
        for node, kind, polled, stored in self._database.rows(query, *values):
            binding = _decoded(stored)
            holder = binding.holder or Holder("")
            clashes = tuple(each for each in binding.clashes if each.last_poll > since)
            found[node] = AgentView(
                "enrolled", kind, polled, holder.address, holder.hostname, clashes
            )
        return found


def _named(hostname: str, address: str) -> str:
    return f"{hostname} at {address}" if hostname else address


def _decoded(stored: bytes | None) -> Binding:
    return msgspec.json.decode(stored, type=Binding) if stored else Binding()
