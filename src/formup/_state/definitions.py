"""Keeps the definitions that were applied with success, for `rollback`."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from formup._model.definition import Definition
from formup._state.database import Database, Statement
from formup._state.vault import Vault

KEPT = 10
# A file beyond this much for one definition is not copied, and has to be found in its old place.
MAX_BYTES = 64 << 20


class Definitions:
    def __init__(self, database: Database, stack: str, vault: Vault) -> None:
        self._database = database
        self._stack = stack
        self._vault = vault

    def runs(self) -> list[int]:
        """Newest first."""
        query = "SELECT run FROM definitions WHERE stack = ? ORDER BY run DESC"
        return [run for (run,) in self._database.rows(query, self._stack)]

    def get(self, run: int) -> Definition:
        query = "SELECT value FROM definitions WHERE stack = ? AND run = ?"
        stored = self._database.rows(query, self._stack, run)[0][0]
        return msgspec.json.decode(self._vault.open(stored), type=Definition)

    def content(self, sha256: str) -> bytes | None:
        query = "SELECT value FROM files WHERE stack = ? AND sha256 = ?"
        rows = self._database.rows(query, self._stack, sha256)
        return self._vault.open(rows[0][0])[1:] if rows else None

    def keep(
        self,
        run: int,
        definition: Definition,
        contents: Mapping[str, bytes | Path],
        *,
        secret: bool,
    ) -> Iterator[Statement]:
        """Yield what stores it, unless it is the latest already."""
        earlier = self.runs()[: KEPT - 1]
        if earlier and self.get(earlier[0]) == definition:
            return
        stack, seal = self._stack, self._vault.seal
        encoded = msgspec.json.encode(definition)
        yield "INSERT INTO definitions VALUES (?, ?, ?)", (stack, run, seal(encoded, secret))
        stored = {
            sha for (sha,) in self._database.rows("SELECT sha256 FROM files WHERE stack = ?", stack)
        }
        for sha256, data in _within_limit(contents, stored):
            # The mark in front keeps a plain file from being taken for a sealed one.
            yield "INSERT INTO files VALUES (?, ?, ?)", (stack, sha256, seal(b"=" + data, secret))
        yield (
            "DELETE FROM definitions WHERE stack = ? AND run < ?",
            (stack, min(earlier, default=run)),
        )
        kept = (definition, *map(self.get, earlier))
        for sha256 in stored - {file.content for each in kept for file in each.files.values()}:
            yield "DELETE FROM files WHERE stack = ? AND sha256 = ?", (stack, sha256)


def _within_limit(
    contents: Mapping[str, bytes | Path], stored: set[str]
) -> Iterator[tuple[str, bytes]]:
    room = MAX_BYTES
    for sha256, content in contents.items():
        if sha256 in stored:
            continue
        if isinstance(content, bytes):
            yield sha256, content
            continue
        try:
            data = content.read_bytes() if content.stat().st_size <= room else None
        except OSError:
            continue
        if data is not None and hashlib.sha256(data).hexdigest() == sha256:
            room -= len(data)
            yield sha256, data
