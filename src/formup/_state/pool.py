"""Keeps the stacks of a state from binding their servers to the same machine.

The lasting truth is each stack's metadata. But a run chooses its nodes well before it commits that,
and holds only its own stack's lock. So it first takes each node in the table `pool`, by a
compare-and-set on the row's ticket. Such a row counts for as long as its stack is locked, so a run
that is declined or killed leaves nothing taken.
"""

import functools
import json
import os
from collections.abc import Callable

from msgspec import Struct

from formup._model.pool import Hold, Standing, holds_in
from formup._model.records import Snapshot
from formup._model.work import Node
from formup._state.database import Database, Statement, Store
from formup._state.stacks import applied_stacks
from formup._state.views import Views

_ADD = "INSERT INTO pool VALUES (?1, 0, '', '', '') ON CONFLICT DO NOTHING"
_TAKE = "UPDATE pool SET taker = ?2, ticket = ?3 WHERE machine = ?1 AND ticket = ?4"


class _Row(Struct, frozen=True):
    """A machine's row in the table."""

    is_used: int = 0
    forgotten_as: str = ""  # the name under which it was given up, if it is
    taker: str = ""  # the stack that has taken it last
    ticket: str = ""  # random, and new with each run that takes it


class SqlPool:
    """The `Pool` of one stack, for one command. It takes nodes only from `begin` on."""

    def __init__(self, database: Callable[[], Database], store: Store, stack: str) -> None:
        self._database = database
        self._store = store
        self._stack = stack
        self._ticket = ""
        self._taken: set[str] = set()

    def begin(self, snapshot: Snapshot) -> None:
        """Start a command that has the stack's lock, and note the nodes that it has as used.

        No hold ends but in a later command than the one that stored it, so none is missed.
        """
        self._ticket = os.urandom(8).hex()
        vars(self).pop("_known", None)
        rows, statements = self._rows(), list[Statement]()
        if any(row.taker == self._stack for row in rows.values()):
            statements.append(("UPDATE pool SET taker = '' WHERE taker = ?", [self._stack]))
        for _, hold in holds_in(snapshot.metadata):
            if known := snapshot.nodes.get(hold.node):
                row = rows.get(_machine(known.node, self._stack), _Row())
                if not row.is_used:
                    statements += self._setting(known.node, "is_used", 1)
                # The bar has to outlast the stack.
                if hold.reason == "unhealthy" and not row.forgotten_as:
                    statements += self._setting(known.node, "forgotten_as", hold.node)
                # A forgotten node that has answered its own server since is alive again.
                if row.forgotten_as and known.machine and hold.reason == "server":
                    statements += self._setting(known.node, "forgotten_as", "")
        if statements:
            self._database().write(statements)

    def standing(self, node: Node) -> Standing:
        """Return how a node stood when the pool was first asked."""
        rows, holders = self._known
        machine = _machine(node, self._stack)
        row, (stack, hold) = rows.get(machine, _Row()), holders.get(machine, ("", None))
        return Standing(bool(row.is_used), bool(row.forgotten_as), stack, hold)

    def take(self, node: Node) -> bool:
        """Take a node, unless another run has done so since the pool was read."""
        machine = _machine(node, self._stack)
        if not self._ticket or machine in self._taken:
            return True
        database, (rows, holders) = self._database(), self._known
        seen = rows.get(machine, _Row()).ticket
        database.write([(_ADD, [machine]), (_TAKE, (machine, self._stack, self._ticket, seen))])
        query = "SELECT taker, ticket FROM pool WHERE machine = ?"
        ((taker, ticket),) = database.rows(query, machine)
        if ticket == self._ticket:
            self._taken.add(machine)
        else:
            holders[machine] = (taker or "another", None)
        return machine in self._taken

    def forget(self, node: Node) -> None:
        """Store that a node is given up, so that no server gets it as a free one."""
        self._database().write(self._setting(node, "forgotten_as", node.name))

    def forgotten(self) -> set[str]:
        """Return the names of the nodes that are given up."""
        return {row.forgotten_as for row in self._rows().values()} - {""}

    def take_back(self, name: str) -> None:
        """Undo `forget` for the node of this name."""
        statement = "UPDATE pool SET forgotten_as = '' WHERE forgotten_as = ?"
        self._database().write([(statement, [name])])

    @functools.cached_property
    def _known(self) -> tuple[dict[str, _Row], dict[str, tuple[str, Hold | None]]]:
        """The rows, and the other stacks that hold or are taking each machine.

        They are read in this order. A run that has ended by the second read has stored its holds by
        the third, and one that begins after the first changes the tickets.
        """
        rows, database = self._rows(), self._database()
        others = {row.taker for row in rows.values()} - {"", self._stack}
        running = {stack for stack in others if self._store.lock(stack).holder()}
        holders: dict[str, tuple[str, Hold | None]] = {
            machine: (row.taker, None) for machine, row in rows.items() if row.taker in running
        }
        found: list[tuple[Node, str, Hold]] = []
        for stack in sorted(applied_stacks(database).keys() - {self._stack}):
            views = Views(database, stack, live=False)
            with database.consistent():
                holds = [hold for _, hold in holds_in(views.entries("metadata"))]
                nodes = views.entries("nodes") if holds else {}
            found += [(nodes[h.node].node, stack, h) for h in holds if h.node in nodes]
        # Of several holds, the firmest is told: a server's, or else one that cannot be released.
        found.sort(key=lambda each: (each[2].reason == "server", not each[2].can_be_released))
        for node, stack, hold in found:
            holders[_machine(node, stack)] = (stack, hold)
        return rows, holders

    def _rows(self) -> dict[str, _Row]:
        rows = self._database().rows(
            f"SELECT machine, {', '.join(_Row.__struct_fields__)} FROM pool"
        )
        return {machine: _Row(*rest) for machine, *rest in rows}

    def _setting(self, node: Node, column: str, value: object) -> list[Statement]:
        machine = _machine(node, self._stack)
        change = f"UPDATE pool SET {column} = ?2 WHERE machine = ?1"
        return [(_ADD, [machine]), (change, (machine, value))]


def _machine(node: Node, stack: str) -> str:
    """Return what tells a node's machine from others, whatever a stack calls it."""
    if node.transport == "ssh":
        return json.dumps(node.route)
    # A node that pulls is one machine in all stacks. Each stack has its own local nodes.
    return json.dumps([node.transport, node.name, stack if node.transport == "local" else ""])
