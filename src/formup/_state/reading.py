"""Loads a stack's snapshot."""

import functools
from typing import Any, TypeVar

import msgspec

from formup._model.moves import Move
from formup._model.records import (
    Attempt,
    NodeRecord,
    Passage,
    Snapshot,
    Spec,
    TaskRecord,
    UnitRecord,
)
from formup._model.values import Value
from formup._model.work import Job
from formup._state import specs
from formup._state.access import setting
from formup._state.database import Database
from formup._state.vault import Vault

_T = TypeVar("_T")

# The kinds of row in `entries`, named after their field of the snapshot.
ENTRY_TYPES: dict[str, Any] = {
    "nodes": NodeRecord,
    "facts": dict[str, Any],
    "tasks": TaskRecord,
    "roles": tuple[str, ...],
    "moves": Move,
    "unproven": str,
    "healthy": bool,
    "probed": int,
    "primaries": str,
    "leaders": str,
    "passages": Passage,
    "generated": str,
    "veterans": bool,
    "marks": Any,
}
_SPECS = (
    "SELECT digest, value FROM blobs WHERE stack = ? AND substr(digest, 1, 5) IN ('spec ', 'text ')"
)


def load_snapshot(database: Database, stack: str, vault: Vault) -> Snapshot:
    def decode(stored: bytes, kind: type[_T]) -> _T:
        return msgspec.json.decode(vault.open(stored), type=kind)

    @functools.cache
    def text(digest: str) -> str:
        return decode(blobs.pop(digest), str)

    @functools.cache
    def spec(digest: str) -> Spec:
        return specs.unpacked(decode(blobs.pop(digest), Spec), text)

    snapshot = Snapshot()
    with database.consistent():
        # In one query, since the database may be far away.
        blobs = dict(database.rows(_SPECS, stack))
        snapshot.server_url = setting(database, "url")
        snapshot.server_ca = setting(database, "ca")
        for (identity,) in database.rows("SELECT id FROM stacks WHERE stack = ?", stack):
            snapshot.id = identity
        for kind, name, value in database.rows(
            "SELECT kind, name, value FROM entries WHERE stack = ?", stack
        ):
            if kind in ENTRY_TYPES:
                getattr(snapshot, kind)[name] = decode(value, ENTRY_TYPES[kind])
        for task, node, status, action, digest, outputs, *numbers in database.rows(
            "SELECT task, node, status, action, spec, outputs, attempt, succeeded, changed"
            " FROM units WHERE stack = ?",
            stack,
        ):
            values = decode(outputs, dict[str, Value]) if outputs else {}
            record = UnitRecord(task, node, status, action, spec(digest), values, *numbers)
            snapshot.units[task, node] = record
        for number, token, task, node, host, journal, action, digest, job in database.rows(
            "SELECT attempt, token, task, node, host, journal, action, spec, job"
            " FROM attempts WHERE stack = ? AND status IS NULL",
            stack,
        ):
            attempt = Attempt(
                number, token, task, node, host, journal, action, spec(digest), decode(job, Job)
            )
            snapshot.open_attempts[task, node] = attempt
        query = "SELECT coalesce(max(attempt), 0) FROM attempts WHERE stack = ?"
        snapshot.last_earlier_attempt = snapshot.last_attempt = database.rows(query, stack)[0][0]
    return snapshot
