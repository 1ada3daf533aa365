"""The host keys that providers have vouched for, which stay in the state as long as their machine.

Any command that first meets a machine pins its keys, so these are written without the stack's lock.
"""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from formup._state.database import Database, Statement
from formup._state.views import Views

_KIND = "host keys"
_OF_STACK = f"FROM entries WHERE stack = ?1 AND kind = '{_KIND}'"
_PIN = f"INSERT INTO entries VALUES (?, '{_KIND}', ?, ?) ON CONFLICT DO NOTHING"
# The ledger's statements for a node that has gone, and for all that the stack no longer has.
UNPIN = f"DELETE {_OF_STACK} AND name = ?2"
UNPIN_STRAYS = (
    f"DELETE {_OF_STACK} AND name NOT IN"
    " (SELECT name FROM entries WHERE stack = ?1 AND kind = 'nodes')"
)


class StoredHostKeys:
    """The pinned keys of a stack's machines. Its methods raise StateError."""

    def __init__(self, database: Database, stack: str) -> None:
        self._database = database
        self._stack = stack

    def keys(self, node: str) -> list[str]:
        """Return the keys that are pinned for a node, if any."""
        rows = self._database.rows(f"SELECT value {_OF_STACK} AND name = ?2", self._stack, node)
        return msgspec.json.decode(rows[0][0], type=list[str]) if rows else []

    def pin(self, node: str, keys: Collection[str]) -> None:
        """Pin a node's keys, unless it has some already."""
        if keys:
            self._database.write([self._pinning(node, keys)])

    def unpin(self, node: str) -> None:
        """Forget a node's keys."""
        self._database.write([(UNPIN, (self._stack, node))])

    def take_over(self, folder: Path) -> None:
        """Move in the keys that an earlier formup has kept in `known_hosts` in the state's folder.

        Other stacks share that file, so only the lines of this one's machines leave it.
        """
        path = folder / "known_hosts"
        try:
            lines = path.read_text(errors="replace").splitlines()
        except OSError:
            return
        nodes = Views(self._database, self._stack, live=False).entries("nodes")
        found: dict[str, list[str]] = {}
        for node, _, key in (line.partition(" ") for line in lines):
            if key and node in nodes and nodes[node].node.origin:
                found.setdefault(node, []).append(key)
        if not found:
            return
        self._database.write([self._pinning(node, keys) for node, keys in found.items()])
        rest = "".join(f"{line}\n" for line in lines if line.partition(" ")[0] not in found)
        with contextlib.suppress(OSError):  # What stays there is only moved in again.
            if rest.strip():
                (draft := folder / f"known_hosts.{os.getpid()}").write_text(rest)
                draft.replace(path)
            else:
                path.unlink()

    def _pinning(self, node: str, keys: Collection[str]) -> Statement:
        return _PIN, (self._stack, node, msgspec.json.encode(list(keys)))
