"""Copies one stack, whole, from one store to another. An export is a state that has no other."""

import json
from collections.abc import Iterator

from formup._model.errors import InputError
from formup._model.providing import marked
from formup._model.signals import HANDLE_MARK
from formup._state.access import setting
from formup._state.database import Database, Statement
from formup._state.sqlite import SqliteDatabase
from formup._state.views import Views

# For the tables that are read in the order in which they were written, what keeps that order.
_ORDERS = {"entries": "rowid", "signals": "rowid", "events": "event"}
_AMONG = "IN (SELECT value FROM json_each(?1))"
_BYTES_AT_ONCE = 16 << 20
_ROW_BYTES = 200


def copy(stack: str, source: Database, target: Database, origin: str) -> None:
    """Copy a stack in one transaction, in place of all that the target has of it.

    `origin` is recorded as the file that has given the stack its name.
    """
    with source.consistent():
        target.write(_statements(stack, source, origin, setting(target, "key")))


def _statements(stack: str, source: Database, origin: str, key_id: str) -> Iterator[Statement]:
    """Yield the statements that copy a stack. `key_id` is that of the target's server."""
    views = Views(source, stack, live=False)
    metadata = views.entries("metadata")
    handles = list(marked(metadata, HANDLE_MARK).values())
    nodes = views.entries("nodes")
    pulling = [name for name, record in nodes.items() if record.node.transport == "pull"]
    # What the server has sealed or signed needs the server's key wherever it goes.
    of_server = ("deliveries", "submissions", "signals", "enrolments")
    source_key_id, is_served = setting(source, "key"), False
    for table, columns in _tables().items():
        where, value = "stack = ?1", stack
        if table == "signals":
            where, value = f"handle {_AMONG}", json.dumps(handles)
        elif table in ("enrolments", "revocations"):
            where, value = f"node {_AMONG}", json.dumps(pulling)
        elif "stack" not in columns:
            continue
        yield f"DELETE FROM {table} WHERE {where}", [value]
        places = ", ".join("?" * len(columns))
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})"
        for row in _rows(source, table, columns, where, value):
            is_served |= table in of_server
            yield insert, row
    yield "UPDATE stacks SET file = ? WHERE stack = ?", (origin, stack)
    if is_served and key_id not in ("", source_key_id):
        message = f"stack '{stack}' was served with another key than this state's server has"
        raise InputError(message, "move it to a state of its own")
    if is_served and not key_id:
        yield "INSERT INTO settings VALUES ('key', ?)", [source_key_id]


def _rows(
    source: Database, table: str, columns: list[str], where: str, value: str
) -> Iterator[tuple[object, ...]]:
    """Yield a table's rows. Logs and files come a few at a time, as they may not fit in memory."""
    select = f"SELECT {', '.join(columns)} FROM {table} WHERE {where}"
    if table not in ("logs", "files"):
        yield from source.rows(f"{select} ORDER BY {_ORDERS.get(table, 1)}", value)
        return
    key, content = ("attempt", "data") if table == "logs" else ("sha256", "value")
    query = f"SELECT {key}, sum(length({content})) FROM {table} WHERE {where} GROUP BY 1 ORDER BY 1"
    sizes = source.rows(query, value)
    batch = f"{select} AND {key} BETWEEN ?2 AND ?3"
    first, held = 0, 0
    for index, (last, size) in enumerate(sizes):
        held += size + _ROW_BYTES
        if held > _BYTES_AT_ONCE or index == len(sizes) - 1:
            yield from source.rows(batch, value, sizes[first][0], last)
            first, held = index + 1, 0


def _tables() -> dict[str, list[str]]:
    """Return each table's columns, from the schema itself, so that no table is forgotten.

    The numbers of events are left out, since the target gives them anew.
    """
    empty = SqliteDatabase(None, create=False)
    query = (
        "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
        " WHERE m.type = 'table' AND c.name != 'event' ORDER BY m.name, c.cid"
    )
    tables: dict[str, list[str]] = {}
    for table, column in empty.rows(query):
        tables.setdefault(table, []).append(column)
    empty.close()
    return tables
