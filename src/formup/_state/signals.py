"""What a run and the server leave for each other: configs for collectors, and signals."""

import time
from typing import Any

import msgspec
from msgspec import Struct

from formup._state.database import Database
from formup._state.vault import Vault

MAX_SIGNALS = 10_000  # to one handle

REPLY_SECONDS = 3600  # how long a delivery waits for its signal, as Heat's own timeout of a stack
# Which deliveries are served: those of open attempts, and those that last. Heat's agent removes the
# containers of a config that is no longer served, so each stays for as long as its unit does.
_IS_CURRENT = """(
    EXISTS (SELECT 1 FROM attempts a WHERE (a.stack, a.attempt) = (d.stack, d.attempt)
            AND a.token = d.token AND a.status IS NULL)
    OR d.lasts = 1 AND EXISTS (SELECT 1 FROM units u
                           WHERE (u.stack, u.task, u.node) = (d.stack, d.task, d.node))
)"""


class Signal(Struct, frozen=True):
    """What somebody has sent to a wait condition's handle."""

    id: str
    status: str
    reason: str
    data: Any


class ReplyRules(Struct, frozen=True):
    """How a collector's reply is to be read.

    It is stored: add fields with defaults, rename none.
    """

    is_silent: bool
    outputs: list[dict[str, Any]]
    earlier: dict[str, Any]


class Delivery(Struct, frozen=True):
    """A config that has been left for a node's os-collect-config, and when that was."""

    since: float
    rules: ReplyRules


class DeliveryStatus(Struct, frozen=True):
    """How far a delivery has got."""

    reply: dict[str, Any] | None
    is_fetched: bool
    can_reply: bool  # false once the credential that fetched it is void, or if the node has none


class SignalStore:
    """The deliveries and signals in a state.

    All are sealed: the server cannot tell what is secret.
    """

    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    def deliver(
        self, stack: str, token: str, document: dict[str, Any], rules: ReplyRules, *, lasts: bool
    ) -> None:
        """Leave a document for the node of a stored attempt to fetch.

        One that `lasts` is served beyond its attempt, and takes the place of its unit's earlier
        one.
        """
        query = "SELECT attempt, task, node FROM attempts WHERE stack = ? AND token = ?"
        ((attempt, task, node),) = self._database.rows(query, stack, token)
        row = (token, stack, attempt, task, node, lasts, time.time(), self._seal([document, rules]))
        superseded = f"NOT {_IS_CURRENT} OR stack = ? AND task = ? AND ? = 1"
        delete = f"DELETE FROM deliveries AS d WHERE node = ? AND ({superseded})"
        insert = "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)"
        self._database.write([(delete, (node, stack, task, lasts)), (insert, row)])

    def delivery(self, token: str) -> Delivery | None:
        """Return an attempt's delivery, or None if it has none."""
        query = "SELECT since, document FROM deliveries WHERE token = ?"
        for since, sealed in self._database.rows(query, token):
            return Delivery(since, msgspec.convert(self._open(sealed)[1], ReplyRules))
        return None

    def status(self, token: str) -> DeliveryStatus:
        """Return how far an attempt's delivery, which has to exist, has got."""
        ((reply, fetcher, nonce),) = self._database.rows(
            "SELECT reply, fetcher, nonce FROM deliveries d LEFT JOIN enrolments e"
            " ON e.node = d.node AND kind = 'collector' WHERE token = ?",
            token,
        )
        can_reply = nonce is not None and fetcher in (None, nonce)
        return DeliveryStatus(reply and self._open(reply), fetcher is not None, can_reply)

    def is_at_work(self, node: str) -> bool:
        """Return whether a node has fetched a config whose signal may still come."""
        query = (
            "SELECT token FROM deliveries WHERE node = ?1 AND reply IS NULL AND since > ?2"
            " AND fetcher = (SELECT nonce FROM enrolments WHERE node = ?1)"
        )
        rows = self._database.rows(query, node, time.time() - REPLY_SECONDS)
        return any(d and not d.rules.is_silent for d in (self.delivery(t) for (t,) in rows))

    def withdraw(self, token: str) -> bool:
        """Remove a delivery unless it has been fetched, and return whether it is gone."""
        statement = "DELETE FROM deliveries WHERE token = ? AND fetcher IS NULL"
        self._database.write([(statement, [token])])
        return self.delivery(token) is None

    def fetch(self, node: str) -> dict[str, dict[str, Any]]:
        """Return a node's documents, by attempt.

        None is given out before it is noted as fetched.
        """
        mine = f"node = ?1 AND {_IS_CURRENT}"
        unseen = f"{mine} AND fetcher IS NULL"
        if self._database.rows(f"SELECT 1 FROM deliveries d WHERE {unseen}", node):
            nonce = "(SELECT nonce FROM enrolments WHERE node = ?1)"
            statement = f"UPDATE deliveries AS d SET fetcher = {nonce} WHERE {unseen}"
            self._database.write([(statement, [node])])
        query = f"SELECT token, document FROM deliveries d WHERE {mine} AND fetcher IS NOT NULL"
        rows = self._database.rows(f"{query} ORDER BY since", node)
        found = [(token, self._open(document)[0]) for token, document in rows]
        return dict(sorted(found, key=lambda pair: pair[1]["name"]))

    def reply(self, token: str, reply: dict[str, Any]) -> None:
        """Store a node's reply to a delivery. Only the first counts."""
        statement = "UPDATE deliveries SET reply = ? WHERE token = ? AND reply IS NULL"
        self._database.write([(statement, (self._seal(reply), token))])

    def signal(
        self, handle: str, identity: str | None, status: str, reason: str, data: Any
    ) -> bool:
        """Store a signal to a handle, and return whether there was room for it.

        It replaces any with the same identity. One without an identity gets the next number.
        """
        query = "SELECT id FROM signals WHERE handle = ?"
        taken = {row[0] for row in self._database.rows(query, handle)}
        number = len(taken) + 1
        while str(number) in taken:
            number += 1
        identity = str(number) if identity is None else identity
        if len(taken) >= MAX_SIGNALS and identity not in taken:
            return False
        row = (handle, identity, status, self._seal([reason, data]))
        delete = ("DELETE FROM signals WHERE handle = ? AND id = ?", (handle, identity))
        self._database.write([delete, ("INSERT INTO signals VALUES (?, ?, ?, ?)", row)])
        return True

    def statuses(self, handle: str) -> list[str]:
        """Return the status of each of a handle's signals, without unsealing any."""
        query = "SELECT status FROM signals WHERE handle = ?"
        return [row[0] for row in self._database.rows(query, handle)]

    def signals(self, handle: str) -> list[Signal]:
        """Return a handle's signals, in the order in which they came."""
        query = "SELECT id, status, value FROM signals WHERE handle = ? ORDER BY rowid"
        rows = self._database.rows(query, handle)
        return [Signal(identity, status, *self._open(value)) for identity, status, value in rows]

    def drop_signals(self, handle: str, status: str | None = None) -> None:
        """Remove a handle's signals, or only those with this status."""
        statement = "DELETE FROM signals WHERE handle = ? AND status = coalesce(?, status)"
        self._database.write([(statement, (handle, status))])

    def _seal(self, data: object) -> bytes:
        return self._vault.seal(msgspec.json.encode(data), True)

    def _open(self, sealed: bytes) -> Any:
        return msgspec.json.decode(self._vault.open(sealed))
