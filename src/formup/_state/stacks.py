"""Answers questions about all the stacks of a state."""

import json

from msgspec import Struct

from formup._model.hosts import is_departed
from formup._state.database import Database, Store
from formup._state.export import stacks_in
from formup._state.views import RunView, Views


class StackView(Struct, frozen=True):
    """A stack that a state has. One that has been destroyed has only its history left."""

    name: str
    nodes: int
    units: int
    last_run: RunView | None


def list_stacks(database: Database, store: Store) -> list[StackView]:
    query = "SELECT stack, count(*) FROM units GROUP BY stack"
    units = dict(database.rows(query))
    found = []
    for name in stacks_in(database):
        views = Views(database, name, live=store.lock(name).holder() is not None)
        nodes = sum(not is_departed(node) for node in views.entries("nodes"))
        found.append(StackView(name, nodes, units.get(name, 0), next(iter(views.runs()), None)))
    return found


def applied_stacks(database: Database) -> dict[str, str]:
    """The stacks that are not destroyed, each with the file that has given it its name, if any."""
    query = "SELECT stack, file FROM stacks WHERE stack IN (SELECT stack FROM entries)"
    return dict(database.rows(query))


def key_id(database: Database, stack: str) -> str | None:
    """What identifies the key of a stack's secrets."""
    rows = database.rows("SELECT key_id FROM stacks WHERE stack = ?", stack)
    return rows[0][0] if rows else None


def units_of_other_stacks(database: Database, stack: str, nodes: list[str]) -> list[list[str]]:
    """Those on these nodes, each as its stack, its task and its node."""
    query = (
        "SELECT stack, task, node FROM units WHERE stack != ?1"
        " AND node IN (SELECT value FROM json_each(?2)) ORDER BY 1, 2, 3"
    )
    return database.rows(query, stack, json.dumps(nodes)) if nodes else []
